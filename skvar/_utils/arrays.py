"""Array type aliases, and segmented operations on series concatenated in one array."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type LeastSquaresData = tuple[Array, Array, Array]
"""The times, weights w and targets z of a least-squares problem."""
type LassoCurve = tuple[Array, Array]
"""The fitted values θ of a lasso problem, and their differences of the penalized order."""
type Workspace = tuple[Array, ...]
"""The preallocated scratch arrays of a least-squares solver."""


@dataclass(frozen=True)
class Segments:
    """A partition of a flat array of length n into contiguous, nonempty series."""

    starts: Array
    """The start index of each series followed by n, shape (n_series + 1,), as in CSR `indptr`."""

    @classmethod
    def from_sizes(cls, sizes: Any) -> Self:
        """Build the partition whose series have the lengths `sizes`."""
        starts = np.zeros(len(sizes) + 1, np.int64)
        np.add.accumulate(sizes, out=starts[1:])
        return cls(starts)

    def __len__(self) -> int:
        return self.starts.size - 1

    def __getitem__(self, series_index: int) -> slice:
        start, stop = self.starts[series_index : series_index + 2].tolist()
        return slice(start, stop)

    @cached_property
    def sizes(self) -> Array:
        """The length of each series, shape (n_series,)."""
        return self.starts[1:] - self.starts[:-1]

    @cached_property
    def size_range(self) -> tuple[int, int]:
        """The minimum and the maximum length of a series."""
        if len(self) == 1:
            return self.starts.item(1), self.starts.item(1)
        return int(self.sizes.min()), int(self.sizes.max())

    @cached_property
    def _first_indices(self) -> Array:
        return self.starts[:-1]

    def reduce(self, ufunc: np.ufunc, values: Array) -> Array:
        """Reduce each series with `ufunc`, from shape (..., n) to (..., n_series)."""
        return ufunc.reduceat(values, self._first_indices, -1)

    def sum(self, values: Array) -> Array:
        """Return the sum of each series, shape (..., n_series)."""
        return self.reduce(np.add, values)

    def mean(self, values: Array) -> Array:
        """Return the mean of each series, shape (..., n_series)."""
        return self.sum(values) / self.sizes

    def cumsum(self, values: Array) -> Array:
        """Return the cumulative sum within each series, shape (n,)."""
        return self.flatten_matrix(np.cumsum(self.pad_to_matrix(values, 0.0), axis=1))

    def quantile(self, values: Array, level: float) -> Array:
        """Return each series' quantile, as `np.nanquantile(method="lower")` defines it."""
        sorted_rows = np.sort(self.pad_to_matrix(values, np.nan), axis=1)
        valid_counts = np.count_nonzero(~np.isnan(sorted_rows), axis=1)
        return sorted_rows[np.arange(len(self)), (level * (valid_counts - 1)).astype(int)]

    def broadcast(self, per_series: Array) -> Array:
        """Repeat one value per series to shape (n,). A single series keeps shape (1,)."""
        return per_series if len(self) == 1 else per_series.repeat(self.sizes)

    def compute_differences(self, values: Array, lag: int = 1) -> Array:
        """Return values[i + lag] − values[i], with NaN where i + lag is outside the series."""
        rows = self.pad_to_matrix(values, np.nan)
        result = np.full(rows.shape, np.nan)
        np.subtract(rows[:, lag:], rows[:, :-lag], out=result[:, :-lag])
        return self.flatten_matrix(result)

    def compute_abs_differences(self, values: Array) -> Array:
        """Return |values[i + 1] − values[i]|, with 0 at the last index of each series."""
        result = np.abs(np.diff(values, append=0.0))
        result[self.starts[1:] - 1] = 0.0
        return result

    def compute_moving_average(self, values: Array) -> Array:
        """Return the centered moving average within each series, shape (n,).

        The half-width is 2√m for a series of length m, so both the variance of the average and
        the relative width of the window vanish as m grows.
        """
        indices, prefix_sums = np.arange(values.size), np.append(0.0, np.cumsum(values))
        half_widths = self.broadcast((2 * np.sqrt(self.sizes)).astype(int))
        start = np.maximum(indices - half_widths, self.broadcast(self.starts[:-1]))
        stop = np.minimum(indices + half_widths + 1, self.broadcast(self.starts[1:]))
        return (prefix_sums[stop] - prefix_sums[start]) / (stop - start)

    def pad_to_matrix(self, values: Array, fill_value: float) -> Array:
        """Return a matrix with one row per series, padded on the right with `fill_value`.

        The result is a view of `values` if all series have the same length.
        """
        if self._valid_mask is None:
            return values.reshape(len(self), -1)
        rows = np.full(self._valid_mask.shape, fill_value, values.dtype)
        rows[self._valid_mask] = values
        return rows

    def flatten_matrix(self, rows: Array) -> Array:
        """Remove the padding from a matrix with one row per series, giving shape (n,)."""
        return rows.reshape(-1) if self._valid_mask is None else rows[self._valid_mask]

    def select_series(self, series_indices: Array) -> tuple[Array, Self]:
        """Return the flat indices of the given series, and the partition of that selection."""
        selection = self.from_sizes(self.sizes[series_indices])
        offsets = (self.starts[series_indices] - selection.starts[:-1]).repeat(selection.sizes)
        return np.arange(offsets.size) + offsets, selection

    @cached_property
    def _valid_mask(self) -> Array | None:
        """The mask of the entries that are not padding, or None if no series needs padding."""
        min_size, max_size = self.size_range
        return None if min_size == max_size else np.arange(max_size) < self.sizes[:, None]
