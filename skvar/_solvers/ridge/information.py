"""The updates of an information filter whose precision matrix P is stored in LDLᵀ form.

For the state x = (level, slope, curvature), xᵀPx is a weighted sum of three squares:

    d0·(level + u01·slope + u02·curvature)² + d1·(slope + u12·curvature)² + d2·curvature².

After a gap 10⁹ times the others, P itself would be numerically singular. The pivots d0, d1 and d2
are only added, multiplied and divided, so they stay positive and keep their relative accuracy.
"""

from ..._utils.compilation import compile_inline_finite
from .algebra import (
    IDENTITY,
    ZERO_MATRIX,
    ZERO_VECTOR,
    Matrix3,
    Vector3,
    add_outer_product,
    add_scaled,
    apply_matrix,
    apply_transpose,
    make_unit_upper,
    multiply_elements,
    multiply_matrices,
    scale_vector,
    transpose_matrix,
    truncate_vector,
)

type FactoredPrecision = tuple[Vector3, Matrix3]
"""The pivots D and the unit upper triangular factor Lᵀ of P = LDLᵀ."""
type TimeUpdate = tuple[FactoredPrecision, Matrix3, Matrix3]
"""The predicted precision, the gain A, and the covariance C of a state given the next state."""

DIFFUSE_PRECISION = (ZERO_VECTOR, IDENTITY)
PIVOT_OFFSET = 1e-300
"""This is added to a pivot that may still be zero, to prevent 0/0."""


@compile_inline_finite
def expand_factors(precision: FactoredPrecision) -> Matrix3:
    """Return the dense matrix LDLᵀ."""
    (d0, d1, d2), (row0, row1, row2) = precision
    matrix = add_outer_product(ZERO_MATRIX, scale_vector(d0, row0), row0)
    matrix = add_outer_product(matrix, scale_vector(d1, row1), row1)
    return add_outer_product(matrix, scale_vector(d2, row2), row2)


@compile_inline_finite
def invert_precision(precision: FactoredPrecision, order: int) -> Matrix3:
    """Return the covariance P⁻¹, omitting any direction whose pivot is still zero."""
    (d0, d1, d2), upper = precision
    u01, u02, u12 = upper[0][1], upper[0][2], upper[1][2]
    inverse_pivots = 1 / d0, 1 / d1 if d1 > 0 else 0.0, 1 / d2 if d2 > 0 else 0.0
    inverse_upper = make_unit_upper(-u01, -u12, u01 * u12 - u02, order)
    return expand_factors((truncate_vector(inverse_pivots, order), transpose_matrix(inverse_upper)))


@compile_inline_finite
def add_observation(
    precision: FactoredPrecision, weight: float, row: Vector3, order: int
) -> FactoredPrecision:
    """Return the factors of P + weight·row·rowᵀ, by square-root-free Givens rotations."""
    (d0, d1, d2), (row0, row1, _) = precision
    u01, u02, u12 = row0[1], row0[2], row1[2]
    pivot = d0 + weight * row[0] * row[0]
    cosine, sine = d0 / (pivot + PIVOT_OFFSET), weight * row[0] / (pivot + PIVOT_OFFSET)
    slope, curvature = row[1] - row[0] * u01, row[2] - row[0] * u02
    d0, u01, u02 = pivot, cosine * u01 + sine * row[1], cosine * u02 + sine * row[2]
    weight *= cosine if pivot > 0 else 1.0

    pivot = d1 + weight * slope * slope
    cosine, sine = d1 / (pivot + PIVOT_OFFSET), weight * slope / (pivot + PIVOT_OFFSET)
    d2 += weight * (cosine if pivot > 0 else 1.0) * (curvature - slope * u12) ** 2
    upper = make_unit_upper(u01, cosine * u12 + sine * curvature, u02, order)
    return truncate_vector((d0, pivot, d2), order), upper


@compile_inline_finite
def _downdate_precision(
    precision: FactoredPrecision, axis: int, variance: float, order: int
) -> tuple[FactoredPrecision, float]:
    """Return the factors after `variance` is added to component `axis` of the state.

    Also returns the shrinkage factor 1 / (1 + variance·P[axis, axis]).
    """
    (d0, d1, d2), upper = precision
    u01, u02, u12 = upper[0][1], upper[0][2], upper[1][2]
    entry0, entry1, entry2 = apply_matrix(upper, IDENTITY[axis])
    # The divisions are mutually independent, because their latency limits the filter's speed.
    partial_sum2 = 1 + variance * d2 * entry2
    partial_sum1 = partial_sum2 + variance * d1 * (entry1 * entry1)
    shrinkage = 1 / (partial_sum1 + variance * d0 * (entry0 * entry0))
    inverse_sum1 = 1 / partial_sum1
    shrinkage1, shrinkage2 = partial_sum2 * inverse_sum1, 1 / partial_sum2
    # Column `axis` is scaled, because the equivalent subtraction would cause cancellation.
    correction = entry0 * (variance * inverse_sum1) * d1 * u12
    if axis == 1:
        u01, u02 = u01 * shrinkage1, u02 - correction
    if axis == 2:
        u01, u02, u12 = u01 - correction, u02 * inverse_sum1, u12 * shrinkage2
    pivots = d0 * (partial_sum1 * shrinkage), d1 * shrinkage1, d2 * shrinkage2
    return (pivots, make_unit_upper(u01, u12, u02, order)), shrinkage


@compile_inline_finite
def _add_process_noise(
    update: TimeUpdate, axis: int, variance: float, basis_change: Matrix3, order: int
) -> TimeUpdate:
    """Add `variance` to component `axis` of the state, then apply `basis_change`."""
    (precision, gain, covariance), unit = update, IDENTITY[axis]
    pivots, upper = precision
    precision_column = apply_transpose(upper, multiply_elements(pivots, apply_matrix(upper, unit)))
    (pivots, upper), shrinkage = _downdate_precision(precision, axis, variance, order)
    posterior_variance, gain_row = variance * shrinkage, gain[axis]
    covariance = add_outer_product(covariance, scale_vector(posterior_variance, gain_row), gain_row)
    mask = add_scaled((1.0, 1.0, 1.0), -1.0, unit)
    projection = ((mask[0], 0.0, 0.0), (0.0, mask[1], 0.0), (0.0, 0.0, mask[2]))
    off_diagonal = multiply_elements(mask, precision_column)
    column = add_scaled(scale_vector(shrinkage, unit), -posterior_variance, off_diagonal)
    gain = multiply_matrices(add_outer_product(projection, column, unit), gain)
    return (
        (pivots, multiply_matrices(upper, basis_change)),
        multiply_matrices(transpose_matrix(basis_change), gain),
        covariance,
    )


@compile_inline_finite
def predict_precision(
    precision: FactoredPrecision, span: float, variances: Vector3, order: int
) -> TimeUpdate:
    """Compute the time update across a gap of length `span` with process noise `variances`.

    The three basis changes multiply to the inverse transition F⁻¹, and each aligns the next noise
    component with a coordinate axis.
    """
    linear, quadratic = -span / 2, span * span * (1 / 12)
    level, slope, curvature = truncate_vector(variances, order)
    update = precision, IDENTITY, ZERO_MATRIX
    after_level = _add_process_noise(
        update, 0, level, make_unit_upper(linear, 0.0, 0.0, order), order
    )
    after_slope = _add_process_noise(
        after_level, 1, slope, make_unit_upper(0.0, linear, -quadratic, order), order
    )
    return _add_process_noise(
        after_slope, 2, curvature, make_unit_upper(linear, linear, quadratic, order), order
    )
