"""Display of the prediction error along the regularization path."""

from typing import Any, Self

import numpy as np
import pandas as pd

from .._mean import TrendFilterMean
from .._spectrum import SpectralTrendFilter
from .._utils.arrays import Array
from .._variance import TrendFilterLogVariance
from ._axes import needs_log_scale
from ._estimators import unwrap_estimator
from ._plotter import AxesPlotter
from ._text import escape_text


class PathDisplay:
    """Plot of the prediction error against the penalty weight λ, with the selected value marked.

    Create it with :meth:`from_estimator`. The error is the out-of-sample loss that ``lam="auto"``
    estimates, or the held-out loss if λ was selected with ``cv`` or by a parameter search. The λ
    axis is logarithmic, with 0 and ∞ just outside the range of the other values. All parameters
    are stored as attributes.

    Parameters
    ----------
    lams : array-like of shape (n_lams,)
        The values of λ, in any order.
    losses : array-like of shape (n_lams,)
        The mean loss over the folds, or over blocks of the series.
    standard_errors : array-like of shape (n_lams,), default=None
        The standard errors of ``losses``. If None, no band is drawn.
    chosen : float, default=None
        The selected element of ``lams``. If None, no value is marked.
    ylabel : str, default="Held-out loss"
        The label of the y axis.

    Attributes
    ----------
    figure_ : matplotlib Figure
        The figure that contains the plot.
    ax_ : matplotlib Axes
        The axes that contain the plot.
    line_ : matplotlib Line2D
        The line of the mean loss.
    band_ : matplotlib Polygon or None
        The band of one standard error on each side of the mean.
    chosen_ : matplotlib Line2D or None
        The vertical line at the selected λ.

    Examples
    --------
    >>> from skvar import PathDisplay, TrendFilterMean
    >>> from skvar.datasets import make_trend
    >>> model = TrendFilterMean().fit(make_trend(random_state=0).y)
    >>> PathDisplay.from_estimator(model).chosen == model.lam_
    True
    """

    def __init__(
        self,
        lams: Any,
        losses: Any,
        *,
        standard_errors: Any = None,
        chosen: float | None = None,
        ylabel: str = "Held-out loss",
    ) -> None:
        self.lams = lams
        self.losses = losses
        self.standard_errors = standard_errors
        self.chosen = chosen
        self.ylabel = ylabel

    @classmethod
    def from_estimator(cls, estimator: Any, ax: Any = None, **options: Any) -> Self:
        """Plot the losses from which a fitted estimator selected λ.

        The standard error is the sample standard deviation of the loss over the folds, divided by
        the square root of their number.

        Parameters
        ----------
        estimator : estimator
            A filter fitted with ``lam="auto"``, a pipeline that ends in one, or a fitted search
            over ``lam`` such as ``GridSearchCV``. The loss of a search is its negated score, with
            the other parameters fixed at their best values.
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.
        **options : dict
            Keyword arguments passed to :meth:`plot`.

        Returns
        -------
        PathDisplay
            The display, which stores the plotted values and the artists.

        Examples
        --------
        >>> from skvar import PathDisplay, TrendFilterMean
        >>> from skvar.datasets import make_trend
        >>> model = TrendFilterMean(lams=[1, 10, 100]).fit(make_trend(200, random_state=0).y)
        >>> PathDisplay.from_estimator(model).losses.shape
        (3,)
        """
        if lam_key := _find_lam_key(estimator):
            lams, fold_losses = _extract_search_losses(estimator, lam_key)
            selected_lam, ylabel = estimator.best_params_[lam_key], "Minus the held-out score"
        else:
            filter_classes = TrendFilterMean, TrendFilterLogVariance, SpectralTrendFilter
            model = unwrap_estimator(estimator, cls, *filter_classes)
            if not hasattr(model, "cv_results_"):
                raise ValueError(
                    f"estimator has no cv_results_, because it was fitted with lam={model.lam_:g}. "
                    "Fit it with lam='auto', or pass a search over lam."
                )
            lams = model.cv_results_["lam"]
            fold_losses = _stack_fold_results(model.cv_results_, "loss")
            selected_lam = model.lam_
            ylabel = "Expected loss on new data" if model.cv is None else "Held-out loss"
        if not np.isfinite(fold_losses).all(axis=0).any():
            raise ValueError(
                f"None of the {len(lams)} values of lam in estimator.cv_results_ has a finite loss "
                "in every fold: the series is too short, or the fits failed. Fit a longer series, "
                "or check the warnings of fit."
            )
        # The loss of a nearly interpolating fit can overflow.
        with np.errstate(invalid="ignore", over="ignore"):
            standard_errors = fold_losses.std(axis=0) / np.sqrt(max(len(fold_losses) - 1, 1))
        return cls(
            lams,
            fold_losses.mean(axis=0),
            standard_errors=standard_errors,
            chosen=selected_lam,
            ylabel=ylabel,
        ).plot(ax, **options)

    def plot(self, ax: Any = None, *, name: str = "Mean", **line_kw: Any) -> Self:
        """Draw the stored values.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.
        name : str, default="Mean"
            The legend label of the line.
        **line_kw : dict
            Line2D properties of the line. Its color also applies to the band and the selected λ.

        Returns
        -------
        PathDisplay
            This display, with the artists stored as attributes.

        Examples
        --------
        >>> from skvar import PathDisplay
        >>> PathDisplay([1, 10, 100], [3.0, 2.0, 2.5], chosen=10).plot().chosen_.get_label()
        'Chosen λ = 10'
        """
        order = np.argsort(self.lams)
        lams, losses = (np.asarray(values, float)[order] for values in (self.lams, self.losses))
        plotter = AxesPlotter(ax)
        self.ax_, self.figure_ = plotter.ax, plotter.ax.figure
        self.ax_.set_xscale("log")
        standard_errors = np.zeros(lams.size)
        if self.standard_errors is not None:
            standard_errors = np.asarray(self.standard_errors, float)[order]
        y_limits = _compute_robust_limits(losses, standard_errors)
        if y_limits is not None:
            self.ax_.set_ylim(y_limits)
        elif needs_log_scale(losses):
            self.ax_.set_yscale("log")
        x = _configure_lam_axis(self.ax_, lams)
        style = plotter.resolve_style(line_kw, label=escape_text(name), marker="o", markersize=3.5)
        color = style["color"]
        self.line_ = plotter.draw_line(x, losses, **style)
        self.band_ = self.chosen_ = None
        if self.standard_errors is not None:
            half_widths = np.where(np.isfinite(standard_errors), standard_errors, np.nan)
            bounds = losses + np.outer([-1, 1], half_widths)
            self.band_ = plotter.draw_band(x, bounds, color=color, label="± 1 standard error")
        if self.chosen is not None:
            label = f"Chosen λ = {self.chosen:.4g}".replace("inf", "∞")
            self.chosen_ = plotter.draw_selection(np.clip(self.chosen, x[0], x[-1]), label, color)
        plotter.finalize_axes("λ", self.ylabel)
        return self


