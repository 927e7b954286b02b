"""The binomial deviance under the probit link."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from .._utils.arrays import Array
from .._utils.compilation import compile_inline
from .base import PointwiseTerms, compile_pointwise
from .binomial import BinomialLoss

CONTINUED_FRACTION_THRESHOLD = 20.0
"""Above this, erfc nears underflow and 8 terms of the Mills ratio's continued fraction suffice."""


@compile_inline
def _compute_cumulative_hazard(x: float) -> tuple[float, float, float]:
    """Compute the normal cumulative hazard −log(1 − Φ(x)) and its first two derivatives."""
    log_density = -(x * x + math.log(2 * math.pi)) / 2
    if x < CONTINUED_FRACTION_THRESHOLD:
        tail_probability = math.erfc(abs(x) / math.sqrt(2.0)) / 2
        hazard = math.exp(log_density) / (tail_probability if x > 0 else 1 - tail_probability)
        value = -math.log(tail_probability) if x > 0 else -math.log1p(-tail_probability)
        return value, hazard, hazard * (hazard - x)
    mean_excess = 0.0
    for k in range(8, 0, -1):
        mean_excess = k / (x + mean_excess)
    hazard = x + mean_excess
    return math.log(hazard) - log_density, hazard, hazard * mean_excess


@compile_inline
def _compute_probit_terms(fit: float, target: float, _: float) -> PointwiseTerms:
    failure, success = _compute_cumulative_hazard(fit), _compute_cumulative_hazard(-fit)
    positive_part, negative_part = (1 - target) * failure[1], target * success[1]
    value = (1 - target) * failure[0] + target * success[0]
    gradient = positive_part - negative_part
    curvature = (1 - target) * failure[2] + target * success[2]
    return 2 * value, 2 * gradient, 2 * curvature, positive_part + negative_part + curvature


@dataclass(frozen=True)
class ProbitLoss(BinomialLoss):
    """The unit deviance −2(y·log Φ(θ) + (1 − y)·log Φ(−θ) + entropy(y))."""

    fill_terms = compile_pointwise(_compute_probit_terms)

    def _compute_log_probabilities(self, fit: Array) -> tuple[Array, Array]:
        return log_ndtr(fit), log_ndtr(-fit)

    def build_cvxpy_expression(self, cp: Any, fit: Any, target: Array) -> Any:
        raise NotImplementedError(
            "solver='cvxpy' does not support the probit link, because cvxpy only approximates "
            "log Φ. Use solver='auto'."
        )

    def apply_link(self, mean: Array) -> Array:
        return ndtri(mean)

    def apply_inverse_link(self, fit: Array) -> Array:
        return ndtr(fit)

    def compute_expected_curvature(self, fit: Array, target: Array) -> Array:
        # The information is even in θ, and Φ keeps full relative precision for θ ≤ 0.
        return super().compute_expected_curvature(-np.abs(fit), target)

    def compute_initial_fit(self, means: Array, counts: Array) -> Array:
        return self.apply_link(
            super().apply_inverse_link(super().compute_initial_fit(means, counts))
        )
