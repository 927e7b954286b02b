"""`summary` of both filters."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from statsmodels.stats.diagnostic import acorr_ljungbox

from skvar import TrendFilterLogVariance, TrendFilterMean
from skvar._base.summary import compute_ljung_box

NOISE, PRICE = np.random.default_rng(0).normal(size=(2, 400))


def test_ljung_box_matches_statsmodels():
    expected = acorr_ljungbox(NOISE, [10], model_df=2).iloc[0]
    assert compute_ljung_box(NOISE, 10, 2) == pytest.approx(tuple(expected))


def test_summary_reports_each_part_of_the_model():
    X = pd.DataFrame({"date": pd.date_range("2021", periods=400), "price": PRICE})
    y = lfilter([1], [1, -0.6], NOISE) + 5 * (X["date"].dt.day_of_week > 4) - PRICE
    y[X["date"].dt.is_month_end] += 8
    y[100] = 1e4
    with pytest.warns(UserWarning, match="outlier"):
        model = TrendFilterMean().fit(X, y)
    text = model.summary()
    assert repr(text) == text
    assert model.ar_coef_ == pytest.approx([0.6], abs=0.15)
    for expected in (
        "399 observations",
        f"λ = {model.lam_:.4g} (selected), {model.edf_:.1f} degrees of freedom",
        "7 steps",
        "last day of the month",
        "1 treated as missing",
        f"AR(1) with coefficient {model.ar_coef_[0]:.2f}",
        "Ljung–Box Q(10)",
        f"price {model.coef_[0]:.4g}",
    ):
        assert expected in text


@pytest.mark.parametrize("estimator_class", [TrendFilterMean, TrendFilterLogVariance])
@pytest.mark.parametrize("y", [[1, 2], [1, 3, 2, 5], np.ones(30), NOISE])
def test_summary_of_any_series_has_no_nan(estimator_class, y):
    text = estimator_class(lam=10).fit(y).summary()
    assert text.startswith(estimator_class.__name__)
    assert "λ = 10 (given)" in text
    assert "nan" not in text
