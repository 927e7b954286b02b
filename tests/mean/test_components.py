"""The columns of `to_frame`, and the attributes of the noise model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skvar import TrendFilterMean

MONTHS = pd.date_range("2005", periods=144, freq="MS")
LOG_SEASON = 0.3 * np.sin(np.arange(144) * np.pi / 6)
NOISE = np.random.default_rng(0).normal(size=144)
SALES = pd.Series(100 * np.exp(np.arange(144) / 60 + LOG_SEASON + 0.03 * NOISE), MONTHS)


def test_nested_periods_are_separated():
    hours = np.arange(24 * 7 * 6)
    daily, weekly = np.sin(hours * np.pi / 12), 2 * np.cos(hours * np.pi / 84)
    y = daily + weekly + np.random.default_rng(0).normal(0, 0.1, hours.size)
    frame = TrendFilterMean(seasonal=[24, 168]).fit(y).to_frame()
    assert_allclose(frame["seasonal_24"], daily, atol=0.08)
    assert_allclose(frame["seasonal_168"], weekly, atol=0.08)
    assert not frame["calendar"].any()


@pytest.mark.parametrize(("loss", "power"), [("squared_error", 0), ("gamma", 1), ("poisson", 1)])
def test_components_sum_to_the_fit(loss, power):
    y = SALES * (1 + 0.05 * (MONTHS.day_of_week == 4))
    model = TrendFilterMean(loss=loss).fit(y)
    frame, link = model.to_frame(), np.asarray if loss == "squared_error" else np.log
    assert model.boxcox_power_ == power
    assert_allclose(frame["seasonal_12"] + frame["calendar"], model.seasonal_, atol=1e-9)
    assert_allclose(link(frame["trend"]) + frame["seasonal"], link(frame["fit"]))
    assert_allclose(link(frame["adjusted"]) + frame["seasonal"], link(y))
    assert_allclose(frame["fit"] + frame["residual"], y)
    assert_allclose(frame[["trend_lower", "trend_upper"]].T, model.trend_band())


def test_adjusted_proportions_keep_their_limits():
    y = np.random.default_rng(0).binomial(4, 0.5 + LOG_SEASON) / 4
    adjusted = TrendFilterMean(loss="binomial", seasonal=12).fit(y).to_frame()["adjusted"]
    assert adjusted.between(0, 1).all()
    assert_allclose(adjusted[y % 1 == 0], y[y % 1 == 0])


@pytest.mark.filterwarnings("ignore:Treating as missing")
@pytest.mark.parametrize("lam", ["auto", 100])
def test_rows_keep_their_input_order(lam):
    price = np.random.default_rng(1).normal(size=144)
    X, y = np.c_[np.arange(144), price], 2 * price + NOISE
    y[[10, 20, 30]] = np.nan, y[20] + 5, y[30] - 500
    order = np.random.default_rng(2).permutation(144)
    model = TrendFilterMean(lam).fit(X[order], y[order])
    frame = model.to_frame().set_index(order).sort_index()
    assert_allclose(frame["covariates"], model.coef_ * price)
    assert model.ar_coef_.size == 0
    scores = frame["anomaly_score"]
    assert np.isnan(scores[10])
    assert_allclose(scores[[20, 30]], [NOISE[20] + 5, -500], rtol=0.15)
    assert np.abs(scores - NOISE).drop([10, 20, 30]).mean() < 0.2
