"""Initial points for ARMA likelihood maximization, as arcsines of partial autocorrelations."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import solve_toeplitz

from ...._utils.arrays import Array


def pad_angles(angles: Array, parent_p: int, p: int, q: int) -> Array:
    """Zero-pad the ``angles`` of a submodel with AR order ``parent_p`` to order (p, q)."""
    ar, ma = angles[:parent_p], angles[parent_p:]
    return np.concatenate([ar, np.zeros(p - len(ar)), ma, np.zeros(q - len(ma))])


def generate_initial_angles(x: Array, p: int, q: int) -> Iterator[Array]:
    """Yield initial points near the local maxima that a warm start from a submodel can miss."""
    if q:
        yield _convert_coefficients_to_angles(*_fit_hannan_rissanen(x, p, q))
    if p and q:
        # Other local maxima lie where an AR and an MA root nearly cancel, close to +1 or −1.
        ar, ma = _fit_hannan_rissanen(x, p - 1, q - 1)
        for root in (0.9, -0.9):
            yield _convert_coefficients_to_angles(-_add_root(-ar, root), _add_root(ma, root))


def _fit_hannan_rissanen(x: Array, p: int, q: int) -> tuple[Array, Array]:
    """Estimate φ and θ by regressing ``x`` on its lags and on lagged residuals of a long AR fit."""
    n = len(x)
    if not p + q:
        return np.empty(0), np.empty(0)
    long_ar_order = min(max(int(np.log(n) ** 1.5), 2 * (p + q)), n - 1)
    autocovariance = np.correlate(np.append(x, np.zeros(long_ar_order)), x)
    long_ar = solve_toeplitz(autocovariance[:-1], autocovariance[1:])
    residuals = np.convolve(x, np.append(1.0, -long_ar))[:n]
    regressors = np.zeros((p + q, n))
    sources_and_lags = [(x, i + 1) for i in range(p)] + [(residuals, j + 1) for j in range(q)]
    for regressor, (source, lag) in zip(regressors, sources_and_lags, strict=True):
        regressor[lag:] = source[:-lag]
    coef = np.linalg.lstsq(regressors @ regressors.T, regressors @ x)[0]
    return coef[:p], coef[p:]


def _convert_coefficients_to_angles(ar: Array, ma: Array) -> Array:
    """Invert ``convert_angles_to_coefficients`` by the step-down Levinson recursion.

    Partial autocorrelations are clipped to ±0.99, which makes the model stationary and invertible.
    """
    reversed_pacf = []
    for coef in (-ma, ar):
        while len(coef):
            reflection = np.clip(coef[-1], -0.99, 0.99)
            coef = (coef[:-1] + reflection * coef[-2::-1]) / (1 - reflection**2)
            reversed_pacf.append(reflection)
    return np.arcsin(reversed_pacf[::-1])


def _add_root(coef: Array, inverse_root: float) -> Array:
    """Return the lag coefficients of (1 + Σ coefₖ Bᵏ)(1 − inverse_root B)."""
    return np.convolve(np.append(1.0, coef), [1.0, -inverse_root])[1:]
