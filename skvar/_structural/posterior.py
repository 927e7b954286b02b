"""Posterior moments of the trend, averaged over modes and hyperparameters."""

import math
from collections import Counter
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from .kalman import LEVEL_ERROR, allocate_workspace, run_smoother
from .state_space import Mode

SMOOTHING_BUDGET, MAX_DRAWS = 4_000, 16
"""Rows times draws that are smoothed, and the most draws."""


class Draw(NamedTuple):
    """One candidate of one mode, which stands for a fraction `weight` of the posterior."""

    mode: Mode
    parameters: Array
    variance: float
    weight: float
    is_best: bool = False
    """Whether it is the most probable candidate of its mode."""


def draw_candidates(modes: list[Mode]) -> list[Draw]:
    """Take a systematic sample of the posterior, ordered by the flexibility of the trend."""
    grid, row_count = modes[0].problem.grid, modes[0].data.values.size
    orders = [grid.edf[mode.candidates].argsort(stable=True) for mode in modes]
    masses = []
    for mode, order in zip(modes, orders, strict=True):
        mass = np.exp(0.5 * (mode.deviances[0] - mode.deviances[order]))
        masses.append(mass * (math.exp((modes[0].cost - mode.cost) / 2) / mass.sum()))
    cumulative = np.concatenate(masses).cumsum()
    count = min(max(SMOOTHING_BUDGET // row_count, 1), MAX_DRAWS)
    drawn = cumulative.searchsorted(np.arange(0.5, count) * (cumulative[-1] / count))
    owners = [
        (mode, rank) for mode, order in zip(modes, orders, strict=True) for rank in order.tolist()
    ]
    draws = []
    for index, repeats in Counter(drawn.tolist()).items():
        mode, rank = owners[index]
        parameters = grid.parameters[mode.candidates[rank]]
        draws.append(Draw(mode, parameters, mode.variances.item(rank), repeats / count, rank == 0))
    return draws


def average_moments(draws: list[Draw]) -> Array:
    """Return the posterior means and variances of level and slope, shape (4, n_rows)."""
    row_count = draws[0].mode.data.values.size
    moments, workspace = np.empty((len(draws), 4, row_count)), allocate_workspace(row_count)
    start = 0
    for mode, group in groupby(draws, attrgetter("mode")):
        for index, draw in enumerate(group, start):
            if not draw.is_best:
                run_smoother(mode.data, draw.parameters, 0, row_count, workspace)
            moments[index] = (mode.smoothed if draw.is_best else workspace).moments
        if mode.has_transients or mode.problem.design.prior_variances.size:
            moments[start : index + 1, :LEVEL_ERROR] += _compute_trend_terms(mode)
        start = index + 1
    means, errors = moments[:, :LEVEL_ERROR], moments[:, LEVEL_ERROR:]
    reference = means[0].copy()  # Deviations from one draw avoid cancellation in the variance.
    means -= reference
    errors[:] = np.abs(errors) * np.array([draw.variance for draw in draws])[:, None, None]
    errors += means * means
    total = np.dot([draw.weight for draw in draws], moments.reshape(len(draws), -1)).reshape(4, -1)
    total[LEVEL_ERROR:] = np.maximum(total[LEVEL_ERROR:] - total[:LEVEL_ERROR] ** 2, 0)
    total[:LEVEL_ERROR] += reference
    return total


def _compute_trend_terms(mode: Mode) -> tuple[Array, Array]:
    """Return what the peaks and the design's block add to the level, and to the slope."""
    block = slice(mode.problem.design.covariate_count, None)
    terms = mode.problem.design.columns[:, block].dot(mode.regression.coef[block])
    terms += mode.transients.peaks
    slopes = (terms[1:] - terms[:-1]) / mode.data.gaps[1:]
    return terms, np.concatenate([slopes[:1], (slopes[1:] + slopes[:-1]) / 2, slopes[-1:]])
