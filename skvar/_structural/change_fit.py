"""The working response that is searched for changes, and the fit of the loss to them."""

from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from .._losses import SmoothLoss
from .._utils.arrays import Array
from . import priors
from .adjustment import MAX_EFFECT, Adjustment
from .boxcox import BoxCox
from .change_noise import build_start, find_noise_free_rows
from .change_ramps import CHANGE_KINDS
from .change_search import (
    compute_threshold,
    list_changes,
    refit_noise,
    search_changes,
)
from .decomposition import Decomposition
from .kalman import DIFFUSE_VARIANCE, LEVEL, STEP
from .outliers import clip_spikes
from .regression import RegressionResult, compute_gram
from .state_space import Mode
from .working_series import MAX_NEWTON_STEP, WorkingSeries

IRLS_ITERATIONS, IRLS_TOLERANCE = 6, 1e-4
FLAT_VARIANCE = 1e5
"""Prior variance of a change whose size is not to be shrunk, relative to σ²."""


class ChangeFit(NamedTuple):
    """A mode, with the working response and the seasonality that it was fitted to."""

    series: WorkingSeries
    offsets: Array
    offset_edf: float
    mode: Mode
    is_ramp: Array
    boxcox_factor: float = 0.0
    """If positive, the targets are this multiple of their Box–Cox transform."""

    @property
    def change_count(self) -> int:
        """Number of level and slope changes."""
        return sum(self.mode.intervention_counts[CHANGE_KINDS])

    @property
    def ramp_change_count(self) -> int:
        """Number of changes that lie in a ramp, or at most `MAX_RUN_LENGTH` rows from one."""
        is_near = maximum_filter1d(self.is_ramp, 2 * priors.MAX_RUN_LENGTH + 1)
        return sum(bool(is_near[row]) for row, _ in list_changes(self.mode))

    def compute_theta(self) -> Array:
        """Return the fitted θ at each observation, within the range of any linearization."""
        series, coef = self.series, self.mode.regression.coef
        theta = series.panel.expand_to_observations(
            self.mode.smoothed.moments[LEVEL] + self.offsets
        )
        theta = theta + series.standardize_covariates(series.panel.covariates) @ coef
        if (point := series.expansion_point) is None:
            return theta
        return theta.clip(point - MAX_NEWTON_STEP, point + MAX_NEWTON_STEP)

    def update_coef(self) -> tuple[ChangeFit, Array]:
        """Refit the covariates, using their variation within ties too. Return their Gram matrix."""
        series, mode, panel = self.series, self.mode, self.series.panel
        if not series.covariates.size:
            return self, np.empty((0, 0))
        pooled = np.column_stack([series.covariates, mode.problem.targets])
        gram = compute_gram(mode.data, mode.parameters, pooled)
        if panel.has_ties:
            columns = np.vstack(
                [series.standardize_covariates(panel.covariates).T, series.responses]
            )
            means, totals = panel.pool_ties(columns, series.weights)
            rows = panel.grid.searchsorted(panel.times)
            deviations = columns - means[:, rows]
            gram += (
                deviations * (series.weights / (totals * mode.data.scales**2)[rows]) @ deviations.T
            )
        coef = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
        data = mode.data._replace(values=mode.problem.targets - series.covariates @ coef)
        mode = replace(mode, data=data, regression=RegressionResult(coef, 0.0, 0.0))
        return self._replace(mode=mode), gram[:-1, :-1]

    def relinearize(self) -> ChangeFit:
        """Take one step of Fisher scoring for a loss that is not quadratic."""
        series, loss, panel = self.series, self.series.loss, self.series.panel
        theta = self.compute_theta()
        if series.expansion_point is None:
            if loss.is_piecewise_linear:
                theta += np.quantile(panel.targets - theta, loss.quantile_level)
            curvatures = loss.estimate_information(
                theta, panel.targets, panel.weights, panel.series
            )
            responses = theta - loss.compute_gradient(theta, panel.targets) / curvatures
            series = replace(series, responses=responses, weights=panel.weights * curvatures)
        else:
            series = series.linearize_at(theta)
        # Only under a link do the degrees of freedom of σ² depend on the fit.
        offset_edf = None if loss.has_identity_link else self.offset_edf
        mode = series.update_mode(self.mode, self.offsets, offset_edf)
        return self._replace(series=series, mode=mode).update_coef()[0]

    def with_interventions(self, interventions: Array) -> ChangeFit:
        """Return this fit with other `interventions`, before any re-estimation."""
        data = self.mode.data._replace(interventions=interventions)
        return self._replace(mode=replace(self.mode, data=data))

    def refit_sizes(self) -> ChangeFit:
        """Minimize the loss with flat priors on the sizes of the changes, at fixed times."""
        mode, extra = self.mode, self.mode.data.interventions.copy()
        changes = extra[CHANGE_KINDS]
        changes[:] = np.where(
            changes > 0, np.minimum(FLAT_VARIANCE * mode.data.scales**2, DIFFUSE_VARIANCE), 0.0
        )
        fit = self.with_interventions(extra)
        if self.series.loss.is_count_likelihood:
            # Correlated noise under changing weights can make Fisher scoring diverge.
            best = mode.candidates[0]
            fit = fit._replace(
                mode=fit.mode.with_candidate(best - best % mode.problem.grid.noise_count)
            )
        fit = fit.update_coef()[0]
        for _ in range(0 if self.series.loss.is_quadratic else IRLS_ITERATIONS):
            previous, fit = fit, fit.relinearize()
            if np.abs(fit.compute_theta() - previous.compute_theta()).max() < IRLS_TOLERANCE:
                break
        if self.series.loss.is_quadratic:
            return fit
        return fit._replace(mode=refit_noise(fit.mode))


