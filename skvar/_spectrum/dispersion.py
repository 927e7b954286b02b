"""The sampling distribution of periodogram ordinates, and critical values derived from it."""

from typing import NamedTuple, Self

import numpy as np
from scipy.fft import irfft
from scipy.ndimage import median_filter, uniform_filter1d
from scipy.special import fdtri, gammaincinv, ndtri

from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel

MEDIAN_EFFICIENCY = 0.5
"""The median of n ordinates has about the relative variance of the mean of n/2."""

SMOOTHING_WIDTH = 15
"""A moving average of this many ordinates has a low variance and still resolves a peak."""

RAW_ROUGHNESS = 1.18
"""The result of `_compute_roughness` for a raw periodogram."""

ROUGHNESS_RELATIVE_ERROR = 1.6
"""The relative standard error of the roughness, times the square root of the ordinate count."""

LINE_THRESHOLD = 5
"""The threshold for a line, in multiples of the distance from the lower quartile to the median.

A normal variable exceeds its median by this much with probability 1/2,700.
"""

BASELINE_HALF_WIDTH = 32
"""The half-width of the running median that lines are compared with."""

MAX_LAG = 64

MAX_PLATEAU_GROWTH, MIN_SMOOTH_GROWTH = 1.2, 2.0
"""Thresholds on the growth of the roughness when the lag doubles.

It grows by √2 or more for correlated ordinates, and by 4 for a smooth curve.
"""


class OrdinateDispersion(NamedTuple):
    """A gamma model with mean 1 for the ratio of an ordinate to its expectation.

    Each field has shape (n_series,). Raw ordinates have closed-form quantiles, which are faster.
    """

    shape: Array
    """The gamma shape, which is the number of raw ordinates averaged: 1 for a periodogram."""
    inflation: Array
    """The number of adjacent ordinates that are equivalent to one independent ordinate."""
    broadband_inflation: Array
    """The inflation for means over a wide band, which volatility clustering increases."""

    @property
    def long_run_variance(self) -> Array:
        """The variance of the mean of many adjacent ratios, times their number."""
        return self.broadband_inflation / self.shape

    def select_series(self, indices: Array | int) -> Self:
        """Return the dispersion of the series at `indices`."""
        return type(self)(*(field[indices] for field in self))

    def compute_quantile(self, probability: float) -> Array:
        """Return the quantile of the ratio of an ordinate to its expectation."""
        if (self.shape == 1).all():
            return np.full(self.shape.shape, -np.log1p(-probability))
        return gammaincinv(self.shape, probability) / self.shape

    def compute_critical_ratio(self, alpha: Array | float, n_neighbors: Array) -> Array:
        """Return the upper `alpha` quantile of an ordinate divided by the estimated noise floor.

        The floor comes from the median of `n_neighbors` independent ordinates, and the ratio is
        approximated by an F distribution.
        """
        n_effective = np.maximum(MEDIAN_EFFICIENCY * n_neighbors, np.minimum(n_neighbors, 1))
        if (self.shape == 1).all():
            return n_effective * np.expm1(-np.log(alpha) / n_effective)
        return 1 / fdtri(2 * self.shape * n_effective, 2 * self.shape, alpha)


def estimate_volatility_inflation(coefficients: Array, n_samples: int) -> Array:
    """Return a lower confidence bound on the inflation due to each row's time-varying variance.

    Volatility clustering acts like a taper: the periodogram depends mostly on part of the series,
    so adjacent ordinates are correlated. The inflation is 2 to 3 for daily returns. `coefficients`
    is the one-sided DFT of the centered rows.
    """
    coefficients = coefficients.copy()
    # Whitening keeps the amplitude modulation of a narrow peak from counting as volatility.
    size, half_width = coefficients.shape[1], SMOOTHING_WIDTH // 2
    indices = np.pad(np.arange(size), half_width, "reflect")
    _whiten_coefficients(coefficients.view(float), indices, np.empty(indices.size), np.empty(size))
    block_size, inflation = max(int(np.sqrt(n_samples)), 2), np.empty(len(coefficients))
    _compute_block_moments(irfft(coefficients, n_samples), block_size, inflation)
    standard_error = np.sqrt(8 / (n_samples * block_size))
    return inflation - 2 * standard_error


@compile_inplace_kernel
def _whiten_coefficients(parts: Array, indices: Array, powers: Array, sums: Array) -> None:
    """Divide the real and imaginary `parts` by the root of a moving sum of the padded powers."""
    for row in range(len(parts)):
        for i in range(indices.size):
            j = np.uint64(2 * indices[i])
            powers[i] = parts[row, j] ** 2 + parts[row, j + np.uint64(1)] ** 2
        for i in range(sums.size):
            total = 1e-300
            for offset in range(SMOOTHING_WIDTH):
                total += powers[i + offset]
            sums[i] = 1 / np.sqrt(total)
        for i in range(sums.size):
            parts[row, 2 * i] *= sums[i]
            parts[row, 2 * i + 1] *= sums[i]


