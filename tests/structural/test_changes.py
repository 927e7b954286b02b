import os
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.special import expit
from statsmodels.api import GLM, families
from statsmodels.datasets import macrodata, nile

from skvar import TrendFilterLogVariance, TrendFilterMean
from skvar._structural.change_proposals import SegmentationProblem, propose_changes

T = np.arange(600.0)
NOISE = np.random.default_rng(0).normal(size=600)
TIMES = np.array([200, 400])
DRIVERS = """
1687 1508 1507 1385 1632 1511 1559 1630 1579 1653 2152 2148 1752 1765 1717 1558 1575 1520 1805 1800
1719 2008 2242 2478 2030 1655 1693 1623 1805 1746 1795 1926 1619 1992 2233 2192 2080 1768 1835 1569
1976 1853 1965 1689 1778 1976 2397 2654 2097 1963 1677 1941 2003 1813 2012 1912 2084 2080 2118 2150
1608 1503 1548 1382 1731 1798 1779 1887 2004 2077 2092 2051 1577 1356 1652 1382 1519 1421 1442 1543
1656 1561 1905 2199 1473 1655 1407 1395 1530 1309 1526 1327 1627 1748 1958 2274 1648 1401 1411 1403
1394 1520 1528 1643 1515 1685 2000 2215 1956 1462 1563 1459 1446 1622 1657 1638 1643 1683 2050 2262
1813 1445 1762 1461 1556 1431 1427 1554 1645 1653 2016 2207 1665 1361 1506 1360 1453 1522 1460 1552
1548 1827 1737 1941 1474 1458 1542 1404 1522 1385 1641 1510 1681 1938 1868 1726 1456 1445 1456 1365
1487 1558 1488 1684 1594 1850 1998 2079 1494 1057 1218 1168 1236 1076 1174 1139 1427 1487 1483 1513
1357 1165 1282 1110 1297 1185 1222 1284 1444 1575 1737 1763
"""


def load_series(name):
    if "SKVAR_SERIES" not in os.environ:
        pytest.skip("SKVAR_SERIES does not name the directory of the real series")
    table = pd.read_csv(Path(os.environ["SKVAR_SERIES"], f"{name}.csv"), parse_dates=["time"])
    return table.set_index("time")["value"]


def build_basis(t, knots, order):
    hinges = [(t >= knot) * (t - knot) ** (order - 1) for knot in knots]
    return np.column_stack([np.vander(t, order), *hinges])


def build_curve(order, height):
    """Return a curve with two opposite changes at `TIMES`, and their sizes."""
    sizes = height * np.array([1, -1]) / (1 if order == 1 else 50)
    return build_basis(T, TIMES, order)[:, order:] @ sizes, sizes


def simulate_noise(kind, seed):
    rng = np.random.default_rng(seed)
    if kind == "student_t":
        return rng.standard_t(3, 600) / np.sqrt(3)
    if kind == "heteroscedastic":
        return rng.normal(size=600) * np.exp(T / 200 - 2.5)
    return lfilter([np.sqrt(1 - kind**2)], [1, -kind], rng.normal(size=700))[100:]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("seed", range(4))
def test_search_matches_brute_force(seed, order):
    rng = np.random.default_rng(seed)
    t, weights = np.cumsum(rng.integers(1, 4, 60)).astype(float), rng.uniform(0.5, 2, 60)
    truth = build_basis(t, t[[20, 40]], order)[:, order:] @ [1, -1] * (12 if order == 1 else 1.5)
    y, roots = rng.normal(truth, weights**-0.5), np.sqrt(weights)

    def compute_rss(times):
        return np.linalg.lstsq(roots[:, None] * build_basis(t, times, order), roots * y)[1].item()

    changes = TrendFilterMean(10, order=order).fit(t[:, None], y, weights).changes(0.999)
    assert tuple(changes.time) == min(combinations(t[1:-1], 2), key=compute_rss)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("kind", [0, 0.7, "student_t", "heteroscedastic"])
