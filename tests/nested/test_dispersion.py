"""Tests of quasi-likelihood, gamma and negative binomial regression, and the probit loss."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

from skvar import NestedVarianceAnalyzer
from skvar._losses.probit import ProbitLoss
from tests.nested.simulate import simulate_regression


def assert_matches_quasi_likelihood(analyzer, references):
    """Check the conventions of R's `summary` and `anova(test="F")` for an estimated dispersion."""
    results, full_model = analyzer.results_, references[-1]
    for model, reference in zip(analyzer.models_, references, strict=True):
        assert_allclose(model.dispersion, reference.scale, rtol=1e-7)
        assert_allclose(model.table(), reference.summary2().tables[1], rtol=1e-5, atol=1e-12)
    deviances = np.array([reference.deviance for reference in references])
    f_statistics = -np.diff(deviances) / full_model.scale
    expected_p_values = stats.f.sf(f_statistics, 1, full_model.df_resid)
    assert_allclose(results["p_value"][1:], expected_p_values, rtol=1e-5)
    assert_allclose(results["r2"], 1 - deviances / deviances[0])
    expected_variance = np.linalg.eigvalsh(full_model.cov_params())[-1]
    assert_allclose(results["variance"].iloc[-1], expected_variance, rtol=1e-6)


def fit_reference_models(X, y, family, **options):
    """Fit each nested model with statsmodels, using Pearson's dispersion."""
    design = sm.add_constant(np.asarray(X))
    models = (sm.GLM(y, design[:, : k + 1], family, **options) for k in range(design.shape[1]))
    return [
        model.fit(scale="X2", use_t=True, tol=1e-12, tol_criterion="params") for model in models
    ]


def test_overdispersed_counts_match_quasi_poisson():
    data = sm.datasets.randhie.load_pandas().data[::10]
    X, y = data[["lncoins", "disea", "hlthg"]], data["mdvis"].to_numpy()
    analyzer = NestedVarianceAnalyzer("poisson").fit(X, y)
    references = fit_reference_models(X, y, sm.families.Poisson())
    assert_matches_quasi_likelihood(analyzer, references)
    dispersion = references[-1].scale
    deviance_changes = np.diff([reference.deviance for reference in references]) / dispersion
    assert_allclose(np.diff(analyzer.results_["aic"]), deviance_changes + 2, rtol=1e-7)
    assert f"dispersion is {dispersion:.3g}" in analyzer.summary()
    unscaled, scaled = (NestedVarianceAnalyzer("poisson", dispersion=d).fit(X, y) for d in (1, 4))
    assert_allclose(scaled.results_["variance"], 4 * unscaled.results_["variance"])
    assert_allclose(scaled.results_["statistic"], unscaled.results_["statistic"] / 4)


def test_overdispersed_proportions_match_quasi_binomial():
    X, _ = simulate_regression("gaussian", n_features=2)
    rng = np.random.default_rng(0)
    trials = rng.integers(5, 40, len(X))
    probabilities = stats.logistic.cdf(X[:, 0] + rng.normal(size=len(X)))
    proportions = rng.binomial(trials, probabilities) / trials
    analyzer = NestedVarianceAnalyzer("binomial").fit(X, proportions, trials)
    references = fit_reference_models(X, proportions, sm.families.Binomial(), var_weights=trials)
    assert_matches_quasi_likelihood(analyzer, references)


def test_overdispersed_rates_match_counts_with_offset():
    X, counts = simulate_regression("negative_binomial")
    exposure = np.random.default_rng(0).uniform(1, 3, len(X))
    rate_fit = NestedVarianceAnalyzer("poisson").fit(X, counts / exposure, exposure)
    count_fit = NestedVarianceAnalyzer("poisson").fit(X, counts, offset=np.log(exposure))
    assert count_fit.models_[-1].dispersion > 1.5
    assert_allclose(rate_fit.models_[-1].table(), count_fit.models_[-1].table())


@pytest.mark.parametrize("intercept", [-3, 0, 3])
def test_overdispersion_test_has_low_false_positive_rate(intercept):
    rng, analyzer = np.random.default_rng(0), NestedVarianceAnalyzer("poisson")
    X = rng.normal(size=(300, 1))
    samples = rng.poisson(np.exp(intercept + X[:, 0]), (100, 300))
    assert sum(analyzer.fit(X, y).models_[-1].dispersion != 1 for y in samples) <= 4


def test_forward_selection_uses_dispersion_to_rank_multicolumn_terms():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"noise": rng.choice(list("abcdefghijklmnopqrst"), 300), "x": rng.normal(size=300)}
    )
    y = rng.poisson(100 * np.exp(0.1 * X["x"]) * rng.gamma(2, 1 / 2, 300))
    poisson, quasi_poisson = (
        NestedVarianceAnalyzer("poisson", ordering="forward", dispersion=dispersion).fit(X, y)
        for dispersion in (1, "auto")
    )
    assert poisson.results_["term"][1] == "noise"
    assert quasi_poisson.get_feature_names_out().tolist() == ["x"]


