"""The gamma deviance, for positive amounts whose standard deviation is proportional to the mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.arrays import Array, Segments
from .._utils.compilation import compile_inline
from .base import PointwiseTerms, SmoothLoss, StandardizedTargets, compile_pointwise
from .exponential import compute_clipped_exp, exp
from .poisson import compute_poisson_deviance


@compile_inline
def _compute_deviance_terms(fit: float, target: float, _: float) -> PointwiseTerms:
    ratio = target * exp(-fit)
    return 2 * (fit + ratio), 2 * (1 - ratio), 2 * ratio, 1 + ratio


@dataclass(frozen=True)
class GammaDevianceLoss(SmoothLoss):
    """The gamma unit deviance under the log link, 2(θ + y·e^(−θ) − log y − 1)."""

    has_constant_extrapolation = True
    fill_terms = compile_pointwise(_compute_deviance_terms)

    def compute_value(self, fit: Array, target: Array) -> Array:
        # Both deviances are 2(eᵈ − 1 − d), here with d = log(y/μ).
        return compute_poisson_deviance(np.log(target) - fit, np.ones(()))

    def compute_constant_term(self, target: Array) -> Array:
        return -2 * (np.log(target) + 1)

    def build_cvxpy_expression(self, cp: Any, fit: Any, target: Array) -> Any:
        return 2 * (fit + cp.exp(np.log(target) - fit))

    def apply_link(self, mean: Array) -> Array:
        return np.log(mean)

    def apply_inverse_link(self, fit: Array) -> Array:
        return compute_clipped_exp(fit)

    def compute_expected_curvature(self, fit: Array, target: Array) -> Array:
        return np.full(np.shape(fit), 2.0)

    def check_range(self, values: Array) -> None:
        if values.min() <= 0:
            raise ValueError(
                f"loss='gamma' requires positive values in y; got {values.min():g}. Use "
                "loss='poisson' for data with zeros, or loss='squared_error' for signed data."
            )

    def standardize_targets(self, values: Array, series: Segments) -> StandardizedTargets:
        """Divide each series by its geometric mean, which leaves the deviance unchanged."""
        self.check_range(values)
        levels = series.mean(np.log(values))
        targets = values / series.broadcast(np.exp(levels))
        return StandardizedTargets(targets, levels, np.ones(len(series)))

    def estimate_gradient_scale(self, targets: Array, series: Segments) -> Array:
        return super().estimate_gradient_scale(np.log(targets), series)
