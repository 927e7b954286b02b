"""Seeded random problems that vary the estimator, its options, and the sampling of the data."""

import warnings
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
from scipy.special import expit

from skvar import SpectralTrendFilter, TrendFilterLogVariance, TrendFilterMean
from tests.references import solve_cvxpy_reference

GAP_SAMPLERS = {
    "even": lambda rng, n: np.ones(n),
    "geometric": lambda rng, n: rng.geometric(0.6, n),
    "ties": lambda rng, n: rng.poisson(1.0, n),
    "exponential": lambda rng, n: rng.exponential(size=n),
    "log_uniform": lambda rng, n: 10 ** rng.uniform(-2, 2, n),
    "one_tiny": lambda rng, n: np.where(np.arange(n) == rng.integers(n), 1e-9, 1),
    "one_huge": lambda rng, n: np.where(np.arange(n) == rng.integers(n), 1e9, 1),
}
NOISE_SAMPLERS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "heavy_tailed": lambda rng, n: rng.standard_t(1.5, n),
    "rounded": lambda rng, n: np.round(rng.normal(size=n)),
    "random_walk": lambda rng, n: rng.normal(size=n).cumsum(),
    "sparse": lambda rng, n: rng.poisson(0.2, n),
    "low_variance": lambda rng, n: 1e-6 * rng.normal(size=n),
}
WEIGHT_SAMPLERS = {
    "none": lambda rng, n: None,
    "counts": lambda rng, n: rng.poisson(2, n),
    "log_uniform": lambda rng, n: 10 ** rng.uniform(-3, 3, n),
}
EXPECTED_ERROR_MESSAGES = (
    "no observation",
    "is zero",
    "constant",
    "at least 3",
    "short segments",
    "two full periods",
)
"""Substrings of the ValueError messages with which an estimator may reject a degenerate problem."""

LOSS_DEGREES = {"squared_error": 2, "huber": 2, "quantile": 1}
"""The degree of homogeneity in y of each loss that has an identity link."""
PENALTY_DEGREES = {"lasso": 1, "ridge": 2}


def sample_option(rng, options, probabilities=None):
    """Draw one element of `options` without converting it to a NumPy type."""
    return list(options)[rng.choice(len(options), p=probabilities)]


def sample_estimator_options(rng, estimator_class):
    """Draw the parameters that are specific to `estimator_class`."""
    if estimator_class is SpectralTrendFilter:
        return {"separate_lines": sample_option(rng, ["auto", True, False], [0.8, 0.1, 0.1])}
    if estimator_class is TrendFilterLogVariance:
        return {
            "loss": sample_option(rng, ["gaussian", "student_t"], [0.7, 0.3]),
            "df": sample_option(rng, ["auto", 2.5, 30]),
        }
    return {
        "loss": sample_option(rng, [*LOSS_DEGREES, "poisson", "binomial"], [0.4] + [0.15] * 4),
        "quantile": sample_option(rng, [0.5, 0.05, 0.9]),
        "seasonal": sample_option(rng, ["auto", None, 7, [4, 10.5]], [0.8, 0.05, 0.1, 0.05]),
        "drop_outliers": sample_option(rng, ["auto", True, False], [0.8, 0.1, 0.1]),
    }


def check_inference_methods(model, X):
    """Assert that the bands, changes, peaks and forecasts of a fitted model contain no NaN."""
    results = [model.confidence_band()]
    if isinstance(model, SpectralTrendFilter):
        results += [model.peaks().power, model.band_power(0, 0.5)]
    else:
        results += [model.trend_band(), model.changes()["size"]]
        results += [model.slope_band()] if model.order > 1 else []
        if X.shape[1] == 1:
            results += [model.forecast(3)]
            results += [model.forecast_band(3)] if np.unique(X).size >= 30 else []
    assert not any(np.isnan(np.asarray(result)).any() for result in results)


def check_against_cvxpy(model, X, y, weights, scale):
    """Assert that `objective_` matches the cvxpy reference. Return whether that was applicable."""
    weights = np.ones(len(y)) if weights is None else weights
    is_mean = isinstance(model, TrendFilterMean)
    y = y if is_mean else y - model.mean_
    mask = ~np.isnan(y) & (weights > 0) & ~np.asarray(getattr(model, "outliers_", False))
    degree = LOSS_DEGREES.get(model.loss, 0)
    lam = model.lam_ / scale ** (degree - PENALTY_DEGREES[model.penalty]) if degree else model.lam_
    times = (X[mask, 0] - X[mask, 0].min()) / model.time_step_
    has_integer_times = np.allclose(times, times.round())
    has_raw_targets = not model.periods_ if is_mean else y[mask].all()
    is_identified = np.unique(times).size > 3 + X.shape[1]
    if not (has_integer_times and has_raw_targets and lam < 1e7 and is_identified):
        return False
    unit = scale if is_mean else np.sqrt(np.mean(y[mask] ** 2))
    loss_parameters = SimpleNamespace(
        loss=model.loss,
        delta=getattr(model, "delta_", 1) / unit,
        quantile=getattr(model, "quantile", None),
        df=getattr(model, "df_", None),
    )
    target = y[mask] / unit if is_mean else (y[mask] / unit) ** 2
    covariates = X[mask, 1:] if X.shape[1] > 1 else None
    problem = times.round(), target, lam, model.penalty, model.order, weights[mask], covariates
    try:
        with warnings.catch_warnings(action="error"):  # cvxpy warns if its solution is inaccurate.
            expected = solve_cvxpy_reference(*problem, shape=model.shape, loss=loss_parameters)[2]
    except cp.SolverError, Warning:
        return False
    total_weight = weights[mask].sum()
    actual = model.objective_ / unit**degree - (not is_mean) * np.log(unit) * total_weight
    # cvxpy's zero differences are inexact and a large λ amplifies them, so its value is too high.
    assert -1e-3 <= (actual - expected) / (abs(expected) + total_weight) <= 1e-6
    return True


