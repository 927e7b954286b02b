"""Values that are errors and not data: gross outliers, and codes that stand for a missing value."""

import re
from typing import Literal

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import ndtri

from .._utils.arrays import Array
from . import priors

OUTLIER_RATIO = priors.MIN_OUTLIER_SCORE / float(ndtri(1 - priors.OUTLIER_FRACTION / 2))
"""`MIN_OUTLIER_SCORE` standard deviations over the size that `OUTLIER_FRACTION` of normal noise
exceeds."""
CLIP_RATIO = 1e3
"""Spikes are clipped at this multiple of the outlier threshold, to preserve precision."""
MIN_RECURRENCES = priors.MIN_CYCLE_COUNT - 1
"""The number of jumps between the fewest cycles that make a season."""
ALL_NINES = re.compile(r"-9\.?9+\.?9*")


def compute_threshold(residuals: Array) -> float:
    """Return the size beyond which a residual is extreme: a multiple of a high order statistic.

    Zeros are left out, so that the events of a sparse series are compared with one another.
    """
    sizes = np.abs(residuals[residuals != 0])
    if sizes.size < 2:
        return 0.0
    rank = min(
        max(int(priors.OUTLIER_FRACTION * sizes.size), priors.MAX_RUN_LENGTH), sizes.size // 2
    )
    return OUTLIER_RATIO * float(np.partition(sizes, -rank - 1)[-rank - 1])


def compute_spikes(
    values: Array,
    radius: int = priors.MAX_RUN_LENGTH,
    mode: Literal["mirror", "nearest"] = "mirror",
) -> Array:
    """Return the deviation of each value from a running median, as in the Hampel filter."""
    return values - median_filter(values, 2 * radius + 1, mode=mode)


def clip_spikes(values: Array, ratio: float = CLIP_RATIO) -> Array:
    """Limit the deviations from a running median to `ratio` times their outlier threshold."""
    if values.size < priors.MIN_SEASON_LENGTH:
        return values
    differences = np.abs(values[1:] - values[:-1])
    if 2 * np.count_nonzero(differences >= differences.max() / ratio) > differences.size:
        return values  # No difference is far above their median, so none needs a running median.
    medians = median_filter(values, 2 * priors.MAX_RUN_LENGTH + 1, mode="mirror")
    limit = ratio * compute_threshold(values - medians)
    return np.clip(values, medians - limit, medians + limit) if limit else values


def find_isolated(is_extreme: Array, is_disturbed: Array) -> Array:
    """Return the extreme rows that lie in no longer run of extreme or disturbed rows."""
    is_marked = is_extreme | is_disturbed
    labels = np.cumsum(~is_marked)
    return is_extreme & (np.bincount(labels, is_marked)[labels] <= priors.MAX_RUN_LENGTH)


def find_recurring(times: Array, effects: Array, periods: list[float]) -> Array:
    """Return the rows whose effect predicts the one a period away better than zero does."""
    is_recurring, rows = np.zeros(times.size, bool), effects.nonzero()[0]
    for period in periods if rows.size > 1 else []:
        for shift in (-period, period):
            targets = times[rows] + shift
            others = times.searchsorted(targets - 0.5).clip(max=times.size - 1)
            is_aligned = np.abs(times[others] - targets) <= 0.5
            is_recurring[rows] |= is_aligned & (effects[others] / effects[rows] > 0.5)
    return is_recurring


def has_periodic_effects(times: Array, effects: Array, period: float, known: list[float]) -> bool:
    """Return whether most cycles have an effect at one phase that no `known` period explains.

    A spike or a jump has more harmonics than the harmonic regression tests.
    """
    rows = effects.nonzero()[0]
    events = times[rows], effects[rows]
    rows = rows[find_recurring(*events, [period]) & ~find_recurring(*events, known)]
    if rows.size < MIN_RECURRENCES:
        return False
    phases = (times % period).astype(int)
    totals = np.bincount(phases)
    counts = np.bincount(phases[rows], minlength=totals.size)
    if period % 1:  # The rows nearest to one phase then lie in two bins, and the last is partial.
        counts, totals = counts + np.roll(counts, 1), np.maximum(totals, np.roll(totals, 1))
    return bool(((counts >= MIN_RECURRENCES) & (2 * counts > totals)).any())


def find_sentinels(values: Array) -> Array:
    """Return the mask of a repeated extreme value that is a code for a missing value.

    A negative code of all nines, such as −9.99 or −999, must lie below all other values by more
    than their range, unless none of them is negative. Any other code must be nonzero, lie
    `SENTINEL_DISTANCE` ranges away, and fill a minority of the rows in short runs.
    """
    for code in (values.min(), values.max()):
        is_code = values == code
        count = np.count_nonzero(is_code)
        if not 1 < count < values.size:
            continue
        others = values[~is_code]
        span, distance = np.ptp(others), np.abs(others - code).min()
        is_negative_code = code < others.min() and ALL_NINES.fullmatch(f"{code:.7g}")
        if is_negative_code and span > 0 and (distance > span or others.min() >= 0):
            return is_code
        run_count = np.count_nonzero(np.diff(is_code, prepend=False) & is_code)
        max_count = run_count * max(priors.OUTLIER_FRACTION * values.size, priors.MAX_RUN_LENGTH)
        is_rare = code != 0 and count <= max_count and count < others.size
        if is_rare and 0 < span < distance / priors.SENTINEL_DISTANCE:
            return is_code
    return np.zeros(values.size, bool)
