"""The Kalman filter for many parameter vectors or many series at once, in vector registers."""

import math

import numpy as np

from .._utils.arrays import Array
from .._utils.compilation import compile_inline, compile_inplace_kernel
from .kalman import (
    Fields,
    Mean,
    StateSpaceData,
    add_scaled,
    get_interventions,
    initialize_state,
    is_in_range,
    predict_covariance,
    predict_mean,
    unpack_parameters,
    update_covariance,
)

LANE_SIZE, PRODUCT, SUM_SQUARES = 24, 14, 15
"""A lane holds the mean (4), the covariance (10), the two running totals and the parameters (8)."""
BLOCK_SIZE, VECTOR_SIZE = 64, 4
"""Number of lanes that are filtered together, and that fill one vector register."""
CHECK_INTERVAL = 8
"""Number of rows between checks of the range of the product of precisions."""


def compute_likelihoods(data: StateSpaceData, grid: Array) -> Array:
    """Return the totals of `run_filter` for each row of `grid`, shape (2, n_parameter_vectors)."""
    totals = np.zeros((2, len(grid)))
    _filter_blocks(data[:], grid, np.empty(LANE_SIZE * BLOCK_SIZE), totals)
    return totals


@compile_inplace_kernel
def _filter_blocks(data: Fields, grid: Array, lanes: Array, totals: Array) -> None:
    """Filter each block of lanes. Their fields lie at constant offsets, so that loops vectorize."""
    gaps, values, scales, is_counted, interventions = data
    size, last_row = BLOCK_SIZE, values.size - 1
    second_row = min(last_row, 1)
    for first in range(0, len(grid), size):
        count = min(size, len(grid) - first)
        # A scalar remainder would take as long for each lane as a register does for all.
        padded_count = count + -count % VECTOR_SIZE
        for lane in range(padded_count):
            p = unpack_parameters(grid[first + min(lane, count - 1)])
            mean, covariance = initialize_state(p, values[0], values[second_row], gaps[second_row])
            # The product of a padding lane is 0, so that it cannot become subnormal.
            initial = mean + covariance + (1.0 * (lane < count), 0.0) + p
            for field in range(LANE_SIZE):
                lanes[field * size + lane] = initial[field]
        for row in range(np.uint64(values.size)):
            gap, scale, value, weight = gaps[row], scales[row], values[row], 1.0 * is_counted[row]
            extra = get_interventions(interventions, row)
            for index in range(np.uint64(padded_count)):
                uw, ww, product, sum_squares = _load_four(lanes, 12, index)
                covariance = _load_four(lanes, 4, index) + _load_four(lanes, 8, index) + (uw, ww)
                p = _load_four(lanes, 16, index) + _load_four(lanes, 20, index)
                mean = predict_mean(_load_four(lanes, 0, index), p, gap)
                covariance = predict_covariance(covariance, p, gap, extra)
                c, gain, precision = update_covariance(covariance, p, scale, extra)
                innovation = value - mean[0] - scale * mean[2]
                product *= weight * precision + (1 - weight)
                sum_squares += weight * innovation * innovation * precision
                _store_four(lanes, 0, index, add_scaled(mean, gain, innovation))
                _store_four(lanes, 4, index, (c[0], c[1], c[2], c[3]))
                _store_four(lanes, 8, index, (c[4], c[5], c[6], c[7]))
                _store_four(lanes, 12, index, (c[8], c[9], product, sum_squares))
            is_last = np.int64(row) == last_row
            if is_last | (row % CHECK_INTERVAL == 0):
                for lane in range(count):
                    product = lanes[PRODUCT * size + lane]
                    if is_last | (not is_in_range(product)):
                        totals[0, first + lane] -= np.log(product)
                        totals[1, first + lane] = lanes[SUM_SQUARES * size + lane]
                        lanes[PRODUCT * size + lane] = 1.0


@compile_inline
def _get_offsets(field: int, lane: np.uint64) -> tuple[np.uint64, np.uint64, np.uint64, np.uint64]:
    first, size = np.uint64(field * BLOCK_SIZE) + lane, np.uint64(BLOCK_SIZE)
    return first, first + size, first + size + size, first + size + size + size


@compile_inline
def _load_four(lanes: Array, field: int, lane: np.uint64) -> Mean:
    a, b, c, d = _get_offsets(field, lane)
    return lanes[a], lanes[b], lanes[c], lanes[d]


@compile_inline
def _store_four(lanes: Array, field: int, lane: np.uint64, values: Mean) -> None:
    a, b, c, d = _get_offsets(field, lane)
    lanes[a], lanes[b], lanes[c], lanes[d] = values


def whiten_columns(data: StateSpaceData, parameters: Array, columns: Array) -> Array:
    """Return the standardized innovations of `columns`, shape (n_rows, n_columns).

    Least squares on the result is generalized least squares on the columns.
    """
    whitened = np.empty(columns.shape)
    _filter_columns(data[:], parameters, columns, np.zeros((4, columns.shape[1])), whitened)
    return whitened


@compile_inplace_kernel
def _filter_columns(
    data: Fields, parameters: Array, columns: Array, means: Array, whitened: Array
) -> None:
    gaps, _, scales, is_counted, interventions = data
    p, second_row = unpack_parameters(parameters), min(gaps.size - 1, 1)
    level, slope, noise, lagged = means[0], means[1], means[2], means[3]
    indices, covariance = range(np.uint64(level.size)), initialize_state(p, 0.0, 0.0, 0.0)[1]
    for i in indices:
        mean = initialize_state(p, columns[0, i], columns[second_row, i], gaps[second_row])[0]
        level[i], slope[i] = mean[0], mean[1]
    for row in range(np.uint64(gaps.size)):
        gap, scale, extra = gaps[row], scales[row], get_interventions(interventions, row)
        covariance = predict_covariance(covariance, p, gap, extra)
        covariance, gain, precision = update_covariance(covariance, p, scale, extra)
        root = math.sqrt(precision) * is_counted[row]
        for i in indices:
            mean = predict_mean((level[i], slope[i], noise[i], lagged[i]), p, gap)
            innovation = columns[row, i] - mean[0] - scale * mean[2]
            level[i], slope[i], noise[i], lagged[i] = add_scaled(mean, gain, innovation)
            whitened[row, i] = root * innovation
