"""Solve and interpolate ridge least squares for each series of a panel."""

import numpy as np

from ..._utils.arrays import Array, LeastSquaresData
from ..._utils.compilation import StaticInt, compile_kernel, compile_vectorized, make_static_int
from ..kernel_helpers import compute_weighted_rms, find_interval, record_diagnostics, slice_series
from .smoother import MIN_LAM, GainTable, compute_gains, interpolate_level, smooth_states


def solve_ridge(order: int, *arguments: object) -> None:
    """Solve ridge least squares in place. `arguments` are passed on to `_solve_panel`."""
    _solve_panel(make_static_int(order), *arguments)


@compile_vectorized
def _can_reuse_gains(points: LeastSquaresData, previous: LeastSquaresData) -> bool:
    """Return whether two series have equal times and weights."""
    if points[0].size != previous[0].size:
        return False
    n_mismatches = 0
    for i in range(points[0].size):
        n_mismatches += (points[0][i] != previous[0][i]) | (points[1][i] != previous[1][i])
    return n_mismatches == 0


@compile_kernel
def _solve_panel(
    static_order: StaticInt,
    table: GainTable,
    panel: LeastSquaresData,
    starts: Array,
    series_indices: Array,
    lams: Array,
    shape_sign: int,
    warm_start: bool,
    check_kkt: bool,
    states: Array,
    differences: Array,
    diagnostics: tuple[Array, Array, Array],
) -> None:
    """Write the states and the penalty, violation and iteration count of each series.

    `shape_sign`, `warm_start` and `differences` are unused. They match the lasso's signature.
    """
    flat_states, stride = states.reshape(-1), states.shape[1]
    previous_points, previous_lam = panel, -1.0
    for series in series_indices:
        start, lam = starts[series], lams[series]
        times, weights, target = points = slice_series(panel, start, starts[series + 1])
        target_scale, total_weight = compute_weighted_rms(weights, target)
        # The smoother is compiled to assume finite values, and `MIN_LAM` must be negligible.
        if not (np.isfinite(target_scale) and (lam > MIN_LAM or total_weight > 1e40 * MIN_LAM)):
            states[:, start : starts[series + 1]].fill(np.nan)
            record_diagnostics(diagnostics, series, np.nan, np.inf, 1)
            continue
        if lam != previous_lam or not _can_reuse_gains(points, previous_points):
            compute_gains(static_order, times, times[:0], weights, lam, table)
        previous_points, previous_lam = points, lam
        penalty, violation = smooth_states(
            static_order, points, lam, target_scale * check_kkt, table, flat_states[start:], stride
        )
        penalty += 0 * flat_states[start]  # The penalty becomes NaN if θ is not finite.
        record_diagnostics(diagnostics, series, penalty, violation if check_kkt else np.inf, 1)


def interpolate_ridge(order: int, *arguments: Array) -> Array:
    """Interpolate or extrapolate θ. `arguments` are passed on to `_interpolate_panel`."""
    return _interpolate_panel(make_static_int(order), *arguments)


@compile_kernel
def _interpolate_panel(
    static_order: StaticInt,
    grids: Array,
    starts: Array,
    states: Array,
    times: Array,
    time_starts: Array,
) -> Array:
    """Evaluate each series' θ at its `times`, shape (n_times,)."""
    order, result, stride = len(static_order), np.empty(times.size), states.shape[1]
    for series in range(starts.size - 1):
        grid = grids[starts[series] : starts[series + 1]]
        series_states, i = states.reshape(-1)[starts[series] :], 0
        for j in range(time_starts[series], time_starts[series + 1]):
            i = find_interval(grid, times[j], i)
            result[j] = interpolate_level(order, grid, series_states, stride, i, times[j])
    return result
