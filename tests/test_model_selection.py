"""Tests of `InterleavedKFold` and `lam_for_period`."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from skvar import InterleavedKFold, TrendFilterMean, lam_for_period


@given(
    n_samples=st.integers(60, 200),
    n_splits=st.integers(4, 8),
    block_size=st.integers(1, 5),
    gap=st.integers(0, 5),
    seed=st.integers(0, 99),
)
def test_folds_partition_rows_with_exact_gap(n_samples, n_splits, block_size, gap, seed):
    gap, times = min(gap, block_size), np.random.default_rng(seed).permutation(n_samples)
    splits = list(InterleavedKFold(n_splits, block_size, gap).split(times[:, None]))
    assert_array_equal(np.sort(np.concatenate([test for _, test in splits])), np.arange(n_samples))
    for train, test in splits:
        distances = np.abs(times[:, None] - times[test]).min(axis=1)
        assert_array_equal(train, np.flatnonzero(distances > gap))
        assert np.isin(times // block_size, times[test] // block_size).sum() == len(test)


@pytest.mark.parametrize(("n_splits", "period"), [(5, 5), (7, 7), (5, 7), (4, 12)])
def test_training_rows_cover_every_seasonal_phase(n_splits, period):
    for train, _ in InterleavedKFold(n_splits).split(np.zeros((420, 1))):
        assert np.bincount(train % period).min() > 0.4 * 420 / period


def test_rows_with_equal_dates_share_a_fold():
    frame = pd.DataFrame(
        {"z": np.arange(40.0), "day": np.tile(pd.date_range("2020", periods=20), 2)}
    )
    for _, test in InterleavedKFold().split(frame):
        assert (frame.day.iloc[test].value_counts() == 2).all()


def test_infeasible_fold_parameters_raise():
    with pytest.raises(ValueError, match="cannot fill n_splits=5 folds with block_size=10"):
        next(InterleavedKFold(5, 10).split(np.arange(30)))
    with pytest.raises(ValueError, match="gap=10 leaves no training rows"):
        next(InterleavedKFold(5, 1, 10).split(np.arange(30)))
    with pytest.raises(ValueError, match="n_splits"):
        InterleavedKFold(1)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_lam_for_period_gives_half_gain_at_cutoff(order):
    y = np.sin(2 * np.pi * np.arange(3000) / 40)
    model = TrendFilterMean(lam_for_period(40, order), penalty="ridge", order=order).fit(y)
    assert_allclose(model.trend_[1000:2000], y[1000:2000] / 2, atol=1e-9)
    with pytest.raises(ValueError, match="at least 2"):
        lam_for_period(1)
