"""The result of a fit, from which predictions, degrees of freedom and bands are computed."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtri
from sklearn.exceptions import ConvergenceWarning

from .._data.observations import Observations
from .._losses import SquaredLoss
from .._solvers.covariate_basis import CovariateBasis
from .._solvers.linearization import linearize_loss
from .._solvers.posterior import (
    compute_ridge_edf,
    compute_slopes,
    compute_trend_edf,
    find_ridge_lam,
)
from .._solvers.prediction import compute_linear_predictor, evaluate_trends
from .._solvers.problem import KKT_TOLERANCE, Model, Panel, Solution
from .._structural.decomposition import Decomposition
from .._structural.noise import NoiseSpectrum
from .._structural.structure import PanelModels, SeriesModel
from .._tuning.scores import LamScores
from .._utils.arrays import Array
from .._utils.warning_log import issue_warning
from .bands import TrendPosterior, estimate_working_noise

LIKELIHOOD_NOISE = NoiseSpectrum.from_variance(0.5)
"""Weighted working residuals have this spectrum if the loss is a negative log-likelihood."""


def check_convergence(violation: float, subject: str = "The fit") -> None:
    """Issue a `ConvergenceWarning` if the KKT `violation` exceeds the tolerance or is NaN."""
    if not violation <= KKT_TOLERANCE:
        issue_warning(
            f"{subject} could not be certified as optimal: the relative violation of its KKT "
            f"conditions is {violation:.1e}, and the tolerance is {KKT_TOLERANCE:.0e}. Check "
            "whether the times, sample_weight or covariates span many orders of magnitude.",
            ConvergenceWarning,
        )


def compute_lam_scales(model: Model, data: Observations) -> Array:
    """Compute the ratio of λ in input units to the standardized λ, shape (n_series,)."""
    return data.scales ** float(model.loss.degree - model.penalty.degree)


@np.errstate(over="ignore")
def standardize_lams(model: Model, data: Observations, lams: Array) -> Array:
    """Convert `lams` from input units to each series' scale, shape (n_series, n_lams)."""
    return lams / compute_lam_scales(model, data)[:, None]


