"""One mode of the posterior, and the coordinate-ascent steps that improve it."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel
from .grid import compute_correlation_time
from .grid_search import fill_regular_series, rank_candidates, select_shortlist
from .interventions import MIN_SCALE, SearchSettings, search_interventions
from .kalman import (
    INNOVATION,
    LEVEL,
    OUTLIER,
    PRECISION,
    SHOCK,
    SLOPE_CHANGE,
    STEP,
    WHITE_VARIANCE,
    StateSpaceData,
    Workspace,
    allocate_workspace,
    run_smoother,
)
from .kalman_batch import compute_likelihoods
from .local_variance import estimate_local_scales
from .priors import MIN_OUTLIER_SCORE
from .problem import MAX_ITERATIONS, Problem
from .pulses import STATISTIC, search_pulses, sum_pulses
from .regression import PRIOR_SCALES, Design, RegressionResult, solve_regression
from .transients import Transients, split_transients

MIN_RADIUS = 20
"""Rows that are added to the range over which an intervention affects the scores."""
MAX_ALTERNATIONS = 3
"""Rounds of intervention search and grid search."""
SEASONAL_TOLERANCE = 1e-12
"""Relative squared error with which a noiseless season is computed."""
NO_PULSES = np.empty((0, 4))
NO_REGRESSION = RegressionResult(np.empty(0), 0.0, 0.0)


@compile_inplace_kernel
def _count_interventions(extra: Array) -> tuple[int, int, int, int]:
    outliers = steps = slope_changes = shocks = 0
    for row in range(extra.shape[1]):
        outliers += extra[OUTLIER, row] > 0
        steps += extra[STEP, row] > 0
        slope_changes += extra[SLOPE_CHANGE, row] > 0
        shocks += extra[SHOCK, row] > 0
    return outliers, steps, slope_changes, shocks


@dataclass(eq=False)
class Mode:
    """Interventions, local noise scales and coefficients, with a posterior over the grid.

    It is never modified. It is not frozen, because a fit creates many and that doubles their cost.
    """

    problem: Problem
    data: StateSpaceData
    """Its values are the targets less the regression effects."""
    candidates: Array
    """Indices of the grid's candidates that were evaluated, in order of rising deviance."""
    deviances: Array
    """Minus twice the log of likelihood times prior, for each of `candidates`."""
    variances: Array
    """σ² for each of `candidates`."""
    regression: RegressionResult = NO_REGRESSION
    pulses: Array = field(default_factory=NO_PULSES.view)
    variance_cost: float = 0.0
    """Prior cost of the local noise scales, or 0 if there are none."""
    fixed_cost: float = 0.0
    """Prior cost of the design's block."""
    mixture_deviance: float = 0.0
    """Minus twice the log of likelihood times prior, summed over `candidates`."""

    @classmethod
    def from_problem(cls, problem: Problem, data: StateSpaceData) -> Self:
        """Fit the coefficients and hyperparameters, starting from a flexible trend."""
        step = problem.grid.noise_count
        flexible = step * abs(problem.grid.edf[::step] - math.sqrt(data.values.size)).argmin()
        mode = cls(problem, data, np.array([flexible]), np.zeros(1), np.ones(1))
        mode = mode.update_regression().update_hyperparameters()
        if problem.is_regular and not problem.design.covariate_count:
            return mode
        return mode.update_regression().update_hyperparameters()

    def _update(self, **changes: Any) -> Self:
        """Return a copy with `changes` that keep the interventions, and so their counts."""
        mode = object.__new__(type(self))
        state = vars(mode)
        state.update(vars(self), **changes)
        for name in STALE_PROPERTIES:
            state.pop(name, None)
        return mode

    @property
    def parameters(self) -> Array:
        """Parameter vector of the most probable candidate."""
        return self.problem.grid.parameters[self.candidates.item(0)]

    @property
    def _min_variance(self) -> float:
        variance = self.problem.offset_variance
        if block_size := self.problem.design.prior_variances.shape[1]:
            block = self.regression.coef[-block_size:]
            variance += float(block.dot(block))
        return MIN_SCALE + SEASONAL_TOLERANCE * variance

    @property
    def is_long(self) -> bool:
        """See `Problem.is_long`."""
        return self.problem.is_long

    @property
    def is_exact(self) -> bool:
        """Whether the residuals are only rounding errors, in which nothing can be detected."""
        return bool(self.variances.item(0) < 2 * self._min_variance)

    @cached_property
    def intervention_counts(self) -> tuple[int, ...]:
        """Number of interventions of each kind, and of pulses."""
        return *_count_interventions(self.data.interventions), len(self.pulses)

    @property
    def has_point_interventions(self) -> bool:
        """Whether there is any outlier, shock, step or slope change."""
        return any(self.intervention_counts[:-1])

    @cached_property
    def cost(self) -> float:
        """Minus twice the log evidence, summed over the candidates."""
        cost = self.mixture_deviance + self.regression.cost + self.variance_cost + self.fixed_cost
        counts = self.intervention_counts
        if any(counts):  # A disabled kind has an infinite cost.
            pairs = zip(counts, self.problem.costs.tolist(), strict=True)
            cost += sum(count * each for count, each in pairs if each < np.inf)
        if counts[-1]:
            cost += 2 * np.log(np.maximum(self.pulses[:, STATISTIC] / self.variances[0], 1)).sum()
        return float(cost)

    @cached_property
    def smoothed(self) -> Workspace:
        """Output of the smoother at the best candidate."""
        workspace = allocate_workspace(self.data.values.size)
        run_smoother(self.data, self.parameters, 0, self.data.values.size, workspace)
        return workspace

    def compute_innovations(self) -> Array:
        """Return the standardized innovations at the best candidate. Their variance is σ²."""
        records = self.smoothed.records
        return records[:, INNOVATION] * np.sqrt(records[:, PRECISION])

    def compute_sizes(self) -> Array:
        """Return the posterior mean size of each intervention, shape (4, n_rows)."""
        extra = self.data.interventions
        return extra * self.smoothed.scores if self.has_point_interventions else extra.copy()

    @property
    def has_transients(self) -> bool:
        """Whether there is any outlier, shock or pulse, or two steps that may cancel."""
        outliers, steps, _, shocks, pulses = self.intervention_counts
        return bool(outliers or shocks or pulses or steps > 1)

    def compute_outlier_effects(self) -> Array:
        """Return the posterior mean size of the outlier at each row, unless it is in a peak."""
        extra = self.data.interventions[OUTLIER]
        return self.transients.outliers if self.intervention_counts[OUTLIER] else extra

    def compute_fit(self) -> Array:
        """Return the smoothed level plus the pulses and the regression effects."""
        return self.smoothed.moments[LEVEL] + self.problem.targets - self.data.values

    @cached_property
    def transients(self) -> Transients:
        """The outliers, shocks and pulses, divided between the trend and the noise."""
        return split_transients(
            self.smoothed.moments[LEVEL],
            self.compute_sizes(),
            self.pulses,
            self.parameters,
            self.variances.item(0),
            self.data.scales,
            self.problem.is_robust,
        )

    def compute_deletion_residuals(self) -> tuple[Array, Array]:
        """Return each value less its prediction from all others, and its standard deviation."""
        workspace = self.smoothed
        errors, precisions = workspace.scores[OUTLIER], workspace.informations[OUTLIER]
        variances = np.abs(1 / precisions - self.data.interventions[OUTLIER]) + 1e-14 / precisions
        return errors / precisions, np.sqrt(self.variances[0] * variances)

    def remove_pulses(self) -> Self:
        """Return this mode without its pulses. The deviances become stale."""
        values = self.data.values + sum_pulses(self.pulses, self.data.values.size)
        return replace(self, data=self.data._replace(values=values), pulses=self.pulses[:0])

    def add_block(self, columns: Array, prior_variances: Array) -> Self:
        """Fit this block of `columns` after the covariates, and the hyperparameters with it."""
        design = self.problem.design.replace_block(columns, prior_variances)
        mode = self._update(problem=self.problem._replace(design=design))
        # The present noise may have absorbed the block, so the first estimate is barely shrunk.
        variance = max(PRIOR_SCALES[-1] ** 0.5, self.problem.targets.var() / self.variances[0])
        vague = Design(design.columns, np.full((1, columns.shape[1]), variance))
        mode = mode.update_regression(vague).update_hyperparameters()
        return mode.update_regression().evaluate(mode.candidates)

    def absorb_block(self) -> Self:
        """Subtract the effect of the design's block from the targets, and remove the block."""
        design, coef = self.problem.design, self.regression.coef
        count = design.covariate_count
        problem = self.problem._replace(
            targets=self.problem.targets - design.columns[:, count:] @ coef[count:],
            design=Design(design.columns[:, :count], np.empty((1, 0))),
            offset_variance=self.problem.offset_variance + coef[count:] @ coef[count:],
        )
        mode = replace(self, problem=problem, regression=RegressionResult(coef[:count], 0.0, 0.0))
        return mode.evaluate(self.candidates)

    def drop_block(self) -> Self:
        """Return the mode with the same interventions and without the design's block."""
        design = self.problem.design
        count = design.covariate_count
        values = self.data.values + design.columns[:, count:] @ self.regression.coef[count:]
        mode = replace(self, data=self.data._replace(values=values), regression=NO_REGRESSION)
        problem = self.problem._replace(design=Design(design.columns[:, :count], np.empty((1, 0))))
        return replace(mode, problem=problem).update_regression().update_hyperparameters()

    def with_candidate(self, candidate: int) -> Self:
        """Return this mode with another candidate as the start of the next step."""
        return self._update(candidates=np.array([candidate]))

    def evaluate(self, candidates: Array) -> Self:
        """Compute the exact likelihood of `candidates`."""
        grid, count, candidates = self.problem.grid, self.problem.residual_count, candidates.copy()
        totals = compute_likelihoods(self.data, grid.parameters.take(candidates, 0))
        offset = self.regression.penalty / count + self._min_variance
        size, mixture_deviance = rank_candidates(totals, grid.costs, count, offset, candidates)
        size = max(size, 1)
        mode = self._update(
            candidates=candidates[:size],
            deviances=totals[0, :size],
            variances=totals[1, :size],
            mixture_deviance=mixture_deviance,
        )
        if "smoothed" in vars(self) and candidates.item(0) == self.candidates.item(0):
            mode.smoothed = self.smoothed
        return mode

    def compute_regular_values(self) -> Array:
        """Return the values without point interventions, at equal gaps and equal noise scales."""
        if self.problem.is_regular and not (self.variance_cost or self.has_point_interventions):
            return self.data.values
        values = np.empty(self.data.values.size)
        fill_regular_series(self.data, self.smoothed, values)
        return values

    def update_hyperparameters(self) -> Self:
        """Shortlist candidates by the Whittle likelihood, and evaluate them exactly."""
        problem, size = self.problem, self.problem.count_candidates(self.variance_cost > 0)
        shortlist = select_shortlist(problem.grid, self.compute_regular_values(), size)
        # The Whittle likelihood discounts high frequencies, so without the present candidate the
        # exact cost could rise by more than any block or intervention gains.
        present = self.candidates.item(0)
        if present not in shortlist.tolist():
            shortlist[-1] = present
        if not problem.is_regular:  # The Whittle likelihood can then misjudge the cutoff.
            neighbors = shortlist[0] + problem.grid.noise_count * np.arange(-size, size + 1)
            is_in_grid = (neighbors >= 0) & (neighbors < problem.grid.costs.size)
            shortlist = np.union1d(shortlist, neighbors[is_in_grid])
        return self.evaluate(shortlist)

    def update_regression(self, design: Design | None = None) -> Self:
        """Re-estimate the coefficients at the best candidate. The deviances become stale."""
        problem, design = self.problem, design or self.problem.design
        if not design.columns.size:
            return self
        targets = problem.targets
        if self.pulses.size:
            targets = targets - sum_pulses(self.pulses, targets.size)
        result = solve_regression(
            self.data, self.parameters, design, targets, problem.residual_count
        )
        values = targets - design.columns.dot(result.coef)
        return self._update(data=self.data._replace(values=values), regression=result)

    def build_settings(
        self, max_scale: float = np.inf, max_passes: int = MAX_ITERATIONS
    ) -> SearchSettings:
        """Return the settings of an intervention search at the best candidate."""
        problem, parameters, row_count = self.problem, self.parameters, self.data.values.size
        bandwidth = row_count / problem.grid.edf.item(self.candidates.item(0))
        radius = min(
            int(3 * (bandwidth + compute_correlation_time(parameters))) + MIN_RADIUS, row_count
        )
        passes = min(problem.count_passes(), max_passes)
        costs = problem.costs
        if parameters.item(WHITE_VARIANCE):
            costs = costs.copy()
            costs[SHOCK] = np.inf
        return SearchSettings(parameters, costs, radius, problem.residual_count, max_scale, passes)

    def update_point_interventions(
        self, max_scale: float = np.inf, max_passes: int = MAX_ITERATIONS
    ) -> Self:
        """Search for outliers, shocks, steps and slope changes. Return `self` if none changes."""
        if self.is_exact:
            return self
        data = self.data._replace(interventions=self.data.interventions.copy())
        settings = self.build_settings(max_scale, max_passes)
        has_stale_shocks = self.intervention_counts[SHOCK] and settings.parameters[WHITE_VARIANCE]
        if has_stale_shocks:
            data.interventions[SHOCK] = 0.0
        edits = search_interventions(data, settings, self.smoothed)
        return replace(self, data=data) if edits or has_stale_shocks else self

    def update_pulses(self, max_passes: int | None = None) -> Self:
        """Search for pulses at the best candidate. Return `self` if none changes."""
        if self.problem.costs[-1] == np.inf or self.is_exact:
            return self
        data = self.data._replace(values=self.data.values.copy())
        default_passes = 1 if self.is_long else MAX_ITERATIONS
        settings = self.build_settings(max_passes=max_passes or default_passes)
        pulses, edits = search_pulses(data, settings, self.smoothed, self.pulses)
        return replace(self, data=data, pulses=pulses) if edits else self

    def _search_points_and_pulses(self) -> Self:
        """Search for point interventions and for pulses, the latter first if they gain more.

        Slope changes or shocks that are fitted to a peak would hide it from the pulse search.
        """
        points = self.update_point_interventions()
        if points is self or self.is_long or (pulses := self.update_pulses()) is self:
            return points.update_pulses()
        best = self.candidates[:1]
        # A narrow pulse would put an outlier into the trend, so it must gain clearly more.
        margin = 0.0 if points.intervention_counts[SLOPE_CHANGE] else self.problem.costs[-1]
        if points.evaluate(best).cost < pulses.evaluate(best).cost + margin:
            return points.update_pulses()
        return pulses.update_point_interventions()

    def update_interventions(self, max_rounds: int = MAX_ALTERNATIONS) -> Self:
        """Alternate between the interventions and the hyperparameters until neither changes."""
        mode = self
        for _ in range(1 if self.is_long else max_rounds):
            updated = mode._search_points_and_pulses()
            if updated is mode:
                break
            mode = updated.update_regression().update_hyperparameters()
        # An edit that pays at the best candidate may not pay on average over the candidates.
        return self if mode is self or self.cost <= mode.cost else mode

    @cached_property
    def _successor(self) -> Self | None:
        """None stands for `self`, which would be a reference cycle."""
        mode = self.update_interventions()
        mode._successor = None
        return None if mode is self else mode

    @property
    def converged(self) -> Self:
        """The mode that coordinate ascent reaches from this one."""
        return self._successor or self

    @cached_property
    def _has_gross_innovation(self) -> bool:
        largest = np.abs(self.compute_innovations()).max()
        return bool(largest**2 > MIN_OUTLIER_SCORE**2 * self.variances[0])

    @property
    def robust(self) -> Self:
        """`converged`, unless the series is so long that its interventions cannot bias a season."""
        return self if self.is_long and not self._has_gross_innovation else self.converged

    def update_local_variance(self) -> Self:
        """Estimate local noise scales from the innovations, if they improve on a constant."""
        if self.is_exact or self.problem.costs[OUTLIER] == np.inf:  # The latter is a sparse series.
            return self
        data = self.data
        is_counted = data.is_counted.copy()
        is_counted[:2] = False
        sizes = np.abs(self.compute_innovations())
        (scales, gain), cost = estimate_local_scales(sizes, is_counted), self.problem.costs[STEP]
        # Each pair of neighbors predicts one another, so the gain counts their evidence twice.
        if gain / 2 <= cost:
            return self
        data = data._replace(scales=data.scales * scales)
        return replace(self, data=data, variance_cost=self.variance_cost + gain / 2 + cost)


STALE_PROPERTIES = tuple(
    name
    for name, member in vars(Mode).items()
    if isinstance(member, cached_property) and name != "intervention_counts"
)
"""The cached properties that `Mode._update` discards."""
