"""The nuisance terms of the seasonal regression: a cubic regression spline and the covariates."""

import numpy as np
from scipy.linalg.lapack import dpbtrf

from ..._utils.arrays import Array
from ..._utils.compilation import compile_inplace_kernel
from .. import priors
from .basis import HarmonicBasis
from .splines import evaluate_bsplines

RANK_TOLERANCE = 1e-10
"""The relative ridge that determines the spline in a gap, and the min variance of a covariate."""


class Baseline:
    """Weighted least squares on the covariates and on B-splines too coarse to follow the period.

    `times` and `weights` have shape (n,), and `covariates` (n, p). The weights sum to 1.
    """

    def __init__(
        self, basis: HarmonicBasis, times: Array, weights: Array, covariates: Array
    ) -> None:
        interval_count = int(
            min(max(basis.span / (priors.PERIODS_PER_KNOT * basis.period), 1), times.size)
        )
        positions = (times - (basis.start - 0.5)) * (interval_count / basis.span)
        intervals = positions.astype(np.uint32)
        splines = evaluate_bsplines(positions - intervals, 4)
        bands = np.zeros((interval_count + 3, 4))
        _accumulate_gram_bands(intervals, splines, weights, bands)
        factor = dpbtrf(bands.T, lower=True, overwrite_ab=True)[0].T
        self._spline_arguments = intervals, splines, weights, factor
        self._weights = weights
        self._covariate_basis = self._orthonormalize(covariates) if covariates.size else None

    def remove(self, values: Array) -> None:
        """Overwrite `values`, shape (n,), with their residuals."""
        self._remove_spline(values)
        if self._covariate_basis is not None:
            values -= self._covariate_basis @ (self._weights * values) @ self._covariate_basis

    def _remove_spline(self, values: Array) -> None:
        """Overwrite `values`, shape (n,), with their residuals from the spline alone."""
        coef = np.zeros(len(self._spline_arguments[-1]))
        _subtract_spline_fit(*self._spline_arguments, coef, values)

    def _orthonormalize(self, covariates: Array) -> Array:
        """Return an orthonormal basis of the covariates' residuals, shape (rank, n)."""
        rows = np.ascontiguousarray((covariates - covariates[0]).T, float)
        rows /= np.maximum(np.abs(rows).max(axis=1, keepdims=True), np.finfo(float).tiny)
        for row in rows:
            self._remove_spline(row)
        variances, axes = np.linalg.eigh((rows * self._weights) @ rows.T)
        is_kept = variances > RANK_TOLERANCE
        return (axes[:, is_kept] / np.sqrt(variances[is_kept])).T @ rows


@compile_inplace_kernel
def _accumulate_gram_bands(intervals: Array, splines: Array, weights: Array, bands: Array) -> None:
    """Add the regularized Gram matrix to `bands`, whose entry (j, d) is its entry (j + d, j)."""
    for i in range(weights.size):
        for j in range(4):
            for k in range(j, 4):
                bands[intervals[i] + j, k - j] += weights[i] * splines[i, j] * splines[i, k]
    for j in range(bands.shape[0]):
        bands[j, 0] += RANK_TOLERANCE * (bands[j, 0] + RANK_TOLERANCE)


@compile_inplace_kernel
def _subtract_spline_fit(
    intervals: Array, splines: Array, weights: Array, factor: Array, coef: Array, values: Array
) -> None:
    """Solve for `coef`, initially zero, with the banded Cholesky `factor`, and subtract the fit."""
    for i in range(values.size):
        first, weighted = intervals[i], weights[i] * values[i]
        for j in range(4):
            coef[first + j] += weighted * splines[i, j]
    size = coef.size
    for j in range(size):
        coef[j] /= factor[j, 0]
        for k in range(1, 4):
            if j + k < size:
                coef[j + k] -= factor[j, k] * coef[j]
    for j in range(size - 1, -1, -1):
        for k in range(1, 4):
            if j + k < size:
                coef[j] -= factor[j, k] * coef[j + k]
        coef[j] /= factor[j, 0]
    for i in range(values.size):
        first, fit = intervals[i], 0.0
        for j in range(4):
            fit += coef[first + j] * splines[i, j]
        values[i] -= fit
