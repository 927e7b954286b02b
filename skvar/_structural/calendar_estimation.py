"""Detect and estimate calendar effects, by shrunk regression under the structural model."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dposv
from scipy.ndimage import maximum_filter1d

from .._losses import SquaredLoss
from .._solvers.problem import Panel
from .._utils.arrays import Array
from . import priors
from .boxcox import BoxCox
from .calendar import (
    TRADING_DAYS,
    CalendarEffects,
    CalendarOptions,
    Feature,
    compute_date_keys,
    compute_hours,
)
from .kalman import OUTLIER, SHOCK
from .outliers import OUTLIER_RATIO
from .pulses import CENTER, WIDTH, sum_pulses
from .regression import PRIOR_SCALES, compute_gram
from .state_space import Mode
from .working_series import WorkingSeries

MIN_OCCURRENCES = 3
"""The fewest occurrences of a date whose median one outlier cannot move."""
DATE_COUNT = 366 + 31 + 2 + 2
"""The candidates: fixed dates, days from either end of a month, and two business days."""
TERM_COST = 2 * math.log(DATE_COUNT) + priors.SEASON_COST
"""The cost of a calendar term that was not given: that of a season, plus that of the search."""
TRADING_DAY_RANK = len(TRADING_DAYS) - 1
TRADING_DAY_VARIANCES = PRIOR_SCALES[:, None].repeat(len(TRADING_DAYS), axis=1)
TRADING_DAY_RIDGE = 1e-6 * np.eye(len(TRADING_DAYS))
"""The columns are collinear."""
WEEKEND_FACTORS = np.tan(np.arange(32) * np.pi / 64)
"""Grid of the size of an effect on a Saturday or Sunday, relative to that on another day."""
VAGUE_VARIANCE = PRIOR_SCALES[-1] ** 0.5
MEDIAN_EFFICIENCY = 2 / np.pi


def _remove_transients(mode: Mode, is_affected: Array) -> Mode:
    """Remove the outliers, shocks and narrow pulses that may be calendar effects at these rows."""
    interventions, pulses = mode.data.interventions.copy(), mode.pulses
    interventions[[OUTLIER, SHOCK]] *= ~is_affected
    centers = np.rint(pulses[:, CENTER]).astype(int)
    is_removed = is_affected[centers] & (
        priors.PULSE_HALF_LENGTH * pulses[:, WIDTH] <= priors.MAX_DAY_LAG
    )
    values = mode.data.values + sum_pulses(pulses[is_removed], is_affected.size)
    data = mode.data._replace(values=values, interventions=interventions)
    return replace(mode, data=data, pulses=pulses[~is_removed])


def _compute_robust_scores(mode: Mode) -> Array:
    """Return standardized deletion residuals, with the rows of all transients as outliers.

    So a transient is neither subtracted from its own row nor used to predict another.
    """
    reduced = _remove_transients(mode, np.ones(mode.data.values.size, bool))
    pulses = np.abs(reduced.data.values - mode.data.values) / mode.data.scales
    variances = mode.data.interventions[[OUTLIER, SHOCK]].sum(axis=0)
    reduced.data.interventions[OUTLIER] = variances + pulses**2 / mode.variances[0]
    return np.divide(*reduced.compute_deletion_residuals())


def _find_explicable_rows(columns: Array, scores: Array) -> Array:
    """Return the rows at or beside a feature whose residual is not far above the feature's median.

    A transient at any other row is an anomaly, which must not enter a coefficient.
    """
    sizes, limits = np.abs(scores), np.zeros(scores.size)
    for weights in np.square(columns.T):
        if (rows := np.flatnonzero(weights)).size:
            median = np.quantile(sizes[rows], 0.5, weights=weights[rows], method="inverted_cdf")
            limits[rows] = np.maximum(limits[rows], median)
    return sizes < OUTLIER_RATIO * maximum_filter1d(limits, 3)


def _propose_dates(scores: Array, days: Array) -> list[Feature]:
    """Return the days of the month and dates whose median standardized residual is large."""
    residuals = pd.Series(scores)
    features = []
    for kind, keys in compute_date_keys(days).items():
        for row in keys:
            groups = residuals[row != 0].groupby(row[row != 0])
            counts = groups.size()
            statistics = groups.median() ** 2 * counts * MEDIAN_EFFICIENCY
            is_proposed = (statistics > TERM_COST) & (counts >= MIN_OCCURRENCES)
            features += [Feature(kind, int(key)) for key in statistics.index[is_proposed]]
    return features


def _propose_trading_days(mode: Mode, dates: Array, options: CalendarOptions) -> bool:
    """Return whether trading days explain the smoothing errors, by a likelihood-ratio test.

    The noise absorbs little of so erratic a pattern, so the test needs no refit of the model.
    """
    dof = dates.size - mode.problem.design.columns.shape[1] - TRADING_DAY_RANK - 2
    if not (options.months_per_step and options.detect and dof > 0):
        return False
    columns, errors = options.build_trading_days(dates), mode.smoothed.scores[OUTLIER]
    products = errors.dot(columns)
    explained = products.dot(dposv(columns.T.dot(columns) + TRADING_DAY_RIDGE, products)[1])
    cost = priors.SEASON_COST + priors.PARAMETER_COST * TRADING_DAY_RANK
    return bool(explained > -math.expm1(-cost / dof) * errors.dot(errors))


def _select_weekend_factor(mode: Mode, columns: Array, is_weekend: Array) -> tuple[float, Array]:
    """Return the factor on `columns` at weekends that fits best if it gains `TERM_COST`, or 1.

    Also returns the Gram matrix of the scaled columns and the values.
    """
    count, weekend = columns.shape[1], columns * is_weekend[:, None]
    stacked = np.column_stack([columns - weekend, mode.data.values, weekend])
    gram, candidates = compute_gram(mode.data, mode.parameters, stacked), []
    for factor in (1.0, *WEEKEND_FACTORS) if weekend.any() else (1.0,):
        mixing = np.vstack([np.eye(count + 1), factor * np.eye(count, count + 1)])
        mixed = mixing.T @ gram @ mixing
        system = mixed[:-1, :-1] + np.eye(count) / VAGUE_VARIANCE
        gain = mixed[-1, :-1] @ np.linalg.solve(system, mixed[-1, :-1]) / mode.variances[0]
        candidates.append((TERM_COST * (factor != 1) - gain, float(factor), mixed))
    return min(candidates, key=lambda candidate: candidate[0])[1:]


def _shrink_coefficients(gram: Array, variance: float, is_optional: Array) -> tuple[Array, float]:
    """Estimate each column's prior variance by type-II maximum likelihood, then its coefficient.

    An optional column is dropped unless it raises the evidence by `TERM_COST`. `gram`
    includes the values as its last column. Also returns the degrees of freedom.
    """
    precision, scores = gram[:-1, :-1], gram[:-1, -1]
    prior_variances = np.full(scores.size, VAGUE_VARIANCE)
    # Coordinate updates of Tipping and Faul (2003), which resolve collinear columns one at a time.
    covariance = np.linalg.inv(precision + np.diag(1 / prior_variances))
    for index in np.tile(np.argsort(np.abs(covariance @ scores)), 3):
        information = max(1 / covariance[index, index] - 1 / prior_variances[index], 1e-12)
        ratio = (covariance[index] @ scores / covariance[index, index]) ** 2 / (
            information * variance
        )
        is_kept = ratio > 1 and ratio - 1 - math.log(ratio) > TERM_COST * is_optional[index]
        updated = ((ratio - 1) * is_kept + 1e-6) / information
        change, column = 1 / updated - 1 / prior_variances[index], covariance[index].copy()
        covariance -= np.outer(column, column / (column[index] + 1 / (change + 1e-300)))
        prior_variances[index] = updated
    covariance = np.linalg.inv(precision + np.diag(1 / prior_variances))
    gains = 1 - covariance.diagonal() / prior_variances
    return np.where(gains > 1e-3, covariance @ scores, 0.0), float(gains.sum())


def _estimate_growth(mode: Mode, days: Array, effects: Array) -> tuple[Array, Array]:
    """Estimate a linear change in the size of `effects`, with James–Stein shrinkage.

    Returns `CalendarEffects.growth`.
    """
    elapsed = days - np.average(days, weights=effects**2)
    columns = np.column_stack([effects * elapsed, mode.data.values - effects])
    information, score = compute_gram(mode.data, mode.parameters, columns)[0]
    rate = score / information * max(1 - information * mode.variances[0] / (score**2 + 1e-300), 0)
    ends = np.flatnonzero(effects)[[0, -1]]
    return days[ends], np.maximum(1 + rate * elapsed[ends], 0)


def _estimate_hourly_factors(values: Array, dates: Array, effects: Array) -> Array:
    """Regress `values` on the daily `effects` in each hour. Shrink the slopes toward their mean.

    Medians by time of the week and by week remove the season and the trend, but not a holiday.
    """
    residuals, hours = pd.Series(values), compute_hours(dates)
    weeks, phases = np.divmod(dates.astype("M8[m]").astype(int), 7 * 24 * 60)
    for groups in weeks, phases, weeks:
        residuals -= residuals.groupby(groups).transform("median")
    informations = np.bincount(hours, effects**2, 24) + 1e-300
    slopes = np.bincount(hours, effects * residuals, 24) / informations
    deviations = slopes - np.average(slopes, weights=informations)
    # James–Stein shrinkage. The rows of one hour count as one, since their noise is correlated.
    counts = np.bincount(hours, minlength=24)
    rows_per_hour = dates.size / np.unique(dates.astype("M8[h]")).size
    noise = np.average(np.square(residuals - slopes[hours] * effects), weights=effects**2)
    expected = noise * rows_per_hour * (np.count_nonzero(counts) - 1)
    return 1 + deviations * (counts > 0) * max(
        1 - expected / (informations @ deviations**2 + 1e-300), 0
    )


def fit_calendar(
    mode: Mode, times: Array, options: CalendarOptions, has_season: bool
) -> CalendarEffects | None:
    """Estimate the calendar effects left in the values of `mode`; None if there are none.

    `has_season` states that the block of the design of `mode` is a season, which is held fixed.
    """
    dates = options.get_dates(times)
    tests_trading_days = _propose_trading_days(mode, dates, options)
    if not (tests_trading_days or options.get_holidays or options.detects_dates):
        return None
    mode, days = mode.absorb_block() if has_season else mode, dates.astype("M8[D]")
    if options.days_per_step >= 1:
        return _fit_daily_effects(mode, days, options, tests_trading_days)
    # A day's effect shows in the series of daily means, unless pulses have absorbed it.
    days, rows = np.unique(days, return_inverse=True)
    if days.size < priors.MIN_SEASON_LENGTH:
        return None
    values, weights = mode.remove_pulses().data.values, mode.problem.scales**-2
    totals = np.bincount(rows, weights)
    means = np.bincount(rows, values * weights) / totals
    panel = Panel.from_series((days - days[0]).astype(float), totals, means)
    mode = WorkingSeries.from_panel(panel, SquaredLoss(), BoxCox()).start_mode()
    mode = mode.update_point_interventions().update_hyperparameters()
    calendar = _fit_daily_effects(mode, days, options)
    if calendar and (effects := calendar.evaluate(times)).any():
        return replace(calendar, hourly_factors=_estimate_hourly_factors(values, dates, effects))
    return calendar


def _fit_daily_effects(
    mode: Mode, days: Array, options: CalendarOptions, tests_trading_days: bool = False
) -> CalendarEffects | None:
    """Estimate the effects in rows that span a day or more, and are dated `days`."""
    features, coef, edf, weekend_factor, growth = [], np.empty(0), 0.0, 1.0, None
    if tests_trading_days:
        trial = mode.add_block(options.build_trading_days(days), TRADING_DAY_VARIANCES)
        if trial.cost + priors.SEASON_COST < mode.cost:
            mode, features, coef = trial, TRADING_DAYS, trial.regression.coef[-len(TRADING_DAYS) :]
            edf = float(TRADING_DAY_RANK)

    max_lag = (
        0 if options.months_per_step else priors.MAX_DAY_LAG if options.days_per_step < 2 else 1
    )
    lags = sorted(range(-max_lag, max_lag + 1), key=abs)
    others = [Feature("holiday", name, lag) for lag in lags for name in options.list_holidays(days)]
    scores = _compute_robust_scores(mode) if others or options.detects_dates else np.empty(0)
    if options.detects_dates:
        others += _propose_dates(scores, days)
    if others and options.days_per_step < 100:
        columns = options.build_columns(others, days)
        if options.months_per_step:  # A holiday that is always in one month belongs to the season.
            by_month = pd.DataFrame(columns).groupby(days.astype("M8[M]").astype(int) % 12)
            columns = columns - by_month.transform("mean").to_numpy()
        # A detected date may repeat a holiday, and one holiday may be the eve of another.
        distinct = np.sort(np.unique(columns, axis=1, return_index=True)[1])
        others, columns = [others[index] for index in distinct], columns[:, distinct]
        is_optional = np.array([kind != "holiday" or abs(lag) > 1 for kind, _, lag in others])
        is_weekend = ~np.is_busday(days) & (options.days_per_step < 2)
        mode = _remove_transients(mode, _find_explicable_rows(columns, scores))
        weekend_factor, gram = _select_weekend_factor(mode, columns, is_weekend)
        other_coef, other_edf = _shrink_coefficients(gram, mode.variances[0], is_optional)
        if options.days_per_step < 2 and other_coef.any():
            effects = columns @ other_coef * np.where(is_weekend, weekend_factor, 1.0)
            growth = _estimate_growth(mode, days.astype(int), effects)
        features = features + [others[index] for index in np.flatnonzero(other_coef)]
        coef, edf = np.append(coef, other_coef[other_coef != 0]), edf + other_edf
    return (
        CalendarEffects(options, features, coef, edf, weekend_factor, growth) if features else None
    )
