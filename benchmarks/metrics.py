"""Accuracy metrics that several benchmarks share."""

import numpy as np
from scipy.stats import gmean

# The grids from which the oracle λ, which minimizes the error against the true signal, is taken.
ORACLE_LAMS = {"lasso": np.geomspace(1e5, 1e-3, 57), "ridge": np.geomspace(1e11, 1e-3, 57)}


def compute_mse(estimates, truth):
    """Return the mean squared error along the last axis of `estimates`."""
    return np.mean((np.asarray(estimates) - truth) ** 2, axis=-1)


def compute_coverage(band, truth):
    """Return the fraction of `truth` that lies within `band`, a pair (lower, upper)."""
    lower, upper = map(np.asarray, band)
    return np.mean((lower <= truth) & (truth <= upper))


def summarize_ratios(ratios):
    """Return the geometric mean, median, 90th percentile and maximum of `ratios`, by name."""
    return {
        "geometric mean": gmean(ratios),
        "median": np.median(ratios),
        "90th percentile": np.quantile(ratios, 0.9),
        "max": np.max(ratios),
    }
