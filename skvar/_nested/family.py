"""Abstract interfaces of a model family. The analyzer depends on no concrete family."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.utils import Tags

from .._utils.arrays import Array
from .._utils.validation import check_choice, is_auto
from .chain import ChainFitter, ModelChain, ModelEstimate, Term
from .settings import DEFAULT_POWER, AnalyzerSettings

#: The (train, test) row indices of each cross-validation split.
type Folds = list[tuple[Array, Array]]


class DataArguments(NamedTuple):
    """The unvalidated data arguments of ``fit`` or ``score``."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None
    strata: Any = None


class ModelPredictor(ABC):
    """Applies the selected model to new data, through the methods in ``Family.methods``."""

    @abstractmethod
    def score(self, arguments: DataArguments) -> float:
        """Return the family's score on the given data; higher is better."""

    def get_fitted_attributes(self) -> dict[str, Any]:
        """Return the family-specific fitted attributes to set on the analyzer."""
        return {}


class ChainProblem(ABC):
    """Validated training data, from which a fitter is created for any subset of rows."""

    #: The indices of all rows, 0 to n_samples - 1.
    row_indices: Array
    terms: list[Term]
    column_names: list[str]
    #: The key of each column by which slopes are sorted for display. Ties keep the entry order.
    column_sort_keys: Array | None = None
    #: The name of the intercept or mean, or None if the models have neither.
    constant_name: str | None
    #: The number of rows dropped because of missing values.
    n_dropped: int = 0
    #: The value to which the ``cov_type`` parameter resolves for these data.
    cov_type: str = "nonrobust"

    def attach_robust_covariances(self, fitter: ChainFitter, chain: ModelChain) -> ModelChain:
        """Return ``chain`` with the sandwich covariances that ``cov_type`` requires, if any."""
        return chain

    def describe_covariances(self) -> list[str]:
        """Return the summary's sentences on which results use which covariance."""
        return []

    @abstractmethod
    def create_fitter(self, rows: Array) -> ChainFitter:
        """Create a fitter for the rows with the given indices."""

    @abstractmethod
    def create_folds(self, cv: Any) -> Folds:
        """Convert the ``cv`` parameter to a list of (train, test) row indices."""

    @abstractmethod
    def create_predictor(
        self, fitter: ChainFitter, estimates: list[ModelEstimate], best_index: int
    ) -> ModelPredictor:
        """Create the predictor of the selected model among ``estimates``."""


class Family(ABC):
    """A model family, which defines input validation, fitting and the prediction methods."""

    #: The description of the ``bias`` column in the summary.
    bias_name: ClassVar[str]
    #: The names of the analyzer's optional methods that the family supports.
    methods: ClassVar[frozenset[str]]
    #: The valid values of ``link`` other than None.
    links: ClassVar[tuple[str, ...]] = ()
    #: Whether ``dispersion`` may be a number.
    accepts_dispersion: ClassVar[bool] = False
    #: Whether ``power`` may differ from its default.
    accepts_power: ClassVar[bool] = False

    def __init__(self, settings: AnalyzerSettings) -> None:
        """Reject the settings that the family would otherwise silently ignore."""
        self.settings = settings
        check_choice(f"For family={settings.family!r}, link", settings.link, (None, *self.links))
        if not (self.accepts_dispersion or is_auto(settings.dispersion)):
            raise ValueError(
                f"family={settings.family!r} does not accept a fixed dispersion; got "
                f"dispersion={settings.dispersion!r}. Use dispersion='auto'."
            )
        if not (self.accepts_power or np.array_equal(settings.power, DEFAULT_POWER)):
            raise ValueError(
                f"family={settings.family!r} does not accept power; got power={settings.power!r}. "
                f"Use family='tweedie', or the default power={DEFAULT_POWER}."
            )

    @classmethod
    @abstractmethod
    def update_tags(cls, tags: Tags) -> None:
        """Set the scikit-learn estimator tags of this family in place."""

    @abstractmethod
    def create_problem(self, arguments: DataArguments) -> ChainProblem:
        """Validate the arguments of ``fit`` and convert them to the training data."""

    def describe_model(self, terms: list[Term]) -> str:
        """Return the phrase that identifies the model with ``terms`` in the summary."""
        return "with " + (", ".join(str(term.name) for term in terms) or "no terms")
