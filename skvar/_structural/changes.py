"""Level and slope changes on the scale of θ: their times, confidence limits and sizes."""

from collections import Counter
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import chdtri

from .._losses.poisson import ZERO_TARGET_FRACTION
from .._utils.arrays import Array
from . import priors
from .change_fit import IRLS_ITERATIONS, IRLS_TOLERANCE, ChangeFit, fit_changes
from .change_noise import MIN_ROWS
from .change_ramps import is_gradual_change
from .change_search import compute_statistics, compute_threshold, list_changes, refit_noise
from .decomposition import Decomposition
from .interventions import compute_profile
from .kalman import LEVEL, SLOPE_CHANGE, STEP, allocate_workspace
from .state_space import Mode
from .tweedie import compute_step_deviances
from .working_series import MAX_NEWTON_STEP, WorkingSeries

DRAW_COUNT = 8
"""Size of the sample of noise models over which a standard error is averaged."""
VAGUE_VARIANCE = 1e3
"""Prior variance of a size, relative to its sampling variance. More would lose too many digits."""
TIME_TOLERANCE = 1e-3
"""A slope change whose time has a smaller standard error, in rows, lies exactly at a row."""
MAX_DEVIANCE = 1e100
"""Bound on a deviance and on the inverse of a dispersion, so that their product is finite."""


class Change(NamedTuple):
    """One change. Times are indices of distinct times; sizes are on the standardized scale of θ."""

    time: int
    earliest: int
    latest: int
    size: float
    se: float
    kind: int


class Profile(NamedTuple):
    """The profile likelihood of the time of one change, with all else held fixed."""

    first_row: int
    statistics: Array
    """Deviance that the change explains at each row from `first_row` on."""
    information: float
    """Information on its size, relative to 1/σ²."""


def _compute_dispersion(fit: ChangeFit, rows: slice) -> float:
    """Return the factor by which twice the loss exceeds a deviance, in these `rows`."""
    series, mode = fit.series, fit.mode
    weights = series.panel.pool_ties(series.responses, series.weights)[1][rows]
    factors = weights * mode.data.scales[rows] ** 2
    return max(float(mode.variances[0] * np.average(factors, weights=weights)), 1 / MAX_DEVIANCE)


def _compute_likelihood_ratio(fit: ChangeFit, theta: Array, rows: Array, kind: int) -> float:
    """Return the deviance that the change at `rows[1]` explains between its neighbors."""
    panel, loss = fit.series.panel, fit.series.loss
    (first, row, stop), size = rows, fit.mode.compute_sizes()[kind, rows[1]]
    part = slice(
        panel.times.searchsorted(panel.grid[first]),
        panel.times.searchsorted(panel.grid[stop - 1], "right"),
    )
    times, targets, weights = panel.times[part], panel.targets[part], panel.weights[part]
    distances = np.maximum(times - panel.grid[row - 1], 0)
    effects = size * (distances if kind == SLOPE_CHANGE else distances > 0)
    basis = np.vander((times - times.mean()) / np.ptp(times), 1 + (kind == SLOPE_CHANGE))
    # The first step projects the change onto the basis. The others are steps of Fisher scoring.
    null, curvatures = theta[part] - effects, loss.compute_expected_curvature(theta[part], targets)
    residuals, minimum = effects, np.inf
    for iteration in range(2 * IRLS_ITERATIONS):
        weighted = basis.T * (weights * curvatures)
        steps = basis @ np.linalg.lstsq(weighted @ basis, weighted @ residuals)[0]
        null += steps / max(np.abs(steps).max() / MAX_NEWTON_STEP, 1) if iteration else steps
        minimum = min(minimum, float(weights @ loss.compute_value(null, targets)))
        if iteration and np.abs(steps).max() < IRLS_TOLERANCE**0.5:
            break
        curvatures = loss.compute_expected_curvature(null, targets).clip(1e-300)
        residuals = -loss.compute_gradient(null, targets) / curvatures
    gain = minimum - weights @ loss.compute_value(theta[part], targets)
    return (
        2
        * np.clip(gain, -MAX_DEVIANCE, MAX_DEVIANCE)
        / _compute_dispersion(fit, slice(first, stop))
    )


