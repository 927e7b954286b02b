"""Tests of SpectralTrendFilter: the periodogram, the Whittle objective, tapers, gaps and input."""

import numpy as np
import pandas as pd
import pytest
from arch.data import sp500
from numpy.testing import assert_allclose
from scipy import signal
from statsmodels.datasets import co2, sunspots

from skvar import SpectralTrendFilter
from skvar._spectrum.tapers import make_window
from skvar.datasets import make_ar_process
from tests.references import compute_kkt_violation, solve_cvxpy_reference
from tests.spectrum.simulate import AR4_COEFFICIENTS, compute_log_mse

parametrize_penalty = pytest.mark.parametrize("penalty", ["lasso", "ridge"])
DATA = make_ar_process(4096, random_state=0)


@pytest.mark.parametrize("n_samples", [3, 4, 100, 101, 127])
def test_periodogram_matches_scipy(n_samples):
    y = DATA.y[:n_samples] + 5
    model = SpectralTrendFilter(0, fs=250, taper=0, onesided=True).fit(y)
    frequencies, power = np.array(signal.periodogram(y, fs=250))[:, 1 : (n_samples + 1) // 2]
    assert len(model.frequencies_) == (n_samples - 1) // 2
    assert_allclose(model.frequencies_, frequencies)
    assert_allclose(model.periodogram_, power)
    assert_allclose(model.spectrum_, power)
    assert_allclose(model.spectrum_, 4 * np.exp(2 * model.log_scale_) / (n_samples * 250))


def test_taper_is_split_cosine_bell():
    ramp = (1 - np.cos(np.pi * np.arange(1, 20, 2) / 20)) / 2
    window = np.concatenate([ramp, np.ones(80), ramp[::-1]])
    expected = signal.periodogram(DATA.y[:100], window=window, return_onesided=False)[1][1:50]
    assert_allclose(SpectralTrendFilter(1, taper=0.1).fit(DATA.y[:100]).periodogram_, expected)


@pytest.mark.parametrize("fraction", [0, 0.1, 0.5])
def test_window_matches_scipy_tukey_at_half_integer_positions(fraction):
    expected = signal.windows.tukey(201, 2 * fraction)[1::2]
    assert_allclose(make_window(100, fraction), expected)


@parametrize_penalty
@pytest.mark.parametrize("solver", ["auto", "cvxpy"])
def test_fit_matches_cvxpy_reference(penalty, solver):
    y = DATA.y[:129]
    model = SpectralTrendFilter(10, penalty=penalty, solver=solver, taper=0, fs=7).fit(y)
    squares = np.abs(np.fft.fft(y)[1:65]) ** 2 / 2
    log_scale, _, objective = solve_cvxpy_reference(
        np.arange(64.0), squares, 10, penalty, weights=2.0, gamma=True
    )
    assert_allclose(model.log_scale_, log_scale, atol=1e-4)
    assert model.objective_ == pytest.approx(objective, rel=1e-8)


def test_long_series_satisfies_kkt_conditions():
    model = SpectralTrendFilter(1e4, taper=0).fit(make_ar_process(100_000, random_state=1).y)
    gradient = 2 * (1 - model.periodogram_ / model.spectrum_)
    assert (
        compute_kkt_violation(gradient, np.rint(model.knots_ * 1e5) - 1, model.slope_changes_, 1e4)
        < 1e-5
    )


@parametrize_penalty
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_ar_spectrum_is_recovered_at_any_scale(penalty, scale):
    unscaled = SpectralTrendFilter(penalty=penalty).fit(DATA.y)
    assert unscaled.taper_ == 0
    assert compute_log_mse(unscaled, DATA) < 0.02
    scaled = SpectralTrendFilter(penalty=penalty).fit(scale * (DATA.y + 100))
    assert_allclose(scaled.log_scale_, unscaled.log_scale_ + np.log(scale), atol=1e-7, rtol=0)


def test_prewhitening_reduces_leakage_at_high_dynamic_range():
    data = make_ar_process(8193, coefficients=AR4_COEFFICIENTS, random_state=0)
    model = SpectralTrendFilter().fit(data.y)
    assert compute_log_mse(model, data) < 0.03
    assert compute_log_mse(SpectralTrendFilter(taper=0).fit(data.y), data) > 0.1


@parametrize_penalty
@pytest.mark.parametrize("noise_std", [0, 1e-4])
@pytest.mark.parametrize("frequency", [50, 50.07, 50.2])
@pytest.mark.parametrize("n_samples", [500, 4000])
def test_line_frequency_is_interpolated(penalty, noise_std, frequency, n_samples):
    noise = noise_std * np.random.default_rng(0).normal(size=n_samples)
    y = np.sin(2 * np.pi * frequency * np.arange(n_samples) / 250) + noise
    model = SpectralTrendFilter(penalty=penalty, fs=250).fit(y)
    assert np.isfinite(model.log_scale_).all()
    assert model.peaks().frequency[0] == pytest.approx(frequency)
    nearest = round(frequency * n_samples / 250) * 250 / n_samples
    assert model.frequencies_[model.spectrum_.argmax()] == pytest.approx(nearest)
    if noise_std:
        assert np.median(model.spectrum_) == pytest.approx(noise_std**2 / 250, rel=0.5)


@pytest.mark.parametrize(("penalty", "lam"), [("lasso", 10), ("ridge", 100), ("lasso", "auto")])
def test_sunspot_period_is_detected(penalty, lam):
    counts = sunspots.load_pandas().data.set_index("YEAR")["SUNACTIVITY"]
    peaks = SpectralTrendFilter(lam, penalty=penalty).fit(counts).peaks()
    assert list(peaks) == ["frequency", "period", "power", "prominence"]
    assert 10 < peaks.period[0] < 11.5


def test_multichannel_fit_matches_separate_fits_at_shared_lam():
    ar4_series = make_ar_process(4096, coefficients=AR4_COEFFICIENTS, random_state=1).y
    frame = pd.DataFrame({"Cz": DATA.y, "Pz": 1e-6 * ar4_series})
    model = SpectralTrendFilter().fit(frame)
    references = [
        SpectralTrendFilter(model.lam_, separate_lines=True, taper=True).fit(frame[name])
        for name in frame
    ]
    assert_allclose(model.spectrum_.T, [reference.spectrum_ for reference in references])
    upper_limits = [reference.confidence_band()[1] for reference in references]
    assert_allclose(model.confidence_band()[1].T, upper_limits)
    assert model.objective_ == pytest.approx(sum(reference.objective_ for reference in references))
    scores = [
        reference.score(frame[name]) for reference, name in zip(references, frame, strict=True)
    ]
    assert model.score(frame) == pytest.approx(np.mean(scores))
    assert set(model.peaks().channel) == {"Cz", "Pz"}


def test_score_equals_whittle_log_likelihood():
    model, y_test = SpectralTrendFilter(100, taper=0).fit(DATA.y[:3000]), DATA.y[3000:3501]
    power = np.abs(np.fft.fft(y_test)[1:251]) ** 2 / 501
    spectrum = model.spectral_density(np.arange(1, 251) / 501)
    assert model.score(y_test) == pytest.approx(-np.mean(np.log(spectrum) + power / spectrum))


def test_precomputed_accepts_scipy_periodogram():
    model = SpectralTrendFilter(100, fs=8, taper=0, onesided=True).fit(DATA.y)
    assert not hasattr(model, "predict")
    precomputed = SpectralTrendFilter(100, fs=8, onesided=True, precomputed=True)
    precomputed.fit(*signal.periodogram(DATA.y, fs=8))
    assert_allclose(precomputed.log_scale_[1:-1], model.log_scale_)
    assert_allclose(precomputed.predict(model.frequencies_[:, None]), model.spectrum_)


def test_nan_and_absent_rows_are_equivalent_gaps():
    series = pd.Series(DATA.y + 50)
    series.iloc[[300, 301, 1500, *range(2500, 2800)]] = np.nan
    model = SpectralTrendFilter().fit(series.to_numpy())
    assert compute_log_mse(model, DATA) < 0.03
    assert_allclose(SpectralTrendFilter().fit(series.dropna()).spectrum_, model.spectrum_)


def test_shuffled_rows_raise():
    series = pd.Series(DATA.y)
    with pytest.raises(ValueError, match="shuffled"):
        SpectralTrendFilter(10).fit(series.sample(frac=1, random_state=0))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.1] * 50, "constant"),
        ([1, 2], "at least 3"),
        ([1, 2, np.inf], "infinity"),
        ([np.nan] * 9, "NaN"),
    ],
)
def test_invalid_series_raises(y, message):
    with pytest.raises(ValueError, match=message):
        SpectralTrendFilter().fit(y)


