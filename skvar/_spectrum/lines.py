"""Detection of spectral lines: significant peaks that are too narrow for a smooth fit.

The detector is an order-statistic constant false alarm rate (CFAR) test. It compares each local
maximum with a median of its neighbors, in a wide window for height and a narrow one for sharpness.
"""

from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from .._utils.compilation import compile_kernel
from .dispersion import OrdinateDispersion
from .fourier import compute_masked_medians
from .harmonics import detect_harmonics
from .noise_floor import RunningMedian
from .periodogram import Periodogram
from .sidelobes import reject_sidelobes

NARROW_HALF_WIDTH, WIDE_HALF_WIDTH = 8, 64
"""The number of independent ordinates on each side in the sharpness test and the height test."""

SHARPNESS_ALPHA, MAX_SHARPNESS_TESTS = 0.2, 1000
"""The family-wise error rate of the sharpness test on a broad peak of up to 1,000 ordinates."""

LOCAL_ALPHA = 0.1
"""The level of the tests that need no multiple-testing correction.

A line must exceed each side separately at this level, which rejects slopes and edges. Its skirt
extends as far as the ordinates exceed the background at this level.
"""

MIN_SHARPNESS_RATIO = 5.0
"""At any dispersion, a maximum below this multiple of its neighbors is a broad peak, not a line."""

MIN_RELATIVE_HEIGHT = float(np.finfo(np.float32).eps) ** 2
"""A maximum below this fraction of the highest ordinate may be rounding error in the input."""

MIN_BACKGROUND_ORDINATES = 4
"""A noiseless tone leaks into every ordinate, so this many of the lowest stay in the background."""


class SpectralLines(NamedTuple):
    """The detected lines. Each field has shape (n_series, n_frequencies)."""

    is_center: Array
    """Whether the ordinate is the maximum of a line."""
    is_in_line: Array
    """Whether the ordinate belongs to a line, including its skirt and its leakage."""
    leakage: Array
    """An upper bound on the power that the lines leak into the ordinate."""


