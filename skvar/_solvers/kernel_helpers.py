"""Helpers for the kernels that loop over the series of a panel."""

import numpy as np

from .._utils.arrays import Array, LeastSquaresData
from .._utils.compilation import compile_inline, compile_merged, compile_vectorized


@compile_merged
def slice_series(points: LeastSquaresData, start: int, stop: int) -> LeastSquaresData:
    """Slice out one series. Times and weights shorter than the targets are shared by all series."""
    times, weights, targets = points
    time_start = start if times.size == targets.size else 0
    time_stop = time_start + stop - start
    return times[time_start:time_stop], weights[time_start:time_stop], targets[start:stop]


@compile_vectorized
def compute_weighted_rms(weights: Array, targets: Array) -> tuple[float, float]:
    """Return the weighted root mean square of `targets`, kept positive, and the total weight."""
    total_weight = sum_of_squares = 0.0
    for i in range(targets.size):
        total_weight += weights[i]
        sum_of_squares += weights[i] * (targets[i] * targets[i])
    return np.sqrt(sum_of_squares / total_weight) + 1e-150, total_weight


@compile_merged
def record_diagnostics(
    diagnostics: tuple[Array, Array, Array],
    series: int,
    penalty: float,
    violation: float,
    n_iter: int,
) -> None:
    """Store the penalty, the KKT violation and the iteration count of one series."""
    diagnostics[0][series], diagnostics[2][series] = penalty, n_iter
    # The comparisons that compute the violation ignore NaN, so it is detected from the penalty.
    diagnostics[1][series] = violation if np.isfinite(penalty) else np.inf


@compile_inline
def find_interval(grid: Array, time: float, hint: int) -> int:
    """Find the last index with grid[index] ≤ `time`, or 0, by exponential search from `hint`."""
    last = grid.size - 1
    if not grid[hint] <= time <= grid[min(hint + 8, last)]:
        # The queries are unsorted. Interpolating the index is exact on an evenly spaced grid.
        hint = int(min(max(0.0, (time - grid[0]) / (grid[last] - grid[0] + 1e-300)), 1.0) * last)
    low, high, stride = hint, hint + 1, 1
    while high <= last and grid[high] <= time:
        low, high, stride = high, high + stride, 2 * stride
    while low > 0 and grid[low] > time:
        low, high, stride = max(low - stride, 0), low, 2 * stride
    high = min(high, grid.size)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if grid[middle] <= time else (low, middle)
    return low
