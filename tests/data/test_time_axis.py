"""Inference of the time axis, measurement of spans, and generation of future times."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skvar import TrendFilterMean
from skvar._data import time_axis
from skvar._data.time_axis import TimeAxis, generate_future_times

N_ROWS = 120
N_FUTURE = 10
N_TIMES = N_ROWS + N_FUTURE
Y = np.random.default_rng(0).normal(size=N_ROWS).cumsum()
HOLIDAY_OFFSET = pd.offsets.CustomBusinessDay(holidays=["2021-01-18", "2021-02-15", "2021-06-23"])
SIX_DAY_OFFSET = pd.offsets.CustomBusinessDay(weekmask="Sat Sun Mon Tue Wed Thu")


def make_dates(frequency, start="2021-01-04", **options):
    return pd.date_range(start, periods=N_TIMES, freq=frequency, name="t", **options)


def assert_times_equal(actual, expected):
    assert actual.tolist() == expected.tolist()
    assert (actual.dtype, actual.name) == (expected.dtype, expected.name)


REGULAR_TIMES = {
    **{
        frequency: make_dates(frequency)
        for frequency in ["D", "B", "2B", "W-FRI", "15min", "ns", "MS", "ME", "QE"]
    },
    "years before 1678": make_dates("YS", "1400-01-01", unit="s"),
    "days across a DST transition": make_dates("D", "2020-11-25", tz="Europe/Berlin"),
    "hours across a DST transition": make_dates("h", "2021-03-23", tz="Europe/Berlin"),
    "business days in another time zone": make_dates("B", tz="Asia/Tokyo").tz_convert("UTC"),
    "mid-month": make_dates("MS") + pd.Timedelta("14D"),
    "quarters": pd.period_range("1600Q1", periods=N_TIMES, freq="Q", name="t"),
    "weeks": pd.period_range("2020", periods=N_TIMES, freq="W", name="t"),
    "durations": pd.to_timedelta(np.arange(N_TIMES) * 4, "ms"),
}


@pytest.mark.parametrize("times", REGULAR_TIMES.values(), ids=REGULAR_TIMES)
@pytest.mark.parametrize(
    "rows", [np.arange(N_ROWS), np.delete(np.arange(N_ROWS), [5, 50, 51])[::-1]]
)
def test_future_times_extend_regular_times(times, rows):
    assert_times_equal(generate_future_times(times[rows], N_FUTURE), times[N_ROWS:])


@pytest.mark.parametrize("frequency", ["MS", "D", "h"])
def test_cached_future_times_keep_their_dtype_name_and_freq(frequency):
    for unit, time_zone, name in product(("s", "ns"), (None, "UTC", "Europe/London"), ("t", None)):
        times = pd.date_range(
            "2020", periods=12, freq=frequency, unit=unit, tz=time_zone, name=name
        )
        future = generate_future_times(times[:8], 4)
        pd.testing.assert_index_equal(future, times[8:])
        assert future.freq == frequency
        future.name, future.freq = "changed", None


@pytest.mark.parametrize(
    "frequency", ["D", "W", "B", "MS", "ME", "QS", "YE", "BME", "28D", "WOM-1MON"]
)
@pytest.mark.parametrize("shift", ["0h", "9h", "27D", "29D"])
@pytest.mark.parametrize("rows", [np.arange(7), np.arange(40), np.delete(np.arange(40), [3, 9])])
def test_shortcuts_for_exact_dates_match_general_inference(frequency, shift, rows, monkeypatch):
    times = pd.DatetimeIndex(make_dates(frequency)[rows] + pd.Timedelta(shift), freq=None)

    def describe_axis():
        axis, steps = TimeAxis.from_times(times, "auto")
        return axis.time_step, steps.tolist(), generate_future_times(times, 14, axis).tolist()

    actual = describe_axis()
    monkeypatch.setattr(time_axis, "find_exact_scale", lambda times: None)
    monkeypatch.setattr(time_axis, "_extend_exact_dates", lambda *arguments: None)
    assert actual == describe_axis()


def test_knots_do_not_follow_later_changes_to_the_input():
    X = np.arange(7.0)[:, None]
    model = TrendFilterMean(0.1).fit(X, [0, 1, 2, 3, 2, 1, 0])
    X += 100
    assert model.knots_.tolist() == [3]


def test_refit_discards_cached_attributes_and_horizon():
    model = TrendFilterMean().fit(pd.Series(Y, make_dates("MS")[:N_ROWS].tolist()))
    assert model.forecast(2).index.freq == "MS"
    assert model.time_step_ == pd.DateOffset(months=1)
    assert len(model.seasonal_) == len(model.outliers_) == N_ROWS
    assert model.cv_results_
    model.set_params(lam=1).fit(pd.Series(Y[:20]))
    assert (model.time_step_, len(model.seasonal_), len(model.outliers_)) == (1, 20, 20)
    assert model.forecast(2).index.tolist() == [20, 21]
    assert not hasattr(model, "cv_results_")


@pytest.mark.parametrize("frequency", ["BME", "bh", HOLIDAY_OFFSET])
def test_future_times_use_index_frequency(frequency):
    times = make_dates(frequency)
    assert_times_equal(generate_future_times(times[:N_ROWS], N_FUTURE), times[N_ROWS:])


def test_future_times_extend_numeric_times():
    assert_times_equal(
        generate_future_times(np.array([1990, 1995, 2005]), 2), pd.Index([2010, 2015])
    )
    assert_allclose(generate_future_times(1990 + np.arange(24) / 12, 2), [1992, 1992 + 1 / 12])


@pytest.mark.parametrize(
    "step", [HOLIDAY_OFFSET, SIX_DAY_OFFSET, 2 * HOLIDAY_OFFSET, "SMS", "SME", "bh", "cbh"]
)
def test_time_step_accepts_irregular_offset(step):
    times, rows = make_dates(step), np.delete(np.arange(N_ROWS), [0, 1, 2, 3, 4, 40, 41])
    model = TrendFilterMean(30, time_step=step).fit(pd.Series(Y[rows], times[rows]))
    expected = TrendFilterMean(30).fit(rows[:, None], Y[rows])
    assert_allclose(model.predict(times), expected.predict(np.arange(N_TIMES)[:, None]), atol=1e-9)
    assert model.time_step_ == times.freq
    axis = TimeAxis.from_times(times[rows], step)[0]
    assert_times_equal(generate_future_times(times[rows], N_FUTURE, axis), times[N_ROWS:])


def test_dates_not_aligned_with_irregular_offset_raise():
    with pytest.raises(ValueError, match=r"2021-01-18 .* between its steps"):
        TrendFilterMean(1, time_step=HOLIDAY_OFFSET).fit(pd.Series(Y, make_dates("B")[:N_ROWS]))


@pytest.mark.parametrize(
    ("frequency", "step", "span", "expected"),
    [
        ("D", "auto", "week", 7),
        ("D", "auto", "year", 365.2425),
        ("B", "auto", "day", 1),
        ("B", "auto", "week", 5),
        ("B", "auto", "10B", 10),
        ("30min", "auto", "day", 48),
        ("30min", "auto", pd.Timedelta("2h"), 4),
        ("QS", "auto", "year", 4),
        ("MS", "auto", "decade", 120),
        ("W", "auto", "year", 365.2425 / 7),
        ("bh", "bh", "day", 8),
        ("bh", "bh", "week", 40),
        (SIX_DAY_OFFSET, SIX_DAY_OFFSET, "week", 6),
    ],
)
def test_span_is_converted_to_steps(frequency, step, span, expected):
    axis = TimeAxis.from_times(make_dates(frequency), step)[0]
    assert axis.measure_span(span) == pytest.approx(expected, 1e-12)


def test_numeric_axis_measures_only_numeric_spans():
    axis = TimeAxis.from_times(np.arange(0, 5, 0.25), "auto")[0]
    assert axis.measure_span("week") is None
    assert axis.measure_span(10) == 40


@pytest.mark.parametrize("start", [1_700_000_000_000_000_000, 2**63])
def test_uint64_nanoseconds_keep_full_precision(start):
    times = np.uint64(start) + 7 * np.arange(N_ROWS, dtype=np.uint64)
    model = TrendFilterMean(30).fit(times[::-1, None], Y[::-1])
    assert_allclose(model.trend_[::-1], TrendFilterMean(30).fit(Y).trend_)