def test_detection_rate_false_positive_rate_and_coverage(order, kind):
    (truth, sizes), model, runs = build_curve(order, 3), TrendFilterMean(100, order=order), []
    for seed in range(10):
        false_count = len(model.fit(T / 100 * (order - 1) + simulate_noise(kind, seed)).changes())
        changes = model.fit(truth + simulate_noise(kind, seed)).changes()
        is_count_correct = len(changes) == 2
        time_coverage = is_count_correct and np.mean(
            (changes.earliest <= TIMES) & (changes.latest >= TIMES)
        )
        size_coverage = is_count_correct and np.mean(
            np.abs(changes["size"] - sizes) < 2 * changes.se
        )
        runs.append([false_count == 0, is_count_correct, time_coverage, size_coverage])
    assert (np.mean(runs, axis=0) >= [0.9, 0.9, 0.75, 0.75]).all()


@pytest.mark.parametrize(
    "parameters",
    [{}, {"lam": 0}, {"lam": np.inf}, {"penalty": "ridge"}, {"shape": "decreasing"}],
    ids=str,
)
def test_nile_has_one_level_change(parameters):
    flow = nile.load().data.set_index("year")["volume"]
    (change,) = TrendFilterMean(order=1, **parameters).fit(flow).changes().itertuples()
    assert change.time == 1899
    assert change.size == pytest.approx(flow.loc[1899:].mean() - flow.loc[:1898].mean())
    assert 1895 <= change.earliest < change.latest <= 1903


def test_nile_has_one_level_change_at_default_order():
    flow = nile.load().data.set_index("year")["volume"]
    (change,) = TrendFilterMean().fit(flow).changes().itertuples()
    assert (change.time, change.kind) == (1899, "level")


def test_database_cpu_has_one_large_level_change():
    changes = TrendFilterMean(order=1).fit(load_series("database_cpu")).changes()
    assert len(changes) <= 4
    assert changes.time[changes["size"].abs() > 1].tolist() == [pd.Timestamp("2014-02-25 07:15")]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("loss", ["squared_error", "poisson", "binomial"])
def test_sizes_match_glm_at_detected_times(order, loss):
    rng = np.random.default_rng(1)
    t, weights = T - (T % 6 == 5), rng.integers(5, 20, 600)
    covariate = NOISE + T / 300
    theta = build_curve(order, 1)[0] - order + covariate / 4
    y, family = {
        "squared_error": (rng.normal(theta, weights**-0.5), families.Gaussian()),
        "poisson": (rng.poisson(weights * np.exp(theta)) / weights, families.Poisson()),
        "binomial": (rng.binomial(weights, expit(theta)) / weights, families.Binomial()),
    }[loss]
    model = TrendFilterMean(100, order=order, loss=loss)
    changes = model.fit(np.column_stack([t, covariate]), y, weights).changes()
    assert_allclose(changes.time, TIMES, atol=20)
    design = np.column_stack([covariate, build_basis(t, changes.time, order)])
    reference = GLM(y, design, family, var_weights=weights).fit()
    assert_allclose(changes["size"], reference.params[-2:], rtol=1e-4)
    if order == 1:
        assert_allclose(changes.se, reference.bse[-2:], rtol=0.25)  # the noise is estimated here


@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_robust_losses_detect_steps_in_cauchy_noise(loss):
    y = build_curve(1, 6)[0] + np.random.default_rng(0).standard_cauchy(600)
    changes = TrendFilterMean(10, order=1, loss=loss).fit(y).changes()
    assert_allclose(changes.time, TIMES, atol=5)
    assert_allclose(changes["size"], [6, -6], atol=0.5)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("loss", ["gaussian", "student_t"])
def test_variance_changes_are_detected(order, loss):
    (truth, sizes), model = build_curve(order, 1.2), TrendFilterLogVariance(order=order, loss=loss)
    innovations = np.random.default_rng(0).standard_t(6, 600)
    assert model.fit(innovations).changes().empty
    changes = model.fit(np.exp(truth) * innovations).changes()
    assert_allclose(changes.time, TIMES, atol=20)
    assert_allclose(changes["size"], sizes, rtol=0.25)


@pytest.mark.parametrize("rates", [(0, 4), (0.02, 0.3)])
def test_step_from_near_zero_rate_is_detected(rates):
    y = np.random.default_rng(0).poisson(np.repeat(rates, 300))
    (change,) = TrendFilterMean(order=1, loss="poisson").fit(y).changes().itertuples()
    assert change.earliest <= 300 <= change.latest


