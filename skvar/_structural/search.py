"""Search for the modes of the posterior from several starts.

Correlated noise can absorb a sharp signal, and a flexible trend can absorb a few slope changes.
Coordinate ascent cannot leave such a mode, so each competing explanation gets a separate start.
"""

from dataclasses import replace

import numpy as np

from .band_limited import build_band_limited_mode, find_spectral_edge
from .grid_search import select_shortlist
from .kalman import OUTLIER, SHOCK, SLOPE_CHANGE, STEP
from .priors import MIN_OUTLIER_SCORE
from .problem import LONG_ITERATIONS, MAX_ITERATIONS
from .state_space import Mode

MAX_RESTART_ROWS = 5000
"""A longer series has fewer starts. Its data are informative, and each start costs many passes."""
RESTART_PASSES = 4
STIFFENING_STEPS = 4
"""Steps of the grid by which a restart lowers the cutoff, so that pulses can take the peaks."""
MAX_STEP_COUNT = 3
"""With more steps, persistent noise stands for smaller steps, which pulses would not explain."""
ABANDON_COST_DIFFERENCE = 15.0
"""A start is abandoned if its cost after one round exceeds the best by more than this."""
MAX_COST_DIFFERENCE = 10.0
"""A mode whose cost exceeds the best by more than this is dropped."""


def _start_piecewise_linear(mode: Mode) -> Mode:
    """Replace the smooth trend of `mode` by slope changes where it curves most, and prune them."""
    grid, variance = mode.problem.grid, mode.variances[0]
    extra, workspace = mode.data.interventions.copy(), mode.smoothed
    statistics = workspace.scores[SLOPE_CHANGE] ** 2 / (
        variance * workspace.informations[SLOPE_CHANGE] + 1e-300
    )
    is_peak = statistics[3:-2] > np.maximum(np.maximum(statistics[2:-3], statistics[4:-1]), 1)
    extra[SLOPE_CHANGE, 3:-2][is_peak & (extra[STEP, 3:-2] == 0)] = 1.0
    start = replace(mode, data=mode.data._replace(interventions=extra))
    noise = mode.candidates[0] % grid.noise_count
    ratio = sum(mode.parameters[2:4].tolist()) / sum(grid.parameters[noise, 2:4].tolist())
    return start.with_candidate(noise).update_point_interventions(variance * ratio)


def _start_stiff_trend(mode: Mode) -> Mode:
    """Replace the persistent part of the noise by pulses around a stiff trend."""
    grid, step = mode.problem.grid, mode.problem.grid.noise_count
    white = grid._replace(
        weighted_precisions=grid.weighted_precisions[::step].copy(),
        whittle_costs=grid.whittle_costs[::step].copy(),
    )
    cutoff = select_shortlist(white, mode.compute_regular_values(), 1).item(0)
    start = mode.with_candidate(max(cutoff - STIFFENING_STEPS, 0) * step)
    return start.update_pulses(LONG_ITERATIONS if mode.is_long else RESTART_PASSES)


def search_modes(start: Mode, robust: Mode) -> list[Mode]:
    """Return the modes with appreciable posterior mass, the best first.

    `start` has no interventions, and `robust` is the mode that coordinate ascent reaches from it.
    """
    problem, modes = start.problem, [robust]

    def add_converged_mode(mode: Mode) -> None:
        mode = mode.update_regression().update_hyperparameters()
        if mode.cost < modes[0].cost + ABANDON_COST_DIFFERENCE:
            modes.append(mode.update_interventions())
            modes.sort(key=lambda mode: mode.cost)

    # Shocks to persistent noise can imitate steps. A long series has some small ones by chance.
    if robust.intervention_counts[SHOCK] and (
        not start.is_long or robust.data.interventions[SHOCK].max() > MIN_OUTLIER_SCORE**2
    ):
        extra = robust.data.interventions.copy()
        extra[STEP], extra[SHOCK] = extra[STEP] + extra[SHOCK], 0.0
        add_converged_mode(replace(start, data=start.data._replace(interventions=extra)))
    if problem.is_thorough or start.data.values.size <= MAX_RESTART_ROWS:
        line = start.with_candidate(0)
        if start.candidates[0]:
            passes = MAX_ITERATIONS if problem.is_thorough else RESTART_PASSES
            for mode in (
                line.update_pulses(passes),
                line.update_point_interventions(np.inf, passes),
            ):
                if mode is not line:
                    add_converged_mode(mode)
        counts = modes[0].intervention_counts
        if counts[OUTLIER] and counts[SLOPE_CHANGE]:  # The outliers may have hidden a smooth trend.
            extra = np.zeros_like(start.data.interventions)
            extra[OUTLIER] = modes[0].data.interventions[OUTLIER]
            add_converged_mode(replace(start, data=start.data._replace(interventions=extra)))
        if modes[0].candidates[0] >= problem.grid.noise_count:
            add_converged_mode(_start_piecewise_linear(modes[0]))
    # Weak oscillations can pass for a persistent component that is stronger than the white noise.
    first, _, ar_variance, white_variance = modes[0].parameters[:4].tolist()
    is_persistent = ar_variance > 2 * white_variance * (1 - first) ** 2 > 0
    if is_persistent and modes[0].intervention_counts[STEP] <= MAX_STEP_COUNT:
        add_converged_mode(_start_stiff_trend(modes[0]))
    for mode in (modes[0], start)[: 1 + (any(modes[0].intervention_counts) and not start.is_long)]:
        if (rescaled := mode.update_local_variance()) is not mode:
            add_converged_mode(rescaled)
    # Several starts may reach one mode, which must count once. The start counts too, because it
    # keeps its mass beside an intervention that barely pays its cost.
    distinct = {
        (mode.intervention_counts, mode.variance_cost > 0): mode
        for mode in sorted([*modes, start], key=lambda mode: -mode.cost)
    }
    return _drop_improbable_modes(list(distinct.values()))


def add_band_limited_mode(modes: list[Mode]) -> list[Mode]:
    """Return `modes` with the band-limited alternative to the first, if that is better."""
    best, edge = modes[0], find_spectral_edge(modes[0])
    if best.variance_cost:  # The local scales may follow the slopes of the oscillations.
        data = best.data._replace(scales=best.problem.scales)
        unscaled = replace(best, data=data, variance_cost=0.0).update_hyperparameters()
        edge = min(edge, find_spectral_edge(unscaled), key=lambda edge: edge.cost)
    if edge.cost >= best.cost:
        return modes
    return _drop_improbable_modes([build_band_limited_mode(edge).update_interventions(), *modes])


def _drop_improbable_modes(modes: list[Mode]) -> list[Mode]:
    modes = sorted(modes, key=lambda mode: mode.cost)
    return [mode for mode in modes if mode.cost <= modes[0].cost + MAX_COST_DIFFERENCE]
