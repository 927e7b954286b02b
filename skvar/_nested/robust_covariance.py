"""The sandwich covariance of one model, and the Wald tests between consecutive models."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from .._utils.arrays import Array
from .information import compute_max_gram_eigenvalue

# A correlation matrix is singular if its factor has a singular value below this, which is the
# square root of the rounding error of the matrix.
_MIN_SINGULAR_VALUE = 1e-7


class RobustCovariance(NamedTuple):
    """The matrix ``factor @ factor.T``, with the parameters in their order of entry."""

    #: Shape (n_params, rank). The rows of the parameters that are not estimable are zero.
    factor: Array
    #: Whether each parameter has a variance estimate, shape (n_params,).
    is_estimable: Array
    #: The degrees of freedom of the t distribution; infinite for the normal distribution.
    df: float
    is_clustered: bool
    #: Indices of the parameters that are not identified without one particular cluster or row.
    single_cluster_indices: tuple[int, ...] = ()

    def compute_covariance(self) -> Array:
        """Return the matrix, with NaN rows and columns for parameters that are not estimable."""
        covariance = self.factor @ self.factor.T
        covariance[~self.is_estimable] = covariance[:, ~self.is_estimable] = np.nan
        return covariance

    def compute_max_variance(self) -> float:
        """Return the largest eigenvalue of the covariance of the estimable parameters."""
        if len(self.is_estimable) and not self.is_estimable.any():
            return np.nan
        return compute_max_gram_eigenvalue(self.factor.T) if self.factor.size else 0.0

    def compute_wald_test(self, coefficients: Array) -> tuple[float, float]:
        """Test that the trailing parameters, whose estimates are ``coefficients``, are zero.

        Parameters that are not estimable are excluded. Return the statistic, which is χ² if ``df``
        is infinite and otherwise F, and its p-value. Both are NaN if the covariance is singular.
        """
        block = slice(len(self.factor) - len(coefficients), None)
        is_tested = self.is_estimable[block]
        factor, n_tested = self.factor[block][is_tested], int(is_tested.sum())
        standard_errors = np.linalg.norm(factor, axis=1)
        if not (0 < n_tested <= min(factor.shape[1], self.df) and standard_errors.all()):
            return np.nan, np.nan
        vectors, singular_values, _ = np.linalg.svd(factor / standard_errors[:, None], False)
        if singular_values[-1] < _MIN_SINGULAR_VALUE:
            return np.nan, np.nan
        z_scores = coefficients[is_tested] / standard_errors
        wald = float(np.square(z_scores @ vectors / singular_values).sum())
        if self.df == np.inf:
            return wald, chdtrc(n_tested, wald)
        # A covariance estimated from df + 1 cluster sums gives Hotelling's T² distribution.
        # F(n_tested, df) would reject too often unless df is much larger than n_tested.
        denominator_df = self.df - (n_tested - 1) * self.is_clustered
        statistic = wald / n_tested
        return statistic, fdtrc(n_tested, denominator_df, statistic * denominator_df / self.df)
