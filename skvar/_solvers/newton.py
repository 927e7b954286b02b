"""The proximal Newton method for any smooth loss, with offsets.

Each iteration solves a penalized least-squares subproblem with the gradient and curvature of the
loss. θ is optimal if it solves such a subproblem, and the subproblem's gradient at θ equals that
of the loss. The reported violation is the larger of the errors in these two conditions. The
series of a panel iterate together, and each has its own stopping test.
"""

from typing import NamedTuple

import numpy as np

from .._losses import SmoothLoss
from .._utils.arrays import Array, LeastSquaresData
from .._utils.compilation import (
    EPSILON,
    compile_inline,
    compile_inplace_kernel,
    compile_shared,
    compile_vectorized,
    make_record_dtype,
    update_max_abs_bits,
)
from .._utils.memory import raise_trim_threshold
from .initialization import build_initial_problem
from .least_squares import LeastSquaresSolver
from .problem import KKT_TOLERANCE, MIN_RELATIVE_GRADIENT_SCALE, Model, Panel, Solution

MAX_ITERATIONS = 300
INITIAL_DAMPING, MIN_DAMPING = 0.04, 1e-7
ARMIJO_CONSTANT = 1e-3
PEAK_BYTES_PER_POINT = 400
"""An upper bound on the memory of a fit, with that of the previous result."""

VALUE, GRADIENT, CURVATURE, SAFEGUARDED_CURVATURE = range(4)
"""The rows of an array of loss terms."""

STATUS_DTYPE = make_record_dtype(
    [
        ("loss", np.float64),
        ("penalty", np.float64),
        ("damping", np.float64),  # The weight of the safeguarded curvature, from 0 to 1.
        ("min_gradient_scale", np.float64),  # The floor of the denominator of gradient_error.
        ("gradient_error", np.float64),  # The relative error of the last subproblem's gradient.
        ("tolerance", np.float64),  # The gradient_error at which the series has converged.
        ("can_terminate", np.bool_),
        ("directional_derivative", np.float64),  # That of the objective along the Newton step.
        ("step_norm", np.float64),  # The maximum norm of the full Newton step.
        ("step_size", np.float64),  # The fraction of the Newton step that is being tried.
        ("n_iter", np.int64),
    ]
)


class NewtonState(NamedTuple):
    """The arrays that the kernels share. The first four are per series, the rest per grid point."""

    starts: Array
    status: Array
    """The scalar state of each series, with dtype `STATUS_DTYPE`."""
    proposal_penalty: Array
    """The penalty term at `proposal`."""
    violation: Array
    weights: Array
    iterate: Array
    """The current θ."""
    previous_iterate: Array
    previous_curvature: Array
    working_weights: Array
    """The weights of the least-squares subproblem."""
    working_response: Array
    """The targets of the least-squares subproblem."""
    proposal: Array
    """The solution of the subproblem, which is θ after a full Newton step."""


class SmoothSolver:
    """Fits the series of a panel, ignoring covariates."""

    def __init__(self, model: Model, panel: Panel) -> None:
        self.model, self.panel, self.series = model, panel, panel.grid_series
        if not model.loss.is_quadratic:
            raise_trim_threshold(PEAK_BYTES_PER_POINT * panel.times.size)
        self.least_squares = LeastSquaresSolver(model, self.series, panel.lower_bounds)
        # The lasso's KKT check takes a third of a solve, and a search does not need a certificate.
        self.skips_kkt = model.tolerance > KKT_TOLERANCE and model.penalty.has_knots
        self.points: LeastSquaresData | None = None
        if model.loss.is_quadratic:
            targets = panel.targets if panel.offsets is None else panel.targets - panel.offsets
            targets, weights = panel.pool_ties(targets, panel.weights)
            self.points = panel.grid, weights, targets

    def solve(
        self,
        lams: Array,
        start: Solution | None = None,
        series_indices: Array | None = None,
        warm_start: bool = True,
    ) -> Solution:
        """Fit the series at `series_indices` (by default all) at their λ, overwriting `start`.

        Unless the loss is quadratic, a warm start must satisfy the panel's lower bounds, and its
        penalty term must be evaluated at `lams`.
        """
        solution = start or Solution.from_penalty(self.model.penalty, self.series)
        warm_start = warm_start and start is not None
        indices = np.arange(lams.size) if series_indices is None else series_indices
        if self.points is None:
            _run_proximal_newton(self, lams, solution, indices, warm_start)
        else:
            # The least-squares objective has a factor of ½ that the squared error does not.
            arguments = 0.5 * lams, solution, indices, warm_start, not self.skips_kkt
            self.least_squares.solve(self.points, *arguments)
            if self.skips_kkt:
                solution.violation.fill(0.0)
            if lams.size == 1:  # A scalar operation takes a fifth of the time.
                solution.penalty[0] *= 2.0
            else:
                solution.penalty[indices] *= 2.0
        return solution


