"""The raw, tapered or prewhitened periodogram of series, with or without gaps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.fft import rfft

from .._data.channels import ChannelGrid
from .._losses import WhittleLoss
from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel
from .decomposition import PeriodogramTerms, decompose_series
from .fourier import OVERSAMPLING, compute_squared_moduli, interpolate_maxima, list_chunks
from .tapers import make_windows

MIN_RELATIVE_ORDINATE = WhittleLoss.MIN_RELATIVE_ORDINATE


@dataclass(frozen=True)
class Periodogram:
    """|DFT|²/n at the frequencies j/n for j = 1, ..., ⌊(n − 1)/2⌋, with one row per series."""

    units: Array
    """The squared scale of each series, shape (n_series, 1)."""
    taper: float | None
    """The tapered fraction of each end, or None if prewhitening was requested instead."""
    windows: Array
    """The taper with zeros in the gaps and unit energy, shape (n_series or 1, n_samples)."""
    parts: PeriodogramTerms
    """The innovations, gains and tones that the ordinates are computed from."""

    @property
    def n_samples(self) -> int:
        return self.windows.shape[1]

    @property
    def inflation(self) -> Array:
        """The equivalent noise bandwidth of the squared window, in ordinates, shape (n_series,).

        It is the number of adjacent ordinates that are equivalent to one independent ordinate.
        """
        squares = np.square(self.windows)
        # Rounding makes the value of a rectangular window exactly 1.
        inflation = np.round(self.n_samples * np.vecdot(squares, squares), 9)
        return np.broadcast_to(inflation, len(self.units))

    @cached_property
    def oversampled(self) -> Array:
        """The DFT of the tapered innovations at j/2n, shape (n_series, n_samples + 1)."""
        coefficients = np.empty((len(self.units), self.n_samples + 1), complex)
        windows = np.broadcast_to(self.windows, self.parts.innovations.shape)
        for chunk in list_chunks(len(windows), 2 * self.n_samples):
            tapered = self.parts.innovations[chunk] * windows[chunk]
            coefficients[chunk] = rfft(tapered, 2 * self.n_samples)
        return coefficients

    @cached_property
    def ordinates(self) -> Array:
        """The ordinates divided by `units`, so that no square overflows or underflows."""
        parts = self.parts
        untapered = parts.untapered[:, : parts.gains.shape[1]]
        if not (self.taper or parts.is_prewhitened.any()):
            return untapered
        recolored = compute_squared_moduli(self.oversampled[:, 2 : self.n_samples : 2])
        recolored *= parts.gains
        recolored += parts.tone_powers
        return recolored if self.taper else np.where(parts.is_prewhitened, recolored, untapered)

    def compute_densities(self, density_scale: float) -> Array:
        """Return the ordinates in the user's units, multiplied by `density_scale`."""
        return self.ordinates * density_scale * self.units

    @cached_property
    def powers(self) -> Array:
        """The ordinates, adjusted so that they sum to the variance.

        A taper or a prewhitening filter changes the power of a trend along with its leakage.
        The discrepancy is assigned in proportion to the squared difference from the untapered
        periodogram, so that weak bands receive no leakage.
        """
        differences = self.parts.untapered[:, : self.ordinates.shape[1]] - self.ordinates
        if not differences.any():
            return self.ordinates
        discrepancy = differences.sum(axis=1, keepdims=True)
        weights = np.square(np.maximum(differences * np.sign(discrepancy), 0))
        weights /= weights.sum(axis=1, keepdims=True) + 1e-300
        powers = np.maximum(self.ordinates + discrepancy * weights, 0)
        totals = self.ordinates.sum(axis=1, keepdims=True) + discrepancy
        return powers * (totals / (powers.sum(axis=1, keepdims=True) + 1e-300))

    def compute_detrended_ordinates(self) -> tuple[Array, Array]:
        """Return the linearly detrended ordinates, and their heights.

        A height is the maximum of an ordinate and the periodogram halfway to its neighbors, as a
        tone midway between two ordinates gives each only 40% of its power. Both are relative to the
        highest of `ordinates`.
        """
        windows, innovations = self.windows, self.parts.innovations
        times = np.arange(self.n_samples)
        ramps = (times - np.vecdot(windows**2, times)[:, None]) * windows
        means = np.vecdot(innovations, windows**2)
        slopes = np.vecdot(innovations, windows * ramps) / np.vecdot(ramps, ramps)
        basis = rfft([windows, ramps], 2 * self.n_samples)
        # A few cycles of a sinusoid also have a slope, but removing it raises the first ordinate.
        first = self.oversampled[:, 2] - means * basis[0, :, 2]
        slopes *= np.abs(first - slopes * basis[1, :, 2]) < np.abs(first)

        ordinates, heights = np.empty((2, *self.ordinates.shape))
        _recolor_oversampled(
            self.oversampled.view(float),
            (means, slopes, basis.view(float)),
            (self.parts.gains, self.parts.tone_powers, 1 / self.ordinates.max(axis=1)),
            np.empty(2 * self.n_samples + 2),
            ordinates,
            heights,
        )
        return ordinates, heights

    def locate_lines(
        self, series: Array, indices: Array, oversampling: int = OVERSAMPLING
    ) -> Array:
        """Return the frequency of the line at each (`series`, `indices`), in cycles per series.

        Each is that of the fitted tone, or else the maximum of the continuous periodogram.
        """
        cycles = self.parts.tone_cycles[series, indices]
        if (is_unfitted := cycles == 0).any():
            series, indices = series[is_unfitted], indices[is_unfitted, None]
            offsets = np.arange(-oversampling, oversampling + 1)
            bins = oversampling * (indices + 1) + offsets
            if oversampling == 2:
                coefficients, rows = self.oversampled, series
            else:
                distinct_series, rows = np.unique(series, return_inverse=True)
                tapered = (self.parts.innovations * self.windows)[distinct_series]
                coefficients = rfft(tapered, oversampling * self.n_samples)
            columns = bins.clip(max=coefficients.shape[1] - 1)
            powers = compute_squared_moduli(coefficients[rows[:, None], columns])
            neighbors = (indices + np.array([-1, 0, 1])).clip(0, self.ordinates.shape[1] - 1)
            hat_functions = np.maximum(1 - np.abs(offsets / oversampling - [[-1], [0], [1]]), 0)
            powers *= self.parts.gains[series[:, None], neighbors] @ hat_functions
            maxima = interpolate_maxima(powers, 1 + powers[:, 1:-1].argmax(axis=1))[0]
            cycles[is_unfitted] = (bins[:, 0] + maxima) / oversampling
        return cycles