def detect_lines(
    ordinates: Array,
    dispersion: OrdinateDispersion,
    periodogram: Periodogram | None,
    alpha: float,
) -> SpectralLines:
    """Detect the lines of each series at a family-wise error rate of at most `alpha`.

    `ordinates` has shape (n_series, n_frequencies), and the maximum of each row is 1.
    `periodogram` is None for precomputed ordinates.
    """
    shape, n_frequencies = ordinates.shape, ordinates.shape[1]
    lines = SpectralLines(np.zeros(shape, bool), np.zeros(shape, bool), np.zeros(shape))
    heights, n_tests = ordinates, n_frequencies
    if periodogram is not None:
        # Leakage from a trend would mask the seasonal line of a short series.
        ordinates, heights = periodogram.compute_detrended_ordinates()
        n_tests = 2 * n_frequencies

    n_independent = n_frequencies / dispersion.inflation
    n_per_side = np.clip(n_independent / 4, NARROW_HALF_WIDTH, WIDE_HALF_WIDTH)
    half_widths = np.minimum(n_per_side * dispersion.inflation, n_frequencies).astype(int)
    medians = RunningMedian.from_rows(ordinates, half_widths)
    n_neighbors = np.minimum(2 * n_per_side, n_independent)
    median_ratios = dispersion.compute_quantile(0.5)
    critical_ratios = (
        dispersion.compute_critical_ratio(alpha / n_tests, n_neighbors) / median_ratios
    )

    interior, is_maximum = ordinates[:, 1:-1], np.zeros(shape, bool)
    is_maximum[:, 1:-1] = (interior > ordinates[:, :-2]) & (interior >= ordinates[:, 2:])
    is_high = medians.compare_with(
        heights / critical_ratios[:, None] * is_maximum, np.arange(shape[0])
    )
    rows, columns = np.divmod(np.flatnonzero(is_high), n_frequencies)
    thresholds = _compute_sharpness_thresholds(ordinates, dispersion, rows, columns)
    is_line = heights[rows, columns] > np.maximum(thresholds, MIN_RELATIVE_HEIGHT)
    if not is_line.any():
        return lines

    rows, columns = rows[is_line], columns[is_line]
    height_thresholds = medians.evaluate(rows, columns) * critical_ratios[rows]
    thresholds = np.maximum(thresholds[is_line], np.maximum(height_thresholds, MIN_RELATIVE_HEIGHT))
    series, rows = np.unique(rows, return_inverse=True)
    ordinates, dispersion = ordinates[series], dispersion.select_series(series)
    min_heights = np.full(ordinates.shape, np.inf)
    min_heights[rows, columns] = thresholds
    is_center, leakage = min_heights < np.inf, np.zeros(ordinates.shape)
    if periodogram is not None:
        is_center, leakage = _resolve_lines(
            periodogram, series, ordinates, heights[series], min_heights, alpha
        )
    elevated_ratios = dispersion.compute_quantile(1 - LOCAL_ALPHA) / median_ratios[series]
    # The comparison with the running median is expensive, so it is made only where it can matter.
    is_leakage = leakage > ordinates
    is_candidate = is_leakage | _find_skirts(ordinates, is_center, np.ones_like(is_center))
    is_elevated = medians.compare_with(ordinates * is_candidate / elevated_ratios[:, None], series)
    is_in_line = is_elevated & is_leakage | _find_skirts(ordinates, is_center, is_elevated)
    n_reserved = min(MIN_BACKGROUND_ORDINATES, n_frequencies // 2)
    # Only a row that is mostly lines can lack a background.
    crowded = np.flatnonzero(np.count_nonzero(is_in_line, axis=1) > n_frequencies // 2)
    lowest = np.argpartition(ordinates[crowded], n_reserved)[:, :n_reserved]
    is_in_line[crowded[:, None], lowest] = False
    for field, values in zip(lines, (is_center, is_in_line, leakage), strict=True):
        field[series] = values
    return lines


def _resolve_lines(
    periodogram: Periodogram,
    series: Array,
    ordinates: Array,
    heights: Array,
    thresholds: Array,
    alpha: float,
) -> tuple[Array, Array]:
    """Call `reject_sidelobes`, and add the harmonics of each row's highest line to its result."""
    is_center, leakage = reject_sidelobes(periodogram, series, ordinates, heights, thresholds)
    cycles = periodogram.locate_lines(
        series, (ordinates * is_center).argmax(axis=1), oversampling=2
    )
    inflation = periodogram.inflation[series]
    rows, columns, floors = detect_harmonics(ordinates, inflation, is_center, cycles, alpha)
    if rows.size:
        thresholds = np.where(is_center, 0, np.inf)
        thresholds[rows, columns] = np.maximum(MIN_SHARPNESS_RATIO * floors, MIN_RELATIVE_HEIGHT)
        is_center, leakage = reject_sidelobes(periodogram, series, ordinates, heights, thresholds)
    return is_center, leakage


@compile_kernel
def _find_skirts(ordinates: Array, is_center: Array, is_elevated: Array) -> Array:
    """Return a mask of the runs of elevated ordinates around the centers, up to a local minimum."""
    is_in_skirt, last = np.zeros(ordinates.shape, np.bool_), ordinates.shape[1] - 1
    for row in range(len(ordinates)):
        values = ordinates[row]
        for center in range(last + 1):
            for direction in range(-1, 2 if is_center[row, center] else -1, 2):
                i = center + (direction > 0)
                while 0 <= i <= last and is_elevated[row, i]:
                    is_decreasing = i == 0 or values[i] < values[i - 1]
                    if is_decreasing and (i == last or values[i] <= values[i + 1]):
                        break
                    is_in_skirt[row, i], i = True, i + direction
    return is_in_skirt


def _compute_sharpness_thresholds(
    ordinates: Array, dispersion: OrdinateDispersion, rows: Array, columns: Array
) -> Array:
    """Return the height at which each candidate significantly exceeds its nearest neighbors."""
    dispersion, n_frequencies = dispersion.select_series(rows), ordinates.shape[1]
    offsets = np.rint(np.arange(1, NARROW_HALF_WIDTH + 1) * dispersion.inflation[:, None])
    indices = columns[:, None] + np.array([-offsets, offsets], int)  # (side, candidate, neighbor)
    is_used = (indices >= 0) & (indices < n_frequencies)
    # Averaged ordinates have a lower variance, so fewer and nearer neighbors suffice.
    max_counts = np.maximum(NARROW_HALF_WIDTH / dispersion.shape, 2)
    is_used &= np.arange(NARROW_HALF_WIDTH) < max_counts[:, None]
    is_used[..., 0] = True
    counts = is_used.sum(axis=2)

    neighbors = ordinates[rows[:, None], indices.clip(0, n_frequencies - 1)]
    side_means = compute_masked_medians(neighbors, is_used) / dispersion.compute_quantile(0.5)

    # On a slope, the expected ordinate at the center is the geometric mean of the two sides.
    center_means = np.sqrt(side_means).prod(axis=0)
    alpha = SHARPNESS_ALPHA / min(n_frequencies, MAX_SHARPNESS_TESTS)
    center_ratios = dispersion.compute_critical_ratio(alpha, 4 / (1 / counts).sum(axis=0))
    center_thresholds = center_means * np.maximum(center_ratios, MIN_SHARPNESS_RATIO)
    side_thresholds = side_means * dispersion.compute_critical_ratio(LOCAL_ALPHA, counts)
    return np.maximum(center_thresholds, side_thresholds.max(axis=0))
