"""Selection of λ on a binned periodogram, whose fits are several times cheaper.

The Whittle loss depends on the ordinates of a bin only through their mean if θ is constant there.
So the binned periodogram has about the same best λ, as long as the bins resolve the spectrum.
"""

from dataclasses import replace

import numpy as np
from scipy.special import digamma, polygamma

from .._base.parameters import TuningOptions
from .._losses import SquaredLoss
from .._solvers.penalties import Lasso
from .._solvers.prediction import interpolate_trend
from .._solvers.problem import Model, Panel, Solution
from .._solvers.solve import PathSolver, has_compiled_solver
from .._tuning.criterion_search import MAX_BISECTIONS, minimize_criterion
from .._tuning.scores import LamScores
from .._utils.arrays import Array, Segments
from .._utils.compilation import compile_inplace_kernel
from .criterion import compute_saturated_losses, make_whittle_criterion

MIN_BIN_COUNT, MAX_BIN_SIZE = 48, 8

MAX_LASSO_BISECTIONS = 2
"""The lasso's criterion is so noisy that a finer search does not reduce the error."""

MAX_CRITERION_PER_BIN = 1.0
"""The bins resolve a spectrum if its best fit's penalized deviance per bin is at most this.

In log-likelihood units, it is about 0.5 for a smooth spectrum, and `EDF_PENALTY` for a fit that
interpolates the bins. Both a high edf and a lack of fit raise it.
"""


def can_bin_ordinates(panel: Panel) -> bool:
    """Return whether any series has enough frequencies for bins of more than one."""
    return bool(panel.grid_series.sizes.max() >= 2 * MIN_BIN_COUNT)


def fit_binned_ordinates(
    model: Model, panel: Panel, ordinates: Array, dispersions: Array, tuning: TuningOptions
) -> tuple[Array, Solution, LamScores]:
    """Return the λ of each series, the solution there, and the scores of the candidates.

    They are scored on bins, or on `ordinates` for a series that bins do not resolve. `ordinates`
    is aligned with the panel's grid, and `dispersions` has shape (n_series,).
    """
    series = panel.grid_series
    bins, binned_panel, means, saturated_losses = _bin_panel(panel, ordinates)
    bin_dispersions = dispersions * binned_panel.series.sizes / series.sizes
    criterion = make_whittle_criterion(
        model, binned_panel, means, bin_dispersions, saturated_losses
    )
    surrogate = _build_surrogate(model, binned_panel, bins)
    n_bisections = MAX_LASSO_BISECTIONS if model.penalty.has_knots else MAX_BISECTIONS
    scores, binned_path = minimize_criterion(*surrogate, criterion, None, tuning, n_bisections)

    max_losses = binned_panel.series.mean(compute_saturated_losses(means))
    max_losses += MAX_CRITERION_PER_BIN * bin_dispersions / 2
    if tuning.share_lam:
        max_losses = max_losses.mean(keepdims=True)
    if (is_unresolved := scores.mean_losses.min(axis=1) > max_losses).any():
        indices = np.flatnonzero(np.broadcast_to(is_unresolved, len(panel)))
        values, subpanel = ordinates[series.select_series(indices)[0]], panel.select_series(indices)
        criterion = make_whittle_criterion(
            model, subpanel, values, dispersions[indices], compute_saturated_losses(values)
        )
        exact_scores, _ = minimize_criterion(model, subpanel, criterion, None, tuning)
        scores = scores.replace_searches(is_unresolved, exact_scores)

    lams = scores.select_lams(tuning.one_standard_error)
    lams, start = lams.repeat(len(panel) // lams.size), None
    if has_compiled_solver(model):
        # Iterations below the KKT tolerance would change the fit far less than the choice of λ.
        model = model._replace(polish=False)
        if model.penalty == Lasso(2):  # The other least-squares solvers need no warm start.
            start = _expand_solution(binned_path, lams, bins, panel)
    return lams, PathSolver(model, panel, start).solve(lams), scores


def _expand_solution(
    binned_path: PathSolver, lams: Array, bins: Segments, panel: Panel
) -> Solution:
    """Interpolate the fit to the bins at `lams`, as a warm start on the grid of `panel`."""
    binned, centers = binned_path.solve(lams), (bins.starts[:-1] + bins.starts[1:] - 1) // 2
    start = Solution.from_penalty(binned_path.model.penalty, panel.grid_series)
    start.levels[:] = interpolate_trend(
        binned_path.model,
        panel.grid[centers],
        binned_path.panel.series,
        binned.states,
        panel.grid,
        panel.grid_series,
    )
    start.differences.fill(0.0)
    start.differences[centers], start.penalty[:] = binned.differences, binned.penalty
    return start


def _build_surrogate(model: Model, binned_panel: Panel, bins: Segments) -> tuple[Model, Panel]:
    """Return the least-squares problem for the log means, whose fits need no Newton iteration.

    The log of a mean of several ordinates is nearly normal. Weighted by its inverse variance,
    both losses are log-likelihoods, so they have the same scale of λ.
    """
    sizes = np.arange(1, bins.sizes.max() + 1)
    biases, efficiencies = (digamma(sizes) - np.log(sizes)) / 2, 1 / (sizes * polygamma(1, sizes))
    targets = model.loss.apply_link(binned_panel.targets) - biases[bins.sizes - 1]
    weights = binned_panel.weights * efficiencies[bins.sizes - 1]
    return model._replace(loss=SquaredLoss()), replace(
        binned_panel, weights=weights, targets=targets
    )


def _bin_panel(panel: Panel, ordinates: Array) -> tuple[Segments, Panel, Array, Array]:
    """Partition the grid into bins, whose sizes differ by at most 1 within a series.

    Also return the panel of their weighted means, their mean ordinates and mean saturated losses.
    """
    series, (targets, weights) = panel.grid_series, panel.pool_ties(panel.targets, panel.weights)
    counts = series.sizes // np.clip(series.sizes // MIN_BIN_COUNT, 1, MAX_BIN_SIZE)
    binned_series = Segments.from_sizes(counts)
    starts, columns = np.zeros(counts.sum() + 1, np.int64), np.empty((5, counts.sum()))
    points = panel.grid, weights, targets, ordinates
    _fill_bins(series.starts, counts, points, starts, columns)
    bins, (times, bin_weights, bin_targets, means, products) = Segments(starts), columns
    binned_panel = Panel(times, bin_weights, bin_targets, binned_series, np.empty((times.size, 0)))
    return bins, binned_panel, means, (np.log(products) / bins.sizes + 1) / 2


@compile_inplace_kernel
def _fill_bins(
    starts: Array, counts: Array, points: tuple[Array, ...], bin_starts: Array, columns: Array
) -> None:
    """Write each bin's mean time, total weight, mean target, and mean and product of ordinates.

    An ordinate is at least 1e-26, so the product of `MAX_BIN_SIZE` + 1 does not underflow.
    """
    (times, weights, targets, ordinates), index = points, 0
    for series in range(counts.size):
        size = starts[series + 1] - starts[series]
        for rank in range(1, counts[series] + 1):
            start, stop = bin_starts[index], starts[series] + rank * size // counts[series]
            time = weight = target = total = 0.0
            product = 1.0
            for i in range(np.uint64(start), np.uint64(stop)):
                time, weight = time + weights[i] * times[i], weight + weights[i]
                target += weights[i] * targets[i]
                total, product = total + ordinates[i], product * ordinates[i]
            columns[0, index], columns[1, index] = time / weight, weight
            columns[2, index], columns[3, index] = target / weight, total / (stop - start)
            columns[4, index], bin_starts[index + 1], index = product, stop, index + 1
