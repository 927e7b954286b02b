"""Treatment of exact zeros in a series whose variance is estimated.

A zero makes the likelihood unbounded as log τ decreases. A zero that comes from rounding represents
a value below half a tick, and is imputed. One that comes from a stale feed carries no information,
and is treated as missing.
"""

import numpy as np
from scipy.special import betaln

from .._solvers.problem import Panel
from .._utils.arrays import Array, Segments

MIN_STALE_RUN_LENGTH = 5

LOCAL_HALF_WIDTH = 30
"""The local frequency of zeros is estimated from this many nonzero values on each side."""

FALSE_POSITIVE_RATE = 1e-3
"""The probability that rounding alone gives a series a run that is classified as stale."""

MAX_IMPUTED_FRACTION = 0.02
"""The cap on an imputed square, relative to the mean square. Where nonzero values are rare, the
zeros are genuine and must add little variance."""


def has_long_zero_run(panel: Panel) -> Array:
    """Return a mask of the series with a run of zeros long enough to test, shape (n_series,)."""
    is_zero = panel.targets == 0
    zero_counts = np.cumsum(is_zero)
    run_lengths = zero_counts - np.maximum.accumulate(np.where(is_zero, 0, zero_counts))
    return panel.series.reduce(np.maximum, run_lengths) >= MIN_STALE_RUN_LENGTH


def find_stale_intervals(panel: Panel) -> Array:
    """Return the first and last time of each significantly long run of zeros, shape (n_runs, 2).

    Run lengths are tested against a beta-geometric distribution, with a Bonferroni correction for
    the number of positions at which a run can start. `panel` contains one series.
    """
    is_zero = panel.pool_ties(panel.targets, panel.weights)[0] == 0
    starts, stops = np.flatnonzero(np.diff(is_zero, prepend=False, append=False)).reshape(-1, 2).T
    lengths = stops - starts
    is_long = lengths >= MIN_STALE_RUN_LENGTH
    if not is_long.any():
        return np.empty((0, 2))

    # The frequency of zeros is estimated from the number of runs, which stale runs do not inflate.
    # The position of a run is the number of nonzero values that precede it.
    positions = starts - (np.cumsum(lengths) - lengths)
    n_nonzero = is_zero.size - lengths.sum()
    # More returns round to zero when the volatility is low, so the local frequency is tested too.
    lower = np.maximum(positions - LOCAL_HALF_WIDTH, 0)
    upper = np.minimum(positions + LOCAL_HALF_WIDTH, n_nonzero)
    n_local_runs = positions.searchsorted(upper, side="right") - positions.searchsorted(lower) - 1
    log_p_values = (
        _compute_log_p_values(lengths, starts.size - 1, n_nonzero),
        _compute_log_p_values(lengths, n_local_runs, upper - lower),
        _compute_cluster_log_p_values(lengths, positions),
    )
    adjusted = np.log(n_nonzero + 1) + np.max(log_p_values, axis=0)
    is_stale_run = is_long & (adjusted < np.log(FALSE_POSITIVE_RATE))
    return panel.grid[np.column_stack([starts, stops - 1])[is_stale_run]]


def _compute_log_p_values(lengths: Array, n_runs: Array | int, n_nonzero: Array) -> Array:
    """Return log P(run ≥ `lengths`), given that `n_runs` of `n_nonzero` values precede a zero.

    The probability of a zero is integrated over its posterior under the Jeffreys prior, because a
    small sample determines it poorly.
    """
    alpha, beta = n_runs + 0.5, n_nonzero - n_runs + 0.5
    return betaln(alpha + lengths, beta) - betaln(alpha, beta)


def _compute_cluster_log_p_values(lengths: Array, positions: Array) -> Array:
    """Test each long run against the others in its cluster, or give −inf if there are too few.

    Long runs that are separated by few nonzero values indicate an illiquid market, not stale data.
    """
    long_runs = np.flatnonzero(lengths >= MIN_STALE_RUN_LENGTH)
    clusters = np.cumsum(np.diff(positions[long_runs], prepend=0) >= MIN_STALE_RUN_LENGTH)
    n_other_runs = np.bincount(clusters)[clusters] - 1
    n_other_zeros = np.bincount(clusters, lengths[long_runs])[clusters] - lengths[long_runs]
    is_clustered = n_other_runs > 1
    runs = long_runs[is_clustered]
    alpha, beta = n_other_zeros[is_clustered], n_other_runs[is_clustered]
    log_p_values = np.full(lengths.size, -np.inf)
    log_p_values[runs] = betaln(alpha + lengths[runs], beta) - betaln(alpha, beta)
    return log_p_values


def is_in_intervals(times: Array, intervals: Array) -> Array:
    """Return a mask of the times in any of the sorted closed `intervals`, of shape (n, 2)."""
    return intervals[:, 0].searchsorted(times, side="right") > intervals[:, 1].searchsorted(times)


def detect_stale_values(times: Array, squares: Array, training: Panel) -> Array:
    """Return a mask of the held-out values in a stale run, which may include `training` values."""
    merged_times = np.concatenate([times, training.times])
    merged_squares = np.concatenate([squares, training.targets])
    merged = Panel.from_series(
        merged_times, np.ones(merged_times.size), merged_squares, has_ties=True
    )
    return is_in_intervals(
        times,
        find_stale_intervals(merged.take_observations(np.argsort(merged_times, kind="stable"))),
    )


def impute_zeros(squares: Array, reference: Panel) -> Array:
    """Replace zeros by the quantization variance δ²/12, with δ² the least positive `reference`."""
    positive_squares = np.where(reference.targets > 0, reference.targets, np.inf)
    segments, weights = reference.series, reference.weights
    mean_squares = segments.sum(weights * reference.targets) / segments.sum(weights)
    quantization_variances = segments.reduce(np.minimum, positive_squares) / 12
    imputed = np.minimum(quantization_variances, MAX_IMPUTED_FRACTION * mean_squares)
    return np.where(squares > 0, squares, segments.broadcast(imputed))


def find_block_starts(is_nonzero: Array, segments: Segments) -> Array:
    """Return the start index of each block of zeros that ends with one nonzero value.

    Zeros alone would be fitted by a zero scale. Together with the value that ends them, they form
    one return over a longer interval. The trailing zeros of a series join its last block.
    """
    starts = np.append(0, np.flatnonzero(is_nonzero)[:-1] + 1)
    series_starts = segments.starts[:-1]
    starts[np.append(0, np.cumsum(is_nonzero))[series_starts]] = series_starts
    return starts


def clean_zeros(panel: Panel) -> Panel:
    """Drop the stale runs of one series and impute its other zeros, without a warning."""
    if not panel.targets.any():
        return panel.take_observations(slice(0))
    panel = panel.take_observations(~is_in_intervals(panel.times, find_stale_intervals(panel)))
    return panel.replace_targets(impute_zeros(panel.targets, panel))
