"""Maximum likelihood estimation by Newton's method, for the GLM and Cox families."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._utils.arrays import Array
from ..chain import ChainFitter, ModelEstimate, ModelFlag
from ..information import InformationMatrix, compute_cholesky_factor
from ..qr import solve_upper_triangular
from .basis import DesignBasis
from .basis_matrix import BasisMatrix, DenseBasisMatrix
from .newton import MAX_STALLED_STEPS, NewtonObjective, NewtonResult, NewtonStatus, minimize_newton
from .quasi_newton import run_bfgs_steps
from .rows import RegressionRows
from .separation import CURVATURE_TOLERANCE, compute_limiting_model

# Above this condition number, the covariance would have fewer than ten significant digits.
_MAX_CONDITION_NUMBER = 1e6
# From this many coefficients and rows, a dense Hessian costs more than several gradients.
_BFGS_MIN_COEFFICIENTS, _BFGS_MIN_ROWS = 32, 2000


class MaximumLikelihoodFitter(ChainFitter):
    """A fitter that minimizes a convex objective of the linear predictor.

    The reported bias is twice the minimum. The optimization uses coordinates in a `DesignBasis`,
    where the Hessian is well conditioned regardless of the units and collinearity of the columns,
    and where the solution of each model is a good warm start for the next.
    """

    #: The log-likelihood that corresponds to an objective value of zero.
    saturated_loglik: float = 0.0
    #: Whether the objective requires a `DenseBasisMatrix`.
    requires_dense_basis = False

    def __init__(
        self, rows: RegressionRows, objective: NewtonObjective, center: bool, fit_intercept: bool
    ) -> None:
        self.rows, self.objective, self.sample_size = rows, objective, rows.total_weight
        self.n_intercepts = self.n_non_slope_params = int(fit_intercept)
        self.center, self.basis = center, DesignBasis(rows, center, self.requires_dense_basis)
        # This is 1 for the Cox model, which centers its columns but does not fit the constant.
        self._first_coef_index = center - self.n_intercepts

    @abstractmethod
    def _compute_initial_intercept(self) -> float:
        """Return the starting value of the intercept."""

    def _compute_expected_hessian(self, result: NewtonResult, matrix: BasisMatrix) -> Array | None:
        """Return the Fisher information, or None to use the observed information."""
        return None

    def _add_columns(self, active: tuple[int, ...], columns: Sequence[int]) -> tuple[int, ...]:
        """Return `active` followed by the `columns` whose coefficients are identifiable."""
        return self.basis.add_columns(active, columns)

    def set_entry_order(self, columns: list[int]) -> None:
        self.basis.qr.factorize_columns(columns)

    def get_chain_basis(self, columns: tuple[int, ...]) -> DesignBasis:
        """Return the basis, whose leading vectors span `columns` once the chain is fitted."""
        return self.basis

    def fit_null_model(self) -> ModelEstimate:
        coordinate = self._compute_initial_intercept() * self.basis.r_factor[0, 0]
        return self._fit_model((), np.full(self.n_intercepts, coordinate), parent=None)

    def extend_model(self, parent: ModelEstimate, columns: Sequence[int]) -> ModelEstimate | None:
        active = self._add_columns(parent.columns, columns)
        if active == parent.columns:
            return parent
        if self.center + len(active) >= self.sample_size:
            return None
        initial_coef = np.zeros(self.n_intercepts + len(active))
        initial_coef[: len(parent.warm_start)] = parent.warm_start
        return self._fit_model(active, initial_coef, parent)

    def _minimize_objective(
        self, matrix: BasisMatrix, initial_coef: Array, parent: ModelEstimate | None
    ) -> NewtonResult:
        objective, offset, n_coef = self.objective, self.rows.offset, len(initial_coef)
        # If a submodel has no finite maximum likelihood estimate, this model has none either.
        if parent and parent.infinite_indices:
            result = minimize_newton(
                objective, matrix, offset, initial_coef, max_stalled_steps=2, singular=True
            )
            if result.status is NewtonStatus.MAX_STEPS_REACHED:
                return result
            return result._replace(status=NewtonStatus.UNBOUNDED)
        is_large = n_coef >= _BFGS_MIN_COEFFICIENTS and len(offset) >= _BFGS_MIN_ROWS
        if parent and parent.information and is_large and isinstance(matrix, DenseBasisMatrix):
            inverse_hessian = self._approximate_inverse_hessian(parent.information, n_coef)
            initial_coef = run_bfgs_steps(objective, matrix, offset, initial_coef, inverse_hessian)
        return minimize_newton(objective, matrix, offset, initial_coef)

    def _fit_model(
        self, columns: tuple[int, ...], initial_coef: Array, parent: ModelEstimate | None
    ) -> ModelEstimate:
        """Fit the model with the design `columns`, starting from basis coordinates."""
        basis = self.basis
        block = slice(self._first_coef_index, self._first_coef_index + len(initial_coef))
        matrix = basis.get_matrix(columns, bool(self.n_intercepts))
        result = self._minimize_objective(matrix, initial_coef, parent)
        warm_start, cholesky_factor = result.coef, compute_cholesky_factor(result.hessian)
        if (
            not (parent and parent.infinite_indices)
            and _is_ill_conditioned(cholesky_factor, matrix, self.objective.curvature_scale)
            and (refined := self._refit_in_weighted_basis(columns, result))
        ):
            basis, matrix, result = refined
            warm_start = self._change_basis(result.coef, basis, self.basis)
            cholesky_factor = compute_cholesky_factor(result.hessian)
        hessian = self._compute_expected_hessian(result, matrix)
        if hessian is None:
            hessian = result.hessian
        else:
            cholesky_factor = compute_cholesky_factor(hessian)

        estimate = ModelEstimate(
            columns,
            *basis.qr.split_coefficients(self._solve_coefficients(result.coef, basis)),
            bias=2 * result.value,
            loglik=self.saturated_loglik - result.value,
            information=None,
            warm_start=warm_start,
        )
        if result.status is NewtonStatus.CONVERGED and cholesky_factor is not None:
            r_factor = basis.r_factor[block, block]
            estimate.information = InformationMatrix.from_root(cholesky_factor.dot(r_factor))
        elif result.status is not NewtonStatus.MAX_STEPS_REACHED:
            self._apply_limiting_model(estimate, hessian, basis, matrix, block)
        else:
            estimate.flag, estimate.selectable = ModelFlag.NOT_CONVERGED, False
        return estimate

    def _apply_limiting_model(
        self,
        estimate: ModelEstimate,
        hessian: Array,
        basis: DesignBasis,
        matrix: BasisMatrix,
        block: slice,
    ) -> None:
        """Set the information and infinite coefficients of a separated `estimate` in place."""
        tolerance = CURVATURE_TOLERANCE * self.objective.curvature_scale
        limit = compute_limiting_model(
            hessian,
            basis.r_factor[block, block],
            min_pivots=tolerance * matrix.compute_max_norms() ** 2,
            column_scales=self._compute_column_scales(basis, block),
        )
        estimate.information, estimate.infinite_indices = limit
        if not limit.information.size and abs(estimate.bias) < tolerance:
            estimate.information, estimate.flag = None, ModelFlag.PERFECT_FIT
            estimate.bias, estimate.loglik = 0.0, self.saturated_loglik

    def _compute_column_scales(self, basis: DesignBasis, block: slice) -> Array:
        """Return each column's root mean square (centered if `center`), and 1 for the intercept."""
        scales = np.linalg.norm(basis.qr.r_factor[self.center : block.stop, block], axis=0)
        scales[: self.n_intercepts] = 1.0
        return scales

    def _approximate_inverse_hessian(self, parent: InformationMatrix, n_coef: int) -> Array:
        """Extend the covariance of `parent`, with its mean variance for each new coordinate."""
        factor = self._compute_covariance_factor(parent)
        inverse_hessian = np.eye(n_coef) * (np.sum(factor**2) / parent.size if parent.size else 0.0)
        inverse_hessian[: parent.size, : parent.size] = factor @ factor.T
        return inverse_hessian

    def _refit_in_weighted_basis(
        self, columns: tuple[int, ...], initial: NewtonResult
    ) -> tuple[DesignBasis, BasisMatrix, NewtonResult] | None:
        """Continue from `initial` in a basis that is orthonormal under the curvature weights.

        An extreme outlier can dominate a column while it has no curvature. In the shared basis
        this loses precision, and can be mistaken for separation. Return None if no such basis
        exists, or if it confirms the separation.
        """
        rows, curvatures = self.rows, self.objective.compute_row_curvatures(initial.eta)
        if not curvatures.sum() > 0:
            return None
        weights = np.bincount(rows.indices, curvatures, len(rows.all_weights))
        # A row with zero weight would be dropped, but the objective requires every row.
        weights[rows.indices] += 1e-100 * curvatures.sum()
        weighted_rows = replace(rows, all_weights=weights)
        basis = DesignBasis(weighted_rows, self.center, self.requires_dense_basis)
        basis.qr.factorize_columns(list(columns))
        if basis.add_columns((), columns) != columns:
            return None
        matrix = basis.get_matrix(columns, bool(self.n_intercepts))
        coef = self._change_basis(initial.coef, self.basis, basis)
        was_unbounded = initial.status is NewtonStatus.UNBOUNDED
        max_stalled_steps = 1 if was_unbounded else MAX_STALLED_STEPS
        result = minimize_newton(self.objective, matrix, rows.offset, coef, max_stalled_steps)
        if was_unbounded and result.status is NewtonStatus.UNBOUNDED:
            return None
        return basis, matrix, result

    def _solve_coefficients(self, coordinates: Array, basis: DesignBasis) -> Array:
        """Convert `coordinates` in `basis` to the coefficients of the design columns."""
        padded = np.append(0.0, coordinates) if self._first_coef_index else coordinates
        return solve_upper_triangular(basis.r_factor, padded)

    def _change_basis(self, coordinates: Array, source: DesignBasis, target: DesignBasis) -> Array:
        coefficients = self._solve_coefficients(coordinates, source)
        size = len(coefficients)
        return target.r_factor[self._first_coef_index : size, :size] @ coefficients

    def _compute_covariance_factor(self, information: InformationMatrix) -> Array:
        """Return F such that F Fᵀ is the covariance of the orthonormal coordinates."""
        start = self._first_coef_index
        stop = start + information.size + len(information.excluded_indices)
        columns = self.basis.qr.r_factor[start:stop, start + information.parameter_indices]
        return columns @ information.inverse_root

    def compute_prediction_variances(self, shared: InformationMatrix, dispersion: float) -> Array:
        increments = np.square(self._compute_covariance_factor(shared)).sum(axis=0)
        return shared.dispersion * np.append(0.0, increments.cumsum())


def _is_ill_conditioned(
    cholesky_factor: Array | None, matrix: BasisMatrix, curvature_scale: float
) -> bool:
    """Test whether a dense column's pivot is far below the other pivots or `curvature_scale`."""
    if cholesky_factor is None:
        return True
    pivots = (cholesky_factor.diagonal()[matrix.dense_indices] ** 2).tolist()
    return max([curvature_scale, *pivots]) > _MAX_CONDITION_NUMBER * min(pivots, default=np.inf)