def _run_proximal_newton(
    solver: SmoothSolver, lams: Array, solution: Solution, active: Array, warm_start: bool
) -> None:
    """Iterate until every series in `active` has terminated, writing the result to `solution`."""
    model, loss, panel, series = solver.model, solver.model.loss, solver.panel, solver.series
    assert isinstance(loss, SmoothLoss)
    weights = panel.pool_ties(panel.weights, panel.weights)[1]
    if warm_start:
        points = panel.grid, np.ones(weights.size), np.zeros(weights.size)
    else:
        points = build_initial_problem(model, loss, panel, lams)
        solver.least_squares.solve(points, lams, solution, active, check_kkt=False)
    previous_iterate, previous_curvature = np.zeros((2, weights.size))
    state = NewtonState(
        starts=series.starts,
        status=np.zeros(len(series), STATUS_DTYPE),
        proposal_penalty=solution.penalty,
        violation=solution.violation,
        weights=weights,
        iterate=solution.levels.copy(),
        previous_iterate=previous_iterate,
        previous_curvature=previous_curvature,
        working_weights=points[1],
        working_response=points[2],
        proposal=solution.levels,
    )
    bounds = panel.series.starts.repeat(2)[1:-1].reshape(-1, 2)
    observation_terms = np.empty((4, panel.times.size))

    def update_loss_terms(series_indices: Array) -> Array:
        """Recompute the terms of the given series. Return those of all, shape (4, n_grid)."""
        fit = panel.apply_offsets(panel.expand_to_observations(state.iterate))
        selected_bounds = bounds.take(series_indices, axis=0)
        loss.fill_terms(selected_bounds, fit, panel.targets, loss.parameter, observation_terms)
        return panel.pool_ties(observation_terms, panel.weights)[0]

    # From a cold start, a loose tolerance can stop far enough from the optimum to mislead a search.
    tolerance = model.tolerance if warm_start else KKT_TOLERANCE
    active, is_inexact = active.copy(), tolerance > KKT_TOLERANCE
    terms = update_loss_terms(active)
    _initialize_status(state, active, terms, 0.0 if model.polish else tolerance)
    while active.size:
        check_kkt = _build_subproblems(state, active, terms) and not is_inexact
        solver.least_squares.solve(points, lams, solution, active, True, check_kkt)
        if is_inexact:
            solution.violation[active] = 0.0
        _start_line_search(state, active)
        pending = active.copy()
        while pending.size:
            terms = update_loss_terms(pending)
            pending = pending[: _backtrack_steps(state, pending, terms, loss.safe_step_norm)]
        active = active[: _remove_terminated(state, active, solution.n_iter)]


@compile_shared
def _get_grid_range(starts: Array, series: int) -> range:
    """Return the grid indices of a series, unsigned so that loops over them can be vectorized."""
    return range(np.uint64(starts[series]), np.uint64(starts[series + 1]))


@compile_vectorized
def _compute_weighted_sum(state: NewtonState, series: int, values: Array) -> tuple[float, float]:
    """Return the weighted sum of `values` over a series, and a bound on its rounding error."""
    total = abs_total = 0.0
    for i in _get_grid_range(state.starts, series):
        total += state.weights[i] * values[i]
        abs_total += state.weights[i] * abs(values[i])
    return total, 64 * EPSILON * abs_total


