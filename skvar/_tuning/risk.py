"""Posterior expected loss of a fit, under the structural model.

The expected loss on new data is the divergence of the fit from the posterior mean, plus a term that
does not depend on λ. The best λ therefore gives the fit nearest to the posterior mean. A small
cost per knot prefers the simpler of two fits that are nearly as close.
"""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from .._losses import SquaredLoss
from .._solvers.linearization import linearize_loss
from .._solvers.prediction import compute_linear_predictor
from .._solvers.problem import Model, Panel, Solution
from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel, compile_vectorized
from .criterion_search import CriterionValue

N_LOSS_BLOCKS = 5
"""Number of contiguous blocks for which a criterion reports separate losses."""
STOPPING_RATIO = 1.5
"""The search stops once the divergence has risen to this multiple of its minimum."""
EXACT_FIT_TOLERANCE = 1e-12
"""Fraction of the loss of the polynomial fit below which a loss is zero."""
STAGNATION_TOLERANCE = 1e-3
"""A fit is final if it can change only by this fraction of its divergence."""

BASELINE, KNOT_PENALTY, TOLERANCE, TOTAL_WEIGHT, DIVERGENCE, LAM, LOWER_BOUND = range(7)
"""The rows of `RiskCriterion.status`. The last three are those of the last fit."""


def _compute_loss_tolerances(model: Model, panel: Panel) -> Array:
    """Bound the mean loss that solver error can leave in an exact fit, shape (n_series,)."""
    loss = model.loss
    if loss.has_identity_link and not panel.covariates.size:
        return EXACT_FIT_TOLERANCE**2 * panel.series.mean(np.square(panel.targets))
    # Newton's method terminates well above machine precision.
    if loss.has_identity_link and not loss.is_piecewise_linear:
        return EXACT_FIT_TOLERANCE**1.5 * panel.series.mean(np.square(panel.targets))
    return 1e-8 * panel.series.mean(np.abs(panel.targets))


def _split_blocks(panel: Panel) -> Array:
    """Return the boundaries of each series' blocks of observations, shape (n_series, n + 1)."""
    series = panel.grid_series
    n_blocks = min(N_LOSS_BLOCKS, series.size_range[0])
    starts = series.starts[:-1, None] + np.arange(n_blocks + 1) * series.sizes[:, None] // n_blocks
    return panel.grid_indices.searchsorted(starts) if panel.has_ties else starts


class RiskCriterion:
    """The estimated mean loss of a fit on a new realization of the noise.

    `posterior_fit` is the posterior mean of the linear predictor at each observation. Its training
    loss times `optimism_factors`, shape (n_series,), is its expected loss on new data.
    `knot_costs` is the prior cost of a knot at each observation, as a squared error in θ.
    """

    def __init__(
        self,
        model: Model,
        panel: Panel,
        posterior_fit: Array,
        optimism_factors: Array,
        knot_costs: Array,
    ) -> None:
        self.model, self.panel, self.posterior_fit = model, panel, posterior_fit
        loss, series, sizes = model.loss, panel.series, panel.grid_series.sizes
        self.grid_starts, self.block_starts = panel.grid_series.starts, _split_blocks(panel)
        n_blocks = self.block_starts.shape[1] - 1

        # Newton's method would use these weights and this response at the posterior mean.
        self.weights, self.response = panel.weights, panel.targets
        if not loss.is_quadratic:
            working_panel = linearize_loss(loss, panel, posterior_fit)
            self.weights, self.response = working_panel.weights, working_panel.targets
        # Without a link, the fit tends to the targets as λ → 0, and not to the working response.
        self.limit = panel.targets if loss.has_identity_link else self.response

        total_weights = series.sum(panel.weights)
        losses = loss.compute_value(posterior_fit, panel.targets) * panel.weights
        baselines = np.add.reduceat(losses, self.block_starts[:, :-1].ravel()).reshape(-1, n_blocks)
        self.baselines = baselines * (n_blocks * optimism_factors / total_weights)[:, None]
        self.status = status = np.empty((7, len(panel)))
        status[BASELINE] = np.add.reduce(self.baselines, 1) / n_blocks
        status[KNOT_PENALTY] = series.sum(self.weights * knot_costs) / (sizes * total_weights)
        status[TOLERANCE] = _compute_loss_tolerances(model, panel)
        status[TOTAL_WEIGHT], status[DIVERGENCE:] = total_weights, np.nan
        self.is_noiseless = np.zeros(len(panel), bool)
        self.losses = np.empty(self.baselines.shape)

    def make_surrogate(self) -> Self:
        """Return the criterion of the unconstrained least-squares approximation of the model."""
        surrogate = copy(self)
        surrogate.model = Model(SquaredLoss(), self.model.penalty)
        surrogate.panel = replace(self.panel, weights=self.weights, targets=self.response)
        surrogate.limit, surrogate.status = self.response, self.status.copy()
        return surrogate

    def pool_observations(self, size: int) -> Self:
        """Return the criterion of the means of `size` adjacent times.

        The loss must be quadratic, and the panel one series without covariates.
        """
        pooled, panel = copy(self), self.panel
        starts = panel.grid_indices.searchsorted(np.arange(0, panel.grid.size, size))
        offsets = 0.0 if panel.offsets is None else panel.offsets
        pooled.weights = weights = np.add.reduceat(panel.weights, starts)
        times, pooled.limit, pooled.posterior_fit = (
            np.add.reduceat(panel.weights * values, starts) / weights
            for values in (panel.times, panel.targets - offsets, self.posterior_fit - offsets)
        )
        pooled.panel = replace(
            Panel.from_series(times, weights, pooled.limit), lower_bounds=panel.lower_bounds
        )
        pooled.grid_starts, pooled.status = pooled.panel.series.starts, self.status.copy()
        pooled.block_starts = _split_blocks(pooled.panel)
        return pooled

    def __call__(self, lams: Array, solution: Solution) -> CriterionValue:
        fit, loss = compute_linear_predictor(self.panel, solution), self.model.loss
        if not loss.has_identity_link:
            # The quadratic form is exact in deviance residuals.
            deviances = loss.compute_value(fit, loss.apply_inverse_link(self.posterior_fit))
            distances = np.sqrt(np.maximum(deviances, 0) * self.panel.weights / self.weights)
            fit = self.posterior_fit + np.copysign(distances, fit - self.posterior_fit)
        self.losses = losses = self.losses.copy()
        _evaluate_risk(
            (fit, self.posterior_fit, self.limit, self.weights),
            solution.differences,
            self.grid_starts,
            self.block_starts,
            self.baselines,
            lams,
            self.model.shape is not None,
            self.status,
            self.is_noiseless,
            losses,
        )
        # At λ = 0 the trend would absorb the effect of the covariates.
        is_noiseless = None if self.panel.covariates.size else self.is_noiseless
        return CriterionValue(losses, self.status[LOWER_BOUND], is_noiseless)


