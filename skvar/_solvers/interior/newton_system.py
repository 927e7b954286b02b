"""The Newton system of one iteration, including tied times and covariates.

θ is eliminated by the Riccati recursion, and β is solved from the Schur complement.
"""

import numpy as np

from ..._utils.arrays import Array
from ..differences import compute_spacings
from ..problem import Panel
from .riccati import N_GAINS, factorize_riccati, solve_riccati

QR_BLOCK_SIZE = 8192


class NewtonSystem:
    """A solver that minimizes Σ ½·hessian·v² − rhs·v over θ and β.

    Arrays have shape (max_order + 1, n_observations). Row 0 of v is θ + covariates·β at each
    observation, and row k holds the differences of θ of order k. If `bound_sign` is 1 or −1,
    there is one more row, which holds bound_sign·θ at each distinct time.
    """

    def __init__(self, panel: Panel, max_order: int, bound_sign: int = 0) -> None:
        self.panel, self.n_times = panel, panel.grid.size
        self.max_order, self.bound_sign = max_order, bound_sign
        self.shape = max_order + 1 + abs(bound_sign), panel.times.size
        self.spans = np.zeros((max_order + 1, panel.times.size))
        for order in range(1, max_order + 1):
            self.spans[order, : max(self.n_times - order, 0)] = compute_spacings(panel.grid, order)
        self._gains = np.empty((self.n_times, N_GAINS))

    def factorize_hessian(self, hessian: Array) -> None:
        """Compute the Riccati gains and the pseudoinverse of the Schur complement for β."""
        self._cost_to_go = factorize_riccati(self.spans, self._pool_rows(hessian, 1), self._gains)
        covariates = self.panel.covariates
        if not covariates.size:
            return
        # Each response is the derivative of v in one coefficient, with θ minimized out.
        responses, rhs = np.zeros((covariates.shape[1], *self.shape)), np.zeros(self.shape)
        for response, column in zip(responses, covariates.T, strict=True):
            rhs[0] = -hessian[0] * column
            self._solve_levels(rhs, response)
            response[0] += column
        self._responses = responses.reshape(len(responses), -1)
        # A blocked QR factorization limits memory use and lets Python handle Ctrl-C.
        sqrt_hessian, r_factor = np.sqrt(hessian.reshape(-1)), np.empty((0, len(responses)))
        for start in range(0, sqrt_hessian.size, QR_BLOCK_SIZE):
            columns = slice(start, start + QR_BLOCK_SIZE)
            block = self._responses[:, columns] * sqrt_hessian[columns]
            stacked = np.vstack([r_factor, np.nan_to_num(block.T)])
            r_factor = np.asarray(np.linalg.qr(stacked, mode="r"))
        _, singular_values, self._eigenvectors = np.linalg.svd(r_factor)
        # β takes no step in the null space, where θ can offset it at no cost.
        cutoff = 1e-14 * np.sqrt(hessian[0] @ np.square(covariates)).max()
        self._inverse_eigenvalues = np.where(
            singular_values > cutoff, np.maximum(singular_values, cutoff) ** -2.0, 0.0
        )

    def solve_step(self, rhs: Array, step: Array) -> Array:
        """Write the minimizing v to `step`, and return the step in β, shape (n_covariates,)."""
        self._solve_levels(rhs, step)
        if not self.panel.covariates.size:
            return np.empty(0)
        rotated_rhs = self._eigenvectors @ (self._responses @ rhs.reshape(-1))
        coef_step = (self._inverse_eigenvalues * rotated_rhs) @ self._eigenvectors
        step += (coef_step @ self._responses).reshape(self.shape)
        return coef_step

    def get_pivots(self) -> Array:
        """Return the pivots, whose product is proportional to the determinant for θ alone."""
        inverse_d0, lower_pivots = self._cost_to_go[0], self._cost_to_go[1 : self.max_order]
        return np.concatenate([1 / self._gains[:, 0], [1 / inverse_d0], lower_pivots])

    def _pool_rows(self, rows: Array, bound_factor: int) -> Array:
        """Return `rows` with all the terms in θ at each distinct time summed in row 0."""
        if not (self.panel.has_ties or self.bound_sign):
            return rows
        pooled = rows[: self.max_order + 1].copy()
        if self.panel.has_ties:
            pooled[0, : self.n_times] = np.bincount(self.panel.grid_indices, rows[0])
        if self.bound_sign:
            pooled[0] += bound_factor * rows[-1]
        return pooled

    def _solve_levels(self, rhs: Array, step: Array) -> None:
        """Write the minimizing v to `step`, with β fixed."""
        pooled_rhs = self._pool_rows(rhs, self.bound_sign)
        solve_riccati(self.spans, self._gains, self._cost_to_go, pooled_rhs, step)
        if self.bound_sign:
            step[-1, : self.n_times] = self.bound_sign * step[0, : self.n_times]
        if self.panel.has_ties:
            step[0] = step[0, self.panel.grid_indices]
