"""The one-sided filter, `realtime_trend(lead=0)`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from skvar import SpectralTrendFilter, TrendFilterLogVariance, TrendFilterMean
from skvar._base.realtime import refits
from skvar.datasets import make_trend, make_volatility
from tests.references import solve_cvxpy_reference, solve_whittaker_reference


def refit_expanding_windows(model, X, y, weights):
    """Predict each row from a separate fit to all rows up to its time."""
    predictions = np.full(len(y), np.nan)
    for row, time in enumerate(X[:, 0]):
        is_past = X[:, 0] <= time
        if np.nansum(np.abs(y[is_past])):
            past_model = clone(model).fit(X[is_past], y[is_past], weights[is_past])
            predictions[row] = past_model.predict(X[[row]])[0]
    return predictions


@pytest.mark.parametrize("filter_class", [TrendFilterMean, TrendFilterLogVariance])
@pytest.mark.parametrize("penalty", ["lasso", "ridge"])
@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("n_covariates", [0, 2])
def test_realtime_trend_matches_expanding_window_fits(filter_class, penalty, order, n_covariates):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 45, 40) * 0.8, rng.normal(size=(40, n_covariates))])
    y, weights = rng.normal(size=40) + np.sin(X[:, 0] / 4), rng.uniform(0.5, 2, 40)
    y[[X[:, 0].argmin(), X[:, 0].argmax(), 3, 17]] = np.nan
    model = filter_class(3, penalty=penalty, order=order, time_step=1).fit(X, y, weights)
    expected = refit_expanding_windows(model, X, y, weights)
    assert_allclose(model.realtime_trend(), expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(
    "model",
    [
        TrendFilterMean(3),
        TrendFilterMean(2, order=1),
        TrendFilterMean(30, penalty="ridge", loss="poisson"),
        TrendFilterLogVariance(3),
    ],
    ids=repr,
)
@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.filterwarnings("ignore:Treating as missing")
def test_truncated_windows_match_full_history(model, has_ties, monkeypatch):
    rng = np.random.default_rng(1)
    times = np.cumsum(rng.random(1000) > 0.2 * has_ties)
    y = rng.poisson(np.exp(2 + np.sin(times / 9) * (np.abs(times - 500) > 100))) * 1.0
    model = clone(model).set_params(time_step=1).fit(times[:, None], y)
    window_sizes, original_solve = [], refits.solve

    def record_window_sizes(solver_model, windows, lams):
        window_sizes.append(windows.series.sizes)
        return original_solve(solver_model, windows, lams)

    monkeypatch.setattr(refits, "solve", record_window_sizes)
    one_sided = model.realtime_trend()
    assert np.median(np.concatenate(window_sizes)[-200:]) < 600
    for row in range(20, 1000, 41):
        is_past = times <= times[row]
        expected = clone(model).fit(times[is_past, None], y[is_past]).predict([[times[row]]])
        assert_allclose(one_sided[row], expected, rtol=1e-8)


def test_realtime_trend_matches_reference_solvers():
    series = pd.Series(make_trend(300, random_state=0).y, pd.date_range("2020", periods=300))
    ridge_trend = TrendFilterMean(1e9, penalty="ridge").fit(series).realtime_trend()
    lasso_trend = TrendFilterMean(20).fit(series).realtime_trend()
    assert ridge_trend.index.equals(series.index)
    for n_samples in (5, 120, 300):
        y = series.to_numpy()[:n_samples]
        expected_ridge = solve_whittaker_reference(y, 1e9)[-1]
        expected_lasso = solve_cvxpy_reference(np.arange(n_samples), y, 20)[0][-1]
        assert ridge_trend.iloc[n_samples - 1] == pytest.approx(expected_ridge, abs=1e-11)
        assert lasso_trend.iloc[n_samples - 1] == pytest.approx(expected_lasso, abs=1e-5)


@pytest.mark.filterwarnings("ignore:Treating as missing")
def test_zero_handling_uses_only_past_data():
    data = make_volatility(120, random_state=0)
    y = data.y.copy()
    y[[0, 1, 30, *range(60, 80)]] = 0
    model = TrendFilterLogVariance(5).fit(data.X, y)
    expected = refit_expanding_windows(model, data.X, y, np.ones(120))
    assert_allclose(model.realtime_trend(), expected, rtol=1e-6)


def test_length_limit_applies_only_to_refits():
    y = make_trend(200_001, random_state=0).y
    ridge_model = TrendFilterMean(1600, penalty="ridge").fit(y)
    assert ridge_model.realtime_trend()[-1] == pytest.approx(ridge_model.trend_[-1])
    with pytest.raises(ValueError, match=r"limited to 2e\+10 observations"):
        TrendFilterMean(np.inf).fit(y).realtime_trend()


def test_realtime_trend_rejects_too_many_covariates():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.arange(300), rng.normal(size=(300, 101))])
    model = TrendFilterMean(1600, penalty="ridge").fit(X, rng.normal(size=300))
    with pytest.raises(ValueError, match="limited to 100 covariates; got 101"):
        model.realtime_trend()


def test_verbose_shows_refit_progress(capsys):
    TrendFilterMean(5, verbose=1).fit(make_trend(30, random_state=0).y).realtime_trend()
    assert "30/30" in capsys.readouterr().err


def test_spectral_filter_has_no_realtime_trend():
    assert not hasattr(SpectralTrendFilter(), "realtime_trend")


def test_ridge_filter_handles_collinear_and_initially_constant_covariates():
    times = np.arange(150)
    X = np.column_stack([times, times[:, None] % 4 == np.arange(4), times > 90])
    y = make_trend(150, random_state=0).y + X[:, 1:] @ [1, 0, -1, 2, 3]
    model = TrendFilterMean(1600, penalty="ridge").fit(X, y)
    expected = refit_expanding_windows(model, X, y, np.ones(150))
    assert_allclose(model.realtime_trend(), expected, atol=1e-7)
