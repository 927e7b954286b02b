"""Follow the central path to the limit of floating-point precision.

That precision separates the knots from the zero differences. Unlike an active set method, this one
tolerates the degeneracy of constant segments, where the constraints are redundant and their
multipliers are not unique.
"""

import numpy as np

from ..problem import KKT_TOLERANCE
from .crossover import CrossoverResult, run_crossover
from .predictor_corrector import PredictorCorrector
from .program import ConvexProgram

MAX_ITER = 300
TARGET_VIOLATION = KKT_TOLERANCE / 100
MAX_STALLED_CERTIFIED = 3
"""After this many checks without progress, a certified iterate is accepted above the target."""
MAX_STALLED_UNCERTIFIED = 30
"""After this many checks without progress, an uncertified iterate is returned."""
MIN_STEP_NORM = 1e-12
"""After a step with this relative norm, the next step would be rounding error."""
GAP_SCALE = 1e-4
"""μ is compared with this fraction of an objective term, because slacks can be as small as 1/n."""


def follow_central_path(program: ConvexProgram) -> CrossoverResult:
    """Iterate from the program's current iterate, and return the best crossover result."""
    solver, polish = PredictorCorrector(program), program.model.polish
    # An observation affects the iterate only once μ is far below its term of the objective.
    gap_scale = GAP_SCALE
    if program.loss_term is not None:
        gap_scale = np.clip(program.weights.min(), GAP_SCALE**3, GAP_SCALE)
    best, n_stalled, step_length, step_norm = None, 0, 1.0, np.inf
    for n_iter in range(1, MAX_ITER + 1):
        max_length, previous_norm = solver.compute_predictor(), step_norm
        step_norm = solver.compute_step_norm()
        error = float(np.max([step_norm, solver.mu / gap_scale]))
        # While convergence is fast, more steps reduce the constraint errors to rounding level.
        is_converging = polish and MIN_STEP_NORM < step_norm < previous_norm / 10
        is_blocked = error <= KKT_TOLERANCE and step_length < 0.5
        if (error <= TARGET_VIOLATION and not is_converging) or is_blocked or n_iter == MAX_ITER:
            result = run_crossover(solver, max_length, error, n_iter)
            n_stalled += 1
            if best is None or _is_improvement(result.violation, best.violation):
                best, n_stalled = result, 0
            is_certified = best.violation <= KKT_TOLERANCE
            max_stalled = MAX_STALLED_CERTIFIED if is_certified else MAX_STALLED_UNCERTIFIED
            target = TARGET_VIOLATION if polish else KKT_TOLERANCE
            if best.violation <= target or n_stalled >= max_stalled:
                break
        elif (
            best is not None
            and best.violation <= KKT_TOLERANCE
            and n_iter > best.n_iter + MAX_STALLED_CERTIFIED
        ):
            break
        step_length = solver.compute_corrector(max_length)
        if not step_length > 0:
            break
        solver.take_step(step_length)
    return best or run_crossover(solver, max_length, np.inf, n_iter)


def _is_improvement(violation: float, best: float) -> bool:
    """Return whether `violation` halves `best`, reaches the target, or is the first certified."""
    return violation <= max(best / 2, TARGET_VIOLATION) or violation <= KKT_TOLERANCE < best
