"""Kalman filter and disturbance smoother of the structural model.

The observation at row t is ``level + scale·(u + white noise)``. The level is a local linear trend
in continuous time, and u is an AR(2) process from one row to the next. The state is (level, slope,
u, previous u). Every variance is relative to a factor σ² that is concentrated out of the
likelihood. The recursions are those of Durbin and Koopman (2012), chapter 4, written out in
scalars so that the state stays in registers.
"""

import math
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from .._utils.compilation import (
    compile_inline,
    compile_inplace_kernel,
    compile_merged,
)

AR1, AR2, AR_VARIANCE, WHITE_VARIANCE, LEVEL_VARIANCE, SLOPE_VARIANCE, DAMPING, INITIAL = range(8)
"""Indices into a parameter vector. The slope decays at the rate `DAMPING` per step, and `INITIAL`
is its prior variance at the first row."""
OUTLIER, STEP, SLOPE_CHANGE, SHOCK = range(4)
"""Intervention kinds: extra variance at one row in the observation, the level, the slope or the
autoregression. The last is an innovation outlier, which decays with the noise. It
exists only if the noise has no white component."""
LEVEL, SLOPE, LEVEL_ERROR, SLOPE_ERROR = range(4)
"""Rows of `Workspace.moments`: the smoothed means and their variances."""
DIFFUSE_VARIANCE = 1e8
"""Prior variance of an unknown initial level or slope."""
INNOVATION, PRECISION, FILTERED_LEVEL, FILTERED_NOISE, FILTERED_LEVEL_VARIANCE = 0, 1, 6, 8, 10
GAIN, FILTERED_STATE, RECORD_SIZE = slice(2, 6), slice(6, 10), 17
"""Columns of `Workspace.records`."""
MAX_PRODUCT = 1e50
"""Precisions are multiplied until the product or its inverse exceeds this, to save logarithms."""

type Mean = tuple[float, float, float, float]
type Covariance = tuple[float, float, float, float, float, float, float, float, float, float]
"""Upper triangle of a symmetric 4 × 4 matrix, by rows."""
type Parameters = tuple[float, float, float, float, float, float, float, float]
type Fields = tuple[Array, ...]
"""The fields of a named tuple. numba dispatches on a plain tuple in a third of the time."""


class StateSpaceData(NamedTuple):
    """One series at distinct, increasing times. Each array has one entry per row."""

    gaps: Array
    """Steps since the previous row; 0 at the first."""
    values: Array
    scales: Array
    """Standard deviation of the noise, relative to that of a typical row."""
    is_counted: Array
    """Whether the row's innovation enters the likelihood."""
    interventions: Array
    """Extra variance of each intervention kind, shape (4, n_rows)."""


class Workspace(NamedTuple):
    """Output buffers of `run_filter` and `run_smoother`."""

    records: Array
    """Shape (n_rows, RECORD_SIZE): the innovation, its precision, the gain (4), the filtered state
    (4), and the filtered covariances of the level (4) and of the slope (3)."""
    scores: Array
    """Score of each intervention kind at each row, shape (4, n_rows)."""
    informations: Array
    """Variance of each score, shape (4, n_rows)."""
    moments: Array
    """Shape (4, n_rows)."""
    totals: Array
    """The log determinant and the sum of squared standardized innovations."""


def allocate_workspace(row_count: int, with_moments: bool = True) -> Workspace:
    """Allocate the buffers for a series of `row_count` rows.

    Unless `with_moments`, the records end after the gain, and the smoother computes only scores.
    """
    empty, shape = np.empty, (4, row_count)
    records = empty((row_count, RECORD_SIZE if with_moments else GAIN.stop))
    moments = empty(shape if with_moments else (4, 0))
    return Workspace(records, empty(shape), empty(shape), moments, empty(2))


@compile_inline
def unpack_parameters(p: Array) -> Parameters:
    """Return a parameter vector as a tuple, which stays in registers."""
    return p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]


@compile_inline
def get_interventions(variances: Array, row: np.uint64) -> Mean:
    """Return the extra variance of each intervention kind at `row`."""
    return variances[0, row], variances[1, row], variances[2, row], variances[3, row]


@compile_inline
def initialize_state(
    p: Parameters, value: float, next_value: float, gap: float
) -> tuple[Mean, Covariance]:
    """Return the prior at the row of `value`. Diffuse elements are centered on the two values."""
    slope = (next_value - value) / (gap if gap > 1 else 1.0)
    correlation = p[AR1] / (1 - p[AR2])
    variance = p[AR_VARIANCE] / ((1 - correlation * correlation) * (1 - p[AR2] * p[AR2]))
    lagged = correlation * variance
    covariance = DIFFUSE_VARIANCE, 0.0, 0.0, 0.0, p[INITIAL], 0.0, 0.0, variance, lagged, variance
    return (value, slope if p[INITIAL] >= DIFFUSE_VARIANCE else 0.0, 0.0, 0.0), covariance


