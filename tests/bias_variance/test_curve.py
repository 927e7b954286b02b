"""Tests of `bias_variance_curve` against closed forms and invariance properties."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    LassoCV,
    LinearRegression,
    LogisticRegression,
    Ridge,
    RidgeClassifier,
)
from sklearn.metrics import brier_score_loss, pairwise_distances
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor, kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

from skvar import (
    BiasVarianceDisplay,
    NestedVarianceAnalyzer,
    TrendFilterLogVariance,
    TrendFilterMean,
    bias_variance_curve,
)

METRIC_COLUMNS = ["train_loss", "validation_loss", "squared_bias", "variance"]
BOOTSTRAP_OPTIONS = {"resampling": "bootstrap"}


def compute_curve(estimator, X, y, param_name="alpha", param_range=(1.0, 100.0), **options):
    options = {"random_state": 0, "n_resamples": 4, "cv": 2} | options
    return bias_variance_curve(
        estimator, X, y, param_name=param_name, param_range=param_range, **options
    )


def make_linear_data(n_samples=80, n_features=3, seed=0):
    """Return X, y and the conditional mean of a linear model with unit coefficients and noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features))
    truth = 1 + X.sum(axis=1)
    return X, truth + rng.normal(size=n_samples), truth


def test_bootstrap_matches_least_squares_closed_form():
    X, y, truth = make_linear_data(n_samples=4000, n_features=9)
    options = {"truth": truth, "n_resamples": 150, **BOOTSTRAP_OPTIONS}
    result = compute_curve(LinearRegression(), X, y, "fit_intercept", [True, False], **options)
    # With unit noise and 2,000 training rows, each parameter adds 1/2000 to the variance. Omitting
    # the intercept of 1 adds a squared bias of 1, which doubles the residual variance.
    noise_variance = np.var(y - truth)
    assert_allclose(
        result["variance"],
        np.array([10 * noise_variance, 9 * (noise_variance + 1)]) / 2000,
        rtol=0.05,
    )
    assert_allclose(result["squared_bias"], [0, 1], atol=0.02)
    assert_allclose(result["validation_loss"], [noise_variance, noise_variance + 1], rtol=0.02)
    assert np.all(result["train_loss"] < result["validation_loss"])


def test_halves_match_nearest_neighbors_closed_form():
    """For a constant mean and unit noise, k nearest neighbors have variance 1/k and no bias."""
    X, y, truth = make_linear_data(n_samples=3000, n_features=1)
    noise, zero_mean = y - truth, np.zeros(3000)
    result = compute_curve(
        KNeighborsRegressor(), X, noise, "n_neighbors", [1, 4], truth=zero_mean, n_resamples=10
    )
    assert_allclose(result["variance"], np.var(noise) / np.array([1, 4]), rtol=0.06)
    assert_allclose(result["squared_bias"], 0, atol=0.03)


def test_automatic_early_stopping_is_preserved_on_halves():
    """The fold exceeds the sample count for automatic early stopping, but its halves do not."""
    X, y, _ = make_linear_data(n_samples=14_000)
    labels, folds = y + 3 * np.roll(y, 1) > 4, [(np.arange(11_000), np.arange(11_000, 14_000))]
    boosting = make_pipeline(HistGradientBoostingClassifier())
    param_name = "histgradientboostingclassifier__max_iter"
    result = compute_curve(boosting, X, labels, param_name, [50, 400], cv=folds, n_resamples=2)
    assert_allclose(result["validation_loss"][1], result["validation_loss"][0], rtol=0.005)
    assert result["validation_loss"].max() < labels.var()


def test_squared_bias_is_unbiased_with_two_resamples():
    """The bootstrap distribution of the sample mean is centered on it, with variance s²/n."""
    X, y, _ = make_linear_data(n_samples=20)
    folds = [(np.arange(10), np.arange(10, 20))] * 1500
    truth = np.full(20, y[:10].mean())
    options = {"truth": truth, "cv": folds, "n_resamples": 2, **BOOTSTRAP_OPTIONS}
    result = compute_curve(DummyRegressor(), X, y, "strategy", ["mean"], **options)
    variance = y[:10].var() / 10
    assert_allclose(result["variance"], variance, rtol=0.1)
    assert_allclose(result["squared_bias"], 0, atol=0.1 * variance)
    assert_allclose(result["train_loss"], y[:10].var() - variance, rtol=0.05)
    assert_allclose(
        result["validation_loss"], np.mean((y[10:] - truth[0]) ** 2) + variance, rtol=0.05
    )


