"""Parsing of the `strata` argument, which contains labels or names columns of X."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_consistent_length

from ...._data.columns import convert_to_pandas
from ...._data.table import find_column_index
from ...regression.variables import FrameOrArray, check_finite_values, get_column, get_column_labels


def find_strata_features(table: FrameOrArray, strata: Any) -> tuple[int, ...]:
    """Return the indices of the columns of X that `strata` names or duplicates, if any."""
    labels, strata = get_column_labels(table), convert_to_pandas(strata)
    if isinstance(strata, pd.Series | pd.DataFrame):
        frame = pd.DataFrame(strata)
        features = [labels.index(name) for name in frame if name in labels]
        is_equal = (frame[labels[j]].equals(get_column(table, j)) for j in features)
        return tuple(features) if len(features) == frame.shape[1] and all(is_equal) else ()
    if np.ndim(strata) == 0:
        return (find_column_index(strata, labels, "strata"),)
    if len(strata) != table.shape[0] and isinstance(strata[0], str):
        return tuple(find_column_index(name, labels, "strata") for name in strata)
    return ()


def read_strata(table: FrameOrArray, strata: Any, features: tuple[int, ...]) -> pd.DataFrame:
    """Return the columns `features` of `table`, or `strata` as a frame if `features` is empty."""
    if features:
        return pd.concat([get_column(table, feature) for feature in features], axis=1)
    check_consistent_length(table, frame := pd.DataFrame(convert_to_pandas(strata)))
    return frame


def make_stratum_labels(frame: pd.DataFrame) -> pd.Index:
    """Return one label for each row. With several columns, each combination is a stratum."""
    check_finite_values(np.where(frame.isna().any(axis=1), np.nan, 0.0), frame, "strata")
    if frame.shape[1] > 1:
        return pd.MultiIndex.from_frame(frame)
    return pd.Index(frame.iloc[:, 0].to_numpy())
