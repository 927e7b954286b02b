"""Chains of ARMA models, with given orders or with an automatic order search."""

from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from ...._utils.arrays import Array
from ...chain import ChainFitter, Term
from ...series.lags import LagStructure, check_coefficient_count
from ...series.problem import SeriesFamily
from ...settings import AnalyzerSettings
from .fitter import ArmaFitter
from .order_search import ArmaOrder, OrderSearchFitter, build_step_term

# The default chain ends at this p + q, or earlier if the series has too few values per coefficient.
_MAX_TOTAL_ORDER = 4
_MIN_VALUES_PER_COEFFICIENT = 6


class ArmaFamily(SeriesFamily):
    """ARMA models, in which each step from one order to the next is one term."""

    bias_name = "-2 log-likelihood"

    def __init__(self, settings: AnalyzerSettings) -> None:
        super().__init__(settings)
        if settings.ordering == "forward":
            raise ValueError(
                "For family='arma', ordering must be 'given'; got 'forward'. Use orders=None for "
                "an automatic order search."
            )
        if settings.forced_term_names and settings.orders is None:
            raise ValueError(
                f"For family='arma', keep requires orders; got keep={settings.keep!r} and "
                "orders=None. Pass orders, and name one of them in keep as 'ARMA(p,q)'."
            )

    def build_terms(self, values: Array) -> tuple[LagStructure, list[Term]]:
        """Return one term per step in ``orders``, or no terms if the order search creates them."""
        if self.settings.orders is None:
            max_order = len(values) // _MIN_VALUES_PER_COEFFICIENT
            max_order = int(np.clip(max_order, 1, _MAX_TOTAL_ORDER))
            return _build_lag_structure(max_order, max_order), []
        orders = _parse_orders(self.settings.orders)
        lags, terms = _build_lag_structure(*orders[-1]), list[Term]()
        for parent_order, order in pairwise(orders):
            earlier_names = frozenset(term.name for term in terms)
            name, columns = build_step_term(parent_order, order, lags)[:2]
            terms.append(Term(name, columns, earlier_names))
        return lags, terms

    def create_fitter(self, values: Array, train: slice, lags: LagStructure) -> ChainFitter:
        fitter_class = OrderSearchFitter if self.settings.orders is None else ArmaFitter
        return fitter_class(values, train, lags, bool(self.settings.fit_intercept))

    def describe_model(self, terms: list[Term]) -> str:
        return str(terms[-1].name) if terms else super().describe_model(terms)


def _build_lag_structure(p: int, q: int) -> LagStructure:
    """Return the AR lags 1 to ``p`` followed by the MA lags 1 to ``q``."""
    return LagStructure(np.concatenate([np.arange(p), np.arange(q)]) + 1, np.arange(p + q) >= p)


def _parse_orders(orders: Any) -> list[ArmaOrder]:
    """Convert ``orders`` to a strictly nested list of (p, q) that starts with (0, 0)."""
    array = np.asarray(orders, dtype=object)
    has_valid_entries = all(isinstance(k, Integral) and int(k) >= 0 for k in array.flat)
    if array.shape[1:] != (2,) or not has_valid_entries:
        raise ValueError(
            "For family='arma', orders must be a list of (p, q) with non-negative integers, such "
            f"as [(1, 0), (1, 1)]; got {orders!r}."
        )
    parsed_orders = [(int(p), int(q)) for p, q in array]
    if parsed_orders[:1] != [(0, 0)]:
        parsed_orders.insert(0, (0, 0))
    for (parent_p, parent_q), (p, q) in pairwise(parsed_orders):
        if p < parent_p or q < parent_q or (p, q) == (parent_p, parent_q):
            raise ValueError(
                f"orders is not nested: {(p, q)} does not extend {(parent_p, parent_q)}. Each "
                "order must increase p or q and decrease neither."
            )
    check_coefficient_count(sum(parsed_orders[-1]))
    return parsed_orders