@settings(max_examples=10)
@given(seed=st.integers(0, 2**31), scale=st.sampled_from([1e-9, 1, 1e9]))
def test_decomposition_is_additive_and_scale_equivariant(seed, scale):
    X, y, _ = make_linear_data(seed=seed)
    original, rescaled = (
        compute_curve(Ridge(), X, target, random_state=seed) for target in (y, scale * (y + 1e6))
    )
    assert_allclose(original["validation_loss"], original["squared_bias"] + original["variance"])
    assert_allclose(rescaled[METRIC_COLUMNS] / scale**2, original[METRIC_COLUMNS], rtol=1e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classifier_loss_is_brier_score(n_classes):
    X, _, _ = make_linear_data()
    labels = np.array(["a", "b", "c"])[np.arange(80) ** 2 // 7 % n_classes]
    uniform = np.full((80, n_classes), 1 / n_classes)
    result = compute_curve(DummyClassifier(), X, labels, "strategy", ["uniform"], truth=uniform)
    expected_score = brier_score_loss(labels, uniform)
    assert_allclose(
        result.loc[0, METRIC_COLUMNS].astype(float),
        [expected_score, expected_score, 0, 0],
        atol=1e-15,
    )


def test_classifier_loss_without_predict_proba_is_error_rate():
    X, y, _ = make_linear_data()
    result = compute_curve(RidgeClassifier(), X, y > 2.5, param_range=[1e9])
    assert_allclose(result["validation_loss"], np.mean(y > 2.5))


def test_every_resample_contains_minority_class():
    X, _, _ = make_linear_data(n_samples=40)
    result = compute_curve(
        LogisticRegression(), X, np.arange(40) < 2, param_range=[1e9], n_resamples=20
    )
    assert_allclose(result["validation_loss"], 0.05, rtol=0.1)


def test_result_is_independent_of_input_container():
    X, y, truth = make_linear_data()
    expected = compute_curve(Ridge(tol=1e-12), X, y, truth=truth)
    index = np.arange(80)[::-1]
    for features, target in [
        (X.tolist(), y.tolist()),
        (sparse.coo_matrix(X), y[:, None]),
        (pd.DataFrame(X, index).convert_dtypes(), pd.Series(y, index, dtype="Float64")),
        (pl.DataFrame(X), pl.Series(y)),
        (X, np.column_stack([y, y])),
    ]:
        truth_argument = (
            np.column_stack([truth, truth]) if np.shape(target) == (80, 2) else lambda _: truth
        )
        pd.testing.assert_frame_equal(
            compute_curve(Ridge(tol=1e-12), features, target, truth=truth_argument), expected
        )


def test_precomputed_kernel_is_indexed_by_rows_and_columns():
    X, y, _ = make_linear_data()
    expected = compute_curve(KernelRidge(), X, y)
    pd.testing.assert_frame_equal(
        compute_curve(KernelRidge(kernel="precomputed"), X @ X.T, y), expected
    )


def test_pipeline_accepts_dataframe_with_string_column():
    X = pd.DataFrame({"kind": list("abcd") * 30})
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]))
    pipeline = make_pipeline(encoder, DecisionTreeRegressor())
    param_name = "decisiontreeregressor__max_depth"
    result = compute_curve(pipeline, X, np.arange(120) % 4, param_name, [1, None])
    assert result["param"].tolist() == [1, None]
    # The best stump splits an extreme level from the other three, which gives a loss of 0.5.
    assert result["validation_loss"][0] >= 0.5
    assert_allclose(result.loc[1, METRIC_COLUMNS].astype(float), 0)


