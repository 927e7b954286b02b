"""Cost of λ selection, other orders, shape constraints, bands and the one-sided filter."""

from functools import partial
from itertools import product

import numpy as np
from sklearn.base import clone

from benchmarks.peers import compare_with_peer, measure_banded_solve, solve_with_cvxpy
from benchmarks.simulation import simulate_series
from benchmarks.timing import measure_time, print_table
from skvar import SpectralTrendFilter, TrendFilterLogVariance, TrendFilterMean
from skvar.datasets import make_ar_process, make_trend, make_volatility

PENALTIES = ("lasso", "ridge")
# For each filter, a function that returns a series whose fitted curve has n points.
SIMULATORS = {
    TrendFilterMean: lambda n: simulate_series("smooth", n, 41),
    TrendFilterLogVariance: lambda n: make_volatility(n, n_knots=8, random_state=42).y,
    SpectralTrendFilter: lambda n: make_ar_process(2 * n, random_state=43).y,
}


def measure_cost(function, n_points):
    """Return the time of `function` in milliseconds and in banded solves, after a warm-up call."""
    function()
    seconds = measure_time(function)
    n_solves = seconds / measure_banded_solve(n_points)
    return {"n": n_points, "ms": 1e3 * seconds, "banded solves": n_solves}


def time_lam_selection():
    for filter_class, penalty, n_points in product(SIMULATORS, PENALTIES, (200, 100_000)):
        model, y = filter_class(penalty=penalty), SIMULATORS[filter_class](n_points)
        cost = measure_cost(partial(model.fit, y), n_points)
        yield {"model": repr(model), "data": "smooth"} | cost
    for name, y in {
        "AR(1) noise": make_trend(100_000, autocorrelation=0.7, random_state=44).y,
        "walk": simulate_series("walk", 100_000, 45),
    }.items():
        model = TrendFilterMean()
        yield {"model": repr(model), "data": name} | measure_cost(partial(model.fit, y), len(y))


def compare_with_cvxpy(lam, n_samples, kind, **parameters):
    y, model = simulate_series(kind, n_samples, 46), TrendFilterMean(lam, **parameters)
    run_peer = partial(
        solve_with_cvxpy, y, lam, model.penalty, model.order, increasing=bool(model.shape)
    )
    return {
        "model": repr(model),
        "n": n_samples,
        **compare_with_peer(lambda: model.fit(y).trend_, run_peer),
        "optimality": model.optimality_,
    }


def time_orders_and_shapes():
    for n_samples in (1_000, 10_000):
        yield compare_with_cvxpy(20, n_samples, "steps", order=1)
        yield compare_with_cvxpy(1, n_samples, "walk", order=1)
        yield compare_with_cvxpy(1e5, n_samples, "smooth", order=3)
        yield compare_with_cvxpy(100, n_samples, "smooth", order=1, penalty="ridge")
        yield compare_with_cvxpy(1e8, n_samples, "smooth", order=3, penalty="ridge")
        yield compare_with_cvxpy(100, n_samples, "walk", shape="increasing")
        yield compare_with_cvxpy(1600, n_samples, "walk", shape="increasing", penalty="ridge")


def time_confidence_band(filter_class, penalty, n_points):
    model = filter_class(n_points if penalty == "lasso" else n_points**2, penalty=penalty)
    y = SIMULATORS[filter_class](n_points)
    return {
        "model": repr(model),
        "n": n_points,
        "fit, ms": measure_cost(lambda: model.fit(y), n_points)["ms"],
        "fit and band, ms": measure_cost(lambda: model.fit(y).confidence_band(), n_points)["ms"],
    }


def time_one_sided_filter(filter_class, penalty, n_samples):
    """Compare `realtime_trend` with refits of 20 prefixes, whose time is scaled to all prefixes."""
    y = SIMULATORS[filter_class](n_samples)
    model = filter_class(100 if penalty == "lasso" else 1e6, penalty=penalty).fit(y)
    lengths = np.linspace(n_samples / 100, n_samples, 20).astype(int)
    comparison = compare_with_peer(
        lambda: model.realtime_trend()[lengths - 1],
        lambda: [clone(model).fit(y[:length]).predict([[length - 1]])[0] for length in lengths],
    )
    return {
        "model": repr(model),
        "n": n_samples,
        "ms": comparison["ms"],
        "speedup": comparison["speedup"] * n_samples / len(lengths),
        "max difference": comparison["max difference"],
    }


def main():
    print_table('lam="auto"', time_lam_selection())
    print_table("Other orders and shapes, against cvxpy", time_orders_and_shapes())
    cases = product(SIMULATORS, PENALTIES, (10_000, 1_000_000))
    print_table("Confidence bands", (time_confidence_band(*case) for case in cases))
    cases = product((TrendFilterMean, TrendFilterLogVariance), PENALTIES, (10_000, 40_000))
    print_table(
        "realtime_trend, against a loop of fit (timed on 20 prefixes and scaled)",
        (time_one_sided_filter(*case) for case in cases),
    )
