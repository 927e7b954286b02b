"""The mapping from the columns of X to model terms and their design matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..._data.table import find_column_index
from ..._utils.arrays import Array
from ..._utils.compilation import EPSILON
from ..chain import Term
from ..settings import is_collection
from .design import MIN_CODED_DUMMIES, DesignMatrix
from .variables import FeatureSchema, FrameOrArray

type BoundarySignsGetter = Callable[[], Array]
"""A deferred call to `RegressionFamily.get_boundary_signs`, which only factors require."""


class TermCoding(ABC):
    """An encoder that is constructed from `terms` and the labels of X, and then fitted.

    A "feature" is the index of a column of X. A "column" is an index into the design matrix.
    """

    #: The features that the terms use, in ascending order.
    features: list[int]
    #: The features that the family itself uses, such as strata or the offset.
    reserved_features: Collection[int]
    #: False if a formula excludes the intercept.
    allows_intercept: bool = True

    variables: FeatureSchema
    terms: list[Term]
    #: The name of each design column.
    column_names: list[str]
    #: The features from which each design column is computed.
    column_features: list[tuple[int, ...]]

    @abstractmethod
    def fit_transform(
        self, table: FrameOrArray, has_constant: bool, get_boundary_signs: BoundarySignsGetter
    ) -> DesignMatrix:
        """Determine the factor levels and the terms, and return the design matrix."""

    @abstractmethod
    def apply_slopes(self, table: FrameOrArray, columns: tuple[int, ...], slopes: Array) -> Array:
        """Encode new rows and return design[:, columns] @ slopes, shape (n_samples,)."""

    @abstractmethod
    def resolve_term_names(self, keep: list[Any]) -> list[Hashable]:
        """Convert the entries of the `keep` parameter to term names."""

    def get_column_precision(self) -> Array:
        """Return the relative rounding error of each design column, shape (n_columns,)."""
        precision = self.variables.precision.tolist()
        if min(precision) == max(precision):
            return np.full(len(self.column_features), precision[0])
        return np.array(
            [max([EPSILON, *(precision[j] for j in features)]) for features in self.column_features]
        )

    def restore_unused_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Reindex `frame` to the columns seen in `fit`, if it has all those that are used.

        When the terms select a subset of X, new rows require only that subset, in any order.
        """
        labels, used = self.variables.labels, {*self.features, *self.reserved_features}
        uses_subset = len(used) < len(labels) and frame.columns.is_unique
        if uses_subset and all(labels[feature] in frame for feature in used):
            return frame.reindex(columns=labels)
        return frame

    def get_features(self, columns: Collection[int]) -> list[int]:
        """Return the sorted features from which the design `columns` are computed."""
        return sorted({feature for column in columns for feature in self.column_features[column]})