@compile_inline
def predict_mean(mean: Mean, p: Parameters, gap: float) -> Mean:
    """Advance by `gap` steps."""
    level, slope, noise, lagged = mean
    slope *= 1 / (1 + p[DAMPING] * gap)
    return level + gap * slope, slope, p[AR1] * noise + p[AR2] * lagged, noise


@compile_inline
def predict_covariance(
    covariance: Covariance, p: Parameters, gap: float, extra: Mean
) -> Covariance:
    """Advance by `gap` steps. The letters l, b, u, w stand for the four state elements."""
    ll, lb, lu, lw, bb, bu, bw, uu, uw, ww = covariance
    decay = 1 / (1 + p[DAMPING] * gap)
    span, first, second = gap * decay, p[AR1], p[AR2]
    bb += extra[SLOPE_CHANGE]
    lu, lw = lu + span * bu, lw + span * bw
    diffusion = p[SLOPE_VARIANCE] * span
    level_variance = span * span * diffusion * (1 / 3) + p[LEVEL_VARIANCE] * gap + extra[STEP]
    lagged = first * uu + second * uw
    return (
        ll + level_variance + span * (2 * lb + span * bb),
        decay * (lb + span * bb) + 0.5 * diffusion * span,
        first * lu + second * lw,
        lu,
        decay * decay * bb + diffusion,
        decay * (first * bu + second * bw),
        decay * bu,
        first * lagged
        + second * (first * uw + second * ww)
        + p[AR_VARIANCE]
        + extra[SHOCK] * (p[WHITE_VARIANCE] == 0),
        lagged,
        uu,
    )


@compile_inline
def update_covariance(
    covariance: Covariance, p: Parameters, scale: float, extra: Mean
) -> tuple[Covariance, Mean, float]:
    """Condition on one observation. Return the covariance, the gain and the precision."""
    ll, lb, lu, lw, bb, bu, bw, uu, uw, ww = covariance
    cross, noise = scale * lu, scale * scale * (uu + p[WHITE_VARIANCE]) + extra[OUTLIER]
    variance, floor = ll + 2 * cross + noise, 1e-6 * noise
    precision = 1 / (floor if variance < floor else variance)
    with_slope, with_noise, with_lagged = lb + scale * bu, lu + scale * uu, lw + scale * uw
    gain_l, gain_b = (ll + cross) * precision, with_slope * precision
    gain_u, gain_w = with_noise * precision, with_lagged * precision
    # The level's row avoids a subtraction that cancels after a long gap or a large step.
    complement = (cross + noise) * precision
    bb -= gain_b * with_slope
    updated = (
        (ll * noise - cross * cross) * precision,
        lb * complement - gain_l * scale * bu,
        lu * complement - gain_l * scale * uu,
        lw * complement - gain_l * scale * uw,
        0.0 if bb < 0 else bb,
        bu - gain_b * with_noise,
        bw - gain_b * with_lagged,
        uu - gain_u * with_noise,
        uw - gain_u * with_lagged,
        ww - gain_w * with_lagged,
    )
    return updated, (gain_l, gain_b, gain_u, gain_w), precision


@compile_inline
def add_scaled(mean: Mean, gain: Mean, factor: float) -> Mean:
    """Return `mean` + `factor` · `gain`."""
    return (
        mean[0] + gain[0] * factor,
        mean[1] + gain[1] * factor,
        mean[2] + gain[2] * factor,
        mean[3] + gain[3] * factor,
    )


@compile_inline
def _multiply_symmetric(covariance: Covariance, x: Mean) -> Mean:
    ll, lb, lu, lw, bb, bu, bw, uu, uw, ww = covariance
    return (
        ll * x[0] + lb * x[1] + lu * x[2] + lw * x[3],
        lb * x[0] + bb * x[1] + bu * x[2] + bw * x[3],
        lu * x[0] + bu * x[1] + uu * x[2] + uw * x[3],
        lw * x[0] + bw * x[1] + uw * x[2] + ww * x[3],
    )


@compile_inline
def _compute_dot(x: Mean, y: Mean) -> float:
    return x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3]


@compile_merged
def is_in_range(product: float) -> bool:
    """Return whether a product of precisions is far from overflow and underflow."""
    return (product < MAX_PRODUCT) & (product > 1 / MAX_PRODUCT)


