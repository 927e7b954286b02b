"""Markers for the knots, outliers and change points of a trend."""

from typing import Any

import numpy as np

from .._utils.arrays import Array
from ._plotter import ANNOTATION_COLOR, HOLLOW_MARKER_STYLE, AxesPlotter

MAX_KNOTS_ON_LINE = 40
"""More knot markers would occlude the line, so they are drawn as a rug plot instead."""
EDGE_OFFSET = 0.015
"""The distance of a marker from the top or bottom of the axes, in axes coordinates."""
CHANGE_STYLES = {
    "level": ("Level shifts", "--"),
    "slope": ("Slope changes", ":"),
    None: ("Changes", "--"),
}
"""The legend label and the line style of each kind of change point."""
OUTLIER_STYLE: dict[str, Any] = {"color": "tab:red", "markersize": 6, "zorder": 2.5}


def draw_knots(plotter: AxesPlotter, x: Array, y: Array, color: Any) -> Any:
    """Draw the knots on the trend line, or as a rug plot if they exceed `MAX_KNOTS_ON_LINE`."""
    if x.size <= MAX_KNOTS_ON_LINE:
        style = HOLLOW_MARKER_STYLE
    else:
        y = np.full(x.size, EDGE_OFFSET)
        style = {"marker": "|", "markeredgewidth": 0.6, "markersize": 5}
        style["transform"] = plotter.ax.get_xaxis_transform()
    return plotter.draw_markers(x, y, color=color, label="Knots", **style)


def draw_outliers(plotter: AxesPlotter, x: Array, y: Array) -> Any:
    """Draw the outliers. Autoscaling ignores them, since a single one can dominate the y range."""
    return plotter.draw_markers(x, y, marker="x", label="Outliers", **OUTLIER_STYLE)


def draw_clipped_outliers(plotter: AxesPlotter, x: Array, y: Array) -> None:
    """Draw a triangle at the edge of the axes for each outlier outside the final y limits."""
    (y_min, y_max), transform = plotter.ax.get_ylim(), plotter.ax.get_xaxis_transform()
    for is_clipped, edge, marker in (
        (y < y_min, EDGE_OFFSET, "v"),
        (y > y_max, 1 - EDGE_OFFSET, "^"),
    ):
        if is_clipped.any():
            edge_y = np.full(is_clipped.sum(), edge)
            plotter.draw_markers(
                x[is_clipped], edge_y, marker=marker, transform=transform, **OUTLIER_STYLE
            ).update_for_view()


def draw_change_points(
    plotter: AxesPlotter, x: Array, earliest: Array, latest: Array, kinds: list[Any]
) -> Any:
    """Draw a vertical line at each change point, and shade the confidence interval of its time."""
    ax = plotter.ax
    for start, stop in zip(earliest, latest, strict=True):
        ax.axvspan(start, stop, color=ANNOTATION_COLOR, alpha=0.15, linewidth=0, zorder=0.5)
    style = {"color": ANNOTATION_COLOR, "linewidth": 1, "zorder": 1.2}
    style["transform"] = ax.get_xaxis_transform()
    for kind in dict.fromkeys(kinds):  # Empty collections provide the legend entries.
        label, linestyle = CHANGE_STYLES[kind]
        ax.vlines([], 0, 1, label=label, linestyle=linestyle, **style)
    return ax.vlines(x, 0, 1, linestyle=[CHANGE_STYLES[kind][1] for kind in kinds], **style)
