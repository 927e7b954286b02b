"""The optimal linear spline on given knots, which is the subproblem of the active set method.

With the knots and their signs fixed, ½Σw(θ − z)² + λΣ|slope change| is quadratic in the values of
θ at the knots. In the hat basis its Hessian is tridiagonal, and the data enter only through five
sums per segment.
"""

from typing import Any

import numpy as np

from ..._utils.arrays import Array, LassoCurve, LeastSquaresData
from ..._utils.compilation import EPSILON, compile_inline, compile_subroutine, make_record_dtype

# A knot also describes the segment from it up to, but not including, the next knot. On that segment
# the basis function `left` decreases from 1 to 0, and `right` = 1 − left. The last knot's segment
# is a single point.
KNOT_DTYPE = make_record_dtype(
    [
        ("point_index", np.uint32),
        ("sign", np.int16),
        ("is_at_bound", np.bool_),  # whether the value is fixed at the lower bound
        ("time", np.float64),
        ("value", np.float64),
        ("slope_change", np.float64),  # times the sign, at the last feasible iterate
        ("slack", np.float64),  # the value minus the lower bound, at the last feasible iterate
        ("trial_change", np.float64),  # times the sign, at the subproblem's solution
        ("inverse_span", np.float64),  # 1 / segment length, or 0 for the last knot
        ("multiplier", np.float64),  # the subdiagonal entry of L in the LDLᵀ factorization
        ("left_left", np.float64),  # Σ w·left²
        ("left_right", np.float64),
        ("right_right", np.float64),
        ("left_target", np.float64),  # Σ w·left·z
        ("right_target", np.float64),
    ]
)


@compile_inline
def compute_segment_sums(knot: Any, end: int, points: LeastSquaresData) -> None:
    """Store in `knot` the five sums of the segment from that knot to the point index `end`."""
    times, weights, target = points
    start = knot.point_index
    knot.time = start_time = times[start]
    end_time, left_left = times[end], weights[start]
    left_target = left_left * target[start]
    left_right = right_right = right_target = 0.0
    knot.inverse_span = inverse_span = 1 / (end_time - start_time) if end > start else 0.0
    for i in range(np.uint64(start + 1), np.uint64(end)):
        time, weight, value = times[i], weights[i], target[i]
        left, right = (end_time - time) * inverse_span, (time - start_time) * inverse_span
        left_weight, right_weight = weight * left, weight * right
        left_left += left_weight * left
        left_right += left_weight * right
        right_right += right_weight * right
        left_target += left_weight * value
        right_target += right_weight * value
    knot.left_left, knot.left_right, knot.right_right = left_left, left_right, right_right
    knot.left_target, knot.right_target = left_target, right_target


@compile_inline
def merge_segments(knots: Array, kept: int, dropped: int, end_time: float) -> None:
    """Merge the adjacent segments of knots `kept` and `dropped`, using only their sums."""
    first, second = knots[kept], knots[dropped]
    first.inverse_span = inverse_span = 1 / (end_time - first.time)
    left, right = (end_time - second.time) * inverse_span, (second.time - first.time) * inverse_span
    diagonal = first.right_right + second.left_left
    rhs = first.right_target + second.left_target
    first.left_left += left * (2 * first.left_right + left * diagonal)
    first.right_right = second.right_right + right * (2 * second.left_right + right * diagonal)
    first.left_right = right * first.left_right + left * (second.left_right + right * diagonal)
    first.left_target += left * rhs
    first.right_target = second.right_target + right * rhs


