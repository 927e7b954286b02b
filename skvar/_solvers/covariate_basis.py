"""An orthonormal basis for the covariates, orthogonal to the null space of the penalty."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval
from scipy.linalg import qr

from .._utils.arrays import Array
from .problem import SHAPE_CONSTRAINTS, Model, Panel, Solution

RANK_TOLERANCE = 1e-9
BLOCK_ELEMENT_COUNT = 20_000
"""The number of matrix entries per block of rows, chosen so that a block fits in the CPU cache."""


class CovariateBasis(NamedTuple):
    """The reparametrization basis = covariates·to_coef − polynomial(time).

    The polynomials in the null space of the penalty are projected out, because they are not
    identifiable separately from θ.
    """

    basis: Array
    """The basis, shape (n, rank). Its columns are orthonormal under the observation weights."""
    to_coef: Array
    """The map from basis coefficients to the minimum-norm β, shape (p, rank)."""
    polynomials: Array
    """The polynomial coefficients in time scaled to [−1, 1], shape (degree + 1, rank)."""

    @classmethod
    def from_panel(cls, model: Model, panel: Panel) -> Self:
        """Compute the basis by a tall-skinny QR decomposition and an SVD of its R factor."""
        nullity = (
            min(model.order, SHAPE_CONSTRAINTS[model.shape][0]) if model.shape else model.order
        )
        n_rows, n_covariates = panel.covariates.shape
        n_columns, total_weight = nullity + n_covariates, panel.weights.sum()
        means = panel.weights @ panel.covariates / total_weight
        block_size = max(BLOCK_ELEMENT_COUNT // n_columns, 8 * n_columns)
        blocks = [slice(start, start + block_size) for start in range(0, n_rows, block_size)]
        time = _scale_times(panel, panel.times)[0]

        def build_block(rows: slice) -> Array:
            """Stack the powers of time and the centered covariates, shape (n_columns, n_rows)."""
            block = np.empty((n_columns, time[rows].size))
            for power in range(nullity):
                block[power] = time[rows] ** power
            np.subtract(panel.covariates[rows].T, means[:, None], out=block[nullity:])
            return block

        factors = [
            _compute_r_factor((build_block(rows) * np.sqrt(panel.weights[rows])).T)
            for rows in blocks
        ]
        r = factors[0] if len(factors) == 1 else _compute_r_factor(np.vstack(factors))
        # The second term keeps the rounding error of a constant column from adding to the rank.
        norms = np.hypot.reduce(r[:, nullity:], axis=0) + 1e-4 * np.sqrt(total_weight) * abs(means)
        norms[norms == 0] = 1.0
        polynomials = np.linalg.lstsq(r[:nullity, :nullity], r[:nullity, nullity:])[0]

        _, singular_values, vt = np.linalg.svd(r[nullity:, nullity:] / norms)
        rank = np.count_nonzero(singular_values > RANK_TOLERANCE)
        to_coef = vt[:rank].T / singular_values[:rank] / norms[:, None]
        null_space = np.where(np.abs(vt[rank:]) > 1e-12, vt[rank:], 0.0)
        null_space = np.linalg.qr((null_space / norms).T)[0]
        to_coef -= null_space @ (null_space.T @ to_coef)
        to_basis, basis = np.vstack([-polynomials @ to_coef, to_coef]).T, np.empty((rank, n_rows))
        for rows in blocks:
            basis[:, rows] = to_basis @ build_block(rows)
        polynomials[0] += means
        return cls(basis.T, to_coef, polynomials @ to_coef)

    def restore_polynomials(self, panel: Panel) -> Self:
        """Return a basis for the same coefficients from which only the mean is projected out.

        Its θ is the trend at the mean covariates, on which a lower bound acts.
        """
        if not self.basis.size:
            return self
        means = np.average(panel.covariates, axis=0, weights=panel.weights)
        centered = (panel.covariates - means) @ self.to_coef
        inverse_r = np.linalg.inv(_compute_r_factor(centered * np.sqrt(panel.weights)[:, None]))
        to_coef = self.to_coef @ inverse_r
        return type(self)(np.asfortranarray(centered @ inverse_r), to_coef, (means @ to_coef)[None])

    def restore_solution(self, panel: Panel, solution: Solution) -> Solution:
        """Convert a solution in this basis to a new solution in the original covariates."""
        polynomial = self.polynomials @ solution.coef
        time, time_scale = _scale_times(panel, panel.grid)
        restored = replace(solution.copy(), coef=self.to_coef @ solution.coef)
        for derivative, state in enumerate(restored.states):
            state -= polyval(time, polyder(polynomial, derivative, time_scale))
        return restored


def _compute_r_factor(matrix: Array) -> Array:
    """Return R of the QR decomposition, overwriting `matrix`."""
    return qr(matrix, mode="raw", overwrite_a=True, check_finite=False)[1]


def _scale_times(panel: Panel, times: Array) -> tuple[Array, float]:
    """Map `times` so that the panel spans [−1, 1]. Return them and the slope of the map."""
    first, last = panel.times[[0, -1]]
    slope = 2 / (last - first if last > first else 1.0)
    return (times - first) * slope - 1, slope
