"""Cost and optimality certificate of other orders, shape constraints and the quantile loss."""

import numpy as np
from sklearn.isotonic import IsotonicRegression

from benchmarks.peers import compare_with_peer, measure_banded_solve
from benchmarks.simulation import simulate_series
from benchmarks.timing import measure_time, print_table
from skvar import TrendFilterMean

N_SAMPLES = 100_000
TIMES = np.linspace(-1, 1, N_SAMPLES)
NOISE = 0.3 * np.random.default_rng(21).normal(size=N_SAMPLES)
SMOOTH, STEPS = simulate_series("smooth", N_SAMPLES, 22), simulate_series("steps", N_SAMPLES, 23)
SIGMOID, CONVEX = np.tanh(4 * TIMES) + NOISE, np.cosh(2 * TIMES) + NOISE
SIGMOID_WITH_GAPS = np.where(np.random.default_rng(24).random(N_SAMPLES) < 0.3, np.nan, SIGMOID)
INCREASING_RIDGE = {"lam": 1e8, "shape": "increasing", "penalty": "ridge"}

CASES = [
    ("order 1, few knots", STEPS, {"lam": 300, "order": 1}),
    ("order 1, many knots", STEPS, {"lam": 1, "order": 1}),
    ("order 3", SMOOTH, {"lam": 1e9, "order": 3}),
    ("convex", CONVEX, {"lam": 1e3, "shape": "convex"}),
    ("concave", SMOOTH, {"lam": 1e3, "shape": "concave"}),
    ("increasing", SIGMOID, {"lam": 1e4, "shape": "increasing"}),
    ("increasing, order 3", SIGMOID, {"lam": 1e8, "shape": "increasing", "order": 3}),
    ("convex, order 3", CONVEX, {"lam": 1e8, "shape": "convex", "order": 3}),
    ("increasing ridge", SIGMOID, INCREASING_RIDGE),
    ("increasing ridge, 30% missing", SIGMOID_WITH_GAPS, INCREASING_RIDGE),
    ("convex ridge", CONVEX, {"lam": 1e8, "shape": "convex", "penalty": "ridge"}),
    ("median, few knots", SMOOTH, {"lam": 1e5, "loss": "quantile"}),
    ("0.9 quantile, many knots", SMOOTH, {"lam": 30, "loss": "quantile", "quantile": 0.9}),
    ("median, ridge", SMOOTH, {"lam": 1e9, "loss": "quantile", "penalty": "ridge"}),
    ("median, auto", SMOOTH, {"loss": "quantile"}),
    ("auto, noise-free sine", np.sin(10 * TIMES), {}),
]


def time_fit(label, y, parameters):
    model = TrendFilterMean(**parameters).fit(y)  # loads or compiles the kernels
    seconds = measure_time(lambda: model.fit(y), budget=1.0)
    return {
        "fit": label,
        "banded solves": seconds / measure_banded_solve(N_SAMPLES),
        "knots": len(model.knots_),
        "iterations": model.n_iter_,
        "optimality": model.optimality_,
        "solver": model.solver_,
    }


def compare_with_isotonic_regression():
    model = TrendFilterMean(0, shape="increasing")
    return compare_with_peer(
        lambda: model.fit(SIGMOID).trend_,
        lambda: IsotonicRegression().fit_transform(TIMES, SIGMOID),
    )


def main():
    print_table(
        f"Orders, shapes and quantiles at {N_SAMPLES:,} points", (time_fit(*case) for case in CASES)
    )
    print_table(
        "Increasing at λ = 0, against IsotonicRegression", [compare_with_isotonic_regression()]
    )
