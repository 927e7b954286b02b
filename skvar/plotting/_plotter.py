"""Drawing primitives that give all displays one style."""

from typing import Any

import numpy as np

from .._utils.arrays import Array
from ._axes import create_axes
from ._text import escape_text

DATA_COLOR = "0.74"
ANNOTATION_COLOR = "0.4"
HOLLOW_MARKER_STYLE: dict[str, Any] = {
    "marker": "o",
    "markersize": 4.5,
    "markerfacecolor": "white",
    "zorder": 2.4,
}
MAX_AUTOSCALED_WIDTH_RATIO = 5
"""Autoscaling ignores a band where it is wider than this multiple of its median width."""


class AxesPlotter:
    """Draws downsampled artists on `ax`, or on a new figure if `ax` is None.

    Every `x` argument must be sorted in ascending order.
    """

    def __init__(self, ax: Any) -> None:
        if ax is None:
            (ax,) = create_axes(1)
        self.ax = ax
        self._artists: list[Any] = []

    def resolve_style(self, overrides: dict[str, Any], **defaults: Any) -> dict[str, Any]:
        """Merge line properties. If neither argument sets a color, use the next of the cycle."""
        from matplotlib.cbook import normalize_kwargs
        from matplotlib.lines import Line2D

        style = defaults | normalize_kwargs(overrides, Line2D)
        if "color" not in style:
            # Plotting is the only public way to advance the color cycle.
            (empty_line,) = self.ax.plot([], [])
            style["color"] = empty_line.get_color()
            empty_line.remove()
        return style

    def draw_line(self, x: Array, y: Array, **style: Any) -> Any:
        """Draw a line and include it in the data limits."""
        from ._artists import DownsampledLine

        self._update_data_limits(x, y)
        return self._add_artist(DownsampledLine(x, y, **style))

    def draw_observations(self, x: Array, y: Array, y_min: float = -np.inf, **style: Any) -> Any:
        """Draw data points in the background. Autoscaling ignores the range below `y_min`."""
        self._update_data_limits(x, np.maximum(y, y_min))
        marker_size = float(np.clip(60 / np.sqrt(x.size), 2, 4.5))
        defaults = {"color": DATA_COLOR, "marker": "o", "markeredgewidth": 0, "zorder": 1}
        return self.draw_markers(x, y, markersize=marker_size, **defaults | style)

    def draw_markers(self, x: Array, y: Array, **style: Any) -> Any:
        """Draw markers without changing the data limits."""
        from ._artists import DownsampledMarkers

        return self._add_artist(DownsampledMarkers(x, y, **style))

    def draw_band(self, x: Array, bounds: Array, steps: bool = False, **style: Any) -> Any:
        """Fill between the rows of `bounds`, shape (2, n). Return None if no column is defined."""
        from ._artists import DownsampledBand

        is_defined = ~np.isnan(bounds).any(axis=0)
        if not is_defined.any():
            return None
        x, bounds = x[is_defined], bounds.compress(is_defined, axis=1)
        lower, upper = map(self.ax.yaxis.get_transform().transform, bounds)
        # The width is unbounded in a gap of the data, where it would dominate the y range.
        widths = upper - lower
        max_width = MAX_AUTOSCALED_WIDTH_RATIO * np.median(widths)
        is_autoscaled = np.isfinite(widths) & (widths <= max_width)
        for bound in bounds:
            self._update_data_limits(x, np.where(is_autoscaled, bound, np.nan))
        # A polygon requires finite vertices, so the bounds are clipped far outside the view.
        y_min, y_max = self.ax.dataLim.intervaly
        margin = 1000 * (y_max - y_min or 1)
        lower, upper = np.clip(bounds, y_min - margin, y_max + margin)
        return self._add_artist(
            DownsampledBand(x, lower, upper, steps, alpha=0.25, linewidth=0, zorder=1.5, **style)
        )

    def draw_selection(self, x: float, label: str, color: Any = ANNOTATION_COLOR) -> Any:
        """Draw a dotted vertical line at the selected value `x`."""
        return self.ax.axvline(x, color=color, linestyle=":", linewidth=1.3, label=label, zorder=1)

    def finalize_axes(self, xlabel: Any, ylabel: Any, legend_on_top: bool = False) -> None:
        """Autoscale the view, and set the axis labels and the legend.

        With `legend_on_top`, the y range is extended to fit the legend above the data. Otherwise
        matplotlib selects the location with the least overlap.
        """
        ax = self.ax
        ax.autoscale_view()
        for artist in self._artists:
            artist.update_for_view()
        ax.set(xlabel=escape_text(xlabel), ylabel=escape_text(ylabel))
        handles = ax.get_legend_handles_labels()[0]
        legend_layout: dict[str, Any] = {"ncols": 1 + len(handles) // 9}
        if legend_on_top:
            legend_layout = {"loc": "upper center", "ncols": 2}
            axes_to_data = ax.transAxes + ax.transData.inverted()
            ax.set_ylim(top=axes_to_data.transform((0, 1.22))[1], auto=None)
        if handles:
            ax.legend(handles=handles, fontsize="small", edgecolor="none", **legend_layout)

    def _update_data_limits(self, x: Array, y: Array) -> None:
        finite_y = y[np.isfinite(y)]
        if finite_y.size:
            start = x.searchsorted(0, side="right") if self.ax.get_xscale() == "log" else 0
            self.ax.update_datalim([(x[start], finite_y.min()), (x[-1], finite_y.max())])

    def _add_artist(self, artist: Any) -> Any:
        self._artists.append(artist)
        return self.ax.add_artist(artist)
