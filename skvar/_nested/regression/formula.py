"""The coding of terms that are given as the right side of a formula, using formulaic."""

import heapq
import math
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..._utils.arrays import Array
from ..chain import Term
from .coding import BoundarySignsGetter, TermCoding
from .design import DesignMatrix
from .formula_expression import FormulaExpression, VariableUsage
from .formula_parser import MAX_EXPANDED_TERMS, FormulaParser
from .formula_transforms import convert_booleans
from .variables import FeatureSchema, FrameOrArray, get_column

#: The largest number of design columns that the interactions of a formula may have in total.
MAX_INTERACTION_COLUMNS = 10_000

# Each key is a substring of the error that R syntax causes, and its value is the remedy.
_R_SYNTAX_HINTS = {
    "'xor'": "Write a power as x**2.",
    "name 'factor'": "Write a factor as C(x).",
    "name 'ns'": "Write a natural spline as cr(x, df=4, constraints='center').",
    "name 'offset'": "Pass the offset to fit, as offset=, or set offset_column.",
    "name 'strata'": "Pass the strata to fit, as strata=.",
    "NameError: name": "Call NumPy as np.sqrt(x), and quote a name with dots or spaces as `a.b`.",
}


class FormulaCoding(TermCoding):
    """The coding of a Wilkinson formula.

    Terms enter in the written order, subject to the principle of marginality: an interaction
    enters after its lower-order terms.
    """

    def __init__(
        self, formula: str, labels: list[Hashable], reserved_features: Collection[int]
    ) -> None:
        self.formula, self.labels, self.reserved_features = formula, labels, reserved_features
        self.feature_by_name = {str(label): feature for feature, label in enumerate(labels)}
        default_names = [
            name for name, j in self.feature_by_name.items() if j not in reserved_features
        ]
        self.parser = parser = FormulaParser(default_names)
        parsed_terms = parser.parse_terms(formula)
        self.allows_intercept = any(term == "1" for term in parsed_terms)
        #: The lower-order terms of each parsed term, with the keys in their order of entry.
        self.marginal_terms = _sort_by_marginality([term for term in parsed_terms if term != "1"])
        self.parsed_terms = list(self.marginal_terms)
        if not self.parsed_terms:
            raise ValueError(
                f"The formula terms={formula!r} has no terms. Name at least one column of X."
            )
        factor_names = _get_factor_names(self.parsed_terms)
        self.expressions = {
            name: FormulaExpression(name, parser.sources[name], parser.get_identifier)
            for name in factor_names
            if name in parser.sources
        }
        self.factor_features = {name: self._find_features(name) for name in factor_names}
        self.features = sorted(set().union(*self.factor_features.values()))

    def _find_features(self, factor_name: str) -> set[int]:
        """Return the features to which a factor of the formula refers."""
        names = [factor_name]
        if expression := self.expressions.get(factor_name):
            names = list(map(self.parser.get_column_name, expression.variable_names))
        return {self.feature_by_name[name] for name in names if name in self.feature_by_name}

    def _find_factor_uses(self, feature: int) -> set[VariableUsage]:
        """Return the ways in which the factors of the formula use `feature`."""
        return {
            self.expressions[name].usage if name in self.expressions else VariableUsage.NAME
            for name, features in self.factor_features.items()
            if feature in features
        }

    def fit_transform(
        self, table: FrameOrArray, has_constant: bool, get_boundary_signs: BoundarySignsGetter
    ) -> DesignMatrix:
        from formulaic import Formula, ModelSpec

        self._fit_variables(table, get_boundary_signs)
        n_rows, variables = table.shape[0], self._read_variables(table, self.features)
        for expression in self.expressions.values():
            expression.clear_state()
        formula = Formula(["1"] * has_constant + self.parsed_terms, _ordering="none")
        spec = ModelSpec(formula=formula, output="sparse", na_action="ignore")
        with self._translate_errors():
            factors, invalid_values = self._evaluate_factors(self.parsed_terms, variables, n_rows)
            self._check_interaction_size(factors)
            matrix, self.spec = _encode_factors(spec, factors, invalid_values, n_rows)
            #: The factors that cannot be evaluated on new rows.
            self.sample_dependent_factors = {
                name
                for name, expression in self.expressions.items()
                if expression.is_sample_dependent(variables, n_rows)
            }

        n_constants, term_indices = int(has_constant), self.spec.term_indices
        self.column_names = [
            name.replace("[T.", "[") for name in self.spec.column_names[n_constants:]
        ]
        self.terms, self.column_features = [], []
        term_names = {term: str(term) for term in self.parsed_terms}
        for term, name in term_names.items():
            columns = tuple(column - n_constants for column in term_indices[term])
            prerequisites = frozenset(map(term_names.__getitem__, self.marginal_terms[term]))
            self.terms.append(Term(name, columns, prerequisites))
            features = set().union(
                *map(self.factor_features.__getitem__, _get_factor_names([term]))
            )
            self.column_features += [tuple(features)] * len(columns)
        return DesignMatrix.from_sparse(
            matrix[:, n_constants:], [list(term.columns) for term in self.terms]
        )

    def _fit_variables(self, table: FrameOrArray, get_boundary_signs: BoundarySignsGetter) -> None:
        """Determine the type of each feature, and the reference level of each factor."""
        uses = {feature: self._find_factor_uses(feature) for feature in self.features}
        categorical = [
            j
            for j in self.features
            if uses[j] <= {VariableUsage.FACTOR, VariableUsage.CUSTOM_FACTOR}
        ]
        self.variables = FeatureSchema.from_table(table, self.labels, self.features, categorical)
        for feature in self.variables.factors:
            # Contrasts other than the default may depend on the order of the levels.
            if uses[feature] <= {VariableUsage.NAME, VariableUsage.FACTOR}:
                self.variables.set_reference_level(table, feature, get_boundary_signs())
        self.boolean_features = {
            feature
            for feature in self.features
            if uses[feature] != {VariableUsage.NAME}
            and pd.api.types.infer_dtype(get_column(table, feature)) == "boolean"
        }

    def _check_interaction_size(self, factors: dict[str, Any]) -> None:
        """Raise ValueError if the interactions are too large to encode, before encoding them."""
        widths = {name: _count_columns(values) for name, values in factors.items()}
        n_columns = 0
        for term, marginal_terms in self.marginal_terms.items():
            if len(names := _get_factor_names([term])) < 2:
                continue
            categorical = {name for name in names if _is_categorical(factors[name])}
            if 2 ** len(categorical) > MAX_EXPANDED_TERMS:
                raise ValueError(
                    f"The interaction {term} in terms spans {2 ** len(categorical):,} lower-order "
                    f"terms, above the limit of {MAX_EXPANDED_TERMS:,}. Combine its categorical "
                    "columns into one."
                )
            # A factor omits its reference level if the term without that factor is present.
            complements = [{*names} - {*_get_factor_names([other])} for other in marginal_terms]
            reduced = categorical & {
                name for names in complements if len(names) == 1 for name in names
            }
            n_columns += math.prod(widths[name] - (name in reduced) for name in names)
        if n_columns > MAX_INTERACTION_COLUMNS:
            raise ValueError(
                f"The interactions in terms={self.formula!r} have {n_columns:,} columns, above the "
                f"limit of {MAX_INTERACTION_COLUMNS:,}. Remove interactions or merge levels."
            )

    def apply_slopes(self, table: FrameOrArray, columns: tuple[int, ...], slopes: Array) -> Array:
        from formulaic import Formula

        selected, padded_slopes = set(columns), np.zeros(len(self.column_names))
        padded_slopes[list(columns)] = slopes
        term_indices = [
            k for k, term in enumerate(self.terms) if not selected.isdisjoint(term.columns)
        ]
        if not term_indices:
            return np.zeros(table.shape[0])
        terms, n_rows = [self.parsed_terms[k] for k in term_indices], table.shape[0]
        if dependent := sorted(
            self.sample_dependent_factors.intersection(_get_factor_names(terms))
        ):
            raise ValueError(
                f"The term {dependent[0]!r} depends on the other rows of X, so it cannot be "
                "evaluated consistently on new rows. Use center(x) or scale(x), or compute the "
                "column before fit."
            )
        spec = self.spec.subset(Formula(terms, _ordering="none"))
        variables = self._read_variables(table, self.get_features(columns))
        with self._translate_errors():
            matrix, _ = _encode_factors(
                spec, *self._evaluate_factors(terms, variables, n_rows), n_rows
            )
        return matrix @ padded_slopes[[j for k in term_indices for j in self.terms[k].columns]]

    def resolve_term_names(self, keep: list[Any]) -> list[Hashable]:
        """Parse each entry as a formula, so that whitespace and factor order do not matter."""
        names = {term: str(term) for term in self.parsed_terms}
        terms = (term for entry in keep for term in self.parser.parse_terms(str(entry)))
        return [names.get(term, str(term)) for term in terms if term != "1"]

    def _read_variables(self, table: FrameOrArray, features: list[int]) -> dict[str, pd.Series]:
        """Return each feature as a categorical, boolean or float Series, by its identifier."""
        schema, variables = self.variables, {}
        for feature in features:
            if feature in schema.factors:
                codes = schema.encode_factor(table, feature)
                values = pd.Categorical.from_codes(codes, schema.factors[feature].levels)
            else:
                values = get_column(schema.read_numeric(table, [feature]), 0).to_numpy(float)
                if feature in self.boolean_features and np.isin(values, (0, 1)).all():
                    values = values.astype(bool)
            variables[self.parser.get_identifier(str(self.labels[feature]))] = pd.Series(values)
        return variables

    def _evaluate_factors(
        self, terms: list[Any], variables: dict[str, pd.Series], n_rows: int
    ) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return the values of each factor in `terms`, and each expression's invalid values."""
        from formulaic.errors import FactorEvaluationError

        factors, invalid_values = {}, {}
        for name in _get_factor_names(terms):
            if name in self.expressions:
                factors[name], invalid_values[name] = self.expressions[name].evaluate(
                    variables, n_rows
                )
            elif name in self.feature_by_name:
                factors[name] = convert_booleans(variables[self.parser.get_identifier(name)])
            else:
                raise FactorEvaluationError(f"NameError: name `{name}` is not present in X.")
        return factors, invalid_values

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert formulaic's errors to ValueError. The caller reports NaN and infinity."""
        from formulaic.errors import FormulaicError

        try:
            with np.errstate(all="ignore"):
                yield
        except FormulaicError as error:
            reason = self.parser.restore_names(str(error))
            hint = next((hint for key, hint in _R_SYNTAX_HINTS.items() if key in reason), "")
            raise ValueError(
                f"The formula {self.formula!r} cannot be evaluated on X, whose columns are "
                f"{list(self.feature_by_name)}: {reason} {hint}".rstrip()
            ) from error


