"""Changes that span several rows, which a search for one change at a time cannot reach."""

from dataclasses import replace

import numpy as np

from .._utils.arrays import Array
from . import priors
from .change_proposals import MIN_SPACING
from .grid import compute_correlation_time
from .kalman import (
    AR1,
    AR2,
    DIFFUSE_VARIANCE,
    INNOVATION,
    SHOCK,
    SLOPE_CHANGE,
    STEP,
    StateSpaceData,
    allocate_workspace,
    run_smoother,
)
from .outliers import compute_threshold
from .state_space import Mode

CHANGE_KINDS = slice(STEP, SLOPE_CHANGE + 1)


def find_step_runs(mode: Mode) -> Array:
    """Return the mask of the rows between close steps of one sign, which approximate a ramp."""
    is_ramp = np.zeros(mode.data.values.size, bool)
    if mode.intervention_counts[STEP] > 1:
        (rows,) = mode.data.interventions[STEP].nonzero()
        scores = mode.smoothed.scores[STEP, rows]
        is_linked = (rows[1:] - rows[:-1] <= MIN_SPACING) & (scores[1:] * scores[:-1] > 0)
        for first, last in zip(rows[:-1][is_linked], rows[1:][is_linked], strict=True):
            is_ramp[first : last + 1] = True
    return is_ramp


def insert_ramps(mode: Mode, is_ramp: Array) -> Mode:
    """Return `mode` with two slope changes for the interventions in each run of `is_ramp`."""
    values, times = mode.data.values, mode.data.gaps.cumsum()
    extra = mode.data.interventions * ~is_ramp
    # The last row before each ramp, and the last row in it.
    ends = np.flatnonzero(np.diff(is_ramp[1:], prepend=False, append=False)).reshape(-1, 2)
    slopes = np.diff(values[ends]) / np.diff(times[ends])
    variances = np.minimum(slopes**2 / mode.variances[0], DIFFUSE_VARIANCE).repeat(2, axis=1)
    is_inner = (ends > 0) & (ends < times.size - 2)
    extra[SLOPE_CHANGE, ends[is_inner] + 1] = variances[is_inner]
    return replace(mode, data=mode.data._replace(interventions=extra))


def find_gross_shocks(mode: Mode) -> Array:
    """Return the rows of the shocks that are gross outliers for more than `MAX_RUN_LENGTH` rows."""
    if not mode.intervention_counts[SHOCK]:
        return np.empty(0, int)
    innovations = mode.smoothed.records[:, INNOVATION] / mode.data.scales
    threshold = max(
        compute_threshold(innovations), priors.MIN_OUTLIER_SCORE * np.sqrt(mode.variances[0])
    )
    (first, second), response, previous = mode.parameters[[AR1, AR2]], 1.0, 0.0
    for _ in range(priors.MAX_RUN_LENGTH):
        response, previous = first * response + second * previous, response
    return np.flatnonzero(np.abs(mode.compute_sizes()[SHOCK]) * min(response, 1) > threshold)


def convert_shocks_to_steps(mode: Mode, rows: Array) -> tuple[Mode, Array]:
    """Return `mode` with steps for the shocks at `rows`, and the mask of their recoveries.

    A recovery is a ramp with the area of the shock's exponential decay.
    """
    extra, scales = mode.data.interventions.copy(), mode.data.scales
    extra[STEP, rows], extra[SHOCK, rows] = extra[SHOCK, rows] * scales[rows] ** 2, 0.0
    is_ramp, length = (
        np.zeros(scales.size, bool),
        int(2 * compute_correlation_time(mode.parameters)),
    )
    for row in rows:
        is_ramp[row + 1 : row + length + 1] = True
    return replace(mode, data=mode.data._replace(interventions=extra)), is_ramp


def is_gradual_change(mode: Mode, rows: Array, kinds: Array, sizes: Array, window: slice) -> bool:
    """Return whether a diffusion of the slope has more evidence than these changes, in `window`."""
    data = StateSpaceData(*(field[..., window].copy() for field in mode.data))
    rows, variances, row_count = rows - window.start, sizes**2 / mode.variances[0], data.gaps.size
    workspace = allocate_workspace(row_count, with_moments=False)

    def compute_deviance() -> float:
        run_smoother(data, mode.parameters, 0, row_count, workspace)
        return float(workspace.totals[0] + workspace.totals[1] / mode.variances[0])

    data.interventions[kinds, rows] = np.minimum(variances, DIFFUSE_VARIANCE)
    abrupt_cost = (
        compute_deviance() + (rows.size - priors.GRADUAL_CHANGE_COUNT) * mode.problem.costs[STEP]
    )
    data.interventions[kinds, rows] = 0.0
    knots, variances = rows[kinds == SLOPE_CHANGE], variances[kinds == SLOPE_CHANGE]
    spacings = np.gradient(knots)
    first, last = knots[0] - int(spacings[0] / 2), knots[-1] + int(spacings[-1] / 2)
    span = np.arange(max(first, 1), min(last + 1, row_count))
    diffusions = np.interp(span, knots, variances / spacings)
    data.interventions[SLOPE_CHANGE, span] += np.minimum(diffusions, DIFFUSE_VARIANCE)
    return bool(compute_deviance() < abrupt_cost)
