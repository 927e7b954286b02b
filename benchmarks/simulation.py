"""Simulators of signals and noise that several benchmarks share."""

import numpy as np
from scipy.signal import lfilter, unit_impulse

from skvar.datasets import make_trend

NOISE_AR_COEFFICIENTS = {
    "white": [0],
    "AR(1) 0.55": [0.55],
    "AR(1) 0.8": [0.8],
    "AR(2)": [1.0, -0.4],
}
NOISE_SCALES = (0.05, 0.15, 0.4, 1)  # standard deviation of the noise over that of the signal


def simulate_signal(kind, n_samples, rng):
    """Return a random signal with mean 0 and standard deviation 1, shape (n_samples,).

    `kind` is "wave", "chirp", "epidemic", "peaks", or a `kind` of `make_trend`.
    """
    times = np.arange(n_samples) / n_samples
    if kind == "wave":
        signal = np.sin(2 * np.pi * (times * rng.uniform(2, n_samples / 20) + rng.random()))
    elif kind == "chirp":
        signal = np.sin(2 * np.pi * rng.uniform(4, 15) * times**2)
    elif kind == "epidemic":
        centers, widths = rng.uniform([0.1, 0.02], [0.9, 0.06], (rng.integers(1, 5), 2)).T
        heights = rng.uniform(0.3, 1, centers.size)
        signal = np.cosh((times[:, None] - centers) / widths) ** -2 @ heights
    elif kind == "peaks":
        centers, widths = rng.uniform([0.05, 0.005], [0.95, 0.02], (rng.integers(1, 7), 2)).T
        signal = np.exp(-(((times[:, None] - centers) / widths) ** 2) / 2).sum(axis=1)
    else:
        n_knots = rng.integers(1, 9)
        signal = make_trend(n_samples, kind=kind, n_knots=n_knots, random_state=rng).trend
    return (signal - signal.mean()) / signal.std()


def simulate_series(kind, n_samples, seed):
    """Return a random walk if `kind` is "walk", or else a noisy `make_trend` with eight knots."""
    if kind == "walk":
        return np.random.default_rng(seed).normal(size=n_samples).cumsum()
    return make_trend(n_samples, kind=kind, n_knots=8, random_state=seed).y


def simulate_ar_processes(coefficients, n_series, n_samples, random_state, burn_in=1000):
    """Return Gaussian AR processes with unit innovations, shape (n_series, n_samples)."""
    innovations = np.random.default_rng(random_state).normal(size=(n_series, burn_in + n_samples))
    return _apply_ar_filter(coefficients, innovations)[:, burn_in:]


def simulate_ar_noise(coefficients, n_samples, rng, burn_in=200):
    """Return a stationary Gaussian AR process with unit variance, shape (n_samples,)."""
    impulse_response = _apply_ar_filter(coefficients, unit_impulse(1000))
    noise = simulate_ar_processes(coefficients, 1, n_samples, rng, burn_in)[0]
    return noise / np.linalg.norm(impulse_response)


def simulate_student_t_noise(df, n_samples, rng):
    """Return independent Student-t noise with unit variance. It is Gaussian if `df` is infinite."""
    if df == np.inf:
        return rng.normal(size=n_samples)
    return rng.standard_t(df, n_samples) * np.sqrt(1 - 2 / df)


def simulate_timing_series(n_samples, seed):
    """Return the series on which the mean's default fit is timed, by name."""
    times, white_noise = np.arange(n_samples), np.random.default_rng(seed).normal(size=n_samples)
    return {
        "four slope changes": make_trend(n_samples, random_state=seed).y,
        "AR(1) noise": make_trend(
            n_samples, kind="smooth", autocorrelation=0.7, random_state=seed
        ).y,
        "random walk": white_noise.cumsum(),
        "noisy sine": np.sin(times / 50) + 0.1 * white_noise,
        "noise-free sine": np.sin(times / 500),
    }


def _apply_ar_filter(coefficients, innovations):
    return lfilter([1], [1, *np.negative(coefficients)], innovations)
