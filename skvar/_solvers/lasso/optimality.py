"""The KKT conditions of the lasso, checked from the fitted curve alone.

The dual variable ν is the cumulative sum of the weighted residuals, taken `order` times. A curve
is optimal if ν equals λ times the sign of the difference at each knot (stationarity) and lies in
[−λ, λ] between knots (dual feasibility). Each segment is summed separately, because the rounding
error of one sum over a long series would exceed ν. A `shape_sign` of 1 or −1 allows differences of
that sign only, and removes the opposite bound on ν.
"""

import numpy as np

from ..._utils.arrays import Array, LassoCurve
from ..._utils.compilation import EPSILON, compile_merged, compile_subroutine

ROUNDING_TOLERANCE = 4096 * EPSILON
"""The relative error in θ attributed to rounding. It matters only when λ is about as small."""


@compile_merged
def _orient_dual(dual: float, shape_sign: int) -> float:
    """Return the function of ν that dual feasibility bounds above by λ."""
    return shape_sign * dual if shape_sign else abs(dual)


@compile_subroutine
def compute_first_order_violation(
    weights: Array,
    target: Array,
    lam: float,
    shape_sign: int,
    target_scale: float,
    curve: LassoCurve,
) -> float:
    """Return the maximum relative KKT violation of a piecewise constant `curve`.

    Dual infeasibility is relative to λ, and a segment's stationarity residual to its terms.
    """
    violation = dual = term_scale = 0.0
    last = target.size - 1
    for i in range(last + 1):
        jump = curve[1][i + 1] if i < last else 0.0
        dual += weights[i] * (curve[0][i] - target[i])
        term_scale += weights[i] * (target_scale + abs(target[i]))
        # The arithmetic is branchless, because frequent jumps would defeat branch prediction.
        is_end, expected = 1.0 * ((jump != 0) | (i == last)), lam * (jump > 0) - lam * (jump < 0)
        excess = _orient_dual(dual, shape_sign) - lam - ROUNDING_TOLERANCE * term_scale
        error = is_end * abs(dual - expected) + (1 - is_end) * excess
        scale = lam + is_end * term_scale
        if error > violation * scale:
            violation = error / scale
        if shape_sign * jump < 0:
            return np.inf
        dual, term_scale = (1 - is_end) * dual + expected, (1 - is_end) * term_scale
    return violation


@compile_subroutine
def compute_second_order_violation(
    times: Array,
    weights: Array,
    target: Array,
    lam: float,
    shape_sign: int,
    target_scale: float,
    curve: LassoCurve,
) -> float:
    """Return the maximum relative KKT violation of a piecewise linear `curve`.

    Dual infeasibility is relative to λ. The stationarity residual at a knot, which is the slope
    change of ν minus the weighted residual, is relative to its terms.
    """
    values, slope_changes = curve
    violation = left_dual_slope = left_scale = 0.0
    start_dual = lam * (slope_changes[0] > 0) - lam * (slope_changes[0] < 0)
    start, one, last = np.uint64(0), np.uint64(1), np.uint64(times.size - 1)
    while True:
        start_time, weight, value = times[start], weights[start], target[start]
        knot_residual = weight * (value - values[start])
        knot_scale = left_scale + weight * (target_scale + abs(value))
        if start == last:
            return max(violation, abs(left_dual_slope + knot_residual) / knot_scale)

        end = start + one
        dual = residual_sum = segment_scale = 0.0
        while (end < last) & (slope_changes[end] == 0):
            weight, value = weights[end], target[end]
            residual_sum += weight * (value - values[end])
            dual += residual_sum * (times[end + one] - times[end])
            segment_scale += weight * (target_scale + abs(value))
            end += one
        span, change = times[end] - start_time, slope_changes[end]
        end_dual = lam * (change > 0) - lam * (change < 0)
        right_dual_slope = (end_dual - start_dual - dual) / span
        left_scale = segment_scale + abs(right_dual_slope)
        error = abs(left_dual_slope + knot_residual - right_dual_slope)
        violation = max(violation, error / (knot_scale + left_scale))
        left_dual_slope = right_dual_slope + residual_sum

        max_dual = dual = residual_sum = dual_scale = 0.0
        for i in range(start + one, end):
            time, weight, value = times[i], weights[i], values[i]
            elapsed = time - start_time
            dual += residual_sum * (time - times[i - one])
            residual_sum += weight * (target[i] - value)
            dual_scale += weight * (target_scale + abs(value)) * min(elapsed, span - elapsed)
            total_dual = start_dual + right_dual_slope * elapsed + dual
            max_dual = max(max_dual, _orient_dual(total_dual, shape_sign))
        if shape_sign * change < 0:
            return np.inf
        excess = max_dual - lam - ROUNDING_TOLERANCE * dual_scale
        if excess > 0:
            violation = max(violation, excess / lam)
        start, start_dual = end, end_dual
