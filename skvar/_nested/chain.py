"""Sequential fitting of nested models: terms enter one at a time, and each fit is warm-started."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum, auto
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from .._utils.arrays import Array
from .information import InformationMatrix
from .robust_covariance import RobustCovariance
from .settings import AnalyzerSettings

# Criterion values that differ by less than this per observation are tied.
_TIE_TOLERANCE = 1e-9


class Term(NamedTuple):
    """A group of design columns that enter the model in one step."""

    name: Hashable
    columns: tuple[int, ...]
    #: Names of the terms that must enter first, such as the main effects of an interaction.
    prerequisites: frozenset[Hashable] = frozenset()
    #: Whether the term is forced into every selectable model.
    is_forced: bool = False


class ModelFlag(StrEnum):
    """The reason why a model's information matrix is invalid."""

    PERFECT_FIT = "perfect fit"
    UNIT_ROOT = "unit root"
    CANCELLING_ROOTS = "cancelling roots"
    HIGH_LEVERAGE = "high leverage"
    NOT_CONVERGED = "not converged"


class _CandidatePriority(IntEnum):
    """The first sort key of a candidate term in forward selection. Lower values enter first."""

    SELECTABLE = auto()
    ALIASED = auto()
    NOT_SELECTABLE = auto()
    NO_RESIDUAL_DF = auto()


@dataclass(slots=True)
class ModelEstimate:
    """The parameter estimates and fit statistics of one model."""

    #: Indices of the design columns that have a slope, in their order of entry.
    columns: tuple[int, ...]
    intercept: float
    slopes: Array
    bias: float
    loglik: float
    information: InformationMatrix | None
    dispersion: float = 1.0
    #: Degrees of freedom of the dispersion estimate; infinite if tests treat it as known.
    residual_df: float = np.inf
    flag: ModelFlag | None = None
    selectable: bool = True
    #: Indices into (intercept, slopes) whose maximum likelihood estimate is infinite. The stored
    #: values are finite, and large enough to give the predictions of the limit.
    infinite_indices: tuple[int, ...] = ()
    #: Variance of the intercept or mean, if the information matrix excludes it.
    constant_variance: float = np.nan
    #: Shape parameter of the response distribution, if it is estimated.
    theta: float | None = None
    #: The sandwich covariance, which replaces the inverse information in tables and tests.
    robust_covariance: RobustCovariance | None = None
    #: Fitter-specific state that initializes the fit of the next model.
    warm_start: Any = field(default=None, repr=False)


class ModelChain(NamedTuple):
    """A sequence of nested models, in which ``estimates[k]`` contains ``entered_terms[:k]``."""

    estimates: list[ModelEstimate]
    entered_terms: list[Term]
    #: Terms for which no residual degrees of freedom remained.
    omitted_terms: list[Term]

    def find_reference_index(self) -> int | None:
        """Return the index of the largest unflagged model, or None if all are flagged."""
        unflagged = (index for index, estimate in enumerate(self.estimates) if not estimate.flag)
        return max(unflagged, default=None)


