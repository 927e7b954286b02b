"""Second-order lasso: minimize ½Σw(θ − z)² + λΣ|slope change| by an active set of knots.

Iterations over the whole series continue until its slowest region converges. The effect of a
change at one knot decays within a few knots, so most iterations run in overlapping windows
instead, and each window takes only as many as it requires.
"""

import numpy as np

from ..._utils.arrays import Array, LassoCurve, LeastSquaresData, Workspace
from ..._utils.compilation import compile_kernel, compile_merged, compile_subroutine
from .active_set import ActiveSetOptions, run_active_set
from .spline import (
    KNOT_DTYPE,
    compute_bound_multiplier,
    compute_segment_sums,
    fit_spline,
    write_spline,
)

WINDOW_KNOTS, OVERLAP_KNOTS = 48, 12
"""The new and the shared knots of a window. A perturbation decays about fourfold per knot."""
MAX_WINDOW_PASSES = 3
MAX_FITS_BEFORE_WINDOWS = 3.0
"""The spline fits of the whole series before each windowed pass. A good warm start needs fewer."""
COARSE_BLOCK_SIZE = 16
"""A cold start first solves a coarse problem in which this many points are pooled into one."""
MIN_COARSE_POINTS = 8 * COARSE_BLOCK_SIZE


def allocate_knots(n_points: int) -> Workspace:
    """Allocate the knot records, the indices of KKT violations, and a scratch array."""
    return np.empty(n_points, KNOT_DTYPE), np.empty(n_points, np.int64), np.empty(n_points)


@compile_subroutine
def _initialize_knots(knots: Array, slope_changes: Array, points: LeastSquaresData) -> int:
    """Create a knot at both ends and at each nonzero slope change, and return the knot count."""
    n_knots, last = 0, slope_changes.size - 1
    for i in range(last + 1):
        change, is_end = slope_changes[np.uint64(i)], (i == 0) | (i == last)
        if (change != 0) | is_end:
            knot, change = knots[np.uint64(n_knots)], 0.0 if is_end else change
            knot.point_index, knot.sign = i, 1 * (change > 0) - 1 * (change < 0)
            knot.slope_change, knot.is_at_bound, knot.slack = abs(change), False, 0.0
            n_knots += 1
    for j in range(n_knots):
        compute_segment_sums(knots[j], knots[min(j + 1, n_knots - 1)].point_index, points)
    return n_knots


@compile_subroutine
def _move_knots(knots: Array, source: int, destination: int, count: int) -> None:
    """Copy `count` knots between two ranges, which may overlap."""
    direction, offset = (1, 0) if destination < source else (-1, count - 1)
    for _ in range(count):
        knots[np.uint64(destination + offset)] = knots[np.uint64(source + offset)]
        offset += direction


@compile_subroutine
def _pool_blocks(points: LeastSquaresData, scratch: Array) -> tuple[LeastSquaresData, LassoCurve]:
    """Return the mean time, total weight and mean target of each block, and a curve of no knots."""
    times, weights, target = points
    size = times.size // COARSE_BLOCK_SIZE
    pooled = scratch[:size], scratch[size : 2 * size], scratch[2 * size : 3 * size]
    curve = scratch[3 * size : 4 * size], scratch[4 * size : 5 * size]
    for block in range(size):
        start = np.uint64(block * COARSE_BLOCK_SIZE)
        start_time = times[start]
        time_sum = weight_sum = target_sum = 0.0
        for i in range(start, start + np.uint64(COARSE_BLOCK_SIZE)):
            weight = weights[i]
            time_sum += weight * (times[i] - start_time)
            weight_sum += weight
            target_sum += weight * target[i]
        pooled[0][block], curve[1][block] = start_time + time_sum / weight_sum, 0.0
        pooled[1][block], pooled[2][block] = weight_sum, target_sum / weight_sum
    return pooled, curve


