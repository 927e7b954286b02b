"""Tests that `TrendDisplay` uses the time coordinates of the plots already on its axes."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose

from skvar import TrendDisplay, TrendFilterMean
from skvar.datasets import make_trend

Y = make_trend(120, kind="steps", n_knots=2, noise=0.1, random_state=0).y
DAYS = pd.timedelta_range("3 days", periods=Y.size, freq="D")
IRREGULAR_HOURS = pd.to_timedelta(np.cumsum(1 + np.arange(Y.size) % 3), unit="h")


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close(figure)


def plot_values(times, ax):
    return TrendDisplay(times, Y[: len(times)], Y[: len(times)]).plot(ax)


@pytest.mark.parametrize(
    "index",
    [
        *(DAYS.as_unit(unit) for unit in ("s", "ms", "us", "ns")),
        IRREGULAR_HOURS,
        pd.date_range("2020", periods=Y.size, freq="h", tz="Asia/Tokyo"),
        pd.date_range("2020", periods=Y.size, freq="D", tz="Asia/Tokyo"),
        pd.Timestamp("2020", tz="Asia/Tokyo") + IRREGULAR_HOURS,
        pd.date_range("2020", periods=Y.size, freq="MS"),
        pd.period_range("1990Q1", periods=Y.size, freq="Q"),
    ],
    ids=lambda index: f"{index.dtype}-{index.freqstr}",
)
def test_display_aligns_with_pandas_plot(index, ax):
    y = pd.Series(Y, index)
    expected = y.plot(ax=ax).lines[0].get_xydata()
    display = TrendDisplay.from_estimator(TrendFilterMean(1, order=1).fit(y), ax)
    assert_allclose(display.data_.get_xydata(), expected, rtol=1e-12, atol=1e-12)
    assert np.isin(display.knots_.get_xdata(), display.data_.get_xdata()).all()
    assert_allclose(ax.dataLim.intervalx, expected[[0, -1], 0], rtol=1e-12, atol=1e-12)
    assert ax.get_xlabel() == "Time"


def test_change_points_align_with_pandas_timedelta_plot(ax):
    y = pd.Series(Y, DAYS.as_unit("ms"))
    model = TrendFilterMean(order=1).fit(y)
    display = TrendDisplay.from_estimator(model, y.plot(ax=ax), show_changes=True)
    expected = 1000 * model.changes()["time"].dt.total_seconds()
    assert len(expected) == 2
    assert_allclose([segment[0, 0] for segment in display.changes_.get_segments()], expected)


def test_display_uses_timedelta_resolution_of_shared_matplotlib_axis(ax):
    ax.plot(DAYS.as_unit("ms"), Y)
    display = plot_values(DAYS.as_unit("ns"), ax.twinx())
    assert_allclose(display.line_.get_xdata(), 1000 * DAYS.total_seconds())


def test_second_display_reuses_timedelta_unit(ax):
    plot_values(DAYS, ax)
    display = plot_values(pd.to_timedelta([0, 12, 24], unit="h"), ax)
    assert_allclose(display.line_.get_xdata(), [0, 0.5, 1])
    assert ax.get_xlabel() == "Time (days)"


def test_timedeltas_are_interpolated_between_pandas_row_numbers(ax):
    times = pd.to_timedelta([2, 4, 8, 5], unit="h")  # The last time lies in a gap of the index.
    pd.Series(Y[:3], times[:3]).plot(ax=ax)
    assert_allclose(plot_values(times, ax).line_.get_xdata(), [0, 1, 1.25, 2])


@pytest.mark.parametrize(
    ("pandas_hours", "display_hours"),
    [([4, 2, 8], [4, 2, 8]), ([2, 2, 8], [2, 2, 8]), ([2, 4, 8], [2, 5, 8]), ([2, 4, 8], [2, 4])],
    ids=["unsorted", "duplicated", "different", "shorter"],
)
def test_incompatible_pandas_row_number_axis_raises(pandas_hours, display_hours, ax):
    pd.Series(Y[:3], pd.to_timedelta(pandas_hours, unit="h")).plot(ax=ax)
    with pytest.raises(ValueError, match="3 timedeltas against their row numbers"):
        plot_values(pd.to_timedelta(display_hours, unit="h"), ax)


def test_custom_tick_formatter_does_not_change_timedelta_unit(ax):
    ax.plot(Y)
    ax.xaxis.set_major_formatter("{x:.0f} days")
    assert_allclose(plot_values(DAYS, ax).line_.get_xdata(), DAYS.days)