def _compute_likelihood_ratios(fit: ChangeFit, rows: Array, kinds: Array) -> Array:
    """Return the deviance that each change explains, under a link or in a sparse series."""
    loss, panel, theta = fit.series.loss, fit.series.panel, fit.compute_theta()
    if loss.has_identity_link:
        ratios = compute_statistics(fit.mode, kinds, rows)
    else:
        bounds = sliding_window_view(np.r_[0, rows, panel.grid.size], 3)
        ratios = np.array(
            [
                _compute_likelihood_ratio(fit, theta, *pair)
                for pair in zip(bounds, kinds, strict=True)
            ]
        )
    if not fit.series.is_sparse or loss.is_scale_likelihood:
        return ratios
    excesses = np.array([panel.targets, loss.apply_inverse_link(theta)]) - panel.targets.min()
    (amounts, means), weights = panel.pool_ties(excesses, panel.weights)
    deviances = compute_step_deviances(amounts, weights, means, rows)
    return np.where(kinds == STEP, np.minimum(ratios, deviances), ratios)


def _prune_changes(fit: ChangeFit, level: float) -> ChangeFit:
    """Remove the changes that fail a likelihood ratio test, the weakest first.

    The search is in effect a score test, which overstates a few events where the rate is low.
    """
    row_count = fit.mode.data.values.size
    while fit.change_count:
        if not fit.series.loss.has_identity_link:
            fit = _locate_changes(fit.refit_sizes())[0].refit_sizes()
        rows, kinds = np.transpose(list_changes(fit.mode))
        ratios = _compute_likelihood_ratios(fit, rows, kinds)
        # Two neighbors may stand for one change, so only the weaker is removed.
        padded = np.pad(ratios, 1, constant_values=np.inf)
        is_removed = (ratios < padded[:-2]) & (ratios <= padded[2:])
        is_removed &= ratios < compute_threshold(level, row_count)
        if not is_removed.any():
            break
        extra = fit.mode.data.interventions.copy()
        extra[kinds[is_removed], rows[is_removed]] = 0.0
        fit = fit.with_interventions(extra)
        if fit.series.loss.has_identity_link:
            fit = fit._replace(mode=refit_noise(fit.mode))
    return fit


def _compute_loss_profile(fit: ChangeFit, theta: Array, rows: tuple[int, int, int]) -> Array:
    """Return minus the deviance of a level change at each row from `first` up to `stop`."""
    (first, row, stop), series, panel = rows, fit.series, fit.series.panel
    start, middle, end = panel.times.searchsorted(panel.grid[[first, row, stop - 1]])
    size = np.diff(fit.mode.smoothed.moments[LEVEL, row - 1 : row + 1])
    earlier = theta[start:end] - size * (np.arange(start, end) >= middle)
    targets, compute_value = panel.targets[start:end], series.loss.compute_value
    gains = compute_value(earlier + size, targets) - compute_value(earlier, targets)
    totals = np.append(
        0, np.cumsum(2 * panel.weights[start:end] * gains.clip(-MAX_DEVIANCE, MAX_DEVIANCE))
    )
    deviances = totals[panel.times.searchsorted(panel.grid[first:stop]) - start]
    return deviances / _compute_dispersion(fit, slice(first, stop))


