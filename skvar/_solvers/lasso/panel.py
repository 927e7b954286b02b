"""Solve and interpolate the lasso for each series of a panel."""

from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from ..._utils.arrays import Array, LassoCurve, LeastSquaresData, Workspace
from ..._utils.compilation import (
    StaticInt,
    compile_inline,
    compile_inplace_kernel,
    compile_kernel,
    compile_vectorized,
    make_static_int,
)
from ..kernel_helpers import compute_weighted_rms, find_interval, record_diagnostics, slice_series
from .active_set import ActiveSetOptions
from .optimality import compute_first_order_violation, compute_second_order_violation
from .second_order import add_bound_multipliers, allocate_knots, solve_second_order
from .taut_string import allocate_blocks, solve_first_order

MAX_UNINTERRUPTIBLE_POINTS = 500_000
"""A kernel cannot handle signals, so a larger panel runs in a thread that Ctrl-C can stop."""


def allocate_lasso_workspace(n_points: int, order: int) -> Workspace:
    """Allocate the workspace for a series of up to `n_points` points."""
    return allocate_blocks(n_points) if order == 1 else allocate_knots(n_points)


def solve_lasso(
    order: int,
    workspace: Workspace,
    panel: LeastSquaresData,
    starts: Array,
    series_indices: Array,
    lams: Array,
    lower_bounds: Array,
    *arguments: Any,
) -> None:
    """Solve the lasso of order 1 or 2 in place. `arguments` are passed on to `_solve_panel`.

    `lower_bounds` is empty if no series has a bound.
    """
    interrupted, bounds = np.zeros(1, bool), lower_bounds if lower_bounds.size else None
    series_arguments = panel, starts, series_indices, lams, bounds
    kernel_arguments = make_static_int(order), workspace, interrupted, *series_arguments, *arguments
    if panel[2].size <= MAX_UNINTERRUPTIBLE_POINTS:
        _solve_panel(*kernel_arguments)
        return
    with ThreadPoolExecutor(1) as executor:
        try:
            future = executor.submit(_solve_panel, *kernel_arguments)
            # On Windows, a wait without a timeout cannot be interrupted either.
            while not wait([future], 0.1).done:
                pass
        finally:
            interrupted[0] = True
    future.result()


@compile_vectorized
def _sum_absolute_differences(curve: LassoCurve) -> float:
    """Return the L1 norm of the penalized differences, or NaN if θ is not finite."""
    total = 0 * curve[0][0]
    for i in range(curve[1].size):
        total += abs(curve[1][i])
    return total


@compile_inline
def _clip_levels(levels: Array, lower_bound: float) -> float:
    """Raise `levels` to `lower_bound` in place, and return the largest change."""
    max_change = 0.0
    for i in range(levels.size):
        if levels[i] < lower_bound:
            max_change, levels[i] = max(max_change, lower_bound - levels[i]), lower_bound
    return max_change


@compile_inplace_kernel
def _solve_panel(
    static_order: StaticInt,
    workspace: Workspace,
    interrupted: Array,
    panel: LeastSquaresData,
    starts: Array,
    series_indices: Array,
    lams: Array,
    lower_bounds: Array | None,
    shape_sign: int,
    warm_start: bool,
    check_kkt: bool,
    states: Array,
    differences: Array,
    diagnostics: tuple[Array, Array, Array],
) -> None:
    """Write θ, its differences and the penalty, violation and iteration count of each series."""
    for series in series_indices:
        if interrupted[0]:
            return
        start, stop = starts[series], starts[series + 1]
        times, weights, target = points = slice_series(panel, start, stop)
        curve = states[0][start:stop], differences[start:stop]
        target_scale, total_weight = compute_weighted_rms(weights, target)
        lower_bound: Any = None if lower_bounds is None else lower_bounds[series]
        if lower_bounds is not None:
            target_scale += max(lower_bound, 0.0)
        violation, n_iter = np.inf, 1
        # λ is capped at a finite value that is still above λ_max.
        if len(static_order) == 1:
            lam = min(lams[series], total_weight * target_scale)
            solve_first_order(weights, target, lam, shape_sign, target_scale, workspace, curve)
            if check_kkt:
                violation = compute_first_order_violation(
                    weights, target, lam, shape_sign, target_scale, curve
                )
            if lower_bounds is not None and lower_bound > -np.inf:
                # Clipping preserves the dual variable, and with it the KKT conditions.
                _clip_levels(curve[0], lower_bound)
                for i in range(1, stop - start):
                    curve[1][i] = curve[0][i] - curve[0][i - 1] if curve[1][i] else 0.0
        else:
            lam = min(lams[series], total_weight * target_scale * (times[-1] - times[0]))
            options = ActiveSetOptions(lam, shape_sign, target_scale, interrupted)
            n_iter = solve_second_order(points, options, lower_bound, warm_start, workspace, curve)
            infeasibility = 0.0
            if lower_bounds is not None and lower_bound > -np.inf:
                infeasibility = _clip_levels(curve[0], lower_bound) / target_scale
                target = workspace[2][: stop - start]
                add_bound_multipliers(points, lam, lower_bound, workspace[0], curve[0], target)
            if check_kkt:
                violation = compute_second_order_violation(
                    times, weights, target, lam, shape_sign, target_scale, curve
                )
                violation = max(violation, infeasibility)
        record_diagnostics(
            diagnostics, series, lam * _sum_absolute_differences(curve), violation, n_iter
        )


@compile_inline
def _interpolate_point(order: int, grid: Array, values: Array, i: int, time: float) -> float:
    """Evaluate the polynomial through `order` grid points at index `i`, which adds no knot."""
    if order == 1 or time == grid[i]:
        return values[i]
    i = min(i, grid.size - 2)
    slope = (values[i + 1] - values[i]) / (grid[i + 1] - grid[i])
    if order == 3:
        third = i - 1 if i > 0 else 2
        third_slope = (values[third] - values[i]) / (grid[third] - grid[i])
        slope += (third_slope - slope) * (time - grid[i + 1]) / (grid[third] - grid[i + 1])
    return values[i] + slope * (time - grid[i])


@compile_kernel
def interpolate_lasso(
    order: int, grids: Array, starts: Array, states: Array, times: Array, time_starts: Array
) -> Array:
    """Interpolate or extrapolate each series' θ at its `times`, shape (n_times,)."""
    result = np.empty(times.size)
    for series in range(starts.size - 1):
        grid = grids[starts[series] : starts[series + 1]]
        values, i = states[0][starts[series] : starts[series + 1]], 0
        for j in range(time_starts[series], time_starts[series + 1]):
            if not grid[i] <= times[j] < grid[min(i + 1, grid.size - 1)]:
                i = find_interval(grid, times[j], i)
            result[j] = _interpolate_point(min(order, grid.size), grid, values, i, times[j])
    return result
