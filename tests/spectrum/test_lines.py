"""Tests of line separation, conservation of power, and the error rates of peak detection."""

import numpy as np
import pandas as pd
import pytest
from arch.data import sp500
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from statsmodels.datasets import sunspots

from skvar import SeriesTransformer, SpectralTrendFilter, SpectrumDisplay
from skvar.datasets import make_ar_process
from tests.spectrum.simulate import AR4_COEFFICIENTS, NOISE, load_series, make_tone

parametrize_penalty = pytest.mark.parametrize("penalty", ["lasso", "ridge"])


def simulate_ar(coefficients, n_series, n_samples, seed=0):
    """Simulate AR processes after a burn-in of 500 steps, shape (n_series, n_samples)."""
    innovations = np.random.default_rng(seed).normal(size=(n_series, n_samples + 500))
    return signal.lfilter([1], [1, *-np.array(coefficients)], innovations)[:, -n_samples:]


def simulate_eeg(n_series, n_samples):
    """Simulate red noise plus an alpha rhythm at 1/16 of the sampling frequency."""
    rhythm = simulate_ar((2 * 0.97 * np.cos(np.pi / 8), -(0.97**2)), n_series, n_samples, seed=1)
    return 3 * rhythm / rhythm.std() + simulate_ar((0.98,), n_series, n_samples, seed=2)


def compute_power_ratio(model, y):
    """Return the integral of the fitted spectrum divided by the variance of `y`."""
    return (
        model.spectrum_.sum(axis=0) * (1 if model.onesided else 2) * model.fs_ / len(y) / y.var(0)
    )


@parametrize_penalty
@pytest.mark.parametrize("taper", ["auto", 0, 0.1])
@pytest.mark.parametrize("frequency", [0.1234, 0.12343, 0.12345])
def test_tone_gives_single_line_with_full_power(penalty, taper, frequency):
    y = 10 * make_tone(frequency, 10_000) + NOISE
    model = SpectralTrendFilter(penalty=penalty, taper=taper).fit(y)
    assert compute_power_ratio(model, y) == pytest.approx(1, abs=0.01)
    assert_allclose(model.lines_, [frequency], atol=1e-4)
    assert_array_equal(model.peaks().frequency, model.lines_)
    assert model.band_power(0.12, 0.127) == pytest.approx(50, rel=0.02)
    if taper == "auto":
        assert_allclose(model.background_, 1, atol=0.2)


@parametrize_penalty
@pytest.mark.parametrize("seed", range(3))
def test_seasonality_is_detected_with_linear_trend(penalty, seed):
    y = 100 + 2 * np.arange(144) + 20 * make_tone(1 / 12, 144) + 4 * NOISE[144 * seed :][:144]
    model = SpectralTrendFilter(penalty=penalty).fit(y)
    assert_allclose(model.peaks().period, [12], atol=0.1)
    assert compute_power_ratio(model, y) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("n_samples", range(66, 78))
def test_seasonality_is_detected_with_incomplete_last_cycle(n_samples):
    trend = 100 + 2 * np.arange(n_samples)
    y = trend + 20 * make_tone(1 / 12, n_samples) + 4 * NOISE[:n_samples]
    peaks = SpectralTrendFilter().fit(y).peaks()
    assert peaks.frequency[0] == pytest.approx(1 / 12, abs=0.6 / n_samples)


@pytest.mark.parametrize("n_cycles", [2, 3, 4.5])
def test_low_frequency_tone_is_not_removed_as_trend(n_cycles):
    peaks = SpectralTrendFilter().fit(make_tone(n_cycles / 2000, 2000) + NOISE[:2000]).peaks()
    assert_allclose(2000 * peaks.frequency, [n_cycles], atol=0.51)


def test_spectrum_of_noiseless_trend_matches_periodogram():
    model = SpectralTrendFilter().fit(np.arange(2000.0))
    assert np.mean(np.abs(np.log(model.spectrum_ / model.periodogram_))) < 0.2
    assert model.peaks().empty


def test_untapered_series_with_matching_endpoints_has_no_lines():
    data = make_ar_process(8192, coefficients=AR4_COEFFICIENTS, random_state=106)
    model = SpectralTrendFilter().fit(data.y)
    assert model.lines_.size == 0


