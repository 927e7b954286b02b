"""The table of level and slope changes, in the units of the input."""

import numpy as np
import pandas as pd

from .._data.columns import TimeArray
from .._structural.changes import find_changes
from .._structural.kalman import SLOPE_CHANGE
from .._utils.validation import check_choice
from .result import FilterResult


def build_change_table(
    result: FilterResult, row_times: TimeArray, level: float, kind: str | None
) -> pd.DataFrame:
    """Return the changes of one series. `row_times` are the input's times of all rows."""
    check_choice("kind", kind, (None, "level", "slope"))
    assert result.structure is not None
    data, model = result.data, result.structure.models[0]
    decomposition, is_level_model = model.decomposition, result.model.order == 1 and kind != "slope"
    changes = find_changes(decomposition, level, is_level_model) if decomposition else []
    table = np.array(changes, float).reshape(-1, 6)
    kinds = np.where(table[:, 5] == SLOPE_CHANGE, "slope", "level")
    kind = "level" if is_level_model else kind
    table, kinds = (part[(kinds == kind) | (kind is None)] for part in (table, kinds))

    # A time of the model may stand for a run of zeros, so `latest` is the end of that run.
    bounds = np.append(decomposition.times if decomposition else [], np.inf)
    offsets = np.array([0, 0, 1])
    indices = data.panel.times.searchsorted(bounds[table[:, :3].astype(int) + offsets]) - offsets
    rows = data.get_row_indices(indices)
    units = model.scale / np.where(kinds == "slope", data.axis.units_per_step, 1.0)
    columns = {name: row_times[rows[:, i]] for i, name in enumerate(("time", "earliest", "latest"))}
    return pd.DataFrame(
        {**columns, "size": table[:, 3] * units, "se": table[:, 4] * units, "kind": kinds},
        copy=False,
    )
