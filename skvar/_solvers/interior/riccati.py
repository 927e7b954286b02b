"""Minimize Σ ½·hessian·v² − rhs·v over θ and its differences v, by a Riccati recursion.

Each array has one row per difference order from 0 to `max_order` ≤ 3, padded with zeros. The state
at a time is θ and its derivatives below `max_order`, named x0, x1, x2 from the highest derivative
down. From one time to the next, x1 increases by a span times x0, x2 by a span times x1, and x0 by
the control, which is the difference of order `max_order`. Up to a linear term, twice the cost-to-go
has the LDLᵀ form

    (x0 + u01·x1 + u02·x2)²/inverse_d0 + d1·(x1 + u12·x2)² + d2·x2².

The pivots are only added, multiplied and divided, so the entries of `hessian` may span any number
of orders of magnitude, as they do near an optimum.
"""

import numpy as np

from ..._utils.arrays import Array
from ..._utils.compilation import compile_inline, compile_kernel

type CostToGo = tuple[float, float, float, float, float, float]
"""The factors inverse_d0, d1, d2, u01, u02 and u12 at the first time."""

N_GAINS = 5
"""The gains per time: the control's inverse pivot, the fractions of that pivot from the control's
Hessian and from the cost-to-go, and the second fraction times u01 and times u02."""

REGULARIZATION = 1e-100
"""This Hessian entry fixes otherwise undetermined values, such as the slope after the last time."""


@compile_inline
def _combine_squares(
    weight_a: float, x: float, weight_b: float, y: float
) -> tuple[float, float, float, float]:
    """Return (pivot, α, β, remainder) of the square-root-free Givens rotation

    weight_a·(x·s + A)² + weight_b·(y·s + B)² = pivot·(s + αA + βB)² + remainder·(xB − yA)².
    """
    pivot = weight_a * x * x + weight_b * y * y
    inverse = 1 / pivot
    return pivot, weight_a * x * inverse, weight_b * y * inverse, weight_a * (weight_b * inverse)


@compile_kernel
def factorize_riccati(spans: Array, hessian: Array, gains: Array) -> CostToGo:
    """Fill `gains`, shape (n_times, N_GAINS), backward in time, and return the first cost-to-go."""
    max_order, n_times = len(hessian) - 1, len(gains)
    inverse_d0, d1, d2 = 1 / REGULARIZATION, REGULARIZATION, REGULARIZATION
    u01 = u02 = u12 = 0.0
    for offset in range(n_times):
        i = np.uint64(n_times - 1 - offset)
        control_hessian = (
            hessian[max_order, i] + REGULARIZATION if offset >= max_order else 1 / REGULARIZATION
        )
        fraction = 1 / (1 + control_hessian * inverse_d0)
        gains[i, 0], gains[i, 1] = inverse_d0 * fraction, control_hessian * inverse_d0 * fraction
        gains[i, 2], gains[i, 3], gains[i, 4] = fraction, u01 * fraction, u02 * fraction
        inverse_d0 += 1 / control_hessian
        if max_order == 1:
            inverse_d0 /= 1 + inverse_d0 * hessian[0, i]
            continue

        span = spans[max_order - 1, i]
        leading, cross_term = 1 + u01 * span, d1 * span * inverse_d0
        shrinkage = 1 / (leading * leading + cross_term * span)
        u01, u02, u12 = (
            (leading * u01 + cross_term) * shrinkage,
            (leading * u02 + cross_term * u12) * shrinkage,
            leading * u12 - span * u02,
        )
        inverse_d0, d1 = inverse_d0 * shrinkage, d1 * shrinkage
        state_hessian = hessian[max_order - 1, i] * span * span
        if state_hessian > 0:
            shrinkage = 1 / (1 + state_hessian * inverse_d0)
            d1, alpha, beta, remainder = _combine_squares(d1, 1.0, state_hessian * shrinkage, u01)
            d2 += remainder * (u02 - u01 * u12) ** 2
            u12 = alpha * u12 + beta * u02
            inverse_d0, u01, u02 = shrinkage * inverse_d0, shrinkage * u01, shrinkage * u02
        if max_order == 2:
            d1 += hessian[0, i]
            continue

        gap = spans[1, i]
        d1, alpha, beta, d2 = _combine_squares(d1, 1 + u12 * gap, d2, gap)
        u01, u12 = u01 + u02 * gap, alpha * u12 + beta
        state_hessian = hessian[1, i] * gap * gap
        if state_hessian > 0:
            d1, alpha, _, remainder = _combine_squares(d1, 1.0, state_hessian, 1.0)
            d2, u12 = d2 + remainder * u12 * u12, alpha * u12
        d2 += hessian[0, i]
    d1, d2 = d1 if max_order > 1 else np.inf, d2 if max_order > 2 else np.inf
    return inverse_d0, d1, d2, u01, u02, u12


@compile_kernel
def solve_riccati(
    spans: Array, gains: Array, cost_to_go: CostToGo, rhs: Array, solution: Array
) -> None:
    """Write the minimizing θ and differences to `solution`, which has the shape of `rhs`."""
    max_order, n_times = len(rhs) - 1, len(gains)
    b0 = b1 = b2 = 0.0  # These are the linear coefficients of the cost-to-go, negated.
    for offset in range(n_times):
        i = np.uint64(n_times - 1 - offset)
        total_rhs, control_rhs = b0 + rhs[max_order, i], rhs[max_order, i]
        solution[max_order, i] = total_rhs * gains[i, 0]
        b0 = b0 * gains[i, 1] - control_rhs * gains[i, 2]
        if max_order == 1:
            b0 += rhs[0, i]
            continue
        b1 -= total_rhs * gains[i, 3]
        b0 += spans[max_order - 1, i] * rhs[max_order - 1, i]
        b0 += spans[max_order - 1, i] * b1
        if max_order == 2:
            b1 += rhs[0, i]
            continue
        b2 -= total_rhs * gains[i, 4]
        b1 += spans[1, i] * (b2 + rhs[1, i])
        b2 += rhs[0, i]

    inverse_d0, d1, d2, u01, u02, u12 = cost_to_go
    b1 -= u01 * b0
    x2 = (b2 - u02 * b0 - u12 * b1) / d2
    x1 = b1 / d1 - u12 * x2
    x0 = b0 * inverse_d0 - u01 * x1 - u02 * x2

    for offset in range(n_times):
        i = np.uint64(offset)
        solution[0, i] = x0 if max_order == 1 else x1 if max_order == 2 else x2
        if max_order == 3:
            solution[1, i] = spans[1, i] * x1
            x2 += spans[1, i] * x1
        if max_order > 1:
            solution[max_order - 1, i] = spans[max_order - 1, i] * x0
            x1 += spans[max_order - 1, i] * x0
        common = solution[max_order, i] - gains[i, 4] * x2 - gains[i, 3] * x1
        # The control and the next x0 have separate formulas, because either may be far smaller.
        solution[max_order, i], x0 = common - gains[i, 2] * x0, common + gains[i, 1] * x0
    solution[max_order, max(n_times - max_order, 0) : n_times] = 0.0
