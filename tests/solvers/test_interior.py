"""The interior-point method matches references that are formulated independently."""

import itertools
from dataclasses import replace

import cvxpy as cp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, optimize

from skvar._losses import GammaLoss, QuantileLoss, SquaredLoss
from skvar._solvers.interior import central_path
from skvar._solvers.interior.optimality import (
    compute_difference_violation,
    compute_stationarity_violation,
)
from skvar._solvers.interior.program import ConvexProgram
from skvar._solvers.interior.solve import solve_interior_point
from skvar._solvers.penalties import Lasso, Ridge
from skvar._solvers.problem import KKT_TOLERANCE, Model, Panel
from tests.references import build_ridge_matrix

LOSSES = [SquaredLoss(), GammaLoss()]
PENALTIES = [Lasso, Ridge]
ORDERS = [1, 2, 3]
SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}
MODELS = [
    Model(loss, penalty(order), shape)
    for loss, penalty, order, shape in itertools.product(LOSSES, PENALTIES, ORDERS, [None, *SHAPES])
]


def format_model_id(model):
    return f"{model.loss}-{model.penalty}-{model.shape}"


def make_panel(targets, times=None):
    """Return a single series with unit weights."""
    n_times = len(targets)
    times = np.arange(n_times, dtype=float) if times is None else times
    return Panel.from_series(times, np.ones(n_times), np.array(targets, dtype=float))


def simulate_panel(model, times, n_covariates=0, max_log10_weight=0.0, seed=0):
    """Return a noisy series whose covariates are orthogonal to the unpenalized polynomials."""
    rng, n_observations = np.random.default_rng(seed), times.size
    position = np.linspace(0, 1, n_observations)
    signal, noise = np.sin(7 * position) + position, rng.normal(size=n_observations)
    weights = 10 ** rng.uniform(-max_log10_weight, max_log10_weight, n_observations)
    if model.loss.is_scale_likelihood:
        targets = np.exp(2 * signal) * noise**2
    else:
        targets = signal + 0.3 * noise
        targets -= np.average(targets, weights=weights)
    polynomials = np.vander(times / (times[-1] or 1), model.order)
    columns = np.hstack([polynomials, rng.normal(size=(n_observations, n_covariates))])
    sqrt_weights = np.sqrt(weights)[:, np.newaxis]
    covariates = np.linalg.qr(sqrt_weights * columns)[0][:, model.order :] / sqrt_weights
    return Panel.from_series(times, weights, targets, covariates, (np.diff(times) == 0).any())


def build_difference_matrix(grid, order):
    """Return the dense matrix from θ to its differences, shape (n_times − order, n_times)."""
    matrix = np.diff(np.eye(grid.size), axis=0)
    for lag in range(1, order):
        matrix = np.diff(lag * matrix / (grid[lag:] - grid[:-lag])[:, np.newaxis], axis=0)
    return matrix


def solve_and_check(model, panel, lam):
    """Return the solution, after asserting that it is certified and satisfies the shape."""
    solution = solve_interior_point(model, panel, lam)
    assert solution.violation[0] <= KKT_TOLERANCE
    if model.shape and panel.grid.size > SHAPES[model.shape][0]:
        shape_order, sign = SHAPES[model.shape]
        matrix, levels = build_difference_matrix(panel.grid, shape_order), solution.levels
        scale = np.abs(levels).max() + np.abs(model.loss.apply_link(panel.targets)).max()
        assert np.all(sign * matrix @ levels >= -1e-14 * scale * np.abs(matrix).sum(axis=1))
    return solution