@pytest.mark.parametrize(
    ("frequencies", "ordinates", "message"),
    [
        ([0.1, 0.2, 0.3], [1, -30, np.nan], "ordinates in y cannot be negative; got -30"),
        ([-0.1, 0.2, 0.3], [1, 2, 3], "frequencies in X cannot be negative; got -0.1"),
        ([0.1, np.inf, 0.3], [1, 2, 3], "NaN or infinity; got inf"),
        (np.ones((3, 2)), [1, 2, 3], r"one column of numbers; got shape \(3, 2\)"),
    ],
)
def test_invalid_precomputed_input_raises_with_its_value(frequencies, ordinates, message):
    with pytest.raises(ValueError, match=message):
        SpectralTrendFilter(precomputed=True).fit(frequencies, ordinates)


@parametrize_penalty
@pytest.mark.parametrize("seed", range(5))
def test_weak_line_is_detected_with_auto_lam(penalty, seed):
    y = np.random.default_rng(seed).normal(size=4000) + 0.5 * np.sin(0.4 * np.pi * np.arange(4000))
    peaks = SpectralTrendFilter(penalty=penalty).fit(y).peaks()
    assert peaks.frequency[0] == pytest.approx(0.2, abs=1e-3)


def test_isolated_gaps_cause_no_leakage():
    data = make_ar_process(4000, coefficients=AR4_COEFFICIENTS, random_state=0)
    data.y[np.random.default_rng(0).choice(4000, 100)] = np.nan
    assert compute_log_mse(SpectralTrendFilter().fit(data.y), data) < 0.06

    peaks = SpectralTrendFilter(fs=365.25 / 7).fit(co2.load_pandas().data["co2"]).peaks()
    assert_allclose(peaks.frequency[0], 1, atol=0.03)

    log_prices = np.log(sp500.load()["Adj Close"])  # Market holidays are gaps in this index.
    with_gaps, without_gaps = (
        SpectralTrendFilter().fit(y).spectral_density([0.05, 0.1, 0.2])
        for y in (log_prices, log_prices.to_numpy())
    )
    assert_allclose(with_gaps, without_gaps, rtol=0.35)


