"""The units in which dates are counted: days, business days, months or an irregular offset."""

from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from .._utils.arrays import Array
from .spans import DAYS_PER_MONTH, SECONDS_PER_DAY, compute_mean_days

SECOND = np.timedelta64(1, "s")
DAY = np.timedelta64(1, "D")
MONTH = np.timedelta64(1, "M")
MIN_MONTH_END_SHIFT = 27 * DAY
EPOCH = np.datetime64("1970-01-01")
REFERENCE_MONDAY = np.datetime64("1970-01-05")

MAX_OFFSET_STEPS = 200_000
"""pandas generates the dates of an irregular offset one by one, and this many take seconds."""


def subtract_dates(dates: Array, origin: Any) -> Array:
    """Return ``dates - origin``, in microseconds if nanoseconds could overflow (292 years)."""
    if dates.dtype == "M8[ns]" or origin.dtype == "M8[ns]":
        years = [date.astype("M8[Y]").astype(int) for date in (origin, dates.min(), dates.max())]
        if max(map(abs, years)) > 140:
            return dates.astype("M8[us]") - origin.astype("M8[us]")
    return dates - origin


def get_weekday(date: Any) -> int:
    """Return the day of the week of a datetime64, with Monday as 0."""
    return int((date.astype("M8[D]") - REFERENCE_MONDAY).astype(int) % 7)


def make_timedelta(seconds: float) -> pd.Timedelta:
    """Build a Timedelta in microseconds if that is exact, as nanoseconds span only 292 years."""
    microseconds = round(seconds * 1e6)
    if abs(seconds * 1e6 - microseconds) < max(5e-4, 1e-14 * microseconds):
        return pd.Timedelta(np.timedelta64(microseconds, "us"))
    return pd.Timedelta(round(seconds * 1e9), "ns")


def add_days(origin: Any, days: Array) -> Array:
    """Return ``origin + days`` as datetime64[us].

    `days` is rounded to milliseconds, so that rounding error cannot change a midnight's date.
    """
    microseconds = np.rint(days * (1000 * SECONDS_PER_DAY)).astype(np.int64)
    microseconds *= 1000
    return origin.astype("M8[us]") + microseconds.view("m8[us]")


def generate_regular_times(last: Any, interval: pd.Timedelta, n_times: int) -> pd.Index:
    """Return the `n_times` times that follow `last` at a constant `interval`."""
    return last + pd.TimedeltaIndex(np.arange(1, n_times + 1) * interval.to_timedelta64())


class DateUnit(Protocol):
    """A calendar unit in which naive datetime64 values are counted."""

    def count_units(self, dates: Array) -> Array:
        """Return the fractional number of units from a fixed origin to each date."""

    def convert_to_dates(self, counts: Array) -> Array:
        """Return the datetime64[us] values at `counts`, as the inverse of `count_units`."""

    def make_span(self, step: float) -> Any:
        """Return `step` units as a Timedelta or a pandas offset."""

    def generate_dates(self, last: pd.Timestamp, step: float, n_dates: int) -> pd.Index:
        """Return the `n_dates` dates that follow `last` at intervals of `step` units."""

    def convert_days(self, days: float) -> float:
        """Return the mean number of units in a span of `days` days."""


@dataclass(frozen=True)
class DayUnit:
    """Calendar days since `origin`."""

    origin: Any

    def count_units(self, dates: Array) -> Array:
        return subtract_dates(dates, self.origin) / DAY

    def convert_to_dates(self, counts: Array) -> Array:
        return add_days(self.origin, counts)

    def make_span(self, step: float) -> Any:
        return make_timedelta(step * SECONDS_PER_DAY)

    def generate_dates(self, last: pd.Timestamp, step: float, n_dates: int) -> pd.Index:
        return generate_regular_times(last, self.make_span(step), n_dates)

    def convert_days(self, days: float) -> float:
        return days


@dataclass(frozen=True)
class BusinessDayUnit:
    """Business days since `origin`, the first day of a work week. A weekend spans one unit."""

    origin: Any

    def count_units(self, dates: Array) -> Array:
        weeks, days = np.divmod(subtract_dates(dates, self.origin) / DAY, 7)
        return 5 * weeks + np.interp(days, [0, 4, 7], [0, 4, 5])

    def convert_to_dates(self, counts: Array) -> Array:
        weeks = np.floor(counts / 5)
        weekend_fractions = np.maximum(counts - 5 * weeks - 4, 0)
        return add_days(self.origin, counts + 2 * (weeks + weekend_fractions))

    def make_span(self, step: float) -> Any:
        return pd.offsets.BDay(round(step))

    def generate_dates(self, last: pd.Timestamp, step: float, n_dates: int) -> pd.Index:
        shift = get_weekday(self.origin) * DAY
        last_day = (last.to_datetime64() - shift).astype("M8[D]")
        days = np.busday_offset(last_day, round(step) * np.arange(1, n_dates + 1), roll="backward")
        return pd.DatetimeIndex(last.to_datetime64() + (days - last_day))

    def convert_days(self, days: float) -> float:
        return days if days < 7 else days * 5 / 7


