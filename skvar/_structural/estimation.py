"""Estimate the structural model of one series: its scale, seasonality, noise and interventions."""

import math
from dataclasses import replace

from .._losses import Loss
from .._solvers.problem import Panel
from .._utils.memory import raise_trim_threshold
from .components import ModelOptions, fit_components
from .decomposition import Decomposition
from .periodicity import MAX_FREE_PERIODS, PeriodSearch
from .periods import drop_divisors
from .scale import fit_scales, select_scale
from .search import add_band_limited_mode, search_modes

MIN_ROWS = 3
"""Fewer distinct times leave no residual after a line, so they have no model."""


def estimate_decomposition(
    panel: Panel, loss: Loss, zero: float | None, options: ModelOptions
) -> Decomposition:
    """Fit the structural model to one standardized series of at least `MIN_ROWS` distinct times.

    `zero` is the standardized value of y = 0 if no value is negative, and otherwise None. The
    result depends on the periods alone, not on whether they were given or detected.
    """
    raise_trim_threshold(2000 * panel.grid.size)
    result = _search_periods(panel, loss, zero, options)
    # This trend comes last, because it would absorb a season.
    return replace(result, modes=add_band_limited_mode(result.modes))


def _search_periods(
    panel: Panel, loss: Loss, zero: float | None, options: ModelOptions
) -> Decomposition:
    """Fit the model with the given periods, and add periods while they improve the evidence."""
    clock_times = options.convert_to_clock(panel.grid)
    periods = list(options.periods.given)
    scales = fit_scales(panel, loss, zero, clock_times, periods)
    # A wait for log n events has a probability of 1/n.
    zero_run_lengths = scales[0].series.measure_zero_runs(math.log(clock_times.size))
    search = PeriodSearch(clock_times, options.periods, zero_run_lengths)
    if options.periods.detect:
        periods = drop_divisors(search.detect_periods(scales[0].initial), options.periods)
    for remaining in range(MAX_FREE_PERIODS * options.periods.detect, -1, -1):
        if periods and options.periods.detect:
            scales = fit_scales(panel, loss, zero, clock_times, periods)
        result, initial = fit_components(select_scale(scales), periods, options)
        if not (remaining and (period := search.find_period(initial, result.modes[0], periods))):
            break
        periods = drop_divisors([*periods, period], options.periods)
    if mode := search.add_sinusoid(result.modes[0], periods):
        return replace(result, modes=search_modes(mode.converged, mode.converged))
    return result
