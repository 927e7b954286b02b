"""The forecast distribution of the observations, by Bayesian model averaging."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from .._utils.arrays import Array
from . import priors
from .adjustment import Adjustment
from .boxcox import MAX_EXPONENT, BoxCox
from .estimation import MIN_ROWS
from .forecast_base import Forecaster, Horizon
from .forecast_bursts import mask_bursts
from .forecast_grid import fit_stationary_noise
from .forecast_noise import NoiseProfile, estimate_noise_profile
from .forecast_posterior import (
    MAX_HISTORY,
    ForecastMoments,
    ForecastPosterior,
    ForecastSeries,
    clip_scales,
    compute_upper_median,
    count_recent_rows,
    sample_posterior,
)
from .kalman import OUTLIER, SHOCK, SLOPE_CHANGE, STEP, StateSpaceData


class Prediction(NamedTuple):
    """The moments at the requested times, on the scale of the posterior."""

    moments: ForecastMoments
    one_step_variances: Array
    """What the variances would be one step ahead."""
    bias: float
    """The argument of `BoxCox.invert` that gives the mean of a typical row, one step ahead."""
    shifts: Array | float
    """On the log scale, the further bias that autocorrelated noise adds over time."""
    effects: Array


def _estimate_log_bias(data: StateSpaceData, predictions: Array) -> float:
    """Return the log ratio of the sum of exp(values) to that of exp(`predictions`), at least 0.

    The lognormal correction σ²/2 is too large by many orders if the values are skewed to the left.
    """
    is_regular = data.interventions[OUTLIER] == 0
    # The first two predictions are diffuse.
    is_regular[: max(is_regular.size - MAX_HISTORY, 2)] = False
    logs = np.array((data.values[is_regular], predictions[is_regular]))
    observed, predicted = np.exp(logs.clip(-MAX_EXPONENT, MAX_EXPONENT)).sum(axis=1)
    return max(float(np.log(observed) - np.log(predicted)), 0.0)


@dataclass(frozen=True)
class TransformedForecaster(Forecaster):
    """Averages Gaussian models of the adjusted series, on its most probable Box–Cox scale."""

    _last_prediction: dict[tuple[bytes, bytes], Prediction] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )
    """Keyed by the times and covariates, so that a forecast and its band share one computation."""

    @cached_property
    def _adjustment(self) -> Adjustment:
        return Adjustment(self.model)

    @cached_property
    def _adjusted(self) -> tuple[Array, Array]:
        return self._adjustment.remove_effects(self._effects)

    @cached_property
    def _noise_profile(self) -> NoiseProfile | None:
        return estimate_noise_profile(self.model, *self._adjusted)

    def _evaluate_noise_profile(self, times: Array) -> Array | float:
        return self._noise_profile.evaluate(times) if self._noise_profile else 1.0

    @cached_property
    def _noise_factors(self) -> Array:
        return np.ones(self.model.times.size) * self._evaluate_noise_profile(self.model.times)

    @cached_property
    def _typical_scale(self) -> float:
        scales = self._noise_factors / np.sqrt(self._adjusted[1])
        return compute_upper_median(scales[self.model.modes[0].data.is_counted])

    def _build_data(self, adjusted: Array, weights: Array) -> StateSpaceData:
        """Return the `adjusted` values with the outliers and steps of the decomposition."""
        data = self.model.modes[0].data
        interventions = data.interventions.copy()
        interventions[SLOPE_CHANGE] = interventions[SHOCK] = 0.0
        interventions[OUTLIER, -1] = 0.0  # At the last row it may as well be a step.
        scales = clip_scales(self._noise_factors / (self._typical_scale * np.sqrt(weights)))
        data = data._replace(values=adjusted, scales=scales, interventions=interventions)
        return mask_bursts(data) if any(self.model.modes[0].intervention_counts) else data

    def _list_transforms(self, adjusted: Array) -> list[BoxCox]:
        """Return the scales on which the `adjusted` series may be linear, the central one first."""
        series, zero, is_exact = self.model.series, self.zero, self.model.modes[0].is_exact
        if not series.loss.has_identity_link:
            # The root of a count that is nearly always zero, as out of season, is far too low.
            has_off_season = self.model.seasonality and not series.is_counted.all()
            return [BoxCox(1.0 if series.loss.is_proportion_likelihood or has_off_season else 0.5)]
        if (
            zero is None
            or adjusted.size <= MIN_ROWS  # A line and a power would leave no residual.
            or adjusted.max() <= zero
            or (series.transform.power == 1 and (is_exact or adjusted.min() < zero))
        ):
            return [BoxCox()]
        transforms = [BoxCox.from_values(0.5, np.maximum(adjusted, zero), zero), BoxCox()]
        return transforms if series.transform.power else [*transforms, series.transform]

    @cached_property
    def posterior(self) -> ForecastPosterior:
        """A sample of the posterior over the forecast models."""
        data, series = self._build_data(*self._adjusted), []
        for transform in self._list_transforms(data.values):
            values, deviance = transform.apply(data.values), 0.0
            if transform.power != 1:
                derivatives = transform.compute_derivative(values[data.is_counted][-MAX_HISTORY:])
                deviance = 2 * np.log(np.maximum(derivatives, 1e-150)).sum()
            series.append(ForecastSeries(transform, data._replace(values=values), deviance))
        # A cycle that the decomposition assigns to the trend can also be stationary noise.
        sizes = self.model.modes[0].compute_sizes()
        values = self.model.series.values - self._effects - sizes[OUTLIER] - sizes[STEP].cumsum()
        noise = fit_stationary_noise(values[-MAX_HISTORY:])
        return sample_posterior(self.model, series, noise, self.has_slope)

    def _compute_scales(self, horizon: Horizon) -> Array:
        return self._compute_requested_scales(horizon)[0]

    def _compute_requested_scales(self, horizon: Horizon) -> tuple[Array, Array]:
        """Return the noise scale of each future row, and of each requested time given its effects.

        Tied requests share a row, which has the smallest of their scales.
        """
        posterior, recent = self.posterior, slice(-count_recent_rows(self.model.times.size), None)
        past = posterior.data.scales[recent] / self._noise_factors[recent]
        scales = np.full(horizon.gaps.size, self._evaluate_noise_profile(horizon.times))
        if not self.model.series.loss.is_count_likelihood:
            scales *= compute_upper_median(past)
            return scales, scales[horizon.rows]
        level = np.full(1, posterior.transform.invert(posterior.data.values[recent]).mean())
        factors = self._adjustment.compute_weight_factors(level, self._effects[recent])
        scales *= compute_upper_median(past * np.sqrt(factors))
        factors = self._adjustment.compute_weight_factors(level, horizon.effects)
        requested = scales[horizon.rows] / np.sqrt(factors)
        scales[horizon.rows] = np.inf
        np.minimum.at(scales, horizon.rows, requested)
        return clip_scales(scales), clip_scales(requested)

    def _compute_prediction(self, horizon: Horizon, effect_variances: Array) -> Prediction:
        posterior, transform = self.posterior, self.posterior.transform
        scales, requested_scales = self._compute_requested_scales(horizon)
        moments = posterior.predict_moments(horizon.gaps, scales, 1 + self.has_slope)
        series, unit_variance = self.model.series, moments.variances[0] / scales[0] ** 2
        rows = horizon.rows
        means, variances = moments.means[rows], moments.variances[rows]
        variances += unit_variance * (requested_scales**2 - scales[rows] ** 2)
        noise_variances = variances - moments.mean_variances[rows]
        if profile := self._noise_profile:
            floors = profile.compute_min_variances(horizon.times[rows] - self.model.times[-1])
            derivatives = transform.compute_derivative(means).clip(1e-150)
            floors *= (self._typical_scale * requested_scales / derivatives) ** 2
            variances = np.maximum(variances, floors)
        extra = effect_variances
        if not (series.loss.has_identity_link and transform == series.transform) and extra.any():
            extra = self._adjustment.convert_variances(extra, transform.invert(means))
            extra /= np.maximum(transform.compute_derivative(means), 1e-150) ** 2
        one_step_variances = np.minimum(unit_variance * requested_scales**2, variances) + extra
        bias, shifts = unit_variance * min(compute_upper_median(scales), 1) ** 2, 0.0
        if transform.power == 0:
            bias = min(bias, _estimate_log_bias(posterior.data, moments.predictions))
            shifts = bias * np.maximum(noise_variances / one_step_variances - 1, 0)
        moments = moments._replace(
            means=means,
            variances=variances + extra,
            mean_variances=moments.mean_variances[rows] + extra,
        )
        return Prediction(moments, one_step_variances, bias, shifts, horizon.effects)

    def _predict(self, times: Array, covariates: Array) -> Prediction:
        key = times.tobytes(), covariates.tobytes()
        if (forecast := self._last_prediction.get(key)) is None:
            horizon = self._build_horizon(times, covariates)
            factors = self._evaluate_noise_profile(times) ** 2
            variances = self._compute_effect_variances(times, covariates, horizon, factors)
            forecast = self._compute_prediction(horizon, variances)
            self._last_prediction.clear()
            self._last_prediction[key] = forecast
        return forecast

    @property
    def _lower_limit(self) -> float | None:
        return self.zero if self.model.series.loss.has_identity_link else 0.0

    def _restore_effects(self, adjusted: Array, expected: Array, effects: Array) -> Array:
        values = self._adjustment.restore_effects(adjusted, expected, effects)
        if (lower := self._lower_limit) is not None:
            values = np.maximum(values, lower)
        is_proportion = self.model.series.loss.is_proportion_likelihood
        return np.minimum(values, 1.0) if is_proportion else values

    def _invert_means(self, forecast: Prediction, means: Array) -> Array:
        """Return the expected adjusted values for `means` on the scale of the posterior."""
        transform, bias = self.posterior.transform, forecast.bias
        return transform.invert(means, bias * (means > 0) if transform.power else bias)

    def _convert_margins(self, forecast: Prediction, margins: Array) -> Array:
        """Return the quantiles at `margins` from the means of `forecast`, as y."""
        transform, means = self.posterior.transform, forecast.moments.means
        if transform.power == 0:
            # Beyond the one-step margin the limit grows linearly. An exponential of Student's t
            # would have no mean.
            fractions = forecast.one_step_variances / forecast.moments.variances
            excess = np.maximum(margins, 0) * (1 - np.sqrt(fractions))
            margins = margins - excess + np.log1p(excess)
        adjusted = expected = transform.invert(means + margins)
        if not self.model.series.loss.has_identity_link:
            expected = self._invert_means(forecast, means)
        return self._restore_effects(adjusted, expected, forecast.effects)

    def _add_outlier_mean(self, forecast: Prediction, adjusted: Array) -> Array:
        """Add the mean of recurring outliers, which the filter ignores, to `adjusted` forecasts."""
        data, transform = self.posterior.data, self.posterior.transform
        (rows,) = data.interventions[OUTLIER].nonzero()
        if not rows.size or self.model.series.loss.is_robust:
            return adjusted
        weights, past = (
            self._adjusted[1],
            self._invert_means(forecast, forecast.moments.predictions),
        )
        errors = weights[rows] * (transform.invert(data.values[rows]) - past[rows])
        # Positive-part James–Stein shrinkage. One or two outliers never pass it.
        total = errors.sum()
        if (excess := total**2 - priors.PARAMETER_COST * errors.dot(errors)) <= 0:
            return adjusted
        if (lower := self._lower_limit) is None:
            return adjusted + excess / total / weights.sum()
        return adjusted + (adjusted - lower) * excess / total / weights.dot(np.abs(past - lower))

    def _convert_means(self, forecast: Prediction, means: Array, effects: Array) -> Array:
        """Return `means` on the scale of y."""
        adjusted = self._add_outlier_mean(forecast, self._invert_means(forecast, means))
        return self._restore_effects(adjusted, adjusted, effects)

    def _compute_scores(self, forecast: Prediction, probabilities: Array) -> Array:
        """Return quantiles of the standardized error: Student's t, corrected by the innovations.

        An error that sums k steps has been observed 1/k as often, so it has fewer degrees of
        freedom. The correction fades with the horizon, and in the tails, where few innovations lie.
        """
        innovations, variances = forecast.moments.innovations, forecast.moments.variances
        count, fractions = max(innovations.size, 1), forecast.one_step_variances / variances
        df = np.maximum(
            self.model.modes[0].problem.residual_count * fractions,
            min(priors.FORECAST_PRIOR_ROWS, count),
        )
        quantiles = stdtrit(df, probabilities)
        if innovations.size:
            empirical = np.interp(
                probabilities, np.arange(0.5, count) / count, np.sort(innovations)
            )
            tail_counts = count * np.minimum(probabilities, 1 - probabilities)
            quantiles += (
                (empirical - quantiles)
                * fractions
                * (tail_counts / (tail_counts + priors.FORECAST_PRIOR_ROWS))
            )
        return quantiles

    def compute_means(self, times: Array, covariates: Array) -> Array:
        """Return the expected observation at each of `times`."""
        forecast = self._predict(times, covariates)
        means = forecast.moments.means + forecast.shifts
        return self._convert_means(forecast, means, forecast.effects)

    def compute_quantiles(self, times: Array, covariates: Array, probabilities: Array) -> Array:
        """Return quantiles of the observations. `probabilities` broadcasts against `times`."""
        forecast = self._predict(times, covariates)
        scores = self._compute_scores(forecast, probabilities)
        return self._convert_margins(forecast, scores * np.sqrt(forecast.moments.variances))

    def compute_mean_margins(self, times: Array, covariates: Array, critical_value: float) -> Array:
        """Return the limits of a band for the mean less the forecast, shape (2, n_times)."""
        forecast = self._predict(times, covariates)
        margins = np.outer([-1, 0, 1], critical_value * np.sqrt(forecast.moments.mean_variances))
        limits = self._convert_margins(forecast, margins)
        return limits[::2] - limits[1]

    def _forecast_from_origins(
        self, past_effects: Array, effects: Array, origins: Array, spans: Array, covariates: Array
    ) -> Array:
        forecast = self._predict(self.model.times[-1:] + 1, covariates[-1:])
        data = self._build_data(*self._adjustment.remove_effects(past_effects))
        data = data._replace(values=self.posterior.transform.apply(data.values))
        means = self.posterior.predict_from_origins(data, origins, spans)
        return self._convert_means(forecast, means, effects)
