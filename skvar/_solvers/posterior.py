"""The posterior variance and the effective degrees of freedom (edf) of a fit, in O(n) time.

A ridge penalty is a Gaussian prior on the trend, so the inverse Hessian of the objective is a
posterior covariance. The variances here are for one series under least squares, Σw(θ − z)², where
z has variance 1/w. Any other loss is first linearized to that form.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.fft import dct
from scipy.optimize import brentq

from .._losses import SquaredLoss
from .._utils.arrays import Array, Segments
from .covariate_basis import CovariateBasis
from .covariates import compute_profile_hessian, smooth_covariates
from .lam_range import compute_ridge_range
from .linearization import linearize_loss
from .penalties import Ridge
from .prediction import compute_linear_predictor, interpolate_trend
from .problem import Model, Panel, Solution
from .ridge.variances import compute_ridge_variances

CENTRAL_DIFFERENCE_STEP = 2.0**-10
"""The half-width of the central difference that computes a slope, in time steps."""


def compute_slopes(evaluate: Callable[[Array], Array], times: Array) -> Array:
    """Differentiate `evaluate` by central differences, which average the two slopes at a knot."""
    left, right = times - CENTRAL_DIFFERENCE_STEP, times + CENTRAL_DIFFERENCE_STEP
    return (evaluate(right) - evaluate(left)) / (right - left)


def _compute_grid_variances(
    order: int, grid: Array, gaps: Array, weights: Array, lam: float, derivative: int = 0
) -> Array:
    """Compute the posterior variances on `grid`, converting λ to the kernel's convention."""
    return compute_ridge_variances(order, grid, gaps, weights, lam / 2, derivative)


def compute_state_variances(
    order: int, panel: Panel, lam: float, times: Array, derivative: int
) -> Array:
    """Compute the posterior variance of θ or its derivative at `times`, ignoring covariates."""
    grid, weights = panel.grid, panel.pool_ties(panel.targets, panel.weights)[1]
    order = min(order, grid.size)
    if derivative >= order:
        return np.full(times.size, np.inf)
    if np.array_equal(times, grid):
        return _compute_grid_variances(order, grid, grid[:0], weights, lam, derivative)
    merged, indices = np.unique(np.concatenate([grid, times]), return_inverse=True)
    gaps = np.diff(grid, prepend=-np.inf, append=np.inf)[grid.searchsorted(merged, side="right")]
    merged_weights = np.bincount(indices[: grid.size], weights, minlength=merged.size)
    variances = _compute_grid_variances(order, merged, gaps, merged_weights, lam, derivative)
    return variances[indices[grid.size :]]


def compute_covariate_variances(
    order: int,
    panel: Panel,
    lam: float,
    times: Array,
    covariates: Array | None,
    derivative: int = 0,
    density: Callable[[Array], Array] | None = None,
) -> Array:
    """Compute the variance that estimating β adds to θ + covariates·β at `times`.

    If `covariates` is None, they are held at their mean. β is estimated from the residuals of the
    covariates after smoothing, so its variance depends on the spectral `density` of the noise at
    the frequencies of those residuals. The default is white noise.
    """
    model = Model(SquaredLoss(), Ridge(order)).limit_order(panel.grid.size)
    basis = CovariateBasis.from_panel(model, panel)
    if not basis.basis.size:
        return np.zeros(times.size)
    means = np.average(panel.covariates, axis=0, weights=panel.weights)
    query_series = Segments.from_sizes([times.size])
    panel = replace(panel, covariates=(panel.covariates - means) @ basis.to_coef)
    smoothed = smooth_covariates(model, panel, 2 * panel.weights, lam)

    def interpolate_smoothed(query: Array) -> Array:
        """Evaluate each smoothed covariate at `query`, giving shape (rank, n_times)."""
        return np.array(
            [
                interpolate_trend(
                    model, panel.grid, panel.grid_series, states.copy(), query, query_series
                )
                for states in smoothed.swapaxes(0, 1)
            ]
        )

    if derivative:
        jacobian = compute_slopes(interpolate_smoothed, times).T
    else:
        jacobian = -interpolate_smoothed(times).T
        if covariates is not None:
            jacobian += (covariates - means) @ basis.to_coef
    hessian = np.linalg.eigh(compute_profile_hessian(panel, panel.weights, smoothed))
    is_identified = hessian.eigenvalues > 1e-12
    whitening = hessian.eigenvectors[:, is_identified] / np.sqrt(hessian.eigenvalues[is_identified])
    jacobian = jacobian @ whitening
    white_noise_variance = np.vecdot(jacobian, jacobian)
    if density is None:
        return white_noise_variance
    columns, weights = panel.pool_ties(panel.covariates.T, panel.weights)
    residual_dct = dct(whitening.T @ (columns - smoothed[0]) * np.sqrt(weights), norm="ortho")
    noise_spectrum = density(np.pi / weights.size * np.arange(weights.size))
    white_part, colored_part = (
        np.vecdot(jacobian @ ((residual_dct * spectrum) @ residual_dct.T), jacobian)
        for spectrum in (1, noise_spectrum)
    )
    # The remainder is variation within ties or removed by smoothing. It gets the mean density.
    remainder = np.maximum(white_noise_variance - white_part, 0)
    return np.abs(colored_part) + noise_spectrum.mean() * remainder


