"""The basis matrix Z of one model, with the matrix products that Newton's method requires."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._utils.arrays import Array
from ..._utils.compilation import compile_kernel, compile_vectorized

# The Gram matrix is accumulated over blocks of this many rows, which fit in the CPU cache.
_GRAM_BLOCK_ROWS = 512


class DenseBasisMatrix(NamedTuple):
    """A dense matrix Z, stored as its transpose `vectors` of shape (n_columns, n_rows)."""

    vectors: Array

    @property
    def dense_indices(self) -> slice:
        """The indices of the dense columns, which are all of the columns."""
        return slice(None)

    def matvec(self, coef: Array) -> Array:
        """Return Z @ coef, shape (n_rows,)."""
        return coef.dot(self.vectors)

    def rmatvec(self, values: Array) -> Array:
        """Return Zᵀ @ values, shape (n_columns,)."""
        return self.vectors.dot(values)

    def compute_gram(self, weights: Array) -> Array:
        """Return Zᵀ diag(weights) Z, shape (n_columns, n_columns)."""
        return compute_weighted_gram(self.vectors, weights)

    def compute_max_norms(self) -> Array:
        """Return the largest absolute value in each column, shape (n_columns,)."""
        return np.maximum(self.vectors.max(axis=1), -self.vectors.min(axis=1))

    def to_array(self) -> Array:
        """Return Z, shape (n_rows, n_columns)."""
        return self.vectors.T


class CodedBasisMatrix(NamedTuple):
    """A matrix Z with dense columns at `dense_indices` and integer-coded dummies elsewhere."""

    dense: DenseBasisMatrix
    dense_indices: Array
    #: The index of the nonzero dummy, or n_columns if there is none, shape (n_factors, n_rows).
    codes: Array
    #: The nonzero value of each dummy, and 1 for each dense column, shape (n_columns,).
    scales: Array

    def matvec(self, coef: Array) -> Array:
        """Return Z @ coef, shape (n_rows,)."""
        product = self.dense.matvec(coef[self.dense_indices])
        level_effects = np.append(coef * self.scales, 0.0)
        for codes in self.codes:
            product += level_effects.take(codes)
        return product

    def rmatvec(self, values: Array) -> Array:
        """Return Zᵀ @ values, shape (n_columns,)."""
        sums = np.zeros(len(self.scales) + 1)
        for codes in self.codes:
            sums += np.bincount(codes, values, len(sums))
        sums[self.dense_indices] = self.dense.rmatvec(values)
        return sums[:-1] * self.scales

    def compute_gram(self, weights: Array) -> Array:
        """Return Zᵀ diag(weights) Z, shape (n_columns, n_columns)."""
        size = len(self.scales)
        half_gram, cross_products = _compute_dummy_products(
            self.codes, self.dense.vectors, weights, size + 1
        )
        half_gram[:, self.dense_indices] = cross_products
        gram = half_gram[:size, :size] + half_gram[:size, :size].T
        gram[np.ix_(self.dense_indices, self.dense_indices)] = self.dense.compute_gram(weights)
        gram *= self.scales
        gram *= self.scales[:, None]
        return gram

    def compute_max_norms(self) -> Array:
        """Return the largest absolute value in each column, shape (n_columns,)."""
        max_norms = self.scales.copy()
        max_norms[self.dense_indices] = self.dense.compute_max_norms()
        return max_norms

    def to_array(self) -> sparse.csr_array:
        """Return Z, shape (n_rows, n_columns)."""
        n_rows, size = self.codes.shape[1], len(self.scales)
        dense_indices = np.broadcast_to(self.dense_indices, (n_rows, len(self.dense_indices)))
        indices = np.hstack([dense_indices, self.codes.T])
        values = np.hstack([self.dense.to_array(), np.append(self.scales, 0.0)[self.codes.T]])
        row_starts = np.arange(n_rows + 1) * indices.shape[1]
        # A row without a dummy stores a zero, which may be added to any column.
        return sparse.csr_array(
            (values.ravel(), indices.ravel() % size, row_starts), (n_rows, size)
        )


type BasisMatrix = DenseBasisMatrix | CodedBasisMatrix


@compile_kernel
def _compute_dummy_products(
    codes: Array, vectors: Array, weights: Array, size: int
) -> tuple[Array, Array]:
    """Compute the weighted inner products of the dummies with each other and with `vectors`.

    Return a matrix H of shape (size, size) such that H + Hᵀ is the Gram matrix of the dummies,
    and the cross products, shape (size, n_vectors).
    """
    half_gram, cross_products = np.zeros((size, size)), np.zeros((size, len(vectors)))
    for factor in range(len(codes)):
        for i in range(len(weights)):
            code = codes[factor, i]
            half_gram[code, code] += weights[i] / 2
            for other_factor in range(factor):
                half_gram[code, codes[other_factor, i]] += weights[i]
            for k in range(len(vectors)):
                cross_products[code, k] += weights[i] * vectors[k, i]
    return half_gram, cross_products


@compile_kernel
def compute_weighted_gram(vectors: Array, weights: Array) -> Array:
    """Return V diag(weights) Vᵀ for `vectors` V of shape (n_vectors, n_rows)."""
    return _compute_tiled_gram(vectors, weights)


@compile_vectorized
def _compute_tiled_gram(vectors: Array, weights: Array) -> Array:
    """Accumulate the lower triangle in 2 × 4 register tiles. Edge tiles repeat the last vector."""
    # With 20,000 rows, this is 3 times as fast as BLAS for 5 to 10 vectors, twice as fast for 30,
    # and equally fast for 100. BLAS also requires a weighted copy of `vectors`.
    size, n_rows = vectors.shape
    last = size - 1
    gram = np.zeros((size + 1, size + 3))
    for start in range(0, n_rows, _GRAM_BLOCK_ROWS):
        block = slice(start, start + _GRAM_BLOCK_ROWS)
        w = weights[block]
        for i in range(0, size, 2):
            u0, u1 = vectors[i, block], vectors[min(i + 1, last), block]
            for j in range(0, min(i + 2, size), 4):
                v0, v1 = vectors[j, block], vectors[min(j + 1, last), block]
                v2, v3 = vectors[min(j + 2, last), block], vectors[min(j + 3, last), block]
                a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
                for t in range(len(w)):
                    a, b = w[t] * u0[t], w[t] * u1[t]
                    a0, a1, a2, a3 = a0 + a * v0[t], a1 + a * v1[t], a2 + a * v2[t], a3 + a * v3[t]
                    b0, b1, b2, b3 = b0 + b * v0[t], b1 + b * v1[t], b2 + b * v2[t], b3 + b * v3[t]
                for m, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
                    gram[i, j + m] += a
                    gram[i + 1, j + m] += b
    symmetric = np.empty((size, size))
    for i in range(size):
        for j in range(i + 1):
            symmetric[i, j] = symmetric[j, i] = gram[i, j]
    return symmetric
