"""Minimize ½Σw(θ − z)² + λ·penalty(θ) by an information filter and a backward smoothing pass.

Minimized over all earlier states, the objective is ½xᵀPx − bᵀx in the state x at a time. The filter
propagates the precision matrix P and the information vector b forward, and the smoother recovers
the states backward. λ only divides a variance, so accuracy does not degrade as λ grows, as it does
in the normal equations.
"""

import numpy as np

from ..._utils.arrays import Array, LeastSquaresData
from ..._utils.compilation import (
    EPSILON,
    StaticInt,
    compile_inline,
    compile_inline_finite,
    compile_kernel,
    compile_subroutine,
)
from .algebra import (
    IDENTITY,
    ZERO_VECTOR,
    Matrix3,
    Vector3,
    add_scaled,
    apply_matrix,
    apply_transpose,
    compute_abs,
    compute_dot,
    make_unit_upper,
    multiply_elements,
    multiply_matrices,
    read_vector,
    scale_vector,
    transpose_matrix,
    truncate_vector,
    update_max_abs,
    write_vector,
)
from .information import (
    DIFFUSE_PRECISION,
    FactoredPrecision,
    add_observation,
    expand_factors,
    invert_precision,
    predict_precision,
)
from .process_noise import compute_noise_variances

# The table stores three matrices per entry: the predicted precision P; the gain A, which propagates
# b across the next gap; and the covariance C of the state given the next state. The smoothed state
# is x = Aᵀ·x_next + C·b.
PRECISION_SLOT, GAIN_SLOT, COVARIANCE_SLOT = 0, 1, 2
DIFFUSE_VARIANCES = (1e200, 1e200, 1e200)
OBSERVATION_ROW = IDENTITY[0]
MIN_LAM = 1e-120

type GainTable = tuple[Array, Array]
"""The matrices of each run of consecutive times that share them, and the runs' start indices."""
type SmootherState = tuple[Vector3, Vector3, Vector3, float, float]
"""The state, its Lagrange multiplier, the multiplier's scale, the penalty and the KKT violation."""


def allocate_gains(n_times: int, order: int) -> GainTable:
    """Allocate a gain table for up to `n_times` times.

    The second array holds each run's start index, then `n_times`. Its last entry is the run count.
    """
    return np.empty(n_times * 3 * order * order), np.empty(n_times + 2, np.int64)


@compile_inline_finite
def _load_matrix(gains: Array, run: int, slot: int, order: int) -> Matrix3:
    start = (3 * run + slot) * order * order
    return (
        read_vector(gains, start, 1, order),
        read_vector(gains, start + order, 1, order) if order > 1 else ZERO_VECTOR,
        read_vector(gains, start + 2 * order, 1, order) if order > 2 else ZERO_VECTOR,
    )


@compile_inline_finite
def _store_matrix(gains: Array, run: int, slot: int, order: int, matrix: Matrix3) -> None:
    start = (3 * run + slot) * order * order
    write_vector(gains, start, 1, order, matrix[0])
    if order > 1:
        write_vector(gains, start + order, 1, order, matrix[1])
    if order > 2:
        write_vector(gains, start + 2 * order, 1, order, matrix[2])


@compile_inline_finite
def load_precision(gains: Array, run: int, order: int) -> FactoredPrecision:
    """Load a run's predicted precision, whose pivots are stored on the diagonal of its factor."""
    row0, row1, row2 = _load_matrix(gains, run, PRECISION_SLOT, order)
    return (row0[0], row1[1], row2[2]), make_unit_upper(row0[1], row1[2], row0[2], order)


@compile_inline_finite
def _store_precision(gains: Array, run: int, order: int, precision: FactoredPrecision) -> None:
    (d0, d1, d2), (row0, row1, _) = precision
    packed = (d0, row0[1], row0[2]), (0.0, d1, row1[2]), (0.0, 0.0, d2)
    _store_matrix(gains, run, PRECISION_SLOT, order, packed)


