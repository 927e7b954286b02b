"""Implementations of exp and log1p that LLVM can vectorize.

numba calls the scalar C library for `np.exp` and `np.log1p`, which prevents vectorization of the
enclosing loop. With the library functions, the kernel of the gamma loss takes 5 times as long
(10.9 against 2.0 ns per observation) and that of Student's t loss 3.5 times (20 against 5.8 ns).
Replacing `log1p` alone slows the latter as much.
"""

import numpy as np

from .._utils.arrays import Array
from .._utils.compilation import compile_inline, compile_inplace_kernel

MAX_EXPONENT = 700.0
EXPONENT_BIAS = 1023
ROUNDING_SHIFT = 1.5 * 2**52 + EXPONENT_BIAS
"""Adding this to x leaves round(x) + `EXPONENT_BIAS` in the low bits of the significand."""
UNBIASED_SHIFT_BITS = int(np.float64(ROUNDING_SHIFT - EXPONENT_BIAS).view(np.int64))
LN2_HIGH, LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
"""The Cody–Waite split of ln 2. The product of `LN2_HIGH` and any binary exponent is exact."""
EXP_COEFFICIENTS = tuple(1 / np.cumprod(np.arange(1.0, 14.0))[::-1])
ARTANH_COEFFICIENTS = tuple(1 / np.arange(21.0, 0.0, -2.0))


@compile_inline
def exp(x: float) -> float:
    """Compute eˣ to rounding error, by range reduction and a Taylor polynomial.

    x is clipped to ±`MAX_EXPONENT`, so that a divergent trial step has a large but finite loss.
    """
    x = MAX_EXPONENT if x > MAX_EXPONENT else x
    x = -MAX_EXPONENT if x < -MAX_EXPONENT else x
    shifted = np.float64(x * (1 / np.log(2.0)) + ROUNDING_SHIFT)
    exponent = shifted - ROUNDING_SHIFT
    remainder = x - exponent * LN2_HIGH - exponent * LN2_LOW
    polynomial = 0.0
    for coefficient in EXP_COEFFICIENTS:
        polynomial = (polynomial + coefficient) * remainder
    return float((1 + polynomial) * np.int64(shifted.view(np.int64) << 52).view(np.float64))


@compile_inline
def log1p(x: float) -> float:
    """Compute log(1 + x) to rounding error for finite x ≥ 0, by the Taylor series of artanh."""
    argument = np.float64(1 + x)
    biased_exponent = np.float64(argument * np.sqrt(2.0)).view(np.int64) >> 52
    exponent = np.int64(UNBIASED_SHIFT_BITS + biased_exponent).view(np.float64) - ROUNDING_SHIFT
    power_of_two = np.int64(biased_exponent << 52).view(np.float64)
    ratio = (x + (1 - power_of_two)) / (argument + power_of_two)
    polynomial = 0.0
    for coefficient in ARTANH_COEFFICIENTS:
        polynomial = polynomial * (ratio * ratio) + coefficient
    return float(exponent * np.log(2.0) + 2 * ratio * polynomial)


def compute_clipped_exp(x: Array) -> Array:
    """Compute eˣ for an array, with x clipped to ±`MAX_EXPONENT` as in `exp`."""
    values = np.array(x, float, order="C")
    _exponentiate(values.reshape(-1))
    return values[()]


@compile_inplace_kernel
def _exponentiate(values: Array) -> None:
    for i in range(values.size):
        values[i] = exp(values[i])
