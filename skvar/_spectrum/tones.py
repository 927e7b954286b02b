"""Least-squares removal of pure tones (sinusoids), at the exact times of the observations.

A tone leaks through the ends of a series, and periodic gaps give it aliases. Prewhitening cannot
correct that: the autoregression cancels the tone with a notch that is narrower than an ordinate,
so recoloring does not restore its power. A fitted sinusoid has neither leakage nor aliases.
"""

from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len

from .._utils.arrays import Array
from .._utils.compilation import EPSILON, compile_inplace_kernel, compile_kernel
from .fourier import OVERSAMPLING, compute_padded_powers, interpolate_maxima
from .prewhitening import MAX_AR_ORDER, compute_innovations, fit_autoregressions
from .sinusoids import fit_sinusoids

MAX_TONES = 32
"""At most this many tones are fitted, or have their leakage computed, so the time is linear."""

N_NEIGHBORS = 16
"""The number of independent ordinates on each side that determine the local noise floor."""

MIN_TONE_TO_NOISE_RATIO = 25
"""The minimum ratio of a tone's power to the median of its neighbors after its removal."""


class Tones(NamedTuple):
    """At most one fitted sinusoid for each row of a batch."""

    rows: Array
    """The indices of the rows that have a sinusoid."""
    frequencies: Array
    """The frequencies in cycles per step."""
    values: Array
    """Each sinusoid at each time, and NaN where the series is missing."""
    reflections: Array
    """The autoregressions that modeled the noise in the fits, padded with zeros."""


def screen_for_tones(coefficients: Array, n_samples: int) -> Array:
    """Return whether the Hann-tapered periodogram of each complete row has a possible tone.

    `coefficients` is the one-sided DFT of the centered rows.
    """
    has_tone, buffer = np.zeros(len(coefficients), bool), np.empty(n_samples + 2 * N_NEIGHBORS)
    if n_samples % 2:  # The last ordinate needs its neighbor beyond the Nyquist frequency.
        coefficients = np.hstack([coefficients, coefficients[:, -1:].conj()])
    _find_narrow_peaks(coefficients.view(float), n_samples, buffer, has_tone)
    return has_tone


@compile_inplace_kernel
def _find_narrow_peaks(parts: Array, n_samples: int, powers: Array, has_tone: Array) -> None:
    """Flag each row with an ordinate that is far above its running median.

    Real and imaginary `parts` alternate. Counting the lower neighbors is several times faster than
    computing their median.
    """
    size, cosine, sine = (n_samples - 1) // 2, np.cos(np.pi / n_samples), np.sin(np.pi / n_samples)
    for row in range(len(parts)):
        # The taper is a convolution of three coefficients. The end ordinates pad `powers`.
        for j in range(size):
            left_real, left_imag = parts[row, 2 * j], parts[row, 2 * j + 1]
            right_real, right_imag = parts[row, 2 * j + 4], parts[row, 2 * j + 5]
            real = cosine * (left_real + right_real) + sine * (right_imag - left_imag)
            imag = cosine * (left_imag + right_imag) + sine * (left_real - right_real)
            real, imag = real - 2 * parts[row, 2 * j + 2], imag - 2 * parts[row, 2 * j + 3]
            powers[N_NEIGHBORS + j] = real**2 + imag**2
        for j in range(N_NEIGHBORS):
            powers[j] = powers[N_NEIGHBORS]
            powers[N_NEIGHBORS + size + j] = powers[N_NEIGHBORS + size - 1]
        for start in range(size):
            window = powers[start:]
            threshold = window[N_NEIGHBORS] * (1 / MIN_TONE_TO_NOISE_RATIO)
            if size > 4 * N_NEIGHBORS:  # In a shorter series, other tones fill the neighbors.
                # Unlike a resolved peak, a tone is confined to the window's main lobe of ±2
                # ordinates. Below twice the significant amplitude, it leaks too little for a fit.
                # The median of six neighbors is the mean of the third and fourth lowest.
                # Three of them reject most ordinates.
                left = min(window[N_NEIGHBORS - 4], window[N_NEIGHBORS - 3])
                if min(left, window[N_NEIGHBORS + 4]) >= threshold / 2:
                    continue
                third_count = fourth_count = 0
                for offset in (-4, -3, -2, 2, 3, 4):
                    third_count += window[N_NEIGHBORS + offset] < threshold / 4
                    fourth_count += window[N_NEIGHBORS + offset] < threshold / 2
                if third_count < 3 or fourth_count < 4:
                    continue
            count = 0
            for i in range(2 * N_NEIGHBORS + 1):
                count += window[i] < threshold
            has_tone[row] |= count > N_NEIGHBORS


