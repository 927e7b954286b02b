"""Validation and filtering of the per-sample arguments: y, sample_weight and offset."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_consistent_length, column_or_1d

from ..._data.columns import convert_to_pandas, read_numbers
from ..._utils.arrays import Array
from ..family import DataArguments
from .variables import check_finite_values, find_incomplete_rows


def squeeze_frame(values: Any) -> Any:
    """Convert a data frame with a single column to a Series."""
    values = None if values is None else convert_to_pandas(values)
    has_one_column = isinstance(values, pd.DataFrame) and values.shape[1] == 1
    return values.iloc[:, 0] if has_one_column else values


def read_finite_array(values: Any, name: str, allow_nan: bool = False) -> Array:
    """Convert the argument `name` to floats. Reject infinity, and NaN unless `allow_nan`."""
    array = read_numbers(values, name)
    if not np.isfinite(array).all():
        checked_values = np.where(np.isnan(array), 0.0, array) if allow_nan else array
        check_finite_values(np.atleast_1d(checked_values), values, name)
    return array


def read_target(y: Any) -> Array:
    """Convert `y` to finite floats, shape (n_samples,)."""
    values = read_finite_array(squeeze_frame(y), "y")
    return values if values.ndim == 1 else column_or_1d(values, warn=True)


def read_offset(offset: Any, n_rows: int, allow_nan: bool = False) -> Array:
    """Convert `offset` to a new array of finite floats, shape (n_rows,). A scalar is broadcast."""
    if offset is None:
        return np.zeros(n_rows)
    values = read_finite_array(squeeze_frame(offset), "offset", allow_nan)
    if values.shape not in ((), (n_rows,)):
        raise ValueError(
            f"offset must have shape {(n_rows,)}; got {values.shape}. Pass a scalar, or one value "
            "for each row of X."
        )
    return np.full(n_rows, values)


def find_complete_rows(arguments: DataArguments, features: list[int]) -> Array:
    """Return a mask of the rows with no missing value in `features` or in the other arguments."""
    is_complete = ~find_incomplete_rows(arguments.X, features)
    for values in map(_make_indexable, arguments._replace(X=None)):
        if values is not None and values.ndim:
            check_consistent_length(is_complete, values)
            is_complete &= pd.DataFrame(values).notna().to_numpy().all(axis=1)
    if not is_complete.any():
        raise ValueError(
            f"missing='drop' removes all {len(is_complete)} rows, because each has a missing "
            "value. Impute the values, or exclude the incomplete columns from terms."
        )
    return is_complete


def filter_rows(arguments: DataArguments, mask: Array) -> DataArguments:
    """Apply a row `mask` to every argument that is neither None nor a scalar."""
    return DataArguments(
        *(
            values if values is None or not values.ndim else values[mask]
            for values in map(_make_indexable, arguments)
        )
    )


def _make_indexable(values: Any) -> Any:
    """Convert `values` to a container that accepts a boolean row mask."""
    values = convert_to_pandas(values)
    if values is None or isinstance(values, pd.Series | pd.DataFrame | sparse.sparray):
        return values
    if isinstance(values, list | tuple) and any(isinstance(value, str) for value in values):
        return np.array(values, object)  # The default dtype would convert NaN to the string "nan".
    return np.asarray(values) if isinstance(values, np.matrix) else np.asanyarray(values)
