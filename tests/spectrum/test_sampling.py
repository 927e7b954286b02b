"""Tests of missing values, uneven and repeated times, and the sampling frequency."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from skvar import SeriesTransformer, SpectralTrendFilter
from skvar.datasets import make_ar_process
from tests.spectrum.simulate import AR4_COEFFICIENTS, NOISE, compute_log_mse, make_tone


@pytest.mark.parametrize("coefficients", [(0.5,), (1.2, -0.94), AR4_COEFFICIENTS])
def test_scattered_missing_values_less_than_double_log_error(coefficients):
    errors = np.zeros(2)
    for seed in range(20, 24):
        data = make_ar_process(2048, coefficients=coefficients, random_state=seed)
        gapped = np.where(np.random.default_rng(seed).random(2048) < 0.12, np.nan, data.y)
        errors += [compute_log_mse(SpectralTrendFilter().fit(y), data) for y in (data.y, gapped)]
    assert errors[1] < 2 * errors[0]


@pytest.mark.parametrize("frequency", [0.05, 0.37, 0.9])
def test_tone_at_random_times_matches_lomb_scargle(frequency):
    times = np.sort(np.random.default_rng(20).uniform(0, 1000, 1000))
    y = pd.Series(2 * np.sin(2 * np.pi * frequency * times) + NOISE[:1000], times)
    model = SpectralTrendFilter().fit(y)
    candidates = frequency + np.linspace(-1e-3, 1e-3, 401)
    expected = candidates[signal.lombscargle(times, y - y.mean(), 2 * np.pi * candidates).argmax()]
    assert_allclose(model.peaks().frequency, [expected], atol=5e-5)
    assert model.band_power(frequency - 0.003, frequency + 0.003) == pytest.approx(2, rel=0.15)


def test_change_of_sampling_rate_preserves_smooth_spectrum():
    data = make_ar_process(40_000, coefficients=(1.9737, -0.9801), random_state=20)
    times = np.r_[:20_000:10, 20_000:40_000:14]
    model = SpectralTrendFilter().fit(pd.Series(data.y[times], times))
    frequencies = [0.004, 0.0127, 0.02, 0.03]
    expected = np.interp(frequencies, data.frequencies, data.spectrum)
    assert_allclose(model.spectral_density(frequencies), expected, rtol=0.35)


@pytest.mark.parametrize(("freq", "period"), [("h", 24), ("15min", 96)])
def test_repeated_daylight_saving_hour_is_averaged(freq, period):
    times = pd.date_range("2022-10-15", "2022-11-25", freq=freq, tz="America/New_York")
    times = times.tz_localize(None)
    y = (
        pd.Series(np.sin(np.pi * (times.hour + times.minute / 60) / 12), times)
        + NOISE[: times.size]
    )
    model = SpectralTrendFilter().fit(y)
    assert model.peaks().period[0] == pytest.approx(period, rel=0.005)
    assert model.time_step_ == pd.Timedelta(days=1) / period
    assert_allclose(model.spectrum_, SpectralTrendFilter().fit(y.groupby(level=0).mean()).spectrum_)


@pytest.mark.parametrize("second_start", [3000, 20_003, 10**9 + 5])
@pytest.mark.parametrize("noise_std", [0, 0.1, 1])
def test_tone_across_long_gap_is_one_peak(second_start, noise_std):
    times = np.r_[:500, second_start : second_start + 500]
    y = pd.Series(np.sin(2 * np.pi * 0.1234 * times) + noise_std * NOISE[:1000], times)
    assert_allclose(SpectralTrendFilter().fit(y).peaks().frequency, [0.1234], atol=5e-4)


@pytest.mark.parametrize("lam", ["auto", 10])
def test_auto_fs_is_rate_of_numeric_index(lam):
    y = make_tone(0.0559, 2000) + NOISE[:2000]
    in_seconds = pd.Series(y, 3 + np.arange(2000) / 10_000)
    model, expected = SpectralTrendFilter(lam).fit(in_seconds), SpectralTrendFilter(lam, fs=1e4)
    assert model.fs_ == pytest.approx(10_000)
    assert_allclose(model.spectrum_, expected.fit(y).spectrum_, rtol=1e-6)
    assert model.peaks().frequency[0] == pytest.approx(559, abs=0.5)
    assert model.score(in_seconds[:500]) == pytest.approx(expected.score(y[:500]))
    assert SpectralTrendFilter(lam, fs=2).fit(in_seconds).fs_ == 2
    assert (
        SpectralTrendFilter(lam).fit(in_seconds.set_axis(pd.date_range(0, periods=2000))).fs_ == 1
    )


def test_few_irregular_times_do_not_change_step():
    times = 5 * np.arange(1000)
    times[600:] -= 4
    y = pd.Series(np.sin(2 * np.pi * times / 60) + NOISE[:1000], pd.to_timedelta(times, "min"))
    model = SpectralTrendFilter().fit(y)
    assert model.time_step_ == pd.Timedelta(minutes=5)
    assert_allclose(model.peaks().period, [12], rtol=0.005)


def test_score_uses_rate_of_new_index():
    model = SpectralTrendFilter(np.inf).fit(pd.Series(NOISE[:2000], np.arange(2000) / 10))
    frequencies, power = np.array(signal.periodogram(NOISE[:501], fs=5))[:, 1:]
    spectrum = model.spectral_density(frequencies)
    expected = -np.mean(np.log(spectrum) + power / 2 / spectrum)
    assert model.score(pd.Series(NOISE[:501], np.arange(501) / 5)) == pytest.approx(expected)


@pytest.mark.parametrize("taper", [False, True, 0.1])
def test_gaps_in_one_channel_do_not_affect_another(taper):
    channels = NOISE[:1000].reshape(500, 2).cumsum(axis=0)
    channels[::9, 0] = np.nan
    model = SpectralTrendFilter(10, taper=taper)
    expected = [model.fit(channel).periodogram_ for channel in channels.T]
    assert_allclose(model.fit(channels).periodogram_.T, expected, rtol=1e-5)


def test_transformer_matches_fit_at_uneven_times():
    times = np.sort(np.random.default_rng(0).uniform(0, 3, 300))
    frame = pd.DataFrame(NOISE[:600].reshape(300, 2), times, ["a", "b"])
    spectra = SeriesTransformer(SpectralTrendFilter(), axis=0).fit_transform(frame)
    model = SpectralTrendFilter().fit(frame["b"])
    assert_allclose(spectra["b"], model.spectrum_, rtol=1e-6)
    assert_allclose(spectra.index, model.frequencies_)


@pytest.mark.parametrize(
    ("index", "message"),
    [([5] * 6, "every time in the index is 5"), ([0, 1, 2, 0, 1, 2], "shuffled: 0 follows 2")],
)
def test_invalid_index_raises_with_remedy(index, message):
    with pytest.raises(ValueError, match=f"{message}.*reset_index"):
        SpectralTrendFilter().fit(pd.Series(NOISE[:6], index))
