"""The mean that is subtracted before the variance is fitted: zero, a constant or a trend."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, stdtr

from .._base.parameters import TuningOptions, build_model
from .._data.observations import Observations
from .._losses import SquaredLoss
from .._mean import TrendFilterMean
from .._mean.engine import fit_mean
from .._mean.result import MeanResult
from .._solvers.problem import Panel
from .._structural import priors
from .._structural.components import ModelOptions
from .._structural.estimation import MIN_ROWS
from .._structural.outliers import clip_spikes, compute_spikes, compute_threshold
from .._utils.arrays import Array, Segments
from .criterion import compute_autocorrelation
from .dispersion import average_neighbors
from .pooling import merge_duplicates
from .screening import (
    MIN_EXPLAINED_FRACTION,
    SIGNIFICANCE_LEVEL,
    TINY,
    group_equal_arrays,
    screen_seasonality,
    screen_trend,
)


@dataclass(frozen=True)
class SeriesMean:
    """The mean of one series in the units of y: a constant, or else the fit of a mean filter."""

    constant: float = 0.0
    standard_error: float = 0.0
    trend: MeanResult | None = None

    def __bool__(self) -> bool:
        return self.trend is not None or bool(self.constant)

    def evaluate(self, times: Array) -> Array:
        """Return the mean at `times`. After the last observation it is the forecast."""
        if self.trend is None:
            return np.full(times.size, self.constant)
        return self.trend.evaluate_linear_predictor(times, np.empty((times.size, 0)))[0]

    def compute_standard_errors(self, times: Array) -> Array:
        """Return the standard error of `evaluate`."""
        if self.trend is None:
            return np.full(times.size, self.standard_error)
        covariates = np.empty((times.size, 0))
        lower, upper = self.trend.compute_confidence_band(times, covariates, 2 * ndtr(1) - 1)
        return (upper - lower)[0] / 2


type LogScaleFit = Callable[[Observations, Array], Array]
"""Maps one series and the mean at each observation to the log scale of the residuals."""


def estimate_means(
    data: Observations, options: ModelOptions, fit_log_scales: LogScaleFit
) -> list[SeriesMean]:
    """Estimate the mean of each series of raw values, weighting them by their inverse variance."""
    panels = [data.panel.get_series(index) for index in range(len(data.panel))]
    if data.panel.has_ties or data.panel.covariates.size:
        panels = [merge_duplicates(_drop_covariates(panel))[0] for panel in panels]
    means = [SeriesMean()] * len(panels)
    for group in group_equal_arrays(np.append(panel.times, panel.weights) for panel in panels):
        if (panel := panels[group[0]]).grid.size < MIN_ROWS:
            continue
        targets = np.array([panels[index].targets for index in group])
        constants, centers, scores = _estimate_constants(panel, targets)
        may_vary = screen_trend(scores) | screen_seasonality(panel.grid, scores, options)
        for row, index in enumerate(group):
            means[index] = constants[row]
            if may_vary[row]:
                single = data.select_series(np.array([index]))
                single = single._replace(row_times=single.row_times.reshape(-1))
                if trend := _estimate_trend(single, centers[row], options, fit_log_scales):
                    means[index] = SeriesMean(trend=trend)
    return means


def _drop_covariates(panel: Panel) -> Panel:
    return replace(panel, covariates=np.empty((panel.times.size, 0)))


def _estimate_trend(
    raw_data: Observations, center: float, options: ModelOptions, fit_log_scales: LogScaleFit
) -> MeanResult | None:
    """Fit the mean of one series. Return None if it may be the constant `center`."""
    panel = _drop_covariates(raw_data.panel)
    data = raw_data._replace(row_covariates=np.empty((raw_data.n_rows, 0)))
    pilot = SeriesMean(trend=_fit_trend(data._replace(panel=panel), options))
    log_scales = fit_log_scales(raw_data, pilot.evaluate(panel.times))
    weights = panel.weights * np.exp(2 * (np.median(log_scales) - log_scales))
    trend = _fit_trend(data._replace(panel=replace(panel, weights=weights)), options)
    # Autocorrelated noise passes the screen too, and the band allows for it.
    lower, upper = trend.compute_confidence_band(
        panel.grid, np.empty((panel.grid.size, 0)), 1 - SIGNIFICANCE_LEVEL
    )
    is_constant = not trend.seasonal_models and lower.max() <= center <= upper.min()
    return None if is_constant else trend


def _clip_rows(values: Array) -> Array:
    """Clip the spikes of each row in place. One running median finds the rows that have any."""
    padded = np.pad(
        values, ((0, 0), (priors.MAX_RUN_LENGTH, priors.MAX_RUN_LENGTH)), mode="reflect"
    )
    spikes = compute_spikes(padded.ravel()).reshape(padded.shape)
    sizes = np.abs(spikes[:, priors.MAX_RUN_LENGTH : -priors.MAX_RUN_LENGTH])
    for index, max_size in enumerate(sizes.max(axis=1).tolist()):
        if max_size > compute_threshold(sizes[index]):
            values[index] = clip_spikes(values[index], 1.0)
    return values


def _estimate_constants(panel: Panel, targets: Array) -> tuple[list[SeriesMean], Array, Array]:
    """Estimate constant means by weighted least squares, with leave-one-out local variances.

    Each row of `targets` is a series with the times and weights of `panel`. Returns each constant
    if it differs from zero and otherwise zero, the estimates themselves, and the standardized
    residuals at each distinct time.
    """
    units = np.abs(targets).max(axis=1) + TINY
    values = _clip_rows(targets / units[:, None])
    is_exact, firsts = np.ptp(values, axis=1) == 0, values[:, 0]
    weights = panel.weights / panel.weights.mean()
    deviations = np.abs(values - (values @ weights / weights.size)[:, None])
    deviations[is_exact] = 1.0
    deviations, weights = panel.pool_ties(deviations, weights)
    floors = MIN_EXPLAINED_FRACTION * np.mean(deviations**2, axis=1, keepdims=True)
    scales = np.sqrt(average_neighbors(panel, deviations, weights) ** 2 + floors)
    values, precisions = panel.pool_ties(values, panel.weights)[0], weights / scales**2
    precisions /= precisions.sum(axis=1, keepdims=True)
    centers = np.where(is_exact, firsts, np.vecdot(values, precisions))
    residuals, count = (values - centers[:, None]) * ~is_exact[:, None], weights.size
    scores = residuals / scales

    # The sandwich variance, with the effective sample size of AR(1) noise.
    series = Segments.from_sizes(np.full(len(targets), count))
    rho = np.maximum(compute_autocorrelation(scores.ravel(), series), 0.0)
    variances = np.square(precisions * residuals).sum(axis=1)
    errors = np.sqrt(variances * count / (count - 1) * (1 + rho) / (1 - rho))
    p_values = 2 * stdtr(count - 1, -np.abs(centers) / np.maximum(errors, np.finfo(float).eps))
    is_material = centers**2 > MIN_EXPLAINED_FRACTION * np.vecdot(values**2, precisions)
    is_nonzero = is_exact | is_material & (p_values < SIGNIFICANCE_LEVEL)
    moments = np.where(is_nonzero, [units * centers, units * errors], 0.0)
    return [SeriesMean(*pair) for pair in moments.T.tolist()], units * centers, scores


def _fit_trend(data: Observations, options: ModelOptions) -> MeanResult:
    """Run the default mean filter, with seasons unless the variance has them turned off."""
    is_seasonal = bool(options.periods.detect or options.periods.given)
    estimator = TrendFilterMean(seasonal=is_seasonal, nonnegative=False)
    return fit_mean(estimator, data, build_model(estimator, SquaredLoss()), TuningOptions(None))
