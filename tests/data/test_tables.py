"""Row labels, blank rows and covariates of data frames."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import GridSearchCV, cross_val_predict

from skvar import InterleavedKFold, TrendFilterLogVariance, TrendFilterMean
from skvar.datasets import make_trend

N_ROWS = 400
RNG = np.random.default_rng(0)
DAYS = pd.date_range("2021-01-01", periods=N_ROWS)
Y = make_trend(N_ROWS, random_state=0).y
SERIES = pd.Series(Y, DAYS, name="sales")
SHOP_CODES = RNG.choice([30, 10, 20], N_ROWS)


def test_row_numbers_after_sort_values_raise():
    frame = SERIES.reset_index(name="y")
    shuffled = frame.sample(frac=1, random_state=0)
    for rows in (shuffled, shuffled[:8], frame.sort_values("y")):
        with pytest.raises(ValueError, match="row numbers that sort_values leaves"):
            TrendFilterMean(30).fit(rows.reset_index(drop=True).sort_values("index").y)


def test_decreasing_row_numbers_allow_trend_but_not_forecast():
    with pytest.warns(UserWarning, match="index is used as the time"):
        model = TrendFilterMean(30).fit(pd.Series(Y)[::-1])
    assert_allclose(model.trend_.sort_index(), TrendFilterMean(30).fit(Y).trend_)
    for method in (model.realtime_trend, model.forecast):
        with pytest.raises(ValueError, match="out of order"):
            method(1)
    with pytest.raises(ValueError, match="out of order"):
        model.realtime_trend()
    with pytest.raises(ValueError, match="out of order"):
        TrendFilterMean(30, shape="increasing").fit(pd.Series(Y)[::-1])


@pytest.mark.parametrize("seed", range(10))
def test_shuffled_series_with_weak_trend_matches_sorted_series(seed):
    noise = pd.Series(np.random.default_rng(seed).normal(size=100))
    signal, model = noise + 2 * np.sin(np.arange(100) / 5), TrendFilterMean(30)
    shuffled = model.fit(signal.sample(frac=1, random_state=seed)).trend_.sort_index()
    assert_allclose(shuffled, model.fit(signal).trend_)
    with pytest.warns(UserWarning, match="index is used as the time"):
        shuffled = model.fit(noise.sample(frac=1, random_state=seed)).trend_.sort_index()
    assert_allclose(shuffled, model.fit(noise).trend_)


def test_unsorted_row_numbers_in_year_range_raise():
    with pytest.raises(ValueError, match="out of order"):
        TrendFilterMean(30).fit(pd.Series(Y, 1600 + np.random.default_rng(0).permutation(N_ROWS)))


def test_unsorted_id_index_raises():
    with pytest.raises(ValueError, match="index is out of order"):
        TrendFilterMean(30).fit(pd.Series(Y, pd.Index(RNG.permutation(N_ROWS), name="id")))


def test_unambiguous_time_index_may_be_unsorted():
    series, expected = pd.Series(Y), TrendFilterMean(30).fit(Y).trend_
    years = series.set_axis(range(1600, 2000))
    for variant in (
        series.sample(frac=1, random_state=0),
        series.rename_axis("t")[::-1],
        years[::-1],
        years.rename_axis("year").sort_values(),
    ):
        assert_allclose(TrendFilterMean(30).fit(variant).trend_.sort_index(), expected)


@pytest.mark.parametrize("first_label", [0, 1600])
@pytest.mark.parametrize(
    "times", [[2021, 2022], [2030], [9, 2, 5], [1.5, 2, 7], np.arange(2000, 2020.0, 0.5)]
)
def test_predict_rejects_series_of_times_with_default_index(first_label, times):
    model = TrendFilterMean(30).fit(pd.Series(Y, first_label + np.arange(N_ROWS)))
    with pytest.raises(ValueError, match=r"pandas\.Index\(X\)"):
        model.predict(pd.Series(times))


def test_predict_uses_index_of_series_and_folds():
    series, model = pd.Series(Y), TrendFilterMean(30)
    assert_allclose(model.fit(series).predict(series[:2]), model.trend_[:2])
    assert_allclose(model.predict(0 * series), model.trend_)
    assert_allclose(
        cross_val_predict(model, series), cross_val_predict(model, np.arange(N_ROWS)[:, None], Y)
    )


def test_predict_reuses_fitted_date_format():
    model = TrendFilterMean(30).fit(SERIES.set_axis(DAYS.strftime("%d/%m/%Y")))
    assert_allclose(model.predict(pd.Index(["01/02/2021"])), model.trend_["01/02/2021"])


@pytest.mark.parametrize("dates", [DAYS, DAYS.strftime("%d %b %Y"), DAYS.date, np.arange(N_ROWS)])
@pytest.mark.parametrize("order", [1, 2])
def test_blank_rows_are_skipped(dates, order):
    n_rows = 60  # With covariates, realtime_trend refits at every row.
    clean = pd.DataFrame(
        {"t": dates, "z": np.cos(np.arange(N_ROWS)), "shop": SHOP_CODES.astype(str)}
    )[:n_rows]
    clean_y, clean_weights = make_trend(n_rows, random_state=0).y, SHOP_CODES[:n_rows]
    rows = [-1, *range(30), -2, *range(30, n_rows), -3]
    X, y, weights = (
        data.reindex(rows) for data in (clean, pd.Series(clean_y), pd.Series(clean_weights))
    )

    def compute_results(X, y, weights):
        model = TrendFilterMean(100, order=order).fit(X, y, weights)
        assert len(model.knots_)
        outputs = model.trend_, model.predict(X), *model.confidence_band(), model.realtime_trend()
        return pd.DataFrame(np.column_stack(outputs)), model.score(X, y, weights)

    (actual, score), (expected, expected_score) = (
        compute_results(X, y, weights),
        compute_results(clean, clean_y, clean_weights),
    )
    assert_allclose(actual, expected.reindex(rows), atol=1e-9)
    assert_allclose(score, expected_score)


@pytest.mark.parametrize("estimator_class", [TrendFilterMean, TrendFilterLogVariance])
def test_blank_row_in_series_is_skipped_in_cross_validation(estimator_class):
    padded = pd.concat([SERIES, pd.Series([np.nan], pd.DatetimeIndex([None]))])
    assert_allclose(
        estimator_class().fit(padded).predict(padded),
        [*estimator_class().fit(SERIES).predict(DAYS), np.nan],
    )
    searches = [
        GridSearchCV(estimator_class(), {"lam": [30]}, cv=InterleavedKFold()).fit(series)
        for series in (padded, SERIES)
    ]
    assert_allclose(searches[0].best_score_, searches[1].best_score_)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_single_column_frame_lazy_frame_and_matrix_match_series():
    model, X = TrendFilterMean(30), np.arange(N_ROWS)[:, None]
    expected = model.fit(SERIES).trend_
    pd.testing.assert_series_equal(model.fit(SERIES.to_frame()).trend_, expected)
    assert_allclose(model.predict(SERIES.to_frame()), expected)
    assert_allclose(model.fit(pl.LazyFrame({"y": Y})).trend_, expected)
    assert_allclose(model.fit(pl.LazyFrame({"t": DAYS}), SERIES.to_frame()).trend_, expected)
    assert_allclose(model.fit(np.matrix(X), Y).predict(np.matrix(X)), expected)


@pytest.mark.parametrize(
    "X",
    [
        pd.DataFrame({"t": DAYS, "shop": pd.Categorical(SHOP_CODES, [5, 10, 20, 30])}),
        pd.DataFrame({"t": DAYS, "shop": [f"no. {code}" for code in SHOP_CODES]}),
        pd.DataFrame(
            {"t": DAYS, "shop": [f"no. {c}{' ' * (i % 2)}" for i, c in enumerate(SHOP_CODES)]}
        ),
        pl.DataFrame({"t": DAYS, "shop": pl.Series(SHOP_CODES.astype(str), dtype=pl.Categorical)}),
    ],
)
def test_categories_are_dummy_coded(X):
    y = Y + 3 * (SHOP_CODES == 20)
    is_text = str(X["shop"].dtype) == "str"
    baseline = np.bincount(SHOP_CODES).argmax() if is_text else 10
    levels = [code for code in (10, 20, 30) if code != baseline]
    dummies = np.column_stack([np.arange(N_ROWS), SHOP_CODES[:, None] == levels])
    model, expected = TrendFilterMean(30).fit(X, y), TrendFilterMean(30).fit(dummies, y)
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(model.predict(X[:1]), expected.predict(dummies[:1]))
    with pytest.warns(UserWarning, match="level 'new', which was not seen"):
        model.predict(pd.DataFrame({"t": DAYS[:1], "shop": ["new"]}))


BUSINESS_DAYS = pd.bdate_range("2019-03-01", periods=2 * N_ROWS)[::2]
DECIMAL_YEARS = (
    BUSINESS_DAYS.year + (BUSINESS_DAYS.day_of_year - 1) / (365 + BUSINESS_DAYS.is_leap_year)
).to_numpy()


@pytest.mark.parametrize(
    "rounded_time",
    [
        *(DECIMAL_YEARS.round(decimals) for decimals in (1, 2, 4, 15)),
        DECIMAL_YEARS.astype(np.float32),
        BUSINESS_DAYS.year,
        (DECIMAL_YEARS - 2000).round(1),
        BUSINESS_DAYS.to_julian_date(),
    ],
)
def test_rounded_time_covariate_has_zero_coefficient(rounded_time):
    model = TrendFilterMean(30).fit(
        pd.DataFrame({"t": BUSINESS_DAYS, "rounded_time": rounded_time}), Y
    )
    assert_allclose(
        model.trend_, TrendFilterMean(30).fit(pd.Series(Y, BUSINESS_DAYS)).trend_, atol=1e-9
    )
    assert model.coef_ == 0


def test_monotone_covariate_keeps_its_coefficient():
    steps = np.arange(N_ROWS)
    for covariate in (
        steps > 200,
        steps // 100,
        steps + RNG.uniform(0, 0.9, N_ROWS),
        RNG.poisson(2, N_ROWS).cumsum(),
    ):
        assert_allclose(
            TrendFilterMean(1).fit(np.column_stack([steps, covariate]), 3 * covariate).coef_, 3
        )


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (sparse.coo_array((10**6, 5001)), "5,000 covariates"),
        (pd.DataFrame({"t": range(4000), "z": pd.Categorical([*range(2000)] * 2)}), "1,999 covar"),
        (
            pd.DataFrame({"t": DAYS, "z": [f"{i % 50},5" for i in range(N_ROWS)]}),
            "numbers stored as text",
        ),
        (pd.DataFrame({"t": DAYS[:4], "z": ["1.5", "#REF!", "2.5", "1.5"]}), "'#REF!' cannot be"),
        (pd.DataFrame({"t": DAYS, "z": [f"order {i}" for i in range(N_ROWS)]}), "identifier"),
        (
            pd.DataFrame({"t": DAYS, "z": ["a"] * (N_ROWS - 1) + [None]}),
            "'z' contains NaN .* row 399",
        ),
        (pd.DataFrame({"z": Y}, DAYS.strftime("%d %b %Y")), "reset_index"),
    ],
)
def test_invalid_covariates_raise(X, message):
    with pytest.raises(ValueError, match=message):
        TrendFilterMean(1).fit(X, np.ones(X.shape[0]))


def test_error_reports_non_numeric_cell():
    with pytest.raises(ValueError, match=r"'n\.a\.' in row 2021-01-02"):
        TrendFilterMean().fit(pd.Series(["1.5", "n.a.", "2"], DAYS[:3]))


def test_unseen_level_is_predicted_as_most_frequent_level():
    X = pd.DataFrame({"t": DAYS, "shop": np.where(SHOP_CODES == 10, "a", "b")})
    model = TrendFilterMean(30).fit(X, Y + 3 * (SHOP_CODES == 10))
    with pytest.warns(UserWarning, match="'c', which was not seen in fit"):
        assert_allclose(model.predict(X.assign(shop="c")), model.predict(X.assign(shop="b")))