def test_seeded_result_is_independent_of_n_jobs(capsys):
    X, y, _ = make_linear_data()
    tree = ExtraTreeRegressor()
    serial = compute_curve(tree, X, y, "max_depth", [2, 4])
    assert not capsys.readouterr().err
    parallel = compute_curve(tree, X, y, "max_depth", [2, 4], n_jobs=2, verbose=1)
    assert "16/16" in capsys.readouterr().err
    pd.testing.assert_frame_equal(parallel, serial)
    assert not serial.equals(compute_curve(tree, X, y, "max_depth", [2, 4], random_state=1))
    assert tree.get_params() == ExtraTreeRegressor().get_params()


def test_result_is_invariant_to_duplicate_rows_within_groups():
    X, y, _ = make_linear_data()
    original = compute_curve(
        LinearRegression(), X, y, "fit_intercept", [True], groups=np.arange(80)
    )
    rows = np.arange(80).repeat(5)
    duplicated = compute_curve(
        LinearRegression(), X[rows], y[rows], "fit_intercept", [True], groups=rows
    )
    pd.testing.assert_frame_equal(duplicated, original)


def test_zero_weight_rows_do_not_affect_result():
    X, y, _ = make_linear_data()
    weights = np.arange(80) % 5
    options = {"params": {"sample_weight": weights}, "cv": PredefinedSplit(np.arange(80) % 2)}
    corrupted = compute_curve(Ridge(), X, np.where(weights, y, 1e3), **options)
    pd.testing.assert_frame_equal(corrupted, compute_curve(Ridge(), X, y, **options))


@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
def test_increasing_lam_decreases_variance_and_increases_bias(penalty):
    time = np.arange(200.0)
    truth = np.sin(time / 15)
    y = truth + np.random.default_rng(0).normal(0, 0.3, 200)
    y[50] = np.nan
    model = TrendFilterMean(penalty=penalty, time_step=1)
    lams = [0.01, 10 if penalty == "lasso" else 1000, 1e8]
    result = compute_curve(model, time[:, None], y, "lam", lams, truth=truth, cv=5)
    assert result["train_loss"].is_monotonic_increasing
    assert result["variance"].idxmax() == 0
    assert result["squared_bias"].idxmax() == 2
    assert result["validation_loss"].idxmin() == 1


