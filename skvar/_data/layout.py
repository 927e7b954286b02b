"""The layout of X in ``fit``, which determines how later input is parsed and results labeled."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array, validate_data

from .._solvers.problem import SHAPE_CONSTRAINTS
from .._utils.arrays import Array
from .columns import TimeArray, contains_dates, read_numbers, read_times
from .observations import Observations
from .row_labels import check_index_direction, check_index_order, check_values_are_not_times
from .schema import InputSchema
from .table import (
    InputTable,
    RowLabels,
    convert_to_array_or_pandas,
    read_values,
    read_weights,
    record_columns,
)


class QueryPoints(NamedTuple):
    """The points at which a fitted model is evaluated."""

    times: Array
    """The times in steps, shape (n_points,)."""
    covariates: Array
    """The covariate matrix, shape (n_points, n_covariates)."""
    labels: Any
    """The labels that the layout attaches to the result."""


class InputLayout(Protocol):
    """The conversion between an estimator's input and output containers and internal arrays."""

    def read_query_points(self, estimator: Any, X: Any, data: Observations) -> QueryPoints:
        """Parse the query points in `X`, or return those of the training rows if `X` is None."""

    def label_values(self, values: Array, labels: Any = None) -> Any:
        """Convert `values` of shape (n_series, n_points) to the output container."""

    def label_series_results(self, values: Any) -> Any:
        """Convert a sequence with one entry per series to the output container."""


class ParsedInput(NamedTuple):
    """The parsed arguments of ``fit``."""

    layout: Any
    data: Observations
    """The observations, which the estimator standardizes before fitting."""
    times: TimeArray
    """The time or frequency of each row in input units, shape (n_rows,)."""


def read_rows(rows: Any, time_step: Any) -> ParsedInput:
    """Parse one series per row, without standardizing. A frame's column labels are the times."""
    values = np.require(read_numbers(rows, "rows"), requirements=["C", "W"])
    if isinstance(rows, pd.DataFrame):
        table = InputTable.from_times(read_times(rows.columns, "The time index"))
    else:
        table = InputTable.from_length(values.shape[1])
    data = Observations.from_table(table, values, np.ones(values.shape[1]), time_step)
    return ParsedInput(None, data, table.times)


