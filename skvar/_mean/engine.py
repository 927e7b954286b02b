"""Apply the structural model to the input of a mean filter, and fit the trend."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._base.engine import select_and_solve
from .._base.model_options import defer_model_options, has_seasonal_terms, resolve_switch
from .._base.parameters import TuningOptions
from .._data.observations import Observations
from .._losses import Loss
from .._solvers.problem import Model, Panel, Solution
from .._structural.components import ModelOptions
from .._structural.priors import EDF_COST
from .._structural.structure import NO_COPIES, PanelModels, SeriesModel, estimate_series_model
from .._tuning.risk import RiskCriterion
from .._tuning.scores import LamScores
from .._utils.arrays import Array
from .result import MeanResult


class MeanFit(NamedTuple):
    """The standardized λ of each series, the solution there, and the scores of any candidates."""

    lams: Array
    solution: Solution
    scores: LamScores | None


class MeanProblem(NamedTuple):
    """The standardized input of the search for λ and of the solver."""

    model: Model
    tuning: TuningOptions
    data: Observations
    structure: PanelModels
    posterior: tuple[Array, ...]
    """The arguments of `RiskCriterion` from the structural models, if they select λ."""

    def build_result(self, fit: MeanFit) -> MeanResult:
        """Combine the problem with its `fit`."""
        return MeanResult(self.model, self.data, *fit, self.structure, self.tuning.is_model_based)


def _estimate_model(
    panel: Panel,
    loss: Loss,
    get_options: Callable[[], ModelOptions],
    switches: tuple[bool, bool],
    series: int,
) -> SeriesModel:
    return estimate_series_model(panel.get_series(series), loss, get_options(), *switches)


def _merge_repeated_rows(data: Observations) -> tuple[Observations, Array]:
    """If all tied observations are copies, keep the first of each with their total weight.

    Every statistic then treats a repeated row as a weight of 2. Also returns the rows of the copies
    and those of their originals, shape (2, n_copies).
    """
    panel = data.panel
    if not panel.has_ties:
        return data, NO_COPIES
    originals, fields = panel.times.searchsorted(panel.times), (panel.targets, panel.covariates)
    if not all(np.array_equal(field, field[originals]) for field in fields):
        return data, NO_COPIES
    is_copy = originals != np.arange(originals.size)
    copies = data.get_row_indices(np.array([np.flatnonzero(is_copy), originals[is_copy]]))
    data, weights = (
        data.filter_observations(~is_copy),
        panel.pool_ties(panel.targets, panel.weights)[1],
    )
    return data._replace(panel=replace(data.panel, weights=weights, has_ties=False)), copies


def apply_structure(
    estimator: Any, raw_data: Observations, loss: Loss, is_default_fit: bool
) -> tuple[Observations, PanelModels]:
    """Standardize `raw_data`, drop its outliers, and add its seasonality and its lower bound.

    The model always resolves "auto" as a default fit does, so that it does not depend on λ. The
    parameters decide which of its parts the fit uses.
    """
    names = "drop_outliers", "nonnegative"
    switches = resolve_switch(estimator, names[0], True), resolve_switch(estimator, names[1], True)
    drops_outliers, is_bounded = (resolve_switch(estimator, name, is_default_fit) for name in names)
    # The folds of a given cv refer to the rows.
    raw_data, copies = (
        _merge_repeated_rows(raw_data) if estimator.cv is None else (raw_data, NO_COPIES)
    )
    get_options = defer_model_options(estimator, raw_data.axis)
    structure = PanelModels(
        partial(_estimate_model, raw_data.panel, loss, get_options, switches),
        len(raw_data.panel),
        has_seasonal_terms(estimator, is_default_fit),
        copies=copies,
    )
    if drops_outliers:
        is_outlier = np.concatenate([model.is_outlier for model in structure.models])
        if is_outlier.any():
            cells = (
                np.arange(is_outlier.size)
                if raw_data.cell_indices is None
                else raw_data.cell_indices
            )
            cells = cells[is_outlier]
            structure.outlier_indices = np.union1d(cells, copies[0, np.isin(copies[1], cells)])
            raw_data = raw_data.filter_observations(~is_outlier)
    data = raw_data.standardize_targets(loss)
    panel = data.panel
    if seasonal_models := structure.list_seasonal_models():
        offsets = np.zeros(panel.times.size)
        for series, model, decomposition in seasonal_models:
            rows, unit = panel.series[series], model.scale / data.scales[series]
            offsets[rows] = unit * decomposition.evaluate_seasonality(panel.times[rows])
        panel = panel.add_offsets(offsets)
    if is_bounded and loss.has_identity_link:
        is_nonnegative = panel.series.reduce(np.minimum, raw_data.panel.targets) >= 0
        if is_nonnegative.any():
            panel = replace(
                panel, lower_bounds=np.where(is_nonnegative, -data.levels / data.scales, -np.inf)
            )
    return data._replace(panel=panel), structure


def _evaluate_posterior(data: Observations, structure: PanelModels) -> tuple[Array, Array, Array]:
    """Return the arguments of `RiskCriterion` that come from the structural models."""
    panel, fit, factors = data.panel, data.panel.targets.copy(), np.ones(len(data.panel))
    knot_costs = np.zeros(fit.size)
    for series, model in enumerate(structure.models):
        if decomposition := model.decomposition:
            rows, unit = panel.series[series], model.scale / data.scales[series]
            values = decomposition.evaluate_fit(panel.times[rows], panel.covariates[rows])
            fit[rows] = unit * values + (model.level - data.levels[series]) / data.scales[series]
            factors[series] = decomposition.compute_optimism_factor()
            powers = unit**2 * decomposition.compute_passband_powers()
            knot_costs[rows] = EDF_COST * np.interp(panel.times[rows], decomposition.times, powers)
    return fit, factors, knot_costs


def build_problem(
    estimator: Any, raw_data: Observations, model: Model, tuning: TuningOptions
) -> MeanProblem:
    """Prepare the fit of `model` to `raw_data`, whose targets are in input units."""
    data, structure = apply_structure(estimator, raw_data, model.loss, tuning.is_model_based)
    posterior = _evaluate_posterior(data, structure) if tuning.is_model_based else ()
    return MeanProblem(model, tuning, data, structure, posterior)


def solve_problem(problem: MeanProblem) -> MeanFit:
    """Select λ and solve for the trend."""
    model, tuning, data, _, posterior = problem
    criterion = RiskCriterion(model, data.panel, *posterior) if posterior else None
    return MeanFit(*select_and_solve(data, model, tuning, criterion))


def fit_mean(
    estimator: Any, raw_data: Observations, model: Model, tuning: TuningOptions
) -> MeanResult:
    """Select λ and fit `model` to `raw_data`, whose targets are in input units."""
    problem = build_problem(estimator, raw_data, model, tuning)
    return problem.build_result(solve_problem(problem))