@compile_inplace_kernel
def _recolor_oversampled(
    oversampled: Array,
    trends: tuple[Array, Array, Array],
    recoloring: tuple[Array, Array, Array],
    parts: Array,
    ordinates: Array,
    heights: Array,
) -> None:
    """Fill `ordinates` and `heights` from the DFT of the innovations, oversampled twice.

    Real and imaginary parts alternate. `trends` holds the means, the slopes and the DFTs of their
    regressors, and `parts` is a buffer for one detrended row.
    """
    (means, slopes, basis), (gains, tones, scales), size = trends, recoloring, ordinates.shape[1]
    for row in range(len(ordinates)):
        window, mean, slope = min(row, basis.shape[1] - 1), means[row], slopes[row]
        for i in range(parts.size):
            trend = mean * basis[0, window, i] + slope * basis[1, window, i]
            parts[i] = oversampled[row, i] - trend
        previous_midpoint = 0.0
        for j in range(size):
            near, midpoint = parts[4 * j + 4 :], 0.0
            power = (near[0] ** 2 + near[1] ** 2) * gains[row, j] + tones[row, j]
            ordinates[row, j] = heights[row, j] = max(power * scales[row], MIN_RELATIVE_ORDINATE)
            if j < size - 1:
                # The amplitude of a tone at a midpoint is at most π/4 of the difference between the
                # adjacent coefficients. Any excess is leakage from a distant frequency.
                bound = (np.pi / 4) ** 2 * ((near[4] - near[0]) ** 2 + (near[5] - near[1]) ** 2)
                midpoint = min(near[2] ** 2 + near[3] ** 2, bound)
                midpoint *= min(gains[row, j], gains[row, j + 1]) * scales[row]
                if j:
                    heights[row, j] = max(heights[row, j], max(previous_midpoint, midpoint))
            previous_midpoint = midpoint


def compute_periodogram(grid: ChannelGrid, taper: float | None) -> Periodogram:
    """Compute the periodogram of each channel of `grid`, which must pass `check_channels`.

    A channel is prewhitened if `taper` is None, if it has gaps, or if its times are uneven.
    """
    series = np.ascontiguousarray(grid.values)
    ranges = np.fmax.reduce(series, axis=1) - np.fmin.reduce(series, axis=1)
    scales = np.ldexp(1.0, np.frexp(ranges)[1])[:, None]  # Division by a power of two is exact.
    parts = decompose_series(grid._replace(values=series / scales), prewhiten=taper is None)
    return Periodogram(np.square(scales), taper, make_windows(parts.is_observed, taper or 0), parts)
