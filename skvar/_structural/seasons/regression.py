"""Penalized least squares for the coefficients of one period, with the baseline profiled out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array
from .baseline import Baseline
from .basis import DesignOperator, HarmonicBasis
from .shrinkage import Shrinkage

NOISE_TOLERANCE = 0.05
"""The norm of the gradient at convergence, relative to the standard error of one coefficient."""
SIGNAL_TOLERANCE = 1e-10
"""The same, relative to the size of the detrended response. It applies to noise-free data."""
MIN_CURVATURE = 1e-6
"""The data do not determine a search direction whose Rayleigh quotient is below this."""
MAX_ITERATIONS = 100
"""Of conjugate gradients. Evenly spaced times take about 3, and each iterate is a usable fit."""


class ConstantFit(NamedTuple):
    """The least-squares pattern that does not change. Arrays have the shape of the coefficients."""

    coef: Array
    """The coefficients, which are zero below row 0."""
    gradient: Array
    """XᵀWr for the residuals r. `coef + gradient` is a one-step estimate of every coefficient."""
    residual_mean_square: float
    total_mean_square: float
    """The weighted mean square of the response less the baseline alone."""


class HarmonicRegression:
    """Weighted regression on `basis`, the covariates and a spline. The `weights` sum to 1.

    With evenly spaced times and equal weights, the Gram matrix XᵀWMX is near the identity, where M
    removes the baseline.
    """

    def __init__(
        self, basis: HarmonicBasis, times: Array, weights: Array, covariates: Array
    ) -> None:
        self.basis, self.weights = basis, weights
        self.design = DesignOperator(basis, times)
        self.baseline = Baseline(basis, times, weights, covariates)

    def fit_constant(self, values: Array) -> ConstantFit:
        """Fit row 0 of the coefficients to `values`, shape (n,), without a penalty."""
        residuals = np.subtract(values, values[0], dtype=float)
        self.baseline.remove(residuals)
        total = float((self.weights * residuals).dot(residuals))
        gradient = self.design.apply_adjoint(residuals, self.weights)
        coef, trial = np.zeros(gradient.shape, complex), np.zeros(gradient.shape, complex)

        def apply_system(mean_coef: Array) -> Array:
            trial[0] = mean_coef
            return self._apply_gram(trial).ravel()

        mean_square = _run_conjugate_gradient(
            apply_system, coef[0], gradient.ravel(), total, total, values.size
        )
        return ConstantFit(coef, gradient, mean_square, total)

    def fit_posterior_mean(self, start: ConstantFit, shrinkage: Shrinkage) -> Array:
        """Return the coefficients under a ridge penalty of (1 − gain) / gain on each effect.

        The effects are the coefficients, and each cosine of the change in amplitude. Dividing them
        by the roots of their gains is a Jacobi preconditioner that also admits gains of 0.
        """
        gains = np.concatenate([shrinkage.gains, shrinkage.amplitude_gains[:, None]], axis=1)
        roots, penalties, direction = np.sqrt(gains), 1 - gains, shrinkage.direction
        conjugate = direction.conj()

        def expand_effects(effects: Array) -> Array:
            scaled = roots * effects
            return scaled[:, :-1] + scaled[:, -1:].real * direction

        def apply_adjoint(gradient: Array) -> Array:
            return roots * np.concatenate((gradient, gradient.dot(conjugate).real[:, None]), axis=1)

        def apply_system(raveled: Array) -> Array:
            effects = raveled.reshape(gains.shape)
            product = apply_adjoint(self._apply_gram(expand_effects(effects)))
            return (product + penalties * effects).ravel()

        effects = np.zeros(gains.shape, complex)
        effects[0, :-1] = start.coef[0] / roots[0, :-1]
        penalized = penalties * effects
        objective = start.residual_mean_square + np.vdot(effects, penalized).real
        residual = (apply_adjoint(start.gradient) - penalized).ravel()
        _run_conjugate_gradient(
            apply_system,
            effects.ravel(),
            residual,
            objective,
            start.total_mean_square,
            self.weights.size,
        )
        return expand_effects(effects)

    def _apply_gram(self, coef: Array) -> Array:
        """Return XᵀWMX `coef`."""
        values = self.design.apply(coef)
        self.baseline.remove(values)
        return self.design.apply_adjoint(values, self.weights)


def fit_constants_jointly(regressions: list[HarmonicRegression], values: Array) -> list[Array]:
    """Fit the constant patterns of all `regressions` at once, with the coarsest baseline.

    Returns the fitted values of each, shape (n,).
    """
    coarsest = max(regressions, key=lambda regression: regression.basis.period)
    bases = [regression.basis for regression in regressions]
    boundaries = np.cumsum([basis.harmonic_count for basis in bases])

    def compute_components(mean_coef: Array) -> list[Array]:
        rows = np.split(mean_coef, boundaries[:-1])
        return [
            regression.design.apply(np.eye(basis.cosine_count, 1) * row)
            for regression, basis, row in zip(regressions, bases, rows, strict=True)
        ]

    def compute_gradient(residuals: Array) -> Array:
        coarsest.baseline.remove(residuals)
        return np.hstack([r.design.apply_adjoint(residuals, r.weights)[0] for r in regressions])

    def apply_system(mean_coef: Array) -> Array:
        return compute_gradient(np.sum(compute_components(mean_coef), axis=0))

    residuals, solution = values - values[0], np.zeros(boundaries[-1], complex)
    gradient = compute_gradient(residuals)
    total = float(coarsest.weights @ residuals**2)
    _run_conjugate_gradient(apply_system, solution, gradient, total, total, values.size)
    return compute_components(solution)


def _run_conjugate_gradient(
    apply_system: Callable[[Array], Array],
    solution: Array,
    residual: Array,
    objective: float,
    total_mean_square: float,
    row_count: int,
) -> float:
    """Minimize c − 2bᵀx + xᵀAx from x = `solution`, where it is `objective`. Return the minimum.

    `solution` and `residual` = b − Ax are updated in place. `residual` and the products of
    `apply_system` may have trailing entries, for variables that are fixed at 0.

    SciPy's `cg` neither returns the residual nor stops relative to the objective. On a trivial
    system of 112 unknowns it takes 100 µs against 20 µs, and a small fit takes 400 µs in all.
    """
    free_residual = residual[: solution.size]
    direction = free_residual.copy()
    squared_norm = np.vdot(direction, direction).real
    min_squared_norm = SIGNAL_TOLERANCE**2 * total_mean_square
    for _ in range(MAX_ITERATIONS):
        if squared_norm <= max(NOISE_TOLERANCE**2 * objective / row_count, min_squared_norm):
            break
        product = apply_system(direction)
        curvature = np.vdot(direction, product[: solution.size]).real
        if curvature < MIN_CURVATURE * np.vdot(direction, direction).real:
            break
        step = squared_norm / curvature
        objective -= step * squared_norm
        solution += step * direction
        residual -= step * product
        previous_norm, squared_norm = squared_norm, np.vdot(free_residual, free_residual).real
        direction = free_residual + squared_norm / previous_norm * direction
    return float(objective)
