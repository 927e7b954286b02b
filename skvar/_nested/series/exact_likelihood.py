"""The exact Gaussian likelihood of the ARMA model φ(B)(x − μ) = θ(B)e, in one filter pass.

Filtering with zero initial conditions gives the innovations up to the effect of the presample
state, a vector s of length max(p, q) with covariance σ²Ω. That effect is Hs, where the columns of
H are shifts of the impulse response of 1/θ(B). Integrating out s leaves a small ridge regression:
the sum of squares is min |e − Hs|² + sᵀΩ⁻¹s, and the covariance of x / σ has the determinant of
I + ΩHᵀH.

The filters are written out because compiled code cannot call ``scipy.signal.lfilter``. Measured
for ARMA(2, 2) on 500 values, the three ``lfilter`` calls alone take 5 times as long as the
whole of ``compute_innovations``.
"""

import numpy as np

from ..._utils.arrays import Array
from ..._utils.compilation import compile_kernel, compile_subroutine, compile_vectorized
from .small_matrices import multiply_by_transpose, solve_in_place, solve_lyapunov

# The impulse response is truncated below this value, which also avoids slow subnormal arithmetic.
_IMPULSE_RESPONSE_CUTOFF = 1e-18
# This finite loss replaces a non-finite one, so that the line search backtracks.
_INFEASIBLE_LOSS = 1e3


