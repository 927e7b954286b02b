"""Result order, configuration and worker count of the parallel map."""

import threading
import warnings

import joblib
import pytest
import sklearn

from skvar._utils.parallel import map_in_parallel


def get_working_memory(index):
    return index, sklearn.get_config()["working_memory"]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_map_preserves_order_and_sklearn_config(backend):
    with joblib.parallel_config(backend), sklearn.config_context(working_memory=7):
        results = list(map_in_parallel(get_working_memory, ((i,) for i in range(40)), 2))
    assert results == [(i, 7) for i in range(40)]


def test_threads_preserve_warning_filters():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        expected_filters = list(warnings.filters)
        list(map_in_parallel(get_working_memory, [(1,)] * 200, 2))
        assert warnings.filters == expected_filters
        with pytest.raises(UserWarning):
            list(map_in_parallel(warnings.warn, [("message",)] * 4, 2))


def test_n_jobs_defaults_to_that_of_parallel_config():
    barrier = threading.Barrier(2, timeout=30)  # Two tasks pass it only if they run concurrently.
    with joblib.parallel_config(n_jobs=2):
        assert sorted(map_in_parallel(barrier.wait, [()] * 2, None)) == [0, 1]


def test_explicit_n_jobs_overrides_parallel_config():
    with joblib.parallel_config(n_jobs=2):
        assert set(map_in_parallel(threading.get_ident, [()] * 4, 1)) == {threading.get_ident()}