def remove_tones(centered: Array, times: Array, block_starts: Array) -> tuple[Array, Array, Array]:
    """Fit and subtract the significant tones of each row. All rows have NaN at the same indices.

    `times` holds the time of each column in steps. A tone has one frequency, and a separate
    amplitude and phase in each block. Return the residuals, the power of the tones nearest each
    ordinate, and the cycle count of the strongest of them.
    """
    residuals, passes, is_observed = centered.copy(), list[Tones](), ~np.isnan(centered[0])
    powers, cycles, max_variances = np.zeros((3, len(centered), (times.size - 1) // 2))
    if is_observed.sum() < 2 * N_NEIGHBORS:
        return residuals, powers, cycles
    observed = slice(None) if is_observed.all() else is_observed
    search = _ToneSearch(np.where(is_observed, times, np.nan), block_starts)

    def center_rows(rows: Array) -> Array:
        """Subtract the observed means in place, and return the variances."""
        rows -= rows[:, observed].mean(axis=1, keepdims=True)
        return np.vecdot(rows[:, observed], rows[:, observed]) / search.n_observed

    min_variances = EPSILON * center_rows(residuals)  # Below it, a row is noiseless.
    rows, frequencies = np.arange(len(centered)), np.zeros((len(centered), MAX_TONES))
    while rows.size and len(passes) < MAX_TONES:
        tones = search.find_tones(residuals, rows, frequencies[:, : len(passes)])
        frequencies[tones.rows, len(passes)] = tones.frequencies
        passes.append(tones)
        remaining = residuals[tones.rows] - tones.values
        rows = tones.rows[center_rows(remaining) > min_variances[tones.rows]]
        residuals[tones.rows] = remaining

    for tones in passes:
        # Each fit was biased by the leakage of the later tones, which backfitting removes.
        if (is_refitted := frequencies[tones.rows, 1] > 0).any():
            rows = tones.rows[is_refitted]
            targets = residuals[rows] + tones.values[is_refitted]
            tones.frequencies[is_refitted], tones.values[is_refitted] = search.fit_tones(
                targets, tones.frequencies[is_refitted], tones.reflections[is_refitted]
            )
            residuals[rows] = targets - tones.values[is_refitted]
        variances, tone_cycles = center_rows(tones.values), tones.frequencies * times.size
        cells = tones.rows, (np.rint(tone_cycles).astype(int) - 1).clip(0, powers.shape[1] - 1)
        powers[cells] += times.size * variances / 2
        cycles[cells] = np.where(variances >= max_variances[cells], tone_cycles, cycles[cells])
        max_variances[cells] = np.maximum(max_variances[cells], variances)
    center_rows(residuals)
    return residuals, powers, cycles


class _ToneSearch:
    """Detection and generalized least-squares fits of tones, in rows that share their times."""

    def __init__(self, times: Array, block_starts: Array) -> None:
        block_sizes = np.diff([0, *block_starts[1:], times.size])
        self.times = times - np.repeat(times[block_starts], block_sizes)
        self.block_starts, self.missing_indices = block_starts, np.flatnonzero(np.isnan(times))
        self.n_observed = times.size - self.missing_indices.size
        # Gaps give a tone aliases of similar height, which only a fine grid ranks correctly.
        oversampling = OVERSAMPLING if self.missing_indices.size else OVERSAMPLING // 2
        self.n_fft = next_fast_len(oversampling * times.size, real=True)
        # These count FFT bins: per ordinate of the longest block, and per independent ordinate.
        self.resolution = self.n_fft / max(np.nanmax(self.times), 1)
        self.spacing = self.n_fft / self.n_observed

    def find_tones(self, residuals: Array, rows: Array, known_frequencies: Array) -> Tones:
        """Find a significant tone in each of `rows` that is resolved from its `known_frequencies`.

        An autoregression cancels the strongest components first. The search therefore runs on the
        innovations of increasing orders, so that each tone is the maximum before it is canceled.
        """
        residuals = residuals if rows.size == len(residuals) else residuals[rows]
        known_bins = np.rint(known_frequencies[rows] * self.n_fft).astype(int)
        reflections = np.zeros((rows.size, MAX_AR_ORDER))
        tones = Tones(rows, np.zeros(rows.size), np.empty(residuals.shape), reflections.copy())
        rejected_bins = np.full((MAX_AR_ORDER.bit_length(), rows.size), -np.inf)
        for log_order in range(len(rejected_bins)):
            order, active = 2**log_order, np.flatnonzero(tones.frequencies == 0)
            if order <= 2 and active.size:  # Order 1 finds most tones, so the others can wait.
                fitted = fit_autoregressions(residuals[active], 1 if order == 1 else MAX_AR_ORDER)
                reflections[active, : fitted.shape[1]] = fitted
            if order > 1:
                active = active[reflections[active, order - 1] != 0]
            if not active.size:
                break
            targets, filters = residuals[active], reflections[active, :order]
            powers = self._compute_powers(targets, filters)
            bins, is_candidate = self._find_candidates(powers, known_bins[active])
            is_candidate &= (np.abs(bins - rejected_bins[:, active]) >= self.resolution).all(axis=0)
            if not is_candidate.any():
                continue
            maxima, heights = (values[is_candidate] for values in interpolate_maxima(powers, bins))
            if not is_candidate.all():
                active, bins = active[is_candidate], bins[is_candidate]
                targets, filters = targets[is_candidate], filters[is_candidate]
            frequencies, values = self.fit_tones(targets, maxima / self.n_fft, filters)
            targets -= values
            is_tone = self._exceed_floors(self._compute_powers(targets, filters), bins, heights)
            rejected_bins[log_order, active], accepted = bins, active[is_tone]
            tones.frequencies[accepted], tones.values[accepted] = (
                frequencies[is_tone],
                values[is_tone],
            )
            tones.reflections[accepted, :order] = filters[is_tone]
        is_found = tones.frequencies != 0
        return tones if is_found.all() else Tones(*(field[is_found] for field in tones))

    def fit_tones(self, rows: Array, frequencies: Array, reflections: Array) -> tuple[Array, Array]:
        """Return the frequency and the sinusoid of each row, starting at `frequencies`."""
        max_step = self.resolution / self.n_fft / OVERSAMPLING
        return fit_sinusoids(
            rows, self.times, self.block_starts, reflections, frequencies, max_step
        )

    def _compute_powers(self, residuals: Array, reflections: Array) -> Array:
        """Return the zero-padded periodograms of the centered innovations, up to a constant."""
        innovations = compute_innovations(residuals, reflections, self.block_starts)
        innovations -= innovations.sum(axis=1, keepdims=True) / self.n_observed
        innovations[:, self.missing_indices] = 0
        return compute_padded_powers(innovations, self.n_fft)

    def _find_candidates(self, powers: Array, known_bins: Array) -> tuple[Array, Array]:
        """Return the index of each row's maximum, and whether it may be a new tone."""
        main_lobe, last = int(1.5 * self.resolution), powers.shape[1] - 1
        lobes = (known_bins[..., None] + np.arange(-main_lobe, main_lobe + 1)).clip(0, last)
        cells = np.arange(len(powers))[:, None, None], lobes
        known_powers, powers[cells] = powers[cells], 0
        bins = powers.argmax(axis=1)
        heights = powers[np.arange(len(powers)), bins]
        powers[cells] = known_powers
        is_interior = (main_lobe < bins) & (bins < last - self.resolution / 2)
        return bins, is_interior & _exceed_medians(powers, bins, last, heights)

    def _exceed_floors(self, powers: Array, bins: Array, heights: Array) -> Array:
        """Return whether each height is significant in a wide and a narrow window at its bin."""
        is_high = _exceed_medians(powers, bins, int(N_NEIGHBORS * self.spacing), heights)
        # The narrow window rejects the maximum of a resolved peak.
        half_width = int(N_NEIGHBORS / 4 * self.resolution)
        return is_high & _exceed_medians(powers, bins, half_width, heights)


@compile_kernel
def _exceed_medians(powers: Array, bins: Array, half_width: int, heights: Array) -> Array:
    """Return whether each height exceeds `MIN_TONE_TO_NOISE_RATIO` times the median at its bin."""
    is_high = np.empty(bins.size, np.bool_)
    for row in range(bins.size):
        start = max(bins[row] - half_width, 0)
        stop = min(bins[row] + half_width + 1, powers.shape[1])
        threshold, count = heights[row] / MIN_TONE_TO_NOISE_RATIO, 0
        for i in range(np.uint64(start), np.uint64(stop)):
            count += powers[row, i] < threshold
        is_high[row] = 2 * count > stop - start
    return is_high
