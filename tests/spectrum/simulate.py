"""Series and error measures that the spectrum tests share."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

AR4_COEFFICIENTS = (2.7607, -3.8106, 2.6535, -0.9238)
"""An AR(4) process whose spectrum has a high dynamic range, so its periodogram leaks."""
NOISE = np.random.default_rng(0).normal(size=10_000)


def make_tone(frequency, n_samples):
    return np.sin(2 * np.pi * frequency * np.arange(n_samples))


def load_series(name):
    """Load a real series, or skip the test if its directory is not configured."""
    if "SKVAR_SERIES" not in os.environ:
        pytest.skip("SKVAR_SERIES is not set to the directory of real series")
    return pd.read_csv(Path(os.environ["SKVAR_SERIES"], f"{name}.csv"))["value"].to_numpy(float)


def compute_log_mse(model, data):
    """Return the mean squared error of the fitted log spectrum."""
    return np.mean(np.log(model.spectral_density(data.frequencies) / data.spectrum) ** 2)
