"""Parsing of a Wilkinson formula with formulaic, with a limit on the number of interactions."""

import keyword
import re
import unicodedata
from functools import cache
from typing import Any

#: The largest number of terms to which a product or a power in a formula may expand.
MAX_EXPANDED_TERMS = 1000

# This matches a string literal, so that it is skipped, or a name in backticks.
_QUOTED_NAME_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|`([^`]+)`""")
_ALIAS_PATTERN = re.compile(r"_skvar_column_\d+_")
_ANSI_COLOR_PATTERN = re.compile(r"\x1b\[[\d;]*m")


class FormulaParser:
    """A parser that gives each column a unique Python identifier.

    formulaic replaces the special characters of a name by underscores, and keys the state of a
    transform by the result, so the columns "cost ($)" and "cost (%)" would share their knots.
    """

    def __init__(self, default_names: list[str]) -> None:
        """`default_names` are the columns to which "." expands."""
        #: The generated identifier of each name that is not a valid identifier, and the inverse.
        self._aliases: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._default_identifiers = list(map(self.get_identifier, default_names))
        #: The Python source of each parsed factor that is an expression, by the factor's name.
        self.sources: dict[str, str] = {}

    def parse_terms(self, formula: str) -> list[Any]:
        """Return the formulaic terms of `formula`. Each factor is a literal or a lookup by name."""
        from formulaic import Formula, SimpleFormula
        from formulaic.errors import FormulaicError
        from formulaic.parser.types import Term

        source = _QUOTED_NAME_PATTERN.sub(
            self._replace_quoted_name, formula.strip().removeprefix("~")
        )
        context = {"__formulaic_variables_available__": self._default_identifiers}
        try:
            parsed = Formula.from_spec(
                source, ordering="none", parser=_create_parser(), context=context
            )
        except (FormulaicError, SyntaxError) as error:
            reason = self.restore_names(_ANSI_COLOR_PATTERN.sub("", str(error)))
            raise ValueError(f"The formula {formula!r} cannot be read: {reason}") from error
        if not isinstance(parsed, SimpleFormula):
            raise ValueError(
                "terms takes the right side of a formula alone, without '~' or '|'; got "
                f"{formula!r}. Pass the response as y."
            )
        return list(dict.fromkeys(Term(map(self._convert_factor, term.factors)) for term in parsed))

    def _replace_quoted_name(self, match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        # formulaic quotes every occurrence of a quoted name, so that scale(`a`) has sc`a`le.
        identifier = self.get_identifier(match[1])
        return f" {identifier} " if identifier.isascii() else match[0]

    def get_identifier(self, name: str) -> str:
        """Return the variable that denotes the column `name` in an expression."""
        if _is_valid_identifier(name):
            return name
        alias = self._aliases.setdefault(name, f"_skvar_column_{len(self._aliases)}_")
        self._names[alias] = name
        return alias

    def get_column_name(self, identifier: str) -> str:
        """Return the column name for a generated `identifier`, and otherwise `identifier`."""
        return self._names.get(identifier, identifier)

    def restore_names(self, text: str) -> str:
        """Replace each generated identifier in `text` by its column name in backticks."""
        return _ALIAS_PATTERN.sub(lambda match: f"`{self.get_column_name(match[0])}`", text)

    def _convert_factor(self, factor: Any) -> Any:
        """Restore the column names in `factor`, and record its source if it is an expression."""
        from formulaic.parser.types import Factor

        if factor.eval_method is Factor.EvalMethod.LITERAL:
            return factor
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            return Factor(self.get_column_name(factor.expr), eval_method="lookup")
        name = self.restore_names(factor.expr)
        self.sources[name] = factor.expr
        return Factor(name, eval_method="lookup")


def _is_valid_identifier(name: str) -> bool:
    """Test whether Python parses `name` as a variable with exactly that name."""
    is_variable = name.isidentifier() and not keyword.iskeyword(name)
    return is_variable and unicodedata.is_normalized("NFKC", name)


@cache
def _create_parser() -> Any:
    """Return formulaic's parser, with product operators that enforce `MAX_EXPANDED_TERMS`."""
    from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
    from formulaic.parser.types import Operator

    class BoundedOperatorResolver(DefaultOperatorResolver):
        @property
        def operators(self) -> list[Operator]:
            expansions: dict[str, Any] = {":": _interact_terms, "*": _cross_terms}
            expansions |= dict.fromkeys(["**", "^"], _raise_terms)
            return [
                Operator(
                    operator.symbol,
                    arity=2,
                    precedence=operator.precedence,
                    associativity=operator.associativity,
                    to_terms=expansions[operator.symbol],
                )
                if operator.symbol in expansions
                else operator
                for operator in super().operators
            ]

    return DefaultFormulaParser(operator_resolver=BoundedOperatorResolver())


def _interact_terms(left: Any, right: Any) -> Any:
    """Expand `left:right`, and raise ValueError as soon as it exceeds `MAX_EXPANDED_TERMS`."""
    from formulaic.parser.types import OrderedSet

    products: dict[Any, None] = {}
    for term in left:
        products.update(dict.fromkeys(term * other for other in right))
        _check_term_count(len(products))
    return OrderedSet(products)


def _cross_terms(left: Any, right: Any) -> Any:
    """Expand `left * right`."""
    terms = left | right | _interact_terms(left, right)
    _check_term_count(len(terms))
    return terms


def _raise_terms(base: Any, exponent: Any) -> Any:
    """Expand `base ** exponent`, removing duplicate terms after each multiplication."""
    from formulaic.errors import FormulaSyntaxError

    text = " + ".join(map(str, exponent))
    if not text.isdecimal() or not int(text):
        raise FormulaSyntaxError(f"The exponent of ** must be a positive integer; got {text}.")
    terms = base
    for _ in range(min(int(text), len(base)) - 1):
        terms = _interact_terms(terms, base)
    return terms


def _check_term_count(n_terms: int) -> None:
    if n_terms > MAX_EXPANDED_TERMS:
        raise ValueError(
            f"A product in terms expands to at least {n_terms:,} terms, above the limit of "
            f"{MAX_EXPANDED_TERMS:,}. Limit the order of the interactions, as in (a + b + c)**2, "
            "or list them."
        )
