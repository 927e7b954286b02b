"""Forecasting and scoring with the selected time series model."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ..._data.time_axis import generate_future_times
from ..._utils.arrays import Array
from ..chain import ModelEstimate
from ..family import DataArguments, ModelPredictor
from .exact_likelihood import compute_innovations
from .lags import LagStructure
from .parsing import ContiguousSeries, parse_series


class ArmaForecaster(ModelPredictor):
    """Forecasts with a stationary ARMA model, whose constant is the process mean."""

    def __init__(
        self, estimate: ModelEstimate, lags: LagStructure, series: ContiguousSeries
    ) -> None:
        self.estimate, self.series = estimate, series
        self.ar, self.ma = lags.expand_coefficients(estimate)

    def _run_recursion(
        self, history: Array, innovations: Array, steps: int, intercept: float = 0.0
    ) -> Array:
        """Return the next ``steps`` values of the ARMA recursion, with future innovations of 0."""
        p, q = len(self.ar), len(self.ma)
        values, errors = np.pad(history, (p + q, steps)), np.pad(innovations, (p + q, steps))
        ar_weights, ma_weights = self.ar[::-1], self.ma[::-1]
        for t in range(len(values) - steps, len(values)):
            values[t] = intercept + ar_weights @ values[t - p : t] + ma_weights @ errors[t - q : t]
        return values[-steps:]

    def _forecast_mean(self, steps: int) -> Array:
        """Return the conditional means of the next values, shape (steps,)."""
        mean = self.estimate.intercept
        centered = self.series.values - mean
        # A pure autoregression never reads its innovations.
        innovations = (
            compute_innovations(centered, self.ar, self.ma, False)[0] if len(self.ma) else centered
        )
        return mean + self._run_recursion(centered, innovations, steps)

    def _attach_dates(self, values: Array) -> Any:
        """Index ``values`` by the dates that follow the series, if it has dates."""
        dates = self.series.dates
        return (
            values
            if dates is None
            else pd.Series(values, generate_future_times(dates, len(values)))
        )

    def forecast(self, steps: int) -> Any:
        """Return the point forecasts, shape (steps,)."""
        return self._attach_dates(self._forecast_mean(steps))

    def forecast_band(self, steps: int, level: float) -> tuple[Any, Any]:
        """Return Gaussian prediction bounds, with variances from the MA(∞) ψ-weights."""
        psi_weights = np.append(1.0, self._run_recursion(np.ones(1), np.ones(1), steps))[:steps]
        standard_errors = np.sqrt(self.estimate.dispersion) * np.hypot.accumulate(psi_weights)
        mean, half_widths = self._forecast_mean(steps), ndtri((1 + level) / 2) * standard_errors
        return self._attach_dates(mean - half_widths), self._attach_dates(mean + half_widths)

    def score(self, arguments: DataArguments) -> float:
        """Return the Gaussian log-likelihood per value of the series in ``arguments``."""
        mean_square, log_det = self._compute_likelihood_terms(parse_series(arguments).values)
        if not (dispersion := self.estimate.dispersion):
            return -np.inf if mean_square else np.inf
        return float(-(np.log(2 * np.pi * dispersion) + mean_square / dispersion + log_det) / 2)

    def _compute_likelihood_terms(self, values: Array) -> tuple[float, float]:
        """Return the sum of squares and the log-determinant of the likelihood, each per value."""
        centered = values - self.estimate.intercept
        _, sum_of_squares, log_det, _ = compute_innovations(centered, self.ar, self.ma, False)
        if not np.isfinite(sum_of_squares + log_det):
            raise ValueError(
                "score requires a finite exact likelihood, but the selected model, with AR "
                f"coefficients {self.ar.round(4).tolist()}, is not stationary. Refit with "
                "consecutive lags in orders."
            )
        return sum_of_squares / len(values), log_det / len(values)
