"""Tests of the evaluation of a formula's expressions, and of the limits on its size."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skvar import NestedVarianceAnalyzer

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "x": RNG.normal(size=120),
        "z": RNG.lognormal(3, size=120),
        "k": RNG.choice([1, 2, 3], 120, p=[0.2, 0.2, 0.6]),
        "a": RNG.random(120) < 0.5,
        "b": RNG.random(120) < 0.5,
    }
)
Y = (np.sin(X["x"]) + np.log(X["z"]) + X["k"] ** 2 + RNG.normal(size=120)).to_numpy()


def fit_all_terms(formula, table=X, y=Y, **options):
    """Fit a chain that must select every term of `formula`."""
    return NestedVarianceAnalyzer(terms=formula, keep=formula, **options).fit(table, y)


@pytest.mark.parametrize("template", ["bs({}, df=5)", "scale({})", "poly({0}, 2):center({0})"])
@pytest.mark.parametrize(
    "names",
    [("cost ($)", "cost (%)"), ("a b", "a bc"), ("a b", "a_b"), ("class", "\N{MICRO SIGN}")],
)
def test_transforms_of_similar_column_names_have_separate_state(template, names):
    table = X[["x", "z"]].set_axis(names, axis=1)
    formula = " + ".join(template.format(f"`{name}`") for name in names)
    analyzer = pickle.loads(pickle.dumps(fit_all_terms(formula, table)))
    reference = fit_all_terms(" + ".join(map(template.format, "xz")))
    assert_allclose(analyzer.models_[-1].coef, reference.models_[-1].coef)
    assert_allclose(analyzer.predict(table[:5]), reference.predict(X[:5]))
    assert analyzer.results_["term"][1] == template.format(f"`{names[0]}`")


def test_quoted_unquoted_and_default_names_denote_same_column():
    table = X[["x", "z"]].set_axis(["a.b", "net pay"], axis=1)
    analyzer = fit_all_terms("a.b + `a.b` + . + log(Q('net pay'))", table)
    assert analyzer.results_["term"][1:].tolist() == ["a.b", "net pay", "log(Q('net pay'))"]
    assert_allclose(analyzer.predict(table), fit_all_terms("x + z + log(z)").predict(X))


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.iloc[0])",
        "I(x / x.size)",
        "I(x / x.shape[0])",
        "I(x - x[7])",
        "I(x / (x @ x))",
        "I(k - k.min())",
        "I(x.index * 1.0)",
        "x.clip(upper=x.quantile(0.995))",
        "C(x > np.median(x))",
        "I(1e9 + x - x.mean())",
    ],
)
def test_predict_rejects_term_that_depends_on_other_rows(term):
    analyzer = fit_all_terms(term)
    with pytest.raises(ValueError, match="depends on the other rows"):
        analyzer.predict(X[:5])


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("exp10(x)", 10 ** X["x"]),
        ("I(~a)", ~X["a"]),
        ("I(a & ~b | (x > 1))", X["a"] & ~X["b"] | (X["x"] > 1)),
        ("I(a + b)", 1 * X["a"] + X["b"]),
        ("I((x > 0) - a)", 1 * (X["x"] > 0) - X["a"]),
        ("np.maximum(`x`, `a`)", np.maximum(X["x"], X["a"])),
        ("np.exp(a)", np.exp(1.0 * X["a"])),
        ("x.where(a, 0)", X["x"] * X["a"]),
        ("np.where(x > 0, z, 0)", X["z"] * (X["x"] > 0)),
        ("k.isin([1, 3])", X["k"] != 2),
        ("center(x.clip(-1, 1))", X["x"].clip(-1, 1) - X["x"].clip(-1, 1).mean()),
    ],
)
def test_elementwise_term_matches_precomputed_column(term, expected):
    coefficients = np.polyfit(expected.astype(float), Y, 1)
    analyzer = fit_all_terms(term)
    assert_allclose(analyzer.models_[1].coef, coefficients[::-1])
    assert_allclose(analyzer.predict(X[:3]), np.polyval(coefficients, expected[:3]))


@pytest.mark.parametrize(
    "term",
    [
        "center(log(z))",
        "scale(log(z)):x",
        "standardize(log(z))",
        "poly(log(z), 2)",
        "bs(log(z), df=4)",
        "cr(log(z), df=4, constraints='center')",
        "C(np.sign(log(z) - 3))",
    ],
)
def test_nan_inside_transform_affects_only_its_row(term):
    table, is_valid = X.assign(z=X["z"].mask(X.index == 7, -1)), X.index != 7
    analyzer = fit_all_terms(term, table, missing="drop")
    reference = fit_all_terms(term, X[is_valid], Y[is_valid])
    assert analyzer.n_dropped_ == 1
    assert_allclose(analyzer.models_[1].coef, reference.models_[1].coef)
    assert_allclose(analyzer.predict(table), np.where(is_valid, reference.predict(X), np.nan))
    assert np.isnan(analyzer.predict(table[7:8])).all()
    with pytest.raises(ValueError, match=r"NaN in term .* in row 7\b"):
        fit_all_terms(term, table)


def test_infinity_inside_transform_raises_for_its_row():
    with pytest.raises(ValueError, match=r"infinity in term .* in row 7\b"):
        fit_all_terms("center(log(z))", X.assign(z=X["z"].mask(X.index == 7, 0)), missing="drop")


def test_missing_drop_evaluates_lag_before_dropping_rows():
    analyzer = fit_all_terms("lag(x)", missing="drop")
    assert_allclose(analyzer.models_[1].coef[::-1], np.polyfit(X["x"][:-1], Y[1:], 1))


@pytest.mark.parametrize(
    "formula", ["C(k) + k:x", "C(k, contr.sum) + k:x", "C(2 * k)", "k.astype(str)"]
)
def test_unseen_level_of_expression_is_treated_as_most_frequent(formula):
    analyzer, row = fit_all_terms(formula), X[:1].assign(x=0.0)
    with pytest.warns(UserWarning, match="not seen in fit"):
        actual = analyzer.predict(row.assign(k=9))
    assert_allclose(actual, analyzer.predict(row.assign(k=3)))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("log(`a b`)", "`a b`. is not defined"),
        ("I(1)", "one value for each row"),
        ("z**x", "exponent"),
    ],
)
def test_invalid_expression_raises(formula, message):
    with pytest.raises(ValueError, match=message):
        fit_all_terms(formula, X.assign(a_b=X["z"]))


NAMES = [f"x{index}" for index in range(40)]


@pytest.mark.parametrize(
    ("formula", "n_levels", "message"),
    [
        ("*".join(NAMES[:11]), 2, "terms, above the limit of 1,000"),
        ("*".join(NAMES), 2, "terms, above the limit of 1,000"),
        ("(.)**20", 2, "terms, above the limit of 1,000"),
        (":".join(NAMES), 2, "lower-order terms, above the limit of 1,000"),
        ("*".join(NAMES[:6]), 10, "columns, above the limit of 10,000"),
    ],
    ids=["11 factors", "40 factors", "power", "one interaction", "many levels"],
)
def test_formula_above_size_limit_raises(formula, n_levels, message):
    codes = np.random.default_rng(0).integers(n_levels, size=(len(Y), len(NAMES)))
    with pytest.raises(ValueError, match=message):
        NestedVarianceAnalyzer(terms=formula).fit(
            pd.DataFrame(codes, columns=NAMES).astype("category"), Y
        )


def test_power_expands_to_each_interaction_once():
    actual, expected = (fit_all_terms(terms) for terms in ("(x + z + a)**1000000", "x * z * a"))
    assert len(actual.models_) == 8
    assert_allclose(actual.predict(X), expected.predict(X))