@compile_vectorized
def _sum_squared_distances(
    curves: tuple[Array, Array, Array, Array], start: int, stop: int
) -> tuple[float, float]:
    """Return the weighted squared distances of the fit from the posterior mean and the limit."""
    fit, posterior_fit, limit, weights = curves
    divergence = remainder = 0.0
    for i in range(np.uint64(start), np.uint64(stop)):
        error, residual = fit[i] - posterior_fit[i], fit[i] - limit[i]
        divergence += weights[i] * error * error
        remainder += weights[i] * residual * residual
    return divergence, remainder


@compile_inplace_kernel
def _evaluate_risk(
    curves: tuple[Array, Array, Array, Array],
    differences: Array,
    grid_starts: Array,
    block_starts: Array,
    baselines: Array,
    lams: Array,
    has_shape: bool,
    status: Array,
    is_noiseless: Array,
    losses: Array,
) -> None:
    """Update `losses`, `status` and `is_noiseless` for each series whose λ has changed."""
    n_blocks = losses.shape[1]
    for series in range(lams.size):
        if lams[series] == status[LAM, series]:
            continue
        knot_count = 0
        if differences.size:
            for i in range(np.uint64(grid_starts[series]), np.uint64(grid_starts[series + 1])):
                knot_count += differences[i] != 0
        divergence = knot_penalty = knot_count * status[KNOT_PENALTY, series]
        remainder, scale = 0.0, 1 / status[TOTAL_WEIGHT, series]
        for block in range(n_blocks):
            start, stop = block_starts[series, block], block_starts[series, block + 1]
            distance, block_remainder = _sum_squared_distances(curves, start, stop)
            losses[series, block] = n_blocks * scale * distance + knot_penalty
            divergence += scale * distance
            remainder += scale * block_remainder
        previous, baseline = status[DIVERGENCE, series], status[BASELINE, series]
        if previous != previous:  # The first fit has the largest λ.
            status[TOLERANCE, series] += EXACT_FIT_TOLERANCE * divergence
        tolerance = status[TOLERANCE, series]
        # Clipping from below keeps solver error from ranking fits that are all exact.
        shift = tolerance - divergence if divergence < tolerance else 0.0
        for block in range(n_blocks):
            losses[series, block] += baselines[series, block] + shift
        # A fit stops changing once it reaches the data, or the nearest curve of its shape.
        negligible = tolerance + STAGNATION_TOLERANCE * divergence
        is_final = (divergence <= tolerance) | (remainder <= negligible)
        is_final |= has_shape & (abs(divergence - previous) <= negligible) & (knot_count > 1)
        bound = divergence + shift if is_final else divergence / STOPPING_RATIO
        status[DIVERGENCE, series], status[LAM, series] = divergence, lams[series]
        status[LOWER_BOUND, series], is_noiseless[series] = baseline + bound, baseline <= tolerance