@compile_inplace_kernel
def run_filter(
    data: Fields, parameters: Array, start: int, stop: int, records: Array
) -> tuple[float, float]:
    """Filter rows `start` to `stop`, filling `records`. A NaN value is predicted, not observed.

    Returns the log determinant and the sum of squared standardized innovations.
    """
    gaps, values, scales, is_counted, interventions = data
    p, first = unpack_parameters(parameters), np.uint64(start)
    second = np.uint64(start + (start + 1 < values.size))
    mean, covariance = initialize_state(p, values[first], values[second], gaps[second])
    log_determinant, product, sum_squares = 0.0, 1.0, 0.0
    for row in range(first, np.uint64(stop)):
        gap, scale, record = gaps[row] if row > first else 0.0, scales[row], records[row]
        mean, extra = predict_mean(mean, p, gap), get_interventions(interventions, row)
        covariance = predict_covariance(covariance, p, gap, extra)
        updated, gain, precision = update_covariance(covariance, p, scale, extra)
        innovation = values[row] - mean[0] - scale * mean[2]
        if not math.isnan(innovation):
            mean, covariance = add_scaled(mean, gain, innovation), updated
            if is_counted[row]:
                sum_squares += innovation * innovation * precision
                product *= precision
        if not is_in_range(product):
            log_determinant, product = log_determinant - np.log(product), 1.0
        record[0], record[1] = innovation, precision
        record[2], record[3], record[4], record[5] = gain
        if record.size == RECORD_SIZE:
            state = mean + covariance
            for index in range(11):
                record[6 + index] = state[index]
    return log_determinant - np.log(product), sum_squares


def run_smoother(
    data: StateSpaceData, parameters: Array, start: int, stop: int, workspace: Workspace
) -> tuple[float, float]:
    """Filter and smooth rows `start` to `stop`, and return what `run_filter` returns.

    The scores are the auxiliary residuals of de Jong and Penzer (1998): score / information is the
    generalized least-squares size of an intervention, and σ² / information its variance.
    """
    return smooth_rows(data[:], parameters, start, stop, workspace[:])


@compile_inplace_kernel
def smooth_rows(
    data: Fields, parameters: Array, start: int, stop: int, workspace: Fields
) -> tuple[float, float]:
    """The kernel of `run_smoother`."""
    (gaps, _, scales, _, _), (records, scores, informations, moments, totals) = data, workspace
    totals[0], totals[1] = result = run_filter(data, parameters, start, stop, records)
    first, second, _, _, _, _, damping, _ = unpack_parameters(parameters)
    score = 0.0, 0.0, 0.0, 0.0
    information = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for offset in range(stop - start):
        row = np.uint64(stop - 1 - offset)
        scale, gap, record = scales[row], gaps[row], records[row]
        if moments.size:
            level_row = record[10], record[11], record[12], record[13]
            slope_row = level_row[1], record[14], record[15], record[16]
            moments[LEVEL, row] = record[6] + _compute_dot(level_row, score)
            moments[SLOPE, row] = record[7] + _compute_dot(slope_row, score)
            moments[LEVEL_ERROR, row] = level_row[0] - _compute_dot(
                level_row, _multiply_symmetric(information, level_row)
            )
            moments[SLOPE_ERROR, row] = slope_row[1] - _compute_dot(
                slope_row, _multiply_symmetric(information, slope_row)
            )

        gain, precision = (record[2], record[3], record[4], record[5]), record[1]
        error = record[0] * precision - _compute_dot(gain, score)
        weighted = _multiply_symmetric(information, gain)
        precision += _compute_dot(gain, weighted)
        ll, lb, lu, lw, bb, bu, bw, uu, uw, ww = information
        ll += precision - 2 * weighted[0]
        lb, lw = lb - weighted[1], lw - weighted[3]
        lu += scale * (precision - weighted[0]) - weighted[2]
        bu, uw = bu - scale * weighted[1], uw - scale * weighted[3]
        uu += scale * (scale * precision - 2 * weighted[2])
        level_score, noise_score = score[0] + error, score[2] + scale * error

        decay = 1 / (1 + damping * gap)
        slope_score = decay * (gap * level_score + score[1])
        score = level_score, slope_score, first * noise_score + score[3], second * noise_score
        bu, bw, lagged = decay * (gap * lu + bu), decay * (gap * lw + bw), first * uu + uw
        information = (
            ll,
            decay * (gap * ll + lb),
            first * lu + lw,
            second * lu,
            decay * decay * (gap * (gap * ll + 2 * lb) + bb),
            first * bu + bw,
            second * bu,
            first * (lagged + uw) + ww,
            second * lagged,
            second * second * uu,
        )
        scores[OUTLIER, row], informations[OUTLIER, row] = error, precision
        scores[STEP, row], informations[STEP, row] = level_score, ll
        scores[SLOPE_CHANGE, row], informations[SLOPE_CHANGE, row] = slope_score, information[4]
        scores[SHOCK, row], informations[SHOCK, row] = noise_score, uu
    # The slope is still diffuse at the first row, so its variance cancels.
    if moments.size and stop - start > 1:
        moments[SLOPE_ERROR, start] = moments[SLOPE_ERROR, start + 1]
    return result
