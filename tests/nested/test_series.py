"""Tests of the AR and ARMA families against statsmodels and dense linear algebra."""

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz
from scipy.signal import lfilter
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit

from skvar import NestedVarianceAnalyzer
from tests.nested.simulate import simulate_arma

ORDERS = [(0, 1), (1, 1), (2, 1)]
DATES = pd.date_range("2021-01-01", periods=300)


def run_kalman_filter(x, order, model, trend="c"):
    """Filter ``x`` in statsmodels at the parameters of ``model``, with no steady-state shortcut."""
    reference = sm.tsa.ARIMA(x, order=(order[0], 0, order[1]), trend=trend)
    reference.ssm.tolerance = 0
    return reference.filter(np.append(model.coef, model.dispersion))


def test_ar_solves_yule_walker_equations():
    x, n = simulate_arma(), 300
    chain = NestedVarianceAnalyzer("ar", orders=5).fit(x)
    for p in range(1, 6):
        coef, sigma, inverse = sm.regression.yule_walker(x, p, "mle", inv=True)
        assert_allclose(chain.models_[p].coef, [x.mean(), *coef])
        assert_allclose(chain.models_[p].covariance, inverse * sigma**2 / (n - p - 1))
        assert_allclose(chain.results_["bias"][p], sigma**2)
        assert_allclose(chain.results_["loglik"][p], -n / 2 * (np.log(2 * np.pi * sigma**2) + 1))


def test_ar_fits_lag_subset_given_or_found_by_forward_selection():
    x = simulate_arma(ar=[0.3, *[0] * 10, 0.5], ma=[], n_samples=2000)
    model = NestedVarianceAnalyzer("ar", orders=[12, 1]).fit(x).models_[2]
    acovf = sm.tsa.acovf(x, nlag=12)
    assert model.names == ["mean", "ar12", "ar1"]
    assert_allclose(model.coef[1:], np.linalg.solve(toeplitz(acovf[[0, 11]]), acovf[[12, 1]]))
    forward = NestedVarianceAnalyzer("ar", ordering="forward").fit(x)
    assert_allclose(forward.models_[forward.best_index_].coef, model.coef)


@pytest.mark.filterwarnings("ignore:Non-:UserWarning")
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_arma_maximizes_exact_likelihood(fit_intercept):
    x, trend = (simulate_arma(), "c") if fit_intercept else (simulate_arma() - 5, "n")
    orders = [*ORDERS, (2, 3)]
    chain = NestedVarianceAnalyzer("arma", orders=orders, fit_intercept=fit_intercept).fit(x)
    rows = chain.results_[1:].itertuples()
    for order, model, row in zip(orders, chain.models_[1:], rows, strict=True):
        reference = run_kalman_filter(x, order, model, trend)
        expected = [reference.llf, reference.aic, reference.bic]
        assert_allclose([row.loglik, row.aic, row.bic], expected, rtol=1e-11)
        assert_allclose(reference.model.score(reference.params), 0, atol=1e-4)
        assert row.loglik >= reference.model.fit().llf - 1e-7


def test_arma_likelihood_is_accurate_near_double_unit_root():
    x = np.arange(40) + np.random.default_rng(0).normal(size=40)
    chain = NestedVarianceAnalyzer("arma", orders=[(2, 1)]).fit(x)
    model = chain.models_[1]
    with mpmath.workdps(50):
        mean, phi1, phi2, theta = map(mpmath.mpf, model.coef)
        system = mpmath.matrix([[1, -phi1, -phi2], [-phi1, 1 - phi2, 0], [-phi2, -phi1, 1]])
        acovf = list(mpmath.lu_solve(system, [1 + theta * (phi1 + theta), theta, 0]))
        while len(acovf) < len(x):
            acovf.append(phi1 * acovf[-1] + phi2 * acovf[-2])
        covariance = (
            mpmath.matrix([[acovf[abs(i - j)] for i in range(40)] for j in range(40)])
            * model.dispersion
        )
        centered = mpmath.matrix([value - mean for value in map(mpmath.mpf, x)])
        quadratic_form = (centered.T * mpmath.lu_solve(covariance, centered))[0]
        expected_bias = quadratic_form + mpmath.log(mpmath.det(2 * mpmath.pi * covariance))
    assert_allclose(chain.results_["bias"][1], float(expected_bias), rtol=0, atol=1e-6)


