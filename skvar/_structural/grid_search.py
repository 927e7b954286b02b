"""Search of the hyperparameter grid: a shortlist by the Whittle likelihood, then an exact ranking.

A fit runs about fifteen searches, so each step is one kernel. On a short series, the NumPy calls
that they replace take longer than the Kalman filter does.
"""

from functools import lru_cache

import numpy as np
from scipy.fft import dct, next_fast_len

from .._utils.arrays import Array
from .._utils.compilation import compile_inline, compile_inplace_kernel
from .grid import HyperparameterGrid
from .kalman import LEVEL, OUTLIER, SLOPE_CHANGE, STEP, StateSpaceData, Workspace

MAX_DENSE_ROWS = 256
"""Up to this length, a matrix product is faster than detrending and calling the DCT."""
MIN_PADDED_ROWS = 10_000
"""A longer series is reflected up to a fast length, which shifts its frequencies by under 2%."""
POWER_SCALE = 1e15
"""The largest binned power is scaled to this, which keeps the sums in the range of float32."""
SCAN_STRIDE = 7
"""Spacing of the candidates among which a scan chooses its start."""
LOG_2 = float(np.log(2))


@compile_inplace_kernel
def fill_regular_series(data: StateSpaceData, smoothed: Workspace, values: Array) -> None:
    """Write `values`: the data without interventions, at equal gaps and equal noise scales."""
    extra, scores, levels = data.interventions, smoothed.scores, smoothed.moments[LEVEL]
    trend, slope = 0.0, 0.0
    for row in range(values.size):
        slope += extra[SLOPE_CHANGE, row] * scores[SLOPE_CHANGE, row]
        if row:
            change = extra[STEP, row] * scores[STEP, row] + data.gaps[row] * slope
            trend += (levels[row] - levels[row - 1] - change) / max(data.gaps[row], 1.0)
        noise = data.values[row] - levels[row] - extra[OUTLIER, row] * scores[OUTLIER, row]
        values[row] = trend + noise / data.scales[row]


def _transform_to_cosines(values: Array) -> Array:
    """Return the cosine coefficients of the detrended `values`, along their last axis."""
    size = values.shape[-1]
    times = np.arange((1 - size) / 2, size / 2)
    slopes = values.dot(times) * (12 / (size**3 - size))
    residuals = values - np.multiply.outer(slopes, times)
    if size > MIN_PADDED_ROWS and (padding := next_fast_len(size) - size):
        residuals = np.pad(residuals, (0, padding), "symmetric")
    return dct(residuals, overwrite_x=True)[..., :size]


@lru_cache(128)
def _build_cosine_matrix(row_count: int) -> Array:
    return _transform_to_cosines(np.eye(row_count))


def compute_cosines(values: Array) -> Array:
    """Return the cosine coefficients of the detrended `values`."""
    if values.size <= MAX_DENSE_ROWS:
        return values.dot(_build_cosine_matrix(values.size))
    return _transform_to_cosines(values)


def select_shortlist(grid: HyperparameterGrid, values: Array, size: int) -> Array:
    """Return the `size` best candidates by the Whittle likelihood of `values`, the best first.

    The cosine coefficients of a detrended series are nearly independent. Each bin counts for at
    most `MAX_BIN_WEIGHT` of them, so that a misfit at high frequencies cannot decide the trend.
    """
    shortlist = np.empty(size, np.int64)
    count = _fill_shortlist(
        compute_cosines(values),
        grid.bin_starts,
        grid.total_weight,
        np.ascontiguousarray(grid.weighted_precisions.T),
        grid.whittle_costs,
        np.zeros(grid.whittle_costs.size, np.float32),
        np.empty(size),
        shortlist,
    )
    return shortlist[:count]


@compile_inline
def _bound_logarithm(value: np.float32) -> float:
    """Return a lower bound on log `value`: its bit pattern interpolates between the powers of 2."""
    return (np.float32(value).view(np.int32) * 2.0**-23 - 127) * LOG_2


@compile_inplace_kernel
def _fill_shortlist(
    cosines: Array,
    bin_starts: Array,
    total_weight: float,
    weighted_precisions: Array,
    costs: Array,
    means: Array,
    deviances: Array,
    shortlist: Array,
) -> int:
    """Keep the best candidates in `shortlist` by insertion, and return their number.

    `weighted_precisions` has a row per bin, and `means` is a buffer of zeros.
    """
    largest = 1e-100
    for index in range(bin_starts[0], cosines.size):
        largest = max(largest, abs(cosines[index]))
    for index in range(bin_starts.size):
        power, is_last = 1e-200, index + 1 == bin_starts.size
        for term in range(bin_starts[index], cosines.size if is_last else bin_starts[index + 1]):
            power += cosines[term] * cosines[term]
        scaled = np.float32(power * (POWER_SCALE / (largest * largest)))
        precisions = weighted_precisions[index]
        for lane in range(np.uint64(means.size)):
            means[lane] += precisions[lane] * scaled
    # A scan that starts near the best candidate rejects most others by their bound.
    first, best = 0, np.inf
    for index in range(0, means.size, SCAN_STRIDE):
        bound = costs[index] + total_weight * _bound_logarithm(means[index])
        first, best = (index, bound) if bound < best else (first, best)
    count, threshold = 0, np.inf
    for offset in range(means.size):
        candidate = np.uint64(first + offset - means.size * (first + offset >= means.size))
        if costs[candidate] + total_weight * _bound_logarithm(means[candidate]) >= threshold:
            continue
        deviance = costs[candidate] + total_weight * np.log(means[candidate])
        if deviance < threshold:
            count = min(count + 1, shortlist.size)
            index = count - 1
            while index and deviances[index - 1] > deviance:
                deviances[index], shortlist[index] = deviances[index - 1], shortlist[index - 1]
                index -= 1
            deviances[index], shortlist[index] = deviance, candidate
            if count == shortlist.size:
                threshold = deviances[count - 1]
    return count


@compile_inplace_kernel
def rank_candidates(
    totals: Array,
    costs: Array,
    residual_count: float,
    variance_offset: float,
    candidates: Array,
) -> tuple[int, float]:
    """Convert the `totals` of the filter to deviances and variances, and sort by deviance in place.

    Returns the number of finite deviances, which come first, and the deviance of their mixture.
    """
    count = 0
    for source in range(candidates.size):
        candidate, variance = (
            candidates[source],
            totals[1, source] / residual_count + variance_offset,
        )
        deviance = totals[0, source] + residual_count * np.log(variance) + costs[candidate]
        if abs(deviance) < np.inf:
            index, count = count, count + 1
            while index and totals[0, index - 1] > deviance:
                totals[0, index], totals[1, index] = totals[0, index - 1], totals[1, index - 1]
                candidates[index] = candidates[index - 1]
                index -= 1
            totals[0, index], totals[1, index], candidates[index] = deviance, variance, candidate
    mass = 0.0
    for index in range(count):
        mass += np.exp((totals[0, 0] - totals[0, index]) / 2)
    return count, totals[0, 0] - 2 * np.log(mass)
