import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arch.data import sp500
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.stats import norm
from statsmodels.datasets import elnino, macrodata

from skvar import SeriesTransformer, TrendFilterMean
from skvar.datasets import make_trend

parametrize_penalty = pytest.mark.parametrize("penalty", ["lasso", "ridge"])
TIMES = np.arange(600)
SHARP_SIGNALS = {
    "steps": np.repeat([0.0, 2, -1, 1, 3, 0], 100),
    "wave": 1.4 * np.sin(TIMES / 3),
    "chirp": 1.4 * np.sin(TIMES**2 / 9000),
    "peaks": sum(5 * np.exp(-(((TIMES - centre) / 4) ** 2)) for centre in (90, 300, 470)),
}


def simulate_ar(ar, shape, seed=0):
    return lfilter([1], [1, *np.negative(ar)], np.random.default_rng(seed).normal(size=shape))


def compute_oracle_ratio(model, X, y, truth, weights=None):
    """Return the squared error of the selected λ over that of the best λ."""
    lams = model.fit(X, y, weights).lam_ * 2.0 ** np.arange(-10, 11)
    errors = np.mean((model.path(X, y, lams, sample_weight=weights).fits - truth) ** 2, axis=1)
    return errors[10] / errors.min()


@parametrize_penalty
@pytest.mark.parametrize("signal", SHARP_SIGNALS)
@pytest.mark.parametrize("phi", [0, 0.6])
def test_sharp_signal_is_not_absorbed_by_noise(penalty, signal, phi):
    y = SHARP_SIGNALS[signal] + 0.08 * simulate_ar([phi], 600)
    assert (
        compute_oracle_ratio(TrendFilterMean(penalty=penalty), y, None, SHARP_SIGNALS[signal]) < 1.6
    )


@parametrize_penalty
@pytest.mark.parametrize(("n", "period"), [(100, 50), (100, 6.3), (1500, 1500), (20_000, 314)])
def test_noiseless_sine_is_reproduced(penalty, n, period):
    y = np.sin(2 * np.pi * np.arange(n) / period + 0.4)
    model = TrendFilterMean(penalty=penalty).fit(y)
    assert_allclose(model.trend_ + model.seasonal_, y, atol=1e-3)


@parametrize_penalty
def test_lam_is_near_oracle_with_uneven_times_weights_and_covariates(penalty):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.sort(rng.uniform(0, 30, 500)), rng.normal(size=500)])
    weights, truth = rng.lognormal(size=500), np.sin(X[:, 0]) + 3 * X[:, 1]
    y, model = truth + 0.02 * rng.normal(size=500) / weights**0.5, TrendFilterMean(penalty=penalty)
    assert compute_oracle_ratio(model, X, y, truth, weights) < 1.5


@pytest.mark.parametrize("loss", ["huber", "quantile", "poisson", "binomial"])
def test_lam_is_near_oracle_for_each_loss_under_correlated_noise(loss):
    rng, trend = np.random.default_rng(0), np.sin(TIMES / 40)
    noisy = trend + 0.25 * simulate_ar([0.6], 600)
    y, truth = {
        "poisson": (rng.poisson(50 * np.exp(noisy)), 52.5 * np.exp(trend)),
        "binomial": (rng.binomial(99, 1 / (1 + np.exp(-noisy))) / 99, 1 / (1 + np.exp(-trend))),
    }.get(loss, (noisy, trend))
    model = TrendFilterMean(loss=loss)
    assert compute_oracle_ratio(model, y, None, truth) < 2
    lower, upper = model.confidence_band()
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.85


@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_extreme_quantile_tracks_sinusoid_within_band(quantile):
    wave, errors, is_covered = 10 * np.sin(TIMES[:300] / 24), [], []
    truth = wave + norm.ppf(quantile)
    for noise in simulate_ar([0], (5, 300)):
        model = TrendFilterMean(loss="quantile", quantile=quantile).fit(wave + noise)
        lower, upper = model.trend_band()
        errors.append(model.trend_ - truth)
        is_covered.append((lower <= truth) & (truth <= upper))
    assert np.sqrt(np.mean(np.square(errors))) < 0.6
    assert np.mean(is_covered) > 0.88


def test_extreme_quantile_of_noise_has_low_edf():
    rows = np.exp(0.5 * simulate_ar([0.4], (8, 120)))
    assert max(TrendFilterMean(loss="quantile", quantile=0.9).fit(y).edf_ for y in rows) <= 8


