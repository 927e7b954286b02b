"""Corrections that preserve the total power of a smoothed spectrum.

The Whittle likelihood constrains the mean of I/S, not the sum of S. The penalty therefore flattens
a peak at little cost in likelihood, although the peak may hold most of the variance.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d

from .._solvers.penalties import Penalty
from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel, compile_vectorized
from .dispersion import OrdinateDispersion
from .noise_floor import interpolate_broad_medians

BROAD_PEAK_RATIO = 2.0
"""Sampling error rarely raises a local mean of the ordinates to this multiple of the floor."""

MAX_BANDWIDTH_REDUCTION = 2.3
"""The maximum factor by which the weights reduce the smoothing bandwidth on a broad peak.

A larger factor would leave a high peak, such as a filter's passband, as noisy as the periodogram.
"""

POWER_TOLERANCE = 0.05
"""A fit whose total power is within this relative error of the ordinates' is not corrected."""


def compute_peak_weights(
    ordinates: Array, dispersion: OrdinateDispersion, is_excluded: Array, penalty: Penalty
) -> Array:
    """Return likelihood weights that reduce the smoothing on broad peaks only.

    A weight is the local mean ratio of the ordinates to the noise floor, divided by
    `BROAD_PEAK_RATIO`, and is at least 1. The result has the shape of `ordinates`.
    """
    n_frequencies = ordinates.shape[1]
    ratios = ordinates / interpolate_broad_medians(ordinates)
    ratios *= dispersion.compute_quantile(0.5)[:, None]
    # The upper bound prevents cancellation error in the running sums of the filter.
    np.minimum(ratios, 1e4, out=ratios)[is_excluded] = 1
    widths = 2 * np.rint(np.maximum(2 * dispersion.inflation, n_frequencies / 100)).astype(int) + 1
    for width in np.unique(widths).tolist():
        rows = widths == width
        ratios[rows] = uniform_filter1d(uniform_filter1d(ratios[rows], width), width)
    return np.clip(
        ratios / BROAD_PEAK_RATIO, 1, MAX_BANDWIDTH_REDUCTION**penalty.bandwidth_exponent
    )


def match_total_power(spectra: Array, mask: Array, totals: Array) -> Array:
    """Return the factors that bring the sums of `spectra` over `mask` near `totals`.

    They give the nearest spectra in Itakura–Saito divergence whose sums are within
    `POWER_TOLERANCE`. That adds one Lagrange multiplier to 1/S, which changes the highest values
    most. `totals` has shape (n_series,), and no spectrum may have its maximum outside `mask` only.
    """
    factors, maxima = np.empty(spectra.shape), spectra.max(axis=1)
    _solve_power_factors(spectra / maxima[:, None], mask, totals / maxima, factors)
    return factors


@compile_vectorized
def _sum_scaled_spectrum(
    spectrum: Array, mask: Array, divisor: float, factors: Array
) -> tuple[float, float]:
    """Fill `factors`. Return the masked sum of the scaled spectrum, and minus its derivative."""
    total = negative_slope = 0.0
    for i in range(spectrum.size):
        factors[i] = 1 / (1 - spectrum[i] + divisor * spectrum[i] if spectrum[i] < 1 else divisor)
        value = spectrum[i] * factors[i] if mask[i] else 0.0
        total, negative_slope = total + value, negative_slope + value**2
    return total, negative_slope


@compile_inplace_kernel
def _solve_power_factors(spectra: Array, mask: Array, totals: Array, factors: Array) -> None:
    """Fill `factors` for `spectra` whose maxima are 1."""
    for row in range(len(spectra)):
        total, _ = _sum_scaled_spectrum(spectra[row], mask[row], 1.0, factors[row])
        tolerance = POWER_TOLERANCE * totals[row]
        target = min(max(total, totals[row] - tolerance), totals[row] + tolerance)
        # The unknown is the divisor of the maximum. The reciprocal of the sum is concave in it, so
        # Newton's method converges from below: from 1, or where the maximum has all the power.
        divisor = max(1 / target, 1.0 if total > target else 0.0)
        for _ in range(0 if total == target else 50):
            total, slope = _sum_scaled_spectrum(spectra[row], mask[row], divisor, factors[row])
            if total <= target * (1 + 1e-12):
                break
            divisor += (total / target - 1) * total / slope
