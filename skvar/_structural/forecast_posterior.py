"""The posterior over forecast models, and the moments that it predicts.

The decomposition separates trend from noise by convention, and so excludes a random walk. A
forecast needs one. The same filter therefore runs over a wider grid, on the adjusted series and on
its transformations, with the outliers and steps that the decomposition found.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from .._utils.arrays import Array
from . import priors
from .boxcox import BoxCox
from .decomposition import Decomposition
from .forecast_grid import build_forecast_grid
from .forecast_kernels import (
    MEAN,
    MEAN_VARIANCE,
    VARIANCE,
    average_predictions,
    calibrate_moments,
)
from .interventions import MIN_SCALE
from .kalman import (
    AR1,
    AR2,
    DAMPING,
    FILTERED_STATE,
    GAIN,
    OUTLIER,
    PRECISION,
    RECORD_SIZE,
    STEP,
    StateSpaceData,
    run_filter,
)
from .kalman_batch import compute_likelihoods
from .working_series import MAX_SCALE_RATIO

MAX_HISTORY = 4000
"""Number of last rows from which the candidates' likelihoods are computed."""
DRAW_COUNT, SHORTLIST_SIZE = 32, 64


class ForecastSeries(NamedTuple):
    """The adjusted series on one scale."""

    transform: BoxCox
    data: StateSpaceData
    deviance: float
    """Minus twice the log Jacobian of the last `MAX_HISTORY` rows."""


class ForecastCandidates(NamedTuple):
    """Forecast models, one per row, with their σ² and their weights."""

    parameters: Array
    variances: Array
    weights: Array


class ForecastMoments(NamedTuple):
    """Predictions for future rows, on the scale of the posterior."""

    means: Array
    variances: Array
    """Variance of an observation about the mean."""
    mean_variances: Array
    """Variance of the mean as an estimate."""
    innovations: Array
    """Standardized innovations of the past rows, including the outliers."""
    predictions: Array
    """One-step predictions of the past rows."""


def extend_data(
    data: StateSpaceData, gaps: Array, scales: Array, value: float = np.nan
) -> StateSpaceData:
    """Append future rows that hold `value`. The filter predicts a NaN, and observes any other."""
    return StateSpaceData(
        np.concatenate((data.gaps, gaps)),
        np.concatenate((data.values, np.full(gaps.size, value))),
        np.concatenate((data.scales, scales)),
        np.concatenate((data.is_counted, np.zeros(gaps.size, bool))),
        np.concatenate((data.interventions, np.zeros((len(data.interventions), gaps.size))), 1),
    )


def compute_filter_records(data: StateSpaceData, parameters: Array) -> Array:
    """Return the records of the Kalman filter over all rows."""
    records = np.empty((data.values.size, RECORD_SIZE))
    run_filter(data, parameters, 0, data.values.size, records)
    return records


