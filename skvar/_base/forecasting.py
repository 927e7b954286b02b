"""The forecast horizon of a filter in time, and the labelling of its forecasts and paths."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._data.layout import QueryPoints, TimeLayout
from .._utils.arrays import Array
from .._utils.validation import check_level, check_step_count
from .estimator import BaseFilter
from .horizon import get_forecast_horizon

MAX_SIMULATED_VALUES = 1e8


class ForecastingFilter(BaseFilter):
    """Base class that turns a subclass's forecast distribution into labeled results."""

    _layout: TimeLayout

    def _get_forecast_points(self, steps: int, X: Any) -> QueryPoints:
        check_is_fitted(self)
        check_step_count("steps", steps, 1)
        if X is None and (points := self._horizons.get(steps)):
            return points
        points = get_forecast_horizon(self, self._layout, self._result.data, steps, X)[1]
        if X is None:
            self._horizons = {steps: points}
        return points

    @cached_property
    def _horizons(self) -> dict[int, QueryPoints]:
        """The points of the last forecast by its `steps`, which its band and paths reuse."""
        return {}

    def _label_forecast(self, steps: int, X: Any) -> Any:
        points = self._get_forecast_points(steps, X)
        return self._layout.label_values(self._compute_forecast(points)[None], points.labels)

    def _label_forecast_band(self, steps: int, level: float, X: Any) -> tuple[Any, Any]:
        points = self._get_forecast_points(steps, X)
        check_level(level)
        lower, upper = self._compute_forecast_band(points, level)
        label_values = self._layout.label_values
        return label_values(lower[None], points.labels), label_values(upper[None], points.labels)

    @abstractmethod
    def _compute_forecast(self, points: QueryPoints) -> Array:
        """Return the forecast at the future `points`, shape (n_points,)."""

    @abstractmethod
    def _compute_forecast_band(self, points: QueryPoints, level: float) -> Any:
        """Return the lower and the upper prediction limits, each of shape (n_points,)."""

    @abstractmethod
    def _draw_paths(
        self, points: QueryPoints, n_paths: int, generator: np.random.Generator
    ) -> Array:
        """Draw observations at the future `points`, shape (n_points, n_paths)."""

    def simulate_paths(
        self, steps: int, n_paths: int = 1000, random_state: Any = None, X: Any = None
    ) -> Any:
        """Draw paths of the next observations from the forecast distribution.

        At each step the draws have the quantiles of ``forecast_band``. They also have the
        dependence across steps, so the sums over paths give an interval for a total.

        Parameters
        ----------
        steps : int
            Forecast horizon, in time steps.
        n_paths : int, default=1000
            Number of paths.
        random_state : int, Generator or None, default=None
            Seed of the draws.
        X : array-like of shape (steps, n_features), default=None
            Future times and covariates, as in ``forecast``.

        Returns
        -------
        ndarray or DataFrame of shape (steps, n_paths)
            One path per column. If the training data had an index, the result continues it.

        Examples
        --------
        >>> from skvar import TrendFilterMean
        >>> from skvar.datasets import make_trend
        >>> model = TrendFilterMean().fit(make_trend(100, random_state=0).y)
        >>> model.simulate_paths(3, n_paths=500, random_state=0).sum(axis=0).shape
        (500,)
        """
        check_step_count("n_paths", n_paths, 1)
        points = self._get_forecast_points(steps, X)
        if steps * n_paths > MAX_SIMULATED_VALUES:
            raise ValueError(
                f"simulate_paths is limited to {MAX_SIMULATED_VALUES:.0e} values; got "
                f"steps={steps} and n_paths={n_paths}. Draw the paths in several calls."
            )
        paths = self._draw_paths(points, n_paths, np.random.default_rng(random_state))
        index = points.labels.index
        return paths if index is None else pd.DataFrame(paths, index)
