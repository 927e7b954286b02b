"""Artists that store any number of points and downsample them to the display resolution.

Lines use M4 aggregation (Jugel et al., 2014): the first, last, minimum and maximum point of each
pixel column. Downsampling is repeated whenever the view changes, so zooming in restores the detail.
This module imports matplotlib, so the rest of the package imports it lazily.
"""

from typing import Any

import numpy as np
from matplotlib.artist import allow_rasterization
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon

from .._utils.arrays import Array

DOWNSAMPLING_THRESHOLD = 5000
"""An artist with at most this many points draws all of them."""
MIN_BINS_PER_INCH = 288
"""The horizontal resolution assumed for vector formats, which have no pixels."""
CELLS_PER_MARKER = 2
"""The number of grid cells per marker diameter. At most one marker is drawn in each cell."""


def _find_bin_starts(ax: Axes, x: Array) -> Array:
    """Return the first index of sorted `x` in each pixel column.

    The points on each side of the view form one additional bin.
    """
    bins_per_pixel = max(1, MIN_BINS_PER_INCH / ax.figure.dpi)
    pixel_edges = np.linspace(ax.bbox.p0, ax.bbox.p1, int(bins_per_pixel * ax.bbox.width) + 2)
    bin_edges = ax.transData.inverted().transform(pixel_edges)[:, 0]
    starts = np.union1d(0, x.searchsorted(bin_edges))
    return starts[starts < x.size]


def _select_m4_indices(ax: Axes, x: Array, y: Array, *reductions: np.ufunc) -> Array:
    """Return the indices of each bin's first and last point, and of its extrema of `y`."""
    if x.size <= DOWNSAMPLING_THRESHOLD:
        return np.arange(x.size)
    starts = _find_bin_starts(ax, x)
    bin_sizes = np.diff(starts, append=x.size)
    indices = [starts, starts + bin_sizes - 1]
    for reduction in reductions:
        extrema = np.flatnonzero(y == reduction.reduceat(y, starts).repeat(bin_sizes))
        indices.append(extrema[extrema.searchsorted(starts)])
    return np.unique(np.concatenate(indices))


class DownsamplingMixin:
    """Mixin for an artist that recomputes its vertices whenever the view has changed."""

    axes: Any
    _cached_view: tuple[Any, ...] = ()

    def _update_vertices(self) -> None:
        raise NotImplementedError

    def update_for_view(self) -> None:
        """Downsample again if the limits, scales or size of the axes have changed."""
        ax = self.axes
        view = (ax.get_xlim(), ax.get_ylim(), ax.get_xscale(), ax.get_yscale(), ax.bbox.bounds)
        if view != self._cached_view:
            self._cached_view = view
            self._update_vertices()

    @allow_rasterization
    def draw(self, renderer: Any) -> None:
        self.update_for_view()
        super().draw(renderer)  # type: ignore[misc]


class DownsampledLine(DownsamplingMixin, Line2D):
    """A line through the finite values of `y`. `x` must be sorted in ascending order."""

    def __init__(self, x: Array, y: Array, **style: Any) -> None:
        super().__init__([], [], **style)
        is_finite = np.isfinite(y)
        self._full_data = (x, y) if is_finite.all() else (x[is_finite], y[is_finite])

    def _select_indices(self) -> Array:
        return _select_m4_indices(self.axes, *self._full_data, np.minimum, np.maximum)

    def _update_vertices(self) -> None:
        indices = self._select_indices()
        self.set_data(*(values[indices] for values in self._full_data))


class DownsampledMarkers(DownsampledLine):
    """Unconnected markers. Those that other markers would occlude are not drawn."""

    def __init__(self, x: Array, y: Array, **style: Any) -> None:
        rasterized = x.size > DOWNSAMPLING_THRESHOLD
        super().__init__(x, y, linestyle="none", rasterized=rasterized, **style)

    def _select_indices(self) -> Array:
        if self._full_data[0].size <= DOWNSAMPLING_THRESHOLD:
            return super()._select_indices()
        bbox = self.axes.bbox
        cell_size = self.get_markersize() / CELLS_PER_MARKER * self.axes.figure.dpi / 72
        pixels = self.get_transform().transform(np.column_stack(self._full_data))
        # The border cells collect the points outside the view.
        grid_shape = (bbox.size / cell_size).astype(int) + 3
        x_cells, y_cells = (
            np.clip((coordinates - origin) / cell_size + 1, 0, n_cells - 1).astype(int)
            for coordinates, origin, n_cells in zip(pixels.T, bbox.p0, grid_shape, strict=True)
        )
        index_grid = np.full(grid_shape, -1)
        index_grid[x_cells, y_cells] = np.arange(x_cells.size)
        return np.union1d(index_grid[index_grid >= 0], super()._select_indices())


class DownsampledBand(DownsamplingMixin, Polygon):
    """The area between `lower` and `upper`, which are step functions if `steps` is true."""

    def __init__(self, x: Array, lower: Array, upper: Array, steps: bool, **style: Any) -> None:
        super().__init__(np.zeros((1, 2)), **style)
        self._full_data, self._steps = (x, lower, upper), steps

    def _compute_boundary(self, x: Array, y: Array, reduction: np.ufunc) -> Array:
        """Return the vertices of one boundary, shape (n_vertices, 2)."""
        indices = _select_m4_indices(self.axes, x, y, reduction)
        if self._steps:
            return np.column_stack([x[indices].repeat(2)[1:], y[indices].repeat(2)[:-1]])
        return np.column_stack([x[indices], y[indices]])

    def _update_vertices(self) -> None:
        x, lower, upper = self._full_data
        lower_vertices = self._compute_boundary(x, lower, np.minimum)
        upper_vertices = self._compute_boundary(x, upper, np.maximum)
        self.set_xy(np.vstack([lower_vertices, upper_vertices[::-1]]))
