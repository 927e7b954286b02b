"""Shape constraints and difference orders other than 2."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.isotonic import isotonic_regression

from skvar import SpectralTrendFilter, TrendFilterLogVariance, TrendFilterMean
from skvar.datasets import make_ar_process, make_trend, make_volatility
from tests.references import solve_cvxpy_reference

# The order and the sign of the difference that each shape constrains.
SHAPE_CONSTRAINTS = {
    "increasing": (1, 1),
    "decreasing": (1, -1),
    "convex": (2, 1),
    "concave": (2, -1),
}


@pytest.mark.parametrize("shape", SHAPE_CONSTRAINTS)
@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("is_variance", [False, True])
def test_constrained_fit_is_optimal_and_predict_preserves_shape(shape, penalty, order, is_variance):
    rng = np.random.default_rng(order)
    times = np.sort(rng.choice(80, 50, replace=False)).astype(float)
    covariates = rng.normal(size=(50, 1))
    truth, noise = np.sin(times / 12) + covariates[:, 0] / 2, rng.normal(size=50)
    y = np.exp(truth) * noise if is_variance else truth + 0.3 * noise
    filter_class = TrendFilterLogVariance if is_variance else TrendFilterMean
    model = filter_class(2, penalty=penalty, order=order, shape=shape, time_step=1)
    model.fit(np.column_stack([times, covariates]), y)
    expected_curve, _, expected_objective = solve_cvxpy_reference(
        times, y**2 if is_variance else y, 2, penalty, order, 1.0, covariates, is_variance, shape
    )
    assert_allclose(model.log_scale_ if is_variance else model.trend_, expected_curve, atol=3e-4)
    assert model.objective_ == pytest.approx(expected_objective, rel=1e-6)

    predictions = model.predict(np.column_stack([np.linspace(-20, 100, 777), np.zeros(777)]))
    curve = np.log(predictions) if is_variance else predictions
    difference_order, sign = SHAPE_CONSTRAINTS[shape]
    assert (sign * np.diff(curve, difference_order)).min() > -1e-9


def test_increasing_fit_at_zero_lam_matches_isotonic_regression():
    y = np.arange(60) / 20 + np.random.default_rng(0).normal(size=60)
    model, expected = TrendFilterMean(0, shape="increasing").fit(y), isotonic_regression(y)
    assert_allclose(model.trend_, expected, atol=1e-8)
    assert model.edf_ == pytest.approx(len(np.unique(expected)))


def test_decreasing_spectrum_supports_auto_lam_and_band():
    data = make_ar_process(200, coefficients=[0.7], random_state=0)
    model = SpectralTrendFilter(shape="decreasing").fit(data.y)
    lower, upper = model.confidence_band()
    assert np.diff(model.log_scale_).max() < 1e-10
    assert np.mean((lower < data.spectrum) & (data.spectrum < upper)) > 0.7


def test_first_order_lasso_finds_change_points():
    y = np.repeat([0.0, 2, 1], 50)
    model = TrendFilterMean(1, order=1).fit(np.arange(150)[:, None] * 10, y)
    assert model.knots_.tolist() == [500, 1000]
    assert_allclose(model.slope_changes_, [1.97, -0.97])
    assert_allclose(model.predict([[-5], [499], [500], [9999]]), [0.01, 0.01, 1.98, 1.01])


def test_third_order_lasso_matches_falling_factorial_expansion():
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 30, 60))
    y = np.sin(times / 3) + 0.1 * rng.normal(size=60)
    model = TrendFilterMean(5, order=3).fit(times[:, None], y)
    query_times, knots = np.linspace(-3, 35, 200)[:, None], model.knots_
    previous_times = times[times.searchsorted(knots) - 1]
    basis = (query_times > knots) * (query_times - previous_times) * (query_times - knots) / 2
    quadratic_term = model.predict(query_times) - basis @ model.slope_changes_
    assert 0 < len(knots) == model.edf_ - 3
    assert_allclose(np.diff(quadratic_term, 3), 0, atol=1e-8)


@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
@pytest.mark.parametrize(("order", "kind"), [(1, "steps"), (3, "smooth")])
def test_auto_lam_recovers_curve_at_orders_1_and_3(penalty, order, kind):
    data = make_trend(200, kind=kind, n_knots=2, random_state=0)
    mean_model = TrendFilterMean(penalty=penalty, order=order).fit(data.y)
    assert np.std(mean_model.trend_ - data.trend) < 0.27
    returns = make_volatility(300, kind=kind, n_knots=2, random_state=0)
    variance_model = TrendFilterLogVariance(penalty=penalty, order=order).fit(returns.y)
    assert np.std(variance_model.log_scale_ - returns.log_scale) < 0.25
