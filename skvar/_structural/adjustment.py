"""Remove seasonal and covariate effects from the observations, and restore them to a forecast."""

from dataclasses import dataclass

import numpy as np

from .._losses import Loss
from .._utils.arrays import Array
from . import priors
from .decomposition import Decomposition
from .kalman import LEVEL

DERIVATIVE_STEP = 1e-4
MAX_EFFECT = 15.0
"""Bound on an effect under a link. A day that is always closed would have −∞."""


def apply_clipped_link(loss: Loss, means: Array) -> Array:
    """Apply the link of `loss` to `means`, clipped to the range where it is finite."""
    if loss.has_identity_link:
        return means
    return loss.apply_link(means.clip(1e-200, 1 - 1e-12 if loss.is_proportion_likelihood else None))


@dataclass(frozen=True)
class Adjustment:
    """Maps between observations and adjusted values, both in standardized units of y.

    Effects are additive on the model scale. Under a link the map is linearized around the level,
    so that a zero count stays finite.
    """

    model: Decomposition

    def _compute_derivatives(self, theta: Array) -> Array:
        means = [
            self.model.series.loss.apply_inverse_link(theta + sign * DERIVATIVE_STEP)
            for sign in (1, -1)
        ]
        return np.maximum(means[0] - means[1], 1e-300) / (2 * DERIVATIVE_STEP)

    def _compute_derivative_ratios(self, first: Array, second: Array) -> Array:
        """Return the derivative at `first` over that at `second`, even where a link saturates."""
        ratios = self._compute_derivatives(first) / self._compute_derivatives(second)
        return ratios.clip(np.exp(-MAX_EFFECT), np.exp(MAX_EFFECT))

    def remove_effects(self, effects: Array) -> tuple[Array, Array]:
        """Return the adjusted value at each distinct time, and its weight."""
        series, panel = self.model.series, self.model.series.panel
        if series.loss.has_identity_link:
            return series.transform.invert(series.values - effects), series.scales**-2
        loss, level = series.loss, self.model.moments[LEVEL]
        values, weights = panel.pool_ties(panel.targets, panel.weights)
        theta = level + effects.clip(-MAX_EFFECT, MAX_EFFECT)
        ratios = self._compute_derivative_ratios(level, theta)
        deviations = (values - loss.apply_inverse_link(theta)) * ratios
        if loss.is_count_likelihood:
            # Out of season a count is zero at any level, so it is no evidence of a lower one.
            typical = np.average(1 / ratios, weights=weights / ratios)
            deviations[priors.MIN_RELATIVE_INFORMATION * typical * ratios > 1] = 0.0
        adjusted = loss.apply_inverse_link(level) + deviations
        if loss.is_proportion_likelihood:  # No square root stabilizes its variance.
            weights = weights / self._compute_derivatives(level).clip(1e-100)
        return adjusted, weights / ratios if loss.is_count_likelihood else weights

    def _shift_means(self, means: Array, effects: Array) -> tuple[Array, Array]:
        """Return adjusted `means` with the `effects` restored, and the derivative of that map."""
        loss, theta = self.model.series.loss, apply_clipped_link(self.model.series.loss, means)
        shifted = theta + effects.clip(-MAX_EFFECT, MAX_EFFECT)
        return loss.apply_inverse_link(shifted), self._compute_derivative_ratios(shifted, theta)

    def compute_weight_factors(self, means: Array, effects: Array) -> Array:
        """Return the factor by which `effects` change the weight of future adjusted values."""
        if self.model.series.loss.is_count_likelihood:
            return self._shift_means(means, effects)[1]
        return np.ones(effects.size)

    def convert_variances(self, variances: Array, means: Array) -> Array:
        """Convert `variances` of effects to those of adjusted values with these `means`."""
        series = self.model.series
        if series.loss.has_identity_link:
            return (
                variances * series.transform.compute_derivative(series.transform.apply(means)) ** 2
            )
        # The effect of a day that is always closed is unknown, but its mean is surely near zero.
        theta = apply_clipped_link(series.loss, means)
        return np.minimum(variances, 1) * self._compute_derivatives(theta) ** 2

    def restore_effects(self, values: Array, means: Array, effects: Array) -> Array:
        """Invert `remove_effects` for adjusted `values` whose expectations are `means`."""
        series = self.model.series
        if series.loss.has_identity_link:
            return series.transform.invert(series.transform.apply(values) + effects)
        shifted, derivatives = self._shift_means(means, effects)
        return shifted + (values - means) * derivatives
