"""The result of a variance filter, whose bands allow for the tails and the clustering of y."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import uniform_filter1d

from .._base.forecast_result import ForecastResult
from .._solvers.linearization import linearize_loss
from .._structural.noise import NoiseSpectrum
from .._structural.outliers import compute_threshold
from .._utils.arrays import Array
from .dispersion import estimate_local_scales, remove_offsets
from .forecaster import VarianceForecaster
from .mean import SeriesMean
from .pooling import merge_duplicates
from .structure import SquaredSeries


@dataclass(frozen=True)
class VarianceResult(ForecastResult):
    """A fit to standardized squares."""

    series: Sequence[SquaredSeries] = ()
    means: Sequence[SeriesMean] = ()

    @cached_property
    def forecaster(self) -> VarianceForecaster:
        """The forecast distribution of the first series."""
        return self._build_forecaster(0)

    def _build_forecaster(self, series: int) -> VarianceForecaster:
        return VarianceForecaster(self.series[series], self.coef, self.means[series])

    def _forecast_linear_predictor(self, series: int, times: Array, covariates: Array) -> Array:
        forecaster = self._build_forecaster(series) if series else self.forecaster
        return forecaster.forecast_log_scales(times, covariates)

    def _compute_variances(
        self, times: Array, covariates: Array | None, derivative: int = 0
    ) -> Array:
        """Raise the variances of a default fit to the mean squared error of its prediction.

        The criterion is conservative, so the knots can miss features that the model has. After the
        last observation the posterior is centered on the curve, so the squared distance of the
        forecast from the curve is added. `covariates` is None for the trend, which is not forecast.
        """
        variances = super()._compute_variances(times, covariates, derivative)
        if self.is_default_fit and self.model.penalty.has_knots and not derivative:
            variances *= self._variance_inflation
        if covariates is not None:
            for series, rows in self._find_future_rows(times):
                future = times[rows], covariates[rows]
                curve = self.evaluate_curve(*future)[series]
                forecast = self._forecast_linear_predictor(series, *future)
                variances[series, rows] += np.square(forecast - curve)
        return variances

    @cached_property
    def _variance_inflation(self) -> float:
        if (decomposition := self.series[0].model.decomposition) is None:
            return 1.0
        estimates = self.evaluate_trend(decomposition.times)[0]
        means, errors = decomposition.get_moments(0)
        # The model has another loss, so its level differs by a constant.
        errors += np.square(estimates - means - np.median(estimates - means))
        variances = self.posteriors[0].compute_variances(decomposition.times)
        return max(float(np.median(errors / variances)), 1.0)

    def estimate_noise(self, series: int, window: int) -> tuple[NoiseSpectrum | None, Array | None]:
        """Return the spectrum of the weighted working residuals, and its factor at each time.

        The structural model gives the spectrum. It has a robust loss, so white noise is added up
        to the variance of the working residuals of this fit's loss. Gross values are left out of
        that variance, and instead raise the factor within `window` rows, by their deviance.
        """
        loss, squared = self.model.loss, self.series[series]
        if (decomposition := squared.model.decomposition) is None:
            return None, None
        panel, indices = merge_duplicates(remove_offsets(self.data.panel.get_series(series)))
        is_nonzero = squared.signs[indices] != 0
        scales = np.multiply(*estimate_local_scales(panel, is_nonzero.mean(), power=0.5))
        sizes = np.sqrt(panel.targets) / scales * is_nonzero
        is_gross = sizes > (compute_threshold(sizes) or np.inf)

        typical = panel.take_observations(~is_gross)
        scales = np.multiply(*estimate_local_scales(typical, is_nonzero.mean()))
        ratio = np.average(typical.targets / scales**2, weights=typical.weights)
        log_scales = np.log(scales) + np.log(ratio) / 2
        working = linearize_loss(loss, typical, log_scales)
        residuals, weights = typical.pool_ties(working.targets - log_scales, working.weights)
        variance = np.mean(weights * (residuals - np.average(residuals, weights=weights)) ** 2)

        model_unit = np.mean(weights) / np.mean(decomposition.modes[0].data.scales ** -2)
        model_unit *= typical.grid.size / decomposition.times.size  # The model pools zeros.
        noise = NoiseSpectrum.from_draws(decomposition.draws)
        noise = raise_variance(noise, variance / model_unit)

        excess = loss.compute_value(
            np.interp(panel.times, typical.times, log_scales), panel.targets
        )
        excess -= loss.compute_value(loss.apply_link(panel.targets), panel.targets)
        excess = panel.pool_ties(np.where(is_gross, 2 * excess, 0.0), panel.weights)[0]
        return noise, model_unit * (1 + uniform_filter1d(excess, window).clip(0))


def raise_variance(noise: NoiseSpectrum, variance: float) -> NoiseSpectrum:
    """Add white noise to `noise` until it has at least this `variance`."""
    white = NoiseSpectrum.from_variance(max(variance - noise.compute_variance(), 0.0))
    padding = noise.components.shape[1] - white.components.shape[1]
    return NoiseSpectrum(
        np.vstack([noise.components, np.pad(white.components, ((0, 0), (0, padding)))])
    )
