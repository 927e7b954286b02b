"""Display of the bias-variance trade-off along nested models or along one parameter."""

import re
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from .._nested import NestedVarianceAnalyzer
from .._utils.arrays import Array
from .._utils.validation import check_choice
from ._axes import (
    compute_height_factor,
    configure_categorical_axis,
    configure_parameter_axis,
    needs_log_scale,
    split_axes,
)
from ._estimators import unwrap_estimator
from ._plotter import DATA_COLOR, AxesPlotter
from ._text import escape_text, format_value

DASHED_STYLE = {"linestyle": "--", "linewidth": 1.1, "marker": ""}
CURVE_LINE_STYLES: dict[str, dict[str, Any]] = {
    "squared_bias": {"label": "Squared bias", "color": "C0"},
    "variance": {"label": "Variance", "color": "C1"},
    "validation_loss": {"label": "Validation loss", "color": "C2"},
    "train_loss": {"label": "Training loss", "color": "C2", **DASHED_STYLE},
}
CURVE_YLABELS = {
    "halves": "Loss (fits to half of each training fold)",
    "bootstrap": "Loss (fits to bootstrap samples)",
}
NESTED_LINE_STYLES: dict[str, dict[str, Any]] = {
    "bias": {"color": "C0"},
    "train_loss": {"label": "Training", "color": "C0", **DASHED_STYLE},
    "validation_loss": {"label": "Validation", "color": "C2"},
    "aic": {"color": "C4"},
    "bic": {"color": "C4"},
    "variance": {"label": "Coefficients", "color": "C1"},
    "variance_refit": {"label": "Refitted", "color": "C1", **DASHED_STYLE},
    "prediction_variance": {"label": "Prediction", "color": "C5"},
}
FLAGGED_STYLE = {"marker": "x", "markersize": 8, "linestyle": "none", "color": "C3", "zorder": 3}
VARIANCE_COLUMNS = ["variance", "variance_refit", "prediction_variance"]
CURVE_COLUMNS = ["param", *CURVE_LINE_STYLES]
NESTED_COLUMNS = ["term", "bias", *VARIANCE_COLUMNS]


