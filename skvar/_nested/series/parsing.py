"""Validation of the input series as a contiguous sequence of finite values."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._data.sequence import read_dated_series
from ..._data.time_axis import TimeAxis
from ..._utils.arrays import Array
from ..family import DataArguments
from ..qr import check_scale

# Up to this fraction of business days may be absent without a warning.
_MAX_HOLIDAY_FRACTION = 0.1


class ContiguousSeries(NamedTuple):
    """Finite values in time order, with their dates if the input had any."""

    values: Array
    dates: pd.Index | None
    #: The number of leading and trailing missing values removed, such as differencing produces.
    n_trimmed: int


def parse_series(arguments: DataArguments) -> ContiguousSeries:
    """Sort ``arguments.X`` by date, trim its missing ends and reject other non-finite values."""
    for name, value in arguments._replace(X=None, groups=None)._asdict().items():
        if value is not None:
            raise ValueError(
                f"The 'ar' and 'arma' families do not accept {name}; got an object of type "
                f"{type(value).__name__}. Pass only the series, as X."
            )
    values, dates = read_dated_series(arguments.X)
    observed_indices = np.flatnonzero(~np.isnan(values))
    if not observed_indices.size:
        raise ValueError(
            f"X is empty or all NaN; got {len(values)} value(s). Pass a series with observations."
        )
    observed_range = slice(observed_indices[0], observed_indices[-1] + 1)
    trimmed_values = values[observed_range]
    if (invalid_indices := np.flatnonzero(~np.isfinite(trimmed_values))).size:
        index = invalid_indices[0] + observed_range.start
        value_name = "NaN" if np.isnan(values[index]) else "infinity"
        location = f"position {index}" if dates is None else dates[index]
        raise ValueError(
            f"X contains {value_name} at {location}, but lags require finite values between the "
            "first and last observations. Interpolate the gaps, or pass a contiguous segment."
        )
    check_scale(np.ptp(trimmed_values, keepdims=True), "X")
    trimmed_dates = None if dates is None else dates[observed_range]
    if trimmed_dates is not None and len(trimmed_dates) > 1:
        _warn_if_unevenly_spaced(trimmed_dates)
    return ContiguousSeries(trimmed_values, trimmed_dates, len(values) - observed_indices.size)


def _warn_if_unevenly_spaced(dates: pd.Index) -> None:
    """Warn if any interval differs from the inferred time step by more than a third."""
    # A declared frequency, such as business hours, is regular by definition.
    if isinstance(dates, pd.DatetimeIndex) and dates.freq:
        return
    axis, elapsed_steps = TimeAxis.from_times(dates, "auto")
    uneven_indices = np.flatnonzero(np.abs(np.diff(elapsed_steps) - 1) > 1 / 3)
    # Trading days count as consecutive across holidays, as they do across weekends.
    is_trading_calendar = (
        isinstance(axis.time_step, pd.offsets.BusinessDay)
        and len(dates) > (1 - _MAX_HOLIDAY_FRACTION) * elapsed_steps[-1]
    )
    if uneven_indices.size and not is_trading_calendar:
        warnings.warn(
            f"The dates of X have {uneven_indices.size} uneven interval(s), the first after "
            f"{dates[uneven_indices[0]]}, but lags count observations rather than time. Resample "
            "X to a regular frequency, or pass the values without dates if they are consecutive.",
            stacklevel=6,
        )