class ChainFitter(ABC):
    """Base class that fits the nested models of one family to one set of rows.

    A fitter may reuse its workspace, so the ``parent`` of each fit must be either the latest
    estimate or that estimate's parent.
    """

    #: The number of observations, which by default is the sample size in BIC.
    n_observations: float
    #: 1 if the first row of the information matrix belongs to an intercept, else 0.
    n_intercepts: int = 0
    #: The number of parameters that AIC and BIC count in addition to the slopes.
    n_non_slope_params: int
    #: The divisor of the log-likelihood in tests and information criteria.
    overdispersion: float = 1.0
    #: The status label of a model that has an infinite coefficient.
    infinite_coefficient_label: str = "separation"

    @abstractmethod
    def fit_null_model(self) -> ModelEstimate:
        """Fit the null model, which has no terms."""

    @abstractmethod
    def extend_model(self, parent: ModelEstimate, columns: Sequence[int]) -> ModelEstimate | None:
        """Fit ``parent`` plus ``columns``; return None if no residual df would remain."""

    @abstractmethod
    def compute_validation_losses(
        self, estimates: list[ModelEstimate], rows: Array
    ) -> tuple[list[float], float]:
        """Return each model's total loss on ``rows``, and the number of observations summed."""

    def compute_training_losses(
        self, estimates: list[ModelEstimate], folds: list[tuple[Array, Array]]
    ) -> Array:
        """Return each model's mean training loss, on the scale of the validation loss."""
        return np.array([estimate.bias for estimate in estimates]) / self.n_observations

    def compute_explained_fractions(self, estimates: list[ModelEstimate]) -> Array:
        """Return the fraction of the null model's bias that each model removes."""
        bias = np.array([estimate.bias for estimate in estimates])
        return 1 - bias / (bias[0] or np.nan)

    def compute_prediction_variances(self, shared: InformationMatrix, dispersion: float) -> Array:
        """Return the mean variance of the linear predictor for each leading block of ``shared``.

        The result has shape (shared.size + 1,) and is indexed by the size of the block.
        """
        return dispersion / self.n_observations * np.arange(shared.size + 1)

    def compute_sequential_tests(
        self, estimates: list[ModelEstimate], df: Array, reference: ModelEstimate
    ) -> tuple[Array, Array]:
        """Return the likelihood-ratio statistics and p-values of consecutive models."""
        loglik_increases = np.diff([estimate.loglik for estimate in estimates])
        statistic = np.maximum(2 * loglik_increases, 0.0) / self.overdispersion
        return statistic, chdtrc(df, statistic)

    def get_summary_notes(self, selected: ModelEstimate) -> list[str]:
        """Return sentences for the summary that report the fitter's automatic decisions."""
        return []

    def get_criterion_sample_size(self) -> float:
        """Return the sample size in BIC."""
        return self.n_observations

    def get_limiting_sample_size(self) -> float:
        """Return the number of coefficients near which a model can fit noise perfectly."""
        return self.get_criterion_sample_size()

    def get_parameter_penalty(self, criterion: str) -> float:
        """Return the penalty per parameter: log n for BIC, and otherwise 2 as in AIC."""
        return float(np.log(self.get_criterion_sample_size())) if criterion == "bic" else 2.0

    def compute_likelihood_ratio(self, smaller: ModelEstimate, larger: ModelEstimate) -> float:
        """Return the likelihood ratio statistic between two models of the chain."""
        return 2 * (larger.loglik - smaller.loglik) / self.overdispersion

    def compute_criterion(self, estimate: ModelEstimate, criterion: str) -> float:
        """Return AIC or BIC, up to an additive constant that all models share."""
        scaled_deviance = -2 * estimate.loglik / self.overdispersion
        return scaled_deviance + self.get_parameter_penalty(criterion) * len(estimate.columns)

    def set_entry_order(self, columns: list[int]) -> None:  # noqa: B027
        """Receive the entry order of all columns, so that a subclass can precompute its fits."""

    def screen_terms(self, parent: ModelEstimate, terms: list[Term]) -> list[Term]:
        """Return a subset of ``terms`` that contains the best term to add to ``parent``."""
        return terms

    def fit_chain(self, terms: list[Term], settings: AnalyzerSettings) -> ModelChain:
        """Fit the chain of models, adding ``terms`` in the given order or by forward selection."""
        is_forward = settings.ordering == "forward"
        if not is_forward:
            self.set_entry_order([column for term in terms for column in term.columns])
        estimates, entered_terms, remaining_terms = [self.fit_null_model()], [], list(terms)
        while remaining_terms:
            parent, term = estimates[-1], remaining_terms[0]
            # Extensions of a flagged model have no likelihood maxima to compare.
            if is_forward and not term.is_forced and not parent.flag:
                remaining_names = {other.name for other in remaining_terms}
                eligible_terms = [
                    other
                    for other in remaining_terms
                    if other.prerequisites.isdisjoint(remaining_names)
                ]
                term = self._select_next_term(parent, eligible_terms, settings.criterion)
            estimate = self.extend_model(parent, term.columns)
            if estimate is None:
                break
            estimates.append(estimate)
            entered_terms.append(term)
            remaining_terms.remove(term)
        return ModelChain(estimates, entered_terms, remaining_terms)

    def _select_next_term(self, parent: ModelEstimate, terms: list[Term], criterion: str) -> Term:
        """Return the term that minimizes the criterion, which accounts for its column count."""

        def compute_sort_key(term: Term) -> tuple[_CandidatePriority, float]:
            estimate = self.extend_model(parent, term.columns)
            if estimate is None:
                return _CandidatePriority.NO_RESIDUAL_DF, 0.0
            if estimate.columns == parent.columns:
                return _CandidatePriority.ALIASED, 0.0
            criterion_value = self.compute_criterion(estimate, criterion)
            if estimate.selectable:
                return _CandidatePriority.SELECTABLE, criterion_value
            return _CandidatePriority.NOT_SELECTABLE, criterion_value

        candidates = self.screen_terms(parent, terms)
        if len(candidates) == 1:
            return candidates[0]
        sort_keys = [compute_sort_key(term) for term in candidates]
        priority, min_criterion = min(sort_keys)
        # The earliest of tied terms is selected, so the order does not depend on rounding error.
        max_key = (priority, min_criterion + _TIE_TOLERANCE * self.n_observations)
        return next(term for term, key in zip(candidates, sort_keys, strict=True) if key <= max_key)


