"""Reference solvers that the filters are timed against: LAPACK's banded Cholesky, and cvxpy."""

from functools import cache

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded

from benchmarks.simulation import simulate_series
from benchmarks.timing import measure_time


def build_hp_bands(n_samples, lam):
    """Return the Hodrick–Prescott matrix I + λDᵀD in upper band storage, shape (3, n_samples)."""
    bands = lam * np.array([[1.0], [-4.0], [6.0]]).repeat(n_samples, axis=1)
    bands[1, [1, -1]] = -2 * lam
    bands[2, [0, 1, -2, -1]] = lam * np.array([1, 5, 5, 1])
    bands[2] += 1
    return bands


@cache
def measure_banded_solve(n_samples):
    """Return the unit of cost: the seconds to solve a prebuilt Hodrick–Prescott system."""
    bands, y = build_hp_bands(n_samples, 1600.0), simulate_series("walk", n_samples, 0)
    return measure_time(lambda: solveh_banded(bands, y), budget=1.0)


def solve_with_cvxpy(target, lam, penalty="lasso", order=2, gamma_weight=None, increasing=False):
    """Minimize the trend filtering objective on standardized data with cvxpy and Clarabel.

    The loss is the squared error or, if `gamma_weight` is given, that multiple of the gamma loss of
    the log scale. Return the solution in the original units, or NaN if the solver fails.
    """
    differences = sparse.eye_array(len(target), format="csr")
    for _ in range(order):
        differences = differences[1:] - differences[:-1]
    theta = cp.Variable(len(target))
    if gamma_weight is None:
        scale, shift = target.std(), target.mean()
        loss = cp.sum_squares((target - shift) / scale - theta)
        lam = lam / scale if penalty == "lasso" else lam
    else:
        scale, shift = 1.0, np.log(target.mean()) / 2
        loss = gamma_weight * cp.sum(theta + cp.exp(np.log(target) - 2 * (shift + theta)) / 2)
    roughness = (cp.norm1 if penalty == "lasso" else cp.sum_squares)(differences @ theta)
    constraints = [cp.diff(theta) >= 0] if increasing else []
    try:
        cp.Problem(cp.Minimize(loss + lam * roughness), constraints).solve(cp.CLARABEL)
    except cp.SolverError:
        return np.full(len(target), np.nan)
    return scale * theta.value + shift


def compare_with_peer(run_skvar, run_peer):
    """Time two functions that compute the same array, and compare their results elementwise."""
    run_skvar()  # loads or compiles the kernels
    peer_results = []
    skvar_seconds = measure_time(run_skvar)
    peer_seconds = measure_time(lambda: peer_results.append(run_peer()))
    return {
        "ms": 1e3 * skvar_seconds,
        "peer ms": 1e3 * peer_seconds,
        "speedup": peer_seconds / skvar_seconds,
        "max difference": np.abs(run_skvar() - np.asarray(peer_results[-1])).max(),
    }
