"""Creation of stacked axes, and selection of their scales and ticks."""

from numbers import Real
from typing import Any

import numpy as np

from .._utils.arrays import Array
from ._text import escape_text, format_value

MIN_LOG_SCALE_RATIO = 30
MAX_CATEGORY_TICKS = 30
MAX_UNROTATED_CHARACTERS = 40
"""Tick labels that need more characters than this along the axis are rotated."""
PANEL_SPACING = 0.12
"""The vertical space between panels, as a fraction of the panel height."""


def compute_height_factor(n_panels: int) -> float:
    """Return the height of a figure with `n_panels` panels, relative to the default height."""
    return (n_panels + 1) / 3.2


def create_axes(n_panels: int) -> list[Any]:
    """Create a figure of stacked axes that share x. The first is twice as high as the others."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "Plotting requires matplotlib. Install it with: pip install 'skvar[plot]'."
        ) from error
    width, height = pyplot.rcParams["figure.figsize"]
    height *= max(1, compute_height_factor(n_panels))
    figure = pyplot.figure(figsize=(width, height), layout="constrained")
    height_ratios = [2] + [1] * (n_panels - 1)
    axes = figure.subplots(n_panels, sharex=True, squeeze=False, height_ratios=height_ratios)[:, 0]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return list(axes)


def resolve_panel_axes(ax: Any, panel_names: list[str]) -> list[Any]:
    """Return one Axes per panel: those in the sequence `ax`, or new ones if it is None."""
    if ax is None:
        return create_axes(len(panel_names))
    if np.size(ax) != len(panel_names):
        raise ValueError(
            f"ax must hold {len(panel_names)} axes, for the panels {', '.join(panel_names)}; got "
            f"{np.size(ax)}."
        )
    return list(np.ravel(ax))


def split_axes(ax: Any, panel_names: list[str]) -> list[Any]:
    """Divide the area of `ax` into stacked panels that share x. The first panel is `ax` itself.

    The panels of an earlier call are reused, so that a second plot overlays the first.
    """
    n_panels = len(panel_names)
    labels = [f"{name} below {id(ax)}" for name in panel_names[1:]]
    siblings = {other.get_label(): other for other in ax.get_shared_x_axes().get_siblings(ax)}
    if siblings.keys() >= set(labels):
        return [ax, *(siblings[label] for label in labels)]
    if (subplot_spec := ax.get_subplotspec()) is not None:
        grid = subplot_spec.subgridspec(n_panels, 1)
        ax.set_subplotspec(grid[0])
        new_axes = [ax.figure.add_subplot(grid[row], sharex=ax) for row in range(1, n_panels)]
    else:
        left, bottom, width, height = ax.get_position().bounds
        panel_height = height / (n_panels * (1 + PANEL_SPACING) - PANEL_SPACING)
        ax.set_position([left, bottom + height - panel_height, width, panel_height])
        new_axes = [
            ax.inset_axes([0, -row * (1 + PANEL_SPACING), 1, 1], sharex=ax)
            for row in range(1, n_panels)
        ]
    for previous_ax, panel_ax, label in zip([ax, *new_axes], new_axes, labels, strict=False):
        previous_ax.tick_params(labelbottom=False)
        panel_ax.set_label(label)
        for side, spine in ax.spines.items():
            panel_ax.spines[side].set_visible(spine.get_visible())
    return [ax, *new_axes]


def needs_log_scale(values: Array) -> bool:
    """Return whether the finite `values` are positive and span over `MIN_LOG_SCALE_RATIO`."""
    finite = values[np.isfinite(values)]
    return bool(
        finite.size and finite.min() > 0 and finite.max() > MIN_LOG_SCALE_RATIO * finite.min()
    )


def configure_categorical_axis(ax: Any, categories: list[Any]) -> Array:
    """Label evenly spaced x ticks with `categories`, and return their coordinates."""
    x = np.arange(len(categories))
    stride = -(-len(categories) // MAX_CATEGORY_TICKS)
    labels = [format_value(category) for category in categories[::stride]]
    text_style = {}
    if len(labels) * max(map(len, labels)) > MAX_UNROTATED_CHARACTERS:
        text_style = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(x[::stride], map(escape_text, labels), **text_style)
    return x


def configure_parameter_axis(ax: Any, values: list[Any]) -> Array:
    """Select the x scale for a parameter's `values`, and return their coordinates.

    The axis is categorical unless a linear or logarithmic scale can separate all the values.
    """
    if not all(isinstance(value, Real) and not isinstance(value, bool) for value in values):
        return configure_categorical_axis(ax, values)
    x = np.array(values, float)
    if not np.isfinite(x).all() or (needs_log_scale(x[x > 0]) and x.min() <= 0):
        return configure_categorical_axis(ax, values)
    if needs_log_scale(x):
        ax.set_xscale("log")
    elif (x == x.round()).all():
        ax.locator_params(axis="x", integer=True)
    return x