@compile_inline_finite
def _make_transition(span: float, order: int) -> Matrix3:
    """Return the transition matrix F(span)."""
    return make_unit_upper(span, span, span * span / 2, order)


@compile_inline_finite
def _make_loading(span: float, order: int) -> Matrix3:
    """Return the noise loading matrix U(span)."""
    return make_unit_upper(span / 2, span / 2, span * span * (1 / 6), order)


@compile_inline_finite
def _compute_noise_scale(lam: float) -> float:
    """Return 1/(2λ). `MIN_LAM` changes no digit of θ and keeps the slopes defined at λ = 0."""
    return 0.5 / max(lam, MIN_LAM)


@compile_kernel
def compute_gains(
    static_order: StaticInt, times: Array, gaps: Array, weights: Array, lam: float, table: GainTable
) -> None:
    """Fill `table` by the Riccati recursion of the information filter, which does not depend on z.

    `gaps` is empty unless times were inserted between the observations. Then it holds, for each
    time, the length of the observed gap that contains the step to the next time.
    """
    order, last = len(static_order), times.size - 1
    gains, run_starts = table
    noise_scale = _compute_noise_scale(lam)
    precision, is_steady, n_runs = DIFFUSE_PRECISION, False, 0
    span = weight = 0.0
    for i in range(last + 1):
        next_span = times[i + 1] - times[i] if i < last else 0.0
        # On evenly spaced times with equal weights, the gains converge to a steady state.
        if not (is_steady and next_span == span and weights[i] == weight and gaps.size == 0):
            span, weight = next_span, weights[i]
            unscaled = compute_noise_variances(span, gaps[i] if gaps.size else span, order)
            variances = scale_vector(noise_scale, unscaled) if i < last else DIFFUSE_VARIANCES
            filtered = add_observation(precision, weight, OBSERVATION_ROW, order)
            (pivots, upper), gain, covariance = predict_precision(filtered, span, variances, order)
            _store_precision(gains, n_runs, order, precision)
            _store_matrix(gains, n_runs, GAIN_SLOT, order, gain)
            _store_matrix(gains, n_runs, COVARIANCE_SLOT, order, covariance)
            change = compute_abs(add_scaled(pivots, -1.0, precision[0]))
            is_steady = (
                change[0] <= EPSILON * pivots[0]
                and change[1] <= EPSILON * pivots[1]
                and change[2] <= EPSILON * pivots[2]
            )
            precision = (
                truncate_vector(pivots, order),
                make_unit_upper(upper[0][1], upper[1][2], upper[0][2], order),
            )
            run_starts[n_runs] = i
            n_runs += 1
    run_starts[n_runs], run_starts[-1] = times.size, n_runs


@compile_inline_finite
def _propagate_information(
    order: int, weights: Array, target: Array, table: GainTable, output: Array, stride: int
) -> None:
    """Write the predicted information vector b at each time to `output`."""
    gains, run_starts = table
    information, run = ZERO_VECTOR, -1
    for i in range(target.size):
        run += i == run_starts[np.uint64(run + 1)]
        write_vector(output, i, stride, order, information)
        gain = _load_matrix(gains, run, GAIN_SLOT, order)
        information = add_scaled(
            apply_matrix(gain, information), weights[i] * target[i], transpose_matrix(gain)[0]
        )


@compile_inline
def _update_violation(violation: float, error: Vector3, scale: Vector3) -> float:
    """Return the maximum of `violation` and `error / scale`, dividing only if it increases."""
    a, b, c = error
    if (a > violation * scale[0]) | (b > violation * scale[1]) | (c > violation * scale[2]):
        return max(
            violation, a / (scale[0] + 1e-300), b / (scale[1] + 1e-300), c / (scale[2] + 1e-300)
        )
    return violation


