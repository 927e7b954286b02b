"""The running median of the ordinates, which estimates their expectation and ignores lines.

It is never computed at every ordinate. A comparison with it only counts the lower neighbors, which
is several times faster.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._losses.exponential import compute_clipped_exp
from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel
from .fourier import compute_masked_medians

N_BROAD_WINDOWS = 5
"""Windows of the full bandwidth overlap so much that their median is smooth between this many."""


class RunningMedian(NamedTuple):
    """The median of the 2·half_width + 1 values around each value, with reflected ends."""

    padded: Array
    """The rows, padded on both sides by the largest of `half_widths`."""
    half_widths: Array
    """Shape (n_rows,). None exceeds the length of a row."""

    @classmethod
    def from_rows(cls, rows: Array, half_widths: Array) -> Self:
        """Prepare the windows of `rows`."""
        size = half_widths.max()
        left, right = rows[:, :size], rows[:, rows.shape[1] - size :]
        return cls(np.hstack([left[:, ::-1], rows, right[:, ::-1]]), half_widths)

    def evaluate(self, rows: Array, columns: Array) -> Array:
        """Return the median at each (`rows`, `columns`)."""
        size = self.half_widths.max()
        windows = sliding_window_view(self.padded, 2 * size + 1, axis=1)[rows, columns]
        is_inside = np.abs(np.arange(-size, size + 1)) <= self.half_widths[rows, None]
        return compute_masked_medians(windows, is_inside)

    def compare_with(self, values: Array, rows: Array) -> Array:
        """Return whether `values`, for the given `rows`, are positive and exceed the median."""
        is_above = np.zeros(values.shape, bool)
        _count_lower_neighbors(self.padded, self.half_widths, rows, values, is_above)
        return is_above


@compile_inplace_kernel
def _count_lower_neighbors(
    padded: Array, half_widths: Array, rows: Array, values: Array, is_above: Array
) -> None:
    padding = (padded.shape[1] - values.shape[1]) // 2
    for index in range(rows.size):
        row, half_width = rows[index], half_widths[rows[index]]
        for column in range(values.shape[1]):
            value, count, center = values[index, column], 0, column + padding
            if value > 0:
                for i in range(np.uint64(center - half_width), np.uint64(center + half_width + 1)):
                    count += padded[row, i] < value
                is_above[index, column] = count > half_width


def interpolate_broad_medians(rows: Array) -> Array:
    """Return the running median of positive `rows` in windows as long as a row."""
    size, half_width = rows.shape[1], max(rows.shape[1] // 2, 1)
    columns = np.unique(np.linspace(0, size - 1, N_BROAD_WINDOWS).astype(int))
    padded = RunningMedian.from_rows(rows, np.array([half_width])).padded
    windows = np.stack([padded[:, start : start + 2 * half_width + 1] for start in columns], axis=1)
    windows.partition(half_width)
    basis = [np.interp(np.arange(size), columns, unit) for unit in np.eye(columns.size)]
    return compute_clipped_exp(np.log(windows[..., half_width]) @ basis)
