"""The difference operators on unevenly spaced times that penalties and shape constraints use.

Order 0 is θ. Dividing the differences of order k by their spacings estimates the k-th derivative,
and the first differences of that estimate are the differences of order k + 1. For n times there
are n − k differences of order k.
"""

import numpy as np

from .._utils.arrays import Array

RELATIVE_ROUNDING_ERROR = 1e-15
"""The relative rounding error of θ, a few units in the last place."""


def compute_spacings(times: Array, order: int) -> Array:
    """Compute the mean spacing (t[i + order] − t[i]) / order, shape (n − order,)."""
    return (times[order:] - times[:-order]) / order


def apply_difference_operator(times: Array, values: Array, order: int) -> Array:
    """Apply the difference operator of order `order` to `values`, giving shape (n − order,)."""
    for k in range(order):
        values = np.diff(values / compute_spacings(times, k) if k else values)
    return values


def compute_difference_bounds(times: Array, order: int) -> Array:
    """Compute the ℓ₁ norm of each row of the difference operator, shape (n − order,).

    It bounds the differences of any values in [−1, 1].
    """
    norms = np.ones(times.size)
    for k in range(order):
        norms = norms / compute_spacings(times, k) if k else norms
        norms = norms[1:] + norms[:-1]
    return norms


def compute_thresholded_differences(times: Array, values: Array, order: int) -> Array:
    """Compute the differences, setting those within the rounding error of `values` to zero."""
    error_bounds = (
        RELATIVE_ROUNDING_ERROR * np.abs(values).max() * compute_difference_bounds(times, order)
    )
    raw_differences = apply_difference_operator(times, values, order)
    return np.where(np.abs(raw_differences) > error_bounds, raw_differences, 0.0)


def get_difference_slice(order: int, n_grid: int) -> slice:
    """Return the slice of the grid that aligns each difference with the center of its stencil."""
    return slice((order + 1) // 2, max(n_grid - order // 2, 0))
