"""Estimate the growth rate of daily case counts with a Poisson trend filter.

The counts are simulated, with a lower reporting rate on weekends.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skvar import TrendDisplay, TrendFilterMean

rng, days = np.random.default_rng(0), pd.date_range("2024-01-01", periods=280)
log_rate = np.interp(np.arange(280), [0, 70, 150, 210, 279], [2.5, 5.8, 3.0, 3.2, 5.2])
weekday_effect = np.where(days.day_of_week >= 5, 0.6, 1.15)
# Cases occur in clusters, so a gamma multiplier makes the counts overdispersed.
rate_multiplier = rng.gamma(25, 1 / 25, 280)
rate = np.exp(log_rate) * weekday_effect * rate_multiplier
cases = pd.Series(rng.poisson(rate), days, name="Cases")

model = TrendFilterMean(loss="poisson").fit(cases)

# The slope is on the log scale, so expm1 converts it to a relative growth rate.
growth_rate = np.expm1(model.slope(per="week").iloc[-1])
lower, upper = (np.expm1(bound.iloc[-1]) for bound in model.slope_band(per="week"))
print(f"Seasonal periods in days: {model.periods_}")
print(f"Current weekly growth rate: {growth_rate:.0%} (95% interval {lower:.0%} to {upper:.0%})")
print(f"Forecast for the next week: {model.forecast(7).sum():.0f} cases")

TrendDisplay.from_estimator(model).ax_.set(title="Daily cases (simulated)", xlabel="")
plt.show()
