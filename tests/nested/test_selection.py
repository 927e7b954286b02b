"""Tests of model selection with nearly as many columns as rows."""

import numpy as np
import pytest

from skvar import NestedVarianceAnalyzer
from tests.nested.simulate import simulate_response

pytestmark = pytest.mark.filterwarnings(
    "ignore:Separation|Monotone|The chain stops:UserWarning",
    "ignore::sklearn.exceptions.ConvergenceWarning",
)


def fit_wide_chain(seed, coefficients=(), family="gaussian", n_features=38, **options):
    """Fit a chain to 40 rows, whose leading columns have the given coefficients."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, n_features))
    y = simulate_response(family, X[:, : len(coefficients)] @ np.array(coefficients), rng)
    return NestedVarianceAnalyzer(family, **options).fit(X, y)


@pytest.mark.parametrize(
    "options",
    [{}, {"criterion": "aic"}, {"ordering": "forward"}, {"ordering": "forward", "n_features": 100}],
)
def test_gaussian_selection_rejects_noise_and_keeps_signal(options):
    for seed in range(20):
        assert fit_wide_chain(seed, **options).best_index_ <= 3
    for seed in range(5):
        analyzer = fit_wide_chain(seed, [2, -2], **options)
        assert analyzer.support_[:2].all()
        assert analyzer.best_index_ <= 5


@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma", "tweedie", "cox"])
@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_selection_rejects_noise_in_every_family(family, criterion):
    for seed in range(3):
        assert fit_wide_chain(seed, family=family, criterion=criterion).best_index_ <= 6


def test_selection_keeps_dense_signal():
    for seed in range(5):
        assert fit_wide_chain(seed, [5] * 30).best_index_ in (30, 31, 32)


def test_criterion_columns_are_unchanged_and_summary_reports_override():
    analyzer = fit_wide_chain(0)
    results = analyzer.results_
    expected = -2 * results["loglik"] + np.log(40) * results["n_params"]
    np.testing.assert_allclose(results["bic"], expected)
    assert (analyzer.best_index_, results["bic"].idxmin()) == (0, 38)
    assert "The criterion is lowest at model 38" in analyzer.summary()
