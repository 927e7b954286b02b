"""Tests that the displays' artists contain the fitted estimators' results."""

import io
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skvar import (
    BiasVarianceDisplay,
    InterleavedKFold,
    NestedVarianceAnalyzer,
    PathDisplay,
    SpectralTrendFilter,
    SpectrumDisplay,
    TrendDisplay,
    TrendFilterLogVariance,
    TrendFilterMean,
)
from skvar.datasets import make_ar_process, make_trend, make_volatility

TREND_DATA = make_trend(200, random_state=0)
AR_SERIES = make_ar_process(400, random_state=0).y
# Unless escaped, "_" hides a legend entry and "$" starts mathtext.
MARKUP_LABEL = r"_cost in $\nonsense$"


@pytest.fixture(autouse=True)
def render_and_close_figures():
    plt.close("all")
    yield
    for figure_number in plt.get_fignums():
        plt.figure(figure_number).canvas.draw()
    plt.close("all")


def render_svg(display):
    """Return the figure as SVG with text elements. Mathtext would be split into glyphs."""
    buffer = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        display.figure_.savefig(buffer, format="svg")
    return buffer.getvalue()


def make_curve(params):
    """Return a `bias_variance_curve` table with the minimum validation loss in row 1."""
    increasing = np.arange(1.0, len(params) + 1)
    losses = {"train_loss": increasing, "validation_loss": abs(increasing - 2) + 5}
    table = {"squared_bias": increasing[::-1], "variance": increasing / 2, **losses}
    return pd.DataFrame({"param": pd.Series(params, dtype=object), **table})


def test_importing_skvar_does_not_import_matplotlib():
    code = "import sys, skvar; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("display_class", [TrendDisplay, SpectrumDisplay, BiasVarianceDisplay])
def test_unsupported_estimator_raises(display_class):
    message = f"{display_class.__name__}.from_estimator requires estimator to be a fitted"
    with pytest.raises(TypeError, match=message):
        display_class.from_estimator(GridSearchCV(TrendFilterMean(), {}))


def test_unfitted_estimator_raises():
    with pytest.raises(NotFittedError):
        TrendDisplay.from_estimator(TrendFilterMean())


@pytest.mark.parametrize(
    ("penalty", "order"), [("lasso", 1), ("lasso", 2), ("ridge", 1), ("ridge", 2), ("ridge", 3)]
)
@pytest.mark.parametrize("lam", [20, np.inf])
def test_trend_display_sorts_rows_and_skips_missing_values(penalty, order, lam):
    rows = np.random.default_rng(0).permutation(200)
    y = np.where(np.arange(200) % 9 == 4, np.nan, TREND_DATA.y)
    model = TrendFilterMean(lam, penalty=penalty, order=order).fit(TREND_DATA.X[rows], y[rows])
    ax = plt.subplots()[1]
    display = TrendDisplay.from_estimator(make_pipeline(model), ax, level=0.8, c="red")

    assert (display.ax_, display.figure_, display.line_.get_color()) == (ax, ax.figure, "red")
    assert_allclose(display.line_.get_xydata(), np.c_[TREND_DATA.X, model.predict(TREND_DATA.X)])
    assert_allclose(display.data_.get_xydata(), np.c_[TREND_DATA.X, y][~np.isnan(y)])
    is_step_function = (penalty, order) == ("lasso", 1)
    assert (display.line_.get_drawstyle() == "steps-post") == is_step_function
    lower, upper = model.confidence_band(TREND_DATA.X, 0.8)
    vertex_y = display.band_.get_xy()[:-1, 1]
    assert_allclose(vertex_y[:399:2] if is_step_function else vertex_y[:200], lower)
    assert_allclose(vertex_y[399::2] if is_step_function else vertex_y[200:], upper[::-1])
    if len(model.knots_):
        assert_allclose(display.knots_.get_xdata(), model.knots_)
    else:
        assert display.knots_ is None


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020", periods=200, freq="D"),
        pd.date_range("2020-03-25", periods=200, freq="h", tz="Europe/Paris"),
        pd.period_range("1970Q1", periods=200, freq="Q"),
        pd.timedelta_range(0, periods=200, freq="D"),
        pd.RangeIndex(1800, 2000),
    ],
)
def test_band_widens_in_gap_for_each_index_type(index):
    observed_rows = np.r_[:80, 130:200]
    model = TrendFilterMean(20).fit(pd.Series(TREND_DATA.y, index).iloc[observed_rows])
    display = TrendDisplay.from_estimator(model)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    is_datetime = isinstance(index, pd.DatetimeIndex)
    x = (
        date2num(index.to_pydatetime())
        if is_datetime
        else np.asarray(getattr(index, "days", index))
    )
    assert_allclose(display.data_.get_xdata(), x[observed_rows], rtol=1e-12)
    assert np.isin(display.knots_.get_xdata(), display.data_.get_xdata()).all()
    lower, upper = display.band
    is_in_gap = np.isnan(display.values)
    assert (upper - lower)[is_in_gap].max() > 2 * np.median(upper - lower)


