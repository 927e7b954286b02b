"""Inference under separation or monotone likelihood, where some coefficients are infinite.

The curvature vanishes along the directions in which the likelihood has no maximum. The rest of
the Hessian is that of the limiting model, which excludes the perfectly predicted rows.
"""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array
from ..information import InformationMatrix

# A direction is unbounded if a step of max norm 1 along it has at most this fraction of the total
# curvature. Newton's method stops with a thousand times less curvature in such directions.
CURVATURE_TOLERANCE = 1e-9
# A component of an unbounded direction is rounding error below this fraction of the largest one.
_COMPONENT_TOLERANCE = 1e-5


class LimitingModel(NamedTuple):
    """The information matrix of the limiting model, and the parameters that diverge."""

    information: InformationMatrix
    infinite_indices: tuple[int, ...]


def compute_limiting_model(
    hessian: Array, r_factor: Array, min_pivots: Array, column_scales: Array
) -> LimitingModel:
    """Exclude each parameter whose Cholesky pivot does not exceed its entry in `min_pivots`.

    `hessian` is in the coordinates of Z, where X = Z @ r_factor. `column_scales` contains the
    root mean square of each column of X.
    """
    factor, is_singular = compute_semidefinite_cholesky(hessian, min_pivots)
    factor = factor @ r_factor
    retained, excluded = np.flatnonzero(~is_singular), np.flatnonzero(is_singular)
    information = InformationMatrix.from_root(
        factor[np.ix_(retained, retained)], tuple(excluded.tolist())
    )
    # In the limiting model, each excluded column is this combination of the retained columns.
    combinations = information.inverse_root @ factor[np.ix_(retained, excluded)]
    components = np.abs(combinations) * column_scales[retained, None]
    max_components = np.maximum(components.max(axis=0, initial=0.0), column_scales[excluded])
    is_infinite = is_singular.copy()
    is_infinite[retained] = (components > _COMPONENT_TOLERANCE * max_components).any(axis=1)
    return LimitingModel(information, tuple(np.flatnonzero(is_infinite).tolist()))


def compute_semidefinite_cholesky(matrix: Array, min_pivots: Array) -> tuple[Array, Array]:
    """Return the upper Cholesky factor, and a mask of the pivots not above `min_pivots`.

    The factor has a zero row for each masked pivot. LAPACK's `dpstrf` is not a substitute: it
    reorders the columns, whereas nested models require their order of entry.
    """
    factor, is_singular = np.zeros_like(matrix), np.zeros(len(matrix), bool)
    for k, min_pivot in enumerate(min_pivots):
        row = matrix[k, k:] - factor[:k, k].dot(factor[:k, k:])
        is_singular[k] = not row[0] > min_pivot
        if not is_singular[k]:
            factor[k, k:] = row / np.sqrt(row[0])
    return factor, is_singular