def test_nyquist_power_is_preserved():
    y = NOISE[:200] + 2 * (-1) ** np.arange(200)
    model = SpectralTrendFilter().fit(y)
    assert_allclose(model.lines_, [0.495])
    assert_allclose(model.peaks().frequency, [0.495])
    assert compute_power_ratio(model, y) == pytest.approx(1, abs=0.02)
    assert model.background_.max() < 2


def test_short_white_noise_has_low_false_positive_rate():
    model = SpectralTrendFilter().fit(pd.DataFrame(NOISE[:1600].reshape(16, 100), np.arange(16.0)))
    assert model.peaks().channel.nunique() <= 10


def test_confidence_band_covers_red_spectrum_with_weak_leakage():
    is_covered = []
    for seed in range(6):
        data = make_ar_process(8192, coefficients=(1.8, -0.81), random_state=seed)
        lower, upper = SpectralTrendFilter().fit(data.y).confidence_band()
        is_covered.append((lower < data.spectrum) & (data.spectrum < upper))
    assert np.mean(is_covered) > 0.88


def test_weak_line_is_resolved_near_strong_line():
    y = 30 * make_tone(0.2, 4000) + 0.5 * make_tone(0.205, 4000) + NOISE[:4000]
    assert_allclose(SpectralTrendFilter().fit(y).lines_, [0.2, 0.205], atol=0.1 / 4000)


@parametrize_penalty
def test_selected_lam_with_separate_lines_reproduces_default_fit(penalty):
    y = simulate_eeg(1, 2000)[0] + 2 * make_tone(0.3, 2000)
    model = SpectralTrendFilter(penalty=penalty).fit(y)
    refitted = SpectralTrendFilter(
        model.lam_, penalty=penalty, separate_lines=True, taper=True
    ).fit(y)
    assert np.abs(model.lines_ - 0.3).min() < 1e-5
    assert_allclose(refitted.spectrum_, model.spectrum_, rtol=1e-6)
    assert_allclose(refitted.path(y, lams=[model.lam_]).fits[0], model.spectrum_, rtol=1e-6)
    assert_allclose(model.spectral_density(model.frequencies_), model.spectrum_)
    lower, upper = model.confidence_band()
    assert ((lower < model.spectrum_) & (model.spectrum_ < upper)).all()
    assert (model.background_ <= model.spectrum_).all()


@pytest.mark.parametrize("parameters", [{"lam": 50}, {"cv": 3}, {"separate_lines": False}])
def test_fit_without_line_separation_minimizes_objective(parameters):
    model = SpectralTrendFilter(**parameters).fit(make_tone(0.2, 1000) + NOISE[:1000])
    assert model.lines_.size == 0
    assert_array_equal(model.background_, model.spectrum_)
    assert np.mean(model.periodogram_ / model.spectrum_) == pytest.approx(1)


@parametrize_penalty
def test_epoch_spectra_preserve_variance_and_broad_peak_power(penalty):
    epochs = simulate_eeg(60, 320)
    model = SpectralTrendFilter(penalty=penalty, onesided=True)
    spectra = SeriesTransformer(model).fit_transform(epochs)
    assert_allclose(spectra.sum(axis=1) / 320, epochs.var(axis=1), rtol=0.06)
    expected_alpha_power = signal.welch(epochs, nperseg=320)[1][:, 16:27].sum()
    assert spectra[:, 15:26].sum() == pytest.approx(expected_alpha_power, rel=0.2)


def test_lines_are_detected_per_channel():
    frame = pd.DataFrame({"a": NOISE[:2000] + make_tone(0.1, 2000), "b": 1e6 * NOISE[2000:4000]})
    model = SpectralTrendFilter().fit(frame)
    assert [lines.round(4).tolist() for lines in model.lines_] == [[0.1], []]
    assert model.peaks().channel.tolist() == ["a"]
    assert_allclose(compute_power_ratio(model, frame.to_numpy()), 1, atol=0.06)
    assert_allclose(model.band_power(0, 0.5), frame.var(ddof=0))


