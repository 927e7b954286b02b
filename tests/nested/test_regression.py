"""Tests of the regression families against statsmodels and against direct computations."""

from functools import partial

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import chi2
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut
from statsmodels.stats.outliers_influence import variance_inflation_factor

from skvar import NestedVarianceAnalyzer
from tests.nested.simulate import REGRESSION_FAMILIES, simulate_regression

STATSMODELS_FAMILIES = {
    ("binomial", "logit"): sm.families.Binomial(),
    ("binomial", "probit"): sm.families.Binomial(sm.families.links.Probit()),
    ("poisson", None): sm.families.Poisson(),
}


def test_shared_variance_increases_where_refitted_variance_decreases():
    analyzer = NestedVarianceAnalyzer().fit([[-1], [0], [1]], [0, 1, 3])
    assert_allclose(analyzer.results_["variance"], [1 / 18, 1 / 12])
    assert_allclose(analyzer.results_["variance_refit"], [7 / 9, 1 / 12])
    assert "The refitted variance falls at step 1 (x0)" in analyzer.summary()


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_gaussian_matches_ols(fit_intercept):
    X, y = simulate_regression("gaussian", n_samples=2500)
    design = sm.add_constant(X) if fit_intercept else X
    analyzer = NestedVarianceAnalyzer(fit_intercept=fit_intercept).fit(X, y)
    full_model = sm.OLS(y, design).fit()
    for k in range(1, 5):
        row, model = analyzer.results_.loc[k], analyzer.models_[k]
        reference = sm.OLS(y, design[:, : k + fit_intercept]).fit()
        assert_allclose(model.coef, reference.params, rtol=1e-10)
        assert_allclose(model.covariance, reference.cov_params(), rtol=1e-9)
        expected_covariance = reference.normalized_cov_params * full_model.scale
        assert_allclose(model.shared_covariance, expected_covariance, rtol=1e-9)
        assert_allclose(model.table(0.9), reference.summary2(alpha=0.1).tables[1], rtol=1e-8)
        assert_allclose(row["r2"], reference.rsquared)
        # statsmodels does not count σ as a parameter in AIC and BIC.
        expected = [reference.ssr, reference.llf, reference.aic + 2, reference.bic + np.log(len(y))]
        assert_allclose(row[["bias", "loglik", "aic", "bic"]].astype(float), expected, rtol=1e-10)


def test_f_tests_and_vif_match_statsmodels():
    X, y = simulate_regression("gaussian")
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=y)
    results = NestedVarianceAnalyzer().fit(X, y).results_[1:]
    anova = sm.stats.anova_lm(sm.OLS.from_formula("y ~ a + b + c + d", frame).fit())[:-1]
    assert_allclose(results[["statistic", "df", "p_value"]], anova[["F", "df", "PR(>F)"]], 1e-8)
    design = sm.add_constant(X)
    expected_vifs = [variance_inflation_factor(design[:, : k + 1], k) for k in range(1, 5)]
    assert_allclose(results["vif"], expected_vifs)


def test_multicolumn_term_has_generalized_vif():
    X, y = simulate_regression("gaussian")
    results = NestedVarianceAnalyzer(terms={"a": [0, 1], "b": [2, 3]}).fit(X, y).results_
    corr, det = np.corrcoef(X.T), np.linalg.det
    assert results["df"].tolist() == [0, 2, 2]
    assert_allclose(results["vif"][1:], [1, det(corr[:2, :2]) * det(corr[2:, 2:]) / det(corr)])


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("family", "link"), list(STATSMODELS_FAMILIES))
def test_glm_with_weights_and_offset_matches_statsmodels(family, link, fit_intercept):
    X, y = simulate_regression(family, n_samples=700, n_features=7)
    rng = np.random.default_rng(1)
    weights, offset = rng.integers(1, 4, len(y)), rng.normal(0, 0.3, len(y))
    analyzer = NestedVarianceAnalyzer(
        family, link=link, fit_intercept=fit_intercept, dispersion=1.0
    ).fit(X, y, weights, offset)
    design, deviances = sm.add_constant(X) if fit_intercept else X, []
    for k in range(1, 8):
        columns = design[:, : k + fit_intercept]
        glm = sm.GLM(y, columns, STATSMODELS_FAMILIES[family, link], offset, freq_weights=weights)
        reference = glm.fit(tol=1e-13, tol_criterion="params")
        row, model = analyzer.results_.loc[k], analyzer.models_[k]
        assert_allclose(model.coef, reference.params, rtol=1e-8)
        assert_allclose(model.covariance, reference.cov_params(), rtol=1e-6, atol=1e-11)
        expected = [reference.deviance, reference.llf, reference.aic, reference.bic_llf]
        assert_allclose(row[["bias", "loglik", "aic", "bic"]].astype(float), expected, rtol=1e-10)
        deviances.append(reference.deviance)
        if k == analyzer.best_index_:
            predict = analyzer.predict_proba if family == "binomial" else analyzer.predict
            assert_allclose(predict(X, offset).reshape(len(y), -1)[:, -1], reference.mu, rtol=1e-8)
    assert_allclose(analyzer.results_["p_value"][2:], chi2.sf(-np.diff(deviances), 1), rtol=1e-6)
    information = np.linalg.inv(reference.cov_params())
    expected_eigenvalues = np.linalg.eigvalsh(information[:-4, :-4])
    assert_allclose(analyzer.models_[3].eigenvalues, expected_eigenvalues, rtol=1e-6)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("n_samples", [150, 9000])
