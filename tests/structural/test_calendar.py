"""Calendar effects, holidays, local clocks and weekly schedules."""

import holidays
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from skvar import TrendFilterMean
from skvar._structural.calendar import CalendarOptions

DAYS = pd.date_range("2015", "2020-12-31")
MONTHS = pd.period_range("2005-01", periods=156, freq="M")


def add_noise(truth, deviation, autocorrelation=0.0):
    noise = np.random.default_rng(0).normal(0, deviation, len(truth))
    return truth + lfilter([1], [1, -autocorrelation], noise)


def sum_by_period(daily_values, frequency):
    """Aggregate a function of the date over the span of `MONTHS`."""
    days = pd.date_range(MONTHS[0].start_time, MONTHS[-1].end_time)
    return pd.Series(daily_values(days), days.to_period(frequency)).groupby(level=0).sum()


@pytest.mark.parametrize("frequency", ["M", "Q"])
def test_trading_days_are_forecast(frequency):
    truth = sum_by_period(lambda days: 100.0 * (days.day_of_week < 5), frequency)
    y = add_noise(truth, 10)[:-8]
    model = TrendFilterMean().fit(y)
    assert_allclose(model.forecast(8), truth[-8:], atol=25)
    assert np.ptp(model.trend_) < 25
    assert not TrendFilterMean(calendar_effects=False).fit(y).to_frame()["calendar"].any()


@pytest.mark.parametrize(("frequency", "month_count"), [("M", 1), ("Q", 3), ("Q-JAN", 3)])
@pytest.mark.parametrize("anchor", ["start", "end"])
def test_trading_day_columns_match_counted_days(frequency, month_count, anchor):
    days = pd.date_range("1895", "1906")  # 1900 is no leap year.
    indicators = pd.get_dummies(days.day_of_week).set_axis(days.to_period(frequency))
    indicators[7] = days.month == 2
    counts = indicators.groupby(level=0).sum()[1:-1]
    weekdays, february = counts.to_numpy()[:, :7], counts[7].to_numpy()
    expected = np.column_stack(
        [weekdays - weekdays.mean(axis=1, keepdims=True), (february > 0) * (february - 28.25)]
    )
    dates = counts.index.to_timestamp(how=anchor).to_numpy()
    options = CalendarOptions(None, month_count * 365.2425 / 12, True, None)
    assert_allclose(options.build_trading_days(dates), expected, atol=1e-12)


def test_easter_moves_between_months():
    easters = pd.DatetimeIndex([pd.Timestamp(y, 1, 1) + pd.offsets.Easter() for y in MONTHS.year])
    truth = sum_by_period(lambda days: 10 + 100.0 * days.isin(easters - pd.Timedelta(days=3)), "M")
    y = add_noise(truth, 3)
    errors = [
        np.abs(TrendFilterMean(holidays=code).fit(y[:"2015"]).forecast(12) - truth)["2016-03"]
        for code in ("US", None)
    ]
    assert errors[0] < errors[1] / 2


def test_days_of_the_month_and_fixed_dates_are_detected():
    truth = pd.Series(1000.0 + 400 * (DAYS.day == 1) + 250 * DAYS.is_month_end, DAYS)
    truth[(DAYS.month == 12) & (DAYS.day == 25)] = 200
    forecast = TrendFilterMean().fit(add_noise(truth, 20, 0.5)[:"2019"]).forecast(366)
    assert_allclose(forecast, truth["2020"], atol=60)


@pytest.mark.filterwarnings("ignore:Treating as missing")
@pytest.mark.parametrize("date", ["2016-03-01", "2016-03-10"])
def test_gross_outlier_is_excluded_from_calendar_effects(date):
    truth = pd.Series(8.0 * (DAYS.day == 1), DAYS)[:"2016"]
    y = add_noise(truth, 1, 0.5)
    y[date] = 1e4
    assert_allclose(TrendFilterMean().fit(y).seasonal_, truth, atol=0.6)


def test_noise_has_no_calendar_effects():
    y = add_noise(pd.Series(0.0, DAYS), 1, 0.5)
    assert not TrendFilterMean().fit(y).seasonal_.any()


def test_holidays_lower_weekdays_to_the_weekend_level():
    """Under autocorrelated noise, shocks and pulses can absorb the holidays."""
    is_holiday = DAYS.isin(pd.to_datetime(list(holidays.US(years=range(2015, 2021)))))
    truth = pd.Series(1000.0 - 400 * ((DAYS.day_of_week > 4) | is_holiday), DAYS)
    model = TrendFilterMean(holidays="US").fit(add_noise(truth, 15, 0.5)[:"2019"])
    assert_allclose(model.forecast(366), truth["2020"], atol=60)
    assert "Thanksgiving Day" in model.summary()


