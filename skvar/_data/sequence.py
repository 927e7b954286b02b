"""Parsing of the single series that an AR or ARMA model is fitted to."""

import re
from typing import Any

import numpy as np
import pandas as pd

from .._utils.arrays import Array
from .columns import contains_dates, convert_to_pandas, read_numbers
from .row_labels import is_named_year_index, may_be_row_numbers
from .schema import read_index
from .table import move_dates_to_index

DATE_LIKE_PATTERN = re.compile(r"\b(1[5-9]|20)\d\d\b|\d+[-./]\w+[-./]\d+")
"""Text that is probably intended as a date, so that a failure to parse it is an error."""


def read_dated_series(X: Any) -> tuple[Array, pd.Index | None]:
    """Return the values in time order, including NaN, and their increasing dates or None.

    The dates come from the index, or from the date column of a frame with two columns.
    """
    X = convert_to_pandas(X)
    if isinstance(X, pd.DataFrame) and X.shape[1] == 2:
        X = move_dates_to_index(X)[0]
    values = read_numbers(X, "X")
    if values.ndim == 0 or values.shape[1:] not in {(), (1,)}:
        raise ValueError(
            "For the 'ar' and 'arma' families, X must be one series, of shape (n,) or (n, 1); "
            f"got shape {values.shape}."
        )
    values = values.flatten()
    if not (isinstance(X, pd.Series | pd.DataFrame) and len(X)):
        return values, None
    if is_named_year_index(X.index) and X.index.is_unique:
        return values[X.index.argsort()], None
    if not _is_date_index(X.index):
        _check_index_is_increasing(X.index)
        return values, None
    dates = pd.Index(read_index(X.index, "The series' index", np.isnan(values)).times)
    values = values[dates.notna()]
    dates, order = dates.dropna().sort_values(return_indexer=True)
    if dates.has_duplicates:
        raise ValueError(
            f"X has repeated dates, such as {dates[dates.duplicated()][0]}. Pass one value per "
            "date."
        )
    return values[order], dates


def _is_date_index(index: pd.Index) -> bool:
    first_label = index[0]
    return contains_dates(index) or bool(
        isinstance(first_label, str) and DATE_LIKE_PATTERN.search(first_label)
    )


def _check_index_is_increasing(index: pd.Index) -> None:
    """Raise ValueError if a numeric index, which is otherwise ignored, contradicts row order."""
    if index.dtype.kind in "iuf" and not (
        index.dropna().is_monotonic_increasing or may_be_row_numbers(index)
    ):
        raise ValueError(
            "The index of X is not increasing. If it is the time, use sort_index(); if the rows "
            "are already in time order, use reset_index(drop=True)."
        )
