"""Fit seeded random problems, and list those that fail `check_problem`, and the slowest.

Usage: python -m benchmarks.sweep [n_problems] [first_seed]
"""

import sys
import time
import warnings
from collections import Counter

from tests.random_problems import check_problem


def main(n_problems=5000, first_seed=1000):
    outcome_counts, seconds_by_seed, cvxpy_confirmations = Counter(), {}, []
    warnings.simplefilter("error")
    for seed in range(first_seed, first_seed + n_problems):
        start_time = time.perf_counter()
        try:
            outcome_counts[check_problem(seed, cvxpy_confirmations)] += 1
        except Exception as error:
            outcome_counts["failed"] += 1
            print(f"seed {seed}: {error!r:.110} {getattr(error, '__notes__', '')}", flush=True)
        seconds_by_seed[seed] = time.perf_counter() - start_time
    slowest_seed = max(seconds_by_seed, key=seconds_by_seed.get)
    print(dict(outcome_counts))
    print(f"The slowest problem took {seconds_by_seed[slowest_seed]:.1f} s (seed {slowest_seed})")
    print(f"cvxpy confirmed the optimum of {sum(cvxpy_confirmations)} small problems")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
