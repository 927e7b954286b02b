"""The distribution of the standardized residuals, as in filtered historical simulation."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from .._utils.arrays import Array, Segments
from .dispersion import MIN_DF
from .student_t import fit_student_t

MIN_EXCEEDANCES = 20
"""An empirical quantile is used only if at least this many observations lie beyond it."""
BISECTION_COUNT = 16
"""Halvings of a mixture quantile's bracket. Their error is far below that of the simulation."""


@cache
def _tabulate_student_t(df: int) -> tuple[Array, Array]:
    """Return probabilities and the quantiles of Student's t distribution at them."""
    tails = np.geomspace(1e-12, 0.5, 1000)
    quantiles = stdtrit(df, tails)
    return np.append(tails, 1 - tails[-2::-1]), np.append(quantiles, -quantiles[-2::-1])


class ResidualDistribution(NamedTuple):
    """A piecewise linear quantile function. Both fields are increasing."""

    probabilities: Array
    quantiles: Array

    @classmethod
    def fit(cls, sizes: Array, signs: Array, weights: Array, n_times: int) -> Self:
        """Tabulate the quantiles of the residuals `signs`·`sizes`, observed at `n_times` times.

        They are empirical in the range that the sample supports. Beyond it, each tail continues in
        proportion to the quantiles of a fitted Student's t distribution.
        """
        tail = MIN_EXCEEDANCES / n_times
        if tail > 1 / 4:
            # The sample is too small to estimate a tail. The t distribution accounts for the
            # uncertainty of the variance itself.
            return cls(*_tabulate_student_t(n_times))

        order = np.argsort(signs * sizes)
        positions = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
        body = np.linspace(tail, 1 - tail, n_times)
        quantiles = np.interp(body, positions, (signs * sizes)[order])
        log_squares = 2 * np.log(np.maximum(sizes, np.finfo(float).tiny))
        df = fit_student_t(log_squares, weights, Segments.from_sizes([sizes.size]), MIN_DF).df
        tails = np.geomspace(1e-12, tail, 200, endpoint=False)
        ratios, median = stdtrit(df, tails) / stdtrit(df, tail), quantiles[n_times // 2]
        lower, upper = median + np.outer(quantiles[[0, -1]] - median, ratios)
        return cls(np.r_[tails, body, 1 - tails[::-1]], np.r_[lower, quantiles, upper[::-1]])

    def compute_quantiles(self, probabilities: Array) -> Array:
        """Evaluate the quantile function."""
        return np.interp(probabilities, self.probabilities, self.quantiles)

    def compute_semivariances(self) -> Array:
        """Return the contributions of the negative and the positive values to the mean square."""
        parts = self.quantiles**2 * [self.quantiles < 0, self.quantiles > 0]
        return np.trapezoid(parts, self.probabilities)

    def compute_mixture_quantiles(self, probabilities: Array, scales: Array) -> Array:
        """Return quantiles of a residual times a random entry of each row of `scales`.

        The result has shape (n_probabilities, n_rows).
        """
        bounds = np.multiply.outer(self.compute_quantiles(probabilities), scales)
        lower, upper = bounds.min(axis=2), bounds.max(axis=2)
        expected_totals = scales.shape[1] * probabilities[:, None]
        for _ in range(BISECTION_COUNT):
            middle = (lower + upper) / 2
            masses = np.interp(middle[..., None] / scales, self.quantiles, self.probabilities)
            is_low = masses.sum(axis=2) < expected_totals
            lower, upper = np.where(is_low, middle, lower), np.where(is_low, upper, middle)
        return (lower + upper) / 2
