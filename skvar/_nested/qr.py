"""An incremental QR factorization that detects and skips aliased (linearly dependent) columns."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from .._utils.arrays import Array

_MAX_SCALE = 1e120


class ColumnProjection(NamedTuple):
    """The orthogonal projection of a column on the leading columns of the factorization."""

    #: Coordinates in the orthonormal basis Q.
    coordinates: Array
    #: Regression coefficients on the original columns.
    coefficients: Array
    residual: Array
    #: The squared norm of the residual, or 0 if it is within the rounding error bound.
    squared_norm: float


class IncrementalQR:
    """Classical Gram–Schmidt with reorthogonalization (CGS2) on the columns of ``root``.

    ``root`` is a small matrix with the same Gram matrix as the data. Its columns are those of the
    design, then the response, then a constant. ``error_bounds`` bounds the rounding error of each
    column. Adding a column at index k overwrites only indices from k on, so candidate columns can
    be evaluated one after another. ``scipy.linalg.qr_insert`` is not a substitute: its rank test
    takes no per-column error bounds, and it does not update R⁻¹.
    """

    RESPONSE, CONSTANT = -2, -1

    def __init__(self, root: Array, error_bounds: Array, intercept: bool) -> None:
        self.column_vectors = np.ascontiguousarray(root.T)
        self.error_bounds = error_bounds
        capacity = min(root.shape)
        #: Qᵀ, whose rows are orthonormal.
        self.basis = np.zeros((capacity, len(root)))
        #: The upper triangular factor R.
        self.r_factor = np.zeros((capacity, capacity))
        self.r_inverse = np.zeros((capacity, capacity))
        self.n_intercepts = int(intercept)
        self._active_columns = [self.CONSTANT] * self.n_intercepts
        self._active_error_bounds = np.zeros(capacity)
        if intercept:
            constant = self.column_vectors[self.CONSTANT]
            self.r_factor[0, 0] = norm = np.sqrt(constant.dot(constant))
            self.basis[0], self.r_inverse[0, 0] = constant / norm, 1 / norm

    def factorize_columns(self, columns: list[int]) -> None:
        """Factorize ``columns`` in one Householder QR, up to the first aliased column."""
        order = [*self._active_columns[: self.n_intercepts], *columns][: len(self.r_factor)]
        if not order:
            return
        packed_qr, tau, _, _ = lapack.dgeqrf(self.column_vectors.take(order, 0).T)
        error_bounds, pivots = self.error_bounds.take(order), packed_qr.diagonal()
        signs = np.sign(pivots)[:, None]
        size = _find_first_true(np.abs(pivots) <= error_bounds)
        if not size:
            return
        r_factor = packed_qr[:size, :size] * signs[:size] * get_upper_triangle_mask(size, size)
        r_inverse = lapack.dtrtri(r_factor)[0]
        with np.errstate(all="ignore"):  # Entries after the first aliased column are discarded.
            size = _find_first_true(~(error_bounds[:size] @ np.abs(r_inverse) < 1))
        self.basis[:size] = (lapack.dorgqr(packed_qr, tau)[0].T * signs)[:size]
        self.r_factor[:size, :size] = r_factor[:size, :size]
        self.r_inverse[:size, :size] = r_inverse[:size, :size]
        self._active_error_bounds[:size], self._active_columns = error_bounds[:size], order[:size]

    def project_column(self, column: int, size: int) -> ColumnProjection:
        """Project ``column`` on the first ``size`` columns of the factorization."""
        basis, vector = self.basis[:size], self.column_vectors[column]
        coordinates = basis.dot(vector)
        residual = vector - coordinates.dot(basis)
        # The second pass restores the orthogonality that the first loses to cancellation.
        correction = basis.dot(residual)
        residual -= correction.dot(basis)
        coordinates += correction
        coefficients, squared_norm = (
            solve_upper_triangular(self.r_factor, coordinates),
            residual.dot(residual),
        )
        if not squared_norm > self._bound_residual_error(column, coefficients) ** 2:
            squared_norm = 0.0
        return ColumnProjection(coordinates, coefficients, residual, squared_norm)

    def regress_on_prefixes(self, column: int) -> list[tuple[Array, float]]:
        """Regress ``column`` on the first k columns of the factorization, for every k from 0.

        Each list item holds the coefficients, shape (k,), and the squared norm of the residual.
        """
        size = len(self._active_columns)
        coordinates, _, residual, _ = self.project_column(column, size)
        components = np.concatenate([coordinates**2, [residual.dot(residual)]])
        squared_norms = components[::-1].cumsum()[::-1]
        prefix_coordinates = get_upper_triangle_mask(size + 1, size + 1)[1:] * coordinates[:, None]
        coefficients = solve_upper_triangular(self.r_factor, prefix_coordinates).T
        squared_norms[squared_norms <= self._bound_residual_error(column, coefficients) ** 2] = 0.0
        return [(coefficients[k, :k], value) for k, value in enumerate(squared_norms.tolist())]

    def _bound_residual_error(self, column: int, coefficients: Array) -> Array:
        """Return the rounding error bound of the residual norm for each row of ``coefficients``."""
        regressor_bounds = self._active_error_bounds[: coefficients.shape[-1]]
        return self.error_bounds[column] + np.abs(coefficients).dot(regressor_bounds)

    def add_columns(
        self, parent_columns: tuple[int, ...], columns: Sequence[int]
    ) -> tuple[int, ...]:
        """Return ``parent_columns`` followed by those of ``columns`` that increase the rank."""
        size, added_columns = self.n_intercepts + len(parent_columns), []
        for column in columns:
            is_factorized = self._active_columns[size : size + 1] == [column]
            if is_factorized or self._insert_column(column, size):
                added_columns.append(column)
                size += 1
        return (*parent_columns, *added_columns)

    def _insert_column(self, column: int, index: int) -> bool:
        """Store ``column`` at ``index`` of the factorization; return False if it is aliased."""
        coordinates, coefficients, residual, squared_norm = self.project_column(column, index)
        if not squared_norm or index == len(self.r_factor):
            return False
        norm = np.sqrt(squared_norm)
        self.basis[index] = residual / norm
        self.r_factor[:index, index], self.r_factor[index, index] = coordinates, norm
        self.r_inverse[:index, index], self.r_inverse[index, index] = -coefficients / norm, 1 / norm
        self._active_error_bounds[index] = self.error_bounds[column]
        self._active_columns[index:] = [column]
        return True

    def split_coefficients(self, coefficients: Array) -> tuple[float, Array]:
        """Return the intercept, which is 0 if the model has none, and the slopes."""
        return (coefficients[0], coefficients[1:]) if self.n_intercepts else (0.0, coefficients)


# Measured at 10 × 10: numpy.triu takes 3.6 times as long as a product with the cached mask.
@lru_cache(4)
def get_upper_triangle_mask(n_rows: int, n_columns: int) -> Array:
    """Return a cached boolean mask of the upper triangle, shape (n_rows, n_columns)."""
    return ~np.tri(n_rows, n_columns, -1, bool)


def solve_upper_triangular(matrix: Array, rhs: Array) -> Array:
    """Solve Rx = rhs, where R is the leading block of the upper triangular ``matrix``."""
    if not len(rhs):
        return rhs
    # Whole rows of the matrix are contiguous, so LAPACK needs no copy. Measured at 10 × 10:
    # scipy.linalg.solve_triangular takes 10 times as long.
    return lapack.dtrtrs(matrix[: len(rhs)].T, rhs, True, 1)[0]


def _find_first_true(mask: Array) -> int:
    """Return the index of the first True in ``mask``, or its length if there is none."""
    index = int(mask.argmax())
    return index if mask[index] else len(mask)


def check_scale(scales: Array, name: str) -> None:
    """Reject scales whose squares, reported in the data's units, could overflow or underflow."""
    for scale in scales.tolist():
        if scale and not 1 / _MAX_SCALE < scale < _MAX_SCALE:
            raise ValueError(
                f"{name} has a scale of {scale:.3g}, outside the range {1 / _MAX_SCALE:g} to "
                f"{_MAX_SCALE:g}, so variances could overflow or underflow. Rescale the values."
            )
