"""Evaluation of a solution at arbitrary times."""

import numpy as np

from .._utils.arrays import Array, Segments
from .penalties import Lasso
from .problem import SHAPE_CONSTRAINTS, Model, Panel, Solution


def interpolate_trend(
    model: Model,
    grid: Array,
    grid_series: Segments,
    states: Array,
    times: Array,
    query_series: Segments,
) -> Array:
    """Interpolate or extrapolate θ to `times`, which `query_series` partitions into series."""
    penalty = model.penalty
    constraint_order = SHAPE_CONSTRAINTS[model.shape][0] if model.shape else 0
    if constraint_order and max(penalty.order, constraint_order) > 1:
        # Linear interpolation preserves the shape constraint, whereas a spline can overshoot.
        penalty = Lasso(2)
    # Constant extrapolation would violate convexity or concavity.
    if model.loss.has_constant_extrapolation and constraint_order < 2:
        first, last = grid[grid_series.starts[:-1]], grid[grid_series.starts[1:] - 1]
        times = np.clip(times, query_series.broadcast(first), query_series.broadcast(last))
    return penalty.interpolate_states(
        penalty.order, grid, grid_series.starts, states, times, query_series.starts
    )


def evaluate_trends(model: Model, panel: Panel, solution: Solution, times: Array) -> Array:
    """Evaluate θ for every series, giving shape (n_series, n_times).

    `times` has shape (n_times,) if the series share them, and (n_series, n_times) otherwise.
    """
    n_series, n_times = len(panel), times.shape[-1]
    flat_times = np.tile(times, n_series) if times.size < n_series * n_times else times.reshape(-1)
    partition = Segments(np.arange(n_series + 1) * n_times)
    trend = interpolate_trend(
        model, panel.grid, panel.grid_series, solution.states, flat_times, partition
    )
    return trend.reshape(n_series, n_times)


def compute_linear_predictor(panel: Panel, solution: Solution) -> Array:
    """Compute θ + covariates·β + offset at each observation. It may be a view of `solution`."""
    return _add_covariates_and_offsets(
        panel.expand_to_observations(solution.levels), panel, solution
    )


def predict_panel(model: Model, panel: Panel, solution: Solution, new_panel: Panel) -> Array:
    """Compute θ + covariates·β + offset for `new_panel`, which has the same series as `panel`."""
    trend = interpolate_trend(
        model, panel.grid, panel.grid_series, solution.states, new_panel.times, new_panel.series
    )
    return _add_covariates_and_offsets(trend, new_panel, solution)


def _add_covariates_and_offsets(trend: Array, panel: Panel, solution: Solution) -> Array:
    if panel.covariates.size:
        trend = trend + panel.covariates @ solution.coef
    return panel.apply_offsets(trend)
