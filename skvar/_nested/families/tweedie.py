"""Tweedie regression with the log link, for a nonnegative response of variance φμᵖ, 1 < p < 2."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import gammaln

from ..._losses import SmoothLoss
from ..._losses.base import PointwiseTerms, compile_pointwise
from ..._losses.exponential import compute_clipped_exp, exp
from ..._utils.arrays import Array
from ..._utils.compilation import compile_inline
from ..._utils.validation import check_number
from ..chain import ChainFitter, ModelChain, ModelEstimate, ModelFlag, Term
from ..regression.glm import PERFECT_FIT_TOLERANCE, GlmFitter
from ..regression.nonnegative import NonnegativeGlmFamily
from ..regression.rows import RegressionRows
from ..settings import AnalyzerSettings

# The deviance divides by power − 1 and by 2 − power, which amplifies its rounding error.
_MIN_POWER_MARGIN = 1e-6
# The density's series is summed over this many terms on each side of the largest.
_SERIES_HALF_WIDTH = 40


@compile_inline
def _compute_tweedie_terms(fit: float, target: float, power: float) -> PointwiseTerms:
    mean_term, target_term = exp((2 - power) * fit), target * exp((1 - power) * fit)
    value = mean_term / (2 - power) + target_term / (power - 1)
    curvature = (2 - power) * mean_term + (power - 1) * target_term
    return 2 * value, 2 * (mean_term - target_term), 2 * curvature, mean_term + target_term


@dataclass(frozen=True)
class TweedieDeviance(SmoothLoss):
    """The unit deviance 2(μ²⁻ᵖ/(2 − p) + yμ¹⁻ᵖ/(p − 1) − y²⁻ᵖ/((p − 1)(2 − p))) in η = log μ."""

    power: float
    fill_terms = compile_pointwise(_compute_tweedie_terms)

    @property
    def parameter(self) -> float:
        return self.power

    def compute_constant_term(self, target: Array) -> Array:
        return -2 * target ** (2 - self.power) / ((self.power - 1) * (2 - self.power))

    def compute_expected_curvature(self, fit: Array, target: Array) -> Array:
        return 2 * compute_clipped_exp((2 - self.power) * fit)

    def build_cvxpy_expression(self, cp: Any, fit: Any, target: Array) -> Any:
        power = self.power
        target_term = cp.multiply(target, cp.exp((1 - power) * fit)) / (power - 1)
        return 2 * (cp.exp((2 - power) * fit) / (2 - power) + target_term)

    def apply_link(self, mean: Array) -> Array:
        return np.log(mean)

    def apply_inverse_link(self, fit: Array) -> Array:
        return compute_clipped_exp(fit)


class TweedieFamily(NonnegativeGlmFamily):
    """The compound Poisson–gamma GLM, for positive amounts with exact zeros."""

    response_description = "nonnegative amounts"
    accepts_power = True
    has_canonical_link = False

    def __init__(self, settings: AnalyzerSettings) -> None:
        super().__init__(settings)
        expected = "strictly between 1 and 2 (use family='poisson' for 1 and family='gamma' for 2)"
        check_number(
            "power", settings.power, 1 + _MIN_POWER_MARGIN, 2 - _MIN_POWER_MARGIN, expected
        )
        self.power = float(settings.power)
        self.loss = TweedieDeviance(self.power)

    def compute_variance_function(self, mean: Array) -> tuple[Array, Array]:
        return mean**self.power, self.power * mean ** (self.power - 1)

    def compute_saturated_loglik(self, y: Array, weights: Array) -> float:
        """Return 0. The fitter adds this term once the dispersion is known."""
        return 0.0

    def estimate_curvature_scale(self, y: Array, weights: Array) -> float:
        return float(weights @ y ** (2 - self.power))

    def create_fitter(self, rows: RegressionRows, fit_intercept: bool) -> ChainFitter:
        return TweedieFitter(self, rows, fit_intercept)


class TweedieFitter(GlmFitter):
    """A fitter that evaluates every log-likelihood at the dispersion of the reference model.

    Pearson's estimate does not maximize the likelihood, so with each model's own estimate the
    log-likelihood could decrease as terms enter.
    """

    family: TweedieFamily

    def _fit_model(
        self, columns: tuple[int, ...], initial_coef: Array, parent: ModelEstimate | None
    ) -> ModelEstimate:
        estimate, power = super()._fit_model(columns, initial_coef, parent), self.family.power
        term_magnitude = self.objective.curvature_scale / ((power - 1) * (2 - power))
        if estimate.bias < PERFECT_FIT_TOLERANCE * term_magnitude and not self.fixed_dispersion:
            return replace(estimate, bias=0.0, loglik=np.inf, flag=ModelFlag.PERFECT_FIT)
        return estimate

    def _should_estimate_dispersion(self, reference: ModelEstimate) -> bool:
        return not self.fixed_dispersion

    def _compute_criterion_dispersion(self, reference: ModelEstimate) -> float:
        # If even the null model fits perfectly, every log-likelihood is infinite at any dispersion.
        return 1.0 if reference.flag else super()._compute_criterion_dispersion(reference)

    def fit_chain(self, terms: list[Term], settings: AnalyzerSettings) -> ModelChain:
        """Fit the chain, and convert each −deviance / 2 to a log-likelihood."""
        chain, rows = super().fit_chain(terms, settings), self.rows
        dispersion, self.overdispersion = self.overdispersion, 1.0
        is_positive = rows.response > 0  # The saturated model gives a zero the probability 1.
        saturated_loglik = rows.weights[is_positive] @ _compute_saturated_log_density(
            rows.response[is_positive], self.family.power, dispersion
        )
        estimates = [
            replace(estimate, loglik=saturated_loglik + estimate.loglik / dispersion)
            for estimate in chain.estimates
        ]
        return chain._replace(estimates=estimates)

    def get_summary_notes(self, selected: ModelEstimate) -> list[str]:
        return [
            f"Its dispersion is {selected.dispersion:.4g}, for a variance of dispersion * "
            f"mean^{self.family.power:g}."
        ]


def _compute_saturated_log_density(y: Array, power: float, dispersion: float) -> Array:
    """Return the log density at each positive `y` when the mean equals `y`.

    This is the series of Dunn and Smyth (2005) over the Poisson number of gamma summands. Where the
    terms vary slowly, they are sampled with a stride of at most half their standard deviation,
    which is exact to rounding error. The argument of `scipy.special.log_wright_bessel`, which sums
    the same series, overflows for a `power` near 1.
    """
    shape, rate = (2 - power) / (power - 1), y ** (2 - power) / ((2 - power) * dispersion)
    log_argument = np.log(rate) + shape * np.log(shape * rate)
    stride = np.maximum(np.sqrt(rate * (power - 1)) // 2, 1.0)
    mode, log_sum = np.maximum(rate.round(), 1.0), np.full(len(y), -np.inf)
    for step in range(-_SERIES_HALF_WIDTH, _SERIES_HALF_WIDTH + 1):
        counts = mode + step * stride
        rows = np.flatnonzero(counts >= 1)
        counts = counts[rows]
        log_terms = counts * log_argument[rows] - gammaln(counts + 1) - gammaln(counts * shape)
        log_sum[rows] = np.logaddexp(log_sum[rows], log_terms)
    return log_sum + np.log(stride / y) - rate / (power - 1)


FAMILY = TweedieFamily
