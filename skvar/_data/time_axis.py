"""Conversion of times to steps, which makes λ invariant to the unit of time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, wraps
from typing import Any, Self

import numpy as np
import pandas as pd

from .._utils.arrays import Array
from .._utils.compilation import EPSILON, compile_kernel
from .._utils.validation import is_auto
from .columns import TimeArray, find_missing_times
from .date_units import DateUnit, DayUnit, MonthUnit
from .schedule import extend_weekly_schedule
from .time_scales import (
    CalendarScale,
    ElapsedScale,
    NumericScale,
    TimeScale,
    convert_to_naive,
    find_exact_scale,
    infer_time_scale,
)

MIN_FREQUENCY_DATES = 7
"""This many dates distinguish calendar days from business days."""
MAX_CACHED_DATES = 1000
"""Longer horizons are not cached, which bounds the memory of the cache."""


@compile_kernel
def _compute_gap_range(coordinates: Array) -> tuple[float, float]:
    """Return the minimum and maximum first difference, in one pass."""
    min_gap, max_gap = np.inf, -np.inf
    for i in range(1, coordinates.size):
        gap = coordinates[i] - coordinates[i - 1]
        min_gap, max_gap = min(min_gap, gap), max(max_gap, gap)
    return min_gap, max_gap


@compile_kernel
def _rescale_coordinates(coordinates: Array, start: float, step: float, tolerance: float) -> None:
    """Convert coordinates to steps in place, rounding those within `tolerance` of an integer."""
    for i in range(coordinates.size):
        steps = (coordinates[i] - start) / step
        coordinates[i] = np.rint(steps) if abs(steps - np.rint(steps)) <= tolerance else steps


@dataclass(frozen=True)
class TimeAxis:
    """The map from input times to the number of steps since the first observation."""

    scale: TimeScale
    start: float
    """The coordinate of the first observation on `scale`."""
    step: float
    """The length of one step on `scale`."""
    tolerance: float
    """The largest deviation from an integer step that rounding of the input can explain."""
    is_tz_aware: bool = False

    @classmethod
    def from_times(cls, times: TimeArray, time_step: Any) -> tuple[Self, Array]:
        """Infer the axis of the observed times, and return it with those times in steps."""
        scale: TimeScale
        if is_auto(time_step) and (exact := find_exact_scale(times)):
            scale, requested_step, coordinates = exact, None, exact.observed_counts.copy()
        else:
            scale, requested_step = infer_time_scale(times, time_step)
            coordinates = scale.compute_coordinates(times)
        ordered = coordinates
        min_gap, max_gap = _compute_gap_range(coordinates)
        if min_gap <= 0:
            ordered = coordinates[::-1].copy() if max_gap < 0 else np.unique(coordinates)
            min_gap, max_gap = _compute_gap_range(ordered)
        start, end = ordered.item(0), ordered.item(-1)
        rounding_error = 4 * EPSILON * max(abs(start), abs(end))
        if isinstance(scale, NumericScale) and times.dtype.kind == "f":
            magnitude = abs(float(scale.origin)) + end - start
            rounding_error += 2 * float(np.finfo(times.dtype).eps) * magnitude
        if ordered.size == 1:
            step, is_on_grid = 1.0, True
        elif max_gap - min_gap <= min(rounding_error + 1e-9 * min_gap, min_gap / 10):
            step, is_on_grid = (end - start) / (ordered.size - 1), True
        else:
            step, is_on_grid = _estimate_step(ordered, rounding_error)
        step = requested_step or step
        tolerance = min(rounding_error / step + 1e-9, 0.05) if is_on_grid else 0.0
        _rescale_coordinates(coordinates, start, step, tolerance)
        return cls(scale, start, step, tolerance, _is_tz_aware(times)), coordinates

    def convert_to_steps(self, times: TimeArray) -> Array:
        """Convert times of the fitted kind to steps, shape (n_times,)."""
        coordinates = self.scale.compute_coordinates(times)
        if _is_tz_aware(times) != self.is_tz_aware:
            raise ValueError(
                f"The model was fitted on dates {'with' if self.is_tz_aware else 'without'} a "
                f"time zone, but the times in X have dtype {times.dtype}. Use tz_localize to "
                "match the fitted dates."
            )
        _rescale_coordinates(coordinates, self.start, self.step, self.tolerance)
        return coordinates

    def measure_span(self, span: Any, name: str = "span") -> float | None:
        """Return the mean number of steps in a span, such as "week", "6h" or a Timedelta.

        A week is 5 business days, and a year is 365.2425 days. On numeric times, `span` is a
        number in their units, and a duration gives None. `name` is the parameter in error messages.
        """
        length = self.scale.measure_span(span, name)
        if length is None:
            return None
        n_steps = length / self.step
        nearest = round(n_steps)
        return float(nearest) if abs(n_steps - nearest) < 1e-9 * n_steps else n_steps

    def convert_to_local_dates(self, steps: Array) -> Array | None:
        """Convert finite steps to naive wall-clock datetime64 values, inverting `convert_to_steps`.

        A period is represented by its start. Numeric times and durations give None.
        """
        return self.scale.convert_to_local_dates(self.start + self.step * steps)

    def convert_to_clock_steps(self, steps: Array) -> Array:
        """Add the change in UTC offset since the first observation, measured in steps.

        The result follows the local wall clock, so it repeats an hour when daylight saving time
        ends. It is `steps` itself unless the scale is elapsed time in a time zone.
        """
        if not isinstance(self.scale, ElapsedScale) or self.scale.time_zone is None:
            return steps
        offsets = self.scale.compute_utc_offsets(self.start + self.step * np.append(0.0, steps))
        return steps + (offsets[1:] - offsets[0]) / self.step

    @property
    def has_dates(self) -> bool:
        """Whether the times are dates, as opposed to numbers or durations."""
        if isinstance(self.scale, ElapsedScale):
            return bool(self.scale.origin.dtype.kind == "M")
        return isinstance(self.scale, CalendarScale)

    @property
    def time_step(self) -> Any:
        """One step, as a valid value of the estimators' ``time_step`` parameter."""
        return self.scale.make_span(self.step)

    @property
    def units_per_step(self) -> float:
        """One step in the units of numeric times. It is 1 for dates, whose slopes are per step."""
        return self.step if isinstance(self.scale, NumericScale) else 1.0


