"""Tests that the fitted state shares no memory with the inputs, attributes or returned arrays."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal

from skvar import TrendFilterLogVariance


def make_inputs(input_type):
    """Return the positional arguments of `fit`, and the NumPy buffers that back them."""
    rng = np.random.default_rng(0)
    times, y = np.arange(200.0), rng.normal(size=200) * np.repeat([1, 4], 100)
    X, weights = np.asfortranarray(np.column_stack([times, rng.normal(size=200)])), np.ones(200)
    arguments = {
        "array": (y,),
        # A pandas Index is immutable, so results may share it and only the values are a view.
        "series": (pd.Series(y, times.copy(), copy=False),),
        "time_column": (times[:, None], y, weights),
        "covariates": (X, y, weights),
        "frame": (pd.DataFrame(X, columns=["time", "x"], copy=False), y, weights),
    }
    return arguments[input_type], [times, y, X, weights]


def collect_results(model):
    future = None
    if model.coef_.size:
        future = np.array([[200.0, 0.5], [201.0, -1.0]])
        if hasattr(model, "feature_names_in_"):
            future = pd.DataFrame(future, columns=["time", "x"])
    return [
        *model.confidence_band(),
        *model.forecast_band(2, X=future),
        model.forecast(2, X=future),
        model.realtime_trend(1),
        model.slope(),
        model.to_frame(),
        model.edf_,
        model.objective_,
    ]


def copy_values(results):
    """Copy the values of each result, and its index if it has one."""
    frames = (pd.Series, pd.DataFrame)
    return [np.array(item.reset_index() if isinstance(item, frames) else item) for item in results]


def overwrite_values(results):
    for item in results:
        if isinstance(item, pd.Series | pd.DataFrame):
            item.iloc[:] = 7
        elif isinstance(item, np.ndarray):
            item[...] = 7


parametrize_input_type = pytest.mark.parametrize(
    "input_type", ["array", "series", "time_column", "covariates", "frame"]
)


@parametrize_input_type
def test_mutating_attributes_and_results_does_not_affect_model_or_inputs(input_type):
    arguments, buffers = make_inputs(input_type)
    expected_buffers = deepcopy(buffers)
    model = TrendFilterLogVariance().fit(*arguments)
    expected = copy_values(collect_results(deepcopy(model)))
    attributes = [model.log_scale_, model.variance_, model.coef_, model.slope_changes_]
    overwrite_values([*attributes, model.knots_, *model.cv_results_.values()])
    overwrite_values(collect_results(model))
    assert_equal(copy_values(collect_results(model)), expected)
    assert_equal(buffers, expected_buffers)


@parametrize_input_type
def test_mutating_inputs_does_not_affect_model(input_type):
    arguments, buffers = make_inputs(input_type)
    model = TrendFilterLogVariance().fit(*arguments)
    expected = copy_values(collect_results(deepcopy(model)))
    overwrite_values(buffers)
    assert_equal(copy_values(collect_results(model)), expected)