@given(
    st.integers(3, 300),
    st.sampled_from(["auto", 0, 0.2, 0.5]),
    st.sampled_from([0, 10, np.inf]),
    st.booleans(),
    st.floats(0, 3),
)
def test_band_powers_sum_to_variance(n_samples, taper, lam, onesided, cutoff):
    y = NOISE[n_samples : 2 * n_samples].cumsum()
    if n_samples % 5 == 0 and n_samples > 5:
        y[n_samples // 3 : n_samples // 2] = np.nan
    model = SpectralTrendFilter(lam, fs=6, taper=taper, onesided=onesided).fit(y)
    powers = model.band_power(0, cutoff), model.band_power(cutoff, np.inf)
    assert min(powers) >= 0
    assert sum(powers) == pytest.approx(np.nanvar(y))


def test_weak_band_power_excludes_leakage():
    data = make_ar_process(8000, coefficients=AR4_COEFFICIENTS, random_state=0)
    expected = 2 * data.spectrum[data.frequencies > 0.4].sum() / 8000
    model = SpectralTrendFilter(np.inf, taper=True).fit(data.y)
    assert model.band_power(0.4, 0.5) == pytest.approx(expected, rel=0.12)


@pytest.mark.parametrize("lam", ["auto", 1])
@pytest.mark.parametrize("phi", [0, 0.9])
def test_ar1_noise_has_low_false_positive_rate(lam, phi):
    rows = simulate_ar((phi,), 60, 600)
    assert sum(len(SpectralTrendFilter(lam).fit(y).peaks()) > 0 for y in rows) <= 6


@pytest.mark.parametrize(("penalty", "lam"), [("lasso", 10), ("ridge", 100)])
def test_sunspot_second_harmonic_is_detected(penalty, lam):
    activity = sunspots.load_pandas().data["SUNACTIVITY"]
    periods = SpectralTrendFilter(lam, penalty=penalty).fit(activity).peaks()["period"]
    assert_allclose(periods, [11, 5.5], rtol=0.05)


def test_harmonic_detection_distinguishes_nonlinear_from_linear_cycle():
    cycles = simulate_ar([2 * 0.96 * np.cos(2 * np.pi / 11), -(0.96**2)], 60, 400)
    cycles /= cycles.std()
    model = SpectralTrendFilter(30, penalty="ridge")
    false_positive_rate, true_positive_rate = (
        np.mean(model.fit(rows.T).peaks()["channel"].value_counts() > 1)
        for rows in (cycles, cycles + 0.3 * cycles**2)
    )
    assert false_positive_rate <= 0.1
    assert true_positive_rate >= 0.2


def test_volatility_clustering_causes_no_peaks():
    model = SpectralTrendFilter().fit(np.diff(np.log(sp500.load()["Adj Close"].to_numpy())))
    assert model.peaks().empty
    assert model.edf_ < 15


@pytest.mark.parametrize("lam", ["auto", 3])
@pytest.mark.parametrize("artifact", ["line", "notch"])
def test_power_line_artifact_causes_no_spurious_peaks(lam, artifact):
    y = simulate_eeg(1, 9600)[0]
    if artifact == "line":
        y = y + 20 * make_tone(50.003 / 160, 9600)
    else:
        y = signal.filtfilt(*signal.iirnotch(50, 10, 160), y)
    model = SpectralTrendFilter(lam, fs=160).fit(y)
    assert_allclose(model.peaks().query("2 < frequency < 40").frequency, [10], atol=0.7)
    assert len(model.peaks(None)) >= len(model.peaks(0.5)) >= len(model.peaks(0.999))
    if (lam, artifact) != ("auto", "line"):  # That fit has only the two true maxima.
        assert len(model.peaks(None)) > len(model.peaks(0.5))


@pytest.mark.parametrize("options", [{}, {"nfft": 1024}, {"window": "boxcar", "noverlap": 0}])
def test_smoothing_adapts_to_dispersion_of_welch_estimate(options):
    y = simulate_ar((1.2, -0.8), 1, 10_000)[0]
    frequencies, power = signal.welch(y, nperseg=288, **options)
    model = SpectralTrendFilter(precomputed=True, onesided=True).fit(frequencies, power)
    assert model.edf_ < 35
    assert_allclose(model.peaks().frequency, [0.132], atol=0.01)
    true_spectrum = 2 * np.abs(signal.freqz(1, [1, -1.2, 0.8], frequencies, fs=1)[1]) ** 2
    lower, upper = model.confidence_band()
    assert np.median(upper / lower) < 1.5
    assert np.mean((lower < true_spectrum) & (true_spectrum < upper)) > 0.8
    assert model.band_power(0, 0.5) == pytest.approx(power.sum() * frequencies[1])


def test_harmonic_comb_does_not_inflate_dispersion_of_welch_estimate():
    comb = sum(make_tone(harmonic / 48, 16_000) / harmonic for harmonic in range(1, 24))
    y = 3 * comb + simulate_ar([0.9], 1, 16_000)[0] / 4
    model = SpectralTrendFilter(onesided=True, precomputed=True)
    lower, upper = model.fit(*signal.welch(y, nperseg=1024)).confidence_band()
    assert_allclose(np.sort(model.peaks()["frequency"]), np.arange(1, 24) / 48, atol=1e-3)
    assert np.median(upper / lower) < 1.5


def test_permuted_precomputed_ordinates_match_series_fit():
    y = NOISE[:1001] + make_tone(200 / 1001, 1001)
    model = SpectralTrendFilter(taper=0).fit(y)
    permutation = np.random.default_rng(0).permutation(500)
    precomputed = SpectralTrendFilter(precomputed=True)
    precomputed.fit(model.frequencies_[permutation], model.periodogram_[permutation])
    assert_allclose(precomputed.spectrum_, model.spectrum_[permutation], rtol=1e-6)
    assert_allclose(precomputed.lines_, [200 / 1001])
    assert_allclose(model.lines_, [200 / 1001], atol=0.1 / 1001)


@pytest.mark.parametrize("noise_std", [0, 0.5])
def test_period_is_recovered_across_periodic_gaps(noise_std):
    times = pd.date_range("2024-01-01 09:00", "2024-01-26 16:00", freq="15min")
    y = pd.Series(make_tone(1 / 20, len(times)) + noise_std * NOISE[: len(times)], times)
    business_hours = y.between_time("9:00", "16:00").loc[lambda rows: rows.index.day_of_week < 5]
    model = SpectralTrendFilter().fit(business_hours)
    nan_filled_model = SpectralTrendFilter().fit(business_hours.reindex(times))
    assert_allclose(model.spectrum_, nan_filled_model.spectrum_)
    assert_allclose(model.peaks().period, [20], rtol=0.01)
    assert model.band_power(0.048, 0.052) == pytest.approx(0.5, rel=0.15)


def test_row_with_missing_time_and_value_is_skipped():
    y = pd.Series(NOISE[:50], pd.date_range("2024", periods=50))
    padded = pd.concat([y, pd.Series([np.nan], pd.DatetimeIndex([pd.NaT]))])
    expected = SpectralTrendFilter().fit(y).spectrum_
    assert_allclose(SpectralTrendFilter().fit(padded).spectrum_, expected)


def test_gap_beyond_length_limit_is_collapsed():
    y = pd.Series(NOISE[:1000] + make_tone(0.1, 1000), np.r_[:500, 10**9 : 10**9 + 500])
    model = SpectralTrendFilter().fit(y)
    assert model.frequencies_.size == 500
    assert model.peaks().frequency[0] == pytest.approx(0.1, abs=0.002)


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_results_are_equivariant_at_extreme_scales(scale):
    y = simulate_eeg(1, 1000)[0] + 3 * make_tone(0.3, 1000)
    unscaled, scaled = SpectralTrendFilter().fit(y), SpectralTrendFilter().fit(scale * y)
    assert_allclose(scaled.spectrum_ / scale**2, unscaled.spectrum_, rtol=1e-6)
    assert_allclose(np.divide(scaled.confidence_band(), scale**2), unscaled.confidence_band(), 1e-5)
    assert_allclose(scaled.peaks().frequency, unscaled.peaks().frequency, rtol=1e-12)
    assert scaled.band_power(0.1, 0.4) / scale**2 == pytest.approx(unscaled.band_power(0.1, 0.4))
    assert scaled.score(scale * y) == pytest.approx(unscaled.score(y) - 2 * np.log(scale))


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (1.0, "constant"),
        (np.nan, "no observation"),
        (np.inf, "infinity"),
        (1e200 * NOISE[:400], "too large"),
        (1e-200 * NOISE[:400], "too small"),
    ],
)
def test_invalid_channel_raises_with_its_name(column, cause):
    frame = pd.DataFrame({"Cz": NOISE[:400], "Oz": column})
    with pytest.raises(ValueError, match=f"Channel 'Oz'.*{cause}"):
        SpectralTrendFilter().fit(frame)
    with pytest.raises(ValueError, match=f"Channel 1 .*{cause}"):
        SpectralTrendFilter().fit(frame.to_numpy())


