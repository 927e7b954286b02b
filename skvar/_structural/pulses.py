"""Matching pursuit for Gaussian pulses, which model peaks that return to the trend.

The Kalman filter is linear, so a pulse is fitted by least squares on the standardized innovations.
"""

import math

import numpy as np

from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel, compile_subroutine
from . import priors
from .interventions import MIN_SCALE, SearchSettings
from .kalman import (
    AR1,
    AR2,
    OUTLIER,
    Fields,
    StateSpaceData,
    Workspace,
    allocate_workspace,
    run_smoother,
)

CENTER, WIDTH, HEIGHT, STATISTIC = range(4)
"""Columns of a pulse table. The width is a standard deviation, in rows like the center."""
SUPPORT = 4.0
"""Widths beyond which a pulse is truncated."""
REFINEMENT_STEPS = 3
PROPOSAL_SLACK, MAX_REJECTIONS = 1.5, 3
"""Refinement may raise a proposal's statistic by this factor; a pass ends after so many fail."""
MAX_PULSES, MAX_HALF_LENGTH = 64, 1000
"""Bounds on the cost of a search. A wider peak is smooth enough for the trend."""

type Filter = tuple[Array, Array, Array, Array, float, float]
"""The gaps, scales and records of the Kalman filter, the factors that standardize its innovations,
and the AR coefficients."""


@compile_inplace_kernel
def _project_pulse(
    model: Filter, residuals: Array, center: float, width: float, height: float
) -> tuple[float, float, float]:
    """Regress the standardized innovations `residuals` on a pulse, and subtract `height` times it.

    Returns the least-squares height, the sum of squares that it explains, and the information of
    the height at unit noise scales.
    """
    gaps, scales, records, roots, first, second = model
    margin, extent = priors.PULSE_HALF_LENGTH * width, SUPPORT * width
    if (
        not (width >= priors.MIN_PULSE_WIDTH)
        & (center >= margin)
        & (center <= gaps.size - 1 - margin)
    ):
        return 0.0, 0.0, 1e-300
    start = max(math.floor(center - extent), 0)
    stop = min(math.floor(center + 3 * extent) + 10, gaps.size)
    # The ratios of successive values of a Gaussian form a geometric sequence.
    distance, precision = center - start, 1 / (width * width)
    value = math.exp(-0.5 * distance * distance * precision)
    ratio, decay = math.exp((distance - 0.5) * precision), math.exp(-precision)
    level = slope = noise = lagged = score = 0.0
    information = unit_information = 1e-300
    for row in range(np.uint64(start), np.uint64(stop)):
        scale, record, residual = scales[row], records[row], residuals[row]
        level += gaps[row] * slope
        noise, lagged = first * noise + second * lagged, noise
        innovation = value - level - scale * noise
        level, slope = level + record[2] * innovation, slope + record[3] * innovation
        noise, lagged = noise + record[4] * innovation, lagged + record[5] * innovation
        whitened = innovation * roots[row]
        score, information = score + whitened * residual, information + whitened * whitened
        unit_information += whitened * whitened * scale * scale
        residuals[row] = residual - height * whitened
        value, ratio = (value * ratio, ratio * decay) if row < center + extent else (0.0, 0.0)
    return score / information, score * score / information, unit_information


@compile_inplace_kernel
def add_pulse(values: Array, center: float, width: float, height: float) -> None:
    """Add one pulse to `values` in place."""
    extent = SUPPORT * width
    start, stop = math.floor(center - extent), math.floor(center + extent) + 2
    for row in range(max(start, 0), min(stop, values.size)):
        distance = (row - center) / width
        values[row] += height * math.exp(-0.5 * distance * distance)


def sum_pulses(pulses: Array, row_count: int) -> Array:
    """Return the sum of the `pulses` at each row."""
    values = np.zeros(row_count)
    for center, width, height, _ in pulses.tolist():
        add_pulse(values, center, width, height)
    return values


@compile_subroutine
def _refine_pulse(
    model: Filter, residuals: Array, center: float, width: float
) -> tuple[float, float, float, float]:
    """Improve the center and the width in turn, by successive parabolic interpolation."""
    height, best, _ = _project_pulse(model, residuals, center, width, 0.0)
    step = 0.3
    for iteration in range(2 * REFINEMENT_STEPS):
        shift, factor = (step * width, 0.0) if iteration % 2 == 0 else (0.0, step)
        base_center, base_width, middle, lower, offset = center, width, best, 0.0, -1.0
        for trial in range(3):
            new_center, new_width = base_center + offset * shift, base_width * (1 + offset * factor)
            new_height, explained, _ = _project_pulse(model, residuals, new_center, new_width, 0.0)
            if explained > best:
                center, width, height, best = new_center, new_width, new_height, explained
            if trial == 0:
                lower, offset = explained, 1.0
            else:
                curvature = max(2 * middle - lower - explained, 1e-300)
                offset = min(max(0.5 * (explained - lower) / curvature, -2.0), 2.0)
        step *= 0.7
    return center, width, height, best