def test_arma_information_matches_impulse_response_gram_matrix():
    chain = NestedVarianceAnalyzer("arma", orders=ORDERS).fit(simulate_arma())
    model = chain.models_[3]
    impulse = np.eye(1, 500)[0]
    ar_response = lfilter([1], [1, *-model.coef[1:3]], impulse)
    ma_response = lfilter([1], [1, model.coef[3]], impulse)
    responses = np.array([ar_response, np.roll(ar_response, 1), ma_response])
    information = 300 * responses @ responses.T
    assert model.names == ["mean", "ar1", "ar2", "ma1"]
    assert_allclose(model.covariance, np.linalg.inv(information))
    block = information[np.ix_([0, 2], [0, 2])]
    assert_allclose(chain.models_[2].shared_covariance, np.linalg.inv(block))


@pytest.mark.parametrize(
    ("family", "orders", "order"), [("ar", 2, (2, 0)), ("arma", ORDERS, (2, 1))]
)
def test_forecast_score_and_validation_loss_match_kalman_filter(family, orders, order):
    x = simulate_arma(n_samples=600)
    chain = NestedVarianceAnalyzer(family, orders=orders, cv=3).fit(x)
    model = chain.models_[chain.best_index_]
    reference = run_kalman_filter(x, order, model)
    assert_allclose(chain.forecast(8), reference.forecast(8))
    expected_band = reference.get_forecast(8).conf_int(alpha=0.2)
    assert_allclose(chain.forecast_band(8, level=0.8), expected_band.T)
    x_test = simulate_arma(n_samples=50, seed=1)
    assert_allclose(chain.score(x_test), run_kalman_filter(x_test, order, model).llf / 50)
    errors = []
    for train, test in TimeSeriesSplit(3).split(x):
        model = NestedVarianceAnalyzer(family, orders=orders).fit(x[train]).models_[-1]
        errors.extend(run_kalman_filter(x, order, model).resid[test])
    assert_allclose(chain.results_["validation_loss"].iloc[-1], np.mean(np.square(errors)))


@pytest.mark.parametrize("family", ["ar", "arma"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9)])
def test_fit_is_equivariant_to_affine_scaling(family, scale, shift):
    x, orders = simulate_arma(), 3 if family == "ar" else ORDERS
    original = NestedVarianceAnalyzer(family, orders=orders).fit(x)
    scaled = NestedVarianceAnalyzer(family, orders=orders).fit(scale * x + shift)
    assert_allclose(scaled.results_["variance"], original.results_["variance"], rtol=1e-5)
    assert_allclose((scaled.forecast(3) - shift) / scale, original.forecast(3), rtol=1e-6)


def test_date_index_sorts_series_and_labels_forecast():
    series = pd.Series(simulate_arma(), pd.date_range("2000-01-01", periods=300, freq="MS"))
    expected = NestedVarianceAnalyzer("ar").fit(series.tolist()).forecast(2)
    for X in (series[::-1], series.astype("Float64").to_frame(), series.to_period()):
        forecast = NestedVarianceAnalyzer("ar").fit(X).forecast(2)
        assert_allclose(forecast, expected)
        assert forecast.index.strftime("%Y-%m").tolist() == ["2025-01", "2025-02"]


def test_grid_search_selects_orders():
    param_grid = {"orders": [[(1, 0)], ORDERS]}
    search = GridSearchCV(NestedVarianceAnalyzer("arma"), param_grid, cv=TimeSeriesSplit(3))
    assert search.fit(simulate_arma()).best_params_ == {"orders": ORDERS}


@pytest.mark.parametrize("seed", range(10))
def test_white_noise_is_flagged_with_cancelling_roots(seed):
    noise = np.random.default_rng(seed).normal(size=500)
    chain = NestedVarianceAnalyzer("arma", orders=[(1, 0), (1, 1)], criterion="aic").fit(noise)
    assert chain.results_["status"].tolist() == ["ok", "ok", "cancelling roots"]
    assert chain.results_["variance"].isna().tolist() == [False, False, True]
    assert chain.best_index_ < 2