@parametrize_penalty
@pytest.mark.parametrize("quantile", [0.1, 0.5])
def test_quantile_band_is_scale_equivariant(penalty, quantile):
    model = TrendFilterMean(loss="quantile", quantile=quantile, penalty=penalty)
    for y in np.sin(TIMES[:80] / 9) + 0.2 * simulate_ar([0.5], (3, 80)):
        band = np.array(model.fit(y).trend_band())
        assert_allclose(np.array(model.fit(1000 * y).trend_band()) / 1000, band, atol=1e-4)


@pytest.mark.parametrize(("loss", "lam"), [("quantile", 50), ("huber", 300)])
def test_robust_band_covers_high_variance_segment(loss, lam):
    rows = np.exp(TIMES / 250) * simulate_ar([0], (30, 600))
    bands = np.array([TrendFilterMean(lam, loss=loss).fit(y).trend_band() for y in rows])
    assert np.mean(bands[..., 450:550].prod(axis=1) < 0) > 0.85


@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile", "poisson"])
def test_repeated_row_equals_a_weight_of_two(loss):
    rng = np.random.default_rng(0)
    y = pd.Series(rng.poisson(np.exp(1 + np.sin(TIMES[:200] / 20))) * 1.0)
    y[50], counts = 9999, np.r_[rng.integers(1, 3, 50), 2, rng.integers(1, 3, 149)]
    with pytest.warns(UserWarning, match="9999"):
        weighted = TrendFilterMean(loss=loss).fit(y, sample_weight=counts)
    with pytest.warns(UserWarning, match="2 gross"):
        repeated = TrendFilterMean(loss=loss).fit(y.repeat(counts))
    columns = ["trend", "trend_upper", "anomaly_score"]
    expected = weighted.to_frame()[columns].to_numpy().repeat(counts, axis=0)
    assert_allclose(repeated.to_frame()[columns], expected, atol=1e-8)
    assert_allclose(repeated.forecast_band(3), weighted.forecast_band(3))


def test_short_transients_are_excluded_from_trend():
    y = 100 + 5 * np.sin(TIMES[:365] / 50) + simulate_ar([0.4], 365)
    for day in (20, 145, 184, 245, 331, 358):
        y[day - 1 : day + 2] -= [6, 22, 10]
    assert TrendFilterMean().fit(pd.Series(y, pd.date_range("2021", periods=365))).edf_ < 20


def test_high_variance_segment_adds_no_knots():
    scale = np.where(np.abs(TIMES - 350) < 30, 1.5, 0.3)
    y = np.sin(TIMES / 60) + scale * simulate_ar([0], 600)
    assert TrendFilterMean().fit(y).edf_ < 25


@parametrize_penalty
def test_panel_rows_match_separate_fits(penalty):
    rows = np.array([*SHARP_SIGNALS.values()]) + 0.1 * simulate_ar([0.5], (4, 600))
    rows[1, ::9], rows[2], model = np.nan, SHARP_SIGNALS["chirp"], TrendFilterMean(penalty=penalty)
    separate = [model.fit(row).trend_ for row in rows]
    assert_allclose(SeriesTransformer(model).fit_transform(rows), separate, atol=1e-7)


def test_expected_loss_matches_loss_on_new_data():
    data = make_trend(4000, kind="smooth", autocorrelation=0.6, random_state=0)
    model = TrendFilterMean().fit(data.y)
    results = pd.DataFrame(model.cv_results_).set_index("lam")
    assert results.mean_test_loss.idxmin() == model.lam_
    expected = 0.5**2 + np.mean((model.trend_ - data.trend) ** 2)
    assert results.mean_test_loss.min() == pytest.approx(expected, rel=0.07)


def test_economic_series_have_few_knots():
    macro = macrodata.load_pandas().data.set_axis(pd.date_range("1959", periods=203, freq="QS"))
    for series in (np.log(macro.realgdp), macro.realgdp):
        assert 2 <= len(TrendFilterMean().fit(series).knots_) <= 203 / 8
    assert 5 <= len(TrendFilterMean().fit(np.log(sp500.load()["Adj Close"])).knots_) <= 48


def test_peak_is_not_absorbed_by_persistent_noise():
    peak = np.exp(-(((np.arange(1000) - 400) / 15) ** 2))
    dates = pd.date_range("2020", periods=1000)
    rows = peak + 0.2 * simulate_ar([0], (5, 1000))
    assert np.mean([TrendFilterMean().fit(pd.Series(y, dates)).trend_.max() for y in rows]) > 0.85