@pytest.mark.parametrize(("loss", "scale"), [("poisson", 1e6), ("binomial", 1)])
def test_step_from_zero_rate_has_infinite_size(loss, scale):
    y = scale * np.repeat([0, 0.5, 0], 200) * (1 + np.sign(NOISE) / 5)
    changes = TrendFilterMean(10, order=1, loss=loss).fit(y).changes()
    assert_allclose(
        changes[["time", "size", "se"]], [[200, np.inf, np.inf], [400, -np.inf, np.inf]]
    )


def test_standard_errors_are_unbiased():
    rows = build_curve(1, 3)[0] + np.random.default_rng(1).normal(size=(20, 600))
    errors = [TrendFilterMean(100, order=1).fit(y).changes().se.mean() for y in rows]
    assert np.mean(errors) == pytest.approx(np.sqrt(2 / 200), rel=0.1)


def test_dense_slope_changes_are_detected():
    """With the default `seasonal`, its twelve equal cycles are a season."""
    changes = TrendFilterMean(10, seasonal=None).fit(0.4 * np.abs(T % 50 - 25) + NOISE).changes()
    assert_allclose(changes.time, T[25::25], atol=4)


def test_coal_mining_disasters_have_one_level_change():
    """Yearly from 1851 (Jarrett, 1979). A line fits them nearly as well as the step."""
    counts = "45410434063340263354531441553425223421322111130010110031"
    counts += "03220111010100021000110233112111123300014000100000100101"
    model = TrendFilterMean(order=1, loss="poisson").fit([int(count) for count in counts])
    (change,) = model.changes().itertuples()
    assert 1886 <= 1851 + change.time <= 1896


@pytest.mark.parametrize("nonzero_fraction", [0.05, 0.3])
def test_zero_runs_are_not_variance_changes(nonzero_fraction):
    y = NOISE * (np.random.default_rng(1).uniform(size=600) < nonzero_fraction)
    model = TrendFilterLogVariance(order=1)
    assert model.fit(y).changes().empty
    (change,) = model.fit(y * np.repeat([1, 20], 300)).changes().itertuples()
    assert change.earliest <= 300 <= change.latest
    assert abs(change.size - np.log(20)) < 2 * change.se


