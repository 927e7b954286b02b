"""Heteroskedasticity-consistent and cluster-robust covariances for a chain of regressions.

The covariance is A⁻¹BA⁻¹, where A is the observed information and B sums the outer products of
the scores of independent units. Both are formed in coordinates in which the model's information
is the identity, so the accuracy does not depend on the units or collinearity of the columns.
"""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from ..._utils.arrays import Array
from ..chain import ModelChain, ModelEstimate, ModelFlag
from ..qr import solve_upper_triangular
from ..robust_covariance import RobustCovariance
from .basis import DesignBasis
from .basis_matrix import BasisMatrix, DenseBasisMatrix
from .covariance_type import CovarianceType

# HC2 and HC3 divide each squared score by this power of 1 − leverage.
LEVERAGE_EXPONENTS = {"HC2": 1, "HC3": 2}
# A leverage, or the fraction of a direction's norm in one cluster, is 1 within this tolerance.
_UNIT_LEVERAGE_TOLERANCE = 1e-11
# A coefficient depends on a direction that accounts for more than this fraction of its variance.
_MIN_VARIANCE_FRACTION = 1e-6
# An eigenvalue of B below this fraction of the largest is rounding error.
_RANK_TOLERANCE = 1e-15


class RowScores(NamedTuple):
    """The weighted score of row i in basis coordinates, as `multipliers[i]` times `matrix[i]`.

    The scale is that of the model's information matrix, excluding its dispersion.
    """

    matrix: BasisMatrix
    multipliers: Array
    #: The number of independent observations that each row represents.
    n_replicates: Array
    #: The weight of each row of `matrix` in the observed information, if it has that form.
    curvatures: Array | None = None
    #: Whether the model's information matrix is the observed information.
    has_observed_information: bool = True
    #: Whether the cluster-robust covariance includes a degrees-of-freedom correction.
    has_cluster_correction: bool = True


class ScoreProvider(Protocol):
    """A regression fitter that has fitted a chain."""

    n_intercepts: int

    def get_chain_basis(self, columns: tuple[int, ...]) -> DesignBasis:
        """Return a basis that contains `columns`, those of the chain's last model."""

    def compute_row_scores(self, estimate: ModelEstimate, matrix: BasisMatrix) -> RowScores:
        """Return the scores at `estimate`, for the coefficients of `matrix`."""


