"""Regression on the contrasts between observations at the same time, which pooling discards."""

from typing import NamedTuple

import numpy as np
from scipy.fft import dct

from .._utils.arrays import Array
from .working_series import WorkingSeries

COSINE_COUNT_FACTOR = 0.4
"""The equal-weighted cosine estimator of a long-run covariance has this × T^(2/3) terms."""
RANK_TOLERANCE = 1e-9
MIN_VARIANCE = 1e-24
"""Floor of the variance within times, which is zero for noise-free standardized data."""


class WithinRegression(NamedTuple):
    """The normal equations of the contrasts between observations at the same time."""

    information: Array
    scores: Array
    score_covariance: Array
    """Covariance of `scores`, robust to heteroskedasticity and autocorrelation."""
    df: float


def regress_within_times(series: WorkingSeries, columns: Array) -> WithinRegression:
    """Regress the deviations from each time's mean on those of `columns`, shape (n, rank).

    The noise is estimated from each time's total score, so the result is the same for a weight of 2
    as for a repeated row, and for any multiple of the weights.
    """
    panel, weights, rank = series.panel, series.weights / series.weights.sum(), columns.shape[1]
    empty = WithinRegression(np.zeros((rank, rank)), np.zeros(rank), np.zeros((rank, rank)), 1.0)
    if not panel.has_ties:
        return empty
    values = np.vstack([columns.T, series.responses])
    deviations = values - panel.expand_to_observations(panel.pool_ties(values, weights)[0])
    design, targets = deviations[:-1], deviations[-1]
    eigenvalues, vectors = np.linalg.eigh((design * weights) @ design.T)
    is_kept = eigenvalues > RANK_TOLERANCE
    # `design` is whitened, and `loadings` maps it back to the columns.
    loadings = vectors[:, is_kept] * np.sqrt(eigenvalues[is_kept])
    design = (loadings / eigenvalues[is_kept]).T @ design
    leverages = np.square(design).sum(axis=0) * weights
    is_informative = np.bincount(panel.grid_indices, leverages) > RANK_TOLERANCE
    time_count = int(is_informative.sum())
    if time_count < 2 or is_informative[panel.grid_indices].sum() - time_count <= len(design):
        return empty
    coef = design @ (weights * targets)
    means, totals = panel.pool_ties(design * (targets - coef @ design), weights)
    scores = (means * totals)[:, is_informative]
    variance = np.square(scores).sum() / len(design) * time_count / (time_count - 1) + MIN_VARIANCE
    cosine_count = max(int(COSINE_COUNT_FACTOR * time_count ** (2 / 3)), 1)
    cosines = loadings @ dct(scores, norm="ortho")[:, 1 : 1 + cosine_count] / variance
    return WithinRegression(
        loadings @ loadings.T / variance,
        loadings @ coef / variance,
        cosines @ cosines.T * time_count / cosine_count,
        cosine_count,
    )
