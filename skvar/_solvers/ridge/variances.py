"""The posterior variances of a ridge fit, by the two-filter smoothing formula.

The posterior precision of a state is the sum of the precisions from a forward and a backward
information filter. Adding and inverting them in LDLᵀ form avoids cancellation.
"""

import numpy as np

from ..._utils.arrays import Array
from ..._utils.compilation import StaticInt, compile_kernel, make_static_int
from .algebra import multiply_elements
from .information import add_observation, invert_precision
from .smoother import OBSERVATION_ROW, GainTable, allocate_gains, compute_gains, load_precision

TIME_REVERSAL_SIGNS = (1.0, -1.0, 1.0)
"""Reversing time multiplies the level, slope and curvature by these signs."""


def compute_ridge_variances(
    order: int, times: Array, gaps: Array, weights: Array, lam: float, derivative: int
) -> Array:
    """Return the posterior variance of θ (`derivative` 0) or its slope (1), shape (n_times,).

    `gaps` is empty unless times were inserted between the observations. Then it holds, for each
    time, the length of the observed gap that contains the step to the next time.
    """
    forward, backward = allocate_gains(times.size, order), allocate_gains(times.size, order)
    compute_gains(make_static_int(order), times, gaps, weights, lam, forward)
    reversed_gaps = np.roll(gaps[::-1], -1)
    compute_gains(
        make_static_int(order), -times[::-1], reversed_gaps, weights[::-1].copy(), lam, backward
    )
    return _combine_filters(make_static_int(order), weights, forward, backward, derivative)


@compile_kernel
def _combine_filters(
    static_order: StaticInt,
    weights: Array,
    forward: GainTable,
    backward: GainTable,
    derivative: int,
) -> Array:
    """Sum both filters' precisions and the observation's, and return one variance per time."""
    order, last, variances = len(static_order), weights.size - 1, np.empty(weights.size)
    forward_run, backward_run, variance = -1, backward[1][-1], 0.0
    for i in range(last + 1):
        forward_changed = i == forward[1][forward_run + 1]
        backward_changed = last - i < backward[1][backward_run]
        forward_run, backward_run = forward_run + forward_changed, backward_run - backward_changed
        if forward_changed or backward_changed:
            predicted = load_precision(forward[0], forward_run, order)
            precision = add_observation(predicted, weights[i], OBSERVATION_ROW, order)
            pivots, upper = load_precision(backward[0], backward_run, order)
            row0 = multiply_elements(upper[0], TIME_REVERSAL_SIGNS)
            row1 = multiply_elements(upper[1], TIME_REVERSAL_SIGNS)
            precision = add_observation(precision, pivots[0], row0, order)
            precision = add_observation(precision, pivots[1], row1, order)
            precision = add_observation(precision, pivots[2], upper[2], order)
            covariance = invert_precision(precision, order)
            variance = covariance[1][1] if derivative else covariance[0][0]
        variances[i] = variance
    return variances