@dataclass(frozen=True)
class TimeLayout:
    """The layout of one time series, given as (X, y) with a time column or as a series alone."""

    schema: InputSchema
    has_time_index: bool
    """Whether ``fit`` received only a pandas Series, whose index is the time."""
    labels: RowLabels
    name: Any
    """The name of the target, which output Series inherit."""
    dates: TimeArray | None
    """The date of each training row, or None for numeric times."""
    values: Array
    """A copy of the target, with NaN for missing values, shape (n_rows,)."""
    is_positional: bool = False
    """Whether the input has no times, so that they are the positions of the rows."""

    @classmethod
    def from_training_data(
        cls, estimator: Any, X: Any, y: Any, sample_weight: Any
    ) -> tuple[Self, InputTable]:
        """Parse the training input, and record the columns of `X` on `estimator`."""
        target, X = X if y is None else y, convert_to_array_or_pandas(X)
        constrained_order = SHAPE_CONSTRAINTS[estimator.shape][0] if estimator.shape else None
        if y is None:
            X = _convert_to_series(estimator, X)
            values = read_values(X, len(X)).copy()
            schema, table = _read_series_times(InputSchema(), X, values)
            if table.index is not None:
                if constrained_order == 1:
                    check_index_direction(table.index)
                check_index_order(table.index, values)
        else:
            _check_two_dimensional(X)
            values = read_values(y, len(X)).copy()
            has_free_slope = estimator.order > 1 and constrained_order != 1
            is_missing = np.isnan(values)
            weights = read_weights(sample_weight, values.size, values) * ~is_missing
            schema, table = InputSchema.from_training_data(
                X, estimator.time_column, is_missing, weights, has_free_slope
            )
            if table.index is None and isinstance(y, pd.Series):
                table = replace(table, index=y.index)
        if table.index is not None:  # The name of an index can be changed in place.
            table = replace(table, index=table.index.view())
        record_columns(estimator, X)
        name = getattr(X if y is None and isinstance(X, pd.Series) else target, "name", None)
        dates = None if isinstance(table.times, np.ndarray) else table.times.copy(deep=True)
        has_time_index = y is None and table.index is not None
        return cls(
            schema, has_time_index, table.labels, name, dates, values, table.is_positional
        ), table

    def parse_observations(self, table: InputTable, weights: Array, time_step: Any) -> ParsedInput:
        """Collect the unstandardized observations. `table` holds the training rows."""
        data = Observations.from_table(table, self.values[None], weights, time_step)
        if self.dates is None and not table.is_positional:  # The times may be a view of X.
            return ParsedInput(self, data, table.times.copy())
        return ParsedInput(self, data, table.times if self.dates is None else self.dates)

    def read_scoring_data(
        self, estimator: Any, X: Any, y: Any, data: Observations
    ) -> tuple[QueryPoints, Array]:
        """Parse the arguments of ``score`` into query points and target values."""
        if isinstance(X, InputTable):
            return build_query_points(X, data), read_values(y, len(X))
        X = convert_to_array_or_pandas(X)
        if y is not None:
            _check_two_dimensional(X)
            values = read_values(y, len(X))
            table = self._read_matrix(estimator, X, np.isnan(values))
            return build_query_points(table, data), values
        X = _convert_to_series(estimator, X)
        if not isinstance(X, pd.Series):
            raise ValueError(
                f"X is a 1-D {type(X).__name__} without times, and a cross-validation split does "
                "not preserve positions. Pass a pandas Series, or pass the times and values as "
                "X=np.arange(len(y)).reshape(-1, 1) and y."
            )
        values = read_values(X, len(X))
        return build_query_points(_read_series_times(self.schema, X, values)[1], data), values

    def read_query_points(self, estimator: Any, X: Any, data: Observations) -> QueryPoints:
        """Parse the query points in `X`, or return those of the training rows if `X` is None."""
        if X is None:
            return QueryPoints(data.row_times, data.row_covariates, self.labels)
        return build_query_points(self.read_table(estimator, X), data)

    def read_table(self, estimator: Any, X: Any) -> InputTable:
        """Parse `X`, which has the same layout as in ``fit`` or contains only times."""
        if isinstance(X, InputTable):  # GroupedEstimator parses the rows of all groups at once.
            return X
        X = convert_to_array_or_pandas(X)
        if self.has_time_index and isinstance(X, pd.DataFrame) and list(X.columns) == [self.name]:
            X = X.iloc[:, 0]
        if X.ndim == 1 and (isinstance(X, pd.Index) or contains_dates(X)):
            return self.schema.read_time_column(X, "X", np.asarray(pd.isna(X)))[1]
        if isinstance(X, pd.Series) and self.has_time_index:
            values = read_values(X, len(X))
            check_values_are_not_times(X.index, values, self.index, self.values)
            return _read_series_times(self.schema, X, values)[1]
        _check_two_dimensional(X)
        return self._read_matrix(estimator, X)

    @property
    def index(self) -> pd.Index | None:
        """The pandas index of the training rows, or None if the input had none."""
        return self.labels.index

    def check_time_direction(self) -> None:
        """Raise ValueError if the direction of time, which forecasts require, is ambiguous."""
        if self.has_time_index:
            check_index_direction(self.index)

    def get_row_times(self, times: TimeArray) -> TimeArray:
        """Return a copy of the training rows' `times`. Positions become integers."""
        if self.dates is not None:
            return self.dates
        return self.labels.unindexed.wrap_values(
            times.astype(int if self.is_positional else times.dtype), None
        )

    def label_values(self, values: Array, labels: RowLabels | None = None) -> Any:
        """Label `values` of shape (1, n_points). Without `labels`, return an ndarray."""
        return (labels or self.labels.unindexed).wrap_values(values[0], self.name)

    def label_series_results(self, values: Any) -> Any:
        """Return the entry of the only series."""
        return values[0]

    def _read_matrix(self, estimator: Any, X: Any, may_be_blank: Array | None = None) -> InputTable:
        # A model that was fitted on a series alone has no column names to validate.
        has_names = hasattr(estimator, "feature_names_in_")
        if estimator.n_features_in_ > 1 or X.shape[1] != 1 or has_names:
            validate_data(estimator, X, reset=False, skip_check_array=True)
        return self.schema.read_table(X, may_be_blank)


def build_query_points(table: InputTable, data: Observations) -> QueryPoints:
    """Convert the rows of `table` to points on the time axis of `data`."""
    n_expected, n_received = data.row_covariates.shape[1], table.covariates.shape[1]
    if n_received != n_expected:
        raise ValueError(
            f"The model was fitted with {n_expected} covariates, but X has {n_received}. Pass X "
            "with the same columns as in fit."
        )
    return QueryPoints(table.compute_steps(data.axis), table.covariates, table.labels)


def _convert_to_series(estimator: Any, X: Any) -> Any:
    """Return `X` as a 1-D series, or raise ValueError if it is a table that requires y."""
    if isinstance(X, pd.DataFrame) and X.shape[1] == 1 and not contains_dates(X.iloc[:, 0]):
        return X.iloc[:, 0]
    if X.ndim != 1:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None. Pass "
            "times and values as (X, y), or a series alone as a 1-D array or pandas Series. For a "
            "series in each column, use SeriesTransformer with axis=0."
        )
    return X


def _read_series_times(
    schema: InputSchema, series: Any, values: Array
) -> tuple[InputSchema, InputTable]:
    """Use the index of a pandas Series as the times, and the positions of any other array."""
    if isinstance(series, pd.Series):
        return schema.read_time_column(series.index, "The series' index", np.isnan(values))
    return schema, InputTable.from_length(len(series))


def _check_two_dimensional(X: Any) -> None:
    if X.ndim < 2:
        raise ValueError(
            f"X must be 2-D, with a time in each row; got {X.ndim}-D input. Reshape your data "
            "with np.reshape(times, (-1, 1)), or pass pandas.Index(times) to predict. Pass "
            "options such as level and lams by keyword."
        )
    if X.ndim > 2 or 0 in X.shape:
        check_array(X, dtype=None, ensure_all_finite=False)  # This raises scikit-learn's error.
