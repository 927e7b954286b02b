"""Generators of synthetic time series with known ground truth."""

from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from sklearn.utils import Bunch

from ._utils.arrays import Array
from ._utils.validation import check_choice, check_number

__all__ = ["make_ar_process", "make_trend", "make_volatility"]

_MAX_ROOT_MODULUS = 0.99999


def _simulate_spline(
    kind: str, n_samples: int, n_knots: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return a random spline with mean 0 and standard deviation 1, and its interior knots."""
    check_choice("kind", kind, ("linear", "steps", "smooth"))
    max_knots = n_samples / 3 - 1
    check_number("n_knots", n_knots, 1, max_knots, f"from 1 to n_samples / 3 - 1 = {max_knots:g}")
    times, spacing = np.arange(n_samples), (n_samples - 1) / (n_knots + 1)
    knots = np.rint(spacing * (np.arange(1, n_knots + 1) + rng.uniform(-0.3, 0.3, n_knots)))
    breakpoints = np.concatenate([[0], knots, [n_samples - 1]])
    knot_values = np.cumsum(rng.uniform(0.5, 1.5, n_knots + 2) * (-1) ** np.arange(n_knots + 2))
    if kind == "steps":
        spline = knot_values[knots.searchsorted(times, side="right")]
    elif kind == "linear":
        spline = np.interp(times, breakpoints, knot_values)
    else:
        spline = CubicSpline(breakpoints, knot_values, bc_type="natural")(times)
    return (spline - spline.mean()) / spline.std(), knots


def _simulate_autoregression(
    name: str, coefficients: Array, n_samples: int, rng: np.random.Generator
) -> Array:
    """Simulate an AR process with unit innovations. `name` is the parameter to cite in errors."""
    from scipy.signal import lfilter  # This import is slow, so it is deferred.

    polynomial = np.append(1.0, -coefficients)
    spectral_radius = np.abs(np.roots(polynomial)).max(initial=0.0)
    if spectral_radius > _MAX_ROOT_MODULUS:
        raise ValueError(
            f"The autoregression with {name}={coefficients.squeeze().tolist()} is not stationary: "
            f"its characteristic roots must have modulus at most {_MAX_ROOT_MODULUS}; got "
            f"{spectral_radius:g}."
        )
    burn_in = int(20 / (1 - spectral_radius))
    return lfilter([1.0], polynomial, rng.normal(size=burn_in + n_samples))[burn_in:]


def _simulate_seasonal_pattern(times: Array, period: float, rng: np.random.Generator) -> Array:
    """Return a sum of harmonics with random phases and amplitudes 1/k, scaled to unit variance."""
    harmonics = np.arange(1, min(int(period / 2), 3) + 1)
    phases = np.outer(times / period, harmonics) + rng.uniform(size=harmonics.size)
    pattern = np.cos(2 * np.pi * phases) @ (1 / harmonics)
    return pattern / pattern.std()


def make_trend(
    n_samples: int = 500,
    *,
    kind: str = "linear",
    n_knots: int = 4,
    noise: float = 0.5,
    autocorrelation: float = 0.0,
    period: Any = None,
    amplitude: float = 1.0,
    seasonal_change: float = 0.0,
    random_state: Any = None,
) -> Bunch:
    r"""Generate a random trend with Gaussian noise and an optional seasonal component.

    The series is

    .. math:: y_t = \mu_t + s_t + \varepsilon_t,

    where the trend :math:`\mu` is a spline with mean 0 and standard deviation 1, :math:`s` is the
    seasonal component, and :math:`\varepsilon` is a stationary Gaussian AR(1) process.

    Parameters
    ----------
    n_samples : int, default=500
        The length of the series.
    kind : {"linear", "steps", "smooth"}, default="linear"
        The type of trend: piecewise linear, piecewise constant or a natural cubic spline.
    n_knots : int, default=4
        The number of interior knots, from 1 to ``n_samples / 3 - 1``.
    noise : float, default=0.5
        The marginal standard deviation of the noise.
    autocorrelation : float, default=0.0
        The AR(1) coefficient of the noise.
    period : float or list of float, default=None
        The seasonal periods in time steps, which need not be integers. Each period adds a random
        pattern of up to three harmonics. If None, there is no seasonal component.
    amplitude : float, default=1.0
        The standard deviation of each seasonal pattern.
    seasonal_change : float, default=0.0
        The linear drift of each pattern from the first time to the last, as a fraction of
        ``amplitude``.
    random_state : int, Generator or None, default=None
        The seed, passed to ``numpy.random.default_rng``.

    Returns
    -------
    Bunch
        A dictionary-like object with the following attributes.

        X : ndarray of shape (n_samples, 1)
            The times, from 0 to ``n_samples - 1``.
        y : ndarray of shape (n_samples,)
            The observations.
        trend : ndarray of shape (n_samples,)
            The true trend.
        seasonal : ndarray of shape (n_samples,)
            The true seasonal component.
        knots : ndarray of shape (n_knots,)
            The times of the knots.

    Examples
    --------
    >>> from skvar.datasets import make_trend
    >>> make_trend(200, random_state=0).X.shape
    (200, 1)
    """
    rng = np.random.default_rng(random_state)
    trend, knots = _simulate_spline(kind, n_samples, n_knots, rng)
    errors = _simulate_autoregression(
        "autocorrelation", np.array([autocorrelation]), n_samples, rng
    )
    y = trend + noise * np.sqrt(1 - autocorrelation**2) * errors
    times, seasonal = np.arange(float(n_samples)), np.zeros(n_samples)
    drift_weights = seasonal_change * np.linspace(-0.5, 0.5, n_samples)
    for period_length in [] if period is None else np.atleast_1d(period).tolist():
        check_number("period", period_length, 2, n_samples, f"from 2 to n_samples={n_samples}")
        mean_pattern = _simulate_seasonal_pattern(times, period_length, rng)
        drift_pattern = _simulate_seasonal_pattern(times, period_length, rng)
        seasonal += amplitude * (mean_pattern + drift_weights * drift_pattern)
    return Bunch(X=times[:, None], y=y + seasonal, trend=trend, seasonal=seasonal, knots=knots)


def make_volatility(
    n_samples: int = 2000,
    *,
    kind: str = "smooth",
    n_knots: int = 4,
    spread: float = 0.5,
    random_state: Any = None,
) -> Bunch:
    r"""Generate independent Gaussian returns with a time-varying standard deviation of about 1%.

    The series is

    .. math:: y_t = \exp(h_t) \, z_t, \qquad z_t \sim N(0, 1),

    where the log scale :math:`h` is a random spline with mean :math:`\log 0.01`.

    Parameters
    ----------
    n_samples : int, default=2000
        The length of the series.
    kind : {"linear", "steps", "smooth"}, default="smooth"
        The type of the log scale: piecewise linear, piecewise constant or a natural cubic spline.
    n_knots : int, default=4
        The number of interior knots, from 1 to ``n_samples / 3 - 1``.
    spread : float, default=0.5
        The standard deviation of the log scale over time.
    random_state : int, Generator or None, default=None
        The seed, passed to ``numpy.random.default_rng``.

    Returns
    -------
    Bunch
        A dictionary-like object with the following attributes.

        X : ndarray of shape (n_samples, 1)
            The times, from 0 to ``n_samples - 1``.
        y : ndarray of shape (n_samples,)
            The returns.
        log_scale : ndarray of shape (n_samples,)
            The logarithm of the true standard deviation.
        variance : ndarray of shape (n_samples,)
            The true variance.
        knots : ndarray of shape (n_knots,)
            The times of the knots.

    Examples
    --------
    >>> from skvar.datasets import make_volatility
    >>> make_volatility(200, random_state=0).variance.shape
    (200,)
    """
    rng = np.random.default_rng(random_state)
    spline, knots = _simulate_spline(kind, n_samples, n_knots, rng)
    log_scale = np.log(0.01) + spread * spline
    return Bunch(
        X=np.arange(float(n_samples))[:, None],
        y=np.exp(log_scale) * rng.normal(size=n_samples),
        log_scale=log_scale,
        variance=np.exp(2 * log_scale),
        knots=knots,
    )


def make_ar_process(
    n_samples: int = 1024, *, coefficients: Any = (1.3, -0.8), random_state: Any = None
) -> Bunch:
    r"""Generate a stationary Gaussian autoregression with unit innovation variance.

    The process and its two-sided spectral density are

    .. math::

        y_t = \sum_{k=1}^p \phi_k y_{t-k} + \varepsilon_t, \qquad
        S(f) = \Bigl| 1 - \sum_{k=1}^p \phi_k e^{-2 \pi i k f} \Bigr|^{-2}.

    Parameters
    ----------
    n_samples : int, default=1024
        The length of the series.
    coefficients : array-like of shape (p,), default=(1.3, -0.8)
        The AR coefficients. The default has a spectral peak at a period of about 8 steps.
    random_state : int, Generator or None, default=None
        The seed, passed to ``numpy.random.default_rng``.

    Returns
    -------
    Bunch
        A dictionary-like object with the following attributes.

        y : ndarray of shape (n_samples,)
            The observations.
        frequencies : ndarray of shape (n_frequencies,)
            The Fourier frequencies strictly between 0 and 0.5 cycles per step, which
            ``SpectralTrendFilter`` also uses.
        spectrum : ndarray of shape (n_frequencies,)
            The true spectral density.

    References
    ----------
    * P. J. Brockwell and R. A. Davis (1991). Time Series: Theory and Methods, 2nd edition.
      Springer.

    Examples
    --------
    >>> from skvar.datasets import make_ar_process
    >>> make_ar_process(101, random_state=0).spectrum.shape
    (50,)
    """
    coefficients = np.asarray(coefficients, dtype=float)
    rng = np.random.default_rng(random_state)
    y = _simulate_autoregression("coefficients", coefficients, n_samples, rng)
    frequencies = np.arange(1, (n_samples + 1) // 2) / n_samples
    response = np.polyval(np.append(1.0, -coefficients), np.exp(2j * np.pi * frequencies))
    return Bunch(y=y, frequencies=frequencies, spectrum=np.abs(response) ** -2)
