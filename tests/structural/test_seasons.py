"""Detection of seasonal periods, and accuracy of their patterns."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import butter, lfilter
from scipy.special import expit
from statsmodels.tsa.seasonal import STL

from skvar import SeriesTransformer, TrendFilterMean
from skvar.datasets import make_ar_process, make_trend

TIMES = np.arange(480.0)
NOISE = np.random.default_rng(0).normal(size=480)


def compute_pattern(times, period=12):
    return np.sin(2 * np.pi * times / period) + 0.5 * np.cos(4 * np.pi * times / period + 1)


TREND, SEASON = 2 * np.sin(TIMES / 90), compute_pattern(TIMES)
Y = TREND + SEASON + 0.3 * NOISE


def make_ridge_filter(**params):
    return TrendFilterMean(penalty="ridge", **params)


def compute_mse(estimate, truth):
    return np.mean(np.square(estimate - truth))


@pytest.mark.parametrize("period", [4, 7, 12, 24, 52])
def test_common_period_is_detected_without_dates(period):
    data = make_trend(520, period=period, autocorrelation=0.5, random_state=period)
    model = make_ridge_filter().fit(data.y)
    assert model.periods_ == [period]
    assert compute_mse(model.seasonal_, data.seasonal) < 0.03
    assert_allclose(model.predict(data.X), model.trend_ + model.seasonal_)


@pytest.mark.parametrize(
    "y",
    [
        NOISE,
        NOISE.cumsum(),
        NOISE.cumsum().cumsum(),
        make_ar_process(480, coefficients=(1.6, -0.85), random_state=0).y,  # cycles of about 12
        np.repeat([0.0, 3, 1, 4, 6], 96) + 0.01 * NOISE,
        np.sin(TIMES / 50),
        np.sin(2 * np.pi * TIMES / 50) + 0.05 * NOISE,
        np.exp(TIMES / 100),
        np.ones(480),
    ],
)
def test_nonseasonal_series_has_no_period(y):
    model = make_ridge_filter().fit(y)
    assert model.periods_ == []
    assert_array_equal(model.seasonal_, 0)


def test_changing_pattern_has_lower_error_than_stl():
    errors = []
    for seed in range(5):
        data = make_trend(360, period=12, seasonal_change=1, autocorrelation=0.5, random_state=seed)
        actual, reference = (
            make_ridge_filter(lam=1e4, seasonal=12).fit(data.y),
            STL(data.y, 12).fit(),
        )
        errors.append(
            [compute_mse(s, data.seasonal) for s in (actual.seasonal_, reference.seasonal)]
        )
    actual, reference = np.sum(errors, axis=0)
    assert actual < 0.5 * reference


def test_weekly_and_yearly_patterns_interpolate_and_extrapolate():
    days, dates = np.arange(2600.0), pd.date_range("2015", periods=2600)
    season = compute_pattern(days, 7) + compute_pattern(days, 365.2425)
    y = pd.Series(days / 900 + season + 0.3 * np.random.default_rng(1).normal(size=2600), dates)
    model = make_ridge_filter().fit(y[:2200].sample(frac=0.7, random_state=0))
    assert model.periods_ == [7, 365.2425]
    assert compute_mse(model.predict(dates), days / 900 + season) < 0.02


def test_pattern_is_independent_of_lam():
    auto = TrendFilterMean().fit(Y)
    assert_allclose(TrendFilterMean(auto.lam_, seasonal=auto.periods_).fit(Y).trend_, auto.trend_)
    assert_array_equal(make_ridge_filter(lam=1.0, seasonal=12).fit(Y).seasonal_, auto.seasonal_)
    assert (
        make_ridge_filter(lam=1.0).fit(Y).periods_
        == make_ridge_filter(seasonal=None).fit(Y).periods_
        == []
    )


@settings(max_examples=10)
@given(st.integers(-100, 100), st.floats(-1e3, 1e3), st.floats(-1, 1), st.floats(1e-3, 1e3))
def test_pattern_is_invariant_to_units_lines_and_weight_scale(power, level, slope, weight):
    model, scale = make_ridge_filter(lam=1.0, seasonal=12.5), 10.0**power
    y = TREND + compute_pattern(TIMES, 12.5) + 0.3 * NOISE
    expected = model.fit(y).seasonal_
    model.fit(scale * (y + level + slope * TIMES), sample_weight=np.full(480, weight))
    assert_allclose(model.seasonal_ / scale, expected, atol=1e-4)


@pytest.mark.parametrize("rows", [[0], [200], [200, 201, 202], slice(250, None)])
def test_pattern_is_robust_to_outliers_and_steps(rows):
    y = Y.copy()
    y[rows] -= 9999
    model = make_ridge_filter(drop_outliers=False).fit(y)
    assert model.periods_ == [12]
    assert compute_mse(model.seasonal_, SEASON) < 0.01


def test_recurring_spike_is_seasonal():
    y = np.random.default_rng(0).normal(size=2880) + 50 * (np.arange(2880) % 288 == 7)
    assert_allclose(make_ridge_filter(lam=1e6, seasonal=288).fit(y).seasonal_[7::288], 50, atol=2)


def test_period_is_detected_at_uneven_and_tied_times():
    times = np.random.default_rng(0).uniform(0, 480, 480).round(1)
    y = 2 * np.sin(times / 90) + compute_pattern(times) + 0.3 * NOISE
    model = make_ridge_filter(time_step=1).fit(times[:, None], y)
    assert model.periods_ == [12]
    assert compute_mse(model.seasonal_, compute_pattern(times)) < 0.01


def test_period_is_detected_with_heteroscedastic_weights():
    weights = np.where(np.random.default_rng(1).random(480) < 0.3, 1e-4, 1.0)
    model = make_ridge_filter().fit(
        TREND + SEASON + 0.3 * NOISE / np.sqrt(weights), sample_weight=weights
    )
    assert model.periods_ == [12]
    assert compute_mse(model.seasonal_, SEASON) < 0.01


def test_covariates_can_explain_seasonality():
    assert (
        make_ridge_filter().fit(np.c_[TIMES, np.eye(12)[np.arange(480) % 12, 1:]], Y).periods_ == []
    )
    other = np.random.default_rng(1).normal(size=480)
    heat = SEASON + 0.2 * other
    assert (
        make_ridge_filter().fit(np.c_[TIMES, heat], TREND + 3 * heat + 0.3 * NOISE).periods_ == []
    )
    assert make_ridge_filter().fit(np.c_[TIMES, other], Y + 100 * other).periods_ == [12]


@pytest.mark.parametrize("loss", ["poisson", "binomial", "huber"])
def test_period_is_detected_for_each_loss(loss):
    rng, theta = np.random.default_rng(0), TREND + SEASON
    y = {
        "poisson": rng.poisson(np.exp(theta + 1)),
        "binomial": rng.binomial(10, expit(theta - 2)) / 10,
        "huber": theta + 0.3 * rng.standard_cauchy(480),
    }[loss]
    model = make_ridge_filter(loss=loss, drop_outliers=False).fit(y)
    assert model.periods_ == [12]
    assert compute_mse(model.seasonal_, SEASON) < 0.02


@pytest.mark.parametrize(
    ("seasonal", "message"),
    [
        (1, "seasonal must be"),
        ([12, np.nan], "seasonal must be"),
        ("monthly", "seasonal must be"),
        ("week", "needs dates"),
        (300, "two full periods"),
    ],
)
def test_invalid_period_raises(seasonal, message):
    with pytest.raises(ValueError, match=message):
        TrendFilterMean(seasonal=seasonal).fit(Y)


@pytest.mark.parametrize("loss", ["squared_error", "huber"])
def test_panel_rows_match_separate_fits(loss):
    times, rng = TIMES[:168], np.random.default_rng(2)
    patterns = [
        compute_pattern(times),
        0 * times,
        compute_pattern(times, 7),
        compute_pattern(times) * times / 50,
        compute_pattern(times, 24),
    ]
    rows = np.tile(patterns, (2, 1)) + rng.normal(0, 0.3, (10, 168))
    rows[0, 30] = rows[7, 5] = np.nan
    model = make_ridge_filter(loss=loss)
    expected = [model.fit(row).trend_ for row in rows]
    assert_allclose(SeriesTransformer(model).fit_transform(rows), expected, atol=1e-6)


@pytest.mark.parametrize(("periods", "detected"), [([48], [48]), ([24, 168], [24, 168])])
def test_long_periods_are_detected_without_dates(periods, detected):
    times = np.arange(1500.0)
    season = sum(compute_pattern(times, period) for period in periods)
    model = make_ridge_filter().fit(season + np.random.default_rng(3).normal(0, 0.3, 1500))
    assert model.periods_ == detected
    assert compute_mse(model.seasonal_, season) < 0.01


@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_robust_loss_keeps_recurring_spike(loss):
    season = 30.0 * (TIMES[:120] % 12 == 11)
    model = make_ridge_filter(loss=loss).fit(season + NOISE[:120])
    assert model.periods_ == [12]
    assert compute_mse(model.predict(TIMES[:120, None]), season) < 0.5


def test_period_is_detected_in_three_years_of_months():
    dates, sine = pd.date_range("2020", periods=40, freq="MS"), 4 * np.sin(np.pi * TIMES[:40] / 6)
    detected = [
        make_ridge_filter().fit(pd.Series(sine + row, dates)).periods_
        for row in NOISE.reshape(12, 40)
    ]
    assert detected == [[12]] * 12


@pytest.mark.parametrize("offset", [0, -100])
@pytest.mark.parametrize("n", [36, 60, 120])
def test_growing_pattern_is_detected(n, offset):
    sales = offset + (20 + TIMES[:n]) * (1 + np.sin(np.pi * TIMES[:n] / 6) / 2)
    assert make_ridge_filter().fit(sales + NOISE[:n] / 4).periods_ == [12]


def test_low_pass_noise_rarely_has_a_period():
    rows = lfilter(*butter(4, 0.2), np.random.default_rng(0).normal(size=(12, 500)))
    assert sum(bool(TrendFilterMean().fit(y).periods_) for y in rows) <= 2


def test_gaps_in_correlated_noise_create_no_free_period():
    rng, dates = np.random.default_rng(0), pd.date_range("2015", periods=1200)
    for seed in range(25):
        noise = pd.Series(make_ar_process(1200, coefficients=[1, -0.4], random_state=seed).y, dates)
        assert TrendFilterMean().fit(noise[rng.random(1200) < 0.5]).periods_ == []


def test_period_is_detected_in_two_years_of_days():
    dates, detected = pd.date_range("2020", periods=731), []
    for seed in range(10):
        weather = make_ar_process(731, coefficients=[0.7], random_state=seed).y
        y = 10 * np.sin(2 * np.pi * np.arange(731) / 365.25) + 4 * weather / weather.std()
        detected.append(make_ridge_filter().fit(pd.Series(y, dates)).periods_ == [365.2425])
    assert np.mean(detected) >= 0.8


def test_smooth_yearly_season_of_days_has_little_noise():
    truth = np.sin(2 * np.pi * np.arange(1200) / 365.2425)
    rows = np.random.default_rng(0).normal(truth, size=(5, 1200))
    seasons = [TrendFilterMean(seasonal=365.2425).fit(y).seasonal_ for y in rows]
    assert compute_mse(np.array(seasons), truth) < 0.025  # Its 182 harmonics unshrunk give 0.3.


def test_long_period_keeps_first_harmonic():
    season = np.sin(2 * np.pi * np.arange(1460) / 365)
    for seed in range(5):
        noise = make_ar_process(1460, coefficients=[0.5], random_state=seed).y
        assert (
            compute_mse(
                make_ridge_filter(lam=100, seasonal=365).fit(season + noise / 2).seasonal_, season
            )
            < 0.05
        )


@pytest.mark.parametrize("week", [[20, 22, 25, 22, 20, 0, 0], [25, 0, 0, 0, 0, 0, 0]])
def test_poisson_pattern_handles_structural_zeros(week):
    model = make_ridge_filter(loss="poisson").fit(
        np.random.default_rng(1).poisson(np.tile(week, 20))
    )
    assert_allclose(model.trend_, np.mean(week), rtol=0.15)
    assert_allclose(model.forecast(7), week, rtol=0.2, atol=0.1)
    assert model.forecast_band(7)[1].max() < 2 * max(week)


@pytest.mark.skipif("SKVAR_SERIES" not in os.environ, reason="needs the real series")
@pytest.mark.parametrize(
    ("name", "periods"),
    {
        "co2": [12],
        "airline": [12],
        "uk_gas": [4],
        "accidents": [12],
        "page_views": [7, 365.2425],
        "taxi": [48, 336],
    }.items(),
)
def test_periods_of_real_series(name, periods):
    path = Path(os.environ["SKVAR_SERIES"], f"{name}.csv")
    y = pd.read_csv(path, index_col="time", parse_dates=True)["value"]
    model = make_ridge_filter(drop_outliers=False).fit(y)
    assert model.periods_ == periods
    if name in ("airline", "uk_gas"):
        assert model.seasonal_[-12:].std() > 3 * model.seasonal_[:12].std()


def test_short_random_walk_has_no_period():
    quarters = pd.date_range("2008", periods=8, freq="QS")
    for prices in np.random.default_rng(0).normal(size=(40, 8)).cumsum(axis=1):
        assert TrendFilterMean().fit(pd.Series(prices, quarters)).periods_ == []


@pytest.mark.parametrize("period", [11.4, 26])
def test_unlisted_period_is_detected_and_forecast(period):
    truth = np.sin(2 * np.pi * TIMES / period)
    model = TrendFilterMean().fit(truth[:400] + 0.05 * NOISE[:400])
    assert model.periods_ == pytest.approx([period], rel=1e-3)
    assert_allclose(model.forecast(24), truth[400:424], atol=0.05)


def test_gap_creates_no_season():
    days = pd.date_range("2020", periods=1020)[np.r_[0:20, 1000:1020]]
    for noise in NOISE.reshape(12, 40):
        model = TrendFilterMean().fit(pd.Series(100 + noise, days))
        assert model.periods_ == []
        assert_allclose([*model.trend_, *model.forecast(30)], 100, atol=3)


def test_yearly_period_is_accepted_in_exactly_two_calendar_years():
    for frequency, period in {"D": 365.2425, "W": 365.2425 / 7, "MS": 12}.items():
        dates = pd.date_range("2021", "2022-12-31", freq=frequency)
        y = pd.Series(np.cos(2 * np.pi * dates.day_of_year / 365), dates)
        y += 0.1 * np.random.default_rng(0).normal(size=dates.size)
        assert TrendFilterMean().fit(y).periods_ == pytest.approx([period])


def test_yearly_period_is_detected_despite_a_surge():
    days = pd.date_range("2017", "2021-07-31")
    truth = pd.Series(100 + 10 * np.cos(2 * np.pi * days.day_of_year / 365), days)
    y = truth + np.random.default_rng(0).normal(0, 4, days.size)
    y["2020-03-11":"2020-04-05"] += 60
    forecast = TrendFilterMean().fit(y[:"2020-12-08"]).forecast(235)
    assert forecast["2021-07"].mean() == pytest.approx(truth["2021-07"].mean(), abs=5)


WAVEFORMS = {
    "sawtooth": lambda times, period: 6 * (times % period) / period,
    "square": lambda times, period: 4.0 * (times % period < period / 2),
    "spike": lambda times, period: 10.0 * (times % period < 1),
    "sinusoid": lambda times, period: 2 * np.sin(2 * np.pi * times / period),
}


@pytest.mark.parametrize("waveform", WAVEFORMS)
@pytest.mark.parametrize(
    ("period", "cycle_count"), [(6, 20), (10, 30), (14, 30), (17, 10), (100, 10)]
)
def test_fundamental_period_is_detected_and_forecast(waveform, period, cycle_count):
    truth = WAVEFORMS[waveform](np.arange(period * (cycle_count + 1)), period)
    y = np.random.default_rng(0).normal(truth[:-period], 0.5)
    model = TrendFilterMean().fit(y)
    assert model.periods_ == [period]
    assert not model.outliers_.any()
    assert compute_mse(model.forecast(period), truth[-period:]) < 0.1


@pytest.mark.parametrize(("waveform", "period"), [("spike", 26), ("sawtooth", 8), ("square", 3)])
def test_divisor_of_a_common_period_is_not_replaced_by_it(waveform, period):
    y = WAVEFORMS[waveform](np.arange(20 * period), period) + 0.5 * np.resize(NOISE, 20 * period)
    assert TrendFilterMean().fit(y).periods_ == [period]


@pytest.mark.parametrize("period", [43.1, 46.2, 54.5])
def test_sinusoid_beside_a_season_is_not_a_common_period(period):
    times = np.arange(700)
    y = np.resize([0, 1, 1, 1, 2, -2, -3], 700) + 4 * np.sin(2 * np.pi * times / period)
    model = TrendFilterMean().fit(np.random.default_rng(1).normal(y))
    assert model.periods_ == pytest.approx([7, period], rel=0.01)


def test_week_is_detected_in_an_epidemic_between_runs_of_zeros():
    means = 500 * np.exp(-(((TIMES - 150) / 30) ** 2)) * np.resize([6, 7, 7, 7, 8, 4, 3], 480) / 6
    rng, days = np.random.default_rng(0), pd.date_range("2020", periods=480)
    for counts in rng.poisson(means * rng.gamma(10, 0.1, (8, 480))):
        assert TrendFilterMean().fit(pd.Series(counts, days)).periods_ == [7]


@pytest.mark.parametrize(("n", "period"), [(240, 12), (700, 7), (1440, 24)])
def test_changing_pattern_keeps_its_common_period(n, period):
    for seed in range(100, 108):
        data = make_trend(
            n, period=period, seasonal_change=1, autocorrelation=0.5, random_state=seed
        )
        assert TrendFilterMean().fit(data.y).periods_ == [period]


def test_fractional_period_of_sawtooth_is_detected():
    y = WAVEFORMS["sawtooth"](TIMES, 29.53) + 0.5 * NOISE
    # The jumps are known to one step, over 16 cycles.
    assert TrendFilterMean().fit(y).periods_ == pytest.approx([29.53], abs=1 / 16)


def test_fundamental_period_is_detected_beside_a_week():
    y = compute_pattern(TIMES, 7) + WAVEFORMS["sawtooth"](TIMES, 17) + 0.5 * NOISE
    model = TrendFilterMean().fit(pd.Series(y, pd.date_range("2020", periods=480)))
    assert model.periods_ == [7, 17]


@pytest.mark.parametrize(("amplitude", "periods"), [(8, [365.2425]), (0, [])])
def test_surge_in_two_years_of_days_neither_masks_nor_creates_a_season(amplitude, periods):
    days, dates = np.arange(730), pd.date_range("2021", periods=730)
    truth = 100 + amplitude * np.sin(2 * np.pi * days / 365.25)
    truth += 60 * np.exp(-(((days - 500) / 15) ** 2))
    for seed in range(5):
        y = pd.Series(np.random.default_rng(seed).normal(truth, 5), dates)
        assert TrendFilterMean().fit(y).periods_ == periods
