import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

from skvar import SeriesTransformer, TrendFilterMean
from skvar._structural import structure
from skvar._structural.estimation import estimate_decomposition

TIMES = np.arange(1000)
NOISE = np.random.default_rng(0).normal(size=1000)
SINE = np.sin(TIMES / 50) + 0.1 * NOISE

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def replace_values(y, rows, values):
    y = np.array(y, float)
    y[rows] = values
    return y


@pytest.mark.parametrize(
    ("clean", "rows", "values", "loss"),
    [
        (SINE, [500], -9999, "squared_error"),
        (SINE, [0, 999], [9.97e36, 50], "squared_error"),
        (SINE, [3, 4, 700], [-9999, -9999, 20], "huber"),
        (20 * np.exp(-(((TIMES - 200) / 4) ** 2)) + NOISE, [500], 5000, "squared_error"),
        (np.zeros(100), [50], 100, "squared_error"),
        (np.random.default_rng(0).poisson(3, 300), [50], 9999, "poisson"),
        (SINE + 9 * np.sin(TIMES * np.pi / 2), [500], 15, "squared_error"),
        (SINE, [500, 502, 504], [900, 990, 999], "squared_error"),
        (SINE, [*range(20, 800, 29), 900, 901, 902, 903], -9999, "squared_error"),
    ],
    ids=[
        "sentinel",
        "ends",
        "pair",
        "beside a peak",
        "zeros",
        "counts",
        "under a season",
        "cluster",
        "code",
    ],
)
def test_gross_outliers_count_as_missing(clean, rows, values, loss):
    with pytest.warns(UserWarning, match=f"missing {len(rows)} gross outlier.* at {rows[0]}"):
        model = TrendFilterMean(loss=loss).fit(replace_values(clean, rows, values))
    assert_array_equal(np.flatnonzero(model.outliers_), rows)
    refitted = TrendFilterMean(model.lam_, loss=loss, seasonal=model.periods_)
    assert_allclose(
        model.trend_, refitted.fit(replace_values(clean, rows, np.nan)).trend_, atol=1e-7
    )
    expected = TrendFilterMean(loss=loss).fit(clean).trend_
    assert_allclose(model.trend_, expected, atol=0.03 * np.ptp(clean))


@pytest.mark.parametrize(
    "y",
    [
        SINE + 500 * (TIMES > 400),
        NOISE + 500 * np.exp(-((TIMES - 400) ** 2) / 2),
        500 * np.exp(-np.abs(TIMES - 400.0)),
        TIMES == 400,
        np.where(TIMES > 950, 0, 1e4 + NOISE),
    ],
    ids=["level shift", "narrow peak", "cusp", "one event", "shutdown"],
)
def test_signal_features_are_not_outliers(y):
    assert not TrendFilterMean().fit(y.astype(float)).outliers_.any()


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.lognormal(0, 1.5, shape),
        lambda rng, shape: rng.gamma(0.5, 10, shape) * (rng.random(shape) < 0.1),
        lambda rng, shape: 3.0 * rng.poisson(0.01, shape),
    ],
    ids=["sizes", "rain", "rare counts"],
)
def test_skewed_data_keep_their_mean(draw):
    rows = draw(np.random.default_rng(0), (20, 1000))
    trends = SeriesTransformer(TrendFilterMean()).fit_transform(rows)
    assert_allclose(trends.mean(axis=1), rows.mean(axis=1), rtol=0.02)


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
@pytest.mark.parametrize("length", [3, 5])
def test_burst_of_bad_values_does_not_distort_the_remaining_trend(loss, length):
    truth, is_far = 20 + 3 * np.sin(TIMES / 160), np.abs(TIMES - 102) > 15
    for seed in range(5):
        rng = np.random.default_rng(seed)
        y = replace_values(
            rng.normal(truth, 0.5), slice(100, 100 + length), rng.uniform(100, 900, length)
        )
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Some are dropped.
            errors = TrendFilterMean(loss=loss).fit(y).trend_ - truth
        assert errors[is_far].std() < 0.4
        assert loss != "huber" or np.abs(errors).max() < 1


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_huge_value_in_a_season_is_dropped_under_a_link(loss):
    counts = np.random.default_rng(0).poisson(100 + 20 * np.cos(2 * np.pi * TIMES[:300] / 7))
    with pytest.warns(UserWarning, match="at 40"):
        model = TrendFilterMean(loss=loss).fit(replace_values(counts, 40, 1e6))
    assert_allclose(model.trend_, 100, rtol=0.05)


