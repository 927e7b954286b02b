"""Estimate the period of the sunspot cycle and the fraction of the variance that it explains.

The data are the yearly sunspot numbers from 1700 to 2008, from NOAA's National Geophysical Data
Center, as distributed with statsmodels.
"""

import matplotlib.pyplot as plt
from statsmodels.datasets import sunspots

from skvar import SpectralTrendFilter, SpectrumDisplay

activity = sunspots.load_pandas().data["SUNACTIVITY"]
model = SpectralTrendFilter().fit(activity)

print(f"The dominant period is {model.peaks()['period'][0]:.1f} years.")
variance_fraction = model.band_power(1 / 13, 1 / 9) / activity.var(ddof=0)
print(f"Periods from 9 to 13 years explain {variance_fraction:.0%} of the variance.")

display = SpectrumDisplay.from_estimator(model)
display.ax_.set(title="Yearly sunspot numbers", xlabel="Cycles per year")
plt.show()
