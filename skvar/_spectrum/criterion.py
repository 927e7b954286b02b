"""An AIC-type estimate of the Whittle loss of a fit on an independent periodogram."""

import numpy as np

from .._losses import WhittleLoss
from .._solvers.posterior import compute_trend_edf
from .._solvers.problem import Model, Panel, Solution
from .._tuning.criterion_search import CriterionValue, LamCriterion
from .._tuning.risk import N_LOSS_BLOCKS
from .._utils.arrays import Array
from .._utils.compilation import compile_inplace_kernel

EDF_PENALTY = 1.2
"""The penalty per effective degree of freedom (edf).

With the AIC's value of 1, a random drop in the number of knots often determines the minimum.
"""

STOPPING_INCREASE, MAX_INCREASE_PER_ORDINATE = 10, 0.08
"""The search for λ stops once the criterion is this many log-likelihood units above its minimum.

The second bound applies to few ordinates, whose criterion rises that far only near interpolation.
"""


def compute_saturated_losses(ordinates: Array) -> Array:
    """Return the Whittle loss of each ordinate at a spectrum that equals it."""
    return (np.log(ordinates) + 1) / 2


def make_whittle_criterion(
    model: Model, panel: Panel, ordinates: Array, dispersions: Array, saturated_losses: Array
) -> LamCriterion:
    """Return the penalized Whittle loss as a function of λ and the solution at λ.

    `ordinates` and `saturated_losses` are aligned with the panel's grid, and `dispersions` has
    shape (n_series,). The loss is unweighted, so the weights of broad peaks do not affect it.
    """
    series, loss = panel.grid_series, model.loss
    assert isinstance(loss, WhittleLoss)
    n_blocks = min(N_LOSS_BLOCKS, series.sizes.min())
    block_starts = (
        series.starts[:-1, None] + np.arange(n_blocks + 1) * series.sizes[:, None] // n_blocks
    )
    # Blocks are compared by deviance. Otherwise the shape of the spectrum would inflate the
    # standard error between blocks.
    mean_saturated_losses = series.mean(saturated_losses)
    log_likelihood_unit = dispersions / (2 * series.sizes)
    margins = np.minimum(STOPPING_INCREASE, MAX_INCREASE_PER_ORDINATE * series.sizes)
    terms, deviances = np.empty((4, ordinates.size)), np.zeros((n_blocks, len(series)))
    all_bounds = block_starts[:, [0, -1]]
    run_counts, previous_lams = np.zeros(len(series)), np.full(len(series), np.nan)

    def evaluate_criterion(lams: Array, solution: Solution) -> CriterionValue:
        # The search repeats the last λ of each series that has finished.
        changed = np.flatnonzero(lams != previous_lams)
        previous_lams[:] = lams
        bounds = all_bounds.take(changed, axis=0)
        loss.fill_terms(bounds, solution.levels, ordinates, loss.parameter, terms)
        _sum_deviances(changed, block_starts, terms[0], saturated_losses, deviances)
        if model.penalty.has_knots:
            _count_same_sign_knots(changed, series.starts, solution.differences, run_counts)

        edf = compute_trend_edf(model, panel, lams, solution)
        penalties = EDF_PENALTY * log_likelihood_unit * (edf - run_counts)
        constants = mean_saturated_losses + penalties
        block_losses = deviances * (n_blocks / series.sizes) + constants
        lower_bounds = block_losses.mean(axis=0) - margins * log_likelihood_unit
        return CriterionValue(
            block_losses.T, np.where(edf < 0.999 * series.sizes, lower_bounds, np.inf)
        )

    return evaluate_criterion


@compile_inplace_kernel
def _sum_deviances(
    series_indices: Array, block_starts: Array, losses: Array, saturated_losses: Array, sums: Array
) -> None:
    """Fill the columns of `sums` at `series_indices` with the deviance of each block."""
    for series in series_indices:
        for block in range(len(sums)):
            total = 0.0
            start, stop = block_starts[series, block], block_starts[series, block + 1]
            for i in range(np.uint64(start), np.uint64(stop)):
                total += losses[i] - saturated_losses[i]
            sums[block, series] = total


@compile_inplace_kernel
def _count_same_sign_knots(
    series_indices: Array, starts: Array, slope_changes: Array, counts: Array
) -> None:
    """Count each given series' knots at the center of five adjacent knots of the same sign.

    Noise does not produce such runs. They track smooth leakage and add almost no variance.
    """
    for series in series_indices:
        count = n_positive = n_negative = 0
        for i in range(np.uint64(starts[series]), np.uint64(starts[series + 1])):
            n_positive = (n_positive + 1) * (slope_changes[i] > 0)
            n_negative = (n_negative + 1) * (slope_changes[i] < 0)
            count += n_positive + n_negative >= 5
        counts[series] = count
