"""Compiled loops of the forecaster. They write into arrays that the caller allocates."""

import numpy as np

from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel
from . import priors
from .kalman import (
    FILTERED_LEVEL,
    FILTERED_LEVEL_VARIANCE,
    FILTERED_NOISE,
    INNOVATION,
    OUTLIER,
    PRECISION,
    WHITE_VARIANCE,
    StateSpaceData,
    run_filter,
)

MEAN, VARIANCE, MEAN_VARIANCE, MEAN_SQUARE = range(4)
"""Rows of the `moments` of future rows: the mean, the variance of an observation about it, its own
variance as an estimate, and the mean square of the candidates' predicted changes."""


@compile_inplace_kernel
def average_predictions(
    data: StateSpaceData,
    candidates: tuple[Array, Array, Array],
    records: Array,
    moments: Array,
    innovations: Array,
    predictions: Array,
) -> None:
    """Add the weighted candidates to `moments`, the standardized `innovations` and `predictions`.

    `data` has a past row for each of `innovations`, then a future row for each column of `moments`.
    The means are relative to the last value. `predictions` starts as the past values, and ends as
    their one-step predictions.
    """
    (parameters, variances, weights), row_count = candidates, innovations.size
    for index in range(weights.size):
        variance, weight = variances[index], weights[index]
        run_filter(data, parameters[index], np.int64(0), data.values.size, records)
        for row in range(row_count):
            precision = records[row, PRECISION]
            regular_fraction = abs(1 - precision * data.interventions[OUTLIER, row]) + 1e-14
            scale = np.sqrt(precision / (variance * regular_fraction))
            innovations[row] += weight * scale * records[row, INNOVATION]
            predictions[row] -= weight * records[row, INNOVATION]
        for step in range(moments.shape[1]):
            row = row_count + step
            change = records[row, FILTERED_LEVEL] - data.values[row_count - 1]
            change += data.scales[row] * records[row, FILTERED_NOISE]
            moments[MEAN, step] += weight * change
            moments[MEAN_SQUARE, step] += weight * change * change
            total = 1 / records[row, PRECISION]
            # A slow autoregression is confounded with the level, and only their sum is known.
            signal = abs(total - parameters[index, WHITE_VARIANCE] * data.scales[row] ** 2)
            moments[VARIANCE, step] += weight * variance * total
            moments[MEAN_VARIANCE, step] += (
                weight * variance * min(records[row, FILTERED_LEVEL_VARIANCE], signal)
            )


@compile_inplace_kernel
def calibrate_moments(
    data: StateSpaceData, step_rate: float, recent: Array, outlier_cost: float, moments: Array
) -> float:
    """Complete the `moments` of `average_predictions`. Steps add `step_rate` per unit time.

    The variances are scaled to the `recent` innovations, each of which adds at most `outlier_cost`
    to the deviance. Returns the factor of that scaling, or 1 if it is less.
    """
    row_count, factor, elapsed = data.values.size - moments.shape[1], 0.0, 0.0
    for row in range(recent.size):
        factor += min(recent[row] ** 2, outlier_cost)
    factor = (factor + priors.FORECAST_PRIOR_ROWS) / (recent.size + priors.FORECAST_PRIOR_ROWS)
    for step in range(moments.shape[1]):
        elapsed += data.gaps[row_count + step]
        # The candidates disagree, and steps may recur at their past rate.
        extra = max(moments[MEAN_SQUARE, step] - moments[MEAN, step] ** 2, 0.0)
        extra += step_rate * elapsed
        moments[MEAN, step] += data.values[row_count - 1]
        moments[VARIANCE, step] = factor * moments[VARIANCE, step] + extra
        moments[MEAN_VARIANCE, step] = factor * moments[MEAN_VARIANCE, step] + extra
    return max(factor, 1.0)
