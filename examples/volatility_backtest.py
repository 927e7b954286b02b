"""Backtest one-day-ahead volatility forecasts against GARCH(1,1) and a rolling window.

The data are the S&P 500's daily prices from 1999 to 2018, as distributed with Kevin Sheppard's arch
package. The few parameters of the filter and of GARCH are estimated once, on the full sample.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from arch import arch_model
from arch.data import sp500

from skvar import TrendFilterLogVariance

FORECAST_ORIGIN = "2018-02-09"
HORIZON_DAYS = 63

returns = 100 * np.log(sp500.load()["Adj Close"]).diff().dropna()
garch_result = arch_model(returns, mean="Zero").fit(disp="off")
forecasts = pd.DataFrame(
    {
        "21-day window": (returns**2).rolling(21).mean().shift(),
        "GARCH(1,1)": garch_result.conditional_volatility**2,
        "realtime_trend(lead=1)": TrendFilterLogVariance().fit(returns).realtime_trend(lead=1),
    }
).dropna()
losses = np.log(forecasts) + forecasts.rdiv(returns**2, axis=0).dropna()
print("QLIKE one day ahead (lower is better)")
print(losses.mean().round(3).to_string())

lower, upper = TrendFilterLogVariance().fit(returns[:FORECAST_ORIGIN]).forecast_band(HORIZON_DAYS)
plotted_returns = returns["2017-09" : upper.index[-1]]

_, (loss_ax, forecast_ax) = plt.subplots(2, figsize=(9, 6.5), layout="constrained")
loss_reduction = losses.rsub(losses["21-day window"], axis=0).cumsum().iloc[:, 1:]
loss_ax.plot(loss_reduction, label=loss_reduction.columns)
loss_ax.set(title="Loss reduction relative to a 21-day window", ylabel="Cumulative QLIKE")
forecast_ax.vlines(plotted_returns.index, 0, plotted_returns, color="0.35", label="Daily return")
forecast_ax.fill_between(
    upper.index, lower, upper, color="C1", alpha=0.3, label="95% forecast band"
)
forecast_ax.set(title=f"Forecast from {FORECAST_ORIGIN} and realized returns", ylabel="Return (%)")
for ax in (loss_ax, forecast_ax):
    ax.legend(loc="upper left", frameon=False)
plt.show()
