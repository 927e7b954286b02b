"""`TrendFilterMean` with the squared loss, compared with independent references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LassoLars, QuantileRegressor
from statsmodels.tsa.filters.hp_filter import hpfilter

from skvar import TrendFilterMean
from skvar.datasets import make_trend
from tests.references import (
    build_ridge_matrix,
    compute_kkt_violation,
    solve_cvxpy_reference,
    solve_whittaker_reference,
)

parametrize_penalty = pytest.mark.parametrize("penalty", ["lasso", "ridge"])
parametrize_order = pytest.mark.parametrize("order", [1, 2, 3])


@pytest.mark.parametrize("lam_fraction", [0.1, 1e-2, 1e-3, 1e-4, 1e-5])
@pytest.mark.parametrize("signal", ["piecewise_linear", "random_walk"])
def test_lasso_satisfies_kkt_conditions_on_long_series(signal, lam_fraction):
    times = np.arange(200_000)
    if signal == "piecewise_linear":
        y = make_trend(times.size, n_knots=12, random_state=3).y
    else:
        y = np.random.default_rng(3).normal(size=times.size).cumsum()
    residuals = y - np.polynomial.Polynomial.fit(times, y, 1)(times)
    lam = lam_fraction * np.abs(np.cumsum(np.cumsum(2 * residuals))).max()
    model = TrendFilterMean(lam).fit(y)
    assert model.solver_ == "compiled"
    assert (
        compute_kkt_violation(2 * (model.trend_ - y), model.knots_, model.slope_changes_, lam)
        < 1e-5
    )
    slope_changes = np.zeros(times.size)
    slope_changes[model.knots_.astype(int)] = model.slope_changes_
    assert_allclose(np.diff(model.trend_, 2), slope_changes[1:-1], atol=1e-12 * y.std())


def test_lasso_matches_lars_on_hinge_basis_in_input_units():
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, 400, 40))
    y = np.abs(times - 150) / 50 + rng.normal(size=40) * 0.2
    hinge_basis, linear_basis = np.maximum(times[:, None] - times[1:-1], 0), np.vander(times, 2)
    projector = np.eye(40) - linear_basis @ np.linalg.pinv(linear_basis)
    lars = LassoLars(3 * 5 / 80, fit_intercept=False).fit(projector @ hinge_basis, projector @ y)
    model = TrendFilterMean(3, time_step=5).fit(times[:, None], y)
    assert_array_equal(model.knots_, times[1:-1][lars.coef_ != 0])
    assert_allclose(model.slope_changes_, lars.coef_[lars.coef_ != 0], rtol=1e-7)
    assert model.edf_ == len(model.knots_) + 2


@parametrize_order
@pytest.mark.parametrize("lam", [1, 1600, 1e8, 1e11, 1e14, 1e16, 1e18])
def test_ridge_matches_80_digit_solve(order, lam):
    y = make_trend(1500, random_state=1).y + np.arange(1500) / 100
    expected = solve_whittaker_reference(y, lam, order)
    model = TrendFilterMean(lam, penalty="ridge", order=order).fit(y)
    assert np.abs(model.trend_ - expected).max() < 1e-10 * y.std()


def test_ridge_matches_80_digit_solve_when_gains_converge_slowly():
    y = make_trend(20_000, random_state=2).y
    trend = TrendFilterMean(1e11, penalty="ridge").fit(y).trend_
    assert np.abs(trend - solve_whittaker_reference(y, 1e11)).max() < 1e-10 * y.std()


def test_ridge_matches_hodrick_prescott_filter():
    y = make_trend(200, random_state=0).y
    trend = TrendFilterMean(1600, penalty="ridge").fit(y).trend_
    assert_allclose(trend, hpfilter(y)[1], atol=1e-10)


@parametrize_order
def test_ridge_matches_whittaker_smoother_with_zero_weights(order):
    rng = np.random.default_rng(order)
    y, weights = rng.normal(size=90).cumsum(), rng.uniform(0.5, 2, 90)
    weights[[*range(6), 20, 30, 31, *range(50, 65), 83, *range(85, 90)]] = 0
    model = TrendFilterMean(30, penalty="ridge", order=order).fit(y, sample_weight=weights)
    assert_allclose(model.trend_, solve_whittaker_reference(y, 30, order, weights), atol=1e-10)


@parametrize_penalty
@parametrize_order
@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
@pytest.mark.parametrize("n_covariates", [0, 3])
def test_fit_matches_cvxpy_reference(penalty, order, solver, n_covariates):
    rng = np.random.default_rng(order)
    times = rng.integers(0, 70, 60) * (0.7 if order == 2 or penalty == "lasso" else 1.0)
    covariates, weights = rng.normal(size=(60, n_covariates)) + 3, rng.uniform(0.2, 3, 60)
    y = np.sin(times / 6) + covariates.sum(axis=1) + 0.3 * rng.normal(size=60)
    model = TrendFilterMean(2, penalty=penalty, order=order, solver=solver, time_step=1)
    model.fit(np.column_stack([times, covariates]), y, weights)
    expected_trend, expected_coef, expected_objective = solve_cvxpy_reference(
        times, y, 2, penalty, order, weights, covariates if n_covariates else None
    )
    default_solver = "interior_point" if (penalty, order) == ("lasso", 3) else "compiled"
    assert model.solver_ == ("cvxpy" if solver == "cvxpy" else default_solver)
    assert_allclose(model.trend_, expected_trend, atol=1e-5)
    assert_allclose(model.coef_, expected_coef[:n_covariates], atol=1e-5)
    assert model.objective_ == pytest.approx(expected_objective, rel=1e-7)


@parametrize_order
def test_ridge_edf_and_noise_variance_match_hat_matrix(order):
    rng = np.random.default_rng(0)
    times, covariates = rng.integers(0, 60, 50).astype(float), rng.normal(size=(50, 2))
    y, weights = rng.normal(size=50), rng.integers(1, 4, 50)
    X = np.column_stack([times, covariates])
    model = TrendFilterMean(5, penalty="ridge", order=order, time_step=1).fit(X, y, weights)
    grid = np.unique(times)
    design = np.column_stack([times[:, None] == grid, covariates])
    precision = design.T * weights @ design + 5 * np.pad(build_ridge_matrix(grid, order), (0, 2))
    leverages = np.diag(design @ np.linalg.inv(precision) @ design.T)
    expected_edf = weights @ leverages
    expected_variance = weights @ (y - model.predict(X)) ** 2 / (weights.sum() - expected_edf)
    assert model.edf_ == pytest.approx(expected_edf)
    assert model.noise_variance_ == pytest.approx(expected_variance)
    # The noise model sets the scale of the band, so only proportionality is checked.
    lower, upper = model.confidence_band()
    relative_widths = (upper - lower) / np.sqrt(leverages)
    assert_allclose(relative_widths, relative_widths.mean(), rtol=0.1)


@parametrize_penalty
@parametrize_order
def test_zero_lam_interpolates_and_infinite_lam_fits_polynomial(penalty, order):
    data = make_trend(80, random_state=0)
    polynomial = np.polynomial.Polynomial.fit(data.X[:, 0], data.y, order - 1)
    polynomial_fit = polynomial(data.X[:, 0])
    for lam, expected in [(0, data.y), (1e16, polynomial_fit), (np.inf, polynomial_fit)]:
        model = TrendFilterMean(lam, penalty=penalty, order=order).fit(data.y)
        assert_allclose(model.trend_, expected, atol=1e-8)
        assert model.edf_ == pytest.approx(order if lam else 80)
        assert model.objective_ == pytest.approx(np.sum((data.y - expected) ** 2), abs=1e-8)
    assert_allclose(model.predict([[-30], [7.5], [200]]), polynomial(np.array([-30, 7.5, 200])))


@parametrize_penalty
@pytest.mark.parametrize("lam", ["auto", 0, 3, np.inf])
@pytest.mark.parametrize(
    "y", [[4.0], [1.0, 3.0], [1.0, 2.0, 3.0], [7.0] * 40, 0.1 * np.arange(300) + 5]
)
def test_linear_series_is_reproduced_without_knots(penalty, lam, y):
    model = TrendFilterMean(lam, penalty=penalty).fit(y)
    assert_allclose(model.trend_, y, atol=1e-11)
    assert len(model.knots_) == 0


@parametrize_penalty
@pytest.mark.parametrize("lam", ["auto", 20.0])
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9), (-1, 0)])
def test_fit_is_affine_equivariant(penalty, lam, scale, shift):
    y = make_trend(400, random_state=5).y
    scaled_lam = lam * abs(scale) if penalty == "lasso" and lam != "auto" else lam
    scaled_model = TrendFilterMean(scaled_lam, penalty=penalty).fit(scale * y + shift)
    model = TrendFilterMean(lam, penalty=penalty).fit(y)
    tolerance = 1e-6 if shift else 1e-10
    assert_allclose((scaled_model.trend_ - shift) / scale, model.trend_, atol=tolerance)
    assert_array_equal(scaled_model.knots_, model.knots_)


@parametrize_penalty
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("gap", [1e-9, 1e9])
@pytest.mark.parametrize("gap_index", [1, 2, 150, 299])
@pytest.mark.parametrize("lam", [0.01, 30, 1e12, "auto"])
def test_compiled_solver_converges_with_extreme_gap(penalty, order, gap, gap_index, lam):
    times = np.arange(300.0) + (gap - 1) * (np.arange(300) >= gap_index)
    y = make_trend(300, random_state=0).y
    model = TrendFilterMean(lam, penalty=penalty, order=order).fit(times[:, None], y)
    assert model.solver_ == "compiled"
    if lam != "auto" and gap < 1 and (penalty, order) != ("lasso", 1) and lam > 1:
        tied_model = TrendFilterMean(lam, penalty=penalty, order=order)
        assert_allclose(model.trend_, tied_model.fit(times.round()[:, None], y).trend_, atol=1e-5)


def test_collinear_covariates_get_minimum_norm_coefficients():
    data, covariate = make_trend(100, random_state=0), np.random.default_rng(1).normal(size=100)
    y = data.y + covariate
    full_rank_model = TrendFilterMean(5).fit(np.column_stack([data.X, covariate]), y)
    X = np.column_stack([data.X, covariate, 2 * covariate, np.full(100, 0.1), data.X])
    model = TrendFilterMean(5).fit(X, y)
    assert_allclose(model.coef_, full_rank_model.coef_ * [0.2, 0.4, 0, 0], atol=1e-9)
    assert_allclose(model.trend_, full_rank_model.trend_, atol=1e-8)
    assert model.edf_ == full_rank_model.edf_


@given(
    st.lists(st.integers(-5, 5), min_size=3, max_size=40),
    st.sampled_from([0.01, 0.5, 1.0, 4.0, 100.0]),
    st.sampled_from([1, 2]),
)
def test_lasso_is_optimal_and_time_reversible_with_tied_values(values, lam, order):
    y = np.array(values, float)
    model = TrendFilterMean(lam, order=order).fit(y)
    expected_objective = solve_cvxpy_reference(np.arange(len(y)), y, lam, order=order)[2]
    assert model.solver_ == "compiled"
    assert model.objective_ == pytest.approx(expected_objective, abs=1e-6)
    assert (np.abs(model.slope_changes_) > 1e-9).all()
    reversed_model = TrendFilterMean(lam, order=order).fit(y[::-1])
    assert_allclose(reversed_model.trend_, model.trend_[::-1], atol=1e-10)


def test_cvxpy_solver_rejects_series_above_size_limit():
    with pytest.raises(ValueError, match="limited to 300,000"):
        TrendFilterMean(5, solver="cvxpy").fit(np.sin(np.arange(300_001)))


def test_score_ignores_missing_values():
    data = make_trend(50, random_state=0)
    model = TrendFilterMean(5).fit(data.X, data.y)
    y_with_nan = np.where(np.arange(50) < 10, np.nan, data.y)
    assert model.score(data.X, y_with_nan) == model.score(data.X[10:], data.y[10:])


@pytest.mark.parametrize("lam", [1e-3, 1e-5, 1e-8])
def test_coef_converges_to_median_regression_on_differences_as_lam_vanishes(lam):
    covariates = np.random.default_rng(0).normal(size=(300, 4))
    y = make_trend(300, random_state=0).y + covariates.sum(axis=1)
    model = TrendFilterMean(lam).fit(np.column_stack([np.arange(300), covariates]), y)
    median_regression = QuantileRegressor(alpha=0, fit_intercept=False)
    median_regression.fit(np.diff(covariates, 2, axis=0), np.diff(y, 2))
    assert model.solver_ == "compiled"
    assert_allclose(model.coef_, median_regression.coef_, atol=5 * lam + 1e-7)
