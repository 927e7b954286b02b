"""Cross-validation of λ, for one series or a panel.

The search is coarse-to-fine on a logarithmic scale. A coarse grid covers the whole range, so that
no distant minimum is missed. It is extended while the minimum is at a boundary, and the step is
then halved three times around the best value.
"""

from collections.abc import Callable

import numpy as np
from tqdm import tqdm

from .._base.parameters import TuningOptions
from .._solvers.prediction import predict_panel
from .._solvers.problem import Model, Panel
from .._solvers.solve import solve_path
from .._utils.arrays import Array
from .._utils.parallel import map_in_parallel
from .folds import PanelFold
from .scores import N_REFINEMENTS, LamScores, compute_grid_ratio, compute_search_bounds

MAX_GRID_EXTENSIONS = 10


def cross_validate_lams(
    model: Model,
    panel: Panel,
    folds: list[PanelFold],
    lam_grids: Array | None,
    tuning: TuningOptions,
) -> LamScores:
    """Compute the test losses of candidate values of λ on `folds`.

    `lam_grids` holds decreasing candidates, shape (n_series, n_lams). If it is None, the
    candidates are generated adaptively.
    """
    model, share_lam = model._replace(polish=False), tuning.share_lam
    progress_bar = tqdm(desc="Selecting lam", total=0, unit="fit", disable=not tuning.verbose)

    def score_lams(searches: Array, lams: Array) -> LamScores:
        tasks = (
            (model, fold if share_lam else fold.select_series(searches), lams) for fold in folds
        )
        progress_bar.total += len(folds) * lams.shape[1]
        fold_losses, max_violation = [], 0.0
        for losses, violation in map_in_parallel(_compute_test_losses, tasks, tuning.n_jobs):
            fold_losses.append(losses.mean(axis=0, keepdims=True) if share_lam else losses)
            max_violation = max(max_violation, violation)
            progress_bar.update(lams.shape[1])
        return LamScores(lams, np.stack(fold_losses, axis=2), max_violation)

    with progress_bar:
        if lam_grids is None:
            max_lams, min_lams = compute_search_bounds(model, panel, share_lam)
            return _search_adaptive_grid(
                score_lams, max_lams, min_lams, compute_grid_ratio(model), tuning.one_standard_error
            )
        searches = np.arange(1 if share_lam else len(panel))
        return score_lams(searches, lam_grids[searches])


def _compute_test_losses(model: Model, fold: PanelFold, lams: Array) -> tuple[Array, float]:
    """Return the mean test losses, shape (n_series, n_lams), and the maximum KKT violation."""
    train, test = fold
    lams = np.broadcast_to(lams, (len(train), lams.shape[1]))
    losses, max_violation = np.empty(lams.shape), 0.0
    for index, solution in enumerate(solve_path(model, train, lams.T.copy())):
        predictor = predict_panel(model, train, solution, test)
        losses[:, index] = test.series.sum(
            model.loss.compute_value(predictor, test.targets) * test.weights
        )
        max_violation = max(max_violation, solution.violation.max())
    # The offset makes losses that consist only of rounding error compare as tied.
    rounding_offsets = 1e-16 * test.series.mean(np.square(test.targets))
    return losses + rounding_offsets[:, None], max_violation


def _search_adaptive_grid(
    score_lams: Callable[[Array, Array], LamScores],
    max_lams: Array,
    min_lams: Array,
    grid_ratio: float,
    one_standard_error: bool,
) -> LamScores:
    """Run the coarse-to-fine search. `score_lams` takes search indices and their candidates."""
    all_searches = np.arange(max_lams.size)
    n_steps = np.maximum(np.ceil(np.log(max_lams / min_lams) / np.log(grid_ratio) - 0.25), 2)
    exponents = np.minimum(np.arange(n_steps.max() + 1), n_steps[:, None])
    scores = score_lams(all_searches, max_lams[:, None] / grid_ratio**exponents)

    for _ in range(MAX_GRID_EXTENSIONS):
        max_lams, min_lams = scores.lams.max(axis=1), scores.lams.min(axis=1)
        is_at_max = scores.is_strict_minimum(max_lams)
        searches = np.flatnonzero(is_at_max | scores.is_strict_minimum(min_lams))
        if searches.size == 0:
            break
        next_lams = np.where(is_at_max, max_lams * grid_ratio, min_lams / grid_ratio)
        scores = scores.merge_scores(searches, score_lams(searches, next_lams[searches, None]))

    for refinement in range(1, N_REFINEMENTS + 1):
        lams = scores.propose_lams(grid_ratio ** (0.5**refinement), one_standard_error)
        scores = scores.merge_scores(all_searches, score_lams(all_searches, lams))
    return scores
