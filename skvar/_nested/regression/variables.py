"""Validation of the columns of X, each of which is numeric or a categorical factor."""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from ..._data.categories import CategoricalEncoder
from ..._data.columns import collect_frame, convert_to_pandas, describe_first_cell, read_numbers
from ..._utils.arrays import Array
from ..._utils.compilation import EPSILON

type FrameOrArray = Any
"""A pandas DataFrame, or a 2-D float array in dense or CSC format."""


def wrap_eager_frame(X: Any) -> nw.DataFrame | None:
    """Wrap an eager data frame from any library in narwhals. Return None for other input."""
    frame = None if isinstance(X, np.ndarray) else nw.from_native(X, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def has_only_numeric_columns(frame: nw.DataFrame) -> bool:
    """Test whether every column has an integer or floating-point dtype."""
    return all(dtype.is_integer() or dtype.is_float() for dtype in frame.schema.dtypes())


def read_table(X: Any) -> FrameOrArray:
    """Convert `X` to a `FrameOrArray`. A 2-D float64 array is returned without copying."""
    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size:
        return X
    if isinstance(frame := convert_to_pandas(X), pd.DataFrame):
        if 0 in frame.shape:
            raise ValueError(
                f"X is empty: its shape is {frame.shape}. Pass at least one row and one column."
            )
        return frame
    if isinstance(X, np.ndarray) and (np.ma.isMaskedArray(X) or X.dtype.kind in "OU"):
        X = read_numbers(X, "X")
    X = check_array(
        X, "csc", dtype=[np.float64, np.float32], ensure_all_finite=False, input_name="X"
    )
    return sparse.csc_array(X) if sparse.issparse(X) else X


def get_column_labels(table: FrameOrArray) -> list[Hashable]:
    """Return the column labels of a data frame, or "x0", "x1", ... for an array."""
    if isinstance(table, pd.DataFrame):
        return table.columns.tolist()
    return [f"x{j}" for j in range(table.shape[1])]


def get_column(table: FrameOrArray, feature: int) -> pd.Series:
    """Return the column at index `feature` as a dense Series."""
    if sparse.issparse(table):
        return pd.Series(table[:, [feature]].toarray()[:, 0])
    return pd.Series(table[:, feature]) if isinstance(table, np.ndarray) else table.iloc[:, feature]


def find_incomplete_rows(table: FrameOrArray, features: Sequence[int]) -> Array:
    """Return a mask of the rows that have a missing value in `features`, shape (n_samples,)."""
    if sparse.issparse(table):
        return np.isnan(abs(table[:, features]).sum(axis=1))
    if isinstance(table, np.ndarray):
        return np.asarray(pd.isna(table)[:, features].any(axis=1))
    return table.iloc[:, features].isna().to_numpy().any(axis=1)


def check_finite_values(values: Array, original: Any, name: str, location: str = "") -> None:
    """Raise ValueError at the first NaN or infinity in `values`.

    The message names the argument `name`, the optional `location` within it, and the row, for
    which it uses the index of `original` if that is a pandas object.
    """
    if (is_invalid := ~np.isfinite(values)).any():
        position = f"{location and ' in '}{location}, {describe_first_cell(original, is_invalid)}"
        if np.isinf(values[is_invalid][0]):
            raise ValueError(
                f"Input {name} contains infinity{position}. Replace the value or remove the row."
            )
        raise ValueError(
            f"Input {name} contains NaN{position}. All models must be fitted to the same rows: "
            "impute the values, or pass missing='drop'."
        )


@dataclass
class FeatureSchema:
    """The labels, precision and factor levels of the columns of X, as seen in `fit`."""

    labels: list[Hashable]
    #: The relative rounding error of each column's dtype, shape (n_features,).
    precision: Array
    #: The categorical columns, by column index.
    factors: dict[int, CategoricalEncoder] = field(default_factory=dict)

    @classmethod
    def from_table(
        cls,
        table: FrameOrArray,
        labels: list[Hashable],
        features: Sequence[int],
        categorical_features: Collection[int] = (),
    ) -> Self:
        """Infer the types of `features`. The `categorical_features` are factors even if numeric."""
        if isinstance(table, pd.DataFrame):
            dtypes = table.dtypes.tolist()
            is_single = [dtype.kind == "f" and dtype.itemsize < 8 for dtype in dtypes]
            schema = cls(labels, np.where(is_single, float(np.finfo(np.float32).eps), EPSILON))
            candidates: Collection[int] = [
                j for j in features if j in categorical_features or dtypes[j].kind not in "biuf"
            ]
        else:
            schema = cls(labels, np.full(table.shape[1], float(np.finfo(table.dtype).eps)))
            candidates = categorical_features
        for feature in candidates:
            column, name = get_column(table, feature), f"Column {labels[feature]!r}"
            if column.dtype.kind in "mM":
                raise ValueError(
                    f"{name} holds dates or durations (dtype {column.dtype}). Convert it to "
                    "numbers or categories, or remove it from X."
                )
            if feature in categorical_features:
                column = column.astype("category")
            if factor := CategoricalEncoder.from_column(column, name):
                schema.factors[feature] = factor
        return schema

    def set_reference_level(self, table: FrameOrArray, feature: int, boundary_signs: Array) -> None:
        """Make the first level that has a finite effect the reference level of a factor.

        Against a reference level with an infinite effect, every contrast would be infinite.
        `boundary_signs` is the result of `RegressionFamily.get_boundary_signs`.
        """
        codes = self.encode_factor(table, feature)
        has_finite_effect = np.abs(np.bincount(codes, boundary_signs)) < np.bincount(codes)
        reference = int(np.argmax(has_finite_effect))
        self.factors[feature] = self.factors[feature].replace_baseline(reference)

    def read_new_rows(self, X: Any) -> FrameOrArray:
        """Convert new rows to a table. An array may contain strings if there are factors."""
        X = collect_frame(X)
        if self.factors and wrap_eager_frame(X) is None and np.ndim(X) == 2:
            X = X.toarray() if sparse.issparse(X) else X
            return np.asarray(X, None if isinstance(X, np.ndarray) else object)
        return read_table(X)

    def read_numeric(self, table: FrameOrArray, features: list[int]) -> Array:
        """Return `features` as finite floats, shape (n_samples, len(features)).

        The result is sparse if `table` is sparse.
        """
        is_frame = isinstance(table, pd.DataFrame)
        uses_all = features == list(range(table.shape[1]))
        if not is_frame and table.dtype.kind == "f":
            values = table if uses_all else table[:, features]
        elif uses_all and is_frame and all(dtype.kind in "biuf" for dtype in table.dtypes):
            values = table.to_numpy(float, na_value=np.nan)
        else:
            values = np.empty((len(table), len(features)), order="F")
            for column, feature in zip(values.T, features, strict=True):
                name = f"Column {self.labels[feature]!r}"
                column[:] = read_numbers(get_column(table, feature), name)
        if values.size and not (math.isfinite(values.min()) and math.isfinite(values.max())):
            for index, feature in enumerate(features):
                column = get_column(values, index).to_numpy()
                check_finite_values(column, table, "X", f"column {self.labels[feature]!r}")
        return values

    def encode_factor(self, table: FrameOrArray, feature: int) -> Array:
        """Return the level index of each row, shape (n_samples,). A missing value is an error."""
        codes = self.factors[feature].encode_column(get_column(table, feature))
        location = f"column {self.labels[feature]!r}"
        check_finite_values(np.where(codes < 0, np.nan, 0.0), table, "X", location)
        return codes
