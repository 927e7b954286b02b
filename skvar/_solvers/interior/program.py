"""A model expressed as separable terms on θ and its differences, with an interior iterate."""

import numpy as np

from ..._losses import SmoothLoss
from ..._utils.arrays import Array
from ..differences import apply_difference_operator, compute_difference_bounds
from ..problem import SHAPE_CONSTRAINTS, Model, Panel
from .barrier import BarrierTerm
from .smooth_terms import RidgeTerm, SmoothLossTerm

WARM_START_MU_FRACTION = 1e-6
"""The initial μ of a warm start, as a fraction of the initial μ of a cold start."""
MAX_HESSIAN_RATIO = 1e10
"""A barrier Hessian this many times the loss's Hessian already acts as an equality constraint."""
BOUND_ROW = -1
"""The index of the additional row that holds θ − bound, and the key of its barrier."""


class ConvexProgram:
    """The objective for one series, divided by the mean weight, and the current iterate.

    The variable is sign·(θ − level), so that every shape constrains a difference to be nonnegative.
    `values` has shape (max_order + 1, n_observations), with one row per difference order. Row 0 is
    the fit at each observation, including the covariates. `warm_start` is a nearly optimal (θ, β).
    A lower bound adds `BOUND_ROW`, and requires centered covariates.
    """

    def __init__(
        self, model: Model, panel: Panel, lam: float, warm_start: tuple[Array, Array] | None = None
    ) -> None:
        self.model, self.panel, self.mean_weight = model, panel, panel.weights.mean()
        self.weights = panel.weights / self.mean_weight
        self.shape_order, self.sign = SHAPE_CONSTRAINTS[model.shape] if model.shape else (0, 1)
        self.max_order = max(model.order, self.shape_order)
        self._is_warm_start = warm_start is not None
        self.lower_bound = -np.inf if panel.lower_bounds is None else float(panel.lower_bounds[0])
        self.has_bound = self.lower_bound > -np.inf
        self._set_scales()
        self.lam = self._clip_lam(lam / self.mean_weight) if panel.grid.size > model.order else 0.0

        self.ridge_term = None
        if self.lam > 0 and not model.penalty.has_knots:
            self.ridge_term = RidgeTerm(panel.grid, model.order, self.lam)
        self.loss_term = None
        if model.loss.is_smooth:
            assert isinstance(model.loss, SmoothLoss)
            self.loss_term = SmoothLossTerm(
                model.loss, self.weights, self.targets, self.offsets, self.sign
            )
        self.coef = np.zeros(panel.covariates.shape[1])
        self.values = np.zeros((self.max_order + 1 + self.has_bound, panel.times.size))
        mu = self.gradient_scale * self.value_scale
        if warm_start is not None:
            mu = min(mu, self._apply_warm_start(*warm_start))
        self.barriers = self._build_barriers(mu)
        if self.has_bound:
            self.barriers[BOUND_ROW] = self._build_bound_barrier(mu)

    def compute_bound_slacks(self, values: Array, coef: Array) -> Array:
        """Return θ − bound at each distinct time, given row 0 of `values` and β."""
        panel = self.panel
        levels = panel.pool_ties(values[0] - panel.covariates @ coef, panel.weights)[0]
        return self.sign * levels + (self.level - self.lower_bound)

    def get_row(self, order: int) -> Array:
        """Return a view of the differences of `order`, without the padding."""
        return self.values[order, : max(self.panel.grid.size - order, 0) if order else None]

    def compute_penalty(self, penalized: Array) -> float:
        """Return λP(θ) from the `penalized` differences, in the units of the original weights."""
        if self.ridge_term is None:
            return self.mean_weight * self.lam * np.abs(penalized).sum()
        gradient = self.ridge_term.compute_gradient(penalized)
        return float(self.mean_weight * penalized @ gradient / 2)

    def _apply_warm_start(self, levels: Array, coef: Array) -> float:
        """Set the iterate to θ = `levels` and β = `coef`, and return a μ that covers its errors."""
        panel, levels, self.coef = self.panel, self.sign * (levels - self.level), self.sign * coef
        self.values[0] = panel.expand_to_observations(levels) + panel.covariates @ self.coef
        for order in range(1, self.max_order + 1):
            self.get_row(order)[:] = apply_difference_operator(panel.grid, levels, order)
        mu = WARM_START_MU_FRACTION * self.gradient_scale * self.value_scale
        if self.lam > 0 and self.ridge_term is None:
            mu += self.lam * np.median(np.abs(self.get_row(self.model.order)))
        return mu

    def _set_scales(self) -> None:
        """Center the problem at `level`, and set the scales of θ − level and of the gradient."""
        loss, panel, weights = self.model.loss, self.panel, self.weights
        offsets = panel.apply_offsets(np.zeros(weights.size))
        if loss.has_identity_link:  # The loss depends only on the residual.
            targets = panel.targets - offsets
            self.level = (
                np.average(targets, weights=weights) if loss.is_quadratic else np.median(targets)
            )
            self.level = max(self.level, self.lower_bound)
            self.targets, self.offsets = targets - self.level, np.zeros(weights.size)
            self.value_scale = np.average(np.abs(self.targets), weights=weights)
            self.value_scale += 1e-8 * abs(self.level) + 1e-30
        else:
            mean = np.average(panel.targets, weights=weights, keepdims=True)
            self.level = loss.apply_link(mean)[0] - offsets.mean()
            self.targets, self.offsets, self.value_scale = panel.targets, offsets + self.level, 1.0
        upper_gradient = loss.compute_gradient(self.offsets + self.value_scale, self.targets)
        lower_gradient = loss.compute_gradient(self.offsets - self.value_scale, self.targets)
        magnitudes = np.abs(upper_gradient) + np.abs(lower_gradient)
        self.gradient_scale = np.average(magnitudes, weights=weights) / 2

    def _clip_lam(self, lam: float) -> float:
        """Clip `lam` to the finite range outside which it no longer changes the fit."""
        grid, order = self.panel.grid, self.model.order
        total_gradient = self.gradient_scale * self.weights.size
        time_range = (grid[-1] - grid[0]) or 1.0
        if self.model.penalty.has_knots:
            scale, power, max_factor = total_gradient, order - 1, 100.0
        else:
            scale, power, max_factor = total_gradient / self.value_scale, 2 * order - 1, 1e16
        min_gap = np.diff(grid).min(initial=1.0)
        min_lam = 1e-30 * scale * self.weights.min() * min_gap**power
        return 0.0 if lam < min_lam else min(lam, max_factor * scale * time_range**power)

    def _build_barriers(self, mu: float) -> dict[int, BarrierTerm]:
        """Return the nonsmooth terms, keyed by the difference order that they act on."""
        loss, order, grid, barriers = self.model.loss, self.model.order, self.panel.grid, {}
        if loss.is_piecewise_linear:
            quantile = loss.quantile_level
            upper = self.weights * (1 - quantile if self.sign > 0 else quantile)
            lower, residuals = self.weights - upper, self.values[0] - self.sign * self.targets
            barriers[0] = BarrierTerm.from_slopes(residuals, upper, lower, self.weights, mu)
        if 0 < self.shape_order < grid.size:
            barriers[self.shape_order] = self._build_shape_barrier(mu)
        if self.model.penalty.has_knots and self.lam > 0 and order not in barriers:
            slope = np.full(grid.size - order, self.lam)
            # At a tiny λ, unit weights would make both parts huge, and their difference inexact.
            weights = np.minimum(
                self.lam / self.gradient_scale * compute_difference_bounds(grid, order), 1.0
            )
            barriers[order] = BarrierTerm.from_slopes(
                self.get_row(order), slope, slope, weights, mu
            )
        return barriers

    def _build_bound_barrier(self, mu: float) -> BarrierTerm:
        """Return the lower bound's barrier, whose multipliers start at the gradient's scale."""
        slacks = self.compute_bound_slacks(self.values, self.coef)
        margins = np.full(slacks.size, mu / self.gradient_scale)
        barrier = BarrierTerm.from_constraint(slacks, margins, np.zeros(slacks.size), mu)
        if self.loss_term is not None:
            # Under a stiff penalty, the step at an active time results from cancellation.
            max_ratio = MAX_HESSIAN_RATIO * self.gradient_scale / self.value_scale
            barrier.max_hessian[:] = max_ratio * self.weights.size
        return barrier

    def _build_shape_barrier(self, mu: float) -> BarrierTerm:
        """Return the shape constraint's barrier.

        It starts at the differences of a slowly varying curve, reduced where their penalty would
        exceed `mu`.
        """
        grid, order = self.panel.grid, self.shape_order
        margins = (
            mu
            / self.gradient_scale
            * compute_difference_bounds(grid, order)
            / (2.0 * grid.size) ** order
        )
        margins -= np.minimum(self.get_row(order), 0.0)
        upper = np.zeros(margins.size)
        if order == self.model.order and self.ridge_term is None:
            upper += self.lam
            margins = np.minimum(margins, mu / upper)
        elif order == self.model.order and self.ridge_term is not None:
            margins = np.minimum(margins, np.sqrt(mu / self.ridge_term.lumped_hessian))
        barrier = BarrierTerm.from_constraint(self.get_row(order), margins, upper, mu)
        if self.max_order > order + 1 and self.loss_term is not None:
            # The step in this row results from cancellation, so its rounding error must not be
            # multiplied by a Hessian far above the loss's. A very large gap raises the loss's
            # effective Hessian, but only a warm start is stable with the higher limit.
            gaps = np.diff(grid)
            reference_gap = gaps.mean() if self._is_warm_start else np.median(gaps)
            range_ratios = grid.size * np.maximum(reference_gap / gaps, 1.0)
            max_ratio = MAX_HESSIAN_RATIO * self.gradient_scale / self.value_scale
            barrier.max_hessian = max_ratio * grid.size * range_ratios**2
        return barrier
