"""Display of a spectral density estimate over its periodogram."""

from typing import Any, Self

import numpy as np
import pandas as pd

from .._spectrum import SpectralTrendFilter
from .._utils.arrays import Array
from .._utils.validation import check_choice, check_number
from ._estimators import unwrap_estimator
from ._plotter import HOLLOW_MARKER_STYLE, AxesPlotter
from ._text import escape_text, format_band_label

MIN_VISIBLE_POWER_RATIO = 1e-3
"""The lowest y limit, relative to the spectrum's minimum. Some ordinates are always near zero."""
PEAK_LABEL_SIZE = np.array([95, 11])
"""The width and height reserved for a peak label, in points."""


class SpectrumDisplay:
    """Plot of a spectral density with its periodogram, confidence band and peaks.

    Create it with :meth:`from_estimator` from a ``SpectralTrendFilter``. The y axis is
    logarithmic. All parameters are stored as attributes.

    Parameters
    ----------
    frequencies : array-like of shape (n_frequencies,)
        The frequencies, in any order.
    periodogram : array-like of shape (n_frequencies,) or (n_frequencies, n_channels)
        The periodogram ordinates.
    spectrum : array-like of shape (n_frequencies,) or (n_frequencies, n_channels)
        The estimated spectral density.
    background : array-like of the same shape as spectrum, default=None
        The spectral density without its spectral lines. It is drawn as a dashed line for each
        channel in which it differs from ``spectrum``.
    band : array-like of shape (2, n_frequencies) or (2, n_frequencies, n_channels), default=None
        The lower and upper confidence bounds of ``spectrum``.
    level : float, default=None
        The confidence level of ``band``, shown in the legend.
    peaks : DataFrame, default=None
        The peaks, in the format that ``SpectralTrendFilter.peaks`` returns.
    channel_names : list, default=None
        The names of the channels. If None, their indices are used.

    Attributes
    ----------
    figure_ : matplotlib Figure
        The figure that contains the plot.
    ax_ : matplotlib Axes
        The axes that contain the plot.
    lines_ : list of matplotlib Line2D
        The spectral density of each plotted channel.
    backgrounds_ : list of matplotlib Line2D
        The background of each plotted channel that has spectral lines.
    periodograms_ : list of matplotlib Line2D
        The periodogram of each plotted channel. The list is empty if ``show_data=False``.
    peaks_ : list of matplotlib Line2D
        The peak markers of each plotted channel. The list is empty if no peak is marked.
    bands_ : list of matplotlib Polygon
        The confidence band of each plotted channel. The list is empty if ``band`` is None.
    peak_labels_ : list of matplotlib Annotation
        The labels of the peaks.

    Examples
    --------
    >>> import numpy as np
    >>> from skvar import SpectralTrendFilter, SpectrumDisplay
    >>> noise = np.random.default_rng(0).normal(size=1000)
    >>> sinusoid = np.sin(2 * np.pi * 50 * np.arange(1000) / 250)
    >>> model = SpectralTrendFilter(fs=250).fit(noise + sinusoid)
    >>> SpectrumDisplay.from_estimator(model, n_peaks=1).peak_labels_[0].get_text()
    '50 (period 0.02)'
    """

    def __init__(
        self,
        frequencies: Any,
        periodogram: Any,
        spectrum: Any,
        *,
        background: Any = None,
        band: Any = None,
        level: float | None = None,
        peaks: pd.DataFrame | None = None,
        channel_names: Any = None,
    ) -> None:
        self.frequencies = frequencies
        self.periodogram = periodogram
        self.spectrum = spectrum
        self.background = background
        self.band = band
        self.level = level
        self.peaks = peaks
        self.channel_names = channel_names

    @classmethod
    def from_estimator(
        cls, estimator: Any, ax: Any = None, *, level: float | None = 0.95, **options: Any
    ) -> Self:
        """Plot the spectral density of a fitted filter, with the peaks from its ``peaks()``.

        Parameters
        ----------
        estimator : SpectralTrendFilter
            A fitted filter, or a pipeline or refitted search that ends in one.
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.
        level : float or None, default=0.95
            The confidence level of the band. If None, no band is drawn.
        **options : dict
            Keyword arguments passed to :meth:`plot`.

        Returns
        -------
        SpectrumDisplay
            The display, which stores the plotted values and the artists.

        Examples
        --------
        >>> from skvar import SpectralTrendFilter, SpectrumDisplay
        >>> from skvar.datasets import make_ar_process
        >>> model = SpectralTrendFilter(lam=20).fit(make_ar_process(400, random_state=0).y)
        >>> SpectrumDisplay.from_estimator(model, level=0.8).bands_[0].get_label()
        '80% band'
        """
        model = unwrap_estimator(estimator, cls, SpectralTrendFilter)
        return cls(
            model.frequencies_,
            model.periodogram_,
            model.spectrum_,
            background=model.background_,
            band=None if level is None else np.array(model.confidence_band(level=level)),
            level=level,
            peaks=model.peaks(),
            channel_names=getattr(model, "feature_names_in_", None),
        ).plot(ax, **options)

    def plot(
        self,
        ax: Any = None,
        *,
        name: str | None = None,
        channels: Any = None,
        n_peaks: int = 3,
        show_data: bool = True,
        xscale: str = "linear",
        **line_kw: Any,
    ) -> Self:
        """Draw the stored values.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.
        name : str, default=None
            The legend label of the spectrum. With several channels, it prefixes their names.
        channels : list, default=None
            The names of the channels to draw, or their indices if they are unnamed. If None, all
            channels are drawn.
        n_peaks : int, default=3
            The number of most prominent peaks to mark in each channel. A peak is labeled with its
            frequency and period unless the label would overlap that of a more prominent peak.
        show_data : bool, default=True
            Whether to draw the periodogram.
        xscale : {"linear", "log"}, default="linear"
            The scale of the frequency axis.
        **line_kw : dict
            Line2D properties of the spectrum. Its color also applies to the band and the peaks.

        Returns
        -------
        SpectrumDisplay
            This display, with the artists stored as attributes.

        Examples
        --------
        >>> from skvar import SpectrumDisplay
        >>> display = SpectrumDisplay([0.1, 0.2, 0.3], [5.0, 1.5, 1.2], [4.0, 2.0, 1.0])
        >>> display.plot(xscale="log").lines_[0].get_ydata()
        array([4., 2., 1.])
        """
        check_choice("xscale", xscale, ("linear", "log"))
        check_number("n_peaks", n_peaks, 0, np.inf, "a non-negative integer")
        order = np.argsort(self.frequencies, kind="stable")
        x = np.asarray(self.frequencies, float)[order]
        background = self.spectrum if self.background is None else self.background
        periodograms, spectra, backgrounds = (
            np.asarray(values, float).reshape(x.size, -1)
            for values in (self.periodogram, self.spectrum, background)
        )
        bands = None if self.band is None else np.reshape(self.band, (2, x.size, -1))
        column_by_channel = self._select_channels(channels, spectra.shape[1])
        peaks = self._select_peaks(column_by_channel, int(n_peaks))

        plotter = AxesPlotter(ax)
        self.ax_, self.figure_ = plotter.ax, plotter.ax.figure
        self.ax_.set(xscale=xscale, yscale="log")
        self.lines_, self.periodograms_, self.bands_, self.peaks_ = [], [], [], []
        self.backgrounds_ = []
        is_single_channel = len(column_by_channel) == 1
        for channel, column in column_by_channel.items():
            spectrum, background = spectra[order, column], backgrounds[order, column]
            line_label = escape_text(self._format_label(name, channel))
            style = plotter.resolve_style(line_kw, label=line_label, linewidth=1.8)
            color = style["color"]
            if show_data:
                ordinates = periodograms[order, column]
                ordinates = np.where(ordinates > 0, ordinates, np.nan)
                data_style: dict[str, Any] = (
                    {"label": "Periodogram"}
                    if is_single_channel
                    else {"color": _lighten_color(color)}
                )
                y_min = MIN_VISIBLE_POWER_RATIO * spectrum.min()
                self.periodograms_.append(
                    plotter.draw_observations(x, ordinates, y_min, **data_style)
                )
            self.lines_.append(plotter.draw_line(x, spectrum, **style))
            if (background != spectrum).any():
                label = "Background" if is_single_channel else None
                dashed_style = {"color": color, "linewidth": 1, "linestyle": "--", "label": label}
                self.backgrounds_.append(plotter.draw_line(x, background, **dashed_style))
            if bands is not None:
                label = format_band_label(self.level) if is_single_channel else None
                bounds = bands[..., column].take(order, axis=1)
                self.bands_.append(plotter.draw_band(x, bounds, color=color, label=label))
            if len(peaks):
                channel_peaks = peaks[peaks["column"] == column].sort_values("frequency")
                peak_x, peak_y = channel_peaks[["frequency", "power"]].to_numpy().T
                self.peaks_.append(
                    plotter.draw_markers(peak_x, peak_y, color=color, **HOLLOW_MARKER_STYLE)
                )
        self.ax_.set_ymargin(0.08)  # The margin fits a label above the highest peak.
        plotter.finalize_axes("Frequency", "Power spectral density")
        self.peak_labels_ = _annotate_peaks(self.ax_, peaks)
        return self

    def _select_channels(self, channels: Any, n_channels: int) -> dict[Any, int]:
        """Map each requested channel to its column index."""
        names = range(n_channels) if self.channel_names is None else self.channel_names
        columns = {name: column for column, name in enumerate(names)}
        if channels is None:
            return columns
        requested = [channels] if np.isscalar(channels) else list(channels)
        if not requested or not set(requested) <= columns.keys():
            raise ValueError(
                f"channels must be a non-empty subset of {list(columns)}; got {channels!r}."
            )
        return {name: columns[name] for name in requested}

    def _select_peaks(self, column_by_channel: dict[Any, int], n_peaks: int) -> pd.DataFrame:
        """Return the first `n_peaks` peaks of each selected channel, with its index in `column`."""
        if self.peaks is None:
            return pd.DataFrame()
        columns = self.peaks["channel"].map(column_by_channel) if "channel" in self.peaks else 0
        peaks = self.peaks.assign(column=columns).dropna(subset="column")
        return peaks.groupby("column").head(n_peaks)

    def _format_label(self, name: str | None, channel: Any) -> str:
        if np.ndim(self.spectrum) == 1:
            return "Spectrum" if name is None else name
        channel_label = f"Channel {channel}" if self.channel_names is None else channel
        return channel_label if name is None else f"{name}: {channel_label}"


