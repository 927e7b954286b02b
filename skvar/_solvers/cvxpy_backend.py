"""The documented objectives formulated in cvxpy, independently of the other solvers' matrices."""

import threading
import warnings
from typing import Any

import cvxpy as cp
import numpy as np

from .._utils.arrays import Array
from .problem import SHAPE_CONSTRAINTS, Model, Panel
from .ridge.process_noise import compute_noise_variances

_WARNINGS_LOCK = threading.Lock()


def solve_with_cvxpy(model: Model, panel: Panel, lam: float) -> tuple[Array, Array] | None:
    """Solve for one series with Clarabel. Return θ and β, or None if Clarabel fails."""
    times, mean_weight = panel.grid, panel.weights.mean()
    theta, coef = cp.Variable(times.size), cp.Variable(max(panel.covariates.shape[1], 1))
    fit = theta[panel.grid_indices] + panel.apply_offsets(np.zeros(panel.times.size))
    if panel.covariates.size:
        fit = fit + panel.covariates @ coef
    losses = model.loss.build_cvxpy_expression(cp, fit, panel.targets)
    objective = panel.weights / mean_weight @ losses

    # Time is measured in smoothing bandwidths, so that every derivative is of order one.
    lam, constraints = lam / mean_weight, list[Any]()
    bandwidth = np.clip(lam ** (1 / model.penalty.bandwidth_exponent), 1.0, max(np.ptp(times), 1.0))
    if lam > 0 and times.size > model.order:
        build_penalty = _build_lasso_penalty if model.penalty.has_knots else _build_ridge_penalty
        objective += build_penalty(theta, times, bandwidth, model.order, lam, constraints)
    if model.shape is not None and times.size > SHAPE_CONSTRAINTS[model.shape][0]:
        constraint_order, sign = SHAPE_CONSTRAINTS[model.shape]
        differences = _build_differences(theta, times / bandwidth, constraint_order, constraints)
        constraints.append(sign * differences >= 0)
    if panel.lower_bounds is not None:  # The covariates are centered.
        constraints.append(theta >= panel.lower_bounds[0])

    # The caller verifies the KKT conditions, so cvxpy's accuracy warnings would be misleading.
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
        try:
            cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL, accept_unknown=True)
        except cp.SolverError:
            return None
    if theta.value is None:
        return None
    return np.asarray(theta.value), np.asarray(coef.value if panel.covariates.size else [])


def _build_differences(theta: Any, times: Array, order: int, constraints: list[Any]) -> Any:
    """Build the differences of θ, appending one equality constraint per divided difference."""
    for k in range(1, order):
        derivative = cp.Variable(times.size - k)
        spacings = (times[k:] - times[:-k]) / k
        constraints.append(cp.diff(theta) == cp.multiply(spacings, derivative))
        theta = derivative
    return cp.diff(theta)


def _build_lasso_penalty(
    theta: Any, times: Array, bandwidth: float, order: int, lam: float, constraints: list[Any]
) -> Any:
    """Build λΣ|differences|, in a scaled variable so that λ may be infinite."""
    lam = lam / bandwidth ** (order - 1)
    scale, scaled_differences = max(lam / times.size, 1.0), cp.Variable(times.size - order)
    differences = _build_differences(theta, times / bandwidth, order, constraints)
    constraints.append(differences == scaled_differences / scale)
    return min(lam, times.size) * cp.norm1(scaled_differences)


def _build_ridge_penalty(
    theta: Any, times: Array, bandwidth: float, order: int, lam: float, constraints: list[Any]
) -> Any:
    """Build the sum of the squared process noise of an integrated random walk through θ.

    The state is (level, slope, curvature), and each transition is an equality constraint.
    """
    gaps = np.diff(times)
    state = [theta, *(cp.Variable(times.size) for _ in range(1, order))]
    standardized_noise, h = cp.Variable((order, gaps.size)), gaps / bandwidth
    process_noise = [
        cp.multiply(np.sqrt(variance / lam) * bandwidth**k, standardized_noise[k])
        for k, variance in enumerate(compute_noise_variances(gaps, gaps, order)[:order])
    ]
    transition, noise_loading = [1, h, h**2 / 2], [1, h / 2, h**2 / 6]
    for k in range(order):
        next_state = sum(
            cp.multiply(transition[j - k], state[j][:-1])
            + cp.multiply(noise_loading[j - k], process_noise[j])
            for j in range(k, order)
        )
        constraints.append(state[k][1:] == next_state)
    return cp.sum_squares(standardized_noise)
