"""The scale of the model: a Box–Cox power or, under a link, the point of linearization."""

from dataclasses import replace
from typing import NamedTuple

from .._losses import Loss
from .._solvers.problem import Panel
from .._utils.arrays import Array
from . import priors
from .boxcox import BoxCox
from .harmonics import Block, build_harmonic_block
from .kalman import STEP
from .state_space import Mode
from .working_series import WorkingSeries

IRLS_ITERATIONS = 3
OVERDISPERSION_RATIO = 4.0
"""Ratio between neighboring values on the grid of the overdispersion."""
MIN_POWER_RANGE = 1.1
"""Values within this ratio of each other are nearly linear in any power, so none is tried."""


class Scale(NamedTuple):
    """A series on one scale, and its mode without interventions."""

    cost: float
    """The prior cost of the scale, with its Jacobian."""
    series: WorkingSeries
    initial: Mode


def _start_mode(series: WorkingSeries, block: Block | None) -> tuple[WorkingSeries, Mode]:
    """Fit the first mode. Counts get the overdispersion that has the most evidence."""
    initial = series.start_mode(block=block)
    if not series.loss.is_count_likelihood:
        return series, initial
    weights = series.pooled_weights[series.is_counted]
    cost = initial.cost - initial.problem.costs[STEP]
    variance = OVERDISPERSION_RATIO / weights.max()
    while variance * weights.min() < 1:
        candidate = replace(series, overdispersion=variance)
        if (mode := candidate.start_mode(block=block)).cost > initial.cost:
            break
        if mode.cost < cost:
            series, initial, cost = candidate, mode, mode.cost
        variance *= OVERDISPERSION_RATIO
    return series, initial


def fit_scales(
    panel: Panel, loss: Loss, zero: float | None, clock_times: Array, periods: list[float]
) -> list[Scale]:
    """Fit the plausible Box–Cox powers with the harmonics of `periods`. The best comes first."""
    block = build_harmonic_block(clock_times, periods) if periods else None
    candidates: list[Scale] = []

    def add_candidate(power: float) -> float:
        transform = BoxCox.from_values(power, panel.targets, zero or 0.0)
        series = replace(
            WorkingSeries.from_panel(panel, loss, transform), max_closure=max(periods, default=0.0)
        )
        series, initial = _start_mode(series, block)
        for _ in range((IRLS_ITERATIONS - 1) * (not loss.has_identity_link)):
            series = replace(series.relinearize(initial), overdispersion=0.0)
            series, initial = _start_mode(series, block)
        jacobian_cost = series.jacobian_cost
        candidates.append(
            Scale(jacobian_cost + (power < 1) * priors.PARAMETER_COST, series, initial)
        )
        return jacobian_cost + initial.cost

    identity_cost = add_candidate(1.0)
    if zero is not None and not panel.covariates.size:
        has_range = panel.targets.max() - zero > MIN_POWER_RANGE * (panel.targets.min() - zero)
        if has_range and add_candidate(0.5) < identity_cost:  # The evidence is unimodal.
            add_candidate(0.0)
    return sorted(candidates, key=lambda scale: scale.cost + scale.initial.cost)


def select_scale(scales: list[Scale]) -> Scale:
    """Compare the sorted `scales` again with interventions, since one spike can decide."""
    best = scales[0]
    for scale in scales[1:]:
        if best.initial.robust is best.initial or (
            scale.cost + scale.initial.robust.cost >= best.cost + best.initial.robust.cost
        ):
            break
        best = scale
    return best
