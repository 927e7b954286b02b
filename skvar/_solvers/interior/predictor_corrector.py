"""Mehrotra's predictor-corrector iteration.

The predictor is the Newton step toward μ = 0. The corrector reuses its factorization to add
centering and a second-order term.
"""

import numpy as np
from scipy.linalg.blas import daxpy

from .conjugate_gradient import ConjugateGradientSolver
from .newton_system import NewtonSystem
from .program import ConvexProgram

MIN_CENTERING_RANGE = 1e-6, 0.05
"""The minimum centering parameter σ: far above the minimum μ, and once μ has reached it."""
MIN_MU_SMOOTH, MIN_MU_NONSMOOTH = 1e-24, 5e-14
"""For each kind of loss, rounding error dominates the steps below this μ."""
BOUNDARY_MARGIN_RANGE = 1e-5, 0.01
"""The bounds on the fraction of the distance to the boundary that a step leaves."""
BLOCKED_STEP_LENGTH = 0.1
"""If the predictor is blocked before this length, μ is too small and the gap may increase."""
PROJECTED_STEP_FACTOR = 8.0
"""A projected step is up to this many times the pinball loss's maximum feasible step."""
MIN_PROJECTED_MU, MAX_PROJECTED_STEPS = 1e-9, 40
"""Projected steps perturb stationarity, so they stop at this μ or after this count."""
PROXIMAL_WEIGHT = 1e-8
"""A proximal term keeps rounding error from moving the fit where the optimum is not unique."""


