"""Empirical-Bayes shrinkage factors (Wiener gains) for the coefficients of a seasonal pattern.

Each harmonic has its own noise variance, so the noise may have any smooth spectrum. A pattern
changes in amplitude, which scales all harmonics together, and in shape, which affects each alone.
A change is absent, a random walk or an integrated random walk. In the cosine basis the last two
have an SNR of (cutoff / j)² or (cutoff / j)⁴ at cosine j. Gains are averaged over these models.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..._utils.arrays import Array
from .. import priors

SNR_GRID = np.append(0.0, 10 ** np.arange(0, 12.5, 0.5))
"""The quadrature nodes for the SNR of the mean pattern. Each stands for half a decade."""
SNR_DETERMINANTS = np.log1p(SNR_GRID)
MEDIAN_GRID = np.arange(-20, 15.1, 0.25)
"""The median log SNRs at which its prior is tabulated. Beyond them, every gain is 0 or 1."""
DECAY_COUNT, CUTOFF_COUNT = 8, 12
"""The numbers of quadrature nodes for the decay of the harmonics, and for a change's cutoff."""
MIN_RELATIVE_NOISE = 1e-24
"""The min noise variance, relative to the largest squared score, for noise-free data."""
TINY = 1e-300


class Shrinkage(NamedTuple):
    """The estimated gains, each SNR / (1 + SNR), and the noise that they refer to."""

    gains: Array
    """The gain of each coefficient, shape (cosine_count, harmonic_count)."""
    amplitude_gains: Array
    """The gain of each cosine of the change in amplitude, shape (cosine_count,). The first is 0."""
    direction: Array
    """The mean pattern with unit norm, which that change multiplies, shape (harmonic_count,)."""
    noise_variances: Array
    """The variance of each harmonic's scores, shape (harmonic_count,)."""
    amplitude_noise_variance: float
    """The variance of the scores' projections on `direction`."""


class _ChangeModels(NamedTuple):
    """The candidate models of change. The first is no change, with a prior probability of 1/2."""

    gains: Array
    """The gain of each cosine but the constant, shape (model_count, cosine_count − 1)."""
    precisions: Array
    """1 / (1 + SNR), shape (cosine_count − 1, model_count)."""
    log_determinants: Array
    """The sum of log(1 + SNR) over the cosines, shape (model_count,)."""
    prior: Array
    """The prior probabilities, shape (model_count,)."""


def estimate_shrinkage(scores: Array, dofs: Array) -> Shrinkage:
    """Estimate the gains from `scores`, the unpenalized estimates of the coefficients.

    `scores` has shape (cosine_count, harmonic_count), and `dofs` is `HarmonicBasis.harmonic_dofs`.
    """
    cosine_count, powers = len(scores), np.abs(scores) ** 2
    models = _build_change_models(cosine_count)
    floor = MIN_RELATIVE_NOISE * float(powers.max()) + TINY
    gains, amplitude_gains = np.empty(scores.shape), np.zeros(cosine_count)
    likelihoods, variances = _compute_shape_likelihoods(powers[1:] + floor, dofs, models)
    noise_variances = (likelihoods * variances).dot(models.prior) / likelihoods.dot(models.prior)
    gains[0] = _estimate_mean_gains(powers[0] / noise_variances, dofs, cosine_count)

    direction = gains[0] * scores[0]
    direction /= np.vdot(direction, direction).real ** 0.5 or 1.0
    loadings = np.abs(direction) ** 2
    noise_variance = float(loadings.dot(noise_variances / dofs)) + floor
    amplitudes = scores[1:].dot(direction.conj()).real
    deviances = models.log_determinants + (amplitudes**2 / noise_variance).dot(models.precisions)
    posterior = _compute_mixture_posteriors(_convert_deviances(deviances[None]), models.prior)[0]
    amplitude_gains[1:] = change_gains = posterior.dot(models.gains)

    powers = np.abs(scores[1:] - (change_gains * amplitudes)[:, None] * direction) ** 2
    # Restore the expected noise power that was subtracted with the change in amplitude.
    powers += (change_gains * (2 - change_gains))[:, None] * (noise_variance * loadings) + floor
    likelihoods, variances = _compute_shape_likelihoods(powers, dofs, models)
    posteriors = _compute_mixture_posteriors(likelihoods, models.prior)
    gains[1:], noise_variances = posteriors.dot(models.gains).T, np.vecdot(posteriors, variances)
    noise_variance = float(loadings.dot(noise_variances / dofs))
    return Shrinkage(gains, amplitude_gains, direction, noise_variances, noise_variance)