@pytest.mark.parametrize("gap", [slice(500, None), slice(200, 1800), slice(100, None)])
def test_mostly_missing_white_noise_has_flat_spectrum(gap):
    y = np.random.default_rng(0).normal(size=2000)
    y[gap] = np.nan
    assert np.log(SpectralTrendFilter().fit(y).spectrum_).std() < 0.3


def test_clock_jitter_is_ignored():
    times = np.arange(4096.0)
    jittered = pd.Series(DATA.y, times + np.random.default_rng(0).uniform(-0.1, 0.1, 4096))
    expected = SpectralTrendFilter(9).fit(DATA.y).spectrum_
    assert_allclose(SpectralTrendFilter(9, fs=1).fit(jittered).spectrum_, expected)


def test_frequency_or_date_column_raises_with_remedy():
    with pytest.raises(ValueError, match="precomputed=True"):
        SpectralTrendFilter().fit(DATA.frequencies[:, None], DATA.spectrum)
    frame = pd.DataFrame({"day": pd.date_range("2020", periods=9), "y": DATA.y[:9]})
    with pytest.raises(ValueError, match=r"set_index\('day'\)"):
        SpectralTrendFilter().fit(frame)


def test_set_params_after_fit_does_not_change_results():
    model = SpectralTrendFilter(9, fs=100).fit(DATA.y)
    expected = model.spectral_density([20]), model.score(DATA.y)
    model.set_params(fs=1, onesided=True)
    assert (model.spectral_density([20]), model.score(DATA.y)) == expected
