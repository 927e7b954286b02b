"""Grid search over ARMA orders, which yields a nested chain through the best order."""

from itertools import pairwise

import numpy as np

from ...chain import ModelChain, ModelEstimate, Term
from ...series.lags import LagStructure
from ...settings import AnalyzerSettings
from .fitter import ArmaFitter

#: The AR order p and the MA order q.
type ArmaOrder = tuple[int, int]


def build_step_term(parent_order: ArmaOrder, order: ArmaOrder, lags: LagStructure) -> Term:
    """Return the term whose columns extend the model from ``parent_order`` to ``order``."""
    (parent_p, parent_q), (p, q) = parent_order, order
    ma_start = int(np.sum(~lags.is_ma))
    return Term(f"ARMA({p},{q})", (*range(parent_p, p), *range(ma_start + parent_q, ma_start + q)))


class OrderSearchFitter(ArmaFitter):
    """Fits every order up to a maximum p + q, because a greedy search can miss the best one."""

    def fit_chain(self, terms: list[Term], settings: AnalyzerSettings) -> ModelChain:
        """Select the best order, then extend it greedily down to (0, 0) and up to the maximum."""
        max_total = min(int(self.lags.lag.max()), int(self.n_observations) - 1 - self.fit_mean)
        grid = self._fit_order_grid(max_total)
        criteria = {
            order: self.compute_criterion(estimate, settings.criterion)
            for order, estimate in grid.items()
        }

        # Among many orders, some estimate lies on the unit circle and improves the likelihood
        # spuriously. A flagged model must therefore beat every unflagged one by log n.
        min_unflagged = min(criteria[order] for order in grid if not grid[order].flag)
        for order, estimate in grid.items():
            if estimate.flag:
                estimate.selectable &= criteria[order] < min_unflagged - self.get_parameter_penalty(
                    "bic"
                )

        def select_order(orders: list[ArmaOrder]) -> ArmaOrder:
            return min(orders, key=lambda order: (not grid[order].selectable, criteria[order]))

        chain_orders = [select_order(list(grid))]
        while sum(chain_orders[0]):
            chain_orders.insert(0, select_order(_list_parent_orders(*chain_orders[0])))
        while sum(chain_orders[-1]) < max_total:
            p, q = chain_orders[-1]
            chain_orders.append(select_order([(p + 1, q), (p, q + 1)]))

        entered_terms = [build_step_term(*step, self.lags) for step in pairwise(chain_orders)]
        estimates = [grid[0, 0]]
        for term, (p, q) in zip(entered_terms, chain_orders[1:], strict=True):
            columns = estimates[-1].columns + term.columns
            estimates.append(self._build_estimate(columns, grid[p, q].warm_start, p))
            estimates[-1].selectable &= grid[p, q].selectable
        return ModelChain(estimates, entered_terms, [])

    def _fit_order_grid(self, max_total: int) -> dict[ArmaOrder, ModelEstimate]:
        """Fit every order with p + q ≤ ``max_total``, each warm-started from its parent orders."""
        grid = {(0, 0): self.fit_null_model()}
        for p, q in ((total - q, q) for total in range(1, max_total + 1) for q in range(total + 1)):
            parents = [grid[order] for order in _list_parent_orders(p, q)]
            columns = build_step_term((0, 0), (p, q), self.lags).columns
            grid[p, q] = self._build_estimate(columns, self._maximize_likelihood(p, q, parents), p)
        return grid


def _list_parent_orders(p: int, q: int) -> list[ArmaOrder]:
    """Return the valid orders that have one coefficient fewer than (p, q)."""
    return [order for order in ((p, q - 1), (p - 1, q)) if min(order) >= 0]
