"""A lower bound on the trend gives the certified minimizer that cvxpy finds independently."""

from dataclasses import replace
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import null_space

from skvar._losses import HuberLoss, QuantileLoss, SquaredLoss
from skvar._solvers.penalties import Lasso, Ridge
from skvar._solvers.posterior import compute_trend_edf
from skvar._solvers.problem import KKT_TOLERANCE, SHAPE_CONSTRAINTS, Model, Panel
from skvar._solvers.ridge import active_set
from skvar._solvers.solve import solve, solve_path
from skvar._utils.arrays import Segments
from tests.references import build_difference_matrix, build_loss_expression, build_ridge_matrix

LOSSES = {"squared_error": SquaredLoss(), "huber": HuberLoss(), "quantile": QuantileLoss(0.3)}
PENALTIES = [penalty(order) for penalty in (Lasso, Ridge) for order in (1, 2, 3)]


def simulate_panel(seed, n_covariates=None):
    """Return a series that is at or below its bound over several intervals."""
    rng = np.random.default_rng(seed)
    n_rows, bound = rng.integers(12, 70), rng.normal()
    gaps = [np.ones(n_rows), rng.geometric(0.6, n_rows), rng.poisson(1.3, n_rows)][rng.integers(3)]
    n_covariates = rng.choice([0, 0, 2]) if n_covariates is None else n_covariates
    covariates = rng.normal(3, 1, (n_rows, n_covariates)) + np.linspace(0, 2, n_rows)[:, None]
    targets = 3 * np.sin(np.linspace(0, rng.uniform(3, 15), n_rows) + rng.uniform(0, 6))
    targets += rng.normal(size=n_rows) + (covariates - 4).sum(axis=1) / 2
    targets = bound + (np.maximum(targets, 0) if rng.random() < 0.5 else targets)
    weights = rng.uniform(0.2, 5, n_rows) if rng.random() < 0.5 else np.ones(n_rows)
    panel = Panel.from_series(gaps.cumsum() * 1.0, weights, targets, covariates, not gaps.all())
    offsets = rng.normal(size=n_rows) if rng.random() < 0.5 else None
    return replace(panel, offsets=offsets, lower_bounds=np.array([bound]))


def build_reference_problem(loss_name, model, panel, lam):
    """Return the documented problem in cvxpy, with its variables θ and β."""
    covariates = panel.covariates if panel.covariates.size else np.zeros((panel.times.size, 1))
    theta, coef = cp.Variable(panel.grid.size), cp.Variable(covariates.shape[1])
    fit = panel.apply_offsets(theta[panel.grid_indices] + covariates @ coef)
    loss = SimpleNamespace(loss=loss_name, delta=1.0, quantile=0.3)
    if model.penalty.has_knots:
        roughness = cp.norm1(build_difference_matrix(panel.grid, model.order) @ theta)
    else:
        eigenvalues, eigenvectors = np.linalg.eigh(build_ridge_matrix(panel.grid, model.order))
        square_root = eigenvectors[:, model.order :] * np.sqrt(eigenvalues[model.order :])
        roughness = cp.sum_squares(square_root.T @ theta)
    means = np.average(covariates, axis=0, weights=panel.weights)
    constraints = [theta + means @ coef >= panel.lower_bounds[0]]
    if model.shape is not None:
        order, sign = SHAPE_CONSTRAINTS[model.shape]
        constraints.append(sign * build_difference_matrix(panel.grid, order) @ theta >= 0)
    objective = panel.weights @ build_loss_expression(loss, fit, panel.targets) + lam * roughness
    return cp.Problem(cp.Minimize(objective), constraints), theta, coef, roughness


def assert_matches_cvxpy(loss_name, model, panel, lam):
    solution = solve(model, panel, np.array([lam]))
    assert solution.max_violation <= KKT_TOLERANCE
    problem, theta, coef, roughness = build_reference_problem(loss_name, model, panel, lam)
    expected = problem.solve(cp.CLARABEL, tol_gap_abs=1e-9, tol_gap_rel=1e-9, tol_feas=1e-9)
    theta.value, coef.value = solution.levels, solution.coef if solution.coef.size else np.zeros(1)
    assert_allclose(problem.objective.value, expected, rtol=1e-6, atol=1e-7)
    assert_allclose(solution.penalty, lam * roughness.value, atol=1e-6 * (1 + expected))
    assert np.max(problem.constraints[0].violation()) <= (1e-12 if solution.coef.size else 0)
    assert np.max(problem.constraints[-1].violation()) <= 1e-8
    return solution