@compile_inplace_kernel
def _compute_block_moments(rows: Array, block_size: int, moments: Array) -> None:
    """Write the second moment of each row's block sums of squares, over their squared mean.

    The blocks start at every sample and wrap around, so their alignment has no effect. Products of
    a square with itself are excluded, so heavy tails alone add no inflation.
    """
    n_samples = rows.shape[1]
    for row in range(len(rows)):
        values, block_sum, total, cross_products = rows[row], 0.0, 0.0, 0.0
        for t in range(n_samples - block_size, n_samples):
            block_sum += values[t] ** 2
        for t in range(n_samples):
            square = values[t] ** 2
            block_sum += square - values[t - block_size] ** 2
            total += square
            cross_products += block_sum**2 - block_size * square**2
        moments[row] = (
            n_samples * cross_products / (block_size * (block_size - 1) * total**2 + 1e-300)
        )


def estimate_dispersion(ordinates: Array) -> OrdinateDispersion:
    """Estimate the dispersion of precomputed ordinates from a variogram of their logs.

    The ordinates may be raw, averaged over segments or tapers, or zero-padded. The roughness grows
    with the lag up to a plateau where they are independent. The height of the plateau gives the
    gamma shape, and the deficit at shorter lags gives the autocorrelation.
    """
    estimates = [_estimate_shape_and_inflation(_mask_lines(np.log(row))) for row in ordinates]
    shapes, inflations = np.array(estimates).T
    return OrdinateDispersion(shapes, inflations, inflations)


def _mask_lines(log_ordinates: Array) -> Array:
    """Replace the positive outliers among `log_ordinates` by NaN.

    The noise is left-skewed, so a residual far larger than the typical negative one is a line. A
    harmonic comb would otherwise inflate the estimated dispersion.
    """
    medians = median_filter(log_ordinates, 2 * BASELINE_HALF_WIDTH + 1, mode="nearest")
    # Without the moving average, the median would reproduce a monotonic slope exactly.
    residuals = log_ordinates - uniform_filter1d(medians, SMOOTHING_WIDTH)
    lower_quartile, median = np.quantile(residuals, [0.25, 0.5])
    is_line = residuals - median > LINE_THRESHOLD * (median - lower_quartile)
    return np.where(is_line, np.nan, log_ordinates)


def _estimate_shape_and_inflation(log_ordinates: Array) -> tuple[float, float]:
    """Estimate the gamma shape and the variance inflation of one series of log ordinates."""
    lags = 2 ** np.arange(min(MAX_LAG, log_ordinates.size // 7).bit_length())
    relative_errors = ROUGHNESS_RELATIVE_ERROR * np.sqrt(lags / log_ordinates.size)
    raw_thresholds = RAW_ROUGHNESS * (1 - 2.5 * relative_errors)
    if lags.size < 2 or _compute_roughness(log_ordinates, 1) > raw_thresholds[0]:
        return 1.0, 1.0

    roughness = np.array([_compute_roughness(log_ordinates, lag) for lag in lags.tolist()])
    growth, max_growth = roughness[1:] / roughness[:-1], MAX_PLATEAU_GROWTH + relative_errors[:-1]
    # The curvature of the spectrum dominates at long lags, so the growth may slow without stopping.
    plateau_index = int(np.argmin(np.maximum(growth / max_growth, 1)))
    if growth[plateau_index] > MIN_SMOOTH_GROWTH:
        plateau_index = 0
    plateau_growth = np.clip(growth[plateau_index], 1, max_growth[plateau_index])
    plateau = roughness[plateau_index] * plateau_growth

    # The variance of a second difference is proportional to 6 − 8ρ(lag) + 2ρ(2·lag).
    correlations = np.zeros(plateau_index + 2)
    for index in range(plateau_index, -1, -1):
        deficit = 1 - (roughness[index] / plateau) ** 2
        correlations[index] = (3 * deficit + correlations[index + 1]) / 4
    known_lags = lags[: plateau_index + 2]
    inflation = 1 + 2 * np.interp(np.arange(1, known_lags[-1]), known_lags, correlations).sum()

    is_raw = plateau > raw_thresholds[plateau_index] > RAW_ROUGHNESS / 2
    # The variance of the log of a gamma variable is about 1/(shape − ½).
    return 1.0 if is_raw else max(0.5 + 1 / plateau**2, 1), inflation


def _compute_roughness(log_ordinates: Array, lag: int) -> float:
    """Estimate a standard deviation from the median absolute second difference at `lag`.

    The estimate is consistent for independent normal values.
    """
    differences = log_ordinates[2 * lag :] - 2 * log_ordinates[lag:-lag] + log_ordinates[: -2 * lag]
    if np.isnan(differences).all():
        return RAW_ROUGHNESS
    return max(np.nanmedian(np.abs(differences)) / (np.sqrt(6) * ndtri(0.75)), 1e-6)
