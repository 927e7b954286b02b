"""The primal-dual barrier for the cost upper·max(v, 0) + lower·max(−v, 0).

This covers an absolute value, the pinball loss and, with `lower` infinite, the constraint v ≥ 0.
Each v is split into nonnegative parts, v = positive − negative, and its dual variable y has a slack
to each bound of [−lower, upper]. At the optimum each part or its slack is zero (complementarity).
On the central path their product is a weight times the barrier parameter μ. Eliminating the parts
and slacks from the Newton system leaves one Hessian entry per v, which diverges only if v → 0.
"""

from typing import NamedTuple, Self

import numpy as np

from ..._utils.arrays import Array
from ..._utils.compilation import (
    EPSILON,
    compile_inline,
    compile_kernel,
    compile_vectorized,
    update_max_abs_bits,
)

MIN_RETAINED_FRACTION = 0.3
"""A projected step leaves at least this fraction of each part and slack."""
MAX_STEP_LENGTH = 1e3
"""This step length is reported if no bound blocks the step."""

type PartsAndSlacks = tuple[float, float, float, float]
"""One value each for the positive part, negative part, upper slack and lower slack."""
type GapCoefficients = tuple[float, float, float]
"""The current duality gap Σ part·slack, its target, and the step's second-order term."""


class BarrierIterate(NamedTuple):
    """The primal parts and dual slacks, each of shape (n_values,)."""

    positive: Array
    negative: Array
    upper_slack: Array
    """The slack upper − y, which is complementary to `positive`."""
    lower_slack: Array
    """The slack y + lower, which is complementary to `negative`."""
    primal_residual: Array
    """The residual positive − negative − v, which a full step removes."""
    is_two_sided: bool
    """If false, `negative` is fixed at zero."""


class BarrierStep(NamedTuple):
    """The stored part of a Newton step. Recomputing the rest is faster than loading it."""

    hessian: Array
    dual_step: Array
    """The change in y."""
    positive_target: Array
    """The target for positive·upper_slack, as a fraction of its current value."""
    negative_target: Array
    """The target for negative·lower_slack, as a fraction of its current value."""


class BarrierTerm:
    """The barrier for one row of values, whose central path has the products weights·μ."""

    def __init__(self, iterate: BarrierIterate, upper: Array, weights: Array, mu: float) -> None:
        self.iterate, self.upper, self.weights = iterate, upper, weights
        self.total_weight = (1 + iterate.is_two_sided) * weights.sum()
        self.max_hessian = np.full(upper.size, np.inf)
        self.rounding = 16 * EPSILON * np.minimum(iterate.positive, iterate.negative)
        """The rounding error that cancellation of the initial parts may leave in v."""
        self._initial_mu, self._step = mu, BarrierStep(*np.zeros((4, upper.size)))
        self._is_corrected, self._gap_coefficients = False, (0.0, 0.0, 0.0)

    @classmethod
    def from_slopes(
        cls, values: Array, upper: Array, lower: Array, weights: Array, mu: float
    ) -> Self:
        """Start a two-sided term on the central path at `values` and `mu`."""
        half_width = 2 * mu * weights / (upper + lower)
        denominator = np.sqrt(half_width * half_width + values * values) + np.abs(values)
        min_part = half_width * (1 + half_width / denominator) / 2
        positive, negative = min_part + np.maximum(values, 0), min_part + np.maximum(-values, 0)
        slacks = mu * weights / positive, mu * weights / negative
        iterate = BarrierIterate(positive, negative, *slacks, np.zeros(upper.size), True)
        return cls(iterate, upper, weights, mu)

    @classmethod
    def from_constraint(cls, values: Array, margins: Array, upper: Array, mu: float) -> Self:
        """Start a term for the constraint v ≥ 0, at least `margins` away from the bound."""
        positive, ones = np.maximum(values, 0) + margins, np.ones(values.size)
        slacks = mu / positive, ones.copy()
        iterate = BarrierIterate(positive, np.zeros(values.size), *slacks, positive - values, False)
        return cls(iterate, upper, ones, mu)

    @property
    def values(self) -> Array:
        """The values v that the parts represent."""
        return self.iterate.positive - self.iterate.negative

    @property
    def duals(self) -> Array:
        """The dual variables y, which converge to a subgradient of the cost."""
        return self.upper - self.iterate.upper_slack

    def add_newton_terms(self, hessian: Array, rhs: Array) -> None:
        """Add this term's Hessian and right-hand side for the predictor (affine scaling) step."""
        self._is_corrected = False
        _add_newton_terms(
            self.iterate, self.upper, self.max_hessian, self._step.hessian, hessian, rhs
        )

    def recover_step(self, primal_step: Array) -> float:
        """Compute the dual step from the step in v, and return the maximum feasible step length."""
        max_decrease, self._gap_coefficients = _recover_step(
            self.iterate, self._step, self._is_corrected, primal_step
        )
        return 1 / max(max_decrease, 1 / MAX_STEP_LENGTH)

    def compute_gap(self, step_length: float) -> float:
        """Return the duality gap Σ part·slack after a step of `step_length`."""
        current, target, second_order = self._gap_coefficients
        return (1 - step_length) * current + step_length * (target + step_length * second_order)

    def add_corrector(self, mu: float, second_order_weight: float, rhs: Array) -> None:
        """Add centering toward `mu` and Mehrotra's weighted second-order correction to `rhs`."""
        self._is_corrected = True
        _add_corrector(
            self.iterate, self._step, self.weights, mu, second_order_weight, self._initial_mu, rhs
        )

    def take_step(self, step_length: float) -> None:
        """Update the iterate along the corrected step."""
        _take_step(self.iterate, self._step, step_length)

    def take_projected_step(self, step_length: float) -> None:
        """Step beyond the maximum feasible length, and project the blocking entries back inside."""
        _take_projected_step(self.iterate, self._step, step_length)

    def predict_active_set(self, step_length: float, include_weak: bool) -> tuple[Array, Array]:
        """Return v after a predictor step of `step_length`, and a mask of the entries with v → 0.

        The mask uses the Tapia indicator: a full predictor step leaves an inactive part unchanged,
        removes an active one, and halves a weakly active one, which counts if `include_weak`.
        """
        values, relative_steps = np.empty((2, self.upper.size))
        _predict_values(self.iterate, self._step, step_length, values, relative_steps)
        return values, relative_steps < (-0.25 if include_weak else -0.75)