class SandwichEstimator:
    """Computes the robust covariance of each model in one chain."""

    def __init__(
        self, fitter: ScoreProvider, chain: ModelChain, covariance_type: CovarianceType
    ) -> None:
        self.fitter, self.chain, self.covariance_type = fitter, chain, covariance_type
        columns = chain.estimates[-1].columns
        self.basis = basis = fitter.get_chain_basis(columns)
        self.is_clustered = covariance_type.name == "cluster"
        #: The independent unit of each row of the basis: its cluster, or the row itself.
        self.unit_codes = np.arange(len(basis.rows))
        if self.is_clustered:
            assert covariance_type.cluster_codes is not None
            self.unit_codes = covariance_type.cluster_codes[basis.rows.indices]
        labels = np.random.default_rng(0).uniform(-1, 1, self.unit_codes.max() + 1)[self.unit_codes]
        matrix = basis.get_matrix(columns, bool(basis.n_constants))
        weights = basis.rows.weights / basis.rows.total_weight
        self._label_moments = [matrix.compute_gram(weights * labels**power) for power in range(3)]
        # A submodel spans a subspace, so it has such coefficients only if the last model does.
        self._has_single_unit_coefficients = self._find_single_unit_coefficients(len(columns)).any()

    def attach_covariances(self) -> ModelChain:
        """Return the chain with `robust_covariance` set in every estimate."""
        estimates = [
            replace(estimate, robust_covariance=self._estimate_covariance(estimate))
            for estimate in self.chain.estimates
        ]
        return self.chain._replace(estimates=estimates)

    def _find_single_unit_coefficients(self, n_columns: int) -> Array:
        """Return a mask of the coefficients that are not identified without one particular unit.

        The design then spans a vector that is zero outside that unit, such as its dummy. The score
        along that vector is zero at the estimate, so the sandwich omits its variance. With a random
        label for each unit, such a vector is an eigenvector of the label-weighted Gram matrix, and
        the variance of the labels under its squared entries is zero.
        """
        basis = self.basis
        size = basis.n_constants + n_columns
        if not size:
            return np.zeros(0, bool)
        gram, first_moment, second_moment = (moment[:size, :size] for moment in self._label_moments)
        label_means, vectors = eigh(first_moment, gram)
        label_variances = np.einsum("ij,ij->j", vectors, second_moment @ vectors) - label_means**2
        directions = vectors[:, label_variances < _UNIT_LEVERAGE_TOLERANCE]
        omitted_variances = np.square(solve_upper_triangular(basis.r_factor, directions)).sum(
            axis=1
        )
        variances = np.square(basis.qr.r_inverse[:size, :size]).sum(axis=1)
        is_dependent = omitted_variances > _MIN_VARIANCE_FRACTION * variances
        return is_dependent[basis.n_constants - self.fitter.n_intercepts :]

    def _estimate_covariance(self, estimate: ModelEstimate) -> RobustCovariance:
        information, n_params = (
            estimate.information,
            self.fitter.n_intercepts + len(estimate.columns),
        )
        df = self.covariance_type.n_clusters - 1 if self.is_clustered else estimate.residual_df
        factor, is_estimable = np.zeros((n_params, 0)), np.zeros(n_params, bool)
        if information is None or not information.size:
            return RobustCovariance(factor, is_estimable, df, self.is_clustered)
        if estimate.flag is ModelFlag.PERFECT_FIT:
            return RobustCovariance(factor, ~is_estimable, df, self.is_clustered)

        indices, start = (
            information.parameter_indices,
            self.basis.n_constants - self.fitter.n_intercepts,
        )
        r_factor = self.basis.r_factor[start : start + n_params, start + indices]
        whitened_factor = self._factorize_sandwich(estimate, r_factor @ information.inverse_root)
        factor = np.zeros((n_params, whitened_factor.shape[1]))
        factor[indices], is_estimable[indices] = information.inverse_root @ whitened_factor, True
        is_estimable[list(estimate.infinite_indices)] = False
        is_single_unit = np.zeros(n_params, bool)
        if self._has_single_unit_coefficients:
            is_single_unit = is_estimable & self._find_single_unit_coefficients(
                len(estimate.columns)
            )
        is_estimable &= ~is_single_unit
        factor[~is_estimable] = 0.0
        single_unit_indices = tuple(np.flatnonzero(is_single_unit).tolist())
        return RobustCovariance(factor, is_estimable, df, self.is_clustered, single_unit_indices)

    def _factorize_sandwich(self, estimate: ModelEstimate, whitening: Array) -> Array:
        """Return F with F Fᵀ = A⁻¹BA⁻¹, in the coordinates that `whitening` maps to the basis."""
        matrix = self.basis.get_matrix(estimate.columns, bool(self.fitter.n_intercepts))
        scores, size = self.fitter.compute_row_scores(estimate, matrix), whitening.shape[1]
        bread = np.eye(size)
        if not scores.has_observed_information:
            assert scores.curvatures is not None
            bread = np.linalg.inv(whitening.T @ matrix.compute_gram(scores.curvatures) @ whitening)
        if self.is_clustered:
            meat = self._compute_cluster_meat(scores)
        else:
            weights = scores.multipliers**2 / scores.n_replicates
            if exponent := LEVERAGE_EXPONENTS.get(self.covariance_type.name):
                inverse_information = whitening @ bread @ whitening.T
                weights /= (
                    self._compute_leverage_complements(scores, inverse_information) ** exponent
                )
            meat = scores.matrix.compute_gram(weights)
        eigenvalues, vectors = np.linalg.eigh(whitening.T @ meat @ whitening)
        is_positive = eigenvalues > _RANK_TOLERANCE * abs(eigenvalues[-1])
        scales = np.sqrt(self._compute_df_correction(scores, size) * eigenvalues[is_positive])
        return bread @ vectors[:, is_positive] * scales

    def _compute_cluster_meat(self, scores: RowScores) -> Array:
        """Return the sum of the outer products of the cluster totals of the scores."""
        codes = self.unit_codes
        summation = sparse.csc_array((scores.multipliers, codes, np.arange(len(codes) + 1)))
        if isinstance(scores.matrix, DenseBasisMatrix):  # A matrix product would copy the basis.
            totals = np.array([summation @ vector for vector in scores.matrix.vectors])
            return totals @ totals.T
        totals = summation @ scores.matrix.to_array()
        return (totals.T @ totals).toarray()

    def _compute_leverage_complements(self, scores: RowScores, inverse_information: Array) -> Array:
        """Return 1 − leverage for one replicate of each row, or 1 where the leverage is 1."""
        assert scores.curvatures is not None
        values, leverages = scores.matrix.to_array(), scores.curvatures.copy()
        for block in self.basis.rows.split_blocks():
            leverages[block] *= (values[block] * (values[block] @ inverse_information)).sum(axis=1)
        # A row with a weight below 1 can only be deleted as a whole.
        complements = 1 - leverages / np.maximum(scores.n_replicates, 1.0)
        return np.where(complements > _UNIT_LEVERAGE_TOLERANCE, complements, 1.0)

    def _compute_df_correction(self, scores: RowScores, n_params: int) -> float:
        """Return the small-sample factor of the covariance, as in statsmodels and Stata."""
        n_observations, n_clusters = scores.n_replicates.sum(), self.covariance_type.n_clusters
        residual_df = n_observations - n_params
        if residual_df <= 0:  # Every row has a leverage of 1, so no variance is reported.
            return 1.0
        if self.is_clustered and scores.has_cluster_correction:
            return n_clusters / (n_clusters - 1) * (n_observations - 1) / residual_df
        return n_observations / residual_df if self.covariance_type.name == "HC1" else 1.0
