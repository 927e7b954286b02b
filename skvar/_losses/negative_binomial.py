"""The negative binomial deviance, for overdispersed counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from .._utils.arrays import Array
from .._utils.compilation import compile_inline
from .base import PointwiseTerms, compile_pointwise
from .binomial import compute_log_probabilities
from .exponential import exp
from .poisson import PoissonLoss, compute_poisson_deviance


@compile_inline
def _compute_negative_binomial_terms(fit: float, target: float, shape: float) -> PointwiseTerms:
    mean = exp(fit)
    mean_to_variance = shape / (shape + mean)
    value = (target + shape) * np.log1p(mean / shape) - target * fit
    gradient = (mean - target) * mean_to_variance
    curvature = mean * mean_to_variance * (shape + target) / (shape + mean)
    return 2 * value, 2 * gradient, 2 * curvature, (mean + target) * mean_to_variance


@dataclass(frozen=True)
class NegativeBinomialLoss(PoissonLoss):
    """The NB2 unit deviance, 2((y + k)·log(1 + e^θ/k) − yθ) plus a term that depends on y alone."""

    shape: float
    """The parameter k in the variance function μ + μ²/k."""
    fill_terms = compile_pointwise(_compute_negative_binomial_terms)

    @property
    def parameter(self) -> float:
        return float(self.shape)

    def compute_value(self, fit: Array, target: Array) -> Array:
        # This is the binomial deviance of y successes and k failures at odds μ/k.
        log_success, log_failure = compute_log_probabilities(fit - np.log(self.shape))
        trials = target + self.shape
        success_deviance = compute_poisson_deviance(log_success, target / trials)
        failure_deviance = compute_poisson_deviance(log_failure, self.shape / trials)
        return trials * (success_deviance + failure_deviance)

    def compute_constant_term(self, target: Array) -> Array:
        return 2 * (xlogy(target, target) - (target + self.shape) * np.log1p(target / self.shape))

    def build_cvxpy_expression(self, cp: Any, fit: Any, target: Array) -> Any:
        log_partition = cp.multiply(target + self.shape, cp.logistic(fit - np.log(self.shape)))
        return 2 * (log_partition - cp.multiply(target, fit))
