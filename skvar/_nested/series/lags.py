"""The mapping between the columns of a time series model and its AR and MA lags."""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array
from ..chain import ModelEstimate

#: The largest number of AR and MA coefficients that ``orders`` may request.
MAX_COEFFICIENTS = 1000


class LagStructure(NamedTuple):
    """The lag and type of every candidate column. Both arrays have shape (n_columns,)."""

    lag: Array
    #: True for a lagged innovation (MA), and False for a lagged value (AR).
    is_ma: Array

    def get_column_names(self) -> list[str]:
        """Return the name of each column, such as "ar1" or "ma2"."""
        return [f"{'ma' if is_ma else 'ar'}{lag}" for lag, is_ma in zip(*self, strict=True)]

    def get_order(self, columns: tuple[int, ...]) -> tuple[int, int]:
        """Return the order (p, q) of the model with ``columns``."""
        lag, is_ma = self.lag[list(columns)], self.is_ma[list(columns)]
        return lag[~is_ma].max(initial=0), lag[is_ma].max(initial=0)

    def get_coefficient_indices(self, columns: tuple[int, ...]) -> Array:
        """Return the index of each of ``columns`` in the vector (φ₁, …, φₚ, θ₁, θ₂, …)."""
        return (self.lag - 1 + self.get_order(columns)[0] * self.is_ma)[list(columns)]

    def expand_coefficients(self, estimate: ModelEstimate) -> tuple[Array, Array]:
        """Return φ, shape (p,), and θ, shape (q,), with zeros at the lags not in the model."""
        p, q = self.get_order(estimate.columns)
        coef = np.zeros(p + q)
        coef[self.get_coefficient_indices(estimate.columns)] = estimate.slopes
        return coef[:p], coef[p:]


def check_coefficient_count(n_coefficients: int) -> None:
    """Raise ValueError if ``orders`` requests more than ``MAX_COEFFICIENTS`` coefficients."""
    if n_coefficients > MAX_COEFFICIENTS:
        raise ValueError(
            f"orders requests {n_coefficients:,} coefficients, above the limit of "
            f"{MAX_COEFFICIENTS:,}. Use a lower order, or for family='ar' list fewer lags."
        )
