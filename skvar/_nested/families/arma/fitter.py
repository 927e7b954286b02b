"""Exact maximum likelihood estimation of ARMA models."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import OptimizeResult, minimize

from ...._utils.arrays import Array
from ...chain import ChainFitter, ModelEstimate, ModelFlag
from ...information import InformationMatrix, compute_cholesky_factor
from ...series.exact_likelihood import (
    compute_innovations,
    compute_loss_and_gradient,
    convert_angles_to_coefficients,
)
from ...series.lags import LagStructure
from ...series.small_matrices import solve_lyapunov
from .initialization import generate_initial_angles, pad_angles

# A root within this tolerance times 1/n of the unit circle is indistinguishable from a unit root.
_UNIT_ROOT_TOLERANCE = 0.01
# In shorter series the estimate of an MA root often lies on the unit circle whatever its true
# value (the pile-up effect), so such models are not selectable.
_MIN_UNIT_ROOT_LENGTH = 50


class ArmaFitter(ChainFitter):
    """Maximizes the exact Gaussian likelihood. The bias is −2 times the log-likelihood."""

    def __init__(self, values: Array, train: slice, lags: LagStructure, fit_mean: bool) -> None:
        self.values, self.train_start = values, train.start
        self.lags, self.fit_mean = lags, fit_mean
        train_values = values[train]
        self.n_observations = len(train_values)
        self.n_non_slope_params = 1 + fit_mean
        # Standardization makes the optimization independent of the series' units.
        self.center = float(train_values.mean()) if fit_mean else 0.0
        self.scale = float(np.sqrt(np.mean((train_values - self.center) ** 2)))
        self.standardized = (train_values - self.center) / self.scale

    def fit_null_model(self) -> ModelEstimate:
        return self._build_estimate((), np.empty(0), 0)

    def extend_model(self, parent: ModelEstimate, columns: Sequence[int]) -> ModelEstimate | None:
        model_columns = (*parent.columns, *columns)
        if len(model_columns) + self.fit_mean >= self.n_observations:
            return None
        p, q = self.lags.get_order(model_columns)
        return self._build_estimate(model_columns, self._maximize_likelihood(p, q, [parent]), p)

    def _maximize_likelihood(self, p: int, q: int, parents: list[ModelEstimate]) -> Array:
        """Return the angles of the best local maximum of a multistart search, shape (p + q,).

        The ``parents`` are among the initial points, so the likelihood is at least theirs.
        """
        initial_points = [
            pad_angles(parent.warm_start, self.lags.get_order(parent.columns)[0], p, q)
            for parent in parents
        ]
        initial_points.extend(generate_initial_angles(self.standardized, p, q))
        solutions = [self._minimize_loss(angles, p, coarse=True) for angles in initial_points]
        best_solution = min(solutions, key=lambda solution: solution.fun)
        return self._minimize_loss(best_solution.x, p, coarse=False).x

    def _minimize_loss(self, initial_angles: Array, p: int, coarse: bool) -> OptimizeResult:
        """Run L-BFGS-B; ``coarse`` selects a loose tolerance and forward differences."""
        ftol = 1e-4 / self.n_observations if coarse else 1e-15
        return minimize(
            compute_loss_and_gradient,
            initial_angles,
            args=(p, self.standardized, self.fit_mean, not coarse),
            method="L-BFGS-B",
            jac=True,
            options={"ftol": ftol, "gtol": 1e-9, "maxcor": 20},
        )

    def _build_estimate(self, columns: tuple[int, ...], angles: Array, p: int) -> ModelEstimate:
        """Compute the likelihood, flag and expected information at ``angles``."""
        n, x = self.n_observations, self.standardized
        ar, ma = convert_angles_to_coefficients(angles, p)
        _, sum_of_squares, log_det, mean = compute_innovations(x, ar, ma, self.fit_mean)
        dispersion = self.scale**2 * sum_of_squares / n
        bias = n * (np.log(2 * np.pi * dispersion) + 1) + log_det
        entry_order = self.lags.get_coefficient_indices(columns)
        flag, information, mean_variance = self._diagnose_roots(ar, ma), None, np.nan
        if not flag:
            matrix = n * _compute_unit_information(ar, ma)[np.ix_(entry_order, entry_order)]
            if (root := compute_cholesky_factor(matrix)) is None:
                flag = ModelFlag.CANCELLING_ROOTS
            else:
                information = InformationMatrix.from_root(root)
                mean_variance = dispersion / compute_innovations(np.ones_like(x), ar, ma, False)[1]
        return ModelEstimate(
            columns,
            intercept=self.center + self.scale * mean,
            slopes=np.concatenate([ar, ma])[entry_order],
            bias=bias,
            loglik=-bias / 2,
            information=information,
            dispersion=dispersion,
            flag=flag,
            selectable=not flag or (flag is ModelFlag.UNIT_ROOT and n >= _MIN_UNIT_ROOT_LENGTH),
            constant_variance=mean_variance,
            warm_start=angles,
        )

    def _diagnose_roots(self, ar: Array, ma: Array) -> ModelFlag | None:
        """Return the flag for a common factor or a unit root, or None if there is neither.

        An AR and an MA root form a common factor if they are close and removing both lowers BIC.
        """
        n = self.n_observations
        ar_roots, ma_roots = _compute_inverse_roots(-ar), _compute_inverse_roots(ma)
        for ar_root, ma_root in product(ar_roots, ma_roots):
            if abs(ar_root - ma_root) > max(2.5 / np.sqrt(n), 0.2):
                continue
            n_pairs = 2 if ar_root.imag and ma_root.imag else 1
            reduced_deviance = self._compute_deviance(
                -_deflate_polynomial(ar_roots, ar_root, n_pairs),
                _deflate_polynomial(ma_roots, ma_root, n_pairs),
            )
            bic_penalty = 2 * n_pairs * np.log(n)
            if reduced_deviance - self._compute_deviance(ar, ma) < bic_penalty:
                return ModelFlag.CANCELLING_ROOTS
        max_modulus = np.abs(np.concatenate([ar_roots, ma_roots])).max(initial=0.0)
        return ModelFlag.UNIT_ROOT if max_modulus > 1 - _UNIT_ROOT_TOLERANCE / n else None

    def _compute_deviance(self, ar: Array, ma: Array) -> float:
        """Return −2 times the profile log-likelihood, up to an additive constant."""
        _, sum_of_squares, log_det, _ = compute_innovations(
            self.standardized, ar, ma, self.fit_mean
        )
        return self.n_observations * np.log(sum_of_squares) + log_det

    def compute_training_losses(
        self, estimates: list[ModelEstimate], folds: list[tuple[Array, Array]]
    ) -> Array:
        return np.array([estimate.dispersion for estimate in estimates])

    def compute_explained_fractions(self, estimates: list[ModelEstimate]) -> Array:
        """Return the fraction of the null model's innovation variance that each model removes."""
        return 1 - self.compute_training_losses(estimates, []) / estimates[0].dispersion

    def compute_validation_losses(
        self, estimates: list[ModelEstimate], rows: Array
    ) -> tuple[list[float], float]:
        """Return each model's sum of squared one-step errors on ``rows``, and the row count.

        By the prediction error decomposition, this is the increase in the exact sum of squares.
        """

        def compute_sum_of_squares(estimate: ModelEstimate, stop: int) -> float:
            history = self.values[self.train_start : stop] - estimate.intercept
            ar, ma = self.lags.expand_coefficients(estimate)
            return compute_innovations(history, ar, ma, False)[1]

        start, stop = rows[0], rows[-1] + 1
        losses = [
            compute_sum_of_squares(estimate, stop) - compute_sum_of_squares(estimate, start)
            for estimate in estimates
        ]
        return losses, len(rows)


def _compute_unit_information(ar: Array, ma: Array) -> Array:
    """Return the asymptotic Fisher information per observation, shape (p + q, p + q).

    It is Cov(u₋₁, …, u₋ₚ, v₋₁, …), where φ(B)u = e and θ(B)v = e for one unit-variance noise e.
    """
    companions = [np.vstack([coef, np.eye(len(coef))])[:-1] for coef in (ar, -ma) if len(coef)]
    if not companions:
        return np.empty((0, 0))
    noise_loading = np.concatenate([np.eye(len(companion))[0] for companion in companions])
    return solve_lyapunov(block_diag(*companions), noise_loading)


def _compute_inverse_roots(coef: Array) -> Array:
    """Return the values r for which 1 + Σ coefₖ Bᵏ = Π (1 − rB)."""
    return np.roots(np.append(1.0, coef))


def _deflate_polynomial(roots: Array, root: complex, n_removed: int) -> Array:
    """Return the lag coefficients without ``root``, and without its conjugate if n_removed=2."""
    for target in (root, np.conj(root))[:n_removed]:
        roots = np.delete(roots, np.argmin(np.abs(roots - target)))
    return np.atleast_1d(np.poly(roots)).real[1:].copy()