class BiasVarianceDisplay:
    """Plot of bias and variance along a sequence of nested models or along one parameter.

    Create it with :meth:`from_estimator` from a ``NestedVarianceAnalyzer``, or with
    :meth:`from_curve` from the result of ``bias_variance_curve``. All parameters are stored as
    attributes.

    Parameters
    ----------
    results : DataFrame
        An analyzer's ``results_``, or the result of ``bias_variance_curve``.
    best_index : int, default=None
        The positional index of the row to mark as selected.
    criterion : str, default=None
        The column of an analyzer's results by which that row was selected.
    eigenvalues : list of ndarray, default=None
        For each nested model, the eigenvalues of its shared information matrix in ascending order.
    xlabel : str, default=None
        The label of the x axis. If None, it is "Term entered" or "Parameter".

    Attributes
    ----------
    figure_ : matplotlib Figure
        The figure that contains the plot.
    ax_ : matplotlib Axes
        The axes that contain the plot. For nested models, they are the top panel, with the bias.
    loss_ax_ : matplotlib Axes or None
        The panel of the training and validation losses of cross-validated nested models.
    criterion_ax_ : matplotlib Axes or None
        The panel of the selection criterion of nested models.
    variance_ax_ : matplotlib Axes or None
        The panel of the variances of nested models.
    lines_ : dict of matplotlib Line2D
        The lines, keyed by column of ``results``. With ``kind="eigenvalues"``, the keys are
        "smallest" and "eigenvalues".
    chosen_ : matplotlib Line2D or None
        The vertical line at the selected row.
    flagged_ : matplotlib Line2D or None
        The markers of the models whose status is not "ok".

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from skvar import BiasVarianceDisplay, NestedVarianceAnalyzer
    >>> X, y = load_diabetes(return_X_y=True)
    >>> analyzer = NestedVarianceAnalyzer(ordering="forward").fit(X, y)
    >>> list(BiasVarianceDisplay.from_estimator(analyzer).lines_)
    ['bias', 'bic', 'variance', 'variance_refit', 'prediction_variance']
    """

    def __init__(
        self,
        results: pd.DataFrame,
        *,
        best_index: int | None = None,
        criterion: str | None = None,
        eigenvalues: list[Array] | None = None,
        xlabel: str | None = None,
    ) -> None:
        self.results = results
        self.best_index = best_index
        self.criterion = criterion
        self.eigenvalues = eigenvalues
        self.xlabel = xlabel

    @classmethod
    def from_estimator(
        cls, estimator: Any, ax: Any = None, *, kind: str = "tradeoff", **options: Any
    ) -> Self:
        """Plot the nested models of a fitted analyzer.

        Parameters
        ----------
        estimator : NestedVarianceAnalyzer
            A fitted analyzer, or a pipeline or refitted search that ends in one.
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.
        kind : {"tradeoff", "eigenvalues"}, default="tradeoff"
            The type of plot, as in :meth:`plot`. The eigenvalues are computed only if
            ``kind="eigenvalues"``.
        **options : dict
            Keyword arguments passed to :meth:`plot`.

        Returns
        -------
        BiasVarianceDisplay
            The display, which stores the plotted values and the artists.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from skvar import BiasVarianceDisplay, NestedVarianceAnalyzer
        >>> analyzer = NestedVarianceAnalyzer().fit(*load_diabetes(return_X_y=True))
        >>> list(BiasVarianceDisplay.from_estimator(analyzer, kind="eigenvalues").lines_)
        ['eigenvalues', 'smallest']
        """
        if isinstance(estimator, pd.DataFrame):
            raise TypeError(
                "estimator must be a fitted NestedVarianceAnalyzer; got a DataFrame. To plot the "
                "result of bias_variance_curve, use from_curve."
            )
        analyzer = unwrap_estimator(estimator, cls, NestedVarianceAnalyzer)
        eigenvalues = None
        if kind == "eigenvalues":
            eigenvalues = [model.eigenvalues for model in analyzer.models_]
        return cls(
            analyzer.results_,
            best_index=analyzer.best_index_,
            criterion=analyzer.criterion_,
            eigenvalues=eigenvalues,
        ).plot(ax, kind=kind, **options)

    @classmethod
    def from_curve(
        cls, curve: pd.DataFrame, ax: Any = None, *, param_name: str | None = None, **options: Any
    ) -> Self:
        """Plot the result of ``bias_variance_curve``, and mark the minimum validation loss.

        Parameters
        ----------
        curve : DataFrame
            The result of ``bias_variance_curve``.
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.
        param_name : str, default=None
            The label of the x axis. If None, it is "Parameter".
        **options : dict
            Keyword arguments passed to :meth:`plot`.

        Returns
        -------
        BiasVarianceDisplay
            The display, which stores the plotted values and the artists.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Ridge
        >>> from skvar import BiasVarianceDisplay, bias_variance_curve
        >>> X, y = load_diabetes(return_X_y=True)
        >>> curve = bias_variance_curve(
        ...     Ridge(), X, y, param_name="alpha", param_range=[0.1, 100], random_state=0
        ... )
        >>> BiasVarianceDisplay.from_curve(curve, param_name="alpha").best_index
        0
        """
        _check_columns("curve", curve, CURVE_COLUMNS)
        best_index = int(curve["validation_loss"].argmin())
        return cls(curve, best_index=best_index, xlabel=param_name).plot(ax, **options)

    def plot(self, ax: Any = None, *, kind: str = "tradeoff", **line_kw: Any) -> Self:
        """Draw the stored values.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created. For nested models, the area of
            the axes is divided into stacked panels.
        kind : {"tradeoff", "eigenvalues"}, default="tradeoff"
            The type of plot. "tradeoff" shows the bias, the losses and the variances.
            "eigenvalues" shows the Cauchy interlacing of the eigenvalues of consecutive models'
            information matrices. The smallest eigenvalue is non-increasing, and the variance is
            its reciprocal.
        **line_kw : dict
            Line2D properties applied to every line.

        Returns
        -------
        BiasVarianceDisplay
            This display, with the artists stored as attributes.

        Examples
        --------
        >>> import pandas as pd
        >>> from skvar import BiasVarianceDisplay
        >>> curve = pd.DataFrame({"param": [1, 2], "squared_bias": [4, 1], "variance": [1, 2]})
        >>> curve = curve.assign(train_loss=[4, 1], validation_loss=[5, 3])
        >>> BiasVarianceDisplay(curve).plot().lines_["variance"].get_ydata()
        array([1., 2.])
        """
        check_choice("kind", kind, ("tradeoff", "eigenvalues"))
        if kind == "eigenvalues" and self.eigenvalues is None:
            raise ValueError(
                "kind='eigenvalues' requires a display with eigenvalues; got eigenvalues=None. "
                "Create it with BiasVarianceDisplay.from_estimator(analyzer, kind='eigenvalues')."
            )
        is_nested = "term" in self.results
        _check_columns("results", self.results, NESTED_COLUMNS if is_nested else CURVE_COLUMNS)
        plotter = AxesPlotter(ax)
        self.ax_, self.figure_ = plotter.ax, plotter.ax.figure
        self.loss_ax_ = self.criterion_ax_ = self.variance_ax_ = self.chosen_ = self.flagged_ = None
        self.lines_: dict[str, Any] = {}
        self._resolve_style = partial(plotter.resolve_style, line_kw)
        if not is_nested:
            self._plot_curve(plotter)
        elif kind == "eigenvalues" and self.eigenvalues is not None:
            self._plot_eigenvalues(plotter, self.eigenvalues)
        else:
            self._plot_nested_models(plotter, resize_figure=ax is None)
        return self

    def _draw_line(self, ax: Any, key: str, x: Array, y: Any, **defaults: Any) -> None:
        """Draw `y` against sorted `x`, and store the line in `lines_[key]`."""
        style = self._resolve_style(**{"marker": "o", "markersize": 4} | defaults)
        order = np.argsort(x, kind="stable")
        (self.lines_[key],) = ax.plot(x[order], np.asarray(y, float)[order], **style)

    def _draw_selection(self, plotter: AxesPlotter, x: Array, column: str, prefix: str) -> None:
        """Mark the row `best_index`, labeled with `prefix` and its value in `column`."""
        if self.best_index is not None:
            value = escape_text(format_value(self.results[column].iloc[self.best_index]))
            self.chosen_ = plotter.draw_selection(x[self.best_index], f"{prefix} {value}")

    def _plot_curve(self, plotter: AxesPlotter) -> None:
        x = configure_parameter_axis(self.ax_, self.results["param"].tolist())
        for column, style in CURVE_LINE_STYLES.items():
            self._draw_line(self.ax_, column, x, self.results[column], **style)
        self._draw_selection(plotter, x, "param", "Least validation loss:")
        ylabel = CURVE_YLABELS.get(self.results.attrs.get("resampling", ""), "Loss")
        plotter.finalize_axes(self.xlabel or "Parameter", ylabel, legend_on_top=True)

    def _plot_eigenvalues(self, plotter: AxesPlotter, eigenvalues: list[Array]) -> None:
        ax = self.ax_
        x = configure_categorical_axis(ax, self.results["term"].tolist())
        point_x, point_y = x.repeat(list(map(len, eigenvalues))), np.concatenate(eigenvalues)
        minima = np.array([min(values, default=np.nan) for values in eigenvalues])
        ax.plot(*_build_interlacing_segments(x, eigenvalues), color=DATA_COLOR, linewidth=0.6)
        point_style = {"color": "C0", "linestyle": "none", "markersize": np.clip(60 / x.size, 1, 4)}
        self._draw_line(ax, "eigenvalues", point_x, point_y, label="Eigenvalues", **point_style)
        self._draw_line(ax, "smallest", x, minima, color="C1", label="Smallest: 1 / variance")
        _select_y_scale(ax, point_y)
        self._draw_selection(plotter, x, "term", "Chosen: up to")
        plotter.finalize_axes(
            self.xlabel or "Term entered", "Eigenvalues of the information", legend_on_top=True
        )

    def _plot_nested_models(self, plotter: AxesPlotter, resize_figure: bool) -> None:
        """Draw the bias, losses, criterion and variances in separate panels, as units differ."""
        results, panel_columns = self.results, {"Bias": ["bias"]}
        if "validation_loss" in results:
            loss_columns = ("train_loss", "validation_loss")
            panel_columns["Loss"] = [column for column in loss_columns if column in results]
        if self.criterion in ("aic", "bic"):
            panel_columns[self.criterion.upper()] = [self.criterion]
        panel_columns["Variance"] = VARIANCE_COLUMNS
        if resize_figure:
            height_factor = compute_height_factor(len(panel_columns))
            self.figure_.set_figheight(self.figure_.get_figheight() * height_factor)
        axes = dict(zip(panel_columns, split_axes(self.ax_, list(panel_columns)), strict=True))
        self.loss_ax_, self.variance_ax_ = axes.get("Loss"), axes["Variance"]
        self.criterion_ax_ = axes.get(str(self.criterion).upper(), self.criterion and self.loss_ax_)

        x = configure_categorical_axis(self.variance_ax_, results["term"].tolist())
        self._draw_selection(plotter, x, "term", "Chosen: up to")
        self._draw_flagged_models(x)
        for title, ax in axes.items():
            columns = panel_columns[title]
            for column in columns:
                self._draw_line(ax, column, x, results[column], **NESTED_LINE_STYLES[column])
            _select_y_scale(ax, results[columns].to_numpy(float), ignore_zeros=title == "Variance")
            if self.best_index is not None and ax is not self.ax_:
                AxesPlotter(ax).draw_selection(x[self.best_index], "")
            ax.set_ylabel(title)
            if ax.get_legend_handles_labels()[0]:
                ax.legend(fontsize="small", edgecolor="none", ncols=3, columnspacing=1)
        self.variance_ax_.set_xlabel(escape_text(self.xlabel or "Term entered"))

    def _draw_flagged_models(self, x: Array) -> None:
        """Draw a cross on the bias of each model whose status is not "ok"."""
        status = self.results.get("status", pd.Series("ok", self.results.index))
        if (is_flagged := (status != "ok").to_numpy()).any():
            reasons = dict.fromkeys(re.split("[:;]", text)[0] for text in status[is_flagged])
            bias, label = self.results["bias"][is_flagged], "Flagged: " + ", ".join(reasons)
            (self.flagged_,) = self.ax_.plot(x[is_flagged], bias, label=label, **FLAGGED_STYLE)