@pytest.mark.parametrize("model", MODELS, ids=format_model_id)
def test_solution_matches_dense_cvxpy_formulation(model):
    """The problem has gaps, ties, weights and covariates. Ridge has a free value at each gap."""
    times = np.sort(np.random.default_rng(1).integers(0, 30, 40)).astype(float)
    panel, lam = simulate_panel(model, times, n_covariates=2, max_log10_weight=0.5), 1.5
    is_ridge, targets = not model.penalty.has_knots, panel.targets
    grid = np.arange(times[0], times[-1] + 1) if is_ridge else panel.grid
    curve, coef = cp.Variable(grid.size), cp.Variable(2)
    levels = curve[grid.searchsorted(panel.grid)]
    differences = build_difference_matrix(grid, model.order) @ curve
    fit = levels[panel.grid_indices] + panel.covariates @ coef
    if model.loss.is_scale_likelihood:
        losses = fit + cp.exp(np.log(targets) - 2 * fit) / 2
    else:
        losses = cp.square(fit - targets)
    penalty = lam * (cp.sum_squares(differences) if is_ridge else cp.norm1(differences))
    constraints = []
    if model.shape:
        shape_order, sign = SHAPES[model.shape]
        constraints = [sign * build_difference_matrix(panel.grid, shape_order) @ levels >= 0]
    problem = cp.Problem(cp.Minimize(panel.weights @ losses + penalty), constraints)
    problem.solve(solver=cp.CLARABEL)

    solution = solve_and_check(model, panel, lam)
    assert solution.solver == "interior_point"
    assert solution.states.shape == (model.order if is_ridge else 1, panel.grid.size)
    assert (solution.edf is None) == (model.shape is None)
    assert_allclose(solution.levels, levels.value, atol=1e-3)
    assert_allclose(solution.coef, coef.value, atol=5e-3)
    fitted_values = solution.levels[panel.grid_indices] + panel.covariates @ solution.coef
    objective = (
        panel.weights @ model.loss.compute_value(fitted_values, targets) + solution.penalty[0]
    )
    assert_allclose(objective, problem.value, rtol=1e-6)


