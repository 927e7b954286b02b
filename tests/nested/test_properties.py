"""Property-based tests of the chain's invariants, and a Monte Carlo test of its covariance."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from skvar import NestedVarianceAnalyzer
from tests.nested.simulate import (
    REGRESSION_FAMILIES,
    simulate_arma,
    simulate_regression,
    simulate_response,
)

pytestmark = pytest.mark.filterwarnings("ignore:Separation|Monotone:UserWarning")
SEEDS = st.integers(0, 2**32 - 1)


@pytest.mark.parametrize("family", [*REGRESSION_FAMILIES, "ar", "arma"])
@settings(max_examples=25)
@given(seed=SEEDS, n=st.integers(25, 120), forward=st.booleans())
def test_bias_and_variance_are_monotone_and_eigenvalues_interlace(family, seed, n, forward):
    rng = np.random.default_rng(seed)
    ordering = "forward" if forward and family != "arma" else "given"
    if family in REGRESSION_FAMILIES:
        X, y = simulate_regression(family, n, 5, seed)
        fit_args = X * 10 ** rng.uniform(-4, 4, 5), y, rng.uniform(0.5, 3, n)
    else:
        fit_args = [simulate_arma(rng.uniform(-0.9, 0.9, 1), rng.uniform(-0.9, 0.9, 2), n, seed)]
    chain = NestedVarianceAnalyzer(family, ordering=ordering).fit(*fit_args)

    bias = chain.results_["bias"].to_numpy()
    assert np.all(np.diff(bias) <= 1e-10 * abs(bias[0]))
    models = chain.models_[: chain.reference_index_ + 1]
    variances = chain.results_["variance"].to_numpy()[: len(models)]
    assert np.all(variances[:-1] <= variances[1:] * (1 + 1e-10))
    for parent, model, variance in zip(models, models[1:], variances[1:], strict=False):
        assert np.all(model.eigenvalues[:-1] <= parent.eigenvalues * (1 + 1e-10))
        assert np.all(parent.eigenvalues <= model.eigenvalues[1:] * (1 + 1e-10))
        assert_allclose(variance * model.eigenvalues[0], 1, rtol=1e-9)


@pytest.mark.parametrize("family", REGRESSION_FAMILIES)
@settings(max_examples=25)
@given(seed=SEEDS, max_weight=st.sampled_from([3, 40]))
def test_integer_weights_equal_repeated_rows(family, seed, max_weight):
    X, y = simulate_regression(family, 60, 3, seed)
    rng = np.random.default_rng(seed)
    weights = rng.integers(0, max_weight + 1, 60)
    indices = rng.permutation(np.repeat(np.arange(60), weights))
    weighted = NestedVarianceAnalyzer(family).fit(X, y, weights)
    repeated = NestedVarianceAnalyzer(family).fit(X[indices], y[indices])
    pd.testing.assert_frame_equal(weighted.results_, repeated.results_, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("family", REGRESSION_FAMILIES)
@settings(max_examples=25)
@given(seed=SEEDS)
def test_results_except_variances_are_invariant_to_affine_column_scaling(family, seed):
    X, y = simulate_regression(family, seed=seed)
    rng = np.random.default_rng(seed)
    scales = rng.permutation([1e-6, 1e6, -1, 1e-9])
    original = NestedVarianceAnalyzer(family).fit(X, y)
    scaled = NestedVarianceAnalyzer(family).fit((X + rng.uniform(0, 1e4, 4)) * scales, y)
    invariant_results = (
        chain.results_.drop(columns=["variance", "variance_refit"]) for chain in (original, scaled)
    )
    pd.testing.assert_frame_equal(*invariant_results, rtol=1e-7, atol=1e-8)
    expected_slopes = original.models_[-1].coef[-4:]
    assert_allclose(scaled.models_[-1].coef[-4:] * scales, expected_slopes, atol=1e-9)


@pytest.mark.parametrize("link", ["logit", "probit"])
@settings(max_examples=60)
@given(seed=SEEDS, n=st.integers(8, 40), use_dummies=st.booleans())
def test_separation_status_matches_linear_program(link, seed, n, use_dummies):
    X, y = simulate_regression("binomial", n, 3, seed)
    X, y[:2] = (X > 1).astype(float) if use_dummies else np.exp(2 * X), (0, 1)
    signed_design = np.column_stack([np.ones(n), X]) * (2 * y[:, None] - 1)
    margin = -linprog(-signed_design.sum(axis=0), -signed_design, np.zeros(n), bounds=(-1, 1)).fun
    status = NestedVarianceAnalyzer("binomial", link=link).fit(X, y).results_["status"].iloc[-1]
    assert ("separation" in status) == (margin > 1e-6)


@pytest.mark.parametrize("family", [*REGRESSION_FAMILIES, "ar", "arma"])
def test_reported_covariance_matches_sampling_covariance(family):
    n_replicates, rng = 400, np.random.default_rng(1)
    X = simulate_regression("gaussian", 600, 2)[0]
    analyzer = NestedVarianceAnalyzer(family, orders={"ar": 2, "arma": [(1, 1)]}.get(family))
    ar, ma = ([0.5, -0.3], []) if family == "ar" else ([0.5], [0.4])
    models = []
    for seed in range(n_replicates):
        if family in REGRESSION_FAMILIES:
            analyzer.fit(X, simulate_response(family, X @ [0.4, -0.3], rng))
        else:
            analyzer.fit(simulate_arma(ar, ma, 600, seed))
        models.append(analyzer.models_[-1])
    covariance = np.mean([model.covariance for model in models], axis=0)
    estimates = np.array([model.coef[-len(covariance) :] for model in models])
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), estimates.T)
    # The tolerance is three standard errors of a sample variance.
    assert_allclose(np.cov(whitened), np.eye(len(covariance)), atol=3 * np.sqrt(2 / n_replicates))
