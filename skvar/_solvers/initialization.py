"""The initial point of Newton's method when there is no warm start."""

import numpy as np

from .._losses import SmoothLoss
from .._utils.arrays import Array, LeastSquaresData, Segments
from .._utils.compilation import compile_kernel
from .problem import Model, Panel

MAX_BLOCK_SIZE = 16


def build_initial_problem(
    model: Model, loss: SmoothLoss, panel: Panel, lams: Array
) -> LeastSquaresData:
    """Build a least-squares problem whose targets are the link of block means of the targets.

    Its solution approximates θ even if the targets span many orders of magnitude.
    """
    series, (targets, weights) = panel.grid_series, panel.pool_ties(panel.targets, panel.weights)
    # The bandwidth approximates the number of observations per degree of freedom.
    bandwidths = (lams / weights[series.starts[:-1]]) ** (1 / model.penalty.bandwidth_exponent)
    sizes = np.minimum(1 + bandwidths / 2, MAX_BLOCK_SIZE).astype(np.int64)
    block_starts, means, total_weights = _average_blocks(series.starts, sizes, weights, targets)
    blocks, initial_fit = Segments(block_starts), loss.compute_initial_fit(means, total_weights)
    working_weights = loss.compute_expected_curvature(initial_fit, means).repeat(blocks.sizes)
    if panel.offsets is not None:
        offsets = panel.pool_ties(panel.offsets, panel.weights)[0]
        initial_fit = initial_fit - _average_blocks(series.starts, sizes, weights, offsets)[1]
    working_weights *= weights
    return panel.grid, working_weights, initial_fit.repeat(blocks.sizes)


@compile_kernel
def _average_blocks(
    starts: Array, block_sizes: Array, weights: Array, values: Array
) -> tuple[Array, Array, Array]:
    """Split each series into blocks. Return their boundaries, weighted means and total weights."""
    n_blocks = 0
    for series in range(block_sizes.size):
        n_blocks += (starts[series + 1] - starts[series] - 1) // block_sizes[series] + 1
    block_starts = np.empty(n_blocks + 1, np.int64)
    means, total_weights = np.empty(n_blocks), np.empty(n_blocks)
    block = 0
    for series in range(block_sizes.size):
        for start in range(starts[series], starts[series + 1], block_sizes[series]):
            total_weight = weighted_sum = 0.0
            stop = min(start + block_sizes[series], starts[series + 1])
            for i in range(np.uint64(start), np.uint64(stop)):
                total_weight += weights[i]
                weighted_sum += weights[i] * values[i]
            block_starts[block], total_weights[block] = start, total_weight
            means[block] = weighted_sum / total_weight
            block += 1
    block_starts[n_blocks] = values.size
    return block_starts, means, total_weights