def test_variance_filter_is_scored_on_squared_targets():
    time = np.arange(600.0)
    variance = np.exp(np.sin(time / 40))
    y = np.random.default_rng(0).normal(0, np.sqrt(variance))
    model = TrendFilterLogVariance(penalty="ridge", time_step=1)
    result = compute_curve(model, time[:, None], y, "lam", [1e5, 1e14], truth=variance, cv=5)
    assert result["squared_bias"][0] < result["squared_bias"][1] / 2
    noise_variance = result["validation_loss"] - result["squared_bias"] - result["variance"]
    assert_allclose(noise_variance, np.mean((y**2 - variance) ** 2), rtol=0.15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"param_range": []}, "param_range is empty"),
        ({"param_name": "depth"}, "Invalid parameter 'depth'"),
        ({"resampling": "jackknife"}, "resampling must be"),
        ({"n_resamples": 1}, "at least 2"),
        ({"groups": np.arange(80) % 2}, "two training rows, or groups"),
        ({"truth": np.ones(3)}, "truth must have 1 value"),
        ({"params": {"sample_weight": np.zeros(80)}}, "weight is zero"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        compute_curve(Ridge(), *make_linear_data()[:2], **options)


@pytest.mark.parametrize("prefix", ["", "nestedvarianceanalyzer__"])
def test_offset_is_passed_to_predict(prefix):
    X, y, _ = make_linear_data()
    offset = np.linspace(0, 100, len(y))
    model = make_pipeline(NestedVarianceAnalyzer()) if prefix else NestedVarianceAnalyzer()
    param_name = prefix + "criterion"
    shifted = compute_curve(
        model, X, y + offset, param_name, ["aic"], params={prefix + "offset": offset}
    )
    pd.testing.assert_frame_equal(shifted, compute_curve(model, X, y, param_name, ["aic"]))


def test_variance_filter_in_search_is_scored_on_squared_targets():
    time, y = np.arange(100.0)[:, None], np.random.default_rng(0).normal(size=100)
    model = TrendFilterLogVariance(1e4, penalty="ridge", time_step=1)
    search = GridSearchCV(make_pipeline(model), {"trendfilterlogvariance__order": [2]})
    wrapped, unwrapped = (
        compute_curve(search, time, y, "cv", [2]),
        compute_curve(model, time, y, "order", [2]),
    )
    pd.testing.assert_frame_equal(wrapped, unwrapped)


def test_cox_family_raises():
    X, y, _ = make_linear_data()
    with pytest.raises(ValueError, match="does not predict y"):
        compute_curve(NestedVarianceAnalyzer("cox"), X, np.exp(y), "ties", ["efron"])


def test_classifier_truth_outside_unit_interval_raises():
    X, y, log_odds = make_linear_data()
    with pytest.raises(ValueError, match="must contain probabilities"):
        compute_curve(LogisticRegression(), X, y > 1, truth=log_odds)


def test_lazy_frame_is_collected():
    X = pl.DataFrame(np.random.default_rng(0).normal(size=(40, 2)))
    options = {"param_name": "alpha", "param_range": [1], "n_resamples": 2, "random_state": 0}
    curves = [bias_variance_curve(Ridge(), frame, X[:, 0], **options) for frame in (X, X.lazy())]
    assert_allclose(*curves)


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_offset_reaches_predictions_of_search(in_pipeline):
    X, y, _ = make_linear_data()
    offset = np.linspace(0, 100, len(y))
    with config_context(enable_metadata_routing=True):
        analyzer = NestedVarianceAnalyzer().set_fit_request(offset=True)
        model = GridSearchCV(analyzer.set_score_request(offset=True), {"criterion": ["aic"]}, cv=2)
        param_name = "gridsearchcv__cv" if in_pipeline else "cv"
        model = make_pipeline(StandardScaler(), model) if in_pipeline else model
        actual = compute_curve(model, X, y + offset, param_name, [2], params={"offset": offset})
    expected = compute_curve(NestedVarianceAnalyzer(), X, y, "criterion", ["aic"])
    assert_allclose(actual[METRIC_COLUMNS], expected[METRIC_COLUMNS])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.EfficiencyWarning")
def test_sparse_precomputed_distances_match_dense():
    X, y, _ = make_linear_data()
    graph = kneighbors_graph(X, len(y), mode="distance", include_self=True)
    actual, expected = (
        compute_curve(KNeighborsRegressor(metric="precomputed"), distances, y, "n_neighbors", [3])
        for distances in (graph, pairwise_distances(X))
    )
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize("container", [pa.array, lambda values: pa.chunked_array([values])])
def test_arrow_arrays_match_numpy_arrays(container):
    X, y, _ = make_linear_data()
    labels, weights = np.where(y > 1, "high", "low"), np.linspace(1, 2, len(y))
    for estimator, target in ((Ridge(), y), (RidgeClassifier(), labels)):
        actual, expected = (
            compute_curve(estimator, X, convert(target), params={"sample_weight": convert(weights)})
            for convert in (container, np.asarray)
        )
        pd.testing.assert_frame_equal(actual, expected)


def test_random_state_seeds_splitters_and_estimators_in_grid():
    X, y, _ = make_linear_data()
    inner_cv, outer_cv = KFold(2, shuffle=True), ShuffleSplit(1, test_size=0.3)
    grid = {"lassocv": [ExtraTreeRegressor()]}
    for model, param_name in (
        (LassoCV(cv=inner_cv), "alphas"),
        (GridSearchCV(make_pipeline(LassoCV()), grid), "cv"),
    ):
        first, second = (compute_curve(model, X, y, param_name, [4], cv=outer_cv) for _ in range(2))
        pd.testing.assert_frame_equal(first, second)
    assert inner_cv.random_state is outer_cv.random_state is grid["lassocv"][0].random_state is None


@pytest.mark.parametrize(("resampling", "phrase"), [("halves", "half"), ("bootstrap", "bootstrap")])
def test_plot_states_resampling_method(resampling, phrase):
    X, y, _ = make_linear_data()
    display = BiasVarianceDisplay.from_curve(compute_curve(Ridge(), X, y, resampling=resampling))
    assert phrase in display.ax_.get_ylabel()
    plt.close(display.figure_)
