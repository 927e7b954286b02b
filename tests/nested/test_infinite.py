"""Tests of infinite coefficients, which separation and monotone likelihood cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

from skvar import NestedVarianceAnalyzer
from tests.nested.simulate import simulate_regression, simulate_response

FAMILIES = ["binomial", "poisson", "negative_binomial", "cox"]


def make_separated_data(family, level, n_levels=6, level_size=30):
    """Return X, y and the mask of the `level_size` rows of `level`, which has no events."""
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(n_levels), np.where(np.arange(n_levels) == level, level_size, 30))
    X = pd.DataFrame({"group": pd.Categorical(group), "dose": rng.normal(size=len(group))})
    y, is_separated = simulate_response(family, 1.5 * X["dose"].to_numpy(), rng), group == level
    y[is_separated] = [0.5, 0] if family == "cox" else 0
    return X, y, is_separated


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("level", "n_levels", "level_size"), [(2, 6, 30), (0, 6, 1), (0, 12, 30)])
@pytest.mark.parametrize("terms", [None, "group + dose"])
def test_separated_level_does_not_affect_other_coefficients(
    family, level, n_levels, level_size, terms
):
    X, y, is_separated = make_separated_data(family, level, n_levels, level_size)
    with pytest.warns(UserWarning, match=rf"from term 'group' on.* for group\[{level}\],"):
        analyzer = NestedVarianceAnalyzer(family, terms=terms).fit(X, y)
    X_subset = X[~is_separated]
    reference = NestedVarianceAnalyzer(family).fit(X_subset, y[~is_separated])
    name, table = f"group[{level}]", analyzer.models_[2].table()
    assert analyzer.best_index_ == analyzer.reference_index_ == 2
    assert analyzer.results_["status"][2].endswith(f": {name}")
    assert table.loc[name, "coef"] == -np.inf
    assert table.loc[name].drop("coef").isna().all()
    pd.testing.assert_frame_equal(table.drop(name), reference.models_[2].table(), rtol=1e-5)
    assert_allclose(analyzer.results_["variance"], reference.results_["variance"], rtol=1e-6)
    assert_allclose(analyzer.results_["loglik"][1:], reference.results_["loglik"][1:])
    assert_allclose(analyzer.predict(X_subset), reference.predict(X_subset), rtol=1e-6, atol=1e-7)
    assert analyzer.predict(X[is_separated]).max() < (-15 if family == "cox" else 1e-7)


def test_separated_reference_level_makes_all_contrasts_infinite():
    X, y, is_separated = make_separated_data("poisson", 0, 3)
    dummies = pd.get_dummies(X, drop_first=True)
    with pytest.warns(UserWarning, match="for intercept, group_1, group_2,"):
        model = NestedVarianceAnalyzer("poisson").fit(dummies, y).models_[-1]
    assert_array_equal(model.coef[[0, 2, 3]], [-np.inf, np.inf, np.inf])
    expected = NestedVarianceAnalyzer("poisson").fit(X[~is_separated], y[~is_separated]).models_[-1]
    assert_allclose(model.table().loc["dose"], expected.table().loc["dose"], rtol=1e-6)


@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
def test_terms_after_infinite_coefficient_are_fitted(family):
    X, y = simulate_regression(family, n_samples=400, n_features=30)
    separated_rows = np.flatnonzero((y[:, 1] if family == "cox" else y) == 0)[:10]
    X[:, 2] = is_separated = np.isin(np.arange(400), separated_rows)
    with pytest.warns(UserWarning, match="from term 'x2' on"):
        analyzer = NestedVarianceAnalyzer(family).fit(X, y)
    reference = NestedVarianceAnalyzer(family).fit(X[~is_separated], y[~is_separated])
    assert analyzer.results_["status"].str.endswith(": x2").tolist() == [False] * 3 + [True] * 28
    finite_coef = np.delete(analyzer.models_[-1].coef, -28)
    assert_allclose(finite_coef, reference.models_[-1].coef, atol=1e-8)
    assert_allclose(analyzer.results_["variance"], reference.results_["variance"], rtol=1e-6)


@pytest.mark.parametrize(("ordering", "expected_index"), [("given", 2), ("forward", 1)])
@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_complete_separation_is_flagged_as_perfect_fit(ordering, expected_index, criterion):
    X, species = load_iris(return_X_y=True)
    analyzer = NestedVarianceAnalyzer("binomial", ordering=ordering, criterion=criterion)
    with pytest.warns(UserWarning, match="predicted perfectly"):
        analyzer.fit(X, species == 0)
    assert analyzer.results_["status"][expected_index].startswith("perfect fit")
    assert analyzer.best_index_ == expected_index
    assert_allclose(analyzer.predict_proba(X)[:, 1], species == 0, atol=1e-9)
