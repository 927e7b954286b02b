"""Tests of prewhitening, the `taper` parameter and harmonic series."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, signal
from statsmodels.regression.linear_model import burg
from statsmodels.tsa.arima_process import arma_acovf
from statsmodels.tsa.stattools import levinson_durbin

from skvar import SpectralTrendFilter
from skvar._spectrum.prewhitening import (
    compute_innovations,
    compute_recoloring_gains,
    fit_autoregressions,
)
from skvar.datasets import make_ar_process
from tests.spectrum.simulate import AR4_COEFFICIENTS, NOISE, load_series, make_tone

AR4_SERIES = make_ar_process(4000, coefficients=AR4_COEFFICIENTS, random_state=20).y
AR_POLYNOMIAL = np.append(1, -np.array(AR4_COEFFICIENTS))


def compute_reflections(polynomial):
    """Return the partial autocorrelations of an autoregression, shape (1, order)."""
    autocovariances = arma_acovf(polynomial, [1], polynomial.size)
    return levinson_durbin(autocovariances, polynomial.size - 1, isacov=True)[2][None, 1:].copy()


@pytest.mark.parametrize("missing_fraction", [0, 0.2, 0.7])
def test_innovations_match_cholesky_whitening(missing_fraction):
    is_observed = np.random.default_rng(0).random(80) >= missing_fraction
    covariance = linalg.toeplitz(arma_acovf(AR_POLYNOMIAL, [1], 80))[is_observed][:, is_observed]
    expected = linalg.solve(linalg.cholesky(covariance, lower=True), AR4_SERIES[:80][is_observed])
    rows = np.where(is_observed, AR4_SERIES[:80], np.nan)[None]
    actual = compute_innovations(rows, compute_reflections(AR_POLYNOMIAL), np.array([0]))[0]
    assert_allclose(actual[is_observed], expected, atol=1e-6)
    assert not actual[~is_observed].any()


def test_recoloring_gains_match_freqz():
    response = signal.freqz(1, AR_POLYNOMIAL, np.arange(1, 50) / 100, fs=1)[1]
    gains = compute_recoloring_gains(compute_reflections(AR_POLYNOMIAL), 100)[0]
    assert_allclose(gains, np.abs(response) ** 2, rtol=1e-7)


def test_burg_estimate_is_close_to_statsmodels():
    expected = compute_reflections(np.append(1, -burg(AR4_SERIES, 4)[0]))
    assert_allclose(fit_autoregressions(AR4_SERIES[None]), expected, atol=0.01)


@pytest.mark.parametrize("parameters", [{"lam": 10}, {"cv": 3}, {"taper": False}])
def test_auto_taper_gives_raw_periodogram_at_given_lam(parameters):
    model = SpectralTrendFilter(**parameters).fit(AR4_SERIES)
    assert_allclose(model.periodogram_, signal.periodogram(AR4_SERIES)[1][1:-1] / 2)
    assert model.taper_ == 0


def test_path_matches_fit_at_given_lam():
    expected = SpectralTrendFilter(30).fit(AR4_SERIES).spectrum_
    assert_allclose(SpectralTrendFilter().path(AR4_SERIES, lams=[30]).fits[0], expected, rtol=1e-6)


@pytest.mark.parametrize("taper", [1, 0.6, "hann"])
def test_invalid_taper_raises(taper):
    with pytest.raises(ValueError, match="taper must be 'auto', a bool or a fraction"):
        SpectralTrendFilter(taper=taper).fit(AR4_SERIES)


@pytest.mark.parametrize("amplitude", [1, 50])
@pytest.mark.parametrize("bounds", [(0, 400), (3600, 4000), (0, 1300), (1800, 2200)])
def test_tone_burst_keeps_its_power_in_steep_spectrum(amplitude, bounds):
    burst = np.zeros(4000)
    burst[slice(*bounds)] = amplitude * make_tone(0.35, np.ptp(bounds))
    model = SpectralTrendFilter().fit(AR4_SERIES + burst)
    assert model.band_power(0.33, 0.37) == pytest.approx(burst.var(), rel=0.12)
    assert np.abs(model.peaks().frequency - 0.35).min() < 0.002


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
@pytest.mark.parametrize("step_index", [50, 333, 970])
def test_spectrum_is_invariant_to_time_reversal(step_index, missing_fraction):
    y = NOISE[:1000] + 20 * (np.arange(1000) > step_index)
    y[np.random.default_rng(0).random(1000) < missing_fraction] = np.nan
    forward, backward = (SpectralTrendFilter().fit(values) for values in (y, y[::-1]))
    assert_allclose(forward.spectrum_, backward.spectrum_, rtol=1e-5)


def test_harmonics_of_drifting_fundamental_are_peaks():
    phases = 2 * np.pi * np.cumsum(np.linspace(0.0099, 0.0101, 1000))
    y = sum(np.sin(harmonic * phases + harmonic**2) for harmonic in range(1, 13)) + NOISE[:1000]
    frequencies = SpectralTrendFilter().fit(y).peaks().frequency
    assert_allclose(np.sort(frequencies), np.arange(1, 13) / 100, atol=1e-3)


def test_broad_peak_is_detected_beside_strong_narrow_peak():
    peaks = SpectralTrendFilter(fs=1000).fit(load_series("lfp")).peaks()
    assert_allclose(peaks.frequency, [6, 100], rtol=0.1)


def test_second_highest_peak_of_vowel_is_its_seventh_harmonic():
    peaks = SpectralTrendFilter(fs=10_000).fit(load_series("speech")).peaks()
    assert_allclose(peaks.frequency[:2], [559, 657], atol=5)


@pytest.mark.parametrize("name", ["lfp", "eeg_o1", "speech"])
def test_spectrum_of_real_series_preserves_variance(name):
    y = load_series(name)
    assert SpectralTrendFilter().fit(y).spectrum_.sum() * 2 / y.size == pytest.approx(y.var(), 0.05)