def compute_upper_median(values: Array) -> float:
    """Return the upper of the middle `values`, in a tenth of the time of `np.median`."""
    ordered = values.copy()
    ordered.partition(values.size // 2)
    return float(ordered[values.size // 2])


def clip_scales(scales: Array) -> Array:
    """Limit relative noise `scales` to the range in which the filter is accurate."""
    return np.minimum(np.maximum(scales, 1 / MAX_SCALE_RATIO), MAX_SCALE_RATIO)


def count_recent_rows(row_count: int) -> int:
    """Return how many of the last rows describe the present noise."""
    return math.ceil(row_count**priors.RECENT_EXPONENT)


@dataclass(frozen=True)
class ForecastPosterior:
    """A sample of the forecast models of the adjusted series, on one scale."""

    transform: BoxCox
    data: StateSpaceData
    candidates: ForecastCandidates
    outlier_cost: float
    """The squared standardized innovation beyond which an intervention is more probable."""

    @property
    def variance(self) -> float:
        """Posterior mean of σ²."""
        return float(self.candidates.weights @ self.candidates.variances)

    def _sum_squared_steps(self, predictions: Array, recent: Array) -> float:
        """Return the sum of the squared steps, each bounded unless its size recurs.

        The bound falls with the `recent` innovations, so that a discontinued series stays at zero.
        """
        (rows,) = self.data.interventions[STEP].nonzero()
        if not rows.size:
            return 0.0
        errors = (self.data.values[rows] - predictions[rows]) * self.data.is_counted[rows]
        squares = sorted((errors * errors).tolist(), reverse=True)
        ratio = min(compute_upper_median(np.abs(recent)) / ndtri(0.75), 1.0) if recent.size else 1.0
        bound = max(
            [self.variance * self.outlier_cost * ratio**2, *squares[priors.MAX_UNIQUE_EVENTS :]]
        )
        return float(sum(min(square, bound) for square in squares))

    def predict_moments(self, gaps: Array, scales: Array, diffuse_count: int) -> ForecastMoments:
        """Predict future rows that are `gaps` apart and have the noise levels `scales`."""
        data, row_count = extend_data(self.data, gaps, scales), self.data.values.size
        moments, innovations = np.zeros((4, gaps.size)), np.zeros(row_count)
        records = np.empty((data.values.size, RECORD_SIZE))
        predictions, candidates = self.data.values.copy(), tuple(self.candidates)
        average_predictions(data, candidates, records, moments, innovations, predictions)
        rows = diffuse_count + self.data.is_counted[diffuse_count:].nonzero()[0]
        innovations, is_regular = innovations[rows], self.data.interventions[OUTLIER, rows] == 0
        # The forecast does not correct their mean, so its quantiles must not either.
        center = innovations.dot(is_regular) / max(np.count_nonzero(is_regular), 1)
        recent = innovations[-count_recent_rows(row_count) :]
        step_rate = self._sum_squared_steps(predictions, recent) / row_count
        factor = calibrate_moments(data, step_rate, recent, self.outlier_cost, moments)
        return ForecastMoments(
            moments[MEAN],
            moments[VARIANCE],
            moments[MEAN_VARIANCE],
            (innovations - center) / factor**0.5,
            predictions,
        )

    def simulate_scores(
        self, gaps: Array, scales: Array, path_count: int, generator: np.random.Generator
    ) -> Array:
        """Draw standard normals correlated like the forecast errors, shape (n_paths, n_rows)."""
        row_count, paths = self.data.values.size, []
        counts = generator.multinomial(path_count, self.candidates.weights)
        # The gains of the filter do not depend on the values that it observes.
        futures = [extend_data(self.data, gaps, scales, value) for value in (0.0, np.nan)]
        for parameters, count in zip(self.candidates.parameters, counts, strict=True):
            observed, unobserved = (
                compute_filter_records(data, parameters)[row_count:] for data in futures
            )
            errors = generator.standard_normal((gaps.size, count)) / np.sqrt(
                observed[:, [PRECISION]]
            )
            state = np.zeros((4, count))
            for row, gap in enumerate(gaps):
                state = _build_transition(parameters, gap) @ state
                prediction = state[0] + scales[row] * state[2]
                state += np.outer(observed[row, GAIN], errors[row])
                errors[row] += prediction
            paths.append(errors.T * np.sqrt(unobserved[:, PRECISION]))
        return generator.permutation(np.vstack(paths))

    def predict_from_origins(self, data: StateSpaceData, origins: Array, spans: Array) -> Array:
        """Predict `spans` steps ahead from each of the rows `origins` of `data`."""
        lags, lag_indices = np.unique(np.ceil(spans).astype(int), return_inverse=True)
        means = np.zeros(spans.size)
        for parameters, _, weight in zip(*self.candidates, strict=True):
            transition = _build_transition(parameters, 1.0)
            powers = np.array([np.linalg.matrix_power(transition, lag) for lag in lags])[
                lag_indices
            ]
            loadings = powers[:, 0] + data.scales[origins, None] * powers[:, 2]
            loadings[:, 1] *= spans / np.maximum(lags[lag_indices], 1)
            means += weight * np.vecdot(
                loadings, compute_filter_records(data, parameters)[origins, FILTERED_STATE]
            )
        return means


def _build_transition(parameters: Array, gap: float) -> Array:
    decay = 1 / (1 + parameters[DAMPING] * gap)
    return np.array(
        [[1, gap * decay, 0, 0], [0, decay, 0, 0], [0, 0, *parameters[[AR1, AR2]]], [0, 0, 1, 0]]
    )


def _truncate_history(data: StateSpaceData) -> StateSpaceData:
    if data.values.size > MAX_HISTORY:
        data = StateSpaceData(*(part[..., -MAX_HISTORY:].copy() for part in data))
        data.gaps[0] = 0.0
    return data


def sample_posterior(
    model: Decomposition,
    series: list[ForecastSeries],
    noise: Array | None,
    has_slope: bool,
) -> ForecastPosterior:
    """Take a systematic sample of the forecast models of the most probable of `series`.

    `noise` is the parameter vector of the autoregressive noise that the models may have. The
    determinant of the likelihood covers the noise-free rows too, so σ² must count them.
    """
    mode, noise_free_count = model.modes[0], model.series.noise_free_count
    recent = [_truncate_history(each.data) for each in series]
    grid, costs = build_forecast_grid(noise, recent[0].gaps.sum() + 1, has_slope)

    counted = max(int(np.count_nonzero(recent[0].is_counted)), 1)
    count = max(
        (mode.problem.residual_count + noise_free_count + 1)
        * counted
        / np.count_nonzero(mode.data.is_counted),
        1.0,
    )
    deviances, variances = np.full((2, len(series), len(grid)), np.inf)
    columns = np.arange(len(grid))
    for index, ((transform, _, deviance), data) in enumerate(zip(series, recent, strict=True)):
        determinants, squares = compute_likelihoods(data, grid[columns] if index else grid)
        variances[index, columns] = squares = squares / count + MIN_SCALE
        totals = determinants + count * np.log(squares) + deviance * count / counted
        totals = totals / priors.FORECAST_TEMPERATURE + costs[columns]
        deviances[index, columns] = totals + priors.LOG_FORECAST_COST * (transform.power == 0)
        if not index:  # All of `series` rank the candidates alike.
            columns = totals.argsort()[:SHORTLIST_SIZE]
    deviances[np.isnan(deviances)] = np.inf
    masses = np.exp((deviances.min() - deviances) / 2)
    best = masses.sum(axis=1).argmax()
    cumulative = masses[best].cumsum()
    draws = cumulative.searchsorted(np.arange(0.5, DRAW_COUNT) * (cumulative[-1] / DRAW_COUNT))
    repeats = np.bincount(draws)
    (drawn,) = repeats.nonzero()
    candidates = ForecastCandidates(
        grid[drawn], variances[best, drawn], repeats[drawn] / DRAW_COUNT
    )
    transform, data, _ = series[best]
    return ForecastPosterior(transform, data, candidates, mode.problem.costs.item(STEP))