def _build_series(model: Decomposition, is_level_model: bool) -> tuple[WorkingSeries, Array]:
    """Return the series to search and its seasonality, both on the scale of θ."""
    series, panel, loss = model.series, model.series.panel, model.series.loss
    if series.transform.power < 1:  # A line in θ is curved on the Box–Cox scale.
        offsets = model.evaluate_seasonality(model.times) if model.seasonality else model.offsets
        return WorkingSeries.from_panel(panel, loss, BoxCox()), offsets
    if loss.has_identity_link:
        # `build_start` has a stricter test for the rows that have no noise.
        return replace(series, max_closure=np.inf), model.offsets
    # A working response retains part of its expansion point, so a fit would confirm its own
    # interventions. A moving average favors no time.
    effects = model.offsets + series.covariates @ model.coef
    values, weights = panel.pool_ties(panel.targets, panel.weights)
    if effects.any():
        values, weights = Adjustment(model).remove_effects(effects)
    values = clip_spikes(values.clip(panel.targets.min(), panel.targets.max()), 1.0)
    size = 2 * priors.MAX_RUN_LENGTH + 1
    if loss.is_count_likelihood:  # The weights depend on θ, and must not follow the noise.
        mode = model.modes[0]
        # The bias of the fit is about the variance of the average, so that must fall with n.
        variance = mode.variances[0] * np.mean(mode.data.scales[mode.data.is_counted] ** 2)
        radius = min(np.sqrt(variance * values.size), values.size / 2)
        size = max(2 * int(radius) + 1, size)
        # With few events, a constant keeps a level change sharp where a wide window would blur it.
        if series.is_sparse and is_level_model:
            values = np.full(values.size, np.average(values, weights=weights))
    masses = uniform_filter1d(weights, size).clip(weights.min())
    means = (uniform_filter1d(values * weights, size) / masses).clip(values.min(), values.max())
    assert isinstance(loss, SmoothLoss)
    pilot = loss.compute_initial_fit(means, (size * masses / weights.mean()).clip(1e-100))
    theta = panel.expand_to_observations(pilot + effects.clip(-MAX_EFFECT, MAX_EFFECT))
    series = series.linearize_at(theta)
    if series.is_sparse and not series.is_boundary.all():
        # It has no outlier terms, so a large count would pass for two level changes.
        residuals = series.responses - theta
        limit = max(
            np.quantile(np.abs(residuals), 1 - priors.OUTLIER_FRACTION),
            np.median(np.abs(residuals[~series.is_boundary])),
        )
        series = replace(series, responses=theta + residuals.clip(-limit, limit))
    return series, model.offsets


def _transform_series(model: Decomposition) -> tuple[WorkingSeries, float]:
    """Return the series of Box–Cox targets, scaled to a Jacobian of 1, and the scale factor."""
    series, step_cost = model.series, model.modes[0].problem.costs[STEP]
    values = series.values[~find_noise_free_rows(series.values, step_cost)]
    factor = float(np.exp(np.log(series.transform.compute_derivative(values)).mean()))
    panel = replace(series.panel, targets=factor * series.responses)
    return WorkingSeries.from_panel(panel, series.loss, BoxCox()), factor


