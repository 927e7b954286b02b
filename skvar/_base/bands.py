"""Pointwise posterior variance of the fit to one series.

The variance is that of the Bayesian ridge filter with the same effective degrees of freedom as the
fit, which accounts for the smoothing bias. It is multiplied by the mean spectral density of the
noise in the passband of that filter, and by the local variance of the noise.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from .._losses import Loss
from .._solvers.linearization import linearize_loss
from .._solvers.posterior import compute_covariate_variances, compute_state_variances
from .._solvers.problem import Panel
from .._structural import priors
from .._structural.noise import NoiseSpectrum
from .._structural.structure import SeriesModel
from .._utils.arrays import Array


def estimate_working_noise(
    model: SeriesModel, loss: Loss, panel: Panel, level: float, scale: float, window: int
) -> tuple[NoiseSpectrum | None, Array | None]:
    """Return the spectrum of the weighted working residuals, and its factor at each distinct time.

    The model's noise is on the Box–Cox scale. The factor adds the outliers, and converts it to the
    working residuals of `loss` on `panel`, whose θ is in units of `scale` from `level`.
    """
    if (decomposition := model.decomposition) is None:
        return None, None
    unit, times = model.scale / scale, decomposition.times
    fit = (
        unit * decomposition.evaluate_fit(panel.times, panel.covariates)
        + (model.level - level) / scale
    )
    working = linearize_loss(loss, panel, fit)
    residuals, weights = panel.pool_ties(working.targets - fit, working.weights)
    mode, noise = decomposition.modes[0], NoiseSpectrum.from_draws(decomposition.draws)
    outliers = mode.compute_outlier_effects()
    local_scales, model_residuals, outlier_squares = (
        np.interp(panel.grid, times, np.square(unit * decomposition.derivatives * values))
        for values in (mode.data.scales, decomposition.residuals + outliers, outliers)
    )

    def compute_moving_average(squares: Array, size: int) -> Array:
        totals = uniform_filter1d(weights**2 * squares, size)
        return np.maximum(totals, 1e-14 * totals.max() + 1e-200) / np.maximum(
            uniform_filter1d(weights, size), 1e-14 * weights.max()
        )

    size = max(window, priors.MIN_CALIBRATION_WINDOW)
    # In a run of ties the model's residuals vanish, so both sides include some of its variance.
    variance = noise.compute_variance()
    floor = priors.MIN_RELATIVE_SCALE**2 * variance * local_scales
    calibration = compute_moving_average(residuals**2 + floor, size) / compute_moving_average(
        model_residuals + floor, size
    )
    factors = compute_moving_average(local_scales, window)
    if outliers.any():  # In rounded data they can be nearly all of the noise.
        factors += compute_moving_average(outlier_squares, size) / variance
    return noise, factors * calibration


@dataclass(frozen=True)
class TrendPosterior:
    """Gaussian approximation to the posterior of one trend, on the standardized scale."""

    order: int
    panel: Panel
    """The weighted least-squares approximation of the loss at the fit."""
    lam: float
    """The λ of the equivalent ridge filter."""
    edf: float
    """Effective degrees of freedom of the trend, excluding covariates."""
    noise: NoiseSpectrum | None
    """None if the series is too short to estimate it."""
    noise_factors: Array | None
    """Local factor of the noise spectrum, shape (n_distinct_times,)."""

    def compute_variances(
        self, times: Array, covariates: Array | None = None, derivative: int = 0
    ) -> Array:
        """Compute the variance of θ + covariates·β, or of θ′ if `derivative` is 1.

        If `covariates` is None, they are set to their mean. The result has shape (n_times,).
        """
        if (noise := self.noise) is None:
            return np.full(times.size, np.inf)
        power = noise.compute_passband_power(
            self.edf / self.panel.grid.size, self.order, derivative
        )
        variances = power * compute_state_variances(
            self.order, self.panel, self.lam, times, derivative
        )
        # Cancellation across a very long gap can make a variance negative.
        variances[variances < 0] = np.inf
        factors = (
            np.ones(self.panel.grid.size) if self.noise_factors is None else self.noise_factors
        )
        variances *= np.interp(times, self.panel.grid, factors)
        if self.panel.covariates.size:
            variances += factors.mean() * compute_covariate_variances(
                self.order, self.panel, self.lam, times, covariates, derivative, noise.evaluate
            )
        return variances

    def compute_bounded_variances(
        self, times: Array, covariates: Array | None, trend_variance: float
    ) -> Array:
        """Compute the variances for a trend that is extrapolated as a constant.

        Outside the observed range, the variance exceeds that at the nearest endpoint by at most
        `trend_variance`, the sample variance of the fitted θ over time.
        """
        variances = self.compute_variances(times, covariates)
        clipped_times = times.clip(*self.panel.grid[[0, -1]])
        if np.array_equal(clipped_times, times):
            return variances
        end_variances = self.compute_variances(clipped_times, covariates)
        return np.minimum(variances, end_variances + trend_variance)
