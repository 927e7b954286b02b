"""Loaders of the real series in the directory that the environment variable SKVAR_SERIES names.

Each CSV file there has the column `value`, and optionally `time`.
"""

import os
from pathlib import Path

import pandas as pd


def load_real_series(names=None):
    """Return a Series for each of `names`, or for every file. It is empty without SKVAR_SERIES."""
    directory = os.environ.get("SKVAR_SERIES")
    if not directory:
        return {}
    if names is None:
        names = sorted(path.stem for path in Path(directory).glob("*.csv"))
    return {name: _read_series(Path(directory, f"{name}.csv")) for name in names}


def _read_series(path):
    table = pd.read_csv(path)
    if "time" in table:
        table = pd.read_csv(path, index_col="time", parse_dates=True)
    return table["value"]