@compile_inline_finite
def _smooth_run(
    order: int,
    points: LeastSquaresData,
    noise_scale: float,
    target_scale: float,
    gains: Array,
    run: int,
    start: int,
    length: int,
    states: Array,
    stride: int,
    smoother: SmootherState,
) -> SmootherState:
    """Smooth `length` times that share their gains, from last to first.

    `states` holds b on entry and x on return. If `target_scale` > 0, the KKT residuals are checked.
    """
    times, weights, target = points
    state, multiplier, next_scale, penalty, violation = smoother
    first, n_times = np.uint64(start), times.size
    is_last = first == np.uint64(n_times - 1)
    weight, span = weights[first], times[first + np.uint64(not is_last)] - times[first]
    precision = expand_factors(load_precision(gains, run, order))
    covariance = _load_matrix(gains, run, COVARIANCE_SLOT, order)
    smoother_gain = transpose_matrix(_load_matrix(gains, run, GAIN_SLOT, order))
    transition, loading = _make_transition(span, order), _make_loading(span, order)
    variances = scale_vector(noise_scale, compute_noise_variances(span, span, order))

    dual_residual = primal_residual = state_scale = information = ZERO_VECTOR
    for offset in range(length):
        i = start + length - 1 - offset
        next_state, next_multiplier = state, multiplier
        information = read_vector(states, i, stride, order)
        weighted_target = weight * target[np.uint64(i)]
        state = apply_matrix(covariance, add_scaled(information, weighted_target, OBSERVATION_ROW))
        state = add_scaled(state, 1.0, apply_matrix(smoother_gain, next_state))
        write_vector(states, i, stride, order, state)
        multiplier = add_scaled(apply_matrix(precision, state), -1.0, information)
        noise_gradient = apply_transpose(loading, next_multiplier)
        noise = multiply_elements(variances, noise_gradient)
        penalty += compute_dot(noise, noise_gradient) / 2
        if target_scale > 0:
            error = add_scaled(multiplier, weight * state[0] - weighted_target, OBSERVATION_ROW)
            error = add_scaled(error, -1.0, apply_transpose(transition, next_multiplier))
            dual_residual = update_max_abs(dual_residual, error, order)
            error = add_scaled(apply_matrix(transition, state), -1.0, next_state)
            error = add_scaled(error, 1.0, apply_matrix(loading, noise))
            primal_residual = update_max_abs(primal_residual, error, order)
            state_scale = update_max_abs(state_scale, state, order)
    if target_scale == 0:
        return state, multiplier, next_scale, penalty, violation

    state_scale = add_scaled(state_scale, target_scale, OBSERVATION_ROW)
    abs_precision = compute_abs(precision[0]), compute_abs(precision[1]), compute_abs(precision[2])
    multiplier_scale = apply_matrix(abs_precision, state_scale)
    multiplier_scale = add_scaled(multiplier_scale, 1.0, compute_abs(information))
    next_scale = add_scaled(next_scale, 1.0 if length > 1 else 0.0, multiplier_scale)
    scale = add_scaled(multiplier_scale, weight * state_scale[0], OBSERVATION_ROW)
    scale = add_scaled(scale, 1.0, apply_transpose(transition, next_scale))
    violation = _update_violation(violation, dual_residual, scale)
    if not is_last:
        noise_bound = multiply_elements(variances, apply_transpose(loading, next_scale))
        scale = apply_matrix(loading, noise_bound)
        scale = add_scaled(scale, 1.0, apply_matrix(transition, state_scale))
        violation = _update_violation(violation, primal_residual, scale)
    return state, multiplier, multiplier_scale, penalty, violation


