"""GroupedEstimator against a separate fit of each group."""

import pickle
import warnings

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import clone, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.metrics import d2_tweedie_score, r2_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline

from skvar import GroupedEstimator, SpectralTrendFilter, TrendFilterLogVariance, TrendFilterMean
from skvar._grouped import fitting, tasks

CALENDARS = {
    "a": pd.date_range("2015-01", periods=60, freq="MS"),
    "b": pd.date_range("2017-03", periods=41, freq="ME"),
    "c": pd.bdate_range("2020-01-06", periods=45),
    "d": pd.date_range("2001", periods=24, freq="QS").delete([5, 6]),
    "e": pd.date_range("2020-02-01", periods=30, freq="W"),
}


def make_table(seed=0):
    """Return shuffled positive series. "a" is seasonal, "c" has a step and "e" decays to zero."""
    generator, frames = np.random.default_rng(seed), []
    for key, dates in CALENDARS.items():
        steps, noise = np.arange(dates.size), generator.normal(size=dates.size)
        y = 30 + 0.2 * steps + noise + 6 * (key == "a") * np.sin(steps * np.pi / 6)
        y += 12 * (key == "c") * (steps > 20)
        if key == "e":
            y = np.maximum(20 - steps + 2 * noise, 0.01 * np.abs(noise))
        frames.append(pd.DataFrame({"store": key, "date": dates, "sales": y}))
    table = pd.concat(frames, ignore_index=True).sample(frac=1, random_state=seed)
    return table[["store", "date"]], table["sales"]


X, Y = make_table()


def fit_grouped(X=X, y=Y, by="store", estimator=None, **options):
    return GroupedEstimator(estimator or TrendFilterMean(5), by, **options).fit(X, y)


@pytest.mark.parametrize(
    "estimator",
    [
        TrendFilterMean(),
        TrendFilterMean(5),
        TrendFilterMean(penalty="ridge", one_standard_error=True),
        TrendFilterMean(order=1, lams=[1, 10, 100]),
        TrendFilterMean(loss="poisson"),
        TrendFilterMean(loss="huber"),
        TrendFilterMean(5, loss="quantile"),
        TrendFilterMean(cv=3),
        TrendFilterLogVariance(),
    ],
    ids=repr,
)
def test_each_group_equals_a_separate_fit(estimator):
    weights = np.random.default_rng(1).integers(1, 3, len(X))
    y = Y.mask(np.arange(len(Y)) % 17 == 0)
    model = GroupedEstimator(estimator, "store").fit(X, y, weights)
    assert (list(model.estimators_), model.errors_) == (list(CALENDARS), {})
    predictions, forecasts = model.predict(X), model.forecast(3, 0.8)
    for key, actual in model.estimators_.items():
        rows = (X["store"] == key).to_numpy()
        expected = clone(estimator).fit(X.loc[rows, ["date"]], y[rows], weights[rows])
        assert actual.lam_ == pytest.approx(expected.lam_)
        assert actual.edf_ == pytest.approx(expected.edf_)
        assert (actual.periods_, actual.time_step_) == (expected.periods_, expected.time_step_)
        assert_array_equal(actual.knots_, expected.knots_)
        if hasattr(expected, "cv_results_"):
            results = pd.DataFrame(actual.cv_results_), pd.DataFrame(expected.cv_results_)
            assert_frame_equal(*results, rtol=1e-3)
        assert_allclose(predictions[rows], expected.predict(X.loc[rows, ["date"]]), atol=1e-6)
        forecast = forecasts[forecasts["store"] == key]
        assert_array_equal(forecast["time"], expected.forecast(3).index)
        assert_allclose(forecast["forecast"], expected.forecast(3))
        assert_allclose(forecast[["lower", "upper"]].T, expected.forecast_band(3, 0.8))


