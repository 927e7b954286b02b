"""Detect a level shift in the flow of the Nile, and estimate its time and size.

The data are the annual flow at Aswan from 1871 to 1970, as distributed with statsmodels.
"""

import matplotlib.pyplot as plt
from statsmodels.datasets import nile

from skvar import TrendDisplay, TrendFilterMean

frame = nile.load().data
flow = frame.set_index(frame["year"].astype(int))["volume"]
model = TrendFilterMean(order=1).fit(flow)

print(f"Because of lasso shrinkage, the trend changes by only {model.slope_changes_.sum():+.0f}.")
print("Significant change points:")
for change in model.changes().itertuples():
    print(
        f"  {change.size:+.0f} ± {1.96 * change.se:.0f} from {change.time:.0f} "
        f"(95%: {change.earliest:.0f} to {change.latest:.0f})"
    )

display = TrendDisplay.from_estimator(model, show_changes=True)
display.ax_.set(title="The Nile at Aswan", ylabel="Annual flow (10⁸ m³)")
plt.show()