POSITIONAL_AXIS = TimeAxis(NumericScale(np.float64(0)), 0.0, 1.0, 1e-9)
"""The axis of a series whose times are its positions 0, 1, ..."""


def generate_future_times(
    times: TimeArray, n_times: int, axis: TimeAxis | None = None, *, with_freq: bool = True
) -> pd.Index:
    """Return the `n_times` times that follow the latest of `times`, one step apart.

    Times outside a weekly schedule, such as opening hours, are skipped. If `axis` is None, it
    is inferred from `times`. Without `with_freq`, the result may lack its ``freq``, which pandas is
    slow to infer.
    """
    if np.count_nonzero(is_missing := find_missing_times(times)):
        times = times[~is_missing]
    axis = axis or TimeAxis.from_times(times, "auto")[0]
    if isinstance(times, np.ndarray):
        return axis.scale.generate_times(times.max(), axis.step, n_times)
    if isinstance(times, pd.PeriodIndex):
        starts = pd.DatetimeIndex(convert_to_naive(times), name=times.name)
        return generate_future_times(starts, n_times, axis, with_freq=False).to_period(times.freq)
    future = _extend_exact_dates(times, n_times, axis, with_freq)
    if future is None:
        future = _extend_by_frequency(times, n_times, axis)
    if future is None and isinstance(axis.scale, ElapsedScale):
        future = extend_weekly_schedule(times, axis.step, n_times)
    if future is None:
        future = axis.scale.generate_times(times.max(), axis.step, n_times)
    if future.unit != times.unit and ((converted := future.as_unit(times.unit)) == future).all():
        future = converted
    return future if future.name is times.name else future.rename(times.name)


def _cache_short_ranges(generate: Callable[..., pd.Index]) -> Callable[..., pd.Index]:
    """Cache a function of (n_dates, ...), whose result must be sliced before it is exposed.

    pandas generates and infers a frequency date by date, and many series end on the same date.
    """
    cached = lru_cache(256)(generate)

    @wraps(generate)
    def get_range(n_dates: int, *arguments: Any) -> pd.Index:
        return (cached if n_dates <= MAX_CACHED_DATES else generate)(n_dates, *arguments)

    return get_range


