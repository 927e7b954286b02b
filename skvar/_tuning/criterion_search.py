"""Minimization of a model-selection criterion over λ, along one warm-started path.

λ decreases on a coarse geometric grid until the criterion's lower bound rules out any improvement.
The bracket around the best value is then narrowed by bisection. Each series has its own sequence of
candidates, and the series of a panel are solved together, one candidate at a time.
"""

from collections.abc import Callable, Generator
from contextlib import nullcontext
from math import inf
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from .._base.parameters import TuningOptions
from .._solvers.lam_range import compute_max_lams
from .._solvers.problem import Model, Panel, Solution
from .._solvers.solve import PathSolver
from .._utils.arrays import Array
from .scores import N_REFINEMENTS, TIE_TOLERANCE, LamScores, compute_grid_ratio

MAX_COARSE_STEPS = 40
MAX_BISECTIONS, MAX_LOCAL_BISECTIONS = 4, 2
COARSE_STEP = 2**N_REFINEMENTS
"""The candidates lie on a fine geometric grid, with this many steps per coarse step."""
SEARCH_TOLERANCE = 0.1
"""The relative gradient error at which Newton's method stops, for a fit that is only scored."""


class CriterionValue(NamedTuple):
    """The value of a criterion for one fit of each series."""

    losses: Array
    """Estimated mean prediction loss in each block, shape (n_series, n_blocks)."""
    lower_bounds: Array
    """Lower bound on the mean of `losses` at any smaller λ, shape (n_series,)."""
    is_noiseless: Array | None = None
    """Whether each series has no noise, in which case the only remaining candidate is λ = 0."""


type LamCriterion = Callable[[Array, Solution], CriterionValue]
"""A function of the λ of each series and the solution at those values."""
type LamProposals = Generator[float, tuple[float, float, bool]]
"""Yields the candidates of one search, and receives the mean loss, lower bound and noise flag."""


def propose_lams(
    initial_lam: float, grid_ratio: float, is_local: bool, max_bisections: int = MAX_BISECTIONS
) -> LamProposals:
    """Yield the candidates of one search, each of them once.

    `initial_lam` is the largest useful λ or, if `is_local`, an estimate of the best λ. A local
    search has expensive fits, so it takes the first minimum and bisects less often.
    """
    step_ratio, losses = grid_ratio ** (-1 / COARSE_STEP), dict[int, float]()
    best, threshold = 0, inf
    for index in range(0, COARSE_STEP * MAX_COARSE_STEPS, COARSE_STEP):
        loss, lower_bound, is_noiseless = yield initial_lam * step_ratio**index
        losses[index] = loss
        if loss < threshold:
            best, threshold = index, loss - TIE_TOLERANCE * abs(loss)
        if not lower_bound < threshold or (is_local and best < index):
            break
        if is_noiseless:
            yield 0.0
            return

    low, high = max(best - COARSE_STEP, 0), min(best + COARSE_STEP, index)
    if is_local and best == 0:
        low, losses[-COARSE_STEP] = -COARSE_STEP, -inf
    for _ in range(min(max_bisections, MAX_LOCAL_BISECTIONS) if is_local else max_bisections):
        if max(high - best, best - low) < 2:
            return
        # The wider side is bisected or, if the sides are equal, the one with the lower loss.
        is_high = (high - best, losses[low]) > (best - low, losses[high])
        index = (best + (high if is_high else low)) // 2
        losses[index] = loss = (yield initial_lam * step_ratio**index)[0]
        if loss < threshold:
            low, high = (best, high) if is_high else (low, best)
            best, threshold = index, loss - TIE_TOLERANCE * abs(loss)
        else:
            low, high = (low, index) if is_high else (index, high)


def _iterate_lams(lams: list[float]) -> LamProposals:
    """Yield every one of `lams`, whatever its score."""
    for lam in lams:  # noqa: UP028  # A list's iterator cannot receive the scores.
        yield lam


