"""Equivalence of fits across representations of times, missing values and weights."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import StandardScaler
from statsmodels.datasets import co2
from statsmodels.tsa.filters.hp_filter import hpfilter

from skvar import TrendFilterLogVariance, TrendFilterMean
from skvar.datasets import make_trend

N_ROWS = 400
Y = make_trend(N_ROWS, random_state=0).y
STEPS = np.arange(N_ROWS)
DAYS = pd.date_range("2021-01-01", periods=N_ROWS)
BUSINESS_DAYS = pd.bdate_range("2021-01-01", periods=N_ROWS)
REGULAR_TIMES = {
    "years": 1990 + STEPS / 12,
    "float32 years": (1990 + STEPS / 12).astype(np.float32),
    "epoch seconds": 1.7e9 + STEPS / 1000,
    "epoch nanoseconds": 1_700_000_000_000_000_000 + STEPS * 7,
    "unsigned": STEPS.astype(np.uint16),
    "nullable": pd.array(STEPS, "Int64"),
    "standardized": StandardScaler().fit_transform(STEPS[:, None])[:, 0],
    "days": DAYS,
    "seconds resolution": DAYS.as_unit("s"),
    "nanosecond steps": pd.date_range("2021", periods=N_ROWS, freq="ns"),
    "local days": DAYS.tz_localize("Europe/Berlin"),
    "local days in UTC": DAYS.tz_localize("Europe/Berlin").tz_convert("UTC"),
    "UTC days in local time": DAYS.tz_localize("UTC").tz_convert("America/New_York"),
    "hours across a DST transition": pd.date_range(
        "2021-10-25", periods=N_ROWS, freq="h", tz="Europe/London"
    ),
    "weeks": pd.date_range("2021", periods=N_ROWS, freq="W-FRI"),
    "four weeks": pd.date_range("2021", periods=N_ROWS, freq="28D"),
    "business days": BUSINESS_DAYS,
    "business days at market close": (BUSINESS_DAYS + pd.Timedelta("16h")).tz_localize(
        "America/New_York"
    ),
    "business days in another time zone": BUSINESS_DAYS.tz_localize("Asia/Tokyo").tz_convert("UTC"),
    **{
        freq: pd.date_range("1800", periods=N_ROWS, freq=freq)
        for freq in ["MS", "ME", "BME", "QS", "QE", "YE"]
    },
    "four centuries in nanoseconds": pd.date_range("1800", periods=N_ROWS, freq="YS").as_unit("ns"),
    "mid-month": pd.date_range("1980", periods=N_ROWS, freq="MS") + pd.Timedelta("14D"),
    "periods": pd.period_range("1950", periods=N_ROWS, freq="Q"),
    "durations": pd.to_timedelta(STEPS, "ms"),
    "date objects": DAYS.date,
    "ISO text": DAYS.strftime("%Y-%m-%d"),
    "ISO text with offsets": [day.isoformat() for day in DAYS.tz_localize("Europe/Berlin")],
}


@pytest.mark.parametrize("times", REGULAR_TIMES.values(), ids=REGULAR_TIMES)
def test_evenly_spaced_times_match_hpfilter(times):
    X, model = pd.DataFrame({"t": times}), TrendFilterMean(1600, penalty="ridge")
    assert_allclose(model.fit(X, Y).trend_, hpfilter(Y)[1], atol=1e-9)
    assert_allclose(model.fit(pd.Series(Y, times)).trend_, hpfilter(Y)[1], atol=1e-9)
    assert_allclose(
        model.set_params(time_step=model.time_step_).fit(X, Y).trend_, hpfilter(Y)[1], atol=1e-9
    )


@pytest.mark.parametrize("times", REGULAR_TIMES.values(), ids=REGULAR_TIMES)
def test_shuffled_subset_matches_integer_times(times):
    X, rows = pd.DataFrame({"t": times}), np.random.default_rng(0).permutation(N_ROWS)[:340]
    model = TrendFilterMean(30).fit(X.iloc[rows], Y[rows])
    expected = TrendFilterMean(30).fit(STEPS[rows, None], Y[rows])
    assert_allclose(model.trend_, expected.trend_, atol=1e-9)
    assert_array_equal(model.trend_.index, rows)
    assert_allclose(model.predict(X), expected.predict(STEPS[:, None]), atol=5e-3)


@pytest.mark.parametrize("estimator_class", [TrendFilterMean, TrendFilterLogVariance])
@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
@pytest.mark.parametrize("lam", [30, "auto"])
def test_weights_match_missing_and_repeated_rows(estimator_class, penalty, lam):
    weights, X = np.random.default_rng(1).choice(4, N_ROWS, p=[0.1, 0.3, 0.3, 0.3]), STEPS[:, None]
    model = estimator_class(lam, penalty=penalty)
    expected = model.fit(X, Y, weights).predict(X)
    assert_allclose(
        model.fit(X, np.where(weights, Y, np.nan), weights + (weights == 0)).predict(X), expected
    )
    assert_allclose(
        model.fit(X.repeat(weights, 0)[::-1], Y.repeat(weights)[::-1]).predict(X), expected
    )


@pytest.mark.parametrize(
    "y",
    [
        [1, 2, np.nan, 4, 5],
        [1, 2, None, 4, 5],
        [1, 2, pd.NA, 4, 5],
        pd.Series([1, 2, None, 4, 5], dtype="Int64"),
        pd.Series([1, 2, None, 4, 5], dtype="float32[pyarrow]"),
        pl.Series([1, 2, None, 4, 5]),
        np.ma.masked_equal([1, 2, -99, 4, 5], -99),
    ],
)
def test_missing_value_is_interpolated(y):
    assert_allclose(TrendFilterMean().fit(y).trend_, [1, 2, 3, 4, 5])


def test_co2_results_are_labeled_by_date():
    series = co2.load_pandas().data["co2"]
    model = TrendFilterMean(100).fit(series)
    assert np.isfinite(model.trend_).all()
    assert model.trend_.index.equals(series.index)
    assert model.knots_.isin(series.dropna().index).all()
    assert model.time_step_ == pd.Timedelta("7D")
    assert_allclose(model.predict(series.index), model.trend_)


def test_polars_and_list_input_match_array():
    expected = TrendFilterMean(30).fit(Y).trend_
    aware_dates = pl.Series(DAYS.tz_localize("Australia/Sydney"))
    for dates in (pl.Series(list(DAYS.date)), aware_dates):
        X = pl.DataFrame({"date": dates})
        model = TrendFilterMean(30, time_column="date").fit(X, pl.Series(Y))
        assert_allclose(model.predict(X), expected)
        assert_allclose(model.predict(dates), expected)
    assert_allclose(TrendFilterMean(30).fit([[day] for day in DAYS.date], list(Y)).trend_, expected)


def test_predict_interpolates_between_calendar_dates():
    monthly = TrendFilterMean(0).fit(
        pd.Series([0.0, 1, 2, 3], pd.date_range("2021", periods=4, freq="MS"))
    )
    assert_allclose(monthly.predict(pd.to_datetime(["2021-02-15", "2022-01-01"])), [1.5, 12])
    business_daily = TrendFilterMean(0).fit(
        pd.Series(np.arange(10.0), BUSINESS_DAYS[:10])
    )  # Starts on a Friday.
    assert_allclose(business_daily.predict(DAYS[:4]), [0, 1 / 3, 2 / 3, 1], atol=1e-12)


@pytest.mark.parametrize(
    "step", ["2D", pd.Timedelta(days=2), datetime.timedelta(2), np.timedelta64(48, "h")]
)
def test_time_step_accepts_duration(step):
    model = TrendFilterMean(30, time_step=step).fit(pd.Series(Y, DAYS))
    assert_allclose(model.trend_, TrendFilterMean(30, time_step=2).fit(Y).trend_)


def test_times_within_rounding_error_are_tied():
    times = np.concatenate([STEPS * 0.1, STEPS / 10])[:, None]
    model = TrendFilterMean(30).fit(times, np.tile(Y, 2))
    assert_allclose(model.trend_[:N_ROWS], TrendFilterMean(15).fit(Y).trend_)


def test_fit_is_independent_of_input_dtype_strides_and_mutation():
    y = np.rint(100 * Y)
    expected = TrendFilterMean(900).fit(y)
    read_only = y.copy()
    read_only.flags.writeable = False
    for variant in (y.astype(np.int16), y.astype(np.float32), read_only, y.repeat(2)[::2]):
        assert_allclose(TrendFilterMean(900).fit(variant).trend_, expected.trend_)
    X, values, weights = STEPS[:, None] * 1.0, y.copy(), np.ones(N_ROWS)
    model = TrendFilterMean(900).fit(X, values, weights)
    assert_array_equal(
        np.column_stack([X, values, weights]), np.column_stack([STEPS, y, np.ones(N_ROWS)])
    )
    X[:] = values[:] = weights[:] = 0
    assert_allclose(model.confidence_band(), expected.confidence_band())


@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        (pd.DataFrame({"city": ["a", "b"]}), [1, 2], None, "'city' contains text"),
        (pd.DataFrame({"t": ["01/02/2020", "02/02/2020"]}), [1, 2], None, "ambiguous dates"),
        (pd.DataFrame({"z": [1, 2], "day": DAYS[:2]}), [1, 2], None, "time_column='day'"),
        (pd.DataFrame({"t": [1, 2], "z": [1, None]}), [1, 2], None, "'z' contains NaN"),
        (pd.DataFrame({"t": [DAYS[0], pd.NaT]}), [1, 2], None, "NaT"),
        ([[0], [np.nan]], [1, 2], None, "NaN"),
        ([[0], [1]], [1, np.inf], None, "infinity"),
        ([[0], [1]], [1, 1j], None, "Complex"),
        ([[0], [1]], [np.nan, np.nan], None, "no observation"),
        ([[0], [1]], [1, 2], [1, -1], "not negative"),
        ([[0], [1]], [1, 2, 3], None, "2 rows"),
        ([], None, None, "no observation"),
    ],
)
def test_invalid_input_raises_specific_error(X, y, weights, message):
    with pytest.raises(ValueError, match=message):
        TrendFilterMean().fit(X, y, weights)


def test_mixing_numeric_times_and_dates_raises():
    with pytest.raises(ValueError, match="fitted on dates"):
        TrendFilterMean(1).fit(pd.Series(Y, DAYS)).predict([[3]])
    with pytest.raises(ValueError, match="time span"):
        TrendFilterMean(1, time_step=7).fit(pd.Series(Y, DAYS))
    with pytest.raises(ValueError, match="positive number"):
        TrendFilterMean(1, time_step="7D").fit(Y)


def test_ambiguous_times_raise():
    series = pd.Series(Y, DAYS)
    with pytest.raises(ValueError, match="reset_index"):
        TrendFilterMean(1).fit(pd.DataFrame({"temperature": np.cos(STEPS)}, DAYS), series)
    for dates in (DAYS.strftime("%Y%m%d"), REGULAR_TIMES["MS"].strftime("%Y%m")):
        with pytest.raises(ValueError, match="dates encoded as numbers"):
            TrendFilterMean(1).fit(pd.Series(Y, dates.astype(int)))
    with pytest.raises(ValueError, match="with a time zone"):
        TrendFilterMean(1).fit(series.tz_localize("Asia/Tokyo")).predict(DAYS)
    with pytest.raises(ValueError, match=r"pandas\.Index"):
        TrendFilterMean(1).fit(Y).predict(pd.Series([100, 200]))


def test_consecutive_integers_are_not_packed_dates():
    assert TrendFilterMean(1).fit((20240101 + STEPS)[:, None], Y).time_step_ == 1


def test_layout_persists_after_set_params_but_not_failed_refit():
    X = np.column_stack([STEPS, np.cos(STEPS)])
    model = TrendFilterMean(9).fit(X, pd.Series(Y, name="sales"))
    assert model.trend_.name == "sales"
    assert_array_equal(model.predict(X), model.set_params(time_column=1).predict(X))
    with pytest.raises(ValueError, match="no observation"):
        model.fit(pd.Series(np.nan, DAYS))
    with pytest.raises(NotFittedError):
        model.confidence_band()
