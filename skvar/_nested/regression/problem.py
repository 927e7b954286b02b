"""The base class of the regression families, and the parsed input of a regression."""

from abc import abstractmethod
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, cast

import numpy as np
from sklearn.model_selection import GroupKFold, PredefinedSplit, check_cv
from sklearn.utils import RegressorTags, Tags, check_consistent_length

from ..._data.table import find_column_index, read_weights
from ..._utils.arrays import Array
from ..chain import ChainFitter, ModelChain, ModelEstimate, force_terms_first
from ..family import ChainProblem, DataArguments, Family, Folds, ModelPredictor
from ..settings import AnalyzerSettings
from .arguments import filter_rows, find_complete_rows, read_offset, read_target, squeeze_frame
from .coding import ColumnCoding, TermCoding
from .covariance_type import resolve_covariance_type
from .design import DesignMatrix
from .formula import FormulaCoding
from .interactions import add_marginality_constraints
from .offset import OffsetSource
from .predictor import SelectedModel
from .rows import RegressionRows
from .sandwich import SandwichEstimator, ScoreProvider
from .variables import check_finite_values, get_column_labels, read_table


class RegressionFamily(Family):
    """A family in which the response depends on X through a linear predictor η."""

    methods = frozenset({"predict", "transform"})
    #: Whether a nonparametric baseline hazard replaces the intercept.
    has_baseline: ClassVar[bool] = False
    #: The indices of the columns of X that are excluded from the default terms.
    reserved_features: tuple[int, ...] = ()

    def __init__(self, settings: AnalyzerSettings) -> None:
        super().__init__(settings)
        if settings.orders is not None:
            raise ValueError(
                f"family={settings.family!r} takes terms, not orders; got "
                f"orders={settings.orders!r}. Set orders=None, or use family='ar' or 'arma'."
            )

    @classmethod
    def update_tags(cls, tags: Tags) -> None:
        tags.target_tags.required = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()

    def create_problem(self, arguments: DataArguments) -> ChainProblem:
        name = self.settings.family
        if arguments.y is None:
            raise ValueError(f"family={name!r} requires y to be passed, but the target y is None.")
        if arguments.strata is not None and not self.has_baseline:
            raise ValueError(
                f"family={name!r} takes no strata; only family='cox' does. Pass strata=None and "
                "include the variable in terms."
            )
        return RegressionProblem(self, arguments)

    def read_response(self, arguments: DataArguments) -> Array:
        """Validate y and convert it to the numeric form that the fitter uses, one row a sample."""
        return read_target(arguments.y)

    def read_training_response(self, arguments: DataArguments) -> Array:
        """Read the response in `fit`, where a subclass may add checks and store its labels."""
        return self.read_response(arguments)

    def get_boundary_signs(self, response: Array) -> Array:
        """Return ±1 for each row whose likelihood is maximized as η → ±∞, and 0 for the others."""
        return np.zeros(len(response))

    def get_stratification_labels(self, response: Array) -> Array | None:
        """Return the labels by which cross-validation folds are stratified, or None."""
        return None

    @abstractmethod
    def create_fitter(self, rows: RegressionRows, fit_intercept: bool) -> ChainFitter:
        """Return a fitter for the training `rows`."""

    @abstractmethod
    def create_predictor(self, model: SelectedModel, fitter: ChainFitter) -> ModelPredictor:
        """Return a predictor for `model`, which `fitter` has estimated."""


