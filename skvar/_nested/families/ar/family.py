"""Autoregression by Yule–Walker as in R, or by conditional least squares for persistent series."""

from collections.abc import Sized
from numbers import Integral
from typing import Any

import numpy as np

from ...._utils.arrays import Array
from ...chain import ChainFitter, ModelEstimate, Term
from ...series.forecaster import ArmaForecaster
from ...series.lags import LagStructure, check_coefficient_count
from ...series.parsing import ContiguousSeries
from ...series.problem import SeriesFamily
from ...settings import is_collection
from .fitters import ConditionalLeastSquaresFitter, YuleWalkerFitter
from .persistence import is_persistent


class ArFamily(SeriesFamily):
    """Autoregressive models, in which each lag is one term."""

    bias_name = "the innovation variance"

    def build_terms(self, values: Array) -> tuple[LagStructure, list[Term]]:
        """Choose the estimation method and the lags. The default maximum lag is that of R's ar."""
        n, settings = len(values), self.settings
        default_max_lag = max(min(int(10 * np.log10(n)), n - 2), 1)
        self.uses_least_squares = is_persistent(
            values, min(default_max_lag, n // 5), settings.fit_intercept
        )
        if self.uses_least_squares:
            # Conditional least squares loses one observation per lag.
            self.constant_name, default_max_lag = "intercept", min(default_max_lag, n // 4)
        lag_values = _parse_lags(default_max_lag if settings.orders is None else settings.orders, n)
        lags = LagStructure(lag_values, np.zeros(len(lag_values), bool))
        return lags, [Term(name, (column,)) for column, name in enumerate(lags.get_column_names())]

    def create_fitter(self, values: Array, train: slice, lags: LagStructure) -> ChainFitter:
        fitter_class = (
            ConditionalLeastSquaresFitter if self.uses_least_squares else YuleWalkerFitter
        )
        return fitter_class(values, train, lags, bool(self.settings.fit_intercept))

    def create_forecaster(
        self, estimate: ModelEstimate, lags: LagStructure, series: ContiguousSeries
    ) -> ArmaForecaster:
        forecaster_class = ConditionalArForecaster if self.uses_least_squares else ArmaForecaster
        return forecaster_class(estimate, lags, series)


class ConditionalArForecaster(ArmaForecaster):
    """Forecasts with an AR model that has an intercept, and so need not be stationary."""

    def _forecast_mean(self, steps: int) -> Array:
        history = self.series.values
        return self._run_recursion(history, history, steps, self.estimate.intercept)

    def _compute_likelihood_terms(self, values: Array) -> tuple[float, float]:
        """Return the terms of the likelihood conditional on the first p values."""
        if len(values) <= len(self.ar):
            raise ValueError(
                f"score requires X to have more values than the maximum lag, {len(self.ar)}; got "
                f"{len(values)}. Pass a longer series."
            )
        errors = np.convolve(values, np.append(1.0, -self.ar), "valid") - self.estimate.intercept
        return errors @ errors / len(errors), 0.0


def _parse_lags(orders: Any, n_samples: int) -> Array:
    """Convert ``orders`` to an array of distinct positive lags, in order of entry."""
    if isinstance(orders, Integral):
        check_coefficient_count(int(orders))
    elif is_collection(orders) and isinstance(orders, Sized):
        check_coefficient_count(len(orders))
    lags = np.asarray(range(1, int(orders) + 1) if isinstance(orders, Integral) else orders)
    if lags.ndim != 1 or lags.dtype.kind not in "iu" or not lags.size or lags.min() < 1:
        raise ValueError(
            "For family='ar', orders must be the maximum lag or a list of lags, as positive "
            f"integers; got {orders!r}."
        )
    if len(set(lags)) < len(lags):
        raise ValueError(f"orders must list each lag only once; got {orders!r}.")
    if int(lags.max()) >= n_samples and not isinstance(orders, Integral):
        raise ValueError(
            f"The lags in orders must be less than the series length, {n_samples}; got "
            f"{lags.max()}. Remove that lag or pass a longer series."
        )
    return lags.astype(np.int64)
