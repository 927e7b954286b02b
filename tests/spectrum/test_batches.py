"""Tests of the steps that process many series at once."""

from itertools import combinations

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import convolve1d
from scipy.optimize import minimize_scalar
from scipy.signal import lfilter

from skvar import SpectralTrendFilter
from skvar._spectrum.dispersion import OrdinateDispersion, estimate_volatility_inflation
from skvar._spectrum.noise_floor import RunningMedian, interpolate_broad_medians
from skvar._spectrum.sinusoids import fit_sinusoids
from skvar._spectrum.tones import screen_for_tones


def compute_running_median(row, half_width):
    padded = np.pad(row, half_width, "symmetric")
    return np.median(sliding_window_view(padded, 2 * half_width + 1), axis=1)


@pytest.mark.parametrize(("n_columns", "half_width"), [(1, 1), (5, 5), (100, 7), (255, 127)])
def test_running_median_matches_median_of_each_window(n_columns, half_width):
    rows = np.random.default_rng(0).lognormal(size=(3, n_columns))
    rows[1], rows[2] = np.ceil(rows[1]), np.sort(rows[2])
    half_widths = np.array([half_width, half_width, half_width // 2])
    expected = np.array(list(map(compute_running_median, rows, half_widths, strict=True)))
    medians, indices = RunningMedian.from_rows(rows, half_widths), np.array([2, 1])
    assert_array_equal(medians.evaluate(*np.indices(rows.shape).reshape(2, -1)), expected.ravel())
    assert not medians.compare_with(expected[indices], indices).any()
    assert medians.compare_with(np.nextafter(expected[indices], np.inf), indices).all()


@pytest.mark.parametrize("n_columns", [1, 2, 255, 1000])
def test_broad_medians_approximate_the_running_median(n_columns):
    row = np.random.default_rng(0).exponential(size=n_columns) * np.geomspace(100, 1, n_columns)
    expected = compute_running_median(row, max(n_columns // 2, 1))
    actual = interpolate_broad_medians(row[None])[0]
    assert_allclose(actual[[0, -1]], expected[[0, -1]])
    assert_allclose(actual, expected, rtol=0.3)


@pytest.mark.parametrize("n_samples", [8, 101, 512])
def test_volatility_inflation_matches_its_definition(n_samples):
    rows = np.random.default_rng(0).standard_t(3, (2, n_samples)) * np.linspace(1, 4, n_samples)
    coefficients, size = np.fft.rfft(rows), max(int(n_samples**0.5), 2)
    sums = convolve1d(np.abs(coefficients) ** 2, np.ones(15), mode="mirror")
    squares = np.fft.irfft(coefficients / np.sqrt(sums), n_samples) ** 2
    shifted = [np.roll(squares, lag, axis=1) for lag in range(size)]
    products = np.mean([first * second for first, second in combinations(shifted, 2)], axis=(0, 2))
    expected = products / squares.mean(axis=1) ** 2 - 2 * np.sqrt(8 / (n_samples * size))
    assert_allclose(estimate_volatility_inflation(coefficients, n_samples), expected)


def test_closed_form_quantiles_match_special_functions():
    raw, mixed = (OrdinateDispersion(np.array([1.0, shape]), 1, 1) for shape in (1, 2))
    assert raw.compute_quantile(0.9)[0] == pytest.approx(mixed.compute_quantile(0.9)[0])
    ratios = [model.compute_critical_ratio(1e-4, np.full(2, 9))[0] for model in (raw, mixed)]
    assert ratios[0] == pytest.approx(ratios[1])


@pytest.mark.parametrize("block_starts", [[0], [0, 70]])
def test_sinusoid_fit_matches_dense_generalized_least_squares(block_starts):
    rng, times, phi = np.random.default_rng(0), np.arange(120.0), 0.7
    y = 3 + 5 * np.sin(0.9 * times + 1) + lfilter([1], [1, -phi], rng.normal(size=120))
    y[30:35] = np.nan
    frequencies, values = fit_sinusoids(
        y[None], times + 0 * y, np.array(block_starts), np.array([[phi]]), np.array([0.145]), 0.002
    )
    t, observed = times[~np.isnan(y)], y[~np.isnan(y)]
    indicators = np.eye(len(block_starts))[np.searchsorted(block_starts, t, "right") - 1]
    covariance = phi ** np.abs(t[:, None] - t) * (indicators @ indicators.T)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))

    def regress(frequency):
        angles = 2 * np.pi * frequency * t[:, None]
        design = np.hstack([indicators * np.cos(angles), indicators * np.sin(angles), indicators])
        coef, (rss,), *_ = np.linalg.lstsq(whitening @ design, whitening @ observed)
        return rss, design[:, : -len(block_starts)] @ coef[: -len(block_starts)]

    rss, expected = regress(frequencies[0])
    assert_allclose(values[0, ~np.isnan(y)], expected, atol=1e-9)
    optimum = minimize_scalar(
        lambda f: regress(f)[0], bounds=(0.14, 0.147), options={"xatol": 1e-9}
    )
    assert t.size * (rss / optimum.fun - 1) < 0.02  # The frequency is within 0.14 standard errors.


@pytest.mark.parametrize("has_gaps", [False, True])
def test_lines_and_periodogram_of_channel_do_not_depend_on_other_channels(has_gaps):
    rng, times = np.random.default_rng(0), np.arange(512)
    amplitudes = [[0, 0, 0], [30, 0, 0], [0, 1, 0], [50, 20, 9], [1.5, 0.5, 0.5], [0, 9, 40]]
    rows = amplitudes @ np.sin(np.outer([1, 2, 3], 0.7123 * times))
    rows += [lfilter([1], [1, -phi], rng.normal(size=512)) for phi in (0, 0.9, 0.5, 0, 0, 0.99)]
    if has_gaps:
        rows[2, 100:130] = np.nan
    model = SpectralTrendFilter().fit(rows.T)
    assert [lines.size for lines in model.lines_] == np.count_nonzero(amplitudes, axis=1).tolist()
    for index, row in enumerate(rows):
        expected = SpectralTrendFilter().fit(row)
        assert_allclose(model.lines_[index], expected.lines_, rtol=1e-9)
        assert_allclose(model.periodogram_[:, index], expected.periodogram_, rtol=1e-7)


@pytest.mark.parametrize("n_samples", [300, 301])
def test_screen_passes_every_row_with_a_maximum_far_above_both_medians(n_samples):
    rng, times = np.random.default_rng(0), np.arange(n_samples)
    frequencies = rng.uniform(0.1, 0.4, (200, 1, 1)) + np.array([[0], [2.5 / n_samples]])
    tones = rng.uniform(0, 4, (200, 2, 1)) * np.sin(2 * np.pi * frequencies * times)
    rows = tones.sum(axis=1) + rng.normal(size=(200, n_samples))
    tapered = rows * np.sin(np.pi * (times + 0.5) / n_samples) ** 2
    powers = np.abs(np.fft.rfft(tapered)[:, 1 : (n_samples + 1) // 2]) ** 2
    windows = sliding_window_view(np.pad(powers, ((0, 0), (16, 16)), "edge"), 33, axis=1)
    is_high = powers > 25 * np.median(windows, axis=2)
    ratios = is_high * powers / np.median(windows[..., [12, 13, 14, 18, 19, 20]], axis=2)
    max_ratios, has_tone = ratios.max(axis=1), screen_for_tones(np.fft.rfft(rows), n_samples)
    assert 0.2 < has_tone.mean() < 0.8
    assert has_tone[max_ratios > 100].all()
    assert not has_tone[max_ratios < 100 / 1.5].any()  # Counting bounds the median to this factor.
