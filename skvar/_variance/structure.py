"""The structural model of a log variance, which gives its seasons, bands and changes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._losses import StudentLoss
from .._solvers.problem import Panel
from .._structural.components import ModelOptions
from .._structural.decomposition import Decomposition
from .._structural.estimation import MIN_ROWS, estimate_decomposition
from .._structural.periods import PeriodOptions
from .._structural.structure import SeriesModel
from .._utils.arrays import Array, Segments
from .calendar import refine_calendar
from .dispersion import PRIOR_DF, estimate_local_scales
from .pooling import merge_duplicates, merge_zeros
from .screening import group_equal_arrays, screen_seasonality


@dataclass(frozen=True)
class SquaredSeries:
    """The standardized squares of one series, and their model, which is estimated on first use."""

    panel: Panel
    signs: Array
    """The sign of y minus its mean at each observation, where 0 marks a rounded value."""
    level: float
    """The logarithm of the unit of y."""
    df: float
    """The degrees of freedom of the loss, before any seasonal adjustment."""
    options: ModelOptions
    requires_seasonality: bool
    """Whether the parameters name periods, holidays or calendar effects, which are not screened."""

    @cached_property
    def pooled_panel(self) -> Panel:
        """The squares without duplicated rows or zeros."""
        panel, indices = merge_duplicates(self.panel)
        return merge_zeros(panel, self.signs[indices] != 0)

    @cached_property
    def may_be_seasonal(self) -> bool:
        """Whether the model includes a search for seasons and calendar effects."""
        return bool(screen_series([self])[0])

    @cached_property
    def model(self) -> SeriesModel:
        """The structural model of the log scale."""
        panel, options, decomposition = self.pooled_panel, self.options, None
        if panel.grid.size >= MIN_ROWS:
            if not self.may_be_seasonal:
                options = replace(options, periods=PeriodOptions(), calendar=None)
            # The working residuals of the Gaussian loss are so skewed that a volatile period would
            # pass for noise, so the tails are at least as heavy as those of daily returns.
            loss = StudentLoss(min(self.df, PRIOR_DF))
            decomposition = refine_calendar(estimate_decomposition(panel, loss, None, options))
        return SeriesModel(decomposition, self.level, 1.0)

    @property
    def _seasonal_decomposition(self) -> Decomposition | None:
        decomposition = self.model.decomposition if self.may_be_seasonal else None
        return decomposition if decomposition and decomposition.seasonality else None

    def evaluate_seasonality(self, times: Array) -> Array:
        """Return the seasonal and calendar terms of the log scale at `times`."""
        if (decomposition := self._seasonal_decomposition) is None:
            return np.zeros(times.size)
        return decomposition.evaluate_seasonality(times)

    @cached_property
    def reliability(self) -> float:
        """The fraction of the seasonality that a forecast uses: signal over signal plus error.

        A pattern that barely passed detection is overestimated, because it was selected for its
        size. Its error counts twice: in the adjusted squares, and where it is forecast.
        """
        if (decomposition := self._seasonal_decomposition) is None:
            return 1.0
        signal = decomposition.offsets.var()
        error = 2 * decomposition.compute_seasonal_variances(decomposition.times).mean()
        return float(signal / (signal + error)) if error else 1.0


def screen_series(series: list[SquaredSeries]) -> Array:
    """Compute and cache `may_be_seasonal` of `series`, which have the same options."""
    is_seasonal = np.array([part.requires_seasonality for part in series])
    for indices in group_equal_arrays(part.pooled_panel.grid for part in series):
        first = series[indices[0]]
        if (grid := first.pooled_panel.grid).size >= MIN_ROWS and not first.requires_seasonality:
            values = _compute_log_sizes([series[i].pooled_panel for i in indices])
            is_seasonal[indices] = screen_seasonality(grid, values, first.options)
    for part, flag in zip(series, is_seasonal.tolist(), strict=True):
        vars(part)["may_be_seasonal"] = flag
    return is_seasonal


def _compute_log_sizes(panels: list[Panel]) -> Array:
    """Return a row of transformed |y| for each of `panels`, which have the same grid."""
    panel = panels[0]
    if len(panels) > 1:
        if any(part.has_ties or part.covariates.size for part in panels):
            return np.vstack([_compute_log_sizes([part]) for part in panels])
        times, weights, targets = np.hstack([(p.times, p.weights, p.targets) for p in panels])
        series = Segments.from_sizes([panel.times.size] * len(panels))
        panel = Panel(times, weights, targets, series, np.empty((times.size, 0)))
    local_scales, factors = estimate_local_scales(panel)
    # Adding the local scale makes the logarithm of a small value nearly symmetric noise.
    values = np.log(np.sqrt(panel.targets) / factors + local_scales / 2)
    return panel.pool_ties(values, panel.weights)[0].reshape(len(panels), -1)
