"""Tests of the variance forecasts, their prediction intervals and their backtests."""

import numpy as np
import pandas as pd
import pytest
from arch import arch_model
from arch.data import nasdaq, sp500, vix, wti
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skvar import TrendFilterLogVariance
from skvar._variance import garch


def load_returns(dataset):
    """Return the daily log returns of an `arch` dataset, in percent."""
    table = dataset.load()
    return 100 * np.log(table.get("Adj Close", table.iloc[:, 0]).dropna()).diff().dropna()


RETURNS = load_returns(sp500)


@pytest.mark.parametrize("dataset", [sp500, nasdaq, wti, vix])
def test_qlike_loss_is_comparable_to_garch(dataset):
    y = load_returns(dataset).to_numpy()
    baseline = arch_model(y, mean="Zero").fit(disp="off").forecast(horizon=22, start=0).variance
    model = TrendFilterLogVariance(1000).fit(y)
    for lead in (1, 5, 22):
        forecasts = np.array([model.realtime_trend(lead)[lead:], baseline.iloc[:-lead, lead - 1]])
        loss, baseline_loss = np.mean(np.log(forecasts) + y[lead:] ** 2 / forecasts, axis=1)
        assert loss < baseline_loss + 0.02


@pytest.mark.parametrize(
    "origin", ["2008-10-15", "2017-10-31"], ids=["high_volatility", "low_volatility"]
)
def test_forecast_reverts_to_mean_square(origin):
    y = RETURNS[:origin]
    forecast = TrendFilterLogVariance().fit(y).forecast(5000)
    log_distances = np.abs(np.log(forecast.iloc[[0, 100, 500, -1]] / np.mean(y**2)))
    assert log_distances.iloc[0] > 1
    assert log_distances.is_monotonic_decreasing
    assert log_distances.iloc[-1] < 0.01
    assert forecast.index[0] == y.index[-1] + pd.offsets.BDay()


def test_realtime_trend_matches_forecast():
    y = np.append(RETURNS.to_numpy()[:1000], np.full(5, np.nan))
    expected = TrendFilterLogVariance(100).fit(y[:1000]).forecast(5)
    model = TrendFilterLogVariance(100).fit(y)
    assert_allclose([model.realtime_trend(lead)[999 + lead] for lead in range(1, 6)], expected)
    assert np.flatnonzero(np.isnan(model.realtime_trend(3))).tolist() == [0, 1, 2]


@pytest.mark.parametrize("lead", [1, 5])
def test_realtime_trend_has_no_lookahead(lead, monkeypatch):
    # The stub fixes the coefficients, and permuting the later values preserves the mean squares.
    def make_uniform_coefficients(states, weights, squares):
        return np.ones(states.shape[1]) / states.shape[1]

    monkeypatch.setattr(garch, "_fit_coefficients", make_uniform_coefficients)
    y = RETURNS.to_numpy()
    y_permuted = np.append(y[:1700], np.sort(y[1700:]))
    original = TrendFilterLogVariance(1000).fit(y).realtime_trend(lead)
    permuted = TrendFilterLogVariance(1000).fit(y_permuted).realtime_trend(lead)
    assert_allclose(permuted[: 1700 + lead], original[: 1700 + lead], rtol=1e-12)
    assert permuted[1700 + lead] > 3 * original[1700 + lead]


def test_iid_student_t_forecast_matches_variance_and_quantiles():
    y = np.random.default_rng(0).standard_t(5, 20_000)
    model = TrendFilterLogVariance(np.inf).fit(y)
    assert_allclose(model.forecast(50), 5 / 3, rtol=0.1)
    for level, quantile in [(0.5, 0.727), (0.95, 2.571), (0.9999, 11.18)]:
        assert_allclose(model.forecast_band(1, level), [[-quantile], [quantile]], rtol=0.1)