class RegressionProblem(ChainProblem):
    """The design matrix, terms, response, weights and offset from the arguments of `fit`."""

    def __init__(self, family: RegressionFamily, arguments: DataArguments) -> None:
        self.family, settings = family, family.settings
        table, column = read_table(arguments.X), settings.offset_column
        labels = get_column_labels(table)
        feature = None if column is None else find_column_index(column, labels, "offset_column")
        offset_source = OffsetSource(column, feature)
        arguments = arguments._replace(
            X=table, offset=offset_source.get_offset(table, arguments.offset)
        )
        reserved_features = {*family.reserved_features, *([] if feature is None else [feature])}
        coding_class = FormulaCoding if isinstance(settings.terms, str) else ColumnCoding
        self.coding: TermCoding = coding_class(settings.terms, labels, reserved_features)
        self.fit_intercept = bool(
            settings.fit_intercept and self.coding.allows_intercept and not family.has_baseline
        )
        self.constant_name = "intercept" if self.fit_intercept else None

        #: The mask of the input rows that are retained, shape (n_samples,).
        self.is_complete = np.ones(arguments.X.shape[0], bool)
        if settings.missing == "drop":
            is_complete = find_complete_rows(arguments, self.coding.features)
            arguments = self._retain_rows(arguments, is_complete)
        design, y = self._encode_rows(arguments)
        if isinstance(self.coding, FormulaCoding) and not np.isfinite(design.dense_values).all():
            is_valid = self._validate_formula_values(design, arguments, settings.missing == "drop")
            arguments = self._retain_rows(arguments, is_valid)
            if self.coding.sample_dependent_factors:  # A term such as lag(x) needs the other rows.
                design, y = design.select_rows(is_valid), self._read_response(arguments)
            else:  # Means, knots and levels must be those of the retained rows.
                design, y = self._encode_rows(arguments)
                self._validate_formula_values(design, arguments, may_drop=False)

        self.row_indices, self.n_dropped = np.arange(len(y)), len(self.is_complete) - len(y)
        self.column_names, self.groups = self.coding.column_names, arguments.groups
        self.terms = self.coding.terms
        if settings.ordering == "forward":
            self.terms = add_marginality_constraints(self.terms, design)
        if settings.forced_term_names:
            self.terms = force_terms_first(
                self.terms, self.coding.resolve_term_names(settings.forced_term_names)
            )
        offset = read_offset(arguments.offset, len(y))
        self.offset_source = offset_source._replace(is_argument_required=bool(offset.any()))
        weights = read_weights(squeeze_frame(arguments.sample_weight), len(y))
        precision = self.coding.get_column_precision()
        self.rows = RegressionRows(design, precision, y, weights, offset, self.row_indices)
        self._covariance_type = resolve_covariance_type(settings.cov_type, self.groups, self.rows)
        self.cov_type = self._covariance_type.name

    def _retain_rows(self, arguments: DataArguments, mask: Array) -> DataArguments:
        """Filter `arguments` by `mask`, and record the dropped rows in `is_complete`."""
        self.is_complete[self.is_complete] = mask
        return arguments if mask.all() else filter_rows(arguments, mask)

    def _encode_rows(self, arguments: DataArguments) -> tuple[DesignMatrix, Array]:
        """Fit the coding to the rows in `arguments`, and return their design and response."""
        y, has_constant = (
            self._read_response(arguments),
            self.fit_intercept or self.family.has_baseline,
        )
        get_boundary_signs = partial(self.family.get_boundary_signs, y)
        return self.coding.fit_transform(arguments.X, has_constant, get_boundary_signs), y

    def _read_response(self, arguments: DataArguments) -> Array:
        y = self.family.read_training_response(arguments)
        if len(y) != arguments.X.shape[0]:
            check_consistent_length(arguments.X, y)
        return y

    def _validate_formula_values(
        self, design: DesignMatrix, arguments: DataArguments, may_drop: bool
    ) -> Array:
        """Return the mask of rows without NaN, which a formula such as log(x) can produce.

        Raise ValueError for infinite values, and also for NaN unless `may_drop`.
        """
        is_valid = ~np.isnan(design.dense_values).any(axis=1)
        can_drop = may_drop and is_valid.any()
        for values, column in zip(design.dense_values.T, design.dense_columns, strict=True):
            retained_values = np.where(is_valid, values, 0.0) if can_drop else values
            location = f"term {self.coding.column_names[column]!r}"
            check_finite_values(retained_values, arguments.X, "X", location)
        return is_valid

    def create_fitter(self, rows: Array) -> ChainFitter:
        training_rows = self.rows if rows is self.row_indices else self.rows.select_rows(rows)
        if training_rows.total_weight <= 1 + 1e-9:
            raise ValueError(
                f"fit requires more than 1 sample; got {training_rows.total_weight:g}. "
                "sample_weight contains frequency weights, so do not normalize it to sum to 1."
            )
        return self.family.create_fitter(training_rows, self.fit_intercept)

    def attach_robust_covariances(self, fitter: ChainFitter, chain: ModelChain) -> ModelChain:
        if self.cov_type == "nonrobust":
            return chain
        provider = cast(ScoreProvider, fitter)
        return SandwichEstimator(provider, chain, self._covariance_type).attach_covariances()

    def describe_covariances(self) -> list[str]:
        return [self._covariance_type.describe()]

    def create_folds(self, cv: Any) -> Folds:
        """Return the training and test indices of each fold, relative to the retained rows."""
        generates_splits = isinstance(cv, Integral) or hasattr(cv, "split")
        if isinstance(cv, PredefinedSplit) or not generates_splits:
            # Predefined splits index the input rows, which include the incomplete ones.
            indices = np.where(self.is_complete, self.is_complete.cumsum() - 1, -1)
            splits = ((indices[train], indices[test]) for train, test in check_cv(cv).split())
            return [(train[train >= 0], test[test >= 0]) for train, test in splits]
        labels = self.family.get_stratification_labels(self.rows.all_responses)
        y = self.rows.all_responses if labels is None else labels
        if self.groups is not None and isinstance(cv, Integral):
            cv = GroupKFold(cv)
        splitter = check_cv(cv, y, classifier=labels is not None)
        indices = self.row_indices
        splits = splitter.split(self.rows.design.dense_values, y, self.groups)
        return [(indices[train], indices[test]) for train, test in splits]

    def create_predictor(
        self, fitter: ChainFitter, estimates: list[ModelEstimate], best_index: int
    ) -> ModelPredictor:
        # A pipeline step requires at least one column, so skip any model that has none.
        nonempty = (estimate.columns for estimate in estimates[best_index:] if estimate.columns)
        support = np.zeros(len(self.coding.variables.labels), bool)
        support[self.coding.get_features(next(nonempty, self.terms[0].columns))] = True
        model = SelectedModel(
            self.coding,
            estimates[best_index],
            support,
            offset_source=self.offset_source,
            drop_missing=self.family.settings.missing == "drop",
            read_response=self.family.read_response,
        )
        return self.family.create_predictor(model, fitter)
