"""Construction of the covariate matrix from the columns of X other than the time."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from .._utils.arrays import Array
from .categories import CategoricalEncoder
from .columns import TimeArray, describe_first_cell, read_numbers
from .date_units import SECOND, subtract_dates
from .row_labels import YEAR_RANGE
from .time_scales import convert_to_naive

MAX_COVARIATES, MAX_MATRIX_SIZE = 1000, 10**8
"""The matrix is dense: fit time is quadratic in its width, and each copy takes up to 0.8 GB."""

MIN_TIME_COPY_VALUES = 10
"""A monotone covariate with fewer distinct values is a staged intervention, not a rounded time."""

DECIMAL_YEAR_TOLERANCE = 0.02
"""An upper bound, in years, on the difference between conventions for a decimal year."""


def check_covariate_size(n_rows: int, n_covariates: int) -> None:
    """Raise ValueError if a dense covariate matrix of this shape exceeds the limits."""
    if n_covariates > MAX_COVARIATES or n_rows * n_covariates > MAX_MATRIX_SIZE:
        raise ValueError(
            f"X has {n_covariates:,} covariates, including dummy variables, and {n_rows:,} rows. "
            f"The limits are {MAX_COVARIATES:,} covariates and {MAX_MATRIX_SIZE:,} values. Merge "
            "rare levels, or model a periodic pattern with the seasonal parameter."
        )


@dataclass(frozen=True)
class Covariate:
    """One column of X. A categorical column has a dummy variable for each level but the first."""

    column_index: int
    label: Hashable
    encoder: CategoricalEncoder | None = None
    is_redundant: bool = False
    """Whether the column is replaced by zeros, because the trend already spans it."""

    @classmethod
    def from_column(cls, X: Any, column_index: int, weights: Array) -> Self:
        """Infer whether a column of the 2-D `X` is numeric or categorical.

        The baseline of a text column is the level with the largest total of the row `weights`.
        """
        label = X.columns[column_index] if isinstance(X, pd.DataFrame) else f"x{column_index}"
        covariate = cls(column_index, label)
        column = covariate._get_column(X)
        has_declared_levels = isinstance(column.dtype, pd.CategoricalDtype)
        if not has_declared_levels:
            if column.dtype.kind in "biufc":
                return covariate
            with suppress(ValueError):
                read_numbers(column, covariate._description)
                return covariate
        encoder = CategoricalEncoder.from_column(column, covariate._description)
        if encoder is not None and not has_declared_levels:
            totals = np.bincount(encoder.encode_column(column) + 1, weights, minlength=2)[1:]
            # The tolerance keeps a tie under any scaling of the weights.
            encoder = encoder.replace_baseline(int(np.argmax(totals >= totals.max() * (1 - 1e-9))))
        return replace(covariate, encoder=encoder)

    @property
    def names(self) -> list[str]:
        """The names of this covariate's columns in the matrix."""
        if self.encoder is None:
            return [str(self.label)]
        return [f"{self.label}[{level}]" for level in self.encoder.levels[1:]]

    @property
    def _description(self) -> str:
        return f"Covariate {self.label!r}"

    def _get_column(self, X: Any) -> Any:
        return (X.iloc if isinstance(X, pd.DataFrame) else X)[:, self.column_index]

    def fill_block(self, block: Array, X: Any, blank_mask: Array | None) -> None:
        """Write the encoded column into a zeroed `block`. Only blank rows may be missing."""
        column = self._get_column(X)
        if self.encoder is None:
            numbers = read_numbers(column, self._description)
            missing = ~np.isfinite(numbers)
            if not self.is_redundant:
                np.copyto(block[:, 0], numbers, where=~missing)
        else:
            codes = self.encoder.encode_column(column)
            missing, rows = codes < 0, np.flatnonzero(codes > 0)
            block[rows, codes[rows] - 1] = 1
        if blank_mask is not None:
            missing &= ~blank_mask
        if missing.any():
            raise ValueError(
                f"{self._description} contains NaN or infinity "
                f"{describe_first_cell(column, missing)}. Impute it or drop those rows."
            )

    def flag_time_copy(self, X: Any, times: TimeArray, blank_mask: Array | None) -> Self:
        """Mark a rounded copy of the time as redundant, or its rounding errors would fit noise."""
        if self.encoder is not None:
            return self
        numbers = read_numbers(self._get_column(X), self._description)
        if blank_mask is not None:
            numbers, times = numbers[~blank_mask], times[~blank_mask]
        return replace(self, is_redundant=_is_linear_in_time(numbers, times))


def build_covariate_matrix(
    X: Any, covariates: Sequence[Covariate], blank_mask: Array | None
) -> Array:
    """Encode the covariates as a Fortran-ordered matrix of shape (n_rows, n_covariates)."""
    boundaries = [0, *accumulate(len(covariate.names) for covariate in covariates)]
    check_covariate_size(len(X), boundaries[-1])
    matrix = np.zeros((len(X), boundaries[-1]), order="F")
    for covariate, (start, stop) in zip(covariates, pairwise(boundaries), strict=True):
        covariate.fill_block(matrix[:, start:stop], X, blank_mask)
    return matrix


def _is_linear_in_time(numbers: Array, times: TimeArray) -> bool:
    """Return whether `numbers` is an affine function of `times`, up to its rounding error."""
    sample = slice(None, None, numbers.size // 64 + 1)
    differences = np.diff(numbers[sample][times[sample].argsort()])
    if not (differences.any() and ((differences >= 0).all() or (differences <= 0).all())):
        return False
    if isinstance(times, np.ndarray):
        elapsed = (times - times.min()).astype(float)
    else:
        elapsed = subtract_dates(convert_to_naive(times), convert_to_naive(times[:1])[0]) / SECOND
    if not (np.isfinite(numbers).all() and np.ptp(elapsed)):
        return False
    distinct = np.unique(numbers)
    is_year = int(distinct[0]) in YEAR_RANGE and int(distinct[-1]) in YEAR_RANGE
    if distinct.size < (3 if is_year else MIN_TIME_COPY_VALUES):
        return False
    has_ties = distinct.size < np.unique(elapsed).size
    resolution = np.diff(distinct).min() if has_ties else _estimate_resolution(distinct)
    residuals = numbers - np.polynomial.Polynomial.fit(elapsed, numbers, 1)(elapsed)
    # The least-squares slope of a step function is slightly biased, which widens the residuals.
    return bool(np.ptp(residuals) <= 1.5 * resolution + DECIMAL_YEAR_TOLERANCE * is_year)


def _estimate_resolution(numbers: Array) -> float:
    """Return the unit of the last decimal digit, or else the floating-point spacing."""
    for n_decimals in range(9):
        if (np.round(numbers, n_decimals) == numbers).all():
            return 10.0**-n_decimals
    magnitude = np.abs(numbers).max()
    is_float32 = (
        magnitude < np.finfo(np.float32).max and (numbers.astype(np.float32) == numbers).all()
    )
    return float(np.spacing(np.float32(magnitude) if is_float32 else magnitude))
