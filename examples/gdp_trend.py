"""Estimate the US output gap with the two-sided and the one-sided Hodrick-Prescott filter.

The data are quarterly real GDP from 1959 to 2009, from FRED (Federal Reserve Bank of St. Louis),
as Skipper Seabold compiled them for statsmodels.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from statsmodels.datasets import macrodata

from skvar import TrendDisplay, TrendFilterMean, lam_for_period

gdp = macrodata.load_pandas().data["realgdp"]
log_gdp = 100 * np.log(gdp).set_axis(pd.period_range("1959Q1", periods=len(gdp), freq="Q"))

# The output gap is defined here as the fluctuations with periods of less than ten years.
model = TrendFilterMean(lam_for_period(40), penalty="ridge").fit(log_gdp)
output_gaps = pd.DataFrame(
    {"Two-sided": log_gdp - model.trend_, "Real-time": log_gdp - model.realtime_trend()}
).loc["1965":]  # The one-sided filter requires a burn-in of several years.

print(f"A period of 40 quarters is λ = {model.lam_:.0f}, close to Hodrick and Prescott's 1600.\n")
default_model = TrendFilterMean().fit(log_gdp)
growth_rate = default_model.slope(per="year")
print(f"With default parameters, the trend has {len(default_model.knots_)} knots, and its growth")
print(f"rate falls from {growth_rate.iloc[0]:.1f}% to {growth_rate.iloc[-1]:.1f}% per year.\n")
print("Output gap, in percent of the trend:")
print(output_gaps.loc[["1973Q2", "1982Q4", "2000Q2", "2007Q4", "2009Q2"]].round(1))
sign_mismatch_rate = (output_gaps.prod(axis=1) < 0).mean()
print(f"\nIn {sign_mismatch_rate:.0%} of quarters, the two estimates have opposite signs.")

_, (trend_ax, gap_ax) = plt.subplots(2, figsize=(9, 7), sharex=True, layout="constrained")
TrendDisplay.from_estimator(model, trend_ax, linewidth=1.2)
trend_ax.set(title="US real GDP", xlabel="", ylabel="100 × log GDP")
gap_ax.axhline(0, color="0.7", linewidth=0.8)
gap_ax.plot(output_gaps.index.to_timestamp(), output_gaps, label=list(output_gaps))
gap_ax.set(title="The output gap", xlabel="Year", ylabel="Percent of trend")
gap_ax.legend(edgecolor="none", fontsize="small")
plt.show()
