"""The fitted structural model of one series, and what is read from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._solvers.problem import Panel
from .._utils.arrays import Array
from . import priors
from .calendar import CalendarEffects
from .kalman import LEVEL, LEVEL_ERROR, SLOPE, SLOPE_ERROR
from .noise import NoiseSpectrum
from .posterior import Draw, average_moments, draw_candidates
from .seasons import Pattern, evaluate_one_sided_patterns
from .state_space import Mode
from .working_series import MAX_NEWTON_STEP, WorkingSeries

MAX_OPTIMISM = 100.0


@dataclass(frozen=True)
class Seasonality:
    """Seasonal patterns and calendar effects, on the model scale."""

    periods: list[float]
    patterns: list[Pattern]
    calendar: CalendarEffects | None
    convert_to_clock: Callable[[Array], Array]
    """Maps times to those of the local clock, which the patterns follow."""

    def __bool__(self) -> bool:
        return bool(self.patterns or self.calendar)

    def evaluate_calendar(self, times: Array) -> Array:
        """Return the sum of the calendar effects at `times`."""
        return self.calendar.evaluate(times) if self.calendar else np.zeros(times.size)

    def evaluate(self, times: Array) -> Array:
        """Return the sum of the patterns and calendar effects at `times`."""
        clock_times = self.convert_to_clock(times)
        return sum((p.evaluate(clock_times) for p in self.patterns), self.evaluate_calendar(times))

    def compute_variances(self, times: Array) -> Array:
        """Return the posterior variance of the patterns at `times`."""
        return sum((p.compute_variances(times) for p in self.patterns), np.zeros(times.size))

    @property
    def edf(self) -> float:
        """Effective degrees of freedom."""
        return sum((p.edf for p in self.patterns), self.calendar.edf if self.calendar else 0.0)


@dataclass(frozen=True)
class Decomposition:
    """Posterior of g(y) = level + seasonality + covariates·β + noise.

    Arrays have one entry per distinct time. Methods return values on the standardized scale of θ.
    """

    series: WorkingSeries
    seasonality: Seasonality
    offsets: Array
    """The seasonality at each distinct time."""
    modes: list[Mode]

    @property
    def times(self) -> Array:
        """The distinct times, in steps."""
        return self.series.panel.grid

    @cached_property
    def draws(self) -> list[Draw]:
        """Sample of the posterior over modes and hyperparameters."""
        return draw_candidates(self.modes)

    @cached_property
    def moments(self) -> Array:
        """Posterior means and variances of the level and the slope, on the model scale."""
        moments, series = average_moments(self.draws), self.series
        if series.expansion_point is not None:  # A working response is valid only near that point.
            steps = moments[LEVEL] + self.offsets + series.covariates @ self.coef
            steps -= series.panel.pool_ties(series.expansion_point, series.weights)[0]
            moments[LEVEL] += steps.clip(-MAX_NEWTON_STEP, MAX_NEWTON_STEP) - steps
        return moments

    @cached_property
    def coef(self) -> Array:
        """Posterior mean coefficients of the standardized covariates."""
        count = self.series.covariates.shape[1]
        coefs = [draw.mode.regression.coef[:count] for draw in self.draws]
        return np.dot([draw.weight for draw in self.draws], coefs) if count else coefs[0]

    @cached_property
    def residuals(self) -> Array:
        """Residuals on the model scale, without the effects of outliers."""
        fit = self.moments[LEVEL] + self.offsets + self.series.covariates @ self.coef
        return self.series.values - fit - self.modes[0].compute_outlier_effects()

    @cached_property
    def _biases(self) -> tuple[float, float]:
        """Smearing corrections for the noise, and for the noise with the seasonality."""
        transform = self.series.transform
        if transform.power == 1:
            return 0.0, 0.0
        return transform.estimate_bias(self.residuals), transform.estimate_bias(
            self.residuals + self.offsets
        )

    @cached_property
    def _calibration(self) -> tuple[float, float]:
        """The mean of the back-transformed fit, and a factor on its deviations from that mean.

        Smearing assumes that the noise on the model scale has one distribution at every level. In
        zero-inflated data it has not, and the error is a multiple of the fit. That multiple is
        estimated by regression, with James–Stein shrinkage.
        """
        transform, bias = self.series.transform, self._biases[0]
        if transform.power == 1 or self.series.loss.is_robust:
            return 0.0, 1.0
        fit = self.moments[LEVEL] + self.offsets
        means = transform.invert(fit, bias)
        center = means.sum() / fit.size
        linear = transform.compute_derivative(fit + bias * (transform.power == 0)) * self.residuals
        errors = transform.invert(fit + self.residuals) - means - linear
        deviations = means - center
        products = (errors - errors.sum() / fit.size) * deviations
        score, information = products.sum(), deviations.dot(deviations + linear)
        if not score or information <= max(-score, 0):  # A factor below 0 would reverse the fit.
            return center, 1.0
        shrinkage = 1 - priors.PARAMETER_COST * np.square(products / score).sum()
        return center, 1 + max(shrinkage, 0) * score / information

    @cached_property
    def _recentering(self) -> float:
        loss, level = self.series.loss, self.moments[LEVEL]
        if loss.has_identity_link or not self.seasonality:
            return 0.0
        means = [loss.apply_inverse_link(level + offsets).mean() for offsets in (0.0, self.offsets)]
        with np.errstate(all="ignore"):  # A proportion of exactly 1 has no logit.
            difference = np.nan_to_num(
                np.subtract(*loss.apply_link(np.array(means))), posinf=0, neginf=0
            )
        return float(difference * np.interp(abs(difference), priors.RECENTERING_RANGE, (0, 1)))

    def convert_effects(self, times: Array, effects: Array, is_centered: bool = True) -> Array:
        """Convert seasonal `effects` at `times` from the model scale to the scale of θ."""
        transform, (noise_bias, total_bias) = self.series.transform, self._biases
        if transform.power == 1:
            return effects + self._recentering * is_centered
        level = np.interp(times, self.times, self.moments[LEVEL])
        baseline = transform.invert(level, total_bias if is_centered else noise_bias)
        return (transform.invert(level + effects, noise_bias) - baseline) * self._calibration[1]

    def evaluate_seasonality(self, times: Array) -> Array:
        """Return the seasonal and calendar terms at `times`."""
        is_training = np.array_equal(times, self.times)
        return self.convert_effects(
            times, self.offsets if is_training else self.seasonality.evaluate(times)
        )

    def evaluate_one_sided_effects(
        self, times: Array, cutoffs: Array, on_model_scale: bool = True
    ) -> Array:
        """Return the seasonality at `times`, with patterns fitted to the data up to `cutoffs`.

        The calendar effects are held at their fitted values.
        """
        series, seasonality = self.series, self.seasonality
        calendar = seasonality.evaluate_calendar(times)
        values = (
            series.values
            - self.modes[0].compute_outlier_effects()
            - seasonality.evaluate_calendar(self.times)
        )
        if not on_model_scale:
            values, calendar = (
                series.transform.invert(values),
                self.convert_effects(times, calendar, False),
            )
        clock = seasonality.convert_to_clock
        history = Panel.from_series(clock(self.times), series.scales**-2, values, series.covariates)
        return calendar + evaluate_one_sided_patterns(
            history, seasonality.periods, clock(times), clock(cutoffs)
        )

    def compute_seasonal_variances(self, times: Array) -> Array:
        """Return the posterior variance of `evaluate_seasonality`."""
        return (
            self.seasonality.compute_variances(times)
            * np.interp(times, self.times, self.derivatives) ** 2
        )

    @cached_property
    def derivatives(self) -> Array:
        """Derivative of `trend` in the level."""
        transform = self.series.transform
        return self._calibration[1] * transform.compute_derivative(
            self.moments[LEVEL] + self._biases[1] * (transform.power == 0)
        )

    @cached_property
    def trend(self) -> Array:
        """Posterior mean of the loss's target, at the mean covariates and without seasonality."""
        series, loss = self.series, self.series.loss
        if not loss.is_robust:
            center, factor = self._calibration
            means = series.transform.invert(self.moments[LEVEL], self._biases[1])
            return factor * means + ((1 - factor) * center - self._recentering)
        scales = self.modes[0].data.scales
        errors = (self.residuals + self.modes[0].compute_outlier_effects()) / scales
        level = self.moments[LEVEL] + scales * np.quantile(errors, loss.quantile_level)
        return series.transform.invert(level, self._biases[1] - self._biases[0])

    def evaluate_fit(self, times: Array, covariates: Array) -> Array:
        """Return `trend` plus the seasonal and covariate terms, interpolated to `times`."""
        is_training = times is self.times or np.array_equal(times, self.times)
        fit = self.trend if is_training else np.interp(times, self.times, self.trend)
        if self.seasonality:
            fit = fit + self.evaluate_seasonality(times)
        return fit + self.evaluate_covariate_effects(covariates)

    def evaluate_covariate_effects(self, covariates: Array) -> Array | float:
        """Return the effect of the rows of `covariates`, relative to the mean covariates."""
        return (
            self.series.standardize_covariates(covariates) @ self.coef if covariates.size else 0.0
        )

    def compute_passband_powers(self) -> Array:
        """Return the local spectral density of the noise at the frequencies of the trend."""
        mode = self.modes[0]
        edf_per_row = mode.problem.grid.edf[mode.candidates[0]] / self.times.size
        power = NoiseSpectrum.from_draws(self.draws).compute_passband_power(edf_per_row, 2)
        return power * np.square(self.derivatives * mode.data.scales)

    def compute_optimism_factor(self) -> float:
        """Return the ratio of the squared error on new data to that on the training data."""
        # The residuals lack the posterior variance of the level, and a new error includes it.
        weights = self.modes[0].data.scales ** -2
        level_error = weights @ self.moments[LEVEL_ERROR] / (weights @ self.residuals**2 + 1e-300)
        return min(1 + 2 * level_error, MAX_OPTIMISM) * (
            1 + 2 * self.seasonality.edf / self.times.size
        )

    def get_moments(self, derivative: int) -> tuple[Array, Array]:
        """Return the posterior mean and variance of the trend or of its slope."""
        if derivative:
            means, variances = self.moments[SLOPE] * self.derivatives, self.moments[SLOPE_ERROR]
        else:
            means, variances = self.trend, self.moments[LEVEL_ERROR]
        return means, variances * self.derivatives**2