class PredictorCorrector:
    """The solver state that updates the iterate of a `ConvexProgram` in place."""

    def __init__(self, program: ConvexProgram) -> None:
        self.program, self.barriers = program, program.barriers
        self.system = NewtonSystem(
            program.panel, program.max_order, program.sign * program.has_bound
        )
        self._cg_solver = None
        if program.ridge_term is not None and not program.ridge_term.is_diagonal:
            self._cg_solver = ConjugateGradientSolver(self.system, program.ridge_term)
        self.hessian, self.rhs, self.step = np.zeros((3, *self.system.shape))
        self.total_weight = sum(barrier.total_weight for barrier in self.barriers.values())
        self._n_projected_steps = 0
        self.duality_gap, self._gap_has_increased, self._is_projected = np.inf, False, False

    @property
    def mu(self) -> float:
        """The barrier parameter, relative to the scale of one term of the objective."""
        program, total_weight = self.program, self.total_weight or 1.0
        return self.duality_gap / (total_weight * program.gradient_scale * program.value_scale)

    def compute_predictor(self) -> float:
        """Compute the affine scaling step, and return its maximum feasible length."""
        self._assemble_system()
        self.system.factorize_hessian(self.hessian)
        max_length = min(self._solve_system().values(), default=1.0)
        self.duality_gap, previous_gap = self._compute_gap(0.0), self.duality_gap
        self._gap_has_increased |= self.duality_gap > previous_gap
        return max_length

    def compute_step_norm(self) -> float:
        """Return the predictor's relative norm, or 0 for a nonsmooth loss, where it is no guide."""
        if (loss_term := self.program.loss_term) is None:
            return 0.0
        return loss_term.compute_step_norm(self.step[0]) / self.program.value_scale

    def compute_corrector(self, predictor_length: float) -> float:
        """Compute the corrected step, and return its length, or 0 if the step is not finite."""
        step_length, loss_term = 1.0, self.program.loss_term
        if self.barriers:
            centering = self._compute_centering(predictor_length)
            # If the curvature varies, a short predictor estimates the second-order term poorly.
            has_fixed_curvature = loss_term is None or loss_term.loss.is_quadratic
            second_order_weight = 1.0 if has_fixed_curvature else min(2.0 * predictor_length, 1.0)
            target_mu = centering * self.duality_gap / self.total_weight
            for order, barrier in self.barriers.items():
                barrier.add_corrector(target_mu, second_order_weight, self.rhs[order])
            max_length = self._select_max_length(self._solve_system())
            step_length = min(1.0, (1 - np.clip(centering, *BOUNDARY_MARGIN_RANGE)) * max_length)
            # Full steps can cycle, alternately increasing and decreasing the duality gap.
            if (
                self._gap_has_increased
                and predictor_length > BLOCKED_STEP_LENGTH
                and self._compute_gap(step_length) > self.duality_gap
            ):
                step_length /= 2
        if not np.isfinite(self.step[0].sum()):
            return 0.0
        if loss_term is not None:
            step_length = loss_term.backtrack_step(
                self.program.values[0], self.step[0], step_length
            )
        return float(step_length)

    def take_step(self, step_length: float) -> None:
        """Update the iterate by `step_length` times the corrected step."""
        daxpy(self.step.reshape(-1), self.program.values.reshape(-1), a=step_length)
        self.program.coef += step_length * self.coef_step
        for order, barrier in self.barriers.items():
            if order == 0 and self._is_projected:
                barrier.take_projected_step(step_length)
            else:
                barrier.take_step(step_length)

    def _assemble_system(self) -> None:
        """Fill `hessian` and `rhs` for the predictor step."""
        program, hessian, rhs = self.program, self.hessian, self.rhs
        for order in self.barriers:
            hessian[order] = rhs[order] = 0.0
        if program.loss_term is not None:
            program.loss_term.write_newton_terms(program.values[0], hessian[0], rhs[0])
        else:  # The proximal term must stay far below the gradient of a small penalty.
            gradient_scale = min(program.gradient_scale, program.lam) or program.gradient_scale
            proximal_hessian = PROXIMAL_WEIGHT * gradient_scale / program.value_scale
            np.multiply(program.weights, proximal_hessian, out=hessian[0])
        if (ridge_term := program.ridge_term) is not None:
            row = np.s_[ridge_term.order, : ridge_term.size]
            hessian[row] = ridge_term.lumped_hessian
            rhs[row] = -ridge_term.compute_gradient(program.values[row])
        if self._cg_solver is not None:
            self._cg_solver.start_iteration(program.values, self.mu)
        for order, barrier in self.barriers.items():
            barrier.add_newton_terms(hessian[order], rhs[order])

    def _compute_centering(self, predictor_length: float) -> float:
        """Return Mehrotra's centering parameter σ = (predicted gap / gap)³, bounded below."""
        loss_term = self.program.loss_term
        min_mu = MIN_MU_NONSMOOTH if loss_term is None else MIN_MU_SMOOTH
        min_centering = np.clip(min_mu / self.mu, *MIN_CENTERING_RANGE)
        if loss_term is not None:  # The active set must not converge before the loss does.
            relative_error = loss_term.linearization_error / self.duality_gap
            min_centering = max(min_centering, min(relative_error, 1.0))
        predicted_gap = self._compute_gap(min(predictor_length, 1.0))
        return max((predicted_gap / self.duality_gap) ** 3, min_centering)

    def _select_max_length(self, max_lengths: dict[int, float]) -> float:
        """Decide whether to take a projected step, and return the maximum step length.

        Among many pinball residuals a few always block the step. Projection limits only those.
        """
        loss_length = max_lengths.pop(0, np.inf)
        difference_length = min(max_lengths.values(), default=np.inf)
        self._is_projected = (
            loss_length < min(0.5, (1 - BOUNDARY_MARGIN_RANGE[1]) * difference_length)
            and self.mu > MIN_PROJECTED_MU
            and self._n_projected_steps < MAX_PROJECTED_STEPS
        )
        if self._is_projected:
            self._n_projected_steps += 1
            loss_length *= PROJECTED_STEP_FACTOR
        return min(loss_length, difference_length)

    def _compute_gap(self, step_length: float) -> float:
        """Return the duality gap after a step of `step_length`."""
        return np.float64(sum(term.compute_gap(step_length) for term in self.barriers.values()))

    def _solve_system(self) -> dict[int, float]:
        """Solve for the step, and return each barrier's maximum feasible step length."""
        self.coef_step = (self._cg_solver or self.system).solve_step(self.rhs, self.step)
        return {order: term.recover_step(self.step[order]) for order, term in self.barriers.items()}
