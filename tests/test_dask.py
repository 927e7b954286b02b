"""SeriesTransformer and GroupedEstimator on one local Dask cluster, which is slow to start."""

import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skvar import SeriesTransformer, SpectralTrendFilter, TrendFilterMean
from tests.grouped.test_grouped import X, Y, fit_grouped
from tests.test_preprocessing import LABELS, ROWS


@pytest.fixture(scope="module")
def client():
    """Provide a local Dask cluster of two processes."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": 800e6}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def make_spectral_search(n_jobs):
    steps = SeriesTransformer(SpectralTrendFilter(), log=True), LogisticRegression()
    grid = {"seriestransformer__estimator__lam": [0.1, 100]}
    return GridSearchCV(make_pipeline(*steps), grid, scoring="neg_log_loss", cv=2, n_jobs=n_jobs)


def test_transformer_on_dask_backend_matches_local_result(client):
    transformer = SeriesTransformer(TrendFilterMean(20))
    local, local_search = (
        transformer.fit_transform(ROWS),
        make_spectral_search(None).fit(ROWS, LABELS),
    )
    assert local_search.best_score_ > -0.3
    with joblib.parallel_config(backend="dask"), get_task_stream(client) as stream:
        assert_array_equal(transformer.set_params(n_jobs=-1).transform(ROWS), local)
        search = make_spectral_search(-1).fit(ROWS, LABELS)
    assert any("_transform_batch" in str(task["key"]) for task in stream.data)
    assert_allclose(
        search.cv_results_["mean_test_score"], local_search.cv_results_["mean_test_score"]
    )


def test_transform_maps_over_dask_array_exceeding_cluster_memory(client):
    transformer = SeriesTransformer(TrendFilterMean(1600, penalty="ridge")).fit(ROWS)
    large_array = da.random.default_rng(0).random((1_800_000, 120), chunks=(20_000, -1))
    workers = client.scheduler_info()["workers"].values()
    assert large_array.nbytes > sum(worker["memory_limit"] for worker in workers) > 0
    trends = large_array.map_blocks(transformer.transform, meta=np.empty((0, 0)))
    sampled_rows, sampled_trends, total, trend_total = client.compute(
        [large_array[::9_001], trends[::9_001], large_array.sum(), trends.sum()], sync=True
    )
    assert_array_equal(sampled_trends, transformer.transform(sampled_rows))
    assert trend_total == pytest.approx(total, rel=1e-12)  # The filter preserves the sum.


def test_groups_on_dask_backend_match_local_result(client):
    y = Y.mask(X["store"] == "b")
    with pytest.warns(UserWarning, match="Group 'b'"):
        expected = fit_grouped(y=y, estimator=TrendFilterMean()).forecast(3)
    with joblib.parallel_config(backend="dask"), get_task_stream(client) as stream:
        with pytest.warns(UserWarning, match="Group 'b'"):
            model = fit_grouped(y=y, estimator=TrendFilterMean(), n_jobs=-1)
        assert_frame_equal(model.forecast(3), expected)
    assert any("fit_groups" in str(task["key"]) for task in stream.data)
