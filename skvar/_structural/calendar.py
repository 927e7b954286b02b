"""Calendar regressors: trading days, days of the month, fixed dates and holidays."""

from calendar import month_name
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array

DAY, MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
EASTER_WINDOW = 8
"""Days up to Easter Sunday that its effect on a month spans, as in X-13ARIMA-SEATS."""
CALENDAR_CYCLE_MONTHS = 4800
"""The Gregorian calendar repeats after 400 years, with its weekdays."""


@cache
def _tabulate_trading_days(month_count: int) -> Array:
    """Return the trading-day regressors of a span by its first month, shape (4800, 8).

    They are the count of each weekday and the length of February, each less its mean.
    """
    months = np.arange(CALENDAR_CYCLE_MONTHS).astype("M8[M]")
    starts, stops = months.astype("M8[D]"), (months + month_count * MONTH).astype("M8[D]")
    counts = np.array([np.busday_count(starts, stops, mask) for mask in np.eye(7, dtype=bool)])
    # The last February that begins before the end of each span.
    february = (months + (month_count - 2) * MONTH).astype("M8[Y]") + MONTH
    lengths = ((february + MONTH).astype("M8[D]") - february).astype(int)
    leap_days = (february >= months) * (lengths - 28.25)
    return np.column_stack([*(counts - counts.mean(axis=0)), leap_days])


class Feature(NamedTuple):
    """One column of the calendar regression."""

    kind: str
    """One of "weekday", "leap year", "day of month", "business day", "date" and "holiday"."""
    key: int | str
    lag: int = 0
    """Rows after the holiday."""

    @property
    def label(self) -> str:
        """The name of the effect that this column is a part of."""
        if self.kind == "holiday":
            return str(self.key)
        key = int(self.key)
        if self.kind == "date":
            return f"{key % 100} {month_name[key // 100]}"
        if self.kind == "business day":
            return f"{'first' if key == 1 else 'last'} business day of the month"
        if self.kind == "day of month":
            return {-1: "last day", -2: "second-to-last day"}.get(
                key, f"day {key}"
            ) + " of the month"
        return "trading days"


TRADING_DAYS = [*(Feature("weekday", day) for day in range(7)), Feature("leap year", 0)]


@dataclass(frozen=True)
class CalendarOptions:
    """The dates of a series, and which of their effects to estimate."""

    get_dates: Callable[[Array], Array]
    """Maps times in steps to local dates."""
    days_per_step: float
    detect: bool
    get_holidays: Callable[[range], dict[str, Array]] | None
    """Maps years to the sorted dates of each named holiday."""

    @property
    def months_per_step(self) -> int:
        """1 or 3 for monthly or quarterly rows, and otherwise 0."""
        months = self.days_per_step * 12 / 365.2425
        return round(months) if min(abs(months - 1), abs(months - 3)) < 1e-6 else 0

    @property
    def detects_dates(self) -> bool:
        """Whether to detect days of the month and fixed dates, which requires daily rows."""
        return self.detect and self.days_per_step < 2

    def list_holidays(self, days: Array) -> dict[str, Array]:
        """Return the holidays from the year before `days` to the year after."""
        if self.get_holidays is None:
            return {}
        first, last = (1970 + day.astype("M8[Y]").astype(int) for day in (days.min(), days.max()))
        return self.get_holidays(range(first - 1, last + 2))

    def _find_first_months(self, days: Array) -> Array:
        """Return the first month of each monthly or quarterly row, dated at its start or end."""
        months = days.astype("M8[M]")
        if (month_count := self.months_per_step) == 1:
            return months
        return months - (month_count - 1) * MONTH * (days - months >= 15 * DAY)

    def build_trading_days(self, dates: Array) -> Array:
        """Return the columns of `TRADING_DAYS` in the monthly or quarterly rows at `dates`."""
        months = self._find_first_months(dates).view(np.int64)
        return _tabulate_trading_days(self.months_per_step).take(months, axis=0, mode="wrap")

    def build_columns(self, features: list[Feature], days: Array) -> Array:
        """Return the value of each feature in the rows dated `days`, shape (n_rows, n_features)."""
        if features == TRADING_DAYS:
            return self.build_trading_days(days)
        holidays, columns = self.list_holidays(days), np.zeros((days.size, len(features)))
        if month_count := self.months_per_step:
            months = self._find_first_months(days)
            starts, stops = months.astype("M8[D]"), (months + month_count * MONTH).astype("M8[D]")
        else:
            length = max(round(self.days_per_step), 1) if self.days_per_step > 2 else 1
            starts = days - length // 2 * DAY
            stops = starts + length * DAY
        lengths, keys = (stops - starts).view(np.int64), dict[str, Array]()
        for column, feature in zip(columns.T, features, strict=True):
            kind, key, lag = feature
            if feature in TRADING_DAYS:
                column[:] = self.build_trading_days(days)[:, TRADING_DAYS.index(feature)]
            elif kind == "holiday" and key in holidays:
                dates, shift = holidays[str(key)], (lag * lengths).astype("m8[D]")
                if month_count and key == "Easter":
                    dates = np.sort((dates[:, None] - np.arange(EASTER_WINDOW) * DAY).ravel())
                column[:] = dates.searchsorted(stops - shift) - dates.searchsorted(starts - shift)
                if lag and self.days_per_step < 2:  # A holiday has only its own effect.
                    column *= ~np.isin(days, np.concatenate(list(holidays.values())))
            elif kind != "holiday":
                keys = keys or compute_date_keys(days)
                column[:] = (keys[kind] == key).any(axis=0)
        return columns


