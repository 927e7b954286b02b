"""Estimate holiday effects in a daily series, and forecast the week of Thanksgiving.

The data are the daily trading volume of the S&P 500, from Yahoo Finance, as distributed with arch.
The exchange is closed on most holidays, so their effects fall on the days beside them.
"""

import matplotlib.pyplot as plt
import pandas as pd
from arch.data import sp500

from skvar import TrendDisplay, TrendFilterMean

volume = (sp500.load()["Volume"] / 1e9).rename("Shares (billions)")
model = TrendFilterMean(loss="gamma", holidays="US").fit(volume["2012":"2018-11-16"])

print(model.summary(), end="\n\n")
week = volume["2018-11-19":"2018-11-27"]
print(pd.DataFrame({"forecast": model.predict(week.index), "actual": week}).round(2))

TrendDisplay.from_estimator(model, panels=True).ax_.set(title="S&P 500 trading volume")
plt.show()
