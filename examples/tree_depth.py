"""Compute the bias-variance trade-off of a decision tree as a function of `max_depth`."""

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from skvar import bias_variance_curve

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, size=(1000, 1))
truth = np.sin(X[:, 0])
y = truth + rng.normal(0, 0.5, size=len(X))

curve = bias_variance_curve(
    DecisionTreeRegressor(),
    X,
    y,
    param_name="max_depth",
    param_range=[1, 2, 3, 4, 5, 6, 8, 12],
    truth=truth,
    # Bootstrap resamples overlap, so the noise that deep trees fit would be counted as bias.
    resampling="halves",
    n_resamples=10,
    random_state=0,
)
print(curve.to_string(index=False, float_format="{:.3f}".format))

best_index = curve["validation_loss"].idxmin()
print(f"\nThe validation loss is lowest at depth {curve['param'][best_index]}.")
print("It is the squared bias, plus the variance, plus a noise variance of about 0.25.")