@compile_inplace_kernel
def _initialize_status(state: NewtonState, active: Array, terms: Array, tolerance: float) -> None:
    """Set the objective, the damping and the tolerances. A `tolerance` of 0 requests polishing."""
    for series in active:
        status, start, stop = state.status[series], state.starts[series], state.starts[series + 1]
        status.loss = _compute_weighted_sum(state, series, terms[VALUE])[0]
        status.penalty = state.proposal_penalty[series]
        total_curvature = _compute_weighted_sum(state, series, terms[SAFEGUARDED_CURVATURE])[0]
        total_weight = 0.0
        for i in _get_grid_range(state.starts, series):
            total_weight += state.weights[i]
        status.min_gradient_scale = MIN_RELATIVE_GRADIENT_SCALE * total_curvature / total_weight
        status.damping, status.gradient_error = INITIAL_DAMPING, np.inf
        # The dual variable is a double cumulative sum, which amplifies errors by up to n².
        polish_tolerance = min(max(0.01 / (stop - start) ** 2, 1e-13), 1e-9)
        status.tolerance = tolerance or polish_tolerance


@compile_inline
def _estimate_secant_curvature(
    current: float, previous: float, stationarity_residual: float, gradient_change: float
) -> float:
    """Estimate the mean curvature between θ and the point at which it would be stationary.

    Where the loss is exponential, as in a run of zero counts, the `current` curvature would change
    θ by only 1 per iteration. The curvature is modeled as linear in the gradient, which the last
    step decreased by `gradient_change` and the next must decrease by `stationarity_residual`.
    Simpson's rule then gives the mean.
    """
    ratio = stationarity_residual / gradient_change
    ratio = 1.0 if ratio > 1 else ratio if ratio > -1 else -1.0
    final = max(current + ratio * (previous - current), 0.0)
    # This is false in the first iteration, and across the threshold of the Huber loss.
    is_smooth = current * previous > 0
    return (current + 4 * np.sqrt(current * final) + final) * (1 / 6) if is_smooth else current


@compile_inplace_kernel
def _build_subproblems(state: NewtonState, active: Array, terms: Array) -> bool:
    """Write the working weights and response. Return whether any series may terminate next."""
    gradients, curvatures = terms[GRADIENT], terms[CURVATURE]
    safeguarded_curvatures = terms[SAFEGUARDED_CURVATURE]
    weights, iterate = state.weights, state.iterate
    previous_iterate, previous_curvature = state.previous_iterate, state.previous_curvature
    working_weights, working_response = state.working_weights, state.working_response
    can_any_terminate = False
    for series in active:
        status = state.status[series]
        damping = status.damping
        for i in _get_grid_range(state.starts, series):
            working_residual = iterate[i] - working_response[i]
            residual = weights[i] * gradients[i] - working_weights[i] * working_residual
            change = residual + working_weights[i] * (iterate[i] - previous_iterate[i])
            curvature = _estimate_secant_curvature(
                curvatures[i], previous_curvature[i], residual, change
            )
            curvature += damping * max(safeguarded_curvatures[i] - curvatures[i], 0.0)
            working_weights[i], working_response[i] = (
                weights[i] * curvature,
                iterate[i] - gradients[i] / curvature,
            )
        for i in _get_grid_range(state.starts, series):
            previous_iterate[i], previous_curvature[i] = iterate[i], curvatures[i]
        status.n_iter += 1
        # Convergence is quadratic, so the next error is about the square of the last.
        is_nearly_converged = status.gradient_error**2 < 30 * status.tolerance
        is_nearly_converged |= status.tolerance > KKT_TOLERANCE  # Then no KKT check is wasted.
        status.can_terminate = is_nearly_converged or status.n_iter == MAX_ITERATIONS
        can_any_terminate |= status.can_terminate
    return can_any_terminate


@compile_vectorized
def _take_full_step(state: NewtonState, series: int) -> tuple[float, float]:
    """Set θ to the proposal. Return the loss's directional derivative and the step's max norm."""
    iterate, proposal = state.iterate, state.proposal
    working_weights, working_response = state.working_weights, state.working_response
    derivative, max_bits = 0.0, np.int64(0)
    for i in _get_grid_range(state.starts, series):
        step = proposal[i] - iterate[i]
        derivative += working_weights[i] * (iterate[i] - working_response[i]) * step
        max_bits, iterate[i] = update_max_abs_bits(max_bits, step), proposal[i]
    return derivative, np.int64(max_bits).view(np.float64)


