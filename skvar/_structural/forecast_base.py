"""What all forecasters share: the future rows, their effects, simulation and backtests."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from .._utils.arrays import Array
from .decomposition import Decomposition
from .forecast_effects import CovariateFit, compute_regression_variances, fit_covariates
from .forecast_posterior import ForecastPosterior

MAX_FILLED_STEPS = 10_000
"""The filter advances step by step for this long, even where no forecast is requested."""


class Horizon(NamedTuple):
    """Future rows, one step apart, that include the requested times."""

    times: Array
    gaps: Array
    rows: Array
    """Index of each requested time."""
    effects: Array
    """Seasonal and covariate effects at the requested times, on the model scale."""


@dataclass(frozen=True)
class Forecaster(ABC):
    """Forecasts of one series, in standardized units of y. Times follow the last observation."""

    model: Decomposition
    has_slope: bool
    zero: float | None
    """The lower limit of the values under an identity link, if there is one."""

    @cached_property
    @abstractmethod
    def posterior(self) -> ForecastPosterior:
        """A sample of the posterior over the forecast models."""

    @abstractmethod
    def compute_means(self, times: Array, covariates: Array) -> Array:
        """Return the expected observation at each of `times`."""

    @abstractmethod
    def compute_quantiles(self, times: Array, covariates: Array, probabilities: Array) -> Array:
        """Return quantiles of the observations. `probabilities` broadcasts against `times`."""

    @abstractmethod
    def compute_mean_margins(self, times: Array, covariates: Array, critical_value: float) -> Array:
        """Return the limits of a band for the mean less the forecast, shape (2, n_times)."""

    @abstractmethod
    def _compute_scales(self, horizon: Horizon) -> Array:
        """Return the noise scale of each future row."""

    @abstractmethod
    def _forecast_from_origins(
        self, past_effects: Array, effects: Array, origins: Array, spans: Array, covariates: Array
    ) -> Array:
        """Forecast rows with these `effects`, which lie `spans` steps after the rows `origins`."""

    @cached_property
    def _covariate_fit(self) -> CovariateFit:
        return fit_covariates(self.model)

    @cached_property
    def _effects(self) -> Array:
        return self.model.offsets + self._covariate_fit.effects

    def _evaluate_covariate_effects(self, covariates: Array) -> Array | float:
        if not covariates.size:
            return 0.0
        return self.model.series.standardize_covariates(covariates) @ self._covariate_fit.coef

    def _build_horizon(self, times: Array, covariates: Array) -> Horizon:
        last = self.model.times[-1]
        steps = last + np.arange(1, min(times.max() - last - 0.5, MAX_FILLED_STEPS))
        filled = np.concatenate(([last], steps, times))
        filled.sort()
        gaps = filled[1:] - filled[:-1]
        is_distinct = gaps > 0
        effects = self.model.seasonality.evaluate(times) + self._evaluate_covariate_effects(
            covariates
        )
        filled = filled[1:][is_distinct]
        return Horizon(filled, gaps[is_distinct], filled.searchsorted(times), effects)

    def _compute_effect_variances(
        self,
        times: Array,
        covariates: Array,
        horizon: Horizon,
        pattern_factors: Array | float = 1.0,
    ) -> Array:
        """Return the variance that estimated effects add at `times`, on the model scale."""
        # The pattern's error counts twice: where it is forecast, and in the level that it left.
        variances = 2 * pattern_factors * self.model.seasonality.compute_variances(times)
        return variances + compute_regression_variances(
            self.model, self._covariate_fit, times, covariates, horizon.gaps, horizon.rows
        )

    def simulate_paths(
        self, times: Array, covariates: Array, path_count: int, generator: np.random.Generator
    ) -> Array:
        """Draw observations, shape (n_paths, n_times), with the marginals of `compute_quantiles`.

        Their dependence is the Gaussian copula of the forecast errors.
        """
        horizon = self._build_horizon(times, covariates)
        scales = self._compute_scales(horizon)
        scores = self.posterior.simulate_scores(horizon.gaps, scales, path_count, generator)
        return self.compute_quantiles(times, covariates, ndtr(scores[:, horizon.rows]))

    def compute_past_forecasts(self, times: Array, covariates: Array, lead: int) -> Array:
        """Forecast each of `times` from the rows up to `lead` steps before it, or give NaN."""
        model, row_count = self.model, self.model.times.size
        origins = model.times.searchsorted(times - lead, side="right") - 1
        cutoffs = np.append(model.times, times - lead)
        past_effects, effects = np.split(
            model.evaluate_one_sided_effects(np.append(model.times, times), cutoffs), [row_count]
        )
        past_effects += self._covariate_fit.effects
        effects += self._evaluate_covariate_effects(covariates)
        spans = np.abs(times - model.times[origins])
        forecasts = self._forecast_from_origins(past_effects, effects, origins, spans, covariates)
        return np.where(origins < 0, np.nan, forecasts)
