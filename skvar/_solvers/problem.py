"""The inputs (`Model`, `Panel`) and the output (`Solution`) of the solvers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .._losses import Loss
from .._utils.arrays import Array, Segments
from .penalties import Penalty

KKT_TOLERANCE = 1e-7
"""The largest relative violation of the KKT conditions at which a solution is certified."""
MIN_RELATIVE_GRADIENT_SCALE = 1e-3
"""The floor of the scale of gradient errors, as a fraction of the mean safeguarded curvature.

Where the fitted mean tends to zero, the terms of the gradient vanish and provide no scale.
"""

SHAPE_CONSTRAINTS = {
    "increasing": (1, 1),
    "decreasing": (1, -1),
    "convex": (2, 1),
    "concave": (2, -1),
}
"""Maps each shape constraint to the order and the sign of the differences that it constrains."""


class Model(NamedTuple):
    """The objective Σ weight·loss(θ + covariates·β + offset, target) + λP(θ), and its solver."""

    loss: Loss
    penalty: Penalty
    shape: str | None = None
    solver: str = "auto"
    polish: bool = True
    """Whether Newton's method continues below the KKT tolerance. Tuning λ does not need that."""
    tolerance: float = KKT_TOLERANCE
    """A larger value lets Newton's method stop at this gradient error, without a certificate."""

    @property
    def order(self) -> int:
        """The order of the penalized differences."""
        return self.penalty.order

    def limit_order(self, n_times: int) -> Self:
        """Limit the order to `n_times`, which selects the interpolant of the lowest degree."""
        if self.order <= n_times:
            return self
        return self._replace(penalty=replace(self.penalty, order=n_times))


@dataclass(frozen=True)
class Panel:
    """The n observations of one or more series, concatenated, each series sorted by time."""

    times: Array
    """The observation times in units of the time step, shape (n,)."""
    weights: Array
    """The positive observation weights, shape (n,)."""
    targets: Array
    """The standardized responses, shape (n,)."""
    series: Segments
    """The partition of the observations into series."""
    covariates: Array
    """The covariate matrix, shape (n, p). p is 0 unless the panel has a single series."""
    offsets: Array | None = None
    """A known additive term of the linear predictor, shape (n,)."""
    has_ties: bool = False
    """Whether times may repeat. Only a panel with a single series may have ties."""
    lower_bounds: Array | None = None
    """The minimum of θ + mean(covariates)·β on the scale of `targets`, shape (n_series,).

    It is −inf for a series without a bound. The mean is weighted, and the offsets do not count.
    """

    @classmethod
    def from_series(
        cls,
        times: Array,
        weights: Array,
        targets: Array,
        covariates: Array | None = None,
        has_ties: bool = False,
    ) -> Self:
        """Build a panel that contains one series."""
        covariates = np.empty((times.size, 0)) if covariates is None else covariates
        series = Segments(np.array([0, times.size]))
        return cls(times, weights, targets, series, covariates, None, has_ties)

    def __len__(self) -> int:
        return len(self.series)

    def take_observations(
        self, observations: Array | slice, series: Segments | None = None
    ) -> Self:
        """Return the panel of the selected observations, which `series` partitions.

        If `series` is None and the panel has several series, `observations` must be a mask.
        """
        times, lower_bounds = self.times[observations], self.lower_bounds
        if lower_bounds is not None and series is not None:
            lower_bounds = lower_bounds[self._find_source_series(observations, series)]
        if series is None and len(self) > 1:
            series = Segments.from_sizes(self.series.sum(np.asarray(observations, np.int64)))
        return type(self)(
            times,
            self.weights[observations],
            self.targets[observations],
            Segments(np.array([0, times.size])) if series is None else series,
            self.covariates[observations],
            None if self.offsets is None else self.offsets[observations],
            self.has_ties,
            lower_bounds,
        )

    def _find_source_series(self, observations: Array | slice, series: Segments) -> Array:
        """Return the index in this panel of each series of the selected observations."""
        if isinstance(observations, slice):
            indices = np.arange(*observations.indices(self.times.size))
        else:
            indices = np.flatnonzero(observations) if observations.dtype == bool else observations
        first_indices = np.append(indices, 0)[series.starts[:-1]]  # A series may be empty.
        return self.series.starts.searchsorted(first_indices, side="right") - 1

    def select_series(self, series_indices: Array) -> Self:
        """Return the panel of the series at `series_indices`, which must be increasing."""
        if len(series_indices) == len(self):
            return self
        return self.take_observations(*self.series.select_series(series_indices))

    def get_series(self, series_index: int) -> Self:
        """Return a view of one series as a panel."""
        if len(self) == 1:
            return self
        partition = Segments.from_sizes(self.series.sizes[[series_index]])
        return self.take_observations(self.series[series_index], partition)

    def replace_targets(self, targets: Array) -> Self:
        """Return a panel with the same observations and different `targets`."""
        other_fields = self.series, self.covariates, self.offsets, self.has_ties, self.lower_bounds
        return type(self)(self.times, self.weights, targets, *other_fields)

    def replace_bounds(self, lower_bounds: Array | None) -> Self:
        """Return a panel with the same observations and different `lower_bounds`."""
        if lower_bounds is self.lower_bounds:
            return self
        other_fields = self.series, self.covariates, self.offsets, self.has_ties
        return type(self)(self.times, self.weights, self.targets, *other_fields, lower_bounds)

    def add_offsets(self, offsets: Array) -> Self:
        """Return a panel with `offsets` added to the existing ones."""
        return replace(self, offsets=self.apply_offsets(offsets))

    def apply_offsets(self, fit: Array) -> Array:
        """Return `fit` plus the offsets, or `fit` itself if there are none."""
        return fit if self.offsets is None else fit + self.offsets

    @cached_property
    def _tie_group_starts(self) -> Array:
        return np.flatnonzero(np.diff(self.times, prepend=-np.inf))

    @cached_property
    def _unique_times(self) -> Array:
        return self.times[self._tie_group_starts]

    @property
    def grid(self) -> Array:
        """The distinct times of each series, concatenated, shape (n_grid,)."""
        return self._unique_times if self.has_ties else self.times

    @property
    def grid_series(self) -> Segments:
        """The partition of the grid into series."""
        return Segments(np.array([0, self.grid.size])) if self.has_ties else self.series

    @cached_property
    def grid_indices(self) -> Array:
        """The grid index of each observation, shape (n,)."""
        return self.grid.searchsorted(self.times) if self.has_ties else np.arange(self.times.size)

    def expand_to_observations(self, grid_values: Array) -> Array:
        """Expand values on the grid, shape (..., n_grid), to the observations, shape (..., n)."""
        return grid_values[..., self.grid_indices] if self.has_ties else grid_values

    def pool_ties(self, values: Array, weights: Array) -> tuple[Array, Array]:
        """Return the weighted mean of `values` and the total weight at each distinct time."""
        if not self.has_ties:
            return values, weights
        total_weights = np.add.reduceat(weights, self._tie_group_starts)
        weighted_sums = np.add.reduceat(values * weights, self._tie_group_starts, axis=-1)
        return weighted_sums / total_weights, total_weights


