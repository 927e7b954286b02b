"""Base class of the mean and variance filters, which take times, covariates and weights."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._data.layout import ParsedInput, QueryPoints, TimeLayout, read_rows
from .._data.table import read_weights
from .._utils.arrays import Array
from .._utils.reports import build_wald_table
from .._utils.validation import check_level
from .changes import build_change_table
from .coefficients import compute_standard_errors
from .forecasting import ForecastingFilter
from .realtime import compute_one_sided_fits
from .result import FilterResult
from .summary import SUMMARY_PARAMETERS, format_summary


class TimeFilter(ForecastingFilter):
    """Base class of filters whose curve is a function of time."""

    time_column: int | str
    time_step: Any
    verbose: int

    def _parse_series(self, X: Any, y: Any, sample_weight: Any) -> ParsedInput:
        """Parse the arguments of `fit` into unstandardized observations of one series."""
        layout, table = TimeLayout.from_training_data(self, X, y, sample_weight)
        weights = read_weights(sample_weight, layout.values.size, layout.values)
        return layout.parse_observations(table, weights, self.time_step)

    def _parse_rows(self, rows: Any) -> ParsedInput:
        """Parse an array of shape (n_series, n_times) into unstandardized observations."""
        return read_rows(rows, self.time_step)

    def _set_fitted_attributes(self, result: FilterResult, parsed_input: ParsedInput) -> None:
        super()._set_fitted_attributes(result, parsed_input)
        self.coef_ = result.coef
        # `summary` describes the fit, even after `set_params`.
        self._fit_parameters = {name: getattr(self, name) for name in SUMMARY_PARAMETERS}
        self.covariate_names_ = parsed_input.layout.schema.covariate_names
        periods = [
            period for *_, fit in result.seasonal_models for period in fit.seasonality.periods
        ]
        self.periods_ = [int(period) if period % 1 == 0 else period for period in periods]

    @cached_property
    def time_step_(self) -> Any:
        """Length of one time step."""
        check_is_fitted(self)
        return self._result.data.axis.time_step

    @cached_property
    def seasonal_(self) -> Any:
        """Sum of the seasonal and calendar effects at each training row, on the link scale."""
        check_is_fitted(self)
        return self._layout.label_values(self._result.evaluate_seasonality(), self._layout.labels)

    def _prepare_scoring_data(
        self, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Array, Array, Array, Array]:
        """Return the times, values, weights and linear predictor of the observed rows."""
        check_is_fitted(self)
        (times, covariates, _), values = self._layout.read_scoring_data(
            self, X, y, self._result.data
        )
        weights = read_weights(sample_weight, values.size, values)
        is_observed = ~np.isnan(values) & (weights > 0)
        if not is_observed.any():
            raise ValueError(
                f"y has no observation to score: all {values.size} values are NaN or have zero "
                "sample_weight. Pass at least one observed value with a positive weight."
            )
        predictor = self._result.evaluate_linear_predictor(
            times[is_observed], covariates[is_observed]
        )[0]
        return times[is_observed], values[is_observed], weights[is_observed], predictor

    def _get_query_times(self, X: Any) -> QueryPoints:
        """Return the query points of `X` without requiring its covariate columns."""
        if X is None:
            return self._get_query_points(None)
        check_is_fitted(self)
        table = self._layout.read_table(self, X)
        return QueryPoints(
            table.compute_steps(self._result.data.axis), table.covariates, table.labels
        )

    def _count_steps(self, per: Any) -> float:
        """Convert the time span `per` to steps. None is one unit of numeric time or one step."""
        axis = self._result.data.axis
        n_steps = 1 / axis.units_per_step if per is None else axis.measure_span(per, "per")
        if n_steps is None:
            raise ValueError(
                f"per={per!r} requires dates, but the model was fitted on numeric times. Pass per "
                "as a number."
            )
        return n_steps

    def predict(self, X: Any) -> Array:
        """Predict the mean or variance at any times, inside or outside the training range.

        The prediction includes the seasonal and covariate terms. After the last observed time,
        it is the forecast if ``lam="auto"`` and both ``cv`` and ``shape`` are None.
        Otherwise it extends the fitted curve, which for a variance holds its end value.

        Parameters
        ----------
        X : array-like of shape (n_points, n_features) or Index
            Times and covariates, with the same columns as in ``fit``. A model without covariates
            also accepts a pandas Index of times.

        Returns
        -------
        ndarray of shape (n_points,)
            Predicted mean, or variance τ² for :class:`~skvar.TrendFilterLogVariance`.

        Examples
        --------
        >>> from skvar import TrendFilterMean
        >>> TrendFilterMean(lam=1).fit([1, 3, 5, 7]).predict([[0.5], [10]]).round(2)
        array([ 2., 21.])
        """
        times, covariates, labels = self._get_query_points(X)
        return self._apply_inverse_link(
            self._result.evaluate_linear_predictor(times, covariates), labels.unindexed
        )

    def trend_band(self, X: Any = None, level: float = 0.95) -> tuple[Any, Any]:
        """Compute a pointwise confidence band for the trend without seasonal or covariate terms.

        The method is that of ``confidence_band``. The width is computed with the covariates at
        their mean.

        Parameters
        ----------
        X : array-like of shape (n_points, n_features) or Index, default=None
            Query times, as in ``predict``. If None, the training rows are used.
        level : float, default=0.95
            Confidence level, strictly between 0 and 1.

        Returns
        -------
        lower : ndarray or Series of shape (n_points,)
            Lower limit of the band.
        upper : ndarray or Series of shape (n_points,)
            Upper limit of the band.

        Examples
        --------
        >>> from skvar import TrendFilterMean
        >>> from skvar.datasets import make_trend
        >>> model = TrendFilterMean(lam=20).fit(make_trend(100, random_state=0).y)
        >>> lower, upper = model.trend_band()
        >>> bool(((lower < model.trend_) & (model.trend_ < upper)).all())
        True
        """
        times, _, labels = self._get_query_times(X)
        check_level(level)
        lower, upper = self._result.compute_trend_band(times, level)
        return self._apply_inverse_link(lower, labels), self._apply_inverse_link(upper, labels)

    def slope(self, X: Any = None, *, per: Any = None) -> Any:
        """Compute the time derivative of the trend on the link scale.

        This is the derivative of the mean, of its logarithm (``loss="poisson"`` or ``"gamma"``), of
        its log-odds (``loss="binomial"``), or of the log scale α of a variance. It requires
        ``order`` 2 or 3.

        Parameters
        ----------
        X : array-like of shape (n_points, n_features) or Index, default=None
            Query times, as in ``predict``. If None, the training rows are used.
        per : float, str or timedelta, default=None
            Time span per which the change is expressed, such as ``"year"``, ``"decade"`` or
            ``"6h"``. If None, it is one unit of numeric time, or one time step for dates, as in
            ``slope_changes_``.

        Returns
        -------
        ndarray or Series of shape (n_points,)
            Slope at each query time.

        Examples
        --------
        >>> from skvar import TrendFilterMean
        >>> TrendFilterMean(lam=1).fit([1, 3, 5, 7]).slope(per=10).round(2)
        array([20., 20., 20., 20.])
        """
        times, _, labels = self._get_query_times(X)
        slopes = self._result.evaluate_slope(times) * self._count_steps(per)
        return self._layout.label_values(slopes, labels)

    def slope_band(self, X: Any = None, level: float = 0.95, *, per: Any = None) -> tuple[Any, Any]:
        """Compute a pointwise confidence band for the slope, by the method of ``confidence_band``.

        Parameters
        ----------
        X : array-like of shape (n_points, n_features) or Index, default=None
            Query times, as in ``predict``. If None, the training rows are used.
        level : float, default=0.95
            Confidence level, strictly between 0 and 1.
        per : float, str or timedelta, default=None
            Time span per which the change is expressed, as in ``slope``.

        Returns
        -------
        lower : ndarray or Series of shape (n_points,)
            Lower limit of the band.
        upper : ndarray or Series of shape (n_points,)
            Upper limit of the band.

        Examples
        --------
        >>> import numpy as np
        >>> from skvar import TrendFilterMean
        >>> y = 0.5 * np.arange(100) + np.random.default_rng(0).normal(size=100)
        >>> lower, upper = TrendFilterMean(lam=1000).fit(y).slope_band()
        >>> bool((lower > 0).all())
        True
        """
        times, _, labels = self._get_query_times(X)
        check_level(level)
        n_steps = self._count_steps(per)
        lower, upper = self._result.compute_slope_band(times, level)
        layout = self._layout
        return layout.label_values(lower * n_steps, labels), layout.label_values(
            upper * n_steps, labels
        )

    def to_frame(self) -> pd.DataFrame:
        """Return the training data and the fitted values as a table.

        Returns
        -------
        DataFrame of shape (n_samples, 4)
            The columns are ``time``, ``y``, ``trend`` (the mean or variance without seasonal and
            covariate terms) and ``fit`` (with them).

        Examples
        --------
        >>> from skvar import TrendFilterLogVariance
        >>> list(TrendFilterLogVariance(lam=5).fit([1, -2, 1, -1, 2]).to_frame())
        ['time', 'y', 'trend', 'fit']
        """
        check_is_fitted(self)
        return pd.DataFrame(self._build_columns(), index=self._layout.index)

    def _build_columns(self) -> dict[str, Any]:
        """Return the columns of `to_frame`, without an index."""
        result, layout = self._result, self._layout
        return {
            "time": layout.get_row_times(self._row_times),
            "y": layout.values,
            "trend": self._apply_inverse_link(result.evaluate_trend(), layout.labels.unindexed),
            "fit": self._apply_inverse_link(
                result.evaluate_linear_predictor(), layout.labels.unindexed
            ),
        }

    def get_coef_table(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the covariates' coefficients with their Wald tests and confidence intervals.

        The standard errors allow for the unknown trend, the seasons and autocorrelated noise, at
        any ``lam``. They include the distance of ``coef_`` from the generalized least-squares
        estimate under the structural model, so an unsuitable ``lam`` widens the intervals.

        Parameters
        ----------
        level : float, default=0.95
            Confidence level, strictly between 0 and 1.

        Returns
        -------
        DataFrame of shape (n_covariates, 6)
            One row for each of ``covariate_names_``, with the columns ``coef`` (``coef_``, on the
            link scale), ``se``, ``statistic``, ``p_value``, ``lower`` and ``upper``. ``se`` is
            infinite for a covariate that is collinear with the time and the other covariates.

        Examples
        --------
        >>> import numpy as np
        >>> import pandas as pd
        >>> from skvar import TrendFilterMean
        >>> price, noise = np.random.default_rng(0).normal(size=(2, 200))
        >>> X = pd.DataFrame({"day": np.arange(200), "price": price})
        >>> model = TrendFilterMean().fit(X, 0.1 * X["day"] - 2 * price + noise)
        >>> model.get_coef_table()[["coef", "se"]].round(1)
               coef   se
        price  -2.1  0.1
        """
        check_is_fitted(self)
        check_level(level)
        standard_errors, df = compute_standard_errors(self._result)
        return build_wald_table(self.coef_, standard_errors, df, level, self.covariate_names_)

    def summary(self) -> str:
        """Describe the fit as text.

        The text gives λ and its degrees of freedom, the seasons, calendar effects and outliers, the
        noise model, diagnostics of its one-step prediction errors, and ``get_coef_table()``.

        Returns
        -------
        str
            The summary. A REPL displays it without ``print``.

        Examples
        --------
        >>> from skvar import TrendFilterMean
        >>> from skvar.datasets import make_trend
        >>> model = TrendFilterMean().fit(make_trend(120, period=12, random_state=0).y)
        >>> print(model.summary().splitlines()[3])
        Periods       12 steps
        """
        check_is_fitted(self)
        return format_summary(self, self._result, self.get_coef_table())

    def realtime_trend(self) -> Any:
        """Compute the one-sided filter: at each row, the fit to the data up to that row's time.

        Every fit uses ``lam_`` and ``time_step_``. A λ selected by ``lam="auto"`` depends on all
        the data, so a strict backtest must fix ``lam``. Set ``verbose`` to show progress.

        Returns
        -------
        ndarray or Series of shape (n_samples,)
            Mean or variance at each training row. It is NaN before the first observation.
        """
        check_is_fitted(self)
        self._layout.check_time_direction()
        predictor = compute_one_sided_fits(self._result, bool(self.verbose))
        return self._apply_inverse_link(
            self._result.data.convert_to_input_units(predictor[None]), self._layout.labels
        )

    def changes(self, level: float = 0.95, kind: str | None = None) -> pd.DataFrame:
        """Detect significant level shifts and slope changes.

        Unlike ``knots_``, the change points are tested against the noise, and their sizes are not
        shrunk by the penalty.

        Parameters
        ----------
        level : float, default=0.95
            Confidence level: the probability that pure noise yields no change point, and the
            coverage of the interval for the time of each change.
        kind : {None, "level", "slope"}, default=None
            The kind of change to report. None means level shifts for ``order=1``, and both kinds
            for other orders.

        Returns
        -------
        DataFrame of shape (n_changes, 6)
            One row per change point. ``time`` is the time of the slope change or the first time at
            the new level, and ``earliest`` and ``latest`` are its confidence limits. ``size`` is
            the shift or the change of slope on the link scale, and ``se`` is its standard error.
            ``kind`` is ``"level"`` or ``"slope"``.

        Examples
        --------
        >>> import numpy as np
        >>> from skvar import TrendFilterMean
        >>> y = np.repeat([0, 10], 50) + np.random.default_rng(1).normal(size=100)
        >>> TrendFilterMean(order=1).fit(y).changes()["time"].tolist()
        [50]
        """
        check_is_fitted(self)
        check_level(level)
        return build_change_table(
            self._result, self._layout.get_row_times(self._row_times), level, kind
        )
