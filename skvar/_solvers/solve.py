"""Solver selection, with the interior-point method as the fallback for uncertified solutions."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._utils.arrays import Array
from .completion import complete_solution
from .covariate_basis import CovariateBasis
from .covariates import solve_with_covariates
from .interior.solve import solve_interior_point
from .lower_bounds import compute_bounded_edf, count_free_parameters, find_infeasible_series
from .newton import SmoothSolver
from .penalties import Lasso
from .prediction import compute_linear_predictor
from .problem import KKT_TOLERANCE, SHAPE_CONSTRAINTS, Model, Panel, Solution

MAX_CVXPY_GRID_SIZE = 300_000
"""With more distinct times than this, cvxpy needs many minutes and gigabytes."""
MAX_CVXPY_CORRECTION = 0.01
"""The solver is reported as cvxpy if polishing changes its fit by less than this fraction of y."""


def solve(model: Model, panel: Panel, lams: Array) -> Solution:
    """Fit each series of `panel` at its λ in `lams`, shape (n_series,)."""
    return PathSolver(model, panel).solve(lams)


def solve_path(model: Model, panel: Panel, lams: Array) -> Iterator[Solution]:
    """Yield the solution for each row of `lams`, shape (n_lams, n_series), as `PathSolver` does."""
    return map(PathSolver(model, panel).solve, lams)


class PathSolver:
    """Fits one panel at a sequence of λ. Each solution is the warm start of the next.

    `start` is the first warm start, with its penalty term at the first λ. It is overwritten, and it
    is ignored if the panel has covariates.
    """

    def __init__(self, model: Model, panel: Panel, start: Solution | None = None) -> None:
        self.model, self.panel, self._start = model, panel, start
        self._basis: CovariateBasis | None = None
        self._lams: Array | None = None
        self._solution: Solution | None = None
        # Bounds are imposed only on the series whose unbounded solution violates them. Tuning needs
        # no edf, and from the first violation on leaves the bounds to the lasso kernel. That is
        # cheap, but needs a larger kernel, which most fits then never compile.
        is_direct = not model.polish and model.penalty.has_knots and model.loss.is_quadratic
        is_direct = is_direct and has_compiled_solver(model) and not panel.covariates.size
        self._defers_bounds = panel.lower_bounds is not None and not is_direct
        self._monitored_bounds = panel.lower_bounds if is_direct else None
        panel = panel.replace_bounds(None)
        if panel.covariates.size:
            self._basis = CovariateBasis.from_panel(model.limit_order(panel.grid.size), panel)
            panel, self._start = replace(panel, covariates=self._basis.basis), None
            # Newton's method in β differentiates through θ, so θ must be accurate.
            self.model = model._replace(tolerance=KKT_TOLERANCE)
        self._solver = _FallbackSolver(self.model, panel)

    def solve(self, lams: Array) -> Solution:
        """Fit each series at its λ, shape (n_series,), overwriting the previous solution.

        A series whose λ is unchanged is not solved again.
        """
        indices, start, previous = None, self._start, self._lams
        if start is not None and previous is not None:
            if self._solution is not None:
                indices = (lams != previous).nonzero()[0]
                if not indices.size:
                    return self._solution
            if not self.model.loss.is_quadratic:
                has_ratio = np.isfinite(lams + previous) & (previous > 0)
                start.penalty *= np.divide(lams, previous, out=np.ones(lams.size), where=has_ratio)
        self._start = solution = self._solver.solve(lams, start, indices)
        if self._monitored_bounds is not None:
            minima = self.panel.grid_series.reduce(np.minimum, solution.levels)
            if (indices := (minima < self._monitored_bounds).nonzero()[0]).size:
                self._solver, self._monitored_bounds = _FallbackSolver(self.model, self.panel), None
                self._start = solution = self._solver.solve(lams, solution, indices)
        if self._basis is not None:
            solution = self._basis.restore_solution(self._solver.panel, solution)
        if self._defers_bounds:
            solution = _impose_lower_bounds(self.model, self.panel, lams, solution, self._basis)
        self._lams, self._solution = lams, solution
        return solution

    def change_model(self, model: Model) -> PathSolver:
        """Return a solver for `model`, which may differ from this one's in its accuracy only."""
        if model == self.model:
            return self
        solver = PathSolver(model, self.panel)
        # A least-squares fit gains little from a warm start, and is reproducible without one.
        if not model.loss.is_quadratic:
            solver._start, solver._lams = self._start, self._lams
        return solver


def _impose_lower_bounds(
    model: Model, panel: Panel, lams: Array, unbounded: Solution, basis: CovariateBasis | None
) -> Solution:
    """Solve again with the bound for each series whose `unbounded` solution is infeasible."""
    indices = find_infeasible_series(panel, unbounded)
    if not indices.size:
        return unbounded
    if basis is not None:
        basis = basis.restore_polynomials(panel)
        centered_panel = replace(panel, covariates=basis.basis)
        return basis.restore_solution(panel, _solve_bounded(model, centered_panel, lams, None))
    if len(panel) == 1:
        return _solve_bounded(model, panel, lams, unbounded.copy())
    solution, series = unbounded.copy(), panel.grid_series
    for index in indices.tolist():
        start = unbounded.copy_series(index, series)
        bounded = _solve_bounded(model, panel.get_series(index), lams[[index]], start)
        solution.set_series(index, series, bounded)
    return solution


def _solve_bounded(model: Model, panel: Panel, lams: Array, unbounded: Solution | None) -> Solution:
    """Solve one series with a finite lower bound and centered covariates, and store its edf."""
    # The line search of Newton's method requires a feasible start.
    start = unbounded if model.loss.is_quadratic else None
    solution = _FallbackSolver(model, panel).solve(lams, start)
    if solution.edf is None:
        model = model.limit_order(panel.grid.size)
        solution.edf = np.array([compute_bounded_edf(model, panel, float(lams[0]), solution)])
    return solution


