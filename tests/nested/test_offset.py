"""Tests of the `offset` argument in prediction, and of `offset_column`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline

from skvar import NestedVarianceAnalyzer
from tests.nested.simulate import REGRESSION_FAMILIES, simulate_regression

OFFSET = np.sin(np.arange(150))


@pytest.mark.parametrize(
    ("family", "method", "arguments"),
    [
        ("poisson", "predict", ()),
        ("binomial", "predict_proba", ()),
        ("binomial", "decision_function", ()),
        ("cox", "predict_survival", ([1.0],)),
    ],
)
def test_prediction_requires_offset_after_fit_with_offset(family, method, arguments):
    X, y = simulate_regression(family)
    predict = getattr(NestedVarianceAnalyzer(family).fit(X, y, offset=OFFSET), method)
    with pytest.raises(ValueError, match=r"offset=0.*offset_column"):
        predict(X, *arguments)
    assert_allclose(predict(X, *arguments, offset=0), predict(X, *arguments, offset=0 * OFFSET))


@pytest.mark.parametrize("family", REGRESSION_FAMILIES)
@pytest.mark.parametrize("container", ["frame", "formula", "sparse"])
def test_offset_column_matches_offset_argument(family, container):
    X, y = simulate_regression(family)
    strata = {"strata": np.arange(len(y)) % 2} if family == "cox" else {}
    reference = NestedVarianceAnalyzer(family, cv=2).fit(X, y, offset=OFFSET, **strata)
    table = pd.DataFrame(X).add_prefix("x").assign(exposure=OFFSET)
    options = {"offset_column": "exposure", "terms": "." if container == "formula" else None}
    if container == "sparse":
        table, options = sparse.csr_array(table), {"offset_column": -1}
    analyzer = NestedVarianceAnalyzer(family, cv=2, **options).fit(table, y, **strata)
    pd.testing.assert_frame_equal(analyzer.results_, reference.results_)
    assert_allclose(analyzer.predict(table), reference.predict(X, OFFSET))
    assert_allclose(analyzer.score(table, y), reference.score(X, y, offset=OFFSET))
    assert not analyzer.support_[-1]


def test_offset_column_reaches_scorer_through_pipeline():
    X, _ = simulate_regression("poisson")
    y, expected = np.random.default_rng(0).poisson(np.exp(3 * OFFSET + X[:, 0])), []
    for train, test in KFold(3).split(X):
        analyzer = NestedVarianceAnalyzer("poisson").fit(
            X[train], y[train], offset=3 * OFFSET[train]
        )
        expected.append(
            -mean_poisson_deviance(y[test], analyzer.predict(X[test], 3 * OFFSET[test]))
        )
    pipeline = make_pipeline("passthrough", NestedVarianceAnalyzer("poisson", offset_column=0))
    table = np.column_stack([3 * OFFSET, X])
    scores = cross_val_score(pipeline, table, y, cv=3, scoring="neg_mean_poisson_deviance")
    assert_allclose(scores, expected)


def test_missing_drop_treats_missing_offset_as_incomplete_row():
    X, y = simulate_regression("poisson")
    table = np.column_stack([X, np.append(np.nan, OFFSET[1:])])
    analyzer = NestedVarianceAnalyzer("poisson", offset_column=4, missing="drop").fit(table, y)
    assert analyzer.n_dropped_ == 1
    assert np.flatnonzero(np.isnan(analyzer.predict(table))).tolist() == [0]
    assert analyzer.score(table, y) == analyzer.score(table[1:], y[1:])


def test_invalid_offset_column_raises():
    X, y = simulate_regression("gaussian")
    analyzer = NestedVarianceAnalyzer(offset_column=0)
    with pytest.raises(ValueError, match="offset must be None, because offset_column=0"):
        analyzer.fit(X, y, offset=OFFSET)
    with pytest.raises(ValueError, match="offset must be None"):
        analyzer.fit(X, y).predict(X, offset=0)
    with pytest.raises(ValueError, match=r"offset_column.*'exposure'"):
        analyzer.set_params(offset_column="exposure").fit(X, y)
    with pytest.raises(ValueError, match="For family='ar', offset_column"):
        analyzer.set_params(family="ar").fit(y)
