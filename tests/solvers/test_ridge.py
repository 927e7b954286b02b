"""Ridge stays accurate for mixed gaps of 10⁻⁷, 1 and 10⁴, and for extreme weights."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skvar import TrendFilterMean
from skvar._solvers.ridge.variances import compute_ridge_variances

GAPS = [
    [1e-7, 1e4, 1e-7, 1e-7],
    [1e-7, 1e-7, 1, 1e-7, 1e4, 1e-7, 1e-7],
    [1e4, 1e-7, 1e-7, 1e-7, 1, 1e-7, 1e-7],
]


@pytest.mark.parametrize("gaps", GAPS)
@pytest.mark.parametrize("derivative", [0, 1])
def test_variances_at_infinite_lam_match_quadratic_regression(gaps, derivative):
    times = np.cumsum([0, *gaps]) * 1e7
    with mpmath.workdps(100):
        exact_times = [mpmath.mpf(time) for time in times]
        design = mpmath.matrix([[1, t, t * t] for t in exact_times])
        contrasts = mpmath.matrix([[0, 1, 2 * t] for t in exact_times]) if derivative else design
        covariance = contrasts * (design.T * design) ** -1 * contrasts.T
        expected = [float(covariance[i, i]) for i in range(times.size)]
    variances = compute_ridge_variances(
        3, times, times[:0], np.ones(times.size), np.inf, derivative
    )
    assert_allclose(variances, expected, rtol=1e-4)


@pytest.mark.parametrize("gaps", GAPS)
def test_confidence_band_is_finite_for_extreme_gap_ratios(gaps):
    times = np.cumsum([0, *gaps])[:, None]
    y = np.random.default_rng(0).normal(size=times.size)
    model = TrendFilterMean(np.inf, penalty="ridge", order=3).fit(times, y)
    assert model.edf_ == pytest.approx(3, abs=1e-3)
    lower, upper = model.confidence_band(np.linspace(-1, times.max() + 1, 50)[:, None])
    assert np.all(np.isfinite(upper - lower) & (lower < upper))


@pytest.mark.parametrize("lam", [0, 30])
def test_trend_is_invariant_to_joint_scaling_of_weights_and_lam(lam):
    X, y = np.arange(40)[:, None], np.random.default_rng(0).normal(size=40)
    unscaled, scaled = (
        TrendFilterMean(lam * scale, penalty="ridge", order=1).fit(X, y, np.full(40, scale))
        for scale in (1, 1e-200)
    )
    assert_allclose(scaled.trend_, unscaled.trend_, atol=1e-8)