def test_gamma_matches_statsmodels():
    X, y = simulate_regression("gamma")
    weights = np.random.default_rng(0).integers(1, 4, len(y))
    analyzer = NestedVarianceAnalyzer("gamma").fit(X, y, weights)
    family = sm.families.Gamma(sm.families.links.Log())
    references = fit_reference_models(X, y, family, freq_weights=weights)
    assert_matches_quasi_likelihood(analyzer, references)
    # R's log-likelihood uses the mean deviance as the dispersion.
    dispersion = references[-1].deviance / weights.sum()
    loglik = weights @ stats.gamma.logpdf(y, 1 / dispersion, scale=references[-1].mu * dispersion)
    assert_allclose(analyzer.results_["aic"].iloc[-1], 2 * 6 - 2 * loglik)
    assert_allclose(analyzer.predict(X), references[analyzer.best_index_].mu)
    noiseless = NestedVarianceAnalyzer("gamma").fit(X, 1e6 * np.exp(X[:, 1]))
    assert noiseless.results_.loc[noiseless.best_index_, ["term", "p_value"]].tolist() == ["x1", 0]


def test_negative_binomial_matches_statsmodels():
    X, y = simulate_regression("negative_binomial", n_features=3)
    offset = np.random.default_rng(1).normal(0, 0.3, len(y))
    analyzer = NestedVarianceAnalyzer("negative_binomial").fit(X, y, offset=offset)
    for k, model in enumerate(analyzer.models_):
        design, row = sm.add_constant(X)[:, : k + 1], analyzer.results_.loc[k]
        joint_fit = sm.NegativeBinomial(y, design, offset=offset).fit(disp=0, gtol=1e-8, maxiter=99)
        assert_allclose([*model.coef, 1 / model.theta], joint_fit.params, atol=1e-6)
        assert_allclose(row["aic"], joint_fit.aic)
        glm = sm.GLM(y, design, sm.families.NegativeBinomial(alpha=1 / model.theta), offset)
        glm_fit = glm.fit(tol=1e-12, tol_criterion="params")
        assert_allclose(model.covariance, glm_fit.cov_params(), rtol=1e-6)
        assert_allclose(row["r2"], 1 - glm_fit.deviance / glm_fit.null_deviance, atol=1e-8)
    assert analyzer.results_["bias"].is_monotonic_decreasing


def test_underdispersed_counts_have_infinite_theta():
    X, _ = simulate_regression("gaussian", n_features=2)
    y = np.random.default_rng(0).binomial(4, stats.logistic.cdf(X[:, 0] / 2))
    negative_binomial = NestedVarianceAnalyzer("negative_binomial").fit(X, y)
    poisson = NestedVarianceAnalyzer("poisson").fit(X, y)
    assert negative_binomial.models_[-1].theta == np.inf
    assert_allclose(negative_binomial.results_["loglik"], poisson.results_["loglik"])


def test_probit_loss_is_accurate_in_both_tails():
    eta = np.array([-1e4, -40, -20.1, -19.9, -3, 0, 3, 19.9, 30])
    terms = ProbitLoss().compute_terms(eta, 1.0)
    inverse_mills_ratio = np.exp(stats.norm.logpdf(eta) - stats.norm.logcdf(eta))
    expected_curvature = 2 * inverse_mills_ratio * (inverse_mills_ratio + eta)
    assert_allclose(terms.value, -2 * stats.norm.logcdf(eta), rtol=1e-12)
    assert_allclose(terms.gradient, -2 * inverse_mills_ratio)
    assert_allclose(terms.curvature[1:], expected_curvature[1:])


@pytest.mark.parametrize("unit", [0.0101, 1.0, 365.0])
def test_criteria_for_rates_match_counts_in_any_exposure_unit(unit):
    X, counts = simulate_regression("poisson")
    exposure = unit * np.random.default_rng(0).uniform(1, 2, len(X))
    rate_fit = NestedVarianceAnalyzer("poisson").fit(X, counts / exposure, exposure)
    count_fit = NestedVarianceAnalyzer("poisson").fit(X, counts, offset=np.log(exposure))
    columns = ["bias", "aic", "bic", "p_value"]
    assert_allclose(rate_fit.results_[columns], count_fit.results_[columns], rtol=1e-6)


def test_normalized_weights_match_standard_errors_of_variance_weights():
    X, y = simulate_regression("gamma")
    weights = 1.0 + np.arange(len(y)) % 9
    analyzer = NestedVarianceAnalyzer("gamma").fit(X, y, weights / weights.mean())
    family = sm.families.Gamma(sm.families.links.Log())
    reference = sm.GLM(y, sm.add_constant(X), family, var_weights=weights).fit(tol=1e-13)
    assert_allclose(analyzer.models_[-1].table()["se"], reference.bse, rtol=1e-6)
