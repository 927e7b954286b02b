"""Damped Newton's method for a convex function of a linear predictor.

The norm of a step is the largest absolute change that it causes in the linear predictor η of any
row. SciPy's optimizers are not a substitute, because they stop on a small gradient and therefore
report convergence under separation, where the infimum is not attained.
"""

from enum import Enum, auto
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack
from scipy.linalg.blas import idamax

from ..._utils.arrays import Array
from .basis_matrix import BasisMatrix

STEP_TOLERANCE = 1e-8
MAX_STALLED_STEPS = 4
_MAX_STEPS = 200
# Within this norm the curvature changes so little that a full step is guaranteed to descend.
_MAX_UNDAMPED_STEP_NORM = 0.75
# Stalled steps above this norm indicate separation. Smaller ones are caused by rounding error.
_MIN_UNBOUNDED_STEP_NORM = 1e-3
# A squared Newton decrement below this fraction of the total curvature is rounding error.
_DECREMENT_TOLERANCE = 1e-12
# This fraction of the largest diagonal entry bounds the steps in directions without curvature.
_RIDGE_FRACTION = 1e-14
_ARMIJO_CONSTANT = 0.1


class NewtonObjective(Protocol):
    """A negative log-likelihood, as a function of the linear predictor `eta`, shape (n_rows,)."""

    #: The order of magnitude of the total curvature, to which tolerances are relative.
    curvature_scale: float

    def compute_value(self, eta: Array) -> float:
        """Return the value of the objective."""

    def compute_row_gradients(self, eta: Array) -> Array:
        """Return the gradient with respect to `eta`, shape (n_rows,)."""

    def compute_row_curvatures(self, eta: Array) -> Array:
        """Return the weight of each row in the Hessian, shape (n_rows,)."""

    def compute_derivatives(self, eta: Array, matrix: BasisMatrix) -> tuple[Array, Array]:
        """Return the gradient and the Hessian with respect to the coefficients of `matrix`."""


class NewtonStatus(Enum):
    """The reason why the iteration stopped."""

    CONVERGED = auto()
    #: The infimum is approached as some coefficients tend to infinity.
    UNBOUNDED = auto()
    MAX_STEPS_REACHED = auto()


class NewtonResult(NamedTuple):
    """The last iterate, with its linear predictor, objective value and Hessian."""

    coef: Array
    eta: Array
    value: float
    hessian: Array
    status: NewtonStatus


def minimize_newton(
    objective: NewtonObjective,
    matrix: BasisMatrix,
    offset: Array,
    coef: Array,
    max_stalled_steps: int = MAX_STALLED_STEPS,
    singular: bool = False,
) -> NewtonResult:
    """Minimize `objective` at η = offset + matrix @ coef, starting from `coef`.

    A step is stalled if the Newton decrement is negligible but the step norm has not halved.
    This distinguishes separation from a distant finite minimum, and the iteration stops after
    `max_stalled_steps` such steps. Set `singular` if the Hessian at `coef` is known to be singular.
    """
    eta = offset + matrix.matvec(coef)
    previous_norm, n_stalled = np.inf, 0
    for _ in range(_MAX_STEPS):
        gradient, hessian = objective.compute_derivatives(eta, matrix)
        step = _solve_newton_system(gradient, hessian, singular)
        eta_step = matrix.matvec(step)
        step_norm, squared_decrement = abs(eta_step[idamax(eta_step)]), -gradient.dot(step)
        if step_norm <= STEP_TOLERANCE:
            # The final step changes the value by less than its rounding error.
            value = objective.compute_value(eta)
            return NewtonResult(coef + step, eta + eta_step, value, hessian, NewtonStatus.CONVERGED)
        is_negligible = squared_decrement <= _DECREMENT_TOLERANCE * objective.curvature_scale
        if is_negligible and step_norm > previous_norm / 2:
            n_stalled += 1
        if n_stalled == max_stalled_steps:
            is_unbounded = step_norm > _MIN_UNBOUNDED_STEP_NORM
            status = NewtonStatus.UNBOUNDED if is_unbounded else NewtonStatus.CONVERGED
            return NewtonResult(coef, eta, objective.compute_value(eta), hessian, status)
        if step_norm > _MAX_UNDAMPED_STEP_NORM:
            step_size, eta = _backtrack_step(objective, eta, eta_step, squared_decrement, step_norm)
            coef = coef + step_size * step
        else:
            coef, eta = coef + step, eta + eta_step
        previous_norm = step_norm
    value = objective.compute_value(eta)
    return NewtonResult(coef, eta, value, hessian, NewtonStatus.MAX_STEPS_REACHED)


def _solve_newton_system(gradient: Array, hessian: Array, singular: bool) -> Array:
    """Return the Newton step, with a ridge penalty if `hessian` is singular."""
    if not len(gradient):
        return gradient
    if not singular:
        _, step, singular = lapack.dposv(hessian, -gradient)
    if singular:
        ridge = _RIDGE_FRACTION * hessian.diagonal().max() + 1e-100
        regularized = hessian + ridge * np.eye(len(gradient))
        _, step, failed = lapack.dposv(regularized, -gradient)
        return np.linalg.lstsq(regularized, -gradient)[0] if failed else step
    return step


def _backtrack_step(
    objective: NewtonObjective,
    eta: Array,
    eta_step: Array,
    squared_decrement: float,
    step_norm: float,
) -> tuple[float, Array]:
    """Halve the step until it meets the Armijo condition. Return the step size and the new η."""
    max_value = objective.compute_value(eta) + 1e-13 * objective.curvature_scale
    step_size = 1.0
    while step_size * step_norm > _MAX_UNDAMPED_STEP_NORM:
        trial_eta = eta + step_size * eta_step
        min_decrease = _ARMIJO_CONSTANT * step_size * squared_decrement
        if objective.compute_value(trial_eta) <= max_value - min_decrease:
            return step_size, trial_eta
        step_size /= 2
    return step_size, eta + step_size * eta_step