def test_variance_is_plotted_as_standard_deviation():
    y = make_volatility(500, random_state=0).y
    model = TrendFilterLogVariance(50).fit(y)
    display = TrendDisplay.from_estimator(model)
    assert_allclose(display.data_.get_ydata(), np.abs(y))
    assert_allclose(display.line_.get_ydata() ** 2, model.variance_)
    assert_allclose(display.band_.get_xy()[:500, 1] ** 2, model.confidence_band()[0])


def test_trend_includes_mean_covariate_effect():
    X = pd.DataFrame(
        {"temperature": 300 + np.sin(np.arange(200)), MARKUP_LABEL: TREND_DATA.X[:, 0]}
    )
    model = TrendFilterMean(20, time_column=MARKUP_LABEL).fit(X, TREND_DATA.y + X["temperature"])
    display = TrendDisplay.from_estimator(model)
    assert_allclose(display.full_fit_.get_ydata(), model.predict(X))
    assert_allclose(
        display.line_.get_ydata(), model.trend_ + model.coef_[0] * X["temperature"].mean()
    )
    assert f"{MARKUP_LABEL}</text>" in render_svg(display)


def test_trend_display_draws_seasonality_outliers_and_panels():
    data = make_trend(240, period=12, noise=0.2, random_state=0)
    y = pd.Series(data.y, pd.date_range("2000", periods=240, freq="MS"))
    y.iloc[100] = -9999
    with pytest.warns(UserWarning, match="outlier"):
        model = TrendFilterMean().fit(y)
    display, fitted_values = TrendDisplay.from_estimator(model), model.trend_ + model.seasonal_
    assert_allclose(display.line_.get_ydata(), model.trend_)
    assert_allclose(display.full_fit_.get_ydata(), fitted_values)
    assert_allclose(display.band_.get_xy()[:240, 1], model.trend_band()[0])
    assert_allclose(display.outliers_.get_xydata(), [[date2num(y.index[100]), -9999]])
    assert display.ax_.get_ylim()[0] > -10
    assert "v" in [line.get_marker() for line in display.ax_.lines]

    display.plot(panels=True)
    assert [ax.get_ylabel() for ax in display.axes_] == ["y", "Season", "Remainder"]
    assert_allclose(display.seasonal_.get_ydata(), model.seasonal_)
    assert_allclose(display.remainder_.get_ydata(), (y - fitted_values)[~model.outliers_])
    with pytest.raises(ValueError, match="must hold 3 axes"):
        display.plot(display.ax_, panels=True)


def test_each_seasonal_term_has_a_panel():
    days = pd.date_range("2021", periods=400)
    log_means = 0.3 * (days.day_of_week > 4) + 0.5 * (days.day == 1) + np.sin(np.arange(400) / 4)
    y = pd.Series(np.exp(log_means + np.random.default_rng(0).normal(0, 0.05, 400)), days)
    model = TrendFilterMean(loss="gamma", seasonal=[7, 8 * np.pi]).fit(y)
    display, frame = TrendDisplay.from_estimator(model, panels=True), model.to_frame()
    labels = ["y", "Period 7 (log)", "Period 25.13 (log)", "Calendar (log)", "Remainder"]
    assert [ax.get_ylabel() for ax in display.axes_] == labels
    assert_allclose(display.seasonal_terms_["Period 7"].get_ydata(), frame["seasonal_7"])
    assert_allclose(display.seasonal_terms_["Calendar"].get_ydata(), frame["calendar"])


