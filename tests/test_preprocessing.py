"""SeriesTransformer on rows, columns and epochs."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import ColumnTransformer

from skvar import (
    InterleavedKFold,
    SeriesTransformer,
    SpectralTrendFilter,
    TrendFilterLogVariance,
    TrendFilterMean,
)
from skvar.datasets import make_ar_process

LABELS = np.arange(40) % 2
ROWS = np.array(
    [
        make_ar_process(120, coefficients=[0.6 * label], random_state=i).y
        for i, label in enumerate(LABELS)
    ]
)
RESULT_ATTRIBUTES = {
    TrendFilterMean: "trend_",
    TrendFilterLogVariance: "variance_",
    SpectralTrendFilter: "spectrum_",
}


@pytest.mark.filterwarnings("ignore:Treating as missing")
@pytest.mark.parametrize("estimator_class", RESULT_ATTRIBUTES)
@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
@pytest.mark.parametrize("lam", [20, "auto"])
def test_rows_match_separate_fits(estimator_class, penalty, lam):
    rows = ROWS * 10.0 ** np.linspace(-9, 9, 40)[:, None]
    rows[[3, 9], 50:55] = rows[4, 0] = rows[20, [30, 90]] = np.nan
    rows[21, 10:15] = rows[22, [1, 70]] = rows[23, 7] = np.nan
    if estimator_class is not SpectralTrendFilter:
        rows[24, ::2] = rows[25, 60:] = np.nan  # Equal counts, with steps of 2 and 1.
    rows[5, 60:80] = rows[6, 7] = rows[7, [8, 9]] = 0
    rows[8] = np.sin(np.arange(120) / 3.3) + 1e-4 * ROWS[8]
    model = estimator_class(lam, penalty=penalty)
    expected = np.array(
        [getattr(clone(model).fit(row), RESULT_ATTRIBUTES[estimator_class]) for row in rows]
    )
    scales = np.abs(expected).max(axis=1, keepdims=True)
    for n_jobs in (None, 2):
        result = SeriesTransformer(model, n_jobs=n_jobs).fit(ROWS).transform(rows)
        assert_allclose(result / scales, expected / scales, atol=1e-7)


def test_shape_constrained_rows_match_separate_fits():
    model, rows = TrendFilterMean(5, shape="convex"), ROWS[:2].copy()
    rows[0, 3] = rows[1, 9] = np.nan
    expected = [model.fit(row).trend_ for row in rows]
    assert_allclose(SeriesTransformer(model).fit_transform(rows), expected)


def test_custom_splitter_accepts_each_missing_value_type():
    model, rows = TrendFilterMean(cv=InterleavedKFold()), ROWS[:2].copy()
    rows[0, 3] = rows[1, 9] = np.nan
    expected = [model.fit(row).trend_ for row in rows]
    masked = np.ma.masked_equal(np.nan_to_num(rows, nan=-999), -999)
    for X in (rows, masked, np.where(np.isnan(rows), pd.NA, rows).tolist()):
        assert_allclose(SeriesTransformer(model).fit_transform(X), expected)


def test_residual_and_log_outputs_match_definitions():
    def transform_rows(model, **options):
        return SeriesTransformer(model, **options).fit_transform(ROWS)

    mean, variance, spectrum = (estimator_class(20) for estimator_class in RESULT_ATTRIBUTES)
    assert_allclose(transform_rows(mean, output="residual"), ROWS - transform_rows(mean))
    assert_allclose(
        transform_rows(variance, output="residual"), ROWS / np.sqrt(transform_rows(variance))
    )
    assert_allclose(transform_rows(spectrum, output="residual").mean(axis=1), 1)
    assert_allclose(transform_rows(spectrum, log=True), np.log(transform_rows(spectrum)))
    with pytest.raises(ValueError, match="log=True"):
        transform_rows(mean, log=True)


def test_pandas_output_has_expected_labels():
    frame = pd.DataFrame(ROWS[:, :10], index=np.arange(40) + 7).add_prefix("t").convert_dtypes()
    frame.iloc[0, 0] = pd.NA
    trends = (
        SeriesTransformer(TrendFilterMean(1)).set_output(transform="pandas").fit_transform(frame)
    )
    assert trends.columns.equals(frame.columns)
    assert trends.index.equals(frame.index)
    spectra = SeriesTransformer(SpectralTrendFilter(1, fs=100)).set_output(transform="pandas")
    assert list(spectra.fit_transform(frame)) == [
        f"frequency_{frequency}" for frequency in (10, 20, 30, 40)
    ]


@pytest.mark.parametrize(
    ("estimator_class", "value", "message"),
    [
        (TrendFilterMean, np.nan, "no observation"),
        (TrendFilterMean, np.inf, "infinity"),
        (TrendFilterLogVariance, 0, "zero"),
        (SpectralTrendFilter, 3, "constant"),
    ],
)
def test_error_reports_invalid_row(estimator_class, value, message):
    rows = ROWS.copy()
    rows[33] = value
    with pytest.raises(ValueError, match=f"Row 33 of X.*{message}"):
        SeriesTransformer(estimator_class(1), n_jobs=2).fit_transform(rows)


def test_verbose_shows_progress_bar(capsys):
    SeriesTransformer(TrendFilterMean(1), verbose=1).fit_transform(ROWS)
    assert "40/40" in capsys.readouterr().err


def make_prices():
    """Return daily make_prices, with columns that start late, skip weekends or are monthly."""
    days = pd.date_range("2021-01-01", periods=700, name="date")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(700, 5)), days, list("ABCDE"))
    frame.iloc[:100, 1] = np.nan
    frame.loc[days.day_of_week > 4, ["C", "E"]] = np.nan
    frame.loc[days.day > 1, "D"] = np.nan
    return frame.drop(days[300:330])


@pytest.mark.parametrize("estimator_class", [TrendFilterMean, TrendFilterLogVariance])
@pytest.mark.parametrize("lam", [20, "auto"])
def test_dated_columns_match_separate_fits(estimator_class, lam):
    frame, model = make_prices().sample(frac=1, random_state=0), estimator_class(lam)
    expected = frame.apply(
        lambda column: getattr(model.fit(column), RESULT_ATTRIBUTES[estimator_class])
    )
    expected = expected.where(frame.sort_index().ffill().notna())
    actual = SeriesTransformer(model, axis=0).fit_transform(frame)
    pd.testing.assert_frame_equal(actual, expected, atol=1e-7)


def test_column_is_nan_before_its_first_observation_only():
    columns = np.array([[np.nan, np.nan, 3, np.nan, 5, np.nan], [1, 2, 3, 4, 5, 6]]).T
    transformer = SeriesTransformer(TrendFilterMean(1), axis=0)
    expected = np.array([[np.nan, np.nan, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6]]).T
    assert_allclose(transformer.fit_transform(columns), expected)
    newest_first = pd.DataFrame(columns, pd.date_range("2020", periods=6, freq="YS"))[::-1]
    assert_allclose(transformer.fit_transform(newest_first), expected[::-1])
    assert_allclose(transformer.set_params(axis=1).fit_transform(columns.T)[0], np.arange(1, 7))


def test_column_results_are_independent_of_date_representation():
    frame, transformer = make_prices(), SeriesTransformer(TrendFilterMean(20), axis=0)
    expected = transformer.fit_transform(frame)
    text_frame = frame.set_axis(frame.index.strftime("%d/%m/%Y")).reset_index()
    padded = transformer.fit_transform(text_frame.reindex([*text_frame.index, -1]))
    assert padded.columns.tolist() == transformer.get_feature_names_out().tolist() == list("ABCDE")
    assert_allclose(padded, np.vstack([expected, np.full(5, np.nan)]))
    assert_allclose(transformer.fit_transform(pl.from_pandas(text_frame).lazy()), expected)
    duplicated = SeriesTransformer(TrendFilterMean(40), axis=0).fit_transform(
        pd.concat([frame, frame])
    )
    assert_allclose(duplicated[: len(frame)], expected)
    by_rows = SeriesTransformer(TrendFilterMean(20)).fit_transform(ROWS)
    assert_allclose(transformer.fit_transform(ROWS.T), by_rows.T)


def test_column_spectra_preserve_gaps():
    frame, model = make_prices()[["A", "B"]], SpectralTrendFilter(20, fs=365)
    spectra = SeriesTransformer(model, axis=0).set_output(transform="pandas").fit_transform(frame)
    assert_allclose(spectra["B"], model.fit(frame["B"]).spectrum_)
    assert_allclose(spectra.index, model.frequencies_)


def test_dated_rows_require_explicit_axis():
    frame = make_prices()[["A", "B", "C"]]
    years = frame[:30].set_axis(range(1990, 2020))
    decimal = years.set_axis(1990 + np.arange(30) / 4)
    for X in (frame, frame.reset_index(), frame.set_axis(frame.index.astype(str)), years, decimal):
        with pytest.raises(ValueError, match="axis=0 if each column"):
            SeriesTransformer(TrendFilterMean(1)).fit(X)
    assert SeriesTransformer(TrendFilterMean(1), axis=1).fit_transform(frame).shape == frame.shape


@pytest.mark.parametrize("model", [TrendFilterMean(20), SpectralTrendFilter(20, fs=120)])
def test_epoch_channels_are_flattened_to_features(model):
    epochs, row_transformer = ROWS.reshape(10, 4, 120), SeriesTransformer(model).fit(ROWS)
    features = SeriesTransformer(model).set_output(transform="pandas").fit_transform(epochs)
    assert_allclose(features, row_transformer.transform(ROWS).reshape(10, -1))
    assert features.columns[-1] == f"channel3_{row_transformer.get_feature_names_out()[-1]}"
    swapped = SeriesTransformer(model, axis=1).set_output(transform="pandas")
    assert_allclose(swapped.fit_transform(epochs.swapaxes(1, 2))[features.columns], features)
    with pytest.raises(ValueError, match=r"shape \(120, 4\), as in fit; got \(120, 3\)"):
        swapped.transform(epochs.swapaxes(1, 2)[..., :3])


def test_error_reports_invalid_column_channel_or_cell():
    epochs, frame = ROWS.reshape(10, 4, 120).copy(), make_prices()
    epochs[7, 2] = frame["E"] = np.nan
    with pytest.raises(ValueError, match="Epoch 7, channel 2 of X"):
        SeriesTransformer(TrendFilterMean(1)).fit_transform(epochs)
    with pytest.raises(ValueError, match="Column 'E' of X"):
        SeriesTransformer(TrendFilterMean(1), axis=0).fit_transform(frame)
    frame = frame.astype(object)
    frame.iloc[2, 1] = "halted"
    with pytest.raises(ValueError, match=r"'halted' in row 2021-01-03 .* of column 'B'"):
        SeriesTransformer(TrendFilterMean(1), axis=0).fit(frame)


@pytest.mark.parametrize("columns", [["date", "A", "B"], ["A", "date", "B"]])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_date_column_is_an_input_feature_in_column_transformer(columns, convert):
    prices, transformer = make_prices(), SeriesTransformer(TrendFilterMean(20), axis=0)
    X = convert(prices.reset_index())
    pipeline = ColumnTransformer([("trend", transformer, columns)]).set_output(transform="pandas")
    actual = pipeline.fit_transform(X)
    assert actual.columns.tolist() == ["trend__A", "trend__B"]
    assert_allclose(actual, transformer.fit_transform(prices[["A", "B"]]))
    assert_allclose(pipeline.transform(X), actual)
    fitted = pipeline.named_transformers_["trend"]
    assert (fitted.n_features_in_, fitted.feature_names_in_.tolist()) == (3, columns)


@pytest.mark.parametrize("labels", [["A", "B"], [0, 1]])
def test_dates_may_move_between_index_and_column_after_fit(labels):
    indexed = make_prices()[["A", "B"]].set_axis(labels, axis=1)
    transformer = SeriesTransformer(TrendFilterMean(20), axis=0)
    expected = transformer.fit_transform(indexed)
    assert_allclose(transformer.transform(indexed.reset_index()), expected)
    assert_allclose(transformer.fit(indexed.reset_index()).transform(indexed), expected)
    assert len(transformer.get_feature_names_out()) == 2
    with pytest.raises(ValueError, match="feature"):
        transformer.transform(indexed.iloc[:, :1])
