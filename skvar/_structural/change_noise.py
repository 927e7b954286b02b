"""The noise against which changes are tested: the rows that have any, and its local scale."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter, uniform_filter1d
from scipy.special import ndtri

from .._utils.arrays import Array
from . import priors
from .change_proposals import MIN_SPACING
from .interventions import MIN_SCALE
from .kalman import OUTLIER, SHOCK, STEP
from .local_variance import estimate_local_scales
from .state_space import Mode
from .working_series import WorkingSeries

MIN_ROWS = 2 * (priors.MAX_RUN_LENGTH + 1)
"""Fewest rows that can hold a level change that is not a spike."""


class SearchStart(NamedTuple):
    """Inputs of `search_changes` that depend on the data."""

    mode: Mode
    """It has no interventions."""
    rounding_variance: float
    """It keeps the values one unit from the commonest from passing for outliers."""
    is_ramp: Array
    """Whether each row ends a difference that is part of a fast transition."""
    time_discounts: Array | None = None
    """Twice the log of the prior probability of a change at each row, relative to a uniform one."""


def find_noise_free_rows(values: Array, step_cost: float) -> Array:
    """Return the mask of the rows that repeat a value for too long, given the ties elsewhere."""
    is_tie = np.append(False, values[1:] == values[:-1])
    if not is_tie.any():
        return is_tie
    labels = np.cumsum(~is_tie) - 1
    lengths = np.bincount(labels) - 1
    is_long = np.zeros(lengths.size, bool)
    for _ in range(values.size.bit_length()):  # Long runs mask one another.
        other_ties = lengths[~is_long].sum() - lengths * ~is_long
        probabilities = (other_ties + 1) / (other_ties + lengths.size + 1)
        previous = is_long
        # A run has a start and an end, each of which costs as much as a step.
        is_long = -2 * lengths * np.log(probabilities) > 2 * step_cost
        if np.array_equal(is_long, previous):
            break
    is_noise_free = is_tie & is_long[labels]
    return is_noise_free & (np.count_nonzero(~is_noise_free) >= MIN_ROWS)


def _find_ramps(scores: Array, level: float) -> Array:
    """Return the mask of the runs of large `scores` of one sign, which are relative to the median.

    Independent Gaussian scores have such a run with a probability of 1 − `level`.
    """
    window = np.ones(priors.MAX_RUN_LENGTH + 1)
    threshold = ndtri(((1 - level) / (2 * scores.size)) ** (1 / window.size)) / ndtri(0.25)
    signs = np.sign(scores) * (np.abs(scores) > threshold)
    is_center = np.abs(np.convolve(signs, window, "same")) == window.size
    return np.convolve(is_center, window, "same") > 0 if is_center.any() else is_center


def _estimate_noise_scales(
    series: WorkingSeries,
    start: Mode,
    rounding_variance: float,
    is_noisy: Array,
    level: float,
    omit_ramps: bool,
) -> tuple[Array | float, Array]:
    """Return the local scale of the noise, or 1 if it may be constant, and the mask of the ramps.

    It comes from the differences in the rows `is_noisy`, since innovations are too small near a
    spurious intervention.
    """
    data, is_ramp = start.data, np.zeros(is_noisy.size, bool)
    differences, gaps = np.diff(data.values), data.gaps[1:]
    slopes = uniform_filter1d(
        median_filter(differences / gaps, priors.MEDIAN_WINDOW), priors.MEDIAN_WINDOW
    )
    residuals = (differences - slopes * gaps) / np.hypot(data.scales[1:], data.scales[:-1])
    residuals = np.append(residuals[0], residuals)[is_noisy]
    sizes = np.hypot(residuals, np.sqrt(rounding_variance))
    medians = median_filter(sizes, priors.MEDIAN_WINDOW)
    if series.loss.is_count_likelihood:  # At a low rate, most differences are zero.
        medians = np.maximum(medians, np.median(sizes))
    sizes = np.minimum(sizes, priors.MIN_OUTLIER_SCORE * medians)  # A level change is not noise.
    is_ramp[is_noisy] = _find_ramps(residuals / medians.clip(MIN_SCALE), level)
    if omit_ramps:
        sizes = np.where(is_ramp[is_noisy], medians, sizes)
    # Consecutive differences share a value, so the even and the odd ones are smoothed separately.
    is_odd = np.arange(sizes.size) % 2 == 1
    (even_scales, even_gain), (odd_scales, odd_gain) = (
        estimate_local_scales(sizes, mask) for mask in (~is_odd, is_odd)
    )
    if (even_gain + odd_gain) / 2 <= start.problem.costs[STEP]:
        return 1.0, is_ramp
    # The scales multiply the noise, not its innovations. Their row-to-row error would penalize
    # persistent noise, and so favor any changes that reduce it.
    log_scales = uniform_filter1d(np.log((even_scales + odd_scales) / 2), priors.MEDIAN_WINDOW)
    return np.exp(np.interp(np.arange(is_noisy.size), is_noisy.nonzero()[0], log_scales)), is_ramp


def _discount_rows(start: Mode, series: WorkingSeries, is_noisy: Array) -> tuple[Mode, bool]:
    """Give σ² only the degrees of freedom of the rows `is_noisy`. Say if those are sparse."""
    problem, costs = start.problem, start.problem.costs.copy()
    count = max(problem.residual_count - np.count_nonzero(~is_noisy), 1.0)
    is_boundary = series.is_boundary[series.panel.expand_to_observations(is_noisy)]
    is_sparse = bool(is_boundary.mean() > 0.5)
    costs[[OUTLIER, SHOCK]] = np.inf if is_sparse else costs[STEP]
    return replace(start, problem=problem._replace(residual_count=count, costs=costs)), is_sparse


def _compute_time_discounts(is_noisy: Array) -> Array:
    """Give the rows near the start or the end of the noise as much prior mass as all rows."""
    is_edge = np.diff(is_noisy, prepend=True)
    is_edge[1] = False  # The first row of a run counts as noisy.
    is_near = maximum_filter1d(is_edge, 2 * MIN_SPACING + 1)
    return 2 * np.log1p(is_near * is_near.size / max(np.count_nonzero(is_near), 1))


def build_start(
    series: WorkingSeries,
    offsets: Array,
    offset_edf: float,
    is_binary: bool,
    level: float,
    omit_ramps: bool,
) -> SearchStart:
    """Describe the noise of `series` less `offsets`.

    `is_binary` denotes the scores of a quantile. `level` is that of the test for ramps. With
    `omit_ramps`, a ramp does not raise the local noise scale.
    """
    start, loss = series.start_mode(offsets, offset_edf), series.loss
    # Rounded values that repeat still have an error, which is uniform over their resolution.
    distinct = np.unique(series.values)
    rounding_variance = np.diff(distinct).min(initial=np.ptp(distinct)) ** 2 / 12
    is_ramp, is_sparse = np.zeros(series.values.size, bool), series.is_sparse
    if is_binary:  # The rarer score would pass for outliers, and leave no noise.
        costs = start.problem.costs.copy()
        costs[OUTLIER] = np.inf
        start = replace(start, problem=start.problem._replace(costs=costs))
        return SearchStart(start, rounding_variance, is_ramp)
    is_noise_free = find_noise_free_rows(series.values, start.problem.costs[STEP])
    is_noisy = ~(is_noise_free & loss.has_identity_link)
    scales, time_discounts = np.ones(is_noisy.size), None
    if not is_noisy.all():
        time_discounts = _compute_time_discounts(is_noisy)
        start, is_sparse = _discount_rows(start, series, is_noisy)
        # The only error of a noise-free row is that of rounding.
        variance = np.square(np.diff(series.values)).sum() / (2 * np.count_nonzero(is_noisy))
        ratio = np.sqrt(rounding_variance / (variance + MIN_SCALE))
        scales[~is_noisy] = ratio.clip(priors.MIN_RELATIVE_SCALE, 1)
    if not (is_sparse or loss.is_scale_likelihood):
        local_scales, is_ramp = _estimate_noise_scales(
            series, start, rounding_variance, is_noisy, level, omit_ramps
        )
        scales *= local_scales
    if (scales != 1).any():
        data = start.data._replace(scales=start.data.scales * scales)
        start = replace(start, problem=start.problem._replace(is_regular=False), data=data)
    return SearchStart(start, rounding_variance, is_ramp, time_discounts)