def test_change_kinds_have_distinct_styles():
    changes = pd.DataFrame(dict.fromkeys(["time", "earliest", "latest"], (1, 2)))
    changes["kind"] = ["level", "slope"]
    display = TrendDisplay(range(4), range(4), range(4), changes=changes).plot()
    assert display.ax_.get_legend_handles_labels()[1][-2:] == ["Level shifts", "Slope changes"]
    level_style, slope_style = display.changes_.get_linestyle()
    assert level_style != slope_style


def test_covariate_effects_are_averaged_on_link_scale():
    temperature = 30 + np.sin(np.arange(200))
    counts = np.random.default_rng(0).poisson(np.exp(TREND_DATA.trend + temperature - 28))
    model = TrendFilterMean(50, loss="poisson").fit(np.c_[TREND_DATA.X, temperature], counts)
    display = TrendDisplay.from_estimator(model, panels=True)
    assert_allclose(
        display.trend, model.predict(np.c_[TREND_DATA.X, np.full(200, temperature.mean())])
    )
    assert_allclose(
        display.covariates_.get_ydata(), model.coef_ * (temperature - temperature.mean())
    )
    assert display.axes_[1].get_ylabel() == "Covariates (log)"
    assert np.median(display.band[1] / display.band[0]) < 1.5


def test_trend_of_seasonal_model_is_evaluated_in_gap():
    data = make_trend(240, period=12, random_state=0)
    observed_rows = np.r_[:100, 150:240]
    model = TrendFilterMean(20, seasonal=12).fit(data.X[observed_rows], data.y[observed_rows])
    reindexed_model = TrendFilterMean(20, seasonal=12).fit(
        pd.Series(data.y[observed_rows], observed_rows).reindex(range(240))
    )
    x, trend = TrendDisplay.from_estimator(model).line_.get_data()
    assert x.size > observed_rows.size
    assert_allclose(trend, np.interp(x, data.X[:, 0], reindexed_model.trend_), atol=1e-8)


def test_change_points_are_drawn_with_confidence_intervals():
    model = TrendFilterMean(order=1).fit(make_trend(200, kind="steps", random_state=0).y)
    display, changes = TrendDisplay.from_estimator(model, show_changes=True), model.changes()
    assert len(changes) == 4
    assert_allclose([segment[0, 0] for segment in display.changes_.get_segments()], changes["time"])
    assert_allclose([span.get_x() for span in display.ax_.patches[1:]], changes["earliest"])


def test_interpolating_fit_warns_and_omits_band():
    with pytest.warns(UserWarning, match="No band"):
        display = TrendDisplay.from_estimator(TrendFilterMean(0).fit(TREND_DATA.y))
    assert display.band_ is None
    assert_allclose(display.line_.get_ydata(), TREND_DATA.y)


def test_autoscaling_ignores_unbounded_band():
    y = np.where(abs(np.arange(200) - 100) < 20, np.nan, TREND_DATA.y)
    display = TrendDisplay.from_estimator(TrendFilterLogVariance(0).fit(y))
    assert np.isfinite(display.band_.get_xy()).all()
    assert display.ax_.get_ylim()[1] < 10 * np.nanmax(abs(y))


@pytest.mark.parametrize("y", [[3.0], [3.0, 3.0, 3.0, 3.0]])
def test_trend_display_accepts_constant_or_single_value_series(y):
    display = TrendDisplay.from_estimator(TrendFilterMean(1).fit(y), level=None)
    assert_allclose(display.line_.get_ydata(), y)