def _pool_cycles(model: Decomposition) -> WorkingSeries | None:
    """Return the series with one time per shortest cycle, if each cycle reaches the minimum.

    Such a series changes only in amplitude. An additive model would report a level change at both
    ends of an unusual cycle.
    """
    series, panel, seasonality = model.series, model.series.panel, model.seasonality
    if not (seasonality.patterns and series.loss.has_identity_link):
        return None
    period = min(seasonality.periods)
    cycles = (panel.times - panel.times[series.is_boundary.argmax()]) // period
    _, starts, counts = np.unique(cycles, return_index=True, return_counts=True)
    has_minimum = np.logical_or.reduceat(series.is_boundary, starts)
    if starts.size < priors.MIN_CYCLE_COUNT or not has_minimum[1:-1].all():
        return None
    is_kept = counts >= np.median(counts)  # An incomplete cycle at either end has a biased mean.
    is_kept[1:-1] = True

    # The mean of the shortest pattern over its period follows the amplitude, so it is retained.
    pattern = min(seasonality.patterns, key=attrgetter("basis.period"))
    effects = pattern.evaluate(seasonality.convert_to_clock(model.times))
    effects = panel.expand_to_observations(model.convert_effects(model.times, effects))
    means = np.add.reduceat(effects, starts) / counts
    size = min(round(pattern.basis.period / period), int(is_kept.sum()))
    averages = np.convolve(means[is_kept], np.full(size, 1 / size), "valid")
    means[is_kept] = np.pad(averages, (size // 2, (size - 1) // 2), "edge")
    offsets = panel.expand_to_observations(model.evaluate_seasonality(model.times))
    targets = panel.targets - offsets + means.repeat(counts)
    panel = replace(panel, times=panel.times[starts].repeat(counts), targets=targets, has_ties=True)
    panel = panel.take_observations(is_kept.repeat(counts))
    return WorkingSeries.from_panel(panel, series.loss, BoxCox())


def _compute_quantile_deviance(null: ChangeFit, alternative: ChangeFit) -> float:
    """Return the likelihood ratio statistic of Koenker and Machado (1999) for a quantile."""
    series, targets = alternative.series, alternative.series.panel.targets
    loss, losses = series.loss, []
    for fit in null, alternative:
        theta = fit.compute_theta()
        theta += np.quantile(targets - theta, loss.quantile_level)
        losses.append(series.weights @ loss.compute_value(theta, targets))
    score_variance = np.mean(series.panel.weights * loss.compute_gradient(theta, targets) ** 2)
    return float(2 * (losses[0] - losses[1]) / max(score_variance, 1e-300))


def fit_changes(model: Decomposition, level: float, is_level_model: bool) -> ChangeFit:
    """Search the working response for changes, and prefer a representation that needs fewer."""
    loss, seasonality = model.series.loss, model.seasonality

    def search_series(
        series: WorkingSeries,
        offsets: Array,
        offset_edf: float,
        is_binary: bool = False,
        omit_ramps: bool = False,
    ) -> ChangeFit:
        start = build_start(series, offsets, offset_edf, is_binary, level, omit_ramps)
        mode = search_changes(start, level, is_level_model, loss.is_scale_likelihood)
        return ChangeFit(series, offsets, offset_edf, mode, start.is_ramp)

    def search_boxcox(omit_ramps: bool) -> ChangeFit:
        series, factor = _transform_series(model)
        other = search_series(series, factor * model.offsets, seasonality.edf, False, omit_ramps)
        return other._replace(boxcox_factor=factor)

    fit = search_series(*_build_series(model, is_level_model), seasonality.edf)
    has_power = model.series.transform.power < 1
    if fit.change_count and has_power:
        # A line on the Box–Cox scale, such as exponential growth, is curved in θ.
        other = search_boxcox(omit_ramps=False)
        if other.change_count < fit.change_count and other.mode.cost < fit.mode.cost:
            fit = other
    if fit.is_ramp.any() and not fit.ramp_change_count:
        # A ramp raises the local noise scale that it is tested against. The scale without it is
        # too small if it is noise after all, so that search may add changes only at ramps.
        if has_power:
            other = search_boxcox(omit_ramps=True)
        else:
            other = search_series(fit.series, fit.offsets, fit.offset_edf, omit_ramps=True)
        if other.ramp_change_count >= other.change_count - fit.change_count > 0:
            fit = other
    if fit.change_count and (pooled := _pool_cycles(model)) is not None:
        other = search_series(pooled, np.zeros(pooled.values.size), 0.0)
        fit = min(fit, other, key=attrgetter("change_count"))
    if loss.quantile_level == 0.5:
        return fit
    # Any other quantile also changes with the scale of the noise. Its score has two values.
    other = search_series(fit.relinearize().series, fit.offsets, fit.offset_edf, is_binary=True)
    # A Gaussian likelihood overstates a few rare scores, so the loss must confirm the changes.
    extra_count = other.change_count - fit.change_count
    threshold = extra_count * compute_threshold(level, fit.offsets.size)
    if extra_count > 0 and _compute_quantile_deviance(fit, other) > threshold:
        return other._replace(boxcox_factor=fit.boxcox_factor)
    return fit