def test_cox_matches_phreg(ties, n_samples):
    X, y = simulate_regression("cox", n_samples=n_samples, n_features=3)
    offset = np.random.default_rng(1).normal(0, 0.3, n_samples)
    analyzer = NestedVarianceAnalyzer("cox", ties=ties).fit(X, y, offset=offset)
    for k in (1, 3):
        reference = sm.PHReg(y[:, 0], X[:, :k], y[:, 1], offset=offset, ties=ties)
        model = analyzer.models_[k]
        assert_allclose(model.covariance @ reference.score(model.coef), 0, atol=1e-10)
        assert_allclose(np.linalg.inv(model.covariance), -reference.hessian(model.coef), rtol=1e-7)
        expected_bic = k * np.log(y[:, 1].sum()) - 2 * reference.loglike(model.coef)
        assert_allclose(analyzer.results_["bic"][k], expected_bic, rtol=1e-12)


def test_cox_is_stable_for_large_weights():
    X, y = simulate_regression("cox")
    model, scaled_model = (
        NestedVarianceAnalyzer("cox").fit(X, y, weight).models_[-1] for weight in (1e9, 1e12)
    )
    assert_allclose(model.coef, scaled_model.coef, rtol=1e-6)
    assert_allclose(model.covariance, 1e3 * scaled_model.covariance, rtol=1e-6)


def test_concordance_matches_pairwise_definition():
    X, y = simulate_regression("cox")
    X, weights = X.round(), np.random.default_rng(0).random(len(y))
    analyzer = NestedVarianceAnalyzer("cox").fit(X, y)
    risk, (time, event) = analyzer.predict(X), y.T
    survives_longer = (time > time[:, None]) | ((time == time[:, None]) & (event == 0))
    pair_weights = np.outer(weights * event, weights) * survives_longer
    expected = np.average((1 + np.sign(risk[:, None] - risk)) / 2, weights=pair_weights)
    assert_allclose(analyzer.score(X, y, weights), expected)


@pytest.mark.parametrize("family", REGRESSION_FAMILIES)
def test_prediction_variance_is_mean_variance_of_linear_predictor(family):
    X, y = simulate_regression(family)
    analyzer = NestedVarianceAnalyzer(family).fit(X, y[:, 0] if family == "cox" else y)
    design = X - X.mean(axis=0) if family == "cox" else sm.add_constant(X)
    variances = analyzer.results_["prediction_variance"]
    for model, variance in zip(analyzer.models_, variances, strict=True):
        columns = design[:, : len(model.coef)]
        assert_allclose(variance, np.sum(columns @ model.shared_covariance * columns) / len(X))


def test_longley_coefficients_are_accurate_to_twelve_digits():
    data = sm.datasets.longley.load_pandas()
    with mpmath.workdps(60):
        design = mpmath.matrix(sm.add_constant(data.exog).to_numpy().tolist())
        expected = mpmath.qr_solve(design, mpmath.matrix(data.endog.tolist()))[0]
    coef = NestedVarianceAnalyzer().fit(data.exog, data.endog).models_[-1].coef
    assert_allclose(coef, [float(value) for value in expected], rtol=1e-12)


def test_eigenvalues_are_accurate_for_badly_scaled_columns():
    X, y = simulate_regression("gaussian", n_samples=30)
    X *= [1e-6, 1e6, 1, 1e-3]
    model = NestedVarianceAnalyzer().fit(X, y).models_[-1]
    with mpmath.workdps(60):
        design = mpmath.matrix(sm.add_constant(X).tolist())
        expected = sorted(map(float, mpmath.eigsy(design.T * design, eigvals_only=True)))
    assert_allclose(model.eigenvalues * model.dispersion, expected, rtol=1e-10)


def test_lanczos_variance_matches_dense_eigensolver():
    analyzer = NestedVarianceAnalyzer().fit(
        *simulate_regression("gaussian", n_samples=400, n_features=160)
    )
    expected = np.linalg.eigvalsh(analyzer.models_[-1].covariance)[-1]
    assert_allclose(analyzer.results_["variance"].iloc[-1], expected, rtol=1e-10)