@dataclass
class Solution:
    """The minimizer for each series of a panel. The solvers write it in place."""

    states: Array
    """θ and, for ridge, its derivatives below the penalty order, shape (n_states, n_grid)."""
    differences: Array
    """For the lasso, the penalized differences, shape (n_grid,). They are nonzero at knots only."""
    coef: Array
    """The covariate coefficients β, shape (p,)."""
    penalty: Array
    """The penalty term λP(θ), shape (n_series,)."""
    violation: Array
    """The relative violation of the KKT conditions, shape (n_series,)."""
    n_iter: Array
    """The iteration count, shape (n_series,)."""
    solver: str = "compiled"
    edf: Array | None = None
    """The degrees of freedom of θ, shape (n_series,), if only the solver can determine them."""

    @classmethod
    def from_penalty(cls, penalty: Penalty, grid_series: Segments) -> Self:
        """Allocate an uninitialized solution."""
        states, differences = penalty.allocate_solution(int(grid_series.starts[-1]))
        n_series = len(grid_series)
        diagnostics = np.empty(n_series), np.empty(n_series), np.zeros(n_series, np.int64)
        return cls(states, differences, np.empty(0), *diagnostics)

    @property
    def levels(self) -> Array:
        """A view of θ, shape (n_grid,)."""
        return self.states[0]

    @property
    def max_violation(self) -> float:
        """The maximum KKT violation over the series."""
        return float(self.violation.max()) if self.violation.size > 1 else self.violation.item()

    def copy(self) -> Self:
        """Return a copy that shares no array with this solution."""
        arrays = {
            name: value.copy()
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)  # type: ignore[arg-type]

    def copy_series(self, index: int, grid_series: Segments) -> Self:
        """Return a copy of series `index` as a one-series solution, without its edf."""
        rows = grid_series[index]
        curves = self.states[:, rows].copy(), self.differences[rows].copy()
        diagnostics = self.penalty[[index]], self.violation[[index]], self.n_iter[[index]]
        return type(self)(*curves, self.coef, *diagnostics, self.solver)

    def set_series(self, index: int, grid_series: Segments, source: Solution) -> None:
        """Overwrite series `index` with `source`, a one-series solution of equal or lower order."""
        grid_slice = grid_series[index]
        self.states[:, grid_slice] = 0.0
        self.states[: len(source.states), grid_slice] = source.states
        self.differences[grid_slice] = source.differences
        self.penalty[index], self.violation[index] = source.penalty[0], source.violation[0]
        self.n_iter[index], self.coef = source.n_iter[0], source.coef
        if self.solver != "interior_point":  # The fallback is reported if any series needed it.
            self.solver = source.solver
        if source.edf is not None:
            self.edf = np.full(len(grid_series), np.nan) if self.edf is None else self.edf
            self.edf[index] = source.edf[0]
