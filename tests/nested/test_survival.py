"""Tests of Cox models with strata and late entry, and of their survival functions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from skvar import NestedVarianceAnalyzer
from tests.nested.simulate import simulate_regression

TIE_METHODS = ["efron", "breslow"]


def make_survival_data(late_entry=True):
    """Return 150 rows in three sites, with tied times. With `late_entry`, half enter late."""
    values, target = simulate_regression("cox", n_features=2)
    X = pd.DataFrame(values, columns=["a", "b"]).assign(site=np.array([*"pqr"])[np.arange(150) % 3])
    stop = target[:, 0] + 0.1
    start = np.where(np.arange(150) % 2, (stop / 3).round(1) + 0.01, 0)
    y = pd.DataFrame({"start": start, "stop": stop, "event": target[:, 1]})
    return X, y if late_entry else y.drop(columns="start")


@pytest.mark.parametrize("ties", TIE_METHODS)
@pytest.mark.parametrize("late_entry", [False, True])
def test_strata_and_late_entry_match_phreg(ties, late_entry):
    X, y = make_survival_data(late_entry)
    analyzer = NestedVarianceAnalyzer("cox", ties=ties).fit(X, y, strata="site")
    reference = sm.PHReg(y["stop"], X[["a", "b"]], y["event"], y.get("start"), X["site"], ties=ties)
    model = analyzer.models_[-1]
    assert model.names == ["a", "b"]
    assert_allclose(reference.score(model.coef), 0, atol=1e-9)
    assert_allclose(np.linalg.inv(model.covariance), -reference.hessian(model.coef), rtol=1e-7)
    assert_allclose(analyzer.results_["loglik"][2], reference.loglike(model.coef))


@pytest.mark.parametrize(
    ("ties", "late_entry", "expected_concordance", "expected_survival"),
    [
        (
            "efron",
            False,
            0.7073514,
            [0.9779163, 0.16834, 0.0003322099, 0.8588132, 0.1029084, 2.165091e-10],
        ),
        (
            "efron",
            True,
            0.6709806,
            [0.9636332, 0.1524029, 0.0007143093, 0.7572108, 0.07345653, 6.064302e-08],
        ),
        (
            "breslow",
            False,
            0.7069996,
            [0.9777002, 0.1990499, 0.000686687, 0.8674894, 0.1331879, 2.725833e-09],
        ),
        (
            "breslow",
            True,
            0.6699851,
            [0.963129, 0.1823603, 0.001423912, 0.7845596, 0.103658, 4.162951e-07],
        ),
    ],
)
def test_survival_and_concordance_match_r(
    ties, late_entry, expected_concordance, expected_survival
):
    """Compare with `survfit` and `concordance` from R's survival 3.5.

    The R model is `coxph(y ~ a + b + strata(site))`.
    """
    X, y = make_survival_data(late_entry)
    analyzer = NestedVarianceAnalyzer("cox", ties=ties).fit(X, y, strata="site")
    survival = analyzer.predict_survival(X[:2], [0, 0.1, 1.05, 99])
    assert_allclose(survival, np.c_[[1, 1], np.reshape(expected_survival, (2, 3))], rtol=1e-6)
    assert_allclose(analyzer.score(X, y), expected_concordance, rtol=1e-6)
    X_shifted = X[["a", "b"]].to_numpy() + 1e5
    analyzer.fit(X_shifted, y, strata=X["site"].tolist())
    assert_allclose(analyzer.predict_survival(X_shifted[1:2], 1.05, strata=["q"]), survival[1, 2])
    with pytest.raises(ValueError, match="predict_survival requires strata"):
        analyzer.predict_survival(X_shifted, 1.05)
    with pytest.raises(ValueError, match="stratum 'z' was not seen"):
        analyzer.predict_survival(X_shifted[:1], 1.05, strata=["z"])


@pytest.mark.parametrize("ties", TIE_METHODS)
def test_fit_is_invariant_to_episode_splitting(ties):
    X, y = make_survival_data()
    weights, is_split = 1 + np.arange(150) % 4, y["stop"] > 0.45
    first_episodes = y.assign(
        start=0.0, stop=y["stop"].clip(upper=0.45), event=y["event"] * ~is_split
    )
    y_split = pd.concat([first_episodes, y[is_split].assign(start=0.45)])
    # A column that is constant within each risk set is aliased with the baseline hazard.
    X_split = X.loc[y_split.index].assign(period=y_split["start"].to_numpy())
    analyzer = NestedVarianceAnalyzer("cox", terms=list(X_split), ties=ties)
    analyzer.fit(X_split, y_split, weights[y_split.index], strata="site")
    reference = NestedVarianceAnalyzer("cox", ties=ties)
    reference.fit(X, y[["stop", "event"]], weights, strata="site")
    assert analyzer.models_[-1].aliased == ["site[q]", "site[r]", "period"]
    assert_allclose(analyzer.models_[-1].table(), reference.models_[-1].table(), rtol=1e-6)
    assert_allclose(analyzer.predict_survival(X_split[:9], 1), reference.predict_survival(X[:9], 1))


def test_training_and_validation_losses_have_same_scale():
    results = (
        NestedVarianceAnalyzer("cox", cv=5).fit(*simulate_regression("cox", n_features=12)).results_
    )
    optimism = results["validation_loss"] - results["train_loss"]
    assert_allclose(optimism[0], 0, atol=1e-12)
    assert 0 < optimism[2] < optimism[12]


def test_multiple_strata_columns_define_one_stratum_per_combination():
    X, y = make_survival_data()
    X = X.assign(cohort=np.arange(150) < 70)
    labels = (X["site"] + X["cohort"].astype(str)).to_numpy()
    reference = NestedVarianceAnalyzer("cox").fit(X[["a", "b"]], y, strata=labels)
    expected = reference.predict_survival(X[["a", "b"]], 1, strata=labels)
    for strata in (["site", "cohort"], X[["site", "cohort"]]):
        analyzer = NestedVarianceAnalyzer("cox").fit(X, y, strata=strata)
        assert_allclose(analyzer.predict_survival(X, 1), expected)


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize("has_start", [False, True])
def test_times_that_differ_by_rounding_error_are_tied(unit, has_start):
    X, y = simulate_regression("cox")
    rng = np.random.default_rng(0)
    entry = rng.uniform(0, 2000, (len(y), 1))
    times = np.column_stack([(rng.uniform(size=len(y)) * y[:, 0]).round(1), y[:, 0] + 0.1]).round(1)
    times = times if has_start else times[:, 1:]
    durations = (entry + times) - entry
    assert len(np.unique(durations)) > len(np.unique(times))
    actual, expected = (
        NestedVarianceAnalyzer("cox").fit(X, np.column_stack([values, y[:, 1]])).results_
        for values in (durations * unit, times)
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-9)


@pytest.mark.parametrize("transform", [lambda time: 1.7e9 + time, lambda time: np.exp(time / 5)])
def test_distinct_times_are_not_tied_by_distant_origin_or_long_tail(transform):
    X, _ = simulate_regression("cox", 100)
    ranks = np.random.default_rng(0).permutation(100) + 1.0
    actual, expected = (NestedVarianceAnalyzer("cox").fit(X, y) for y in (transform(ranks), ranks))
    pd.testing.assert_frame_equal(actual.results_, expected.results_)


@pytest.mark.parametrize(
    ("codes", "remedy"),
    [([1, 2], "subtract 1"), ([0, 1, 2], "competing risks"), ([0.5, 2], "order of the columns")],
)
def test_invalid_status_error_suggests_matching_remedy(codes, remedy):
    X, y = simulate_regression("cox")
    with pytest.raises(ValueError, match=remedy) as error:
        NestedVarianceAnalyzer("cox").fit(X, np.column_stack([y[:, 0], np.resize(codes, len(y))]))
    assert ("subtract 1" in str(error.value)) == (codes == [1, 2])
