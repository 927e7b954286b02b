"""Autoregressive prewhitening of series that may contain NaN.

The ends and the gaps of a series leak power from strong to weak frequencies, which does not bias a
flat spectrum. So the periodogram is taken of the innovations of an autoregression, and multiplied
by its spectrum. Unlike a taper, this gives every observation the same weight.

An autoregression is stored as its reflection coefficients (partial autocorrelations).
"""

from math import isqrt

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.optimize import least_squares

from .._losses import WhittleLoss
from .._utils.arrays import Array
from .._utils.compilation import (
    EPSILON,
    compile_inline,
    compile_inplace_kernel,
    compile_subroutine,
    compile_vectorized,
)
from .fourier import compute_padded_powers
from .tapers import make_window, make_windows

MAX_AR_ORDER = 32

MAX_GAUSS_NEWTON_ITERATIONS = 10

MAX_LIKELIHOOD_SAMPLE_SIZE = 2**14

MAX_LEAKAGE_FRACTION = 0.1
"""A raw ordinate is kept if the bound on its leakage is below this fraction of the spectrum."""


def fit_autoregressions(rows: Array, max_order: int = MAX_AR_ORDER) -> Array:
    """Fit each zero-mean row by Burg's method for segments, with the order that minimizes the BIC.

    The prediction errors are weighted by a squared Hann window. A filter that canceled a transient
    near an end would change its power, because part of the filter's response lies beyond that end.

    Return the reflection coefficients, shape (n_series, order), padded with zeros.
    """
    max_order = min(max_order, isqrt(rows.shape[1]))
    reflections, counts = np.zeros((2, len(rows), max_order))
    weights = np.square(make_windows(~np.isnan(rows), 0.5))
    buffers = np.empty((2, 2, rows.shape[1]))
    _run_burg_recursion(np.ascontiguousarray(rows), weights, *buffers, reflections, counts)
    log_ratios = np.log1p(-np.square(reflections))
    # Each coefficient is estimated from `counts` prediction errors, which gaps reduce.
    criteria = np.cumsum(counts * log_ratios + np.log(np.maximum(counts, 1)), axis=1)
    # The Kalman filter's covariance update keeps a quarter of its digits at this prediction gain.
    criteria[np.cumsum(log_ratios, axis=1) < 0.75 * np.log(EPSILON)] = np.inf
    orders = (criteria.argmin(axis=1) + 1) * (criteria.min(axis=1) < 0)
    return (reflections * (np.arange(max_order) < orders[:, None]))[:, : orders.max()].copy()


