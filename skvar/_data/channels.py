"""Conversion of a series, or of one channel per column, to evenly sampled rows with NaN gaps."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._utils.arrays import Array
from .columns import TimeArray, contains_dates, read_numbers
from .schema import read_index
from .table import find_date_columns
from .time_axis import TimeAxis
from .time_scales import NumericScale

TRANSPOSED_CHANNEL_THRESHOLD = 16
"""An array with more channels than this, and than twice its samples, is probably transposed."""

MAX_EXPANSION_FACTOR = 32
MAX_INSERTED_STEPS = 2**22
"""These two limit the relative and absolute growth of a series when its gaps are filled by NaN."""

MIN_VALUE_RANGE, MAX_VALUE_RANGE = 1e-153, 1e153
"""Outside these limits, the square of a series underflows or overflows float64."""


class ChannelGrid(NamedTuple):
    """Channels on an evenly spaced grid of times."""

    values: Array
    """Shape (n_channels, n_times), with NaN for missing values and for gaps in the index."""
    times: Array | None = None
    """The exact time of each value in steps, or None if it equals the column index."""
    shortened_gaps: tuple[int, ...] = ()
    """The column index of each NaN that replaces a longer gap."""
    time_step: Any = None
    """The interval of the grid in the units of the index, or None if the times are positions."""

    @property
    def rate(self) -> float | None:
        """The number of steps per unit of a numeric index, or None for other input."""
        return 1 / self.time_step if isinstance(self.time_step, float) else None


def read_channels(X: Any) -> ChannelGrid:
    """Validate a series, or one channel per column, and align it with a grid of times."""
    if isinstance(X, pd.DataFrame) and (date_indices := find_date_columns(X)):
        label = X.columns[date_indices[0]]
        raise ValueError(
            f"Column {label!r} contains dates, so it is not a channel. Use X.set_index({label!r})."
        )
    channels = read_numbers(X, "X").reshape(len(X), -1).T
    if len(channels) > max(TRANSPOSED_CHANNEL_THRESHOLD, 2 * len(X)) and not _has_time_index(X):
        raise ValueError(
            f"X has {len(channels):,} channels of only {len(X):,} sample(s), but time must be "
            "axis 0: transpose it with X.T. If the columns are channels, pass a DataFrame that is "
            "indexed by time."
        )
    grid = align_to_grid(channels, X.index if isinstance(X, pd.Series | pd.DataFrame) else None)
    names = list(getattr(X, "columns", range(len(channels))))
    check_channels(grid.values, names if X.ndim == 2 else None)
    return grid


def read_channel_rows(rows: Any) -> ChannelGrid:
    """Validate one channel per row. Numeric or date column labels of a frame are the times."""
    has_times = isinstance(rows, pd.DataFrame) and _contains_times(rows.columns)
    grid = align_to_grid(read_numbers(rows, "rows"), rows.columns if has_times else None)
    check_channels(grid.values)
    return grid


def check_channels(channels: Array, names: list[Any] | None = None) -> None:
    """Raise ValueError if the spectrum of any row is undefined. `names` identifies the rows."""
    if (n_times := channels.shape[1]) < 3:
        raise ValueError(f"A spectrum requires at least 3 observations; got {n_times} sample(s).")

    def reject_channels(is_invalid: Array, reason: str) -> None:
        if is_invalid.any():
            name = "The series" if names is None else f"Channel {names[is_invalid.argmax()]!r}"
            raise ValueError(f"{name} {reason}")

    minima, maxima = np.fmin.reduce(channels, axis=1), np.fmax.reduce(channels, axis=1)
    reject_channels(
        np.isinf(minima) | np.isinf(maxima), "contains infinity. Use NaN for a missing observation."
    )
    reject_channels(np.isnan(minima), "has no observation: every value is NaN.")
    reject_channels(minima == maxima, "is constant, so its log spectrum is undefined.")
    reject_channels(
        maxima > minima + MAX_VALUE_RANGE,
        f"is too large: its range exceeds {MAX_VALUE_RANGE:g}, so its power overflows. Rescale it.",
    )
    reject_channels(
        maxima < minima + MIN_VALUE_RANGE,
        f"is too small: its range is below {MIN_VALUE_RANGE:g}, so its power underflows. "
        "Rescale it.",
    )


def _has_time_index(X: Any) -> bool:
    """Return whether `X` is a frame indexed by dates, or by numbers other than a RangeIndex."""
    if not isinstance(X, pd.DataFrame) or isinstance(X.index, pd.RangeIndex):
        return False
    return _contains_times(X.index)


def _contains_times(labels: pd.Index) -> bool:
    return labels.dtype.kind in "iuf" or contains_dates(labels)


def align_to_grid(channels: Array, index: pd.Index | None) -> ChannelGrid:
    """Assign the samples to an even grid of increasing times, and average those that coincide."""
    if index is None or len(index) < 2 or index.equals(pd.RangeIndex(len(index))):
        return ChannelGrid(channels)
    table = read_index(index, "The index", np.isnan(np.fmax.reduce(channels)))
    has_time = slice(None) if table.blank_mask is None else ~table.blank_mask
    channels, times = channels[:, has_time], table.times[has_time]
    axis, steps = TimeAxis.from_times(times, "auto")
    _check_time_order(times, steps)
    steps, inverse = np.unique(steps, return_inverse=True)
    if steps.size < 2:
        raise ValueError(
            f"A spectrum requires distinct times, but every time in the index is {times[0]}. Use "
            "reset_index(drop=True) if the rows are evenly spaced."
        )
    positions, step, is_even = _find_grid(steps)
    offsets = steps / step - positions
    gaps = np.diff(positions)
    max_length = min(MAX_EXPANSION_FACTOR * gaps.size, 2 * gaps.size + MAX_INSERTED_STEPS)
    shortened = _shorten_longest_gaps(gaps, max_length) if positions[-1] > max_length else gaps
    positions = np.append(0, np.cumsum(shortened)).astype(int)

    columns, exact_times = positions[inverse], None
    if not is_even:
        sample_times = np.where(np.isnan(channels), np.nan, columns + offsets[inverse])
        exact_times = _average_by_column(sample_times, columns)
    span = float(axis.step * step)
    return ChannelGrid(
        _average_by_column(channels, columns),
        exact_times,
        tuple((positions[:-1][shortened < gaps] + 1).tolist()),
        span if isinstance(axis.scale, NumericScale) else axis.scale.make_span(span),
    )


def _check_time_order(times: TimeArray, steps: Array) -> None:
    """Raise ValueError unless `times` is monotonic, apart from the ends of daylight saving time."""
    reversals = np.flatnonzero(np.diff(steps) * (1 if steps[0] <= steps[-1] else -1) < 0)
    if not reversals.size:
        return
    if isinstance(times, pd.DatetimeIndex):
        n_years = times.max().year - times.min().year + 1
        max_reversal = abs(times[reversals + 1] - times[reversals]).max()
        if reversals.size <= n_years and max_reversal <= pd.Timedelta(hours=1):
            return
    raise ValueError(
        "A spectrum requires observations in time order, but the index is shuffled: "
        f"{times[reversals[0] + 1]} follows {times[reversals[0]]}. Use sort_index() if the index "
        "holds the times, or reset_index(drop=True) if the rows are in order."
    )


def _find_grid(steps: Array) -> tuple[Array, float, bool]:
    """Return the grid position of each increasing time, the interval, and whether it is even.

    The times are in `steps`, whose unit is the lower quartile of the gaps. That is the interval
    for uneven times, unless the gaps are nearly multiples of their median or of their minimum.
    """
    gaps = np.diff(steps)
    intervals = [np.median(gaps), 1.0]
    # A few irregular times in a regular series do not define a finer grid.
    if np.isclose(gaps, np.rint(gaps)).mean() < 0.75:
        intervals.append(gaps.min())
    for interval in intervals:
        multiples = np.rint(gaps / interval)
        positions = np.append(0, np.cumsum(multiples))
        if multiples.min() < 1 or np.median(multiples) > MAX_EXPANSION_FACTOR:
            continue
        interval = steps[-1] / positions[-1]
        # Clock jitter, which leaves each time nearest to its own grid point, is ignored.
        if np.abs(steps / interval - positions).max() < 0.5:
            return positions, interval, True
    return np.rint(steps), 1.0, False


def _average_by_column(rows: Array, columns: Array) -> Array:
    """Return the mean of the observed values that `columns` assigns to each column, or NaN."""
    means = np.full((len(rows), columns.max() + 1), np.nan)
    for mean, row in zip(means, rows, strict=True):
        is_observed = ~np.isnan(row)
        counts = np.bincount(columns[is_observed], minlength=mean.size)
        sums = np.bincount(columns[is_observed], row[is_observed], mean.size)
        np.divide(sums, counts, out=mean, where=counts > 0)
    return means


def _shorten_longest_gaps(gaps: Array, max_length: int) -> Array:
    """Reduce the longest gaps to one missing sample until the total is at most `max_length`.

    The other gaps keep their length, which preserves the phase of a cycle across them.
    """
    descending = np.argsort(-gaps, kind="stable")
    n_removed = np.cumsum(gaps[descending] - 2)
    shortened = gaps.copy()
    shortened[descending[: np.argmax(gaps.sum() - n_removed <= max_length) + 1]] = 2
    return shortened