def test_close_roots_that_improve_bic_are_not_flagged():
    x = simulate_arma([0.99], [-0.93], n_samples=2000)
    chain = NestedVarianceAnalyzer("arma", orders=[(1, 1)]).fit(x)
    assert (chain.results_["status"][1], chain.best_index_) == ("ok", 1)


def test_overdifferenced_series_is_flagged_with_unit_root():
    x = np.diff(np.random.default_rng(0).normal(size=300))
    chain = NestedVarianceAnalyzer("arma", orders=[(0, 1)]).fit(x)
    assert (chain.results_["status"][1], chain.best_index_) == ("unit root", 1)
    assert_allclose(chain.models_[1].coef[1], -1, atol=1e-6)


@pytest.mark.parametrize(("family", "orders"), [("ar", 9), ("arma", [(1, 1), (3, 2)])])
def test_short_series_truncates_chain(family, orders):
    with pytest.warns(UserWarning, match="no residual degrees of freedom"):
        chain = NestedVarianceAnalyzer(family, orders=orders).fit(simulate_arma(n_samples=6))
    assert chain.results_["n_params"].max() <= 6


@pytest.mark.parametrize(
    ("params", "fit_args", "message"),
    [
        ({"family": "arma", "orders": [(2, 0), (1, 1)]}, [simulate_arma()], "not nested"),
        ({"family": "arma", "orders": [(1, 1), (1, 1)]}, [simulate_arma()], "not nested"),
        ({"family": "arma", "orders": (1, 1)}, [simulate_arma()], r"list of \(p, q\)"),
        ({"family": "arma", "ordering": "forward"}, [simulate_arma()], "must be 'given'"),
        ({"family": "ar", "orders": [1, 1]}, [simulate_arma()], "only once"),
        ({"family": "ar", "orders": [0.5]}, [simulate_arma()], "maximum lag"),
        ({"family": "ar", "orders": [300]}, [simulate_arma()], "series length, 300; got 300"),
        ({"family": "ar", "terms": {"a": 0}}, [simulate_arma()], "Use orders instead"),
        ({"family": "ar", "cv": KFold(3)}, [simulate_arma()], "time order"),
        ({"family": "ar"}, [simulate_arma(), simulate_arma()], "do not accept y"),
        ({"family": "ar"}, [np.ones(20)], "constant"),
        ({"family": "ar"}, [np.ones((20, 2))], "one series"),
        ({"family": "ar"}, [[1, 2, None, 4]], "NaN at position 2"),
    ],
)
def test_invalid_series_input_raises_descriptive_error(params, fit_args, message):
    with pytest.raises(ValueError, match=message):
        NestedVarianceAnalyzer(**params).fit(*fit_args)


@pytest.mark.parametrize(
    "X",
    [
        pd.Series(simulate_arma(), DATES.astype(str)),
        pd.Series(simulate_arma(), DATES.strftime("%d %b %Y")),
        pd.Series(simulate_arma(), DATES.strftime("%m/%d/%Y")).to_frame(),
        pl.LazyFrame({"day": DATES.to_numpy(), "level": simulate_arma()}),
        pd.Series(simulate_arma(), DATES.date),
        pd.Series(simulate_arma(), DATES - DATES[0]),
        pd.Series(simulate_arma(), DATES.tz_localize("Europe/Paris")),
        pd.DataFrame({"level": simulate_arma(), "day": DATES}),
        pl.DataFrame({"day": DATES.to_numpy(), "level": simulate_arma()}),
    ],
)
def test_series_is_sorted_by_every_date_type(X):
    expected = NestedVarianceAnalyzer("ar").fit(simulate_arma()).forecast(2)
    X_reversed = X.reverse() if isinstance(X, pl.LazyFrame) else X[::-1]
    assert_allclose(NestedVarianceAnalyzer("ar").fit(X_reversed).forecast(2), expected)


