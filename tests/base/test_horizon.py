"""Validation of the query points of a forecast."""

import numpy as np
import pytest

from skvar import TrendFilterMean


@pytest.mark.parametrize(
    ("X_future", "message"),
    [
        (None, "X is required .* covariates; got X=None"),
        ([[20, 0]], "X must have steps=2 rows.* got 1 rows"),
        ([[19, 0], [20, 0]], "after the last observation; 1 of 2 are not"),
    ],
)
def test_forecast_rejects_invalid_future_rows(X_future, message):
    covariate, y = np.random.default_rng(0).normal(size=(2, 20))
    model = TrendFilterMean(1).fit(np.column_stack([np.arange(20), covariate]), y)
    with pytest.raises(ValueError, match=message):
        model.forecast(2, X_future)