@compile_kernel
def _add_newton_terms(
    iterate: BarrierIterate,
    upper: Array,
    max_hessian: Array,
    barrier_hessian: Array,
    hessian: Array,
    rhs: Array,
) -> None:
    """Write `barrier_hessian`, add it to `hessian`, and add the predictor's terms to `rhs`."""
    positive, negative, upper_slack, lower_slack, primal_residual, _ = iterate
    for i in range(upper.size):
        denominator = positive[i] * lower_slack[i] + negative[i] * upper_slack[i]
        entry = upper_slack[i] * lower_slack[i] / denominator
        entry = entry if entry < max_hessian[i] else max_hessian[i]
        term = upper_slack[i] - upper[i] - entry * (positive[i] - negative[i] - primal_residual[i])
        barrier_hessian[i], hessian[i], rhs[i] = entry, hessian[i] + entry, rhs[i] + term


@compile_inline
def _compute_relative_steps(
    iterate: BarrierIterate, i: int, dual_step: float, targets: tuple[float, float]
) -> PartsAndSlacks:
    """Return the step divided by the iterate. For a part and its slack these sum to target − 1."""
    upper_slack = -dual_step / iterate.upper_slack[i]
    lower_slack = dual_step / iterate.lower_slack[i] if iterate.is_two_sided else 0.0
    negative = targets[1] - 1 - lower_slack if iterate.is_two_sided else 0.0
    return targets[0] - 1 - upper_slack, negative, upper_slack, lower_slack


@compile_inline
def _select_max(first: float, second: float) -> float:
    return first if first > second else second


@compile_vectorized
def _write_dual_step(
    iterate: BarrierIterate, step: BarrierStep, is_corrected: bool, primal_step: Array
) -> tuple[float, GapCoefficients]:
    """Run the loop of `_recover_step`, compiled separately so that its sums are vectorized."""
    positive, negative, upper_slack, lower_slack, primal_residual, _ = iterate
    max_decrease_bits, current, target, second_order = np.int64(0), 0.0, 0.0, 0.0
    for i in range(positive.size):
        targets = (step.positive_target[i], step.negative_target[i]) if is_corrected else (0.0, 0.0)
        shift = positive[i] * (targets[0] - 1) - negative[i] * (targets[1] - 1) + primal_residual[i]
        dual_step = step.hessian[i] * (primal_step[i] - shift)
        relative = _compute_relative_steps(iterate, i, dual_step, targets)
        decrease = _select_max(
            _select_max(-relative[0], -relative[1]), _select_max(-relative[2], -relative[3])
        )
        max_decrease_bits = update_max_abs_bits(max_decrease_bits, _select_max(decrease, 0.0))
        upper_gap, lower_gap = positive[i] * upper_slack[i], negative[i] * lower_slack[i]
        current += upper_gap + lower_gap
        target += upper_gap * targets[0] + lower_gap * targets[1]
        upper_error, lower_error = relative[0] * relative[2], relative[1] * relative[3]
        second_order += upper_gap * upper_error + lower_gap * lower_error
        step.dual_step[i] = dual_step
    return np.int64(max_decrease_bits).view(np.float64), (current, target, second_order)


