"""Evaluation of one Python expression in a formula, such as bs(x, df=4) or C(k)."""

import ast
import warnings
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any

import numpy as np
import pandas as pd

from ..._data.categories import CategoricalEncoder
from ..._utils.arrays import Array
from .formula_transforms import (
    CONVERT_BOOLEANS_NAME,
    INVALID_VALUES_NAME,
    convert_booleans,
    get_transforms,
)

_LOGICAL_OPERATORS = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.Invert, ast.Not)


class VariableUsage(Enum):
    """The way in which a factor of a formula uses its columns."""

    NAME = auto()
    #: C(x), with the default contrasts.
    FACTOR = auto()
    #: C(x, ...), with other contrasts or levels.
    CUSTOM_FACTOR = auto()
    EXPRESSION = auto()


class FormulaExpression:
    """An expression, with the statistics and factor levels of its first evaluation."""

    def __init__(self, name: str, source: str, get_identifier: Callable[[str], str]) -> None:
        """`get_identifier` maps a column name to its variable in `source`."""
        from formulaic.utils.code import sanitize_variable_names

        self.name = name
        tree = ast.parse(sanitize_variable_names(source, {}, {}), mode="eval").body
        tree = _QuotedNameResolver(get_identifier).visit(tree)
        nodes = list(ast.walk(tree))
        functions = {node.func for node in nodes if isinstance(node, ast.Call)}
        #: The names that the expression reads, other than those of functions.
        self.variable_names = {
            node.id for node in nodes if isinstance(node, ast.Name) and node not in functions
        }
        self.usage = VariableUsage.EXPRESSION
        match tree:
            case ast.Call(ast.Name("C"), [ast.Name(), *arguments], keywords):
                self.usage = (
                    VariableUsage.CUSTOM_FACTOR if arguments or keywords else VariableUsage.FACTOR
                )
        self._is_elementwise = _is_elementwise(tree)
        self._source = ast.unparse(_BooleanArithmeticConverter().visit(tree))
        self._state: dict[str, Any] = {}
        self._encoder: CategoricalEncoder | None = None

    def clear_state(self) -> None:
        """Discard the statistics and levels, so that the next evaluation estimates them."""
        self._state, self._encoder = {}, None

    def evaluate(self, variables: Mapping[str, pd.Series], n_rows: int) -> tuple[Any, Array]:
        """Return the values for formulaic to encode, and an array of shape (n_rows,).

        That array is NaN or infinite in the rows where the values are placeholders, because an
        intermediate result is not finite, and is zero elsewhere.
        """
        from formulaic.materializers.types import FactorValues

        values, invalid_values = self._evaluate_source(variables, n_rows)
        if not isinstance(values, dict) and (shape := np.shape(values))[:1] != (n_rows,):
            raise ValueError(
                f"The term {self.name!r} has shape {shape}, but X has {n_rows} rows. Write an "
                "expression that gives one value for each row."
            )
        metadata = getattr(values, "__formulaic_metadata__", None)
        is_declared_factor = metadata is not None and metadata.kind.value == "categorical"
        if not is_declared_factor and getattr(values, "dtype", np.dtype(float)).kind not in "OU":
            return convert_booleans(values), invalid_values
        labels = pd.Series(getattr(values, "__wrapped__", values)).astype("category")
        self._encoder = self._encoder or CategoricalEncoder.from_column(
            labels, f"Term {self.name!r}"
        )
        assert self._encoder is not None
        if not len(self._encoder.levels):
            return np.full(n_rows, np.nan), invalid_values
        codes = self._encoder.encode_column(labels)
        invalid_values[codes < 0] = np.nan
        levels = pd.Series(pd.Categorical.from_codes(np.maximum(codes, 0), self._encoder.levels))
        return FactorValues(levels, metadata) if is_declared_factor else levels, invalid_values

    def _evaluate_source(
        self, variables: Mapping[str, pd.Series], n_rows: int
    ) -> tuple[Any, Array]:
        from formulaic.errors import FactorEvaluationError
        from formulaic.utils.stateful_transforms import stateful_eval

        invalid_values = np.zeros(n_rows)
        context = {**get_transforms(), **variables, INVALID_VALUES_NAME: invalid_values}
        try:
            return stateful_eval(self._source, context, None, self._state, None), invalid_values
        except Exception as error:  # The expression is arbitrary user code.
            raise FactorEvaluationError(
                f"{self.name} raises {type(error).__name__}: {error}."
            ) from error

    def is_sample_dependent(self, variables: Mapping[str, pd.Series], n_rows: int) -> bool:
        """Test whether a row's value changes when it is evaluated alone, as x − x.mean() does.

        The tested rows are the first, middle and last, and those with each variable's extremes.
        """
        from formulaic.errors import FactorEvaluationError

        if self._is_elementwise:
            return False
        columns = {name: variables[name] for name in self.variable_names & variables.keys()}
        rows = {0, n_rows // 2, n_rows - 1}
        for column in columns.values():
            keys = column.cat.codes if isinstance(column.dtype, pd.CategoricalDtype) else column
            rows.update([int(keys.argmin()), int(keys.argmax())])
        with warnings.catch_warnings(action="ignore"):  # A variance of one row warns, for example.
            expected = _convert_to_array(self._evaluate_source(columns, n_rows)[0])
            for row in rows:
                single_row = {
                    name: column.iloc[[row]].reset_index(drop=True)
                    for name, column in columns.items()
                }
                try:
                    actual = _convert_to_array(self._evaluate_source(single_row, 1)[0])
                except FactorEvaluationError:
                    return True
                if not _are_equal(actual, expected[[row]], expected):
                    return True
        return False


def _convert_to_array(values: Any) -> Array:
    """Convert the result of an expression to an array with one row per sample."""
    values = getattr(values, "__wrapped__", values)
    if isinstance(values, dict):
        return np.column_stack(list(values.values()))
    return np.atleast_1d(values)


def _are_equal(actual: Array, expected: Array, column: Array) -> bool:
    """Compare labels exactly, and numbers to the rounding error of the variation in `column`."""
    if actual.shape != expected.shape:
        return False
    if actual.dtype.kind != "f" or expected.dtype.kind != "f":
        return pd.DataFrame(actual, dtype=object).equals(pd.DataFrame(expected, dtype=object))
    tolerance = 1e-12 * np.median(np.abs(np.nan_to_num(column, posinf=0.0, neginf=0.0)))
    return np.allclose(actual, expected, rtol=1e-12, atol=tolerance, equal_nan=True)


def _resolve_function(node: ast.expr) -> Any:
    """Return the transform or NumPy function that `node` names, or None."""
    match node:
        case ast.Name(name):
            return get_transforms().get(name)
        case ast.Attribute(ast.Name("np"), name):
            return vars(np).get(name)
    return None


def _is_elementwise(node: ast.expr) -> bool:
    """Test whether the syntax alone guarantees that each row's value ignores the other rows."""
    match node:
        case ast.Name() | ast.Constant():
            return True
        case ast.UnaryOp(_, operand):
            operands = [operand]
        case ast.BinOp(left, operator, right) if not isinstance(operator, ast.MatMult):
            operands = [left, right]
        case ast.Compare(left, _, comparators):
            operands = [left, *comparators]
        case ast.Call(function, arguments, keywords):
            resolved = _resolve_function(function)
            is_transform = isinstance(function, ast.Name) and resolved and function.id != "lag"
            if not (is_transform or (isinstance(resolved, np.ufunc) and not resolved.signature)):
                return False
            operands = [*arguments, *(keyword.value for keyword in keywords)]
        case _:
            return False
    return all(map(_is_elementwise, operands))


class _QuotedNameResolver(ast.NodeTransformer):
    """Replaces Q("name") by the variable of that column."""

    def __init__(self, get_identifier: Callable[[str], str]) -> None:
        self.get_identifier = get_identifier

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                return ast.Name(self.get_identifier(name))
        return self.generic_visit(node)


class _BooleanArithmeticConverter(ast.NodeTransformer):
    """Converts boolean operands to floats in arithmetic, but not in logical operations."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        match super().generic_visit(node):
            case ast.BinOp(left, operator, right) if not isinstance(operator, _LOGICAL_OPERATORS):
                return ast.BinOp(self._wrap_operand(left), operator, self._wrap_operand(right))
            case ast.UnaryOp(operator, operand) if not isinstance(operator, _LOGICAL_OPERATORS):
                return ast.UnaryOp(operator, self._wrap_operand(operand))
            case ast.Call(function, arguments, keywords):
                resolved = _resolve_function(function)
                if isinstance(resolved, np.ufunc) and any("d" in types for types in resolved.types):
                    return ast.Call(function, list(map(self._wrap_operand, arguments)), keywords)
        return node

    def _wrap_operand(self, node: ast.expr) -> ast.expr:
        return ast.Call(ast.Name(CONVERT_BOOLEANS_NAME), [node], [])
