"""Generalized least squares with Gaussian priors, under one state-space model."""

from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel
from .kalman import StateSpaceData
from .kalman_batch import whiten_columns

PRIOR_SCALES = np.append(np.geomspace(3e-3, 3e3, 8), [1e5, 1e8, 1e12])
"""Grid of a coefficient's prior variance, relative to σ²."""
JITTER = 1e-13
"""Relative ridge that keeps the normal equations positive definite for collinear columns."""


class Design(NamedTuple):
    """Covariates with flat priors, followed by a block of columns with Gaussian priors."""

    columns: Array
    """Shape (n_rows, n_columns), with entries of order one."""
    prior_variances: Array
    """Equally likely priors of the block, relative to σ²; shape (n_priors, n_block_columns)."""

    @property
    def covariate_count(self) -> int:
        """Number of leading columns that have a flat prior."""
        return self.columns.shape[1] - self.prior_variances.shape[1]

    def replace_block(self, columns: Array, prior_variances: Array) -> Design:
        """Return the design with these `columns` after the covariates."""
        if count := self.covariate_count:
            columns = np.hstack([self.columns[:, :count], columns])
        return Design(columns, prior_variances)


class RegressionResult(NamedTuple):
    """Posterior mode of the coefficients, and the terms that they add to the deviance."""

    coef: Array
    penalty: float
    """Sum of the squared coefficients over their prior variances."""
    cost: float
    """Log determinant of the block, less the evidence of the other priors."""


def compute_gram(data: StateSpaceData, parameters: Array, columns: Array) -> Array:
    """Return CᵀΣ⁻¹C for the `columns` C and the covariance Σ of trend plus noise."""
    whitened = whiten_columns(data, parameters, columns)
    gram = whitened.T.dot(whitened)
    diagonal = gram.reshape(-1)[:: len(gram) + 1]
    diagonal += JITTER * (diagonal + JITTER * data.values.size)
    return gram


def solve_regression(
    data: StateSpaceData, parameters: Array, design: Design, targets: Array, residual_count: float
) -> RegressionResult:
    """Regress `targets` on the design, under the prior that has the highest evidence."""
    columns = np.concatenate([design.columns, targets[:, None]], axis=1)
    gram = compute_gram(data, parameters, columns)
    coef = np.empty(len(gram) - 1)
    terms = _solve_best_system(gram, design.prior_variances, residual_count, gram.copy(), coef)
    return RegressionResult(coef, *terms)


@compile_inplace_kernel
def _solve_best_system(
    gram: Array, variances: Array, residual_count: float, system: Array, coef: Array
) -> tuple[float, float]:
    """Write the coefficients under the best of the prior `variances`; return penalty and cost.

    The last pivot of the bordered normal equations is their penalized residual sum of squares.
    """
    size, first = coef.size, coef.size - variances.shape[1]
    best, mass, best_determinant, penalty = np.inf, 0.0, 0.0, 0.0
    for prior in range(len(variances)):
        for row in range(size + 1):
            for column in range(row, size + 1):
                system[row, column] = gram[row, column]
        determinant = 0.0
        for row in range(size):  # Gaussian elimination of the upper triangle.
            if row >= first:
                system[row, row] += 1 / variances[prior, row - first]
                determinant += np.log(system[row, row] * variances[prior, row - first])
            for lower in range(row + 1, size + 1):
                factor = system[row, lower] / system[row, row]
                for column in range(np.uint64(lower), np.uint64(size + 1)):
                    system[lower, column] -= factor * system[row, column]
        deviance = determinant + residual_count * np.log(abs(system[size, size]))
        if deviance >= best:
            mass += np.exp((best - deviance) / 2)
            continue
        mass = 1 + mass * np.exp((deviance - best) / 2)
        best, best_determinant, penalty = deviance, determinant, 0.0
        for row in range(size - 1, -1, -1):
            total = system[row, size]
            for column in range(row + 1, size):
                total -= system[row, column] * coef[column]
            coef[row] = total / system[row, row]
            if row >= first:
                penalty += coef[row] ** 2 / variances[prior, row - first]
    return penalty, best_determinant - 2 * np.log(mass / len(variances))
