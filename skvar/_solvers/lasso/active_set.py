"""The active set method for the second-order lasso.

An iteration fits the spline on the current knots, drops the knots whose slope change has the wrong
sign, and adds knots where the dual variable ν is outside [−λ, λ]. ν is the cumulative sum of the
weighted residuals, taken twice.

A lower bound on θ fixes the value of a knot that reaches it, until its multiplier is negative.
The bound is a separate argument, so that numba compiles none of that code if it is None.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._utils.arrays import Array, LeastSquaresData
from ..._utils.compilation import EPSILON, compile_inline, compile_subroutine
from .spline import (
    compute_bound_multiplier,
    compute_segment_sums,
    fit_spline,
    has_bound_constraint,
    merge_segments,
    violates_bound,
)

MAX_ITER = 400
MAX_SINGLE_DROP_PASSES = 6
MAX_BULK_DROP_ITER = 4
"""Up to this iteration, passes after `MAX_SINGLE_DROP_PASSES` also drop the neighboring knots."""
MAX_UNWINDOWED_KNOTS = 200
"""Up to this knot count, solving in windows saves no time."""


class ActiveSetOptions(NamedTuple):
    """The parameters that stay fixed while one series is solved."""

    lam: float
    shape_sign: int
    """The sign that every slope change must have, or 0 for no constraint."""
    target_scale: float
    """The root mean square of the targets z."""
    interrupted: Array
    """A flag of shape (1,) that another thread sets to cancel the solve."""


@compile_inline
def _compute_blocking_step(knot: Any) -> float:
    """Return the step length at which the slope change of `knot` is zero, or 2 if none is."""
    if knot.trial_change <= 0 and not knot.is_at_bound:
        return knot.slope_change / (knot.slope_change - knot.trial_change + 1e-300)
    return 2.0


@compile_inline
def _compute_bound_step(knots: Array, j: int, n_knots: int, lower_bound: float) -> float:
    """Return the step length at which knot `j` reaches `lower_bound`, or 2 if it does not."""
    if violates_bound(knots, j, n_knots, lower_bound):
        return knots[j].slack / (knots[j].slack + (lower_bound - knots[j].value))
    return 2.0


@compile_inline
def _step_to_bound(
    knots: Array, block: range, n_knots: int, lower_bound: float, step_length: float
) -> float:
    """Shorten `step_length` to keep `block` feasible, fix the blocking knots, and return it."""
    for j in block:
        step_length = min(step_length, _compute_bound_step(knots, j, n_knots, lower_bound))
    for j in block:
        knot = knots[j]
        knot.is_at_bound |= _compute_bound_step(knots, j, n_knots, lower_bound) <= step_length
        slack = knot.slack + step_length * (knot.value - lower_bound - knot.slack)
        knot.slack = 0.0 if knot.is_at_bound else max(slack, 0.0)
    return step_length


@compile_subroutine
def _drop_knots(
    knots: Array, n_knots: int, block_size: int, half_width: int, lower_bound: float | None
) -> int:
    """Step toward the trial solution, drop the blocking knots, and return the new knot count.

    Knots within `half_width` points of a blocking knot are dropped too. Each block of `block_size`
    knots has a separate ratio test, because distant knots barely interact. One block with
    `half_width` 0 is the standard active set step, which is slow but cannot cycle.
    """
    last_kept = drop_until = 0
    for start in range(1, n_knots, block_size):
        stop = min(start + block_size, n_knots)
        step_length = 1.0
        for j in range(start, stop):
            step_length = min(step_length, _compute_blocking_step(knots[np.uint64(j)]))
        if lower_bound is not None:
            block = range(start if start > 1 else 0, stop)
            step_length = _step_to_bound(knots, block, n_knots, lower_bound, step_length)
        for j in range(start, stop):
            knot = knots[np.uint64(j)]
            index = knot.point_index
            if _compute_blocking_step(knot) <= step_length:
                drop_until = index + half_width
                while last_kept > 0 and knots[last_kept].point_index + half_width >= index:
                    merge_segments(knots, last_kept - 1, last_kept, knot.time)
                    last_kept -= 1
            if index <= drop_until and j < n_knots - 1:
                merge_segments(knots, last_kept, j, knots[j + 1].time)
            else:
                direction = knot.trial_change - knot.slope_change
                knot.slope_change = max(knot.slope_change + step_length * direction, 0.0)
                last_kept += 1
                knots[last_kept] = knot
    return last_kept + 1


@compile_inline
def _scan_segment(
    knot: Any,
    next_knot: Any,
    points: LeastSquaresData,
    lam: float,
    bounds: tuple[float, float],
    drift: float,
) -> tuple[np.int64, np.int64, float]:
    """Find where ν most exceeds its (upper, lower) `bounds` in a segment, after removing `drift`.

    Returns both indices (0 if the bound holds) and the rounding error of ν at the segment's end,
    where its exact value is known.
    """
    times, weights, target = points
    start_time, value, inverse_span = knot.time, knot.value, 1 / (next_knot.time - knot.time)
    slope, weight = (next_knot.value - value) * inverse_span, weights[knot.point_index]
    dual_slope = (knot.left_left - weight) * value + knot.left_right * next_knot.value
    interior_target = knot.left_target - weight * target[knot.point_index]
    dual_slope += lam * (next_knot.sign - knot.sign) * inverse_span - interior_target
    dual, (max_dual, min_dual), previous_elapsed = lam * knot.sign, bounds, 0.0
    argmax: Any = np.uint64(0)
    argmin = argmax
    for i in range(np.uint64(knot.point_index + 1), np.uint64(next_knot.point_index)):
        elapsed = times[i] - start_time
        dual += dual_slope * (elapsed - previous_elapsed)
        dual_slope += weights[i] * (target[i] - value - slope * elapsed)
        previous_elapsed, corrected = elapsed, dual - drift * inverse_span * elapsed
        argmax = i if corrected > max_dual else argmax
        argmin = i if corrected < min_dual else argmin
        max_dual, min_dual = max(max_dual, corrected), min(min_dual, corrected)
    end_dual = dual + dual_slope * (next_knot.time - start_time - previous_elapsed)
    return np.int64(argmax), np.int64(argmin), end_dual - lam * next_knot.sign


@compile_subroutine
def _find_violations(
    knots: Array,
    n_knots: int,
    violations: Array,
    points: LeastSquaresData,
    options: ActiveSetOptions,
    tolerance_factor: float,
) -> int:
    """Write the indices of each segment's largest dual violations, and return their count.

    The indices are in time order, and are negated where ν is below −λ.
    """
    n_violations, lam, shape_sign = 0, options.lam, options.shape_sign
    for j in range(n_knots - 1):
        knot, next_knot = knots[np.uint64(j)], knots[np.uint64(j + 1)]
        if next_knot.point_index > knot.point_index + 1:
            value_scale = options.target_scale + abs(knot.value) + abs(next_knot.value)
            rounding = 16 * EPSILON * value_scale * (next_knot.time - knot.time) * knot.left_right
            tolerance = tolerance_factor * (1e-12 * lam + rounding)
            bounds = (
                lam + tolerance if shape_sign >= 0 else np.inf,
                -lam - tolerance if shape_sign <= 0 else -np.inf,
            )
            drift = 0.0
            for _ in range(2):
                argmax, argmin, drift = _scan_segment(knot, next_knot, points, lam, bounds, drift)
                if not abs(drift) > tolerance:
                    break
            first, second = (argmax, -argmin) if argmax < argmin else (-argmin, argmax)
            violations[n_violations] = first
            n_violations += first != 0
            violations[n_violations] = second
            n_violations += second != 0
    return n_violations


@compile_inline
def _count_fixed_knots(knots: Array, n_knots: int) -> int:
    """Count the knots that are fixed at the lower bound."""
    count = 0
    for j in range(n_knots):
        count += knots[j].is_at_bound
    return count


@compile_subroutine
def _release_knots(
    knots: Array, n_knots: int, options: ActiveSetOptions, lower_bound: float
) -> int:
    """Store the slacks, release the knots whose bound has a negative multiplier, and count them."""
    n_released = 0
    for j in range(n_knots):
        knot = knots[j]
        knot.slack = max(knot.value - lower_bound, 0.0)
        if knot.is_at_bound and has_bound_constraint(knots, j, n_knots):
            multiplier, scale = compute_bound_multiplier(knots, j, n_knots, options.lam)
            if multiplier < -64 * EPSILON * (scale + options.target_scale * knot.left_left):
                knot.is_at_bound, n_released = False, n_released + 1
    return n_released


@compile_subroutine
def _insert_knots(
    knots: Array, n_knots: int, violations: Array, n_violations: int, points: LeastSquaresData
) -> None:
    """Merge `violations` into `knots` from the end, and recompute the sums of split segments."""
    source, right, next_is_new = n_knots - 1, knots[n_knots - 1], False
    for j in range(n_knots + n_violations - 1, -1, -1):
        knot, left = knots[np.uint64(j)], knots[np.uint64(source)]
        signed_index = violations[j - source - 1] if j > source else 0
        is_new = abs(signed_index) > left.point_index
        if is_new:
            knot.point_index, knot.sign = abs(signed_index), 1 if signed_index > 0 else -1
            fraction = (points[0][knot.point_index] - left.time) / (right.time - left.time)
            knot.slope_change, knot.slack = 0.0, left.slack + fraction * (right.slack - left.slack)
            knot.is_at_bound = (signed_index > 0) & left.is_at_bound & right.is_at_bound
        else:
            knots[np.uint64(j)], source = left, source - 1
        if is_new | next_is_new:
            compute_segment_sums(knot, right.point_index, points)
        next_is_new, right = is_new, knot


@compile_subroutine
def run_active_set(
    knots: Array,
    n_knots: int,
    violations: Array,
    points: LeastSquaresData,
    options: ActiveSetOptions,
    lower_bound: float | None,
    max_fits: float,
) -> tuple[int, int, bool]:
    """Iterate until no KKT violation remains.

    With more than `MAX_UNWINDOWED_KNOTS` knots it stops after `max_fits` spline fits. Returns the
    knot count, the iteration count, and whether it finished, so that more fits would not help.
    """
    block_size, max_knots, min_violations, previous_hash = 4, 0, n_knots + 2 * points[0].size, 0
    for n_iter in range(1, MAX_ITER + 1):
        n_passes = 0
        while not fit_spline(knots, n_knots, options.lam, options.target_scale, lower_bound):
            n_passes += 1
            if (n_passes >= max_fits) & (n_knots > MAX_UNWINDOWED_KNOTS) | options.interrupted[0]:
                return n_knots, n_iter, False
            # Where every point is a knot, each drop makes only the adjacent knot infeasible.
            # Doubling the dropped range avoids one pass per knot. Later iterations restore the
            # knots that are required.
            drop_in_bulk = (n_passes > MAX_SINGLE_DROP_PASSES) & (n_iter <= MAX_BULK_DROP_ITER)
            half_width = 1 << min(n_passes - MAX_SINGLE_DROP_PASSES, 30) if drop_in_bulk else 0
            previous_n_knots, n_newly_fixed = n_knots, 0
            if lower_bound is not None:
                n_newly_fixed -= _count_fixed_knots(knots, n_knots)
            n_knots = _drop_knots(knots, n_knots, block_size, half_width, lower_bound)
            if lower_bound is not None:
                n_newly_fixed += _count_fixed_knots(knots, n_knots)
            if (n_knots == previous_n_knots) & (n_newly_fixed == 0):  # The values are NaN.
                return n_knots, n_iter, True
        for j in range(1, n_knots - 1):
            knot = knots[np.uint64(j)]
            knot.slope_change = max(knot.trial_change, 0.0)
        # On noise-free data, removing a negligible violation can create one at the next point.
        tolerance_factor = 1.0 if n_iter < 16 else 10.0 if n_iter < 24 else 100.0
        n_violations = _find_violations(
            knots, n_knots, violations, points, options, tolerance_factor
        )
        n_released = 0
        if lower_bound is not None:
            n_released = _release_knots(knots, n_knots, options, lower_bound)
        state_hash = n_knots + 1009 * n_released
        for j in range(n_violations):
            state_hash = 1000003 * state_hash + violations[j]
        is_cycling = (state_hash == previous_hash) & (block_size > n_knots)
        if (n_violations + n_released == 0) | (n_iter == MAX_ITER) | is_cycling:
            break
        max_fits -= n_passes + 1
        if (max_fits <= 0) & (n_knots > MAX_UNWINDOWED_KNOTS) | options.interrupted[0]:
            return n_knots, n_iter, False
        # Without more knots or fewer violations, the blocks' separate steps may be cycling.
        if (n_knots <= max_knots) & (n_violations >= min_violations) & (block_size <= n_knots):
            block_size *= 2
        has_grown = n_knots > 1.1 * max_knots
        min_violations = n_violations if has_grown else min(min_violations, n_violations)
        max_knots, previous_hash = max(max_knots, n_knots), state_hash
        _insert_knots(knots, n_knots, violations, n_violations, points)
        n_knots += n_violations
    return n_knots, n_iter, True
