"""The test that chooses between Yule–Walker and conditional least squares."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import toeplitz

from ...._utils.arrays import Array
from ...series.lags import LagStructure
from .fitters import ConditionalLeastSquaresFitter, compute_max_variance_ratio


def is_persistent(values: Array, order: int, fit_mean: bool) -> bool:
    """Return whether Yule–Walker significantly overestimates the innovation variance.

    Yule–Walker equals least squares on the series padded with its mean at both ends. If the series
    deviates from its mean by much more than its innovations, the two discontinuities dominate the
    fit. The test compares the residual variances of an AR(``order``) with and without the padding.
    Least squares must also be better out of sample, because it can fit isolated spikes exactly.
    """
    if not order or not np.ptp(values):
        return False
    n, centered = len(values), values - fit_mean * values.mean()
    centered /= np.abs(centered).max()
    padded_gram = toeplitz(np.correlate(np.pad(centered, (0, order)), centered))
    windows = sliding_window_view(np.pad(centered, order), order + 1)
    edge_windows = np.vstack([windows[:order], windows[-order:]])
    sums = centered.sum() - edge_windows.sum(axis=0)
    interior_gram = (
        padded_gram - edge_windows.T @ edge_windows - fit_mean * np.outer(sums, sums) / (n - order)
    )
    yule_walker_variance, least_squares_variance = (
        (gram[-1, -1] - gram[-1, :-1] @ np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1])[0]) / df
        for gram, df in ((padded_gram, n - order - 1), (interior_gram, n - 2 * order - 1))
    )
    max_variance = yule_walker_variance / compute_max_variance_ratio(n)
    # For most persistent series the first, cheapest order is decisive.
    orders = (min(2**exponent, order) for exponent in range((order - 1).bit_length() + 1))
    return least_squares_variance < max_variance and any(
        _compute_leave_one_out_variance(centered, k, fit_mean) < max_variance for k in orders
    )


def _compute_leave_one_out_variance(values: Array, order: int, fit_mean: bool) -> float:
    """Return the leave-one-out mean squared error of the least-squares AR(``order``)."""
    lags = LagStructure(np.arange(1, order + 1), np.zeros(order, bool))
    fitter = ConditionalLeastSquaresFitter(values, slice(0, len(values)), lags, fit_mean)
    estimate = fitter.extend_model(fitter.fit_null_model(), range(order))
    return fitter.compute_leave_one_out_variance(estimate) if estimate else np.inf
