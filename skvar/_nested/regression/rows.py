"""A subset of the rows of a regression problem, such as a training fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._utils.arrays import Array
from ..chain import ModelEstimate
from .design import DesignMatrix

_MIN_BLOCK_ROWS, _BLOCK_ENTRIES = 1024, 2**16


@dataclass
class RegressionRows:
    """The rows at `indices` that have a positive weight.

    `design` and the `all_*` arrays cover the whole problem, and are shared without copying.
    `response`, `weights` and `offset` contain the values for the subset.
    """

    design: DesignMatrix
    #: The relative rounding error of each design column in the input, shape (n_columns,).
    precision: Array
    all_responses: Array
    all_weights: Array
    all_offsets: Array
    indices: Array

    def __post_init__(self) -> None:
        self.indices = self.indices[self.all_weights[self.indices] > 0]
        self.response = self.all_responses[self.indices]
        self.weights = self.all_weights[self.indices]
        self.offset = self.all_offsets[self.indices]
        #: The sum of the frequency weights, which is the number of observations.
        self.total_weight = float(self.weights.sum())

    def __len__(self) -> int:
        return len(self.indices)

    def select_rows(self, indices: Array) -> Self:
        """Return another subset. `indices` refers to the whole problem, not to this subset."""
        return replace(self, indices=indices)

    def compute_linear_predictors(self, estimates: Sequence[ModelEstimate]) -> Array:
        """Return η for each estimate, including the offset, shape (n_estimates, n_rows)."""
        slopes = np.zeros((len(estimates), self.design.n_columns))
        for row, estimate in zip(slopes, estimates, strict=True):
            row[list(estimate.columns)] = estimate.slopes
        etas = np.add.outer([estimate.intercept for estimate in estimates], self.offset)
        for block in self.split_blocks():
            etas[:, block] += self.design.apply_slopes(slopes, self.indices[block])
        return etas

    def split_blocks(self) -> list[slice]:
        """Partition the rows into blocks that fit in the CPU cache and bound the memory use."""
        block_size = max(_MIN_BLOCK_ROWS, _BLOCK_ENTRIES // (len(self.design.dense_columns) + 16))
        return [slice(start, start + block_size) for start in range(0, len(self), block_size)]
