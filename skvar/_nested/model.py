"""The public view of one fitted model in a chain."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._utils.arrays import Array
from .._utils.reports import build_wald_table
from .._utils.validation import check_level
from .chain import ModelEstimate
from .information import InformationMatrix


class CoefficientLayout(NamedTuple):
    """The names and display order of the coefficients, common to all models of a chain."""

    #: The name of the intercept or mean; empty if the models have neither.
    constant_names: list[str]
    #: 1 if the information matrix has a row for the constant, else 0.
    n_intercepts: int
    column_names: list[str]
    #: The key of each column by which slopes are sorted, or None for the order of entry.
    column_sort_keys: Array | None


class NestedModel:
    """One fitted model in ``NestedVarianceAnalyzer.models_``.

    Instances are created by :meth:`skvar.NestedVarianceAnalyzer.fit`, not directly.

    The covariance matrices are computed on access, and follow the order of ``coef``. For the
    series families they exclude the constant. Their entries are NaN for an infinite coefficient,
    and when the information matrix that they invert belongs to a flagged model. A robust
    covariance is also NaN for a coefficient that is not identified without one cluster or row.

    Parameters
    ----------
    estimate : object
        The parameter estimates and fit statistics.
    shared_information : object or None
        This model's block of the shared information matrix, if it has one.
    aliased : list of str
        The names of the aliased columns.
    layout : object
        The names and display order of the coefficients.

    Attributes
    ----------
    names : list of str
        The name of each coefficient.
    coef : ndarray of shape (n_coefficients,)
        The intercept or mean, if any, followed by the slopes. Aliased columns have no
        coefficient. An entry is infinite where the likelihood has no finite maximum, as for a
        factor level without events.
    aliased : list of str
        The columns excluded because they are linear combinations of earlier columns.
    dispersion : float
        The estimate of σ² or of Pearson's dispersion, or 1 if the family has neither.
    theta : float or None
        The negative binomial shape parameter θ, for a variance of μ + μ²/θ.
    covariance : ndarray of shape (n_params, n_params)
        The covariance of type ``cov_type_`` at this model's estimate: the inverse of the
        information matrix, or a sandwich estimate.
    shared_covariance : ndarray of shape (n_params, n_params)
        The inverse of this model's block of the shared information matrix.
    eigenvalues : ndarray of shape (n_params,)
        The eigenvalues of this model's block of the shared information, in ascending order.

    Examples
    --------
    >>> from skvar import NestedVarianceAnalyzer
    >>> model = NestedVarianceAnalyzer().fit([[-1], [0], [1]], [0, 1, 3]).models_[1]
    >>> model.names
    ['intercept', 'x0']
    >>> model.coef.round(2).tolist()
    [1.33, 1.5]
    """

    def __init__(
        self,
        estimate: ModelEstimate,
        shared_information: InformationMatrix | None,
        aliased: list[str],
        layout: CoefficientLayout,
    ) -> None:
        self._estimate = estimate
        self._shared_information = shared_information
        self._layout = layout
        self.aliased = aliased
        self.theta = estimate.theta
        self.dispersion = float(estimate.dispersion)

    def __repr__(self) -> str:
        return f"NestedModel(names={self.names}, coef={self.coef!r}, aliased={self.aliased})"

    @cached_property
    def names(self) -> list[str]:
        """The name of each coefficient."""
        layout, columns = self._layout, self._estimate.columns
        return layout.constant_names + [layout.column_names[columns[k]] for k in self._slope_order]

    @cached_property
    def coef(self) -> Array:
        """The intercept or mean, if any, followed by the slopes."""
        estimate = self._estimate
        constants = [estimate.intercept] * len(self._layout.constant_names)
        coef = np.append(constants, estimate.slopes[self._slope_order])
        infinite_indices = list(estimate.infinite_indices)
        coef[infinite_indices] = np.copysign(np.inf, coef[infinite_indices])
        return coef

    @property
    def _slope_order(self) -> Array:
        """The permutation of the slopes from entry order to display order."""
        sort_keys, columns = self._layout.column_sort_keys, list(self._estimate.columns)
        if sort_keys is None:
            return np.arange(len(columns))
        return sort_keys[columns].argsort(kind="stable")

    @property
    def _parameter_order(self) -> Array:
        """The permutation of the information matrix's parameters to display order."""
        n_intercepts = self._layout.n_intercepts
        return np.append(np.arange(n_intercepts), n_intercepts + self._slope_order)

    @property
    def covariance(self) -> Array:
        """The covariance of the analyzer's ``cov_type_``, at this model's estimate."""
        if robust := self._estimate.robust_covariance:
            order = self._parameter_order
            return robust.compute_covariance()[np.ix_(order, order)]
        return self._invert_information(self._estimate.information)

    @property
    def shared_covariance(self) -> Array:
        """The inverse of this model's block of the shared information matrix."""
        return self._invert_information(self._shared_information)

    @property
    def eigenvalues(self) -> Array:
        """The ascending eigenvalues of this model's block of the shared information matrix."""
        if self._shared_information is None:
            return np.full(len(self._parameter_order), np.nan)
        return self._shared_information.compute_eigenvalues()

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate the coefficients with their Wald tests and confidence intervals.

        The statistic is ``coef / se`` and the interval is ``coef ± q * se``, where ``q`` is the
        ``(1 + level) / 2`` quantile. The reference distribution is Student's t if a regression
        estimates its dispersion, and otherwise the standard normal. With a cluster-robust
        covariance it is always Student's t, with one degree of freedom fewer than the clusters.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level of the intervals, strictly between 0 and 1.

        Returns
        -------
        DataFrame of shape (n_coefficients, 6)
            One row per coefficient, with the columns ``coef``, ``se``, ``statistic``,
            ``p_value``, ``lower`` and ``upper``.

        Examples
        --------
        >>> from skvar import NestedVarianceAnalyzer
        >>> model = NestedVarianceAnalyzer().fit([[-1], [0], [1]], [0, 1, 3]).models_[1]
        >>> model.table().round(2)
                   coef    se  statistic  p_value  lower  upper
        intercept  1.33  0.24       5.66     0.11  -1.66   4.33
        x0         1.50  0.29       5.20     0.12  -2.17   5.17
        """
        check_level(level)
        n_excluded_constants = len(self.coef) - len(self._parameter_order)
        constant_variances = np.full(n_excluded_constants, self._estimate.constant_variance)
        standard_errors = np.sqrt(np.append(constant_variances, self.covariance.diagonal()))
        robust = self._estimate.robust_covariance
        residual_df = robust.df if robust else self._estimate.residual_df
        return build_wald_table(self.coef, standard_errors, residual_df, level, self.names)

    def _invert_information(self, information: InformationMatrix | None) -> Array:
        """Return the covariance in display order, with NaN for infinite coefficients."""
        order = self._parameter_order
        if information is None:
            return np.full((len(order), len(order)), np.nan)
        covariance = information.compute_covariance()[np.ix_(order, order)]
        is_infinite = np.isinf(self.coef[len(self.coef) - len(order) :])
        covariance[is_infinite] = covariance[:, is_infinite] = np.nan
        return covariance
