"""Linear algebra on matrices of the size of an ARMA state vector, for use in compiled code.

At this size, explicit loops are faster than BLAS and LAPACK calls. Measured under numba at 2 × 2
and 4 × 4, ``np.linalg.solve`` with ``slogdet`` takes 6 and 3 times as long as ``solve_in_place``
and 8 times as long to compile, and ``@`` takes 3 and 2 times as long as ``multiply_by_transpose``.
"""

import numpy as np

from ..._utils.arrays import Array
from ..._utils.compilation import compile_kernel, compile_subroutine

_MAX_DOUBLING_ITERATIONS = 60


@compile_subroutine
def multiply_by_transpose(left: Array, right: Array) -> Array:
    """Return ``left @ right.T``."""
    product = np.empty((len(left), len(right)))
    for i in range(len(left)):
        for j in range(len(right)):
            total = 0.0
            for k in range(left.shape[1]):
                total += left[i, k] * right[j, k]
            product[i, j] = total
    return product


@compile_subroutine
def solve_in_place(matrix: Array, rhs: Array) -> float:
    """Overwrite each row b of ``rhs`` with matrix⁻¹b by Givens QR, and return log |det matrix|.

    ``matrix`` is overwritten with its triangular factor.
    """
    size, log_det = len(matrix), 0.0
    for k in range(size):
        # Givens rotations are stable without pivoting.
        for i in range(k + 1, size):
            norm = np.hypot(matrix[k, k], matrix[i, k])
            cos, sin = (matrix[k, k] / norm, matrix[i, k] / norm) if norm else (1.0, 0.0)
            for j in range(k, size):
                a, b = matrix[k, j], matrix[i, j]
                matrix[k, j], matrix[i, j] = cos * a + sin * b, cos * b - sin * a
            for j in range(len(rhs)):
                a, b = rhs[j, k], rhs[j, i]
                rhs[j, k], rhs[j, i] = cos * a + sin * b, cos * b - sin * a
        log_det += np.log(abs(matrix[k, k]))
    for j in range(len(rhs)):
        for k in range(size - 1, -1, -1):
            for i in range(k + 1, size):
                rhs[j, k] -= matrix[k, i] * rhs[j, i]
            rhs[j, k] /= matrix[k, k]
    return log_det


# Measured at 2 × 2: scipy.linalg.solve_discrete_lyapunov takes 65 times as long.
@compile_kernel
def solve_lyapunov(transition: Array, noise_loading: Array) -> Array:
    """Solve the discrete Lyapunov equation P = TPTᵀ + ggᵀ by the doubling algorithm.

    P = Σ TᵏggᵀTᵏᵀ is the stationary covariance of the state s′ = Ts + ge for unit-variance noise
    e, where T is ``transition`` and g is ``noise_loading``.
    """
    size = len(noise_loading)
    covariance, power, transposed = np.empty((size, size)), transition, np.empty((size, size))
    for i in range(size):
        for j in range(size):
            covariance[i, j] = noise_loading[i] * noise_loading[j]
    for _ in range(_MAX_DOUBLING_ITERATIONS):
        increment = multiply_by_transpose(multiply_by_transpose(power, covariance), power)
        squared_norm = 0.0
        for i in range(size):
            for j in range(size):
                covariance[i, j] += (increment[i, j] + increment[j, i]) / 2
                transposed[i, j] = power[j, i]
                squared_norm += power[i, j] ** 2
        if not squared_norm > 1e-9:  # The truncation error is of the order of squared_norm².
            break
        power = multiply_by_transpose(power, transposed)
    return covariance
