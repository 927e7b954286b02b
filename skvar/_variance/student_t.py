"""Maximum likelihood estimation of a zero-mean Student's t distribution from binned data."""

from math import lgamma
from typing import NamedTuple

import numpy as np
from scipy.constants import golden

from .._utils.arrays import Array, Segments
from .._utils.compilation import compile_kernel, compile_subroutine

MAX_DF = 200.0
"""At this df, a series of typical length is indistinguishable from Gaussian noise."""

MAX_ABS_LOG_SQUARE = 40.0
"""Log squares are clipped to this magnitude and binned, so the search cost is independent of n."""

BIN_WIDTH = 0.125
N_BINS = int(2 * MAX_ABS_LOG_SQUARE / BIN_WIDTH) + 1

N_GOLDEN_SECTION_ITERATIONS = 14


class StudentTFit(NamedTuple):
    """The estimate for each series. Both fields have shape (n_series,)."""

    df: Array
    negative_log_likelihood: Array


def fit_student_t(
    log_squares: Array, weights: Array, series: Segments, min_df: float
) -> StudentTFit:
    """Maximize each series' weighted likelihood over the scale and over `min_df` ≤ df ≤ `MAX_DF`.

    `log_squares` holds log y² for the observations of all series, concatenated.
    """
    out = np.empty((2, len(series)))
    _search_df(log_squares, weights, series.starts, float(min_df), np.empty((2, N_BINS)), out)
    return StudentTFit(*out)


@compile_subroutine
def _compute_profile_loss(
    weights: Array, squares: Array, df: float, squared_scale: float
) -> tuple[float, float]:
    """Return the profile negative log-likelihood at `df` and the squared scale that attains it.

    Newton's method runs on the log of the squared scale, starting from `squared_scale`.
    """
    total_weight = 0.0
    for weight in weights:
        total_weight += weight
    for _ in range(100):
        score = curvature = 0.0
        for i in range(weights.size):
            fraction = squares[i] / (squares[i] + df * squared_scale)
            score += weights[i] * fraction
            curvature += weights[i] * fraction * (1 - fraction)
        step = min(max((score - total_weight / (df + 1)) / curvature, -1.0), 1.0)
        squared_scale *= np.exp(step)
        if not abs(step) > 1e-4:
            break
    log_normalizer = np.log(np.pi * df * squared_scale) / 2 + lgamma(df / 2) - lgamma((df + 1) / 2)
    loss = total_weight * log_normalizer
    for i in range(weights.size):
        loss += weights[i] * (df + 1) / 2 * np.log1p(squares[i] / (df * squared_scale))
    return loss, squared_scale


@compile_kernel
def _search_df(
    log_squares: Array, weights: Array, starts: Array, min_df: float, workspace: Array, out: Array
) -> None:
    """Bin each series and minimize its profile loss by golden-section search in 1/df.

    The df and the loss are written to the two rows of `out`, shape (2, n_series).
    """
    # At n = 1,000 this kernel is 14 times faster than scipy.optimize.minimize_scalar on the same
    # bins, and the criterion runs it for every series at every λ.
    bin_weights, bin_squares = workspace[0], workspace[1]
    for series in range(starts.size - 1):
        for index in range(N_BINS):
            bin_weights[index] = bin_squares[index] = 0.0
        for i in range(starts[series], starts[series + 1]):
            log_square = -MAX_ABS_LOG_SQUARE  # NaN also maps to the first bin.
            if log_squares[i] > -MAX_ABS_LOG_SQUARE:
                log_square = min(log_squares[i], MAX_ABS_LOG_SQUARE)
            index = int((log_square + MAX_ABS_LOG_SQUARE) / BIN_WIDTH + 0.5)
            bin_weights[index] += weights[i]
            bin_squares[index] += weights[i] * log_square

        # Compact the non-empty bins. Each is represented by the geometric mean of its squares.
        n_nonempty = 0
        for index in range(N_BINS):
            if bin_weights[index] > 0:
                bin_squares[n_nonempty] = np.exp(bin_squares[index] / bin_weights[index])
                bin_weights[n_nonempty] = bin_weights[index]
                n_nonempty += 1

        # The bracket's endpoints are unordered. Each trial lies between `best` and `far_end`.
        near_end, far_end = 1 / MAX_DF, 1 / min_df
        best, min_loss, squared_scale = 0.0, np.inf, 1.0
        trial = far_end + (near_end - far_end) / golden
        for _ in range(N_GOLDEN_SECTION_ITERATIONS):
            loss, squared_scale = _compute_profile_loss(
                bin_weights[:n_nonempty], bin_squares[:n_nonempty], 1 / trial, squared_scale
            )
            if loss < min_loss:
                near_end, best, min_loss = best if best else near_end, trial, loss
            else:
                near_end, far_end = trial, near_end
            trial = best + (1 - 1 / golden) * (far_end - best)
        out[0, series], out[1, series] = 1 / best, min_loss
