"""The Student's t likelihood, for the variance of heavy-tailed noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaln

from .._utils.arrays import Array
from .._utils.compilation import compile_inline
from .base import PointwiseTerms, compile_pointwise
from .exponential import exp, log1p
from .gamma import GammaLoss


@compile_inline
def _compute_student_terms(fit: float, target: float, df: float) -> PointwiseTerms:
    ratio = target * exp(-2 * fit) / (df - 2)
    influence = (df + 1) * (ratio / (1 + ratio))
    value = fit + (df + 1) / 2 * log1p(ratio)
    return value, 1 - influence, 2 * influence / (1 + ratio), 1 + influence


@dataclass(frozen=True)
class StudentLoss(GammaLoss):
    """The loss θ + (df + 1)/2·log(1 + s·e^(−2θ)/(df − 2)) of a square s, for variance e^(2θ)."""

    df: float
    """The degrees of freedom, greater than 2."""
    fill_terms = compile_pointwise(_compute_student_terms)

    @property
    def parameter(self) -> float:
        return float(self.df)

    @property
    def tail_df(self) -> float:
        return self.df

    def build_cvxpy_expression(self, cp: Any, fit: Any, target: Array) -> Any:
        return fit + (self.df + 1) / 2 * cp.logistic(np.log(target / (self.df - 2)) - 2 * fit)

    def compute_expected_curvature(self, fit: Array, target: Array) -> Array:
        return np.full(np.shape(fit), 2 * self.df / (self.df + 3))

    def convert_to_test_loss(self, value: Array) -> Array:
        return value + betaln(self.df / 2, 0.5) + np.log(self.df - 2) / 2
