"""The feasibility check and the degrees of freedom of a trend with a lower bound."""

import numpy as np

from .._utils.arrays import Array
from .linearization import linearize_loss
from .prediction import compute_linear_predictor
from .problem import KKT_TOLERANCE, Model, Panel, Solution
from .ridge.active_set import build_fixing_weights
from .ridge.variances import compute_ridge_variances

FEASIBILITY_TOLERANCE = KKT_TOLERANCE / 1000
"""A violation of the bound up to this fraction of the mean absolute target is rounding error."""
ACTIVE_TOLERANCE = 1e-14
"""θ is at its bound if the distance is at most this fraction of the largest magnitude of θ."""


def find_infeasible_series(panel: Panel, solution: Solution) -> Array:
    """Return the indices of the series that violate their bound. Clip rounding errors in place."""
    assert panel.lower_bounds is not None
    bounds, series = panel.lower_bounds, panel.grid_series
    if panel.covariates.size:
        bounds = bounds - np.average(panel.covariates, 0, panel.weights) @ solution.coef
    deficits = bounds - series.reduce(np.minimum, solution.levels)
    if not (deficits > 0).any():
        return np.empty(0, np.int64)
    deficits /= panel.series.mean(np.abs(panel.targets)) + 1e-150
    is_infeasible = deficits > FEASIBILITY_TOLERANCE
    for index in np.flatnonzero((deficits > 0) & ~is_infeasible).tolist():
        levels = solution.levels[series[index]]
        np.maximum(levels, bounds[index], out=levels)
        solution.violation[index] = max(solution.violation[index], deficits[index])
    return np.flatnonzero(is_infeasible)


def compute_bounded_edf(model: Model, panel: Panel, lam: float, solution: Solution) -> float:
    """Compute the trace of one series' smoother matrix, with θ fixed where it is at the bound.

    The covariates must be centered, and a lasso must have order 1 or 2.
    """
    if model.penalty.has_knots:
        return count_free_parameters(model.order, panel, solution)
    working_panel = linearize_loss(model.loss, panel, compute_linear_predictor(panel, solution))
    grid, weights = panel.grid, panel.pool_ties(working_panel.targets, working_panel.weights)[1]
    is_fixed = _detect_active_bounds(panel, solution)
    fixing_weights = build_fixing_weights(weights, is_fixed)
    variances = compute_ridge_variances(model.order, grid, grid[:0], fixing_weights, lam / 2, 0)
    return float(weights @ np.where(is_fixed, 0.0, variances))


def count_free_parameters(order: int, panel: Panel, solution: Solution) -> int:
    """Count the segments (order 1) or the knots and ends (order 2) that are above the bound."""
    is_parameter = solution.differences != 0
    is_parameter[0] = True
    is_parameter[-1] |= order == 2
    return int(np.count_nonzero(is_parameter & ~_detect_active_bounds(panel, solution)))


def _detect_active_bounds(panel: Panel, solution: Solution) -> Array:
    """Return a mask of the times at which θ equals the bound, up to rounding error."""
    assert panel.lower_bounds is not None
    tolerance = ACTIVE_TOLERANCE * np.abs(solution.levels).max()
    return solution.levels <= panel.lower_bounds[0] + tolerance
