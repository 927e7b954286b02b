"""Tall-skinny QR factorization of the weighted design matrix.

The triangular factor has the same column inner products as the design. Unlike the normal
equations, it does not square the condition number.
"""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from ..._utils.arrays import Array
from ..._utils.compilation import EPSILON
from ..qr import IncrementalQR, check_scale, get_upper_triangle_mask
from .rows import RegressionRows

# This conservatively bounds the rounding error of the factorization, relative to a column's norm.
_FACTORIZATION_ERROR = 1e-13
# For a matrix with fewer entries, a single QR call is faster than blocked updates.
_MIN_BLOCKED_ENTRIES = 20_000


def factorize_design(rows: RegressionRows, response: Array, fit_intercept: bool) -> IncrementalQR:
    """Factorize [1, design, response] with the weights of `rows`, normalized to sum to 1."""
    design, weights = rows.design, rows.weights / rows.total_weight
    columns = design.dense_columns
    if len(design.codes):
        largest_factor = np.bincount(design.factor_indices + 1, minlength=2)[1:].argmax()
        columns = np.flatnonzero(design.factor_indices != largest_factor)
    width = len(columns) + 2
    # Subtracting any one row avoids the cancellation that a large column mean would cause.
    origin: Array = np.zeros(width)
    if fit_intercept:
        origin_row = weights.argmax()
        origin[1:-1] = design.get_block(rows.indices[origin_row : origin_row + 1], columns)
        origin[-1] = response[origin_row]

    def get_shifted_block(block: slice) -> Array:
        values = np.empty((len(response[block]), width))
        values[:, 0], values[:, -1] = 1.0, response[block]
        values[:, 1:-1] = design.get_block(rows.indices[block], columns)
        values -= origin
        return values

    if len(design.codes):
        output_columns = np.concatenate([[0], columns + 1, [design.n_columns + 1]])
        codes = design.codes[largest_factor][rows.indices]
        r_factor = _factorize_within_levels(rows, codes, get_shifted_block, output_columns)
        origin = np.bincount(output_columns, origin)
    else:
        blocks = (
            get_shifted_block(block) * np.sqrt(weights[block, None])
            for block in rows.split_blocks()
        )
        r_factor = _factorize_blocks(blocks, len(rows), width)
    check_scale(np.abs(r_factor).max(axis=0), "y or a column of X")
    variances = np.einsum("ij,ij->j", r_factor[1:], r_factor[1:])
    shifted_norms = np.sqrt(variances + r_factor[0] ** 2)
    r_factor[0] += r_factor[0, 0] * origin
    norms = np.sqrt(variances + r_factor[0] ** 2)
    precision = np.concatenate([[0.0], rows.precision, [EPSILON]])
    error_bounds = _FACTORIZATION_ERROR * shifted_norms + precision * norms
    # The constant column moves to the end, and has no rounding error.
    reordered = np.concatenate([r_factor[:, 1:], r_factor[:, :1]], axis=1)
    return IncrementalQR(reordered, np.concatenate([error_bounds[1:], [0.0]]), fit_intercept)


def _factorize_within_levels(
    rows: RegressionRows,
    codes: Array,
    get_shifted_block: Callable[[slice], Array],
    output_columns: Array,
) -> Array:
    """Compute the triangular factor by the within transformation for one coded factor.

    The dummies are orthogonal, so each level contributes one row of means, and only the
    deviations from those means require a factorization over all rows. `output_columns` contains
    the index in the result of each column that is not one of the dummies.
    """
    weights, n_columns = rows.weights / rows.total_weight, rows.design.n_columns
    levels, codes = np.unique(codes, return_inverse=True)
    level_weights = np.bincount(codes, weights)
    mean_operator = sparse.csc_array(
        (weights / level_weights[codes], codes, np.arange(len(codes) + 1))
    )
    means = np.zeros((len(levels), len(output_columns)))
    for block in rows.split_blocks():
        means += mean_operator[:, block] @ get_shifted_block(block)
    means[:, 0] = 1.0
    deviations = (
        (get_shifted_block(block) - means[codes[block]]) * np.sqrt(weights[block, None])
        for block in rows.split_blocks()
    )
    within = _factorize_blocks(deviations, len(rows), len(output_columns))
    stacked = np.zeros((len(levels) + len(within), n_columns + 2))
    dummy_levels = np.flatnonzero(levels < n_columns)
    stacked[dummy_levels, levels[dummy_levels] + 1] = np.sqrt(level_weights[dummy_levels])
    stacked[:, output_columns] = np.vstack([np.sqrt(level_weights)[:, None] * means, within])
    return np.asarray(np.linalg.qr(stacked, "r"))


def _factorize_blocks(blocks: Iterable[Array], n_rows: int, width: int) -> Array:
    """Return the factor R in the QR factorization of the vertically stacked `blocks`."""
    if n_rows < width or n_rows * width < _MIN_BLOCKED_ENTRIES:
        packed = lapack.dgeqrf(np.concatenate(list(blocks)), 32 * width)[0][:width]
        return packed * get_upper_triangle_mask(*packed.shape)
    r_factor = np.zeros((width, width), order="F")
    for block in blocks:
        r_factor = lapack.dtpqrt(0, min(16, width), r_factor, block, overwrite_a=True)[0]
    return r_factor
