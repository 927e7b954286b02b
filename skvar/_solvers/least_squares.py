"""Penalized least squares, min ½Σw(θ − z)² + λP(θ): the subproblem of every smooth loss."""

import numpy as np

from .._utils.arrays import Array, LeastSquaresData, Segments
from .problem import SHAPE_CONSTRAINTS, Model, Solution

NO_BOUNDS = np.empty(0)


class LeastSquaresSolver:
    """The kernel and the scratch arrays for repeated solves on the same series.

    The times within a series must be distinct. Only the lasso supports a shape constraint, and only
    on the differences that it penalizes. `lower_bounds` holds the minimum θ of each series.
    """

    def __init__(self, model: Model, series: Segments, lower_bounds: Array | None = None) -> None:
        self.penalty, self.series = model.penalty, series
        self.lower_bounds = NO_BOUNDS if lower_bounds is None else lower_bounds
        self.constraint_sign = SHAPE_CONSTRAINTS[model.shape][1] if model.shape else 0
        self.min_size, max_size = series.size_range
        # A series with fewer times than the order gets the interpolant of the lowest degree.
        orders = range(min(self.min_size, model.order), min(max_size, model.order) + 1)
        self.workspaces = [
            (order, model.penalty.allocate_workspace(max_size, order)) for order in orders
        ]

    def solve(
        self,
        points: LeastSquaresData,
        lams: Array,
        solution: Solution,
        series_indices: Array | None = None,
        warm_start: bool = False,
        check_kkt: bool = True,
    ) -> None:
        """Solve for the series at `series_indices` (by default all), and write to `solution`.

        If `points` has the times and weights of only one series, all series share them. If
        `warm_start`, the solver starts from `solution`. Unless `check_kkt`, the violation is
        reported as infinite.
        """
        penalty, series = self.penalty, self.series
        series_indices = np.arange(len(series)) if series_indices is None else series_indices
        options = lams, self.lower_bounds, self.constraint_sign, warm_start, check_kkt
        diagnostics = solution.penalty, solution.violation, solution.n_iter
        outputs = solution.states, solution.differences, diagnostics
        for order, workspace in self.workspaces:
            group = series_indices
            if self.min_size < penalty.order:
                group = group[np.minimum(series.sizes[group], penalty.order) == order]
                solution.states[order:, series.select_series(group)[0]] = 0.0
            penalty.solve_least_squares(
                order, workspace, points, series.starts, group, *options, *outputs
            )
