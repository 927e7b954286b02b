"""Estimate the warming rate of the eastern Pacific, with its confidence interval.

The data are monthly sea surface temperatures off Peru (the Niño 1+2 region) from 1950 to 2010, from
the US National Oceanic and Atmospheric Administration, as distributed with statsmodels.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import linregress
from statsmodels.datasets import elnino

from skvar import TrendDisplay, TrendFilterMean

values = elnino.load_pandas().data.set_index("YEAR").to_numpy().ravel()
temperature = pd.Series(values, pd.date_range("1950", periods=values.size, freq="MS"))

model = TrendFilterMean().fit(temperature)
warming_rate = model.slope(per="decade").iloc[-1]
lower, upper = (bound.iloc[-1] for bound in model.slope_band(per="decade"))
print(f"Seasonal period: {model.periods_[0]} months. Knots in the trend: {len(model.knots_)}.")
print(f"Warming rate: {warming_rate:.2f} °C per decade (95% interval {lower:.2f} to {upper:.2f}).")

# An El Niño event lasts a year or more, so the effective sample size is far below 732 months.
ols_result = linregress(np.arange(values.size) / 120, temperature - model.seasonal_)
half_width = 1.96 * ols_result.stderr
lower, upper = ols_result.slope - half_width, ols_result.slope + half_width
print(f"Ordinary least squares assumes independent errors, and gives {lower:.2f} to {upper:.2f}.")

_, ax = plt.subplots(figsize=(9, 4), layout="constrained")
TrendDisplay.from_estimator(model, ax)
ax.set(title="Sea surface temperature off Peru", xlabel="Year", ylabel="°C")
plt.show()
