"""Fast tests that decide whether the structural model needs to search for a trend or a season.

They take `values` of shape (n_series, n_distinct_times), and return a flag for each series. Under
the null hypothesis the values have a constant mean and nearly equal variances.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import fft
from scipy.special import chdtrc

from .._structural import priors
from .._structural.components import ModelOptions
from .._structural.harmonics import MAX_HARMONICS
from .._structural.periodogram import MAX_SPAN_RATIO
from .._utils.arrays import Array
from .dispersion import HALF_WIDTH

SIGNIFICANCE_LEVEL = 0.01
"""The false positive rate of each test."""

MIN_EXPLAINED_FRACTION = 0.01
"""A mean that accounts for less of the mean square is ignored, as is that of daily returns."""

TINY = np.finfo(float).tiny


def group_equal_arrays(arrays: Iterable[Array]) -> Iterable[list[int]]:
    """Group the indices of equal `arrays`, such as the times of series to screen together."""
    groups: dict[bytes, list[int]] = {}
    for index, array in enumerate(arrays):
        groups.setdefault(array.tobytes(), []).append(index)
    return groups.values()


def screen_trend(values: Array) -> Array:
    """Test the lowest 1, 2, 4, … cosine coefficients of `values` for excess power."""
    powers, size = np.square(fft.dct(values, norm="ortho")[:, 1:]), values.shape[1]
    max_count = min(max(size // HALF_WIDTH, 4), size - 1)
    counts = 2 ** np.arange(max_count.bit_length())
    statistics = powers[:, :max_count].cumsum(axis=1)[:, counts - 1]
    statistics /= powers.mean(axis=1, keepdims=True) + TINY
    is_significant = chdtrc(counts, statistics) * counts.size < SIGNIFICANCE_LEVEL
    is_material = statistics - counts > MIN_EXPLAINED_FRACTION * size
    return (is_significant & is_material).any(axis=1)


def screen_seasonality(times: Array, values: Array, options: ModelOptions) -> Array:
    """Test `values` for the periods and calendar effects that `options` leave to be detected."""
    is_seasonal, calendar = np.zeros(len(values), bool), options.calendar
    if times.size < priors.MIN_SEASON_LENGTH:
        return is_seasonal
    if options.periods.detect:
        candidates = options.periods.list_candidates(times)
        is_seasonal |= _screen_periods(options.convert_to_clock(times), values, candidates)
    if calendar and calendar.detect and calendar.days_per_step < 2 and not is_seasonal.all():
        is_seasonal |= _screen_dates(calendar.get_dates(times), values)
    return is_seasonal & (np.ptp(values, axis=1) > 0)


def _sum_by_key(keys: Array, values: Array) -> Array:
    """Return `np.bincount(keys, row)` for each row of `values`."""
    size = int(keys.max()) + 1
    indices = keys + size * np.arange(len(values))[:, None]
    return np.bincount(indices.ravel(), values.ravel()).reshape(-1, size)


def _compute_line_scores(steps: Array, values: Array) -> Array:
    """Return −log p of the periodogram, oversampled twice, in an F test against its neighbors."""
    size = 2 * fft.next_fast_len(int(steps.max()) + 1, real=True)
    centered = values - values.mean(axis=1, keepdims=True)
    powers = np.square(np.abs(fft.rfft(_sum_by_key(steps, centered), size)))
    totals = np.hstack([np.zeros((len(values), 1)), powers, powers[:, -2::-1]]).cumsum(axis=1)
    # The window is symmetric, so that a steep spectrum is not mistaken for a line. It leaves out
    # the main lobe of the line, which extends over two ordinates on each side.
    indices = np.arange(3, powers.shape[1])
    widths = np.minimum(indices, 4 * HALF_WIDTH)
    sums = totals.take(indices + widths + 1, 1) - totals.take(indices + 3, 1)
    sums += totals.take(indices - 2, 1) - totals.take(indices - widths, 1)
    counts = widths - 2  # The number of independent ordinates on both sides.
    ratios = 2 * powers[:, 3:] / np.maximum(sums, np.finfo(float).eps * totals[:, -1:] + TINY)
    return np.hstack([np.zeros((len(values), 3)), counts * np.log1p(ratios)])


def _screen_periods(clock_times: Array, values: Array, candidates: list[float]) -> Array | bool:
    """Test for a line at any frequency, and for each candidate's harmonics by Fisher's method."""
    steps = np.rint(clock_times - clock_times.min()).astype(int)
    if steps.max() > MAX_SPAN_RATIO * steps.size:  # Too sparse for a Fourier transform.
        return bool(candidates)
    if steps.max() < priors.MIN_SEASON_LENGTH - 1:
        return False
    scores = _compute_line_scores(steps, values)
    size, highest = scores.shape[1], scores[:, 2 * priors.MIN_CYCLE_COUNT :].max(axis=1, initial=0)
    is_periodic = highest > np.log(size / SIGNIFICANCE_LEVEL)
    for period in candidates:
        orders = np.arange(1, min(period // 2, MAX_HARMONICS) + 1)
        harmonics = scores[:, np.rint(2 * (size - 1) * orders / period).astype(int)]
        p_values = chdtrc(2 * orders, 2 * harmonics.cumsum(axis=1)).min(axis=1)
        is_periodic |= p_values * orders.size * len(candidates) < SIGNIFICANCE_LEVEL
    return is_periodic


def _screen_dates(dates: Array, values: Array) -> Array:
    """Test whether a day of the month or of the year differs from the days beside it."""
    days, rows = np.unique(dates.astype("M8[D]"), return_inverse=True)
    is_significant = np.zeros(len(values), bool)
    if days.size < 3:
        return is_significant
    contrasts = np.diff(_sum_by_key(rows, values) / np.bincount(rows), 2)
    variances, index = np.mean(contrasts**2, axis=1) + TINY, pd.DatetimeIndex(days[1:-1])
    day, month = index.day.to_numpy(), index.month.to_numpy()
    for keys in (day, index.days_in_month.to_numpy() - day, 32 * month + day):
        counts = np.bincount(keys)
        statistics = _sum_by_key(keys, contrasts) ** 2 / np.maximum(counts, 1)
        p_values = chdtrc(1, statistics.max(axis=1) / variances)
        is_significant |= p_values * 3 * np.count_nonzero(counts) < SIGNIFICANCE_LEVEL
    return is_significant
