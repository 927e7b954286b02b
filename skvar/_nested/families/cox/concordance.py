"""Harrell's concordance index, computed in O(n log n) time with a Fenwick tree."""

import numpy as np

from ...._utils.arrays import Array
from ...._utils.compilation import compile_kernel, compile_subroutine
from .survival_times import rank_times


def compute_concordance(response: Array, risk: Array, weights: Array) -> float:
    """Return the weighted fraction of comparable pairs in which the higher `risk` fails first."""
    entry, time, event = rank_times(response)
    order = np.lexsort((event, -time))
    risk_ranks = np.unique(risk[order], return_inverse=True)[1] + 1
    removal_order = np.argsort(-entry[order])
    concordant, comparable = _count_pairs(
        entry[order], time[order], event[order], risk_ranks, weights[order], removal_order
    )
    if not comparable > 1e-9 * weights.min(where=weights > 0, initial=np.inf) ** 2:
        raise ValueError(
            "The concordance index is undefined, because y has no comparable pair. Include an "
            "event at which another row of the same stratum is at risk and survives."
        )
    return concordant / comparable


@compile_subroutine
def _update_tree(tree: Array, node: int, weight: float) -> None:
    """Add `weight` at the one-based index `node` of a Fenwick tree."""
    while node < len(tree):
        tree[node] += weight
        node += node & -node


@compile_kernel
def _count_pairs(
    entry: Array, time: Array, event: Array, risk_ranks: Array, weights: Array, removal_order: Array
) -> tuple[float, float]:
    """Return the total weights of the concordant pairs and of the comparable pairs.

    Rows are sorted by descending `time`. The tree stores the survivors' weights by risk rank.
    """
    tree = np.zeros(len(risk_ranks) + 1)
    concordant = comparable = survivor_weight = 0.0
    n_added = n_removed = 0
    for i in range(len(time)):
        if not event[i]:
            continue
        while time[n_added] > time[i] or not event[n_added]:
            _update_tree(tree, risk_ranks[n_added], weights[n_added])
            survivor_weight += weights[n_added]
            n_added += 1
        while entry[removal_order[n_removed]] >= time[i]:
            row = removal_order[n_removed]
            _update_tree(tree, risk_ranks[row], -weights[row])
            survivor_weight -= weights[row]
            n_removed += 1
        comparable += weights[i] * survivor_weight
        # Averaging two prefix sums gives a pair with tied risks half of its weight.
        for node in (risk_ranks[i] - 1, risk_ranks[i]):
            while node:
                concordant += weights[i] * tree[node] / 2
                node -= node & -node
    return concordant, comparable
