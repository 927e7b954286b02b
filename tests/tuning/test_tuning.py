"""Regularization paths and the selection of λ."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import butter, lfilter
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit, TimeSeriesSplit

from skvar import InterleavedKFold, SpectralTrendFilter, TrendFilterLogVariance, TrendFilterMean
from skvar.datasets import make_ar_process, make_trend, make_volatility

parametrize_penalty = pytest.mark.parametrize("penalty", ["lasso", "ridge"])
TRAINING_SERIES = {
    TrendFilterMean: make_trend(400, random_state=0).y,
    TrendFilterLogVariance: make_volatility(400, random_state=0).y,
    SpectralTrendFilter: make_ar_process(800, random_state=0).y,
}
CURVE_ATTRIBUTES = {
    TrendFilterMean: "trend_",
    TrendFilterLogVariance: "variance_",
    SpectralTrendFilter: "spectrum_",
}


@parametrize_penalty
@pytest.mark.parametrize("filter_class", TRAINING_SERIES)
@pytest.mark.parametrize("order", [1, 2])
def test_warm_started_path_matches_independent_fits(filter_class, penalty, order):
    y, model = TRAINING_SERIES[filter_class], filter_class(penalty=penalty, order=order)
    path = model.path(y)
    assert not hasattr(model, "n_features_in_")
    assert path.edf[0] == pytest.approx(order, abs=0.3)
    assert path.edf[-1] > 80
    for lam, curve, edf in zip(*path, strict=True):
        reference = filter_class(lam, penalty=penalty, order=order).fit(y)
        expected = getattr(reference, CURVE_ATTRIBUTES[filter_class])
        assert_allclose(curve, expected, rtol=1e-7, atol=1e-10 * np.abs(curve).max())
        assert edf == pytest.approx(reference.edf_)


@pytest.mark.parametrize("filter_class", TRAINING_SERIES)
@pytest.mark.parametrize("order", [1, 2, 3])
def test_lasso_path_starts_at_lam_max(filter_class, order):
    y = TRAINING_SERIES[filter_class][:60]
    lam_max = filter_class(order=order).path(y).lams[0]
    assert len(filter_class(lam_max * 1.001, order=order).fit(y).knots_) == 0
    assert len(filter_class(lam_max * 0.99, order=order).fit(y).knots_) > 0


def test_path_preserves_order_of_lams():
    y, lams = TRAINING_SERIES[TrendFilterLogVariance], [3, np.inf, 0, 50, 3]
    path = TrendFilterLogVariance().path(y, lams=lams)
    expected = [TrendFilterLogVariance(lam).fit(y).variance_ for lam in lams]
    assert_array_equal(path.lams, lams)
    assert_allclose(path.fits, expected, rtol=1e-7)


@parametrize_penalty
@pytest.mark.parametrize("filter_class", [TrendFilterMean, TrendFilterLogVariance])
@pytest.mark.parametrize(
    "cv", [InterleavedKFold(4, 3, 2), KFold(3), TimeSeriesSplit(3), ShuffleSplit(3, random_state=0)]
)
def test_cross_validation_matches_grid_search(filter_class, penalty, cv):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.sort(rng.uniform(0, 200, 400)), rng.normal(size=400)])
    y, weights = TRAINING_SERIES[filter_class], rng.integers(1, 4, 400)
    model = filter_class(penalty=penalty, time_step=0.5, cv=cv).fit(X, y, weights)
    scoring = "neg_mean_squared_error" if filter_class is TrendFilterMean else None
    search = GridSearchCV(model, {"lam": model.cv_results_["lam"]}, cv=cv, scoring=scoring)
    search.fit(X, y, sample_weight=weights)
    is_bounded = model.cv_results_["mean_test_loss"] < 1e6
    for loss_key, score_key, sign in [
        ("mean_test_loss", "mean_test_score", -1),
        ("std_test_loss", "std_test_score", 1),
    ]:
        expected = search.cv_results_[score_key][is_bounded]
        assert_allclose(sign * model.cv_results_[loss_key][is_bounded], expected, rtol=1e-5)
    assert_allclose(model.predict(X), search.predict(X), rtol=1e-6)


@parametrize_penalty
def test_spectrum_cross_validation_matches_grid_search(penalty):
    cv = InterleavedKFold()
    model = SpectralTrendFilter(penalty=penalty, cv=cv).fit(TRAINING_SERIES[SpectralTrendFilter])
    precomputed_model = SpectralTrendFilter(penalty=penalty, precomputed=True)
    search = GridSearchCV(precomputed_model, {"lam": model.cv_results_["lam"]}, cv=cv)
    search.fit(model.frequencies_, model.periodogram_)
    expected = search.cv_results_["mean_test_score"]
    assert_allclose(-model.cv_results_["mean_test_loss"], expected, rtol=1e-6)
    assert model.lam_ == search.best_params_["lam"]


@parametrize_penalty
@pytest.mark.parametrize("autocorrelation", [0, 0.4, 0.7])
def test_auto_lam_error_is_close_to_oracle(penalty, autocorrelation):
    mse_ratios = []
    for seed in range(10):
        data = make_trend(1000, kind="smooth", autocorrelation=autocorrelation, random_state=seed)
        model = TrendFilterMean(penalty=penalty).fit(data.y)
        oracle_mse = np.mean((model.path(data.y).fits - data.trend) ** 2, axis=1).min()
        mse_ratios.append(np.mean((model.trend_ - data.trend) ** 2) / oracle_mse)
    assert np.median(mse_ratios) < (1.6 if autocorrelation else 1.3)
    assert max(mse_ratios) < 10


@parametrize_penalty
@pytest.mark.parametrize("noise_std", [0, 0.02, 0.1, 0.3])
def test_auto_lam_retains_high_frequency_cycle(penalty, noise_std):
    times = np.arange(3000)
    truth = np.sin(2 * np.pi * times / 20) + 5 * np.sin(times / 400)
    y = truth + noise_std * np.random.default_rng(0).normal(size=3000)
    model = TrendFilterMean(penalty=penalty).fit(y)
    path = model.path(y, lams=np.geomspace(1e-4, 1e4, 40))
    oracle_mse = np.mean((path.fits - truth) ** 2, axis=1).min()
    assert np.mean((model.trend_ + model.seasonal_ - truth) ** 2) < 2 * oracle_mse + 1e-8


def test_cross_validation_extends_grid_beyond_lower_bound():
    y = np.sin(np.arange(200) / 3)
    model = TrendFilterMean(penalty="ridge", cv=InterleavedKFold())
    assert model.fit(y).lam_ < model.path(y).lams.min() / 100


@parametrize_penalty
def test_one_standard_error_rule_selects_largest_eligible_lam(penalty):
    y = TRAINING_SERIES[TrendFilterMean]
    model = TrendFilterMean(penalty=penalty, one_standard_error=True).fit(y)
    results = pd.DataFrame(model.cv_results_)
    best = results.loc[results.mean_test_loss.idxmin()]
    threshold = best.mean_test_loss + best.std_test_loss / np.sqrt(5 - 1)
    assert model.lam_ == results.lam[results.mean_test_loss <= threshold].max() > best.lam


def test_explicit_lams_are_used_and_refit_clears_cv_results():
    y = TRAINING_SERIES[TrendFilterMean]
    model = TrendFilterMean(lams=[0, 1e9, 30]).fit(y)
    assert_array_equal(model.cv_results_["lam"], [1e9, 30, 0])
    assert model.lam_ == 30
    assert not hasattr(model.set_params(lam=1).fit(y), "cv_results_")


@pytest.mark.parametrize("cv", [None, InterleavedKFold()])
def test_n_jobs_and_verbose_do_not_change_losses(cv, capsys):
    y = TRAINING_SERIES[TrendFilterLogVariance]
    expected = TrendFilterLogVariance(cv=cv).fit(y).cv_results_["mean_test_loss"]
    assert capsys.readouterr().err == ""
    model = TrendFilterLogVariance(cv=cv, n_jobs=2, verbose=1).fit(y)
    assert "100%" in capsys.readouterr().err
    assert_array_equal(model.cv_results_["mean_test_loss"], expected)


@parametrize_penalty
def test_auto_lam_is_invariant_to_covariate_effect(penalty):
    data, is_weekend = make_trend(autocorrelation=0.7, random_state=0), np.arange(500) % 7 > 4
    X, model = np.column_stack([data.X, is_weekend]), TrendFilterMean(penalty=penalty)
    baseline_lam = model.fit(X, data.y).lam_
    assert baseline_lam == pytest.approx(model.fit(X, data.y + 10 * is_weekend).lam_)
    assert model.edf_ < 30


@pytest.mark.parametrize(
    "filter_noise",
    [
        pytest.param(lambda noise: lfilter([1, 0.8], [1], noise), id="MA(1)"),
        pytest.param(lambda noise: lfilter([1], [1, -0.9, 0.3], noise), id="AR(2)"),
        pytest.param(lambda noise: lfilter(*butter(4, 0.5), noise), id="low-pass"),
        pytest.param(lambda noise: noise[::2].repeat(2), id="zero-order hold"),
        pytest.param(lambda noise: lfilter([0.5], [1, -0.6], np.sinh(1.2 * noise)), id="sinh"),
    ],
)
def test_auto_lam_does_not_overfit_colored_noise(filter_noise):
    for seed in range(10):
        noise = filter_noise(np.random.default_rng(seed).normal(size=500))
        assert TrendFilterMean().fit(3 * np.sin(np.arange(500) / 40) + noise).edf_ < 60


def test_cv_accepts_splitter_with_time_column():
    y = TRAINING_SERIES[TrendFilterMean]
    X = pd.DataFrame({"covariate": np.cos(np.arange(400)), "time": np.arange(400)})
    model = TrendFilterMean(time_column="time", cv=InterleavedKFold(time_column="time")).fit(X, y)
    reference = TrendFilterMean(cv=InterleavedKFold()).fit(X[["time", "covariate"]], y)
    assert model.lam_ == reference.lam_


def test_cv_rejects_splits_without_test_observations():
    model = TrendFilterMean(cv=[([0, 1, 2, 3], [4])])
    with pytest.raises(ValueError, match="cv has no split with both"):
        model.fit([1, 3, 2, 5, np.nan])
    with pytest.raises(ValueError, match=r"Split 0 of cv .* for 1 of 2 series"):
        model.filter_rows([[1, 3, 2, 5, np.nan], [1, 3, 2, 5, 4]])


def test_auto_lam_selects_smoothest_fit_for_constant_series():
    assert TrendFilterMean(penalty="ridge").fit(np.full(50, 0.1)).edf_ < 2.1


@pytest.mark.parametrize("scale", [1, 1e9])
def test_auto_lam_handles_mostly_zero_differences(scale):
    sparse_counts = scale * np.random.default_rng(0).poisson(0.2, 600)
    assert TrendFilterMean().fit(sparse_counts).trend_ == pytest.approx(0.2 * scale, rel=0.5)
    step_function = scale * np.repeat([0.0, 2, 1], 100)
    assert TrendFilterMean(order=1).fit(step_function).knots_.tolist() == [100, 200]
