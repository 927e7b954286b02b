"""Coverage of the 95% intervals of `get_coef_table`."""

import warnings

import numpy as np
from scipy.signal import lfilter

from skvar import TrendFilterLogVariance, TrendFilterMean

RUN_COUNT = 100
BURN_IN = 100
CASES = {
    "White noise, 200 rows": (200, 0.0, "gaussian"),
    "AR(1) noise of 0.6, 200 rows": (200, 0.6, "gaussian"),
    "AR(1) noise of 0.9, 200 rows": (200, 0.9, "gaussian"),
    "AR(1) noise of 0.6, 60 rows": (60, 0.6, "gaussian"),
    "Overdispersed counts, AR(1) of 0.6, 200 rows": (200, 0.6, "poisson"),
    "Variance, 400 rows": (400, 0.0, "variance"),
}


def simulate_ar(rng, coef, size):
    """Draw a stationary AR(1) series of unit variance."""
    return lfilter([np.sqrt(1 - coef**2)], [1, -coef], rng.normal(size=size + BURN_IN))[BURN_IN:]


def simulate_coverage(seed, row_count, autocorrelation, family):
    """Return whether the intervals of a white, an AR(1) and a step covariate hold the truth."""
    rng, times = np.random.default_rng(seed), np.arange(row_count)
    covariates = (
        rng.normal(size=row_count),
        simulate_ar(rng, 0.9, row_count),
        times > 0.6 * row_count,
    )
    signal = sum(covariates) + 2 * np.sin(5 * times / row_count)
    noise, coef = simulate_ar(rng, autocorrelation, row_count), 1 if family == "gaussian" else 0.3
    if family == "gaussian":
        model, y = TrendFilterMean(), signal + noise
    elif family == "poisson":
        model, y = TrendFilterMean(loss="poisson"), rng.poisson(np.exp(2 + coef * (signal + noise)))
    else:
        model, y = TrendFilterLogVariance(), noise * np.exp(coef * signal)
    table = model.fit(np.column_stack([times, *covariates]), y).get_coef_table()
    return (table["lower"] < coef) & (coef < table["upper"])


def main():
    """Print a Markdown table of the coverage in each case."""
    warnings.filterwarnings("ignore", "Treating as missing")
    print("| Data | White covariate | AR(1) covariate of 0.9 | Step |\n|---|---|---|---|")
    for name, case in CASES.items():
        runs = [simulate_coverage(1000 + run, *case) for run in range(RUN_COUNT)]
        print(f"| {name} | {' | '.join(f'{value:.0%}' for value in np.mean(runs, axis=0))} |")