def test_mean_filters_are_solved_in_one_batch(monkeypatch):
    monkeypatch.setattr(fitting, "solve_problem", None)
    assert fit_grouped(estimator=TrendFilterMean()).errors_ == {}


def test_groups_are_solved_separately_if_the_batch_fails(monkeypatch):
    expected = fit_grouped().predict(X)
    monkeypatch.setattr(fitting, "solve_batch", None)
    assert_allclose(fit_grouped().predict(X), expected)


@pytest.mark.parametrize("estimator", [TrendFilterMean(), TrendFilterLogVariance(5)], ids=repr)
def test_tables_are_stacked_with_keys_first(estimator):
    model = fit_grouped(estimator=estimator)
    frame, changes = model.to_frame(), model.changes(0.9)
    assert frame.columns[0] == changes.columns[0] == "store"
    assert_array_equal(frame.loc[X.index, ["store", "time"]], X)
    for key, fitted in model.estimators_.items():
        expected = fitted.to_frame()
        assert_frame_equal(frame.loc[frame["store"] == key, expected.columns], expected)
        actual = changes[changes["store"] == key].iloc[:, 1:].reset_index(drop=True)
        assert_frame_equal(actual, fitted.changes(0.9))
    if is_regressor(model):
        assert list(frame)[1:] == list(model.estimators_["a"].to_frame())
        assert_allclose(frame["seasonal_12"] + frame["calendar"], frame["seasonal"], atol=1e-9)
        assert "c" in set(model.changes(kind="level")["store"])


def format_dates(X):
    return X.assign(date=X["date"].dt.strftime("%d/%m/%Y"))


@pytest.mark.parametrize(
    ("convert", "by"),
    [
        (pl.from_pandas, "store"),
        (lambda X: pl.from_pandas(X.astype({"store": "category"})).lazy(), ["store"]),
        (lambda X: X.astype({"store": pd.CategoricalDtype(list("zedcba"))}), "store"),
        (lambda X: X[["date", "store"]].set_axis([0] * len(X)), -1),
        (lambda X: X.to_numpy(), 0),
        (format_dates, "store"),
        (lambda X: format_dates(X).to_numpy().tolist(), 0),
    ],
)
def test_result_is_independent_of_the_container(convert, by):
    expected, model = fit_grouped(), fit_grouped(convert(X), Y.to_numpy(), by)
    assert set(model.estimators_) == set(CALENDARS)
    assert_allclose(model.predict(convert(X)), expected.predict(X))
    # As text, the first days of the months are also valid dates in January.
    assert_allclose(
        model.predict(convert(X[X["store"] == "a"])), expected.predict(X.query("store == 'a'"))
    )
    actual_times = model.forecast(2).to_numpy()[:, :2].tolist()
    assert sorted(actual_times) == expected.forecast(2).to_numpy()[:, :2].tolist()
    assert len(model.to_frame()) == len(X)


def test_group_filter_keeps_the_date_format_of_the_table():
    fitted = fit_grouped(format_dates(X)).estimators_["a"]
    assert fitted.predict(pd.Index(["01/02/2016"])) == fitted.predict(
        pd.to_datetime(["2016-02-01"])
    )


def test_numeric_array_with_interleaved_groups():
    array = np.array([[0, 7], [0, 3], [1, 7], [2, 3], [2, 7], [4, 3]], float)
    model = fit_grouped(array, [1, 9, 2, 8, 3, 7], by=1)
    assert_allclose(model.predict([[5, 7], [8, 3]]), [6, 5])
    assert model.forecast(1)[[1, "time"]].to_numpy().tolist() == [[3, 6], [7, 3]]


def test_values_may_be_a_column_with_the_time_in_the_index():
    table = X.assign(sales=Y).set_index("date")
    model = fit_grouped(table, None)
    assert_allclose(model.predict(table), fit_grouped().predict(X))
    assert model.score(table) == pytest.approx(fit_grouped().score(X, Y))