def test_random_walk_with_step_is_not_interpolated():
    prices = np.random.default_rng(0).normal(size=600).cumsum() - 60 * (TIMES > 250)
    assert TrendFilterMean().fit(prices).edf_ < 600 / 4
    dated = pd.Series(prices, pd.bdate_range("2020", periods=600))
    assert len(TrendFilterMean().fit(dated).knots_) <= 600 / 8


def test_rounded_smooth_curve_is_reproduced():
    curve = np.sin(TIMES[:300] / 20)
    dated = pd.Series(curve.round(2), pd.date_range("2020", periods=300))
    assert_allclose(TrendFilterMean().fit(dated).trend_, curve, atol=0.05)


def simulate_epidemic(n, peak_count, rng, widths=(0.03, 0.05)):
    """Return a baseline plus peaks that each span at max_count a tenth of the series."""
    centres = (np.arange(peak_count) + rng.uniform(0.3, 0.7, peak_count)) / peak_count
    shapes = np.cosh((np.arange(n)[:, None] / n - centres) / rng.uniform(*widths, peak_count)) ** -2
    return 20 + shapes @ rng.uniform(200, 600, peak_count)


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize(("n", "peak_count"), [(60, 1), (60, 2), (100, 3), (150, 4)])
def test_trend_tracks_short_epidemic(n, peak_count, dated):
    rng = np.random.default_rng(n + peak_count)
    for _ in range(4):
        truth = simulate_epidemic(n, peak_count, rng)
        cases = pd.Series(rng.poisson(truth), pd.date_range("2020", periods=n) if dated else None)
        model = TrendFilterMean().fit(cases)
        assert np.mean((model.trend_ - truth) ** 2) < 0.05 * truth.var()


def test_poisson_trend_tracks_many_epidemic_peaks():
    rng, weeks = np.random.default_rng(0), pd.date_range("2020", periods=104, freq="W")
    model, errors = TrendFilterMean(loss="poisson", seasonal=None), []
    for _ in range(20):
        truth = simulate_epidemic(104, 6, rng, widths=(0.016, 0.024))
        trend = model.fit(pd.Series(rng.poisson(truth), weeks)).trend_
        errors.append(np.mean((trend - truth) ** 2) / truth.var())
    assert np.mean(errors) < 0.1


def test_lam_is_near_oracle_under_multiplicative_noise():
    truth = simulate_epidemic(1500, 2, np.random.default_rng(0))
    for noise in simulate_ar([1, -0.4], (3, 1500)):
        assert (
            compute_oracle_ratio(TrendFilterMean(), truth * np.exp(0.15 * noise), None, truth) < 2
        )


@pytest.mark.parametrize("cycles", [9, 12, 15])
def test_chirp_is_not_absorbed_by_noise(cycles):
    truth = np.sin(2 * np.pi * cycles * np.linspace(0, 1, 300) ** 2)
    for noise in simulate_ar([0.55], (3, 300)):
        assert compute_oracle_ratio(TrendFilterMean(), truth + 0.08 * noise, None, truth) < 2


@pytest.mark.parametrize("phi", [0.55, 0.8])
def test_fast_chirp_in_correlated_noise_is_trend(phi):
    truth = 2 * np.sin(400 * np.linspace(0, 1, 20_000) ** 1.3)
    model = TrendFilterMean().fit(truth + simulate_ar([phi], truth.size) * np.sqrt(1 - phi**2))
    assert np.mean((model.trend_ + model.seasonal_ - truth) ** 2) < 0.2


@pytest.mark.parametrize(("n", "cycles", "noise"), [(300, 7, 0.4), (150, 11, 0.15)])
def test_chirp_in_white_noise_is_trend(n, cycles, noise):
    truth = 1.4 * np.sin(2 * np.pi * cycles * np.linspace(0, 1, n) ** 2)
    trends = SeriesTransformer(TrendFilterMean()).fit_transform(
        truth + noise * simulate_ar([0], (8, n))
    )
    errors = np.mean((trends - truth) ** 2, axis=1)
    assert np.median(errors) < noise**2
    assert errors.max() < truth.var() / 4


def test_correlated_noise_is_rarely_a_band_limited_trend():
    trends = SeriesTransformer(TrendFilterMean()).fit_transform(simulate_ar([0.8], (60, 400)))
    assert np.mean(trends.var(axis=1) > 1) <= 0.05  # The noise has a variance of 2.8.


def test_overlapping_narrow_peaks_in_correlated_noise_are_trend():
    rng = np.random.default_rng(0)
    for noise in simulate_ar([1, -0.4], (12, 100)):
        centers, widths = rng.uniform([5, 0.6], [95, 2], (6, 2)).T
        truth = np.exp(-(((TIMES[:100, None] - centers) / widths) ** 2) / 2).sum(axis=1)
        model = TrendFilterMean().fit(truth + 0.01 * noise)
        assert np.mean((model.trend_ + model.seasonal_ - truth) ** 2) < 0.02 * truth.var()


