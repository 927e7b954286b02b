"""A design matrix that stores the dummies of a high-cardinality factor as integer codes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._utils.arrays import Array

#: With at least this many dummies, indexing by a code is faster than a dense product.
MIN_CODED_DUMMIES = 8
_SCAN_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class DesignMatrix:
    """A matrix of shape (n_rows, n_columns) made of dense columns and integer-coded dummies."""

    #: The values of the dense columns, shape (n_rows, n_dense).
    dense_values: Array
    #: The indices of the dense columns, shape (n_dense,).
    dense_columns: Array
    #: The column that equals 1, or `n_columns` if there is none, shape (n_factors, n_rows).
    codes: Array
    n_columns: int

    @classmethod
    def from_dense(cls, values: Array) -> Self:
        """Wrap a dense array without copying it."""
        n_rows, n_columns = values.shape
        return cls(values, np.arange(n_columns), np.empty((0, n_rows), np.int32), n_columns)

    @classmethod
    def from_sparse(cls, matrix: Any, column_groups: list[list[int]]) -> Self:
        """Convert a CSC matrix, storing each large one-hot group of columns as integer codes."""
        (n_rows, n_columns), codes = matrix.shape, []
        is_dense = np.ones(n_columns, bool)
        for group in column_groups:
            if len(group) < MIN_CODED_DUMMIES:
                continue
            block = matrix[:, group].tocoo()
            block.eliminate_zeros()
            is_one_hot = (block.data == 1).all() and np.bincount(block.row, minlength=1).max() <= 1
            if is_one_hot and is_dense[group].all():
                codes.append(np.full(n_rows, n_columns))
                codes[-1][block.row], is_dense[group] = np.array(group)[block.col], False
        dense_values = matrix[:, is_dense].toarray().astype(float, copy=False)
        code_matrix = np.array(codes, np.int32).reshape(-1, n_rows)
        return cls(dense_values, np.flatnonzero(is_dense), code_matrix, n_columns)

    def compress_dummies(self, column_groups: Iterable[Sequence[int]]) -> Self:
        """Return the matrix with each large one-hot group of dense columns stored as codes."""
        codes, is_dense = list(self.codes), np.ones(len(self.dense_columns), bool)
        for group in column_groups:
            if len(group) < MIN_CODED_DUMMIES:
                continue
            in_group = np.isin(self.dense_columns, group)
            if is_dense[in_group].sum() != len(group):
                continue
            if (group_codes := self._decode_one_hot(in_group)) is not None:
                codes.append(group_codes)
                is_dense[in_group] = False
        if is_dense.all():
            return self
        return type(self)(
            self.dense_values[:, is_dense],
            self.dense_columns[is_dense],
            np.array(codes, np.int32),
            self.n_columns,
        )

    def _decode_one_hot(self, in_group: Array) -> Array | None:
        """Return the codes of the masked dense columns, or None if they are not one-hot."""
        codes, columns = np.full(len(self), self.n_columns), self.dense_columns[in_group]
        for start in range(0, len(self), _SCAN_BLOCK_ROWS):
            is_nonzero = (self.dense_values[start : start + _SCAN_BLOCK_ROWS] != 0)[:, in_group]
            rows = np.flatnonzero(is_nonzero.any(axis=1))
            dummy_indices = is_nonzero.argmax(axis=1)[rows]
            values = self.dense_values[start + rows, np.flatnonzero(in_group)[dummy_indices]]
            if np.count_nonzero(is_nonzero) > len(rows) or (values != 1).any():
                return None
            codes[start + rows] = columns[dummy_indices]
        return codes

    def __len__(self) -> int:
        return len(self.dense_values)

    def select_rows(self, rows: Array) -> Self:
        """Return a copy that contains `rows`, given as indices or as a mask."""
        return type(self)(
            self.dense_values[rows], self.dense_columns, self.codes[:, rows], self.n_columns
        )

    @cached_property
    def factor_indices(self) -> Array:
        """The index of the coded factor that contains each column, or −1, shape (n_columns,)."""
        factor_indices = np.full(self.n_columns + 1, -1)
        for factor, codes in enumerate(self.codes):
            factor_indices[codes] = factor
        return factor_indices[:-1]

    @cached_property
    def _dense_indices(self) -> dict[int, int]:
        """The mapping from each dense column to its index in `dense_values`."""
        return {column: index for index, column in enumerate(self.dense_columns.tolist())}

    def get_column(self, column: int, rows: Array) -> Array:
        """Return the values of one column at `rows` as a new float array."""
        if column in self._dense_indices:
            return self.dense_values[:, self._dense_indices[column]][rows].astype(float, copy=False)
        return (self.codes[self.factor_indices[column]][rows] == column).astype(float)

    def get_block(self, rows: Array, columns: Array) -> Array:
        """Return a dense submatrix. `columns` must be sorted and include every dense column."""
        values = self.dense_values
        if len(columns) == len(self.dense_columns):
            # `take` is faster than indexing, but first copies an array that is not C-contiguous.
            return values.take(rows, 0) if values.flags.c_contiguous else values[rows]
        block_indices = np.full(self.n_columns + 1, len(columns))
        block_indices[columns] = np.arange(len(columns))
        block = np.zeros((len(rows), len(columns) + 1))
        block[:, block_indices[self.dense_columns]] = values[rows]
        block[np.arange(len(rows)), block_indices[self.codes[:, rows]]] = 1.0
        return block[:, :-1]

    def apply_slopes(self, slopes: Array, rows: Array | slice = slice(None)) -> Array:
        """Return slopes @ design[rows].T for `slopes` of shape (n_models, n_columns)."""
        product = slopes[:, self.dense_columns] @ self.dense_values[rows].T
        for codes in self.codes:
            product += np.pad(slopes, ((0, 0), (0, 1)))[:, codes[rows]]
        return product
