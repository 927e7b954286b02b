"""The losses against their formulas in mpmath, and a custom loss through the unmodified solvers."""

from dataclasses import dataclass

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

from skvar import TrendFilterMean
from skvar import _losses as losses
from skvar._losses.exponential import exp
from skvar._solvers.penalties import Ridge
from skvar._solvers.problem import Model, Panel
from skvar._solvers.solve import solve
from skvar._utils.arrays import Segments
from skvar._utils.compilation import compile_inline


def compute_binomial_deviance(p_success, p_failure, y):
    return 2 * (y * mp.log(y / p_success) + (1 - y) * mp.log((1 - y) / p_failure))


REFERENCE_FORMULAS = {
    losses.SquaredLoss(): lambda fit, y: (y - fit) ** 2,
    losses.HuberLoss(): lambda fit, y: (
        (y - fit) ** 2 if abs(y - fit) <= 1 else 2 * abs(y - fit) - 1
    ),
    losses.PoissonLoss(): lambda fit, y: 2 * (y * (mp.log(y) - fit) - y + mp.exp(fit)),
    losses.BinomialLoss(): lambda fit, y: compute_binomial_deviance(
        mp.sigmoid(fit), mp.sigmoid(-fit), y
    ),
    losses.GammaLoss(): lambda fit, y: fit + y * mp.exp(-2 * fit) / 2,
    losses.GammaDevianceLoss(): lambda fit, y: 2 * (fit + y * mp.exp(-fit) - mp.log(y) - 1),
    losses.StudentLoss(4.5): lambda fit, y: fit + 2.75 * mp.log1p(y * mp.exp(-2 * fit) / 2.5),
}
DEVIANCE_FORMULAS = REFERENCE_FORMULAS | {
    losses.ProbitLoss(): lambda fit, y: compute_binomial_deviance(mp.ncdf(fit), mp.ncdf(-fit), y),
    losses.NegativeBinomialLoss(3.0): lambda fit, y: (
        2 * (y * (mp.log(y) - fit) - (y + 3) * mp.log((y + 3) / (mp.exp(fit) + 3)))
    ),
}


@pytest.mark.parametrize("loss", REFERENCE_FORMULAS, ids=repr)
@given(st.floats(-60, 60), st.floats(0.001, 0.999))
def test_value_and_derivatives_match_mpmath(loss, fit, target):
    with mp.workdps(90):
        derivatives = mp.diffs(lambda x: REFERENCE_FORMULAS[loss](x, mp.mpf(target)), fit, 2)
        value, gradient, curvature = map(float, derivatives)
    terms = loss.compute_terms(fit, target)
    assert_allclose(
        [loss.compute_value(fit, target), terms.gradient], [value, gradient], 1e-14, 1e-14
    )
    assert_allclose(terms.value + loss.compute_constant_term(target), value, 1e-14, 1e-14)
    if abs(fit - target) != 1:
        assert_allclose(terms.curvature, curvature, 1e-14, 1e-60)


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (losses.PoissonLoss(), 1e9),
        (losses.PoissonLoss(), 1e15),
        (losses.NegativeBinomialLoss(3.0), 1e9),
        (losses.GammaDevianceLoss(), 1e9),
        (losses.BinomialLoss(), 0.3),
        (losses.ProbitLoss(), 0.3),
    ],
    ids=repr,
)
def test_deviance_has_no_cancellation_near_the_target(loss, target):
    fit = loss.apply_link(target) + np.array([1e-9, -1e-9, 1e-5, 0.29, -0.31, 5])
    with mp.workdps(90):
        expected = [float(DEVIANCE_FORMULAS[loss](mp.mpf(x), mp.mpf(target))) for x in fit]
    actual = loss.compute_value(fit, np.full(fit.size, target))
    assert_allclose(actual[:3], expected[:3], rtol=1e-4)
    assert_allclose(actual[3:], expected[3:], rtol=1e-12)


def test_deviance_is_finite_at_the_boundary_of_the_domain():
    fit = np.array([-2.0, 3.0])
    assert_allclose(losses.PoissonLoss().compute_value(fit, np.zeros(2)), 2 * np.exp(fit))
    expected = 2 * np.log1p(np.exp([-2, -3]))
    assert_allclose(losses.BinomialLoss().compute_value(fit, np.array([0.0, 1.0])), expected)


