"""One-sided filtering by refitting at every time on an adaptive trailing window.

The fit to a window is accepted if it matches the fit to the full series in the middle of the
window. The two can then be joined there to form the optimum for all past data. The error caused by
truncation decays by the same factor from the middle to the end as from the start to the middle, so
a match to 10⁻⁵ gives an error of about 10⁻¹⁰ at the last time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from tqdm import tqdm

from ..._data.zeros import clean_zeros
from ..._solvers.prediction import evaluate_trends, interpolate_trend
from ..._solvers.problem import Model, Panel, Solution
from ..._solvers.solve import solve
from ..._utils.arrays import Array, Segments
from ..result import check_convergence

MATCH_TOLERANCE = 1e-5
MIN_WINDOW_SIZE = 32
MAX_BATCH_OBSERVATIONS = 100_000


@dataclass(frozen=True)
class WindowRefitter:
    """Fits of `model` at a fixed `lam` to trailing windows of the single series in `panel`."""

    model: Model
    panel: Panel
    lam: float
    has_zeros: bool
    """Whether `panel` contains exact zeros, which each refit must handle from past data only."""

    def predict(self, last_indices: Array, times: Array, covariates: Array, verbose: bool) -> Array:
        """Predict at each of `times` from the data up to the grid index in `last_indices`."""
        sort_order = np.argsort(last_indices, kind="stable")
        window_ends, group_starts = np.unique(last_indices[sort_order], return_index=True)
        row_groups = Segments(np.append(group_starts, sort_order.size))
        predictor = np.full(times.size, np.nan)
        max_violation = 0.0
        with tqdm(
            desc="Refitting", total=window_ends.size, unit="fit", disable=not verbose
        ) as progress_bar:
            for batch, windows, solution, n_accepted in self._solve_batches(window_ends):
                sorted_indices, batch_groups = row_groups.select_series(batch)
                rows = sort_order[sorted_indices]
                curves = windows.grid, windows.grid_series, solution.states
                predictor[rows] = interpolate_trend(self.model, *curves, times[rows], batch_groups)
                predictor[rows] += covariates[rows] @ solution.coef
                max_violation = max(max_violation, solution.violation.max())
                progress_bar.update(n_accepted)
        check_convergence(max_violation, "A one-sided fit")
        return predictor

    def _solve_batches(self, window_ends: Array) -> Iterator[tuple[Array, Panel, Solution, int]]:
        """Yield each batch's indices into `window_ends`, windows, solution and number accepted.

        A rejected window is solved and yielded again with twice the size.
        """
        panel = self.panel
        can_batch = not (panel.has_ties or panel.covariates.size or self.has_zeros)
        # Covariate coefficients depend on all past data, so their windows are not truncated.
        initial_size = panel.grid.size if panel.covariates.size else MIN_WINDOW_SIZE
        n_completed = 0
        while n_completed < window_ends.size:
            batch_size = 1
            if can_batch:
                batch_size = max(min(MAX_BATCH_OBSERVATIONS // initial_size, initial_size), 1)
            batch = np.arange(n_completed, min(n_completed + batch_size, window_ends.size))
            n_completed += batch.size
            window_size, n_rejected = initial_size, 0
            while batch.size:
                window_starts = np.maximum(window_ends[batch] + 1 - window_size, 0)
                windows = self._extract_windows(window_starts, window_ends[batch])
                is_accepted = window_starts == 0
                if windows.times.size:
                    solution = solve(self.model, windows, np.full(batch.size, self.lam))
                    if not is_accepted.all():
                        is_accepted |= self._matches_reference(windows, solution)
                    yield batch, windows, solution, int(is_accepted.sum())
                batch = batch[~is_accepted]
                window_size *= 2
                n_rejected += batch.size
            if window_ends[n_completed - 1] >= initial_size:
                # A retry costs twice the first attempt, so aim at a rejection rate of about 1/8.
                rejection_rate = min(n_rejected / batch_size, 1)
                initial_size = max(int(initial_size * 0.93 * 1.8**rejection_rate), MIN_WINDOW_SIZE)

    def _extract_windows(self, starts: Array, ends: Array) -> Panel:
        """Return a panel with one series per window, given inclusive bounds as grid indices."""
        panel = self.panel
        if starts.size > 1:
            segments = Segments.from_sizes(ends + 1 - starts)
            offsets = segments.broadcast(starts - segments.starts[:-1])
            return panel.take_observations(np.arange(offsets.size) + offsets, segments)
        first_time, last_time = panel.grid[[starts[0], ends[0]]]
        stop = panel.times.searchsorted(last_time, side="right")
        window = panel.take_observations(slice(panel.times.searchsorted(first_time), stop))
        if not self.has_zeros or window.targets.all():
            return window
        history = clean_zeros(panel.take_observations(slice(stop)))
        return history.take_observations(slice(history.times.searchsorted(first_time), None))

    @cached_property
    def _reference(self) -> tuple[Panel, Solution, float]:
        """The full series, its solution, and the absolute tolerance for matching that solution."""
        panel = clean_zeros(self.panel) if self.has_zeros else self.panel
        solution = solve(self.model, panel, np.array([self.lam]))
        scale = 1.0
        if self.model.loss.has_identity_link:
            residuals = panel.targets - panel.apply_offsets(
                panel.expand_to_observations(solution.levels)
            )
            scale = max(np.abs(residuals).mean(), 1e-6 * np.abs(solution.levels).max())
        return panel, solution, MATCH_TOLERANCE * scale

    def _matches_reference(self, windows: Panel, solution: Solution) -> Array:
        """Return whether each fit matches the reference over the middle fifth of its window."""
        panel, reference, tolerance = self._reference
        segments = windows.grid_series
        middles = Segments.from_sizes(segments.sizes // 5 + 1)
        offsets = segments.starts[:-1] + 2 * segments.sizes // 5 - middles.starts[:-1]
        indices = np.arange(middles.starts[-1]) + middles.broadcast(offsets)
        expected = evaluate_trends(self.model, panel, reference, windows.grid[indices])[0]
        max_errors = middles.reduce(np.maximum, np.abs(solution.levels[indices] - expected))
        is_match = max_errors <= tolerance
        if self.model.penalty.has_knots:
            # The dual solutions must match too, and they are determined only by `order` knots.
            n_knots = middles.sum((solution.differences[indices] != 0).astype(int))
            is_match &= n_knots >= self.model.order
        return is_match & (segments.sizes >= MIN_WINDOW_SIZE)
