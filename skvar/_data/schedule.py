"""Inference and continuation of a weekly schedule of sub-daily times, such as opening hours.

The week is divided into slots. A run of slots is closed if it has significantly fewer rows than
independent gaps would leave, by a binomial test with a Bonferroni correction.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from .._utils.arrays import Array
from .date_units import REFERENCE_MONDAY
from .spans import SECONDS_PER_DAY
from .time_scales import convert_to_naive

DAY_SECONDS = int(SECONDS_PER_DAY)
WEEK_SECONDS = 7 * DAY_SECONDS
HISTORY_WEEKS = 8
"""The schedule is inferred from this many of the latest weeks, because schedules change."""
SIGNIFICANCE_LEVEL = 1e-3
MAX_PRESENCE_RATE = 0.95
"""An open slot lacks a row with at least the complementary probability, as on a holiday."""
MAX_CLOSED_FRACTION = 0.25
"""A closed slot has at most this fraction of the rows of an open slot."""
MIN_COVERED_FRACTION = 0.75
"""A schedule is rejected unless at least this fraction of the rows fall in its open slots."""
MAX_SLOTS_PER_STEP = 12
"""Times that need a finer grid than this are irregular."""


def extend_weekly_schedule(times: pd.Index, step: float, n_times: int) -> pd.Index | None:
    """Return the next `n_times` times of the weekly schedule of `times`, or None if there is none.

    `step` is the time step in seconds.
    """
    if not (isinstance(times, pd.DatetimeIndex) and 1 <= step < DAY_SECONDS):
        return None
    step, last, time_zone = round(step), times.max(), times.tz
    utc_dates = convert_to_naive(times)
    recent = times[utc_dates >= utc_dates.max() - np.timedelta64(HISTORY_WEEKS, "W")]
    seconds = _count_seconds(recent, None)
    is_on_utc_grid = not (np.diff(seconds) % step).any()
    if (np.diff(seconds) <= step).all() or (is_on_utc_grid and DAY_SECONDS % step):
        return None
    if time_zone is not None:
        local_seconds = _count_seconds(recent, time_zone)
        if is_on_utc_grid and (np.diff(local_seconds) % step).any():
            time_zone = "UTC"
        else:
            seconds = local_seconds
    if (open_seconds := _infer_open_slots(seconds, step)) is None:
        return None

    weeks = seconds[-1] // WEEK_SECONDS + np.arange(n_times // open_seconds.size + 3)
    future_seconds = (WEEK_SECONDS * weeks[:, None] + open_seconds).reshape(-1)
    future = pd.DatetimeIndex(REFERENCE_MONDAY + future_seconds.astype("m8[s]"))
    if time_zone is not None:  # The hour that repeats when daylight saving time ends occurs twice.
        first, second = (
            future.tz_localize(time_zone, np.full(future.size, is_dst), nonexistent="NaT").dropna()
            for is_dst in (True, False)
        )
        future = first.union(second).tz_convert(times.tz)
    return future[future > last][:n_times]


def _count_seconds(times: pd.Index, time_zone: Any) -> Array:
    """Return the sorted distinct whole seconds since a Monday, on the clock of `time_zone`."""
    dates = convert_to_naive(times, time_zone).astype("M8[s]")
    seconds = np.sort((dates - REFERENCE_MONDAY).astype(np.int64))
    return seconds[np.append(True, seconds[1:] > seconds[:-1])]


def _infer_open_slots(seconds: Array, step: int) -> Array | None:
    """Return the open slots in seconds since Monday 00:00, or None if no slot is closed."""
    time_of_day_counts = np.bincount(seconds % DAY_SECONDS)
    frequent = np.flatnonzero(time_of_day_counts > MAX_CLOSED_FRACTION * time_of_day_counts.max())
    slot_length = np.gcd.reduce([DAY_SECONDS, step, np.gcd.reduce(frequent - frequent[0])])
    # A row is followed by another one step later about as often as an open slot has a row.
    presence_rate = min(
        np.isin(seconds[:-1] + step, seconds).sum() / seconds.size, MAX_PRESENCE_RATE
    )
    if slot_length * MAX_SLOTS_PER_STEP < step or presence_rate < MAX_CLOSED_FRACTION:
        return None
    slots = np.arange(frequent[0] % slot_length, WEEK_SECONDS, slot_length).reshape(7, -1)
    counts = _count_rows_and_trials(seconds, slots)
    row_counts, trial_counts, _ = counts

    # Pooling the days of the week identifies the daily hours from a short or sparse series.
    is_closed_daily = _detect_closed_runs(counts.sum(axis=1), presence_rate)
    is_open = np.zeros(slots.shape, bool)
    is_open[:, ~is_closed_daily] = ~_detect_closed_runs(
        counts[..., ~is_closed_daily], presence_rate
    )
    if is_closed_daily.any():  # In a series that closes daily, an empty weekend is no outage.
        is_open[5:] &= (row_counts[5:].any(axis=1) | ~trial_counts[5:].all(axis=1))[:, None]
    # This restores hours that are open on one day of the week only.
    is_open |= (row_counts >= 2) & (row_counts > presence_rate * trial_counts / 2)
    if is_open.all() or row_counts[is_open].sum() < MIN_COVERED_FRACTION * seconds.size:
        return None
    return slots[is_open]


def _count_rows_and_trials(seconds: Array, slots: Array) -> Array:
    """Return three counts of weeks for each slot, shape (3, 7, slots_per_day).

    They are the weeks with a row, the trials (weeks that could have had one), and the trials
    outside the longest gap, which may be an outage. A gap longer than a week has no trials.
    """
    counts = np.zeros((3, *slots.shape), np.int64)
    preceding_gaps = np.diff(seconds, prepend=-np.inf, append=np.inf)
    is_trial_gap = preceding_gaps <= WEEK_SECONDS
    longest_gap_index = np.where(is_trial_gap, preceding_gaps, 0).argmax()
    for week in range(seconds[0] // WEEK_SECONDS, seconds[-1] // WEEK_SECONDS + 1):
        slot_seconds = week * WEEK_SECONDS + slots
        indices = seconds.searchsorted(slot_seconds)
        has_row = seconds.take(indices, mode="clip") == slot_seconds
        is_missing = is_trial_gap[indices]
        counts += (
            has_row,
            has_row | is_missing,
            has_row | is_missing & (indices != longest_gap_index),
        )
    return counts


def _detect_closed_runs(counts: Array, presence_rate: float) -> Array:
    """Return a mask of the runs of consecutive slots, in C order, that have too few rows."""
    row_counts, trial_counts, recurrent_counts = counts
    is_sparse = row_counts <= MAX_CLOSED_FRACTION * presence_rate * trial_counts
    is_sparse &= trial_counts >= 2
    run_indices = np.cumsum(~is_sparse)
    run_rows, run_trials = (
        np.bincount(run_indices, (slot_counts * is_sparse).reshape(-1)).astype(np.int64)
        for slot_counts in (row_counts, recurrent_counts)
    )
    p_values = bdtr(run_rows, run_trials, presence_rate)
    is_significant = p_values * is_sparse.size < SIGNIFICANCE_LEVEL
    return is_sparse & is_significant[run_indices].reshape(is_sparse.shape)