def test_downsampling_keeps_extrema_and_updates_on_zoom():
    n_samples = 400_000
    x, y = np.arange(n_samples), np.random.default_rng(0).normal(size=n_samples)
    spike_indices = np.arange(777, n_samples, 20_000)
    y[spike_indices] = np.linspace(8, 12, spike_indices.size) * (-1) ** np.arange(
        spike_indices.size
    )
    display = TrendDisplay(x, y, y, band=[y - 1, y + 1]).plot()
    for artist in (display.line_, display.data_):
        rows = artist.get_xdata().astype(int)
        assert rows.size < n_samples / 5
        assert {0, n_samples - 1, *spike_indices} <= set(rows)
        assert_array_equal(artist.get_ydata(), y[rows])
    vertex_y = display.band_.get_xy()[:, 1]
    assert (vertex_y.min(), vertex_y.max()) == (y.min() - 1, y.max() + 1)
    assert vertex_y.size < n_samples / 20

    display.ax_.set_xlim(1000, 1200)
    display.figure_.canvas.draw()
    for artist in (display.line_, display.data_):
        assert set(range(1000, 1201)) <= set(artist.get_xdata())


def test_spectrum_display_matches_estimator():
    model = SpectralTrendFilter(20, fs=50).fit(AR_SERIES)
    display = SpectrumDisplay.from_estimator(model, n_peaks=1)
    assert display.ax_.get_yscale() == "log"
    assert_allclose(display.lines_[0].get_xydata(), np.c_[model.frequencies_, model.spectrum_])
    assert_allclose(display.periodograms_[0].get_ydata(), model.periodogram_)
    assert_allclose(display.bands_[0].get_xy()[:199, 1], model.confidence_band()[0])
    peak = model.peaks().loc[0, ["frequency", "power"]]
    assert_allclose(display.peaks_[0].get_xydata(), [peak])
    assert_allclose(display.peak_labels_[0].xy, peak)


def test_spectrum_display_labels_and_selects_channels():
    model = SpectralTrendFilter(20).fit(
        pd.DataFrame({"a": AR_SERIES, MARKUP_LABEL: np.diff(AR_SERIES, prepend=0)})
    )
    display = SpectrumDisplay.from_estimator(model, n_peaks=1)
    assert_allclose([line.get_ydata() for line in display.lines_], model.spectrum_.T)
    assert display.lines_[0].get_color() != display.lines_[1].get_color()
    assert f"{MARKUP_LABEL}</text>" in render_svg(display)
    display.plot(channels=[MARKUP_LABEL], n_peaks=1)
    assert_allclose(
        [markers.get_ydata() for markers in display.peaks_], [[model.spectrum_[:, 1].max()]]
    )
    with pytest.raises(ValueError, match="channels must be a non-empty subset of"):
        display.plot(channels=["b"])


@pytest.mark.parametrize("xscale", ["linear", "log"])
def test_spectrum_display_accepts_zero_frequency_and_no_peaks(xscale):
    frequencies = np.linspace(0.5, 0, 101)
    ordinates = np.random.default_rng(0).exponential(size=101) * (frequencies > 0)
    model = SpectralTrendFilter(np.inf, precomputed=True).fit(frequencies, ordinates)
    display = SpectrumDisplay.from_estimator(model, xscale=xscale)
    assert_allclose(display.lines_[0].get_ydata(), model.spectrum_[::-1])
    assert_allclose(display.periodograms_[0].get_ydata(), ordinates[::-1][1:])
    assert display.peak_labels_ == []


def test_path_display_marks_selected_lam():
    model = TrendFilterMean().fit(TREND_DATA.y)
    display = PathDisplay.from_estimator(model)
    results = model.cv_results_
    expected = np.c_[results["lam"], results["mean_test_loss"]]
    assert_allclose(display.line_.get_xydata(), expected[::-1])
    assert_allclose(display.standard_errors, results["std_test_loss"] / 2)
    assert display.chosen_.get_xdata()[0] == model.lam_


