"""Forecasts of the mean."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import butter, detrend, filtfilt
from scipy.special import expit, stdtrit
from scipy.stats import poisson
from statsmodels.datasets import elnino
from statsmodels.regression.linear_model import OLS, burg
from statsmodels.tsa.holtwinters import ExponentialSmoothing

from skvar import TrendFilterMean
from skvar._structural.forecast_grid import fit_stationary_noise
from skvar.datasets import make_ar_process, make_trend

TIMES = np.arange(300.0)
NOISE = np.random.default_rng(0).normal(size=300)


def make_ridge_filter(lam="auto", **params):
    return TrendFilterMean(lam, penalty="ridge", **params)


def test_line_and_season_are_continued_on_the_index():
    months = np.arange(252)
    angles, dates = 2 * np.pi * months / 12, pd.date_range("2000", periods=252, freq="MS")
    design = np.column_stack([np.ones(252), months, np.sin(angles), np.cos(angles)])
    y = design[:240] @ [0, 0.05, 1, 0] + 0.1 * NOISE[:240]
    model = TrendFilterMean().fit(pd.Series(y, dates[:240]))
    expected = pd.Series(design[240:] @ np.linalg.lstsq(design[:240], y)[0], dates[240:])
    pd.testing.assert_series_equal(model.forecast(12), expected, atol=0.04, check_freq=False)
    lower, upper = model.forecast_band(12)
    # The noise is larger in the last rows, and the band weighs them against the whole series.
    assert ((upper - lower) / (2 * 1.96 * 0.1)).between(1.05, NOISE[210:240].std()).all()


def test_autoregressive_noise_decays():
    y = make_ar_process(2000, coefficients=[0.8], random_state=1).y
    y[-3:] = [2, 3.5, 5]
    forecast = make_ridge_filter().fit(y).forecast(30)
    assert_allclose(forecast, 5 * 0.8 ** np.arange(1, 31), atol=0.4)
    y[:500] -= 30  # A step must not pass for persistent noise.
    assert_allclose(make_ridge_filter().fit(y).forecast(6), forecast[:6], atol=0.4)


@settings(max_examples=8)
@given(st.integers(-100, 100), st.floats(-1e3, 1e3), st.floats(1e-3, 1e3))
def test_forecast_is_invariant_to_units_and_weight_scale(power, level, weight):
    y, scale = NOISE.cumsum(), 10.0**power
    original = make_ridge_filter(100, nonnegative=False).fit(y)
    rescaled = make_ridge_filter(100 * weight, nonnegative=False).fit(
        scale * (y + level), sample_weight=np.full(300, weight)
    )
    assert_allclose(rescaled.forecast(5) / scale - level, original.forecast(5), atol=1e-4)
    assert_allclose(
        np.divide(rescaled.forecast_band(5), scale) - level, original.forecast_band(5), atol=1e-3
    )


def test_forecast_includes_covariates():
    X = np.c_[TIMES, np.random.default_rng(1).normal(size=300)]
    truth = TIMES / 100 + 3 * X[:, 1]
    model = make_ridge_filter().fit(X[:290], (truth + 0.1 * NOISE)[:290])
    assert_allclose(model.forecast(10, X=X[290:]), truth[290:], atol=0.08)


@pytest.mark.parametrize(
    ("loss", "draw"),
    [
        ("squared_error", lambda rng: rng.normal(size=330).cumsum()),
        ("squared_error", lambda rng: rng.lognormal(size=330)),
        ("huber", lambda rng: rng.standard_t(2, size=330)),
        ("poisson", lambda rng: rng.poisson(0.3, size=330)),
        ("poisson", lambda rng: rng.negative_binomial(5, 0.05, size=330)),
        ("binomial", lambda rng: rng.binomial(20, expit(np.arange(330) / 100 - 3)) / 20),
    ],
)
def test_forecast_band_has_nominal_coverage(loss, draw):
    is_covered = []
    for seed in range(12):
        y = draw(np.random.default_rng(seed))
        lower, upper = make_ridge_filter(1e5, loss=loss).fit(y[:300]).forecast_band(30, level=0.9)
        is_covered.append((lower <= y[300:]) & (y[300:] <= upper))
        assert loss not in ("poisson", "binomial") or lower.min() >= 0
    assert 0.85 <= np.mean(is_covered) <= 0.985


def test_forecast_band_covers_multiplicative_noise():
    sales, is_covered = np.exp(TIMES[:132] / 60 + 0.8 * np.sin(np.pi * TIMES[:132] / 6)), []
    for y in sales * np.exp(0.1 * np.random.default_rng(0).normal(size=(20, 132))):
        lower, upper = make_ridge_filter().fit(y[:120]).forecast_band(12)
        is_covered.append((lower <= y[120:]) & (y[120:] <= upper))
    assert np.mean(is_covered, axis=0)[1:6].mean() >= 0.85  # at the top of the season


def test_multiplicative_season_scales_with_level():
    sales = (20 + TIMES[:72]) * (1 + np.sin(np.pi * TIMES[:72] / 6) / 2)
    model = make_ridge_filter(seasonal=12).fit(sales[:60] + NOISE[:60] / 4)
    assert np.ptp(model.forecast(12)) == pytest.approx(np.ptp(sales[60:]), rel=0.05)


def test_forecast_is_stable_with_long_gap_and_uneven_weights():
    times, weights = TIMES + 1e7 * (TIMES > 150), np.exp(4 * NOISE[::-1])
    model = make_ridge_filter(10).fit(
        times[:, None], 5 + 0.1 * NOISE / np.sqrt(weights), sample_weight=weights
    )
    assert_allclose(model.forecast(3), 5, atol=0.05)


def test_forecast_band_of_stationary_cycle_is_bounded():
    y = make_ar_process(100, coefficients=(1.4, -0.75), random_state=0).y
    assert np.abs(TrendFilterMean().fit(y).forecast_band(20)).max() < 4 * y.std()


def test_quantile_loss_forecasts_the_quantile():
    y = np.random.default_rng(0).exponential(size=1000)
    model = TrendFilterMean(1e4, loss="quantile", quantile=0.9).fit(y)
    assert_allclose(model.forecast(5), np.log(10), rtol=0.15)


def test_past_forecasts_match_truncated_fits():
    y = make_trend(300, autocorrelation=0.7, random_state=0).y
    past = make_ridge_filter().fit(y).realtime_trend(lead=3)
    assert np.isnan(past[:3]).all()
    assert past[-1] == pytest.approx(make_ridge_filter().fit(y[:-3]).forecast(3)[-1], abs=0.05)


def test_two_values_have_a_forecast_but_no_band():
    model = TrendFilterMean().fit([1.0, 2.0])
    assert_allclose(model.forecast(2), [3, 4])
    with pytest.raises(ValueError, match="only 2 distinct times"):
        model.forecast_band(2)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
def test_sea_temperature_error_is_close_to_holt_winters():
    y, errors = elnino.load_pandas().data.iloc[:, 1:].to_numpy().ravel()[:300], []
    for origin in range(200, 288, 13):
        past, future = y[:origin], y[origin : origin + 12]
        peer = ExponentialSmoothing(past, "add", True, "add", seasonal_periods=12).fit()
        errors.append(
            [future - model.forecast(12) for model in (make_ridge_filter().fit(past), peer)]
        )
    actual, reference = np.sqrt(np.mean(np.square(errors), axis=(0, 2)))
    assert actual < 1.15 * reference


def test_recent_step_does_not_inflate_forecast_band():
    y = 100 + 50 * (np.arange(120) > 114) + np.random.default_rng(0).normal(size=120)
    lower, upper = TrendFilterMean().fit(y).forecast_band(24)
    assert 0 < lower[-1] < 150 < upper[-1] < 300


@pytest.mark.parametrize("n", [3, 4, 5, 30])
def test_noiseless_line_is_continued_exactly(n):
    assert_allclose(TrendFilterMean().fit(5 + 2 * TIMES[:n]).forecast(9), 5 + 2 * TIMES[n : n + 9])


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_discontinued_series_is_not_forecast_to_resume(loss):
    y = np.r_[np.random.default_rng(0).poisson(20, 300), np.zeros(100)]
    assert TrendFilterMean(loss=loss).fit(y).forecast(90).max() < 0.2


def test_zeros_before_a_launch_do_not_widen_the_forecast_band():
    for counts in np.random.default_rng(0).poisson(20, (8, 99)):
        assert TrendFilterMean().fit(np.r_[np.zeros(301), counts]).forecast_band(14)[1].max() < 40


def test_forecast_of_dying_intermittent_demand_does_not_rise():
    rng = np.random.default_rng(0)
    for y in rng.poisson(4 * np.exp(-TIMES[:100] / 25) * rng.gamma(2, 0.5, (8, 100))):
        forecast = TrendFilterMean().fit(y).forecast(52)
        assert forecast[-1] <= 1.05 * forecast[0]


def test_poisson_band_of_an_item_with_an_off_season_is_of_the_order_of_its_peak():
    rng, weeks = np.random.default_rng(0), pd.date_range("2020", periods=208, freq="W")
    means = 30 * np.maximum(np.sin(2 * np.pi * TIMES[:208] / 52.18) - 0.4, 0)
    for y in rng.poisson(means * rng.gamma(10, 0.1, (6, 208))):
        model = TrendFilterMean(loss="poisson").fit(pd.Series(y, weeks))
        assert model.forecast_band(52)[1].max() < 1000


def test_forecast_follows_recent_level_shift():
    y = np.repeat([1000, 400], [184, 3]) * (1 + 0.03 * NOISE[:187])
    assert_allclose(TrendFilterMean().fit(y).forecast(14), 400, rtol=0.1)


def test_forecast_band_of_stationary_load_is_narrower_than_its_range():
    weather = make_ar_process(8760, coefficients=(1.78, -0.784), random_state=0).y
    weather /= weather.std()
    day = np.sin(2 * np.pi * np.arange(8760) / 24)
    y = 30 + 4 * day * (1 + 0.35 * weather) + 3 * weather
    y += np.random.default_rng(0).normal(0, 0.06, 8760)
    lower, upper = TrendFilterMean().fit(y).forecast_band(168)
    assert (upper - lower)[-24:].mean() < np.ptp(y)


def test_poisson_forecast_band_is_bounded():
    rates = np.append(np.full(60, 0.05), np.geomspace(0.05, 20, 12))
    model = TrendFilterMean(loss="poisson").fit(np.random.default_rng(0).poisson(rates))
    assert model.forecast_band(12)[1].max() < 1000


def test_forecast_band_includes_coefficient_error():
    X = np.c_[TIMES[:62], NOISE[100:162]]
    X[60:, 1] = 0, 30
    y = 2 * X[:60, 1] + NOISE[:60]
    lower, upper = TrendFilterMean().fit(X[:60], y).forecast_band(2, X=X[60:])
    design = np.c_[np.ones(62), X]
    expected = OLS(y, design[:60]).fit().get_prediction(design[60:]).conf_int(obs=True)
    assert_allclose(upper - lower, np.ptp(expected, axis=1), rtol=0.2)


def test_forecast_band_includes_holiday_error():
    dates = pd.date_range("2023", periods=300)
    y = pd.Series(NOISE + 30 * (dates == dates[150]), dates)
    model = TrendFilterMean(holidays={"2023-05-31": "sale", "2023-11-06": "sale"}).fit(y)
    lower, upper = model.forecast_band(10)
    widths = (upper - lower).to_numpy()
    # An effect that was observed once has the variance of the noise.
    assert widths[-1] / widths[0] == pytest.approx(np.sqrt(2), rel=0.1)


def test_forecast_does_not_depend_on_earlier_calls():
    X = np.c_[TIMES, NOISE[::-1]]
    used, fresh = (TrendFilterMean().fit(X[:290], (X[:, 1] + NOISE)[:290]) for _ in range(2))
    used.forecast(10, X=X[290:] * [1, -1])
    used.forecast(10, X=X[290:])[:] = 0
    assert_allclose(used.forecast(10, X=X[290:]), fresh.forecast(10, X=X[290:]))
    assert_allclose(used.forecast_band(10, X=X[290:]), fresh.forecast_band(10, X=X[290:]))


def test_stationary_noise_is_close_to_burg_estimate():
    y = make_ar_process(2000, coefficients=(1.2, -0.5), random_state=0).y + np.arange(2000)
    assert_allclose(fit_stationary_noise(y)[:2], burg(detrend(y), 2)[0], atol=0.1)


SKEWED_DRAWS = {
    "counts": lambda rng, means: 2.0 * rng.poisson(means / 2),
    "intermittent": lambda rng, means: (
        rng.poisson(4, means.size) * (rng.random(means.size) < 0.12 * means) / 0.48
    ),
    "rainfall": lambda rng, means: (
        means * rng.gamma(0.7, 8, means.size) * (rng.random(means.size) < 0.3) / 1.68
    ),
    "lognormal": lambda rng, means: means * rng.lognormal(-0.5, 1, means.size),
}
"""Samplers of skewed values whose expectations are `means`."""
WEEKLY_MEANS = np.resize([1, 1, 1.2, 1.5, 2.5, 0.4, 0.2], 1428)


def fit_daily_series(y, **params):
    return TrendFilterMean(**params).fit(pd.Series(y, pd.date_range("2020", periods=y.size)))


@pytest.mark.parametrize("draw", SKEWED_DRAWS.values(), ids=SKEWED_DRAWS)
@pytest.mark.parametrize(
    "means",
    [np.ones(1428), WEEKLY_MEANS, np.linspace(0.5, 2, 1428)],
    ids=["constant", "weekly", "increasing"],
)
def test_forecast_of_skewed_data_is_the_mean(draw, means):
    samples = [draw(np.random.default_rng(seed), means[:-28]) for seed in range(8)]
    forecasts = [fit_daily_series(y).forecast(28) for y in samples]
    assert np.mean(forecasts) == pytest.approx(means[-28:].mean(), rel=0.15)


@pytest.mark.parametrize("shift", [-5, 50])
def test_forecast_includes_the_mean_of_recurring_outliers(shift):
    samples = np.random.default_rng(0).lognormal(size=(4, 1000)) + shift
    models = [TrendFilterMean(drop_outliers=False).fit(y) for y in samples]
    expected = pytest.approx(np.exp(0.5) + shift, abs=0.15)  # The median is 0.65 lower.
    assert np.mean([model.forecast(10) for model in models]) == expected
    assert np.mean([model.realtime_trend(lead=1)[500:] for model in models]) == expected


def test_final_events_of_intermittent_demand_are_not_a_level_shift():
    y = SKEWED_DRAWS["intermittent"](np.random.default_rng(2), np.ones(1400))
    assert y[-3:].sum() > 10
    assert_allclose(fit_daily_series(y).forecast(28), 1, atol=0.4)


def test_forecast_of_left_skewed_logarithms_is_the_mean():
    y = np.random.default_rng(0).gamma(0.1, 10, 2000)
    assert_allclose(TrendFilterMean().fit(y).forecast(10), y.mean(), rtol=0.25)


def test_seasonal_noise_scale_does_not_bias_the_forecast_on_the_log_scale():
    samples = np.random.default_rng(0).gamma(0.5, 2, (4, 700)) * WEEKLY_MEANS[:700]
    forecasts = [TrendFilterMean(seasonal=7).fit(y).forecast(28) for y in samples]
    assert np.mean(forecasts) == pytest.approx(WEEKLY_MEANS.mean(), rel=0.2)


def test_huber_forecast_of_skewed_data_is_the_median():
    samples = np.random.default_rng(0).lognormal(size=(4, 1000))
    forecasts = [TrendFilterMean(loss="huber").fit(y).forecast(10) for y in samples]
    assert np.mean(forecasts) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", ["counts", "intermittent", "rainfall"])
def test_forecast_distribution_includes_seasonal_zeros(name):
    rng, draw = np.random.default_rng(0), SKEWED_DRAWS[name]
    model = fit_daily_series(draw(rng, WEEKLY_MEANS[:-28]))
    lower, upper = map(np.asarray, model.forecast_band(28))
    future = np.array([draw(rng, WEEKLY_MEANS[-28:]) for _ in range(200)])
    assert (lower == 0).all()
    assert 0.93 < np.mean(future <= upper) < 0.995
    paths = np.asarray(model.simulate_paths(28, n_paths=200, random_state=0))
    assert np.mean(paths < 1e-9) == pytest.approx(np.mean(future == 0), abs=0.1)


@pytest.mark.parametrize("name", ["intermittent", "rainfall"])
def test_forecast_of_intermittent_data_follows_a_steep_decline(name):
    means = np.repeat([4, 0.5], [380, 120])
    samples = [SKEWED_DRAWS[name](np.random.default_rng(seed), means) for seed in range(16)]
    forecasts = [TrendFilterMean().fit(y).forecast(14) for y in samples]
    assert np.mean(forecasts) == pytest.approx(0.5, rel=0.3)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
@pytest.mark.parametrize("name", ["counts", "intermittent", "rainfall"])
def test_mean_of_paths_of_intermittent_data_is_the_forecast(name, loss):
    y = SKEWED_DRAWS[name](np.random.default_rng(0), WEEKLY_MEANS[:400])
    model = fit_daily_series(y, loss=loss)
    paths = model.simulate_paths(7, n_paths=4000, random_state=0).to_numpy()
    assert paths.mean() == pytest.approx(model.forecast(7).mean(), rel=0.05)


def test_intermittent_demand_in_opening_hours_has_unbiased_forecasts():
    hours = pd.date_range("2020", periods=24 * 42, freq="h")
    means = 1.0 * (hours.hour >= 8) * (hours.hour < 18)
    y = pd.Series(SKEWED_DRAWS["counts"](np.random.default_rng(0), means), hours)
    model = TrendFilterMean().fit(y)
    forecast, past = model.forecast(24), model.realtime_trend(lead=1)[-240:]
    for values in forecast, past:
        assert values.between_time("08:00", "17:00").mean() == pytest.approx(1, abs=0.25)
        assert values.between_time("20:00", "05:00").mean() < 0.05
    lower, upper = model.confidence_band(forecast.index.to_frame())
    assert 0 < lower.iloc[12] < means[12] < upper.iloc[12] < 2 * forecast.iloc[12]


DAYLIGHT = np.maximum(-np.cos(np.pi * np.arange(24 * 60) / 12), 0).round(9)
SEASONAL_NOISE_DRAWS = {
    "daily clouds": lambda rng: 100 * DAYLIGHT * rng.uniform(0.3, 1, 60).repeat(24),
    "hourly clouds": lambda rng: 100 * DAYLIGHT * rng.uniform(0.3, 1, DAYLIGHT.size),
    "load": lambda rng: rng.normal(100 + 20 * DAYLIGHT, 1 + 5 * DAYLIGHT),
}


@pytest.mark.parametrize("draw", SEASONAL_NOISE_DRAWS.values(), ids=SEASONAL_NOISE_DRAWS)
def test_forecast_band_follows_the_seasonal_noise_variance(draw):
    samples = np.array([draw(np.random.default_rng(seed)) for seed in range(30)])
    hours, future = pd.date_range("2020", periods=24 * 53, freq="h"), samples[:, -168:]
    models = [TrendFilterMean().fit(pd.Series(y[:-168], hours)) for y in samples[:4]]
    lower, upper = np.moveaxis([model.forecast_band(168) for model in models], 1, 0)
    is_covered = (lower[:, None] <= future) & (future <= upper[:, None])
    daylight, widths = DAYLIGHT[-168:], upper - lower
    assert is_covered[..., daylight > 0].mean() > 0.9
    assert is_covered[..., daylight == 0].mean() > 0.9
    assert widths[:, daylight == 0].mean() < widths[:, daylight == 1].mean() / 4


HOURS = np.arange(24 * 7 * 5)
SCHEDULES = {
    "weekends": ("D", HOURS[:528] % 7 > 4, "squared_error"),
    "one weekday": ("D", HOURS[:528] % 7 == 3, "poisson"),
    "office": ("h", (abs(HOURS % 24 - 13) < 5) & (HOURS // 24 % 7 < 5), "squared_error"),
}


@pytest.mark.parametrize(("frequency", "is_open", "loss"), SCHEDULES.values(), ids=SCHEDULES)
def test_closed_phases_do_not_widen_the_band_of_open_phases(frequency, is_open, loss):
    y = np.random.default_rng(0).poisson(100 * is_open[:-84])
    dates, is_open = pd.date_range("2020", periods=y.size, freq=frequency), is_open[-84:]
    model = TrendFilterMean(loss=loss).fit(pd.Series(y, dates))
    band, paths = np.array(model.forecast_band(84)), model.simulate_paths(84, n_paths=5)
    assert_allclose(band[:, is_open].mean(axis=1), poisson.interval(0.95, 100), atol=5)
    assert not np.any([*band, model.forecast(84), *paths.to_numpy().T], axis=0)[~is_open].any()
    past = model.realtime_trend(lead=1).to_numpy()[-168:]
    assert_allclose(past, 100 * (y[-168:] > 0), rtol=0.15)


@pytest.mark.parametrize("length", [3, 7])
def test_finished_outage_is_not_intermittent_demand(length):
    y = np.random.default_rng(0).poisson(100, 730)
    y[701 : 701 + length] = 0
    band = np.array(fit_daily_series(y).forecast_band(28))
    assert_allclose(band.mean(axis=1), poisson.interval(0.95, 100), atol=6)


def test_censored_autoregression_can_leave_zero():
    y = 20 * make_ar_process(500, coefficients=[0.9], random_state=0).y.clip(0)
    y = y[: np.flatnonzero(y == 0)[-1] + 1]
    assert 10 < TrendFilterMean().fit(y).forecast_band(1)[1][0] < 1.5 * 1.96 * 20


OSCILLATION_DRAWS = {
    "chirp": lambda rng: np.sin(HOURS[:550] / 9 + HOURS[:550] ** 2 / 9000 + rng.uniform(0, 6)),
    "low-pass": lambda rng: 3 * filtfilt(*butter(6, 0.15), rng.normal(size=650))[50:-50],
}


@pytest.mark.parametrize("draw", OSCILLATION_DRAWS.values(), ids=OSCILLATION_DRAWS)
def test_forecast_of_smooth_oscillation_reverts_to_the_mean(draw):
    errors, widths = [], []
    for rng in map(np.random.default_rng, range(6)):
        y = draw(rng) + 0.3 * rng.normal(size=550)
        model = TrendFilterMean().fit(y[:500])
        errors.append((model.forecast(50) - y[500:]) / y.std())
        widths.append(np.ptp(model.forecast_band(50), axis=0)[-1] / (2 * 1.96 * y.std()))
    assert np.sqrt(np.mean(np.square(errors))) < 1.3
    assert 0.8 < np.median(widths) < 1.5


def test_forecast_band_of_short_oscillation_is_bounded():
    noise = np.random.default_rng(0).normal(size=(2, 12, 200))
    rows = (3 * filtfilt(*butter(6, 0.15), noise[0]) + 0.3 * noise[1])[:, 50:150]
    widths = [
        np.ptp(TrendFilterMean().fit(y).forecast_band(30), axis=0)[-1] / y.std() for y in rows
    ]
    assert np.median(widths) < 2 * 2 * 1.96


@pytest.mark.parametrize("noise_scale", [0, 0.01])
def test_forecast_band_includes_recurring_steps(noise_scale):
    steps = np.random.default_rng(0).choice([-0.25, 0, 0.25], 300, p=[0.02, 0.96, 0.02])
    model = TrendFilterMean().fit(10 + steps.cumsum() + noise_scale * NOISE)
    expected = 2 * stdtrit(300 / 60, 0.975) * np.sqrt(60 * np.mean(steps**2))
    assert np.ptp(model.forecast_band(60), axis=0)[-1] == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("length", [12, 30])
@pytest.mark.parametrize("seed", [0, 1])
def test_past_burst_does_not_affect_the_forecast(length, seed):
    y = 20 + 0.5 * NOISE
    y[100 : 100 + length] = np.random.default_rng(seed).uniform(100, 900, length)
    model = TrendFilterMean().fit(y)
    assert_allclose(model.forecast(30), 20, atol=0.3)
    assert_allclose(np.ptp(model.forecast_band(30), axis=0), 2 * 1.96 * 0.5, rtol=0.3)
