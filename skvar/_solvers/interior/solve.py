"""Fit any model by the interior-point method, and convert the result to a `Solution`."""

import numpy as np

from ..._utils.arrays import Array
from ..completion import complete_solution
from ..problem import KKT_TOLERANCE, Model, Panel, Solution
from .central_path import follow_central_path
from .crossover import CrossoverResult
from .edf import compute_edf
from .program import ConvexProgram


def solve_interior_point(
    model: Model, panel: Panel, lam: float, warm_start: tuple[Array, Array] | None = None
) -> Solution:
    """Minimize Σ weight·loss(θ(time) + covariates·β + offset, target) + λP(θ) for one series.

    `warm_start` is a nearly optimal (θ, β), with shapes (n_times,) and (n_covariates,).
    """
    # Intermediate overflow is harmless, because the result is checked by its KKT violation.
    with np.errstate(all="ignore"):
        program = ConvexProgram(model, panel, lam, warm_start)
        result = follow_central_path(program)
        if not result.violation <= KKT_TOLERANCE:  # A restart discards accumulated rounding error.
            warm_start = _recover_levels(program, result), program.sign * result.coef
            restarted = ConvexProgram(model, panel, lam, warm_start)
            if (candidate := follow_central_path(restarted)).violation < result.violation:
                program, result = restarted, candidate
        penalized = program.sign * result.rows[model.order]
        exact_differences = penalized if model.order in program.barriers else None
        levels = _recover_levels(program, result)
        solution = complete_solution(model, panel, levels, program.lam, exact_differences)
        solution.penalty[0] = program.compute_penalty(penalized) if lam < np.inf else 0.0
        edf = compute_edf(program, result)
    solution.coef, solution.solver = program.sign * result.coef, "interior_point"
    solution.violation[0], solution.n_iter[0] = result.violation, result.n_iter
    solution.edf = None if edf is None else np.array([edf], float)
    return solution


def _recover_levels(program: ConvexProgram, result: CrossoverResult) -> Array:
    """Return θ with the program's centering and sign undone, shape (n_times,)."""
    levels = result.rows[0] * program.targets.any()  # A constant y is fitted exactly.
    if 1 in program.barriers:  # Constant segments and monotonicity must hold despite rounding.
        is_segment_start = np.append(True, result.rows[1] != 0)
        levels = levels[is_segment_start][np.cumsum(is_segment_start) - 1]
        levels = np.maximum.accumulate(levels) if program.shape_order == 1 else levels
    is_at_bound = program.sign * levels <= program.lower_bound - program.level
    return np.where(is_at_bound, program.lower_bound, program.level + program.sign * levels)
