"""The smooth terms of the objective, each with a gradient and a Hessian on one row of values."""

import numpy as np
from scipy.linalg import cholesky_banded

from ..._losses import SmoothLoss
from ..._utils.arrays import Array
from ..._utils.compilation import compile_kernel
from ..differences import RELATIVE_ROUNDING_ERROR, compute_spacings
from ..problem import MIN_RELATIVE_GRADIENT_SCALE
from ..ridge.gram import compute_gram_bands

MIN_DAMPING = 1e-14
MAX_LINK_STEP = 20.0
"""Under a link, a step changes the fit by at most this plus the fit's current maximum norm."""


class SmoothLossTerm:
    """The term Σ weight·loss(sign·v + offset, target), where v is the fit at each observation."""

    def __init__(
        self, loss: SmoothLoss, weights: Array, targets: Array, offsets: Array, sign: int
    ) -> None:
        self.loss, self.weights, self.targets = loss, weights, targets
        self.offsets, self.sign = offsets, sign
        self._signed_targets = sign * (targets - offsets)
        self.damping = 1.0
        """The fraction by which the curvature is raised toward the safeguarded curvature."""
        self.linearization_error = 0.0
        """An estimate of the decrease in the objective that the last quadratic model missed."""

    def compute_gradient(self, values: Array) -> Array:
        """Return the gradient with respect to `values`, shape (n_observations,)."""
        fit = self.sign * values + self.offsets
        return self.sign * self.weights * self.loss.compute_gradient(fit, self.targets)

    def write_newton_terms(self, values: Array, hessian: Array, rhs: Array) -> None:
        """Write the damped diagonal Hessian to `hessian` and the negative gradient to `rhs`."""
        if self.loss.is_quadratic:
            np.multiply(self.weights, 2.0, out=hessian)
            np.subtract(self._signed_targets, values, out=rhs)
            rhs *= hessian
            return
        self._terms = terms = self.loss.compute_terms(
            self.sign * values + self.offsets, self.targets
        )
        min_curvature = MIN_RELATIVE_GRADIENT_SCALE * np.average(
            terms.safeguarded_curvature, weights=self.weights
        )
        self._safeguarded_curvature = terms.safeguarded_curvature + min_curvature
        increase = self.damping * np.maximum(self._safeguarded_curvature - terms.curvature, 0.0)
        self._curvature = terms.curvature + increase
        np.multiply(self.weights, self._curvature, out=hessian)
        np.multiply(self.weights, -self.sign * terms.gradient, out=rhs)

    def compute_step_norm(self, step: Array) -> float:
        """Return the maximum norm of `step`, downweighted where the loss has little curvature.

        The loss does not determine the fit at those observations.
        """
        if self.loss.is_quadratic:
            return max(step.max(), -step.min())
        return np.max(np.abs(step) * self._curvature / self._safeguarded_curvature)

    def backtrack_step(self, values: Array, step: Array, step_length: float) -> float:
        """Halve `step_length` until the loss is within the bound from its quadratic model.

        Returns the accepted length, and updates `damping` and `linearization_error`.
        """
        if self.loss.is_quadratic:
            return step_length
        current, weights = self._terms, self.weights
        fit, step = self.sign * values + self.offsets, self.sign * step
        step_norm, requested_length = np.abs(step).max(), step_length
        if not self.loss.has_identity_link:  # θ must not diverge where the curvature vanishes.
            step_length = min(step_length, (MAX_LINK_STEP + np.abs(values).max()) / step_norm)
        max_slope = weights @ (step * (current.gradient + 0.9 * self._curvature * step))
        rounding = 1e-14 * (weights @ np.abs(current.value))
        while True:
            trial = self.loss.compute_terms(fit + step_length * step, self.targets)
            increase = weights @ (trial.value - current.value)
            is_sufficient = increase <= step_length * max_slope + rounding
            if is_sufficient or not step_length * step_norm > self.loss.safe_step_norm:
                break
            step_length /= 2
        errors = trial.gradient - current.gradient - step_length * self._curvature * step
        errors = np.maximum(
            np.abs(errors)
            - RELATIVE_ROUNDING_ERROR * trial.safeguarded_curvature * (1 + np.abs(fit)),
            0.0,
        )
        curvature = np.maximum(trial.safeguarded_curvature, self._safeguarded_curvature)
        self.linearization_error = weights @ (errors * errors / curvature)
        was_shortened = step_length < requested_length
        damping = 10 * self.damping if was_shortened else min(self.damping / 3, step_norm**2)
        self.damping = min(max(damping, MIN_DAMPING), 1.0)
        return step_length


class RidgeTerm:
    """The ridge penalty λ·uᵀG⁻¹u, where u holds the `size` differences of the given `order`."""

    def __init__(self, times: Array, order: int, lam: float) -> None:
        self.order, self.size = order, times.size - order
        self.lumped_hessian = 2 * lam / compute_spacings(times, order)
        """The diagonal Hessian that results from replacing the Gram matrix G by its row sums. It is
        within a factor of about 10 of the exact Hessian for any times."""
        self._factor = None
        if order > 1:
            bands = compute_gram_bands(times, order)
            if np.any(np.abs(bands[1:, :-1]) > 1e-14 * bands[0, :-1]):
                cholesky = cholesky_banded(bands, lower=True, check_finite=False)
                self._factor = np.zeros((3, self.size))
                self._factor[:order] = cholesky / cholesky[0]
                self._factor[0] = 2 * lam / cholesky[0] ** 2

    @property
    def is_diagonal(self) -> bool:
        """Whether `lumped_hessian` is the exact Hessian."""
        return self._factor is None

    def compute_gradient(self, values: Array) -> Array:
        """Return the gradient 2λG⁻¹u at u = `values`, shape (size,)."""
        if self._factor is None:
            return self.lumped_hessian * values
        return _solve_banded(self._factor, values)


# For so narrow a band, `scipy.linalg.cho_solve_banded` was measured to take 5 times as long.
@compile_kernel
def _solve_banded(factor: Array, rhs: Array) -> Array:
    """Return L⁻ᵀ·D·L⁻¹·rhs, by forward and back substitution.

    `factor` has shape (3, n). It holds the diagonal D and both subdiagonals of the unit lower L.
    """
    solution, update1, update2 = np.empty(rhs.size), 0.0, 0.0
    for offset in range(rhs.size):
        i = np.uint64(offset)
        value = rhs[i] - update1
        solution[i] = value * factor[0, i]
        update1, update2 = update2 + factor[1, i] * value, factor[2, i] * value
    next1 = next2 = 0.0
    for offset in range(rhs.size):
        i = np.uint64(rhs.size - 1 - offset)
        next1, next2 = solution[i] - factor[2, i] * next2 - factor[1, i] * next1, next1
        solution[i] = next1
    return solution
