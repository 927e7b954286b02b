"""The binomial deviance, for proportions and binary outcomes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import entr, expit, logit

from .._utils.arrays import Array, Segments
from .._utils.compilation import compile_inline
from .base import PointwiseTerms, SmoothLoss, StandardizedTargets, compile_pointwise
from .exponential import MAX_EXPONENT, exp, log1p
from .poisson import ZERO_TARGET_FRACTION, compute_poisson_deviance, replace_zero_targets


def compute_log_probabilities(log_odds: Array) -> tuple[Array, Array]:
    """Compute log p and log(1 − p) from logit(p), without overflow or cancellation."""
    log_normalizer = np.log1p(np.exp(-np.abs(log_odds)))
    return np.minimum(log_odds, 0) - log_normalizer, -np.maximum(log_odds, 0) - log_normalizer


@compile_inline
def _compute_binomial_terms(fit: float, target: float, _: float) -> PointwiseTerms:
    # With the odds of the less likely outcome, both probabilities keep full relative precision.
    odds = exp(-abs(fit))
    larger = 1 / (1 + odds)
    p_success, p_failure = (larger, odds * larger) if fit > 0 else (odds * larger, larger)
    positive_part, negative_part = p_success * (1 - target), p_failure * target
    value = log1p(odds) + (fit * (1 - target) if fit > 0 else -fit * target)
    gradient = positive_part - negative_part
    return 2 * value, 2 * gradient, 2 * p_success * p_failure, positive_part + negative_part


@dataclass(frozen=True)
class BinomialLoss(SmoothLoss):
    """The binomial unit deviance under the logit link, 2(log(1 + e^θ) − yθ − entropy(y))."""

    is_count_likelihood = True
    is_proportion_likelihood = True
    fill_terms = compile_pointwise(_compute_binomial_terms)

    def compute_value(self, fit: Array, target: Array) -> Array:
        # The sum of the Poisson deviances of the two outcomes has no cancellation.
        log_success, log_failure = self._compute_log_probabilities(fit)
        success_deviance = compute_poisson_deviance(log_success, target)
        return success_deviance + compute_poisson_deviance(log_failure, 1 - target)

    def _compute_log_probabilities(self, fit: Array) -> tuple[Array, Array]:
        """Compute the log probabilities of success and of failure."""
        return compute_log_probabilities(fit)

    def compute_constant_term(self, target: Array) -> Array:
        return -2 * (entr(target) + entr(1 - target))

    def build_cvxpy_expression(self, cp: Any, fit: Any, target: Array) -> Any:
        return 2 * (cp.logistic(fit) - cp.multiply(target, fit))

    def apply_link(self, mean: Array) -> Array:
        return logit(mean)

    def apply_inverse_link(self, fit: Array) -> Array:
        return expit(np.maximum(fit, -MAX_EXPONENT))

    def compute_initial_fit(self, means: Array, counts: Array) -> Array:
        """Compute the empirical logit, with a continuity correction of at most half a trial."""
        correction = np.minimum(0.5 / counts, min(means.mean(), 1 - means.mean()))
        return np.log((means + correction) / (1 - means + correction))

    def check_range(self, values: Array) -> None:
        for value in (values.min(), values.max()):
            if not 0 <= value <= 1:
                raise ValueError(
                    f"loss='binomial' requires proportions from 0 to 1 in y; got {value:g}. Pass "
                    "successes / trials as y, and the trials as sample_weight."
                )

    def standardize_targets(self, values: Array, series: Segments) -> StandardizedTargets:
        self.check_range(values)
        targets = np.where(
            values < 1, replace_zero_targets(values, series), 1 - ZERO_TARGET_FRACTION
        )
        return super().standardize_targets(targets, series)
