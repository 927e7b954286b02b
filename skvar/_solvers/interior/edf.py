"""The effective degrees of freedom (edf) of a fit for which the knots or λ do not determine them.

The edf is the trace of the hat matrix with the active constraints fixed. It equals the derivative
of the Hessian's log determinant with respect to the log of a factor on the observation weights.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import zgbtrf

from ..._utils.arrays import Array
from ..differences import compute_spacings
from ..ridge.gram import compute_gram_bands
from .crossover import CrossoverResult
from .newton_system import NewtonSystem
from .program import ConvexProgram

ACTIVE_CONSTRAINT_HESSIAN = 1e80
"""This Hessian entry fixes a difference at zero. It exceeds any from the data or a penalty."""
BOUND_WEIGHT_RATIO = 1e20
"""This multiple of the largest weight fixes θ at the lower bound."""
MAX_BANDED_PENALTY_RATIO = 1e10
"""Above this ratio of the ridge Hessian to the weights, a banded factorization loses accuracy. The
fit is then so smooth that lumping the Gram matrix G barely changes the trace."""


def compute_edf(program: ConvexProgram, result: CrossoverResult) -> float | None:
    """Return the edf of θ, or None if the caller can derive it from the knots or λ."""
    model, panel = program.model, program.panel
    loss_term, ridge_term = program.loss_term, program.ridge_term
    if loss_term is None and not model.penalty.has_knots:
        return min(max(result.n_interpolated - result.coef.size, 1), panel.grid.size)
    has_bounded_parabolas = program.has_bound and model.penalty.has_knots and model.order == 3
    if model.shape is None and not has_bounded_parabolas:
        return None
    active = {order: result.rows[order] == 0 for order in program.barriers if order > 0}
    is_flat = result.is_at_bound
    for order in range(1, program.max_order + 1):
        is_flat = is_flat[1:] & is_flat[:-1]
        if order in active:  # A constraint that the bound implies would make the system singular.
            active[order] &= ~is_flat
    active[0] = panel.expand_to_observations(result.is_at_bound)
    if ridge_term is None or loss_term is None:
        return np.round(_compute_riccati_trace(program, program.weights, active))
    fit = program.sign * program.values[0] + program.offsets
    weights = program.weights * loss_term.loss.compute_expected_curvature(fit, program.targets)
    pooled_weights, median_gap = (
        panel.pool_ties(weights, weights)[1],
        np.median(np.diff(panel.grid)),
    )
    ridge_hessian = program.lam / median_gap ** (2 * model.order - 1)
    if ridge_term.is_diagonal or ridge_hessian > MAX_BANDED_PENALTY_RATIO * pooled_weights.mean():
        return _compute_riccati_trace(program, weights, active)
    return _compute_banded_trace(program, pooled_weights, active, result.is_at_bound)


def _compute_riccati_trace(
    program: ConvexProgram, weights: Array, active: dict[int, Array]
) -> float:
    """Differentiate the log determinant by a central difference of the Riccati pivots."""
    panel, ridge_term = program.panel, program.ridge_term
    system = NewtonSystem(replace(panel, covariates=panel.covariates[:, :0]), program.max_order)
    hessian = np.zeros(system.shape)
    for order, is_active in active.items():
        hessian[order, : is_active.size] = ACTIVE_CONSTRAINT_HESSIAN * is_active
    if ridge_term is not None:
        hessian[ridge_term.order, : ridge_term.size] += ridge_term.lumped_hessian
    step, pivots = 1e-4, []
    for factor in np.exp([step, -step]):
        hessian[0] = np.where(active[0], BOUND_WEIGHT_RATIO * weights.max(), factor * weights)
        system.factorize_hessian(hessian)
        pivots.append(system.get_pivots())
    return np.log(pivots[0] / pivots[1]).sum() / (2 * step)


def _compute_banded_trace(
    program: ConvexProgram, weights: Array, active: dict[int, Array], is_at_bound: Array
) -> float:
    """Differentiate the log determinant by a complex step, for ridge on uneven times.

    The KKT matrix is [[W, Dᵀ, Cᵀ], [D, −G/(2λ), 0], [C, 0, 0]], where D computes the penalized
    differences and C holds the active shape constraints. Sorting its rows by time makes it banded.
    """
    grid, order, shape_order = program.panel.grid, program.model.order, program.shape_order
    step, active_indices = 1e-20, np.flatnonzero(active[shape_order])
    bands = compute_gram_bands(grid, order) / (2 * program.lam)
    n_differences = bands.shape[1]
    lower = sparse.dia_array((bands, -np.arange(order)), (n_differences, n_differences))
    gram = lower + sparse.tril(lower, -1).T
    penalized = _build_difference_matrix(grid, order)
    constraints = _build_difference_matrix(grid, shape_order)[active_indices]
    diagonal = np.where(is_at_bound, BOUND_WEIGHT_RATIO * weights.max(), weights * (1 + step * 1j))
    blocks = [
        [sparse.diags_array(diagonal), penalized.T, constraints.T],
        [penalized, -gram, None],
        [constraints, None, None],
    ]
    matrix = sparse.block_array(blocks, format="coo")
    sort_keys = np.r_[
        np.arange(grid.size), np.arange(n_differences) + order / 2, active_indices + shape_order / 2
    ]
    ranks = np.argsort(np.argsort(sort_keys, kind="stable"))
    rows, columns = ranks[matrix.row], ranks[matrix.col]
    bandwidth = np.abs(rows - columns).max()
    packed = np.zeros((3 * bandwidth + 1, sort_keys.size), complex, order="F")
    packed[2 * bandwidth + rows - columns, columns] = matrix.data
    pivots = zgbtrf(packed, bandwidth, bandwidth, overwrite_ab=True)[0][2 * bandwidth]
    return np.sum(pivots.imag / pivots.real) / step


def _build_difference_matrix(times: Array, order: int) -> sparse.csr_array:
    """Return the matrix from θ to its differences, shape (n_times − order, n_times)."""
    matrix = sparse.eye_array(times.size, format="csr")
    for lower_order in range(order):
        if lower_order:
            matrix = sparse.diags_array(1 / compute_spacings(times, lower_order)) @ matrix
        matrix = matrix[1:] - matrix[:-1]
    return matrix
