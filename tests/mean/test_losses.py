"""`TrendFilterMean` with the Huber, quantile, Poisson and binomial losses."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.metrics import d2_pinball_score, d2_tweedie_score, log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from skvar import InterleavedKFold, SeriesTransformer, TrendFilterMean
from tests.references import LINKS, solve_cvxpy_reference

parametrize_loss = pytest.mark.parametrize("loss", ["huber", "quantile", "poisson", "binomial"])


def simulate_response(loss, predictor, rng):
    """Draw counts, proportions or heavy-tailed values, as appropriate for `loss`."""
    if loss == "poisson":
        return rng.poisson(np.exp(predictor + 1)) * 1.0
    if loss == "binomial":
        return rng.binomial(5, expit(predictor)) / 5
    return predictor + 0.3 * rng.standard_t(2, np.shape(predictor))


@parametrize_loss
@pytest.mark.parametrize(
    ("penalty", "order", "shape"),
    [
        *(("lasso", order, None) for order in (1, 2, 3)),
        *(("ridge", order, None) for order in (1, 2, 3)),
        ("lasso", 2, "concave"),
        ("ridge", 2, "increasing"),
    ],
)
def test_fit_matches_cvxpy_with_gaps_ties_weights_and_covariates(loss, penalty, order, shape):
    rng = np.random.default_rng(0)
    times, covariates = rng.integers(0, 50, 70), rng.normal(size=(70, 1))
    weights = rng.uniform(0.5, 2, 70)
    X = np.column_stack([times, covariates])
    y = simulate_response(loss, np.sin(times / 14) + covariates[:, 0] / 2, rng)
    model = TrendFilterMean(2, penalty=penalty, order=order, shape=shape, loss=loss, time_step=1)
    model.set_params(delta=0.4, quantile=0.7).fit(X, y, weights)
    expected_trend, expected_coef, expected_objective = solve_cvxpy_reference(
        times * 1.0, y, 2, penalty, order, weights, covariates, shape=shape, loss=model
    )
    assert model.solver_ != "cvxpy"
    assert model.objective_ == pytest.approx(expected_objective, rel=1e-6)
    if loss != "quantile":  # The minimizer of the quantile loss need not be unique.
        expected_predictor = expected_trend + covariates @ expected_coef
        assert_allclose(LINKS[loss](model.predict(X)), expected_predictor, atol=1e-3)


@pytest.mark.parametrize("loss", ["poisson", "binomial"])
def test_infinite_lam_matches_glm(loss):
    rng = np.random.default_rng(1)
    X, trials = np.column_stack([np.arange(200), rng.normal(size=200)]), rng.integers(1, 90, 200)
    y = rng.binomial(trials, expit(X @ [0.01, 0.3] - 2)) / trials
    family = sm.families.Poisson() if loss == "poisson" else sm.families.Binomial()
    glm = sm.GLM(y, sm.add_constant(X), family, var_weights=trials).fit(tol=1e-13)
    model = TrendFilterMean(np.inf, loss=loss).fit(X, y, trials)
    assert_allclose(model.predict(X), glm.fittedvalues, rtol=1e-8)
    assert_allclose([model.objective_, *model.coef_], [glm.deviance, glm.params[2]], rtol=1e-8)


@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile"])
@given(st.integers(-200, 155), st.sampled_from(["lasso", "ridge"]))
def test_fit_is_scale_equivariant(loss, log10_scale, penalty):
    y = simulate_response(loss, np.sin(np.arange(60) / 9), np.random.default_rng(2))
    scale = 10.0**log10_scale
    lam_exponent = (loss != "quantile") - (penalty == "ridge")
    params = {"penalty": penalty, "loss": loss, "quantile": 0.4321}
    model = TrendFilterMean(3, **params).fit(y)
    scaled_model = TrendFilterMean(3 * scale**lam_exponent, **params).fit(y * scale)
    assert_allclose(scaled_model.trend_ / scale, model.trend_, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-200, 1e155])
def test_default_fit_is_equivariant_at_extreme_scales(scale):
    y = simulate_response("huber", np.sin(np.arange(300) / 30), np.random.default_rng(3))
    model, scaled_model = TrendFilterMean().fit(y), TrendFilterMean().fit(y * scale)
    assert_allclose(scaled_model.trend_ / scale, model.trend_, atol=1e-6)
    rescaled_band = np.divide(scaled_model.confidence_band(), scale)
    assert_allclose(rescaled_band, model.confidence_band(), atol=1e-4)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_coef_is_equivariant_at_extreme_covariate_scales(scale):
    covariate, noise = np.random.default_rng(6).normal(size=(2, 80))
    X, y = np.column_stack([np.arange(80), covariate]), 2 * covariate + noise
    scaled_coef = TrendFilterMean(30).fit(X * [1, scale], y).coef_
    assert_allclose(TrendFilterMean(30).fit(X, y).coef_, scaled_coef * scale)


@pytest.mark.parametrize("loss", ["poisson", "binomial"])
@pytest.mark.parametrize("lam", ["auto", 0, 1, np.inf])
@pytest.mark.parametrize(
    "y", [[0] * 50, [1] * 50, [0] * 40 + [1] * 40, [1] + [0] * 99, [1, 0] * 30 + [0] * 900]
)
def test_fit_is_finite_for_runs_of_boundary_values(loss, lam, y):
    model = TrendFilterMean(lam, loss=loss, seasonal=None).fit(y)
    assert (model.trend_ > 0).all()
    assert model.trend_.mean() == pytest.approx(np.mean(y), abs=1e-8)
    assert np.isfinite(model.confidence_band()).all()


def test_poisson_trend_is_extrapolated_as_constant():
    model = TrendFilterMean(5, loss="poisson").fit(np.round(np.exp(np.arange(50) / 8)))
    assert_allclose(model.predict([[-20], [500]]), model.trend_[[0, -1]])


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({"loss": "poisson"}, [1, -2, 3], "counts or rates in y; got -2"),
        ({"loss": "binomial"}, [0, 7, 1], "got 7.*trials"),
        ({"loss": "l1"}, [0, 1, 1], "loss must be"),
        ({"delta": 0}, [0, 1, 1], "delta must be"),
        ({"quantile": 50}, [0, 1, 1], "quantile must be"),
    ],
)
def test_invalid_parameter_or_response_is_named_in_error(params, y, message):
    with pytest.raises(ValueError, match=message):
        TrendFilterMean(**params).fit(y)


def test_score_matches_d2_for_each_loss():
    rng, X = np.random.default_rng(4), np.arange(200.0)[:, None]
    weights = rng.integers(1, 4, 200)
    counts = simulate_response("poisson", np.sin(X[:, 0] / 20), rng)

    def score_and_predict(y, **params):
        model = TrendFilterMean(10, **params).fit(X, y)
        return model.score(X, y, weights), model.predict(X)

    score, y_pred = score_and_predict(counts, loss="poisson")
    expected = d2_tweedie_score(counts, y_pred, sample_weight=weights, power=1)
    assert score == pytest.approx(expected)

    score, y_pred = score_and_predict(counts, loss="quantile", quantile=0.8)
    expected = d2_pinball_score(counts, y_pred, sample_weight=weights, alpha=0.8)
    assert score == pytest.approx(expected)

    score, y_pred = score_and_predict(counts, loss="huber", delta=1.5)
    null_problem = cp.Problem(cp.Minimize(weights @ cp.huber(counts - cp.Variable(), 1.5)))
    null_loss = null_problem.solve(cp.CLARABEL)
    assert score == pytest.approx(1 - weights @ cp.huber(counts - y_pred, 1.5).value / null_loss)

    labels = counts > 2
    score, y_pred = score_and_predict(labels, loss="binomial")
    null_pred = np.full(200, np.average(labels, weights=weights))
    null_loss = log_loss(labels, null_pred, sample_weight=weights)
    assert score == pytest.approx(1 - log_loss(labels, y_pred, sample_weight=weights) / null_loss)


@parametrize_loss
def test_loss_supports_grid_search_path_and_series_transformer(loss):
    rng, predictor = np.random.default_rng(5), 1.5 * np.sin(np.arange(300) / 30)
    rows = simulate_response(loss, np.tile(predictor, (3, 1)), rng)
    rows[1, 40:60] = np.nan
    model = TrendFilterMean(loss=loss, drop_outliers=False)
    search = GridSearchCV(model, {"lam": [1e-3, 20, 1e7]}, cv=InterleavedKFold())
    assert search.fit(pd.Series(rows[0])).best_params_ == {"lam": 20}
    path = model.path(rows[0], lams=[5, 20])
    assert_allclose(path.fits[1], search.best_estimator_.trend_, atol=1e-4)
    trends = SeriesTransformer(model).fit_transform(rows)
    assert_allclose(trends, [model.fit(row).trend_ for row in rows], atol=1e-5)
    estimated_predictor = LINKS[loss](trends) - (loss == "poisson")
    assert np.sqrt(np.mean((estimated_predictor - predictor) ** 2)) < 0.3


class ProportionTrendFilter(TrendFilterMean):
    """Adapter that maps the arbitrary targets of scikit-learn's checks to [0, 1]."""

    def fit(self, X, y=None, sample_weight=None):
        return super().fit(X, convert_to_proportions(y), sample_weight)

    def score(self, X, y=None, sample_weight=None):
        return super().score(X, convert_to_proportions(y), sample_weight)


def convert_to_proportions(y):
    """Apply the logistic function to finite real values, leaving invalid input unchanged."""
    if y is None or np.asarray(y).dtype.kind == "c":
        return y
    y = np.asarray(y, float)
    return np.where(np.isfinite(y), expit(y), y)


@parametrize_with_checks(
    [TrendFilterMean(loss=loss) for loss in ("huber", "quantile", "poisson")]
    + [ProportionTrendFilter(loss="binomial")]
)
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("quantile", [0.23, 0.5])
def test_quantile_path_starts_at_lam_max(quantile, order):
    y = np.random.default_rng(0).normal(size=61).cumsum()
    model = TrendFilterMean(loss="quantile", quantile=quantile, order=order)
    lam_max = model.path(y).lams[0]
    edf_above, edf_below = model.path(y, lams=[1.001 * lam_max, 0.999 * lam_max]).edf
    assert edf_above == order < edf_below