def has_compiled_solver(model: Model) -> bool:
    """Return whether Newton's method and a compiled least-squares kernel can solve `model`."""
    constraint_order = SHAPE_CONSTRAINTS[model.shape][0] if model.shape else None
    if model.penalty.has_knots:
        has_kernel = model.order < 3 and constraint_order in (None, model.order)
    else:
        has_kernel = constraint_order is None
    return has_kernel and model.solver == "auto" and model.loss.is_smooth


class _FallbackSolver:
    """Tries a warm start, then a cold start, then the general solver on each uncertified series."""

    def __init__(self, model: Model, panel: Panel) -> None:
        self.model, self.panel, self.is_compiled = model, panel, has_compiled_solver(model)
        has_smooth_solver = self.is_compiled and not panel.covariates.size
        self.smooth_solver = SmoothSolver(model, panel) if has_smooth_solver else None

    def solve(
        self, lams: Array, start: Solution | None = None, indices: Array | None = None
    ) -> Solution:
        """Solve the series at `indices` (by default all). `start` holds the others."""
        model, panel, tolerance = self.model, self.panel, self.model.tolerance
        if self.is_compiled:
            solution = self._solve_compiled(lams, start, indices, True)
            if solution.max_violation <= tolerance:
                return solution
            if start is not None:
                failed = np.flatnonzero(~(solution.violation <= tolerance))
                solution = self._solve_compiled(lams, solution, failed, False)
        elif not lams.any() and model != _simplify_penalty(model):
            return _solve_unpenalized(model, panel, lams)
        elif start is None or indices is None:
            solution = Solution.from_penalty(model.penalty, panel.grid_series)
            solution.violation[:] = np.nan
        else:
            solution = start
            solution.violation[indices] = np.nan

        series, is_cvxpy = panel.grid_series, model.solver == "cvxpy"
        solve_general = _solve_and_polish_cvxpy if is_cvxpy else solve_interior_point
        for index in np.flatnonzero(~(solution.violation <= tolerance)).tolist():
            series_model = model.limit_order(series.sizes[index])
            candidate = solve_general(series_model, panel.get_series(index), float(lams[index]))
            if not solution.violation[index] <= candidate.violation[0]:
                solution.set_series(index, series, candidate)
        return solution

    def _solve_compiled(
        self, lams: Array, start: Solution | None, indices: Array | None, warm_start: bool
    ) -> Solution:
        if self.smooth_solver is None:
            start = start if warm_start else None
            solution = solve_with_covariates(self.model, self.panel, lams, start)
        else:
            solution = self.smooth_solver.solve(lams, start, indices, warm_start)
        solution.solver, solution.edf = "compiled", None
        return solution


def _simplify_penalty(model: Model) -> Model:
    """Return the cheapest model equivalent at λ = 0: a lasso of the shape constraint's order."""
    return model._replace(penalty=Lasso(SHAPE_CONSTRAINTS[model.shape][0] if model.shape else 1))


def _solve_unpenalized(model: Model, panel: Panel, lams: Array) -> Solution:
    """Solve at λ = 0 with the simplified penalty, and express the result in that of `model`."""
    series, simplified_model = panel.grid_series, _simplify_penalty(model)
    solution = _FallbackSolver(simplified_model, panel).solve(lams)
    states, differences = model.penalty.allocate_solution(panel.grid.size)
    for index in range(len(series)):
        grid_slice, series_model = series[index], model.limit_order(series.sizes[index])
        completed = complete_solution(
            series_model, panel.get_series(index), solution.levels[grid_slice]
        )
        n_states = len(completed.states)
        states[:n_states, grid_slice], states[n_states:, grid_slice] = completed.states, 0.0
        differences[grid_slice] = completed.differences
    knot_counts = series.sum((solution.differences != 0).astype(float))
    edf = knot_counts + np.minimum(simplified_model.order, series.sizes)
    if panel.lower_bounds is not None:
        edf[0] = count_free_parameters(simplified_model.order, panel, solution)
    is_constrained = model.shape is not None or panel.lower_bounds is not None
    return replace(
        solution, states=states, differences=differences, edf=edf if is_constrained else None
    )


def _solve_and_polish_cvxpy(model: Model, panel: Panel, lam: float) -> Solution:
    """Solve with cvxpy, then polish by interior-point steps for exact zeros and a certificate."""
    if panel.grid.size > MAX_CVXPY_GRID_SIZE:
        raise ValueError(
            f"solver='cvxpy' is limited to {MAX_CVXPY_GRID_SIZE:,} distinct times; got "
            f"{panel.grid.size:,}. Use solver='auto', which has no limit."
        )
    from .cvxpy_backend import solve_with_cvxpy  # Importing cvxpy takes about a second.

    estimate = solve_with_cvxpy(model, panel, lam)
    solution = None if estimate is None else solve_interior_point(model, panel, lam, estimate)
    if estimate is None or solution is None or not solution.violation[0] <= KKT_TOLERANCE:
        return solve_interior_point(model, panel, lam)
    unpolished = replace(solution, states=estimate[0][None], coef=estimate[1])
    with np.errstate(over="ignore", invalid="ignore"):
        unpolished_mean = model.loss.apply_inverse_link(compute_linear_predictor(panel, unpolished))
        correction = np.abs(
            model.loss.apply_inverse_link(compute_linear_predictor(panel, solution))
            - unpolished_mean
        )
        excess = correction - MAX_CVXPY_CORRECTION * np.abs(panel.targets)
    if np.average(excess, weights=panel.weights) <= KKT_TOLERANCE:
        solution.solver = "cvxpy"
    return solution
