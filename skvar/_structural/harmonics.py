"""Harmonic regressors of seasonal periods, with their prior variances."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .._utils.arrays import Array
from .regression import PRIOR_SCALES

HARMONIC_BUDGET, MIN_HARMONICS, MAX_HARMONICS = 100_000, 3, 10
"""Rows times harmonics of one period in a regression, and the bounds on the harmonics."""

DECAY_EXPONENTS = np.array([0.0, 2.0, 4.0])
"""The spectra of a spike, a jump and a slope change fall with these powers of the frequency."""

type Block = tuple[Array, Array]
"""Regressors of shape (n_rows, n_columns), and equally likely prior variances of each."""


def build_waves(times: Array, frequencies: Array) -> Array:
    """Return the cosines, then the sines, of `frequencies` in cycles per step."""
    angles = times[:, None] * (2 * np.pi * frequencies)
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=1)


def _count_harmonics(times: Array) -> int:
    return min(max(HARMONIC_BUDGET // times.size, MIN_HARMONICS), MAX_HARMONICS)


def build_harmonic_block(times: Array, periods: Sequence[float]) -> Block:
    """Return the distinct harmonics of `periods`."""
    frequencies, variances = list_harmonics(tuple(periods), (), _count_harmonics(times))
    return build_waves(times, frequencies), variances


def build_drifting_block(
    times: Array, period: float, known_periods: Sequence[float]
) -> tuple[Array, Block]:
    """Return the new frequencies of `period`, and their block with a linear change in the first.

    Without that change, the trend must follow a growing pattern whether or not it is a season.
    """
    frequencies, variances = list_harmonics(
        (period,), tuple(known_periods), _count_harmonics(times)
    )
    waves, count = build_waves(times, frequencies), frequencies.size
    positions = (times - times[0]) * (2 / (times[-1] - times[0])) - 1
    drift = waves[:, ::count] * positions[:, None]
    second = min(1, count - 1)  # It has the prior of the second harmonic.
    return frequencies, (
        np.concatenate([waves, drift], axis=1),
        np.concatenate([variances, variances[:, second::count]], axis=1),
    )


@lru_cache(64)
def list_harmonics(
    periods: tuple[float, ...], known_periods: tuple[float, ...], count: int = MAX_HARMONICS
) -> tuple[Array, Array]:
    """Return the frequencies of `periods` that `known_periods` lack, and their prior variances.

    The prior variance of harmonic k is a·k⁻ᵉ, on a grid of scales a and exponents e.
    """
    orders, frequencies = np.empty(0), np.empty(0)
    for period in periods:
        new_orders = np.arange(1.0, min(period // 2, count) + 1)
        for known in known_periods:
            multiples = new_orders * known / period
            new_orders = new_orders[np.abs(multiples - np.rint(multiples)) > 1e-9]
        orders = np.append(orders, new_orders)
        frequencies = np.append(frequencies, new_orders / period)
        known_periods += (period,)
    shapes = np.tile(orders, 2) ** -DECAY_EXPONENTS[:, None]
    variances = (PRIOR_SCALES[:, None, None] * shapes).reshape(PRIOR_SCALES.size * len(shapes), -1)
    return frequencies, variances