@compile_merged
def _solve_from_curve(
    points: LeastSquaresData,
    options: ActiveSetOptions,
    lower_bound: float | None,
    workspace: Workspace,
    curve: LassoCurve,
) -> int:
    """Overwrite `curve` with the optimum, starting from its knots.

    Returns the number of iterations over the whole series.
    """
    knots, violations, _ = workspace
    n_knots, total_iter, capacity = _initialize_knots(knots, curve[1], points), 0, curve[1].size
    for n_passes in range(MAX_WINDOW_PASSES + 1):
        max_fits = MAX_FITS_BEFORE_WINDOWS if n_passes < MAX_WINDOW_PASSES else np.inf
        n_knots, n_iter, is_finished = run_active_set(
            knots, n_knots, violations, points, options, lower_bound, max_fits
        )
        total_iter += n_iter
        if is_finished | options.interrupted[0]:
            break
        # Pending knots are stored at the end of `knots`, so that the current window can grow.
        _move_knots(knots, 0, capacity - n_knots, n_knots)
        pending, n_knots = capacity - n_knots, 0
        while pending < capacity:
            first, count = max(n_knots - OVERLAP_KNOTS, 0), min(WINDOW_KNOTS, capacity - pending)
            _move_knots(knots, pending, n_knots, count)
            n_knots, pending = n_knots + count, pending + count
            if not options.interrupted[0]:
                result = run_active_set(
                    knots[first:], n_knots - first, violations, points, options, lower_bound, np.inf
                )
                n_knots = first + result[0]
    write_spline(knots, n_knots, points[0], curve)
    return total_iter


@compile_merged
def solve_second_order(
    points: LeastSquaresData,
    options: ActiveSetOptions,
    lower_bound: float | None,
    warm_start: bool,
    workspace: Workspace,
    curve: LassoCurve,
) -> int:
    """Write the optimal θ and slope changes to `curve`, and return the iteration count."""
    changes = curve[1]
    for i in range(0 if warm_start else changes.size):
        changes[i] = 0.0
    n_iter, is_coarse = 0, (not warm_start) & (changes.size >= MIN_COARSE_POINTS)
    for level in range(1 + is_coarse):
        is_coarse &= level == 0
        level_points, level_curve = (
            _pool_blocks(points, workspace[2]) if is_coarse else (points, curve)
        )
        n_iter = _solve_from_curve(level_points, options, lower_bound, workspace, level_curve)
        for block in range(level_curve[1].size * is_coarse):
            changes[block * COARSE_BLOCK_SIZE + COARSE_BLOCK_SIZE // 2] = level_curve[1][block]
    return n_iter


@compile_subroutine
def add_bound_multipliers(
    points: LeastSquaresData,
    lam: float,
    lower_bound: float,
    knots: Array,
    levels: Array,
    shifted: Array,
) -> None:
    """Write the targets plus multiplier / weight at each of the solved `knots` at the bound.

    The shifts are nonnegative, and zero above the bound. A feasible θ is therefore optimal if it is
    the unconstrained optimum for the `shifted` targets.
    """
    _, weights, target = points
    for i in range(target.size):
        shifted[i] = target[i]
    n_knots = 1
    while knots[n_knots - 1].point_index < target.size - 1:
        n_knots += 1
    for j in range(n_knots):
        i = knots[j].point_index
        if knots[j].is_at_bound and levels[i] == lower_bound:
            multiplier = compute_bound_multiplier(knots, j, n_knots, lam)[0]
            shifted[i] += max(multiplier, 0.0) / weights[i]


@compile_kernel
def project_onto_spline_basis(
    times: Array, weights: Array, targets: Array, slope_changes: Array, knots: Array, levels: Array
) -> None:
    """Fit an unpenalized linear spline to each row of `targets`, shape (n_rows, n_times).

    The knots are the nonzero entries of `slope_changes`. The fits are written to `levels`.
    """
    unused_changes = np.empty(times.size)
    for row in range(targets.shape[0]):
        n_knots = _initialize_knots(knots, slope_changes, (times, weights, targets[row]))
        fit_spline(knots, n_knots, 0.0, 0.0, None)
        write_spline(knots, n_knots, times, (levels[row], unused_changes))