@compile_inplace_kernel
def _start_line_search(state: NewtonState, active: Array) -> None:
    """Take the full Newton step in each active series."""
    for series in active:
        status = state.status[series]
        derivative, status.step_norm = _take_full_step(state, series)
        status.directional_derivative = derivative + state.proposal_penalty[series] - status.penalty
        status.step_size = 1.0


@compile_vectorized
def _compute_gradient_error(state: NewtonState, series: int, terms: Array) -> float:
    """Return the maximum relative error of the subproblem's gradient, net of rounding in θ."""
    weights, iterate, working_weights = state.weights, state.iterate, state.working_weights
    gradients, safeguarded_curvatures = terms[GRADIENT], terms[SAFEGUARDED_CURVATURE]
    min_scale, max_bits = state.status[series].min_gradient_scale, np.int64(0)
    for i in _get_grid_range(state.starts, series):
        working_residual = iterate[i] - state.working_response[i]
        error = abs(weights[i] * gradients[i] - working_weights[i] * working_residual)
        error = max(error - 8 * EPSILON * working_weights[i] * abs(iterate[i]), 0.0)
        scale = weights[i] * (safeguarded_curvatures[i] + min_scale)
        max_bits = update_max_abs_bits(max_bits, error / scale)
    return np.int64(max_bits).view(np.float64)


@compile_inplace_kernel
def _backtrack_steps(
    state: NewtonState, pending: Array, terms: Array, safe_step_norm: float
) -> int:
    """Accept the steps that satisfy the Armijo condition, and halve the rest.

    Moves the series of the halved steps to the front of `pending`, and returns their number.
    P is convex, so linear interpolation between the ends of the step is an upper bound on it.
    """
    n_pending = 0
    for series in pending:
        status = state.status[series]
        loss, rounding_error = _compute_weighted_sum(state, series, terms[VALUE])
        penalty_change = state.proposal_penalty[series] - status.penalty
        penalty = status.penalty + status.step_size * penalty_change
        objective_change = (loss - status.loss) + (penalty - status.penalty)
        armijo_bound = ARMIJO_CONSTANT * status.step_size * status.directional_derivative
        is_sufficient = objective_change <= armijo_bound + rounding_error + 1e-12 * penalty
        if not is_sufficient and safe_step_norm < status.step_size * status.step_norm < np.inf:
            status.step_size /= 2
            for i in _get_grid_range(state.starts, series):
                state.iterate[i] = (state.iterate[i] + state.previous_iterate[i]) / 2
            pending[n_pending] = series
            n_pending += 1
            continue
        status.loss, status.penalty = loss, penalty
        if status.step_size == 1:
            error = _compute_gradient_error(state, series, terms)
            has_stalled = status.gradient_error / 2 <= error <= KKT_TOLERANCE
            status.can_terminate &= error <= status.tolerance or has_stalled
            status.gradient_error = error
            status.damping = min(status.step_norm**2, error, status.damping / 2)
        else:
            status.can_terminate, status.gradient_error = False, np.inf
            status.damping = 2 * status.damping / status.step_size
        # Less damping costs precision, so it is allowed only when convergence is slow, as it is
        # along a direction with almost no curvature.
        min_damping = MIN_DAMPING if status.n_iter < MAX_ITERATIONS // 10 else 1e-4 * MIN_DAMPING
        status.damping = max(min(status.damping, 1.0), min_damping)
    return n_pending


@compile_inplace_kernel
def _remove_terminated(state: NewtonState, active: Array, n_iter: Array) -> int:
    """Record the results of terminated series. Move the others to the front, and count them."""
    n_active = 0
    for series in active:
        status = state.status[series]
        error = status.gradient_error
        has_failed = not np.isfinite(status.directional_derivative) or np.isnan(error)
        if status.can_terminate or has_failed or status.n_iter == MAX_ITERATIONS:
            state.violation[series] = np.inf if has_failed else max(state.violation[series], error)
            n_iter[series] = status.n_iter
        else:
            active[n_active] = series
            n_active += 1
    return n_active
