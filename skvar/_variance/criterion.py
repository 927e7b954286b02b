"""The information criterion that `lam="auto"` minimizes for a variance.

The Gaussian loss of one large value outweighs that of hundreds of others, so it would reward
overfitting. The values are instead divided by the fitted scale and scored by the likelihood of the
best-fitting Student's t distribution, with a penalty on the effective degrees of freedom (edf).
"""

import numpy as np

from .._data.zeros import find_block_starts
from .._losses import GammaLoss
from .._solvers.posterior import compute_trend_edf
from .._solvers.prediction import compute_linear_predictor
from .._solvers.problem import Model, Panel, Solution
from .._tuning.criterion_search import CriterionValue, LamCriterion
from .._tuning.risk import N_LOSS_BLOCKS
from .._utils.arrays import Array, Segments
from .pooling import find_distinct_observations
from .student_t import fit_student_t

EDF_PENALTY = 1.5
"""The log-likelihood penalty per edf. With the AIC's value of 1, noise is often fitted as trend."""

NONPOLYNOMIAL_PENALTY = 4.0
"""The additional penalty on the first edf beyond the polynomial, which rejects weak evidence."""

CAUCHY_DF = 1.0

MIN_MEAN_INCREASE, MIN_TOTAL_INCREASE = 0.004, 10.0
"""The search for λ stops as overfitted once the criterion exceeds its minimum by both amounts.

The first is per observation, and the second is summed over the series.
"""

CLUSTERING_Z_THRESHOLD = 4.0
"""The search continues while the log squared residuals have an autocorrelation z-score above it."""

MAX_EDF_FRACTION = 0.25
"""The maximum edf per observation. Fewer than four squares barely determine a variance."""


def make_student_t_criterion(model: Model, panel: Panel, signs: Array) -> LamCriterion:
    """Return the penalized Student's t criterion as a function of λ and the solution at λ.

    `signs` holds the sign of y at each observation, where 0 marks an imputed zero.
    """
    indices, weights, series = find_distinct_observations(panel)
    signs, squares = signs[indices], panel.targets[indices]
    # A weight of 2 duplicates a row, but the duplicate carries no new information. This is the
    # total weight divided by Kish's effective sample size.
    weight_unit = series.sum(weights**2) / series.sum(weights)
    penalty_scale = weight_unit * _estimate_variance_inflation(signs, series)

    # A run of zeros is scored as one observation with the nonzero value that ends it.
    nonzero_weights = weights[np.flatnonzero(signs)]
    has_zeros = nonzero_weights.size < signs.size
    scored_series = series
    if has_zeros:
        scored_series = Segments.from_sizes(series.sum(np.abs(signs).astype(int)))
        run_indices = find_block_starts(signs != 0, series)

    def compute_log_run_sums(values: Array) -> Array:
        return np.log(np.add.reduceat(weights * values, run_indices) / nonzero_weights)

    log_squares = compute_log_run_sums(squares) if has_zeros else np.log(squares)
    total_weights, n_scored = scored_series.sum(nonzero_weights), scored_series.sizes
    min_increase = np.maximum(MIN_MEAN_INCREASE, MIN_TOTAL_INCREASE * weight_unit / total_weights)
    max_edf = MAX_EDF_FRACTION * series.sizes - panel.covariates.shape[1]
    min_scores = np.full(len(series), np.inf)

    def evaluate_criterion(lams: Array, solution: Solution) -> CriterionValue:
        log_scales = compute_linear_predictor(panel, solution)[indices]
        if has_zeros:
            log_variances = compute_log_run_sums(GammaLoss().apply_inverse_link(log_scales))
        else:
            log_variances = 2 * log_scales
        log_ratios = log_squares - log_variances
        student_t = fit_student_t(log_ratios, nonzero_weights, scored_series, CAUCHY_DF)
        log_jacobian = scored_series.sum(nonzero_weights * log_variances) / 2

        edf = compute_trend_edf(model, panel, lams, solution)
        nonpolynomial_edf = np.clip(edf - model.order, 0, 1)
        penalty = penalty_scale * (EDF_PENALTY * edf + NONPOLYNOMIAL_PENALTY * nonpolynomial_edf)
        # This is the small-sample factor of AICc, counting the Student's t scale and df.
        penalty *= n_scored / np.maximum(n_scored - edf - 3, 1)
        scores = (student_t.negative_log_likelihood + log_jacobian + penalty) / total_weights
        np.minimum(min_scores, scores, out=min_scores)

        autocorrelation = compute_autocorrelation(np.clip(log_ratios, -3, 2), scored_series)
        has_clustering = autocorrelation * np.sqrt(n_scored) > CLUSTERING_Z_THRESHOLD
        should_stop = (scores > min_scores + min_increase) & ~has_clustering
        should_stop |= (edf >= max_edf) | (lams < 1e-9 * weight_unit)

        deviations = _compute_block_deviations(log_ratios, scored_series)
        block_losses = scores[:, None] - model.loss.convert_to_test_loss(np.zeros(1)) + deviations
        return CriterionValue(block_losses, np.where(should_stop, np.inf, -np.inf))

    return evaluate_criterion


def compute_autocorrelation(values: Array, series: Segments) -> Array:
    """Return the lag-1 sample autocorrelation of each series, shape (n_series,)."""
    centered = values - series.broadcast(series.mean(values))
    products = np.append(centered[1:] * centered[:-1], 0.0)
    products[series.starts[1:] - 1] = 0.0
    return series.sum(products) / (series.sum(centered * centered) + 1e-300)


def _estimate_variance_inflation(signs: Array, series: Segments) -> Array:
    """Estimate the number of squares per independent square if y is AR(1), shape (n_series,).

    Residuals from a trend are often autocorrelated. The signs reveal this under any
    heteroscedasticity: their autocorrelation is 2/π·arcsin ρ, and that of the squares is ρ².
    """
    rho = np.sin(np.pi / 2 * compute_autocorrelation(signs, series))
    rho_squared = np.minimum(rho**2, 0.9)
    return (1 + rho_squared) / (1 - rho_squared)


def _compute_block_deviations(log_ratios: Array, series: Segments) -> Array:
    """Approximate each block's mean loss minus its series' mean, shape (n_series, n_blocks)."""
    n_blocks = min(N_LOSS_BLOCKS, series.sizes.min())
    starts = series.starts[:-1, None] + np.arange(n_blocks) * series.sizes[:, None] // n_blocks
    blocks = Segments(np.append(starts.ravel(), log_ratios.size))
    # Above a ratio of 1, a heavy-tailed negative log density grows about as the log ratio does.
    block_means = blocks.mean(np.maximum(log_ratios, 0)).reshape(-1, n_blocks)
    return block_means - block_means.mean(axis=1, keepdims=True)