def test_path_display_has_ticks_for_zero_and_infinite_lam():
    display = PathDisplay.from_estimator(
        TrendFilterMean(lams=[0, 1, 100, np.inf]).fit(TREND_DATA.y)
    )
    ticks = {label.get_text(): label.get_position()[0] for label in display.ax_.get_xticklabels()}
    assert_allclose(display.line_.get_xdata(), [ticks["0"], 1, 100, ticks["∞"]])
    assert ticks["0"] < 1 < 100 < ticks["∞"]


def test_path_display_limits_exclude_extreme_losses():
    display = PathDisplay([1, 10, 100, 1000], [1e9, -2.9, -3, -2.5]).plot()
    y_min, y_max = display.ax_.get_ylim()
    assert -4 < y_min < -3 < -2.5 < y_max < 0


def test_path_display_fixes_other_search_parameters_at_best_values():
    grid = {"lam": [1, 10, 100], "order": [1, 2]}
    search = GridSearchCV(TrendFilterMean(), grid, cv=InterleavedKFold()).fit(
        TREND_DATA.X, TREND_DATA.y
    )
    has_best_order = search.cv_results_["param_order"] == search.best_params_["order"]
    line = PathDisplay.from_estimator(search).line_
    assert_allclose(line.get_ydata(), -search.cv_results_["mean_test_score"][has_best_order])
    assert_allclose(TrendDisplay.from_estimator(search).trend, search.best_estimator_.trend_)


@pytest.mark.parametrize(
    ("lam", "y", "message"), [(5, TREND_DATA.y, "no cv_results_"), ("auto", [1, 2], "too short")]
)
def test_path_display_without_validation_losses_raises(lam, y, message):
    with pytest.raises(ValueError, match=message):
        PathDisplay.from_estimator(TrendFilterMean(lam).fit(y))


def test_bias_variance_display_matches_analyzer_results_and_eigenvalues():
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    analyzer = NestedVarianceAnalyzer(ordering="forward").fit(
        X.rename(columns={"bmi": MARKUP_LABEL}), y
    )
    display = BiasVarianceDisplay.from_estimator(analyzer)
    for column in ("bias", "variance", "variance_refit"):
        assert_allclose(display.lines_[column].get_ydata(), analyzer.results_[column])
    assert display.lines_["variance"].axes is display.variance_ax_
    assert display.chosen_.get_xdata()[0] == analyzer.best_index_
    assert f"{MARKUP_LABEL}</text>" in render_svg(display)
    with pytest.raises(ValueError, match="requires a display with eigenvalues"):
        display.plot(kind="eigenvalues")

    lines = BiasVarianceDisplay.from_estimator(analyzer, kind="eigenvalues").lines_
    assert_allclose(1 / lines["smallest"].get_ydata(), analyzer.results_["variance"])
    model_indices, eigenvalues = lines["eigenvalues"].get_data()
    assert_allclose(eigenvalues[model_indices == 4], analyzer.models_[4].eigenvalues)


@pytest.mark.parametrize(
    ("params", "expected_x", "scale"),
    [
        ([1, 2, 5], [1, 2, 5], "linear"),
        ([0.01, 1, 100], [0.01, 1, 100], "log"),
        ([0, 1, np.inf], [0, 1, 2], "linear"),
        ([3, MARKUP_LABEL, None], [0, 1, 2], "linear"),
    ],
)
def test_from_curve_selects_axis_scale_for_parameter_values(params, expected_x, scale):
    curve = make_curve(params)
    display = BiasVarianceDisplay.from_curve(curve, param_name=MARKUP_LABEL)
    for column in curve.columns[1:]:
        assert_allclose(display.lines_[column].get_xydata(), np.c_[expected_x, curve[column]])
    assert display.ax_.get_xscale() == scale
    assert display.chosen_.get_xdata()[0] == expected_x[1]
    assert f"{MARKUP_LABEL}</text>" in render_svg(display)


def test_from_curve_with_missing_column_raises():
    with pytest.raises(ValueError, match="curve must be a DataFrame with the columns"):
        BiasVarianceDisplay.from_curve(make_curve([1, 2]).drop(columns="variance"))
