"""Grid of trend and noise hyperparameters, with its prior and its binned spectra."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from . import priors
from .kalman import (
    AR1,
    AR2,
    AR_VARIANCE,
    DIFFUSE_VARIANCE,
    INITIAL,
    SLOPE_VARIANCE,
    WHITE_VARIANCE,
)

CUTOFF_RATIO = 1.35
"""Ratio between neighboring cutoff frequencies of the trend."""
MAX_CUTOFF = 8.0
"""Largest cutoff, as 2·sin(ω/2). Beyond 2 the trend dominates the noise at every frequency."""
FIRST_PARTIAL_COUNT = 9
SECOND_PARTIALS = (-0.85, -0.65, -0.45, -0.22, 0.22, 0.45)
"""Grid of the partial autocorrelation at lag 2."""
LONG_RUN_RATIOS = (1.5, 6.0, 24.0, 96.0)
"""Grid of the long-run variance of AR(1) noise over the variance of the white noise added to it."""
BIN_GROWTH, MAX_BIN_FRACTION = 1 / 4, 1 / 24
"""Width of a frequency bin, relative to its frequency and to the whole band."""


class HyperparameterGrid(NamedTuple):
    """Every trend combined with every noise model. The trend index varies slowest."""

    parameters: Array
    """Shape (n_candidates, 8), scaled to a one-step prediction variance of 1."""
    costs: Array
    """Minus twice the log prior."""
    edf: Array
    """Effective degrees of freedom of the trend on evenly spaced rows."""
    noise_count: int
    """Number of noise models. The first is white noise; the first trend is a straight line."""
    bin_starts: Array
    """First cosine coefficient of each frequency bin."""
    bin_weights: Array
    """Number of cosine coefficients that each bin counts for."""
    total_weight: float
    """Sum of the weights of all cosine coefficients."""
    weighted_precisions: Array
    """Weight of a coefficient over the spectrum in its bin, shape (n_candidates, n_bins)."""
    whittle_costs: Array
    """The terms of the Whittle deviance that do not depend on the data, with the prior."""


def compute_noise_spectra(parameters: Array, frequencies: Array) -> Array:
    """Return the noise spectrum of each parameter vector, shape (n_vectors, n_frequencies).

    Frequencies are in radians per row. The mean of a spectrum is the variance of the noise.
    """
    first, second = parameters[:, AR1, None], parameters[:, AR2, None]
    real = (1 - second) * np.cos(frequencies) - first
    response = real * real + np.square((1 + second) * np.sin(frequencies))
    return parameters[:, AR_VARIANCE, None] / response + parameters[:, WHITE_VARIANCE, None]


def compute_noise_variances(parameters: Array) -> Array:
    """Return the stationary variance of the noise under each parameter vector."""
    first, second = parameters[..., AR1], parameters[..., AR2]
    innovation_fractions = (1 - (first / (1 - second)) ** 2) * (1 - second**2)
    return parameters[..., AR_VARIANCE] / innovation_fractions + parameters[..., WHITE_VARIANCE]


def compute_correlation_time(parameters: Array) -> float:
    """Return the approximate number of rows over which the noise is correlated."""
    first, second = parameters[AR1 : AR2 + 1].tolist()
    return 1 / (1 - max(first + second, 0)) ** (1 - 0.5 * (second < 0))


def _build_noise_models(row_count: int, max_correlation_time: float) -> tuple[Array, Array]:
    """Return vectors and costs of white, AR(1), AR(1) plus white and AR(2) noise."""
    max_root = np.exp(-1 / max_correlation_time)
    limit = np.arctanh(max_root)
    roots = np.tanh(np.linspace(0, limit, FIRST_PARTIAL_COUNT + int(2 * limit))[1:])
    slow_roots = roots[::-2][roots[::-2] > 0.5]
    partials = np.tanh(np.linspace(-0.4, limit, roots.size + 2))
    second_order = [
        (first * (1 - second), second, 1.0, 0.0) for first in partials for second in SECOND_PARTIALS
    ]
    first, second = np.array(second_order).T[:2]
    moduli = np.abs(np.abs(first) + np.sqrt(first**2 + 4 * second + 0j)) / 2
    variances = compute_noise_variances(np.array(second_order))
    # No AR(2) noise may be more predictable than the slowest AR(1). A smoother curve is trend.
    is_allowed = (moduli <= max_root) & (variances * (1 - max_root**2) <= 1)
    families = [
        (0, [(0.0, 0.0, 0.0, 1.0)]),
        (1, [(root, 0.0, 1.0, 0.0) for root in (-0.7, -0.45, -0.2, *roots)]),
        (2, [(r, 0.0, k * (1 - r) ** 2, 1.0) for r in slow_roots for k in LONG_RUN_RATIOS]),
        (2, np.array(second_order)[is_allowed]),
    ]
    costs = [
        np.full(len(models), priors.PARAMETER_COST * order + 2 * np.log(len(models)))
        for order, models in families
    ]
    parameters = np.vstack([models for _, models in families])
    return np.pad(parameters, [(0, 0), (0, 4)]), np.concatenate(costs)


def _build_bins(row_count: int) -> tuple[Array, Array]:
    """Return the starts and sizes of the bins. A line accounts for the first two coefficients."""
    edges = [2]
    while edges[-1] < row_count:
        width = int(min(edges[-1] * BIN_GROWTH, row_count * MAX_BIN_FRACTION))
        edges.append(min(row_count, edges[-1] + max(width, 1)))
    return np.array(edges[:-1], int), np.diff(edges)


@lru_cache(128)
def build_grid(row_count: int, allow_random_walk: bool = False) -> HyperparameterGrid:
    """Build the grid for `row_count` ≥ 3 rows.

    With `allow_random_walk`, the correlation time of the noise may be as long as the series.
    """
    max_time = priors.BASE_CORRELATION_TIME + priors.CORRELATION_TIME_FRACTION * row_count
    noises, noise_costs = _build_noise_models(
        row_count, row_count if allow_random_walk else max_time
    )
    starts, counts = _build_bins(row_count)
    frequencies = np.pi / row_count * (starts + (counts - 1) / 2)
    weights = np.minimum(counts, priors.MAX_BIN_WEIGHT)

    # At its cutoff, the spectrum of the integrated random walk equals that of the noise.
    cutoff_count = 1 + int(np.log(MAX_CUTOFF * row_count / np.pi) / np.log(CUTOFF_RATIO))
    cutoffs = np.append(0.0, np.pi / row_count * CUTOFF_RATIO ** np.arange(cutoff_count))
    at_cutoffs = compute_noise_spectra(noises, 2 * np.arcsin(np.minimum(cutoffs / 2, 1)))
    parameters = np.tile(noises, (cutoffs.size, 1))
    parameters[:, SLOPE_VARIANCE] = (at_cutoffs * cutoffs**4).T.ravel()
    unit_trend = (2 + np.cos(frequencies)) / 3 / (2 * np.sin(frequencies / 2)) ** 4
    trends = parameters[:, SLOPE_VARIANCE, None] * unit_trend
    spectra = trends + np.tile(compute_noise_spectra(noises, frequencies), (cutoffs.size, 1))

    gains, log_spectra = trends / spectra, np.log(spectra)
    costs = np.tile(noise_costs, cutoffs.size)
    costs[: len(noises)] += priors.LINE_COST
    edf, weighted_edf = 2 + gains @ counts, 2 + gains @ weights
    edf_costs = priors.EDF_COST * (edf - 2)
    whittle_costs = costs + edf_costs * weighted_edf / edf
    costs += edf_costs
    # Kolmogorov's formula. With a common prediction variance, σ² is similar for all plausible
    # candidates, so an intervention's relative variance carries over between them.
    prediction_variances = np.exp(log_spectra @ counts / counts.sum())
    parameters[:, AR_VARIANCE : SLOPE_VARIANCE + 1] /= prediction_variances[:, None]
    parameters[:, INITIAL] = DIFFUSE_VARIANCE
    whittle_costs += log_spectra @ weights
    # Single precision suffices for a shortlist, and halves the memory that each search reads.
    precisions = (weights / counts / spectra).astype(np.float32, order="F")
    return HyperparameterGrid(
        parameters,
        costs,
        edf,
        len(noises),
        starts,
        1.0 * weights,
        float(weights.sum()),
        precisions,
        whittle_costs,
    )
