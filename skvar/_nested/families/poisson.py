"""Poisson regression with the log link."""

import numpy as np
from scipy.special import gammaln, xlogy

from ..._losses import PoissonLoss
from ..._utils.arrays import Array
from ..regression.nonnegative import NonnegativeGlmFamily


class PoissonFamily(NonnegativeGlmFamily):
    """The Poisson GLM, for counts or for rates weighted by their exposure."""

    response_description = "counts or rates"
    loss = PoissonLoss()
    variance_coefficients = (1.0, 0.0)

    def compute_saturated_loglik(self, y: Array, weights: Array) -> float:
        if self._are_rates(y):
            y, weights = y * weights, np.ones_like(y)
        return float(weights @ (xlogy(y, y) - y - gammaln(y + 1)))

    def compute_sample_size(self, y: Array, weights: Array) -> float:
        """Count the rows if `y` contains rates, so that BIC is invariant to the exposure unit."""
        return len(y) if self._are_rates(y) else float(weights.sum())

    def count_replicates(self, y: Array, weights: Array) -> Array | None:
        """Count each rate as one observation, regardless of the exposure in `weights`."""
        return np.ones_like(y) if self._are_rates(y) else weights

    def _are_rates(self, y: Array) -> bool:
        return bool((y % 1).any())


FAMILY = PoissonFamily
