"""Tools for selecting the penalty weight λ."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.validation import check_scalar

from ._data.columns import parse_times
from ._data.table import (
    convert_to_array_or_pandas,
    find_date_columns,
    find_time_column_index,
    get_time_column,
)
from ._utils.arrays import Array
from ._utils.validation import check_choice, check_number, is_auto

__all__ = ["InterleavedKFold", "lam_for_period"]


class InterleavedKFold(BaseCrossValidator):
    r"""Blocked K-fold cross-validator whose test blocks are interleaved with the training data.

    It measures interpolation error, which is the relevant error for a smoother. The distinct times
    are divided into consecutive blocks, and block :math:`b` is assigned to the fold

    .. math:: (b + \lfloor b / K \rfloor) \bmod K,

    where :math:`K` is ``n_splits``. The second term rotates the round-robin assignment, so that no
    fold coincides with one phase of a seasonal period, such as a weekday. Every row is tested
    exactly once, and rows with equal times belong to the same fold.

    Parameters
    ----------
    n_splits : int, default=5
        The number of folds, at least 2.
    block_size : int, default=1
        The number of consecutive distinct times in a block.
    gap : int, default=0
        The number of times on each side of a test block that are excluded from training, as in
        hv-block cross-validation. For autocorrelated noise, set ``gap`` and ``block_size`` to
        about the correlation time.
    time_column : int, str or None, default="auto"
        The column of ``X`` that defines the time order. ``"auto"`` selects the first date column,
        or else the first column. None uses the row order. A Series is ordered by its index.

    References
    ----------
    * J. Racine (2000). "Consistent cross-validatory model-selection for dependent data: hv-block
      cross-validation." Journal of Econometrics 99(1).

    Examples
    --------
    >>> import numpy as np
    >>> from skvar import InterleavedKFold
    >>> [test.tolist() for _, test in InterleavedKFold(3).split(np.arange(9))]
    [[0, 5, 7], [1, 3, 8], [2, 4, 6]]
    """

    def __init__(
        self,
        n_splits: int = 5,
        block_size: int = 1,
        gap: int = 0,
        *,
        time_column: int | str | None = "auto",
    ) -> None:
        self.n_splits = check_scalar(n_splits, "n_splits", Integral, min_val=2)
        self.block_size = check_scalar(block_size, "block_size", Integral, min_val=1)
        self.gap = check_scalar(gap, "gap", Integral, min_val=0)
        self.time_column = time_column

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of folds.

        Parameters
        ----------
        X : object, default=None
            Ignored. It exists for compatibility with scikit-learn.
        y : object, default=None
            Ignored. It exists for compatibility with scikit-learn.
        groups : object, default=None
            Ignored. It exists for compatibility with scikit-learn.

        Returns
        -------
        int
            The value of ``n_splits``.

        Examples
        --------
        >>> from skvar import InterleavedKFold
        >>> InterleavedKFold(3).get_n_splits()
        3
        """
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """Generate the training and test indices of each fold.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, n_features)
            The data, whose time order is defined by ``time_column``.
        y : object, default=None
            Ignored. It exists for compatibility with scikit-learn.
        groups : object, default=None
            Ignored. It exists for compatibility with scikit-learn.

        Yields
        ------
        train : ndarray of int
            The indices of the training rows.
        test : ndarray of int
            The indices of the test rows.

        Examples
        --------
        >>> import numpy as np
        >>> from skvar import InterleavedKFold
        >>> next(InterleavedKFold(3, block_size=2, gap=1).split(np.arange(8)))
        (array([3, 4, 5, 6, 7]), array([0, 1]))
        """
        ranks = self._rank_times(convert_to_array_or_pandas(X))
        n_times = ranks.max(initial=-1) + 1
        if n_times <= (self.n_splits - 1) * self.block_size:
            raise ValueError(
                f"The {n_times} distinct times in X cannot fill n_splits={self.n_splits} folds "
                f"with block_size={self.block_size}. Decrease n_splits or block_size."
            )
        time_indices = np.arange(n_times)
        block_indices = time_indices // self.block_size
        fold_indices = (block_indices + block_indices // self.n_splits) % self.n_splits
        for fold_index in range(self.n_splits):
            is_test = is_excluded = fold_indices == fold_index
            if self.gap:
                cumulative_counts = np.append(0, np.cumsum(is_test))
                window_bounds = [time_indices - self.gap, time_indices + self.gap + 1]
                start_counts, stop_counts = cumulative_counts.take(window_bounds, mode="clip")
                is_excluded = stop_counts > start_counts
            if is_excluded.all():
                raise ValueError(
                    f"gap={self.gap} leaves no training rows in fold {fold_index}. Decrease gap, "
                    f"or increase block_size={self.block_size} or n_splits={self.n_splits}."
                )
            yield np.flatnonzero(~is_excluded[ranks]), np.flatnonzero(is_test[ranks])

    def _rank_times(self, X: Any) -> Array:
        """Return the dense rank of each row's time. A missing time gets -1, the last index."""
        if self.time_column is None or (X.ndim == 1 and isinstance(X, np.ndarray)):
            return np.arange(len(X))
        if X.ndim == 1:
            column, name = X if isinstance(X, pd.Index) else X.index, "The index"
        elif is_auto(self.time_column):
            date_indices = find_date_columns(X) if isinstance(X, pd.DataFrame) else []
            column, name = get_time_column(X, min(date_indices, default=0))
        else:
            column, name = get_time_column(X, find_time_column_index(X, self.time_column))
        times = parse_times(column, name)[0]
        if (times[1:] > times[:-1]).all():
            return np.arange(len(X))
        ranks = pd.factorize(times, sort=True)[0]
        # A constant column is a placeholder, so the row order is used instead.
        return ranks if ranks.any() else np.arange(len(X))


def lam_for_period(period: float, order: int = 2) -> float:
    r"""Compute the ridge penalty weight λ at which ``TrendFilterMean`` has a given cutoff period.

    With ``penalty="ridge"``, the filter is the Whittaker-Henderson smoother, or for ``order=2`` the
    Hodrick-Prescott filter. Its gain at the period :math:`p` is 1/2 for

    .. math:: \lambda = \bigl(2 \sin(\pi / p)\bigr)^{-2 d},

    where :math:`d` is ``order``. Longer cycles remain in the trend, and shorter ones are
    attenuated.

    Parameters
    ----------
    period : float
        The cutoff period in time steps, at least 2.
    order : {1, 2, 3}, default=2
        The order of the penalized differences.

    Returns
    -------
    float
        The value of ``lam``. It is infinite if ``period`` is infinite.

    References
    ----------
    * R. J. Hodrick and E. C. Prescott (1997). "Postwar U.S. business cycles: an empirical
      investigation." Journal of Money, Credit and Banking 29(1).
    * V. Gómez (2001). "The use of Butterworth filters for trend and cycle estimation in economic
      time series." Journal of Business & Economic Statistics 19(3).

    Examples
    --------
    >>> from skvar import lam_for_period
    >>> round(lam_for_period(40))  # The cutoff is ten years of quarterly data.
    1649
    """
    check_number("period", period, 2, np.inf, "a number of time steps, at least 2")
    check_choice("order", order, (1, 2, 3))
    return np.inf if period == np.inf else float((2 * np.sin(np.pi / period)) ** (-2 * order))