def test_distant_outlier_does_not_inflate_one_step_forecast():
    y = np.random.default_rng(3).normal(size=2000)
    y[500] = 300
    assert TrendFilterLogVariance(np.inf).fit(y).forecast(1)[0] == pytest.approx(1, rel=0.3)


def test_covariates_scale_forecast():
    is_monday = np.arange(2005) % 5 == 0
    X = np.column_stack([np.arange(2005), is_monday])
    y = np.random.default_rng(0).normal(size=2000) * (1 + 2 * is_monday[:2000])
    model = TrendFilterLogVariance().fit(X[:2000], y)
    assert_allclose(model.forecast(5, X=X[2000:]), [9, 1, 1, 1, 1], rtol=0.2)
    with pytest.raises(ValueError, match="covariates"):
        model.forecast(5)
    with pytest.raises(ValueError, match="after the last"):
        model.forecast(5, X=X[:5])


@given(st.integers(0, 1000), st.integers(1, 300), st.sampled_from([1e-100, 1e-3, 1e100]))
def test_forecast_band_is_scale_equivariant_and_permutation_invariant(seed, n_samples, scale):
    rng = np.random.default_rng(seed)
    X, y = np.arange(n_samples)[:, None], rng.standard_t(3, n_samples)
    permutation = rng.permutation(n_samples)
    upper = TrendFilterLogVariance(10).fit(X, y).forecast_band(3)[1]
    assert (upper > 0).all()
    transformed = TrendFilterLogVariance(10).fit(X[permutation], scale * y[permutation])
    assert_allclose(transformed.forecast_band(3)[1], scale * upper, rtol=1e-5)


@pytest.mark.parametrize("horizon", [-1, 1.5, True, "2"])
def test_invalid_horizon_raises_with_parameter_name(horizon):
    model = TrendFilterLogVariance(10).fit(RETURNS[:50])
    with pytest.raises(ValueError, match="steps must be"):
        model.forecast(horizon)
    with pytest.raises(ValueError, match="lead must be"):
        model.realtime_trend(horizon)


def test_paths_match_forecast_and_band():
    model = TrendFilterLogVariance(np.inf).fit(RETURNS)
    paths = model.simulate_paths(20, 40_000, random_state=0)
    assert paths.index.equals(model.forecast(20).index)
    assert_allclose((paths**2).mean(axis=1), model.forecast(20), rtol=0.08)
    for level in (0.8, 0.99):
        quantiles = np.quantile(paths, [(1 - level) / 2, (1 + level) / 2], axis=1)
        assert_allclose(quantiles, model.forecast_band(20, level), rtol=0.06)
    assert np.corrcoef(paths.iloc[10:12].abs())[0, 1] > 0.05


def test_paths_and_band_have_skew_of_data():
    y = np.random.default_rng(0).exponential(size=4000) - 1
    model = TrendFilterLogVariance().fit(y)
    expected = -np.log([0.975, 0.025]) - 1
    assert_allclose(np.ravel(model.forecast_band(1)), expected, rtol=0.12)
    paths = model.simulate_paths(1, 20_000, random_state=0)
    assert_allclose(np.quantile(paths, [0.025, 0.975]), expected, rtol=0.12)


def test_paths_follow_unsorted_tied_and_distant_rows():
    model = TrendFilterLogVariance(np.inf).fit(np.arange(2460)[:, None], RETURNS.iloc[:2460])
    X = np.array([[2560], [2460], [2461], [2460]])
    paths = model.simulate_paths(4, 40_000, random_state=0, X=X)
    assert_allclose(np.mean(paths**2, axis=1), model.forecast(4, X), rtol=0.1)


@pytest.mark.parametrize("spike_index", [3, 30, 150])
def test_realtime_trend_is_bounded_by_largest_square(spike_index):
    y = np.random.default_rng(0).normal(size=200)
    y[spike_index] = 1000
    variances = TrendFilterLogVariance().fit(y).realtime_trend()
    assert (variances <= np.maximum.accumulate(y**2) * (1 + 1e-9)).all()
