"""A band-limited trend, for oscillations whose period changes.

Its spectrum is flat up to an edge and zero beyond. An integrated random walk overpredicts the
lowest frequencies of such a signal, so correlated noise around a line would have more evidence.
The two trends have nearly the same posterior, so the random walk still computes it, and only the
evidence and the noise come from the band-limited model, by the Whittle likelihood.
"""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from . import priors
from .grid import build_grid
from .grid_search import compute_cosines
from .state_space import Mode


class SpectralEdge(NamedTuple):
    """The best band-limited alternative to the trend and the pulses of a mode."""

    cost: float
    """Comparable with `Mode.cost`. It is infinite if there is no alternative."""
    cosine: int
    """The first cosine coefficient that holds only noise."""
    noise: int
    """Index of the noise model in the grid."""
    mode: Mode
    """The mode without its pulses."""


class _EdgeTerms(NamedTuple):
    """What the Whittle deviance takes from the grid. Rows are edges, and columns noise models."""

    unit_weights: Array
    """Weight of one coefficient in each bin below the last edge."""
    inner_weights: Array
    """Total weight below each edge, shape (n_edges, 1)."""
    constants: Array
    max_spectra: Array
    """Largest value of each noise spectrum below each edge."""


@lru_cache(128)
def _build_edge_terms(row_count: int) -> _EdgeTerms:
    """Tabulate an edge after each bin of the lower half, so that most coefficients are noise."""
    grid = build_grid(row_count)
    count, noises = (
        max(int(grid.bin_starts.searchsorted(row_count / 2)) - 1, 0),
        slice(grid.noise_count),
    )
    weights = grid.bin_weights[:count]
    unit_weights = weights / np.diff(grid.bin_starts[: count + 1])
    spectra = unit_weights[:, None] / grid.weighted_precisions[noises, :count].T
    constants = grid.whittle_costs[noises] - (weights[:, None] * np.log(spectra)).cumsum(axis=0)
    return _EdgeTerms(
        unit_weights, weights.cumsum()[:, None], constants, np.maximum.accumulate(spectra)
    )


def find_spectral_edge(mode: Mode) -> SpectralEdge:
    """Return the edge and the noise that explain the spectrum of `mode` best."""
    grid, terms = mode.problem.grid, _build_edge_terms(mode.data.values.size)
    starts, count = grid.bin_starts, terms.unit_weights.size
    plausible = mode.candidates[mode.deviances < mode.deviances[0] + 2 * priors.PARAMETER_COST]
    if not count or mode.is_exact or not np.count_nonzero(plausible % grid.noise_count):
        return SpectralEdge(np.inf, 0, 0, mode)  # White noise absorbs no signal.
    if mode.pulses.size:
        mode = mode.remove_pulses().update_hyperparameters()
    powers = np.add.reduceat(compute_cosines(mode.compute_regular_values()) ** 2, starts) + 1e-200
    means = grid.weighted_precisions[mode.candidates].dot(powers) / grid.total_weight
    present = (grid.whittle_costs[mode.candidates] + grid.total_weight * np.log(means)).min()

    # The variances of the signal and of the noise are concentrated out.
    inner_weights, outer_weights = terms.inner_weights, grid.total_weight - terms.inner_weights
    levels = (terms.unit_weights * powers[:count]).cumsum()[:, None] / inner_weights
    tails = (grid.weighted_precisions[: grid.noise_count] * powers).T[::-1].cumsum(axis=0)[::-1]
    variances = tails[1 : count + 1] / outer_weights
    deviances = inner_weights * np.log(levels) + outer_weights * np.log(variances) + terms.constants
    # The signal must be at least as strong as the noise at every frequency of the band.
    deviances[levels < 2 * variances * terms.max_spectra] = np.inf
    edge, noise = divmod(int(deviances.argmin()), grid.noise_count)
    cosine = starts.item(edge + 1)
    search_cost = 2 * (math.log(starts.size) + priors.PARAMETER_COST)
    deviance = deviances.item(edge, noise) + search_cost + priors.EDF_COST * (cosine - 2)
    return SpectralEdge(float(mode.cost + deviance - present), cosine, noise, mode)


def build_band_limited_mode(edge: SpectralEdge) -> Mode:
    """Return the mode with the noise and the cost of `edge`, whose trend reaches that edge."""
    problem = edge.mode.problem
    grid = problem.grid
    candidates = np.arange(edge.noise, grid.costs.size, grid.noise_count)
    candidates = candidates[grid.edf[candidates] >= edge.cosine]
    exclusions = np.full(grid.costs.size, np.inf)
    exclusions[candidates] = 0.0
    grid = grid._replace(
        costs=grid.costs + exclusions, whittle_costs=grid.whittle_costs + exclusions
    )
    mode = replace(edge.mode, problem=problem._replace(grid=grid)).evaluate(candidates)
    mode = mode.update_regression().update_hyperparameters()
    return replace(mode, fixed_cost=mode.fixed_cost + edge.cost - mode.cost)


def is_explained_by_band(trial: Mode, extra_cost: float, baseline: Mode) -> bool:
    """Return whether the block of `trial` is only a part of a band of many cycles."""
    if baseline.data.values.size / 2 < 2 * priors.MIN_CYCLE_COUNT:
        return False
    edge = find_spectral_edge(trial)
    if edge.cost >= trial.cost or edge.cosine < 2 * priors.MIN_CYCLE_COUNT:
        return False
    return edge.cost + extra_cost >= find_spectral_edge(baseline).cost
