"""Steps convert back to local dates, and future times follow a weekly schedule."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skvar._data.time_axis import TimeAxis, generate_future_times

NEW_YORK = "America/New_York"


def make_dates(frequency, start="2021-01-04", n_times=130, **options):
    return pd.date_range(start, periods=n_times, freq=frequency, **options)


def convert_to_wall_clock(times):
    times = times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    return times.tz_localize(None).to_numpy()


REGULAR_TIMES = {
    **{name: make_dates(name) for name in ["D", "B", "2B", "W-FRI", "15min", "MS", "ME", "QE"]},
    "nanoseconds": make_dates("ns"),
    "milliseconds": make_dates("100ms"),
    "years before 1678": make_dates("YS", "1400-01-01", unit="s"),
    "days with DST": make_dates("D", "2020-11-25", tz="Europe/Berlin"),
    "hours with DST": make_dates("h", n_times=9000, tz=NEW_YORK, unit="ns"),
    "half-hour DST": make_dates("10min", "2021-04-03 12:00", tz="Australia/Lord_Howe"),
    "mid-month": make_dates("MS") + pd.Timedelta("14D 9h"),
    "quarters": pd.period_range("1990Q1", periods=130, freq="Q"),
    "hourly periods": pd.period_range("2020", periods=130, freq="h"),
}


@pytest.mark.parametrize("times", REGULAR_TIMES.values(), ids=REGULAR_TIMES)
def test_integer_steps_give_past_missing_and_future_dates(times):
    axis = TimeAxis.from_times(times[5:-10].delete([7, 50, 51])[::-1], "auto")[0]
    actual = axis.convert_to_local_dates(np.arange(times.size) - 5.0)
    assert_array_equal(actual, convert_to_wall_clock(times))
    assert axis.convert_to_local_dates(np.empty(0)).size == 0


@pytest.mark.parametrize("offset", ["bh", "SMS", "SME", pd.offsets.CDay(weekmask="Mon Tue Sat")])
def test_offset_steps_give_dates(offset):
    times = make_dates(offset)
    axis = TimeAxis.from_times(times[9:-10].delete([7, 50]), offset)[0]
    assert_array_equal(axis.convert_to_local_dates(np.arange(130) - 9.0), times.to_numpy())


@pytest.mark.parametrize("frequency", ["BME", "BMS", "B", "ME", "D"])
def test_local_dates_invert_fractional_steps(frequency):
    times = make_dates(frequency, tz=NEW_YORK).tz_convert("UTC")
    axis, steps = TimeAxis.from_times(times, "auto")
    assert_array_equal(axis.convert_to_local_dates(steps), convert_to_wall_clock(times))
    steps = np.random.default_rng(0).uniform(-20, 200, 500)
    dates = pd.DatetimeIndex(axis.convert_to_local_dates(steps), tz="UTC")
    assert_allclose(axis.convert_to_steps(dates), steps, atol=1e-7)


@pytest.mark.parametrize("times", [np.arange(9.0), pd.to_timedelta(np.arange(9), "h")])
def test_numbers_and_durations_have_no_dates(times):
    axis, steps = TimeAxis.from_times(times, "auto")
    assert axis.convert_to_local_dates(steps) is None
    assert axis.convert_to_clock_steps(steps) is steps


def test_clock_steps_follow_the_wall_clock():
    times = make_dates("30min", "2021-07-01", 20_000, tz=NEW_YORK)
    axis, steps = TimeAxis.from_times(times, "auto")
    wall_clock = convert_to_wall_clock(times)
    expected = (wall_clock - wall_clock[0]) / np.timedelta64(30, "m")
    assert_array_equal(axis.convert_to_clock_steps(steps), expected)
    assert_array_equal(axis.convert_to_clock_steps(steps[9000:9002]), expected[9000:9002])
    for other in (make_dates("h"), make_dates("D", tz=NEW_YORK)):
        axis, steps = TimeAxis.from_times(other, "auto")
        assert axis.convert_to_clock_steps(steps) is steps


def select_times(frequency, is_open, time_zone=None):
    """Return the open times of 20 weeks. US daylight saving time ends after 12 weeks."""
    times = pd.date_range("2024-08-12", "2024-12-30", freq=frequency, tz=time_zone, name="time")
    return times[is_open(times.day_of_week, times.hour + times.minute / 60)]


SCHEDULES = {
    "opening hours": select_times("h", lambda day, hour: (hour >= 7) & (hour <= 17)),
    "trading hours": select_times(
        "5min", lambda day, hour: (day < 5) & (hour >= 9.5) & (hour < 16), NEW_YORK
    ),
    "currency market": select_times(
        "h", lambda day, hour: (24 * day + hour < 113) | (24 * day + hour >= 161), NEW_YORK
    ),
    "short Saturday": select_times(
        "30min", lambda day, hour: (day < 6) & (hour >= 9) & (hour < np.where(day == 5, 13, 18))
    ),
    "lunch break": select_times(
        "30min", lambda day, hour: (day < 5) & np.isin(hour, [8.5, 9.5, 10.5, 11.5, 13, 14, 15])
    ),
    "closed at noon": select_times("h", lambda day, hour: (hour < 11) | (hour > 14), NEW_YORK),
}


@pytest.mark.parametrize("times", SCHEDULES.values(), ids=SCHEDULES)
@pytest.mark.parametrize("n_weeks", [3, 11, 14])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_future_times_follow_weekly_schedule(times, n_weeks, missing_fraction):
    n_observed = times.size * n_weeks // 20 + 3
    observed, expected = times[:n_observed], times[n_observed:][: times.size // 8]
    is_kept = np.random.default_rng(0).random(n_observed) >= missing_fraction
    is_kept &= ~np.isin(observed.day_of_year, [239, 288])  # These two Mondays are holidays.
    is_kept[-1] = True
    actual = generate_future_times(observed[is_kept][::-1], expected.size)
    pd.testing.assert_index_equal(actual, expected)


def test_schedule_on_a_utc_grid_is_continued_in_utc():
    times = select_times("4h", lambda day, hour: day < 5, "UTC").tz_convert(NEW_YORK)
    pd.testing.assert_index_equal(generate_future_times(times[:-100], 100), times[-100:])


def test_one_weekend_identifies_trading_days():
    times = SCHEDULES["trading hours"]
    pd.testing.assert_index_equal(generate_future_times(times[:600], 900), times[600:1500])


def test_schedule_ignores_isolated_rows_and_keeps_late_opening():
    times = select_times("h", lambda day, hour: (hour >= 9) & (hour < np.where(day == 3, 21, 17)))
    isolated = pd.to_datetime(["2024-11-20 03:00", "2024-12-01 12:07"])
    actual = generate_future_times(times[:-100].append(isolated), 100)
    assert_array_equal(actual, times[-100:])


@pytest.mark.parametrize("frequency", ["h", "7min", "5h", "6h", "15min"])
@pytest.mark.parametrize("missing_fraction", [0.02, 0.2, 0.5])
def test_no_schedule_is_inferred_from_random_gaps_or_outages(frequency, missing_fraction):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        times = make_dates(frequency, "2024-10-20", int(10 ** rng.uniform(1.5, 3.5)), tz=NEW_YORK)
        is_kept = rng.random(times.size) >= missing_fraction
        is_kept[rng.integers(times.size) :][: rng.integers(times.size // 3)] = False
        axis = TimeAxis.from_times(times[is_kept], "auto")[0]
        future = generate_future_times(times[is_kept], 2000, axis)
        assert_allclose(np.diff(axis.convert_to_steps(future)), 1, err_msg=f"{seed=}")
