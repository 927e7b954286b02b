"""Conversion of numbers, dates, periods and timedeltas to x coordinates."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.interpolate import make_interp_spline

from .._utils.arrays import Array

SECONDS_PER_UNIT = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
TIMEDELTA_LABEL_PATTERN = re.compile(r"-?\d+ days \+?\d\d:\d\d:\d\d(\.\d+)?")

type TimedeltaConverter = Callable[[pd.TimedeltaIndex], Array]


class TimeCoordinates:
    """Maps times to x coordinates that are consistent with the plots already on `ax`.

    Attributes
    ----------
    x : ndarray of shape (n_times,)
        The coordinates of `times`, in ascending order.
    unit : str or None
        The unit of timedeltas, for the axis label. It is None for other types of time, and if
        pandas or matplotlib has already defined the coordinates.
    """

    def __init__(self, ax: Any, times: pd.Index) -> None:
        self._times, self._axis = times, ax.xaxis
        self._timedelta_converter: TimedeltaConverter | None = None
        self.unit: str | None = None
        if isinstance(times, pd.TimedeltaIndex):
            self._timedelta_converter = _infer_timedelta_converter(ax, times)
            if self._timedelta_converter is None:
                self.unit = _select_timedelta_unit(ax, times)
        self.configure_axis(ax)
        coordinates = self.convert_times(times)
        self._sort_order = np.argsort(coordinates, kind="stable")
        self.x = coordinates[self._sort_order]

    def configure_axis(self, ax: Any) -> None:
        """Set date ticks or record the timedelta unit, unless the x axis already has units."""
        from matplotlib.dates import ConciseDateFormatter

        times, axis = self._times, ax.xaxis
        if axis.have_units():
            return
        if isinstance(times, pd.DatetimeIndex):
            axis.axis_date(times.tz)
            axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator(), tz=times.tz))
        elif self.unit is not None:
            axis.set_units(self.unit)

    def sort_values(self, values: Any, dtype: type = float) -> Array:
        """Sort `values`, shape (..., n_times), into the order of `x`."""
        return np.asarray(values, dtype).take(self._sort_order, axis=-1)

    def convert_times(self, times: Any) -> Array:
        """Return the x coordinate of each element of `times`."""
        times = to_time_index(times)
        if self._timedelta_converter is not None:
            return self._timedelta_converter(times)
        if self.unit is not None:
            return np.asarray(times.total_seconds()) / SECONDS_PER_UNIT[self.unit]
        if isinstance(times, pd.DatetimeIndex):
            # Naive dates avoid a Python loop in matplotlib, which interprets them as UTC. A period
            # axis of pandas, which has the attribute `freq`, is in local time instead.
            if times.tz is not None:
                is_period_axis = hasattr(self._axis, "freq")
                times = times.tz_localize(None) if is_period_axis else times.tz_convert(None)
            return np.asarray(self._axis.convert_units(times.to_numpy()), float)
        return np.asarray(times, float)


def _select_timedelta_unit(ax: Any, times: pd.TimedeltaIndex) -> str:
    """Return the unit of an earlier display on `ax`, or the largest one that suits `times`."""
    if (unit := ax.xaxis.get_units()) in SECONDS_PER_UNIT:
        return unit
    max_seconds = abs(times).max().total_seconds()
    units = (unit for unit, seconds in SECONDS_PER_UNIT.items() if max_seconds > 3 * seconds)
    return next(units, "seconds")


def _infer_timedelta_converter(ax: Any, times: pd.TimedeltaIndex) -> TimedeltaConverter | None:
    """Return the mapping by which pandas or matplotlib plotted timedeltas on this x axis, if any.

    Matplotlib has no unit converter for timedeltas, so the mapping is inferred from the lines.
    """
    siblings = ax.get_shared_x_axes().get_siblings(ax)
    x_arrays = [np.asarray(line.get_xdata()) for sibling in siblings for line in sibling.lines]
    for x in x_arrays:
        if x.dtype.kind == "m":  # The coordinates are counts of the dtype's resolution.
            resolution = np.ones((), x.dtype)
            return lambda times: times.to_numpy() / resolution

    # pandas plots an irregular index against the row numbers, and keeps only the timedeltas that
    # it shows as tick labels. The others are known only if `times` is the same index.
    n_rows = max((x.size for x in x_arrays if np.array_equal(x, np.arange(x.size))), default=0)
    tick_times = _parse_timedelta_ticks(ax) if n_rows else {}
    if not tick_times:
        return None
    row_times = times[:n_rows]
    is_sorted = row_times.is_monotonic_increasing or row_times.is_monotonic_decreasing
    if not (
        len(row_times) == n_rows > 1
        and is_sorted
        and row_times.is_unique
        and all(row_times[row] == time for row, time in tick_times.items() if 0 <= row < n_rows)
    ):
        raise ValueError(
            f"ax contains a pandas plot of {n_rows} timedeltas against their row numbers, which "
            "the display can overlay only if its times are the same sorted, unique index. Draw "
            "that series with ax.plot(series.index, series) instead."
        )
    second, rows = np.timedelta64(1, "s"), row_times.argsort()
    interpolant = make_interp_spline(row_times.to_numpy()[rows] / second, rows, k=1)
    return lambda times: interpolant(times.to_numpy() / second)


def _parse_timedelta_ticks(ax: Any) -> dict[int, pd.Timedelta]:
    """Return the timedelta of each x tick whose label has pandas' format, by tick location."""
    ticks = ax.get_xticks()
    labels = ax.xaxis.get_major_formatter().format_ticks(ticks)
    return {
        int(tick): pd.Timedelta(label)
        for tick, label in zip(ticks, labels, strict=True)
        if TIMEDELTA_LABEL_PATTERN.fullmatch(label)
    }


def to_time_index(times: Any) -> pd.Index:
    """Convert `times` to an Index, replacing each period with its start time."""
    index = pd.Index(times)
    return index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index


def sample_gap_times(times: pd.Index) -> pd.Index:
    """Return the points of a uniform grid that lie in the large gaps of `times`.

    A gap is large if it exceeds both twice the median spacing and 0.5% of the time range, below
    which it is not visible.
    """
    sorted_times = times.sort_values()
    time_range = sorted_times[-1] - sorted_times[0]
    if not time_range:
        return times[:0]
    spacings = np.asarray((sorted_times[1:] - sorted_times[:-1]) / time_range)
    is_large = spacings > max(2 * np.median(spacings[spacings > 0]), 0.005)
    fractions = np.linspace(0, 1, 500)[1:-1]
    is_in_gap = is_large[spacings.cumsum().searchsorted(fractions)]
    return pd.Index(time_range * fractions[is_in_gap]) + sorted_times[0]
