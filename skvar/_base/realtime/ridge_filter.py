"""One-sided ridge filter for the squared loss: a Kalman filter in a single forward pass."""

import numpy as np

from ..._solvers.problem import Panel
from ..._solvers.ridge.smoother import allocate_gains, compute_gains, filter_states
from ..._utils.arrays import Array
from ..._utils.compilation import make_static_int

MAX_BLOCK_ELEMENTS = 500_000
"""Maximum number of elements of the cumulative Gram matrices held in memory at once."""


def run_ridge_filter(
    order: int, panel: Panel, lam: float, last_indices: Array, times: Array, covariates: Array
) -> Array:
    """Predict at each of `times` from the data up to the grid index in `last_indices`.

    The targets and each covariate are filtered once. The filter is linear, so the results can be
    combined with the coefficients β of any time (the augmented Kalman filter).
    """
    center = panel.covariates.mean(axis=0)
    scale = panel.covariates.std(axis=0) + 1e-6 * np.abs(center) + 1e-300
    targets = panel.targets if panel.offsets is None else panel.targets - panel.offsets
    columns = np.vstack([targets, ((panel.covariates - center) / scale).T])
    pooled_columns, weights = panel.pool_ties(columns, panel.weights)
    gains = allocate_gains(weights.size, order)
    states = np.empty((len(pooled_columns), order, weights.size))
    compute_gains(make_static_int(order), panel.grid, panel.grid[:0], weights, lam / 2, gains)
    for column, column_states in zip(np.ascontiguousarray(pooled_columns), states, strict=True):
        filter_states(make_static_int(order), weights, column, gains, column_states.reshape(-1))

    levels = _extrapolate_levels(states[:, :, last_indices], times - panel.grid[last_indices])
    if not covariates.size:
        return levels[0]
    coefs = _compute_recursive_coefficients(panel, columns, states)[last_indices]
    return levels[0] + np.vecdot((covariates - center) / scale - levels[1:].T, coefs)


def _extrapolate_levels(states: Array, leads: Array) -> Array:
    """Evaluate the Taylor polynomials in `states`, shape (n_columns, order, n), `leads` ahead."""
    # max(k, 1) equals k! because the order is at most 3.
    return np.sum([states[:, k] * leads**k / max(k, 1) for k in range(states.shape[1])], axis=0)


def _compute_recursive_coefficients(panel: Panel, columns: Array, states: Array) -> Array:
    """Estimate β at each distinct time by least squares on the innovations up to that time.

    `columns` holds the targets and then the covariates, shape (1 + n_covariates, n_observations).
    The result has shape (n_distinct_times, n_covariates).
    """
    n_columns, order, _ = states.shape
    predictions = panel.pool_ties(columns, panel.weights)[0].copy()
    predictions[:, order:] = _extrapolate_levels(
        states[:, :, order - 1 : -1], np.diff(panel.grid)[order - 1 :]
    )
    residuals = (panel.weights * (columns - states[:, 0, panel.grid_indices])).T
    innovations = (columns - predictions[:, panel.grid_indices]).T

    coefs = np.empty((len(innovations), n_columns - 1))
    previous_sum = np.zeros((n_columns, n_columns))
    block_size = max(MAX_BLOCK_ELEMENTS // n_columns**2, 1)
    for start in range(0, len(innovations), block_size):
        block = slice(start, start + block_size)
        outer_products = residuals[block, :, None] * innovations[block, None]
        cumulative_sums = previous_sum + np.cumsum(outer_products, axis=0)
        gram, previous_sum = cumulative_sums[:, 1:, 1:], cumulative_sums[-1]
        # The jitter gives a zero coefficient to a covariate that has been constant so far.
        jitter = 1e-12 * np.trace(gram, axis1=1, axis2=2) + 1e-20 * panel.weights.mean()
        gram = gram + jitter[:, None, None] * np.eye(n_columns - 1)
        coefs[block] = np.linalg.solve(gram, cumulative_sums[:, 1:, :1])[..., 0]
    return coefs[panel.times.searchsorted(panel.grid, side="right") - 1]
