"""The Poisson deviance, for counts and rates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import xlogy

from .._utils.arrays import Array, Segments
from .._utils.compilation import compile_inline, compile_kernel
from .base import (
    PointwiseTerms,
    SmoothLoss,
    StandardizedTargets,
    broadcast_and_flatten,
    compile_pointwise,
)
from .exponential import EXP_COEFFICIENTS, compute_clipped_exp, exp

ZERO_TARGET_FRACTION = 1e-12
"""The fraction of the series mean that replaces a zero target, so that the optimal θ is finite."""
MAX_SERIES_LOG_RATIO = 0.3
"""The largest |d| at which the Taylor polynomial of eᵈ − 1 − d is exact to rounding error."""
EXP_REMAINDER_COEFFICIENTS = EXP_COEFFICIENTS[:-1]


def replace_zero_targets(values: Array, series: Segments) -> Array:
    """Replace each zero by a tiny positive fraction of the mean of its series."""
    means = series.mean(values)
    floors = series.broadcast(ZERO_TARGET_FRACTION * np.where(means > 0, means, 1.0))
    return np.where(values > 0, values, floors)


def compute_poisson_deviance(log_mean: Array, target: Array) -> Array:
    """Compute the unit deviance 2(y·log(y/μ) − y + μ) without catastrophic cancellation.

    The terms of this formula have magnitude y·log y, so near y = 1e9 their rounding error exceeds
    the deviance of a close fit. With d = log(μ/y), the deviance is 2y(eᵈ − 1 − d).
    """
    shape = np.broadcast_shapes(np.shape(log_mean), np.shape(target))
    log_mean, target = broadcast_and_flatten(log_mean, shape), broadcast_and_flatten(target, shape)
    deviance = np.log(np.maximum(target, np.finfo(float).smallest_subnormal))
    _overwrite_with_deviance(log_mean, target, deviance)
    return deviance.reshape(shape)


@compile_kernel
def _overwrite_with_deviance(log_mean: Array, target: Array, log_target: Array) -> None:
    """Replace each entry of `log_target` by the unit deviance."""
    for i in range(np.uint64(target.size)):
        log_ratio = log_mean[i] - log_target[i]
        polynomial = 0.0
        for coefficient in EXP_REMAINDER_COEFFICIENTS:
            polynomial = (polynomial + coefficient) * log_ratio
        by_series = target[i] * polynomial * log_ratio
        by_formula = exp(log_mean[i]) - target[i] * (1 + log_ratio)
        is_close = abs(log_ratio) < MAX_SERIES_LOG_RATIO
        log_target[i] = 2 * (by_series if is_close else by_formula)


@compile_inline
def _compute_poisson_terms(fit: float, target: float, _: float) -> PointwiseTerms:
    mean = exp(fit)
    return 2 * (mean - target * fit), 2 * (mean - target), 2 * mean, mean + target


@dataclass(frozen=True)
class PoissonLoss(SmoothLoss):
    """The Poisson unit deviance under the log link, 2(e^θ − yθ + y·log y − y)."""

    is_count_likelihood = True
    has_constant_extrapolation = True
    fill_terms = compile_pointwise(_compute_poisson_terms)

    def compute_value(self, fit: Array, target: Array) -> Array:
        return compute_poisson_deviance(fit, target)

    def compute_constant_term(self, target: Array) -> Array:
        return 2 * (xlogy(target, target) - target)

    def build_cvxpy_expression(self, cp: Any, fit: Any, target: Array) -> Any:
        return 2 * (cp.exp(fit) - cp.multiply(target, fit))

    def apply_link(self, mean: Array) -> Array:
        return np.log(mean)

    def apply_inverse_link(self, fit: Array) -> Array:
        return compute_clipped_exp(fit)

    def compute_initial_fit(self, means: Array, counts: Array) -> Array:
        return np.log(means + np.minimum(0.5 / counts, means.mean()))

    def check_range(self, values: Array) -> None:
        if values.min() < 0:
            raise ValueError(
                f"loss='poisson' requires nonnegative counts or rates in y; got {values.min():g}. "
                "Use loss='squared_error' for signed data."
            )

    def standardize_targets(self, values: Array, series: Segments) -> StandardizedTargets:
        self.check_range(values)
        return super().standardize_targets(replace_zero_targets(values, series), series)
