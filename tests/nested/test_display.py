"""Tests of BiasVarianceDisplay on a fitted chain."""

import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from skvar import BiasVarianceDisplay, NestedVarianceAnalyzer
from tests.nested.simulate import simulate_regression


@pytest.mark.parametrize(("criterion", "n_panels"), [("aic", 4), ("cv", 3)])
@pytest.mark.parametrize("is_subplot", [True, False])
def test_display_draws_one_panel_per_unit_within_given_axes(criterion, n_panels, is_subplot):
    X, y = simulate_regression("gaussian")
    X[:, 2] = X[:, 0]
    chain = NestedVarianceAnalyzer(criterion=criterion, cv=3).fit(X, y)
    figure = Figure()
    ax = figure.add_subplot(2, 2, 2) if is_subplot else figure.add_axes((0.2, 0.2, 0.5, 0.6))
    original_bbox = ax.get_position()
    BiasVarianceDisplay.from_estimator(chain, ax)
    display = BiasVarianceDisplay.from_estimator(chain, ax)
    for column, line in display.lines_.items():
        assert_allclose(line.get_ydata(), chain.results_[column])
    assert display.lines_["train_loss"].axes is display.lines_["validation_loss"].axes
    assert display.lines_["prediction_variance"].axes is display.variance_ax_
    assert display.lines_[chain.criterion_].axes is display.criterion_ax_
    assert display.flagged_.get_xdata().tolist() == [3]
    assert len({line.axes for line in display.lines_.values()}) == n_panels
    assert len(display.variance_ax_.lines) == 2 * 4
    upper_bbox, lower_bbox = ax.get_position(), display.variance_ax_.get_position()
    assert not upper_bbox.overlaps(lower_bbox)
    assert_allclose([lower_bbox.y0, upper_bbox.y1], original_bbox.intervaly)
