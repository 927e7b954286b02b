"""The structural models of a panel, estimated once and on first use, in the units of the input."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .._losses import Loss
from .._solvers.problem import Panel
from .._utils.arrays import Array
from .anomalies import delete_outliers, find_gross_outliers
from .components import ModelOptions
from .decomposition import Decomposition
from .estimation import MIN_ROWS, estimate_decomposition
from .outliers import find_sentinels

NO_COPIES = np.empty((2, 0), int)
MAX_OUTLIER_ROUNDS = 6
"""An outlier can mask a smaller one, so the search for them is repeated this many times."""


@dataclass(frozen=True)
class SeriesModel:
    """The model of one series. In input units, θ is `level` + `scale`·(the decomposition's θ)."""

    decomposition: Decomposition | None
    """None if the series has too few distinct times."""
    level: float
    scale: float
    zero: float | None = None
    """The standardized value of y = 0, if the series is treated as non-negative."""
    is_outlier: Array = field(default_factory=lambda: np.empty(0, bool))
    """Mask of the observations that were left out."""


def estimate_series_model(
    panel: Panel, loss: Loss, options: ModelOptions, drop_outliers: bool, nonnegative: bool
) -> SeriesModel:
    """Estimate the model of one series whose targets are in input units."""
    options.periods.check_span(panel.grid)
    is_outlier = (
        find_sentinels(panel.targets) if drop_outliers else np.zeros(panel.times.size, bool)
    )
    if is_outlier.any() and panel.covariates.size:  # A value that the covariates predict is real.
        design = np.column_stack([np.ones(is_outlier.size), panel.covariates])
        is_outlier &= design @ np.linalg.lstsq(design, is_outlier)[0] < 0.5
    is_binary = panel.targets[0] in (0, 1) and np.isin(panel.targets, (0, 1)).all()
    decomposition = None
    for remaining in range(MAX_OUTLIER_ROUNDS * (drop_outliers and not is_binary), -1, -1):
        if decomposition is None:
            kept = panel.take_observations(~is_outlier) if is_outlier.any() else panel
            targets, (level,), (scale,) = loss.standardize_targets(kept.targets, kept.series)
            is_nonnegative = nonnegative and loss.has_identity_link and kept.targets.min() >= 0
            zero = min(-level / scale, targets.min()) if is_nonnegative else None
            if kept.grid.size < MIN_ROWS:
                break
            kept = kept.replace_targets(targets)
            decomposition = estimate_decomposition(kept, loss, zero, options)
        if not remaining or not (is_gross := find_gross_outliers(decomposition)).any():
            break
        is_outlier[~is_outlier] = is_gross
        decomposition = delete_outliers(decomposition, is_gross)
    return SeriesModel(decomposition, level, scale, zero, is_outlier)


@dataclass
class PanelModels:
    """Access to the model of each series, and which of its parts a fit uses."""

    estimate_model: Callable[[int], SeriesModel]
    """Maps the index of a series to its model."""
    series_count: int = 1
    has_seasonality: bool = False
    """Whether the fit includes the models' seasonality."""
    outlier_indices: Array = field(default_factory=lambda: np.empty(0, int))
    """Flat indices, in the table with one series per row, of the values that the fit leaves out."""
    copies: Array = field(default_factory=NO_COPIES.view)
    """The repeated rows that were merged into others, and those others; shape (2, n_copies)."""

    @cached_property
    def models(self) -> list[SeriesModel]:
        """The model of each series."""
        return [self.estimate_model(series) for series in range(self.series_count)]

    def list_seasonal_models(self) -> list[tuple[int, SeriesModel, Decomposition]]:
        """Return the index, model and decomposition of each series whose fit has seasonality."""
        return [
            (series, model, model.decomposition)
            for series, model in enumerate(self.models if self.has_seasonality else [])
            if model.decomposition and model.decomposition.seasonality
        ]