def _encode_factors(
    spec: Any, factors: dict[str, Any], invalid_values: dict[str, Array], n_rows: int
) -> tuple[Any, Any]:
    """Return the CSC design matrix, and the `ModelSpec` that stores its columns and contrasts.

    The `invalid_values` of a factor are added to the first column of each term that contains it.
    """
    encoded = spec.get_model_matrix(pd.DataFrame(index=range(n_rows)), context=factors)
    matrix, spec = encoded.tocsc(), encoded.model_spec
    for name, values in invalid_values.items():
        if not (rows := np.flatnonzero(values)).size:
            continue
        for term, columns in spec.term_indices.items():
            if columns and name in _get_factor_names([term]):
                indices = rows, np.full(len(rows), columns[0])
                matrix = matrix + sparse.csc_array((values[rows], indices), matrix.shape)
    return matrix, spec


def _get_factor_names(terms: list[Any]) -> list[str]:
    """Return the distinct factors of `terms` in order, without numeric literals."""
    factors = (factor for term in terms for factor in term.factors)
    return list(dict.fromkeys(f.expr for f in factors if f.eval_method.value != "literal"))


def _is_categorical(values: Any) -> bool:
    return isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)


def _count_columns(values: Any) -> int:
    """Return the number of levels or basis functions of an evaluated factor."""
    if _is_categorical(values):
        return len(values.dtype.categories)
    return len(values) if isinstance(values, dict) else math.prod(np.shape(values)[1:])


def _sort_by_marginality(terms: list[Any]) -> dict[Any, list[Any]]:
    """Map each term to its lower-order terms, with each key after those of its value."""
    factor_sets = [frozenset(factor.expr for factor in term.factors) for term in terms]
    marginals = [
        [j for j, other in enumerate(factor_sets) if other < factors] if len(factors) > 1 else []
        for factors in factor_sets
    ]
    # A term is ready once its last lower-order term has entered. Ties keep the written order.
    sorter = TopologicalSorter(dict(enumerate(marginals)))
    sorter.prepare()
    ready, ordered = list[int](), {}
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(index := heapq.heappop(ready))
        ordered[terms[index]] = [terms[j] for j in marginals[index]]
    return ordered
