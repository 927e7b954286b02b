"""Time scales, which map times to floats, and inference of the scale from the observed times."""

from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any, Protocol

import numpy as np
import pandas as pd

from .._utils.arrays import Array
from .._utils.validation import is_auto
from .columns import TimeArray
from .date_units import (
    DAY,
    SECOND,
    BusinessDayUnit,
    DateUnit,
    DayUnit,
    MonthUnit,
    OffsetUnit,
    generate_regular_times,
    get_weekday,
    make_timedelta,
    subtract_dates,
)
from .spans import DAYS_PER_MONTH, SECONDS_PER_DAY, TimeSpan, parse_span

MAX_NANOSECOND_COORDINATE = 1e6
"""Below this many seconds, the rounding error of a float64 is less than half a nanosecond."""


class TimeScale(Protocol):
    """A monotone map from times to float coordinates."""

    def compute_coordinates(self, times: TimeArray) -> Array:
        """Return the coordinates as a new float64 array of shape (n_times,)."""

    def convert_to_local_dates(self, coordinates: Array) -> Array | None:
        """Return the naive wall-clock dates at `coordinates`, or None if times are not dates."""

    def make_span(self, step: float) -> Any:
        """Return a coordinate difference as a valid value of the ``time_step`` parameter."""

    def generate_times(self, last: Any, step: float, n_times: int) -> pd.Index:
        """Return the `n_times` times that follow `last` at coordinate intervals of `step`."""

    def measure_span(self, span: Any, name: str) -> float | None:
        """Return `span` as a coordinate difference, or None for a duration on numeric times."""


@dataclass(frozen=True)
class NumericScale:
    """Numeric times relative to `origin`, in the units of the input."""

    origin: Any

    def compute_coordinates(self, times: TimeArray) -> Array:
        if not isinstance(times, np.ndarray):
            raise ValueError(
                f"The model was fitted on numeric times, but the times in X have dtype "
                f"{times.dtype}. Pass numeric times, or refit on dates."
            )
        # Integer subtraction keeps epoch nanoseconds exact.
        dtype = np.int64 if {times.dtype.kind, self.origin.dtype.kind} <= {"i", "u"} else float
        differences = np.subtract(times, self.origin, dtype=dtype, casting="unsafe")
        return differences.astype(float, copy=False)

    def convert_to_local_dates(self, coordinates: Array) -> None:
        return None

    def make_span(self, step: float) -> Any:
        return step

    def generate_times(self, last: Any, step: float, n_times: int) -> pd.Index:
        if isinstance(last, np.integer) and step == round(step):
            step = round(step)
        return pd.Index(last.item() + step * np.arange(1, n_times + 1))

    def measure_span(self, span: Any, name: str) -> float | None:
        if _is_positive_number(span):
            return float(span)
        parse_span(span, name)
        return None


@dataclass(frozen=True)
class ElapsedScale:
    """Elapsed seconds since `origin`, which is in UTC if there is a `time_zone`."""

    origin: Any
    time_zone: Any = None

    def compute_coordinates(self, times: TimeArray) -> Array:
        return subtract_dates(convert_to_naive(times), self.origin) / SECOND

    def convert_to_local_dates(self, coordinates: Array) -> Array | None:
        if self.origin.dtype.kind == "m":
            return None
        dates = self._convert_to_utc(coordinates)
        if self.time_zone is not None:
            dates += _compute_utc_offsets(dates, self.time_zone)
        return dates

    def compute_utc_offsets(self, coordinates: Array) -> Array:
        """Return the UTC offset of `time_zone` at each coordinate, in seconds."""
        return _compute_utc_offsets(self._convert_to_utc(coordinates), self.time_zone) / SECOND

    def _convert_to_utc(self, coordinates: Array) -> Array:
        """Return datetime64[us] values, or nanoseconds where float64 seconds can resolve them."""
        has_nanoseconds = (
            self.origin.dtype == "M8[ns]"
            and np.abs(coordinates).max(initial=0) < MAX_NANOSECOND_COORDINATE
        )
        unit, ticks_per_second = ("ns", 1e9) if has_nanoseconds else ("us", 1e6)
        ticks = np.rint(coordinates * ticks_per_second).astype(np.int64)
        return self.origin.astype(f"M8[{unit}]") + ticks.view(f"m8[{unit}]")

    def make_span(self, step: float) -> Any:
        return make_timedelta(step)

    def generate_times(self, last: Any, step: float, n_times: int) -> pd.Index:
        return generate_regular_times(last, make_timedelta(step), n_times)

    def measure_span(self, span: Any, name: str) -> float | None:
        return parse_span(span, name).mean_days * SECONDS_PER_DAY


