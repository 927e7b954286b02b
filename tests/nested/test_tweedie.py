"""Tests of the Tweedie family, against statsmodels and the compound Poisson–gamma density."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp
from sklearn.metrics import d2_tweedie_score

from skvar import NestedVarianceAnalyzer
from tests.nested.simulate import simulate_regression


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
def test_chain_with_weights_and_offset_matches_statsmodels(power):
    X, y = simulate_regression("tweedie")
    weights, offset = 1 + np.arange(len(y)) % 3, np.sin(np.arange(len(y))) / 3
    analyzer = NestedVarianceAnalyzer("tweedie", power=power).fit(X, y, weights, offset)
    family, design = sm.families.Tweedie(var_power=power), sm.add_constant(X)
    references = [
        sm.GLM(y, design[:, :size], family, offset, freq_weights=weights).fit(tol=1e-13, use_t=True)
        for size in range(1, 6)
    ]
    results, dispersion = analyzer.results_, references[-1].scale
    for model, row, reference in zip(
        analyzer.models_, results.itertuples(), references, strict=True
    ):
        assert_allclose(model.coef, reference.params, atol=1e-6)
        assert_allclose(model.table()["se"], reference.bse, rtol=1e-6)
        assert_allclose([row.bias, model.dispersion], [reference.deviance, reference.scale], 1e-6)
        loglik = family.loglike(y, reference.mu, freq_weights=weights, scale=dispersion)
        assert_allclose([row.loglik, row.aic], [loglik, 2 * len(model.coef) + 2 - 2 * loglik], 1e-6)
    assert_allclose(results["statistic"][1:], -np.diff(results["bias"]) / dispersion, rtol=1e-6)
    assert results["variance"].is_monotonic_increasing
    mean = analyzer.predict(X, offset)
    assert_allclose(mean, references[analyzer.best_index_].mu, rtol=1e-5)
    assert_allclose(analyzer.score(X, y, offset=offset), d2_tweedie_score(y, mean, power=power))


@pytest.mark.parametrize("power", [1.01, 1.5, 1.99])
@pytest.mark.parametrize("dispersion", [0.01, 0.1, 30.0])
def test_loglik_matches_compound_poisson_gamma_mixture(power, dispersion):
    X, y = simulate_regression("tweedie", 10)
    analyzer = NestedVarianceAnalyzer("tweedie", terms=[0], power=power, dispersion=dispersion)
    mean, counts = y.mean(), np.arange(1, 15_000)[:, None]
    rate = mean ** (2 - power) / (dispersion * (2 - power))
    shape = (2 - power) / (power - 1)
    log_densities = stats.gamma.logpdf(y[y > 0], counts * shape, scale=mean / (rate * shape))
    log_mixtures = logsumexp(stats.poisson.logpmf(counts, rate) + log_densities, axis=0)
    expected = log_mixtures.sum() - rate * np.sum(y == 0)
    assert_allclose(analyzer.fit(X, y).results_["loglik"][0], expected, rtol=1e-8)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_tests_and_selection_do_not_depend_on_unit_of_y(scale):
    X, y = simulate_regression("tweedie")
    options = {"terms": [3, [1, 2], 0], "ordering": "forward"}
    actual, expected = (
        NestedVarianceAnalyzer("tweedie", **options).fit(X, y * k) for k in (scale, 1)
    )
    columns = ["variance", "p_value"]
    assert_allclose(actual.results_[columns], expected.results_[columns], rtol=1e-6)
    assert_allclose(np.diff(actual.results_["bic"]), np.diff(expected.results_["bic"]), rtol=1e-6)


@pytest.mark.parametrize("power", [1.05, 1.5, 1.95])
def test_level_with_only_zeros_has_infinite_coefficient(power):
    X, y = simulate_regression("tweedie")
    is_zero_level = np.arange(len(y)) < 20
    analyzer = NestedVarianceAnalyzer("tweedie", power=power)
    expected = [*analyzer.fit(X[20:], y[20:]).models_[-1].coef, -np.inf]
    with pytest.warns(UserWarning, match="Separation"):
        analyzer.fit(np.column_stack([X, is_zero_level]), y * ~is_zero_level)
    assert_allclose(analyzer.models_[-1].coef, expected, rtol=1e-6)


@pytest.mark.parametrize("slope", [0, 1])
def test_perfect_fit_is_flagged_and_selected(slope):
    X, _ = simulate_regression("tweedie")
    analyzer = NestedVarianceAnalyzer("tweedie").fit(X, 3 * np.exp(slope * X[:, 0]))
    assert (analyzer.best_index_, analyzer.results_["status"][slope]) == (slope, "perfect fit")


@pytest.mark.parametrize(
    ("family", "power", "sign", "message"),
    [
        ("tweedie", 1, 1, "power must be strictly between 1 and 2.*got 1"),
        ("tweedie", 2.0, 1, "family='gamma' for 2"),
        ("tweedie", 1.5, -1, "requires nonnegative amounts"),
        ("poisson", 1.2, 1, "does not accept power; got power=1.2"),
    ],
)
def test_invalid_power_or_response_raises(family, power, sign, message):
    X, y = simulate_regression("tweedie")
    with pytest.raises(ValueError, match=message):
        NestedVarianceAnalyzer(family, power=power).fit(X, sign * y)
