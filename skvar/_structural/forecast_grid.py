"""Candidate models for forecasts: a random walk, a drift or damped slope, and stationary noise."""

from functools import cache, lru_cache
from itertools import product

import numpy as np

from .._utils.arrays import Array
from . import priors
from .grid import compute_noise_spectra, compute_noise_variances
from .grid_search import compute_cosines
from .kalman import (
    AR1,
    AR2,
    AR_VARIANCE,
    DAMPING,
    DIFFUSE_VARIANCE,
    INITIAL,
    LEVEL_VARIANCE,
    SLOPE_VARIANCE,
    WHITE_VARIANCE,
)

LEVEL_RATIOS = (0.3, 1.5, 8.0, 300.0)
SLOPE_RATIOS = (0.1, 3.0)
"""Grids of variances relative to the noise's. Slower rates are added according to the span."""
FIRST_PARTIALS = np.tanh(np.r_[np.linspace(-0.4, 2, 19), np.linspace(2.2, 5.6, 16)])
SECOND_PARTIALS = np.tanh(np.r_[np.linspace(-3, -1.4, 5), np.linspace(-0.9, 0.6, 6)])
WHITE_RATIOS = (0.0, 1e-3, 1e-2, 0.1)
"""Grid of stationary noise: the partial autocorrelations of an AR(2) process, and the variance of
white noise relative to that process's."""
BIN_EDGES = np.geomspace(1e-3, 1, 49)
"""Frequency bins of its Whittle likelihood, as fractions of the Nyquist frequency."""


def _list_slope_models(span: int) -> list[tuple[float, float, float, int]]:
    """Return each model's slope variance, damping rate, first variance, and parameter count."""
    variances = [min(100 / span**3, 1e-2), *SLOPE_RATIOS]
    return [
        *((0.0, 0.0, variance, 0) for variance in (1 / span, 1.0)),
        *((v, rate, v / (2 * rate), 2) for rate in priors.DAMPING_RATES for v in variances),
        *((variance, 0.0, DIFFUSE_VARIANCE, 1) for variance in (0.0, *variances)),
    ]


@lru_cache(512)
def _build_trend_grid(span: int, has_slope: bool) -> tuple[Array, Array, Array]:
    """Return the trends' parameter vectors, their prior costs, and which vary less than the noise.

    The baseline is the model of the Theta method: level noise and a shrunk drift. Each parameter
    that is added to it or removed from it has a cost.
    """
    slowest = min(30 / span**2, 0.03)
    ratios = np.array([0.0, slowest, (slowest * LEVEL_RATIOS[0]) ** 0.5, *LEVEL_RATIOS])[:, None]
    slopes = np.array([(0.0, 0.0, 0.0, 1), *(_list_slope_models(span) if has_slope else [])])

    # The variances of each candidate add up to about 1.
    grid = np.zeros((ratios.size, len(slopes), 8))
    grid[..., WHITE_VARIANCE], grid[..., LEVEL_VARIANCE] = 1 / (1 + ratios), ratios / (1 + ratios)
    grid[..., [SLOPE_VARIANCE, DAMPING, INITIAL]] = slopes[:, :3]
    grid[..., WHITE_VARIANCE : SLOPE_VARIANCE + 1] /= 1 + slopes[:, :1]
    costs = priors.PARAMETER_COST * ((ratios == 0) + slopes[:, 3])
    return grid.reshape(-1, 8), costs.ravel(), ((ratios < 1) & (slopes[:, 0] < 1)).ravel()


@cache
def _build_noise_grid() -> tuple[Array, Array, Array]:
    """Return the parameter vectors of the noise, and their inverse and log spectra in each bin."""
    first, second, ratios = np.array([*product(FIRST_PARTIALS, SECOND_PARTIALS, WHITE_RATIOS)]).T
    grid = np.zeros((ratios.size, 8))
    grid[:, AR1], grid[:, AR2], grid[:, AR_VARIANCE] = first * (1 - second), second, 1.0
    grid[:, WHITE_VARIANCE] = ratios * compute_noise_variances(grid)
    # The bins cannot resolve a peak whose decay rate is less than their width at its frequency.
    exponents = np.log((grid[:, AR1] + np.sqrt(grid[:, AR1] ** 2 + 4 * second + 0j)) / 2 + 1e-300)
    grid = grid[-exponents.real > np.log(BIN_EDGES[1] / BIN_EDGES[0]) * exponents.imag]
    spectra = compute_noise_spectra(grid, np.pi * np.sqrt(BIN_EDGES[1:] * BIN_EDGES[:-1]))
    return grid, (1 / spectra).astype(np.float32), np.log(spectra)


@lru_cache(512)
def _bin_frequencies(row_count: int) -> tuple[Array, Array]:
    """Return the bin of each cosine but the constant, and each noise model's log determinant."""
    bins = BIN_EDGES[1:].searchsorted(np.arange(1, row_count) / row_count)
    return bins, _build_noise_grid()[2] @ np.bincount(bins, minlength=BIN_EDGES.size - 1)


def fit_stationary_noise(values: Array) -> Array:
    """Return the AR(2) plus white noise of the highest Whittle likelihood, around a line."""
    (grid, precisions, _), (bins, determinants) = _build_noise_grid(), _bin_frequencies(values.size)
    powers = np.bincount(bins, compute_cosines(values)[1:] ** 2, BIN_EDGES.size - 1)
    powers = (powers / (powers.max() + 1e-300) + 1e-20).astype(np.float32)
    best: Array = grid[(determinants + bins.size * np.log(precisions @ powers)).argmin()]
    return best


def build_forecast_grid(noise: Array | None, span: float, has_slope: bool) -> tuple[Array, Array]:
    """Combine each trend with white noise and with any `noise`. Also return the prior costs.

    `noise` is a parameter vector, and `span` is the length of the series, in steps.
    """
    trends, costs, is_slow = _build_trend_grid(round(span), has_slope)
    if noise is None:
        return trends, costs
    # The correlation of the noise is not identified under a faster trend.
    correlated, variances = trends[is_slow], [AR_VARIANCE, WHITE_VARIANCE]
    correlated[:, AR1], correlated[:, AR2] = noise[AR1], noise[AR2]
    fractions = noise[variances] / noise[variances].sum()
    correlated[:, variances] = correlated[:, [WHITE_VARIANCE]] * fractions
    noise_costs = costs[is_slow] + 2 * priors.PARAMETER_COST  # It has two coefficients.
    return np.concatenate((trends, correlated)), np.concatenate((costs, noise_costs))
