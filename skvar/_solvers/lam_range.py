"""The range of λ over which the fit changes from a polynomial to nearly an interpolant."""

import numpy as np

from .._losses import SquaredLoss
from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel
from .linearization import compute_subgradient
from .penalties import Lasso, Ridge
from .prediction import compute_linear_predictor
from .problem import Model, Panel, Solution
from .solve import solve

MIN_LAM_PER_WEIGHT = 1e-9
"""The floor of λ_max per unit of weight. For an exact polynomial, λ_max is rounding error."""


def compute_lam_range(model: Model, panel: Panel) -> tuple[Array, Array]:
    """Compute the largest and the smallest useful λ, each of shape (n_series,).

    The range does not depend on the panel's lower bounds.
    """
    if model.penalty.has_knots:
        return _compute_lasso_range(model, panel.replace_bounds(None))
    lam_max, lam_min = compute_ridge_range(model.order, panel)
    loss, targets, series = model.loss, panel.targets, panel.series
    if loss.is_piecewise_linear:
        # The effective curvature is the gradient's magnitude divided by that of a residual.
        residual_scales = SquaredLoss().estimate_gradient_scale(targets, series)
        residual_scales = np.where(residual_scales > 0, residual_scales, 1)
        curvatures = loss.estimate_gradient_scale(targets, series) / residual_scales
    else:
        means = series.mean(targets)
        curvatures = loss.compute_expected_curvature(loss.apply_link(means), means) / 2
    return curvatures * lam_max, curvatures * lam_min


def compute_max_lams(model: Model, panel: Panel) -> tuple[Array, Solution | None]:
    """Compute the largest useful λ of each series and, if it is a by-product, the fit there."""
    if not model.penalty.has_knots or panel.covariates.size:
        return compute_lam_range(model, panel)[0], None
    lams, polynomial = _compute_critical_lams(model, panel.replace_bounds(None))
    lams = np.maximum(lams, MIN_LAM_PER_WEIGHT * panel.series.sum(panel.weights))
    return lams, polynomial if model.order < 3 else None


def compute_median_gaps(panel: Panel) -> Array:
    """Compute the median spacing of each series' distinct times, or 1 if it has only one."""
    series = panel.grid_series
    return np.nan_to_num(series.quantile(series.compute_differences(panel.grid), 0.5), nan=1.0)


def compute_ridge_range(order: int, panel: Panel) -> tuple[Array, Array]:
    """Compute the least-squares λ for a bandwidth of the time span, and of under one median gap."""
    series, gaps, exponent = panel.grid_series, compute_median_gaps(panel), 2 * order - 1
    weights = panel.series.sum(panel.weights)
    spans = np.maximum(panel.grid[series.starts[1:] - 1] - panel.grid[series.starts[:-1]], gaps)
    return weights * spans**exponent, 0.3 * weights / series.sizes * gaps**exponent


def _compute_lasso_range(model: Model, panel: Panel) -> tuple[Array, Array]:
    """Compute λ_max, above which there is no knot, and a λ with knots at about 1 time in 3."""
    series, loss = panel.grid_series, model.loss
    lam_max = _compute_critical_lams(model, panel)[0]
    weights = panel.pool_ties(panel.weights, panel.weights)[1]
    gradient_scale = loss.estimate_gradient_scale(
        panel.pool_ties(panel.targets, panel.weights)[0], series
    )
    lam_min = (
        0.5
        * series.mean(weights)
        * gradient_scale
        * compute_median_gaps(panel) ** (model.order - 1)
    )
    # If the polynomial fits exactly, λ_max is rounding error, which is too small to identify β.
    lam_max = np.maximum(lam_max, lam_min / 1000)
    return lam_max, np.clip(lam_min, 1e-20 * lam_max, lam_max / 100)


def _compute_critical_lams(model: Model, panel: Panel) -> tuple[Array, Solution]:
    """Compute λ_max, above which the lasso has no knot, and the polynomial fit."""
    series = panel.grid_series
    # At λ = ∞ both penalties give the same polynomial.
    penalty = Ridge(3) if model.order == 3 else Lasso(model.order)
    polynomial_model = Model(model.loss, penalty, polish=model.polish)
    solution = solve(polynomial_model, panel, np.full(len(series), np.inf))
    fit = compute_linear_predictor(panel, solution)
    gradient, weights = panel.pool_ties(
        _compute_optimal_subgradient(model, panel, fit), panel.weights
    )
    lams = np.empty(len(series))
    _write_max_duals(model.order, panel.grid, series.starts, gradient * weights, lams)
    return lams, solution


@compile_inplace_kernel
def _write_max_duals(order: int, grid: Array, starts: Array, duals: Array, maxima: Array) -> None:
    """Integrate the weighted gradient `duals` in place `order` times, and write its max norms."""
    for series in range(maxima.size):
        max_dual = 0.0
        for lag in range(order):
            total = max_dual = 0.0
            for i in range(starts[series], starts[series + 1] - lag):
                total += duals[i] * ((grid[i + lag] - grid[i]) / lag if lag else 1.0)
                duals[i], max_dual = total, abs(total) if abs(total) > max_dual else max_dual
        # The margin keeps rounding error from leaving a knot at λ_max.
        maxima[series] = (1 + 1e-7) * max_dual + 1e-200


def _compute_optimal_subgradient(model: Model, panel: Panel, fit: Array) -> Array:
    """Compute the subgradient of the loss that makes the polynomial `fit` stationary."""
    gradient, is_at_kink = compute_subgradient(model.loss, panel, fit)
    if model.loss.is_smooth or not is_at_kink.any():
        return gradient
    for index in range(len(panel)):
        rows, subpanel = panel.series[index], panel.get_series(index)
        powers = np.vander(subpanel.times - subpanel.times.mean(), model.order)
        design = np.column_stack([powers, subpanel.covariates])
        equations = subpanel.weights * (design / (np.abs(design).max(axis=0) + 1e-300)).T
        is_free, series_gradient = is_at_kink[rows], gradient[rows]
        right_hand_side = -equations @ series_gradient
        series_gradient[is_free] = np.linalg.lstsq(equations[:, is_free], right_hand_side)[0]
    return gradient