@pytest.mark.parametrize("shape", [None, *SHAPE_CONSTRAINTS])
@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
@pytest.mark.parametrize("loss_name", LOSSES)
def test_bounded_fit_matches_cvxpy(loss_name, penalty, shape):
    rng = np.random.default_rng(list(f"{loss_name}{penalty}{shape}".encode()))
    for seed in rng.integers(10**6, size=3 if shape else 12):
        model, lam = Model(LOSSES[loss_name], penalty, shape), 10 ** rng.uniform(-1.5, 2.5)
        assert_matches_cvxpy(loss_name, model, simulate_panel(seed), lam)


@pytest.mark.parametrize("shape", [None, "decreasing", "convex"])
@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
def test_bound_holds_without_penalty(penalty, shape):
    model, panel = Model(SquaredLoss(), penalty, shape), simulate_panel(5, n_covariates=0)
    assert_matches_cvxpy("squared_error", model, panel, 0.0)


@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
@pytest.mark.parametrize("loss_name", LOSSES)
def test_cvxpy_backend_imposes_bound(loss_name, penalty):
    model = Model(LOSSES[loss_name], penalty, solver="cvxpy")
    assert assert_matches_cvxpy(loss_name, model, simulate_panel(1, 2), 2.0).solver == "cvxpy"


@pytest.mark.parametrize("shape", [None, "increasing", "convex"])
@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
def test_edf_is_trace_on_active_set_and_knots_are_exact(penalty, shape):
    model, lams = Model(SquaredLoss(), penalty, shape), np.array([1.5])
    for seed in range(10):
        panel = simulate_panel(seed, n_covariates=0)
        panel = replace(panel, lower_bounds=panel.lower_bounds + 0.5)
        solution, grid = solve(model, panel, lams), panel.grid
        operators = [build_difference_matrix(grid, penalty.order)] * penalty.has_knots
        operators += [build_difference_matrix(grid, SHAPE_CONSTRAINTS[shape][0])] if shape else []
        is_zero = [np.abs(operator @ solution.levels) < 1e-9 for operator in operators]
        constraints = [operator[mask] for operator, mask in zip(operators, is_zero, strict=True)]
        constraints.append(np.eye(grid.size)[solution.levels == panel.lower_bounds])
        basis = null_space(np.vstack([*constraints, np.zeros(grid.size)]), rcond=1e-10)
        hessian = gram = basis.T * np.bincount(panel.grid_indices, panel.weights) @ basis
        if penalty.has_knots:
            assert np.count_nonzero(solution.differences) == np.count_nonzero(~is_zero[0])
        else:
            hessian = gram + lams[0] * basis.T @ build_ridge_matrix(grid, penalty.order) @ basis
        expected = np.trace(np.linalg.solve(hessian, gram))
        actual = compute_trend_edf(model, panel, lams, solution)
        assert_allclose(actual, expected, atol=1e-4, err_msg=f"{seed=}")


def simulate_outbreaks(n_times, seasonal_amplitude):
    """Return counts with long runs of zeros, and a weekly season in the offsets."""
    rng, times = np.random.default_rng(0), np.arange(float(n_times))
    rates = np.maximum(np.sin(times / 300) + np.sin(times / 77) - 0.3, 0)
    panel = Panel.from_series(times, np.ones(n_times), rng.poisson(20 * rates) / 8 - 1)
    offsets = seasonal_amplitude * np.sin(2 * np.pi * times / 7)
    return replace(panel, offsets=offsets, lower_bounds=np.array([-1.0]))


@pytest.mark.parametrize("seasonal_amplitude", [0.0, 0.3])
@pytest.mark.parametrize("penalty", [Lasso(1), Lasso(2), Ridge(1), Ridge(2)], ids=repr)
def test_long_runs_at_bound_use_compiled_solver(penalty, seasonal_amplitude):
    panel, lams = simulate_outbreaks(20_000, seasonal_amplitude), np.logspace(5, -1, 7)[:, None]
    for solution in solve_path(Model(SquaredLoss(), penalty), panel, lams):
        assert solution.solver == "compiled"
        assert solution.max_violation <= KKT_TOLERANCE
        assert solution.levels.min() >= -1


def test_unconverged_active_set_falls_back_to_interior_point(monkeypatch):
    model, panel = Model(SquaredLoss(), Ridge(2)), simulate_outbreaks(2000, 0.3)
    expected = solve(model, panel, np.array([1e3]))
    monkeypatch.setattr(active_set, "MAX_ITER", 2)
    actual = solve(model, panel, np.array([1e3]))
    assert actual.solver == "interior_point"
    assert_allclose(actual.levels, expected.levels, atol=1e-7)