@dataclass(frozen=True)
class CalendarScale:
    """A count of calendar units that is an integer at each observed date.

    Observed dates deviate slightly from the calendar, because of daylight saving time or a month's
    last trading day. The `residuals` at `observed_counts` are interpolated linearly and subtracted.
    """

    unit: DateUnit
    time_zone: Any
    observed_counts: Array
    residuals: Array | None
    """None if there is nothing to subtract."""

    def compute_coordinates(self, times: TimeArray) -> Array:
        counts = self.unit.count_units(convert_to_naive(times, self.time_zone))
        if self.residuals is not None:
            counts -= np.interp(counts, self.observed_counts, self.residuals)
        return counts

    def convert_to_local_dates(self, coordinates: Array) -> Array:
        if not coordinates.size:
            return np.empty(0, "M8[us]")
        if self.residuals is not None:
            observed = self.observed_counts - self.residuals
            coordinates = coordinates + np.interp(coordinates, observed, self.residuals)
        return self.unit.convert_to_dates(coordinates)

    def make_span(self, step: float) -> Any:
        return self.unit.make_span(step)

    def generate_times(self, last: Any, step: float, n_times: int) -> pd.Index:
        dates = self.unit.generate_dates(last.tz_localize(None), step, n_times)
        return dates.tz_localize(last.tz, np.ones(n_times, bool), nonexistent="shift_forward")

    def measure_span(self, span: Any, name: str) -> float | None:
        parsed = parse_span(span, name)
        if parsed.unit == "business days" and isinstance(self.unit, BusinessDayUnit):
            return parsed.size
        return self.unit.convert_days(parsed.mean_days)


def convert_to_naive(times: TimeArray, time_zone: Any = None) -> Array:
    """Return datetime64 or timedelta64 values, with aware dates in `time_zone` or else UTC."""
    if isinstance(times, np.ndarray):
        raise ValueError(
            f"The model was fitted on dates, but the times in X have dtype {times.dtype}. Pass "
            "dates, or refit on numeric times."
        )
    if isinstance(times, pd.PeriodIndex):
        unit = "ns" if times.freqstr.endswith("ns") else "us"
        return times.asfreq(unit, "start").asi8.view(f"M8[{unit}]")
    if getattr(times, "tz", None) is not None:
        times = times.tz_convert(time_zone).tz_localize(None)
    return times.values  # to_numpy takes several times as long.


def _compute_utc_offsets(utc_dates: Array, time_zone: Any) -> Array:
    """Return the UTC offset at each date, as timedelta64.

    pandas takes 70 ns per date, so dense dates are converted only on days when the offset changes.
    """

    def look_up_offsets(dates: Array) -> Array:
        return convert_to_naive(pd.DatetimeIndex(dates, tz="UTC"), time_zone) - dates

    if not utc_dates.size:
        return utc_dates - utc_dates
    ticks, ticks_per_day = utc_dates.view(np.int64), _count_ticks_per_day(utc_dates.dtype)
    day_indices = (ticks - ticks.min()) // ticks_per_day
    if (n_days := day_indices.max() + 1) > utc_dates.size // 2:
        return look_up_offsets(utc_dates)
    daily_offsets = look_up_offsets(utc_dates[ticks.argmin()] + np.arange(n_days + 1) * DAY)
    offsets = daily_offsets.take(day_indices)
    is_transition_day = (daily_offsets[1:] != daily_offsets[:-1]).take(day_indices)
    offsets[is_transition_day] = look_up_offsets(utc_dates[is_transition_day])
    return offsets


def infer_time_scale(times: TimeArray, time_step: Any) -> tuple[TimeScale, float | None]:
    """Return the scale of the observed `times`, and `time_step` on it or None for "auto"."""
    infers_step = is_auto(time_step)
    if isinstance(times, np.ndarray):
        if not (infers_step or _is_positive_number(time_step)):
            raise ValueError(
                "With numeric times, time_step must be 'auto' or a positive number; "
                f"got {time_step!r}."
            )
        return NumericScale(times[0]), None if infers_step else float(time_step)

    span = None if infers_step else parse_span(time_step, "time_step", allows_auto=True)
    utc_dates, time_zone = convert_to_naive(times), getattr(times, "tz", None)
    sample = utc_dates[:64]
    step_seconds = None if span is None else span.size * SECONDS_PER_DAY
    elapsed = ElapsedScale(sample[0], time_zone), step_seconds
    is_duration = sample.dtype.kind == "m"
    if span is None or span.unit == "days":
        # Screening the first dates avoids sorting a long intraday series.
        if is_duration or (np.diff(_sort_unique(sample)) < 0.9 * SECONDS_PER_DAY * SECOND).any():
            return elapsed
    elif is_duration:
        raise ValueError(
            f"time_step={time_step!r} requires dates, but the times are durations. Use a fixed "
            "time span, such as '7D'."
        )

    dates = _sort_unique(utc_dates if time_zone is None else convert_to_naive(times, time_zone))
    if (unit := _infer_date_unit(dates, span)) is None:
        return elapsed
    return _build_calendar_scale(unit, time_zone, dates), None if span is None else span.size