@pytest.mark.parametrize("order", ORDERS)
def test_lasso_differences_match_levels_and_satisfy_kkt_conditions(order):
    model = Model(SquaredLoss(), Lasso(order))
    panel = simulate_panel(model, np.cumsum(np.random.default_rng(2).uniform(0.2, 2, 80)))
    solution = solve_and_check(model, panel, 5.0)
    levels, padded_differences = solution.levels, solution.differences
    matrix = build_difference_matrix(panel.grid, order)
    differences = padded_differences[(order + 1) // 2 :][: len(matrix)]
    assert np.count_nonzero(padded_differences) == np.count_nonzero(differences)
    assert_allclose(differences, matrix @ levels, atol=1e-12)
    dual = np.linalg.lstsq(matrix.T, 2 * (panel.targets - levels))[0] / 5.0
    assert np.abs(dual).max() < 1 + 1e-8
    assert_array_equal(np.sign(differences), np.sign(dual) * (np.abs(dual) > 1 - 1e-8))


@pytest.mark.parametrize("lam", [1e2, 1e5])
def test_long_lasso_matches_hinge_regression_on_its_knots(lam):
    model = Model(SquaredLoss(), Lasso(2))
    panel = simulate_panel(model, np.arange(5000.0))
    solution = solve_and_check(model, panel, lam)
    levels, slope_changes = solution.levels, solution.differences
    times, knots = panel.times, np.flatnonzero(slope_changes)
    hinges = np.maximum(times[:, np.newaxis] - times[knots], 0)
    basis, r_factor = np.linalg.qr(np.column_stack([np.ones(times.size), times, hinges]))
    shrinkage = np.linalg.solve(r_factor.T, np.r_[0, 0, lam * np.sign(slope_changes[knots]) / 2])
    assert_allclose(levels, basis @ (basis.T @ panel.targets - shrinkage), atol=1e-9)
    assert np.abs(2 * (panel.targets - levels).cumsum().cumsum()).max() <= lam * (1 + 1e-6)


@pytest.mark.parametrize("lam", [1e-6, 1.0, 1e9, 1e18])
@pytest.mark.parametrize("order", ORDERS)
def test_ridge_matches_mpmath(order, lam):
    model = Model(SquaredLoss(), Ridge(order))
    panel = simulate_panel(model, np.arange(20.0))
    with mpmath.workdps(50):
        matrix = mpmath.matrix(build_difference_matrix(panel.grid, order))
        normal_matrix = mpmath.eye(20) + lam * matrix.T * matrix
        expected = [float(value) for value in mpmath.lu_solve(normal_matrix, panel.targets)]
    assert_allclose(solve_and_check(model, panel, lam).levels, expected, atol=1e-12)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_unpenalized_increasing_fit_matches_isotonic_regression(loss, penalty):
    model = Model(loss, penalty(2), "increasing")
    panel = simulate_panel(model, np.arange(300.0), max_log10_weight=1)
    isotonic = optimize.isotonic_regression(panel.targets, weights=panel.weights)
    solution = solve_and_check(model, panel, 0.0)
    assert_allclose(solution.levels, loss.apply_link(isotonic.x), atol=1e-10)
    assert_allclose(solution.edf, isotonic.blocks.size - 1)
    if penalty is Lasso:
        assert_array_equal(solution.differences[1:-1] != 0, np.diff(isotonic.x, 2) != 0)


@pytest.mark.parametrize("lam", [0.0, 3.0, np.inf])
@pytest.mark.parametrize("order", [2, 3])
def test_ridge_states_equal_polynomial_derivatives(order, lam):
    times = np.cumsum(np.random.default_rng(3).uniform(0.2, 3, 15))
    polynomial = np.polynomial.Polynomial([-3, 0.5, -0.02][:order])
    panel = make_panel(polynomial(times), times)
    solution = solve_and_check(Model(SquaredLoss(), Ridge(order)), panel, lam)
    assert_allclose(solution.states, [polynomial.deriv(k)(times) for k in range(order)])


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("order", ORDERS)
def test_infinite_lam_matches_polynomial_regression(order, penalty):
    model = Model(SquaredLoss(), penalty(order))
    panel = simulate_panel(model, np.arange(500.0))
    solution = solve_and_check(model, panel, np.inf)
    polynomial = np.polynomial.Polynomial.fit(panel.times, panel.targets, order - 1)
    assert_allclose(solution.levels, polynomial(panel.times), atol=1e-11)
    assert solution.penalty[0] == 0


@pytest.mark.parametrize("lam", [0.0, 1e-3, 1e3, np.inf])
@pytest.mark.parametrize("order", ORDERS)
def test_polynomial_data_have_no_knots(order, lam):
    model = Model(SquaredLoss(), Lasso(order), "increasing")
    targets = np.linspace(0, 1, 60) ** (order - 1)
    solution = solve_and_check(model, make_panel(targets), lam)
    assert_allclose(solution.levels, targets, atol=1e-8)
    assert not solution.differences.any()


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("shape", ["increasing", "concave"])
@pytest.mark.parametrize("density", [1.0, 0.3])
def test_edf_equals_hat_matrix_trace_on_active_set(density, shape, order, penalty):
    model, lam = Model(SquaredLoss(), penalty(order), shape), 0.7
    times = np.cumsum(np.random.default_rng(4).geometric(density, 60)) - 1.0
    panel = simulate_panel(model, times, max_log10_weight=0.5)
    solution = solve_and_check(model, panel, lam)
    constraints = build_difference_matrix(panel.grid, SHAPES[shape][0])
    if penalty is Lasso:
        constraints = np.vstack([constraints, build_difference_matrix(panel.grid, order)])
    basis = linalg.null_space(constraints[np.abs(constraints @ solution.levels) < 1e-11])
    gram = basis.T * panel.weights @ basis
    penalty_matrix = lam * (penalty is Ridge) * basis.T @ build_ridge_matrix(times, order) @ basis
    assert_allclose(solution.edf, np.trace(np.linalg.solve(gram + penalty_matrix, gram)))


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_solution_is_scale_equivariant(loss, penalty, scale):
    model = Model(loss, penalty(2), "convex")
    panel = simulate_panel(model, np.arange(50.0))
    expected = solve_and_check(model, panel, 4.0).levels
    if loss.is_scale_likelihood:
        scaled = solve_and_check(model, replace(panel, targets=panel.targets * scale**2), 4.0)
        assert_allclose(scaled.levels - np.log(scale), expected, atol=1e-10)
    else:
        lam = 4.0 * scale if penalty is Lasso else 4.0
        scaled = solve_and_check(model, replace(panel, targets=panel.targets * scale), lam)
        assert_allclose(scaled.levels / scale, expected, atol=1e-10)


@pytest.mark.parametrize("model", MODELS[1::2], ids=format_model_id)
def test_ill_conditioned_problems_are_certified(model):
    gaps = np.ones(40)
    gaps[[7, 25]] = 1e-9, 1e9
    panel = simulate_panel(model, gaps.cumsum(), n_covariates=1, max_log10_weight=3)
    if model.loss.is_scale_likelihood:
        panel.targets[[3, 12]] *= 1e-14, 1e8
    for lam in (1e-6, 10.0, 1e18):
        solve_and_check(model, panel, lam)
    saturated = simulate_panel(model, np.arange(12.0), n_covariates=12 - model.order)
    solve_and_check(model, saturated, 0.1)


@pytest.mark.parametrize("model", MODELS[::2], ids=format_model_id)
def test_constant_data_are_reproduced_down_to_minimum_length(model):
    for n_times in (model.order, 9):
        target = 4.0 if model.loss.is_scale_likelihood else 0.0
        solution = solve_and_check(model, make_panel(np.full(n_times, target)), 1.0)
        assert_allclose(solution.levels, model.loss.apply_link(target), atol=1e-8)


@pytest.mark.parametrize("quantile", [0.5, 0.9])
@pytest.mark.parametrize("shape", [None, "decreasing", "convex"])
@pytest.mark.parametrize("order", ORDERS)
def test_quantile_lasso_matches_simplex_method(order, shape, quantile):
    model, lam = Model(QuantileLoss(quantile), Lasso(order), shape), 1.5
    times = np.sort(np.random.default_rng(1).integers(0, 90, 120)).astype(float)
    panel = simulate_panel(model, times, n_covariates=2, max_log10_weight=0.5)
    solution, n_times = solve_and_check(model, panel, lam), panel.grid.size
    levels, coef = cp.Variable(n_times), cp.Variable(2)
    residuals = panel.targets - levels[panel.grid_indices] - panel.covariates @ coef
    matrix = build_difference_matrix(panel.grid, order)
    losses, abs_differences = cp.Variable(120), cp.Variable(n_times - order)
    shape_order, sign = SHAPES.get(shape, (1, 0))
    constraints = [
        losses >= quantile * residuals,
        losses >= (quantile - 1) * residuals,
        abs_differences >= matrix @ levels,
        abs_differences >= -matrix @ levels,
        sign * build_difference_matrix(panel.grid, shape_order) @ levels >= 0,
    ]
    objective = cp.Minimize(panel.weights @ losses + lam * cp.sum(abs_differences))
    expected = cp.Problem(objective, constraints).solve(cp.SCIPY)
    fit = solution.levels[panel.grid_indices] + panel.covariates @ solution.coef
    penalty = lam * np.abs(matrix @ solution.levels).sum()
    actual = panel.weights @ model.loss.compute_value(fit, panel.targets) + penalty
    assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize("quantile", [0.1, 0.5])
def test_long_quantile_fit_has_nominal_coverage_and_sparse_knots(quantile):
    model = Model(QuantileLoss(quantile), Lasso(2))
    panel = simulate_panel(model, np.arange(20_000.0))
    solution = solve_and_check(model, panel, 1e5)
    residuals = panel.targets - solution.levels
    assert np.sum(residuals < -1e-9) <= quantile * 20_000 <= np.sum(residuals < 1e-9)
    assert 10 < np.sum(np.abs(residuals) < 1e-9) <= np.count_nonzero(solution.differences) + 2 < 40


def test_constant_segments_have_zero_slope_and_no_knots():
    model = Model(SquaredLoss(), Lasso(2), "increasing")
    solution = solve_interior_point(model, simulate_panel(model, np.arange(20_000.0)), 1e3)
    slopes = np.diff(solution.levels)
    assert solution.violation[0] <= KKT_TOLERANCE
    assert slopes.min() == 0
    assert_array_equal(solution.differences[1:-1] != 0, np.abs(np.diff(slopes)) > 1e-12)


@pytest.mark.parametrize("model", MODELS[::7], ids=format_model_id)
def test_kkt_check_rejects_perturbed_solutions(model):
    panel = simulate_panel(model, np.arange(200.0))

    def solve_program():
        program = ConvexProgram(model, panel, 2.0)
        return program, central_path.follow_central_path(program).rows

    program, rows = solve_program()
    assert compute_stationarity_violation(program) <= KKT_TOLERANCE
    assert compute_difference_violation(program, rows) <= KKT_TOLERANCE
    rows[0][100] += 1e-6
    assert compute_difference_violation(program, rows) > KKT_TOLERANCE
    for perturbed_index in (slice(200), 100):
        program = solve_program()[0]
        program.values[0, perturbed_index] += 1e-5
        assert compute_stationarity_violation(program) > KKT_TOLERANCE


def test_iteration_limit_returns_finite_uncertified_solution(monkeypatch):
    monkeypatch.setattr(central_path, "MAX_ITER", 1)
    model = Model(SquaredLoss(), Lasso(2))
    solution = solve_interior_point(model, simulate_panel(model, np.arange(100.0)), 5.0)
    assert solution.violation[0] > KKT_TOLERANCE
    assert np.isfinite(solution.states).all()
