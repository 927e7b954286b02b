"""Given the scale and the periods, alternate between the seasonality and the modes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtri

from .._losses.huber import HUBER_TUNING_CONSTANT
from .._utils.arrays import Array
from . import priors
from .calendar import CalendarOptions
from .calendar_estimation import fit_calendar
from .decomposition import Decomposition, Seasonality
from .kalman import AR1, AR2, LEVEL, SHOCK
from .outliers import find_recurring
from .periods import PeriodOptions
from .pulses import sum_pulses
from .scale import IRLS_ITERATIONS, Scale
from .search import search_modes
from .seasons import fit_patterns
from .state_space import Mode
from .working_series import WorkingSeries


@dataclass(frozen=True)
class ModelOptions:
    """The parts of the model that are given or are to be detected."""

    periods: PeriodOptions
    convert_to_clock: Callable[[Array], Array]
    calendar: CalendarOptions | None = None


def _remove_interventions(
    series: WorkingSeries, mode: Mode, periods: list[float], points_only: bool
) -> Array:
    """Return the values less the interventions of `mode` that do not recur one period away.

    With `points_only`, the slope changes and the pulses stay.
    """
    if not (any(mode.intervention_counts) or series.loss.is_robust):
        return series.values
    times, (outliers, steps, slope_changes, shocks) = series.panel.grid, mode.compute_sizes()
    pulses = sum_pulses(mode.pulses, times.size)
    # In nearly white noise, a recurring spike is an outlier in some cycles and a shock in others.
    is_recurring = find_recurring(times, outliers + shocks, periods)
    outliers, shocks = np.where(is_recurring, 0.0, [outliers, shocks])
    steps, pulses = (
        np.where(find_recurring(times, effects, periods), 0.0, effects)
        for effects in (steps, pulses)
    )
    values = series.values - outliers - np.cumsum(steps)
    # A shock is part of the noise, unless it is as large as a gross outlier.
    if mode.data.interventions[SHOCK].max() > priors.MIN_OUTLIER_SCORE**2:
        values -= mode.data.scales * lfilter([1], [1, *-mode.parameters[[AR1, AR2]]], shocks)
    if points_only:
        return values
    if series.loss.is_robust:  # One Huber step winsorizes what the outliers have left.
        residuals = mode.data.values - mode.smoothed.moments[LEVEL] - mode.compute_outlier_effects()
        limit = HUBER_TUNING_CONSTANT * np.median(np.abs(residuals)) / ndtri(0.75)
        values -= residuals - residuals.clip(-limit, limit)
    return values - pulses - np.cumsum(mode.data.gaps * np.cumsum(slope_changes))


def fit_components(
    scale: Scale, periods: list[float], options: ModelOptions
) -> tuple[Decomposition, Mode]:
    """Return the decomposition, and its mode without interventions."""
    _, series, initial = scale
    times, robust = series.panel.grid, initial.robust
    calendar = (
        fit_calendar(robust, times, options.calendar, bool(periods)) if options.calendar else None
    )
    seasonality = Seasonality(periods, [], calendar, options.convert_to_clock)
    offsets = effects = seasonality.evaluate_calendar(times)
    is_linearized = series.expansion_point is not None

    def clean_values(mode: Mode, points_only: bool = False) -> Array:
        return _remove_interventions(series, mode, periods, points_only) - effects

    def fit_seasonality(mode: Mode, values: Array) -> tuple[Seasonality, Array]:
        clock_times, weights = options.convert_to_clock(times), mode.data.scales**-2
        patterns = fit_patterns(clock_times, values, weights, series.covariates, periods)
        updated = replace(seasonality, patterns=patterns)
        return updated, updated.evaluate(times)

    if calendar:
        robust = series.refit_mode(robust, effects, calendar.edf).robust
    if periods or calendar:
        # Before there is a pattern, slope changes and pulses may stand for its higher harmonics.
        first_values = clean_values(robust, points_only=True)
        seasonality, offsets = fit_seasonality(robust, first_values)
        initial = series.start_mode(offsets, seasonality.edf)
        robust = initial.converged
        for _ in range(IRLS_ITERATIONS * is_linearized):
            series = series.relinearize(robust, offsets)
            robust = series.refit_mode(robust, offsets, seasonality.edf)
            seasonality, offsets = fit_seasonality(robust, clean_values(robust))
            initial = series.start_mode(offsets, seasonality.edf)
            robust = series.refit_mode(robust, offsets, seasonality.edf)

    modes = search_modes(initial, robust if seasonality else initial.converged)
    best, is_stale = modes[0], is_linearized
    series = series.relinearize(best, offsets)
    if periods and (is_stale or any(best.intervention_counts)):
        values = clean_values(best)
        # The refit is skipped if it would change the deviance by less than 1.
        change = np.var(values - first_values) * seasonality.edf / best.variances[0]
        if is_stale := is_stale or best.variance_cost > 0 or change > 1:
            seasonality, offsets = fit_seasonality(best, values)
    if is_stale:
        modes = [series.refit_mode(mode, offsets, seasonality.edf).converged for mode in modes]
        modes.sort(key=lambda mode: mode.cost)

    # A run of zeros has almost no weight at a low rate, so a fit may have ignored it.
    for _ in range(IRLS_ITERATIONS * (is_linearized and not series.is_counted.all())):
        if not series.overestimates_zeros(fit := modes[0].compute_fit() + offsets):
            break
        series = series.step_toward(fit)
        initial = series.start_mode(offsets, seasonality.edf)
        modes = search_modes(initial, initial.converged)
    return Decomposition(series, seasonality, offsets, modes), initial
