"""Comparisons with chains fitted in R, loaded from the directory in SKVAR_R_REFERENCE."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skvar import NestedVarianceAnalyzer

REFERENCE_DIRECTORY = Path(
    os.environ.get("SKVAR_R_REFERENCE", Path(__file__).with_name("r_reference"))
)
pytestmark = pytest.mark.skipif(
    not REFERENCE_DIRECTORY.is_dir(), reason="SKVAR_R_REFERENCE is not set"
)


def parametrize_cases(*prefixes):
    """Parametrize a test by the paths of the reference cases with the given name prefixes."""
    paths = [
        path for prefix in prefixes for path in sorted(REFERENCE_DIRECTORY.glob(f"{prefix}_*.json"))
    ]
    return pytest.mark.parametrize("path", paths, ids=[path.stem for path in paths])


def load_case(path):
    """Return the description of a reference case and its data frame."""
    case = json.loads(path.read_text())
    return case, pd.read_csv(REFERENCE_DIRECTORY / case["data"]["file"])


def assert_covariance_close(actual, expected, tolerance):
    """Compare on the scale of the standard errors, because some entries are exactly zero."""
    expected = np.reshape(expected, actual.shape)
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert_allclose(actual / scale, expected / scale, rtol=0, atol=tolerance)


@parametrize_cases("lm", "binomial", "poisson", "cox")
def test_regression_chain_matches_r(path):
    case, frame = load_case(path)
    columns, options = case["data"], case["options"]
    y, weights = frame[columns["response"]], None
    if columns["event"]:
        y = frame[[columns["response"], columns["event"]]]
    if columns["trials"]:
        y, weights = y / frame[columns["trials"]], frame[columns["trials"]]
    if columns["weights"]:
        # Frequency weights equal R's prior weights if they sum to the number of rows.
        weights = frame[columns["weights"]] / frame[columns["weights"]].mean()
    chain = NestedVarianceAnalyzer(
        case["family"],
        terms={term["name"]: term["columns"] for term in case["terms"]},
        link=options["link"],
        ties=options["ties"] or "efron",
        dispersion=1.0 if case["family"] in ("binomial", "poisson") else "auto",
    ).fit(frame, y, weights, frame[columns["offset"]] if columns["offset"] else None)

    rows = chain.results_.itertuples()
    for row, model, expected in zip(rows, chain.models_, case["models"], strict=True):
        assert (row.status, row.n_params) == ("ok", expected["n_params"])
        assert model.names == expected["coef_names"]
        assert_allclose(model.coef, expected["coef"], rtol=1e-7)
        assert_covariance_close(model.covariance, expected["vcov"], 1e-7)
        assert_allclose(row.variance_refit, expected["vcov_lambda_max"] or 0, rtol=1e-7)
        if expected["test"]:
            for name in ("statistic", "df", "p_value"):
                assert_allclose(getattr(row, name), expected["test"][name], rtol=1e-7)
        if columns["weights"]:
            mean_weight = frame[columns["weights"]].mean()
            assert_allclose(row.bias * mean_weight, expected["deviance"], rtol=1e-7)
            continue
        assert_allclose(row.bias, expected["deviance"] or -2 * expected["loglik"], rtol=1e-7)
        assert_allclose([row.loglik, row.aic], [expected["loglik"], expected["aic"]], rtol=1e-7)
        if not columns["trials"]:
            assert_allclose(row.bic, expected["bic"], rtol=1e-7)


@parametrize_cases("ar")
def test_yule_walker_chain_matches_r(path):
    case, frame = load_case(path)
    series = frame[case["data"]["response"]]
    chain = NestedVarianceAnalyzer("ar", orders=len(case["models"]) - 1).fit(series)
    aic = chain.results_["aic"]
    rows = chain.results_.assign(aic=aic - aic.min()).itertuples()
    for row, model, expected in zip(rows, chain.models_, case["models"], strict=True):
        extra = expected["extra"]
        assert_allclose(model.coef, [extra["mean"], *expected["coef"]], rtol=1e-7)
        assert_covariance_close(model.covariance, expected["vcov"], 1e-7)
        assert_allclose(model.dispersion, expected["dispersion"], rtol=1e-7)
        assert_allclose([row.bias, row.aic], [extra["sigma2_unscaled"], extra["aic_delta"]], 1e-7)


@parametrize_cases("arma")
def test_arma_chain_matches_r(path):
    case, frame = load_case(path)
    orders = [model["order"] for model in case["models"]]
    chain = NestedVarianceAnalyzer("arma", orders=orders).fit(frame[case["data"]["response"]])
    rows = chain.results_.itertuples()
    for row, model, expected in zip(rows, chain.models_, case["models"], strict=True):
        assert (row.status, row.n_params) == ("ok", expected["n_params"])
        assert_allclose(row.loglik, expected["loglik"], rtol=0, atol=1e-6)
        assert_allclose([row.aic, row.bic], [expected["aic"], expected["bic"]], rtol=0, atol=2e-6)
        standardized_errors = (np.roll(model.coef, -1) - expected["coef"]) / expected["se"]
        assert np.abs(standardized_errors).max() < 1e-3
        assert_covariance_close(model.covariance, expected["extra"]["vcov_expected"], 1e-3)
        if expected["test"]:
            assert_allclose(row.p_value, expected["test"]["p_value"], rtol=1e-4)