def compute_hours(dates: Array) -> Array:
    """Return the hour of the day of each of `dates`, from 0 to 23."""
    return dates.astype("M8[h]").astype(int) % 24


def compute_date_keys(days: Array) -> dict[str, Array]:
    """Return the keys of each day by feature kind, or 0. Negative ones count from a month's end."""
    months = days.astype("M8[M]")
    day, from_end = (days - months).astype(int) + 1, (days - (months + MONTH)).astype(int)
    is_first = days == np.busday_offset(months, 0, "forward")
    is_last = days == np.busday_offset(months + MONTH, -1, "forward")
    return {
        "business day": np.array([1 * is_first - is_last]),
        "day of month": np.array([day, np.where(from_end >= -2, from_end, 0)]),
        "date": np.array([100 * (months.astype(int) % 12 + 1) + day]),
    }


@dataclass(frozen=True)
class CalendarEffects:
    """A fitted calendar regression, on the model scale."""

    options: CalendarOptions
    features: list[Feature]
    coef: Array
    edf: float
    weekend_factor: float = 1.0
    """Factor on the effects on Saturdays and Sundays."""
    growth: tuple[Array, Array] | None = None
    """The first and last day, as integers, and the factor on the effects at each. It is linear
    between them, and constant beyond."""
    hourly_factors: Array | None = None
    """With several rows a day, the factor on the effects in each hour, shape (24,)."""

    def _build_daily_columns(self, times: Array) -> tuple[Array, Array, Array]:
        """Return the regressors at the distinct days, and the day index and factor of each time."""
        dates = self.options.get_dates(times)
        days, rows = np.unique(dates.astype("M8[D]"), return_inverse=True)
        factors = np.where(np.is_busday(days), 1.0, self.weekend_factor)
        if self.growth:
            factors *= np.interp(days.astype(int), *self.growth)
        columns = self.options.build_columns(self.features, days) * factors[:, None]
        if self.hourly_factors is None:
            return columns, rows, np.ones(times.size)
        return columns, rows, self.hourly_factors[compute_hours(dates)]

    def build_columns(self, times: Array) -> Array:
        """Return the regressors at `times`, in steps; shape (n_times, n_features)."""
        columns, rows, factors = self._build_daily_columns(times)
        return columns[rows] * factors[:, None]

    def evaluate(self, times: Array) -> Array:
        """Return the sum of the effects at `times`, in steps."""
        columns, rows, factors = self._build_daily_columns(times)
        return (columns @ self.coef)[rows] * factors