def _locate_changes(fit: ChangeFit) -> tuple[ChangeFit, list[Profile]]:
    """Move each change to the maximum of its profile likelihood, and return the profiles.

    Under a link, the quadratic model of the loss is poor across a level change. The loss itself
    replaces it.
    """
    mode, profiles = fit.mode, []
    settings, workspace = mode.build_settings(), allocate_workspace(mode.data.values.size)
    for row, kind in list_changes(mode):
        first, squares, _, information = compute_profile(mode.data, settings, workspace, kind, row)
        profiles.append(Profile(first, squares / mode.variances[0], information))
    if fit.series.loss.has_identity_link:
        return fit, profiles
    theta, extra, previous = fit.compute_theta(), mode.data.interventions.copy(), 0
    for index, (row, kind) in enumerate(list_changes(mode)):
        if kind == STEP:
            first, statistics, _ = profiles[index]
            statistics = _compute_loss_profile(fit, theta, (first, row, first + statistics.size))
            profiles[index] = profiles[index]._replace(statistics=statistics)
            lowest = max(first, previous + 1)
            variance, extra[STEP, row] = extra[STEP, row], 0.0
            row = lowest + int(statistics[lowest - first :].argmax())
            extra[STEP, row] = variance
        previous = row
    return fit.with_interventions(extra), profiles


def _estimate_sizes(fit: ChangeFit, informations: Array) -> tuple[Array, Array, Array]:
    """Return the generalized least-squares size of each change, and its variance.

    The last result is the variance of a level change at each slope change. `informations` need
    only have the order of magnitude of those of the sizes.
    """
    extra, (rows, kinds) = fit.mode.data.interventions, np.transpose(list_changes(fit.mode))
    # Iterative refinement removes the prior's effect on the sizes and on σ².
    mode, sizes = fit.mode, np.zeros(extra.shape)
    for _ in range(2):
        sizes[kinds, rows] += extra[kinds, rows] * mode.smoothed.scores[kinds, rows]
        effects = np.cumsum(sizes[STEP] + mode.data.gaps * np.cumsum(sizes[SLOPE_CHANGE]))
        mode = replace(mode, data=mode.data._replace(values=fit.mode.data.values - effects))
    count = mode.problem.residual_count
    factor = count / max(count - rows.size, 1)

    # To first order, an unknown time of a slope change is a level change of unknown size.
    free = extra.copy()
    free[STEP, rows] = VAGUE_VARIANCE * mode.data.scales[rows] ** 2
    free[kinds, rows] = np.minimum(VAGUE_VARIANCE / informations.clip(1e-300), extra[kinds, rows])
    freed = replace(mode, data=mode.data._replace(interventions=free))
    indices = np.array([kinds, np.full(rows.size, STEP)]), rows
    # The variance is averaged over a systematic sample of the posterior of the noise model.
    posterior, variances = mode.evaluate(mode.candidates), np.zeros((2, rows.size))
    masses = np.cumsum(np.exp((posterior.deviances[0] - posterior.deviances) / 2))
    draws = masses.searchsorted((np.arange(DRAW_COUNT) + 0.5) / DRAW_COUNT * masses[-1])
    for draw, repeats in Counter(draws.tolist()).items():
        workspace = freed.with_candidate(posterior.candidates[draw]).smoothed
        # The smoother's information includes the prior variance of the change itself.
        errors = np.abs(1 / workspace.informations[indices].clip(1e-300) - free[indices])
        variances += repeats / DRAW_COUNT * posterior.variances[draw] * errors
    if (covariates := fit.series.covariates).size:
        effects = np.array(
            [
                replace(mode, data=mode.data._replace(values=column)).compute_sizes()[kinds, rows]
                for column in np.ascontiguousarray(covariates.T)
            ]
        )
        solution = np.linalg.solve(fit.update_coef()[1], effects)
        variances[0] += posterior.variances[0] * (effects * solution).sum(axis=0)
    return sizes[kinds, rows], factor * variances[0], factor * variances[1]


