"""Vectors and matrices of size 3, stored as tuples so that they stay in registers.

Orders 1 and 2 are padded with constant zeros that the compiler eliminates, so one implementation
serves all three orders at the speed of specialized code. In compiled code, a 3×3 product by
`np.dot` on preallocated arrays was measured to take about 100 times as long.
"""

import numpy as np

from ..._utils.arrays import Array
from ..._utils.compilation import compile_inline_finite

type Vector3 = tuple[float, float, float]
type Matrix3 = tuple[Vector3, Vector3, Vector3]

ZERO_VECTOR = (0.0, 0.0, 0.0)
ZERO_MATRIX = (ZERO_VECTOR, ZERO_VECTOR, ZERO_VECTOR)
IDENTITY = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))


@compile_inline_finite
def truncate_vector(v: Vector3, order: int) -> Vector3:
    """Return v with all but its first `order` components set to zero."""
    return v[0], v[1] if order > 1 else 0.0, v[2] if order > 2 else 0.0


@compile_inline_finite
def scale_vector(factor: float, v: Vector3) -> Vector3:
    return factor * v[0], factor * v[1], factor * v[2]


@compile_inline_finite
def add_scaled(u: Vector3, factor: float, v: Vector3) -> Vector3:
    """Return u + factor·v."""
    return u[0] + factor * v[0], u[1] + factor * v[1], u[2] + factor * v[2]


@compile_inline_finite
def multiply_elements(u: Vector3, v: Vector3) -> Vector3:
    return u[0] * v[0], u[1] * v[1], u[2] * v[2]


@compile_inline_finite
def compute_abs(v: Vector3) -> Vector3:
    return abs(v[0]), abs(v[1]), abs(v[2])


@compile_inline_finite
def update_max_abs(maximum: Vector3, v: Vector3, order: int) -> Vector3:
    """Return the elementwise maximum of `maximum` and abs(v)."""
    a, b, c = compute_abs(v)
    return truncate_vector((max(maximum[0], a), max(maximum[1], b), max(maximum[2], c)), order)


@compile_inline_finite
def compute_dot(u: Vector3, v: Vector3) -> float:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@compile_inline_finite
def apply_matrix(a: Matrix3, v: Vector3) -> Vector3:
    """Return the matrix-vector product A·v."""
    return compute_dot(a[0], v), compute_dot(a[1], v), compute_dot(a[2], v)


@compile_inline_finite
def transpose_matrix(a: Matrix3) -> Matrix3:
    first, second, third = a
    return (
        (first[0], second[0], third[0]),
        (first[1], second[1], third[1]),
        (first[2], second[2], third[2]),
    )


@compile_inline_finite
def apply_transpose(a: Matrix3, v: Vector3) -> Vector3:
    """Return the matrix-vector product Aᵀ·v."""
    return apply_matrix(transpose_matrix(a), v)


@compile_inline_finite
def multiply_matrices(a: Matrix3, b: Matrix3) -> Matrix3:
    columns = transpose_matrix(b)
    return apply_matrix(columns, a[0]), apply_matrix(columns, a[1]), apply_matrix(columns, a[2])


@compile_inline_finite
def add_outer_product(a: Matrix3, u: Vector3, v: Vector3) -> Matrix3:
    """Return A + u·vᵀ."""
    return add_scaled(a[0], u[0], v), add_scaled(a[1], u[1], v), add_scaled(a[2], u[2], v)


@compile_inline_finite
def make_unit_upper(u01: float, u12: float, u02: float, order: int) -> Matrix3:
    """Return the unit upper triangular matrix with the given off-diagonal entries."""
    return (
        truncate_vector((1.0, u01, u02), order),
        truncate_vector((0.0, 1.0, u12), order),
        (0.0, 0.0, 1.0),
    )


@compile_inline_finite
def read_vector(buffer: Array, start: int, stride: int, order: int) -> Vector3:
    """Read `order` strided entries. Unsigned indices skip numba's check for negative indices."""
    return (
        buffer[np.uint64(start)],
        buffer[np.uint64(start + stride)] if order > 1 else 0.0,
        buffer[np.uint64(start + 2 * stride)] if order > 2 else 0.0,
    )


@compile_inline_finite
def write_vector(buffer: Array, start: int, stride: int, order: int, v: Vector3) -> None:
    """Write the first `order` components of v to strided entries of `buffer`."""
    buffer[np.uint64(start)] = v[0]
    if order > 1:
        buffer[np.uint64(start + stride)] = v[1]
    if order > 2:
        buffer[np.uint64(start + 2 * stride)] = v[2]
