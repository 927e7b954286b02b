"""Seasonal patterns: the solver, invariances, exactness, accuracy and one-sided estimates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

from skvar._solvers.problem import Panel
from skvar._structural.priors import PERIODS_PER_KNOT
from skvar._structural.seasons import evaluate_one_sided_patterns, fit_patterns, regression
from skvar.datasets import make_trend

TIMES = np.arange(480.0)
NOISE = np.random.default_rng(0).normal(size=480)


def make_wave(times, period=12):
    return np.sin(2 * np.pi * times / period) + 0.5 * np.cos(4 * np.pi * times / period + 1)


def fit_series(times, values, periods, weights=None, covariates=None):
    weights = np.ones(times.size) if weights is None else weights
    covariates = np.empty((times.size, 0)) if covariates is None else covariates
    return fit_patterns(times, values, weights, covariates, periods)


def sum_patterns(patterns, times):
    return sum(pattern.evaluate(times) for pattern in patterns)


def build_dense_effects(pattern, times):
    """Return the design matrix of the effects, and their gains, from the basis's definition."""
    basis, shrinkage = pattern.basis, pattern.shrinkage
    indices, elapsed = np.arange(basis.cosine_count), times - basis.start
    centers = (indices + 0.5) / indices.size
    cosines = np.column_stack(
        [
            np.interp((elapsed + 0.5) / basis.span, centers, np.cos(np.pi * j * centers))
            * np.sqrt((2 if j else 1) * 3 / (2 + np.cos(np.pi * j / indices.size)))
            for j in indices
        ]
    )
    frequencies = np.arange(1, basis.harmonic_count + 1) / basis.period
    waves = np.sqrt(basis.harmonic_dofs) * np.exp(2j * np.pi * np.outer(elapsed, frequencies))
    products = (cosines[:, :, None] * waves[:, None]).reshape(times.size, -1)
    amplitudes = cosines * (waves @ shrinkage.direction).real[:, None]
    gains = np.r_[shrinkage.gains.ravel(), shrinkage.gains.ravel(), shrinkage.amplitude_gains]
    return np.c_[products.real, products.imag, amplitudes], gains


@pytest.mark.parametrize("is_irregular", [False, True])
@pytest.mark.parametrize(("size", "period"), [(90, 7.5), (96, 12), (480, 100), (480, 160)])
def test_solution_matches_dense_penalized_least_squares(size, period, is_irregular, monkeypatch):
    monkeypatch.setattr(regression, "NOISE_TOLERANCE", 1e-8)
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, size, size)) if is_irregular else TIMES[:size]
    values = make_wave(times, period) * (1 + times / size) + 0.2 * NOISE[:size]
    weights, covariates = np.exp(rng.normal(size=size)), rng.normal(size=(size, 2))
    (pattern,) = fit_series(times, values, [period], weights, covariates)

    effects, gains = build_dense_effects(pattern, times)
    effects *= np.sqrt(gains / (1 - gains))
    span = pattern.basis.span
    interval_count = int(span / (PERIODS_PER_KNOT * period))
    knots = times[0] - 0.5 + span / interval_count * np.arange(-3, interval_count + 4)
    design = np.c_[effects, BSpline.design_matrix(times, knots, 3).toarray(), covariates]
    roots = np.sqrt(weights / weights.sum())
    system = np.r_[roots[:, None] * design, np.eye(gains.size, design.shape[1])]
    coef = np.linalg.lstsq(system, np.r_[roots * values, np.zeros(gains.size)])[0]
    assert_allclose(pattern.evaluate(times), effects @ coef[: gains.size], atol=1e-5)


@pytest.mark.parametrize("periods", [[12], [12.5], [7, 30]])
@pytest.mark.parametrize(("scale", "weight"), [(1e-100, 1e3), (-3.0, 1e-9), (1e100, 1.0)])
def test_fit_is_invariant_to_units_lines_and_weight_scale(periods, scale, weight):
    values = 2 * np.sin(TIMES / 90) + sum(make_wave(TIMES, p) for p in periods) + 0.3 * NOISE
    weights = np.exp(NOISE[::-1] / 2)
    expected = fit_series(TIMES, values, periods, weights)
    shifted = TIMES + 1e6
    actual = fit_series(shifted, scale * (values + 1e3 - 0.7 * TIMES), periods, weight * weights)
    assert_allclose(sum_patterns(actual, shifted) / scale, sum_patterns(expected, TIMES), atol=1e-5)
    variances = actual[0].compute_variances(shifted) / scale**2
    assert_allclose(variances, expected[0].compute_variances(TIMES), rtol=1e-4)
    assert actual[0].edf == pytest.approx(expected[0].edf, rel=1e-4)


