"""Low-overhead construction of the results DataFrame."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks


@cache
def _get_column_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)


# Measured on a 6-row results table: pandas' constructor takes 3.8 times as long as this
# function, and would add 27% to a Gaussian fit of 100 rows and 5 columns.
def build_dataframe(columns: dict[str, Any]) -> pd.DataFrame:
    """Return the equivalent of ``DataFrame(columns)`` for numeric arrays and lists of strings."""
    column_index, values = _get_column_index(tuple(columns)), list(columns.values())
    indices_by_dtype: dict[Any, list[int]] = {}
    for index, column in enumerate(values):
        indices_by_dtype.setdefault(getattr(column, "dtype", None), []).append(index)
    list_indices, n_rows = indices_by_dtype.pop(None, []), len(values[0])
    list_entries = [entry for index in list_indices for entry in values[index]]
    # Term names need not be strings, and the user may have disabled pandas' string dtype.
    if column_index.dtype == object or {*map(type, list_entries)} != {str}:
        return pd.DataFrame(columns)
    strings = pd.array(list_entries, column_index.dtype)
    blocks = [
        (np.array([values[index] for index in indices]), np.array(indices))
        for indices in indices_by_dtype.values()
    ]
    for k, index in enumerate(list_indices):
        blocks.append((strings[k * n_rows : (k + 1) * n_rows], np.array([index])))
    row_index = pd.RangeIndex.from_range(range(n_rows))
    return create_dataframe_from_blocks(blocks, row_index, column_index.view())
