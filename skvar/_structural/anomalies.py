"""Anomaly scores of the observations under a fitted model, and the gross outliers among them."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d

from .._utils.arrays import Array
from . import priors
from .decomposition import Decomposition
from .kalman import OUTLIER, SHOCK, SLOPE_CHANGE, STEP, StateSpaceData
from .outliers import compute_spikes, compute_threshold, find_isolated, find_recurring
from .pulses import CENTER, sum_pulses
from .state_space import Mode
from .working_series import WorkingSeries


def compute_anomaly_scores(model: Decomposition) -> Array:
    """Return each observation's deletion residual over its standard deviation."""
    series, mode, panel = model.series, model.modes[0], model.series.panel
    residuals, deviations = mode.compute_deletion_residuals()
    total_weights = series.pooled_weights
    residuals = panel.expand_to_observations(residuals - series.values) + series.responses
    scores = residuals * np.sqrt(
        series.weights / panel.expand_to_observations(total_weights * deviations**2)
    )
    if series.expansion_point is None:
        return scores
    # A deviance residual replaces the Pearson residual, which is skewed at low counts.
    loss, theta = series.loss, series.expansion_point
    pearson = np.square(series.responses - theta) * series.weights / (2 * panel.weights)
    deviances = np.maximum(loss.compute_value(theta, panel.targets), 0)
    return scores * np.sqrt(np.minimum(deviances / (pearson + 1e-300), 1))


def find_gross_outliers(model: Decomposition) -> Array:
    """Return the mask of the observations that are isolated, rare and extreme under `model`."""
    series, mode, panel = model.series, model.modes[0], model.series.panel
    has_candidates = mode.intervention_counts[OUTLIER] or mode.intervention_counts[SHOCK]
    if panel.grid.size < priors.MIN_SEASON_LENGTH or not (has_candidates or series.is_sparse):
        return np.zeros(panel.targets.size, bool)
    if series.is_sparse:
        return _find_extreme_events(model)
    # A value that is ordinary elsewhere is no gross outlier in a quiet period.
    relative_scales = np.minimum(mode.data.scales / mode.problem.scales, 1)
    scores = np.abs(compute_anomaly_scores(model)) * panel.expand_to_observations(relative_scales)
    is_extreme = scores > priors.MIN_OUTLIER_SCORE
    if not is_extreme.any():
        return is_extreme
    # A huge outlier distorts the model, so those that are negligible beside it wait for a refit.
    is_extreme &= scores > max(compute_threshold(scores), scores.max() / priors.MIN_OUTLIER_SCORE)
    is_candidate = mode.data.interventions[[OUTLIER, SHOCK]].any(axis=0)
    is_candidate &= panel.pool_ties(1.0 * is_extreme, panel.weights)[0] > 0
    is_candidate &= ~find_recurring(
        panel.grid, mode.compute_outlier_effects(), model.seasonality.periods
    )
    return is_extreme & panel.expand_to_observations(_select_isolated(mode, is_candidate))


def _select_isolated(mode: Mode, is_candidate: Array) -> Array:
    """Return the candidates that lie in no burst, and beside no change, of a comparable size."""
    sizes, changes = np.abs(mode.compute_deletion_residuals()[0]), np.abs(mode.compute_sizes())
    is_candidate, ends = (
        is_candidate.copy(),
        np.r_[: priors.MAX_RUN_LENGTH, -priors.MAX_RUN_LENGTH : 0],
    )
    # At either end, a step of a usual size cannot be told from an outlier.
    is_candidate[ends] &= sizes[ends] > compute_threshold(changes[STEP])
    sizes = maximum_filter1d(sizes * is_candidate, 2 * priors.MAX_RUN_LENGTH + 1)
    adjacent = np.convolve(changes[STEP] + changes[SLOPE_CHANGE], np.ones(3), "same")
    disturbances = np.abs(mode.transients.excursions) + adjacent
    is_disturbed = (disturbances > sizes / priors.MIN_OUTLIER_SCORE) & (sizes > 0)
    return find_isolated(is_candidate, is_disturbed)


def _find_extreme_events(model: Decomposition) -> Array:
    """Return the gross outliers of a sparse series, whose model has no outlier terms."""
    series, panel = model.series, model.series.panel
    values = series.responses if series.loss.has_identity_link else np.sqrt(panel.targets)
    spikes = np.where(series.is_boundary, 0.0, compute_spikes(values))
    is_explained = np.abs(model.offsets + series.covariates @ model.coef) > np.abs(model.residuals)
    is_extreme = find_isolated(np.abs(spikes) > compute_threshold(spikes), ~series.is_boundary)
    return is_extreme & ~panel.expand_to_observations(is_explained)


def delete_outliers(model: Decomposition, is_gross: Array) -> Decomposition | None:
    """Return the model of a long series without these observations, or None if it needs a refit.

    It needs none if it already ignores them, and they hold less energy than the noise, so that
    they cannot have misled the search.
    """
    series, is_kept = model.series, ~is_gross
    if not model.modes[0].is_long or series.panel.has_ties or not series.loss.has_identity_link:
        return None
    for mode in model.modes:
        # The variance of an outlier, relative to that of the noise, is its squared score.
        variances = mode.data.interventions[:, is_gross]
        is_ignored = variances[OUTLIER].all() and np.count_nonzero(variances) == variances.shape[1]
        if not is_ignored or variances.sum() > is_gross.size:
            return None
    panel = series.panel.take_observations(is_kept)
    series = WorkingSeries.from_panel(panel, series.loss, series.transform)
    modes = [_take_rows(mode, is_kept, panel.grid) for mode in model.modes]
    return replace(model, series=series, offsets=model.offsets[is_kept], modes=modes)


def _take_rows(mode: Mode, is_kept: Array, times: Array) -> Mode:
    """Return `mode` with the same estimates at the kept rows, which lie at `times`."""
    problem, data, pulses = mode.problem, mode.remove_pulses().data, mode.pulses.copy()
    pulses[:, CENTER] -= np.flatnonzero(~is_kept).searchsorted(pulses[:, CENTER])
    data = StateSpaceData(
        np.diff(times, prepend=times[0]),
        data.values[is_kept] - sum_pulses(pulses, times.size),
        data.scales[is_kept],
        data.is_counted[is_kept],
        data.interventions.compress(is_kept, axis=1),
    )
    problem = problem._replace(
        targets=problem.targets[is_kept],
        scales=problem.scales[is_kept],
        design=problem.design._replace(columns=problem.design.columns[is_kept]),
        residual_count=problem.residual_count - (is_kept.size - times.size),
        is_regular=False,
    )
    return replace(mode, problem=problem, data=data, pulses=pulses)
