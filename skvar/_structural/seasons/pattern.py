"""A fitted seasonal pattern, and the backfitting of several."""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array
from ..periods import is_divisor
from .basis import DesignOperator, HarmonicBasis
from .regression import HarmonicRegression, fit_constants_jointly
from .shrinkage import Shrinkage, estimate_shrinkage

MAX_CONVERGED_REDUCTION = 0.1
"""Backfitting has converged if a sweep reduces the mean squared residual by a smaller fraction."""


class Pattern(NamedTuple):
    """The seasonal component of one period, including those of the periods that divide it."""

    basis: HarmonicBasis
    coef: Array
    """The posterior mean of the coefficients, shape (cosine_count, harmonic_count)."""
    shrinkage: Shrinkage

    @property
    def period(self) -> float:
        """The period in steps."""
        return self.basis.period

    @property
    def edf(self) -> float:
        """The effective degrees of freedom: the sum of the gains of all real parameters."""
        gains, amplitude_gains = self.shrinkage.gains, self.shrinkage.amplitude_gains
        return float(gains.sum(axis=0) @ self.basis.harmonic_dofs + amplitude_gains.sum())

    def evaluate(self, times: Array) -> Array:
        """Return the pattern at `times`, shape (n,). After the data, the last period repeats."""
        return DesignOperator(self.basis, times).apply(self.coef)

    def compute_variances(self, times: Array) -> Array:
        """Return the posterior variance at `times`, averaged over the phases, shape (n,).

        The part due to change doubles at the ends of the data, and grows linearly beyond them.
        """
        basis, (gains, amplitude_gains, _, noise, amplitude_noise) = self.basis, self.shrinkage
        variances = gains @ noise + amplitude_gains * amplitude_noise
        # Sum 2 cos²(πjx) = 1 + cos(2πjx), times the variance of cosine j, at each block's center x.
        indices = np.arange(basis.cosine_count)
        centers = (indices + 0.5) / basis.cosine_count
        waves = np.fft.fft(variances * np.exp(-1j * np.pi * indices / basis.cosine_count)).real
        block_variances = variances[1:].sum() + waves
        positions = (times - basis.start + 0.5) / basis.span
        # A random walk whose gains sum to g has a variance of 4g² times the noise's over the span.
        walk_variance = gains[1:].sum(axis=0) ** 2 @ noise
        walk_variance += amplitude_gains.sum() ** 2 * amplitude_noise
        distances = np.maximum(np.abs(positions - 0.5) - 0.5, 0)
        return np.interp(positions, centers, block_variances) + 4 * walk_variance * distances


def fit_patterns(
    times: Array, values: Array, weights: Array, covariates: Array, periods: list[float]
) -> list[Pattern]:
    """Fit one pattern for each period that divides no other, by backfitting.

    `times`, `values` and `weights` have shape (n,), and `covariates` (n, p). The times are in
    steps, and increase except where a local clock is set back.
    """
    weights = weights / weights.sum()
    regressions = [
        HarmonicRegression(HarmonicBasis.from_times(times, period), times, weights, covariates)
        for period in periods
        if not any(other > period and is_divisor(period, other) for other in periods)
    ]
    # Constant patterns come first, or one period's change would absorb another's harmonics.
    components = _backfit_constant_patterns(regressions, values) if len(regressions) > 1 else []
    patterns = []
    for index, regression in enumerate(regressions):
        fit = regression.fit_constant(values - sum(components[:index] + components[index + 1 :]))
        shrinkage = estimate_shrinkage(fit.coef + fit.gradient, regression.basis.harmonic_dofs)
        coef = regression.fit_posterior_mean(fit, shrinkage)
        patterns.append(Pattern(regression.basis, coef, shrinkage))
        if index + 1 < len(regressions):
            components[index] = regression.design.apply(coef)
    return patterns


def _backfit_constant_patterns(regressions: list[HarmonicRegression], values: Array) -> list[Array]:
    """Return the fitted values of each regression's constant pattern, each of shape (n,)."""
    components, mean_squares = [np.zeros(values.size) for _ in regressions], []
    for _ in range(2):
        for regression, component in zip(regressions, components, strict=True):
            fit = regression.fit_constant(values - sum(components))
            component += regression.design.apply(fit.coef)
        mean_squares.append(fit.residual_mean_square)
    # Backfitting converges slowly for nearly equal frequencies. That regularizes noisy data, but
    # where its error exceeds the noise the exact solution is better.
    if mean_squares[1] < (1 - MAX_CONVERGED_REDUCTION) * mean_squares[0]:
        updates = fit_constants_jointly(regressions, values - sum(components))
        return [component + update for component, update in zip(components, updates, strict=True)]
    return components
