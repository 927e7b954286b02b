"""A lazy, order-preserving parallel map over any joblib backend."""

from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from typing import Any

from joblib import Parallel, delayed, effective_n_jobs
from sklearn import config_context, get_config

TASKS_PER_WORKER = 8
"""The batch size per worker. Larger batches delay the results; smaller ones leave workers idle."""


def map_in_parallel[Result](
    function: Callable[..., Result],
    arguments: Iterable[tuple[Any, ...]],
    n_jobs: int | None,
    prefer: str | None = "threads",
) -> Iterator[Result]:
    """Yield `function(*task)` for each tuple in `arguments`, in order.

    Tasks run in batches, because the multiprocessing backend cannot return a generator.
    scikit-learn's `Parallel` is not used: it resets the warning filters in each task, which is
    not thread-safe and loses the caller's filters.
    """
    n_workers = effective_n_jobs(n_jobs)
    if n_workers == 1:
        yield from (function(*task) for task in arguments)
        return
    make_task = delayed(_ConfiguredFunction(function))
    # Given n_jobs=None and prefer="threads", joblib would discard the n_jobs of parallel_config.
    with Parallel(n_workers, prefer=prefer) as parallel:
        for batch in batched(arguments, TASKS_PER_WORKER * n_workers, strict=False):
            yield from parallel(make_task(*task) for task in batch)


class _ConfiguredFunction:
    """A picklable wrapper that calls a function under the caller's scikit-learn configuration."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.config = function, get_config()
        self.__name__ = getattr(function, "__name__", "task")  # Dask's dashboard displays it.

    def __call__(self, *arguments: Any) -> Any:
        with config_context(**self.config):
            return self.function(*arguments)