def _measure_changes(fit: ChangeFit, level: float) -> tuple[list[Change], ChangeFit]:
    """Return each change with its confidence limits and size, and the fit at those sizes."""
    mode, (fit, profiles) = fit.mode, _locate_changes(fit)
    fit, changes = fit.refit_sizes(), []
    estimates = _estimate_sizes(fit, np.array([profile.information for profile in profiles]))
    # The likelihood ratio has Siegmund's limit law for a step, and is χ² for a slope change.
    step_limit, slope_limit = -2 * np.log(1 - np.sqrt(level)), chdtri(1, 1 - level)
    for (row, kind), (first, statistics, _), size, variance, step_variance in zip(
        list_changes(fit.mode), profiles, *estimates, strict=True
    ):
        limit, shift, margin = step_limit, 0, 0
        if kind == SLOPE_CHANGE:
            # The profile holds the noise model and the other times fixed. Freeing them flattens it
            # by the ratio of the two variances of a level change at this row.
            inflation = step_variance * mode.smoothed.informations[STEP, row] / mode.variances[0]
            # Its variance enters between two rows, so the vertex is the earlier one. The true
            # vertex may lie between rows, so the limits are rounded outward.
            is_uncertain = step_variance > (TIME_TOLERANCE * size * mode.data.gaps[row]) ** 2
            limit, shift, margin = slope_limit * max(inflation, 1), 1, int(is_uncertain)
        inside = first - shift + (statistics >= statistics[row - first] - limit).nonzero()[0]
        limits = inside[0] - margin, inside[-1] + margin
        changes.append(Change(row - shift, *limits, size, np.sqrt(variance), kind))
    return changes, fit


def _mark_infinite_steps(changes: list[Change], series: WorkingSeries) -> list[Change]:
    """A segment with only zero counts, or only successes, has an infinite θ."""
    panel, targets = series.panel, series.panel.targets
    starts = panel.times.searchsorted(panel.grid[[0, *(change.time for change in changes)]])
    is_high = series.loss.is_proportion_likelihood & (targets > 1 - 2 * ZERO_TARGET_FRACTION)
    is_zero = targets <= 2 * ZERO_TARGET_FRACTION * targets.mean()
    signs = np.diff(
        1 * np.logical_and.reduceat(is_high, starts) - np.logical_and.reduceat(is_zero, starts)
    )
    return [
        change._replace(size=np.copysign(np.inf, sign), se=np.inf)
        if sign and change.kind == STEP
        else change
        for change, sign in zip(changes, signs, strict=True)
    ]


def _drop_spikes(changes: list[Change], row_count: int) -> list[Change]:
    """Drop each pair of opposite level changes that encloses at most `MAX_RUN_LENGTH` rows.

    At either end of the series, a spike is a single level change.
    """
    kept: list[Change] = []
    for change in changes:
        last = kept[-1] if kept else None
        if (
            last
            and last.kind == change.kind == STEP
            and change.time - last.time <= priors.MAX_RUN_LENGTH
            and abs(last.size + change.size) < min(abs(last.size), abs(change.size))
        ):
            kept.pop()
        elif (
            change.kind != STEP
            or priors.MAX_RUN_LENGTH < change.time < row_count - priors.MAX_RUN_LENGTH
        ):
            kept.append(change)
    return kept


def _merge_ramps(changes: list[Change], fit: ChangeFit) -> list[Change]:
    """Replace the two slope changes of each ramp by one level change.

    A ramp is a segment that is shorter than both of its neighbors, and rises or falls by more.
    """
    times, levels = fit.series.panel.grid, fit.mode.smoothed.moments[LEVEL]
    bounds = np.array([0, *(change.time for change in changes), times.size - 1])
    is_step = np.array([*(change.kind == STEP for change in changes), False])
    durations, rises = np.diff(times[bounds]), levels[bounds[1:] - is_step] - levels[bounds[:-1]]
    merged = list(changes)
    for index in range(len(changes) - 1, 0, -1):
        first, last = changes[index - 1], changes[index]
        # A recovery starts at the time of a level change, so the segment between them is empty.
        neighbors = [index - 1 - (index > 1 and durations[index - 1] == 0), index + 1]
        if (
            first.kind == last.kind == SLOPE_CHANGE
            and durations[index] < durations[neighbors].min()
            and abs(rises[index]) > np.abs(rises[neighbors]).max()
        ):
            middle, se = (
                (first.time + last.time + 1) // 2,
                durations[index] * min(first.se, last.se),
            )
            ramp = Change(middle, first.time + 1, last.time, rises[index], se, STEP)
            merged[index - 1 : index + 1] = [ramp]
    return merged


