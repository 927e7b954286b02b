"""Bounds on the leakage of spectral lines, which distinguish a line from another's sidelobe."""

import numpy as np

from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel
from .periodogram import Periodogram
from .tapers import compute_sidelobes
from .tones import MAX_TONES

MAIN_LOBE_HALF_WIDTH = 2


def reject_sidelobes(
    periodogram: Periodogram, series: Array, ordinates: Array, heights: Array, thresholds: Array
) -> tuple[Array, Array]:
    """Keep the candidates that exceed `thresholds` net of the leakage from higher lines.

    The arrays have one row for each of `series`. `thresholds` is finite at the candidates only.
    `heights` holds the maxima of `ordinates` and the adjacent midpoints, and either may exceed the
    threshold. Return the mask of the lines, and the bound on their leakage into each ordinate.
    """
    rows, columns = np.divmod(np.flatnonzero(thresholds < np.inf), thresholds.shape[1])
    order = np.lexsort((-ordinates[rows, columns], rows))
    rows, columns = rows[order], columns[order]
    levels = np.array([values[rows, columns] for values in (ordinates, heights, thresholds)])
    windows, powers = periodogram.windows, periodogram.ordinates[series]
    is_center, leakage = np.zeros(ordinates.shape, bool), np.zeros((2, *ordinates.shape))
    _accumulate_leakage(
        (rows, columns, np.sqrt(levels)),
        powers / powers.max(axis=1, keepdims=True),
        periodogram.parts.gains[series],
        periodogram.parts.tone_powers[series] > 0,
        compute_sidelobes(windows if len(windows) == 1 else windows[series]),
        is_center,
        leakage,
    )
    return is_center, leakage[0]


@compile_inplace_kernel
def _accumulate_leakage(
    candidates: tuple[Array, Array, Array],
    powers: Array,
    gains: Array,
    is_tone: Array,
    sidelobes: tuple[Array, Array],
    is_center: Array,
    leakage: Array,
) -> None:
    """Fill `is_center`, and `leakage` into the ordinates and into the adjacent midpoints.

    `candidates` holds their rows, their columns, and the square roots of their ordinates, heights
    and thresholds. They are sorted by row, and then by decreasing ordinate.
    """
    rows, columns, amplitudes = candidates
    n_lines, n_frequencies = 0, powers.shape[1]
    for candidate in range(rows.size):
        row, center = rows[candidate], columns[candidate]
        n_lines = n_lines if row == rows[candidate - 1] else 0
        # Leakage adds coherently, so amplitudes are subtracted instead of powers.
        amplitude = max(
            amplitudes[0, candidate] - np.sqrt(leakage[0, row, center]),
            amplitudes[1, candidate] - np.sqrt(leakage[1, row, center]),
        )
        if amplitude < amplitudes[2, candidate]:
            continue
        is_center[row, center], n_lines = True, n_lines + 1
        if n_lines > MAX_TONES:
            continue
        if is_tone[row, center]:
            # A removed tone has no sidelobes, but its modulation remains in its main lobe.
            stop = min(center + MAIN_LOBE_HALF_WIDTH + 1, n_frequencies)
            for i in range(max(center - MAIN_LOBE_HALF_WIDTH, 0), stop):
                power = 0.0 if is_tone[row, i] else powers[row, center]
                leakage[0, row, i] += power
                leakage[1, row, i] += power
            continue
        power = powers[row, center] / gains[row, center]
        # The adjacent ordinates bound the offset of the line from its Fourier frequency.
        left = powers[row, center - 1] / gains[row, center - 1]
        right = powers[row, center + 1] / gains[row, center + 1]
        off_bin_power = min(power, 4 * max(left, right))
        window = min(row, len(sidelobes[0]) - 1)
        for i in range(n_frequencies):
            on_bin = power * sidelobes[0][window, abs(i - center)]
            half_bin = sidelobes[1][window, abs(i - center)]
            # The factor 2 accounts for the image of the line at the negative frequency.
            leakage[0, row, i] += 2 * gains[row, i] * (on_bin + off_bin_power * half_bin)
            leakage[1, row, i] += 2 * gains[row, i] * (on_bin + power * half_bin)
