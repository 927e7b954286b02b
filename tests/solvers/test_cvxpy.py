"""The cvxpy backend matches the native solvers, and `solver_` reports any fallback."""

import itertools
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skvar import TrendFilterMean
from skvar._losses import (
    BinomialLoss,
    GammaLoss,
    HuberLoss,
    PoissonLoss,
    QuantileLoss,
    SquaredLoss,
    StudentLoss,
)
from skvar._solvers.cvxpy_backend import solve_with_cvxpy
from skvar._solvers.penalties import Lasso, Ridge
from skvar._solvers.prediction import compute_linear_predictor
from skvar._solvers.problem import KKT_TOLERANCE, SHAPE_CONSTRAINTS, Model, Panel
from skvar._solvers.solve import solve
from skvar.datasets import make_trend

TARGET_SAMPLERS = {
    SquaredLoss(): lambda rng, fit: rng.normal(fit, 0.3),
    HuberLoss(): lambda rng, fit: fit + rng.standard_t(2, fit.size),
    QuantileLoss(0.7): lambda rng, fit: rng.normal(fit, 0.3),
    PoissonLoss(): lambda rng, fit: rng.poisson(np.exp(fit + 3)) / 20,
    BinomialLoss(): lambda rng, fit: rng.beta(5 * np.exp(fit), 5),
    GammaLoss(): lambda rng, fit: rng.normal(0, np.exp(fit)) ** 2,
    StudentLoss(5.0): lambda rng, fit: rng.normal(0, np.exp(fit)) ** 2,
}
MODELS = [
    Model(loss, penalty(order), shape)
    for (loss, penalty, order), shape in zip(
        itertools.product(TARGET_SAMPLERS, [Lasso, Ridge], [1, 2, 3]),
        itertools.cycle([None, *SHAPE_CONSTRAINTS]),
    )
]
Y = make_trend(300, random_state=0).y


@pytest.mark.parametrize("model", MODELS, ids=lambda m: f"{m.loss}-{m.penalty}-{m.shape}")
def test_cvxpy_formulation_matches_native_solver(model):
    """The problem has gaps, tied times, weights, covariates and offsets."""
    rng = np.random.default_rng(model.order)
    times, covariates = np.sort(rng.integers(0, 60, 50)) * 0.7, rng.normal(size=(50, 2))
    targets = TARGET_SAMPLERS[model.loss](rng, np.sin(times / 7) + covariates[:, 0] / 3)
    panel = Panel.from_series(times, rng.uniform(0.3, 3, 50), targets, covariates, has_ties=True)
    panel = replace(panel, offsets=0.2 * np.cos(times))
    native = solve(model, panel, np.array([1.5]))
    assert native.violation[0] <= KKT_TOLERANCE
    levels, coef = solve_with_cvxpy(model, panel, 1.5)
    assert_allclose(levels, native.levels, atol=2e-3)
    assert_allclose(coef, native.coef, atol=2e-3)

    polished = solve(model._replace(solver="cvxpy"), panel, np.array([1.5]))
    assert polished.solver == "cvxpy"
    assert polished.violation[0] <= KKT_TOLERANCE
    assert_allclose(
        compute_linear_predictor(panel, polished),
        compute_linear_predictor(panel, native),
        atol=1e-6,
    )
    assert_allclose(polished.penalty, native.penalty, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("lam", [0, 30, np.inf])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_cvxpy_knots_match_native_solver(order, lam):
    cvxpy_model = TrendFilterMean(lam, order=order, solver="cvxpy").fit(Y)
    native_model = TrendFilterMean(lam, order=order, solver="auto").fit(Y)
    assert cvxpy_model.solver_ == "cvxpy"
    assert cvxpy_model.knots_.tolist() == native_model.knots_.tolist()


@pytest.mark.parametrize("failure", ["solver_error", "iteration_limit", "no_solution"])
def test_cvxpy_failure_falls_back_to_interior_point(failure, monkeypatch):
    original_solve = cp.Problem.solve

    def solve_with_failure(problem, *arguments, **options):
        if failure == "solver_error":
            raise cp.SolverError
        if failure == "iteration_limit":
            original_solve(problem, *arguments, max_iter=1, **options)

    monkeypatch.setattr(cp.Problem, "solve", solve_with_failure)
    model = TrendFilterMean(3, solver="cvxpy").fit(Y)
    assert model.solver_ == "interior_point"
    assert_allclose(model.trend_, TrendFilterMean(3).fit(Y).trend_, atol=1e-8)


@pytest.mark.parametrize("options", [{"order": 3}, {"shape": "increasing"}, {"loss": "quantile"}])
def test_native_solvers_do_not_call_cvxpy(options, monkeypatch):
    monkeypatch.delattr(cp, "Problem")
    assert TrendFilterMean(30, **options).fit(Y).solver_ == "interior_point"