def test_several_key_columns_with_missing_values():
    keys = X.assign(
        size=X["store"].map({"a": 2, "b": 1, "c": 1, "d": 1}).astype("Int64"),
        store=X["store"].map({"a": "x", "b": "x", "c": "y", "e": "y"}).astype("category"),
    )
    model = fit_grouped(keys, by=["store", "size"])
    assert list(model.estimators_) == [("x", 1), ("x", 2), ("y", 1), ("y", None), (None, 1)]
    assert_allclose(model.predict(keys), fit_grouped().predict(X))
    assert model.forecast(1).dtypes[["store", "size"]].equals(keys.dtypes[["store", "size"]])
    assert list(model.changes())[:3] == ["store", "size_key", "time"]


def test_covariates_are_fitted_for_each_group():
    price = np.random.default_rng(2).normal(size=len(X))
    table = X.assign(price=price)[["price", "store", "date"]]
    y = Y + 20 * price * np.where(X["store"] == "b", 1, -1)
    model = fit_grouped(table, y, estimator=TrendFilterMean(5, time_column="date"))
    assert_allclose([model.estimators_[key].coef_[0] for key in "bd"], [20, -20], atol=1)
    with pytest.raises(ValueError, match="Group 'a': X is required"):
        model.forecast(1)
    future = pd.DataFrame({"price": [1, 2], "store": ["d", "b"], "date": pd.Timestamp("2021")})
    forecast = model.forecast(1, X=future)
    assert forecast["store"].tolist() == ["b", "d"]
    expected = model.estimators_["b"].forecast(1, future[["price", "date"]][1:])
    assert forecast["forecast"][0] == expected.item()


def test_one_row_group_has_a_forecast_without_limits():
    table = pd.concat([X, pd.DataFrame({"store": ["new"], "date": [pd.Timestamp("2020")]})])
    model = fit_grouped(table, [*Y, 4], estimator=TrendFilterMean())
    with pytest.warns(UserWarning, match="Group 'new': lower and upper are NaN"):
        forecast = model.forecast(1).set_index("store")
    assert_allclose(forecast.loc["new"].iloc[1:].astype(float), [4, np.nan, np.nan])
    assert len(model.to_frame()) == len(table)
    assert "new" not in set(model.changes()["store"])


@pytest.mark.parametrize(
    ("value", "loss", "message"),
    [
        (np.nan, "squared_error", "no observation"),
        (np.inf, "squared_error", "infinity"),
        (-1, "poisson", "negative"),
    ],
)
def test_failed_group_is_reported_and_others_are_fitted(value, loss, message):
    is_bad, estimator = (X["store"] == "b").to_numpy(), TrendFilterMean(5, loss=loss)
    with pytest.warns(UserWarning, match=f"Group 'b': It cannot be fitted.*{message}"):
        model = fit_grouped(y=Y.mask(is_bad, value), estimator=estimator)
    assert list(model.errors_) == ["b"]
    assert message in str(pickle.loads(pickle.dumps(model)).errors_["b"])
    expected = fit_grouped(estimator=estimator).predict(X)
    assert_allclose(model.predict(X), np.where(is_bad, np.nan, expected))
    assert np.isnan(model.predict(X[is_bad])).all()
    assert model.forecast(1)["store"].tolist() == list("acde")
    with pytest.warns(UserWarning, match="not fitted: 'b'"):
        assert model.score(X, Y) == model.score(X[~is_bad], Y[~is_bad])


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_warnings_name_their_group(n_jobs):
    y = Y.mask((X["store"] == "d") & (X["date"] == "2004"), 9999)
    with joblib.parallel_config("threading"), pytest.warns(UserWarning, match="9999") as records:
        fit_grouped(y=y, estimator=TrendFilterMean(), n_jobs=n_jobs)
    assert [str(record.message)[:19] for record in records] == ["Group 'd': Treating"]
    assert records[0].filename == __file__


