"""Estimate the volatility of the S&P 500 at several time scales, and detect its regimes.

The data are the S&P 500's daily prices from 1999 to 2018, as distributed with Kevin Sheppard's arch
package.
"""

import matplotlib.pyplot as plt
import numpy as np
from arch.data import sp500

from skvar import TrendDisplay, TrendFilterLogVariance

TRADING_DAYS_PER_YEAR = 252

returns = 100 * np.log(sp500.load()["Adj Close"]).diff()
models = {
    "Default": TrendFilterLogVariance(),
    "Student-t loss": TrendFilterLogVariance(loss="student_t"),
    "Smooth, λ = 2000": TrendFilterLogVariance(lam=2000),
}

print(f"{'':16} {'λ':>6} {'edf':>5}   Maximum annualized volatility")
for name, model in models.items():
    annualized = np.sqrt(TRADING_DAYS_PER_YEAR * model.fit(returns).variance_)
    maximum = f"{annualized.max():.0f}% on {annualized.idxmax():%Y-%m-%d}"
    print(f"{name:16} {model.lam_:6.0f} {model.edf_:5.0f}   {maximum}")

regime_model = TrendFilterLogVariance(order=1).fit(returns)
print("\nRegime changes, with the ratio of the volatility after to before")
for change in regime_model.changes().itertuples():
    print(f"  {change.time:%Y-%m-%d}  {np.exp(change.size):.2f}")

default_model, _, smooth_model = models.values()
_, (trend_ax, regime_ax) = plt.subplots(2, figsize=(11, 7), sharex=True, layout="constrained")
TrendDisplay.from_estimator(
    default_model, trend_ax, name="Default", show_knots=False, linewidth=1.2
)
TrendDisplay.from_estimator(smooth_model, trend_ax, name="λ = 2000", level=None, show_data=False)
TrendDisplay.from_estimator(
    regime_model, regime_ax, show_changes=True, show_knots=False, linewidth=1.2
)
trend_ax.set_title("Short-term and long-term volatility")
regime_ax.set_title("Regimes, with order=1")
for ax in (trend_ax, regime_ax):
    ax.set(ylabel="Absolute daily return (%)", ylim=(0, 7))
plt.show()
