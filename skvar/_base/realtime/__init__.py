"""One-sided (causal) filtering: the value at each time uses only the data up to that time."""

from dataclasses import replace

import numpy as np

from ..._solvers.problem import Model
from ..._utils.arrays import Array
from ..result import FilterResult
from .refits import WindowRefitter
from .ridge_filter import run_ridge_filter

MAX_COVARIATES = 100
"""Maximum number of covariates. Their coefficients are solved for again at every time."""
MAX_REFIT_OBSERVATIONS = 2e10
"""Maximum number of observations summed over all refits, which take 15 minutes or more."""
WINDOW_EDF = 25
"""Approximate degrees of freedom that a window must span for earlier data to be negligible."""


def compute_one_sided_fits(result: FilterResult, verbose: bool) -> Array:
    """Compute the standardized one-sided linear predictor at each row, shape (n_samples,)."""
    model, lam = result.model, result.lams[0]
    times, covariates = result.data.row_times, result.data.row_covariates
    panel = result.data.uncleaned_panel or result.data.panel
    seasonality = np.zeros(times.size)
    for _, series_model, decomposition in result.seasonal_models:  # These depend on future data.
        query_times = np.append(panel.times, times)
        values = decomposition.evaluate_one_sided_effects(query_times, query_times, False)
        offsets, seasonality = np.split(
            values * series_model.scale / result.data.scales[0], [panel.times.size]
        )
        panel = replace(panel, offsets=offsets)
    n_times, n_covariates = panel.grid.size, covariates.shape[1]
    if n_covariates > MAX_COVARIATES:
        raise ValueError(
            f"realtime_trend is limited to {MAX_COVARIATES} covariates; got {n_covariates}. "
            "Refit with fewer columns in X."
        )
    last_indices = panel.grid.searchsorted(times, side="right") - 1
    predictor = np.full(times.size, np.nan)
    needs_refit = last_indices >= 0

    if _supports_ridge_filter(model) and n_times > model.order:
        filtered = run_ridge_filter(model.order, panel, lam, last_indices, times, covariates)
        predictor[needs_refit] = filtered[needs_refit]
        # While the coefficients are underdetermined, only a refit gives the minimum-norm solution.
        needs_refit &= last_indices < model.order + 2 * n_covariates
    else:
        _check_refit_cost(n_times, 1 if n_covariates else WINDOW_EDF / max(result.edf[0], 1))

    rows = np.flatnonzero(needs_refit)
    refitter = WindowRefitter(model, panel, lam, has_zeros=result.data.uncleaned_panel is not None)
    predictor[rows] = refitter.predict(last_indices[rows], times[rows], covariates[rows], verbose)
    return predictor + seasonality


def _supports_ridge_filter(model: Model) -> bool:
    """Return whether `model` is unconstrained ridge least squares with the built-in solver."""
    is_ridge_regression = model.loss.is_quadratic and not model.penalty.has_knots
    return is_ridge_regression and model.shape is None and model.solver == "auto"


def _check_refit_cost(n_times: int, window_fraction: float) -> None:
    """Raise if refitting `window_fraction` of the series at every time exceeds the limit."""
    # A window contains only past data, which is half of the series on average.
    n_observations = n_times**2 * min(window_fraction, 0.5)
    if n_observations > MAX_REFIT_OBSERVATIONS:
        raise ValueError(
            f"realtime_trend is limited to {MAX_REFIT_OBSERVATIONS:.0e} observations summed over "
            f"all refits; refitting this model at {n_times:,} times requires about "
            f"{n_observations:.1e}. Decrease lam, remove the covariates, or use "
            "TrendFilterMean(penalty='ridge'), which has no limit."
        )
