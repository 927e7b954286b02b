"""Cost of a chain of nested models, against refitting each model in statsmodels.

The error is the maximum absolute difference between the log-likelihoods along the chain. For ARMA
it counts only the models where skvar's is lower, since a higher one is a better local optimum.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.signal import lfilter
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.preprocessing import OneHotEncoder

from benchmarks.timing import measure_peak_memory, measure_time, print_table
from skvar import NestedVarianceAnalyzer

ARMA_ORDERS = [(1, 0), (1, 1), (2, 1), (2, 2), (3, 2)]
STATSMODELS_CLASSES = {"gaussian": sm.OLS, "binomial": sm.Logit, "poisson": sm.Poisson}


def simulate_data(family: str, n_rows: int, n_columns: int) -> tuple[np.ndarray, ...]:
    """Return the arguments of `fit`. No coefficient is zero: the worst case for warm starts."""
    rng = np.random.default_rng(0)
    if family == "arma":
        return (10 + lfilter([1, 0.4], [1, -0.6, 0.2], rng.normal(size=n_rows)),)
    X = rng.normal(size=(n_rows, n_columns))
    predictor = X @ rng.normal(size=n_columns) / np.sqrt(n_columns)
    if family == "gaussian":
        return X, predictor + rng.normal(size=n_rows)
    if family == "binomial":
        return X, rng.binomial(1, expit(predictor))
    if family == "poisson":
        return X, rng.poisson(np.exp(predictor))
    event_times, censoring_times = rng.exponential(np.exp(-predictor)), rng.exponential(3, n_rows)
    durations = np.minimum(event_times, censoring_times)
    return X, np.column_stack([durations, event_times < censoring_times])


def fit_chain(family: str, *data: np.ndarray) -> np.ndarray:
    """Fit the chain with skvar, and return the log-likelihood of each model."""
    analyzer = NestedVarianceAnalyzer(family, orders=ARMA_ORDERS if family == "arma" else None)
    return analyzer.fit(*data).results_["loglik"].to_numpy()


def fit_with_statsmodels(family: str, X: np.ndarray, y: np.ndarray | None = None) -> list[float]:
    """Fit each model separately, with its covariance matrix, and return the log-likelihoods."""
    if family == "arma":
        fits = (sm.tsa.ARIMA(X, order=(p, 0, q)).fit() for p, q in ARMA_ORDERS)
    elif family == "cox":
        sizes = range(1, X.shape[1] + 1)
        fits = (sm.PHReg(y[:, 0], X[:, :size], y[:, 1], ties="efron").fit() for size in sizes)
    else:
        design, model_class = sm.add_constant(X), STATSMODELS_CLASSES[family]
        sizes = range(1, design.shape[1] + 1)
        fits = (model_class(y, design[:, :size]).fit(disp=0) for size in sizes)
    log_likelihoods = []
    with warnings.catch_warnings(action="ignore"):
        for fit in fits:
            fit.cov_params()
            log_likelihoods.append(fit.llf)
    return log_likelihoods


def compare_with_statsmodels(
    family: str, n_rows: int, n_columns: int, target_speedup: int
) -> dict[str, object]:
    data = simulate_data(family, n_rows, n_columns)
    log_likelihoods, peer_results = fit_chain(family, *data), []
    seconds = measure_time(partial(fit_chain, family, *data))
    peer_seconds = measure_time(lambda: peer_results.append(fit_with_statsmodels(family, *data)))
    differences = peer_results[0] - log_likelihoods[-len(peer_results[0]) :]
    return {
        "family": family,
        "rows": n_rows,
        "models": len(log_likelihoods),
        "skvar ms": 1e3 * seconds,
        "statsmodels s": peer_seconds,
        "speedup": round(peer_seconds / seconds, 1),
        "target": target_speedup,
        "error": max(differences.max(), 0.0) if family == "arma" else np.abs(differences).max(),
    }


def measure_large_chain(family: str, n_rows: int, n_columns: int) -> dict[str, object]:
    X, y = simulate_data(family, n_rows, n_columns)
    fit = partial(fit_chain, family, X, y)
    return {
        "family": family,
        "rows": n_rows,
        "columns": n_columns,
        "seconds": measure_time(fit, budget=0.1),
        "extra memory / X": measure_peak_memory(fit) / X.nbytes,
    }


def simulate_claims(n_rows: int, n_districts: int, rate: float) -> tuple[pd.DataFrame, np.ndarray]:
    """Return four numeric and two categorical covariates, and Poisson counts of insurance claims.

    At a low baseline `rate`, every count in some districts is zero.
    """
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=["age", "power", "bonus", "density"])
    predictor = X.to_numpy() @ [0.3, -0.2, 0.2, 0.1]
    for name, n_levels in (("district", n_districts), ("brand", 10)):
        level_weights = rng.gamma(4, size=n_levels)
        codes = rng.choice(n_levels, n_rows, p=level_weights / level_weights.sum())
        X[name] = pd.Categorical(codes)
        predictor += rng.normal(0, 0.3, n_levels)[codes]
    return X, rng.poisson(rate * np.exp(predictor))


def compare_with_sklearn(label: str, rate: float, terms: object) -> dict[str, object]:
    """Time a chain on a DataFrame against one fit of its last model on a prebuilt design matrix."""
    X, y = simulate_claims(120_000, 500, rate)
    encoder = (OneHotEncoder(drop="first"), ["district", "brand"])
    design = make_column_transformer(encoder, remainder="passthrough").fit_transform(X)
    peer = PoissonRegressor(alpha=0, solver="newton-cholesky")
    analyzer = NestedVarianceAnalyzer("poisson", terms=terms)
    with warnings.catch_warnings(action="ignore"):
        seconds = measure_time(partial(analyzer.fit, X, y))
        peer_seconds = measure_time(partial(peer.fit, design, y))
    peer_deviance = len(y) * mean_poisson_deviance(y, peer.predict(design))
    return {
        "case": label,
        "models": len(analyzer.models_),
        "skvar s": seconds,
        "scikit-learn s": peer_seconds,
        "time ratio": round(seconds / peer_seconds, 1),
        "target": 5,
        "deviance difference": analyzer.results_["bias"].iloc[-1] - peer_deviance,
    }


def main() -> None:
    cases = [
        ("gaussian", 20_000, 50, 25),
        ("binomial", 20_000, 30, 3),
        ("poisson", 20_000, 30, 3),
        ("cox", 5_000, 15, 400),
        ("arma", 5_000, 1, 12),
    ]
    print_table("Nested chains", (compare_with_statsmodels(*case) for case in cases))
    print_table(
        "Small nested chains",
        (compare_with_statsmodels(family, 200, 10, 3) for family, *_ in cases),
    )
    terms = ["district", "age", "power", "bonus", "density", "brand"]
    factor_cases = [
        ("factor late", 1.0, None),
        ("factor first", 1.0, terms),
        ("as a formula", 1.0, " + ".join(terms)),
        ("all-zero levels", 0.03, terms),
    ]
    print_table(
        "A Poisson chain with a 500-level factor",
        (compare_with_sklearn(*case) for case in factor_cases),
    )
    large_cases = [("gaussian", 10**6, 100), ("binomial", 10**6, 20), ("cox", 300_000, 20)]
    print_table("Large nested chains", (measure_large_chain(*case) for case in large_cases))
