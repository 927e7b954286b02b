"""The gamma likelihood of a squared value, for a variance or a spectral density."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.arrays import Array, Segments
from .._utils.compilation import compile_inline
from .base import PointwiseTerms, SmoothLoss, StandardizedTargets, compile_pointwise
from .exponential import compute_clipped_exp, exp


@compile_inline
def _compute_gamma_terms(fit: float, target: float, _: float) -> PointwiseTerms:
    ratio = target * exp(-2 * fit)
    return fit + ratio / 2, 1 - ratio, 2 * ratio, 1 + ratio


@dataclass(frozen=True)
class GammaLoss(SmoothLoss):
    """The negative log-likelihood θ + s·e^(−2θ)/2 of a square s > 0 with expectation e^(2θ)."""

    is_scale_likelihood = True
    has_constant_extrapolation = True
    fill_terms = compile_pointwise(_compute_gamma_terms)

    def build_cvxpy_expression(self, cp: Any, fit: Any, target: Array) -> Any:
        return fit + cp.exp(np.log(target) - 2 * fit) / 2

    def apply_link(self, mean: Array) -> Array:
        return np.log(mean) / 2

    def apply_inverse_link(self, fit: Array) -> Array:
        return compute_clipped_exp(2 * fit)

    def compute_expected_curvature(self, fit: Array, target: Array) -> Array:
        return np.full(np.shape(fit), 2.0)

    def compute_initial_fit(self, means: Array, counts: Array) -> Array:
        # The second term corrects the downward bias of the logarithm of a mean of few squares.
        return self.apply_link(means) + 0.5 / np.maximum(counts - 0.25, 0.75)

    def standardize_targets(self, values: Array, series: Segments) -> StandardizedTargets:
        """Scale the unsquared `values` to at most 1 and then square them, to avoid overflow."""
        max_abs = series.reduce(np.maximum, np.abs(values))
        if not max_abs.all():
            raise ValueError(
                "Every value of y is zero, so the log variance is undefined. Pass a series with "
                "at least one nonzero value."
            )
        squares = np.square(values / series.broadcast(max_abs))
        return StandardizedTargets(squares, np.log(max_abs), np.ones(len(series)))

    def restore_units(self, value: Array, levels: Array, scales: Array) -> Array:
        return value + levels

    def convert_to_test_loss(self, value: Array) -> Array:
        return value + np.log(2 * np.pi) / 2

    def estimate_gradient_scale(self, targets: Array, series: Segments) -> Array:
        return np.full(len(series), 2.0)


@dataclass(frozen=True)
class WhittleLoss(GammaLoss):
    """The Whittle likelihood: the gamma loss of periodogram ordinates, each a sum of 2 squares."""

    has_constant_extrapolation = False
    MIN_RELATIVE_ORDINATE = 1e-26
    """The floor of a periodogram relative to its maximum. Below it is FFT rounding error."""

    def standardize_targets(self, values: Array, series: Segments) -> StandardizedTargets:
        maxima = series.reduce(np.maximum, values)
        if values.min() < 0:
            raise ValueError(
                f"The periodogram must be nonnegative; got {values.min():g}. Pass power on a "
                "linear scale, not in decibels."
            )
        if not (maxima > 0).all():
            raise ValueError(
                "The periodogram is zero at every frequency, so the log spectrum is undefined. "
                "Pass a series that is not constant."
            )
        targets = np.maximum(values / series.broadcast(maxima), self.MIN_RELATIVE_ORDINATE)
        return StandardizedTargets(targets, np.log(maxima) / 2, np.ones(len(series)))

    def convert_to_test_loss(self, value: Array) -> Array:
        return 2 * value