def _lighten_color(color: Any) -> Array:
    """Blend `color` with white. With transparency, the shade would depend on the downsampling."""
    from matplotlib.colors import to_rgb

    return 0.7 + 0.3 * np.array(to_rgb(color))


def _annotate_peaks(ax: Any, peaks: pd.DataFrame) -> list[Any]:
    """Label `peaks` in order, skipping each label that would overlap an earlier one."""
    from matplotlib.patheffects import withStroke

    annotations, label_centers = [], np.empty((0, 2))
    label_size = PEAK_LABEL_SIZE * ax.figure.dpi / 72
    for peak in peaks.itertuples():
        anchor = ax.transData.transform((peak.frequency, peak.power))
        # Near the right edge, the label extends to the left to stay inside the axes.
        direction = 1 if anchor[0] < ax.bbox.x1 - label_size[0] else -1
        center = anchor + np.array([direction * label_size[0] / 2, 0])
        if (np.abs(label_centers - center) < label_size).all(axis=1).any():
            continue
        label_centers = np.vstack([label_centers, center])
        annotation = ax.annotate(
            f"{peak.frequency:.4g} (period {peak.period:.4g})",
            (peak.frequency, peak.power),
            xytext=(4 * direction, 5),
            textcoords="offset points",
            horizontalalignment="left" if direction > 0 else "right",
            fontsize="small",
            path_effects=[withStroke(linewidth=2.5, foreground=ax.get_facecolor())],
        )
        annotations.append(annotation)
    return annotations