def _merge_gradual_changes(changes: list[Change], mode: Mode) -> list[Change]:
    """Replace each run of slope changes of one sign that approximates a curve by their sum."""
    slopes = [index for index, change in enumerate(changes) if change.kind == SLOPE_CHANGE]
    runs = [list(run) for _, run in groupby(slopes, lambda index: changes[index].size > 0)]
    if not (runs := [run for run in runs if len(run) >= priors.GRADUAL_CHANGE_COUNT]):
        return changes
    rows, kinds = np.transpose(list_changes(mode))
    sizes, merged = np.array([change.size for change in changes]), list(changes)
    bounds = np.pad(rows, 2, constant_values=(0, mode.data.values.size))
    for run in reversed(runs):
        first, last, part = changes[run[0]], changes[run[-1]], slice(run[0], run[-1] + 1)
        window = slice(bounds[run[0]], bounds[run[-1] + 4])  # Two more segments on either side.
        if is_gradual_change(mode, rows[part], kinds[part], sizes[part], window):
            time = round(np.average(rows[run] - 1, weights=sizes[run]))
            # The sum is the difference between the slopes of the two outer segments.
            size, se = sizes[run].sum(), np.hypot(first.se, last.se)
            merged[part] = [Change(time, first.earliest, last.latest, size, se, SLOPE_CHANGE)]
    return merged


def _invert_transform(change: Change, fit: ChangeFit, model: Decomposition) -> Change:
    """Convert the size of `change` and its standard error from the Box–Cox scale to that of θ."""
    transform, factor = model.series.transform, fit.boxcox_factor
    levels = fit.mode.smoothed.moments[LEVEL] / factor
    if transform.power == 0:  # The smearing correction is then a factor on every difference.
        noise = 0.0 if model.series.loss.is_robust else model.residuals
        levels = levels + transform.estimate_bias(model.offsets + noise)
    if change.kind == STEP:
        center, size = levels[change.time - 1 : change.time + 1].mean(), change.size / factor
        before, after = transform.invert(center + np.array([-size, size]) / 2)
        ratio = (after - before) / change.size
    else:
        ratio = transform.compute_derivative(levels[change.time]) / factor
    return change._replace(size=ratio * change.size, se=ratio * change.se)


def _expand_cycles(change: Change, starts: Array) -> Change:
    """Convert the times of `change` from cycles to rows. `starts` ends with the number of rows.

    A change within a cycle may be assigned to that cycle or to the next.
    """
    earliest, latest = starts[max(change.earliest - 1, 0)] + 1, starts[change.latest + 1] - 1
    time = starts[change.time]
    if change.kind == SLOPE_CHANGE:
        time = (time + starts[change.time + 1]) // 2
    return change._replace(time=time, earliest=earliest, latest=latest)


def find_changes(model: Decomposition, level: float, is_level_model: bool) -> list[Change]:
    """Return the changes, such that noise alone gives one with probability at most 1 − `level`.

    With `is_level_model`, the null hypothesis is a constant, and a ramp is a level change.
    """
    if model.times.size < MIN_ROWS:
        return []
    fit = fit_changes(model, level, is_level_model)
    if fit.series.is_sparse or not fit.series.loss.has_identity_link:
        fit = _prune_changes(fit, level)
    if not fit.change_count:
        return []
    changes, fit = _measure_changes(fit, level)
    changes = _merge_gradual_changes(changes, fit.mode)
    if is_level_model:
        changes = _merge_ramps(changes, fit)
    times = fit.series.panel.grid
    changes = _drop_spikes(changes, times.size)
    if fit.boxcox_factor:
        return [_invert_transform(change, fit, model) for change in changes]
    if times.size < model.times.size:
        starts = model.times.searchsorted(np.append(times, np.inf))
        return [_expand_cycles(change, starts) for change in changes]
    is_count = fit.series.loss.is_count_likelihood
    return _mark_infinite_steps(changes, fit.series) if is_count else changes