def compute_recoloring_gains(reflections: Array, n_samples: int) -> Array:
    """Return the spectrum per unit innovation variance at j/n for j = 1, ..., ⌊(n − 1)/2⌋."""
    polynomials = np.zeros((len(reflections), reflections.shape[1] + 1))
    polynomials[:, 0] = 1
    for lag, reflection in enumerate(reflections.T, 1):
        polynomials[:, : lag + 1] -= reflection[:, None] * polynomials[:, lag::-1]
    responses = compute_padded_powers(polynomials, n_samples)[:, 1 : (n_samples + 1) // 2]
    return 1 / np.maximum(responses, WhittleLoss.MIN_RELATIVE_ORDINATE)


def detect_leakage(ordinates: Array, model_spectra: Array) -> Array:
    """Return a mask of the raw `ordinates` whose leakage may be material beside `model_spectra`."""
    n_fft = next_fast_len(2 * ordinates.shape[1], real=True)
    distances = np.minimum(np.arange(n_fft), np.arange(n_fft, 0, -1))
    # This is the envelope of the Fejér kernel outside a peak's own ordinates.
    kernel = (distances > 3) / np.square(np.pi * np.maximum(distances, 1))
    leakage = irfft(rfft(ordinates, n_fft) * rfft(kernel), n_fft)[:, : ordinates.shape[1]]
    return np.abs(leakage) >= MAX_LEAKAGE_FRACTION * model_spectra


def compute_innovations(rows: Array, reflections: Array, block_starts: Array) -> Array:
    """Return the one-step prediction errors of each row, scaled to the innovation variance.

    They are white noise under the autoregression, also at the start and after a gap, and zero
    where `rows` is NaN. The filter restarts at each index in `block_starts`. `reflections` has one
    row per series, or one for all.
    """
    return _filter_rows(rows, reflections, block_starts)[0]


def maximize_likelihood(series: Array, block_starts: Array) -> Array:
    """Fit the autoregression of one series with NaN by exact maximum likelihood (Jones, 1980).

    Burg's method uses only runs that are longer than the order, which scattered gaps make rare, so
    it is just a starting point. The order grows until the Hannan–Quinn criterion stops improving.
    The result has shape (1, order).
    """
    reflections = fit_autoregressions(series[None])[0]
    indices = np.flatnonzero(~np.isnan(series))
    # A central sample bounds the time, and the periodogram corrects most of its sampling error.
    n_dropped = max(indices.size - MAX_LIKELIHOOD_SAMPLE_SIZE, 0) // 2
    indices = indices[n_dropped : indices.size - n_dropped]
    rows = series[None, : indices[-1] + 1]
    block_starts = np.append(indices[0], block_starts[block_starts > indices[0]])
    block_starts = block_starts[block_starts <= indices[-1]]
    window = make_window(indices.size, 0.25)  # It excludes the ends, as in `fit_autoregressions`.
    weights = np.square(window) / (window @ window)

    def compute_residuals(parameters: Array) -> Array:
        """Return residuals whose sum of squares is monotonic in the profile posterior."""
        candidate = _convert_to_reflections(parameters)
        innovations, variances = _filter_rows(rows, candidate, block_starts)
        scale = np.exp(weights @ np.log(variances[indices]) / 2)
        residuals = scale * window * innovations[0, indices]
        # The prior of the parameter at lag k is normal with standard deviation 2/k. Without it,
        # high orders overfit a series that is mostly missing.
        penalties = parameters * np.arange(1, parameters.size + 1) / 2
        return np.append(residuals, penalties * np.sqrt(residuals @ residuals / indices.size))

    def compute_criterion(parameters: Array) -> float:
        residuals = compute_residuals(parameters)
        penalty = 2 * np.log(np.log(indices.size + 1)) * parameters.size
        return indices.size * np.log(residuals @ residuals + 1e-300) + penalty

    best = parameters = np.empty(0)
    best_value, n_failures, order = compute_criterion(best), 0, 0
    # Gaps inside the blocks leave fewer pairs of observations at each lag.
    n_steps = np.diff(indices)[~np.isin(indices[1:], block_starts)].sum()
    max_order = min(MAX_AR_ORDER, isqrt((indices.size - 1) ** 2 // max(n_steps, indices.size)))
    while order < max_order and (n_failures < 2 or order < reflections.size):
        order = min(order + 1 + order // 2, max_order)
        # The likelihood has local maxima at aliases of the peaks, so the better start is used.
        starts = (np.pad(x, (0, order))[:order] for x in (parameters, np.arctanh(reflections)))
        parameters = least_squares(
            compute_residuals,
            min(starts, key=compute_criterion),
            method="lm",
            x_scale=1.0,
            ftol=0.2 / indices.size,  # This is a change of 0.1 in the log-likelihood.
            max_nfev=MAX_GAUSS_NEWTON_ITERATIONS,
        ).x
        n_failures += 1
        if (value := compute_criterion(parameters)) < best_value:
            best, best_value, n_failures = parameters, value, 0
    return _convert_to_reflections(best)


def _convert_to_reflections(parameters: Array) -> Array:
    """Map unconstrained parameters to the reflection coefficients of one stationary process."""
    return np.tanh(parameters).clip(EPSILON - 1, 1 - EPSILON)[None]


def allocate_filter_workspace(n_samples: int, max_order: int) -> tuple[Array, ...]:
    """Allocate the scratch arrays of `filter_series`. The first receives the variances."""
    shapes = n_samples, n_samples, max_order, max_order + 1, (max_order + 1, max_order + 1)
    return tuple(np.zeros(shape) for shape in shapes)


def _filter_rows(rows: Array, reflections: Array, block_starts: Array) -> tuple[Array, Array]:
    """Return the scaled innovations, and the last row's variances relative to the steady state."""
    innovations, bounds = np.empty(rows.shape), np.append(block_starts, rows.shape[1])
    workspace = allocate_filter_workspace(rows.shape[1], reflections.shape[1])
    rows, reflections = np.ascontiguousarray(rows), np.ascontiguousarray(reflections)
    _run_kalman_filter(rows, reflections, bounds, workspace, innovations)
    return innovations, workspace[0]


@compile_vectorized
def _advance_lattice(
    errors: Array, reflection: float, weights: Array, updated: Array
) -> tuple[float, float, float]:
    """Update the forward and backward `errors` by one stage, and shift them by one more lag.

    Return Σ 2wfb, Σ w(f² + b²) and the number of terms, over the `updated` pairs without NaN.
    """
    cross_sum, square_sum, count = 0.0, 0.0, 0.0
    for t in range(weights.size):
        forward = updated[0, t] = errors[0, t + 1] - reflection * errors[1, t + 1]
        backward = updated[1, t] = errors[1, t] - reflection * errors[0, t]
        product = forward * backward
        is_valid = product == product
        cross_sum += weights[t] * product if is_valid else 0.0
        square_sum += weights[t] * (forward**2 + backward**2) if is_valid else 0.0
        count += 1.0 if is_valid else 0.0
    return 2 * cross_sum, square_sum, count


@compile_inplace_kernel
def _run_burg_recursion(
    rows: Array, weights: Array, errors: Array, updated: Array, reflections: Array, counts: Array
) -> None:
    """Fill `reflections` and `counts`, the number of prediction errors behind each coefficient.

    `errors` and `updated` are buffers of shape (2, n_samples).
    """
    for series in range(len(rows)):
        reflection, window = 0.0, weights[min(series, len(weights) - 1)]
        for t in range(rows.shape[1]):
            errors[0, t] = errors[1, t] = rows[series, t]
        for lag in range(reflections.shape[1]):
            sums = _advance_lattice(errors, reflection, window[lag + 1 :], updated)
            cross_sum, square_sum, count = sums
            if square_sum == 0 or count < (lag + 2) ** 2 / 2:
                break
            reflection = min(max(cross_sum / square_sum, EPSILON - 1), 1 - EPSILON)
            reflections[series, lag], counts[series, lag] = reflection, count
            errors, updated = updated, errors


@compile_inline
def _subtract_predictions(values: Array, coefficients: Array, errors: Array) -> None:
    """Fill `errors` with the prediction errors of all but the first `coefficients.size` values."""
    for lag in range(coefficients.size + 1):
        lagged = values[coefficients.size - lag :]
        coefficient = -coefficients[lag - 1] if lag else 1.0
        for t in range(errors.size):
            errors[t] += coefficient * lagged[t]


@compile_inplace_kernel
def _run_kalman_filter(
    rows: Array, reflections: Array, bounds: Array, workspace: tuple[Array, ...], innovations: Array
) -> None:
    for row in range(len(rows)):
        partials = reflections[min(row, len(reflections) - 1)]
        filter_series(rows[row], partials, bounds, workspace, innovations[row])


@compile_subroutine
def filter_series(
    series: Array, partials: Array, bounds: Array, workspace: tuple[Array, ...], innovations: Array
) -> None:
    """Fill `innovations` by the Kalman filter for the reflection coefficients `partials`.

    The state is the last `order` values, latest first. Its covariance is in units of the innovation
    variance, and is zero after `order` consecutive observations. At the start of a block, the
    Levinson recursion gives the exact predictors of lower order.
    """
    variances, values, coefficients, cross, covariance = workspace
    max_order, n_missing = partials.size, 0
    for t in range(series.size):  # The state estimates replace the NaN in this copy.
        values[t], innovations[t] = series[t], 0.0
        n_missing += series[t] != series[t]
    final_order, stationary_variance = 0, 1.0
    for lag in range(max_order):
        stationary_variance /= 1 - partials[lag] ** 2
        final_order = lag + 1 if partials[lag] else final_order
    for block in range(bounds.size - 1):
        order, noise_variance, n_uncertain = 0, stationary_variance, 0
        stop = bounds[block + 1]
        while stop > bounds[block] and np.isnan(values[stop - 1]):
            stop -= 1
        steady_stop = stop if n_missing else bounds[block]
        while steady_stop > bounds[block] and not np.isnan(values[steady_stop - 1]):
            steady_stop -= 1
        for t in range(bounds[block], stop):
            if t >= steady_stop and order == final_order and not n_uncertain:
                # After the last gap, the filter reduces to a convolution.
                _subtract_predictions(
                    values[t - order : stop], coefficients[:order], innovations[t:stop]
                )
                for i in range(np.uint64(t), np.uint64(stop)):
                    variances[i] = 1.0
                break
            prediction, variance = 0.0, noise_variance
            for i in range(order):
                prediction += coefficients[i] * values[t - 1 - i]
            is_missing = np.isnan(values[t])
            # Only the first `n_uncertain` rows and columns of the covariance are nonzero.
            for i in range(n_uncertain):
                cross[i] = 0.0
                for j in range(n_uncertain):
                    cross[i] += covariance[i, j] * coefficients[j]
                variance += coefficients[i] * cross[i]
            variance = variances[t] = max(variance, noise_variance)
            if is_missing:
                values[t] = prediction
            else:
                error = values[t] - prediction
                innovations[t] = error if variance == 1 else error / np.sqrt(variance)
                for i in range(n_uncertain):
                    values[t - 1 - i] += cross[i] * error / variance
            if is_missing or n_uncertain:
                precision = 0.0 if is_missing else 1 / variance
                for i in range(n_uncertain - 1, -1, -1):
                    for j in range(n_uncertain):
                        update = precision * cross[i] * cross[j]
                        covariance[i + 1, j + 1] = covariance[i, j] - update
                for i in range(n_uncertain):
                    covariance[0, i + 1] = covariance[i + 1, 0] = is_missing * cross[i]
                covariance[0, 0] = is_missing * variance
                n_uncertain = min(n_uncertain + 1, final_order)
                while n_uncertain and covariance[n_uncertain - 1, n_uncertain - 1] == 0:
                    n_uncertain -= 1
            if order < final_order:
                reflection = partials[order]
                for i in range((order + 1) // 2):
                    first, last = coefficients[i], coefficients[order - 1 - i]
                    coefficients[i] = first - reflection * last
                    coefficients[order - 1 - i] = last - reflection * first
                coefficients[order] = reflection
                order += 1
                noise_variance *= 1 - reflection**2
                noise_variance = 1.0 if order == final_order else noise_variance
