"""The compiled lasso solvers match the interior-point method, with which they share no code."""

import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression

from skvar import TrendFilterLogVariance, TrendFilterMean
from skvar._losses import PoissonLoss, SquaredLoss
from skvar._solvers.interior.solve import solve_interior_point
from skvar._solvers.lasso import panel as lasso_panel
from skvar._solvers.lasso.active_set import MAX_UNWINDOWED_KNOTS
from skvar._solvers.penalties import Lasso
from skvar._solvers.problem import KKT_TOLERANCE, SHAPE_CONSTRAINTS, Model, Panel
from skvar._solvers.solve import solve, solve_path
from skvar._utils.arrays import Segments

MODELS = [Model(SquaredLoss(), Lasso(order)) for order in (1, 2)]
MODELS += [
    Model(SquaredLoss(), Lasso(order), shape) for shape, (order, _) in SHAPE_CONSTRAINTS.items()
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(MODELS),
    st.integers(3, 400),
    st.floats(-3, 4),
    st.sampled_from([0, 3]),
    st.integers(0, 1000),
)
def test_compiled_lasso_matches_interior_point(model, n_times, log_lam, max_log10_weight, seed):
    rng = np.random.default_rng(seed)
    times = rng.exponential(size=n_times).cumsum()
    weights = 10 ** rng.uniform(-max_log10_weight, max_log10_weight, n_times)
    panel = Panel.from_series(times, weights, np.sin(times / 30) + 0.3 * rng.normal(size=n_times))
    solution = solve(model, panel, np.array([10**log_lam]))
    expected = solve_interior_point(model, panel, 10**log_lam)
    assert solution.solver == "compiled"
    assert solution.violation[0] <= KKT_TOLERANCE
    assert_allclose(solution.levels, expected.levels, atol=1e-8)
    assert_allclose(solution.penalty, expected.penalty, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(("lam", "max_log10_weight"), [(0.0, 15), (1e-5, 7), (1.0, 7)])
def test_taut_string_is_certified_for_extreme_weight_ratios(lam, max_log10_weight):
    rng = np.random.default_rng(0)
    weights = 10 ** rng.uniform(-max_log10_weight, max_log10_weight, 500)
    panel = Panel.from_series(np.arange(500.0), weights, rng.normal(size=500))
    solution = solve(Model(SquaredLoss(), Lasso(1)), panel, np.array([lam]))
    assert solution.solver == "compiled"
    assert solution.violation[0] <= KKT_TOLERANCE


@pytest.mark.parametrize("options", [{}, {"order": 3}, {"penalty": "ridge"}])
def test_unpenalized_monotone_fit_matches_isotonic_regression(options):
    y = np.linspace(3, 1, 2000) * np.random.default_rng(0).normal(size=2000)
    isotonic = isotonic_regression(y**2, increasing=False)
    model = TrendFilterLogVariance(0, shape="decreasing", **options).fit(y)
    assert model.solver_ == "compiled"
    assert_allclose(model.variance_, isotonic.x, rtol=1e-8)
    assert model.edf_ == isotonic.blocks.size - 1


def test_unpenalized_convex_fit_is_independent_of_order():
    y = np.linspace(-2, 2, 300) ** 2 + np.random.default_rng(0).normal(size=300)
    expected = TrendFilterMean(0, shape="convex", solver="cvxpy").fit(y)
    for order in (1, 3):
        model = TrendFilterMean(0, order=order, shape="convex").fit(y)
        assert_allclose(model.trend_, expected.trend_, atol=1e-9)
        assert model.edf_ == expected.edf_


def test_warm_starts_match_cold_starts_on_noise_free_data():
    """Nearly every time is a knot, so knots are dropped in bulk and then restored."""
    panel = Panel.from_series(np.arange(5000.0), np.ones(5000), np.sin(np.linspace(0, 20, 5000)))
    model, lams = Model(SquaredLoss(), Lasso(2)), np.geomspace(1e4, 1e-3, 8)[:, None]
    for lam, solution in zip(lams, solve_path(model, panel, lams), strict=True):
        assert solution.solver == "compiled"
        assert_allclose(solution.levels, solve(model, panel, lam).levels, atol=1e-9)


@pytest.mark.parametrize("shape", [None, "convex"])
def test_windowed_active_set_matches_interior_point(shape):
    rng = np.random.default_rng(5)
    times, weights = rng.uniform(0.1, 2, 5000).cumsum(), 10 ** rng.uniform(-1, 1, 5000)
    panel = Panel.from_series(times, weights, (times / 100) ** 2 + 0.01 * rng.normal(size=5000))
    model = Model(SquaredLoss(), Lasso(2), shape)
    solution = solve(model, panel, np.array([0.02]))
    assert solution.solver == "compiled"
    assert np.count_nonzero(solution.differences) > 2 * MAX_UNWINDOWED_KNOTS
    assert_allclose(solution.levels, solve_interior_point(model, panel, 0.02).levels, atol=1e-7)


def test_keyboard_interrupt_cancels_worker_thread(monkeypatch):
    y, original_kernel, states_unchanged = np.sin(np.arange(500.0)), lasso_panel._solve_panel, []
    expected = TrendFilterMean(1).fit(y).trend_
    monkeypatch.setattr(lasso_panel, "MAX_UNINTERRUPTIBLE_POINTS", 0)
    assert_allclose(TrendFilterMean(1).fit(y).trend_, expected)

    def solve_after_interrupt(order, workspace, interrupted, *arguments):
        for _ in range(500):
            time.sleep(0 if interrupted[0] else 0.01)
        (states := arguments[-3]).fill(7.0)
        original_kernel(order, workspace, interrupted, *arguments)
        states_unchanged.append((states == 7).all())

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(lasso_panel, "_solve_panel", solve_after_interrupt)
    monkeypatch.setattr(lasso_panel, "wait", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        TrendFilterMean(1).fit(y)
    assert states_unchanged == [True]


@pytest.mark.parametrize("zero_slice", [slice(2000, None), slice(1000, 2000)])
def test_poisson_fit_with_run_of_zeros_converges_in_15_iterations(zero_slice):
    y = np.random.default_rng(6).poisson(8, 3000)
    y[zero_slice] = 0
    model = TrendFilterMean(100, loss="poisson").fit(y)
    loss = PoissonLoss()
    targets = loss.standardize_targets(1.0 * y, Segments.from_sizes([3000])).targets
    panel = Panel.from_series(np.arange(3000.0), np.ones(3000), targets)
    expected = solve_interior_point(Model(loss, Lasso(2)), panel, 100.0)
    assert model.solver_ == "compiled"
    assert model.n_iter_ <= 15
    assert_allclose(model.trend_, np.exp(expected.levels), atol=1e-6)
