"""The periodogram of a mode's innovations, and the Whittle evidence for the cycles in it."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.fft import next_fast_len

from .._utils.arrays import Array
from . import priors
from .state_space import Mode

MAX_SPAN_RATIO = 8
"""Steps per row beyond which the times are too sparse for a Fourier transform."""
PADDING = 2
RESOLUTION = 1 / (2 * PADDING)
"""Frequencies whose phases drift apart by fewer cycles over the series share an ordinate."""
MAX_ORDER = 1024
"""Highest harmonic in a sum. It bounds the cost of the search."""
REFINEMENT_OFFSETS = np.linspace(-0.5, 0.5, 33)
"""Trial shifts of the highest harmonic, in cycles over the series."""


class Periodogram(NamedTuple):
    """Ordinates from frequency 0 to ½ per step. Each is standard exponential without a cycle."""

    ordinates: Array
    span: int
    """Number of steps that the series covers."""

    @classmethod
    def from_mode(cls, steps: Array, mode: Mode, padding: int = PADDING) -> Self:
        """Transform the standardized innovations of `mode` at the whole, non-negative `steps`."""
        innovations = mode.compute_innovations() * mode.data.is_counted
        innovations *= (innovations.dot(innovations) + 1e-300) ** -0.5
        values = np.bincount(steps, innovations)
        transform = np.fft.rfft(values, padding * next_fast_len(values.size, real=True))
        return cls(np.abs(transform) ** 2, values.size)

    def get_indices(self, frequencies: Array) -> Array:
        """Return the index of the ordinate that is nearest to each frequency."""
        return (frequencies * (2 * (self.ordinates.size - 1)) + 0.5).astype(int)

    def get_ordinates(self, frequencies: Array) -> Array:
        """Return the ordinates at `frequencies`, or 0 beyond ½ per step."""
        indices = self.get_indices(frequencies)
        # An estimate of the harmonic at ½ can exceed it slightly.
        return self.ordinates.take(indices, mode="clip") * (indices <= self.ordinates.size + 1)

    def find_line(self) -> tuple[float, float]:
        """Return the frequency and the value of the largest ordinate."""
        lowest = round(2 * (self.ordinates.size - 1) / self.span)
        index = lowest + int(self.ordinates[lowest:].argmax())
        return index / (2 * (self.ordinates.size - 1)), self.ordinates.item(index)

    def estimate_background(self, frequencies: Array) -> Array:
        """Return the mean ordinate near each frequency, from the median of √span neighbors."""
        radius = int(math.sqrt(self.span) / 2)
        offsets = np.arange(-radius, radius + 1) / self.span
        folded = np.abs((frequencies[:, None] + offsets + 0.5) % 1 - 0.5)
        windows = self.ordinates.take(self.get_indices(folded))
        return np.sort(windows)[:, radius] / math.log(2)

    def compute_harmonic_gains(self, frequencies: Array, count: int) -> Array:
        """Return the gains of the first 1 to `count` harmonics of each frequency.

        The midpoints between the harmonics measure any broadband power, which is no evidence.
        """
        powers = self.get_ordinates(frequencies[:, None] * np.arange(0.5, count + 0.5, 0.5))
        gains = compute_whittle_gains(powers.reshape(-1, count, 2).transpose(2, 0, 1))
        return gains[1] - gains[0]

    def select_harmonic_order(self, line: float, min_frequency: float) -> int:
        """Return the k for which the harmonics of the frequency `line`/k gain most, or 0 for no k.

        The harmonics must gain more than the line alone, under a prior proportional to k⁻².
        """
        orders = np.arange(1, min(int(line / min_frequency), MAX_ORDER) + 1)
        count = min(int(0.5 * orders.size / line) + 1, MAX_ORDER)
        if not orders.size or count < 2:
            return 0
        gains = self.compute_harmonic_gains(line / orders, count)
        totals = gains[:, 1:].max(axis=1) - 4 * np.log(orders)
        # The sidelobes of a strong line must not count as harmonics of a lower frequency.
        totals[1:] -= priors.MIN_LINE_FRACTION * gains[0, 0]
        return int(totals.argmax()) + 1 if totals.max() > gains[0, 0] else 0

    def estimate_fundamental(self, min_frequency: float) -> tuple[float, float] | None:
        """Return the fundamental frequency of the strongest line and its error, if it has one.

        The harmonic sum is maximized with twice as many harmonics at each step.
        """
        line = self.find_line()[0]
        if not (count := self.select_harmonic_order(line, min_frequency)):
            return None
        frequency = line / count
        max_count = min(int(0.5 / frequency + 0.25), MAX_ORDER)
        while True:
            count = min(2 * count, max_count)
            orders = np.arange(1, count + 1)
            frequencies = frequency + REFINEMENT_OFFSETS / (self.span * count)
            harmonics = self.get_ordinates(frequencies[:, None] * orders)
            best = harmonics.sum(axis=1).argmax()
            frequency, gains = frequencies[best], compute_whittle_gains(harmonics[best])
            if count == max_count or 2 * gains.argmax() < count - 2:
                break
        # The Cramér–Rao bound, in which harmonic k has k² times the information of the first.
        error = np.sqrt(6 / harmonics[best].dot(orders**2)) / (2 * np.pi * self.span)
        return float(frequency), float(max(error, frequencies[1] - frequencies[0]))


def compute_whittle_gains(ordinates: Array) -> Array:
    """Return the gain in deviance of the first 1, 2, … `ordinates` at one common variance."""
    counts = np.arange(1, ordinates.shape[-1] + 1)
    means = np.maximum(ordinates.cumsum(axis=-1) / counts, 1)
    return 2 * counts * (means - 1 - np.log(means))
