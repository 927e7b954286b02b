"""BFGS steps that warm-start Newton's method when the Hessian is expensive to compute."""

import numpy as np

from ..._utils.arrays import Array
from .basis_matrix import BasisMatrix
from .newton import STEP_TOLERANCE, NewtonObjective

# A step that changes the linear predictor of any row by more than this requires a line search.
_MAX_STEP_NORM = 2.0


def run_bfgs_steps(
    objective: NewtonObjective,
    matrix: BasisMatrix,
    offset: Array,
    coef: Array,
    inverse_hessian: Array,
) -> Array:
    """Improve `coef` by BFGS steps without a line search, starting from `inverse_hessian`.

    A step costs two passes over `matrix`, whereas a Hessian costs one pass for each column. The
    iteration stops when the step norm fails to halve, so the caller must finish with Newton's
    method.
    """
    # With 5,000 rows and 100 columns, a fit takes 1.2 to 1.4 times as long with SciPy's BFGS (same
    # initial inverse Hessian, best gtol), and 1.3 to 1.4 times as long with Newton steps alone.
    eta = offset + matrix.matvec(coef)
    gradient, max_norm = matrix.rmatvec(objective.compute_row_gradients(eta)), _MAX_STEP_NORM
    while True:
        step = -inverse_hessian @ gradient
        eta_step = matrix.matvec(step)
        step_norm = np.abs(eta_step).max()
        if not step_norm < max_norm:
            return coef
        coef, eta, max_norm = coef + step, eta + eta_step, step_norm / 2
        if step_norm <= STEP_TOLERANCE:
            return coef
        gradient_change = matrix.rmatvec(objective.compute_row_gradients(eta)) - gradient
        if not (curvature := step @ gradient_change) > 0:
            return coef
        projection = np.eye(len(step)) - np.outer(step, gradient_change) / curvature
        inverse_hessian = (
            projection @ inverse_hessian @ projection.T + np.outer(step, step) / curvature
        )
        gradient = gradient + gradient_change