def check_problem(seed, comparisons):
    """Fit and check one random problem. Return `solver_`, or "rejected" after an expected error.

    For a small problem, whether cvxpy confirmed the optimum is appended to `comparisons`.
    """
    rng = np.random.default_rng(seed)
    estimator_class = sample_option(
        rng, [TrendFilterMean, TrendFilterLogVariance, SpectralTrendFilter], [0.45, 0.4, 0.15]
    )
    is_spectral = estimator_class is SpectralTrendFilter
    penalty = sample_option(rng, PENALTY_DEGREES)
    order = sample_option(rng, [1, 2, 3], [0.25, 0.6, 0.15])
    shape = sample_option(
        rng, [None, "increasing", "decreasing", "convex", "concave"], [0.92] + [0.02] * 4
    )
    options = sample_estimator_options(rng, estimator_class)
    loss = options.get("loss")
    is_slow = shape is not None or (penalty, order) == ("lasso", 3) or loss == "quantile"
    n = int(10 ** rng.uniform(0, 3 if is_slow else 4))
    if n < 30 and options.get("seasonal") not in ("auto", None):  # The periods do not fit in n.
        options["seasonal"] = None
    spacing = sample_option(rng, GAP_SAMPLERS)
    noise = sample_option(rng, NOISE_SAMPLERS)
    weighting = sample_option(rng, WEIGHT_SAMPLERS)
    scale = 10 ** rng.uniform(-9, 9)
    n_covariates = sample_option(rng, [0, 1, 4], [0.75, 0.15, 0.1])

    lam = 10 ** rng.uniform(-3, 9 if penalty == "lasso" else 18)
    if loss in LOSS_DEGREES:
        lam *= scale ** (LOSS_DEGREES[loss] - PENALTY_DEGREES[penalty])
    if loss == "huber":
        options["delta"] = sample_option(rng, ["auto", scale / 2])
    lam_probabilities = [0.88, 0.02, 0.05, 0.05] if is_slow else [0.7, 0.2, 0.05, 0.05]
    lam = sample_option(rng, [lam, "auto", 0, np.inf], lam_probabilities)
    model = estimator_class(lam, penalty=penalty, order=order, shape=shape, **options)

    covariates = rng.normal(size=(n, n_covariates))
    signal = np.sin(rng.uniform(1, 30) * np.linspace(0, 1, n)) + covariates.sum(axis=1) / 3
    signal *= sample_option(rng, [1, 0], [0.8, 0.2])
    errors = NOISE_SAMPLERS[noise](rng, n)
    is_variance = estimator_class is TrendFilterLogVariance
    y = scale * (np.exp(signal) * errors if is_variance else signal + errors)
    if loss in ("poisson", "binomial"):
        predictor = signal * sample_option(rng, [1, 4]) + sample_option(rng, [-4, 0, 4])
        trials = sample_option(rng, [1, 30])
        counts = rng.poisson(np.exp(np.minimum(predictor, 20))) * 1.0
        y = counts if loss == "poisson" else rng.binomial(trials, expit(predictor)) / trials
    y[rng.random(n) < sample_option(rng, [0, 0.01])] = np.nan
    times = GAP_SAMPLERS[spacing](rng, n).cumsum() * 10.0 ** rng.integers(-3, 4)
    X = np.column_stack([times, covariates])
    fit_arguments = [y] if is_spectral else [X, y, WEIGHT_SAMPLERS[weighting](rng, n)]

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Treating as missing")
            model.fit(*fit_arguments)
        fit = model.spectrum_ if is_spectral else model.predict(X)
        assert model.optimality_ <= 1e-7
        assert np.isfinite([*fit, model.edf_, model.objective_]).all()
        if n <= 500:
            check_inference_methods(model, X)
        if not is_spectral and spacing in ("even", "geometric", "ties") and n <= 150:
            y_scale = scale if loss in LOSS_DEGREES else 1.0
            comparisons.append(check_against_cvxpy(model, *fit_arguments, y_scale))
    except Exception as error:
        is_expected = any(message in str(error) for message in EXPECTED_ERROR_MESSAGES)
        if type(error) is ValueError and is_expected:
            return "rejected"
        error.add_note(f"{model!r} {n=} {spacing=} {noise=} {weighting=} {n_covariates=}")
        raise
    return model.solver_
