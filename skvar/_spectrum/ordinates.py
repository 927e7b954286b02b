"""The periodogram ordinates of one or more series, and their statistics that do not depend on λ."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import chdtri

from .._data.observations import Observations
from .._data.table import InputTable
from .._data.time_axis import POSITIONAL_AXIS, TimeAxis
from .._losses import WhittleLoss
from .._solvers.penalties import Penalty
from .._utils.arrays import Array
from .dispersion import OrdinateDispersion, estimate_dispersion, estimate_volatility_inflation
from .lines import SpectralLines, detect_lines
from .periodogram import Periodogram
from .power import POWER_TOLERANCE, compute_peak_weights

LINE_ALPHA = 0.05
"""The maximum probability that a spectrum without lines has a false detection."""

MAX_LOG_FLOAT = np.log(np.finfo(float).max)


@dataclass(frozen=True)
class Ordinates:
    """Standardized ordinates. Arrays have shape (n_series, n_frequencies), in the panel's units."""

    data: Observations
    periodogram: Periodogram | None
    """The periodogram that the ordinates came from, or None if they were precomputed."""

    @classmethod
    def from_values(cls, values: Array, frequencies: Array | None = None) -> Self:
        """Standardize `values` at `frequencies`, which by default are one step apart.

        NaN is supported only for a single series.
        """
        size = values.shape[1]
        table = (
            InputTable.from_length(size)
            if frequencies is None
            else InputTable.from_times(frequencies)
        )
        # Each ordinate has weight 2, for the real and imaginary parts of its Fourier coefficient.
        data = Observations.from_table(table, values, np.full(size, 2.0), "auto")
        return cls(data.standardize_targets(WhittleLoss()), None)

    @classmethod
    def from_periodogram(
        cls, periodogram: Periodogram, density_scale: float, axis: TimeAxis = POSITIONAL_AXIS
    ) -> Self:
        """Standardize the ordinates of `periodogram`.

        `density_scale` converts |DFT|²/n to a density, and `axis` converts frequencies to steps.
        """
        data = cls.from_values(periodogram.ordinates).data
        levels = data.levels + (np.log(periodogram.units[:, 0]) + np.log(density_scale)) / 2
        if abs(log_density := 2 * levels[np.abs(levels).argmax()]) > MAX_LOG_FLOAT:
            raise ValueError(
                f"The spectrum of X peaks near 1e{log_density / np.log(10):+.0f}, which is beyond "
                "the range of a float. Rescale X or fs."
            )
        return cls(data._replace(axis=axis, levels=levels), periodogram)

    @cached_property
    def values(self) -> Array:
        """The mean ordinate at each distinct frequency."""
        panel = self.data.panel
        return panel.pool_ties(panel.targets, panel.weights)[0].reshape(len(panel), -1)

    @property
    def times(self) -> Array:
        """The distinct frequencies in steps, shape (n_frequencies,)."""
        return self.data.panel.grid[: self.values.shape[1]]

    @cached_property
    def powers(self) -> Array:
        """The ordinates, adjusted so that they sum to the variance of the series."""
        if self.periodogram is None:
            return self.values
        powers = self.periodogram.powers / self.periodogram.ordinates.max(axis=1, keepdims=True)
        return np.maximum(powers, WhittleLoss.MIN_RELATIVE_ORDINATE)

    @cached_property
    def nyquist_power(self) -> Array:
        """The power at the Nyquist frequency if it is significant, else 0, shape (n_series,).

        The fit has no ordinate at that frequency.
        """
        periodogram = self.periodogram
        if periodogram is None or periodogram.n_samples % 2:
            return np.zeros(len(self.values))
        power = periodogram.parts.untapered[:, -1] / 2 / periodogram.ordinates.max(axis=1)
        # The Nyquist ordinate of white noise is a χ²(1) variable.
        critical_value = chdtri(1, LINE_ALPHA / self.values.shape[1])
        min_fraction = max(POWER_TOLERANCE, critical_value / periodogram.n_samples)
        return power * (power > min_fraction * self.powers.sum(axis=1))

    @cached_property
    def dispersion(self) -> OrdinateDispersion:
        """The distribution of the ordinates around the true spectrum."""
        if self.periodogram is None:
            return estimate_dispersion(self.values)
        inflation = self.periodogram.inflation
        volatility_inflation = estimate_volatility_inflation(
            self.periodogram.oversampled[:, ::2], self.periodogram.n_samples
        )
        broadband_inflation = np.maximum(inflation, volatility_inflation)
        return OrdinateDispersion(np.ones(inflation.size), inflation, broadband_inflation)

    def detect_lines(self, alpha: float = LINE_ALPHA) -> SpectralLines:
        """Detect the spectral lines of each series at the family-wise error rate `alpha`."""
        return detect_lines(self.values, self.dispersion, self.periodogram, alpha)

    def select_background(
        self, lines: SpectralLines, penalty: Penalty
    ) -> tuple[Observations, Array]:
        """Return the observations outside `lines` with broad peaks upweighted, and the weights."""
        panel = self.data.panel
        peak_weights = compute_peak_weights(self.values, self.dispersion, lines.is_in_line, penalty)
        weights = panel.weights * panel.expand_to_observations(peak_weights.reshape(-1))
        data = self.data._replace(panel=replace(panel, weights=weights))
        is_background = panel.expand_to_observations(~lines.is_in_line.reshape(-1))
        return (
            data if is_background.all() else data.filter_observations(is_background)
        ), peak_weights