@compile_subroutine
def _compute_gain(explained: float, scale: float, residual_count: float) -> float:
    """Return a pulse's gain in deviance, less the Occam factor of its height, center and width."""
    ratio = max(explained / scale, 1.0)
    return residual_count * math.log1p(ratio / residual_count) - 2 * math.log(ratio)


@compile_subroutine
def _score_proposals(
    model: Filter, residuals: Array, sums: Array, statistics: Array, widths: Array
) -> None:
    """Raise `statistics` to the approximate value of the best pulse at each row, and set `widths`.

    A triangle stands for the Gaussian, so its score is a second difference of the double `sums`.
    """
    scales, row_count, half_length = model[1], sums.size, 2
    while half_length <= min(row_count // 4, MAX_HALF_LENGTH):
        width, lag = half_length / math.sqrt(2 * math.pi), np.uint64(half_length)
        information = _project_pulse(model, residuals, 1.0 * (row_count // 2), width, 0.0)[2]
        factor = 1 / (half_length * half_length * information)
        for index in range(half_length, row_count - half_length, max(half_length // 4, 1)):
            row = np.uint64(index)
            score = (sums[row + lag] - 2 * sums[row] + sums[row - lag]) * scales[row]
            statistic, best, best_width = score * score * factor, statistics[row], widths[row]
            statistics[row] = statistic if statistic > best else best
            widths[row] = width if statistic > best else best_width
        half_length += (half_length + 1) // 2


def search_pulses(
    data: StateSpaceData, settings: SearchSettings, smoothed: Workspace, pulses: Array
) -> tuple[Array, int]:
    """Add, refine and remove pulses, editing `data.values` in place.

    `smoothed` holds the smoother's output for `data`. Returns the pulses and the number of edits.
    """
    row_count, workspace, count, total_edits = data.values.size, smoothed, len(pulses), 0
    table = np.empty((MAX_PULSES, 4))
    table[:count] = pulses
    buffers, cost = np.empty((5, row_count)), settings.costs.item(-1)
    for iteration in range(settings.max_iterations):
        if iteration:
            workspace = allocate_workspace(row_count, False) if workspace is smoothed else workspace
            run_smoother(data, settings.parameters, 0, row_count, workspace)
        scale = workspace.totals.item(1) / settings.residual_count + MIN_SCALE
        count, edit_count = _update_pulses(
            data[:4],
            settings.parameters,
            workspace[:2],
            (cost, scale, settings.residual_count),
            table,
            count,
            buffers,
        )
        total_edits += edit_count
        if not edit_count:
            break
    return table[:count], total_edits


@compile_inplace_kernel
def _update_pulses(
    data: Fields,
    parameters: Array,
    workspace: Fields,
    settings: tuple[float, float, float],
    pulses: Array,
    old_count: int,
    buffers: Array,
) -> tuple[int, int]:
    """Revise the first `old_count` rows of `pulses`, and add more. Count the rows and the edits."""
    (gaps, values, scales, is_counted), (records, scores) = data, workspace
    cost, scale, residual_count = settings
    roots, residuals, sums = buffers[0], buffers[1], buffers[2]
    statistics, widths = buffers[3], buffers[4]
    model = gaps, scales, records, roots, parameters[AR1], parameters[AR2]
    running = total = 0.0
    for row in range(values.size):
        roots[row] = root = math.sqrt(records[row, 1]) * is_counted[row]
        residuals[row], sums[row], statistics[row] = records[row, 0] * root, total, 0.0
        running += scores[OUTLIER, row]
        total += running
    _score_proposals(model, residuals, sums, statistics, widths)
    index, edit_count, rejections = 0, 0, 0
    while index < len(pulses):
        pulse, is_new = pulses[index], index >= old_count
        if is_new:
            rejections += 1
            best_row, best = 0, 0.0
            for row in range(values.size):
                if statistics[row] > best:
                    best_row, best = row, statistics[row]
            gain = _compute_gain(PROPOSAL_SLACK * best, scale, residual_count)
            if (gain <= cost) | (rejections > MAX_REJECTIONS):
                break
            center, width = 1.0 * best_row, widths[best_row]
            extent = math.floor(SUPPORT * width)
            for row in range(max(best_row - extent, 0), min(best_row + extent + 1, values.size)):
                statistics[row] = 0.0
        else:
            center, width, height = pulse[CENTER], pulse[WIDTH], pulse[HEIGHT]
            _project_pulse(model, residuals, center, width, -height)
            add_pulse(values, center, width, height)
        center, width, height, statistic = _refine_pulse(model, residuals, center, width)
        remaining = max(scale - is_new * statistic / residual_count, 1e-3 * scale)
        is_kept = _compute_gain(statistic, remaining, residual_count) > cost
        edit_count += is_kept == is_new
        if is_kept:
            pulse[CENTER], pulse[WIDTH] = center, width
            pulse[HEIGHT], pulse[STATISTIC] = height, statistic
            _project_pulse(model, residuals, center, width, height)
            add_pulse(values, center, width, -height)
            index, rejections = index + 1, 0
        elif not is_new:
            old_count -= 1
            for column in range(4):
                pulse[column] = pulses[old_count, column]
    return index, edit_count
