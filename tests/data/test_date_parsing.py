"""Parsing of text dates, and detection of dates packed into numbers."""

import re

import numpy as np
import pandas
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skvar import NestedVarianceAnalyzer, TrendFilterMean
from skvar._data.columns import read_times

N_ROWS = 150
Y = np.random.default_rng(0).normal(size=N_ROWS).cumsum()
DAYS, WEEKS, MONTHS, QUARTERS, HOURS = (
    pd.date_range(start, periods=N_ROWS, freq=frequency)
    for start, frequency in [
        ("2023-11-05", "D"),
        ("2019-01-07", "W-MON"),
        ("2009-05-01", "MS"),
        ("1990-01-01", "QS"),
        ("2023-12-28", "h"),
    ]
)


def fit_trend(times):
    return TrendFilterMean(10).fit(pd.DataFrame({"t": times}), Y).trend_


@pytest.mark.parametrize(
    ("dates", "date_format"),
    [
        *(
            (DAYS, date_format)
            for date_format in ["%d %b %Y", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y%m%d"]
        ),
        *(
            (DAYS, date_format)
            for date_format in ["%m/%d/%y", "%d.%m.%y", "%y-%m-%d", "%d-%b-%y", "%d%b%Y"]
        ),
        *((DAYS, date_format) for date_format in [" %Y-%m-%d ", "%A, %B %d, %Y", "%Y年%m月%d日"]),
        *(
            (MONTHS, date_format)
            for date_format in ["%b %Y", "%B %Y", "%b-%y", "%m/%Y", "%YM%m", "%Y-%m"]
        ),
        *((WEEKS, date_format) for date_format in ["%G-W%V", "%G W%V", "%Gw%V"]),
        (HOURS, "%Y%m%dT%H%M"),
        (WEEKS[:60], "%d/%m/%y"),
        (MONTHS, "%Y.%m"),
        (HOURS, "%d/%m/%Y %H:%M"),
        (HOURS, "%m/%d/%Y %I:%M:%S %p"),
        (HOURS.tz_localize("Asia/Tokyo"), "%d.%m.%Y %H:%M %z"),
        (HOURS.tz_localize("UTC"), "%a, %d %b %Y %H:%M:%S GMT"),
        (pd.date_range("1600", periods=N_ROWS, freq="YS", unit="s"), "%Y-%m-%d"),
    ],
)
@pytest.mark.parametrize("dtype", [object, "string[pyarrow]"])
def test_text_dates_round_trip(dates, date_format, dtype):
    text = pd.Series(dates.strftime(date_format), dtype=dtype)
    assert read_times(text, "t").tolist() == dates.tolist()


@pytest.mark.parametrize("date_format", ["%YQ%q", "%Y-Q%q", "%Y Q%q", "Q%q %Y", "%qQ%Y"])
def test_text_quarters_are_parsed_as_periods(date_format):
    quarters = pd.period_range("1600Q1", periods=N_ROWS, freq="Q")
    assert read_times(quarters.strftime(date_format), "t").equals(quarters)
    assert_allclose(fit_trend(quarters.strftime(date_format)), fit_trend(np.arange(N_ROWS)))


def test_mixed_month_names_and_numeric_text_are_parsed():
    dates = read_times(pd.Index(["31 Aug 2019", "1 Sept 2019", "2nd October 2019"]), "t")
    assert dates.strftime("%m-%d").tolist() == ["08-31", "09-01", "10-02"]
    assert_allclose(read_times(pd.Index(["2019.1", "2019.25"]), "t"), [2019.1, 2019.25])


def test_weekly_period_text_and_mixed_objects_are_parsed():
    assert read_times(WEEKS.to_period("W").astype(str), "t").tolist() == WEEKS.tolist()
    assert read_times(pd.Index([DAYS[0], "2023-11-06"]), "t").tolist() == DAYS[:2].tolist()


def test_selected_format_parses_every_row():
    assert read_times(pd.Index(["12/09/21", "12/25/21"]), "t")[0] == pd.Timestamp("2021-12-09")
    assert read_times(pd.Index(["01/01/2020", "01/01/2021"]), "t").year.tolist() == [2020, 2021]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MONTHS.strftime("%d/%m/%Y"), "'01/05/2009' could be 01 May 2009 or 05 January 2009"),
        (["13/01/2020", "14/01/2020", "01/15/2020"], "'01/15/2020', at position 2"),
        (["2020-01-01", "2020-01-02", "Total"], "'Total', at position 2"),
        (["2020Q1", "2020Q5"], "'2020Q5', at position 1"),
        (QUARTERS.to_period().strftime("%Y.%q"), "dates encoded as numbers"),
        (["Jan-49", "Feb-49"], "century"),
        (["2019H1", "2019H2", "2020H1"], "not a date: '2019H1'"),
        (["T1 2019", "T2 2019"], "not a date: 'T1 2019'"),
        (["Jan", "Feb"], "not a date: 'Jan'"),
        (["2020-01-01", " "], "NaT or infinity at position 1"),
    ],
)
def test_error_reports_unparsable_text(text, message):
    with pytest.raises(ValueError, match=message):
        read_times(pd.Index(text), "t")


def test_descending_text_dates_give_same_forecast():
    series = pd.Series(Y, DAYS)
    descending = series.set_axis(DAYS.strftime("%d %b %Y"))[::-1]
    actual, expected = (
        NestedVarianceAnalyzer("ar").fit(X).forecast(2) for X in (descending, series)
    )
    assert actual.to_dict() == expected.to_dict()