def test_poisson_score_of_large_counts_equals_r2():
    """The Poisson deviance tends to the squared error over the mean, so D² tends to R²."""
    X, y = np.arange(60.0)[:, None], 1e9 + np.arange(60) // 20 + np.arange(60) % 2
    model = TrendFilterMean(np.inf, loss="poisson").fit(X, y)
    r2 = 1 - np.sum((y - model.predict(X)) ** 2) / (60 * y.var())
    assert 0.5 < r2 < 0.9
    assert model.score(X, y) == pytest.approx(r2, abs=1e-4)


@pytest.mark.parametrize(("fitted_mean", "expected"), [(7.0, 1.0), (7.1, 0.0)])
def test_d2_of_a_constant_target_is_one_only_for_an_exact_fit(fitted_mean, expected):
    fit, target = np.full(5, np.log(fitted_mean) + 1e-14), np.full(5, 7.0)
    assert losses.PoissonLoss().compute_d2_score(fit, target, np.ones(5)) == expected


@compile_inline
def compute_linex_terms(fit, target, _):
    exponential = exp(fit - target)
    return exponential - (fit - target) - 1, exponential - 1, exponential, (exponential + 1) / 2


@dataclass(frozen=True)
class LinexLoss(losses.SmoothLoss):
    fill_terms = losses.compile_pointwise(compute_linex_terms)

    def build_cvxpy_expression(self, cp, fit, target):
        return cp.exp(fit - target) - fit


class LinexTrendFilter(TrendFilterMean):
    def _build_loss(self):
        return LinexLoss()


def test_custom_loss_is_minimized_with_ties_offsets_and_covariates():
    rng = np.random.default_rng(0)
    times, y, offsets, covariate = np.arange(40) // 2, *rng.normal(size=(3, 40))
    panel = Panel.from_series(times * 1.0, np.ones(40), y, covariate[:, None], has_ties=True)
    solution = solve(Model(LinexLoss(), Ridge(2)), panel.add_offsets(offsets), np.array([3.0]))

    def compute_objective(parameters):
        errors = parameters[times] + parameters[-1] * covariate + offsets - y
        return np.sum(np.exp(errors) - errors) + 3 * np.sum(np.diff(parameters[:-1], 2) ** 2)

    expected = optimize.minimize(compute_objective, np.zeros(21), jac="cs", tol=1e-9).x
    assert solution.solver == "compiled"
    assert_allclose([*solution.levels, *solution.coef], expected, atol=1e-6)


@pytest.mark.parametrize("shape", [None, "increasing"])
def test_custom_loss_supports_tuning_bands_shapes_and_cvxpy(shape):
    trend = np.linspace(0, 2, 200) ** 2
    y = trend + 0.2 * np.random.default_rng(1).normal(size=200)
    model = LinexTrendFilter(shape=shape).fit(y)
    assert not np.allclose(model.trend_, TrendFilterMean(model.lam_, shape=shape).fit(y).trend_)
    lower, upper = model.confidence_band()
    assert np.mean((lower < trend) & (trend < upper) & (upper - lower < 0.5)) > 0.8
    cvxpy_model = LinexTrendFilter(model.lam_, shape=shape, solver="cvxpy").fit(y)
    assert cvxpy_model.solver_ == "cvxpy"
    assert_allclose(cvxpy_model.trend_, model.trend_, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-290, 1e-9, 1.0, 1e290])
@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
def test_gamma_deviance_fit_is_stationary_in_any_unit(unit, solver):
    loss, times = losses.GammaDevianceLoss(), np.arange(60.0)
    y = np.random.default_rng(0).gamma(4, np.exp(np.sin(times / 9)))
    targets, levels, _ = loss.standardize_targets(unit * y, Segments.from_sizes([60]))
    panel = Panel.from_series(times, np.ones(60), targets)
    solution = solve(Model(loss, Ridge(2), solver=solver), panel, np.array([30.0]))
    log_means, operator = solution.levels + levels - np.log(unit), np.diff(np.eye(60), 2, axis=0)
    assert solution.solver == ("compiled" if solver == "auto" else "cvxpy")
    assert_allclose(y * np.exp(-log_means) - 1, 30 * operator.T @ operator @ log_means, atol=1e-8)


@pytest.mark.parametrize("value", [0.0, -2.5])
def test_gamma_deviance_rejects_nonpositive_values(value):
    with pytest.raises(ValueError, match=f"loss='gamma' requires positive values.*got {value:g}"):
        losses.GammaDevianceLoss().standardize_targets(
            np.array([1, value]), Segments.from_sizes([2])
        )
