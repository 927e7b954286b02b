"""Refinement of the calendar effects on a log variance."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from .._structural.decomposition import Decomposition
from .._utils.arrays import Array


def refine_calendar(decomposition: Decomposition) -> Decomposition:
    """Return the model with calendar coefficients that maximize the penalized likelihood.

    The structural model estimates them from one linearization of the loss, which cannot reach a
    small variance and overshoots a large one. The square of each estimate becomes its prior
    variance, so an effect that was shrunk toward zero stays small.
    """
    seasonality, panel, loss = (
        decomposition.seasonality,
        decomposition.series.panel,
        decomposition.series.loss,
    )
    if (calendar := seasonality.calendar) is None:
        return decomposition
    days, rows = np.unique(
        calendar.options.get_dates(panel.times).astype("M8[D]"), return_inverse=True
    )
    columns = calendar.options.build_columns(calendar.features, days) * calendar.coef
    fit = decomposition.evaluate_fit(panel.times, panel.covariates)
    weights = panel.weights * panel.grid.size / panel.weights.sum()

    def compute_objective(factors: Array) -> tuple[float, Array]:
        theta = fit + (columns @ (factors - 1))[rows]
        gradient = np.bincount(rows, weights * loss.compute_gradient(theta, panel.targets))
        value = weights @ loss.compute_value(theta, panel.targets) + factors @ factors / 2
        return value, gradient @ columns + factors

    factors = minimize(compute_objective, np.ones(calendar.coef.size), jac=True).x
    seasonality = replace(seasonality, calendar=replace(calendar, coef=calendar.coef * factors))
    return replace(
        decomposition, seasonality=seasonality, offsets=seasonality.evaluate(decomposition.times)
    )