@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
@pytest.mark.parametrize("lam", [3.0, np.inf])
def test_lower_bound_is_applied_per_series(penalty, lam):
    sizes, bounds = [30, 1, 2, 25, 20, 9], np.array([0, 5, 0.5, -np.inf, -50, 9])
    series, model = Segments.from_sizes(sizes), Model(SquaredLoss(), penalty)
    times = np.concatenate([np.arange(float(size)) for size in sizes])
    targets = np.random.default_rng(0).normal(size=times.size) + times / 10 - 1
    unbounded_panel = Panel(times, np.ones(times.size), targets, series, np.empty((times.size, 0)))
    panel, lams = replace(unbounded_panel, lower_bounds=bounds), np.full(6, lam)
    solution, unbounded = solve(model, panel, lams), solve(model, unbounded_panel, lams)
    edf = compute_trend_edf(model, panel, lams, solution)
    assert solution.max_violation <= KKT_TOLERANCE
    for index in range(6):
        single = solve(model, panel.get_series(index), lams[:1])
        assert_allclose(solution.levels[series[index]], single.levels, atol=1e-9)
        assert_allclose(
            edf[index], compute_trend_edf(model, panel.get_series(index), lams[:1], single)
        )
        assert single.levels.min() >= bounds[index]
    for index in (3, 4):
        assert_array_equal(solution.levels[series[index]], unbounded.levels[series[index]])
    assert_allclose(solution.levels[series[5]], 9)
    assert_allclose(edf[5], 0, atol=1e-9)


@pytest.mark.parametrize("order", [1, 2])
def test_tuning_path_imposes_the_bound_from_its_first_violation(order):
    times = np.arange(60.0)
    targets = np.concatenate([np.sin(times / 5) + 0.6, np.sin(times / 5) + 2])
    panel = Panel.from_series(times, np.ones(60), targets[:60])
    panel = replace(
        panel.take_observations(np.tile(np.arange(60), 2), Segments(np.array([0, 60, 120]))),
        targets=targets,
        lower_bounds=np.zeros(2),
    )
    model, lams, minima = Model(SquaredLoss(), Lasso(order)), np.geomspace([1e4] * 2, 0.01, 6), []
    for lam, solution in zip(
        lams, solve_path(model._replace(polish=False), panel, lams), strict=True
    ):
        assert_allclose(solution.levels, solve(model, panel, lam).levels, atol=1e-9)
        minima.append(solution.levels.min())
    assert minima[0] > 0 == minima[-1]


def test_panel_methods_preserve_bounds():
    times, series = np.tile(np.arange(4.0), 3), Segments.from_sizes([4, 4, 4])
    panel = Panel(times, times + 1, times, series, np.empty((12, 0)), lower_bounds=np.arange(3.0))
    for derived in (
        panel.take_observations(times > 0),
        panel.replace_targets(-times),
        panel.add_offsets(times),
    ):
        assert_array_equal(derived.lower_bounds, [0, 1, 2])
    assert_array_equal(panel.select_series(np.array([0, 2])).lower_bounds, [0, 2])
    windows = panel.get_series(1).take_observations(
        np.array([0, 1, 1, 2]), Segments.from_sizes([2, 2])
    )
    assert_array_equal(windows.lower_bounds, [1, 1])


def test_covariate_collinear_with_time_cannot_offset_the_bound():
    panel, model = simulate_outbreaks(500, 0.3), Model(SquaredLoss(), Lasso(2))
    expected = solve(model, panel, np.array([5.0]))
    actual = solve(model, replace(panel, covariates=panel.times[:, None]), np.array([5.0]))
    assert_array_equal(actual.coef, [0])
    assert_allclose(actual.levels, expected.levels, atol=1e-12)


@pytest.mark.parametrize("loss_name", ["squared_error", "huber"])
@pytest.mark.parametrize("penalty", [Lasso(2), Lasso(3), Ridge(2), Ridge(3)], ids=repr)
def test_infinite_lam_gives_bounded_polynomial(penalty, loss_name):
    rng = np.random.default_rng(0)
    times = rng.exponential(size=600).cumsum()
    targets = np.maximum(rng.normal(size=600) + (times / 100 - 4) ** 2 - 3, 0)
    panel = replace(Panel.from_series(times, np.ones(600), targets), lower_bounds=np.zeros(1))
    solution = solve(Model(LOSSES[loss_name], penalty), panel, np.array([np.inf]))
    polynomial = np.vander(times / 600, penalty.order) @ cp.Variable(penalty.order)
    losses = build_loss_expression(SimpleNamespace(loss=loss_name, delta=1.0), polynomial, targets)
    cp.Problem(cp.Minimize(cp.sum(losses)), [polynomial >= 0]).solve(cp.CLARABEL)
    assert solution.max_violation <= KKT_TOLERANCE
    assert_allclose(solution.levels, polynomial.value, atol=1e-4)
