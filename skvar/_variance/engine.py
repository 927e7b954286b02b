"""Remove the mean and the seasons from the input of a variance filter, and fit the log scale."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._base.engine import select_and_solve
from .._base.model_options import has_seasonal_terms, parse_model_options, resolve_switch
from .._base.parameters import TuningOptions
from .._data.layout import ParsedInput
from .._data.observations import Observations
from .._losses import GammaLoss
from .._solvers.penalties import PENALTIES
from .._solvers.prediction import compute_linear_predictor
from .._solvers.problem import Model, Panel
from .._structural.components import ModelOptions
from .._structural.structure import PanelModels, SeriesModel
from .._utils.arrays import Array
from .._utils.validation import check_choice, check_number, is_auto
from .criterion import make_student_t_criterion
from .dispersion import estimate_df, remove_offsets
from .mean import SeriesMean, estimate_means
from .result import VarianceResult
from .squares import center_series, find_valid_observations, square_residuals
from .structure import SquaredSeries, screen_series


class VarianceInput(NamedTuple):
    """The standardized squares of the residuals, with everything that does not depend on λ.

    The fields after `data` have one entry per series.
    """

    data: Observations
    """Its offsets are the seasonal terms."""
    series: list[SquaredSeries]
    means: list[SeriesMean]
    dfs: Array
    is_seasonal: Array
    """Whether the fit includes the seasonality of the structural model."""

    def build_structure(self) -> PanelModels:
        """Return the structural models, which are estimated on first use."""
        has_seasonality = bool(self.is_seasonal.any())
        return PanelModels(partial(_get_model, self.series), len(self.series), has_seasonality)

    def split_batches(self) -> Iterator[tuple[Array, VarianceInput]]:
        """Yield the indices and the input of each group of series that can be fitted together."""
        for df, is_seasonal in sorted(set(zip(self.dfs, self.is_seasonal, strict=True))):
            indices = np.flatnonzero((self.dfs == df) & (self.is_seasonal == is_seasonal))
            series, means = [self.series[i] for i in indices], [self.means[i] for i in indices]
            data = self.data.select_series(indices)
            yield (
                indices,
                VarianceInput(data, series, means, self.dfs[indices], self.is_seasonal[indices]),
            )


def _get_model(series: list[SquaredSeries], index: int) -> SeriesModel:
    return series[index].model


def prepare_input(estimator: Any, parsed: ParsedInput, is_default_fit: bool) -> VarianceInput:
    """Validate the parameters that describe the model, and apply them to the raw values."""
    raw_data, is_valid = parsed.data, find_valid_observations(parsed)
    options = parse_model_options(estimator, raw_data.axis)
    means = [SeriesMean()] * len(raw_data.panel)
    residuals, signs = raw_data.panel.targets.copy(), np.sign(raw_data.panel.targets)
    if resolve_switch(estimator, "fit_mean", is_default_fit):
        valid_data = raw_data if is_valid.all() else raw_data.filter_observations(is_valid)
        valid_indices = np.flatnonzero(is_valid)
        means = estimate_means(valid_data, options, _fit_pilot_log_scales)
        for index, mean in enumerate(means):
            if mean:
                rows = valid_indices[valid_data.panel.series[index]]
                panel = valid_data.panel.get_series(index)
                residuals[rows], signs[rows] = center_series(panel, mean.evaluate(panel.times))
    data, signs = square_residuals(raw_data.replace_targets(residuals), is_valid), signs[is_valid]

    dfs = _resolve_dfs(estimator, data.panel, signs)
    series = _split_series(estimator, data, signs, dfs, options)
    has_seasonality = has_seasonal_terms(estimator, is_default_fit)
    is_seasonal = screen_series(series) if has_seasonality else np.zeros(len(series), bool)
    if is_seasonal.any():
        offsets = np.concatenate([part.evaluate_seasonality(part.panel.times) for part in series])
        data = data._replace(panel=data.panel.add_offsets(offsets))
        dfs = _resolve_dfs(estimator, remove_offsets(data.panel), signs)
    return VarianceInput(data, series, means, dfs, is_seasonal)


def _split_series(
    estimator: Any, data: Observations, signs: Array, dfs: Array, options: ModelOptions
) -> list[SquaredSeries]:
    is_required = bool(options.periods.given) or estimator.holidays is not None
    is_required |= resolve_switch(estimator, "calendar_effects", False)
    series = []
    for index, (level, df) in enumerate(zip(data.levels, dfs, strict=True)):
        panel, rows = data.panel.get_series(index), data.panel.series[index]
        options.periods.check_span(panel.grid)
        series.append(SquaredSeries(panel, signs[rows], level, df, options, is_required))
    return series


def _resolve_dfs(estimator: Any, panel: Panel, signs: Array) -> Array:
    """Validate `loss` and `df`, and return each series' df (infinity for the Gaussian loss)."""
    loss, df = estimator.loss, estimator.df
    check_choice("loss", loss, ("gaussian", "student_t"))
    if not is_auto(df):
        check_number("df", df, np.nextafter(2, 3), np.inf, "'auto' or a number above 2")
    if loss == "student_t" and is_auto(df):
        return estimate_df(panel, signs)
    return np.full(len(panel), np.inf if loss == "gaussian" else df, float)


def _fit_pilot_log_scales(raw_data: Observations, means: Array) -> Array:
    """Return the log scale of the residuals from `means`, under the default parameters."""
    residuals, signs = center_series(raw_data.panel, means)
    data = square_residuals(raw_data.replace_targets(residuals))
    model = Model(GammaLoss(), PENALTIES["lasso"](2))
    criterion = make_student_t_criterion(model, data.panel, signs)
    solution = select_and_solve(data, model, TuningOptions(None), criterion)[1]
    return compute_linear_predictor(data.panel, solution)


def fit_variance(prepared: VarianceInput, model: Model, tuning: TuningOptions) -> VarianceResult:
    """Fit the squares, selecting λ by the Student's t criterion if requested."""
    data, criterion = prepared.data, None
    if tuning.is_model_based:
        signs = np.concatenate([series.signs for series in prepared.series])
        criterion = make_student_t_criterion(model, data.panel, signs)
    lams, solution, scores = select_and_solve(data, model, tuning, criterion)
    structure = prepared.build_structure()
    is_default_fit, series, means = tuning.is_model_based, prepared.series, prepared.means
    return VarianceResult(
        model, data, lams, solution, scores, structure, is_default_fit, series, means
    )
