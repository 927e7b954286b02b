"""The lasso and ridge penalties P(θ) on the differences of the trend."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._utils.arrays import Array, Workspace
from .lasso.panel import allocate_lasso_workspace, interpolate_lasso, solve_lasso
from .ridge.active_set import solve_bounded_ridge
from .ridge.panel import interpolate_ridge
from .ridge.smoother import allocate_gains


@dataclass(frozen=True)
class Penalty(ABC):
    """A roughness penalty on the differences of order `order`, with its compiled kernels."""

    order: int
    degree: ClassVar[int]
    """The exponent d such that P(cθ) = cᵈP(θ)."""
    has_knots: ClassVar[bool]
    """Whether the penalized differences of a solution are sparse."""
    solve_least_squares: ClassVar[Callable[..., None]]
    """The kernel that solves the penalized least-squares problem for a panel."""
    allocate_workspace: ClassVar[Callable[..., Workspace]]
    """Allocates the scratch arrays of that kernel, given a series length and an order."""
    interpolate_states: ClassVar[Callable[..., Array]]
    """The kernel that evaluates θ off the grid, by the interpolant that minimizes the penalty."""

    @property
    @abstractmethod
    def bandwidth_exponent(self) -> float:
        """The exponent k in λ ∝ hᵏ, where h is the bandwidth of the equivalent kernel."""

    @abstractmethod
    def allocate_solution(self, n_grid: int) -> tuple[Array, Array]:
        """Allocate the states and the penalized differences of a solution."""


class Lasso(Penalty):
    """The sum of the absolute differences, as in ℓ₁ trend filtering."""

    degree = 1
    has_knots = True
    solve_least_squares = staticmethod(solve_lasso)
    allocate_workspace = staticmethod(allocate_lasso_workspace)
    interpolate_states = staticmethod(interpolate_lasso)

    @property
    def bandwidth_exponent(self) -> float:
        return self.order + 0.5

    def allocate_solution(self, n_grid: int) -> tuple[Array, Array]:
        return np.empty((1, n_grid)), np.empty(n_grid)


class Ridge(Penalty):
    """The sum of the squared differences, as in Whittaker–Henderson smoothing."""

    degree = 2
    has_knots = False
    solve_least_squares = staticmethod(solve_bounded_ridge)
    allocate_workspace = staticmethod(allocate_gains)
    interpolate_states = staticmethod(interpolate_ridge)

    @property
    def bandwidth_exponent(self) -> float:
        return 2 * self.order

    def allocate_solution(self, n_grid: int) -> tuple[Array, Array]:
        return np.empty((self.order, n_grid)), np.empty(0)


PENALTIES: dict[str, type[Penalty]] = {"lasso": Lasso, "ridge": Ridge}