class ColumnCoding(TermCoding):
    """The coding of terms that are single features or groups of features.

    A numeric feature is one design column. A factor uses treatment coding, with a dummy for each
    level except the reference. In a model without a constant, the first factor keeps all levels.
    """

    def __init__(
        self, terms: Any, labels: list[Hashable], reserved_features: Collection[int]
    ) -> None:
        self.labels, self.reserved_features = labels, reserved_features
        self.term_features = _parse_terms(terms, labels, reserved_features)
        #: The features in their order of entry.
        self.ordered_features = list(
            dict.fromkeys(chain.from_iterable(self.term_features.values()))
        )
        self.features = sorted(self.ordered_features)

    def fit_transform(
        self, table: FrameOrArray, has_constant: bool, get_boundary_signs: BoundarySignsGetter
    ) -> DesignMatrix:
        self.variables = FeatureSchema.from_table(table, self.labels, self.ordered_features)
        #: For each factor, 1 if its first level has no dummy and 0 otherwise.
        self.n_dropped_levels: dict[int, int] = {}
        self.column_names, self.column_features, feature_columns = [], [], {}
        full_rank_factor = None if has_constant else next(iter(self.variables.factors), None)
        for feature in self.features:
            names = [str(self.labels[feature])]
            if feature in self.variables.factors:
                keep_all = feature == full_rank_factor
                levels = self._select_dummy_levels(table, feature, keep_all, get_boundary_signs)
                names = [f"{names[0]}[{level}]" for level in levels]
            start = len(self.column_names)
            feature_columns[feature] = tuple(range(start, start + len(names)))
            self.column_names += names
            self.column_features += [(feature,)] * len(names)
        self.terms = [
            Term(name, sum(map(feature_columns.__getitem__, features), ()))
            for name, features in self.term_features.items()
        ]
        column_groups = [list(term.columns) for term in self.terms]
        if sparse.issparse(table):
            values = self.variables.read_numeric(table, self.features)
            return DesignMatrix.from_sparse(values, column_groups)
        design = self._build_design(table, self.features)
        if len(self.terms) == len(self.features):
            return design
        return design.compress_dummies(column_groups)

    def _select_dummy_levels(
        self,
        table: FrameOrArray,
        feature: int,
        keep_all: bool,
        get_boundary_signs: BoundarySignsGetter,
    ) -> pd.Index:
        """Choose the reference level of a factor, and return the levels that have a dummy."""
        # A factor with one level keeps its dummy, which is then aliased like any constant.
        drop_first = not keep_all and len(self.variables.factors[feature].levels) > 1
        self.n_dropped_levels[feature] = int(drop_first)
        if drop_first:
            self.variables.set_reference_level(table, feature, get_boundary_signs())
        return self.variables.factors[feature].levels[int(drop_first) :]

    def apply_slopes(self, table: FrameOrArray, columns: tuple[int, ...], slopes: Array) -> Array:
        features = self.get_features(columns)
        padded_slopes = np.zeros(len(self.column_names))
        padded_slopes[list(columns)] = slopes
        column_mask = self._get_column_mask(features)
        if sparse.issparse(table):
            return self.variables.read_numeric(table, features) @ padded_slopes[column_mask]
        return self._build_design(table, features).apply_slopes(padded_slopes[None, column_mask])[0]

    def resolve_term_names(self, keep: list[Any]) -> list[Hashable]:
        """Convert each integer in `keep` that is not a term name to the label of that feature."""
        return [
            self.labels[find_column_index(name, self.labels, "keep")]
            if isinstance(name, int | np.integer) and name not in self.term_features
            else name
            for name in keep
        ]

    def _get_column_mask(self, features: list[int]) -> Array:
        """Return a mask of the design columns that are computed from `features`."""
        return np.isin([feature for (feature,) in self.column_features], features)

    def _build_design(self, table: FrameOrArray, features: list[int]) -> DesignMatrix:
        variables = self.variables
        if self.n_dropped_levels.keys().isdisjoint(features):
            return DesignMatrix.from_dense(variables.read_numeric(table, features))
        n_columns = int(self._get_column_mask(features).sum())
        blocks, dense_columns, codes, start = [np.empty((len(table), 0))], list[int](), [], 0
        for feature in features:
            if feature in variables.factors:
                n_dropped = self.n_dropped_levels[feature]
                dummy_indices = variables.encode_factor(table, feature) - n_dropped
                width = len(variables.factors[feature].levels) - n_dropped
                is_dense = width < MIN_CODED_DUMMIES
                block = dummy_indices[:, None] == np.arange(width) if is_dense else None
            else:
                block, width = variables.read_numeric(table, [feature]), 1
            if block is None:
                codes.append(np.where(dummy_indices < 0, n_columns, start + dummy_indices))
            else:
                blocks.append(block)
                dense_columns += range(start, start + width)
            start += width
        code_matrix = np.array(codes, np.int32).reshape(-1, len(table))
        return DesignMatrix(np.hstack(blocks), np.array(dense_columns, int), code_matrix, n_columns)


def _parse_terms(
    terms: Any, labels: list[Hashable], reserved_features: Collection[int]
) -> dict[Any, list[int]]:
    """Convert the `terms` parameter to a mapping from each term name to its features."""
    if terms is None:
        return _make_default_terms(labels, reserved_features)
    if not hasattr(terms, "__len__") or isinstance(terms, set | frozenset) or not len(terms):
        raise ValueError(
            "terms must be a list of columns, a dict from each term name to its columns, or a "
            f"formula; got {terms!r}."
        )
    is_mapping, term_features = isinstance(terms, Mapping), {}
    for entry in terms:
        columns = terms[entry] if is_mapping else entry
        is_group = is_collection(columns)
        features = [
            find_column_index(column, labels, "terms")
            for column in (columns if is_group else [columns])
        ]
        if not features:
            raise ValueError(
                f"The entry {entry!r} of terms has no columns. Give it at least one column of X, "
                "or remove it."
            )
        name = " + ".join(str(labels[j]) for j in features) if is_group else labels[features[0]]
        term_features[entry if is_mapping else name] = features
    return term_features


def _make_default_terms(
    labels: list[Hashable], reserved_features: Collection[int]
) -> dict[Any, list[int]]:
    """Make one term from each feature that is not reserved."""
    if len(set(labels)) < len(labels):
        duplicate = next(label for label in labels if labels.count(label) > 1)
        raise ValueError(
            f"X has more than one column named {duplicate!r}. Give each column a unique name."
        )
    term_features = {label: [j] for j, label in enumerate(labels) if j not in reserved_features}
    if not term_features:
        raise ValueError(
            f"X has no columns other than the strata or offset_column: {labels}. Add at least one "
            "covariate to X."
        )
    return term_features
