"""The working response and weights of iteratively reweighted least squares (IRLS), for any loss."""

from dataclasses import replace

import numpy as np

from .._losses import Loss
from .._losses.quantile import find_zero_residuals
from .._utils.arrays import Array
from .problem import Panel

MIN_RELATIVE_CURVATURE = 1e-12
"""The fraction of the mean curvature added to each working weight.

Within a long run of zero counts the curvature is smaller, and rounding error would dominate it.
"""


def compute_subgradient(loss: Loss, panel: Panel, fit: Array) -> tuple[Array, Array]:
    """Return a subgradient of the loss, and a mask of the observations at a kink of the loss.

    The subgradient is 0 at a kink, so that rounding error does not determine its sign.
    """
    gradient = loss.compute_gradient(fit, panel.targets)
    if loss.is_smooth:
        return gradient, np.zeros(fit.size, bool)
    is_at_kink = find_zero_residuals(fit, panel.targets, panel.series)
    return np.where(is_at_kink, 0.0, gradient), is_at_kink


def linearize_loss(loss: Loss, panel: Panel, fit: Array) -> Panel:
    """Build the problem Σw(θ − z)² that has the loss's gradient and expected curvature at `fit`."""
    if loss.is_quadratic:
        return panel
    curvature = loss.estimate_information(fit, panel.targets, panel.weights, panel.series)
    if curvature.size == fit.size:
        mean_curvature = panel.series.broadcast(panel.series.mean(curvature))
        curvature = curvature + MIN_RELATIVE_CURVATURE * mean_curvature
    working_response = fit - compute_subgradient(loss, panel, fit)[0] / curvature
    return replace(panel, weights=panel.weights * curvature / 2, targets=working_response)
