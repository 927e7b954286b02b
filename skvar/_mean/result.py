"""The result of a mean filter, which adds forecasts and the posterior of a default fit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import ndtri

from .._base.forecast_result import ForecastResult
from .._solvers.prediction import compute_linear_predictor
from .._structural.adjustment import apply_clipped_link
from .._structural.forecast_selection import MeanForecaster, build_forecaster
from .._structural.priors import BAND_INFLATION_ROWS, MAX_RUN_LENGTH, RECENT_EXPONENT
from .._structural.structure import PanelModels
from .._utils.arrays import Array
from .rate_limit import compute_max_rates


@dataclass(frozen=True)
class MeanResult(ForecastResult):
    """Forecasts are in the units of y, with shape (n_times,). They are for the first series."""

    structure: PanelModels  # type: ignore[misc]  # It is never None, despite the inherited default.

    @cached_property
    def forecaster(self) -> MeanForecaster | None:
        """The forecast distribution, or None if the series is too short to have one."""
        model = self.structure.models[0]
        if model.decomposition is None:
            return None
        return build_forecaster(model.decomposition, self.model.order > 1, model.zero)

    def _get_forecaster(self, method: str) -> MeanForecaster:
        if self.forecaster is None:
            raise ValueError(
                f"{method} requires at least 3 distinct times to estimate the noise; got only "
                f"{self.data.panel.grid.size} distinct times."
            )
        return self.forecaster

    def _check_residual_df(self, method: str) -> None:
        """Raise ValueError if a line and the covariates interpolate any values."""
        panel, line_size = self.data.panel, min(self.model.order, 2)
        covariate_count = panel.covariates.shape[1]
        if self.forecaster is None or panel.times.size > line_size + covariate_count:
            return
        columns = self.forecaster.model.series.standardize_covariates(panel.covariates)
        design = np.hstack([np.vander(panel.times, line_size), columns])
        if np.linalg.matrix_rank(design) == panel.times.size:
            raise ValueError(
                f"{method} requires a residual degree of freedom to estimate the noise; got only "
                f"{panel.times.size} observations for the trend and {covariate_count} covariate(s)."
            )

    def _restore_units(self, values: Array) -> Array:
        """Convert the forecaster's standardized `values` to the units of y."""
        model, loss = self.structure.models[0], self.model.loss
        if loss.has_identity_link:
            if model.zero is None:
                return model.level + model.scale * values
            return model.scale * np.maximum(values - model.zero, 0.0)  # A zero is then exact.
        return values * np.exp(model.level)

    def _compute_point_forecast(
        self, forecaster: MeanForecaster, times: Array, covariates: Array
    ) -> Array:
        """Return `compute_forecast` in standardized units."""
        if (loss := self.model.loss).is_robust:
            return forecaster.compute_quantiles(times, covariates, np.array(loss.quantile_level))
        return forecaster.compute_means(times, covariates)

    def compute_forecast(self, times: Array, covariates: Array) -> Array:
        """Return the mean of the next observations, or their quantile under a robust loss."""
        if self.forecaster is None:
            predictor = self.evaluate_curve(times, covariates)
            return self.model.loss.apply_inverse_link(predictor)[0]
        return self._restore_units(self._compute_point_forecast(self.forecaster, times, covariates))

    def compute_forecast_band(self, times: Array, covariates: Array, level: float) -> Array:
        """Return the limits of a prediction interval, shape (2, n_times)."""
        self._check_residual_df("forecast_band")
        probabilities = np.array([[1 - level], [1 + level]]) / 2
        limits = self._get_forecaster("forecast_band").compute_quantiles(
            times, covariates, probabilities
        )
        if unit := self._count_unit:  # The band includes a count that its limit nearly reaches.
            nearest = np.round(limits / unit) * unit
            limits = np.array([np.minimum(limits, nearest)[0], np.maximum(limits, nearest)[1]])
        return self._restore_units(limits)

    def simulate_paths(
        self, times: Array, covariates: Array, path_count: int, generator: np.random.Generator
    ) -> Array:
        """Draw the next observations, shape (n_times, n_paths)."""
        self._check_residual_df("simulate_paths")
        paths = self._get_forecaster("simulate_paths").simulate_paths(
            times, covariates, path_count, generator
        )
        unit = self._count_unit
        return self._restore_units(np.round(paths / unit) * unit if unit else paths).T

    @property
    def _count_unit(self) -> float | None:
        """The spacing of the possible values, if y holds counts or counts per unit of weight."""
        panel = self.data.panel
        for weights in (np.ones(1), panel.weights) if self.model.loss.is_count_likelihood else ():
            counts = panel.targets * weights
            if np.allclose(counts, np.round(counts), rtol=1e-9, atol=1e-6):
                return 1 / float(np.median(weights[-int(weights.size**RECENT_EXPONENT) :]))
        return None

    def compute_past_forecasts(self, lead: int) -> Array:
        """Return the forecast for each row from `lead` steps before it, or NaN if there is none."""
        times, covariates = self.data.row_times, self.data.row_covariates
        forecaster = self._get_forecaster("realtime_trend(lead=)")
        forecasts = forecaster.compute_past_forecasts(times, covariates, lead)
        if self.model.loss.is_robust:
            future = self.data.panel.times[-1:] + lead, covariates[-1:]
            quantile = forecaster.compute_quantiles(
                *future, np.array(self.model.loss.quantile_level)
            )
            forecasts += quantile - forecaster.compute_means(*future)
        return self._restore_units(forecasts)

    def _has_forecast(self) -> bool:
        return len(self.data.panel) == 1 and self.forecaster is not None

    def _forecast_linear_predictor(self, series: int, times: Array, covariates: Array) -> Array:
        return apply_clipped_link(self.model.loss, self.compute_forecast(times, covariates))

    def compute_confidence_band(
        self, times: Array, covariates: Array, level: float
    ) -> tuple[Array, Array]:
        """Compute the band of the fit, and after the last observation that of the forecast."""
        lower, upper = super().compute_confidence_band(times, covariates, level)
        self._limit_rates(times, covariates, upper, level)
        for _, rows in self._find_future_rows(times):
            forecaster, future = (
                self._get_forecaster("confidence_band"),
                (times[rows], covariates[rows]),
            )
            margins = forecaster.compute_mean_margins(*future, ndtri((1 + level) / 2))
            limits = self._compute_point_forecast(forecaster, *future) + margins
            limits = apply_clipped_link(self.model.loss, self._restore_units(limits))
            lower[0, rows], upper[0, rows] = self.apply_lower_bound(limits)
        return lower, upper

    def compute_trend_band(self, times: Array, level: float) -> tuple[Array, Array]:
        """Compute the pointwise limits for θ."""
        lower, upper = super().compute_trend_band(times, level)
        if not self.data.row_covariates.size:  # With covariates, the trend is not a rate.
            self._limit_rates(times, None, upper, level)
        return lower, upper

    def _limit_rates(
        self, times: Array, covariates: Array | None, upper: Array, level: float
    ) -> None:
        """Under the Poisson loss, bound `upper` in place."""
        loss, panel, offset = self.model.loss, self.data.panel, self.data.levels[0]
        if loss.is_count_likelihood and not loss.is_proportion_likelihood:
            theta = (
                self.evaluate_trend(times)
                if covariates is None
                else self.evaluate_linear_predictor(times, covariates)
            )
            with np.errstate(over="ignore"):
                rates = np.exp(theta[0] - offset)
            fitted_rates = np.exp(compute_linear_predictor(panel, self.solution))
            limits = compute_max_rates(panel, fitted_rates, times, rates, level)
            upper[0] = np.fmin(upper[0], np.log(limits) + offset)

    def _compute_variances(
        self, times: Array, covariates: Array | None, derivative: int = 0
    ) -> Array:
        """For a default fit, combine the variances with the posterior mean squared error.

        Those of θ then have a leading axis for the lower and the upper limit.
        """
        variances = super()._compute_variances(times, covariates, derivative)
        model = self.structure.models[0] if self.is_default_fit else None
        if model is None or model.decomposition is None:
            return variances
        panel, scale = self.data.panel, self.data.scales[0]
        grid, unit = model.decomposition.times, model.scale / scale
        if derivative:
            estimates = self.evaluate_slope(grid)[0] / scale
        else:
            center = np.average(panel.covariates, axis=0, weights=panel.weights)
            estimates = self.solution.levels + center @ self.solution.coef
            estimates += (self.data.levels[0] - model.level) / scale
        means, errors = model.decomposition.get_moments(derivative)
        biases, errors = unit * means - estimates, unit**2 * errors
        totals = errors + biases**2
        # An error that lasts no longer than a run of outliers is a transient, not trend.
        totals = np.minimum(totals, median_filter(totals, 2 * MAX_RUN_LENGTH + 1, mode="nearest"))
        if derivative:
            return (variances + np.interp(times, grid, totals)) / 2
        # A bias widens only the side on which the posterior mean lies.
        sides = np.where([biases < 0, biases > 0], totals, np.minimum(errors, totals))
        sides = np.array([[np.interp(times, grid, side)] for side in sides])
        return np.maximum(variances, sides) * (1 + BAND_INFLATION_ROWS / grid.size)
