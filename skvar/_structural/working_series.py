"""Any loss as a weighted Gaussian series at distinct times, and the first mode for it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.ndimage import uniform_filter1d

from .._losses import Loss, SmoothLoss
from .._solvers.problem import Panel
from .._utils.arrays import Array
from . import priors
from .boxcox import BoxCox
from .grid import build_grid
from .kalman import OUTLIER, SHOCK, StateSpaceData
from .outliers import clip_spikes, compute_threshold
from .problem import Problem
from .regression import Design
from .state_space import Mode

MAX_SCALE_RATIO = 1e3
"""Bound on a row's noise scale relative to the median. More would lose digits in the filter."""
MAX_NEWTON_STEP = 2.0
"""Largest change of the linearization point in one iteration under a link."""
MAX_PEARSON_RATIO = 10.0
"""Bound on a Pearson residual under a link, relative to the threshold of an outlier."""
PILOT_EVENT_COUNT = 5
"""Number of informative values that the first linearization point averages."""


@dataclass(frozen=True)
class WorkingSeries:
    """The observations of one series on the model scale."""

    panel: Panel
    """The standardized observations."""
    loss: Loss
    transform: BoxCox
    responses: Array
    """Transformed targets or, under a link, working responses; shape (n_observations,)."""
    weights: Array
    """Their inverse variances, up to a factor."""
    is_boundary: Array
    """Whether each observation is at a limit of the possible values, such as a zero count."""
    expansion_point: Array | None = None
    """Under a link, the θ at which the loss was linearized."""
    overdispersion: float = 0.0
    """Variance that is added to 1 / `pooled_weights`."""
    max_closure: float = math.inf
    """The most zeros in a row that the seasons can explain."""

    @classmethod
    def from_panel(cls, panel: Panel, loss: Loss, transform: BoxCox) -> Self:
        """Transform the targets of one series or, under a link, linearize at their local mean."""
        targets, lowest = panel.targets, panel.targets.min()
        is_boundary = targets == lowest
        if loss.is_proportion_likelihood:
            is_boundary = np.minimum(targets, 1 - targets) <= 2 * min(lowest, 1 - targets.max())
        if loss.has_identity_link:
            responses = clip_spikes(transform.apply(targets))
            return cls(panel, loss, transform, responses, panel.weights, is_boundary)
        assert isinstance(loss, SmoothLoss)
        event_fraction = max(np.mean(targets != np.median(targets)), 1 / targets.size)
        size = 2 * int(PILOT_EVENT_COUNT / event_fraction / 2) + 1
        robust = clip_spikes(targets, 1.0)
        masses = uniform_filter1d(panel.weights, size)
        means = np.clip(
            uniform_filter1d(robust * panel.weights, size) / masses, lowest, robust.max()
        )
        count_size = panel.weights.mean()
        if not (loss.is_proportion_likelihood or is_boundary.all()):  # Rates can be in any unit.
            count_size = ((targets - lowest) * panel.weights)[~is_boundary].min()
        pilot = loss.compute_initial_fit(means, size * masses / count_size)
        series = cls(panel, loss, transform, targets, panel.weights, is_boundary, pilot)
        return series.linearize_at(pilot)

    def linearize_at(self, theta: Array) -> Self:
        """Return the working responses and weights of the loss at `theta`."""
        curvatures = self.loss.compute_expected_curvature(theta, self.panel.targets)
        steps = -self.loss.compute_gradient(theta, self.panel.targets) / curvatures
        weights = self.panel.weights * curvatures
        # A huge value would make the iteration diverge before it is classified as an outlier.
        roots = np.sqrt(weights)
        if limit := MAX_PEARSON_RATIO * compute_threshold(steps * roots):
            steps /= np.maximum(np.abs(steps) * (roots / limit), 1)
        return replace(self, responses=theta + steps, weights=weights, expansion_point=theta)

    def relinearize(self, mode: Mode, offsets: Array | float = 0.0) -> Self:
        """Under a link, take one step of iteratively reweighted least squares toward `mode`."""
        if self.expansion_point is None:
            return self
        return self.step_toward(mode.update_point_interventions().compute_fit() + offsets)

    def step_toward(self, fit: Array) -> Self:
        """Move the point of linearization toward `fit`, which is at the distinct times."""
        assert self.expansion_point is not None
        steps = self.panel.expand_to_observations(fit) - self.expansion_point
        return self.linearize_at(
            self.expansion_point + steps.clip(-MAX_NEWTON_STEP, MAX_NEWTON_STEP)
        )

    def overestimates_zeros(self, fit: Array) -> bool:
        """Return whether `fit` is far above the linearization point at a zero count."""
        steps = self.panel.expand_to_observations(fit) - self.expansion_point
        return bool(steps[self.is_boundary].max() > MAX_NEWTON_STEP)

    @cached_property
    def _pooled(self) -> tuple[Array, Array]:
        return self.panel.pool_ties(self.responses, self.weights)

    @property
    def values(self) -> Array:
        """Weighted mean response at each distinct time."""
        return self._pooled[0]

    @property
    def pooled_weights(self) -> Array:
        """Total weight at each distinct time."""
        return self._pooled[1]

    @cached_property
    def scales(self) -> Array:
        """Relative standard deviation of each of `values`."""
        weights = self.pooled_weights
        if not np.count_nonzero(weights != weights[0]):
            return np.ones(weights.size)
        weights = weights / (1 + self.overdispersion * weights)
        typical = np.median(weights[self.is_counted])
        return np.sqrt(typical / weights).clip(1 / MAX_SCALE_RATIO, MAX_SCALE_RATIO)

    @cached_property
    def is_counted(self) -> Array:
        """Whether each of `values` carries information on the size of the noise."""
        weights = self.pooled_weights
        if self.loss.is_count_likelihood and np.count_nonzero(self._is_interior) > 2:
            small = np.quantile(weights[self._is_interior], priors.SMALL_COUNT_QUANTILE)
            return self._is_interior | (weights >= priors.MIN_RELATIVE_INFORMATION * small)
        return np.full(weights.size, True)

    @cached_property
    def _is_interior(self) -> Array:
        """Whether any observation at each distinct time is not at a limit."""
        return self.panel.pool_ties(~self.is_boundary * 1.0, self.weights)[0] > 0

    def measure_zero_runs(self, event_count: float) -> Array:
        """Return the number of zeros up to each time, where it exceeds the mean wait for events.

        Elsewhere it is 0. The wait is that for `event_count` events, at the series' mean rate.
        """
        rows = np.arange(self.values.size)
        if not self.loss.has_identity_link or np.count_nonzero(self.is_boundary) < 2:
            return 0 * rows
        if (total_count := np.count_nonzero(self._is_interior)) <= 2:
            return 0 * rows
        lengths = rows - np.maximum.accumulate(np.where(self._is_interior, rows, -1))
        return lengths * (lengths > math.ceil(event_count * rows.size / total_count))

    @cached_property
    def _is_noise_free(self) -> Array:
        """Whether each value is a zero whose prediction is nearly exact at any noise level."""
        return self.measure_zero_runs(1) > self.max_closure

    @cached_property
    def covariate_scales(self) -> Array:
        """Range of each covariate, or 1 if it is constant."""
        ranges = np.ptp(self.panel.covariates, axis=0)
        return np.where(ranges > 0, ranges, 1.0)

    def standardize_covariates(self, covariates: Array) -> Array:
        """Center `covariates` at their training mean, and scale them to a training range of 1."""
        center = np.average(self.panel.covariates, axis=0, weights=self.panel.weights)
        return (covariates - center) / self.covariate_scales

    @cached_property
    def covariates(self) -> Array:
        """Standardized covariates at each distinct time."""
        if not self.panel.covariates.size:
            return np.empty((self.values.size, 0))
        standardized = self.standardize_covariates(self.panel.covariates)
        return np.ascontiguousarray(self.panel.pool_ties(standardized.T, self.weights)[0].T)

    @cached_property
    def is_sparse(self) -> bool:
        """Whether most values are at a limit, so that any other value would pass for an outlier."""
        return bool(2 * np.count_nonzero(self.is_boundary) > self.is_boundary.size)

    @property
    def noise_free_count(self) -> int:
        """Number of counted rows that give σ² no degree of freedom."""
        return int(np.count_nonzero(self._is_noise_free))

    @property
    def jacobian_cost(self) -> float:
        """Minus twice the log Jacobian of the transformation, for all but the two diffuse rows."""
        if self.transform.power == 1:
            return 0.0
        log_derivatives = np.log(
            self.transform.compute_derivative(self.values[~self._is_noise_free])
        )
        return 2 * (1 - 2 / self.values.size) * float(log_derivatives.sum())

    def start_mode(
        self,
        offsets: Array | None = None,
        offset_edf: float = 0.0,
        block: tuple[Array, Array] | None = None,
    ) -> Mode:
        """Fit the hyperparameters to `values` less `offsets` with `offset_edf` parameters.

        `block` holds further regressors and their prior variances.
        """
        row_count, targets = (
            self.values.size,
            self.values if offsets is None else self.values - offsets,
        )
        costs = np.full(5, priors.INTERVENTION_COST * math.log(3 * row_count))
        design = Design(self.covariates, np.empty((1, 0)))
        if self.is_sparse:
            costs[[OUTLIER, SHOCK, -1]] = np.inf
        problem = Problem(
            targets,
            self.scales,
            design.replace_block(*block) if block else design,
            build_grid(row_count),
            costs,
            self._count_residuals(offset_edf),
            self._is_regular,
            0.0 if offsets is None else float(offsets.var()),
            self.loss.is_robust,
        )
        data = StateSpaceData(
            self._gaps, targets, self.scales, self.is_counted, np.zeros((4, row_count))
        )
        return Mode.from_problem(problem, data)

    def update_mode(
        self, mode: Mode, offsets: Array | float, offset_edf: float | None = None
    ) -> Mode:
        """Return `mode` with these values less `offsets` as its targets, not yet refitted."""
        targets = self.values - offsets
        problem = mode.problem._replace(
            targets=targets,
            scales=self.scales,
            is_regular=self._is_regular,
            offset_variance=float(np.var(offsets)),
        )
        if offset_edf is not None:
            problem = problem._replace(residual_count=self._count_residuals(offset_edf))
        data = mode.data._replace(
            values=mode.data.values + (targets - mode.problem.targets),
            scales=mode.data.scales * (self.scales / mode.problem.scales),
            is_counted=self.is_counted,
        )
        return replace(mode, problem=problem, data=data)

    def refit_mode(self, mode: Mode, offsets: Array | float, offset_edf: float) -> Mode:
        """Refit the coefficients and hyperparameters of `mode` to these values less `offsets`."""
        return (
            self.update_mode(mode, offsets, offset_edf).update_regression().update_hyperparameters()
        )

    def _count_residuals(self, offset_edf: float) -> float:
        count = np.count_nonzero(self.is_counted) - self.noise_free_count
        return float(max(count - 2 - self.covariates.shape[1] - offset_edf, count / 10, 1.0))

    @cached_property
    def _is_regular(self) -> bool:
        gaps, scales = self._gaps, self.scales
        return not (np.count_nonzero(gaps[1:] != gaps[1]) or np.count_nonzero(scales != scales[0]))

    @cached_property
    def _gaps(self) -> Array:
        times, gaps = self.panel.grid, np.zeros(self.panel.grid.size)
        np.subtract(times[1:], times[:-1], out=gaps[1:])
        return gaps