def test_many_failures_are_summarized():
    table = np.column_stack([np.arange(14), np.zeros(14, int)])
    with warnings.catch_warnings(record=True, action="always") as records:
        fit_grouped(table, [1] + [np.nan] * 13, by=0)
    assert len(records) == tasks.MAX_SEPARATE_WARNINGS + 1
    assert str(records[-1].message).endswith("errors_: 11, 12, 13.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "shop"}, "by refers to the column 'shop'"),
        ({"by": []}, "one or more distinct columns"),
        ({"by": ["store", "date"]}, "leave one for the time"),
        ({"X": X.set_index("store")}, "reset_index"),
        ({"X": X[:0], "y": Y[:0]}, "at least one row"),
        ({"y": Y[1:]}, "inconsistent numbers of samples"),
        ({"y": "sales"}, "got the string 'sales'"),
        ({"y": None}, "requires y to be passed"),
        ({"estimator": TrendFilterMean(-1)}, "lam must be"),
        ({"estimator": TrendFilterLogVariance(seasonal="x")}, "No group can be fitted.*seasonal"),
        ({"estimator": SpectralTrendFilter()}, "estimator must be"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_grouped(**arguments)


def test_unknown_group_is_named():
    with pytest.raises(ValueError, match="not seen in fit: 'z'"):
        fit_grouped().predict(X.replace({"store": {"c": "z"}}))


def test_missing_time_is_predicted_as_nan_but_cannot_be_scored():
    model, is_missing = fit_grouped(), np.arange(len(X)) == 3
    table = X.assign(date=X["date"].mask(is_missing))
    assert_allclose(model.predict(table), np.where(is_missing, np.nan, model.predict(X)))
    with pytest.raises(ValueError, match=f"Group '{X['store'].iloc[3]}': .*NaT"):
        model.score(table, Y)


def test_score_is_pooled_over_rows():
    weights = np.random.default_rng(3).uniform(size=len(X)) * (X["store"] != "a")
    model = fit_grouped()
    expected = r2_score(Y, model.predict(X), sample_weight=weights)
    assert model.score(X, Y, weights) == pytest.approx(expected)
    model = fit_grouped(estimator=TrendFilterMean(5, loss="poisson"))
    assert model.score(X, Y) == pytest.approx(d2_tweedie_score(Y, model.predict(X), power=1))
    model = fit_grouped(estimator=TrendFilterLogVariance(5))
    variances = model.predict(X)
    expected = -np.average(np.log(2 * np.pi * variances) + Y**2 / variances, weights=weights) / 2
    assert model.score(X, Y, weights) == pytest.approx(expected)


def test_scikit_learn_conventions():
    model = GroupedEstimator(TrendFilterMean(5), "store")
    assert is_regressor(model)
    for call in (lambda: model.predict(X), lambda: model.forecast(1), model.to_frame):
        with pytest.raises(NotFittedError):
            call()
    original = X.copy(), Y.copy()
    model.fit(X, Y)
    assert X.equals(original[0])
    assert Y.equals(original[1])
    assert not hasattr(model.estimator, "lam_")
    assert not hasattr(clone(model), "estimators_")
    assert (model.n_features_in_, list(model.feature_names_in_)) == (2, ["store", "date"])
    assert_frame_equal(pickle.loads(pickle.dumps(model)).forecast(2), model.forecast(2))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(X[["date", "store"]])
    with pytest.warns(UserWarning, match="feature names"):
        assert_allclose(model.predict(X.to_numpy()), model.predict(X))


def test_grid_search_over_a_pipeline():
    select = ColumnTransformer([("keep", "passthrough", ["store", "date"])])
    model = GroupedEstimator(TrendFilterMean(), "keep__store")
    search = GridSearchCV(
        make_pipeline(select.set_output(transform="pandas"), model),
        {"groupedestimator__estimator__lam": [1e6, 3]},
        cv=KFold(4),
        error_score="raise",
    ).fit(X.assign(note="unused"), Y)
    assert search.best_estimator_[-1].estimators_["a"].lam_ == 3


def test_verbose_shows_progress_over_batches(capsys, monkeypatch):
    expected = fit_grouped().predict(X)
    assert not capsys.readouterr().err
    monkeypatch.setattr(tasks, "MAX_ROWS_PER_BATCH", 50)
    model = fit_grouped(verbose=1)
    assert "5/5" in capsys.readouterr().err
    assert_allclose(model.predict(X), expected)


def stack_times(times):
    """Return a table with a group for each entry of `times`, and values with a daily cycle."""
    frames = [pd.DataFrame({"store": key, "date": dates}) for key, dates in times.items()]
    table = pd.concat(frames, ignore_index=True)
    noise = np.random.default_rng(0).normal(size=len(table))
    return table, 30 + 3 * np.sin(np.arange(len(table)) * np.pi / 12) + noise


@pytest.mark.parametrize("estimator", [TrendFilterMean(), TrendFilterLogVariance(5)], ids=repr)
@pytest.mark.parametrize(
    "times",
    [
        {
            "a": pd.date_range("2021-03-24", periods=200, freq="h", tz="Europe/Paris"),
            "b": pd.bdate_range("2021-03-01", periods=40, tz="Europe/London"),
            "c": pd.date_range("2015", periods=30, freq="MS"),
        },
        {key: pd.period_range("2015", periods=30, freq=key) for key in "DMQ"},
        {"a": np.arange(1990, 2020), "b": pd.date_range("2015", periods=30)},
    ],
    ids=["time zones", "periods", "years and dates"],
)
def test_each_group_keeps_its_type_of_time(times, estimator):
    table, y = stack_times(times)
    model = fit_grouped(table, y, estimator=estimator)
    predictions, forecasts = model.predict(table), model.forecast(3)
    for key, dates in times.items():
        rows = (table["store"] == key).to_numpy()
        expected = clone(estimator).fit(pd.Series(y[rows], dates))
        assert_allclose(predictions[rows], expected.predict(pd.Index(dates)))
        forecast = forecasts[forecasts["store"] == key]
        assert list(map(str, forecast["time"])) == list(map(str, expected.forecast(3).index))
        assert_allclose(forecast["forecast"], expected.forecast(3))
    assert len(model.to_frame()) == len(table)


def test_groups_with_different_date_formats_predict_with_their_own():
    dates = pd.date_range("2020", periods=60)
    table, y = stack_times({"a": dates.strftime("%m/%d/%Y"), "b": dates.strftime("%d/%m/%Y")})
    model = fit_grouped(table, y)
    assert_allclose(model.predict(table[61:63]), model.estimators_["b"].trend_.iloc[1:3])


def test_packed_dates_fail_their_group_only():
    packed = pd.date_range("2020", periods=90).strftime("%Y%m%d").astype(int)
    with pytest.warns(UserWarning, match="Group 'b'.*dates encoded as numbers"):
        model = fit_grouped(*stack_times({"a": np.arange(30), "b": packed}))
    assert list(model.estimators_) == ["a"]


@pytest.mark.parametrize("start", [2000, 1_700_000_000_000_000_001])
def test_integer_times_are_forecast_as_exact_integers(start):
    model = fit_grouped(*stack_times({"a": start + 3 * np.arange(10), "b": np.arange(10)}))
    times = model.forecast(2)["time"]
    assert times.dtype == np.int64
    assert times.tolist() == [start + 30, start + 33, 10, 11]


def test_error_names_the_row_of_the_table():
    table, y = stack_times({"a": np.arange(30), "b": np.arange(30)})
    y[40] = np.inf
    with pytest.warns(UserWarning, match="Group 'b'.*infinity in row 40"):
        fit_grouped(pl.from_pandas(table), pl.Series(y))