def test_transposed_input_raises_unless_index_holds_times():
    for X in (NOISE[:9999].reshape(3, -1), NOISE[None], pd.DataFrame(NOISE.reshape(50, 200))):
        with pytest.raises(ValueError, match="transpose"):
            SpectralTrendFilter().fit(X)
    frame = pd.DataFrame(NOISE[:1000].reshape(20, 50), pd.date_range("2024", periods=20))
    assert SpectralTrendFilter(1).fit(frame).spectrum_.shape == (9, 50)


def test_invalid_argument_raises_with_its_name():
    model = SpectralTrendFilter().fit(NOISE[:100])
    with pytest.raises(ValueError, match="level must be"):
        model.peaks(95)
    with pytest.raises(ValueError, match="high must be"):
        model.band_power(0.3, 0.2)
    with pytest.raises(ValueError, match="in the units of fs"):
        model.band_power(8, 13)
    with pytest.raises(ValueError, match="separate_lines must be"):
        SpectralTrendFilter(separate_lines="yes").fit(NOISE[:100])


@pytest.mark.parametrize("start", range(1, 12))
def test_real_seasonality_is_detected_at_any_start_phase(start):
    y = load_series("accidents")[start:]
    peaks = SpectralTrendFilter().fit(y).peaks()
    assert peaks.frequency[0] == pytest.approx(1 / 12, abs=0.6 / y.size)


