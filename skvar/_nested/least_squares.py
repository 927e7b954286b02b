"""Nested least-squares fits from one QR factorization, for linear regression and autoregression."""

import math
from collections.abc import Sequence

import numpy as np

from .._utils.arrays import Array
from .chain import ChainFitter, ModelEstimate, ModelFlag, Term
from .information import InformationMatrix
from .qr import IncrementalQR


class LeastSquaresFitter(ChainFitter):
    """Fits models whose information matrix is the design's mean Gram matrix times n / σ²."""

    def __init__(self, qr: IncrementalQR, n_observations: float, has_mean: bool) -> None:
        self.qr = qr
        self.n_observations = n_observations
        self.n_intercepts = qr.n_intercepts
        self.n_means = int(has_mean)
        self.n_non_slope_params = self.n_means + 1
        # The residual of each column after projection on the first `_n_projected` basis vectors.
        self._column_residuals = qr.column_vectors.copy()
        self._n_projected = 0
        # The coefficients and mean squared residual for each prefix of `_entry_order`.
        self._prefix_solutions: list[tuple[Array, float]] = []
        self._entry_order: tuple[int, ...] = ()

    def set_entry_order(self, columns: list[int]) -> None:
        self.qr.factorize_columns(columns)
        self._entry_order = tuple(columns)
        self._prefix_solutions = self.qr.regress_on_prefixes(IncrementalQR.RESPONSE)

    def fit_null_model(self) -> ModelEstimate:
        return self._fit_model(())

    def extend_model(self, parent: ModelEstimate, columns: Sequence[int]) -> ModelEstimate | None:
        model_columns = self.qr.add_columns(parent.columns, columns)
        if model_columns == parent.columns:
            return parent
        has_residual_df = self.n_means + len(model_columns) < self.n_observations
        return self._fit_model(model_columns) if has_residual_df else None

    def _fit_model(self, columns: tuple[int, ...]) -> ModelEstimate:
        """Regress the response on ``columns``. The bias is the residual sum of squares."""
        n, size = self.n_observations, self.n_intercepts + len(columns)
        if size < len(self._prefix_solutions) and columns == self._entry_order[: len(columns)]:
            coefficients, mean_square = self._prefix_solutions[size]
        else:
            _, coefficients, _, mean_square = self.qr.project_column(IncrementalQR.RESPONSE, size)
        residual_df = n - self.n_means - len(columns)
        dispersion = mean_square * n / residual_df
        (intercept, slopes), bias = self.qr.split_coefficients(coefficients), n * mean_square
        loglik = -n / 2 * (math.log(2 * math.pi * mean_square) + 1) if mean_square else math.inf
        information = InformationMatrix(self.qr.r_factor, self.qr.r_inverse, size, dispersion / n)
        flag = None if mean_square else ModelFlag.PERFECT_FIT
        return ModelEstimate(
            columns, intercept, slopes, bias, loglik, information, dispersion, residual_df, flag
        )

    def screen_terms(self, parent: ModelEstimate, terms: list[Term]) -> list[Term]:
        """Keep all multi-column terms, and the single columns that reduce the RSS most."""
        size = self.n_intercepts + len(parent.columns)
        residuals, new_basis = self._column_residuals, self.qr.basis[self._n_projected : size]
        residuals -= (residuals @ new_basis.T) @ new_basis
        self._n_projected = size

        squared_norms = np.einsum("ij,ij->i", residuals, residuals)
        squared_norms[squared_norms <= self.qr.error_bounds**2] = np.inf
        rss_reductions = (residuals @ residuals[IncrementalQR.RESPONSE]) ** 2 / squared_norms
        columns = np.array([term.columns[0] for term in terms if len(term.columns) == 1], int)
        # The residual of an aliased column is rounding error, so its reduction is arbitrary.
        ranked_columns = columns[np.argsort(-rss_reductions[columns])]
        best_column = next(
            (j for j in ranked_columns if self.qr.project_column(j, size).squared_norm), None
        )
        if best_column is None:
            return terms
        is_best = rss_reductions >= rss_reductions[best_column] * (1 - 1e-9)
        return [term for term in terms if len(term.columns) != 1 or is_best[term.columns[0]]]