def load_series(name):
    if "SKVAR_SERIES" not in os.environ:
        pytest.skip("SKVAR_SERIES is not set")
    path = Path(os.environ["SKVAR_SERIES"], f"{name}.csv")
    return pd.read_csv(path, index_col="time", parse_dates=True)


@pytest.mark.parametrize("dropped_count", [0, 20, 200])
def test_trend_of_silver_shows_the_bubble(dropped_count):
    prices = load_series("silver").value
    trend = TrendFilterMean().fit(prices.iloc[: prices.size - dropped_count]).trend_
    assert trend.iloc[0] == pytest.approx(223, rel=0.15)
    assert trend[:"1985"].max() > 0.6 * prices[:"1985"].max()


def test_poisson_fit_is_invariant_to_the_unit_of_the_rate():
    counts = np.random.default_rng(0).poisson(20 * np.exp(-(((np.arange(200) - 100) / 10) ** 2)))
    model = TrendFilterMean(loss="poisson")
    expected = model.fit(counts).trend_
    assert_allclose(1e6 * model.fit(counts / 1e6).trend_, expected, atol=1e-6)


@pytest.mark.parametrize("n", [5000, 20_000, 100_000])
def test_narrow_oscillations_in_white_noise_are_trend(n):
    positions = np.arange(n) / n
    doppler = 8 * np.sqrt(positions * (1 - positions)) * np.sin(2.1 * np.pi / (positions + 0.05))
    y = doppler + np.random.default_rng(0).normal(size=positions.size)
    assert compute_oracle_ratio(TrendFilterMean(), y, None, doppler) < 2


def test_band_of_censored_values_is_within_their_range():
    noise = 0.3 * np.random.default_rng(0).normal(size=4000)
    y = np.maximum(np.sin(np.arange(4000) / 250) + noise, 0)
    model = TrendFilterMean().fit(y)
    assert model.confidence_band()[1].max() < y.max()
    assert not model.outliers_.any()


def test_transient_does_not_widen_trend_band():
    lower, upper = TrendFilterMean().fit(load_series("lake_huron").value).trend_band()
    widths = (upper - lower).iloc[45:65]  # The level of 1929 is far above its neighbors.
    assert widths.max() < 1.5 * widths.median()


@pytest.mark.parametrize(
    ("name", "order", "min_count", "max_count"),
    [
        ("co2", 2, 3, 39),
        ("page_views", 2, 4, 100),
        ("latency", 2, 0, 60),
        ("lake_huron", 2, 0, 4),
        ("nile", 1, 1, 2),
        ("database_cpu", 1, 1, 20),
    ],
)
def test_knot_count_of_real_series(name, order, min_count, max_count):
    assert (
        min_count
        <= len(TrendFilterMean(order=order).fit(load_series(name).value).knots_)
        <= max_count
    )


@pytest.mark.parametrize(("name", "days"), [("covid", 7), ("covid", 14), ("page_views", 3)])
def test_trend_is_preserved_by_downsampling(name, days):
    daily = load_series(name).value
    trend, coarse = (
        y.resample(f"{days}D").mean() for y in (TrendFilterMean().fit(daily).trend_, daily)
    )
    line = TrendFilterMean(lam=1e30).fit(trend).trend_
    error = TrendFilterMean().fit(coarse).trend_ - trend
    assert np.mean(error**2) < 0.25 * np.mean((line - trend) ** 2)


def test_monthly_and_annual_temperature_trends_agree():
    monthly = load_series("temperature").value
    models = [TrendFilterMean().fit(y) for y in (monthly, monthly.resample("YS").mean())]
    assert all(0.15 < model.slope(per="decade").iloc[-1] < 0.5 for model in models)
    assert all((model.slope_band()[0]["1980":] > 0).all() for model in models)
    widths = [np.mean(np.diff(model.confidence_band(), axis=0)) for model in models]
    assert 2 / 3 < widths[0] / widths[1] < 3 / 2


@pytest.mark.parametrize("row", [1130, 2215, 3000])
def test_sentinel_leaves_latency_trend_unchanged(row):
    clean = load_series("latency").value
    with pytest.warns(UserWarning, match="9999"):
        corrupted = TrendFilterMean().fit(clean.mask(np.arange(len(clean)) == row, 9999))
    assert_allclose(corrupted.trend_, TrendFilterMean().fit(clean).trend_, atol=0.15)


