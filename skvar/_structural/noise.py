"""The spectrum of the noise, from which confidence bands are scaled."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np

from .._utils.arrays import Array
from .grid import compute_noise_spectra, compute_noise_variances
from .kalman import AR_VARIANCE, WHITE_VARIANCE
from .posterior import Draw

QUADRATURE_NODES = np.geomspace(1e-3, 1e2, 48)
"""Frequencies relative to a filter's cutoff, over which its passband is averaged."""


@dataclass(frozen=True)
class NoiseSpectrum:
    """A sum of autoregressive and white spectra. Its mean over frequency is the noise variance."""

    components: Array
    """A state-space parameter vector in each row, with absolute variances."""

    @classmethod
    def from_variance(cls, variance: float) -> Self:
        """Return the spectrum of white noise."""
        components = np.zeros((1, WHITE_VARIANCE + 1))
        components[0, WHITE_VARIANCE] = variance
        return cls(components)

    @classmethod
    def from_draws(cls, draws: list[Draw]) -> Self:
        """Return the posterior mean spectrum."""
        components = np.array([draw.parameters for draw in draws])
        components[:, AR_VARIANCE : WHITE_VARIANCE + 1] *= [[d.weight * d.variance] for d in draws]
        return cls(components)

    def evaluate(self, frequencies: Array) -> Array:
        """Return the spectral density at `frequencies`, in radians per row."""
        return compute_noise_spectra(self.components, frequencies).sum(axis=0)

    def compute_variance(self) -> float:
        """Return the variance of the noise."""
        return float(compute_noise_variances(self.components).sum())

    def compute_passband_power(self, edf_per_row: float, order: int, derivative: int = 0) -> float:
        """Return the variance of white noise that would disturb a ridge filter equally.

        It is the mean of the spectrum, weighted by the gain of the filter of this `order`, or of
        its `derivative`, that has `edf_per_row` degrees of freedom per row.
        """
        angle = math.pi / (2 * order)
        cutoff = math.sin(angle) / angle * math.tan(math.pi / 2 * min(max(edf_per_row, 1e-9), 0.98))
        tangents = cutoff * QUADRATURE_NODES
        weights = _compute_gains(order, derivative) / (1 + tangents * tangents) ** (1 + derivative)
        spectra = compute_noise_spectra(self.components, 2 * np.arctan(tangents))
        return float(spectra.dot(weights).sum() / weights.sum())


@cache
def _compute_gains(order: int, derivative: int) -> Array:
    return QUADRATURE_NODES ** (1 + 2 * derivative) / (1 + QUADRATURE_NODES ** (2 * order))