@pytest.mark.parametrize(("n", "order"), [(600, 1), (600, 2), (2000, 1)])
def test_false_positive_rate_under_persistent_plus_white_noise(n, order):
    persistent, white = np.random.default_rng(0).normal(size=(2, 12_000 // n, n))
    rows = lfilter([0.12], [1, -0.97], persistent) + white
    assert (
        np.mean([len(TrendFilterMean(100, order=order).fit(y).changes()) > 0 for y in rows]) < 0.1
    )


def test_false_positive_rate_under_skewed_noise():
    rows = np.random.default_rng(0).lognormal(size=(30, 400))
    assert sum(len(TrendFilterMean(100, order=1).fit(y).changes()) for y in rows) <= 4


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_false_positive_rate_of_rare_events(loss):
    rows = np.random.default_rng(0).poisson(0.05, (12, 600))
    assert sum(len(TrendFilterMean(100, loss=loss).fit(y).changes()) > 0 for y in rows) <= 1


def test_small_step_in_opening_hours_is_detected():
    hours = np.arange(24 * 40)
    rates = (np.abs(hours % 24 - 13) < 5) * np.where(hours < 24 * 20, 100, 115)
    model = TrendFilterMean(100, order=1, loss="poisson", seasonal=24)
    (change,) = model.fit(np.random.default_rng(0).poisson(rates)).changes().itertuples()
    assert change.time == pytest.approx(24 * 20, abs=24)


def test_innovation_outlier_is_not_a_step():
    rows = lfilter([1], [1, -0.8], np.random.default_rng(0).standard_t(3, (20, 400)))
    assert sum(len(TrendFilterMean(100, order=1).fit(y).changes()) > 0 for y in rows) <= 1


@pytest.mark.parametrize(
    "compute_curve", [lambda t: (t / 20) ** 2, lambda t: 100 * np.exp(t / 200)]
)
def test_smooth_growth_has_no_steps(compute_curve):
    for noise in np.random.default_rng(0).normal(size=(4, 200)):
        assert TrendFilterMean(order=1).fit(compute_curve(np.arange(200)) + noise).changes().empty


def test_gdp_has_no_steps():
    assert TrendFilterMean(order=1).fit(macrodata.load_pandas().data.realgdp).changes().empty


def test_seat_belt_law_is_a_level_change():
    """Monthly serious driver casualties in Britain, from 1969 (Harvey and Durbin, 1986)."""
    drivers = pd.Series(
        np.log(np.fromstring(DRIVERS, sep=" ")), pd.date_range("1969", "1984-12", freq="MS")
    )
    change = TrendFilterMean(order=1).fit(drivers).changes().iloc[-1]
    assert change.time == pd.Timestamp("1983-02")
    assert change["size"] == pytest.approx(-0.2, abs=0.05)


def test_steps_are_separated_from_drift_spikes_and_seasons():
    def detect_times(y):
        return TrendFilterMean(order=1, drop_outliers=False).fit(y).changes().time.tolist()

    assert detect_times(NOISE + T / 50) == []
    assert detect_times(NOISE + 1000 * (T == 300)) == []
    assert detect_times(NOISE + T / 50 + 5 * (T >= 200)) == [200]
    assert detect_times(NOISE + 3 * np.sin(T * np.pi / 6) + 5 * (T >= 200)) == [200]
    assert detect_times(NOISE + 12 * (np.abs(T - 100) < 4)) == [97, 104]


@pytest.mark.parametrize("order", [1, 2])
def test_noise_free_changes_are_exact(order):
    truth, sizes = build_curve(order, 3)
    model = TrendFilterMean(1, order=order)
    changes = model.fit(truth).changes()
    assert (changes.pop("kind") == ("level" if order == 1 else "slope")).all()
    assert_allclose(changes, np.column_stack([TIMES, TIMES, TIMES, sizes, [0, 0]]), atol=1e-9)
    for y in (0.1 * T, np.full(600, 0.1), [1.0], [1, 5, 2]):
        assert model.fit(y).changes().empty


def test_changes_are_invariant_to_units_index_and_row_order():
    y, rows = build_curve(2, 3)[0] + NOISE, np.random.default_rng(0).permutation(600)
    expected = TrendFilterMean().fit(y).changes()
    changes = (
        TrendFilterMean().fit(2000 + T[rows, None] / 12, 1e-9 * y[rows], np.full(600, 7)).changes()
    )
    assert_allclose(changes.iloc[:, :3], 2000 + expected.iloc[:, :3] / 12)
    assert_allclose(changes.iloc[:, 3:5], 12e-9 * expected.iloc[:, 3:5], rtol=1e-6)
    dates = pd.date_range("2020", periods=600, tz="Europe/Paris")
    changes = TrendFilterMean().fit(pd.Series(y, dates)).changes()
    assert changes.time.tolist() == dates[expected.time.astype(int)].tolist()


def test_intervals_widen_with_confidence_level():
    model = TrendFilterMean().fit(build_curve(2, 3)[0] + NOISE)
    narrow, wide = model.changes(0.5), model.changes(0.999)
    assert ((wide.earliest < narrow.earliest) & (narrow.latest < wide.latest)).all()
    with pytest.raises(ValueError, match="level must be"):
        model.changes(95)


def test_quantile_changes_are_scale_invariant():
    y = np.random.default_rng(14).normal(size=96).cumsum()
    y = pd.Series(y, pd.date_range("2000", periods=96, freq="MS"))
    small, large = (TrendFilterMean(loss="quantile").fit(k * y).changes() for k in (1, 1000.37))
    assert list(small.time) == list(large.time)


def test_kind_selects_level_or_slope_changes():
    model = TrendFilterMean().fit(NOISE + 5 * (T >= 200) + np.maximum(T - 400, 0) / 10)
    changes = model.changes()
    assert changes.kind.tolist() == ["level", "slope"]
    assert_allclose(changes.time, TIMES, atol=5)
    for kind, time in zip(changes.kind, changes.time, strict=True):
        assert model.changes(kind=kind).time.tolist() == [time]
    with pytest.raises(ValueError, match="kind must be"):
        model.changes(kind="step")


@pytest.mark.parametrize("order", [2, 3])
def test_step_is_detected_at_higher_orders(order):
    (change,) = TrendFilterMean(order=order).fit(NOISE + 4 * (T >= 300)).changes().itertuples()
    assert (change.time, change.kind) == (300, "level")
    assert abs(change.size - 4) < 2 * change.se


@pytest.mark.parametrize("loss", ["squared_error", "huber", "quantile", "poisson", "gamma"])
def test_hurricane_is_detected_under_every_loss(loss):
    changes = TrendFilterMean(loss=loss).fit(load_series("pr_deaths")).changes()
    assert changes.set_index("time")["size"][pd.Timestamp("2017-09-20")] > 0


@pytest.mark.parametrize(
    "name", ["airline", "co2", "temperature", "covid", "cholera1849", "silver"]
)
def test_smooth_real_series_have_few_changes(name):
    assert len(TrendFilterMean().fit(load_series(name)).changes()) <= 4


def test_changes_detects_rapid_decline():
    """A daily count falls by 88% in three weeks, and then partly recovers several times."""
    rng, n = np.random.default_rng(0), 1400

    def simulate_ar1_noise(phi, sd):
        values = lfilter([1], [1, -phi], rng.normal(size=n + 1000))[1000:]
        return sd * values / values.std()

    days = pd.date_range("2018", periods=n)
    knots = [0, 950, 970, 1020, 1060, 1075, 1170, 1220, 1270, 1330, n]
    level = np.interp(np.arange(n), knots, [34, 34, 4, 5, 13, 4, 3, 25, 16, 24, 22])
    week = 1 + 0.12 * (days.day_of_week == 4) - 0.15 * (days.day_of_week == 6)
    y = level * week * np.exp(simulate_ar1_noise(0.5, 0.1) + simulate_ar1_noise(0.98, 0.05))
    changes = TrendFilterMean(order=1).fit(pd.Series(y, days)).changes()
    assert changes["size"][changes.time.between(days[940], days[980])].sum() < -15


@pytest.mark.parametrize("order", [1, 2])
def test_proposal_matches_brute_force(order):
    rng = np.random.default_rng(0)
    t, weights = np.cumsum(rng.uniform(1, 3, 80)), rng.uniform(0.5, 2, 80)
    roots, truth = np.sqrt(weights), build_basis(t, t[[50]], order)[:, -1] * 5 ** (3 - 2 * order)
    y = rng.normal(truth, 1 / roots)

    def compute_rss(row):
        return np.linalg.lstsq(roots[:, None] * build_basis(t, t[[row]], order), roots * y)[1][0]

    (changes,) = propose_changes(SegmentationProblem(t, y, weights, 20.0, order == 2, order == 2))
    expected_row = min(range(2, 78), key=compute_rss) + order - 1
    assert np.argwhere(changes).tolist() == [[order - 1, expected_row]]


@pytest.mark.parametrize(("n", "size"), [(1000, 2.5), (30_000, 1)])
def test_twenty_steps_are_not_mistaken_for_a_random_walk(n, size):
    rng = np.random.default_rng(0)
    times = (n / 21 * (np.arange(1, 21) + rng.uniform(-0.2, 0.2, 20))).astype(int)
    y = rng.normal(np.cumsum(np.bincount(times, rng.choice([-size, size], 20), n)))
    changes = TrendFilterMean(10, order=1, seasonal=None).fit(y).changes()
    assert_allclose(changes.time, times, atol=n / 200)


def test_spike_at_either_end_is_not_a_step():
    model = TrendFilterMean(10, order=1, drop_outliers=False)
    assert model.fit(NOISE + 8 * (T < 2) + 8 * (T >= 598)).changes().empty
    assert model.fit(NOISE + 8 * (T >= 597)).changes().time.tolist() == [597]


def test_slope_change_between_rows_is_inside_its_interval():
    (change,) = TrendFilterMean(10).fit(np.abs(T - 300.4) + 2 * NOISE).changes().itertuples()
    assert change.earliest < 300.4 < change.latest


@pytest.mark.parametrize(("time_constant", "sd"), [(60, 0.05), (15, 0.1)])
def test_exponential_growth_has_no_changes(time_constant, sd):
    for noise in NOISE.reshape(3, 200):
        assert TrendFilterMean().fit(np.exp(T[:200] / time_constant + sd * noise)).changes().empty


@pytest.mark.parametrize("loss", ["squared_error", "quantile"])
@pytest.mark.parametrize("kind", ["level", "slope"])
def test_change_in_exponential_growth_has_size_in_units_of_y(kind, loss):
    t, baseline = T[:200], 1000 * np.exp(120 / 60)
    effects, expected_size = {
        "level": (0.4 * (t >= 120), baseline * np.expm1(0.4)),
        "slope": (0.02 * np.maximum(t - 120, 0), baseline * 0.02),
    }[kind]
    y = 1000 * np.exp(t / 60 + effects + 0.05 * NOISE[:200])
    (change,) = TrendFilterMean(loss=loss).fit(y).changes().itertuples()
    assert change.kind == kind
    assert change.earliest <= 120 <= change.latest
    assert change.size == pytest.approx(expected_size, rel=0.1)
    assert 0.005 < change.se / expected_size < 0.1


def test_slope_change_under_multiplicative_noise_is_kept_on_the_scale_of_y():
    y = (50 + np.maximum(T - 300, 0) / 2) * np.exp(0.1 * NOISE)
    (change,) = TrendFilterMean().fit(y).changes().itertuples()
    assert change.earliest <= 300 <= change.latest
    assert change.size == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize("seed", range(2))
def test_solar_output_changes_only_with_its_capacity(seed):
    hours = pd.date_range("2020", periods=24 * 53, freq="h")
    profile = 100 * np.maximum(-np.cos(np.arange(hours.size) * np.pi / 12), 0)
    y = pd.Series(profile * np.random.default_rng(seed).uniform(0.3, 1, 53).repeat(24), hours)
    assert TrendFilterMean().fit(y).changes().empty
    y[hours[24 * 30] :] *= 4
    (change,) = TrendFilterMean(order=1).fit(y).changes().itertuples()
    assert change.earliest <= hours[24 * 30 + 7] <= change.latest  # the first daylight hour
    assert change.latest - change.earliest < pd.Timedelta(days=5)
    assert change.size == pytest.approx(3 * 0.65 * profile.mean(), rel=0.25)


@pytest.mark.parametrize("seed", [0, 1, 2, 7])
def test_rounding_adds_no_level_changes(seed):
    noise = np.random.default_rng(seed).normal(size=1000)
    y = np.round(20 + np.sin(np.arange(1000) / 100) + 0.3 * noise)
    changes = TrendFilterMean().fit(y).changes()
    assert "level" not in changes.kind.tolist()
    assert len(changes) <= 6  # Straight segments need two at each of the three extrema.


def test_false_positive_rate_of_random_walk_with_changing_volatility():
    steps = np.random.default_rng(0).normal(size=(20, 600)) * np.exp(np.sin(T / 50))
    rows = steps.cumsum(axis=1)
    assert np.mean([len(TrendFilterMean(100).fit(y).changes()) > 0 for y in rows]) < 0.2


@pytest.mark.parametrize("quantile", [0.1, 0.9, 0.95])
def test_extreme_quantile_of_stationary_noise_has_no_changes(quantile):
    model = TrendFilterMean(10, loss="quantile", quantile=quantile, seasonal=None)
    for y in np.random.default_rng(0).lognormal(sigma=0.5, size=(4, 600)):
        assert model.fit(y).changes().empty


def test_scale_change_is_a_level_change_of_an_upper_quantile():
    model = TrendFilterMean(10, order=1, loss="quantile", quantile=0.9, seasonal=None)
    (change,) = model.fit(NOISE * np.repeat([1, 3], 300)).changes().itertuples()
    assert abs(change.time - 300) < 30
    assert change.size == pytest.approx(2 * 1.2816, rel=0.3)


def test_slope_changes_in_a_long_series_of_low_counts_are_detected():
    knots = np.array([0, 4200, 10_500, 14_800, 20_900, 25_300, 30_000])
    rates = np.exp(np.interp(np.arange(30_000), knots, [3, 1, 2.5, -1, 0.5, -2, 0]))
    y = np.random.default_rng(0).poisson(rates)
    changes = TrendFilterMean(1e6, loss="poisson", seasonal=None).fit(y).changes()
    assert_allclose(changes.time, knots[1:-1], atol=400)


@pytest.mark.parametrize(
    "times", [None, np.arange(600) + 2**60, T / 2], ids=["none", "int", "float"]
)
def test_times_keep_the_dtype_of_the_input(times):
    y = NOISE + 9 * (T >= 300)
    model = TrendFilterMean(10, order=1).fit(y if times is None else pd.Series(y, times))
    expected = np.arange(600) if times is None else times
    np.testing.assert_array_equal(model.to_frame()["time"], expected, strict=True)
    np.testing.assert_array_equal(model.changes()["time"], expected[[300]], strict=True)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("rates", "kind"),
    [(20 * (T >= 500), "level"), (20 * (T < 500), "level"), ((T - 500).clip(0) / 2, "slope")],
    ids=["launch", "discontinuation", "ramp"],
)
def test_noise_free_rows_add_no_changes(rates, kind, seed):
    y = np.random.default_rng(seed).poisson(rates)
    (change,) = TrendFilterMean(10, seasonal=None).fit(y).changes().itertuples()
    assert change.kind == kind
    assert change.time == pytest.approx(500, abs=8 if kind == "slope" else 0)


def test_stuck_sensor_has_no_changes():
    assert TrendFilterMean(10).fit(NOISE * (np.abs(T - 300) > 200)).changes().empty


@pytest.mark.parametrize("sd", [0.1, 0.2])
def test_rounded_curve_with_little_noise_has_no_level_changes(sd):
    noise = sd * np.random.default_rng(7).normal(size=1000)
    y = np.round(20 + np.sin(np.arange(1000) / 100) + noise)
    assert TrendFilterMean(10).fit(y).changes(kind="level").empty


@pytest.mark.parametrize("seed", range(2))
def test_cumulative_count_has_two_gradual_slope_changes(seed):
    counts = np.random.default_rng(seed).poisson(200 * np.exp(-(((T[:200] - 80) / 25) ** 2)))
    changes = TrendFilterMean().fit(counts.cumsum()).changes()
    assert changes.kind.tolist() == ["slope", "slope"]
    assert_allclose(changes.time, 80 + np.array([-12.5, 12.5]) * np.sqrt(np.pi), atol=4)
    assert_allclose(changes["size"], [200, -200], rtol=0.1)


def test_abrupt_slope_changes_of_one_sign_are_not_merged():
    knots = [150, 310, 440]
    y = 0.05 * build_basis(T, knots, 2)[:, 2:].sum(axis=1) + NOISE
    assert_allclose(TrendFilterMean(10).fit(y).changes().time, knots, atol=15)


def test_crash_in_seasonal_sales_is_a_level_change():
    fractions = np.r_[np.ones(100), 0.1, 0.15, 0.3, 0.45, 0.5, 0.6, 0.7, 0.75, 0.8, 0.9, [1] * 10]
    t, months = T[:120], pd.date_range("2010", periods=120, freq="MS")
    y = fractions * (100 + t) * (1 + 0.2 * np.sin(t * np.pi / 6)) * np.exp(0.02 * NOISE[:120])
    changes = TrendFilterMean().fit(pd.Series(y, months)).changes()
    (change,) = changes[changes.kind == "level"].itertuples()
    assert (change.time, change.size) == (months[100], pytest.approx(-180, rel=0.15))
    assert len(changes) <= 3


def test_linear_recovery_is_a_ramp():
    y = (2 * NOISE - (T >= 120) * (90 - 9 * (T - 120)).clip(0))[:200]
    changes = TrendFilterMean(10).fit(y).changes()
    assert sorted(changes.kind) == ["level", "slope", "slope"]
    assert_allclose(changes.time, [120, 120, 130], atol=1)
    assert_allclose(TrendFilterMean(10, order=1).fit(y).changes()["size"], [-90, 90], rtol=0.15)


def test_fast_decline_of_a_random_walk_with_growing_volatility_is_detected():
    for noise in np.random.default_rng(0).normal(size=(4, 300)):
        steps = noise * np.exp((T[:300] - 200) / 300) - 5 * (np.abs(T[:300] - 201.5) < 2)
        changes = TrendFilterMean(100, seasonal=None).fit(steps.cumsum()).changes()
        assert_allclose(changes.time, [199, 203], atol=1)


def test_retail_sales_decline_in_late_2008():
    changes = TrendFilterMean().fit(load_series("retail")).changes()
    assert changes.time.between("2008-06", "2009-01").all()
    assert np.sign(changes["size"]).tolist() == [-1, 1]


def test_short_ramp_after_zeros_is_not_a_random_walk():
    y = np.random.default_rng(4).poisson((T[:500] - 440).clip(0) / 2)
    (change,) = TrendFilterMean(10, seasonal=None).fit(y).changes().itertuples()
    assert (change.time, change.kind) == (pytest.approx(440, abs=5), "slope")
