"""Greedy search for interventions at fixed hyperparameters.

An intervention is extra variance at one row or over one window. Its best value and its gain in log
evidence follow from the smoother's score, as in the sparse Bayesian learning of Tipping and Faul
(2003). A pass over the whole series proposes interventions. Each is then confirmed, moved or
removed on a slice of rows around it, so that a sweep over all of them takes linear time.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .._utils.arrays import Array
from .._utils.compilation import (
    compile_inplace_kernel,
    compile_kernel,
    compile_merged,
    compile_subroutine,
)
from .kalman import (
    OUTLIER,
    SHOCK,
    SLOPE_CHANGE,
    STEP,
    Fields,
    StateSpaceData,
    Workspace,
    allocate_workspace,
    run_filter,
    run_smoother,
    smooth_rows,
)

MAX_VARIANCE_RATIO = 1e12
"""Largest variance of an intervention relative to the noise. More would lose too many digits."""
MIN_SCALE = 1e-26
"""Floor of σ² for values of order one. It is the size of rounding errors."""


class SearchSettings(NamedTuple):
    """Inputs of `search_interventions` besides the data."""

    parameters: Array
    costs: Array
    """Prior cost of each intervention kind. An infinite cost disables the kind."""
    radius: int
    """Number of rows beyond which an intervention has no noticeable effect on the scores."""
    residual_count: float
    """Degrees of freedom of σ²."""
    max_scale: float
    """Upper bound on σ², for a start whose residuals still contain most of the signal."""
    max_iterations: int


type Settings = tuple[Array, Array, int, float, float, int]
"""The fields of `SearchSettings`."""


@compile_subroutine
def _evaluate_score(statistic: float, scale: float, residual_count: float) -> tuple[float, float]:
    """Return the gain in deviance of a point intervention with this chi-squared `statistic`.

    The second result is its best relative variance times its information.
    """
    ratio = min(statistic / scale, MAX_VARIANCE_RATIO)
    if not ratio > 1:
        return 0.0, 0.0
    return residual_count * math.log1p((ratio - 1) / residual_count) - math.log(ratio), ratio - 1


@compile_subroutine
def _compute_statistic(scores: Array, informations: Array, kind: int, row: int) -> float:
    """Return the chi-squared statistic of an intervention, or 0 if the data do not determine it."""
    score, information = scores[kind, row], informations[kind, row]
    return score * score / information if information > 0 else 0.0


@compile_subroutine
def _subtract_statistic(scale: float, statistic: float, max_scale: float, count: float) -> float:
    """Return σ², with `count` degrees of freedom, after an intervention has been added."""
    return scale if scale == max_scale else max(scale - statistic / count, 1e-6 * scale)


@compile_subroutine
def _is_change(extra: Array, row: int) -> bool:
    index = np.uint64(row)
    return extra[STEP, index] + extra[SLOPE_CHANGE, index] > 0


@compile_subroutine
def _find_neighbor(extra: Array, row: int, direction: int, radius: int) -> int:
    """Return the next row with a change, at most `radius` rows away; from -1 to n_rows."""
    row_count = extra.shape[1]
    for _ in range(radius if 0 <= row < row_count else 0):
        row += direction
        if (row < 0) | (row == row_count) or _is_change(extra, row):
            break
    return row


@compile_merged
def _find_slice(extra: Array, first: int, last: int, radius: int) -> tuple[int, int, int, int]:
    """Return the changes around rows `first` to `last`, and a slice that extends one further."""
    lowest, highest = (
        _find_neighbor(extra, first, -1, radius),
        _find_neighbor(extra, last, 1, radius),
    )
    start = max(_find_neighbor(extra, lowest, -1, radius) - 1, 0)
    return lowest, highest, start, _find_neighbor(extra, highest, 1, radius)


@compile_subroutine
def _find_best_change(
    scores: Array, informations: Array, costs: Array, start: int, stop: int
) -> tuple[int, int, float]:
    """Return the kind, row and chi-squared statistic of the best change in a range."""
    best_kind, best_row, best = STEP, start, 0.0
    # At the ends of the series a change cannot be told from an outlier.
    stop = min(stop, scores.shape[1] - 1)
    for kind in range(STEP, SLOPE_CHANGE + 1):
        for row in range(max(start, 1 + kind), stop * (costs[kind] < np.inf)):
            score, information = scores[kind, row], informations[kind, row]
            if (score * score > best * information) & (information > 0):
                best_kind, best_row, best = kind, row, score * score / information
    return best_kind, best_row, best


@compile_subroutine
def _swap_changes(extra: Array, row: int, variances: tuple[float, float]) -> tuple[float, float]:
    """Set the variances of the step and the slope change at `row`. Return the previous ones."""
    index = np.uint64(row)
    previous = extra[STEP, index], extra[SLOPE_CHANGE, index]
    extra[STEP, index], extra[SLOPE_CHANGE, index] = variances
    return previous


@compile_subroutine
def _replace_changes(
    data: Fields, settings: Settings, workspace: Fields, first: int, merge: bool, scale: float
) -> tuple[int, bool]:
    """Replace the change at row `first`, with the next if `merge`, by the best single one or none.

    A pair is kept if that is better. Returns the row of the result, or -1 if there is none, and
    whether a change was moved or removed.
    """
    extra, (records, scores, informations, _, _) = data[4], workspace
    parameters, costs, radius, count, _, _ = settings
    last = _find_neighbor(extra, first, 1, radius) if merge else first
    if merge and (last == extra.shape[1] or not _is_change(extra, last)):
        return first, False
    lowest, highest, start, stop = _find_slice(extra, first, last, radius)
    step_cost, pair_deviance = costs[STEP], np.inf
    if merge:
        determinant, squares = run_filter(data, parameters, start, stop, records)
        pair_deviance = determinant + squares / scale + 2 * min(step_cost, costs[SLOPE_CHANGE])
    saved_first = _swap_changes(extra, first, (0.0, 0.0))
    saved_last = _swap_changes(extra, last, (0.0, 0.0))
    determinant, squares = smooth_rows(data, parameters, start, stop, workspace)
    deviance = determinant + squares / scale
    kind, row, statistic = _find_best_change(scores, informations, costs, lowest + 1, highest)
    gain, ratio = _evaluate_score(statistic, scale, count)
    is_kept = (statistic > 0) & (gain > costs[kind])
    if is_kept:
        # A jump that may as well decay with the noise is no change.
        shock_statistic = _compute_statistic(scores, informations, SHOCK, row)
        if (kind == STEP) & ((statistic - shock_statistic) / scale < step_cost - costs[SHOCK]):
            kind, statistic = SHOCK, shock_statistic
            ratio = _evaluate_score(statistic, scale, count)[1]
        deviance += costs[kind] + 1 + math.log1p(ratio) - statistic / scale
    if pair_deviance < deviance:
        _swap_changes(extra, first, saved_first)
        _swap_changes(extra, last, saved_last)
        return first, False
    if not is_kept:
        return -1, True
    extra[kind, row] = ratio and ratio / informations[kind, row]
    return row, (row != first) | (not _is_change(extra, last))


@compile_subroutine
def _update_segment(
    extra: Array, settings: Settings, scores: Array, informations: Array, start: int, scale: float
) -> tuple[int, int, int, float]:
    """Re-estimate, add and remove the outliers and shocks of the segment from row `start`.

    Returns the end of the segment, the number of edits, the row of a change that is proposed or
    -1, and σ² after that change.
    """
    _, costs, radius, count, max_scale, _ = settings
    stop = _find_neighbor(extra, start, 1, 2 * radius)
    first = start + _is_change(extra, start)
    best_kind, best_row, best = _find_best_change(scores, informations, costs, first, stop)
    best_scale = _subtract_statistic(scale, best, max_scale, count)
    is_proposed = _evaluate_score(best, best_scale, count)[0] > costs[best_kind]
    edit_count, is_added = 0, False
    for kind in (OUTLIER, SHOCK):
        cost = costs[kind]
        threshold = max(cost * scale, best * is_proposed)
        for row in range(np.uint64(start), np.uint64(stop * (cost < np.inf))):
            score, information = scores[kind, row], informations[kind, row]
            variance = extra[kind, row]
            is_old = variance > 0
            if not (is_old | (score * score > threshold * information) & (information > 0)):
                continue
            # Remove the intervention's own variance from its score.
            retained = max(1 - variance * information, 1e-14)
            statistic = score * score / (information * retained)
            remaining = _subtract_statistic(scale, statistic * (not is_old), max_scale, count)
            gain, ratio = _evaluate_score(statistic, remaining, count)
            is_kept = gain > cost
            if not is_old:
                is_kept &= extra[OUTLIER, row] == 0
                center: Any = np.int64(row)
                for other in range(max(center - 2, 0), min(center + 3, extra.shape[1])):
                    for other_kind in (OUTLIER, SHOCK):
                        neighbor = _compute_statistic(scores, informations, other_kind, other)
                        is_disabled = costs[other_kind] == np.inf
                        is_kept &= (neighbor <= statistic * (1 + 1e-9)) | is_disabled
                is_added |= is_kept
            extra[kind, row] = ratio * retained / information if is_kept else 0.0
            edit_count += is_kept != is_old
    is_proposed &= not (is_added or _is_change(extra, best_row))
    return stop, edit_count, best_row if is_proposed else -1, best_scale


@compile_inplace_kernel
def _sweep_rows(
    data: Fields, settings: Settings, whole: Fields, local: Fields, merge: bool
) -> tuple[int, bool]:
    """Add interventions, then revise the changes. Count the edits, and say if a change is left."""
    extra, (_, scores, informations, _, totals) = data[4], whole
    parameters, _, _, count, max_scale, _ = settings
    row_count, scale = extra.shape[1], min(totals[1] / count + MIN_SCALE, max_scale)
    edit_count = start = row = 0
    while start < row_count:
        start, edits, proposal, remaining = _update_segment(
            extra, settings, scores, informations, start, scale
        )
        edit_count += edits
        if proposal >= 0:
            edit_count += (
                _replace_changes(data, settings, local, proposal, False, remaining)[0] >= 0
            )
    has_changes = False
    while row < row_count:
        if extra[STEP, row] + extra[SLOPE_CHANGE, row] > 0:
            if edit_count and not has_changes:
                squares = run_filter(data, parameters, np.int64(0), row_count, local[0])[1]
                scale = min(squares / count + MIN_SCALE, max_scale)
            result, is_edited = _replace_changes(data, settings, local, row, merge, scale)
            row, edit_count, has_changes = max(row, result), edit_count + is_edited, True
        row += 1
    return edit_count, has_changes


def search_interventions(
    data: StateSpaceData, settings: SearchSettings, smoothed: Workspace
) -> int:
    """Edit `data.interventions` in place until no edit improves the evidence. Count the edits.

    `smoothed` holds the smoother's output for `data`.
    """
    row_count, total_edits, was_unchanged = data.values.size, 0, False
    whole, local = smoothed, allocate_workspace(row_count, with_moments=False)
    for iteration in range(settings.max_iterations):
        if iteration:
            whole = (
                allocate_workspace(row_count, with_moments=False) if whole is smoothed else whole
            )
            run_smoother(data, settings.parameters, 0, row_count, whole)
        merge = iteration % 2 == 1
        edit_count, has_changes = _sweep_rows(data[:], settings[:], whole[:], local[:], merge)
        total_edits += edit_count
        # Even iterations move single changes, and odd ones merge pairs. Both must be exhausted.
        if not edit_count and (was_unchanged or not has_changes):
            break
        was_unchanged = not edit_count
    return total_edits


@compile_kernel
def compute_profile(
    data: StateSpaceData, settings: SearchSettings, workspace: Workspace, kind: int, row: int
) -> tuple[int, Array, float, float]:
    """Evaluate the change at `row` at every row between its neighbors.

    Returns the first such row, the sum of squares explained at each, and the least-squares size
    at `row` with its information.
    """
    extra, variance = data.interventions, data.interventions[kind, row]
    lowest, highest, start, stop = _find_slice(extra, row, row, settings.radius)
    extra[kind, row] = 0.0
    smooth_rows(data[:], settings.parameters, start, stop, workspace[:])
    extra[kind, row] = variance
    first = max(lowest + 1, 1 + kind)
    scores, informations = workspace.scores[kind], workspace.informations[kind]
    statistics = np.empty(highest - first)
    for index in range(statistics.size):
        statistics[index] = scores[first + index] ** 2 / max(informations[first + index], 1e-300)
    return first, statistics, scores[row] / informations[row], informations[row]