@compile_subroutine
def smooth_states(
    static_order: StaticInt,
    points: LeastSquaresData,
    lam: float,
    target_scale: float,
    table: GainTable,
    states: Array,
    stride: int,
) -> tuple[float, float]:
    """Write the optimal states, and return λ·penalty(θ) and the relative KKT violation.

    The states x are optimal if there are multipliers p, zero beyond both ends, such that
    Fᵀ·p_next = p + w(θ − z)·(1, 0, 0) and x_next = F·x + U·variances·Uᵀ·p_next/(2λ). Both residuals
    are computed from F and U, independently of A and C, relative to the magnitude of their terms.
    `target_scale` is the root mean square of z, or 0 to skip the check. The components of a state
    are `stride` entries apart in `states`.
    """
    order, run_starts, noise_scale = len(static_order), table[1], _compute_noise_scale(lam)
    _propagate_information(order, points[1], points[2], table, states, stride)
    smoother = (ZERO_VECTOR, ZERO_VECTOR, ZERO_VECTOR, 0.0, 0.0)
    problem, n_runs = (points, noise_scale, target_scale, table[0]), run_starts[-1]
    if 2 * n_runs > points[0].size:  # For short runs, a single loop over the times is faster.
        run = n_runs - 1
        for i in range(points[0].size - 1, -1, -1):
            smoother = _smooth_run(order, *problem, run, i, 1, states, stride, smoother)
            run -= i == run_starts[np.uint64(run)]
    else:
        for run in range(n_runs - 1, -1, -1):
            start, length = run_starts[run], run_starts[run + 1] - run_starts[run]
            smoother = _smooth_run(order, *problem, run, start, length, states, stride, smoother)
    return smoother[3], smoother[4]


@compile_kernel
def filter_states(
    static_order: StaticInt, weights: Array, target: Array, table: GainTable, states: Array
) -> None:
    """Write the filtered state at each time, which is the last state of the fit that ends there.

    `states` has shape (order·n_times,). The first `order` − 1 times do not determine their states.
    """
    order, n_times = len(static_order), target.size
    gains, run_starts = table
    _propagate_information(order, weights, target, table, states, n_times)
    for run in range(run_starts[-1]):
        weight, predicted = weights[run_starts[run]], load_precision(gains, run, order)
        filtered = add_observation(predicted, weight, OBSERVATION_ROW, order)
        covariance = invert_precision(filtered, order)
        for i in range(run_starts[run], run_starts[run + 1]):
            information = read_vector(states, i, n_times, order)
            information = add_scaled(information, weight * target[i], OBSERVATION_ROW)
            write_vector(states, i, n_times, order, apply_matrix(covariance, information))


@compile_inline
def interpolate_level(
    order: int, times: Array, states: Array, stride: int, i: int, time: float
) -> float:
    """Return the conditional mean of θ at `time`, given the states at the adjacent times.

    `i` is the index of the last time at or before `time`, or 0 if there is none.
    """
    state, elapsed = read_vector(states, i, stride, order), time - times[i]
    level = compute_dot(_make_transition(elapsed, order)[0], state)
    if elapsed <= 0 or i == times.size - 1:
        return level
    gap = times[i + 1] - times[i]
    predicted = apply_matrix(_make_transition(gap, order), state)
    innovation = add_scaled(read_vector(states, i + 1, stride, order), -1.0, predicted)
    inverse_loading = make_unit_upper(-gap / 2, -gap / 2, gap * gap * (1 / 12), order)
    noise, variances = (
        apply_matrix(inverse_loading, innovation),
        compute_noise_variances(gap, gap, order),
    )
    noise_gradient = (
        noise[0] / variances[0],
        noise[1] / variances[1] if order > 1 else 0.0,
        noise[2] / variances[2] if order > 2 else 0.0,
    )
    state_to_noise = multiply_matrices(inverse_loading, _make_transition(gap - elapsed, order))
    multiplier = apply_transpose(state_to_noise, noise_gradient)
    loading = _make_loading(elapsed, order)
    partial_noise = multiply_elements(
        compute_noise_variances(elapsed, gap, order), apply_transpose(loading, multiplier)
    )
    return level + compute_dot(loading[0], partial_noise)
