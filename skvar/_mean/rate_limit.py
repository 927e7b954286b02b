"""An upper confidence limit for a Poisson rate, where the Wald limit of its logarithm fails."""

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.special import ndtri

from .._solvers.problem import Panel
from .._structural import priors
from .._utils.arrays import Array


def compute_max_rates(
    panel: Panel, fitted_rates: Array, times: Array, rates: Array, level: float
) -> Array:
    """Return a bound on the upper limit of the `rates` at `times`, or infinity if there is none.

    In a run of zeros the log rate has no finite estimate, and its variance is arbitrarily large.
    The limit is therefore at most the score limit of one observation with the largest count
    nearby. Between the observations or with covariates, that applies below one expected event.
    """
    gaps = np.diff(np.unique(panel.targets * panel.weights))
    if not gaps.size:
        return np.full(times.size, np.inf)
    # The size of one event is the dispersion, which a saturated fit understates.
    dispersion = panel.weights @ np.square(panel.targets - fitted_rates) / fitted_rates.sum()
    values, weights = panel.pool_ties(panel.targets, panel.weights)
    units = max(dispersion, gaps.min()) / np.interp(times, panel.grid, weights)
    nearby = maximum_filter1d(values, 2 * priors.MAX_RUN_LENGTH + 1, mode="nearest")
    nearby = np.maximum(np.interp(times, panel.grid, nearby, np.inf, np.inf), rates)
    margins = ndtri((1 + level) / 2) * np.sqrt(units) / 2
    is_observed = np.isin(times, panel.grid) & (panel.covariates.size == 0)
    limits = np.square(np.sqrt(nearby + margins**2) + margins)
    return np.where(is_observed | (rates < units), limits, np.inf)