@pytest.mark.parametrize("family", REGRESSION_FAMILIES)
def test_forward_selection_minimizes_bic_at_each_step(family):
    X, y = simulate_regression(family, n_features=7)
    X = X[:, ::-1]
    remaining, selected = {"a": [0], "b": [1, 2], "c": [3], "d": [4], "e": [5], "f": [6]}, {}
    # Omitted predictors make the counts overdispersed, which would change the criterion.
    make_analyzer = partial(
        NestedVarianceAnalyzer, family, dispersion=1 if family == "poisson" else "auto"
    )
    analyzer = make_analyzer(terms=dict(remaining), ordering="forward").fit(X, y)

    def compute_bic(name):
        terms = selected | {name: remaining[name]}
        return make_analyzer(terms=terms).fit(X, y).results_["bic"].iloc[-1]

    while remaining:
        best_name = min(remaining, key=compute_bic)
        selected[best_name] = remaining.pop(best_name)
    expected = make_analyzer(terms=selected).fit(X, y).results_
    pd.testing.assert_frame_equal(analyzer.results_, expected, rtol=1e-8)
    assert analyzer.get_support(indices=True).tolist() == [5, 6]


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_validation_loss_equals_held_out_deviance(family):
    X, y = simulate_regression(family)
    weights, groups = np.random.default_rng(0).integers(0, 4, len(y)), np.arange(len(y)) // 7
    analyzer = NestedVarianceAnalyzer(family, cv=GroupKFold(3), criterion="cv", n_jobs=2)
    results = analyzer.fit(X, y, weights, groups=groups).results_
    reference_family = getattr(sm.families, family.title())()
    design, deviances = sm.add_constant(X), np.zeros(5)
    for train, test in GroupKFold(3).split(X, groups=groups):
        for k in range(5):
            glm = sm.GLM(
                y[train], design[train, : k + 1], reference_family, freq_weights=weights[train]
            )
            predictions = glm.fit().predict(design[test, : k + 1])
            deviances[k] += reference_family.deviance(y[test], predictions, weights[test])
    assert_allclose(results["validation_loss"], deviances / weights.sum(), rtol=1e-7)
    assert analyzer.best_index_ == np.argmin(deviances)
    assert_allclose(results["train_loss"], results["bias"] / weights.sum())


def test_cox_leave_one_out_loss_matches_cross_validated_partial_likelihood():
    X, y = simulate_regression("cox", n_samples=30, n_features=2)
    analyzer = NestedVarianceAnalyzer("cox", cv=LeaveOneOut()).fit(X, y)
    all_rows_model, total_loss = sm.PHReg(y[:, 0], X, y[:, 1], ties="efron"), 0
    for train, _ in LeaveOneOut().split(X):
        fold_fit = sm.PHReg(y[train, 0], X[train], y[train, 1], ties="efron").fit()
        total_loss += 2 * (fold_fit.llf - all_rows_model.loglike(fold_fit.params))
    assert_allclose(analyzer.results_["validation_loss"][2], total_loss / y[:, 1].sum(), rtol=1e-7)


def test_cross_validation_repeats_forward_selection_in_each_fold():
    """Selecting terms on all rows would leak the test rows, and make pure noise predictive."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 300)), rng.normal(size=60)
    analyzer = NestedVarianceAnalyzer(ordering="forward", criterion="cv", cv=KFold(5))
    with pytest.warns(UserWarning, match="chain stops"):
        losses = analyzer.fit(X, y).results_["validation_loss"]
    assert losses[10] > 1.5 * losses[0]
    assert analyzer.best_index_ <= 1


@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_bfgs_warm_start_converges_to_maximum_likelihood_estimate(family):
    X, y = simulate_regression(family, n_samples=2100, n_features=36)
    X = X[:, ::-1]  # The informative columns enter last, when BFGS steps are in use.
    model = NestedVarianceAnalyzer(family).fit(X, y).models_[-1]
    if family == "cox":
        reference = sm.PHReg(y[:, 0], X, y[:, 1], ties="efron").fit()
    else:
        model_class = sm.Logit if family == "binomial" else sm.Poisson
        reference = model_class(y, sm.add_constant(X)).fit(disp=0)
    assert_allclose(model.coef, reference.params, rtol=0, atol=1e-9)
    assert_allclose(model.covariance, reference.cov_params(), rtol=0, atol=1e-10)


def test_separation_is_detected_after_bfgs_warm_start():
    X, y = simulate_regression("binomial", n_samples=2100, n_features=36)
    X[:, -1] = y * (X[:, -1] > 2)
    with pytest.warns(UserWarning, match="Separation from term 'x35'"):
        analyzer = NestedVarianceAnalyzer("binomial").fit(X, y)
    assert analyzer.results_["status"][35:].tolist() == ["ok", "separation: x35"]