PACKED_DATES = {
    "year.month": MONTHS.year + MONTHS.month / 100,
    "year.month in float32": (MONTHS.year + MONTHS.month / 100).astype(np.float32),
    "month.year": MONTHS.month + MONTHS.year / 10_000,
    "year.quarter": QUARTERS.year + QUARTERS.quarter / 10,
    "quarter": QUARTERS.year * 10 + QUARTERS.quarter,
    "week": WEEKS.strftime("%G%V").astype(int),
    "across the year 2000": (DAYS - pd.DateOffset(years=24)).strftime("%y%m%d").astype(int),
    "hour": HOURS.strftime("%Y%m%d%H").astype(int),
    "minute": HOURS.strftime("%Y%m%d%H%M").astype(int),
    "year and month": MONTHS.strftime("%y%m").astype(int),
    **{
        date_format: DAYS.strftime(date_format).astype(int)
        for date_format in ["%Y%j", "%y%m%d", "%d%m%Y"]
    },
}


@pytest.mark.parametrize("times", PACKED_DATES.values(), ids=PACKED_DATES)
def test_packed_date_error_suggests_valid_conversion(times):
    for rows in (np.arange(N_ROWS), np.random.default_rng(0).permutation(N_ROWS)[:90]):
        with pytest.raises(ValueError, match="dates encoded as numbers") as error:
            read_times(times[rows], "t")
        conversion = re.search("with (pandas.*). If", str(error.value))[1]
        dates = eval(conversion, {"pandas": pandas, "times": pd.Series(times)})
        assert_allclose(fit_trend(dates), fit_trend(np.arange(N_ROWS)))


def test_eight_packed_quarters_are_detected():
    with pytest.raises(ValueError, match="dates encoded as numbers"):
        read_times(PACKED_DATES["quarter"][:8], "t")


@settings(max_examples=200, derandomize=True)
@given(
    start=st.sampled_from([0, 1, 1001, 1901, 2019, 2019.01, 20101, 200001, 231101, 2023001, 1.7e9]),
    step=st.sampled_from([1, 2, 5, 10, 50, 100, 3600, 0.01, 0.1, 0.25, 0.5, 1 / 12, 1 / 52]),
    decimals=st.sampled_from([2, 3, 4, 12]),
    size=st.integers(20, N_ROWS),
    seed=st.integers(0, 1000),
)
def test_numeric_times_are_not_detected_as_packed_dates(start, step, decimals, size, seed):
    rows = np.random.default_rng(seed).permutation(size)[: size - seed % 5]
    times = np.round(start + step * rows, decimals)
    assert read_times(times, "t") is times


@pytest.mark.parametrize("template", ["{0}:{1}", "{0}-{1}", "{1}/{0}"])
def test_unmarked_quarters_raise_ambiguity_error(template):
    quarters = [template.format(2000 + k // 4, 1 + k % 4) for k in range(20)]
    with pytest.raises(ValueError, match="a quarter or a month"):
        TrendFilterMean(1).fit(pd.Series(np.arange(20.0), quarters))


@pytest.mark.parametrize("dtype", [object, "string[pyarrow]"])
@pytest.mark.parametrize("keyword", ["today", "now", " Today"])
@pytest.mark.parametrize("first_entry", ["2020-01-13", "13/01/2020", "13 Jan 2020 10:00 GMT"])
def test_relative_date_raises(first_entry, keyword, dtype):
    with pytest.raises(ValueError, match=f"not a date.*'{keyword.strip()}', at position 1"):
        read_times(pd.Index([first_entry, keyword], dtype=dtype), "t")


@pytest.mark.parametrize("date", ["2020-01-13", "13/01/2020", "13 Jan 2020", "13th January 2020"])
@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("10:00 GMT+2", "08:00"),
        ("10:00 GMT +2", "08:00"),
        ("10:00:00 GMT+0200", "08:00"),
        ("10:00 UTC-05:30", "15:30"),
        ("10:00 UTC+530", "04:30"),
        ("10:00 PM GMT+11", "11:00"),
        ("10:00 UTC", "10:00"),
        ("10AM UTC", "10:00"),
        ("10:00 +02:00", "08:00"),
    ],
)
def test_named_utc_offset_has_iso_sign(date, time, expected):
    dates = read_times(pd.Index([f"{date} {time}"]), "t")
    assert dates[0] == pd.Timestamp(f"2020-01-13 {expected}", tz="UTC")


@pytest.mark.parametrize(
    "text",
    [
        ["13/03/2020 10:00 GMT", "01/04/2020 11:00 GMT+1"],
        ["Fri Mar 13 10:00:00 UTC 2020", "Wed Apr 1 11:00:00 UTC+1 2020"],
        ["Fri Mar 13 2020 10:00:00 GMT+0000 (GMT)", "Wed Apr 01 2020 11:00:00 GMT+0100 (BST)"],
    ],
)
def test_named_utc_offset_may_change_between_rows(text):
    expected = pd.to_datetime(["2020-03-13 10:00", "2020-04-01 10:00"], utc=True)
    assert read_times(pd.Index(text), "t").tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("entry", "message"),
    [("13 Jan 2020 10:00 CET+1", "not a date"), ("01/02/2020 10:00 GMT+2", "ambiguous dates")],
)
def test_ambiguous_date_with_zone_name_raises(entry, message):
    with pytest.raises(ValueError, match=message):
        read_times(pd.Index([entry]), "t")


def test_dates_before_1678_are_parsed():
    expected = pd.date_range("1400", periods=3, freq="YS", unit="s")
    for column in (expected.date, expected.astype(str).astype(object)):
        assert read_times(column, "t").tolist() == expected.tolist()
