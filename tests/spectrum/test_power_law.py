"""Tests of `estimate_power_law` against simulated exponents and a gamma GLM."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import signal

from skvar import SpectralTrendFilter

FS, N_SAMPLES = 250, 30_000
FREQUENCIES = np.fft.rfftfreq(N_SAMPLES, 1 / FS).clip(FS / N_SAMPLES)
PEAKS = {
    "gaussian": np.exp(-((FREQUENCIES - 10) ** 2) / 4),
    "oscillator": 1 / (1 + ((FREQUENCIES**2 - 100) / 15) ** 2),
    "band": np.abs(FREQUENCIES - 10) < 2,
    "line": 100 * (np.abs(FREQUENCIES - 10) < 0.005),
}


def simulate_series(spectrum, seed):
    """Return Gaussian noise with the two-sided density `spectrum` at `FREQUENCIES`."""
    noise = np.random.default_rng(seed).normal(size=N_SAMPLES)
    return np.fft.irfft(np.fft.rfft(noise) * np.sqrt(spectrum * FS))


@pytest.mark.parametrize("exponent", [1, 2])
@pytest.mark.parametrize("peak", PEAKS)
def test_exponent_is_recovered_beside_alpha_peak(exponent, peak):
    spectrum = 100 * FREQUENCIES ** -float(exponent) + 10.0 ** (3 - exponent) * PEAKS[peak]
    model = SpectralTrendFilter(fs=FS).fit(simulate_series(spectrum, 20 + exponent))
    estimate = model.estimate_power_law(2, 40).iloc[0]
    assert estimate.exponent == pytest.approx(exponent, abs=0.08)
    assert estimate.offset == pytest.approx(2, abs=3 * estimate.offset_se)


def test_estimate_without_peaks_matches_gamma_glm():
    y = simulate_series(FREQUENCIES**-1.5, 0)
    frequencies, power = signal.periodogram(y, FS)
    is_in_band = (frequencies >= 2) & (frequencies <= 40)
    design = sm.add_constant(-np.log(frequencies[is_in_band]))
    glm = sm.GLM(power[is_in_band], design, sm.families.Gamma(sm.families.links.Log())).fit(scale=1)
    expected = (np.array([glm.params, glm.bse]) / [np.log(10), 1]).ravel()
    model = SpectralTrendFilter(100, fs=FS, onesided=True).fit(y)
    assert_allclose(model.estimate_power_law(2, 40).iloc[0], expected, atol=3e-4)


def test_table_has_one_row_per_channel():
    frame = pd.DataFrame({"Cz": simulate_series(1 / FREQUENCIES, 0), "Oz": simulate_series(1, 1)})
    table = SpectralTrendFilter(fs=FS).fit(frame).estimate_power_law(1, np.inf)
    assert list(table) == ["offset", "exponent", "offset_se", "exponent_se"]
    assert table.exponent.to_dict() == pytest.approx({"Cz": 1, "Oz": 0}, abs=0.03)


def test_welch_estimate_is_accepted():
    y = simulate_series(FREQUENCIES**-1.5 + PEAKS["gaussian"] / 3, 0)
    model = SpectralTrendFilter(fs=FS, precomputed=True).fit(*signal.welch(y, FS, nperseg=500))
    assert model.estimate_power_law(2, 40).exponent.item() == pytest.approx(1.5, abs=0.08)


def test_band_without_frequencies_raises():
    model = SpectralTrendFilter(100).fit(simulate_series(1, 0))
    with pytest.raises(ValueError, match=r"got 0 from low=2 to high=40.*fs=1"):
        model.estimate_power_law(2, 40)
