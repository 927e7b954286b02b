"""The covariate effects of a forecast, and the variance that estimated coefficients add to it."""

from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from .adjustment import apply_clipped_link
from .decomposition import Decomposition
from .forecast_posterior import compute_filter_records, extend_data
from .kalman import FILTERED_LEVEL, LEVEL
from .regression import compute_gram
from .ties import regress_within_times
from .working_series import MAX_NEWTON_STEP

TIE_IRLS_ITERATIONS = 6


class CovariateFit(NamedTuple):
    """The coefficients of the standardized covariates, and their effects on the model scale."""

    coef: Array
    effects: Array
    """Effect on the pooled value at each distinct time."""
    within_information: Array
    """Fisher information of `coef` from the contrasts within tied times."""


def _compute_information(model: Decomposition, columns: Array) -> Array:
    """Return the Fisher information of the coefficients of `columns` in the pooled series."""
    mode = model.modes[0]
    variance = mode.variances[0]
    information = compute_gram(mode.data, mode.parameters, np.ascontiguousarray(columns)) / variance
    # For collinear regressors, the range of the series bounds the standard deviation of an effect.
    information.flat[:: len(information) + 1] += 1 / (
        np.ptp(model.series.responses) ** 2 + variance
    )
    return information


def fit_covariates(model: Decomposition) -> CovariateFit:
    """Combine the coefficients of the pooled series with the contrasts within tied times."""
    series, panel, loss = model.series, model.series.panel, model.series.loss
    if not (panel.has_ties and panel.covariates.size):
        coef = model.coef
        return CovariateFit(coef, series.covariates @ coef, np.zeros((coef.size, coef.size)))
    columns = series.standardize_covariates(panel.covariates)
    between = _compute_information(model, series.covariates)
    baseline = model.moments[LEVEL] + model.offsets
    for _ in range(TIE_IRLS_ITERATIONS):
        within = regress_within_times(series, columns)
        scores = within.scores - within.information @ model.coef
        coef = model.coef + np.linalg.lstsq(between + within.information, scores)[0]
        if series.expansion_point is None:
            return CovariateFit(coef, series.covariates @ coef, within.information)
        theta = panel.expand_to_observations(baseline) + columns @ coef
        intercept = np.average(series.responses - theta, weights=series.weights)
        theta += intercept
        steps = (theta - series.expansion_point).clip(-MAX_NEWTON_STEP, MAX_NEWTON_STEP)
        series = series.linearize_at(series.expansion_point + steps)
    # Tied values are pooled on the scale of y, not on that of the link.
    means = panel.pool_ties(loss.apply_inverse_link(theta), panel.weights)[0]
    effects = apply_clipped_link(loss, means) - baseline - intercept
    return CovariateFit(coef, effects, within.information)


def compute_regression_variances(
    model: Decomposition,
    fit: CovariateFit,
    times: Array,
    covariates: Array,
    gaps: Array,
    rows: Array,
) -> Array | float:
    """Return dᵀ Cov(β) d at `times`, on the model scale; they are the `rows` of the future `gaps`.

    d is each regressor less the trend that the filter extrapolates from it, because an error of β
    also enters the level (Durbin and Koopman 2012, section 6.2).
    """
    series, calendar, mode = model.series, model.seasonality.calendar, model.modes[0]
    blocks, within = [], np.empty((0, 0))
    if covariates.size:
        columns = np.vstack([series.covariates, series.standardize_covariates(covariates)])
        is_varying = np.ptp(series.panel.covariates, axis=0) > 0
        blocks.append(columns[:, is_varying])
        within = fit.within_information[np.ix_(is_varying, is_varying)]
    if calendar:
        blocks.append(calendar.build_columns(np.concatenate((model.times, times))))
    if not blocks:
        return 0.0
    past, distances = np.split(np.hstack(blocks), [model.times.size])
    data = extend_data(mode.data, gaps, np.ones(gaps.size))
    for column, distance in zip(past.T, distances.T, strict=True):
        data.values[: column.size] = column
        records = compute_filter_records(data, mode.parameters)
        distance -= records[column.size + rows, FILTERED_LEVEL]
    information = _compute_information(model, past)
    information[: len(within), : len(within)] += within
    return np.abs(np.vecdot(distances, np.linalg.solve(information, distances.T).T))
