"""Tests of the analyzer's scikit-learn estimator interface."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import is_classifier, is_regressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import d2_tweedie_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from skvar import NestedVarianceAnalyzer
from tests.nested.simulate import REGRESSION_FAMILIES, simulate_arma, simulate_regression

REGRESSION_METHODS = {"transform", "fit_transform", "get_support", "set_output", "predict"}
METHODS_BY_FAMILY = {
    "gaussian": REGRESSION_METHODS,
    "binomial": REGRESSION_METHODS | {"predict_proba", "decision_function"},
    "poisson": REGRESSION_METHODS,
    "negative_binomial": REGRESSION_METHODS,
    "gamma": REGRESSION_METHODS,
    "tweedie": REGRESSION_METHODS,
    "cox": REGRESSION_METHODS | {"predict_survival"},
    "ar": {"forecast", "forecast_band"},
    "arma": {"forecast", "forecast_band"},
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("family", [*REGRESSION_FAMILIES, "negative_binomial", "gamma", "tweedie"])
def test_passes_scikit_learn_estimator_checks(family):
    analyzer = NestedVarianceAnalyzer(family)
    check_results = estimator_checks.check_estimator(analyzer, on_fail=None)
    errors = [str(result["exception"]) for result in check_results if result["status"] == "failed"]
    # A few checks ignore the tag for positive targets, and pass a zero.
    zero_target_message = "'gamma' needs positive y, but it is 0"
    assert [error for error in errors if zero_target_message not in error] == []
    # Tags can disable checks, so the number of checks that passed is asserted too.
    n_passed = sum(result["status"] == "passed" for result in check_results)
    assert n_passed >= (50 if family in ("cox", "gamma") else 60)
    if family == "gamma":
        return
    for check in (
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ):
        check("NestedVarianceAnalyzer", analyzer)


@pytest.mark.parametrize("family", METHODS_BY_FAMILY)
def test_available_methods_and_tags_depend_on_family(family):
    analyzer = NestedVarianceAnalyzer(family)
    all_methods = set().union(*METHODS_BY_FAMILY.values())
    assert {name for name in all_methods if hasattr(analyzer, name)} == METHODS_BY_FAMILY[family]
    assert is_classifier(analyzer) == (family == "binomial")
    assert is_regressor(analyzer) == (
        family in ("gaussian", "poisson", "negative_binomial", "gamma", "tweedie")
    )


def test_selects_features_as_intermediate_pipeline_step():
    X, y = simulate_regression("gaussian")
    frame = pd.DataFrame(X[:, ::-1], columns=list("dcba"), index=np.arange(len(y)) + 7)
    steps = StandardScaler(), NestedVarianceAnalyzer(ordering="forward"), LinearRegression()
    pipeline = make_pipeline(*steps).set_output(transform="pandas").fit(frame, y)
    assert pipeline[-1].feature_names_in_.tolist() == ["b", "a"]
    assert pipeline[:-1].transform(frame).index.equals(frame.index)
    assert_allclose(pipeline.predict(frame), pipeline[:-1].predict(frame))


@pytest.mark.parametrize("family", REGRESSION_FAMILIES)
def test_grid_search_tunes_terms_of_final_pipeline_step(family):
    pipeline = make_pipeline(StandardScaler(), NestedVarianceAnalyzer(family))
    param_grid = {"nestedvarianceanalyzer__terms": [{"noise": [2, 3]}, {"signal": [0, 1]}]}
    search = GridSearchCV(pipeline, param_grid, error_score="raise")
    assert search.fit(*simulate_regression(family)).best_index_ == 1


def test_metadata_routing_passes_offset_to_fit_score_and_predict():
    X, _ = simulate_regression("poisson")
    rng = np.random.default_rng(0)
    offset = rng.normal(size=len(X))
    y, analyzer = rng.poisson(np.exp(offset + X[:, 0])), NestedVarianceAnalyzer("poisson")
    expected_scores = []
    for train, test in KFold(3).split(X):
        analyzer.fit(X[train], y[train], offset=offset[train])
        mean = analyzer.predict(X[test], offset=0) * np.exp(offset[test])
        expected_scores.append(d2_tweedie_score(y[test], mean, power=1))
    with pytest.raises(ValueError, match="scoring require offset"):
        analyzer.score(X, y)
    with config_context(enable_metadata_routing=True):
        analyzer.set_fit_request(offset=True).set_score_request(offset=True)
        scores = cross_val_score(analyzer, X, y, cv=3, params={"offset": offset})
        pipeline = make_pipeline(StandardScaler(), analyzer.set_predict_request(offset=True))
        pipeline.fit(X[train], y[train], offset=offset[train])
        assert_allclose(pipeline.predict(X[test], offset=offset[test]), mean)
    assert_allclose(scores, expected_scores)


def test_pickle_contains_results_but_not_training_data():
    X, y = simulate_regression("poisson", 20_000)
    chain = NestedVarianceAnalyzer("poisson").fit(X, y)
    serialized = pickle.dumps(chain)
    assert len(serialized) < len(X)
    assert_allclose(pickle.loads(serialized).models_[2].covariance, chain.models_[2].covariance)


def test_refit_with_another_family_removes_stale_attributes():
    analyzer = NestedVarianceAnalyzer("binomial").fit(*simulate_regression("binomial"))
    x = simulate_arma()
    analyzer.set_params(family="ar").fit(x)
    assert not hasattr(analyzer, "classes_")
    assert_allclose(analyzer.forecast(2), NestedVarianceAnalyzer("ar").fit(x).forecast(2))


@pytest.mark.parametrize("criterion", ["aic", "bic", "cv"])
def test_summary_reports_selected_model_and_variance_decreases(criterion):
    X, y = simulate_regression("gaussian")
    long_name = "a very long name" * 5
    frame = pd.DataFrame(X, columns=["age", "dose", long_name, "site"])
    chain = NestedVarianceAnalyzer(criterion=criterion).fit(frame, y)
    summary, variance = chain.summary(), chain.results_["variance_refit"]
    best_index = chain.results_["validation_loss" if criterion == "cv" else criterion].idxmin()
    assert f"model {best_index}, with age, dose" in summary
    assert (variance.diff() < 0).any()
    for k in range(1, 5):
        assert (f"falls at step {k}" in summary) == (variance[k] < variance[k - 1])
    assert long_name in summary
    assert "prediction_variance" in summary
    assert max(map(len, repr(summary).splitlines())) <= 100


@pytest.mark.parametrize("names", [list("abcd"), [1, 2, 3, 4]])
def test_results_frame_shares_no_state_between_fits(names):
    X, y = simulate_regression("gaussian")
    first, second = (
        NestedVarianceAnalyzer().fit(pd.DataFrame(X, columns=names), y).results_ for _ in range(2)
    )
    first.columns.name, first.loc[0, ["bias", "status"]] = "changed", [0.0, "changed"]
    pd.testing.assert_frame_equal(second, pd.DataFrame(second.to_dict("list")))
    assert first["term"].tolist() == ["(intercept)", *names]
