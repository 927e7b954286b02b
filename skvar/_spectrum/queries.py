"""The public methods that read a fitted spectrum: its values, band, power, power law and peaks."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import BaseFilter
from .._utils.arrays import Array
from .._utils.validation import check_level, check_number
from .layout import SpectrumLayout
from .peaks import tabulate_peaks
from .power_law import tabulate_power_laws
from .result import SpectrumFit


class SpectrumQueries(BaseFilter):
    """Base class of the spectral filter, with the methods that only read its fit."""

    _layout: SpectrumLayout
    _spectrum_fit: SpectrumFit

    def spectral_density(self, frequencies: Any) -> Array:
        """Evaluate the fitted spectrum at arbitrary frequencies.

        Parameters
        ----------
        frequencies : array-like of shape (n_frequencies,)
            The frequencies, in the units of ``fs``. Unless ``precomputed``, values outside
            [0, fs/2] are folded into that range.

        Returns
        -------
        ndarray of shape (n_frequencies,) or (n_frequencies, n_channels)
            The power spectral density, on the scale of ``spectrum_``.

        Examples
        --------
        >>> import numpy as np
        >>> from skvar import SpectralTrendFilter
        >>> noise = np.random.default_rng(0).normal(size=500)
        >>> SpectralTrendFilter(lam=1e4).fit(noise).spectral_density([0.1, 0.4]).round().tolist()
        [1.0, 1.0]
        """
        times = self._get_query_points(frequencies).times
        return self._apply_inverse_link(self._spectrum_fit.evaluate_spectrum(times))

    def confidence_band(self, X: Any = None, level: float = 0.95) -> tuple[Array, Array]:
        """Compute a pointwise confidence band for the spectrum.

        It is the posterior band of the ridge filter with the same effective degrees of freedom,
        scaled by the dispersion and autocorrelation of the ordinates. Its coverage equals ``level``
        on average over frequency.

        Parameters
        ----------
        X : array-like of shape (n_frequencies,), default=None
            The frequencies, in the units of ``fs``. The default is ``frequencies_``.
        level : float, default=0.95
            The coverage probability, between 0 and 1.

        Returns
        -------
        lower : ndarray of shape (n_frequencies,) or (n_frequencies, n_channels)
            The lower limits, on the scale of ``spectrum_``.
        upper : ndarray of shape (n_frequencies,) or (n_frequencies, n_channels)
            The upper limits.

        Examples
        --------
        >>> import numpy as np
        >>> from skvar import SpectralTrendFilter
        >>> noise = np.random.default_rng(0).normal(size=500)
        >>> lower, upper = SpectralTrendFilter(lam=1e4).fit(noise).confidence_band([0.25])
        >>> bool(lower[0] < 1 < upper[0])  # The true spectrum is 1.
        True
        """
        times = self._get_query_points(X).times
        check_level(level)
        lower, upper = self._spectrum_fit.compute_band(times, level)
        return self._apply_inverse_link(lower), self._apply_inverse_link(upper)

    def band_power(self, low: float, high: float) -> Any:
        """Compute the variance of the series in a frequency band.

        The result is the integral of the periodogram, so λ does not bias it. Over all frequencies
        it equals the variance of the series, for either value of ``onesided``.

        Parameters
        ----------
        low : float
            The lower edge of the band, in the units of ``fs``.
        high : float
            The upper edge of the band. It may exceed the Nyquist frequency.

        Returns
        -------
        float or ndarray of shape (n_channels,)
            The variance, in the squared units of the series.

        Examples
        --------
        >>> import numpy as np
        >>> from skvar import SpectralTrendFilter
        >>> y = np.random.default_rng(0).normal(size=500)
        >>> model = SpectralTrendFilter(fs=100).fit(y)
        >>> bool(np.isclose(model.band_power(0, 50), y.var()))
        True
        """
        self._check_band(low, high)
        powers = self._layout.integrate_power(low, high)
        return float(powers[0]) if self._layout.channel_names is None else powers

    def estimate_power_law(self, low: float, high: float) -> pd.DataFrame:
        """Fit a power law to the background of the spectrum, without its lines and peaks.

        The background is log₁₀ S = offset − exponent·log₁₀ f, with S on the scale of ``spectrum_``
        and f in the units of ``fs``. Lines are excluded. Broad peaks are added to the model while
        they lower the BIC, and all parameters maximize the Whittle likelihood of the periodogram,
        so the result does not depend on λ.

        Parameters
        ----------
        low : float
            The lowest frequency of the fit, in the units of ``fs``.
        high : float
            The highest frequency of the fit. It may exceed the Nyquist frequency.

        Returns
        -------
        DataFrame
            One row per channel, indexed by its name, with the columns ``offset``, ``exponent``,
            ``offset_se`` and ``exponent_se``. The standard errors allow for the fitted peaks.

        References
        ----------
        * Donoghue, T. et al. (2020). Parameterizing neural power spectra into periodic and
          aperiodic components. Nature Neuroscience, 23(12), 1655–1665.

        Examples
        --------
        >>> import numpy as np
        >>> from skvar import SpectralTrendFilter
        >>> walk = np.random.default_rng(0).normal(size=20_000).cumsum()
        >>> SpectralTrendFilter().fit(walk).estimate_power_law(0, 0.1)["exponent"].round(1).item()
        2.0
        """
        self._check_band(low, high)
        return tabulate_power_laws(self._layout, low, high)

    def peaks(self, level: float | None = 0.95) -> pd.DataFrame:
        """List the statistically significant peaks of the spectrum.

        A local maximum of ``spectrum_`` is significant if it is a spectral line, or if F tests
        show that the mean ordinate around it exceeds the mean at its base on each side.

        Parameters
        ----------
        level : float or None, default=0.95
            The probability that a channel whose spectrum has no peak reports none. None lists
            every local maximum.

        Returns
        -------
        DataFrame
            One row per peak, in order of decreasing prominence. The columns are ``frequency``,
            ``period``, ``power`` and ``prominence``, and also ``channel`` if ``X`` was 2-D.
            Prominence is the height above the higher of the two bases, as in
            ``scipy.signal.peak_prominences``. The frequency of a line is interpolated between the
            Fourier frequencies.

        Examples
        --------
        >>> import numpy as np
        >>> from skvar import SpectralTrendFilter
        >>> noise = np.random.default_rng(0).normal(size=1200)
        >>> y = np.sin(2 * np.pi * np.arange(1200) / 12) + noise
        >>> SpectralTrendFilter().fit(y).peaks()["period"].round(1).tolist()
        [12.0]
        """
        check_is_fitted(self)
        if level is not None:
            check_level(level)
        layout = self._layout
        theta = self._spectrum_fit.evaluate_spectrum(layout.ordinates.times)
        spectra = self._result.model.loss.apply_inverse_link(theta)
        tables = tabulate_peaks(layout, spectra, level)
        if (names := layout.channel_names) is not None:
            tables = [table.assign(channel=name) for table, name in zip(tables, names, strict=True)]
        return pd.concat(tables).sort_values("prominence", ascending=False, ignore_index=True)

    def _check_band(self, low: float, high: float) -> None:
        check_is_fitted(self)
        check_number("low", low, 0, np.inf, "a non-negative frequency")
        check_number("high", high, low, np.inf, f"a frequency of at least low={low!r}")
