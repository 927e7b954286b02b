"""The interface of a pointwise loss, which is independent of time, covariates and penalties.

Throughout, `fit` is the linear predictor θ and `target` is the standardized response. Methods act
elementwise on arrays of shape (n,) unless their docstring specifies otherwise.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._utils.arrays import Array, Segments
from .._utils.compilation import compile_kernel

LINK_ROUND_TRIP_TOLERANCE = 1e-9
"""The relative error up to which a mean computed through a link counts as equal to its target."""

type PointwiseTerms = tuple[float, float, float, float]
"""The fields of `LossTerms` at one observation."""


class StandardizedTargets(NamedTuple):
    """Targets of order one. In the original units, the fit is level + scale·θ."""

    targets: Array
    """The standardized targets, shape (n,)."""
    levels: Array
    """The location removed from each series, shape (n_series,)."""
    scales: Array
    """The scale removed from each series, shape (n_series,)."""


class LossTerms(NamedTuple):
    """A loss and its derivatives with respect to θ, at each observation."""

    value: Array
    """The loss without its additive term that depends on the target alone."""
    gradient: Array
    curvature: Array
    safeguarded_curvature: Array
    """The safeguarded curvature, which stays positive where the second derivative vanishes.

    Newton's method uses it far from the optimum. It is also the magnitude of the terms that make
    up the gradient, so errors in the gradient are measured relative to it.
    """


@dataclass(frozen=True)
class Loss(ABC):
    """A convex function of the linear predictor θ at one observation."""

    degree: ClassVar[int] = 0
    """The exponent d such that scaling y by c scales the loss by cᵈ. It is 0 under a link.

    It is for converting units only. Branch on the attributes below.
    """
    has_identity_link: ClassVar[bool] = False
    """Whether θ is in the units of y and the loss is a function of the residual y − θ."""
    is_smooth: ClassVar[bool] = False
    """Whether the loss is a `SmoothLoss`, which Newton's method can minimize."""
    is_quadratic: ClassVar[bool] = False
    """Whether the loss is (y − θ)², which one least-squares solve minimizes."""
    is_piecewise_linear: ClassVar[bool] = False
    """Whether the loss is the pinball loss at `quantile_level`, which has no curvature."""
    is_robust: ClassVar[bool] = False
    """Whether the loss is a location loss with a bounded gradient (Huber, pinball)."""
    has_threshold: ClassVar[bool] = False
    """Whether the scale of the standardized targets is a threshold, reported as `delta_`."""
    is_count_likelihood: ClassVar[bool] = False
    """Whether the loss is the deviance of a discrete distribution (Poisson, binomial)."""
    is_proportion_likelihood: ClassVar[bool] = False
    """Whether the loss is a binomial deviance, whose targets lie in [0, 1]."""
    is_scale_likelihood: ClassVar[bool] = False
    """Whether θ is a log scale and the targets are squares (gamma, Whittle, Student's t)."""
    has_constant_extrapolation: ClassVar[bool] = False
    """Whether θ is extrapolated as a constant, because a slope makes the mean exponential."""

    @property
    def quantile_level(self) -> float:
        """The quantile of y that θ estimates if `is_robust`. It is 0.5 for a symmetric loss."""
        return 0.5

    @property
    def tail_df(self) -> float:
        """The degrees of freedom of Student's t noise, or infinity for any other loss."""
        return np.inf

    @abstractmethod
    def compute_value(self, fit: Array, target: Array) -> Array:
        """Compute the loss at each observation."""

    @abstractmethod
    def compute_gradient(self, fit: Array, target: Array) -> Array:
        """Compute the derivative with respect to θ, or a subgradient where there is none."""

    @abstractmethod
    def build_cvxpy_expression(self, cp: Any, fit: Any, target: Array) -> Any:
        """Build the loss, up to an additive constant, from the atoms of the cvxpy module `cp`."""

    def compute_expected_curvature(self, fit: Array, target: Array) -> Array:
        """Compute the Fisher information, treating the loss as a negative log-likelihood."""
        return np.full(np.shape(fit), 2.0)

    def estimate_information(
        self, fit: Array, target: Array, weights: Array, series: Segments
    ) -> Array:
        """Estimate the curvature that confidence bands and `edf_` use.

        A robust loss assumes no noise distribution, and estimates it from the residuals instead.
        """
        return self.compute_expected_curvature(fit, target)

    def apply_link(self, mean: Array) -> Array:
        """Map the mean of the target to θ."""
        return mean

    def apply_inverse_link(self, fit: Array) -> Array:
        """Map θ to the mean of the target, by the inverse link function."""
        return fit

    def fit_intercept_only(self, target: Array, weights: Array) -> float:
        """Return the constant θ that minimizes the weighted loss."""
        return float(self.apply_link(np.average(target, weights=weights)))

    def compute_d2_score(self, fit: Array, target: Array, weights: Array) -> float:
        """Compute D² = 1 − loss / (loss of the intercept-only model), which generalizes R².

        As in scikit-learn's `r2_score`, a constant target scores 1 if the fit equals it, else 0.
        """
        model_loss = weights @ self.compute_value(fit, target)
        if np.ptp(target) > 0:
            null_fit = np.full(fit.shape, self.fit_intercept_only(target, weights))
            if (null_loss := weights @ self.compute_value(null_fit, target)) > 0:
                return float(1 - model_loss / null_loss)
        if self.has_identity_link:
            return float(model_loss == 0)
        return float(
            np.allclose(
                self.apply_inverse_link(fit), target, rtol=LINK_ROUND_TRIP_TOLERANCE, atol=0
            )
        )

    def check_range(self, values: Array) -> None:  # noqa: B027
        """Raise ValueError if any of `values` is outside the domain of the loss."""

    def standardize_targets(self, values: Array, series: Segments) -> StandardizedTargets:
        """Convert the response to dimensionless targets, separately for each series."""
        return StandardizedTargets(values, np.zeros(len(series)), np.ones(len(series)))

    def restore_units(self, value: Array, levels: Array, scales: Array) -> Array:
        """Convert a mean loss of the standardized targets to the original units of y."""
        with np.errstate(over="ignore"):
            return value * scales**self.degree

    def convert_to_test_loss(self, value: Array) -> Array:
        """Convert a mean loss to the test loss that `cv_results_` reports."""
        return value

    def estimate_gradient_scale(self, targets: Array, series: Segments) -> Array:
        """Estimate the magnitude of the gradient at a smooth fit, shape (n_series,)."""
        return 2 * series.mean(series.compute_abs_differences(targets))


