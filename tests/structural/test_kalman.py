"""The filter and the smoother against dense Gaussian algebra."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz
from statsmodels.tsa.arima_process import arma_acovf

from skvar import TrendFilterMean
from skvar._structural import kalman
from skvar._structural.kalman_batch import compute_likelihoods
from skvar._structural.noise import NoiseSpectrum
from skvar._structural.regression import compute_gram
from skvar.datasets import make_ar_process, make_trend

ROW_COUNT = 25


def simulate_problem(seed):
    """Return random data and parameters, and the effect of each intervention at each row."""
    rng = np.random.default_rng(seed)
    gaps, scales = np.append(0, rng.uniform(0.3, 3, ROW_COUNT - 1)), rng.uniform(0.5, 2, ROW_COUNT)
    extra = rng.exponential(size=(4, ROW_COUNT)) * (rng.random((4, ROW_COUNT)) < 0.1)
    extra[:, 0] = 0
    values, is_counted = rng.normal(size=ROW_COUNT).cumsum(), np.ones(ROW_COUNT, bool)
    second = rng.uniform(-0.6, 0.4)
    first, white = rng.uniform(-0.5, 0.9) * (1 - second), rng.choice([0, 0.5])
    extra[kalman.SHOCK] *= white == 0
    parameters = np.array([first, second, 0.7, white, *rng.uniform(0, 0.1, 2), 0, 2.0])

    times, is_later = gaps.cumsum(), np.tri(ROW_COUNT)
    impulse = [1, first]
    while len(impulse) < ROW_COUNT:
        impulse.append(first * impulse[-1] + second * impulse[-2])
    slope_changes = (times[:, None] - (times - gaps)) * is_later
    effects = np.array(
        [np.eye(ROW_COUNT), is_later, slope_changes, scales[:, None] * np.tril(toeplitz(impulse))]
    )
    return kalman.StateSpaceData(gaps, values, scales, is_counted, extra), parameters, effects


def build_covariances(data, parameters, effects):
    """Return the covariance of the level, without its diffuse start, and that of the values."""
    first, second, ar_variance, white, level_variance, slope_variance, _, initial = parameters
    times = data.gaps.cumsum()
    earlier, later = np.minimum.outer(times, times), np.maximum.outer(times, times)
    outliers, steps, slope_changes, shocks = (effects * data.interventions[:, None]) @ effects.mT
    level = initial * np.outer(times, times) + level_variance * earlier + steps + slope_changes
    level += slope_variance * earlier**2 * (3 * later - earlier) / 6
    noise = toeplitz(arma_acovf([1, -first, -second], [1], ROW_COUNT, ar_variance))
    noise = (noise + white * np.eye(ROW_COUNT)) * np.outer(data.scales, data.scales)
    return level, level + noise + outliers + shocks


def compute_precision(covariance):
    """Return the precision matrix of values that also contain an unknown constant."""
    inverse = np.linalg.inv(covariance)
    return inverse - np.outer(inverse.sum(0), inverse.sum(0)) / inverse.sum()


@given(st.integers(0, 10_000))
def test_smoother_matches_dense_posterior(seed):
    data, parameters, effects = simulate_problem(seed)
    level, covariance = build_covariances(data, parameters, effects)
    precision, workspace = compute_precision(covariance), kalman.allocate_workspace(ROW_COUNT)
    kalman.run_smoother(data, parameters, 0, ROW_COUNT, workspace)

    noise = covariance - level
    assert_allclose(
        workspace.moments[kalman.LEVEL], data.values - noise @ precision @ data.values, atol=1e-6
    )
    assert_allclose(
        workspace.moments[kalman.LEVEL_ERROR], np.diag(noise - noise @ precision @ noise), atol=1e-6
    )
    assert_allclose(workspace.scores, data.values @ precision @ effects, atol=1e-6)
    assert_allclose(
        workspace.informations, np.sum(effects * (precision @ effects), axis=1), atol=1e-5
    )


@given(st.integers(0, 10_000))
def test_likelihood_and_gram_match_dense_algebra(seed):
    data, parameters, effects = simulate_problem(seed)
    covariance = build_covariances(data, parameters, effects)[1]
    precision = compute_precision(covariance)
    diffuse_term = np.log(kalman.DIFFUSE_VARIANCE * np.linalg.inv(covariance).sum())
    expected = (
        np.linalg.slogdet(covariance)[1] + diffuse_term,
        data.values @ precision @ data.values,
    )
    actual = compute_likelihoods(data, np.tile(parameters, (70, 1)))
    assert_allclose(actual.T, np.tile(expected, (70, 1)), rtol=1e-6)
    columns = np.random.default_rng(seed).normal(size=(ROW_COUNT, 3))
    assert_allclose(
        compute_gram(data, parameters, columns), columns.T @ precision @ columns, atol=1e-5
    )


@pytest.mark.parametrize("ar", [(0, 0), (0.8, 0), (0.9, -0.3), (-0.4, 0.3)])
@pytest.mark.parametrize("lam", [30, 3000])
def test_passband_power_matches_trace_of_hat_matrix(ar, lam):
    covariances = arma_acovf([1, *np.negative(ar)], [1], 400, sigma2=2)
    differences = np.diff(np.eye(400), 2, axis=0)
    hat = np.linalg.inv(np.eye(400) + lam * differences.T @ differences)
    power = NoiseSpectrum(np.array([[*ar, 2.0, 0.0]])).compute_passband_power(
        np.trace(hat) / 400, 2
    )
    assert np.trace(hat) * power == pytest.approx(np.vdot(hat, toeplitz(covariances)), rel=0.08)


@pytest.mark.parametrize("ar", [(0, 0), (0.55, 0), (0.9, -0.3), (0.5, 0.25)])
def test_noise_spectrum_is_recovered_under_a_trend(ar):
    trend, frequencies = (
        5 * make_trend(3000, kind="smooth", random_state=0).trend,
        np.array([0.3, 1, 3]),
    )
    spectra = []
    for seed in range(4):
        noise = make_ar_process(3000, coefficients=ar, random_state=seed).y
        model = TrendFilterMean().fit(trend + noise)._result.structure.models[0]
        spectra.append(
            model.scale**2
            * NoiseSpectrum.from_draws(model.decomposition.draws).evaluate(frequencies)
        )
    expected = np.abs(np.polyval([1, *np.negative(ar)], np.exp(1j * frequencies))) ** -2
    assert_allclose(np.mean(spectra, axis=0), expected, rtol=0.25)
