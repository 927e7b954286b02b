"""The seasonal profile of the noise scale, for series whose variance depends on the phase."""

from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from . import priors
from .decomposition import Decomposition, Seasonality
from .forecast_posterior import compute_upper_median, count_recent_rows
from .seasons import fit_patterns

MAX_PHASE_BINS = 24
"""Resolution of the test for a seasonal noise scale."""


class NoiseProfile(NamedTuple):
    """A periodic factor on the standard deviation of the noise."""

    seasonality: Seasonality
    """The patterns of the square root of that factor, less its mean of 1."""
    lag: float
    variance: float = 0.0
    """Half the recent variance of the differences at `lag`, for a factor and a weight of 1."""

    def evaluate(self, times: Array) -> Array:
        """Return the factor at `times`."""
        return np.maximum(1 + self.seasonality.evaluate(times), priors.MIN_RELATIVE_SCALE**0.5) ** 2

    def compute_min_variances(self, horizons: Array) -> Array:
        """Return a lower bound on the variance of forecast errors, for a factor and a weight of 1.

        The filter has too little if a changing pattern or steps have absorbed a noisy phase.
        """
        return self.variance * np.minimum(horizons / self.lag, 1)


def _is_seasonal(clock_times: Array, values: Array, period: float) -> bool:
    """Return whether the means of `values` in bins of the phase pay the cost of their number."""
    bin_count = min(int(period), MAX_PHASE_BINS)
    bins = ((clock_times + (0.5 - clock_times[0])) * (bin_count / period)).astype(int) % bin_count
    deviations = values - values.sum() / values.size
    explained = np.bincount(bins, deviations) ** 2 @ (1 / np.maximum(np.bincount(bins), 1))
    cost = priors.SEASON_COST + priors.PARAMETER_COST * (bin_count - 1)
    return bool(explained * values.size > cost * (deviations @ deviations))


def estimate_noise_profile(
    model: Decomposition, values: Array, weights: Array
) -> NoiseProfile | None:
    """Return the seasonal factor on the noise scale of the adjusted `values`, if there is one.

    It is fitted to the differences one period apart, whose square roots are nearly Gaussian.
    Innovations would lack the noise that lasts for part of a period, as a cloudy day does.
    """
    seasonality, times = model.seasonality, model.times
    if not seasonality.patterns or model.modes[0].is_exact:
        return None
    periods, lag = seasonality.periods, min(pattern.period for pattern in seasonality.patterns)
    previous = times.searchsorted(times - (lag + 0.5))
    (rows,) = (model.series.is_counted & (times[previous] <= times - (lag - 0.5))).nonzero()
    if rows.size < priors.MIN_SEASON_LENGTH:
        return None
    times, previous = times[rows], previous[rows]
    differences = values[rows] - values[previous]
    differences -= compute_upper_median(differences)
    sizes = np.abs(differences) / np.sqrt(1 / weights[rows] + 1 / weights[previous])
    clock_times, roots = seasonality.convert_to_clock(times), np.sqrt(sizes)
    if not any(_is_seasonal(clock_times, roots, period) for period in periods):
        return None

    patterns = fit_patterns(
        clock_times, roots / roots.mean(), np.ones(rows.size), np.empty((rows.size, 0)), periods
    )
    for pattern in patterns:  # Successive differences share a value, which resembles a change.
        pattern.coef[1:] = 0.0
    profile = NoiseProfile(Seasonality(periods, patterns, None, seasonality.convert_to_clock), lag)
    recent = slice(-max(count_recent_rows(rows.size), int(periods[-1])), None)
    factors = profile.evaluate(times[recent])
    return profile._replace(
        variance=np.pi / 2 * (sizes[recent] @ factors / (factors @ factors)) ** 2
    )
