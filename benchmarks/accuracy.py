"""Error, band coverage and cost of the mean filter with lam="auto".

If SKVAR_SERIES is set, the dated series in that directory are also fitted.
"""

import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from arch.data import nasdaq, sp500
from scipy import stats
from statsmodels.datasets import co2, elnino, macrodata

from benchmarks.metrics import ORACLE_LAMS, compute_coverage, compute_mse, summarize_ratios
from benchmarks.peers import measure_banded_solve
from benchmarks.real_series import load_real_series
from benchmarks.simulation import (
    NOISE_AR_COEFFICIENTS,
    NOISE_SCALES,
    simulate_ar_noise,
    simulate_signal,
    simulate_timing_series,
)
from benchmarks.timing import measure_time, print_table
from skvar import TrendFilterMean

PENALTIES = ("lasso", "ridge")
SIGNAL_KINDS = ("linear", "smooth", "wave", "chirp", "peaks", "steps")
SEED = 2027


def run_simulations():
    """Return a row per series and penalty: MSE over the oracle λ's, and coverage at n = 1,500."""
    rng, runs = np.random.default_rng(SEED), []
    for kind, noise_name, noise_scale, n_samples, _ in product(
        SIGNAL_KINDS, NOISE_AR_COEFFICIENTS, NOISE_SCALES, (300, 1500), range(2)
    ):
        truth = simulate_signal(kind, n_samples, rng)
        noise = simulate_ar_noise(NOISE_AR_COEFFICIENTS[noise_name], n_samples, rng)
        y = truth + noise_scale * noise
        for penalty in PENALTIES:
            model, lams = TrendFilterMean(penalty=penalty).fit(y), ORACLE_LAMS[penalty]
            trend_only = TrendFilterMean(penalty=penalty, seasonal=None)
            path_errors = compute_mse(trend_only.path(y, lams=lams).fits, truth)
            run = {"penalty": penalty, "signal": kind, "noise": noise_name}
            run["ratio"] = compute_mse(model.trend_ + model.seasonal_, truth) / path_errors.min()
            if n_samples == 1500:
                oracle = TrendFilterMean(lams[path_errors.argmin()], penalty=penalty).fit(y)
                run["band"] = compute_coverage(model.confidence_band(), truth)
                run["band at the oracle lam"] = compute_coverage(oracle.confidence_band(), truth)
                if not model.periods_:  # The slope excludes a wave that is detected as a season.
                    run["slope band"] = compute_coverage(model.slope_band(), np.gradient(truth))
            runs.append(run)
    return pd.DataFrame(runs)


def summarize_errors(runs):
    for penalty, penalty_runs in runs.groupby("penalty"):
        for label, group in [
            ("all", penalty_runs),
            *penalty_runs.groupby("noise", sort=False),
            *penalty_runs.groupby("signal"),
        ]:
            yield {"penalty": penalty, "group": label} | summarize_ratios(group["ratio"])


def summarize_coverage(runs):
    means = runs.drop(columns=["signal", "ratio"]).groupby(["penalty", "noise"]).mean()
    return means.reset_index().to_dict("records")


def evaluate_short_series(n_samples=100):
    rng, runs = np.random.default_rng(SEED), []
    indexes = {"positions": None, "dates": pd.date_range("2020", periods=n_samples)}
    for kind, coefficients, noise_scale, _ in product(
        ("linear", "smooth", "steps", "epidemic"),
        NOISE_AR_COEFFICIENTS.values(),
        NOISE_SCALES,
        range(2),
    ):
        truth = simulate_signal(kind, n_samples, rng)
        y = truth + noise_scale * simulate_ar_noise(coefficients, n_samples, rng)
        path = TrendFilterMean(seasonal=None).path(y, lams=ORACLE_LAMS["lasso"])
        oracle_mse = compute_mse(path.fits, truth).min()
        for index_type, index in indexes.items():
            model = TrendFilterMean().fit(pd.Series(y, index))
            ratio = compute_mse(model.trend_ + model.seasonal_, truth) / oracle_mse
            runs.append((index_type, kind, ratio, compute_coverage(model.confidence_band(), truth)))
    table = pd.DataFrame(runs, columns=["index", "signal", "ratio", "coverage"])
    summary = table.groupby(["index", "signal"]).agg({"ratio": stats.gmean, "coverage": "mean"})
    return summary.reset_index().to_dict("records")


def evaluate_quantile_bands():
    """Yield the coverage of `trend_band` under noise with a Gaussian AR copula."""
    rng = np.random.default_rng(SEED)
    distributions = {"Gaussian": stats.norm(), "t(2)": stats.t(2), "lognormal": stats.lognorm(1)}
    for n_samples, quantile in product((100, 1000), (0.5, 0.9)):
        row = {"n": n_samples, "quantile": quantile}
        for name, distribution in distributions.items():
            model, coverages = TrendFilterMean(loss="quantile", quantile=quantile), []
            for kind, coefficients, noise_scale, _ in product(
                ("linear", "smooth"), ([0], [0.55]), (0.1, 0.6), range(3)
            ):
                trend = simulate_signal(kind, n_samples, rng)
                uniforms = stats.norm.cdf(simulate_ar_noise(coefficients, n_samples, rng))
                model.fit(trend + noise_scale * distribution.ppf(uniforms))
                true_quantile = trend + noise_scale * distribution.ppf(quantile)
                coverages.append(compute_coverage(model.trend_band(), true_quantile))
            row[name] = np.mean(coverages)
        yield row


def time_default_fits(n_samples=100_000):
    solve_seconds = measure_banded_solve(n_samples)
    for name, y in simulate_timing_series(n_samples, SEED).items():
        row = {"series": name}
        for penalty in PENALTIES:
            fit = partial(TrendFilterMean(penalty=penalty).fit, y)
            row[penalty] = measure_time(fit, budget=0.3) / solve_seconds
        yield row


def load_dated_series():
    """Yield the name and the values of each real series that has a date index."""
    macro = macrodata.load_pandas().data.set_axis(pd.date_range("1959", periods=203, freq="QS"))
    temperatures = elnino.load_pandas().data.set_index("YEAR").to_numpy().ravel()
    months = pd.date_range("1950", periods=temperatures.size, freq="MS")
    yield "log GDP", np.log(macro.realgdp)
    yield "unemployment", macro.unemp
    yield "log S&P 500", np.log(sp500.load()["Adj Close"])
    yield "log NASDAQ", np.log(nasdaq.load()["Adj Close"])
    yield "weekly CO2", co2.load_pandas().data.co2
    yield "El Nino", pd.Series(temperatures, months)
    for name, series in load_real_series().items():
        if series.index.name == "time":
            yield name, series


def fit_real_series():
    for name, series in load_dated_series():
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            lasso, ridge = (TrendFilterMean(penalty=penalty).fit(series) for penalty in PENALTIES)
        yield {
            "series": name,
            "n": len(series),
            "periods": ", ".join(f"{period:.4g}" for period in lasso.periods_),
            "outliers": lasso.outliers_.sum(),
            "knots": len(lasso.knots_),
            "ridge edf": ridge.edf_,
        }


def main():
    runs = run_simulations()
    print_table("MSE over that of the oracle lam", summarize_errors(runs))
    print_table("Coverage of 95% bands at 1,500 points", summarize_coverage(runs))
    print_table("MSE ratio and coverage of the lasso at 100 points", evaluate_short_series())
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # t(2) noise has outliers
        print_table("Coverage of 95% bands for a quantile", evaluate_quantile_bands())
    print_table("A default fit at n = 1e5, in banded solves", time_default_fits())
    print_table("Default fits to real series", fit_real_series())