def test_last_step_of_forward_filled_values_is_kept():
    months = pd.Series(100 + NOISE[:36].cumsum(), pd.date_range("2020", periods=36, freq="MS"))
    assert not TrendFilterMean().fit(months.resample("D").ffill()).outliers_.any()


def test_spike_explained_by_covariate_is_kept():
    y, X = replace_values(SINE, [300, 600], 500), np.column_stack([TIMES, TIMES == 300])
    with pytest.warns(UserWarning, match="500 at 600"):
        model = TrendFilterMean().fit(X, y)
    assert_array_equal(np.flatnonzero(model.outliers_), [600])
    assert model.coef_[0] == pytest.approx(500, abs=1)


def test_numeric_lam_keeps_outliers_unless_requested():
    series = pd.Series(replace_values(SINE, 500, -9999), pd.date_range("2020", periods=1000))[::-1]
    for model in (TrendFilterMean(10), TrendFilterMean(drop_outliers=False)):
        assert not model.fit(series).outliers_.any()
    with pytest.warns(UserWarning, match="-9999 at 2021-05-15"):
        outliers = TrendFilterMean(10, drop_outliers=True).fit(series).outliers_
    assert series[outliers].tolist() == [-9999]
    with pytest.warns(UserWarning, match="-9999 at position 499"):
        rows = SeriesTransformer(TrendFilterMean()).fit_transform([SINE, series.to_numpy()])
    assert np.abs(rows).max() < 1.1


def test_moderate_isolated_error_in_correlated_noise_is_dropped():
    weather = lfilter([1], [1, -0.7], 4 * NOISE)
    y = 55 + 15 * np.sin(2 * np.pi * TIMES / 365) + weather
    y[499:502] = [57, 13.1, 57]
    with pytest.warns(UserWarning, match="13.1 at 500"):
        assert_array_equal(np.flatnonzero(TrendFilterMean().fit(y).outliers_), [500])


@pytest.mark.parametrize("code", [-9.99, -99.9, -999, -9999])
def test_block_of_negative_nines_is_dropped(code):
    with pytest.warns(UserWarning, match="missing 300 gross"):
        model = TrendFilterMean().fit(replace_values(2 + SINE, slice(300), code))
    assert_array_equal(model.outliers_, TIMES < 300)


def test_frequent_distant_code_is_dropped():
    is_code = np.random.default_rng(0).random(1000) < 0.2
    with pytest.warns(UserWarning, match="32767"):
        model = TrendFilterMean().fit(replace_values(SINE, is_code, 32767))
    assert_array_equal(model.outliers_, is_code)


def test_zeros_far_below_the_other_values_are_no_code():
    assert not TrendFilterMean().fit(np.where(TIMES % 7 > 4, 0, 1e4 + NOISE)).outliers_.any()


@pytest.mark.parametrize(("size", "fit_count"), [(60, 1), (1e4, 2)])
def test_long_series_is_refitted_only_after_a_huge_outlier(size, fit_count):
    times, rows = np.arange(21_000), [100, 5000, 9000]
    truth = 0.3 * np.sin(times / 2000) + 5 * np.exp(-(((times - 15_000) / 20) ** 2))
    y = replace_values(np.random.default_rng(0).normal(truth), rows, size + np.arange(3))
    expected = TrendFilterMean().fit(replace_values(y, rows, np.nan))
    with (
        patch.object(structure, "estimate_decomposition", wraps=estimate_decomposition) as estimate,
        pytest.warns(UserWarning, match="missing 3 gross"),
    ):
        actual = TrendFilterMean().fit(y)
    assert estimate.call_count == fit_count
    assert_allclose(actual.trend_, expected.trend_, atol=0.01)
    assert_allclose(actual.trend_band(), expected.trend_band(), atol=0.03)
    assert actual.noise_variance_ == pytest.approx(expected.noise_variance_, rel=0.01)


def test_constant_negative_policy_rate_is_kept():
    rates = replace_values((2 + SINE).round(2), slice(700, None), -0.5)
    assert not TrendFilterMean().fit(rates).outliers_.any()