@compile_kernel
def _recover_step(
    iterate: BarrierIterate, step: BarrierStep, is_corrected: bool, primal_step: Array
) -> tuple[float, GapCoefficients]:
    """Write `step.dual_step`. Return the largest relative decrease and the gap's coefficients."""
    return _write_dual_step(iterate, step, is_corrected, primal_step)


@compile_inline
def _compute_target(inverse_mu: float, mu: float, initial_mu: float, error: float) -> float:
    """Return the relative target of one product, whose current μ is 1 / `inverse_mu`.

    After a blocked step the correction raises μ, which unblocks it, but not above `initial_mu`.
    """
    target, limit = mu * inverse_mu - error, initial_mu * inverse_mu
    return limit if target > limit else -limit if target < -limit else target


@compile_kernel
def _add_corrector(
    iterate: BarrierIterate,
    step: BarrierStep,
    weights: Array,
    mu: float,
    second_order_weight: float,
    initial_mu: float,
    rhs: Array,
) -> None:
    """Write the targets of `step`, and add their contribution to `rhs`."""
    positive, negative, upper_slack, lower_slack, _, is_two_sided = iterate
    for i in range(positive.size):
        relative = _compute_relative_steps(iterate, i, step.dual_step[i], (0.0, 0.0))
        inverse_mu = weights[i] / (positive[i] * upper_slack[i])
        error = second_order_weight * relative[0] * relative[2]
        positive_target = _compute_target(inverse_mu, mu, initial_mu, error)
        inverse_mu = weights[i] / (negative[i] * lower_slack[i])
        error = second_order_weight * relative[1] * relative[3]
        negative_target = _compute_target(inverse_mu, mu, initial_mu, error)
        negative_target = negative_target if is_two_sided else 0.0
        rhs[i] += step.hessian[i] * (positive[i] * positive_target - negative[i] * negative_target)
        step.positive_target[i], step.negative_target[i] = positive_target, negative_target


@compile_inline
def _compute_next_entry(
    iterate: BarrierIterate, step: BarrierStep, i: int, step_length: float
) -> PartsAndSlacks:
    """Return the parts and slacks of entry `i` after a corrected step of `step_length`."""
    targets = step.positive_target[i], step.negative_target[i]
    relative = _compute_relative_steps(iterate, i, step.dual_step[i], targets)
    return (
        iterate.positive[i] * (1 + step_length * relative[0]),
        iterate.negative[i] * (1 + step_length * relative[1]),
        iterate.upper_slack[i] * (1 + step_length * relative[2]),
        iterate.lower_slack[i] * (1 + step_length * relative[3]),
    )


@compile_kernel
def _take_step(iterate: BarrierIterate, step: BarrierStep, step_length: float) -> None:
    positive, negative, upper_slack, lower_slack, primal_residual, is_two_sided = iterate
    for i in range(positive.size):
        entry = _compute_next_entry(iterate, step, i, step_length)
        positive[i], negative[i], upper_slack[i], lower_slack[i] = entry
    for i in range(0 if is_two_sided else primal_residual.size):
        primal_residual[i] *= 1 - step_length


@compile_kernel
def _take_projected_step(iterate: BarrierIterate, step: BarrierStep, step_length: float) -> None:
    """Take the step, then shift the parts and y to retain `MIN_RETAINED_FRACTION` of each value.

    An equal shift of both parts leaves v unchanged. The next iteration corrects the shift of y.
    """
    positive, negative, upper_slack, lower_slack, _, _ = iterate
    for i in range(positive.size):
        entry = _compute_next_entry(iterate, step, i, step_length)
        positive_deficit = MIN_RETAINED_FRACTION * positive[i] - entry[0]
        negative_deficit = MIN_RETAINED_FRACTION * negative[i] - entry[1]
        upper_deficit = MIN_RETAINED_FRACTION * upper_slack[i] - entry[2]
        lower_deficit = MIN_RETAINED_FRACTION * lower_slack[i] - entry[3]
        primal_shift = _select_max(_select_max(positive_deficit, negative_deficit), 0.0)
        dual_shift = _select_max(upper_deficit, 0.0) - _select_max(lower_deficit, 0.0)
        positive[i], negative[i] = entry[0] + primal_shift, entry[1] + primal_shift
        upper_slack[i], lower_slack[i] = entry[2] + dual_shift, entry[3] - dual_shift


@compile_kernel
def _predict_values(
    iterate: BarrierIterate,
    step: BarrierStep,
    step_length: float,
    values: Array,
    relative_steps: Array,
) -> None:
    """Write v after a predictor step, and the relative step of the larger part of each v."""
    for i in range(values.size):
        positive, negative = iterate.positive[i], iterate.negative[i]
        relative = _compute_relative_steps(iterate, i, step.dual_step[i], (0.0, 0.0))
        next_positive = positive * (1 + step_length * relative[0])
        values[i] = next_positive - negative * (1 + step_length * relative[1])
        relative_steps[i] = relative[0] if positive > negative else relative[1]
