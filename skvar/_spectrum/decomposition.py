"""Decomposition of series into pure tones and the innovations of an autoregression."""

from typing import NamedTuple

import numpy as np
from scipy.fft import rfft
from scipy.interpolate import CubicSpline

from .._data.channels import ChannelGrid
from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel
from .fourier import compute_squared_moduli
from .prewhitening import (
    compute_innovations,
    compute_recoloring_gains,
    detect_leakage,
    fit_autoregressions,
    maximize_likelihood,
)
from .tones import remove_tones, screen_for_tones


class PeriodogramTerms(NamedTuple):
    """The terms of a periodogram: |DFT(innovations)|²/n · gains + tone_powers, per row."""

    innovations: Array
    """The prewhitened series without its tones, with mean zero and zeros in the gaps.

    A row may be in reverse order, which does not affect its periodogram.
    """
    is_observed: Array
    gains: Array
    """The recoloring gains that invert the prewhitening, shape (n_series, n_frequencies)."""
    tone_powers: Array
    """The power of each removed tone, at its nearest ordinate."""
    tone_cycles: Array
    """The frequency of that tone in cycles per series, or 0 at an ordinate without a tone."""
    untapered: Array
    """The ordinates j = 1, ..., ⌊n/2⌋ without prewhitening, which decompose the variance."""
    is_prewhitened: Array
    """Whether each ordinate is recolored. Where leakage is negligible, `untapered` is exact."""


