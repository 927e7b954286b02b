"""Squared Fourier coefficients, and medians and interpolated maxima of them."""

from typing import Any

import numpy as np
from scipy.fft import rfft

from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel

OVERSAMPLING = 4
"""The zero-padding factor that locates a maximum to 1/8 ordinate, where it is nearly a parabola."""

MAX_CHUNK_VALUES = 2**15
"""An FFT of this many values stays in the CPU's cache, with its input and its squared moduli."""


def list_chunks(n_rows: int, n_fft: int) -> list[slice]:
    """Split the rows into slices whose transforms of length `n_fft` stay in the cache."""
    size = MAX_CHUNK_VALUES // n_fft + 1
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def compute_padded_powers(rows: Array, n_fft: int) -> Array:
    """Return |DFT|² of each row, padded to length `n_fft`, at j/n_fft for j = 0, ..., ⌊n_fft/2⌋."""
    powers = np.empty((len(rows), n_fft // 2 + 1))
    for chunk in list_chunks(len(rows), n_fft):
        _write_squared_moduli(rfft(rows[chunk], n_fft), powers[chunk])
    return powers


def compute_squared_moduli(coefficients: Array) -> Array:
    """Return the squared modulus of each entry of a complex matrix."""
    powers = np.empty(coefficients.shape)
    _write_squared_moduli(np.ascontiguousarray(coefficients), powers)
    return powers


@compile_inplace_kernel
def _write_squared_moduli(coefficients: Array, powers: Array) -> None:
    for row in range(len(powers)):
        for i in range(powers.shape[1]):
            powers[row, i] = coefficients[row, i].real ** 2 + coefficients[row, i].imag ** 2


def compute_masked_medians(values: Array, mask: Any) -> Array:
    """Return the median along the last axis of the `values` that `mask` selects."""
    counts = np.broadcast_to(mask, values.shape).sum(axis=-1, keepdims=True)
    ranks = np.concatenate([(counts - 1) // 2, counts // 2], axis=-1)
    return np.take_along_axis(np.sort(np.where(mask, values, np.inf)), ranks, axis=-1).mean(axis=-1)


def interpolate_maxima(powers: Array, indices: Array) -> tuple[Array, Array]:
    """Return the position and the power of each row's maximum, from a parabola in the amplitude."""
    neighbors = (indices + np.array([[-1], [0], [1]])).clip(0, powers.shape[1] - 1)
    left, center, right = np.sqrt(powers[np.arange(len(powers)), neighbors])
    curvatures = np.maximum(2 * center - left - right, 1e-300)
    differences = np.clip(right - left, -curvatures, curvatures)
    offsets = differences / curvatures / 2
    return indices + offsets, np.square(center + differences * offsets / 4)
