"""The `seasonal` parameter, as given periods or as candidates for detection."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data.time_axis import TimeAxis
from .._utils.arrays import Array
from .._utils.validation import check_number
from . import priors

NAMED_PERIODS = ("day", "week", "month", "year")
CALENDAR_PERIODS = ("day", "week", "year")
UNDATED_PERIODS = (4.0, 7.0, 12.0, 24.0, 48.0, 52.0, 96.0, 168.0, 336.0)
"""Steps in the years, weeks and days of common sampling rates."""
MAX_STANDALONE_PERIOD = 52.0
"""The longer ones are days and weeks, which contain a shorter period."""
MIN_PERIOD = 2.0
MIN_CYCLES = 1.95
"""Two cycles, less the rounding of a calendar: two years can be 730 days or 104 weeks."""
EXPECTED_VALUES = (
    "'auto', True, False, None, a number of steps from 2 up, 'day', 'week', 'month', 'year' or a "
    "list of periods"
)


class PeriodOptions(NamedTuple):
    """Periods in steps, in ascending order."""

    given: tuple[float, ...] = ()
    detect: bool = False
    calendar_periods: tuple[float, ...] | None = None
    """The candidates if the times are dates."""

    def list_candidates(self, times: Array) -> list[float]:
        """Return the periods to test in a series observed at the distinct `times`."""
        if not self.detect or times.size < priors.MIN_SEASON_LENGTH:
            return []
        periods = UNDATED_PERIODS if self.calendar_periods is None else self.calendar_periods
        # Two peaks are often a common period apart by chance, so undated data need a third.
        min_cycles = MIN_CYCLES + (self.calendar_periods is None)
        return [period for period in periods if times[-1] - times[0] + 1 >= min_cycles * period]

    def check_span(self, times: Array) -> None:
        """Raise a ValueError unless `times` span each given period twice."""
        span = times[-1] - times[0] + 1
        if self.given and span < MIN_CYCLES * self.given[-1]:
            raise ValueError(
                f"A seasonal period of {self.given[-1]:g} steps requires two full periods of data, "
                f"but the data span {span:g} steps. Pass a shorter period or seasonal=None."
            )


def parse_periods(seasonal: Any, axis: TimeAxis) -> PeriodOptions:
    """Parse `seasonal`, whose value "auto" has been resolved to True or False."""
    if seasonal is None or isinstance(seasonal, bool | np.bool_):
        spans = [axis.measure_span(name) for name in CALENDAR_PERIODS] if seasonal else [None]
        periods = tuple(span for span in spans if span and span >= MIN_PERIOD)
        return PeriodOptions((), bool(seasonal), None if None in spans else periods)
    is_list = isinstance(seasonal, list | tuple) or np.ndim(seasonal) == 1
    given = {_convert_to_steps(period, axis) for period in (seasonal if is_list else [seasonal])}
    return PeriodOptions(tuple(sorted(given)))


def _convert_to_steps(period: Any, axis: TimeAxis) -> float:
    if not (isinstance(period, str) and period in NAMED_PERIODS):
        check_number("seasonal", period, MIN_PERIOD, sys.float_info.max, EXPECTED_VALUES)
        return float(period)
    steps = axis.measure_span(period, "seasonal")
    if steps is None:
        raise ValueError(
            f"seasonal={period!r} needs dates, but the times are numbers. Give the period as a "
            "number of steps."
        )
    if steps < MIN_PERIOD:
        raise ValueError(
            f"seasonal={period!r} is {steps:.3g} steps of these dates, and a period requires at "
            "least 2. Pass a longer period."
        )
    return steps


def is_divisor(short: float, long: float) -> bool:
    """Return whether `long` is a whole multiple of `short`."""
    return abs(long / short - round(long / short)) < 1e-9


def drop_divisors(periods: list[float], options: PeriodOptions) -> list[float]:
    """Sort `periods`, and drop the divisors of others except calendar periods and a week's day."""

    def is_kept(period: float) -> bool:
        if options.calendar_periods is None:
            is_named = period >= 24 and 7 * period in periods
        else:
            is_named = period in options.calendar_periods
        return is_named or not any(
            other > period and is_divisor(period, other) for other in periods
        )

    return sorted(filter(is_kept, periods))


def round_period(frequency: float, tolerance: float, periods: Sequence[float]) -> float:
    """Return 1/`frequency`, as a multiple of one of `periods` or of 1 if within `tolerance`."""
    for unit in [*periods[::-1], 1.0]:
        rounded = max(round(1 / (frequency * unit)), 1) * unit
        if abs(1 / rounded - frequency) < tolerance:
            return rounded
    return 1 / frequency