def _compute_shape_likelihoods(
    powers: Array, dofs: Array, models: _ChangeModels
) -> tuple[Array, Array]:
    """Return the profile likelihood and the noise variance of each harmonic under each model.

    `powers` are the squared scores of the change.
    """
    variances = powers.T.dot(models.precisions) / len(powers)
    deviances = models.log_determinants + len(powers) * np.log(variances)
    return _convert_deviances(deviances * dofs[:, None]), variances


def _compute_mixture_posteriors(likelihoods: Array, prior: Array) -> Array:
    """Return each row's posterior over the models, with mixture weights estimated by EM.

    The `prior` counts as one more row. The weights pool the evidence of the harmonics.
    """
    weights = prior
    for _ in range(priors.EM_STEPS):
        weights = weights * np.reciprocal(likelihoods.dot(weights)).dot(likelihoods) + prior
    return likelihoods * weights / likelihoods.dot(weights)[:, None]


def _estimate_mean_gains(f_statistics: Array, dofs: Array, cosine_count: int) -> Array:
    """Return the posterior mean gains of the mean pattern, shape (harmonic_count,).

    The likelihood is Student's t, because the noise is estimated from the other cosines.
    """
    snr_prior, gain_prior, indices = _build_snr_prior(f_statistics.size)
    ratios = (f_statistics / (cosine_count - 1))[:, None] / (1 + SNR_GRID)
    deviances = SNR_DETERMINANTS + cosine_count * np.log1p(ratios)
    likelihoods = _convert_deviances(deviances * dofs[:, None])
    evidence = likelihoods.dot(snr_prior).take(indices)
    posterior = _convert_deviances(-2 * np.add.reduce(np.log(evidence)))
    gains = (likelihoods.dot(gain_prior).take(indices) / evidence).dot(posterior)
    # Beyond the grid the noise is rounding error, and the harmonic is not shrunk.
    return np.where(f_statistics > SNR_GRID[-1], 1.0, np.minimum(gains / posterior.sum(), 1.0))


@lru_cache(maxsize=16)
def _build_snr_prior(harmonic_count: int) -> tuple[Array, Array, Array]:
    """Tabulate the prior of the mean pattern.

    A harmonic's SNR over its median is distributed as the odds of a uniform variable (the uniform
    shrinkage prior). The medians follow a power law in the harmonic's number. The log of the first
    is uniform, and the second harmonic has a uniform fraction of the first's amplitude.

    Returns the probability of each SNR under each median, shape (snr_count, median_count), the same
    times the gain, and the median of each harmonic under each power law, as indices of shape
    (harmonic_count, law_count) into a raveled array of shape (harmonic_count, median_count).
    """
    edges = np.log(SNR_GRID[1:, None] / 10**0.25)
    probabilities = -np.diff(expit(MEDIAN_GRID - edges), axis=0, prepend=1, append=0)
    harmonics = np.arange(harmonic_count)[:, None]
    decays = 2 * np.log2(1 + harmonics) * np.log(np.linspace(TINY, 1, DECAY_COUNT))
    laws = (np.arange(MEDIAN_GRID[-1] + 1) + decays[..., None]).reshape(harmonic_count, -1)
    indices = np.rint(np.interp(laws, MEDIAN_GRID, np.arange(MEDIAN_GRID.size))).astype(np.intp)
    gains = SNR_GRID / (1 + SNR_GRID)
    return probabilities, probabilities * gains[:, None], indices + harmonics * MEDIAN_GRID.size


@lru_cache(maxsize=32)
def _build_change_models(cosine_count: int) -> _ChangeModels:
    """Build the models. Their cutoffs are log-uniform over the band that the cosines cover."""
    cutoffs = np.geomspace(0.5, cosine_count - 0.5, CUTOFF_COUNT)  # Cosine j covers j ± 1/2.
    ratios = cutoffs[:, None] / np.arange(1, cosine_count)
    snrs = np.vstack([np.zeros(cosine_count - 1), ratios**2, ratios**4])
    prior = np.append(1.0, np.full(2 * CUTOFF_COUNT, 0.5 / CUTOFF_COUNT)) / 2
    return _ChangeModels(snrs / (1 + snrs), 1 / (1 + snrs.T), np.log1p(snrs).sum(axis=1), prior)


def _convert_deviances(deviances: Array) -> Array:
    """Return the likelihoods, relative to the largest along the last axis."""
    return np.exp(0.5 * (np.minimum.reduce(deviances, -1, keepdims=True) - deviances))
