"""Tests of formulas, the `keep` parameter, missing values and high-cardinality factors."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import PolynomialFeatures

from skvar import NestedVarianceAnalyzer
from tests.nested.simulate import REGRESSION_FAMILIES, simulate_regression, simulate_response


def make_survey_data(n_samples=200):
    """Return mixed-type X, and y that depends on log(income) and a region-by-sex interaction."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.uniform(20, 70, n_samples),
            "income": rng.lognormal(size=n_samples),
            "region": rng.choice(list("enw"), n_samples),
            "sex": rng.choice(list("fm"), n_samples),
            "rooms": rng.integers(1, 4, n_samples),
        }
    )
    signal = np.log(X["income"]) + 3 * (X["region"] == "w") * (X["sex"] == "m")
    return X, (signal + rng.normal(size=n_samples)).to_numpy()


def test_formula_fit_and_predict_match_statsmodels():
    X, y = make_survey_data()
    formula = "C(rooms) + age + I(age ** 2) + bs(income, df=4) + region * sex"
    analyzer = pickle.loads(pickle.dumps(NestedVarianceAnalyzer(terms=formula).fit(X, y)))
    names = ["C(rooms)", "age", "I(age ** 2)", "bs(income, df=4)", "region", "sex", "region:sex"]
    assert analyzer.results_["term"][1:].tolist() == names
    for k, row in enumerate(analyzer.results_[1:].itertuples(), 1):
        reference = sm.OLS.from_formula("y ~ " + " + ".join(names[:k]), X.assign(y=y)).fit()
        assert_allclose([row.bias, row.n_params], [reference.ssr, reference.df_model + 2])
    assert analyzer.models_[-1].names[-1] == "region[w]:sex[m]"
    X_new = X[:5].assign(income=[0.5, 1, 2, 3, 4])
    assert_allclose(analyzer.predict(X_new), reference.predict(X_new))
    # The spline extrapolates its last cubic polynomial, whose fourth differences are zero.
    X_extrapolated = X.iloc[[0] * 5].assign(income=X["income"].max() + np.arange(-1, 4))
    assert_allclose(np.diff(analyzer.predict(X_extrapolated), 4), 0, atol=1e-9)


def test_formula_predict_reads_only_selected_columns():
    X, y = make_survey_data()
    X_renamed = X.rename(columns={"income": "net pay"})
    analyzer = NestedVarianceAnalyzer(terms="poly(log(`net pay`), 2) + C(rooms)").fit(X_renamed, y)
    assert analyzer.get_feature_names_out().tolist() == ["net pay"]
    expected = np.polyval(np.polyfit(np.log(X["income"]), y, 2), np.log(X["income"][:3]))
    assert_allclose(analyzer.predict(X_renamed[:3].assign(rooms=9, sex=None)), expected)


@pytest.mark.parametrize(
    ("terms", "options"), [("region - 1", {}), ("~ region", {"fit_intercept": False})]
)
def test_formula_without_intercept_estimates_group_means(terms, options):
    X, y = make_survey_data()
    model = NestedVarianceAnalyzer(terms=terms, **options).fit(X, y).models_[1]
    assert_allclose(model.coef, pd.Series(y).groupby(X["region"]).mean())


def test_forward_selection_enters_main_effects_before_formula_interaction():
    X, y = make_survey_data()
    analyzer = NestedVarianceAnalyzer(terms="region:sex + . ", ordering="forward").fit(X, y)
    order = analyzer.results_["term"].tolist()
    assert order.index("region:sex") > max(order.index("region"), order.index("sex"))


def test_forward_selection_enters_main_effects_before_product_columns():
    values, y = simulate_regression("gaussian", n_features=3)
    transformer = PolynomialFeatures(include_bias=False).set_output(transform="pandas")
    X, y = transformer.fit_transform(values), y + 9 * values[:, 1] * values[:, 2]
    order = NestedVarianceAnalyzer(ordering="forward").fit(X, y).results_["term"].tolist()
    assert order.index("x1 x2") == max(order.index("x1"), order.index("x2")) + 1
    assert order.index("x0^2") > order.index("x0")


@pytest.mark.parametrize("ordering", ["given", "forward"])
def test_keep_terms_enter_first_and_are_always_selected(ordering):
    X, y = make_survey_data()
    analyzer = NestedVarianceAnalyzer(terms=["income", "rooms", 0], keep=["age", "rooms"])
    analyzer.set_params(ordering=ordering).fit(X, np.random.default_rng(1).normal(size=len(y)))
    assert analyzer.results_["term"][1:].tolist() == ["age", "rooms", "income"]
    assert (analyzer.results_["bic"].idxmin(), analyzer.best_index_) == (0, 2)
    analyzer.set_params(terms="income + age * rooms", keep="rooms : age").fit(X, y)
    assert analyzer.results_["term"][1:].tolist() == ["age", "rooms", "age:rooms", "income"]


@pytest.mark.parametrize("terms", [["income", "region"], "bs(income, df=4) + region"])
def test_missing_drop_excludes_incomplete_rows_from_all_models(terms):
    X, y = make_survey_data()
    X.loc[:9, "income"], X.loc[15, "region"], X.loc[20:, "age"] = np.nan, None, np.nan
    X.loc[0, "region"], y = "dropped level", np.where(X.index == 17, np.nan, y)
    weights, is_complete = 1 + X.index % 3, ~X.index.isin([*range(10), 15, 17])
    analyzer = NestedVarianceAnalyzer(terms=terms, missing="drop", cv=3).fit(X, y, weights)
    complete_data = X[is_complete], y[is_complete], weights[is_complete]
    reference = NestedVarianceAnalyzer(terms=terms, cv=3).fit(*complete_data)
    pd.testing.assert_frame_equal(analyzer.results_, reference.results_)
    assert "12 incomplete row(s)" in analyzer.summary()
    assert_array_equal(np.flatnonzero(np.isnan(analyzer.predict(X))), [*range(10), 15])
    assert_allclose(analyzer.score(X, y, weights), reference.score(*complete_data))
    rows = np.flatnonzero(is_complete)
    splits = [(np.r_[0, rows[train]], rows[test]) for train, test in KFold(3).split(rows)]
    analyzer.set_params(cv=splits).fit(X, y, weights)
    pd.testing.assert_frame_equal(analyzer.results_, reference.results_)


