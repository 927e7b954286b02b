"""The pinball loss, for a conditional quantile."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.arrays import Array, Segments
from .base import Loss, StandardizedTargets
from .squared import center_and_scale

ZERO_RESIDUAL_TOLERANCE = 1e-7
"""The fraction of the largest residual of a series below which a residual counts as zero."""


def find_zero_residuals(fit: Array, target: Array, series: Segments) -> Array:
    """Return a mask of the observations that the fit interpolates, shape (n,)."""
    abs_residuals = np.abs(target - fit)
    maxima = series.broadcast(series.reduce(np.maximum, abs_residuals))
    return abs_residuals <= ZERO_RESIDUAL_TOLERANCE * maxima + 1e-12


def _estimate_local_scales(residuals: Array, series: Segments) -> Array:
    """Compute the moving geometric mean of |residual|, offset so that zeros do not dominate it."""
    abs_residuals = np.abs(residuals)
    offset = 0.1 * series.broadcast(series.quantile(abs_residuals, 0.5)) + 1e-12
    return np.exp(series.compute_moving_average(np.log(abs_residuals + offset)))


@dataclass(frozen=True)
class QuantileLoss(Loss):
    """The pinball loss max(q·r, (q − 1)·r), with r = y − θ and q = `quantile`."""

    quantile: float = 0.5
    degree = 1
    has_identity_link = True
    is_piecewise_linear = True
    is_robust = True

    @property
    def quantile_level(self) -> float:
        return self.quantile

    def compute_value(self, fit: Array, target: Array) -> Array:
        return np.maximum(self.quantile * (target - fit), (1 - self.quantile) * (fit - target))

    def compute_gradient(self, fit: Array, target: Array) -> Array:
        return np.where(fit == target, 0.0, (fit > target) - self.quantile)

    def build_cvxpy_expression(self, cp: Any, fit: Any, target: Array) -> Any:
        return cp.maximum(self.quantile * (target - fit), (1 - self.quantile) * (fit - target))

    def estimate_information(
        self, fit: Array, target: Array, weights: Array, series: Segments
    ) -> Array:
        """Estimate the density of the residuals at zero, by Siddiqui's difference quotient.

        The bandwidth is a fraction of the residuals that decreases as n^(−1/3). Each sign
        contributes its own nearest neighbors: at an extreme quantile, the nearest overall would
        lie toward the median and overestimate the density.
        """
        residuals = np.where(find_zero_residuals(fit, target, series), 0.0, target - fit)
        local_scales = _estimate_local_scales(residuals, series)
        residuals /= local_scales
        nonzero_counts = np.maximum(series.sum((residuals != 0).astype(int)), 1)
        tail = min(self.quantile, 1 - self.quantile)
        bandwidths = np.minimum(1.5 * tail**0.75 / np.cbrt(nonzero_counts), 0.75 * tail)
        requested_counts = np.maximum(np.ceil(nonzero_counts * bandwidths), 2)
        neighbor_counts, widths = np.zeros((2, len(series)))
        for signed in (residuals, -residuals):
            distances = np.sort(
                series.pad_to_matrix(np.where(signed > 0, signed, np.nan), np.nan), axis=1
            )
            counts = np.minimum(requested_counts, np.count_nonzero(distances > 0, axis=1))
            neighbor_counts += counts
            widths += np.nan_to_num(distances[np.arange(len(series)), counts.astype(int) - 1])
        widths = np.where(neighbor_counts, widths, ZERO_RESIDUAL_TOLERANCE)
        densities = np.maximum(neighbor_counts, 1) / nonzero_counts / widths
        return series.broadcast(densities) / local_scales

    def fit_intercept_only(self, target: Array, weights: Array) -> float:
        return float(np.quantile(target, self.quantile, method="inverted_cdf", weights=weights))

    def standardize_targets(self, values: Array, series: Segments) -> StandardizedTargets:
        return center_and_scale(values, series, series.quantile(values, self.quantile))

    def estimate_gradient_scale(self, targets: Array, series: Segments) -> Array:
        return np.full(len(series), 2 * self.quantile * (1 - self.quantile))
