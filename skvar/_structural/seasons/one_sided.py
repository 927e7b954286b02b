"""One-sided (causal) estimates of the seasonal patterns, by refitting on an expanding window."""

import numpy as np

from ..._solvers.problem import Panel
from ..._utils.arrays import Array
from .pattern import fit_patterns

REFIT_GROWTH = 1 / 32
"""Relative growth of the data between refits. All refits together then cost 32 full fits."""


def evaluate_one_sided_patterns(
    history: Panel, periods: list[float], times: Array, cutoffs: Array
) -> Array:
    """Return the patterns at `times`, each fitted to the `history` up to its entry of `cutoffs`.

    They are refitted once per period, or less often in a long series, on a schedule that does not
    depend on where the data end. A period contributes zero until it has been observed twice.
    `times`, `cutoffs` and the result have shape (m,).
    """
    values, start, span = np.zeros(times.size), history.times[0], 2 * min(periods, default=np.inf)
    latest_times = np.maximum.accumulate(history.times)  # A local clock may be set back.
    while (is_ready := cutoffs >= start + span - 1).any():
        next_span = span + max(periods[0], REFIT_GROWTH * span)
        is_due = is_ready & (cutoffs < start + next_span - 1)
        row_count = latest_times.searchsorted(start + span - 1, "right")
        if is_due.any() and latest_times[row_count - 1] > start:
            window = history.take_observations(slice(row_count))
            observed_periods = [period for period in periods if 2 * period <= span]
            for pattern in fit_patterns(
                window.times, window.targets, window.weights, window.covariates, observed_periods
            ):
                values[is_due] += pattern.evaluate(times[is_due])
        span = next_span
    return values
