"""Tests of the regression families on varied input containers, degenerate data and bad input."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_val_score

from skvar import NestedVarianceAnalyzer
from tests.nested.simulate import REGRESSION_FAMILIES, simulate_regression

parametrize_families = pytest.mark.parametrize("family", REGRESSION_FAMILIES)


def assert_results_close(chain, reference):
    """Compare the ``results_`` of two fitted analyzers, ignoring the term names."""
    results = (analyzer.results_.drop(columns="term") for analyzer in (chain, reference))
    pd.testing.assert_frame_equal(*results, rtol=1e-7)


def make_mixed_columns(family="gaussian"):
    """Return a dict with a float, a string and a boolean column, and a response."""
    X, y = simulate_regression(family)
    grade = np.array(["high", "low", "mid"])[np.digitize(X[:, 1], [-0.5, 0.5])]
    return {"size": X[:, 0], "grade": grade.tolist(), "new": X[:, 2] > 0}, y


@parametrize_families
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_aliased_columns_are_reported_and_skipped(family, dtype):
    X, y = simulate_regression(family)
    a, b, c, _ = X.astype(dtype).T
    frame = pd.DataFrame({"a": a, "copy": a, "const": 0.1, "b": b, "sum": a / 3 + b, "c": c})
    chain = NestedVarianceAnalyzer(family).fit(frame, y)
    results = chain.results_
    assert results["df"].tolist() == [0, 1, 0, 0, 1, 0, 1]
    assert results["status"][[2, 3, 5]].tolist() == [
        f"aliased: {name}" for name in ("copy", "const", "sum")
    ]
    assert chain.models_[-1].aliased == ["copy", "const", "sum"]
    assert chain.get_feature_names_out().tolist() == ["a", "b"]
    reference = NestedVarianceAnalyzer(family).fit(frame[["a", "b", "c"]], y)
    assert_allclose(results["bic"][[0, 1, 4, 6]], reference.results_["bic"])
    assert_allclose(chain.predict(frame), reference.predict(frame[["a", "b", "c"]]))
    forward = NestedVarianceAnalyzer(family, ordering="forward").fit(frame, y)
    assert forward.results_["df"].tolist() == [0, 1, 1, 1, 0, 0, 0]


def test_rank_detection_distinguishes_rounding_error_from_small_signal():
    X, y = simulate_regression("gaussian")
    shifted = 1e9 + X[:, 0]
    columns = [shifted + X[:, 1], shifted, X[:, 1], X[:, 2], X[:, 2] + 1e-9 * X[:, 3]]
    chain = NestedVarianceAnalyzer().fit(np.column_stack(columns), y)
    assert chain.results_["df"].tolist() == [0, 1, 1, 0, 1, 1]


@parametrize_families
def test_last_dummy_of_full_one_hot_encoding_is_aliased(family):
    columns, y = make_mixed_columns(family)
    dummies = pd.get_dummies(columns["grade"])
    chain = NestedVarianceAnalyzer(family, terms={"grade": dummies.columns}).fit(dummies, y)
    assert chain.results_.loc[1, ["df", "status"]].tolist() == [2, "aliased: mid"]


@pytest.mark.parametrize(
    "make_frame",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
        lambda columns: pd.DataFrame(columns).astype(object),
        lambda columns: pd.DataFrame(columns).astype(
            {"grade": pd.CategoricalDtype(["unused", "high", "low", "mid"])}
        ),
        pl.DataFrame,
        lambda columns: pl.DataFrame(columns).cast({"grade": pl.Categorical}),
        lambda columns: pl.DataFrame(columns).cast({"grade": pl.Enum(["high", "low", "mid", "x"])}),
    ],
)
def test_categorical_column_is_one_dummy_coded_term(make_frame):
    columns, y = make_mixed_columns()
    encoded = pd.get_dummies(pd.DataFrame(columns), drop_first=True).astype(float).to_numpy()
    reference = NestedVarianceAnalyzer(terms={"size": 0, "grade": [2, 3], "new": 1}).fit(encoded, y)
    frame = make_frame(columns)
    chain = NestedVarianceAnalyzer().fit(frame, y)
    pd.testing.assert_frame_equal(chain.results_, reference.results_)
    assert chain.models_[2].names == ["intercept", "size", "grade[low]", "grade[mid]"]
    assert_allclose(chain.predict(frame[:1]), reference.predict(encoded[:1]))
    assert list(chain.transform(frame).columns) == ["size", "grade"]


def test_first_factor_keeps_all_levels_without_intercept():
    columns, y = make_mixed_columns()
    frame = pd.DataFrame(columns)
    chain = NestedVarianceAnalyzer(terms={"grade": "grade"}, fit_intercept=False).fit(frame, y)
    assert_allclose(chain.models_[1].coef, pd.Series(y).groupby(frame["grade"]).mean())


@pytest.mark.parametrize("terms", [None, "size * grade"])
def test_unseen_level_warns_and_maps_to_most_frequent_level(terms):
    columns, y = make_mixed_columns()
    frame = pd.DataFrame(columns)
    chain = NestedVarianceAnalyzer(terms=terms).fit(frame, y)
    with pytest.warns(UserWarning, match="'grade' has the level 'top'"):
        predictions = chain.predict(frame.assign(grade="top"))
    assert_allclose(predictions, chain.predict(frame.assign(grade=frame["grade"].mode()[0])))
    frame.loc[0, "grade"] = "top"
    with pytest.warns(UserWarning, match="not seen in fit"):
        assert cross_val_score(chain, frame, y, error_score="raise").min() > 0


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("values", [[1.5, 2.5], [1, 2], ["a", "b"], [True, False]])
def test_missing_value_raises_only_if_term_uses_its_column(library, values):
    X, y = simulate_regression("gaussian", 21)
    frame = library.DataFrame({"early": X[:, 0], "late": [*values * 10, None]})
    with pytest.raises(ValueError, match="NaN in column 'late'"):
        NestedVarianceAnalyzer().fit(frame, y)
    chain = NestedVarianceAnalyzer(terms={"early": "early"}).fit(frame, y)
    assert_allclose(chain.predict(frame), np.polyval(np.polyfit(X[:, 0], y, 1), X[:, 0]))
    assert_allclose(np.asarray(chain.transform(frame)), X[:, :1])


@pytest.mark.parametrize("family", ["binomial", "poisson", "cox"])
@pytest.mark.parametrize("magnitude", [1e4, 1e6, 1e9])
def test_correctly_predicted_outlier_is_not_flagged_as_separation(family, magnitude):
    X, y = simulate_regression(family)
    # The outlier's event probability is zero, so it contributes nothing to the likelihood.
    X_outlier, y_outlier = [[-magnitude, 0, 0, 0]], [[99, 0]] if family == "cox" else [0]
    chain = NestedVarianceAnalyzer(family).fit(np.r_[X_outlier, X], np.r_[y_outlier, y])
    reference = NestedVarianceAnalyzer(family).fit(X, y)
    assert (chain.results_["status"] == "ok").all()
    for model, expected in zip(chain.models_[1:], reference.models_[1:], strict=True):
        assert_allclose(model.coef, expected.coef, rtol=1e-7)
        assert_allclose(model.covariance, expected.covariance, rtol=1e-6, atol=1e-10)


def test_perfect_fit_is_selected_but_is_not_reference_model():
    X, _ = simulate_regression("gaussian")
    y = 1 + X[:, :3].sum(axis=1)
    chain = NestedVarianceAnalyzer().fit(X, y)
    assert chain.results_["status"].tolist() == ["ok"] * 3 + ["perfect fit"] * 2
    assert chain.best_index_ == 3
    assert_array_equal(chain.results_["p_value"][3:], [0, np.nan])
    assert_allclose(chain.predict(X), y)
    pd.testing.assert_frame_equal(
        chain.results_[:3], NestedVarianceAnalyzer().fit(X[:, :2], y).results_
    )


def test_constant_response_selects_null_model():
    X, _ = simulate_regression("gaussian")
    chain = NestedVarianceAnalyzer().fit(X, np.full(len(X), 0.1))
    assert "model 0, with no terms" in chain.summary()
    assert_allclose(chain.predict(X), 0.1)
    with pytest.warns(UserWarning, match=r"no terms, so \['x0'\] was rejected"):
        assert chain.transform(X).shape == (len(X), 1)


@pytest.mark.filterwarnings("ignore:Separation|Monotone:UserWarning")
@parametrize_families
@pytest.mark.parametrize("ordering", ["given", "forward"])
def test_more_columns_than_rows_truncates_chain(family, ordering):
    X, y = simulate_regression(family, 12, 20)
    chain = NestedVarianceAnalyzer(family, ordering=ordering)
    with pytest.warns(UserWarning, match="no residual degrees of freedom"):
        chain.fit(X, y[:, 0] if family == "cox" else y)
    assert chain.results_["df"].sum() == 10
    assert len(chain.omitted_terms_) == 10
    assert "chain stops" in chain.results_["status"].iloc[-1]
    assert "chain stops" in chain.summary()


def test_cox_converges_where_undamped_newton_diverges():
    rng = np.random.default_rng(3)
    x = rng.lognormal(0, 2, (200, 1))
    time = rng.exponential(1 / (1 + x[:, 0]))
    reference = sm.PHReg(time, x)
    newton_step = np.linalg.solve(-reference.hessian(np.zeros(1)), reference.score(np.zeros(1)))
    assert reference.loglike(newton_step) < reference.loglike(np.zeros(1))
    chain = NestedVarianceAnalyzer("cox").fit(x, time)
    assert chain.results_["status"][1] == "ok"
    assert_allclose(reference.score(chain.models_[1].coef), 0, atol=1e-7)


def test_cox_accepts_survival_times_in_every_container():
    X, y = simulate_regression("cox")
    time, event = y[:, 0], y[:, 1] > 0
    structured = np.array(list(zip(event, time, strict=True)), [("event", "?"), ("time", "f8")])
    reference = NestedVarianceAnalyzer("cox").fit(X, y)
    for response in (
        structured,
        y.tolist(),
        pd.DataFrame({"time": time, "event": event}).convert_dtypes(),
        pd.DataFrame({"time": pd.to_timedelta(time, "D"), "event": event}),
        pl.DataFrame({"time": time, "event": event}),
    ):
        assert_results_close(NestedVarianceAnalyzer("cox").fit(X, response), reference)
    uncensored = NestedVarianceAnalyzer("cox").fit(X, np.column_stack([time, np.ones(len(X))]))
    assert_results_close(NestedVarianceAnalyzer("cox").fit(X, time), uncensored)


@pytest.mark.parametrize(
    "encode_labels",
    [
        lambda y: y > 0,
        lambda y: np.array(["no", "yes"])[y],
        lambda y: pd.Series(np.array(["no", "yes"])[y], dtype="category"),
        lambda y: pd.Series(y > 0, dtype="boolean"),
        lambda y: pl.Series(np.array(["no", "yes"])[y]),
        lambda y: (2.0 * y - 1).tolist(),
    ],
)
def test_binomial_accepts_every_label_type(encode_labels):
    X, y = simulate_regression("binomial")
    reference = NestedVarianceAnalyzer("binomial").fit(X, y)
    chain = NestedVarianceAnalyzer("binomial").fit(X, encode_labels(y))
    assert_results_close(chain, reference)
    assert_array_equal(chain.predict(X), np.asarray(encode_labels(reference.predict(X))))
    assert chain.score(X, encode_labels(y)) == np.mean(reference.predict(X) == y)


def test_grouped_binomial_matches_expanded_bernoulli_trials():
    X = np.arange(5.0)[:, None]
    trials, successes = np.array([9, 7, 8, 5, 6]), np.array([0, 2, 5, 4, 6])
    X_expanded = X.repeat(trials, 0)
    y_expanded = np.concatenate([np.arange(n) < k for n, k in zip(trials, successes, strict=True)])
    grouped = NestedVarianceAnalyzer("binomial", cv=5).fit(X, successes / trials, trials)
    expanded = NestedVarianceAnalyzer("binomial").fit(X_expanded, y_expanded)
    columns = ["variance", "variance_refit", "prediction_variance", "statistic"]
    pd.testing.assert_frame_equal(grouped.results_[columns], expanded.results_[columns])
    assert_allclose(
        grouped.score(X, successes / trials, trials), expanded.score(X_expanded, y_expanded)
    )
    counts = np.column_stack([successes, trials - successes])
    reference = sm.GLM(counts, sm.add_constant(X), sm.families.Binomial()).fit()
    assert_allclose(
        grouped.results_.loc[1, ["bias", "loglik"]].tolist(), [reference.deviance, reference.llf]
    )


@parametrize_families
def test_fit_bounds_peak_memory_and_accepts_read_only_input(family):
    X, y = simulate_regression(family, 20_000, 60)
    X.flags.writeable = y.flags.writeable = False
    analyzer = NestedVarianceAnalyzer(family, terms={"a": range(30), "b": range(30, 60)})
    analyzer.fit(X[:500], y[:500])  # This warm-up excludes kernel loading from the measurement.
    tracemalloc.start()
    analyzer.fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 * X.nbytes


X, Y = simulate_regression("gaussian", 20, 2)


@pytest.mark.parametrize(
    ("params", "fit_args", "message"),
    [
        ({"family": "beta"}, (X, Y), "family must be one of"),
        ({"family": "gamma"}, (X, Y), "needs positive y.* at position 9"),
        ({"dispersion": 2.0}, (X, Y), "does not accept a fixed dispersion"),
        ({"family": "poisson", "dispersion": 0}, (X, Y), "'auto' or a number above 0"),
        ({"keep": ["x7"]}, (X, Y), "keep contains 'x7'"),
        ({"terms": "y ~ x0"}, (X, Y), "right side of a formula alone"),
        ({"terms": "x0 + (x1"}, (X, Y), "cannot be read"),
        ({"terms": "x0 + age"}, (X, Y), "`age` is not present"),
        ({"terms": "log(x0)"}, (X, Y), r"NaN in term 'log\(x0\)', at position"),
        ({}, (X, Y, None, None, None, Y > 0), "takes no strata"),
        ({}, (pd.DataFrame({"a": [1, None, 2]}, list("pqr")), Y[:3]), "column 'a', in row q"),
        ({"family": "cox"}, (X, np.column_stack([Y, Y > 0])), "cannot be negative.* at position 9"),
        ({"family": "cox"}, (X, np.column_stack([Y, Y, Y > 0])), "before its stop"),
        ({"link": "probit"}, (X, Y), "link must be one of"),
        ({"orders": 2}, (X, Y), "takes terms"),
        ({"terms": 2}, (X, Y), "must be a list"),
        ({"terms": {"a": "age"}}, (X, Y), "column 'age'"),
        ({"terms": {"a": []}}, (X, Y), "no columns"),
        ({}, (X, Y[1:]), "inconsistent numbers"),
        ({}, (X, [None, *Y[1:]]), "y contains NaN"),
        ({}, (X, Y, -np.ones(20)), "negative"),
        ({}, (X, Y, np.full(20, 0.05)), "do not normalize"),
        ({}, (X, Y, None, Y[1:]), "offset must have shape"),
        ({}, (np.ma.masked_equal(X, X[3, 1]), Y), "NaN in column 'x1'"),
        ({}, (X * [1, np.inf], Y), "infinity in column 'x1'"),
        ({}, (pd.DataFrame({"day": pd.date_range("2020", periods=20)}), Y), "'day' holds dates"),
        ({}, (pd.DataFrame({"id": np.arange(2000).astype(str)}), np.ones(2000)), "identifier"),
        ({}, (pd.DataFrame({"price": np.linspace(0, 1, 50).astype(str)}), np.ones(50)), "as text"),
        ({}, (pd.DataFrame(index=range(20)), Y), "X is empty"),
        ({"terms": {"a": slice(2)}}, (X, Y), "no such name or position"),
        ({"family": "poisson"}, (X, Y), "negative values"),
        ({"family": "poisson"}, (X, 0 * Y), "all zeros"),
        ({"family": "binomial"}, (X, np.ones((20, 2))), "successes / trials"),
        ({"family": "binomial"}, (X, np.arange(20) / 20), "numbers of trials"),
        ({"family": "binomial"}, (X, np.arange(20) % 3), "Only binary"),
        ({"family": "cox"}, (X, np.column_stack([Y, np.zeros(20)])), "at least one event"),
        ({"family": "cox"}, (X, np.column_stack([Y > 0, Y])), "in that order"),
    ],
)
def test_invalid_regression_input_raises_descriptive_error(params, fit_args, message):
    with pytest.raises(ValueError, match=message):
        NestedVarianceAnalyzer(**params).fit(*fit_args)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("container", [np.matrix, pl.LazyFrame])
def test_accepts_matrix_lazy_frame_and_single_column_frames(container):
    weights, offset = np.arange(20) % 3, X[:, 0] ** 2
    reference = NestedVarianceAnalyzer(keep=[1]).fit(X, Y, weights, offset)
    single_column_frames = map(pd.DataFrame, (Y, weights, offset))
    chain = NestedVarianceAnalyzer(keep=[1]).fit(container(X), *single_column_frames)
    assert_results_close(chain, reference)
    assert_allclose(chain.predict(container(X), offset), reference.predict(X, offset))
    assert_allclose(chain.transform(container(X)), reference.transform(X))


@parametrize_families
def test_sparse_input_matches_dense_input(family):
    X, y = simulate_regression(family)
    chain = NestedVarianceAnalyzer(family).fit(sparse.csr_array(X), y)
    reference = NestedVarianceAnalyzer(family).fit(X, y)
    assert_results_close(chain, reference)
    assert_allclose(chain.predict(sparse.csr_array(X)), reference.predict(X))


@parametrize_families
def test_integer_cv_with_groups_matches_group_k_fold(family):
    X, y = simulate_regression(family)
    chains = (NestedVarianceAnalyzer(family, cv=cv) for cv in (3, GroupKFold(3)))
    assert_results_close(*(chain.fit(X, y, groups=np.arange(150) % 10) for chain in chains))


@pytest.mark.parametrize("seed", range(5))
def test_cross_validation_selects_first_perfect_fit(seed):
    X, _ = simulate_regression("gaussian", 150, 6, seed)
    assert NestedVarianceAnalyzer(criterion="cv").fit(X, X[:, 0] + 2 * X[:, 1]).best_index_ == 2


@pytest.mark.parametrize("library", [pd, pl])
def test_cox_accepts_boolean_event_column_before_time(library):
    X, y = simulate_regression("cox")
    frame = library.DataFrame({"event": y[:, 1] > 0, "time": y[:, 0]})
    reference = NestedVarianceAnalyzer("cox").fit(X, y)
    assert_results_close(NestedVarianceAnalyzer("cox").fit(X, frame), reference)


@pytest.mark.parametrize("dtype", [bool, int])
def test_cox_warns_for_event_indicator_without_times(dtype):
    X, y = simulate_regression("cox")
    with pytest.warns(UserWarning, match="pass two columns"):
        NestedVarianceAnalyzer("cox").fit(X, y[:, 1].astype(dtype))


def test_categorical_dtype_allows_high_cardinality():
    _, y = simulate_regression("gaussian", 50)
    frame = pd.DataFrame({"pair": pd.Categorical(np.arange(50) % 30)})
    assert NestedVarianceAnalyzer().fit(frame, y).results_["df"].tolist() == [0, 29]


@pytest.mark.parametrize("family", ["gaussian", "poisson", "cox"])
@pytest.mark.parametrize("sparse_class", [sparse.csr_matrix, sparse.coo_array])
def test_sparse_dummies_are_not_densified(family, sparse_class, monkeypatch):
    X, y = simulate_regression(family)
    dummies = np.eye(10)[np.arange(len(X)) % 10]
    X = np.column_stack([dummies, X[:, :2]])
    X[3, 11] = np.nan
    terms = {"x": [10, 11], "level": range(10)}
    chain = NestedVarianceAnalyzer(family, terms=terms, keep=list(terms), missing="drop", cv=3)
    reference, original_toarray = clone(chain).fit(X, y), sparse.csc_array.toarray

    def densify_at_most_two_columns(matrix, *args, **kwargs):
        assert matrix.shape[1] <= 2
        return original_toarray(matrix, *args, **kwargs)

    monkeypatch.setattr(sparse.csc_array, "toarray", densify_at_most_two_columns)
    assert_results_close(chain.fit(sparse_class(X), y), reference)
    assert_allclose(chain.predict(sparse_class(X)), reference.predict(X))
    assert_allclose(chain.score(sparse_class(X), y), reference.score(X, y))
    with pytest.raises(ValueError, match="NaN in column 'x11', at position 3"):
        chain.set_params(missing="raise").fit(sparse_class(X), y)


@pytest.mark.parametrize("scale", [1e-200, 1e155])
def test_scale_that_overflows_or_underflows_variance_is_rejected(scale):
    X, y = simulate_regression("gaussian")
    cases = [("gaussian", X, scale * y), ("poisson", scale * X, y**2), ("arma", scale * y, None)]
    for family, *fit_args in cases:
        with pytest.raises(ValueError, match="Rescale the values"):
            NestedVarianceAnalyzer(family).fit(*fit_args)


@pytest.mark.parametrize("terms", [None, "g"])
def test_levels_are_stripped_of_whitespace_and_empty_string_is_a_level(terms):
    y = np.tile([0.0, 5, 6, 1, 9], 8)
    frame = pd.DataFrame({"g": ["a", "b ", "b", " a", ""] * 8})
    chain = NestedVarianceAnalyzer(terms=terms).fit(frame, y)
    assert_allclose(chain.predict(frame[:5]), [0.5, 5.5, 5.5, 0.5, 9])


def test_error_reports_extra_label_or_non_numeric_entry():
    X = np.arange(12.0).reshape(6, 2)
    with pytest.raises(ValueError, match=r"\['no', 'no ', 'yes'\]"):
        NestedVarianceAnalyzer("binomial").fit(X, ["no", "no ", "yes"] * 2)
    with pytest.raises(ValueError, match="'n/a' at position 2, 1"):
        NestedVarianceAnalyzer().fit(np.where(X == 5, "n/a", X.astype(object)), X[:, 0])