def _stack_fold_results(cv_results: dict[str, Any], metric: str) -> Array:
    """Return the test values of `metric`, shape (n_folds, n_candidates)."""
    suffix = f"_test_{metric}"
    return np.array(
        [cv_results[key] for key in cv_results if key.startswith("split") and key.endswith(suffix)]
    )


def _find_lam_key(estimator: Any) -> str | None:
    """Return the key of a numeric `lam` in a search's `best_params_`, or None if there is none."""
    best_params = getattr(estimator, "best_params_", {})
    keys = [key for key in best_params if key.split("__")[-1] == "lam"]
    return next((key for key in keys if not isinstance(best_params[key], str)), None)


def _extract_search_losses(search: Any, lam_key: str) -> tuple[Array, Array]:
    """Return the λ values evaluated with the best other parameters, and their losses per fold."""
    cv_results = search.cv_results_
    candidates = pd.DataFrame(cv_results["params"], dtype=object)
    # Parameters can be arrays or estimators, which `==` does not compare by value.
    other_params = candidates.drop(columns=lam_key).map(repr)
    matches_best = (other_params == other_params.iloc[search.best_index_]).all(axis=1).to_numpy()
    lams = pd.to_numeric(candidates[lam_key], errors="coerce").to_numpy(float)
    mask = matches_best & ~np.isnan(lams)
    metric = search.refit if f"mean_test_{search.refit}" in cv_results else "score"
    return lams[mask], -_stack_fold_results(cv_results, metric)[:, mask]


def _compute_robust_limits(losses: Array, standard_errors: Array) -> tuple[float, float] | None:
    """Return y limits around the minimum if the largest losses would obscure it, or else None."""
    is_finite = np.isfinite(losses)
    if not is_finite.any():
        return None
    losses, standard_errors = losses[is_finite], standard_errors[is_finite]
    min_loss, min_loss_error = losses.min(), standard_errors[losses.argmin()]
    excess_losses = losses - min_loss
    scale = max(excess_losses[-1], np.median(excess_losses), 3 * min_loss_error)
    if not 0 < 5 * scale < excess_losses.max():
        return None
    return min_loss - min_loss_error - scale / 5, min_loss + 2 * scale


def _configure_lam_axis(ax: Any, lams: Array) -> Array:
    """Return log-axis coordinates for sorted `lams`, and add labeled ticks for 0 and ∞."""
    interior_lams = lams[(lams > 0) & (lams < np.inf)]
    if interior_lams.size == lams.size:
        return lams
    log_min, log_max = np.log10(interior_lams[[0, -1]] if interior_lams.size else [1, 1])
    min_exponent, max_exponent = int(np.floor(log_min)), int(np.ceil(log_max))
    stride = 1 + (max_exponent - min_exponent) // 6
    exponents = range(min_exponent, max_exponent + 1, stride) if interior_lams.size else ()
    tick_labels = {10.0**exponent: f"$10^{{{exponent}}}$" for exponent in exponents}
    zero_x, infinity_x = 10.0 ** (min_exponent - stride), 10.0 ** (max_exponent + stride)
    if lams[0] == 0:
        tick_labels[zero_x] = "0"
    if lams[-1] == np.inf:
        tick_labels[infinity_x] = "∞"
    ticks = sorted(tick_labels)
    ax.set_xticks(ticks, [tick_labels[tick] for tick in ticks])
    ax.set_xticks([], minor=True)
    return np.clip(lams, zero_x, infinity_x)