def test_forecast_index_extends_date_column():
    frame = pd.DataFrame({"day": DATES.astype(str), "level": simulate_arma()})
    forecast = NestedVarianceAnalyzer("ar").fit(frame).forecast(2)
    assert forecast.index.astype(str).tolist() == ["2021-10-28", "2021-10-29"]


@pytest.mark.parametrize("frequency", ["D", "h", "W", "MS", "QE", "B"])
@pytest.mark.filterwarnings("error")
def test_gap_in_dates_emits_warning(frequency):
    series = pd.Series(simulate_arma(), pd.date_range("1950-01-02", periods=300, freq=frequency))
    NestedVarianceAnalyzer("ar").fit(series)
    with pytest.warns(UserWarning, match=f"have 1 uneven interval.*{series.index[99]}"):
        NestedVarianceAnalyzer("ar").fit(series.drop(series.index[100:150]))


@pytest.mark.filterwarnings("error")
def test_business_hours_and_holidays_emit_no_warning():
    hourly = pd.Series(simulate_arma(), pd.date_range("2021", periods=300, freq="bh"))
    NestedVarianceAnalyzer("ar").fit(hourly)
    daily = pd.Series(simulate_arma(), pd.bdate_range("2021", periods=300))
    NestedVarianceAnalyzer("ar").fit(daily.drop(daily.index[10::25]))


def test_persistent_series_is_fitted_by_conditional_least_squares():
    population = sm.datasets.macrodata.load_pandas().data["pop"].to_numpy()
    chain = NestedVarianceAnalyzer("ar", orders=4).fit(population)
    for p in (1, 4):
        reference, model = sm.tsa.AutoReg(population, p, hold_back=4).fit(), chain.models_[p]
        assert model.names[0] == "intercept"
        assert_allclose(model.coef, reference.params, rtol=1e-7)
        assert_allclose(model.table()["se"], reference.bse * np.sqrt(199 / (198 - p)), rtol=1e-7)
        assert_allclose(
            chain.results_.loc[p, ["bias", "loglik"]].tolist(), [reference.sigma2, reference.llf]
        )
    assert_allclose(chain.forecast(6), reference.forecast(6))
    assert_allclose(chain.score(population), reference.llf / 199, atol=1e-3)
    assert "least squares" in chain.summary()
    cv_chain = NestedVarianceAnalyzer("ar", criterion="cv").fit(population)
    assert (np.diff([population[-1], *cv_chain.forecast(8)]) > 0.4).all()
    assert cv_chain.results_["bias"][cv_chain.best_index_] < 0.012


def test_sunspot_series_is_fitted_by_yule_walker():
    sunspots = sm.datasets.sunspots.load_pandas().data["SUNACTIVITY"]
    model = NestedVarianceAnalyzer("ar").fit(sunspots).models_[9]
    reference = sm.regression.yule_walker(sunspots, 9, "mle", result_object=True)
    assert_allclose(model.coef[1:], reference.rho)


def test_ar_extrapolates_linear_trend_exactly():
    chain = NestedVarianceAnalyzer("ar").fit(3 + 0.1 * np.arange(50))
    assert_allclose(chain.forecast_band(2), [[8, 8.1]] * 2)


@pytest.mark.parametrize(
    ("ar", "ma"), [([1.3, -0.7], []), ([], [0.6]), ([], [0.9, 0.6]), ([0.3, 0.0, 0.4], [])]
)
def test_arma_order_search_recovers_true_order(ar, ma):
    x = simulate_arma(ar, ma, n_samples=500)
    chain = NestedVarianceAnalyzer("arma").fit(x)
    best_row, best_model = chain.results_.loc[chain.best_index_], chain.models_[chain.best_index_]
    assert best_row["term"] == f"ARMA({len(ar)},{len(ma)})"
    reference = NestedVarianceAnalyzer("arma", orders=[(len(ar), len(ma))]).fit(x)
    assert_allclose(best_row["loglik"], reference.results_["loglik"][1])
    assert_allclose(best_model.table(), reference.models_[1].table(), 1e-3, 1e-6)


