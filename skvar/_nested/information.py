"""The Fisher information matrix in square-root form, which is accurate for any column scaling."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas, lapack
from scipy.sparse.linalg import LinearOperator, eigsh

from .._utils.arrays import Array

# Above this size, Lanczos iteration finds one eigenvalue faster than LAPACK finds all of them.
_MAX_DENSE_EIGENSOLVER_SIZE = 150


class InformationMatrix(NamedTuple):
    """The matrix RᵀR / dispersion, where R is the leading block of an upper triangular matrix.

    Parameters are stored in their order of entry. A submodel therefore owns the leading block of
    the matrix, of R and of R⁻¹, and all models of a chain can share two arrays.
    """

    full_root: Array
    full_inverse_root: Array
    #: The number of rows and columns of R.
    size: int
    dispersion: float = 1.0
    #: Indices of the model's parameters that have no row, because their estimates are infinite.
    excluded_indices: tuple[int, ...] = ()

    @classmethod
    def from_root(cls, root: Array, excluded_indices: tuple[int, ...] = ()) -> Self:
        """Construct the matrix from its upper triangular Cholesky factor, with dispersion 1."""
        return cls(
            root, lapack.dtrtri(root)[0] if len(root) else root, len(root), 1.0, excluded_indices
        )

    @property
    def root(self) -> Array:
        """The Cholesky factor R, shape (size, size)."""
        return self.full_root[: self.size, : self.size]

    @property
    def inverse_root(self) -> Array:
        """The inverse of R, shape (size, size)."""
        return self.full_inverse_root[: self.size, : self.size]

    @property
    def parameter_indices(self) -> Array:
        """The index of the model parameter that each row belongs to, shape (size,)."""
        indices = np.arange(self.size + len(self.excluded_indices))
        return np.delete(indices, self.excluded_indices) if self.excluded_indices else indices

    def get_leading_block(self, n_params: int) -> InformationMatrix:
        """Return the information about the first ``n_params`` parameters, given the others."""
        excluded = self.excluded_indices and tuple(
            index for index in self.excluded_indices if index < n_params
        )
        size = n_params - len(excluded)
        return InformationMatrix(
            self.full_root, self.full_inverse_root, size, self.dispersion, excluded
        )

    def compute_covariance(self) -> Array:
        """Return the inverse matrix, with NaN rows and columns for the excluded parameters."""
        inverse_root, indices = self.inverse_root, self.parameter_indices
        covariance = np.full((self.size + len(self.excluded_indices),) * 2, np.nan)
        covariance[np.ix_(indices, indices)] = self.dispersion * (inverse_root @ inverse_root.T)
        return covariance

    def compute_eigenvalues(self) -> Array:
        """Return the eigenvalues in ascending order, shape (size,)."""
        if not self.size:
            return np.empty(0)
        # The Jacobi SVD has high relative accuracy in small singular values at any column scaling.
        singular_values, _, _, scales, _, _ = lapack.dgejsv(
            self.root, joba=0, jobu=3, jobv=3, jobp=0
        )
        return np.sort(singular_values * (scales[0] / scales[1])) ** 2 / self.dispersion

    def compute_max_unscaled_variance(self) -> float:
        """Return the largest eigenvalue of the covariance matrix at a dispersion of 1."""
        if self.size < 2:
            return self.full_inverse_root[0, 0] ** 2 if self.size else 0.0
        return compute_max_gram_eigenvalue(self.inverse_root)

    def compute_vif(self, n_parent_params: int, n_intercepts: int) -> float:
        """Return the generalized variance inflation factor (GVIF) of the newly added parameters.

        These are the parameters after the first ``n_parent_params``. The GVIF is the determinant
        of their covariance, divided by its value in a model with only them and the intercept.
        """
        start = (
            self.get_leading_block(n_parent_params).size
            if self.excluded_indices
            else n_parent_params
        )
        if start == self.size:
            return np.nan
        if start == self.size - 1:
            column = self.full_root[n_intercepts : self.size, start].tolist()
            return (math.hypot(*column) / column[-1]) ** 2 if column else np.nan
        added_columns = self.full_root[n_intercepts : self.size, start : self.size]
        marginal_pivots = np.diag(np.linalg.qr(added_columns, "r"))
        with np.errstate(over="ignore"):
            return np.prod(marginal_pivots / added_columns[start - self.size :].diagonal()) ** 2


def compute_max_gram_eigenvalue(factor: Array) -> float:
    """Return the largest eigenvalue of ``factor @ factor.T``."""
    if (size := len(factor)) <= _MAX_DENSE_EIGENSOLVER_SIZE:
        return lapack.dsyev(blas.dsyrk(1.0, factor), False)[0][-1]
    factor = np.ascontiguousarray(factor)
    gram = LinearOperator((size, size), lambda vector: factor @ (vector @ factor), dtype=float)
    initial_vector = np.random.default_rng(0).normal(size=size)
    # The error of the eigenvalue is of the order of tol².
    return eigsh(gram, k=1, v0=initial_vector, tol=1e-8, return_eigenvectors=False)[0]


def compute_cholesky_factor(matrix: Array) -> Array | None:
    """Return the upper Cholesky factor, or None if ``matrix`` is not positive definite."""
    if not len(matrix):
        return matrix
    # Measured at 10 × 10: scipy.linalg.cholesky takes 3.5 times as long as this LAPACK call.
    factor, error_code = lapack.dpotrf(matrix)
    return None if error_code else factor