class CriterionSearch:
    """Scores candidate values of λ by a criterion of the fit to all the data."""

    def __init__(self, path: PathSolver, criterion: LamCriterion, tuning: TuningOptions) -> None:
        self.path, self.criterion, self.tuning = path, criterion, tuning
        self.n_series = len(path.panel)
        self.lams, self.losses = list[Array](), list[Array]()

    def score_lams(self, lams: Array) -> CriterionValue:
        """Fit and score `lams`, which has one value per series, or one in all if they share it."""
        series_lams = lams if lams.size == self.n_series else lams.repeat(self.n_series)
        value = self.criterion(series_lams, self.path.solve(series_lams))
        if lams.size < series_lams.size:
            value = CriterionValue(
                value.losses.mean(axis=0, keepdims=True),
                value.lower_bounds.mean(axis=0, keepdims=True),
                None if value.is_noiseless is None else value.is_noiseless.all(keepdims=True),
            )
        self.lams.append(lams)
        self.losses.append(value.losses)
        return value

    def collect_scores(self) -> LamScores:
        """Return the scores of the candidates so far."""
        return LamScores(np.array(self.lams).T, np.array(self.losses).swapaxes(0, 1))

    def run_searches(self, searches: list[LamProposals]) -> LamScores:
        """Score the candidates of all `searches`. A finished one repeats its last candidate."""
        lams, active = [next(search) for search in searches], list(enumerate(searches))
        progress_bar = None
        if self.tuning.verbose:
            progress_bar = tqdm(desc="Selecting lam", total=0, unit="fit")
        with nullcontext() if progress_bar is None else progress_bar:
            while active:
                losses, lower_bounds, is_noiseless = self.score_lams(np.array(lams))
                totals, bounds = np.add.reduce(losses, 1).tolist(), lower_bounds.tolist()
                flags = is_noiseless.tolist() if is_noiseless is not None else [False] * len(lams)
                remaining, n_blocks = [], losses.shape[1]
                for index, search in active:
                    try:
                        value = totals[index] / n_blocks, bounds[index], flags[index]
                        lams[index] = search.send(value)
                        remaining.append((index, search))
                    except StopIteration:
                        pass
                active = remaining
                if progress_bar is not None:
                    progress_bar.total += 1
                    progress_bar.update()
        return self.collect_scores()

    def refine(self, lams: Array, is_refined: Array) -> LamScores:
        """Search near `lams` where `is_refined`, and score only `lams` elsewhere."""
        ratio = compute_grid_ratio(self.path.model)
        return self.minimize(
            [
                propose_lams(lam, ratio, True) if is_local else _iterate_lams([lam])
                for lam, is_local in zip(lams.tolist(), is_refined.tolist(), strict=True)
            ]
        )

    def minimize(self, searches: list[LamProposals]) -> LamScores:
        """Run `searches`, and refine the λ of the one-standard-error rule if that is requested."""
        scores, ratio = self.run_searches(searches), compute_grid_ratio(self.path.model)
        if self.tuning.one_standard_error and scores.lams.shape[1] > 1:
            for refinement in range(1, N_REFINEMENTS + 1):
                lams = scores.select_lams(one_standard_error=True) * ratio ** (0.5**refinement)
                self.score_lams(np.minimum(lams, scores.lams.max(axis=1)))
                scores = self.collect_scores()
        return scores


def minimize_criterion(
    model: Model,
    panel: Panel,
    criterion: LamCriterion,
    lam_grids: Array | None,
    tuning: TuningOptions,
    max_bisections: int = MAX_BISECTIONS,
) -> tuple[LamScores, PathSolver]:
    """Return the scores of all candidates, and the solver at the last of them.

    `lam_grids` holds decreasing candidates, shape (n_series, n_lams). If it is None, the
    candidates are generated adaptively.
    """
    model = model._replace(polish=False, tolerance=SEARCH_TOLERANCE)
    if lam_grids is not None:
        search = CriterionSearch(PathSolver(model, panel), criterion, tuning)
        grids = (lam_grids[:1] if tuning.share_lam else lam_grids).tolist()
        return search.run_searches(list(map(_iterate_lams, grids))), search.path
    max_lams, polynomial = compute_max_lams(model, panel)
    search = CriterionSearch(PathSolver(model, panel, polynomial), criterion, tuning)
    # Start above λ_max, where an unpolished fit can retain a spurious knot.
    ratio = compute_grid_ratio(model)
    max_lams = 1.001 * (max_lams.max(keepdims=True) if tuning.share_lam else max_lams)
    return search.minimize(
        [propose_lams(lam, ratio, False, max_bisections) for lam in max_lams.tolist()]
    ), search.path