@pytest.mark.parametrize("signal", SHARP_SIGNALS)
def test_index_type_does_not_change_the_fit(signal):
    y = SHARP_SIGNALS[signal] + 0.5 * simulate_ar([0.6], 600)
    dated = TrendFilterMean().fit(pd.Series(y, pd.date_range("2020", periods=600)))
    assert_allclose(dated.trend_, TrendFilterMean().fit(y).trend_, atol=1e-9)


def test_last_slope_of_terrorism_is_not_significantly_positive():
    assert TrendFilterMean().fit(load_series("terrorism").value).slope_band()[0].iloc[-1] < 0


@pytest.mark.parametrize("name", ["nightingale", "cholera1849"])
def test_epidemic_trend_is_nonnegative_and_reaches_the_peak(name):
    deaths = load_series(name).value
    model = TrendFilterMean().fit(deaths)
    assert model.periods_ == []
    assert min(model.trend_band()[0].min(), model.forecast_band(30)[0].min()) >= 0
    assert model.trend_.max() > 0.6 * deaths.max()


@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile"])
def test_nonnegative_data_give_nonnegative_results(loss):
    y = np.abs(np.linspace(20, 0, 80) + simulate_ar([0], 80))
    model, future = TrendFilterMean(loss=loss).fit(y), np.arange(80.0, 140)[:, None]
    results = [model.trend_band(), model.forecast_band(60), model.confidence_band(future)]
    assert min(np.min(result) for result in [*results, model.predict(future)]) == 0
    assert TrendFilterMean(loss=loss, nonnegative=False).fit(y).forecast(60)[-1] < -5


def test_numeric_lam_is_unconstrained_unless_requested():
    y = np.maximum(np.arange(60.0) - 40, 0)
    assert TrendFilterMean(np.inf).fit(y).trend_[0] < -3
    assert TrendFilterMean(np.inf, nonnegative=True).fit(y).trend_[0] == pytest.approx(0, abs=1e-6)


def test_high_narrow_peaks_in_long_series_belong_to_trend():
    times = np.arange(30_000)
    truth = sum(20 * np.exp(-(((times - center) / 20) ** 2)) for center in (5000, 12_000, 26_000))
    assert TrendFilterMean().fit(truth + simulate_ar([0], 30_000)).trend_.max() > 17


@pytest.mark.parametrize("kind", ["censored", "intermittent"])
def test_trend_of_amounts_with_many_zeros_is_near_the_oracle(kind):
    times, rng = np.arange(6000), np.random.default_rng(0)
    signal = np.sin(times / 250) + np.sin(times / 640)
    if kind == "censored":
        y = np.maximum(signal + 0.3 * rng.normal(size=times.size), 0)
        truth = signal * norm.cdf(signal / 0.3) + 0.3 * norm.pdf(signal / 0.3)
    else:
        truth = np.exp(signal / 2)
        y = (rng.random(times.size) < 0.55) * rng.gamma(0.8, truth / 0.44)
    assert compute_oracle_ratio(TrendFilterMean(seasonal=None), y, None, truth) < 2


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_overdispersed_epidemic_between_runs_of_zeros_is_not_interpolated(loss):
    rng, errors = np.random.default_rng(0), []
    for center in range(150, 450, 50):
        truth = 0.05 + 150 * np.exp(-(((TIMES - center) / 30) ** 2))
        model = TrendFilterMean(loss=loss).fit(y := rng.poisson(truth * rng.gamma(5, 0.2, 600)))
        assert model.periods_ == []
        errors.append(np.mean((model.trend_ - truth) ** 2) / np.mean((y - truth) ** 2))
    assert np.mean(errors) < 0.2


def test_band_is_not_widened_below_a_peak_that_the_trend_omits():
    temperatures = elnino.load_pandas().data.iloc[:, 1:].to_numpy()
    y = pd.Series(temperatures.ravel(), pd.date_range("1950", periods=732, freq="MS"))
    assert TrendFilterMean().fit(y).trend_band()[0].min() > temperatures.mean(axis=1).min() - 1


def test_season_of_intermittent_amounts_has_its_full_amplitude():
    times, rng = np.arange(6000), np.random.default_rng(0)
    season = 0.7 * np.sin(2 * np.pi * times / 24)
    y = (rng.random(times.size) < 0.55) * rng.gamma(0.8, (1 + season) / 0.44)
    estimate = TrendFilterMean(seasonal=24).fit(y).seasonal_
    assert estimate @ season == pytest.approx(y @ season, rel=0.12)  # That of least squares.
