"""The Huber loss, for a location estimate that is robust to outliers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq

from .._utils.arrays import Array, Segments
from .._utils.compilation import compile_inline
from .base import PointwiseTerms, SmoothLoss, StandardizedTargets, compile_pointwise

HUBER_TUNING_CONSTANT = 1.345
"""The threshold, in standard deviations, that gives 95% efficiency under Gaussian noise."""
MEDIAN_ABS_SECOND_DIFFERENCE = 0.6745 * 6**0.5
"""The median absolute second difference of Gaussian white noise with unit variance."""


@compile_inline
def _compute_huber_terms(fit: float, target: float, _: float) -> PointwiseTerms:
    abs_residual = abs(fit - target)
    if abs_residual <= 1:
        return abs_residual * abs_residual, 2 * (fit - target), 2.0, 2.0
    return 2 * abs_residual - 1, 2.0 if fit > target else -2.0, 0.0, 2 / abs_residual


@dataclass(frozen=True)
class HuberLoss(SmoothLoss):
    """The loss r² for |r| ≤ 1 and 2|r| − 1 otherwise, with r = y − θ in units of `delta`."""

    delta: float | None = None
    """The threshold, or None to estimate it from the second differences of each series."""
    degree = 2
    has_identity_link = True
    is_robust = True
    has_threshold = True
    safe_step_norm = 1e-7  # The second derivative is discontinuous.
    fill_terms = compile_pointwise(_compute_huber_terms)

    def build_cvxpy_expression(self, cp: Any, fit: Any, target: Array) -> Any:
        return cp.huber(target - fit, 1.0)

    def estimate_information(
        self, fit: Array, target: Array, weights: Array, series: Segments
    ) -> Array:
        """Estimate the curvature from the local fraction of residuals within the threshold."""
        inlier_fraction = series.compute_moving_average(np.abs(fit - target) <= 1)
        return 2 * np.maximum(inlier_fraction, series.broadcast(0.5 / np.sqrt(series.sizes)))

    def fit_intercept_only(self, target: Array, weights: Array) -> float:
        def compute_score(location: float) -> float:
            return float(weights @ np.clip(target - location, -1, 1))

        return brentq(compute_score, target.min(), target.max(), maxiter=2000)

    def standardize_targets(self, values: Array, series: Segments) -> StandardizedTargets:
        medians = series.quantile(values, 0.5)
        centered = values - series.broadcast(medians)
        deltas = np.full(
            len(series), self.delta or _estimate_thresholds(centered, medians, series), float
        )
        return StandardizedTargets(centered / series.broadcast(deltas), medians, deltas)

    def estimate_gradient_scale(self, targets: Array, series: Segments) -> Array:
        return 2 * series.mean(np.minimum(series.compute_abs_differences(targets), 1))


def _estimate_thresholds(centered: Array, medians: Array, series: Segments) -> Array:
    """Estimate each series' threshold from its median absolute second difference."""
    max_abs = series.reduce(np.maximum, np.abs(centered))
    differences = np.abs(series.compute_differences(series.compute_differences(centered)))
    # Quantized or stale data would give a median of zero, so zero differences are excluded.
    rounding_error = 1e-14 * series.broadcast(max_abs + np.abs(medians))
    nonzero = np.where(differences > rounding_error, differences, np.nan)
    noise_std = series.quantile(nonzero, 0.5) / MEDIAN_ABS_SECOND_DIFFERENCE
    # If most observations lie on a smooth curve, only an upper quantile reflects the noise.
    min_noise_std = series.quantile(nonzero, 0.8) / (10 * MEDIAN_ABS_SECOND_DIFFERENCE)
    noise_std = np.maximum(noise_std, min_noise_std)
    return np.where(
        noise_std > 0, HUBER_TUNING_CONSTANT * noise_std, np.where(max_abs > 0, max_abs, 1.0)
    )
