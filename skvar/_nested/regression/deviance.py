"""The objective function of a generalized linear model."""

import numpy as np
from scipy.linalg.blas import ddot

from ..._losses import SmoothLoss
from ..._utils.arrays import Array
from .basis_matrix import BasisMatrix


class HalfDeviance:
    """Half the weighted sum of the unit deviances given by `loss`, as a `NewtonObjective`."""

    def __init__(
        self, loss: SmoothLoss, y: Array, weights: Array, curvature_scale: float = 1.0
    ) -> None:
        self.loss, self.y, self.half_weights = loss, y, weights / 2
        self.curvature_scale = curvature_scale
        self.loss_constants = loss.compute_constant_term(y)
        self._row_range, self._loss_terms = np.array([[0, len(y)]]), np.empty((4, len(y)))
        self._cached_eta: Array | None = None

    def _evaluate_loss(self, eta: Array) -> Array:
        """Return the loss and its derivatives at each row, shape (4, n_rows).

        The result is cached, because a line search and the next Newton step use the same `eta`.
        """
        if eta is not self._cached_eta:
            loss = self.loss
            type(loss).fill_terms(self._row_range, eta, self.y, loss.parameter, self._loss_terms)
            self._cached_eta = eta
        return self._loss_terms

    def compute_value(self, eta: Array) -> float:
        if not len(eta):
            return 0.0
        # BLAS overflows to infinity without a warning, and the line search rejects that value.
        return max(ddot(self.half_weights, self._evaluate_loss(eta)[0] + self.loss_constants), 0.0)

    def compute_row_gradients(self, eta: Array) -> Array:
        return self.half_weights * self._evaluate_loss(eta)[1]

    def compute_row_curvatures(self, eta: Array) -> Array:
        return self.half_weights * self._evaluate_loss(eta)[2]

    def compute_derivatives(self, eta: Array, matrix: BasisMatrix) -> tuple[Array, Array]:
        gradient = matrix.rmatvec(self.compute_row_gradients(eta))
        return gradient, matrix.compute_gram(self.compute_row_curvatures(eta))

    def compute_expected_hessian(self, eta: Array, matrix: BasisMatrix) -> Array:
        """Return the Fisher information for the coefficients of `matrix`."""
        return matrix.compute_gram(
            self.half_weights * self.loss.compute_expected_curvature(eta, self.y)
        )
