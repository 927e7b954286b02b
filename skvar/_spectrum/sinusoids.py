"""Generalized least-squares fits of one sinusoid to each row, in autoregressive noise."""

import numpy as np

from .._utils.arrays import Array
from .._utils.compilation import (
    EPSILON,
    compile_inplace_kernel,
    compile_subroutine,
    compile_vectorized,
)
from .prewhitening import MAX_GAUSS_NEWTON_ITERATIONS, allocate_filter_workspace, filter_series

CONSTANT, COSINE, SINE, TARGET, ERROR, DERIVATIVE = range(6)
"""The rows of the whitened series. The first three are the regressors."""


def fit_sinusoids(
    rows: Array,
    times: Array,
    block_starts: Array,
    reflections: Array,
    frequencies: Array,
    max_step: float,
) -> tuple[Array, Array]:
    """Fit a sinusoid and a constant by Gauss–Newton iteration, starting at `frequencies`.

    Each block has a separate amplitude, phase and constant. With one block and white noise, this is
    the four-parameter sine fit of IEEE Std 1057. `times` is NaN where `rows` is. An iteration
    changes a frequency by at most `max_step`. Return the frequency and the sinusoid of each row.
    """
    frequencies, values = frequencies.copy(), np.empty(rows.shape)
    _run_gauss_newton(
        (rows, times, np.append(block_starts, times.size), np.ascontiguousarray(reflections)),
        max_step,
        np.empty((3, times.size)),
        np.empty((6, times.size)),
        allocate_filter_workspace(times.size, reflections.shape[1]),
        frequencies,
        values,
    )
    return frequencies, values


@compile_subroutine
def _fill_sinusoids(frequency: float, times: Array, cosines: Array, sines: Array) -> None:
    """Evaluate the cosine and the sine of the angular `frequency` at `times`.

    Eight time steps of 1 are a rotation, which is several times faster than the trigonometric
    functions. They are evaluated regularly, so that rounding error does not accumulate.
    """
    step_cosine, step_sine = np.cos(8 * frequency), np.sin(8 * frequency)
    for i in range(np.uint64(0), np.uint64(times.size)):
        j = i - np.uint64(8)
        if i % np.uint64(512) >= 8 and times[i] - times[j] == 8:
            cosines[i] = cosines[j] * step_cosine - sines[j] * step_sine
            sines[i] = sines[j] * step_cosine + cosines[j] * step_sine
        else:
            cosines[i], sines[i] = np.cos(frequency * times[i]), np.sin(frequency * times[i])


@compile_vectorized
def _dot(first: Array, second: Array, block: range) -> float:
    total = 0.0
    for i in block:
        total += first[i] * second[i]
    return total


@compile_subroutine
def _project_out(basis: Array, series: Array, block: range) -> float:
    """Subtract from `series` its regression on `basis` within `block`; return the coefficient."""
    coefficient = _dot(basis, series, block) / (_dot(basis, basis, block) + 1e-300)
    for i in block:
        series[i] -= coefficient * basis[i]
    return coefficient


@compile_subroutine
def _fit_amplitudes(whitened: Array, block: range) -> tuple[float, float]:
    """Return the coefficients of the cosine and the sine in `block`, by modified Gram–Schmidt.

    The regressors are orthogonalized in place, and the row `ERROR` receives the residuals.
    """
    for i in block:
        whitened[ERROR, i] = whitened[TARGET, i]
    _project_out(whitened[CONSTANT], whitened[ERROR], block)
    overlap = cosine_coef = coefficient = 0.0
    for row in range(COSINE, SINE + 1):
        column = whitened[row]
        squared_norm = _dot(column, column, block)
        for previous in range(row):
            overlap = _project_out(whitened[previous], column, block)
        if _dot(column, column, block) <= EPSILON * squared_norm:  # The block is too short.
            for i in block:
                column[i] = 0.0
        cosine_coef, coefficient = coefficient, _project_out(column, whitened[ERROR], block)
    return cosine_coef - overlap * coefficient, coefficient


@compile_inplace_kernel
def _run_gauss_newton(
    data: tuple[Array, Array, Array, Array],
    max_step: float,
    buffers: Array,
    whitened: Array,
    workspace: tuple[Array, ...],
    frequencies: Array,
    values: Array,
) -> None:
    """Update `frequencies` and fill `values`, given the rows, times, bounds and reflections."""
    rows, times, bounds, reflections = data
    cosines, sines, scratch = buffers[0], buffers[1], buffers[2]
    errors, derivatives = whitened[ERROR], whitened[DERIVATIVE]
    all_times = range(np.uint64(0), np.uint64(times.size))
    for row in range(len(rows)):
        partials, step = reflections[row], 0.0
        for i in all_times:
            scratch[i] = 0 * times[i] + 1
        filter_series(scratch, partials, bounds, workspace, whitened[CONSTANT])
        filter_series(rows[row], partials, bounds, workspace, whitened[TARGET])
        for _ in range(MAX_GAUSS_NEWTON_ITERATIONS):
            frequencies[row] += step
            _fill_sinusoids(2 * np.pi * frequencies[row], times, cosines, sines)
            filter_series(cosines, partials, bounds, workspace, whitened[COSINE])
            filter_series(sines, partials, bounds, workspace, whitened[SINE])
            for index in range(bounds.size - 1):
                start = bounds[index] if index else 0
                block = range(np.uint64(start), np.uint64(bounds[index + 1]))
                a, b = _fit_amplitudes(whitened, block)
                for i in block:
                    values[row, i] = a * cosines[i] + b * sines[i]
                    scratch[i] = 2 * np.pi * times[i] * (b * cosines[i] - a * sines[i])
            filter_series(scratch, partials, bounds, workspace, derivatives)
            for index in range(bounds.size - 1):
                block = range(np.uint64(bounds[index]), np.uint64(bounds[index + 1]))
                for regressor in range(SINE + 1):
                    _project_out(whitened[regressor], derivatives, block)
            gradient = _dot(derivatives, errors, all_times)
            curvature = _dot(derivatives, derivatives, all_times)
            # Stop at a step below rounding error, or below a tenth of the standard error.
            min_gradient = np.sqrt(curvature * _dot(errors, errors, all_times) / times.size) / 10
            if not abs(gradient) > min_gradient + EPSILON * curvature:
                break
            step = min(max(gradient / curvature, -max_step), max_step)
