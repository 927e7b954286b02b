"""Gamma regression with the log link, for a positive response of variance φμ²."""

from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from ..._data.columns import describe_first_cell
from ..._losses import GammaDevianceLoss
from ..._utils.arrays import Array
from ..chain import ChainFitter, ModelEstimate, ModelFlag
from ..family import DataArguments
from ..regression.arguments import read_target
from ..regression.glm import PERFECT_FIT_TOLERANCE, GlmFamily, GlmFitter
from ..regression.nonnegative import NonnegativeGlmFamily
from ..regression.rows import RegressionRows


class GammaFamily(NonnegativeGlmFamily):
    """The gamma GLM with the log link."""

    loss = GammaDevianceLoss()
    variance_coefficients = (0.0, 1.0)
    has_canonical_link = False

    def read_response(self, arguments: DataArguments) -> Array:
        y = read_target(arguments.y)
        if y.min() <= 0:
            raise ValueError(
                f"family='gamma' needs positive y, but it is {y.min():g} "
                f"{describe_first_cell(arguments.y, y == y.min())}. "
                "Remove such rows, or use another family."
            )
        return y

    def compute_saturated_loglik(self, y: Array, weights: Array) -> float:
        """Return only the part that does not depend on the shape parameter."""
        return -float(weights @ np.log(y))

    def estimate_curvature_scale(self, y: Array, weights: Array) -> float:
        return float(weights.sum())

    def create_fitter(self, rows: RegressionRows, fit_intercept: bool) -> ChainFitter:
        return GammaFitter(self, rows, fit_intercept)


class GammaFitter(GlmFitter):
    """A fitter that always estimates the dispersion, unless it is fixed.

    As in R's `glm`, the log-likelihood uses the mean deviance as the dispersion, and the tests
    and covariances use Pearson's estimate.
    """

    def __init__(self, family: GlmFamily, rows: RegressionRows, fit_intercept: bool) -> None:
        super().__init__(family, rows, fit_intercept)
        self.overdispersion = 1.0  # The log-likelihood already includes the dispersion.

    def _fit_model(
        self, columns: tuple[int, ...], initial_coef: Array, parent: ModelEstimate | None
    ) -> ModelEstimate:
        estimate, n = super()._fit_model(columns, initial_coef, parent), self.n_observations
        if estimate.bias < PERFECT_FIT_TOLERANCE * n and not self.fixed_dispersion:
            return replace(estimate, bias=0.0, loglik=np.inf, flag=ModelFlag.PERFECT_FIT)
        shape = 1 / (self.fixed_dispersion or estimate.bias / n)
        shape_term = n * (shape * (np.log(shape) - 1) - gammaln(shape)) - shape * estimate.bias / 2
        return replace(estimate, loglik=self.saturated_loglik + shape_term)

    def _should_estimate_dispersion(self, reference: ModelEstimate) -> bool:
        return not self.fixed_dispersion

    def _compute_criterion_dispersion(self, reference: ModelEstimate) -> float:
        return 1.0


FAMILY = GammaFamily
