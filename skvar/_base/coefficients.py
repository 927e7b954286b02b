"""Standard errors of the covariates' coefficients, under the structural model.

The coefficients are estimated by generalized least squares (GLS) for each posterior draw of the
trend and noise hyperparameters. The squared standard error of a fit's coefficient is its posterior
mean squared error: the mean over the draws of the GLS variance plus the squared distance from the
GLS estimate. So it includes the bias that a given λ causes.
"""

import numpy as np

from .._losses import SquaredLoss
from .._solvers.covariate_basis import CovariateBasis
from .._solvers.penalties import Ridge
from .._solvers.problem import Model
from .._structural.decomposition import Decomposition
from .._structural.grid import compute_noise_spectra
from .._structural.harmonics import build_harmonic_block
from .._structural.kalman import SLOPE_VARIANCE
from .._structural.posterior import Draw
from .._structural.priors import BAND_INFLATION_ROWS, UNDERSMOOTHING_FACTOR
from .._structural.regression import compute_gram
from .._structural.ties import RANK_TOLERANCE, regress_within_times
from .._utils.arrays import Array
from .result import FilterResult


def _build_seasonal_columns(model: Decomposition) -> Array:
    """Return the leading harmonics and the calendar regressors, which a covariate may resemble."""
    seasonality, columns = model.seasonality, [np.empty((model.times.size, 0))]
    if seasonality.periods:
        clock_times = seasonality.convert_to_clock(model.times)
        harmonics = build_harmonic_block(clock_times, seasonality.periods)[0]
        columns.append(harmonics[:, np.abs(harmonics).max(axis=0) > 1e-6])  # Not Nyquist's sine.
    if seasonality.calendar:
        columns.append(seasonality.calendar.build_columns(model.times))
    return np.hstack(columns)


def _regress_between_times(draw: Draw, columns: Array, nuisance: Array) -> tuple[Array, Array]:
    """Return the GLS information and scores of `columns`, with `nuisance` profiled out."""
    mode, rank = draw.mode, columns.shape[1]
    design, count = mode.problem.design.columns, mode.problem.design.covariate_count
    targets = mode.data.values + design[:, :count] @ mode.regression.coef[:count]
    # The product of a sinusoid of the trend with the time stands for the error of its frequency.
    waves, times = design[:, count:], np.cumsum(mode.data.gaps)
    drifts = waves * (times / times[-1])[:, None]
    stacked = np.column_stack([columns, targets, waves, drifts, nuisance])
    # A curvature too weak to improve the fit can still bias the coefficient of a slow covariate.
    parameters = draw.parameters.copy()
    cutoff = np.array([2 * np.pi / times[-1]])  # The trend may always make one cycle.
    floor = compute_noise_spectra(parameters[None], cutoff).item() * cutoff.item() ** 4
    parameters[SLOPE_VARIANCE] = max(parameters[SLOPE_VARIANCE], floor) * UNDERSMOOTHING_FACTOR**4
    gram = compute_gram(mode.data, parameters, stacked) / draw.variance
    kept, profiled = slice(rank + 1), slice(rank + 1, None)
    gram = gram[kept, kept] - gram[kept, profiled] @ np.linalg.solve(
        gram[profiled, profiled], gram[profiled, kept]
    )
    return gram[:-1, :-1], gram[:-1, -1]


def compute_standard_errors(result: FilterResult) -> tuple[Array, Array]:
    """Return the standard error of each of `result.coef`, and its degrees of freedom.

    It is infinite if the covariate is collinear with a line and the other covariates.
    """
    unknown = np.full(result.coef.size, np.inf), np.ones(result.coef.size)
    if not result.coef.size or result.structure is None:
        return unknown
    model = result.structure.models[0]
    if (decomposition := model.decomposition) is None:
        return unknown
    series, panel = decomposition.series, decomposition.series.panel
    to_coef = CovariateBasis.from_panel(Model(SquaredLoss(), Ridge(2)), panel).to_coef
    if not to_coef.size:
        return unknown
    # The columns have full rank and a mean square of order one. Their coefficients γ give the
    # standardized covariates' coefficients, `to_coef` γ.
    to_coef = to_coef * series.covariate_scales[:, None] * np.sqrt(panel.weights.sum())
    within = regress_within_times(series, series.standardize_covariates(panel.covariates) @ to_coef)
    columns, nuisance = series.covariates @ to_coef, _build_seasonal_columns(decomposition)
    units = model.scale / series.covariate_scales
    between_errors, within_errors = np.zeros((2, units.size))
    for draw in decomposition.draws:
        information, scores = _regress_between_times(draw, columns, nuisance)
        gains = np.linalg.solve(information + within.information, to_coef.T).T
        between, nominal, robust = (
            np.abs(((gains @ covariance) * gains).sum(axis=1))
            for covariance in (information, within.information, within.score_covariance)
        )
        distances = gains @ (scores + within.scores) - result.coef / units
        between_errors += draw.weight * (between + distances**2)
        # The robust variance is zero for a covariate that varies within a single time.
        within_errors += draw.weight * np.maximum(nominal, robust)

    between_errors *= 1 + BAND_INFLATION_ROWS / panel.grid.size
    errors = between_errors + within_errors
    fractions = within_errors / (errors + 1e-300)
    between_df = decomposition.modes[0].problem.residual_count
    df = 1 / ((1 - fractions) ** 2 / between_df + fractions**2 / within.df)  # Satterthwaite's.
    # A coefficient is identified if its unit vector lies in the span of the estimable ones.
    span = np.linalg.qr(to_coef / series.covariate_scales[:, None])[0]
    is_identified = np.square(span).sum(axis=1) > 1 - RANK_TOLERANCE
    return np.where(is_identified, units * np.sqrt(errors), np.inf), df
