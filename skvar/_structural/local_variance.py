"""Local scale of the noise, from a kernel smoother of the absolute innovations."""

import math

import numpy as np

from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel
from . import priors

MIN_BANDWIDTH, BANDWIDTH_RATIO = 4.0, 3.0
"""Geometric grid of kernel bandwidths, in rows."""


def estimate_local_scales(sizes: Array, is_counted: Array) -> tuple[Array, float]:
    """Return the local mean of `sizes` and its gain in Gaussian deviance over a constant.

    Each row is left out of its own mean, which uses a two-sided exponential kernel. The bandwidth
    is the one with the largest gain.
    """
    count, best, best_gain = np.count_nonzero(is_counted), np.ones(sizes.size), 0.0
    sizes, bandwidth = sizes * is_counted, MIN_BANDWIDTH
    floor, null_squares = priors.MIN_RELATIVE_SCALE * sizes.sum() / count, sizes.dot(sizes)
    scales, masses = np.empty((2, sizes.size))
    while bandwidth <= sizes.size / 4 and floor > 0:
        squares, log_sum = _smooth_sizes(sizes, is_counted, bandwidth, floor, scales, masses)
        gain = count * math.log(null_squares / squares) - 2 * log_sum
        if gain > best_gain:
            best, best_gain = scales * math.exp(-log_sum / count), gain
        bandwidth *= BANDWIDTH_RATIO
    return best, best_gain


@compile_inplace_kernel
def _smooth_sizes(
    sizes: Array, is_counted: Array, bandwidth: float, floor: float, scales: Array, masses: Array
) -> tuple[float, float]:
    """Write the local means over `floor` to `scales`. Return Σ(size / scale)² and Σ log scale."""
    decay, running, mass = 1 - 1 / bandwidth, 0.0, 0.0
    for row in range(sizes.size):
        scales[row], masses[row] = running, mass
        running, mass = decay * running + sizes[row], decay * mass + (is_counted[row] + 1e-9)
    running, mass, squares, log_sum, product = 0.0, 0.0, 0.0, 0.0, 1.0
    for row in range(sizes.size - 1, -1, -1):
        scale = max((scales[row] + running) / ((masses[row] + mass) * floor), 1.0)
        scales[row] = scale
        running, mass = decay * running + sizes[row], decay * mass + (is_counted[row] + 1e-9)
        if is_counted[row]:
            squares, product = squares + (sizes[row] / scale) ** 2, product * scale
        if row % 32 == 0:
            log_sum, product = log_sum + np.log(product), 1.0
    return squares, log_sum