@dataclass(frozen=True)
class FilterResult:
    """The solution for a panel of series, with the model and data that produced it.

    The fields `lams` and `solution` refer to the standardized panel. Unless stated otherwise,
    methods take times in steps and return values in input units on the link scale, with shape
    (n_series, n_times).
    """

    model: Model
    data: Observations
    lams: Array
    solution: Solution
    scores: LamScores | None = None
    """Scores of the candidate values of λ, or None if λ was fixed."""
    structure: PanelModels | None = None
    """The structural models, or None if the working residuals are those of an exact likelihood."""

    def __post_init__(self) -> None:
        check_convergence(self.solution.max_violation)

    @property
    def input_scale_lams(self) -> Array:
        """The λ of each series in input units, shape (n_series,)."""
        return self.lams * compute_lam_scales(self.model, self.data)

    @property
    def coef(self) -> Array:
        """Covariate coefficients β in input units, shape (n_covariates,)."""
        return self.solution.coef * self.data.scales[0]

    @cached_property
    def seasonal_models(self) -> list[tuple[int, SeriesModel, Decomposition]]:
        """The index, model and decomposition of each series whose fit has seasonal terms."""
        return self.structure.list_seasonal_models() if self.structure else []

    def apply_lower_bound(self, values: Array) -> Array:
        """Clip `values`, in input units, at zero in each series that has a lower bound."""
        bounds = self.data.panel.lower_bounds
        return (
            values
            if bounds is None
            else np.maximum(values, np.where(bounds > -np.inf, 0.0, -np.inf)[:, None])
        )

    def _broadcast_times(self, times: Array) -> Array:
        """Broadcast `times` to shape (n_series, n_times)."""
        return np.broadcast_to(times, (len(self.data.panel), times.shape[-1]))

    def evaluate_trend(self, times: Array | None = None) -> Array:
        """Evaluate the trend θ at `times`, or at the training rows if `times` is None."""
        evaluate_curves = partial(evaluate_trends, self.model, self.data.panel, self.solution)
        data = self.data
        trend = data.convert_to_input_units(
            data.evaluate_at_rows(self.solution.levels, evaluate_curves)
            if times is None
            else evaluate_curves(times)
        )
        # With covariates the bound applies to the trend at their mean, not at zero.
        return trend if data.row_covariates.size else self.apply_lower_bound(trend)

    def evaluate_seasonality(self, times: Array | None = None) -> Array:
        """Evaluate the sum of the seasonal components at `times` or at the training rows."""
        series_times = self._broadcast_times(self.data.row_times if times is None else times)
        seasonality = np.zeros(series_times.shape)
        for series, model, decomposition in self.seasonal_models:
            seasonality[series] = model.scale * decomposition.evaluate_seasonality(
                series_times[series]
            )
        return seasonality

    def evaluate_linear_predictor(
        self, times: Array | None = None, covariates: Array | None = None
    ) -> Array:
        """Evaluate θ + seasonality + covariates·β, by default at the training rows."""
        covariates = self.data.row_covariates if covariates is None else covariates
        predictor = self.evaluate_trend(times)
        if self.seasonal_models:
            predictor = predictor + self.evaluate_seasonality(times)
        return self.apply_lower_bound(
            predictor + covariates @ self.coef if covariates.size else predictor
        )

    def evaluate_slope(self, times: Array) -> Array:
        """Evaluate the derivative of θ per time step.

        Outside the observed range, the curve is continued from the nearest endpoint even if the
        loss extrapolates θ as a constant.
        """
        if self.model.order == 1:
            raise ValueError(
                "slope requires order=2 or 3; got order=1, whose trend has no slope. Refit with "
                "order=2, or call changes() for the level shifts."
            )
        # The squared loss disables constant extrapolation.
        model = self.model._replace(loss=SquaredLoss())
        slopes = compute_slopes(
            partial(evaluate_trends, model, self.data.panel, self.solution), times
        )
        return slopes * self.data.scales[:, None]

    def find_knots(self, series: int) -> tuple[Array, Array]:
        """Return the row indices of one series' knots and the slope changes in input units."""
        if not self.model.penalty.has_knots:
            return np.empty(0, int), np.empty(0)
        panel = self.data.panel
        grid_slice = panel.grid_series[series]
        grid_indices = (self.solution.differences[grid_slice] != 0).nonzero()[0] + grid_slice.start
        observation_indices = (
            panel.times.searchsorted(panel.grid[grid_indices]) if panel.has_ties else grid_indices
        )
        scale = self.data.scales[series] / self.data.axis.units_per_step ** (self.model.order - 1)
        return self.data.get_row_indices(observation_indices), self.solution.differences[
            grid_indices
        ] * scale

    @cached_property
    def training_losses(self) -> Array:
        """Weighted sum of the loss on the standardized targets, shape (n_series,)."""
        panel = self.data.panel
        losses = self.model.loss.compute_value(
            compute_linear_predictor(panel, self.solution), panel.targets
        )
        return panel.series.sum(losses * panel.weights)

    @property
    def objectives(self) -> Array:
        """Loss plus penalty in input units, shape (n_series,)."""
        data, loss = self.data, self.model.loss
        total_weights = data.panel.series.sum(data.panel.weights)
        mean_objectives = (self.training_losses + self.solution.penalty) / total_weights
        return total_weights * loss.restore_units(mean_objectives, data.levels, data.scales)

    def build_cv_results(self) -> dict[str, Array]:
        """Build the estimator's `cv_results_`, with one entry per distinct λ, decreasing."""
        assert self.scores is not None
        data, loss = self.data, self.model.loss
        candidates = np.unique(self.scores.lams[0], return_index=True)[1][::-1]
        losses = self.scores.losses[0, candidates]
        mean_level = data.levels.mean(keepdims=True)
        losses = loss.convert_to_test_loss(loss.restore_units(losses, mean_level, data.scales[:1]))
        with np.errstate(over="ignore", invalid="ignore"):  # A squared error can overflow.
            return {
                "lam": self.scores.lams[0, candidates] * compute_lam_scales(self.model, data)[0],
                "mean_test_loss": losses.mean(axis=1),
                "std_test_loss": losses.std(axis=1),
                **{f"split{split}_test_loss": column for split, column in enumerate(losses.T)},
            }

    def linearize_loss(self, series: int) -> Panel:
        """Return the standardized IRLS working responses and weights of one series at the fit."""
        panel = self.data.panel
        predictor = compute_linear_predictor(panel, self.solution)[panel.series[series]]
        return linearize_loss(self.model.loss, panel.get_series(series), predictor)

    @property
    def _is_linear_smoother(self) -> bool:
        return self.solution.edf is None and not self.model.penalty.has_knots

    @cached_property
    def _trend_edf(self) -> Array:
        return compute_trend_edf(self.model, self.data.panel, self.lams, self.solution)

    @cached_property
    def edf(self) -> Array:
        """Effective degrees of freedom of trend and covariates, shape (n_series,).

        It is the trace of the hat matrix for ridge and the number of free parameters for the
        lasso. Seasonal components are not counted.
        """
        model, panel = self.model, self.data.panel
        if not panel.covariates.size:
            return self._trend_edf
        if self._is_linear_smoother:
            return np.array([compute_ridge_edf(model.order, self.linearize_loss(0), self.lams[0])])
        covariate_rank = CovariateBasis.from_panel(
            model.limit_order(panel.grid.size), panel
        ).basis.shape[1]
        return np.minimum(self._trend_edf + covariate_rank, panel.series.sizes)

    @property
    def residual_variances(self) -> Array:
        """Standardized loss per residual degree of freedom, or NaN if there are none."""
        residual_df = self.data.panel.series.sum(self.data.panel.weights) - self.edf
        for series, _, decomposition in self.seasonal_models:
            residual_df[series] -= decomposition.seasonality.edf
        return self.training_losses / np.where(residual_df > 1e-9 * self.edf, residual_df, np.nan)

    def estimate_noise(self, series: int, window: int) -> tuple[NoiseSpectrum | None, Array | None]:
        """Return the spectrum of the weighted working residuals, and its factor at each time."""
        if not self.structure:
            return LIKELIHOOD_NOISE, None
        model, panel = self.structure.models[series], self.data.panel.get_series(series)
        units = self.data.levels[series], self.data.scales[series]
        return estimate_working_noise(model, self.model.loss, panel, *units, window)

    @cached_property
    def posteriors(self) -> list[TrendPosterior]:
        """Approximate posterior of the trend of each series."""
        posteriors = []
        for series, (lam, edf) in enumerate(zip(self.lams, self._trend_edf, strict=True)):
            panel, edf = self.linearize_loss(series), max(edf, 1.0)  # It is 0 at the lower bound.
            order = min(self.model.order, panel.grid.size)
            ridge_lam = lam if self._is_linear_smoother else find_ridge_lam(order, panel, edf)
            noise = self.estimate_noise(series, 2 * int(panel.grid.size / edf) + 1)
            posteriors.append(TrendPosterior(order, panel, ridge_lam, edf, *noise))
        return posteriors

    def _compute_variances(
        self, times: Array, covariates: Array | None, derivative: int = 0
    ) -> Array:
        """Compute the standardized posterior variances of θ + covariates·β, or of θ′."""
        series_times = self._broadcast_times(times)
        variances = np.empty(series_times.shape)
        for series, posterior in enumerate(self.posteriors):
            if self.model.loss.has_constant_extrapolation and not derivative:
                trend = self.solution.levels[self.data.panel.grid_series[series]]
                variances[series] = posterior.compute_bounded_variances(
                    series_times[series], covariates, trend.var()
                )
            else:
                variances[series] = posterior.compute_variances(
                    series_times[series], covariates, derivative
                )
        return variances

    def _compute_interval(
        self, center: Array, variances: Array, level: float
    ) -> tuple[Array, Array]:
        """Compute a normal interval from `center` in input units and standardized `variances`.

        A leading axis of `variances` gives each limit its own.
        """
        half_widths = ndtri((1 + level) / 2) * np.sqrt(variances) * self.data.scales[:, None]
        lower, upper = np.broadcast_to(half_widths, (2, *center.shape))
        return center - lower, center + upper

    def compute_confidence_band(
        self, times: Array, covariates: Array, level: float
    ) -> tuple[Array, Array]:
        """Compute the lower and upper pointwise limits for θ + seasonality + covariates·β."""
        variances = self._compute_variances(times, covariates)
        for series, model, decomposition in self.seasonal_models:
            unit = model.scale / self.data.scales[series]
            variances[..., series, :] += unit**2 * decomposition.compute_seasonal_variances(
                self._broadcast_times(times)[series]
            )
        lower, upper = self._compute_interval(
            self.evaluate_linear_predictor(times, covariates), variances, level
        )
        return self.apply_lower_bound(lower), upper

    def compute_trend_band(self, times: Array, level: float) -> tuple[Array, Array]:
        """Compute the pointwise limits for θ, using the variance at the mean covariates."""
        trend = self.evaluate_trend(times)
        lower, upper = self._compute_interval(trend, self._compute_variances(times, None), level)
        return lower if self.data.row_covariates.size else self.apply_lower_bound(lower), upper

    def compute_slope_band(self, times: Array, level: float) -> tuple[Array, Array]:
        """Compute the pointwise limits for the derivative of θ per time step."""
        slopes = self.evaluate_slope(times)
        variances = self._compute_variances(times, None, derivative=1)
        return self._compute_interval(slopes, variances, level)
