"""The columns of `to_frame` that are read from the structural model, one value per input row."""

import numpy as np

from .._losses import Loss
from .._structural.anomalies import compute_anomaly_scores
from .._structural.decomposition import Decomposition, Seasonality
from .._structural.kalman import LEVEL
from .._structural.periods import is_divisor
from .._utils.arrays import Array
from .result import MeanResult


def _evaluate_periods(seasonality: Seasonality, times: Array) -> dict[float, Array]:
    """Return each period's component on the model scale.

    A pattern includes the periods that divide its own. Each harmonic is assigned to the shortest
    period that has it.
    """
    clock_times = seasonality.convert_to_clock(times)
    components = {period: np.zeros(times.size) for period in seasonality.periods}
    for pattern in seasonality.patterns:
        orders, remaining = np.arange(1, pattern.coef.shape[1] + 1), pattern.coef
        for period in seasonality.periods:
            if period <= pattern.period and is_divisor(period, pattern.period):
                coef = remaining * (orders % round(pattern.period / period) == 0)
                components[period] += pattern._replace(coef=coef).evaluate(clock_times)
                remaining = remaining - coef
    return components


def split_seasonality(result: MeanResult) -> dict[str, Array]:
    """Split the seasonality into `seasonal_<period>` and `calendar`, on the scale of θ.

    Under a Box–Cox transformation the terms interact, so each is its increment to those before it.
    """
    times = result.data.row_times
    if not result.seasonal_models:
        return {"calendar": np.zeros(times.size)}
    _, model, decomposition = result.seasonal_models[0]
    seasonality = decomposition.seasonality
    terms = {
        f"seasonal_{period:g}": values
        for period, values in _evaluate_periods(seasonality, times).items()
    }
    terms["calendar"] = seasonality.evaluate_calendar(times)
    totals = [
        model.scale * decomposition.convert_effects(times, effects)
        for effects in np.cumsum(list(terms.values()), axis=0)
    ]
    return dict(zip(terms, np.diff(totals, axis=0, prepend=0), strict=True))


def remove_seasonality(loss: Loss, y: Array, seasonal: Array) -> Array:
    """Subtract `seasonal` from `y` on the link scale, and return the result in the units of y."""
    if loss.has_identity_link:
        return y - seasonal
    with np.errstate(divide="ignore", invalid="ignore"):
        theta = loss.apply_link(y)
    # A zero count, or a proportion of 0 or 1, has an infinite θ that no effect changes.
    return np.where(np.isfinite(theta), loss.apply_inverse_link(theta - seasonal), y)


def _score_excluded_values(
    model: Decomposition, times: Array, covariates: Array, targets: Array
) -> Array:
    """Return the anomaly scores of standardized `targets` that the model was not fitted to."""
    series, loss = model.series, model.series.loss
    deviations = np.interp(times, model.times, model.modes[0].compute_deletion_residuals()[1])
    predictions = np.interp(times, model.times, model.moments[LEVEL])
    predictions += model.seasonality.evaluate(times) + model.evaluate_covariate_effects(covariates)
    if loss.has_identity_link:
        return (series.transform.apply(targets) - predictions) / deviations
    # The deviance residual, on the scale of θ.
    deviances = 2 * np.maximum(loss.compute_value(predictions, targets), 0)
    signs = np.sign(targets - loss.apply_inverse_link(predictions))
    curvatures = loss.compute_expected_curvature(predictions, targets)
    return signs * np.sqrt(deviances / curvatures) / deviations


def compute_row_anomaly_scores(result: MeanResult, y: Array) -> Array:
    """Return the anomaly score of each row, or NaN if it has no observation."""
    data, model, scores = result.data, result.structure.models[0], np.full(y.size, np.nan)
    if (decomposition := model.decomposition) is None:
        return scores
    rows = data.get_row_indices(np.arange(data.panel.times.size))
    outlier_rows = result.structure.outlier_indices
    if not outlier_rows.size:  # The fit may keep values that the model excludes.
        rows, outlier_rows = rows[~model.is_outlier], rows[model.is_outlier]
    scores[rows] = compute_anomaly_scores(decomposition)
    if outlier_rows.size:
        values = y[outlier_rows]
        scores[outlier_rows] = _score_excluded_values(
            decomposition,
            data.row_times[outlier_rows],
            data.row_covariates[outlier_rows],
            (values - model.level) / model.scale
            if result.model.loss.has_identity_link
            else values * np.exp(-model.level),
        )
    copies, originals = result.structure.copies
    scores[copies] = scores[originals]
    return scores
