"""Forecasts of non-negative data whose zeros occur at random, such as demand or rainfall.

No transformation of such values is Gaussian, and the mean of one does not determine the mean of y.
The model is a quasi-likelihood instead: E y = factor · level, where the factor holds the seasons
and covariates. The filter runs on y / factor, with the variances of a pilot estimate of the level.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.signal import lfilter
from scipy.special import gammaincinv, logsumexp

from .._losses.poisson import ZERO_TARGET_FRACTION
from .._utils.arrays import Array
from . import priors
from .adjustment import DERIVATIVE_STEP, MAX_EFFECT
from .boxcox import MAX_EXPONENT, BoxCox
from .decomposition import Decomposition
from .forecast_base import Forecaster, Horizon
from .forecast_posterior import (
    ForecastPosterior,
    ForecastSeries,
    clip_scales,
    compute_upper_median,
    count_recent_rows,
    sample_posterior,
)
from .kalman import LEVEL, STEP, StateSpaceData
from .local_variance import BANDWIDTH_RATIO, MIN_BANDWIDTH
from .tweedie import compute_step_deviances

MIN_LOG_RATIO = float(np.log(priors.MIN_RELATIVE_INFORMATION))
TINY = 1e-12


def find_recent_events(amounts: Array) -> Array:
    """Return the rows of the last positive `amounts`."""
    (rows,) = (amounts > 0).nonzero()
    return rows[-count_recent_rows(rows.size) :]


def estimate_pilot_levels(totals: Array, exposures: Array) -> Array:
    """Return the local ratio of `totals` to `exposures`, by a two-sided exponential kernel.

    Each bandwidth has the next larger one as its prior, with the weight of one event, which keeps
    a run of zeros positive. The one with the least penalized leave-one-out deviance is selected.
    That is the gamma deviance, so that the rows at a low level count as much as the others.
    """
    best = levels = np.full(totals.size, totals.sum() / exposures.sum())
    pair = np.array([totals, exposures])
    event_size = np.median(totals[find_recent_events(totals)])
    largest = int(np.log(totals.size / MIN_BANDWIDTH) / np.log(BANDWIDTH_RATIO))
    min_deviance = np.inf
    for bandwidth in MIN_BANDWIDTH * BANDWIDTH_RATIO ** np.arange(largest, -1, -1):
        kernel = [0, 1], [1, 1 / bandwidth - 1]
        sums, masses = lfilter(*kernel, pair) + lfilter(*kernel, pair[:, ::-1])[:, ::-1]
        sums, masses = sums + event_size, masses + event_size / levels
        levels = sums / masses
        deviance = 2 * np.sum(totals / levels + exposures * np.log(levels))
        dispersion = np.mean((totals / levels - exposures) ** 2 / exposures)
        deviance += priors.EDF_COST * dispersion * totals.size / (2 * bandwidth)
        if deviance < min_deviance:
            best, min_deviance = (sums + totals) / (masses + exposures), deviance
    return best


def pool_amounts(model: Decomposition, origin: float) -> tuple[Array, Array]:
    """Return the excess of each distinct time's value over `origin`, and its relative weight."""
    panel = model.series.panel
    amounts, weights = panel.pool_ties(panel.targets - origin, panel.weights)
    amounts = np.where(amounts > 2 * ZERO_TARGET_FRACTION * amounts.mean(), amounts, 0.0)
    return amounts, weights / compute_upper_median(weights[-count_recent_rows(weights.size) :])


