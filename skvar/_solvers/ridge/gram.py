"""The ridge penalty as the quadratic form uᵀG⁻¹u in the penalized differences u of θ.

The Gram matrix G is the covariance of u under the process noise. It is banded, and it is diagonal
on consecutive integer times.
"""

from typing import Any

import numpy as np

from ..._utils.arrays import Array
from ..differences import compute_spacings
from .process_noise import compute_noise_variances


def compute_gram_bands(times: Array, order: int) -> Array:
    """Return G in LAPACK's lower band storage, shape (order, n_times − order)."""
    gaps, n_differences = np.diff(times), times.size - order
    bands = np.zeros((order, n_differences))
    loadings: list[Any] = [(1.0, 0.0, 0.0), (gaps / 2, 1.0, 0.0), (gaps**2 / 6, gaps / 2, 1.0)]
    variances = compute_noise_variances(gaps, gaps, order)
    for loading, variance in zip(loadings[:order], variances[:order], strict=True):
        responses = _compute_impulse_responses(times, order, *loading)
        for i in range(order):
            gap_slice = slice(order - 1 - i, order - 1 - i + n_differences)
            for j in range(i, order):
                bands[j - i] += (variance * responses[i] * responses[j])[gap_slice]
    return bands


def _compute_impulse_responses(
    times: Array, order: int, level: Array | float, slope: Array | float, curvature: float
) -> list[Array]:
    """Return the response of the `order` differences that span each gap to an impulse at its end.

    The impulse adds (level, slope, curvature) to the state. Each array has shape (n_times − 1,).
    """
    gaps = np.diff(times)
    if order == 1:
        return [level * np.ones(gaps.size)]
    secant_slope = level / gaps
    if order == 2:
        return [secant_slope, slope - secant_slope]
    widths = np.pad(compute_spacings(times, 2), 1, constant_values=1.0)
    left = secant_slope / widths[:-1]
    right = (slope - secant_slope + curvature * np.append(gaps[1:], 0.0) / 2) / widths[1:]
    return [left, right - left, curvature - right]
