"""Search for the level and slope changes that have the highest evidence.

Three families of models compete: a constant with level changes, a line with both kinds, and a
smooth trend with both kinds. In each, the noise may be as persistent as a random walk. A
least-squares segmentation proposes the changes, and the Kalman smoother scores and refines them.
"""

from dataclasses import replace
from functools import lru_cache
from math import lgamma
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from .._utils.arrays import Array
from . import priors
from .change_noise import SearchStart
from .change_proposals import MAX_COST_INCREASE, SegmentationProblem, propose_changes
from .change_ramps import (
    CHANGE_KINDS,
    convert_shocks_to_steps,
    find_gross_shocks,
    find_step_runs,
    insert_ramps,
)
from .grid import HyperparameterGrid, build_grid
from .interventions import MIN_SCALE
from .kalman import (
    AR1,
    AR_VARIANCE,
    DIFFUSE_VARIANCE,
    INITIAL,
    OUTLIER,
    SHOCK,
    SLOPE_CHANGE,
    STEP,
    WHITE_VARIANCE,
)
from .outliers import compute_spikes
from .problem import MIN_SHORTLIST, Problem
from .state_space import Mode


class ScoredMode(NamedTuple):
    """A mode, and minus twice its log evidence with the times of slope changes integrated out."""

    cost: float
    mode: Mode
    change_count: int
    margin: float = -np.inf
    """Excess of the weakest change's chi-squared statistic over the threshold."""
    weakest_row: int = 0


def compute_threshold(level: float, test_count: int) -> float:
    """Return the chi-squared statistic that a change must exceed, by Bonferroni's inequality."""
    return float(chdtri(1, (1 - level) / test_count))


def list_changes(mode: Mode) -> list[tuple[int, int]]:
    """Return the row and the kind of each level or slope change, in order of time."""
    extra = mode.data.interventions
    rows, kinds = (extra[CHANGE_KINDS] > 0).T.nonzero()
    return list(zip(rows.tolist(), (kinds + STEP).tolist(), strict=True))


def compute_statistics(mode: Mode, kinds: Array, rows: Array) -> Array:
    """Return the chi-squared statistic of each of these changes."""
    # The smoother's information includes the prior variance of the change itself.
    informations = mode.smoothed.informations[kinds, rows]
    variances = np.abs(informations * (1 - mode.data.interventions[kinds, rows] * informations))
    return mode.smoothed.scores[kinds, rows] ** 2 / (variances + 1e-100) / mode.variances[0]


def refit_noise(mode: Mode) -> Mode:
    """Refit the hyperparameters. White noise is added to the short shortlist of a long series."""
    mode = mode.update_hyperparameters()
    if mode.candidates.size > MIN_SHORTLIST or 0 in mode.candidates:
        return mode
    return mode.evaluate(np.append(mode.candidates, 0))


