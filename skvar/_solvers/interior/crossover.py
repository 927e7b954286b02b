"""Crossover from an iterate near the end of the central path to a solution with exact zeros.

It identifies the active set and rounds onto that face. It does not pivot to a basic solution.
"""

from typing import NamedTuple

import numpy as np

from ..._utils.arrays import Array
from .optimality import (
    compute_bound_violation,
    compute_difference_violation,
    compute_residual_violation,
    compute_stationarity_violation,
)
from .predictor_corrector import PredictorCorrector

ZERO_EFFECT_TOLERANCE = 1e-9
"""Differences whose combined relative effect on θ is below this are rounding errors."""
MAX_ACTIVE_EFFECT = 1e-5
"""A difference with a larger relative effect on θ stays nonzero, even if the step is reducing it,
as a step between equally optimal fits may."""


class CrossoverResult(NamedTuple):
    """A solution of a `ConvexProgram` whose active differences are exactly zero."""

    rows: list[Array]
    """The program's variable at each distinct time, followed by its differences of each order."""
    coef: Array
    n_interpolated: int
    """The number of observations with a zero residual under the pinball loss, above the bound."""
    violation: float
    n_iter: int
    is_at_bound: Array
    """The mask of the distinct times at which θ equals the lower bound."""


def run_crossover(
    solver: PredictorCorrector, max_length: float, error: float, n_iter: int
) -> CrossoverResult:
    """Apply the predictor step, set the active differences to zero, and check the KKT conditions.

    `error` is the violation already measured from the duality gap and the step norm.
    """
    program, step_length = solver.program, min(max_length, 1.0) if np.isfinite(error) else 0.0
    panel, grid = program.panel, program.panel.grid
    values, coef = program.values, program.coef.copy()
    if step_length:
        values, coef = values + step_length * solver.step, coef + step_length * solver.coef_step
    rows = [panel.pool_ties(values[0] - panel.covariates @ coef, panel.weights)[0]]
    # With a nonsmooth loss, the path ends before weakly active differences become negligible.
    include_weak = program.loss_term is not None
    is_at_bound = np.zeros(grid.size, bool)
    if program.has_bound:
        slacks = program.compute_bound_slacks(values, coef) / program.value_scale
        is_at_bound = slacks < ZERO_EFFECT_TOLERANCE
        rows[0] = np.where(
            is_at_bound, program.sign * (program.lower_bound - program.level), rows[0]
        )
    is_flat = is_at_bound
    for order in range(1, program.max_order + 1):
        is_flat = is_flat[1:] & is_flat[:-1]
        barrier = program.barriers.get(order)
        row = values[order, : max(grid.size - order, 0)].copy()
        if barrier is not None:
            row, is_active = barrier.predict_active_set(step_length, include_weak)
            row = row if step_length else barrier.values  # The step may be NaN.
            effects = np.abs(row) * ((grid[-1] - grid[0]) ** (order - 1) / program.value_scale)
            is_active &= effects < MAX_ACTIVE_EFFECT
            is_active |= np.abs(row) < barrier.rounding
            row[is_active | (effects * np.count_nonzero(~is_active) < ZERO_EFFECT_TOLERANCE)] = 0.0
        if order > 1 and program.model.penalty.has_knots:  # A difference of two zeros is zero.
            row[(rows[-1][1:] == 0) & (rows[-1][:-1] == 0)] = 0.0
        if barrier is not None:
            row[is_flat] = 0.0
        rows.append(row)
    n_interpolated = 0
    if 0 in program.barriers:
        is_interpolated = program.barriers[0].predict_active_set(0.0, include_weak=True)[1]
        n_interpolated = int((is_interpolated & ~panel.expand_to_observations(is_at_bound)).sum())
    violation = max(
        compute_difference_violation(program, rows),
        compute_residual_violation(program),
        compute_bound_violation(program),
        compute_stationarity_violation(program),
        error,
    )
    return CrossoverResult(rows, coef, n_interpolated, violation, n_iter, is_at_bound)