@dataclass(frozen=True)
class IntermittentForecaster(Forecaster):
    """Predicts a point mass at zero, and a gamma distribution from the least positive value on."""

    @property
    def _origin(self) -> float:
        return self.zero or 0.0

    @cached_property
    def _observations(self) -> tuple[Array, Array]:
        return pool_amounts(self.model, self._origin)

    def _compute_log_ratios(self, effects: Array) -> Array:
        """Return the log of the factor by which `effects` multiply the back-transformed level."""
        series = self.model.series
        if not series.loss.has_identity_link:  # A phase of zeros shifts all the other effects.
            center = logsumexp(self._effects) - np.log(self._effects.size)
            return (effects - center).clip(MIN_LOG_RATIO, MAX_EFFECT)
        level = self.model.moments[LEVEL].mean()
        sizes = np.maximum(
            series.transform.invert(level + np.append(0, effects)) - self._origin, TINY
        )
        return np.log(sizes[1:] / sizes[0]).clip(MIN_LOG_RATIO, MAX_EFFECT)

    @cached_property
    def _factor_exponent(self) -> float:
        """The power of those factors that multiplies the mean, by Poisson regression."""
        (amounts, weights), logs = self._observations, self._compute_log_ratios(self._effects)
        if not (self.model.series.loss.has_identity_link and np.ptp(logs)):
            return 1.0
        totals = weights * amounts
        exposures = weights * estimate_pilot_levels(totals, weights * np.exp(logs))

        def compute_deviance(exponent: float) -> float:
            return float(totals @ (logsumexp(exponent * logs, b=exposures) - exponent * logs))

        bounds = 0, MAX_EFFECT / np.abs(logs).max()
        return float(minimize_scalar(compute_deviance, bounds=bounds).x)

    def _compute_factors(self, effects: Array) -> Array:
        return np.exp(self._factor_exponent * self._compute_log_ratios(effects))

    @cached_property
    def _pilot_levels(self) -> Array:
        amounts, weights = self._observations
        return estimate_pilot_levels(
            weights * amounts, weights * self._compute_factors(self._effects)
        )

    @cached_property
    def posterior(self) -> ForecastPosterior:
        """A sample of the posterior over the forecast models."""
        mode, (amounts, weights), levels = (
            self.model.modes[0],
            self._observations,
            self._pilot_levels,
        )
        factors = self._compute_factors(self._effects)
        # A row that is nearly always zero, as when a shop is closed, has no information.
        is_counted = factors > priors.MIN_RELATIVE_INFORMATION * np.average(
            factors, weights=amounts
        )
        scales = np.sqrt(levels**priors.VARIANCE_POWER / (weights * factors))
        scales = clip_scales(np.where(is_counted, scales / np.median(scales[is_counted]), np.inf))
        # The largest values are part of the mean, so none is an outlier.
        extra, (rows,) = (
            np.zeros(mode.data.interventions.shape),
            mode.data.interventions[STEP].nonzero(),
        )
        gains = compute_step_deviances(amounts / factors, weights * factors, levels, rows)
        rows = rows[gains > mode.problem.costs[STEP]]
        extra[STEP, rows] = mode.data.interventions[STEP, rows]
        data = StateSpaceData(mode.data.gaps, amounts / factors, scales, is_counted, extra)
        series = [ForecastSeries(BoxCox(), data, 0.0)]
        return sample_posterior(self.model, series, None, self.has_slope)

    def _compute_scales(self, horizon: Horizon) -> Array:
        scales = self.posterior.data.scales[self.posterior.data.is_counted]
        return np.full(horizon.gaps.size, np.median(scales[-count_recent_rows(scales.size) :]))

    def _predict_moments(self, times: Array, covariates: Array) -> tuple[Array, Array]:
        """Return the expected amounts at `times`, and their variances as estimates."""
        horizon = self._build_horizon(times, covariates)
        scales = self._compute_scales(horizon)
        moments = self.posterior.predict_moments(horizon.gaps, scales, 1 + self.has_slope)

        def compute_nodes(variances: Array) -> Array:
            """Return the two nodes of Gauss–Hermite quadrature for a non-negative level."""
            return (moments.means + np.outer([-1, 1], np.sqrt(variances)))[:, horizon.rows].clip(0)

        # With the variance of later rows, the clipping would make a dying series grow.
        means = compute_nodes(moments.mean_variances[:1]).mean(axis=0)
        squares = means**2 + compute_nodes(moments.mean_variances).var(axis=0)
        factors = self._compute_factors(horizon.effects)
        slopes = np.log(self._compute_factors(horizon.effects + DERIVATIVE_STEP) / factors)
        errors = self._compute_effect_variances(times, covariates, horizon)
        squares *= 1 + np.minimum(errors * (slopes / DERIVATIVE_STEP) ** 2, 1)
        return factors * means, factors**2 * (squares - means**2).clip(0)

    @cached_property
    def _events(self) -> tuple[float, float]:
        """The r in P(y > 0) = 1 − exp(−r·E y), and E y² / (E y)² given y > 0, in recent rows."""
        amounts, weights = self._observations
        means = self._compute_factors(self._effects) * self._pilot_levels
        first = find_recent_events(amounts)[0]
        recent = slice(min(first, max(amounts.size - count_recent_rows(amounts.size), 0)), None)
        amounts, weights, means = amounts[recent], weights[recent], means[recent]
        means *= (weights @ amounts) / (weights @ means)

        def compute_masses(log_rate: float) -> Array:
            return -np.expm1(-np.exp(log_rate) * weights * means)

        is_event = amounts > 0
        log_rate = brentq(
            lambda x: compute_masses(x).sum() - is_event.sum(), -MAX_EXPONENT, MAX_EXPONENT
        )
        ratios = (amounts * compute_masses(log_rate) / means)[is_event]
        return np.exp(log_rate), np.mean(ratios**2) / np.mean(ratios) ** 2

    def compute_means(self, times: Array, covariates: Array) -> Array:
        """Return the expected observation at each of `times`."""
        return self._origin + self._predict_moments(times, covariates)[0]

    def compute_quantiles(self, times: Array, covariates: Array, probabilities: Array) -> Array:
        """Return quantiles of the observations. `probabilities` broadcasts against `times`."""
        (means, variances), (rate, moment_ratio) = (
            self._predict_moments(times, covariates),
            self._events,
        )
        means = np.maximum(means, TINY**2)
        masses = -np.expm1(-rate * means)
        # While events are rare, an error of the mean affects their rate and not their size.
        sizes, variations = means / masses, moment_ratio * (1 + masses * variances / means**2) - 1
        amounts = self._observations[0]
        excesses = np.maximum(sizes - amounts[amounts > 0].min(), TINY * sizes)
        shapes = (excesses / sizes) ** 2 / np.maximum(variations, TINY)
        fractions = 1 - (1 - probabilities) / masses
        quantiles = sizes + excesses * (gammaincinv(shapes, fractions.clip(0)) / shapes - 1)
        return self._origin + quantiles * (fractions > 0)

    def compute_mean_margins(self, times: Array, covariates: Array, critical_value: float) -> Array:
        """Return the limits of a band for the mean less the forecast, shape (2, n_times)."""
        means, variances = self._predict_moments(times, covariates)
        # The limits are symmetric on the square-root scale.
        margins = np.outer(
            [-1, 1], critical_value * np.sqrt(variances / (4 * means + np.sqrt(variances) + TINY))
        )
        return np.maximum(np.sqrt(means) + margins, 0) ** 2 - means

    def _forecast_from_origins(
        self, past_effects: Array, effects: Array, origins: Array, spans: Array, covariates: Array
    ) -> Array:
        # Each row's weight is the factor that divides it. Any other would bias the level upward.
        ratios = self._compute_factors(self._effects) / self._compute_factors(past_effects)
        data = self.posterior.data
        scales = clip_scales(data.scales * np.sqrt(ratios))
        data = data._replace(values=data.values * ratios, scales=scales)
        levels = self.posterior.predict_from_origins(data, origins, spans).clip(0)
        return self._origin + levels * self._compute_factors(effects)
