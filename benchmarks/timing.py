"""Measurement of time and memory, and printing of result tables."""

import timeit
import tracemalloc
from collections.abc import Callable, Iterable

import pandas as pd
from threadpoolctl import threadpool_limits


def measure_time(function: Callable[[], object], budget: float = 0.5) -> float:
    """Return the minimum time of `function` in seconds, over repeated single-threaded calls.

    The number of repeats fills `budget` seconds, within 2 to 200. A call that takes over ten times
    `budget` is not repeated.
    """
    with threadpool_limits(1):
        first_time = timeit.timeit(function, number=1)
        n_repeats = 0 if first_time > 10 * budget else min(max(int(budget / first_time), 2), 200)
        return min([first_time, *timeit.repeat(function, number=1, repeat=n_repeats)])


def measure_peak_memory(function: Callable[[], object]) -> int:
    """Return the peak number of bytes that tracemalloc records during one call of `function`."""
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes


def print_table(title: str, rows: Iterable[dict[str, object]], digits: int = 3) -> None:
    """Print `rows` as a table under `title`, with `digits` significant digits."""

    def format_number(value: float) -> str:
        return f"{value:.0f}" if 1e3 <= abs(value) < 1e6 else f"{value:.{digits}g}"

    table = pd.DataFrame(rows).to_string(index=False, float_format=format_number, na_rep="-")
    print(f"\n{title}\n{table}", flush=True)
