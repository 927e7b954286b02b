"""Preconditioned conjugate gradients for a ridge penalty whose Hessian is not diagonal.

On uneven times the ridge penalty couples adjacent differences, which the Riccati recursion cannot
represent. The Newton system with the lumped (diagonal) ridge Hessian is the preconditioner.
"""

import numpy as np
from scipy.linalg.blas import daxpy

from ..._utils.arrays import Array
from ..._utils.compilation import EPSILON
from .newton_system import NewtonSystem
from .smooth_terms import RidgeTerm

MAX_CG_ITER = 40
CG_TOLERANCE_RANGE = 1e-3, 1.0
"""The bounds on the relative error of a step below which the current iteration is the last."""


# `scipy.sparse.linalg.cg` requires products with the full Hessian, whose barrier entries amplify
# rounding errors. This version updates those products by recurrence. SciPy's `gmres` on an
# equivalent system without such products was measured to make a fit 1.6 to 1.9 times slower.
class ConjugateGradientSolver:
    """A solver for the Newton system with the exact ridge Hessian."""

    def __init__(self, system: NewtonSystem, ridge_term: RidgeTerm) -> None:
        self.system, self.ridge_term = system, ridge_term
        self._row = np.s_[ridge_term.order, : ridge_term.size]
        self._residual, self._preconditioned, self._direction = np.zeros((3, *system.shape))

    def start_iteration(self, values: Array, mu: float) -> None:
        """Set the tolerances for an interior-point iteration at barrier parameter `mu`.

        Each iteration corrects the previous error in the ridge gradient, so the tolerance is loose
        until `mu` is small.
        """
        self._relative_tolerance = np.clip(1e8 * mu, *CG_TOLERANCE_RANGE)
        self._rounding = EPSILON**2 * self._compute_squared_norm(values)
        self._coupling = np.zeros(self.ridge_term.size)
        """The lumping error times the previous solution, which warm-starts the next solve."""

    def solve_step(self, rhs: Array, step: Array) -> Array:
        """Write the step in θ and its differences to `step`, and return the step in β."""
        row, residual = self._row, self._residual
        preconditioned, direction = self._preconditioned, self._direction
        np.copyto(preconditioned, rhs)
        preconditioned[row] -= self._coupling
        coef_step = self.system.solve_step(preconditioned, step)
        previous_coupling, self._coupling = self._coupling, self._apply_lumping_error(step)
        np.subtract(previous_coupling, self._coupling, out=residual[row])
        tolerance = self._relative_tolerance**2 * self._compute_squared_norm(step) + self._rounding
        direction.fill(0.0)
        coef_direction, lumped_product = np.zeros(coef_step.size), np.zeros(self.ridge_term.size)
        previous_error = np.inf
        for _ in range(MAX_CG_ITER):
            coef_preconditioned = self.system.solve_step(residual, preconditioned)
            error = float(residual[row] @ preconditioned[row])
            if not error > self._rounding:
                step += preconditioned
                return coef_step + coef_preconditioned
            beta, previous_error = error / previous_error, error
            for accumulator, increment in (
                (direction, preconditioned),
                (coef_direction, coef_preconditioned),
                (lumped_product, residual[row]),
            ):
                accumulator *= beta
                accumulator += increment
            coupling = self._apply_lumping_error(direction)
            hessian_product = lumped_product + coupling
            alpha = error / (direction[row] @ hessian_product)
            daxpy(direction.reshape(-1), step.reshape(-1), a=alpha)
            daxpy(coupling, self._coupling, a=alpha)
            coef_step += alpha * coef_direction
            if error <= tolerance:
                break
            residual[row] -= alpha * hessian_product
        return coef_step

    def _apply_lumping_error(self, step: Array) -> Array:
        """Multiply the penalized differences by the exact ridge Hessian minus the lumped one."""
        differences = step[self._row]
        product = self.ridge_term.compute_gradient(differences)
        product -= self.ridge_term.lumped_hessian * differences
        return product

    def _compute_squared_norm(self, values: Array) -> float:
        """Return the squared norm of the penalized differences under the lumped Hessian."""
        return float(self.ridge_term.lumped_hessian @ np.square(values[self._row]))