def find_exact_scale(times: TimeArray) -> CalendarScale | None:
    """Return the scale of sorted naive dates that are whole months, or all one day or week, apart.

    The general inference gives the same scale, but takes longer than the fit of a short series.
    """
    if isinstance(times, np.ndarray) or getattr(times, "tz", None) is not None:
        return None
    dates = convert_to_naive(times)
    if dates.dtype.kind != "M" or dates.size < 7:
        return None
    ticks, ticks_per_day = dates.view(np.int64), _count_ticks_per_day(dates.dtype)
    n_days, remainder = divmod(int(ticks[1]) - int(ticks[0]), ticks_per_day)
    if remainder or n_days < 1:
        return None
    if n_days in (1, 7):
        if np.count_nonzero(ticks[1:] - ticks[:-1] - n_days * ticks_per_day):
            return None
        return CalendarScale(DayUnit(dates[0]), None, n_days * np.arange(float(dates.size)), None)
    unit = MonthUnit.from_origin(dates[0])
    months, remainders = unit.split_dates(dates)
    if np.count_nonzero(remainders.view(np.int64)) or np.count_nonzero(ticks[1:] <= ticks[:-1]):
        return None
    return CalendarScale(unit, None, months.astype(float), None)


@cache
def _count_ticks_per_day(dtype: np.dtype[Any]) -> int:
    return int(DAY.astype(dtype.str.replace("M", "m")).astype(np.int64))


def _is_positive_number(value: Any) -> bool:
    return not isinstance(value, str) and isinstance(value, Real) and 0 < float(value) < np.inf


def _sort_unique(dates: Array) -> Array:
    return dates if (dates[1:] > dates[:-1]).all() else np.unique(dates)


def _build_calendar_scale(unit: DateUnit, time_zone: Any, dates: Array) -> CalendarScale:
    counts = unit.count_units(dates)
    rounded = np.rint(counts)
    residuals = counts - rounded
    is_aligned = np.abs(residuals).max() < 1 / 3 and (np.diff(rounded) > 0).all()
    if isinstance(unit, OffsetUnit) and not is_aligned:
        raise ValueError(
            f"The dates are not aligned with time_step={unit.offset!r}: "
            f"{pd.Timestamp(dates[np.abs(residuals).argmax()])} falls between its steps. Drop "
            "such rows, or use time_step='auto'."
        )
    # Dates that are not aligned with a regular calendar keep their fractional counts.
    return CalendarScale(
        unit, time_zone, counts, residuals if is_aligned and residuals.any() else None
    )


def _infer_date_unit(dates: Array, span: TimeSpan | None) -> DateUnit | None:
    """Return the unit of strictly increasing `dates`, or None to use elapsed time."""
    if span is not None and span.unit == "offsets":
        offset = span.offset.base
        return OffsetUnit((pd.Timestamp(dates[0]) - offset + offset).to_datetime64(), offset)
    requested = None if span is None else span.unit
    days = DayUnit(dates[0]).count_units(dates)
    if requested == "months" or (requested is None and _is_monthly(dates, days)):
        return MonthUnit.from_origin(dates[0])
    is_daily = np.abs(days - np.rint(days)).max() < 1.1 / 24 and (np.diff(days) > 0.9).all()
    week_start, skips_weekends = _infer_work_week(dates[0], days)
    if requested == "business days" or (requested is None and is_daily and skips_weekends):
        return BusinessDayUnit(week_start)
    return DayUnit(dates[0]) if is_daily else None


def _is_monthly(dates: Array, days: Array) -> bool:
    gaps, months = np.diff(days), np.rint(days / DAYS_PER_MONTH)
    if gaps.size == 0 or gaps.min() < 25 or np.ptp(days - DAYS_PER_MONTH * months) > 9:
        return False
    # A short series with a constant gap of 28 or 30 days has not yet drifted from the months.
    return (
        np.ptp(MonthUnit.from_origin(dates[0]).count_units(dates) - months) < 1e-6
        or np.ptp(gaps) > 0.5
    )


def _infer_work_week(first_date: Any, days: Array) -> tuple[Any, bool]:
    """Return the start of the work week of `first_date`, and whether no date is on a weekend.

    The weekend may be shifted by one day, as it is in other time zones and in some markets.
    """
    weekday = get_weekday(first_date)
    is_observed = np.bincount((weekday + np.rint(days).astype(int)) % 7, minlength=7) > 0
    if is_observed.sum() > 1 and weekday + days[-1] > 6.5:
        for start in (0, 6, 1) if is_observed.sum() == 5 and days.size >= 10 else (0,):
            if not is_observed[start - 1] and not is_observed[start - 2]:
                return first_date - (weekday - start) % 7 * DAY, True
    return first_date - weekday * DAY, False
