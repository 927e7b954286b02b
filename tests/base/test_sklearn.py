"""Compatibility of the filters with scikit-learn's checks and meta-estimators."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import estimator_checks_generator, parametrize_with_checks

from skvar import (
    InterleavedKFold,
    SeriesTransformer,
    SpectralTrendFilter,
    TrendFilterLogVariance,
    TrendFilterMean,
)
from skvar.datasets import make_ar_process, make_trend, make_volatility

TIME_FILTERS = [TrendFilterMean, TrendFilterLogVariance]
FILTERS = [*TIME_FILTERS, SpectralTrendFilter]


@parametrize_with_checks(
    [filter_class(penalty=penalty) for filter_class in FILTERS for penalty in ("lasso", "ridge")]
    + [SeriesTransformer(TrendFilterMean())]
)
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("filter_class", "min_checks"),
    [(TrendFilterMean, 56), (TrendFilterLogVariance, 47), (SpectralTrendFilter, 39)],
)
def test_tags_do_not_disable_sklearn_checks(filter_class, min_checks):
    assert len(list(estimator_checks_generator(filter_class()))) >= min_checks


def test_import_does_not_load_cvxpy_matplotlib_or_dask():
    code = "import sys, skvar; print({'cvxpy', 'matplotlib', 'dask'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_cross_validation_on_series_matches_arrays():
    data = make_trend(300, random_state=0)
    series = pd.Series(data.y, pd.date_range("2020-01-01", periods=300))
    search = GridSearchCV(TrendFilterMean(), {"lam": [0.01, 100, 1e7]}, cv=InterleavedKFold())
    series_scores = search.fit(series).cv_results_["mean_test_score"]
    assert search.best_params_ == {"lam": 100}
    assert_allclose(series_scores, search.fit(data.X, data.y).cv_results_["mean_test_score"])
    assert_allclose(
        cross_val_predict(TrendFilterMean(100), series, cv=InterleavedKFold()),
        cross_val_predict(TrendFilterMean(100), data.X, data.y, cv=InterleavedKFold()),
    )


def test_grid_search_tunes_variance_and_spectrum_with_default_scoring():
    param_grid = {"lam": [0.01, 200, 1e8]}
    returns = make_volatility(random_state=0)
    search = GridSearchCV(TrendFilterLogVariance(), param_grid, cv=InterleavedKFold())
    assert search.fit(returns.X, returns.y).best_params_ == {"lam": 200}

    y = make_ar_process(2000, random_state=0).y
    for series in (y, pd.Series(y)):
        search = GridSearchCV(SpectralTrendFilter(), param_grid, cv=KFold(4))
        assert search.fit(series).best_params_ == {"lam": 200}
    model = SpectralTrendFilter(1).fit(y)
    search = GridSearchCV(SpectralTrendFilter(precomputed=True), param_grid, cv=InterleavedKFold())
    assert search.fit(model.frequencies_, model.periodogram_).best_params_ == {"lam": 200}


@pytest.mark.parametrize("use_dates", [False, True])
def test_pipeline_recovers_effects_of_one_hot_encoded_months(use_dates):
    data = make_trend(240, noise=0.05, random_state=1)
    effects = np.sin(np.arange(12)) - np.sin(np.arange(12)).mean()
    times = pd.date_range("2000", periods=240, freq="MS") if use_dates else data.X[:, 0]
    X = pd.DataFrame({"time": times, "month": np.arange(240) % 12})
    transformer = ColumnTransformer(
        [
            ("time", "passthrough", ["time"]),
            ("month", OneHotEncoder(sparse_output=not use_dates), ["month"]),
        ]
    ).set_output(transform="pandas" if use_dates else "default")
    pipeline = make_pipeline(transformer, TrendFilterMean()).fit(X, data.y + effects[X.month])
    assert_allclose(pipeline[-1].coef_, effects, atol=0.04)
    assert_allclose(pipeline[-1].trend_, data.trend, atol=0.1)
    assert_allclose(pickle.loads(pickle.dumps(pipeline)).predict(X), pipeline.predict(X))


@pytest.mark.parametrize("filter_class", TIME_FILTERS)
def test_metadata_routing_passes_sample_weight(filter_class):
    data, weights = make_trend(200, random_state=2), np.arange(200) % 3 + 1
    with sklearn.config_context(enable_metadata_routing=True):
        model = filter_class().set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=True)
        param_grid = {f"{filter_class.__name__.lower()}__lam": [30]}
        search = GridSearchCV(make_pipeline(model), param_grid, cv=InterleavedKFold())
        search.fit(data.X, data.y, sample_weight=weights)
    expected = filter_class(30).fit(data.X, data.y, weights).predict(data.X)
    assert_allclose(search.predict(data.X), expected)


@pytest.mark.parametrize("filter_class", TIME_FILTERS)
def test_ambiguous_array_input_raises(filter_class):
    y = make_trend(50, random_state=0).y
    with pytest.raises(ValueError, match="pandas Series"):
        filter_class(1).fit(y).score(y)
    with pytest.raises(ValueError, match="Reshape"):
        filter_class(1).fit(y).predict(y)
    with pytest.raises(ValueError, match="requires y"):
        filter_class(1).fit(y[:, None])


@pytest.mark.parametrize("filter_class", FILTERS)
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("lam", -1),
        ("lam", np.nan),
        ("lam", "big"),
        ("penalty", "l1"),
        ("order", 4),
        ("shape", "u"),
        ("solver", "x"),
        ("lams", []),
    ],
)
def test_invalid_parameter_is_named_in_error(filter_class, name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        filter_class(**{name: value}).fit(np.sin(np.arange(30)))