class ChangeSearch(NamedTuple):
    """The steps of the search, at one confidence level."""

    threshold: float
    shock_threshold: float
    """The same for α = 1, since a false shock is not reported."""
    error_cost: float
    """−2 log α, where α is the probability of a false positive."""
    time_discounts: Array | None

    def compare_modes(self, first: ScoredMode, second: ScoredMode) -> float:
        """Return the cost of `first` less that of `second`.

        Beyond one level change or a drift, any further changes must together have a Bayes factor
        of 1/α, since persistent noise resembles a few of them.
        """
        first_count, second_count = (
            max(scored.change_count + bool(scored.mode.parameters[INITIAL]), 1)
            for scored in (first, second)
        )
        sign = (first_count > second_count) - (first_count < second_count)
        return first.cost - second.cost + self.error_cost * sign

    def select_best(self, *candidates: ScoredMode) -> ScoredMode:
        """Compare `candidates` in pairs, from the fewest changes to the most."""
        best, *others = sorted(candidates, key=attrgetter("change_count"))
        for other in others:
            best = other if self.compare_modes(other, best) < 0 else best
        return best

    def score_mode(self, mode: Mode) -> ScoredMode:
        """Sum the evidence over the times of the slope changes, by Laplace's approximation."""
        if not any(mode.intervention_counts[CHANGE_KINDS]):
            return ScoredMode(mode.cost, mode, 0)
        is_change = mode.data.interventions[CHANGE_KINDS].ravel() > 0
        kinds, rows = np.divmod(is_change.nonzero()[0], mode.data.values.size)
        kinds, workspace = kinds + STEP, mode.smoothed
        statistics = compute_statistics(mode, kinds, rows)
        cost = mode.cost
        if mode.intervention_counts[SLOPE_CHANGE]:
            # Moving a slope change by one row adds a step, whose information is the curvature.
            jumps = mode.data.interventions[kinds, rows] * workspace.scores[kinds, rows]
            jumps *= mode.data.gaps[rows]
            curvatures = np.maximum(jumps**2 * workspace.informations[STEP, rows], 1e-100)
            widths = np.sqrt(1 + 2 * np.pi * mode.variances[0] / curvatures)[kinds == SLOPE_CHANGE]
            cost -= 2 * np.log(np.minimum(widths, mode.data.values.size / rows.size)).sum()
        # With a flat prior on their number, k changes have k! times the prior of independent ones.
        cost -= 2 * lgamma(rows.size + 1)
        if self.time_discounts is not None:
            cost -= self.time_discounts[rows].sum()
        weakest = statistics.argmin()
        margin = statistics[weakest] - self.threshold
        return ScoredMode(cost, mode, rows.size, margin, rows[weakest])

    def start_mode(
        self, problem: Problem, source: Mode, changes: Array | float | None = None
    ) -> ScoredMode:
        """Fit `problem` with the interventions of `source`, whose changes `changes` may replace."""
        data = source.data._replace(interventions=source.data.interventions.copy())
        if changes is not None:
            data.interventions[CHANGE_KINDS] = changes
        mode = replace(source, problem=problem, data=data, candidates=np.zeros(1, int))
        if problem.design.columns.size:
            mode = refit_noise(mode.update_regression()).update_regression()
        return self.score_mode(refit_noise(mode))

    def start_nulls(self, constant: Problem, linear: Problem, source: Mode) -> list[ScoredMode]:
        """Fit both families without changes. They share a shortlist, which ignores the slope."""
        line = self.start_mode(linear, source, 0.0)
        mode = replace(line.mode, problem=constant).update_regression()
        return [line, self.score_mode(mode.evaluate(mode.candidates))]

    def propose_mode(self, problem: Problem, source: Mode) -> ScoredMode:
        """Return the mode of highest evidence among ever smaller proposed sets of changes."""
        data, best = source.data, ScoredMode(np.inf, source, 0)
        segmentation = SegmentationProblem(
            np.cumsum(data.gaps),
            data.values,
            1 / (data.scales**2 + data.interventions[OUTLIER]),
            self.threshold,
            bool(problem.grid.parameters[0, INITIAL]),
            bool(problem.costs[SLOPE_CHANGE] < np.inf),
        )
        for changes in propose_changes(segmentation):
            current = self.start_mode(problem, source, changes)
            best = self.select_best(best, current)
            if max(self.compare_modes(current, best), current.margin) > MAX_COST_INCREASE:
                break
        return best

    def refine_mode(self, start: ScoredMode) -> ScoredMode:
        """Alternate between the interventions and the noise, unless a first pass makes no edit."""
        mode = start.mode.update_point_interventions(np.inf, 1)
        best = start
        if mode is not start.mode:
            best = self.score_mode(refit_noise(mode.update_regression()).update_interventions(1))
        # That search holds the noise fixed, and knows nothing of `compare_modes`.
        while best.change_count and best.margin < 2 * self.error_cost:
            changes = best.mode.data.interventions[CHANGE_KINDS].copy()
            changes[:, best.weakest_row] = 0.0
            reduced = self.start_mode(best.mode.problem, best.mode, changes)
            if self.compare_modes(best, reduced) < 0:
                break
            best = reduced
        return best

    def refine_best(self, starts: list[ScoredMode], *incumbents: ScoredMode) -> ScoredMode:
        """Refine the `starts` that may overtake the others and `incumbents`. Return the best."""
        results: list[ScoredMode] = []
        for start in sorted(starts, key=attrgetter("cost")):
            best = self.select_best(*results, *starts, *incumbents)
            is_near = self.compare_modes(start, best) < MAX_COST_INCREASE
            # It has as many changes as a better mode, and none of them would be removed.
            is_redundant = start.change_count == best.change_count and start.margin > 0
            is_refined = start is best or (is_near and not is_redundant)
            results.append(self.refine_mode(start) if is_refined else start)
        return self.select_best(*results)


