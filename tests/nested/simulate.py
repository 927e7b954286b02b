"""Seeded data generators for every model family."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

REGRESSION_FAMILIES = ["gaussian", "binomial", "poisson", "cox"]
_BURN_IN = 200


def simulate_response(family, eta, rng):
    """Draw a response of ``family`` given the linear predictor ``eta``."""
    if family == "gaussian":
        return eta + rng.normal(size=len(eta))
    if family == "binomial":
        return rng.binomial(1, expit(eta))
    if family == "poisson":
        return rng.poisson(np.exp(eta))
    if family == "negative_binomial":
        return rng.poisson(np.exp(eta) * rng.gamma(2, 1 / 2, len(eta)))
    if family == "gamma":
        return np.exp(eta) * rng.gamma(3, 1 / 3, len(eta))
    if family == "tweedie":  # The power is 1.5 and the dispersion is 2.
        return rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2))
    event_time, censoring_time = rng.exponential(np.exp(-eta)), rng.exponential(3, len(eta))
    observed_time = np.minimum(event_time, censoring_time).round(1)  # Rounding creates ties.
    return np.column_stack([observed_time, event_time < censoring_time])


def simulate_regression(family, n_samples=150, n_features=4, seed=0):
    """Return X with correlated columns, and a response that depends on the first two."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, n_features)) + 0.5 * rng.normal(size=(n_samples, 1))
    return X, simulate_response(family, 0.2 + 0.8 * X[:, 0] - 0.6 * X[:, 1], rng)


def simulate_arma(ar=(0.6, -0.3), ma=(0.5,), n_samples=300, seed=0):
    """Return an ARMA series with mean 5 and unit innovation variance, shape (n_samples,)."""
    innovations = np.random.default_rng(seed).normal(size=n_samples + _BURN_IN)
    return 5 + lfilter(np.r_[1, ma], np.r_[1, -np.array(ar, float)], innovations)[_BURN_IN:]