@pytest.mark.parametrize("sampling", ["two_periods", "gaps", "jitter", "clock_change"])
@pytest.mark.parametrize(
    "periods", [[3], [12], [52.18], [365.2425], [48, 336], [12, 18], [7, 365.2425]], ids=str
)
def test_noise_free_series_is_reproduced_inside_and_beyond_the_data(periods, sampling):
    rng = np.random.default_rng(0)
    times = np.arange(np.ceil(max(periods) * (2 if sampling == "two_periods" else 6)))
    times = {
        "two_periods": times,
        "gaps": times[rng.random(times.size) > 0.1],
        "jitter": times + rng.uniform(-0.3, 0.3, times.size),
        "clock_change": np.r_[times[:10], times[8:], times[-3]],
    }[sampling]
    all_times = np.r_[times, np.arange(-max(periods), 0), times + times.size]
    frequencies = np.concatenate([np.arange(1, p // 2 + 1) / p for p in periods])
    if sampling != "jitter":  # Integer times determine a Nyquist harmonic at integer times only.
        all_times = np.rint(all_times)
    phases = 2 * np.pi * (np.outer(all_times, frequencies) + rng.random(frequencies.size))
    expected = np.cos(phases).sum(axis=1) / np.sqrt(frequencies.size)
    weights = np.exp(rng.normal(size=times.size))
    patterns = fit_series(times, expected[: times.size] + 3 + times / 50, periods, weights)
    assert_allclose(sum_patterns(patterns, all_times), expected, atol=1e-6, rtol=0)


def test_isolated_high_harmonic_is_not_shrunk():
    values = np.cos(2 * np.pi * 20 * TIMES[:96] / 48)
    assert_allclose(fit_series(TIMES[:96], values, [48])[0].evaluate(TIMES[:96]), values, atol=1e-6)


@pytest.mark.parametrize("values", [np.zeros(48), 5 + TIMES[:48], NOISE[:4], NOISE[:1]])
def test_pattern_is_zero_if_the_baseline_interpolates(values):
    (pattern,) = fit_series(TIMES[: values.size], values, [2])
    assert_allclose(pattern.evaluate(TIMES), 0, atol=1e-4)
    assert np.isfinite(pattern.compute_variances(TIMES)).all()


def test_seasonal_dummies_leave_no_pattern():
    dummies = np.eye(12)[np.arange(480) % 12]
    (pattern,) = fit_series(TIMES, make_wave(TIMES) + 0.3 * NOISE, [12], covariates=dummies)
    assert np.abs(pattern.evaluate(TIMES)).max() < 0.1


def test_divisors_are_merged_into_the_longer_period():
    assert [pattern.period for pattern in fit_series(TIMES, NOISE, [7, 12, 24])] == [7, 24]
    assert fit_series(TIMES, NOISE, []) == []


def test_changing_pattern_has_small_error_and_calibrated_variances():
    errors, variances = [], []
    for seed in range(20):
        data = make_trend(480, period=12, seasonal_change=0.5, random_state=seed)
        (pattern,) = fit_series(TIMES, data.y, [12])
        errors.append(np.mean((pattern.evaluate(TIMES) - data.seasonal) ** 2))
        variances.append(pattern.compute_variances(TIMES).mean())
    assert np.mean(errors) < 0.012
    assert 0.5 < np.mean(errors) / np.mean(variances) < 1.5
    assert (np.diff(pattern.compute_variances(TIMES + 480)) > 0).all()


@pytest.mark.parametrize("times", [TIMES, np.r_[TIMES[:50], TIMES[47:-3]]])
def test_one_sided_patterns_use_no_later_data(times):
    values = make_wave(times) + 0.3 * NOISE

    def evaluate_prefix(size):
        history = Panel.from_series(times[:size], np.ones(size), values[:size])
        return evaluate_one_sided_patterns(history, [12], times[:size], times[:size])

    estimates = evaluate_prefix(200)
    assert_array_equal(estimates[:23], 0)
    for size in (30, 48, 101):
        assert_array_equal(estimates[:size], evaluate_prefix(size))
    assert np.mean((estimates[100:] - make_wave(times[100:200])) ** 2) < 0.02
