"""Trend filter for the mean, a quantile, a rate or a proportion of a series."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._base.docstrings import fill_docstring
from .._base.parameters import build_model
from .._base.result import FilterResult
from .._base.summary import get_ar_coef
from .._base.time_filter import TimeFilter
from .._data.columns import read_numbers
from .._data.layout import ParsedInput, QueryPoints
from .._data.observations import Observations
from .._losses import (
    BinomialLoss,
    GammaDevianceLoss,
    HuberLoss,
    Loss,
    PoissonLoss,
    QuantileLoss,
    SquaredLoss,
)
from .._solvers.problem import Model
from .._structural.structure import PanelModels
from .._utils.arrays import Array
from .._utils.validation import check_choice, check_number, check_step_count, is_auto
from .._utils.warning_log import issue_warning
from .components import compute_row_anomaly_scores, remove_seasonality, split_seasonality
from .engine import apply_structure, fit_mean
from .result import MeanResult

MAX_REPORTED_OUTLIERS = 5


@fill_docstring
class TrendFilterMean(RegressorMixin, TimeFilter):
    r"""Trend filter for the mean of a time series.

    The trend μ minimizes

    .. math::

        \sum_i w_i (y_i - \mu_i)^2 + \lambda P(\mu),

    where :math:`w_i` are the sample weights and P is the sum of the absolute or squared differences
    of μ. The lasso penalty gives ℓ₁ trend filtering, a piecewise polynomial with adaptively
    selected knots. The ridge penalty gives the Hodrick–Prescott filter (Whittaker smoother).
    Seasonal and covariate terms are added to μ inside the loss.

    With ``lam="auto"`` and no ``cv``, a structural time series model is estimated first. It detects
    seasons, calendar effects, gross outliers and autocorrelated noise, and λ minimizes the
    posterior expected error of the fit. With a number for ``lam``, the fit minimizes exactly the
    objective above, plus only the terms that are requested. Bands, ``changes``, forecasts and
    ``get_coef_table`` use the model at any ``lam``.

    Parameters
    ----------
    {penalty_parameters}
    loss : str, default="squared_error"
        One of ``"squared_error"``, ``"huber"``, ``"quantile"``, ``"poisson"``, ``"binomial"`` and
        ``"gamma"``. ``"poisson"`` is the deviance of counts or rates, and
        ``"gamma"`` that of positive amounts whose standard deviation is proportional to their mean.
        Both put the penalty on log μ. ``"binomial"`` is the deviance of proportions, with the
        penalty on the log-odds. Pass exposures or numbers of trials as ``sample_weight``.
    delta : float or "auto", default="auto"
        Absolute residual above which the Huber loss is linear. ``"auto"`` is 1.345 times the noise
        standard deviation, estimated from the median absolute second difference.
    quantile : float, default=0.5
        Quantile level for ``loss="quantile"``, strictly between 0 and 1.
    {seasonal_parameters}
    drop_outliers : "auto" or bool, default="auto"
        Whether to treat gross, isolated outliers and missing-value codes as missing, with a
        warning. ``"auto"`` is True if ``lam="auto"`` and ``cv`` is None.
    nonnegative : "auto" or bool, default="auto"
        Whether to constrain μ ≥ 0 if no value of ``y`` is negative. Predictions, forecasts and
        their bands then stop at zero. ``"auto"`` is True if ``lam="auto"`` and ``cv`` is None, and
        for forecasts at any ``lam``. False suits a quantity that may become negative.
    {time_parameters}
    {tuning_parameters}

    Attributes
    ----------
    trend_ : ndarray or Series of shape (n_samples,)
        Trend μ at each training row, without the seasonal and covariate terms.
    periods_ : list of float
        Seasonal periods, in time steps.
    seasonal_ : ndarray or Series of shape (n_samples,)
        Sum of the seasonal components and calendar effects at each training row, on the link
        scale. ``to_frame`` gives each of them.
    outliers_ : ndarray or Series of shape (n_samples,)
        Boolean mask of the rows that were excluded as gross outliers.
    noise_variance_ : float
        Residual sum of squares divided by the residual degrees of freedom. With another ``loss``,
        that loss replaces the squares, so a deviance gives an estimate of the dispersion.
    ar_coef_ : ndarray of shape (n_lags,)
        Autoregressive coefficients of the most probable noise model, from lag 1: at most two, and
        none for white noise. The model may add white noise to the autoregression.
    boxcox_power_ : float
        Box–Cox power of the scale on which the seasons and the noise are modeled: 1, 0.5 or 0 (the
        logarithm). It is 1 with covariates, a link or negative values. No result is on that scale.
    delta_ : float
        Threshold of the Huber loss. It is defined only if ``loss="huber"``.
    {time_attributes}
    {attributes}

    See Also
    --------
    TrendFilterLogVariance : Trend filter for the variance of a time series.
    SeriesTransformer : Apply a filter to each of many series.

    Notes
    -----
    **Links.** A zero counts as 10⁻¹² of the mean, and a proportion of 1 as 1 − 10⁻¹², because a
    series that ends in zeros would otherwise have no optimum. At a given ``lam``, a Poisson trend
    is constant beyond the data unless it is convex or concave, because a line in log μ explodes.

    **Units of λ.** Under the squared error and the Huber loss, the lasso's λ has the units of ``y``
    and ridge's has none. Under the quantile loss the lasso's has none, and ridge's has 1/``y``.

    **Outliers.** A gross outlier is in a run of at most two, is not part of a step or a peak, and
    is not explained by a covariate or a season. Data that contain only 0 and 1 have none. A
    negative missing-value code of all nines, such as −9.99, may fill any part of a series if no
    other value is negative or near it. Other codes must be in short runs.

    {input_notes}

    References
    ----------
    * Whittaker, E. T. (1923). On a new method of graduation. *Proceedings of the Edinburgh
      Mathematical Society*, 41, 63–75.
    * Hodrick, R. J. and Prescott, E. C. (1997). Postwar U.S. business cycles: an empirical
      investigation. *Journal of Money, Credit and Banking*, 29(1), 1–16.
    * Kim, S.-J., Koh, K., Boyd, S. and Gorinevsky, D. (2009). ℓ₁ trend filtering. *SIAM Review*,
      51(2), 339–360.
    * Tibshirani, R. J. (2014). Adaptive piecewise polynomial estimation via trend filtering.
      *The Annals of Statistics*, 42(1), 285–323.

    Examples
    --------
    >>> from skvar import TrendFilterMean
    >>> model = TrendFilterMean(lam=0.1).fit([0, 1, 2, 3, None, 1, 0])
    >>> model.knots_
    array([3.])
    >>> model.predict([[4], [7]]).round(1)
    array([ 2., -1.])
    """

    _result: MeanResult

    def __init__(
        self,
        lam: float | str = "auto",
        *,
        penalty: str = "lasso",
        order: int = 2,
        shape: str | None = None,
        loss: str = "squared_error",
        delta: float | str = "auto",
        quantile: float = 0.5,
        seasonal: Any = "auto",
        drop_outliers: bool | str = "auto",
        nonnegative: bool | str = "auto",
        calendar_effects: bool | str = "auto",
        holidays: Any = None,
        solver: str = "auto",
        time_column: int | str = 0,
        time_step: Any = "auto",
        cv: Any = None,
        lams: Any = None,
        one_standard_error: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.lam = lam
        self.penalty = penalty
        self.order = order
        self.shape = shape
        self.loss = loss
        self.delta = delta
        self.quantile = quantile
        self.seasonal = seasonal
        self.drop_outliers = drop_outliers
        self.nonnegative = nonnegative
        self.calendar_effects = calendar_effects
        self.holidays = holidays
        self.solver = solver
        self.time_column = time_column
        self.time_step = time_step
        self.cv = cv
        self.lams = lams
        self.one_standard_error = one_standard_error
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma")
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the trend, together with any seasonal and covariate terms.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or (n_samples,)
            Times and covariates. If ``y`` is None, ``X`` is the series itself, and its index or
            else its positions are the times.
        y : array-like of shape (n_samples,), default=None
            Observed values, with NaN for missing values.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative frequency weights: the number of observations that each row represents.

        Returns
        -------
        self : TrendFilterMean
            Fitted estimator.

        Examples
        --------
        >>> from skvar import TrendFilterMean
        >>> TrendFilterMean(lam=1).fit([[0], [1], [2], [5]], [1, 3, None, 11]).trend_.round(2)
        array([ 1.,  3.,  5., 11.])
        """
        model, parsed_input = self._start_fit(X, y, sample_weight)
        result = fit_mean(self, parsed_input.data, model, self._parse_tuning_options())
        self._set_fitted_attributes(result, parsed_input)
        return self

    def _set_fitted_attributes(self, result: FilterResult, parsed_input: ParsedInput) -> None:
        super()._set_fitted_attributes(result, parsed_input)
        layout = parsed_input.layout
        outlier_rows = self._result.structure.outlier_indices
        if outlier_rows.size:
            descriptions = [
                f"{layout.values[row]:g} at {parsed_input.times[row]}"
                for row in outlier_rows[:MAX_REPORTED_OUTLIERS]
            ]
            _warn_about_outliers(descriptions, outlier_rows.size)

    @cached_property
    def trend_(self) -> Any:
        """Trend at each training row, without seasonal and covariate terms."""
        check_is_fitted(self)
        return self._apply_inverse_link(self._result.evaluate_trend(), self._layout.labels)

    def filter_rows(self, rows: Any, residual: bool = False) -> Array:
        """Estimate the trend of each row of a 2-D array independently, with a separate λ.

        :class:`~skvar.SeriesTransformer` calls this method. It does not modify the estimator,
        which need not be fitted.

        Parameters
        ----------
        rows : array-like of shape (n_series, n_times)
            One series per row, with NaN for missing values. The column labels of a DataFrame are
            the times.
        residual : bool, default=False
            Whether to return each series minus its trend instead of the trend.

        Returns
        -------
        ndarray of shape (n_series, n_times)
            Trend or detrended values of each series.

        Examples
        --------
        >>> from skvar import TrendFilterMean
        >>> TrendFilterMean(lam=1).filter_rows([[1, 2, 3, 4], [8, 6, None, 2]]).round(2)
        array([[1., 2., 3., 4.],
               [8., 6., 4., 2.]])
        """
        model = self._build_model()
        result = fit_mean(
            self, self._parse_rows(rows).data, model, self._parse_tuning_options(share_lam=False)
        )
        trends = model.loss.apply_inverse_link(result.evaluate_trend())
        outlier_indices = result.structure.outlier_indices
        if outlier_indices.size:
            flat_values = read_numbers(rows, "rows").flat
            descriptions = [
                f"{flat_values[index]:g} at position {index % result.data.n_rows}"
                for index in outlier_indices[:MAX_REPORTED_OUTLIERS]
            ]
            _warn_about_outliers(descriptions, outlier_indices.size)
        return read_numbers(rows, "rows") - trends if residual else trends

    def forecast(self, steps: int, X: Any = None) -> Any:
        """Forecast the next values from the structural model.

        The forecast averages state-space models of the level, a constant or damped slope and the
        autocorrelated noise, and adds the seasonal, calendar and covariate terms. It does not
        depend on ``lam``. It is the mean of each observation, or its median or quantile under
        ``loss="huber"`` or ``"quantile"``.

        Parameters
        ----------
        steps : int
            Forecast horizon, in time steps.
        X : array-like of shape (steps, n_features), default=None
            Future times and covariates, with the same columns as in ``fit``. It is required only
            if the model has covariates.

        Returns
        -------
        ndarray or Series of shape (steps,)
            Point forecasts. If the training data had an index, the result continues it.

        References
        ----------
        * Harvey, A. C. (1989). *Forecasting, Structural Time Series Models and the Kalman Filter*.
          Cambridge University Press.

        Examples
        --------
        >>> import pandas as pd
        >>> from skvar import TrendFilterMean
        >>> from skvar.datasets import make_trend
        >>> months = pd.period_range("2020-01", periods=60, freq="M")
        >>> series = pd.Series(make_trend(60, random_state=0).y, months)
        >>> TrendFilterMean().fit(series).forecast(2).index
        PeriodIndex(['2025-01', '2025-02'], dtype='period[M]')
        """
        return self._label_forecast(steps, X)

    def forecast_band(self, steps: int, level: float = 0.95, X: Any = None) -> tuple[Any, Any]:
        """Compute a prediction interval for each of the next observations.

        The interval accounts for the observation noise, the process noise of the trend, and the
        estimation error of the current state and of the seasonal, calendar and covariate terms.

        Parameters
        ----------
        steps : int
            Forecast horizon, in time steps.
        level : float, default=0.95
            Coverage probability of each interval, strictly between 0 and 1.
        X : array-like of shape (steps, n_features), default=None
            Future times and covariates, as in ``forecast``.

        Returns
        -------
        lower : ndarray or Series of shape (steps,)
            Lower limits, labeled like the result of ``forecast``.
        upper : ndarray or Series of shape (steps,)
            Upper limits.

        Examples
        --------
        >>> from skvar import TrendFilterMean
        >>> from skvar.datasets import make_trend
        >>> model = TrendFilterMean().fit(make_trend(100, random_state=0).y)
        >>> lower, upper = model.forecast_band(3, level=0.9)
        >>> (lower < model.forecast(3)) & (model.forecast(3) < upper)
        array([ True,  True,  True])
        """
        return self._label_forecast_band(steps, level, X)

    def _compute_forecast(self, points: QueryPoints) -> Array:
        return self._result.compute_forecast(points.times, points.covariates)

    def _compute_forecast_band(self, points: QueryPoints, level: float) -> Any:
        return self._result.compute_forecast_band(points.times, points.covariates, level)

    def _draw_paths(
        self, points: QueryPoints, n_paths: int, generator: np.random.Generator
    ) -> Array:
        return self._result.simulate_paths(points.times, points.covariates, n_paths, generator)

    def realtime_trend(self, lead: int = 0) -> Any:
        """Estimate the mean at each training row from the data up to ``lead`` steps before it.

        All hyperparameters are fixed at their fitted values. Those selected by ``"auto"`` depend
        on all the data, as do the noise model and the calendar effects, so a strict backtest must
        refit at each origin.

        Parameters
        ----------
        lead : int, default=0
            Forecast horizon, in time steps. 0 gives the one-sided filter: the fit at ``lam_`` to
            the data up to and including each row. A backtest requires 1 or more, which gives the
            result of ``forecast`` from ``lead`` steps earlier.

        Returns
        -------
        ndarray or Series of shape (n_samples,)
            Estimated mean at each row, or NaN if no observation was available yet.

        Examples
        --------
        >>> from skvar import TrendFilterMean
        >>> y = [1, 3, 2, 5, 4, 6]
        >>> one_sided = TrendFilterMean(lam=10, penalty="ridge").fit(y).realtime_trend()
        >>> truncated = TrendFilterMean(lam=10, penalty="ridge").fit(y[:4])
        >>> bool(abs(one_sided[3] - truncated.trend_[-1]) < 1e-9)
        True
        """
        check_is_fitted(self)
        check_step_count("lead", lead, 0)
        if lead == 0:
            return super().realtime_trend()
        self._layout.check_time_direction()
        forecasts = self._result.compute_past_forecasts(lead)
        return self._layout.label_values(forecasts[None], self._layout.labels)

    def to_frame(self) -> pd.DataFrame:
        """Return the training data and the fitted components as a table.

        Returns
        -------
        DataFrame of shape (n_samples, 12 + n_periods)
            One row per training row, with these columns:

            - ``time`` and ``y``.
            - ``trend``, and ``fit``, which includes the seasonal and covariate terms.
            - ``seasonal`` and ``outlier``: ``seasonal_`` and ``outliers_``.
            - ``seasonal_<period>`` for each of ``periods_``, such as ``seasonal_12``, and
              ``calendar``. They sum to ``seasonal``, on the link scale.
            - ``covariates``: the covariates times ``coef_``, on the link scale.
            - ``adjusted``: ``y`` without the seasonal and calendar effects, in the units of ``y``.
            - ``residual``: ``y - fit``.
            - ``anomaly_score``: the difference between ``y`` and its prediction from all other
              rows, in standard deviations. It does not depend on ``lam``.
            - ``trend_lower`` and ``trend_upper``: the 95% ``trend_band``.

        Examples
        --------
        >>> from skvar import TrendFilterMean
        >>> from skvar.datasets import make_trend
        >>> frame = TrendFilterMean().fit(make_trend(120, period=12, random_state=0).y).to_frame()
        >>> list(frame)[4:9]
        ['seasonal', 'outlier', 'seasonal_12', 'calendar', 'covariates']
        """
        return super().to_frame()

    def _build_columns(self) -> dict[str, Any]:
        columns, result = super()._build_columns(), self._result
        y, seasonal = self._layout.values, np.asarray(self.seasonal_)
        lower, upper = self.trend_band()
        return columns | {
            "seasonal": seasonal,
            "outlier": np.asarray(self.outliers_),
            **split_seasonality(result),
            "covariates": result.data.row_covariates @ self.coef_,
            "adjusted": remove_seasonality(result.model.loss, y, seasonal),
            "residual": y - columns["fit"],
            "anomaly_score": compute_row_anomaly_scores(result, y),
            "trend_lower": np.asarray(lower),
            "trend_upper": np.asarray(upper),
        }

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the fraction of the loss that the fit explains, ignoring missing values.

        The score is 1 − L/L₀, where L is the loss of the predictions and L₀ is the loss of the best
        constant. It equals R² for the squared error, and scikit-learn's D² for a deviance or the
        quantile loss.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features) or Series
            Times and covariates. If ``y`` is None, ``X`` is a pandas Series indexed by time.
        y : array-like of shape (n_samples,), default=None
            Observed values, with NaN for missing values.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weight of each row.

        Returns
        -------
        float
            The score. It is at most 1, and negative if the best constant predicts better.

        Examples
        --------
        >>> from skvar import TrendFilterMean
        >>> model = TrendFilterMean(lam=1).fit([1, 3, 5, 7])
        >>> round(model.score([[4], [5]], [9, 12]), 2)
        0.78
        """
        _, values, weights, predictor = self._prepare_scoring_data(X, y, sample_weight)
        return self._compute_score(values, weights, predictor, self._result.data.scales[0])

    def _compute_score(
        self, values: Array, weights: Array, predictor: Array, scale: float
    ) -> float:
        """Compute D² in units of `scale`, which is the threshold of a Huber loss."""
        loss = self._result.model.loss
        loss.check_range(values)
        return loss.compute_d2_score(predictor / scale, values / scale, weights)

    @cached_property
    def outliers_(self) -> Any:
        """Boolean mask of the rows that were excluded as gross outliers."""
        check_is_fitted(self)
        is_outlier = np.zeros((1, self._result.data.n_rows), bool)
        is_outlier[0, self._result.structure.outlier_indices] = True
        return self._layout.label_values(is_outlier, self._layout.labels)

    @property
    def noise_variance_(self) -> float:
        """Residual variance σ², or NaN if the fit has no residual degrees of freedom."""
        check_is_fitted(self)
        data, loss = self._result.data, self._result.model.loss
        variances = loss.restore_units(self._result.residual_variances, data.levels, data.scales)
        return float(variances[0])

    @property
    def ar_coef_(self) -> Array:
        """Autoregressive coefficients of the noise model, from lag 1. Empty for white noise."""
        check_is_fitted(self)
        model = self._result.structure.models[0].decomposition
        return get_ar_coef(model) if model else np.empty(0)

    @property
    def boxcox_power_(self) -> float:
        """Box–Cox power of the scale on which the noise and the seasons are modeled."""
        check_is_fitted(self)
        model = self._result.structure.models[0].decomposition
        return model.series.transform.power if model else 1.0

    @property
    def delta_(self) -> float:
        """Threshold of the Huber loss, in the units of ``y``."""
        check_is_fitted(self)
        if not self._result.model.loss.has_threshold:
            raise AttributeError("delta_ is defined only after a fit with loss='huber'.")
        return float(self._result.data.scales[0])

    def _build_model(self) -> Model:
        return build_model(self, self._build_loss())

    def _build_loss(self) -> Loss:
        """Validate `loss`, `delta` and `quantile`, and return the loss that they specify."""
        if not is_auto(self.delta):
            check_number("delta", self.delta, 1e-300, 1e300, "'auto' or a positive number")
        check_number("quantile", self.quantile, 1e-9, 1 - 1e-9, "between 0 and 1")
        losses = {
            "squared_error": SquaredLoss(),
            "huber": HuberLoss(None if is_auto(self.delta) else float(self.delta)),
            "quantile": QuantileLoss(float(self.quantile)),
            "poisson": PoissonLoss(),
            "binomial": BinomialLoss(),
            "gamma": GammaDevianceLoss(),
        }
        check_choice("loss", self.loss, losses)
        return losses[self.loss]

    def _parse_input(self, X: Any, y: Any, sample_weight: Any) -> tuple[Model, ParsedInput]:
        return self._build_model(), self._parse_series(X, y, sample_weight)

    def _extract_structure(
        self, data: Observations, model: Model
    ) -> tuple[Observations, PanelModels]:
        return apply_structure(self, data, model.loss, self._parse_tuning_options().is_model_based)


def _warn_about_outliers(descriptions: list[str], n_outliers: int) -> None:
    """Warn that `n_outliers` values were dropped, listing the `descriptions` of the first few."""
    n_unlisted = n_outliers - len(descriptions)
    suffix = f" and {n_unlisted} more" if n_unlisted else ""
    noun = "outlier" if n_outliers == 1 else "outliers"
    issue_warning(
        f"Treating as missing {n_outliers} gross {noun}: {', '.join(descriptions)}{suffix}. "
        "Pass drop_outliers=False to keep every value."
    )