def test_unit_root_is_not_selected_for_short_series():
    n_flagged = 0
    for seed in range(20):
        x = simulate_arma([], [-0.5], 12, seed)
        chain = NestedVarianceAnalyzer("arma", orders=[(0, 1)]).fit(x)
        n_flagged += chain.results_["status"][1] == "unit root"
        assert chain.results_["status"][chain.best_index_] == "ok"
    assert n_flagged > 5


def test_standard_error_of_mean_matches_generalized_least_squares():
    x = simulate_arma([0.8], [], n_samples=100)
    model = NestedVarianceAnalyzer("arma", orders=[(1, 0)]).fit(x).models_[1]
    phi = model.coef[1]
    covariance = model.dispersion / (1 - phi**2) * toeplitz(phi ** np.arange(100))
    assert_allclose(model.table()["se"]["mean"] ** -2, np.linalg.inv(covariance).sum())


def test_missing_values_at_ends_are_trimmed():
    series = pd.Series(simulate_arma(), DATES).cumsum().diff().shift(-2)
    chain = NestedVarianceAnalyzer("ar").fit(series)
    reference = NestedVarianceAnalyzer("ar").fit(series.dropna())
    pd.testing.assert_series_equal(chain.forecast(2), reference.forecast(2))
    assert chain.forecast_band(1)[0].index[0] == DATES[-2]
    assert chain.n_dropped_ == 2


def test_order_search_selects_unit_root_only_with_criterion_margin():
    selected = []
    for seed, theta in [(1, 0.6), (0, -1.0)]:
        noise = np.random.default_rng(seed).normal(size=101)
        chain = NestedVarianceAnalyzer("arma").fit(noise[1:] + theta * noise[:-1])
        selected.append(tuple(chain.results_.loc[chain.best_index_, ["term", "status"]]))
    assert selected == [("ARMA(0,1)", "ok"), ("ARMA(0,1)", "unit root")]


def test_year_index_sorts_series():
    x = simulate_arma([0.8], [], n_samples=100)
    descending = pd.Series(x, pd.RangeIndex(1900, 2000, name="year"))[::-1]
    forecast = NestedVarianceAnalyzer("ar").fit(descending).forecast(2)
    assert_allclose(forecast, NestedVarianceAnalyzer("ar").fit(x).forecast(2))


def test_arma_extrapolates_noiseless_sinusoid():
    chain = NestedVarianceAnalyzer("arma", orders=[(1, 0), (2, 0)]).fit(np.sin(np.arange(60)))
    assert_allclose(chain.forecast(2), np.sin([60, 61]), atol=1e-4)


@pytest.mark.parametrize("noise_scale", [0, 0.01])
@pytest.mark.parametrize("background", ["zeros", "initial spike", "trend"])
def test_isolated_spikes_do_not_give_explosive_forecast(background, noise_scale):
    series = noise_scale * np.random.default_rng(0).normal(size=29)
    series[[0, 20, 25]] += [100 * (background == "initial spike"), 1, 15]
    trend = 10.0 * np.arange(39) * (background == "trend")
    analyzer = NestedVarianceAnalyzer("ar").fit(series + trend[:29])
    lower, upper = analyzer.forecast_band(10)
    assert np.abs(analyzer.forecast(10) - trend[29:]).max() < 15
    assert ((lower < trend[29:]) & (trend[29:] < upper)).all()
    if background == "zeros":
        assert "least squares" not in analyzer.summary()


def test_exponential_growth_keeps_explosive_forecast():
    series = 1.3 ** np.arange(33) + np.random.default_rng(0).normal(size=33)
    assert_allclose(NestedVarianceAnalyzer("ar").fit(series[:30]).forecast(3), series[30:], 0.01)


@pytest.mark.parametrize(
    ("family", "orders"),
    [("ar", 10**9), ("ar", range(1, 10**9 + 1)), ("arma", [(1, 0), (10**9 - 1, 1)])],
)
def test_orders_above_limit_raises(family, orders):
    with pytest.raises(ValueError, match="1,000,000,000 coefficients, above the limit of 1,000"):
        NestedVarianceAnalyzer(family, orders=orders).fit(simulate_arma())
