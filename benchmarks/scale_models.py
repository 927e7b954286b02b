"""Cost of the variance and spectral filters at a fixed λ, against cvxpy and in banded solves."""

from functools import partial
from itertools import product

import numpy as np

from benchmarks.peers import compare_with_peer, measure_banded_solve, solve_with_cvxpy
from benchmarks.timing import measure_peak_memory, measure_time, print_table
from skvar import SpectralTrendFilter, TrendFilterLogVariance
from skvar.datasets import make_ar_process, make_volatility

PENALTIES_AND_LAMS = [("lasso", 20), ("lasso", 2000), ("ridge", 1e4), ("ridge", 4e7)]


def make_problem(filter_name, n_points, penalty, lam, seed):
    """Return a filter, a series whose curve has `n_points`, and the loss's target and weight."""
    if filter_name == "variance":
        y = make_volatility(n_points, n_knots=10, random_state=seed).y
        return TrendFilterLogVariance(lam, penalty=penalty), y, y**2, 1
    y = make_ar_process(2 * n_points + 2, random_state=seed).y
    return SpectralTrendFilter(lam, penalty=penalty), y, np.abs(np.fft.rfft(y)[1:-1]) ** 2 / 2, 2


def compare_with_cvxpy(filter_name, penalty, lam, seed):
    model, y, target, weight = make_problem(filter_name, 4_999, penalty, lam, seed)
    return {"model": filter_name, "penalty": penalty, "lam": lam} | compare_with_peer(
        lambda: model.fit(y).log_scale_,
        lambda: solve_with_cvxpy(target, lam, penalty, gamma_weight=weight),
    )


def measure_large_fit(filter_name, penalty, lam):
    """Measure a fit at a million points, with `lam` scaled up for that length."""
    scaled_lam = lam * (100 if penalty == "lasso" else 1e4)
    model, y, *_ = make_problem(filter_name, 999_999, penalty, scaled_lam, 23)
    fit = partial(model.fit, y)
    return {
        "model": filter_name,
        "penalty": penalty,
        "lam": scaled_lam,
        "banded solves": measure_time(fit) / measure_banded_solve(10**6),
        "bytes per point": measure_peak_memory(fit) / 10**6,
        "optimality": model.optimality_,
    }


def main():
    cases = [
        (filter_name, penalty, lam)
        for filter_name, (penalty, lam) in product(("variance", "spectrum"), PENALTIES_AND_LAMS)
    ]
    print_table(
        "5,000 points, against cvxpy",
        (compare_with_cvxpy(*case, seed) for case, seed in product(cases, (21, 22))),
    )
    print_table("A million points", (measure_large_fit(*case) for case in cases))