def _compute_smoother_trace(order: int, grid: Array, weights: Array, lam: float) -> float:
    """Compute the trace of the ridge smoother matrix, without covariates."""
    variances = _compute_grid_variances(min(order, grid.size), grid, grid[:0], weights, lam)
    return float(weights @ variances)


def compute_ridge_edf(order: int, panel: Panel, lam: float) -> float:
    """Compute the trace of the hat matrix of a ridge fit, including its covariates."""
    weights = panel.pool_ties(panel.targets, panel.weights)[1]
    edf = _compute_smoother_trace(order, panel.grid, weights, lam)
    if panel.covariates.size:
        variances = compute_covariate_variances(order, panel, lam, panel.times, panel.covariates)
        edf += float(panel.weights @ variances)
    return edf


def compute_trend_edf(model: Model, panel: Panel, lams: Array, solution: Solution) -> Array:
    """Compute the edf of θ without the covariates, shape (n_series,).

    It is the trace of the smoother matrix for ridge, and the knot count plus the order for lasso.
    """
    if solution.edf is None:
        return _compute_unconstrained_edf(model, panel, lams, solution)
    if not (is_missing := np.isnan(solution.edf)).any():
        return solution.edf
    return np.where(
        is_missing, _compute_unconstrained_edf(model, panel, lams, solution), solution.edf
    )


def _compute_unconstrained_edf(
    model: Model, panel: Panel, lams: Array, solution: Solution
) -> Array:
    """Compute the edf of θ from the knots or λ, ignoring shapes and lower bounds."""
    series = panel.grid_series
    if model.penalty.has_knots:
        knot_counts = series.sum((solution.differences != 0).view(np.uint8).astype(np.int32))
        return (knot_counts + np.minimum(model.order, series.sizes)).astype(float)
    working_panel = linearize_loss(model.loss, panel, compute_linear_predictor(panel, solution))
    grid, weights = panel.grid, panel.pool_ties(working_panel.targets, working_panel.weights)[1]
    edf = np.empty(lams.size)
    for index, lam in enumerate(lams.tolist()):
        rows = series[index]
        edf[index] = _compute_smoother_trace(model.order, grid[rows], weights[rows], lam)
    return edf


def find_ridge_lam(order: int, panel: Panel, edf: float) -> float:
    """Find the ridge λ at which the trend has `edf` degrees of freedom, by Brent's method."""
    log_max, log_min = np.log(compute_ridge_range(order, panel))[:, 0] + np.array([5.0, -20.0])
    weights = panel.pool_ties(panel.targets, panel.weights)[1]

    def compute_log_edf_ratio(log_lam: float) -> float:
        trace = _compute_smoother_trace(order, panel.grid, weights, np.exp(log_lam))
        return np.log(max(trace, 1.0) / edf)  # A trace below 1 is rounding error.

    if compute_log_edf_ratio(log_max) >= 0:
        return np.inf
    if compute_log_edf_ratio(log_min) <= 0:
        return np.exp(log_min)
    return np.exp(brentq(compute_log_edf_ratio, log_min, log_max, xtol=1e-6))