@lru_cache(8)
def _build_grids(row_count: int, is_variance: bool) -> tuple[HyperparameterGrid, ...]:
    """Return the grids of the constant, the linear and the smooth family."""
    grid = build_grid(row_count, True)
    is_linear = np.arange(grid.costs.size) < grid.noise_count
    excluded = np.where(is_linear, np.inf, 0.0)
    smooth = grid._replace(costs=grid.costs + excluded, whittle_costs=grid.whittle_costs + excluded)
    # A persistent component under white noise is the main source of false changes in a mean, so
    # it has the prior mass of white noise. In a variance it would absorb the regimes.
    is_mixture = grid.parameters[:, AR_VARIANCE] * grid.parameters[:, WHITE_VARIANCE] > 0
    max_root = 0 if is_variance else np.exp(-1 / (priors.MAX_PERSISTENCE_FRACTION * row_count))
    is_linear &= ~is_mixture | (grid.parameters[:, AR1] <= max_root)
    discounts = 2 * priors.PARAMETER_COST * is_mixture
    linear = grid._replace(
        parameters=grid.parameters[is_linear],
        costs=(grid.costs - discounts)[is_linear],
        edf=grid.edf[is_linear],
        noise_count=int(is_linear.sum()),
        weighted_precisions=grid.weighted_precisions[is_linear],
        whittle_costs=(grid.whittle_costs - discounts)[is_linear],
    )
    parameters = linear.parameters.copy()
    parameters[:, INITIAL] = 0.0
    return linear._replace(parameters=parameters), linear, smooth


def _build_families(
    start: Mode, search: ChangeSearch, is_level_model: bool, is_variance: bool
) -> tuple[Problem, Problem, Problem]:
    """Return the problems of the constant, the linear and the smooth family."""
    row_count, span = start.data.values.size, start.data.gaps.sum()
    thresholds = np.where(np.arange(5) == SHOCK, search.shock_threshold, search.threshold)
    costs = thresholds - 1 - np.log(thresholds)
    costs[-1] = np.inf  # There are no pulses.
    costs[OUTLIER] = start.problem.costs[OUTLIER]
    if is_variance or costs[OUTLIER] == np.inf:  # The scores of Student's t are bounded already.
        costs[[OUTLIER, SHOCK]] = np.inf
    level_costs = np.where(np.arange(costs.size) == SLOPE_CHANGE, np.inf, costs)
    constant, linear, smooth = (
        start.problem._replace(grid=grid, costs=costs, is_thorough=True)
        for grid in _build_grids(row_count, is_variance)
    )
    if is_variance and is_level_model:
        linear = linear._replace(costs=level_costs)
    # This replaces the diffuse prior of the other families' slope by a standard deviation of σ
    # per row. A drift then costs about as much as one level change.
    offset = np.log(DIFFUSE_VARIANCE * (span / row_count) ** 2)
    if not is_level_model:  # A drift is then part of the null hypothesis, and must be cheaper.
        offset += np.log(row_count) + search.error_cost
    grid = constant.grid._replace(costs=constant.grid.costs + offset)
    return constant._replace(grid=grid, costs=level_costs), linear, smooth


def _mark_outliers(start: Mode, threshold: float, min_variance: float) -> Mode:
    """Mark each value that is far from a running median. It would pass for two level changes."""
    data = start.data
    residuals = compute_spikes(data.values)
    differences = np.diff(data.values) / np.sqrt(data.scales[1:] ** 2 + data.scales[:-1] ** 2)
    mean_size = np.abs(differences).sum() / (start.problem.residual_count + 1)
    variances = residuals**2 / (np.pi / 2 * mean_size**2 + min_variance + MIN_SCALE)
    extra = np.zeros(data.interventions.shape)
    extra[OUTLIER] = variances * (variances > threshold * data.scales**2)
    return replace(start, data=data._replace(interventions=extra))


