"""Estimate value at risk (VaR) and expected shortfall (ES), and backtest them out of sample.

The data are the S&P 500's daily prices from 1999 to 2018, as distributed with Kevin Sheppard's arch
package. The model is refitted at each origin, and the ten-day periods do not overlap.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from arch.data import sp500
from scipy.stats import binomtest

from skvar import TrendFilterLogVariance

HORIZON_DAYS = 10
TAIL_PROBABILITY = 0.025
WINDOW_DAYS = 1500


def estimate_risk(history: np.ndarray, seed: int) -> dict[str, float]:
    """Return the VaR and ES of the total loss over the horizon, in percent."""
    # The paths do not depend on lam, so use the fastest fit.
    model = TrendFilterLogVariance(np.inf, order=1, seasonal=None).fit(history)
    losses = -model.simulate_paths(HORIZON_DAYS, n_paths=4000, random_state=seed).sum(axis=0)
    value_at_risk = np.quantile(losses, 1 - TAIL_PROBABILITY)
    return {"VaR": value_at_risk, "ES": losses[losses >= value_at_risk].mean()}


returns = 100 * np.log(sp500.load()["Adj Close"]).diff().dropna()
values = returns.to_numpy()
origins = range(WINDOW_DAYS, values.size - HORIZON_DAYS, HORIZON_DAYS)
backtest = pd.DataFrame(
    [estimate_risk(values[origin - WINDOW_DAYS : origin], origin) for origin in origins],
    returns.index[origins],
)
backtest["loss"] = [-values[origin : origin + HORIZON_DAYS].sum() for origin in origins]

exceedances = backtest[backtest["loss"] > backtest["VaR"]]
p_value = binomtest(len(exceedances), len(backtest), TAIL_PROBABILITY).pvalue
print(
    f"VaR was exceeded in {len(exceedances)} of {len(backtest)} periods; "
    f"{TAIL_PROBABILITY * len(backtest):.1f} were expected (binomial p = {p_value:.2f})."
)
shortfall_ratio = (exceedances["loss"] / exceedances["ES"]).mean()
print(f"Those losses averaged {shortfall_ratio:.2f} times the ES; 1 is calibrated.")

_, ax = plt.subplots(figsize=(9, 4.5), layout="constrained")
ax.vlines(backtest.index, 0, backtest["loss"], color="0.6", label="Realized loss")
ax.plot(backtest[["VaR", "ES"]], linewidth=1, label=["Value at risk", "Expected shortfall"])
ax.plot(exceedances["loss"], "o", color="C3", markersize=4, label="Exceedance")
ax.set(title=f"S&P 500: {HORIZON_DAYS}-day risk at {1 - TAIL_PROBABILITY:.1%}", ylabel="Loss (%)")
ax.legend(loc="upper right", frameon=False)
plt.show()
