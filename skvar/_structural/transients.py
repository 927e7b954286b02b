"""Classify the excursions from the level as peaks of the trend, or as noise.

The search may explain one excursion by a pulse, by outliers and shocks, or by opposite steps. The
classification reads only their sum, and so does not depend on that choice.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from .._utils.arrays import Array
from . import priors
from .grid import compute_noise_variances
from .kalman import AR1, AR2, OUTLIER, SHOCK, STEP
from .outliers import compute_spikes
from .pulses import WIDTH, sum_pulses


class Transients(NamedTuple):
    """Effects on the value at each row."""

    excursions: Array
    """The sum of all effects that return to the level."""
    peaks: Array
    """The trend less the smoothed level."""
    outliers: Array
    """The outliers that lie in no peak."""


def split_transients(
    level: Array,
    sizes: Array,
    pulses: Array,
    parameters: Array,
    variance: float,
    scales: Array,
    is_robust: bool,
) -> Transients:
    """Split the `pulses` and the interventions of these `sizes`, shape (4, n_rows).

    A robust loss ignores brief extreme values, so if `is_robust` they form no peak.
    """
    # A pulse is trend at any height if it is too wide for a burst, or for the rare outliers.
    max_width = min(
        priors.MAX_BURST_LENGTH,
        priors.OUTLIER_FRACTION * level.size / (2 * priors.PULSE_HALF_LENGTH),
    )
    is_wide = pulses[:, WIDTH] >= max_width
    wide_pulses = sum_pulses(pulses[is_wide], level.size)
    effects = sizes[OUTLIER] + sum_pulses(pulses[~is_wide], level.size)
    if np.count_nonzero(sizes[SHOCK]):
        effects += scales * lfilter([1], [1, -parameters[AR1], -parameters[AR2]], sizes[SHOCK])
    excursions, spikes = wide_pulses + effects, np.zeros(level.size)
    if np.count_nonzero(sizes[STEP]) > 1:  # The level itself can then hold an excursion.
        spikes = compute_spikes(level + wide_pulses, priors.MAX_BURST_LENGTH, "nearest")
        excursions = effects + spikes
    elif not np.count_nonzero(effects):
        return Transients(excursions, wide_pulses, effects)
    deviations = scales * (variance * compute_noise_variances(parameters)) ** 0.5
    if is_robust:
        is_burst = np.abs(spikes) > priors.MIN_OUTLIER_SCORE * deviations
        return Transients(excursions, wide_pulses - spikes * is_burst, sizes[OUTLIER])
    is_peak = _find_peaks(excursions / deviations)
    return Transients(excursions, wide_pulses + effects * is_peak, sizes[OUTLIER] * ~is_peak)


def _find_peaks(scores: Array) -> Array:
    """Return the rows of each run that has the energy of over `MAX_RUN_LENGTH` gross outliers.

    A run has one sign and lies outside one standard deviation. No row counts for more than one.
    """
    signs = np.trunc(scores).clip(-1, 1)
    is_start = signs == 0
    is_start[1:] |= signs[1:] * signs[:-1] < 0
    labels = is_start.cumsum()
    energies = np.bincount(labels, np.minimum(np.square(scores / priors.MIN_OUTLIER_SCORE), 1))
    return (energies >= priors.MAX_RUN_LENGTH + 1)[labels]