@compile_subroutine
def fit_spline(
    knots: Array, n_knots: int, lam: float, target_scale: float, lower_bound: float | None
) -> bool:
    """Write each knot's `value` and `trial_change`, by the tridiagonal (Thomas) algorithm.

    Returns whether every slope change has its knot's sign and θ ≥ `lower_bound`. Only the ends of
    the series have sign 0. An end knot with a sign is the boundary of a window, and its value stays
    fixed. A knot at the bound may have a zero slope change.
    """
    last, first_knot = n_knots - 1, knots[0]
    diagonal = rhs = dual_slope = 0.0
    if first_knot.sign:
        diagonal = first_knot.right_right
        rhs = first_knot.right_target - first_knot.left_right * first_knot.value
        dual_slope = lam * (knots[1].sign - first_knot.sign) * first_knot.inverse_span
        first_knot.multiplier = 0.0
    for j in range(1 * (first_knot.sign != 0), n_knots - (knots[last].sign != 0)):
        knot, next_knot = knots[np.uint64(j)], knots[np.uint64(min(j + 1, last))]
        next_dual_slope = lam * (next_knot.sign - knot.sign) * knot.inverse_span
        inverse_pivot = 1 / (diagonal + knot.left_left)
        knot.value = (rhs + (knot.left_target + (dual_slope - next_dual_slope))) * inverse_pivot
        if lower_bound is not None and knot.is_at_bound:
            knot.value, inverse_pivot = lower_bound, 0.0
        knot.multiplier = knot.left_right * inverse_pivot
        diagonal = knot.right_right - knot.left_right * knot.left_right * inverse_pivot
        rhs, dual_slope = knot.right_target - knot.left_right * knot.value, next_dual_slope

    is_feasible = True
    next_slope = next_inverse_span = 0.0
    for j in range(last - 1, -1, -1):
        knot, next_knot = knots[np.uint64(j)], knots[np.uint64(j + 1)]
        inverse_span = knot.inverse_span
        knot.value -= knot.multiplier * next_knot.value
        slope = (next_knot.value - knot.value) * inverse_span
        # A slope change within rounding error does not count as a knot.
        value_scale = target_scale + abs(next_knot.value)
        rounding = 4 * EPSILON * value_scale * (inverse_span + next_inverse_span)
        next_knot.trial_change = (
            next_knot.sign * (next_slope - slope) - rounding if j < last - 1 else 1.0
        )
        is_feasible &= (next_knot.trial_change > 0) | next_knot.is_at_bound
        next_slope, next_inverse_span = slope, inverse_span
    if lower_bound is not None:
        for j in range(n_knots):
            is_feasible &= not violates_bound(knots, j, n_knots, lower_bound)
    return is_feasible


@compile_inline
def has_bound_constraint(knots: Array, j: int, n_knots: int) -> bool:
    """Return whether knot `j` can be a minimum of θ: a convex knot or an end of the series."""
    return knots[j].sign == (1 if 0 < j < n_knots - 1 else 0)


@compile_inline
def violates_bound(knots: Array, j: int, n_knots: int, lower_bound: float) -> bool:
    """Return whether knot `j` has a bound constraint that its value violates."""
    return knots[j].value < lower_bound and has_bound_constraint(knots, j, n_knots)


@compile_inline
def compute_bound_multiplier(knots: Array, j: int, n_knots: int, lam: float) -> tuple[float, float]:
    """Return the objective's derivative in the value of knot `j`, and the scale of its terms."""
    knot, next_knot = knots[j], knots[min(j + 1, n_knots - 1)]
    dual_slope = lam * (next_knot.sign - knot.sign) * knot.inverse_span
    fitted = knot.left_left * knot.value + knot.left_right * next_knot.value
    multiplier = fitted - knot.left_target + dual_slope
    scale = abs(fitted) + abs(knot.left_target) + abs(dual_slope)
    if j > 0:
        previous = knots[j - 1]
        dual_slope = lam * (knot.sign - previous.sign) * previous.inverse_span
        fitted = previous.right_right * knot.value + previous.left_right * previous.value
        multiplier += fitted - previous.right_target - dual_slope
        scale += abs(fitted) + abs(previous.right_target) + abs(dual_slope)
    return multiplier, scale


@compile_subroutine
def write_spline(knots: Array, n_knots: int, times: Array, curve: LassoCurve) -> None:
    """Write θ and its slope changes at every time to `curve`."""
    (levels, changes), previous_slope = curve, 0.0
    for j in range(n_knots - 1):
        knot, next_knot = knots[j], knots[j + 1]
        value, time = knot.value, knot.time
        slope = (next_knot.value - value) / (next_knot.time - time)
        for i in range(np.uint64(knot.point_index), np.uint64(next_knot.point_index)):
            levels[i], changes[i] = value + slope * (times[i] - time), 0.0
        if (j > 0) & (not knot.is_at_bound & (knot.trial_change <= 0)):
            changes[knot.point_index] = slope - previous_slope
        previous_slope = slope
    levels[-1], changes[-1] = knots[n_knots - 1].value, 0.0