@dataclass(frozen=True)
class MonthUnit:
    """Calendar months. Counts are integers at `shift` from the start of each month."""

    shift: Any
    is_month_end: bool

    @classmethod
    def from_origin(cls, origin: Any) -> Self:
        """Count from the day of month of the datetime64 `origin`, or from month ends."""
        month = origin.astype("M8[M]")
        shift = origin - month
        if shift >= MIN_MONTH_END_SHIFT and pd.Timestamp(origin).is_month_end:
            return cls(origin - (month + MONTH), True)
        return cls(shift, False)

    def count_units(self, dates: Array) -> Array:
        months, remainders = self.split_dates(dates)
        counts = months.astype(float)
        if np.count_nonzero(remainders.view(np.int64)):
            counts += remainders / ((months + MONTH).astype("M8[D]") - months)
        return counts

    def split_dates(self, dates: Array) -> tuple[Array, Array]:
        """Return the whole counts as datetime64[M], and the remaining time as timedelta64."""
        shifted = dates - self.shift
        months = shifted.astype("M8[M]")
        return months, shifted - months

    def convert_to_dates(self, counts: Array) -> Array:
        if not np.count_nonzero(counts != (whole := counts.astype(np.int64))):
            return whole.view("M8[M]").astype("M8[us]") + self.shift.astype("m8[us]")
        months = np.arange(int(np.floor(counts.min())), int(np.floor(counts.max())) + 2)
        start_days = months.astype("M8[M]").astype("M8[D]").astype(float)
        return add_days(EPOCH + self.shift, np.interp(counts, months, start_days))

    def make_span(self, step: float) -> Any:
        return pd.DateOffset(months=round(step))

    def generate_dates(self, last: pd.Timestamp, step: float, n_dates: int) -> pd.Index:
        last_month = 12 * (last.year - 1970) + last.month - 1
        months = last_month + round(step) * np.arange(n_dates + 1)
        starts, stops = np.array([months, months + 1], "M8[M]").astype("M8[D]").view(np.int64)
        day_of_month = 31 if self.is_month_end and last.is_month_end else last.day
        days = np.minimum(starts + day_of_month, stops)
        return pd.DatetimeIndex(last.to_datetime64() + (days[1:] - days[0]).view("m8[D]"))

    def convert_days(self, days: float) -> float:
        return days / DAYS_PER_MONTH


@dataclass(frozen=True)
class OffsetUnit:
    """Steps of an irregular pandas offset, such as business hours or half months."""

    origin: Any
    offset: Any

    def count_units(self, dates: Array) -> Array:
        origin, first, last = map(pd.Timestamp, (self.origin, dates.min(), dates.max()))
        n_days = (max(last, origin) - min(first, origin)).days
        if n_days > MAX_OFFSET_STEPS * compute_mean_days(self.offset):
            raise ValueError(
                f"The dates span {n_days:,} days, which is more than {MAX_OFFSET_STEPS:,} steps "
                f"of time_step={self.offset!r}. Pass the step numbers as numeric times instead."
            )
        lookback = 2
        while (start := origin - lookback * self.offset + self.offset) > first:
            lookback *= 2
        grid = pd.date_range(start, last + 2 * self.offset, freq=self.offset).to_numpy()
        count_days = DayUnit(self.origin).count_units
        return np.interp(count_days(dates), count_days(grid), np.arange(len(grid)) - lookback + 1)

    def convert_to_dates(self, counts: Array) -> Array:
        grid_counts = np.arange(min(int(counts.min()), 0) - 1, int(counts.max()) + 2)
        if grid_counts.size > 2 * MAX_OFFSET_STEPS:
            raise ValueError(
                f"The times span {grid_counts.size:,} steps of time_step={self.offset!r}, which is "
                f"more than {2 * MAX_OFFSET_STEPS:,}. Pass the step numbers as numeric times."
            )
        # The last addition moves a closing time of business hours to the next opening time.
        start = pd.Timestamp(self.origin) + (int(grid_counts[0]) - 1) * self.offset + self.offset
        grid = pd.date_range(start, periods=grid_counts.size, freq=self.offset).to_numpy()
        grid_days = DayUnit(self.origin).count_units(grid)
        return add_days(self.origin, np.interp(counts, grid_counts, grid_days))

    def make_span(self, step: float) -> Any:
        return round(step) * self.offset

    def generate_dates(self, last: pd.Timestamp, step: float, n_dates: int) -> pd.Index:
        span = self.make_span(step)
        return pd.date_range(last + span, periods=n_dates, freq=span)

    def convert_days(self, days: float) -> float:
        """Count a span below a week in working time, so that a day is eight business hours."""
        days_per_unit = compute_mean_days(self.offset)
        if days >= 7 or days_per_unit >= 7:
            return days / days_per_unit
        dates = self.generate_dates(pd.Timestamp(self.origin), 1, 100).normalize()
        return days * dates.value_counts().max()