def _check_columns(name: str, table: Any, required_columns: list[str]) -> None:
    """Raise ValueError unless the argument `name` is a DataFrame with `required_columns`."""
    is_frame = isinstance(table, pd.DataFrame)
    if not is_frame or not set(required_columns) <= set(table):
        received = f"the columns {list(table)}" if is_frame else type(table).__name__
        raise ValueError(
            f"{name} must be a DataFrame with the columns {required_columns}; got {received}. Pass "
            "the result of bias_variance_curve to from_curve, or an analyzer to from_estimator."
        )


def _select_y_scale(ax: Any, values: Array, ignore_zeros: bool = True) -> None:
    """Use a log scale if `values` need one. It masks the zero variance of an empty model."""
    if needs_log_scale(values[values > 0] if ignore_zeros else values):
        ax.set_yscale("log", nonpositive="mask")


def _build_interlacing_segments(x: Array, eigenvalues: list[Array]) -> Array:
    """Join each eigenvalue to the two eigenvalues of the next model that bound it.

    The result has shape (2, n_vertices), with NaN vertices between the polylines.
    """
    vertices = [np.empty((0, 2))]
    for index in range(len(x) - 1):
        current, following = eigenvalues[index], eigenvalues[index + 1]
        size = len(current)
        lower_bounds, upper_bounds = following[:size], following[len(following) - size :]
        vertex_x = np.tile([x[index + 1], x[index], x[index + 1], np.nan], size)
        vertex_y = np.ravel([lower_bounds, current, upper_bounds, np.full(size, np.nan)], order="F")
        vertices.append(np.column_stack([vertex_x, vertex_y]))
    return np.vstack(vertices).T