def test_display_plots_spectrum_background_and_peak_labels():
    model = SpectralTrendFilter().fit(NOISE[:2000] + make_tone(0.1, 2000))
    display = SpectrumDisplay.from_estimator(model)
    assert_allclose(display.lines_[0].get_ydata(), model.spectrum_)
    assert_allclose(display.backgrounds_[0].get_ydata(), model.background_)
    assert [label.get_text() for label in display.peak_labels_] == ["0.1 (period 10)"]
    display.figure_.clear()


@parametrize_penalty
@pytest.mark.parametrize(
    ("name", "transform", "period"),
    [
        ("accidents", np.array, 12),
        ("airline", np.log, 12),
        ("lynx", np.array, 9.5),
        ("ecog", np.array, 500 / 6),
        ("eeg_hum", np.array, 1000 / 60),
    ],
)
def test_known_period_of_real_series_is_detected(penalty, name, transform, period):
    y = transform(load_series(name))
    model = SpectralTrendFilter(penalty=penalty).fit(y)
    assert model.frequencies_[
        np.abs(model.frequencies_ - model.peaks().frequency[0]).argmin()
    ] == pytest.approx(1 / period)
    assert compute_power_ratio(model, y) == pytest.approx(1, abs=0.06)


def test_band_powers_of_real_series_match_known_values():
    ecog = load_series("ecog")
    power_fraction = SpectralTrendFilter(fs=500).fit(ecog).band_power(5.5, 6.5) / ecog.var()
    assert power_fraction == pytest.approx(0.81, abs=0.05)
    transformer = SeriesTransformer(SpectralTrendFilter(fs=160, onesided=True))
    spectra = transformer.fit_transform(load_series("eeg_eyes_closed").reshape(-1, 320))
    assert np.trapezoid(spectra[:, 15:26], dx=0.5).mean() == pytest.approx(3000, rel=0.15)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_power_of_noiseless_off_bin_tone_is_preserved(order):
    rng = np.random.default_rng(0)
    for n_samples in rng.integers(40, 130, 60):
        frequency = rng.uniform(0.08, 0.42)
        y = np.sin(2 * np.pi * frequency * np.arange(n_samples) + rng.uniform(0, 6))
        model = SpectralTrendFilter(order=order, onesided=True).fit(y)
        assert model.spectrum_.sum() / n_samples == pytest.approx(y.var(), rel=0.15)
        peak_frequency = model.frequencies_[model.spectrum_.argmax()]
        assert peak_frequency == pytest.approx(frequency, abs=1 / n_samples)