@dataclass(frozen=True)
class SmoothLoss(Loss):
    """A continuously differentiable loss, which Newton's method can minimize."""

    is_smooth = True
    fill_terms: ClassVar[Any]
    """The kernel that writes the `LossTerms` to an array, as `compile_pointwise` builds it."""
    safe_step_norm: ClassVar[float] = 0.1
    """The step norm below which the quadratic model is accurate enough to guarantee descent."""

    @property
    def parameter(self) -> float:
        """The scalar parameter that the pointwise kernel receives, such as a shape."""
        return 0.0

    def compute_terms(self, fit: Any, target: Any) -> LossTerms:
        """Compute the loss and its derivatives, broadcasting `fit` against `target`."""
        shape = np.broadcast_shapes(np.shape(fit), np.shape(target))
        fit, target = broadcast_and_flatten(fit, shape), broadcast_and_flatten(target, shape)
        out = np.empty((4, fit.size))
        self.fill_terms(np.array([[0, fit.size]]), fit, target, self.parameter, out)
        return LossTerms(*out.reshape(4, *shape))

    def compute_constant_term(self, target: Array) -> Array | float:
        """Compute the additive term of the loss that does not depend on θ."""
        return 0.0

    def compute_value(self, fit: Array, target: Array) -> Array:
        return self.compute_terms(fit, target).value + self.compute_constant_term(target)

    def compute_gradient(self, fit: Array, target: Array) -> Array:
        return self.compute_terms(fit, target).gradient

    def compute_expected_curvature(self, fit: Array, target: Array) -> Array:
        return self.compute_terms(fit, self.apply_inverse_link(fit)).curvature

    def compute_initial_fit(self, means: Array, counts: Array) -> Array:
        """Compute a finite initial θ from `means`, each an average of `counts` targets."""
        return self.apply_link(means)


def broadcast_and_flatten(values: Any, shape: tuple[int, ...]) -> Array:
    """Return a flat, contiguous, writable float array, the only type the kernels compile for."""
    if np.shape(values) != shape:
        values = np.broadcast_to(values, shape)
    return np.require(values, float, ["C", "W"]).reshape(-1)


def compile_pointwise(compute_terms: Callable[[float, float, float], PointwiseTerms]) -> Any:
    """Compile a loop over `compute_terms(fit, target, parameter)`, as a static method.

    The loop visits the index ranges in `bounds`, shape (n_ranges, 2), and writes the `LossTerms`
    to `out`, shape (4, n).
    """

    def fill_terms(bounds: Array, fit: Array, target: Array, parameter: float, out: Array) -> None:
        value, gradient, curvature, safeguarded_curvature = out[0], out[1], out[2], out[3]
        for row in range(len(bounds)):
            for i in range(np.uint64(bounds[row, 0]), np.uint64(bounds[row, 1])):
                terms = compute_terms(fit[i], target[i], parameter)
                value[i], gradient[i], curvature[i], safeguarded_curvature[i] = terms

    return staticmethod(compile_kernel(fill_terms, compute_terms))