@pytest.mark.filterwarnings("ignore:Separation|Monotone:UserWarning")
@pytest.mark.parametrize("family", REGRESSION_FAMILIES)
@settings(max_examples=5)
@given(seed=st.integers(0, 2**32 - 1), fit_intercept=st.booleans(), forward=st.booleans())
def test_integer_coded_factors_match_dense_dummies(family, seed, fit_intercept, forward):
    rng, n = np.random.default_rng(seed), 600
    a, b, x = rng.integers(0, 18, n), rng.integers(0, 10, n), rng.normal(size=n)
    X = pd.DataFrame({"x": 1e6 + x if fit_intercept else x, "a": a, "sin a": np.sin(a), "b": b})
    X = X.assign(coarse=a // 2, z=rng.normal(size=n))
    X = X.astype(dict.fromkeys(["a", "b", "coarse"], "category"))
    y, weights = simulate_response(family, (x + np.sin(a)) / 2, rng), rng.integers(1, 4, n)
    dummies = pd.get_dummies(X, drop_first=True, prefix_sep="=")
    if not (fit_intercept or family == "cox"):
        dummies.insert(0, "a=0", a == 0)
    dummy_terms = {
        name: [column for column in dummies if column.split("=")[0] == name] for name in X
    }
    # Negated dummies are not detected as one-hot, so they are stored as dense columns.
    categorical, one_hot, dense = (
        NestedVarianceAnalyzer(family, terms=terms, fit_intercept=fit_intercept, cv=2)
        .set_params(ordering="forward" if forward else "given")
        .fit(frame, y, weights)
        for frame, terms in ((X, None), (dummies, dummy_terms), (-1.0 * dummies, dummy_terms))
    )
    # If a level has no events in a training fold, its held-out loss is large and arbitrary.
    columns = ["loglik", "df", "variance_refit", "prediction_variance", "vif"]
    columns += ["validation_loss"] * (family == "gaussian")
    for reference in (one_hot, dense):
        pd.testing.assert_frame_equal(
            categorical.results_[columns], reference.results_[columns], rtol=1e-5
        )
    assert_allclose(categorical.predict(X), one_hot.predict(dummies), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("terms", [["income", "region"], "log(income) + region"])
def test_predict_requires_only_columns_used_by_terms(terms):
    X, y = make_survey_data()
    analyzer = NestedVarianceAnalyzer(terms=terms).fit(X.assign(y=y), y)
    assert_allclose(analyzer.predict(X[["region", "income"]]), analyzer.predict(X.assign(y=y)))
    with pytest.raises(ValueError, match="income"):
        analyzer.predict(X[["region", "age"]])


@pytest.mark.parametrize(
    "term", ["I(income - income.mean())", "I(income / np.max(income))", "income.rank()"]
)
def test_predict_rejects_sample_dependent_term(term):
    X, y = make_survey_data()
    analyzer = NestedVarianceAnalyzer(terms=f"np.log(age) + {term}", keep=["np.log(age)", term])
    with pytest.raises(ValueError, match=r"income.* depends on the other rows"):
        analyzer.fit(X, y).predict(X[:5])


def test_stateful_transforms_reuse_training_statistics():
    X, y = make_survey_data()
    formula = "center(np.log(income)) + poly(np.log(age), 2)"
    analyzer = NestedVarianceAnalyzer(terms=formula).fit(X, y)
    assert_allclose(analyzer.predict(X[:5]), analyzer.predict(X)[:5])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("I(age^2)", r"x\*\*2"),
        ("factor(rooms)", r"C\(x\)"),
        ("age + offset(income)", "offset="),
        ("sqrt(age)", "np.sqrt"),
        ("(age > 1)", r"cannot be read[^\x1b]*$"),
    ],
)
def test_r_syntax_error_suggests_equivalent_formula(formula, message):
    with pytest.raises(ValueError, match=message):
        NestedVarianceAnalyzer(terms=formula).fit(*make_survey_data())


def test_missing_drop_supports_roc_auc_search():
    X, y = simulate_regression("binomial")
    X[::10, 0] = np.nan
    analyzer = NestedVarianceAnalyzer("binomial", missing="drop")
    search = GridSearchCV(analyzer, {"terms": [[2, 3], [0, 1]]}, scoring="roc_auc", cv=3)
    assert search.set_params(error_score="raise").fit(X, y).best_index_ == 1
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    frequency = np.delete(y, np.s_[::10]).mean()
    assert_allclose(expit(search.decision_function(X)[::10]), frequency, atol=0.005)


@pytest.mark.parametrize("classes", [[0, 1], [False, True], ["no", "yes"]])
def test_missing_drop_predicts_nan_label_for_incomplete_row(classes):
    X, y = simulate_regression("binomial")
    analyzer = NestedVarianceAnalyzer("binomial", missing="drop").fit(X, np.array(classes)[y])
    expected = analyzer.predict(X)
    assert expected.dtype == np.array(classes).dtype
    X[0, 0] = np.nan
    labels = analyzer.predict(X)
    assert np.isnan([labels[0], *analyzer.predict_proba(X)[0]]).all()
    assert labels[1:].tolist() == expected[1:].tolist()
