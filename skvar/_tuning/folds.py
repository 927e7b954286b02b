"""Conversion of the estimator's `cv` parameter into training and test panels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from .._data.observations import Observations
from .._solvers.problem import Panel
from .._utils.arrays import Array
from ..model_selection import InterleavedKFold


class PanelFold(NamedTuple):
    """The training and test observations of one cross-validation split."""

    train: Panel
    test: Panel
    """Test observations, with weights normalized to sum to 1 within each series."""

    def select_series(self, series: Array) -> PanelFold:
        """Return the fold restricted to the series with the given increasing indices."""
        return PanelFold(self.train.select_series(series), self.test.select_series(series))


def build_folds(cv: Any, data: Observations, series: Array) -> list[PanelFold]:
    """Split the series with the given indices according to `cv`.

    As in `GridSearchCV`, the splitter receives every row in input order, observed or not.
    """
    rows = data.get_row_indices(data.panel.series.select_series(series)[0])
    if isinstance(cv, InterleavedKFold) and cv.time_column is not None:
        # The splitter receives only the times, so `time_column` does not apply.
        cv = InterleavedKFold(cv.n_splits, cv.block_size, cv.gap)
    times = np.atleast_2d(data.row_times)[0]
    return _split_panel(
        data.panel.select_series(series), _generate_masks(check_cv(cv), times, rows)
    )


def _generate_masks(splitter: Any, times: Array, rows: Array) -> Iterator[tuple[Array, Array]]:
    """Yield each split's training and test masks over the observations, given their `rows`."""
    for train_rows, test_rows in splitter.split(times[:, None]):
        is_train, is_test = np.zeros((2, times.size), bool)
        is_train[train_rows], is_test[test_rows] = True, True
        yield is_train[rows], is_test[rows]


def _split_panel(panel: Panel, masks: Iterable[tuple[Array, Array]]) -> list[PanelFold]:
    """Build a fold from each pair of masks, skipping splits that no series can use."""
    folds, series = [], panel.series
    for split, (is_train, is_test) in enumerate(masks):
        is_usable = series.reduce(np.logical_or, is_train) & series.reduce(np.logical_or, is_test)
        if is_usable.all():
            test_weights = panel.weights * is_test
            test_weights /= series.broadcast(series.sum(test_weights))
            test_panel = replace(panel, weights=test_weights).take_observations(is_test)
            folds.append(PanelFold(panel.take_observations(is_train), test_panel))
        elif is_usable.any():
            raise ValueError(
                f"Split {split} of cv has no training or no test observations for "
                f"{np.count_nonzero(~is_usable)} of {is_usable.size} series. Use fewer splits, or "
                "remove the series with too many missing values."
            )
    if not folds:
        raise ValueError(
            "cv has no split with both training and test observations; the data have "
            f"{panel.times.size} observations. Use a splitter that assigns observed rows to both."
        )
    return folds
