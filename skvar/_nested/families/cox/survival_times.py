"""Parsing and ranking of survival times.

The response of a Cox model has the four columns (start, stop, event, stratum).
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from ...._data.columns import convert_to_pandas, describe_first_cell
from ...._utils.arrays import Array
from ...regression.arguments import read_finite_array

START_COLUMN, STOP_COLUMN, EVENT_COLUMN, STRATUM_COLUMN = range(4)
# Times within this fraction of the typical duration are tied. It is the tolerance of R's coxph.
_TIE_TOLERANCE = np.finfo(float).eps ** 0.5
# The range of the times replaces the typical duration only down to this fraction of it.
_MIN_RANGE_FRACTION = 1e-3


def read_survival_target(y: Any) -> Array:
    """Convert `y` to (start, stop, event), shape (n_samples, 3). The default start is −∞."""
    columns = _split_columns(y := convert_to_pandas(y))
    if len(columns) == 1:
        if set(pd.unique(columns[0])) == {0, 1}:
            warnings.warn(
                "y contains only 0 and 1, which family='cox' interprets as uncensored times. If "
                "they are event indicators, pass two columns (time, event).",
                stacklevel=2,
            )
        columns.append(np.ones(len(columns[0])))
    if len(columns) > 3:
        raise ValueError(
            "family='cox' requires y with the columns (time, event) or (start, stop, event); got "
            f"{len(columns)} columns."
        )
    # scikit-survival stores the event first, where its boolean dtype identifies it.
    *times, event = sorted(columns, key=lambda column: column.dtype == bool)
    stop, event = read_time_values(times[-1], "y"), read_finite_array(event, "y")
    if (is_invalid := ~np.isin(event, (0, 1))).any():
        raise ValueError(
            "family='cox' requires y as (time, event) or (start, stop, event) in that order, with "
            "event 1 or True for an event and 0 or False for a censored time; got "
            f"event={event[is_invalid][0]:g} {describe_first_cell(y, is_invalid)}. "
            f"{_suggest_event_coding(event)}"
        )
    check_has_event(event)
    start = read_time_values(times[0], "y") if len(times) == 2 else np.full(len(stop), -np.inf)
    start, stop = _merge_near_ties(start, stop)
    if (is_empty := start >= stop).any():
        raise ValueError(
            "family='cox' requires each start in y to be before its stop; got "
            f"start={start[is_empty][0]:g} and stop={stop[is_empty][0]:g} "
            f"{describe_first_cell(y, is_empty)}. Correct or remove the row."
        )
    if len(times) == 1 and times[0].dtype.kind != "M" and stop.min() < 0:
        raise ValueError(
            f"A survival time cannot be negative, but y has {stop.min():g} "
            f"{describe_first_cell(y, stop == stop.min())}. Correct or remove the row."
        )
    return np.column_stack([start, stop, event])


def _suggest_event_coding(status: Array) -> str:
    """Return the remedy for an event column that has values other than 0 and 1."""
    if np.isin(status, (1, 2)).all():
        return "For R's status codes 1 (censored) and 2 (event), subtract 1."
    if (status % 1).any():
        return "Check the order of the columns."
    return (
        "If the codes distinguish competing risks, pass status == k for the hazard of cause k, or "
        "status > 0 for that of any cause. Otherwise check the order of the columns."
    )


def _merge_near_ties(start: Array, stop: Array) -> tuple[Array, Array]:
    """Replace each run of times that differ only by rounding error by its smallest time.

    This is `aeqSurv` in R's survival package, except that the tolerance is relative to the median
    duration. It therefore depends neither on the unit of time nor on a few very long times.
    """
    has_start = start[0] > -np.inf
    durations = stop - start if has_start else np.abs(stop)
    if not (durations := durations[durations > 0]).size:
        return start, stop
    duration = np.partition(durations, len(durations) // 2)[len(durations) // 2]
    times = np.sort(np.append(start, stop) if has_start else stop)
    # Timestamps far from their origin are not durations, and must keep their resolution.
    scale = min(duration, max(times[-1] - times[0], _MIN_RANGE_FRACTION * duration))
    gaps = times[1:] - times[:-1]
    is_distinct = gaps > _TIE_TOLERANCE * scale
    if np.count_nonzero(is_distinct) == np.count_nonzero(gaps):
        return start, stop
    run_starts = times[np.append(True, is_distinct)]
    if has_start:
        start = run_starts[run_starts.searchsorted(start, "right") - 1]
    return start, run_starts[run_starts.searchsorted(stop, "right") - 1]


def check_has_event(event: Array) -> None:
    """Raise ValueError if every row is censored."""
    if not event.any():
        raise ValueError(
            f"family='cox' requires at least one event, but all {len(event)} times in y are "
            "censored. Include a row with event=1 and a positive sample_weight."
        )


def _split_columns(y: Any) -> list[Array]:
    """Split a data frame, a structured array or a 1-D or 2-D array into its columns."""
    if isinstance(y, pd.DataFrame):
        return [column.to_numpy() for _, column in y.items()]
    y = np.asarray(y)
    return [y[name] for name in y.dtype.names] if y.dtype.names else list(np.atleast_2d(y.T))


def read_time_values(values: Any, name: str) -> Array:
    """Convert times to finite floats: durations to days, and dates to days since the Unix epoch."""
    values = np.atleast_1d(values)
    if values.dtype == object:
        values = pd.Series(values).infer_objects().to_numpy()
    if values.dtype.kind == "M":
        values = values - np.datetime64(0, "s")
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "D")
    return read_finite_array(values, name)


def has_late_entry(response: Array) -> bool:
    """Test whether any row has a finite start time."""
    return bool(response[:, START_COLUMN].max() > -np.inf)


def rank_times(response: Array) -> tuple[Array, Array, Array]:
    """Return the integer entry time, integer exit time and boolean event of each row.

    A row is at risk at t if entry < t ≤ exit. Each stratum occupies a disjoint range of integers,
    so no risk set contains rows from two strata.
    """
    start, stop, event, stratum = response.T
    times, ranks = np.unique(stop, return_inverse=True)
    offsets = stratum.astype(np.int64) * (len(times) + 1)
    return offsets + times.searchsorted(start, "right"), offsets + ranks + 1, event > 0