def compute_f_tests(
    estimates: list[ModelEstimate], df: Array, reference: ModelEstimate
) -> tuple[Array, Array]:
    """Return the sequential F statistics and p-values, using the dispersion of ``reference``."""
    bias = np.array([estimate.bias for estimate in estimates])
    statistic = np.maximum(bias[:-1] - bias[1:], 0.0) / df / (reference.dispersion or np.nan)
    # With zero residual variance, F is infinite at the first perfect fit and undefined after it.
    if estimates[-1].flag is ModelFlag.PERFECT_FIT:
        statistic[bias[1:] == 0] = np.inf
        statistic[bias[:-1] == 0] = np.nan
    return statistic, fdtrc(df, reference.residual_df, statistic)


def compute_wald_tests(estimates: list[ModelEstimate]) -> tuple[Array, Array]:
    """Return the statistic and p-value of each added term, under its model's robust covariance."""
    tests = np.full((2, len(estimates) - 1), np.nan)
    for test, (parent, estimate) in zip(tests.T, pairwise(estimates), strict=True):
        assert estimate.robust_covariance
        if estimate.flag is ModelFlag.PERFECT_FIT and not parent.flag and estimate.information:
            test[:] = np.inf, 0.0  # The covariance is zero.
            continue
        test[:] = estimate.robust_covariance.compute_wald_test(
            estimate.slopes[len(parent.columns) :]
        )
    return tests[0], tests[1]


def force_terms_first(terms: list[Term], names: Sequence[Hashable]) -> list[Term]:
    """Mark the named terms and their prerequisites as forced, and move them to the front."""
    terms_by_name = {term.name: term for term in terms}
    forced_terms: dict[Hashable, Term] = {}

    def force_term(term: Term) -> None:
        for other in terms:
            if other.name in term.prerequisites and other.name not in forced_terms:
                force_term(other)
        forced_terms[term.name] = term._replace(is_forced=True)

    for name in names:
        if not isinstance(name, Hashable) or name not in terms_by_name:
            raise ValueError(
                f"keep contains {name!r}, which is not a term. Use names from "
                f"{list(terms_by_name)}."
            )
        force_term(terms_by_name[name])
    return [*forced_terms.values(), *(term for term in terms if term.name not in forced_terms)]