def test_calendar_object_of_the_holidays_package_is_expanded():
    """The object is an empty mapping until a year is looked up."""
    days = DAYS[:800]
    is_holiday = days.isin(pd.to_datetime(list(holidays.US(years=range(2015, 2018)))))
    y, calendar = add_noise(pd.Series(100.0 - 40 * is_holiday, days), 1), holidays.US()
    actual, expected = (TrendFilterMean(1e4, holidays=h).fit(y) for h in (calendar, "US"))
    assert_allclose(actual.seasonal_, expected.seasonal_)
    assert actual.seasonal_["2016-07-04"] < -30
    assert not len(calendar)


def test_mapped_holidays_grow_and_affect_the_next_day():
    dates = DAYS[40::97]
    sizes = pd.Series(np.linspace(10, 20, len(DAYS)) * DAYS.isin(dates), DAYS)
    truth = sizes - sizes.shift(fill_value=0) / 2
    model = TrendFilterMean(1e4, holidays=dict.fromkeys(dates, "Sale"))
    assert_allclose(model.fit(add_noise(truth, 0.5)).to_frame()["calendar"], truth, atol=0.7)


def test_daily_season_follows_the_local_clock():
    hours = pd.date_range("2021-03-01", "2021-04-01", freq="h", tz="Europe/Berlin")
    truth = pd.Series(20.0 + 30 * (hours.hour == 8), hours)
    forecast = TrendFilterMean().fit(add_noise(truth, 1)[:"2021-03-26"]).forecast(96)
    assert_allclose(forecast, truth[forecast.index], atol=2)


def test_forecast_continues_the_opening_hours():
    hours = pd.date_range("2024-01-01", "2024-02-10", freq="h")
    hours = hours[(hours.hour >= 7) & (hours.hour <= 17) & (hours.day_of_week < 6)]
    truth = pd.Series(200 + 100 * np.exp(-((hours.hour - 12.0) ** 2) / 4), hours)
    forecast = TrendFilterMean().fit(add_noise(truth, 5)[:-55]).forecast(55)
    assert forecast.index.equals(hours[-55:])
    assert_allclose(forecast, truth[-55:], atol=8)


def test_month_is_accepted_as_period():
    model = TrendFilterMean(10, seasonal="month").fit(add_noise(pd.Series(0.0, DAYS[:200]), 1))
    assert model.periods_ == pytest.approx([365.2425 / 12])


@pytest.mark.parametrize(
    ("parameters", "index", "message"),
    [
        ({"holidays": "XX"}, DAYS, "holidays='XX' is not a code"),
        ({"holidays": "DE-XX"}, DAYS, "holidays='DE-XX' is not a code"),
        ({"holidays": ["2015-01-01"]}, DAYS, "mapping from dates to names"),
        ({"holidays": {"Christmas": "2015-12-25"}}, DAYS, "keys of holidays must be dates"),
        ({"holidays": {3: "Sale"}}, DAYS, "keys of holidays must be dates"),
        ({"holidays": "US"}, range(50), "holidays='US' requires dates"),
        ({"calendar_effects": True}, range(50), "calendar_effects=True requires dates"),
        ({"calendar_effects": "yes"}, DAYS, "calendar_effects"),
    ],
)
def test_invalid_calendar_options_raise(parameters, index, message):
    with pytest.raises(ValueError, match=message):
        TrendFilterMean(1, **parameters).fit(pd.Series(np.arange(50.0), index[:50]))


def test_last_business_day_of_the_month_is_detected():
    days = pd.bdate_range("2019", "2024-06-30")
    truth = pd.Series(100.0 + 30 * days.is_month_end, days)  # By the index's business frequency.
    model = TrendFilterMean().fit(add_noise(truth, 3)[:-130])
    assert_allclose(model.forecast(130), truth[-130:], atol=3)
    assert "last business day of the month" in model.summary()


@pytest.mark.parametrize("is_closure", [True, False])
def test_holiday_effect_follows_the_hours_of_the_day(is_closure):
    hours = pd.date_range("2022", "2024-01-21 23:00", freq="h")
    is_holiday = hours.normalize().isin(pd.to_datetime(list(holidays.US(years=range(2022, 2025)))))
    is_open = (hours.day_of_week < 5) & (hours.hour >= 9) & (hours.hour < 17)
    effects = -50.0 * is_open if is_closure else -15.0
    truth = pd.Series(20 + 50.0 * is_open + effects * is_holiday, hours)
    model = TrendFilterMean(holidays="US").fit(add_noise(truth, 2)[:"2024-01-07"])
    assert_allclose(model.forecast(14 * 24), truth["2024-01-08":], atol=7)
