"""Fit and tune a trend, compare two solvers, and plot each estimator, all on real data.

    python examples/demo.py [output_directory]

The data are distributed with statsmodels, arch and scikit-learn. Weekly CO₂ at Mauna Loa is from
Keeling and Whorf (2004), the yearly sunspot numbers from NOAA's National Geophysical Data Center,
the S&P 500 prices from Kevin Sheppard's arch package, and the diabetes study from Efron, Hastie,
Johnstone and Tibshirani (2004).
"""

import sys
import textwrap
from pathlib import Path
from time import perf_counter

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from arch.data import sp500
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.model_selection import GridSearchCV
from statsmodels.datasets import co2, sunspots

from skvar import (
    BiasVarianceDisplay,
    InterleavedKFold,
    NestedVarianceAnalyzer,
    SpectralTrendFilter,
    SpectrumDisplay,
    TrendDisplay,
    TrendFilterLogVariance,
    TrendFilterMean,
)


def print_trend_summary(model: TrendFilterMean) -> None:
    """Print the seasonal period, the number of knots, and the initial and final growth rates."""
    slope = model.slope(per="year")
    lower, upper = (bound.iloc[-1] for bound in model.slope_band(per="year"))
    print(
        f"TrendFilterMean().fit(co2) found a seasonal period of {model.periods_[0]:.2f} weeks and "
        f"a trend with {len(model.knots_)} knots.\n"
        f"Its slope is {slope.iloc[0]:.2f} ppm per year at the start, and {slope.iloc[-1]:.2f} "
        f"({lower:.2f} to {upper:.2f}) at the end.\n"
    )


def tune_trend(y: pd.Series) -> TrendFilterMean:
    """Select λ by blocked cross-validation, print the knots, and return the refitted model."""
    # Weather makes the residuals autocorrelated over months. Test blocks of two years, with a gap
    # of one year on each side, keep that correlation from favoring an undersmoothed trend.
    cv, param_grid = InterleavedKFold(block_size=104, gap=52), {"lam": np.logspace(1, 5, 9)}
    search = GridSearchCV(TrendFilterMean(seasonal="year"), param_grid, cv=cv).fit(y)
    model = search.best_estimator_
    print(f"GridSearchCV selected λ = {model.lam_:.0f}, using the {model.solver_} solver.")
    print(f"The trend has {len(model.knots_)} knots:")
    knot_dates = "  ".join(model.knots_.strftime("%Y-%m-%d"))
    print(textwrap.indent(textwrap.fill(knot_dates, 72), "  "))
    return model


def compare_solvers(model: TrendFilterMean, y: pd.Series) -> None:
    """Print the fit time of each solver on the seasonally adjusted series."""
    fit_seconds, trends, adjusted_y = {}, {}, y - model.seasonal_
    for solver in ("auto", "cvxpy"):
        candidate = clone(model).set_params(solver=solver, seasonal=None)
        trends[solver] = candidate.fit(adjusted_y).trend_  # This fit is also the warm-up run.
        durations = []
        for _ in range(3):
            start_time = perf_counter()
            candidate.fit(adjusted_y)
            durations.append(perf_counter() - start_time)
        fit_seconds[solver] = min(durations)
    print("\nFit time of each solver, as the minimum of three runs:")
    for solver, seconds in fit_seconds.items():
        print(f"  solver={solver!r:8} {1000 * seconds:7.1f} ms")
    speedup = fit_seconds["cvxpy"] / fit_seconds["auto"]
    max_difference = np.abs(trends["auto"] - trends["cvxpy"]).max()
    print(
        f"The compiled solver is {speedup:.0f} times as fast, and the trends differ by at most "
        f"{max_difference:.0e} ppm."
    )


def plot_trend(trend_model: TrendFilterMean) -> plt.Figure:
    """Return a figure of the CO₂ trend."""
    figure, ax = plt.subplots(figsize=(9, 3.8), layout="constrained")
    TrendDisplay.from_estimator(trend_model, ax).ax_.set(xlabel="", ylabel="CO₂ at Mauna Loa (ppm)")
    return figure


def plot_estimators(trend_model: TrendFilterMean) -> plt.Figure:
    """Return a figure with one panel for each of the four estimators."""
    figure, axes = plt.subplots(2, 2, figsize=(12, 9), layout="constrained")
    figure.get_layout_engine().set(wspace=0.04, hspace=0.06)

    TrendDisplay.from_estimator(trend_model, axes[0, 0]).ax_.set(
        title="TrendFilterMean: CO₂ at Mauna Loa", xlabel="Year", ylabel="CO₂ (ppm)"
    )

    returns = 100 * np.log(sp500.load()["Adj Close"]).diff()
    volatility_model = TrendFilterLogVariance().fit(returns)
    TrendDisplay.from_estimator(volatility_model, axes[0, 1], color="C3").ax_.set(
        title="TrendFilterLogVariance: S&P 500 volatility",
        xlabel="Year",
        ylabel="Absolute daily return (%)",
        ylim=(0, 6),
    )

    spectrum_model = SpectralTrendFilter().fit(sunspots.load_pandas().data["SUNACTIVITY"])
    SpectrumDisplay.from_estimator(spectrum_model, axes[1, 0], n_peaks=2, color="C2").ax_.set(
        title="SpectralTrendFilter: the sunspot cycle", xlabel="Cycles per year"
    )

    X, y = load_diabetes(return_X_y=True, as_frame=True)
    analyzer = NestedVarianceAnalyzer(ordering="forward").fit(X, y)
    BiasVarianceDisplay.from_estimator(analyzer, axes[1, 1]).ax_.set(
        title="NestedVarianceAnalyzer: predictors of diabetes"
    )
    return figure


if __name__ == "__main__":
    output_directory = Path(sys.argv[1] if len(sys.argv) > 1 else "build")
    y = co2.load_pandas().data["co2"]
    print(
        f"Weekly CO₂ at Mauna Loa, {y.index[0]:%Y} to {y.index[-1]:%Y}: {len(y)} weeks, "
        f"{y.isna().sum()} of them missing. (The first run compiles the solvers.)\n",
        flush=True,
    )
    trend_model = TrendFilterMean().fit(y)
    print_trend_summary(trend_model)
    compare_solvers(tune_trend(y), y)

    plt.rcParams.update(
        {"axes.spines.top": False, "axes.spines.right": False, "axes.titlelocation": "left"}
    )
    output_directory.mkdir(parents=True, exist_ok=True)
    plot_trend(trend_model).savefig(output_directory / "co2.png", dpi=110)
    plot_estimators(trend_model).savefig(output_directory / "demo.png", dpi=110)
    print(f"\nSaved co2.png (the trend) and demo.png (all four estimators) in {output_directory}.")