def _compare_smooth_trend(search: ChangeSearch, best: ScoredMode, smooth: Problem) -> ScoredMode:
    """Return the better of `best` and of a smooth trend that starts with its level changes."""
    steps = best.mode.data.interventions[CHANGE_KINDS].copy()
    steps[SLOPE_CHANGE - STEP] = 0.0
    starts = [search.start_mode(smooth, best.mode, steps)]
    if starts[0].change_count and starts[0].margin < MAX_COST_INCREASE:
        starts.append(search.start_mode(smooth, best.mode, 0.0))
    candidate = search.refine_best(starts, best)
    # The slope of a smooth trend changes too, so against it a slope change is no type I error.
    # That does not extend to level changes that compensate for the misfit of straight segments.
    counts = best.mode.intervention_counts
    if counts[SLOPE_CHANGE] and counts[STEP] <= candidate.mode.intervention_counts[STEP]:
        best = best._replace(cost=best.cost - (counts[SLOPE_CHANGE] + 1) * search.error_cost)
    return search.select_best(best, candidate)


def _compare_ramps(
    search: ChangeSearch, best: ScoredMode, problem: Problem, is_ramp: Array
) -> ScoredMode:
    """Return the better of `best` and of the mode with ramps at `is_ramp` and for runs of steps."""
    mode = best.mode
    if not (is_ramp := is_ramp | find_step_runs(mode)).any():
        return best
    if mode.data.interventions[SHOCK, is_ramp].any():  # A run of shocks of one sign is not noise.
        data = mode.data._replace(interventions=mode.data.interventions.copy())
        data.interventions[SHOCK, is_ramp] = 0.0
        best = search.start_mode(mode.problem, replace(mode, data=data))
    start = search.start_mode(problem, insert_ramps(mode, is_ramp))
    return search.select_best(best, search.refine_mode(start))


def _replace_gross_shocks(search: ChangeSearch, best: ScoredMode, problem: Problem) -> ScoredMode:
    """Replace each gross shock by a level change, and by a recovery if the evidence favors one."""
    if not (rows := find_gross_shocks(best.mode)).size:
        return best
    source, is_ramp = convert_shocks_to_steps(best.mode, rows)
    costs = problem.costs.copy()
    costs[SHOCK] = np.inf  # The other shocks are retained, and no step becomes one.
    problem = problem._replace(costs=costs)
    best = search.refine_mode(search.start_mode(problem, source))
    return _compare_ramps(search, best, problem, is_ramp)


def search_changes(
    inputs: SearchStart, level: float, is_level_model: bool, is_variance: bool
) -> Mode:
    """Return the best mode whose changes each pass a Bonferroni threshold at this `level`.

    With `is_level_model`, the null hypothesis is a constant.
    """
    start, rounding_variance, is_ramp, time_discounts = inputs
    test_count = start.data.values.size * (1 if is_level_model else 2)  # Rows times kinds.
    thresholds = compute_threshold(level, test_count), compute_threshold(0.0, test_count)
    search = ChangeSearch(*thresholds, -2 * np.log(1 - level), time_discounts)
    constant, linear, smooth = _build_families(start, search, is_level_model, is_variance)
    if linear.costs[OUTLIER] < np.inf:
        start = _mark_outliers(start, search.threshold, rounding_variance)
    nulls = search.start_nulls(constant, linear, start)
    proposals = [search.propose_mode(family, start) for family in (constant, linear)]
    if is_ramp.any():
        proposals.append(search.start_mode(linear, insert_ramps(nulls[0].mode, is_ramp)))
    best = search.refine_best(proposals + nulls)
    if (
        best.change_count
        and search.compare_modes(search.select_best(*nulls), best) < MAX_COST_INCREASE
    ):
        # The null hypothesis may have the same outliers and shocks, or more.
        mode = search.select_best(*search.start_nulls(constant, linear, best.mode)).mode
        costs = mode.problem.costs.copy()
        costs[CHANGE_KINDS] = np.inf
        mode = replace(mode, problem=mode.problem._replace(costs=costs))
        nulls.append(search.refine_mode(search.score_mode(mode)))
    best = search.select_best(*nulls, best)
    if is_variance:
        return best.mode
    best = _compare_ramps(search, best, linear, is_ramp)
    if best.change_count:
        best = _compare_smooth_trend(search, best, smooth)
    family = smooth if best.mode.problem.grid is smooth.grid else linear
    return _replace_gross_shocks(search, best, family).mode
