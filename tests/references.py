"""Slow reference implementations, in cvxpy, dense linear algebra and extended precision."""

from decimal import Decimal, localcontext
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
from scipy.special import entr, logit, xlogy

LINKS = {"poisson": np.log, "binomial": logit} | dict.fromkeys(
    ["squared_error", "huber", "quantile"], np.asarray
)


def build_loss_expression(model, fit, y):
    """Build the cvxpy loss that the parameters of `model` specify. For a variance, y is squared."""
    match model.loss:
        case "squared_error":
            return cp.square(y - fit)
        case "huber":
            return cp.huber(y - fit, model.delta)
        case "quantile":
            return cp.abs(y - fit) / 2 + (model.quantile - 0.5) * (y - fit)
        case "poisson":
            return 2 * (cp.exp(fit) - cp.multiply(y, fit) + xlogy(y, y) - y)
        case "binomial":
            return 2 * (cp.logistic(fit) - cp.multiply(y, fit) - entr(y) - entr(1 - y))
        case "gaussian":
            return fit + cp.exp(np.log(y) - 2 * fit) / 2
        case "student_t":
            return fit + (model.df + 1) / 2 * cp.logistic(np.log(y / (model.df - 2)) - 2 * fit)


def build_difference_matrix(times, order):
    """Build the scaled divided differences D of the lasso penalty ‖Dθ‖₁, shape (n − order, n)."""
    matrix = np.diff(np.eye(len(times)), axis=0)
    for k in range(1, order):
        matrix = np.diff(k * matrix / (times[k:] - times[:-k])[:, None], axis=0)
    return matrix


def build_ridge_matrix(times, order):
    """Build K of the penalty θᵀKθ, from the generalized covariance of an integrated random walk.

    It is exact for integer times, and for order 2 at any times.
    """
    operator = build_difference_matrix(times, order)
    if order == 2:
        gaps = np.diff(times)
        off_diagonal = np.maximum(gaps - 1 / gaps, 0) / 6
        diagonal_terms = gaps / 2 - off_diagonal
        gram = np.diag(diagonal_terms[:-1] + diagonal_terms[1:])
        gram += np.diag(off_diagonal[1:-1], 1) + np.diag(off_diagonal[1:-1], -1)
    else:
        lag = np.abs(times[:, None] - times)
        covariance = -lag / 2 if order == 1 else -lag * (lag**2 - 1) * (lag**2 - 4) / 240
        gram = operator @ covariance @ operator.T
    return operator.T @ np.linalg.solve(gram, operator)


def solve_cvxpy_reference(
    times,
    target,
    lam,
    penalty="lasso",
    order=2,
    weights=1.0,
    covariates=None,
    gamma=False,
    shape=None,
    loss=None,
):
    """Solve the documented objective with cvxpy. Return θ at each row, β and the optimal value.

    `loss` is an estimator whose loss is used. If it is None, the loss is the gamma likelihood if
    `gamma`, and otherwise the squared error.
    """
    grid, grid_indices = np.unique(times, return_inverse=True)
    covariates = np.zeros((len(times), 1)) if covariates is None else covariates
    theta, beta = cp.Variable(len(grid)), cp.Variable(covariates.shape[1])
    model = loss or SimpleNamespace(loss="gaussian" if gamma else "squared_error")
    losses = build_loss_expression(model, theta[grid_indices] + covariates @ beta, target)
    if penalty == "lasso":
        roughness = cp.norm1(build_difference_matrix(grid, order) @ theta)
    else:
        eigenvalues, eigenvectors = np.linalg.eigh(build_ridge_matrix(grid, order))
        square_root = eigenvectors[:, order:] * np.sqrt(eigenvalues[order:])
        roughness = cp.sum_squares(square_root.T @ theta)
    constraints = []
    if shape is not None:
        sign = 1 if shape in ("increasing", "convex") else -1
        constraint_order = 1 if shape in ("increasing", "decreasing") else 2
        constraints = [sign * build_difference_matrix(grid, constraint_order) @ theta >= 0]
    objective = cp.sum(cp.multiply(weights, losses)) + lam * roughness
    problem = cp.Problem(cp.Minimize(objective), constraints)
    problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return theta.value[grid_indices], beta.value, problem.value


def solve_whittaker_reference(y, lam, order=2, weights=None):
    """Solve the Whittaker smoother's normal equations by banded elimination with 80 digits."""
    n, stencil = len(y), np.diff(np.eye(order + 1, dtype=int), order)[:, 0].tolist()
    weights = np.ones(n) if weights is None else weights
    with localcontext(prec=80):
        rows = [{i: Decimal(float(weights[i]))} for i in range(n)]
        rhs = [rows[i][i] * Decimal(float(y[i])) for i in range(n)]
        for start in range(n - order):
            for i, left in enumerate(stencil, start):
                for j, right in enumerate(stencil, start):
                    rows[i][j] = rows[i].get(j, 0) + Decimal(float(lam)) * left * right
        upper_bands = [range(i + 1, min(i + order + 1, n)) for i in range(n)]
        for i in range(n):
            for j in upper_bands[i]:
                multiplier = rows[j][i] / rows[i][i]
                rhs[j] -= multiplier * rhs[i]
                for k in upper_bands[i]:
                    rows[j][k] -= multiplier * rows[i][k]
        for i in reversed(range(n)):
            rhs[i] = (rhs[i] - sum(rows[i][k] * rhs[k] for k in upper_bands[i])) / rows[i][i]
        return np.array(rhs, dtype=float)


def compute_kkt_violation(gradient, knots, slope_changes, lam):
    """Compute the KKT violation of a second-order lasso on evenly spaced times, relative to λ."""
    dual = np.append(0, -np.cumsum(np.cumsum(gradient.astype(np.longdouble))))
    knot_violation = np.abs(dual[knots.astype(int)] - lam * np.sign(slope_changes)).max(initial=0)
    return float(max(np.abs(dual).max() - lam, knot_violation, *np.abs(dual[-2:])) / lam)