@_cache_short_ranges
def _generate_unit_dates(
    n_dates: int, unit: DateUnit, last: Any, dtype: Any, step: float, with_freq: bool
) -> pd.Index:
    """Return the dates after `last`. Equal dates of another `dtype` need another cache entry."""
    dates = unit.generate_dates(pd.Timestamp(last), step, n_dates)
    return pd.DatetimeIndex(dates, freq="infer") if with_freq else dates


@_cache_short_ranges
def _generate_frequency_dates(n_dates: int, first: Any, dtype: Any, frequency: Any) -> pd.Index:
    """Return the dates from `first`. Equal dates of another `dtype` need another cache entry."""
    return pd.date_range(first, periods=n_dates, freq=frequency)


def _extend_exact_dates(
    times: pd.Index, n_times: int, axis: TimeAxis, with_freq: bool
) -> pd.Index | None:
    """Extend naive dates that are whole months apart, or evenly spaced days. Else return None."""
    scale = axis.scale
    if not isinstance(scale, CalendarScale) or times.tz is not None:
        return None
    counts = scale.observed_counts
    if isinstance(scale.unit, DayUnit):
        is_exact = counts.size == len(times) and (counts[1:] - counts[:-1] == axis.step).all()
    else:
        is_exact = isinstance(scale.unit, MonthUnit) and not np.count_nonzero(counts % 1)
    if not is_exact:
        return None
    last = times.values.max()
    unit = DayUnit(last) if isinstance(scale.unit, DayUnit) else scale.unit
    with_freq = with_freq or times.freq is not None
    n_dates = max(n_times, MIN_FREQUENCY_DATES) if with_freq else n_times
    dates = _generate_unit_dates(n_dates, unit, last, last.dtype, axis.step, with_freq)
    return dates[:n_times] if times.freq is None or times.freq == dates.freq else None


def _extend_by_frequency(times: pd.Index, n_times: int, axis: TimeAxis) -> pd.Index | None:
    """Extend `times` at their pandas frequency if it equals one step, and otherwise return None.

    Unlike the axis, the frequency accounts for business hours and last trading days.
    """
    if not isinstance(times, pd.DatetimeIndex):
        return None
    declared = times.freq if times.is_monotonic_increasing else None
    frequency = declared or pd.DatetimeIndex(times.unique().sort_values(), freq="infer").freq
    if frequency is None:
        return None
    n_dates = max(n_times, MIN_FREQUENCY_DATES) + 1
    try:
        dates = _generate_frequency_dates(n_dates, times.max(), times.dtype, frequency)
    except pd.errors.OutOfBoundsDatetime:  # Nanosecond dates end in 2262.
        return None
    steps = axis.convert_to_steps(dates)
    is_one_step = abs((steps[1:] - steps[:-1]).min() - 1) < 1 / 6
    return dates[1 : n_times + 1] if is_one_step else None


def _is_tz_aware(times: TimeArray) -> bool:
    return getattr(times, "tz", None) is not None


def _compute_lower_quartile(gaps: Array) -> float:
    """Return the lower quartile without interpolation, so that integer gaps give an integer."""
    rank, min_gap = (gaps.size - 1) // 4, gaps.min()
    if np.count_nonzero(gaps == min_gap) > rank:  # np.partition is slow with many ties.
        return float(min_gap)
    return float(np.partition(gaps, rank)[rank])


def _estimate_step(ordered: Array, rounding_error: float) -> tuple[float, bool]:
    """Return the lower quartile of the gaps, and whether every gap is a multiple of it."""
    gaps = np.diff(ordered)
    gaps = gaps[gaps > min(rounding_error, 1e-9 * gaps.mean())]  # 0.1 + 0.2 and 0.3 are one time.
    step = _compute_lower_quartile(gaps)
    # An inexact step, such as 1/12, is estimated more precisely from the range than from one gap.
    multiples = np.rint(gaps / step)
    refined = (ordered[-1] - ordered[0]) / multiples.sum()
    if np.abs(gaps - multiples * refined).max() <= min(rounding_error + 1e-9 * step, step / 10):
        return float(refined), multiples.min() > 0
    return step, False
