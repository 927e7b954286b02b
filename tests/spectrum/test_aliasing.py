"""Tests that the fitted state shares no memory with the inputs, attributes or returned arrays."""

from copy import deepcopy
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from scipy import signal

from skvar import SpectralTrendFilter

parametrize_input_type = pytest.mark.parametrize(
    "input_type", ["series", "channels", "frame", "precomputed"]
)
parametrize_lam = pytest.mark.parametrize("lam", ["auto", 10])


def make_channels():
    """Return two channels of white noise plus a tone at frequency 0.1, shape (400, 2)."""
    tone = np.sin(0.2 * np.pi * np.arange(400))
    return 3 * tone[:, None] + np.random.default_rng(0).normal(size=(400, 2))


def make_inputs(input_type):
    """Return the positional arguments of `fit`, and the NumPy buffers that back them."""
    channels = make_channels()
    series = channels[:, 0].copy()
    frequencies, ordinates = signal.periodogram(series)
    arguments = {
        "series": (series,),
        "channels": (channels,),
        "frame": (pd.DataFrame(channels, columns=["Cz", "Pz"], copy=False),),
        "precomputed": (frequencies, ordinates),
    }
    return arguments[input_type], [channels, series, frequencies, ordinates]


def flatten_arrays(values):
    """Yield the NumPy arrays in nested lists, tuples and dictionaries."""
    if isinstance(values, np.ndarray):
        yield values
    elif isinstance(values, list | tuple | dict):
        for item in values.values() if isinstance(values, dict) else values:
            yield from flatten_arrays(item)


def collect_attributes(model):
    return {name: value for name, value in vars(model).items() if name.endswith("_")}


def collect_results(model, input_type):
    return [
        model.peaks().to_dict("list"),
        model.confidence_band(),
        model.spectral_density([0.1, 0.25]),
        model.band_power(0.05, 0.2),
        model.score(*make_inputs(input_type)[0]),
        model.edf_,
        model.objective_,
    ]


def test_scaling_frequencies_attribute_does_not_change_peaks():
    model = SpectralTrendFilter().fit(make_channels()[:, 0])
    model.frequencies_ *= 2
    assert_allclose(model.peaks()["frequency"], [0.1], atol=1e-4)


def test_mutating_feature_names_does_not_change_peak_channels():
    frame = pd.DataFrame(make_channels(), columns=["Cz", "Pz"])
    model = SpectralTrendFilter().fit(frame)
    model.feature_names_in_[:] = "Oz"
    assert sorted(model.peaks()["channel"]) == ["Cz", "Pz"]
    assert frame.columns.tolist() == ["Cz", "Pz"]


@parametrize_input_type
@parametrize_lam
def test_mutating_attributes_results_and_inputs_does_not_affect_model(input_type, lam):
    arguments, buffers = make_inputs(input_type)
    model = SpectralTrendFilter(lam, precomputed=input_type == "precomputed").fit(*arguments)
    expected = collect_results(deepcopy(model), input_type)
    attributes = collect_attributes(model)
    attributes.pop("feature_names_in_", None)  # scikit-learn validates later input against it.
    for array in flatten_arrays([attributes, collect_results(model, input_type), buffers]):
        array[...] = 0.3
    assert_equal(collect_results(model, input_type), expected)


@parametrize_input_type
@parametrize_lam
def test_attributes_results_and_inputs_share_no_memory(input_type, lam):
    arguments, buffers = make_inputs(input_type)
    model = SpectralTrendFilter(lam, precomputed=input_type == "precomputed").fit(*arguments)
    lams = np.array([100.0, 10.0])
    results = [collect_results(model, input_type), model.path(*arguments, lams=lams)]
    arrays = flatten_arrays([collect_attributes(model), results, buffers, lams])
    for first, second in combinations(arrays, 2):
        assert not np.shares_memory(first, second)
