"""Cross-validation of every model in a chain."""

import numpy as np

from .._utils.arrays import Array
from .._utils.parallel import map_in_parallel
from .family import ChainProblem, Folds
from .settings import AnalyzerSettings


def cross_validate_chain(
    problem: ChainProblem, folds: Folds, settings: AnalyzerSettings, n_models: int
) -> Array:
    """Return each model's mean loss over all held-out observations, shape (n_models,).

    The loss is NaN for a model that is too large for some training fold. Forward selection is
    repeated in every fold, because an order chosen on all rows would leak the held-out rows.
    """
    jobs = ((problem, settings, n_models, *fold) for fold in folds)
    fold_results = list(map_in_parallel(_evaluate_fold, jobs, settings.n_jobs))
    n_held_out = sum(n_observations for _, n_observations in fold_results)
    if not n_held_out:
        raise ValueError(
            f"cv holds out no observations (for family='cox', no events) in its {len(folds)} "
            "split(s). Pass splits whose test sets contain some."
        )
    return np.sum([losses for losses, _ in fold_results], axis=0) / n_held_out


def _evaluate_fold(
    problem: ChainProblem, settings: AnalyzerSettings, n_models: int, train: Array, test: Array
) -> tuple[Array, float]:
    """Fit the chain on ``train``; return its total losses on ``test`` and the observation count."""
    fitter = problem.create_fitter(train)
    estimates = fitter.fit_chain(problem.terms, settings).estimates[:n_models]
    losses, n_observations = fitter.compute_validation_losses(estimates, test)
    return np.append(losses, np.full(n_models - len(estimates), np.nan)), n_observations