@compile_subroutine
def _convert_pacf_to_ar(pacf: Array) -> Array:
    """Convert partial autocorrelations to AR coefficients by the Durbin–Levinson recursion."""
    coef = pacf.copy()
    for k in range(1, len(coef)):
        for i in range((k + 1) // 2):
            left, right = coef[i], coef[k - 1 - i]
            coef[i], coef[k - 1 - i] = left - coef[k] * right, right - coef[k] * left
    return coef


@compile_vectorized
def _compute_dot_product(left: Array, right: Array) -> float:
    """Return the inner product over the length of the shorter vector."""
    total = 0.0
    for t in range(min(len(left), len(right))):
        total += left[t] * right[t]
    return total


@compile_subroutine
def _subtract_multiple(target: Array, factor: float, source: Array) -> None:
    """Subtract ``factor * source`` from ``target`` in place, over the shorter length."""
    for t in range(min(len(target), len(source))):
        target[t] -= factor * source[t]


@compile_subroutine
def _apply_inverse_filter(x: Array, ar: Array, ma: Array) -> Array:
    """Apply φ(B)/θ(B) to ``x`` with zero initial conditions."""
    output = x.copy()
    for i in range(len(ar)):
        _subtract_multiple(output[i + 1 :], ar[i], x)
    if len(ma):
        # The first two lags stay in registers; reloading them from memory would triple the time.
        ma1, ma2, lag1, lag2 = ma[0], ma[1] if len(ma) > 1 else 0.0, 0.0, 0.0
        for t in range(len(output)):
            value = output[t]
            for j in range(2, min(len(ma), t)):
                value -= ma[j] * output[t - 1 - j]
            lag1, lag2 = (value - ma2 * lag2) - ma1 * lag1, lag1
            output[t] = lag1
    return output


@compile_subroutine
def _compute_impulse_response(ma: Array, max_length: int) -> Array:
    """Return the impulse response of 1/θ(B), truncated after q consecutive negligible values."""
    response = np.empty(max_length)
    response[0], n_negligible = 1.0, 0
    for t in range(1, max_length):
        if n_negligible >= len(ma):
            return response[:t]
        value = 0.0
        for j in range(min(len(ma), t) - 1, -1, -1):
            value -= ma[j] * response[t - 1 - j]
        response[t] = value
        n_negligible = n_negligible + 1 if abs(value) < _IMPULSE_RESPONSE_CUTOFF else 0
    return response


@compile_subroutine
def _compute_presample_covariance(ar: Array, ma: Array) -> Array:
    """Return Ω, the stationary covariance of the presample state for unit innovation variance."""
    size = max(len(ar), len(ma), 1)
    transition, noise_loading = np.zeros((size, size)), np.zeros(size)
    for i in range(size - 1):
        transition[i, i + 1] = 1.0
    for i in range(len(ar)):
        transition[i, 0] = noise_loading[i] = ar[i]
    for i in range(len(ma)):
        noise_loading[i] += ma[i]
    return solve_lyapunov(transition, noise_loading)


@compile_kernel
def compute_innovations(
    x: Array, ar: Array, ma: Array, fit_mean: bool
) -> tuple[Array, float, float, float]:
    """Solve the ridge regression for the presample state, and for the mean if ``fit_mean``.

    Return the conditional means of the innovations given all of ``x``, shape (n,), the sum of
    squares, the log-determinant, and the generalized least-squares mean (0 unless ``fit_mean``).
    """
    n, omega = len(x), _compute_presample_covariance(ar, ma)
    size, impulse_response = len(omega), _compute_impulse_response(ma, n)
    residuals = _apply_inverse_filter(x, ar, ma)
    # The step response is constant once the impulse response has decayed.
    transient = _apply_inverse_filter(np.ones(min(n, len(impulse_response) + size)), ar, ma)
    step_response = np.empty(n)
    for t in range(n):
        step_response[t] = transient[min(t, len(transient) - 1)]

    # Row 0 of `rhs`, `duals` and `states` belongs to x, and row 1 to the constant regressor.
    gram, rhs = np.zeros((size, size)), np.zeros((2, size))
    for i in range(min(size, n)):
        rhs[0, i] = _compute_dot_product(impulse_response, residuals[i:])
        rhs[1, i] = _compute_dot_product(impulse_response, step_response[i:])
        for j in range(i + 1):
            gram[i, j] = gram[j, i] = _compute_dot_product(
                impulse_response[: n - i], impulse_response[i - j :]
            )
    system, duals = multiply_by_transpose(gram, omega), rhs.copy()
    for i in range(size):
        system[i, i] += 1.0
    log_det = solve_in_place(system, duals)
    states = multiply_by_transpose(duals, omega)

    mean, dual, state = 0.0, duals[0], states[0]
    if fit_mean:
        precision = _compute_dot_product(step_response, step_response)
        precision -= _compute_dot_product(rhs[1], states[1])
        cross_product = _compute_dot_product(step_response, residuals)
        cross_product -= _compute_dot_product(rhs[0], states[1])
        mean = cross_product / precision
        _subtract_multiple(residuals, mean, step_response)
        _subtract_multiple(dual, mean, duals[1])
        _subtract_multiple(state, mean, states[1])
    for i in range(size):
        _subtract_multiple(residuals[i:], state[i], impulse_response)
    sum_of_squares = _compute_dot_product(residuals, residuals) + _compute_dot_product(dual, state)
    return residuals, sum_of_squares, log_det, mean


@compile_subroutine
def _compute_profile_loss(angles: Array, p: int, x: Array, fit_mean: bool) -> float:
    """Return −2/n times the log-likelihood profiled over μ and σ², minus (log 2π + 1)."""
    ar, ma = convert_angles_to_coefficients(angles, p)
    _, sum_of_squares, log_det, _ = compute_innovations(x, ar, ma, fit_mean)
    loss = np.log(sum_of_squares / len(x)) + log_det / len(x)
    return loss if np.isfinite(loss) else _INFEASIBLE_LOSS


@compile_kernel
def convert_angles_to_coefficients(angles: Array, p: int) -> tuple[Array, Array]:
    """Return φ and θ from ``angles``, the arcsines of their partial autocorrelations.

    The first ``p`` angles belong to φ. Any angles give a stationary, invertible model, and a unit
    root is approached at a finite angle. The information about an angle stays near n, whereas that
    about its sine diverges at the boundary.
    """
    pacf = (1 - 1e-10) * np.sin(angles)
    return _convert_pacf_to_ar(pacf[:p]), -_convert_pacf_to_ar(pacf[p:])


# Measured for ARMA(2, 2) on 500 values: L-BFGS-B takes 1.8 times as long with SciPy's own finite
# differences, which return to Python for every evaluation.
@compile_kernel
def compute_loss_and_gradient(
    angles: Array, p: int, x: Array, fit_mean: bool, use_central_differences: bool
) -> tuple[float, Array]:
    """Return the profile loss and its finite-difference gradient with respect to ``angles``.

    Central differences are more accurate than forward differences, and cost twice as much.
    """
    loss, gradient = _compute_profile_loss(angles, p, x, fit_mean), np.empty_like(angles)
    step = 2e-6 if use_central_differences else 2e-8
    for i in range(len(angles)):
        perturbed = angles.copy()
        perturbed[i] += step
        forward_loss = _compute_profile_loss(perturbed, p, x, fit_mean)
        if use_central_differences:
            perturbed[i] -= 2 * step
            backward_loss = _compute_profile_loss(perturbed, p, x, fit_mean)
        else:
            backward_loss = 2 * loss - forward_loss
        gradient[i] = (forward_loss - backward_loss) / (2 * step)
    return loss, gradient
