"""Tests of the synthetic data generators against their stated ground truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.tsa.arima_process import arma_acovf

from skvar.datasets import make_ar_process, make_trend, make_volatility


def test_make_trend_has_requested_noise_and_knots():
    data = make_trend(20_000, noise=2, autocorrelation=0.6, random_state=0)
    noise = data.y - data.trend
    assert_allclose([noise.std(), np.corrcoef(noise[1:], noise[:-1])[0, 1]], [2, 0.6], rtol=0.03)
    assert_array_equal(np.flatnonzero(np.abs(np.diff(data.trend, 2)) > 1e-9) + 1, data.knots)
    assert_array_equal(data.y, make_trend(20_000, noise=2, autocorrelation=0.6, random_state=0).y)


def test_make_volatility_returns_true_variance():
    data = make_volatility(20_000, random_state=0)
    assert np.mean(data.y**2 / data.variance) == pytest.approx(1, abs=0.03)


def test_make_ar_process_spectrum_integrates_to_variance():
    data, variance = make_ar_process(50_001, random_state=0), arma_acovf([1, -1.3, 0.8], [1])[0]
    assert data.spectrum.mean() == pytest.approx(variance, rel=1e-3)
    assert data.y.var() == pytest.approx(variance, rel=0.05)


def test_nonstationary_autoregression_raises():
    with pytest.raises(ValueError, match=r"coefficients=.* is not stationary"):
        make_ar_process(coefficients=[1.0])
    with pytest.raises(ValueError, match=r"autocorrelation=1\.5 is not stationary"):
        make_trend(autocorrelation=1.5)


def test_make_trend_period_does_not_change_trend_or_noise():
    nonseasonal = make_trend(240, random_state=0)
    seasonal = make_trend(240, period=12, amplitude=2, random_state=0)
    assert_allclose(seasonal.y - seasonal.seasonal, nonseasonal.y)
    assert_allclose(seasonal.seasonal[12:], seasonal.seasonal[:-12])
    assert seasonal.seasonal.std() == pytest.approx(2)
