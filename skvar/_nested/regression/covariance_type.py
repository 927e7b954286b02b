"""Resolution of the `cov_type` parameter and the `groups` argument."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._utils.arrays import Array
from .arguments import squeeze_frame
from .rows import RegressionRows
from .variables import check_finite_values

#: With fewer groups the cluster-robust covariance is too variable to be the default.
MIN_AUTO_CLUSTERS = 10


class CovarianceType(NamedTuple):
    """A value of `cov_type` other than "auto", with the clusters that `groups` defines."""

    name: str
    #: The cluster index of each row of the problem, or None if `groups` was not read.
    cluster_codes: Array | None = None
    #: The number of clusters that have a positive weight.
    n_clusters: int = 0

    def describe(self) -> str:
        """Return the sentences of the summary that state which results use which covariance."""
        if self.name == "nonrobust":
            note = "All covariances and tests are model-based (cov_type='nonrobust')."
            if self.n_clusters:
                note += (
                    f" They ignore the {self.n_clusters} groups: cov_type='auto' requires "
                    f"{MIN_AUTO_CLUSTERS} to cluster, and cov_type='cluster' requires 2."
                )
            return note
        method = "heteroskedasticity-consistent"
        if self.name == "cluster":
            method = f"cluster-robust over {self.n_clusters} groups"
        return (
            f"Coefficient tables, p_value (Wald tests) and variance_refit are {method} "
            f"(cov_type={self.name!r}). variance, prediction_variance, AIC and BIC are model-based."
        )


def resolve_covariance_type(cov_type: str, groups: Any, rows: RegressionRows) -> CovarianceType:
    """Resolve `cov_type="auto"`, and validate `groups` if the covariance depends on them."""
    if cov_type not in ("auto", "cluster"):
        return CovarianceType(cov_type)
    if groups is None:
        if cov_type == "cluster":
            raise ValueError(
                "cov_type='cluster' requires groups; got groups=None. Pass the cluster label of "
                "each row to fit, or use cov_type='HC1' for independent rows."
            )
        return CovarianceType("nonrobust")
    codes = _encode_groups(groups, len(rows.all_weights))
    n_clusters = int(np.count_nonzero(np.bincount(codes[rows.indices])))
    if cov_type == "auto" and n_clusters < MIN_AUTO_CLUSTERS:
        return CovarianceType("nonrobust", codes, n_clusters)
    if n_clusters < 2:
        raise ValueError(
            f"cov_type='cluster' requires at least 2 groups with a positive weight; got "
            f"{n_clusters}. Pass more groups, or use cov_type='HC1' for independent rows."
        )
    return CovarianceType("cluster", codes, n_clusters)


def _encode_groups(groups: Any, n_rows: int) -> Array:
    """Convert the labels in `groups` to consecutive integers, shape (n_rows,)."""
    labels = squeeze_frame(groups)
    if not isinstance(labels, pd.Series):
        labels = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
        labels = labels[:, 0] if labels.shape[1:] == (1,) else labels
    if labels.shape != (n_rows,):
        raise ValueError(
            f"groups must have shape {(n_rows,)}; got {labels.shape}. Pass one label for each row "
            "of X."
        )
    codes = pd.factorize(labels)[0]
    check_finite_values(np.where(codes < 0, np.nan, 0.0), labels, "groups")
    return codes
