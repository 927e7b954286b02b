"""A change of basis for the design matrix that keeps the Hessian well conditioned."""

from collections.abc import Sequence

import numpy as np

from ..._utils.arrays import Array
from ..qr import IncrementalQR, solve_upper_triangular
from .basis_matrix import BasisMatrix, CodedBasisMatrix, DenseBasisMatrix
from .factorization import factorize_design
from .rows import RegressionRows


class DesignBasis:
    """The factorization X = Z R of the design columns that have entered the model.

    R is the upper triangular `r_factor`, and each column of Z has a weighted mean square of 1.
    A dense column is orthogonalized against the preceding columns by Gram–Schmidt. A dummy of an
    integer-coded factor is only scaled, to preserve its sparsity, unless `force_dense` is set.
    If `center` is set, the first column of Z is constant.
    """

    def __init__(
        self, rows: RegressionRows, center: bool, force_dense: bool, qr: IncrementalQR | None = None
    ) -> None:
        """`qr` is an existing factorization of the design at `rows`, to be shared."""
        self.rows, self.n_constants = rows, int(center)
        self.qr = qr or factorize_design(rows, np.zeros(len(rows)), center)
        self.is_coded = len(rows.design.codes) > 0 and not force_dense
        capacity = len(self.qr.r_factor)
        n_vectors = len(rows.design.dense_columns) + 1 if self.is_coded else capacity
        self._vectors = np.empty((n_vectors, len(rows)))
        self.r_factor = self.qr.r_factor
        if self.is_coded:
            self.r_factor = self.r_factor.copy()
            #: The coordinates of each column of Z in the orthonormal basis of `qr`.
            self._orthonormal_coordinates = np.eye(capacity)
        if center:
            self._vectors[0] = 1 / self.r_factor[0, 0]

    def add_columns(self, active: tuple[int, ...], columns: Sequence[int]) -> tuple[int, ...]:
        """Extend the basis, and return `active` followed by the `columns` that are not aliased."""
        extended, n_constants = self.qr.add_columns(active, columns), self.n_constants
        for k, column in enumerate(extended[len(active) :], n_constants + len(active)):
            is_dense = self.rows.design.factor_indices[column] < 0
            if self.is_coded:
                self._update_r_factor(k, is_dense)
                if not is_dense:
                    continue
            vector = self.rows.design.get_column(column, self.rows.indices)
            preceding, coordinates = extended[: k - n_constants], self.r_factor[:, k]
            if n_constants:  # The mean can dominate the other components, so subtract it first.
                vector -= coordinates[0] * self._vectors[0, 0]
            vector -= self.get_matrix(preceding, with_constant=False).matvec(
                coordinates[n_constants:k]
            )
            # Integer-coded dummies are not stored in `_vectors`.
            n_coded = np.count_nonzero(self._get_factors(preceding) >= 0) if self.is_coded else 0
            np.divide(vector, coordinates[k], out=self._vectors[k - n_coded])
        return extended

    def _update_r_factor(self, k: int, is_dense: bool) -> None:
        """Set column `k` of `r_factor` in a basis that contains integer-coded dummies."""
        qr_column, coordinates = self.qr.r_factor[: k + 1, k], self._orthonormal_coordinates
        coordinates[:k, k], coordinates[k, k], self.r_factor[:k, k] = 0.0, 1.0, 0.0
        if is_dense:
            self.r_factor[: k + 1, k] = solve_upper_triangular(coordinates, qr_column)
        else:
            self.r_factor[k, k] = np.sqrt(qr_column.dot(qr_column))
            coordinates[: k + 1, k] = qr_column / self.r_factor[k, k]

    def _get_factors(self, columns: tuple[int, ...]) -> Array:
        return self.rows.design.factor_indices[list(columns)]

    def get_matrix(self, columns: tuple[int, ...], with_constant: bool) -> BasisMatrix:
        """Return the part of Z for `columns`, which must be the first columns that entered."""
        n_constants, start = int(with_constant), self.n_constants - with_constant
        if not self.is_coded or ((factors := self._get_factors(columns)) < 0).all():
            return DenseBasisMatrix(self._vectors[start : self.n_constants + len(columns)])
        design, n_columns = self.rows.design, n_constants + len(columns)
        dense_indices = np.flatnonzero(np.concatenate([[True] * n_constants, factors < 0]))
        scales = 1 / self.r_factor.diagonal()[start : start + n_columns]
        scales[dense_indices] = 1.0
        basis_indices = np.full(design.n_columns + 1, n_columns)
        basis_indices[list(columns)] = np.arange(n_constants, n_columns)
        codes = [
            basis_indices[design.codes[factor][self.rows.indices]]
            for factor in np.unique(factors[factors >= 0])
        ]
        dense = DenseBasisMatrix(self._vectors[start : start + len(dense_indices)])
        return CodedBasisMatrix(dense, dense_indices, np.array(codes), scales)
