"""The estimator of a power spectral density."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from .._base.docstrings import fill_docstring
from .._base.estimator import BaseFilter, RegularizationPath
from .._base.parameters import build_model
from .._data.channels import ChannelGrid, read_channel_rows, read_channels
from .._data.columns import read_numbers
from .._data.layout import ParsedInput
from .._data.table import convert_to_array_or_pandas, read_weights, record_columns
from .._losses import WhittleLoss
from .._solvers.problem import Model
from .._utils.arrays import Array
from .._utils.validation import check_choice, check_number, is_auto
from .layout import (
    SpectrumLayout,
    compute_density_scale,
    compute_fourier_frequencies,
    read_ordinates,
    resolve_fs,
)
from .ordinates import Ordinates
from .periodogram import Periodogram, compute_periodogram
from .queries import SpectrumQueries
from .result import SpectrumFit, fit_spectra


@fill_docstring
class SpectralTrendFilter(SpectrumQueries):
    """Trend filter for the log spectrum of a series.

    The log scale α = log γ minimizes the penalized Whittle negative log-likelihood::

        Σ (2α + n·I·exp(−2α)/2) + λ·P(α)

    where I is the periodogram, P is a penalty on the differences of α, and the sum is over the
    Fourier frequencies j·fs/n for j = 1, ..., ⌊(n − 1)/2⌋. By default, spectral lines are estimated
    separately from the smooth background, and the spectrum preserves the variance of the series.

    With several channels, each array over frequency has one column per channel, and ``lines_``,
    ``knots_``, ``slope_changes_``, ``edf_`` and ``taper_`` have one entry per channel.

    Parameters
    ----------
    {penalty_parameters}
    fs : float or "auto", default="auto"
        The sampling frequency, in observations per unit of time. "auto" is the rate of a numeric
        pandas index, in cycles per its unit, and otherwise 1.
    taper : float, bool or "auto", default="auto"
        The control of spectral leakage. A number from 0 to 0.5 is the fraction of each end that a
        Tukey window tapers, and 0 or False gives the raw periodogram. True removes pure tones and
        prewhitens the rest, which keeps the power at the ends. "auto" is True if ``lam="auto"``
        and ``cv`` is None, and otherwise False.
    onesided : bool, default=False
        Whether to double the periodogram and the spectrum, which gives the one-sided scale of
        ``scipy.signal.periodogram``.
    precomputed : bool, default=False
        Whether ``fit`` takes frequencies and periodogram ordinates instead of a series. The
        spectrum has the scale of the ordinates, and ``onesided`` declares that scale. Their
        dispersion and autocorrelation are estimated from the data.
    separate_lines : bool or "auto", default="auto"
        Whether to exclude spectral lines from the background fit, smooth broad peaks less, and
        correct the total power. "auto" does so only if ``lam="auto"`` and ``cv`` is None.
    {tuning_parameters}

    Attributes
    ----------
    frequencies_ : ndarray of shape (n_frequencies,)
        The Fourier frequencies in the units of ``fs``, or the given ones if ``precomputed``.
    periodogram_ : ndarray of shape (n_frequencies,) or (n_frequencies, n_channels)
        The periodogram after leakage control, or the given ordinates if ``precomputed``.
    spectrum_ : ndarray of shape (n_frequencies,) or (n_frequencies, n_channels)
        The expected periodogram, 2γ²/(n·fs), or twice that if ``onesided``.
    background_ : ndarray of shape (n_frequencies,) or (n_frequencies, n_channels)
        The spectrum without its lines.
    lines_ : ndarray of shape (n_lines,), or list of ndarray
        The frequencies of the spectral lines, which may lie between the Fourier frequencies.
    log_scale_ : ndarray of shape (n_frequencies,) or (n_frequencies, n_channels)
        The log scale α at each frequency.
    taper_ : float or ndarray of shape (n_channels,)
        The taper fraction that was applied, which is 0 unless ``taper`` is a number.
    fs_ : float
        The sampling frequency that was used.
    time_step_ : float, Timedelta, DateOffset or None
        The sampling interval in the units of the index, or None if the times are positions. With
        dates and ``fs="auto"``, it is the unit of the periods.
    {attributes}

    See Also
    --------
    TrendFilterLogVariance : Trend filter for the log variance of a series.
    SpectrumDisplay : Plot of a fitted spectrum.

    Notes
    -----
    **Lines.** A line significantly exceeds the running median, at a family-wise error rate of 5%,
    and also its nearest neighbors. Any peak of one or two ordinates is a line. Harmonics mask each
    other, so the multiples of a fundamental are also tested together. A significant cycle of two
    steps with over 5% of the variance is a line at the last frequency. ``knots_``, ``edf_`` and
    ``objective_`` describe the background fit, in which broad peaks have larger weights.

    **Gaps.** A series with gaps or uneven times is prewhitened at any ``lam`` and ``taper``. A tone
    keeps its phase across a gap, unless the gap is longer than all observations together. If
    skipped times would make the series over 32 times as long, or add over four million steps, the
    longest gaps are shortened to one step. For uneven times the step is the lower quartile of the
    intervals. Tones are fitted at the exact times, and the background at the nearest steps.

    **Precomputed ordinates.** Fewer than 14 are treated as raw, and a line is reported at its
    highest ordinate. A harmonic comb with a spacing of ten ordinates or less counts as noise. The
    window is unknown, so the sidelobes of a zero-padded line can be reported as peaks. So can the
    edge of the notch that detrending leaves at zero frequency.

    **Range.** Ordinates below 10⁻²⁶ of the largest are rounding error, and are raised to that
    level. A constant series, fewer than three values, a shuffled index, and an array with over 16
    channels and over twice as many channels as rows are errors.

    References
    ----------
    * Whittle, P. (1953). Estimation and information in stationary time series.
      Arkiv för Matematik, 2(5), 423–434.
    * Pawitan, Y. and O'Sullivan, F. (1994). Nonparametric spectral density estimation using
      penalized Whittle likelihood. Journal of the American Statistical Association, 89(426),
      600–610.
    * Percival, D. B. and Walden, A. T. (1993). Spectral Analysis for Physical Applications.
      Cambridge University Press.

    Examples
    --------
    >>> import numpy as np
    >>> from skvar import SpectralTrendFilter
    >>> noise = np.random.default_rng(0).normal(size=1000)
    >>> tone = np.sin(2 * np.pi * 50 * np.arange(1000) / 250)
    >>> model = SpectralTrendFilter(fs=250).fit(noise + tone)
    >>> model.lines_.round(1)
    array([50.])
    >>> round(model.band_power(49, 51), 1)
    0.5
    """

    def __init__(
        self,
        lam: float | str = "auto",
        *,
        penalty: str = "lasso",
        order: int = 2,
        shape: str | None = None,
        solver: str = "auto",
        fs: float | str = "auto",
        taper: float | bool | str | None = "auto",
        onesided: bool = False,
        precomputed: bool = False,
        separate_lines: bool | str = "auto",
        cv: Any = None,
        lams: Any = None,
        one_standard_error: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.lam = lam
        self.penalty = penalty
        self.order = order
        self.shape = shape
        self.solver = solver
        self.fs = fs
        self.taper = taper
        self.onesided = onesided
        self.precomputed = precomputed
        self.separate_lines = separate_lines
        self.cv = cv
        self.lams = lams
        self.one_standard_error = one_standard_error
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = not self.precomputed
        tags.target_tags.required = bool(self.precomputed)
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the spectrum.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, n_channels)
            The series, with one channel per column. NaN values and times that are absent from a
            pandas index are gaps. The times may be uneven, and the values at a repeated time are
            averaged. If ``precomputed``, ``X`` holds the frequencies.
        y : array-like of shape (n_samples,), default=None
            The periodogram ordinates if ``precomputed``. Otherwise it is ignored.

        Returns
        -------
        self : SpectralTrendFilter
            The fitted estimator.

        Examples
        --------
        >>> import numpy as np
        >>> from skvar import SpectralTrendFilter
        >>> noise = np.random.default_rng(0).normal(size=500)
        >>> model = SpectralTrendFilter(lam=100).fit(noise)
        >>> model.frequencies_[:2].tolist(), model.spectrum_.shape
        ([0.002, 0.004], (249,))
        """
        model, parsed = self._start_fit(X, y, None)
        layout = parsed.layout
        result = self._spectrum_fit = self._fit_ordinates(layout.ordinates, model)
        self._set_fitted_attributes(result.penalized_fit, parsed)

        # The public arrays are copies, so modifying one in place cannot affect later results.
        self.frequencies_ = layout.frequencies.copy()
        self.periodogram_ = layout.label_values(layout.densities.copy())
        self.fs_, self.time_step_ = layout.fs, layout.time_step
        self.taper_ = layout.label_series_results(layout.taper_fractions)
        theta = result.evaluate_spectrum()
        self.spectrum_ = self._apply_inverse_link(theta)
        self.log_scale_ = layout.label_values(theta + layout.log_scale_offset)
        if result.separation is None:
            self.background_ = self.spectrum_.copy()
            lines = [np.empty(0) for _ in theta]
        else:
            self.background_ = self._apply_inverse_link(result.evaluate_background())
            is_center = result.separation.is_line_center
            frequencies = layout.locate_lines(*np.nonzero(is_center))
            lines = np.split(frequencies, is_center.sum(axis=1).cumsum()[:-1])
        self.lines_ = layout.label_series_results(lines)
        return self

    def filter_rows(self, rows: Any, residual: bool = False) -> Array:
        """Estimate the spectrum of each row as a separate series, with its own λ.

        ``SeriesTransformer`` calls this method. The estimator is not modified.

        Parameters
        ----------
        rows : array-like of shape (n_series, n_times)
            One series per row, or one row of evenly spaced ordinates each if ``precomputed``.
            Numeric or date column labels of a DataFrame are the times of the series.
        residual : bool, default=False
            Whether to return the periodogram divided by the spectrum instead of the spectrum.

        Returns
        -------
        ndarray of shape (n_series, n_frequencies)
            The spectra or the residual ratios.

        Examples
        --------
        >>> import numpy as np
        >>> from skvar import SpectralTrendFilter
        >>> rows = np.random.default_rng(0).normal(size=(3, 100))
        >>> SpectralTrendFilter(lam=100).filter_rows(rows).shape
        (3, 49)
        """
        model = self._make_model()
        if not self.precomputed:
            grid = read_channel_rows(rows)
            periodogram = self._compute_periodogram(grid)
            scale = compute_density_scale(resolve_fs(self.fs, grid.rate), self.onesided)
            ordinates = Ordinates.from_periodogram(periodogram, scale)
            densities = periodogram.compute_densities(scale)
        elif len(rows := read_numbers(rows, "rows")) > 1 and np.isnan(rows).any():
            # The observed frequencies differ by row.
            return np.vstack([self.filter_rows(row[None], residual) for row in rows])
        else:
            ordinates, densities = Ordinates.from_values(rows), rows
        result = self._fit_ordinates(ordinates, model, share_lam=False)
        spectra = model.loss.apply_inverse_link(result.evaluate_spectrum())
        return densities / spectra if residual else spectra

    @property
    def objective_(self) -> float:
        """The minimum of the objective, summed over the channels."""
        objective = super().objective_
        total_weight = self._result.data.panel.weights.sum()
        return float(objective + self._layout.log_scale_offset * total_weight)

    def path(
        self, X: Any, y: Any = None, lams: Any = None, *, sample_weight: Any = None
    ) -> RegularizationPath:
        """Fit the spectrum along a grid of λ. The estimator is not modified.

        As at any given λ, lines are separated only if ``separate_lines=True``, and a series
        without gaps is prewhitened only if ``taper=True``.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, n_channels)
            The series, or the frequencies if ``precomputed``, as in ``fit``.
        y : array-like of shape (n_samples,), default=None
            The periodogram ordinates if ``precomputed``.
        lams : array-like of shape (n_lams,), default=None
            The grid. The default is the estimator's ``lams``, or else a decreasing grid from a
            polynomial fit to nearly the periodogram.
        sample_weight : None
            Not supported. It is present for consistency with the other filters.

        Returns
        -------
        lams : ndarray of shape (n_lams,)
            The grid.
        fits : ndarray of shape (n_lams, n_frequencies) or (n_lams, n_frequencies, n_channels)
            The spectrum at each λ.
        edf : ndarray of shape (n_lams,) or (n_lams, n_channels)
            The effective degrees of freedom at each λ.

        Examples
        --------
        >>> import numpy as np
        >>> from skvar import SpectralTrendFilter
        >>> noise = np.random.default_rng(0).normal(size=500)
        >>> SpectralTrendFilter().path(noise, lams=[1000, 100]).fits.shape
        (2, 249)
        """
        estimator = clone(self).set_params(taper=False) if is_auto(self.taper) else self
        path = BaseFilter.path(estimator, X, y, lams, sample_weight=sample_weight)
        if is_auto(self.separate_lines) or not self.separate_lines:
            return path
        models = (clone(self).set_params(lam=lam).fit(X, y) for lam in path.lams)
        spectra, edf = zip(*((model.spectrum_, model.edf_) for model in models), strict=True)
        return RegularizationPath(path.lams, np.array(spectra), np.array(edf))

    @available_if(lambda self: self.precomputed)
    def predict(self, X: Any) -> Array:
        """Evaluate the fitted spectrum. This method is available only if ``precomputed``.

        Parameters
        ----------
        X : array-like of shape (n_frequencies,) or (n_frequencies, 1)
            The frequencies.

        Returns
        -------
        ndarray of shape (n_frequencies,)
            The power spectral density, as from ``spectral_density``.

        Examples
        --------
        >>> import numpy as np
        >>> from skvar import SpectralTrendFilter
        >>> frequencies = np.arange(1.0, 11.0)
        >>> model = SpectralTrendFilter(lam=1, precomputed=True).fit(frequencies, 2**frequencies)
        >>> model.predict([2.5]).round(2).tolist()
        [5.66]
        """
        return self.spectral_density(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean Whittle log-likelihood of new data under the fitted spectrum.

        It is the mean of −(log S + I/S) over frequencies and channels, where S is the fitted
        spectrum and I is the periodogram of the new data.

        Parameters
        ----------
        X : array-like of shape (n_samples,) or (n_samples, n_channels)
            A series of any length with the fitted channels, or the frequencies if ``precomputed``.
        y : array-like of shape (n_samples,), default=None
            The periodogram ordinates if ``precomputed``. Otherwise it is ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each ordinate. It requires ``precomputed=True``.

        Returns
        -------
        float
            The mean log-likelihood. Higher is better.

        Examples
        --------
        >>> import numpy as np
        >>> from skvar import SpectralTrendFilter
        >>> train, test = np.random.default_rng(0).normal(size=(2, 500))
        >>> model = SpectralTrendFilter(lam=1e4).fit(train)
        >>> model.score(test) > model.score(3 * test)
        True
        """
        check_is_fitted(self)
        layout = self._layout
        if layout.is_precomputed:
            frequencies, ordinates = read_ordinates(X, y, layout.fs)
        elif sample_weight is not None:
            raise ValueError(
                "sample_weight must be None unless precomputed=True; got a "
                f"{type(sample_weight).__name__}. To weight the ordinates, pass them as y with "
                "precomputed=True."
            )
        else:
            assert layout.ordinates.periodogram is not None
            grid = self._read_channels(X, reset=False)
            fs = layout.convert_sampling_rate(grid)
            frequencies = compute_fourier_frequencies(grid.values.shape[1], fs)
            periodogram = compute_periodogram(grid, layout.ordinates.periodogram.taper)
            ordinates = periodogram.compute_densities(compute_density_scale(fs, layout.onesided))

        is_observed = ~np.isnan(ordinates[0])
        weights = read_weights(sample_weight, is_observed.size)[is_observed]
        offsets, loss = self._result.data.levels[:, None], self._result.model.loss
        times = self._get_query_points(frequencies[is_observed]).times
        theta = self._spectrum_fit.evaluate_spectrum(times) - offsets
        losses = (
            loss.compute_value(theta, ordinates[:, is_observed] * np.exp(-2 * offsets)) + offsets
        )
        return -float(loss.convert_to_test_loss(np.average(losses.mean(axis=0), weights=weights)))

    def _fit_ordinates(
        self, ordinates: Ordinates, model: Model, share_lam: bool = True
    ) -> SpectrumFit:
        """Fit `ordinates` with one λ for all series if `share_lam`, or else with one per series."""
        tuning = self._parse_tuning_options(share_lam)
        separate = tuning.is_model_based if is_auto(self.separate_lines) else self.separate_lines
        return fit_spectra(ordinates, model, tuning, bool(separate))

    def _make_model(self) -> Model:
        """Validate the parameters and return the penalized Whittle model."""
        if not is_auto(self.fs):
            check_number("fs", self.fs, 1e-300, 1e300, "'auto' or a positive number")
        check_choice("onesided", self.onesided, (False, True))
        check_choice("precomputed", self.precomputed, (False, True))
        check_choice("separate_lines", self.separate_lines, ("auto", False, True))
        if not (is_auto(self.taper) or isinstance(self.taper, bool | np.bool_ | None)):
            check_number("taper", self.taper, 0, 0.5, "'auto', a bool or a fraction from 0 to 0.5")
        return build_model(self, WhittleLoss())

    def _compute_periodogram(self, grid: ChannelGrid) -> Periodogram:
        taper = self._parse_tuning_options().is_model_based if is_auto(self.taper) else self.taper
        # The only valid value that equals 1 is True.
        return compute_periodogram(grid, None if taper == 1 else float(taper or 0))

    def _read_channels(self, X: Any, reset: bool) -> ChannelGrid:
        """Return one row per channel, and record the columns if `reset` or else validate them."""
        X = convert_to_array_or_pandas(X)
        if X.ndim > 2 or X.size == 0:
            check_array(X, ensure_all_finite=False)  # This raises scikit-learn's standard error.
        if reset:
            record_columns(self, X)
        else:
            columns = X if X.ndim == 2 else np.empty((1, 1))
            validate_data(self, columns, reset=False, skip_check_array=True)
        return read_channels(X)

    def _parse_input(self, X: Any, y: Any, sample_weight: Any) -> tuple[Model, ParsedInput]:
        model, onesided = self._make_model(), bool(self.onesided)
        if sample_weight is not None:
            raise ValueError(
                "SpectralTrendFilter takes no sample_weight; got a "
                f"{type(sample_weight).__name__}. Pass sample_weight=None."
            )
        if self.precomputed:
            layout = SpectrumLayout.from_precomputed(X, y, resolve_fs(self.fs), onesided)
            record_columns(self, layout.frequencies)
        else:
            X = convert_to_array_or_pandas(X)
            grid = self._read_channels(X, reset=True)
            channels = grid.values
            # A pipeline passes y with any X, but a single increasing column indicates frequencies.
            is_single = len(channels) == 1
            if y is not None and (X.ndim == 1 or (is_single and _is_increasing(channels[0]))):
                raise ValueError(
                    f"y must be None for a single series; got a {type(y).__name__}. Pass the "
                    "series alone as X, or set precomputed=True to pass frequencies and ordinates."
                )
            names = None
            if X.ndim == 2:
                names = tuple(getattr(self, "feature_names_in_", range(len(channels))))
            periodogram = self._compute_periodogram(grid)
            layout = SpectrumLayout.from_periodogram(periodogram, grid, self.fs, onesided, names)
        return model, ParsedInput(layout, layout.ordinates.data, layout.frequencies)


def _is_increasing(values: Array) -> bool:
    return bool((values[1:] > values[:-1]).all())
