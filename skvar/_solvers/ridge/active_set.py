"""Ridge least squares subject to θ ≥ bound, by the dual active set method of Lawson–Hanson.

An iteration fixes θ at the active times by a very large weight, and runs the smoother. It then
releases the times whose Lagrange multiplier reaches zero, and activates some where θ is infeasible.
"""

import numpy as np

from ..._utils.arrays import Array, LeastSquaresData
from ..._utils.compilation import compile_kernel
from .panel import solve_ridge
from .smoother import GainTable

type Diagnostics = tuple[Array, Array, Array]

MAX_ITER = 120
MAX_STRIDED_ITER = 3
"""These first iterations also activate evenly spaced times, to cover long infeasible intervals."""
RADIUS_DOUBLING_ITER = 30
"""Local ratio tests can cycle, so their radius doubles after every this many iterations."""
FIXING_WEIGHT_RATIO = 1e40
"""An observation with this multiple of the largest weight acts as an equality constraint."""
MAX_RELATIVE_SHIFT = 1e16
"""A larger multiplier is rounding error times the fixing weight, as occurs at a very large λ."""
TOLERANCE = 1e-12
"""Infeasibility below this fraction of the mean absolute target is rounding error."""


def build_fixing_weights(weights: Array, is_fixed: Array) -> Array:
    """Return weights under which the fit equals the target wherever `is_fixed`."""
    return np.where(is_fixed, FIXING_WEIGHT_RATIO * weights.max(), weights)


def solve_bounded_ridge(
    order: int,
    table: GainTable,
    panel: LeastSquaresData,
    starts: Array,
    series_indices: Array,
    lams: Array,
    lower_bounds: Array,
    shape_sign: int,
    warm_start: bool,
    check_kkt: bool,
    states: Array,
    differences: Array,
    diagnostics: Diagnostics,
) -> None:
    """Solve ridge least squares in place. `lower_bounds` is empty, or the panel has one series."""
    if not lower_bounds.size:
        options = lams, shape_sign, warm_start, check_kkt
        outputs = states, differences, diagnostics
        solve_ridge(order, table, panel, starts, series_indices, *options, *outputs)
        return
    (times, weights, targets), (bound,) = panel, lower_bounds

    def run_smoother(weights: Array, targets: Array, output: Array, check_kkt: bool) -> None:
        points, options = (times, weights, targets), (lams, 0, False, check_kkt)
        solve_ridge(
            order, table, points, starts, series_indices, *options, output, differences, diagnostics
        )

    # With the bound at zero, the tiny θ at an active time gives its multiplier to full precision.
    targets = targets - bound
    scale = np.average(np.abs(targets), weights=weights) + 1e-100
    targets += 1e-30 * scale  # θ would decay to slow subnormal numbers along a run of zeros.
    mean_gap = (times[-1] - times[0]) / times.size or 1.0
    bandwidth = (lams[0] * mean_gap / weights.mean()) ** (0.5 / order) / mean_gap
    stride = int(min(1 + 2 * bandwidth, times.size))
    is_active = states[0] == bound if warm_start else np.zeros(times.size, bool)
    levels, fixing_weight = states[0], FIXING_WEIGHT_RATIO * weights.max()
    working_weights = np.where(is_active, fixing_weight, weights)
    working_targets = np.where(is_active, 0.0, targets)
    feasible_shifts, tolerance, radius = np.zeros(times.size), TOLERANCE * scale, 2 * stride
    for n_iter in range(1, MAX_ITER + 1):
        run_smoother(working_weights, working_targets, states, False)
        active = np.flatnonzero(is_active)
        # Each multiplier is divided by its weight, which makes it a shift of the target.
        shifts = -fixing_weight * levels[active] / weights[active] - targets[active]
        is_released = _run_ratio_tests(active, shifts, feasible_shifts, radius, tolerance)
        activated = _select_violations(
            levels, tolerance, stride if n_iter <= MAX_STRIDED_ITER else 0
        )
        if not (is_released.any() or activated.size):
            break
        if n_iter == MAX_ITER or (np.abs(shifts) > MAX_RELATIVE_SHIFT * scale).any():
            # The NaN penalty also terminates an enclosing Newton iteration.
            diagnostics[0][0], diagnostics[1][0], diagnostics[2][0] = np.nan, np.inf, n_iter
            levels += bound
            return
        # Near a negative multiplier, the iterate has not reached the trial solution.
        negative, released = active[shifts < -tolerance], active[is_released]
        n_negative = negative.searchsorted(activated + radius) - negative.searchsorted(
            activated - radius
        )
        activated = activated[n_negative == 0]
        is_active[released], is_active[activated] = False, True
        working_weights[released], working_weights[activated] = weights[released], fixing_weight
        working_targets[released], working_targets[activated] = targets[released], 0.0
        if n_iter % RADIUS_DOUBLING_ITER == 0:
            radius *= 2

    levels[active] = 0.0
    np.maximum(levels, 0.0, out=levels)
    if check_kkt:
        # θ is optimal if it is the unconstrained fit to targets raised only at active times.
        penalty, unconstrained = diagnostics[0][0], np.empty_like(states)
        targets[active] += np.maximum(shifts, 0.0)
        run_smoother(weights, targets, unconstrained, True)
        error = np.abs(unconstrained[0] - levels).max() / scale
        diagnostics[0][0], diagnostics[1][0] = penalty, np.maximum(diagnostics[1][0], error)
    diagnostics[2][0] = n_iter
    levels += bound


@compile_kernel
def _run_ratio_tests(
    active: Array, shifts: Array, feasible_shifts: Array, radius: int, tolerance: float
) -> Array:
    """Step `feasible_shifts` toward `shifts`, and return a mask of the `active` that reach zero.

    Each step length is limited only by the times within `radius`, as distant ones barely interact.
    """
    blocking_steps, step_lengths = np.full(active.size, 2.0), np.ones(active.size)
    for j in range(active.size):
        if shifts[j] < -tolerance:
            current = feasible_shifts[active[j]]
            blocking_steps[j] = current / (current - shifts[j])
            for direction in (-1, 1):
                k = j
                while 0 <= k < active.size and abs(active[k] - active[j]) <= radius:
                    step_lengths[k] = min(step_lengths[k], blocking_steps[j])
                    k += direction
    is_released = np.empty(active.size, np.bool_)
    for j in range(active.size):
        is_released[j], current = blocking_steps[j] <= step_lengths[j], feasible_shifts[active[j]]
        stepped = max(current + step_lengths[j] * (shifts[j] - current), 0.0)
        feasible_shifts[active[j]] = 0.0 if is_released[j] else stepped
    return is_released


@compile_kernel
def _select_violations(levels: Array, tolerance: float, stride: int) -> Array:
    """Return the indices of the negative local minima, and of negative values `stride` apart.

    Fixing one time raises θ over about one bandwidth, so denser choices would be released again.
    A `stride` of 0 selects the minima only.
    """
    indices, count, last = np.empty(levels.size, np.int64), 0, levels.size - 1
    for i in range(levels.size):
        if levels[i] < -tolerance:
            is_minimum = levels[i] <= min(levels[max(i - 1, 0)], levels[min(i + 1, last)])
            if is_minimum or (stride > 0 and i % stride == 0):
                indices[count] = i
                count += 1
    return indices[:count]