def decompose_series(grid: ChannelGrid, prewhiten: bool) -> PeriodogramTerms:
    """Decompose each channel. Unless `prewhiten`, a complete and even one is only centered."""
    n_series, n_samples = grid.values.shape
    shape, is_observed = (n_series, (n_samples - 1) // 2), ~np.isnan(grid.values)
    counts = np.full(n_series, n_samples) if is_observed.all() else is_observed.sum(axis=1)
    is_irregular = (counts < n_samples) | (grid.times is not None)
    centered = _center_rows(grid.values, is_observed)
    tone_powers, tone_cycles = np.zeros(shape), np.zeros(shape)
    gains, is_prewhitened = np.ones(shape), is_irregular[:, None].repeat(shape[1], axis=1)
    if not (prewhiten or is_irregular.any()):
        untapered = _compute_raw_ordinates(rfft(centered), counts)
        return PeriodogramTerms(
            centered, is_observed, gains, tone_powers, tone_cycles, untapered, is_prewhitened
        )

    is_reversed = _select_directions(centered, is_observed)
    for rows in (centered, is_observed) if is_irregular.any() else (centered,):
        rows[is_reversed] = rows[is_reversed, ::-1]
    variances = np.vecdot(centered, centered) / counts
    residuals, innovations = centered, centered.copy()
    for row in np.flatnonzero(is_irregular).tolist():
        times, block_starts = _find_blocks(grid, row, is_observed[row], is_reversed[row])
        series = np.where(is_observed[[row]], residuals[row], np.nan)
        series, tone_powers[[row]], tone_cycles[[row]] = remove_tones(series, times, block_starts)
        series = _resample_to_grid(series[0], times)
        reflections = maximize_likelihood(series, block_starts)
        innovations[row] = compute_innovations(series[None], reflections, block_starts)[0]
        gains[row] = compute_recoloring_gains(reflections, n_samples)[0]
        residuals[row] = np.nan_to_num(series)
    coefficients = rfft(residuals)
    if prewhiten and (has_tones := ~is_irregular & screen_for_tones(coefficients, n_samples)).any():
        toned = slice(None) if has_tones.all() else has_tones
        residuals[toned], tone_powers[toned], tone_cycles[toned] = remove_tones(
            residuals[toned], np.arange(n_samples, dtype=float), np.array([0])
        )
        coefficients[toned] = rfft(residuals[toned])

    untapered = _compute_raw_ordinates(coefficients, counts)
    if prewhiten and not is_irregular.all():
        regular = ~is_irregular if is_irregular.any() else slice(None)
        reflections = fit_autoregressions(residuals[regular])
        whitened = compute_innovations(residuals[regular], reflections, np.array([0]))
        innovations[regular] = whitened
        gains[regular] = compute_recoloring_gains(reflections, n_samples)
        noise_variances = np.vecdot(whitened, whitened) / n_samples - whitened.mean(axis=1) ** 2
        is_prewhitened[regular] = detect_leakage(
            untapered[regular, : shape[1]], gains[regular] * noise_variances[:, None]
        )
    # The tones are only nearly orthogonal to the residuals, so the total is restored.
    untapered[:, : shape[1]] += tone_powers
    two_sided_sums = untapered.sum(axis=1) + untapered[:, : shape[1]].sum(axis=1)
    untapered *= (n_samples * variances / two_sided_sums)[:, None]
    innovations = _center_rows(innovations, is_observed)
    return PeriodogramTerms(
        innovations, is_observed, gains, tone_powers, tone_cycles, untapered, is_prewhitened
    )


def _compute_raw_ordinates(coefficients: Array, counts: Array) -> Array:
    """Return the periodogram at j/n for j = 1, ..., ⌊n/2⌋, from the DFT of zero-filled rows."""
    return compute_squared_moduli(coefficients)[:, 1:] * (1 / counts[:, None])


def _center_rows(rows: Array, is_observed: Array) -> Array:
    """Subtract each row's observed mean, and set its missing values to zero."""
    if is_observed.all():
        return rows - rows.mean(axis=1, keepdims=True)
    return np.where(is_observed, rows - rows.mean(axis=1, keepdims=True, where=is_observed), 0)


def _select_directions(centered: Array, is_observed: Array) -> Array:
    """Return whether to filter each row backward, so that it starts at the end nearer its mean.

    The filter has no history at its start. Selecting that end from the values also makes the
    periodogram invariant to time reversal. The next pair of values resolves a tie.
    """
    is_reversed = np.zeros(len(centered), bool)
    _compare_ends(centered, is_observed, is_reversed)
    return is_reversed


@compile_inplace_kernel
def _compare_ends(centered: Array, is_observed: Array, is_reversed: Array) -> None:
    """Set `is_reversed` where the last observed value is nearer to zero than the first."""
    for row in range(len(centered)):
        first, last = 0, centered.shape[1] - 1
        while first < last:
            if is_observed[row, first] and is_observed[row, last]:
                difference = abs(centered[row, first]) - abs(centered[row, last])
                # A smaller one may be rounding error in the mean, which depends on the direction.
                if abs(difference) > 1e-9:
                    is_reversed[row] = difference > 0
                    break
                first, last = first + 1, last - 1
            elif is_observed[row, first]:
                last -= 1
            else:
                first += 1


def _find_blocks(
    grid: ChannelGrid, row: int, is_observed: Array, is_reversed: bool
) -> tuple[Array, Array]:
    """Return the times of a row in its filtering direction, and the first index of each block.

    A block ends at a gap that was shortened, or that is longer than all observations together.
    Neither the phase of a tone nor the state of the filter carries over such a gap.
    """
    last = is_observed.size - 1
    times = np.arange(last + 1.0) if grid.times is None else grid.times[row]
    shortened_gaps = np.array(grid.shortened_gaps, int)
    if is_reversed:
        times, shortened_gaps = last - times[::-1], last - shortened_gaps[::-1]
    indices = np.flatnonzero(is_observed)
    is_break = np.diff(indices) > indices.size
    is_break |= np.diff(shortened_gaps.searchsorted(indices)) > 0
    return times, indices[np.append(True, is_break)]


def _resample_to_grid(values: Array, times: Array) -> Array:
    """Move `values` from `times` to their indices by a cubic spline, unless they are too rough.

    Rounding the time of a smooth series adds white noise, and interpolating a rough one amplifies
    its noise. The result is whichever has the lower innovation variance.
    """
    indices = np.flatnonzero(~np.isnan(values))
    if not 0 < np.abs(times[indices] - indices).max() <= 0.5:
        return values
    candidates = np.array([values, values])
    candidates[1, indices] = CubicSpline(times[indices], values[indices])(indices)
    innovations = compute_innovations(candidates, fit_autoregressions(candidates), indices[:1])
    return candidates[np.vecdot(innovations, innovations).argmin()]
