"""Breslow's and Efron's approximations for tied event times, expressed as quadrature rules.

Let the d tied events at one time have total risk s, and let the survivors have total risk a. That
time contributes Σ weight · log(a + fraction · s) to the objective, summed over its nodes.
Breslow's method has one node, with fraction 1 and weight d. Efron's method has d nodes, with
fractions 1, 1 − 1/d, ..., 1/d and weight 1.
"""

from typing import NamedTuple

import numpy as np

from ...._utils.arrays import Array

# Efron's sum is evaluated exactly for this many nodes, and by Gaussian quadrature beyond them.
_MAX_EXACT_NODES = 64
_N_QUADRATURE_NODES = 9


class TieNodes(NamedTuple):
    """The quadrature nodes of all event times. Each field has shape (n_nodes,)."""

    #: The index into `event_counts` of the time to which each node belongs.
    time_indices: Array
    fractions: Array
    weights: Array


def compute_tie_nodes(event_counts: Array, ties: str) -> TieNodes:
    """Return the nodes of the method `ties`, given the weighted number of events at each time."""
    if ties == "efron":
        return _compute_efron_nodes(event_counts)
    time_indices = np.flatnonzero(event_counts)
    return TieNodes(time_indices, np.ones(len(time_indices)), event_counts[time_indices])


def _compute_efron_nodes(event_counts: Array) -> TieNodes:
    """Return Efron's nodes. For a fractional count, the last event has a weight below 1."""
    n_terms = np.ceil(event_counts).astype(np.int64)
    n_exact = np.minimum(n_terms, _MAX_EXACT_NODES)
    time_indices = np.repeat(np.arange(len(event_counts)), n_exact)
    # Abscissas start from the last event, where the summand changes fastest.
    abscissas = np.arange(len(time_indices)) - np.repeat(np.cumsum(n_exact) - n_exact, n_exact)
    last_weights = event_counts - (n_terms - 1)
    rules = [(time_indices, abscissas, np.where(abscissas == 0, last_weights[time_indices], 1.0))]
    start = _MAX_EXACT_NODES
    while (remaining := np.flatnonzero(n_terms > start)).size:
        abscissas, weights = _compute_gauss_rule(np.minimum(n_terms[remaining] - start, start))
        time_indices = np.repeat(remaining, _N_QUADRATURE_NODES)
        rules.append((time_indices, start + abscissas.ravel(), weights.ravel()))
        start *= 2
    time_indices, abscissas, weights = map(np.concatenate, zip(*rules, strict=True))
    fractions = (last_weights[time_indices] + abscissas) / event_counts[time_indices]
    return TieNodes(time_indices, fractions, weights)


def _compute_gauss_rule(n_terms: Array) -> tuple[Array, Array]:
    """Return Gaussian abscissas and weights for a sum over 0, ..., n − 1, for each n in `n_terms`.

    This is the Golub–Welsch algorithm for the discrete Chebyshev polynomials. The rule is exact
    to rounding error on a range that is no longer than its distance from the summand's pole, so
    the cost is logarithmic in the event count, even for survey weights in the millions.
    """
    k, n = np.arange(1, _N_QUADRATURE_NODES), n_terms[:, None].astype(float)
    jacobi = np.zeros((len(n_terms), _N_QUADRATURE_NODES, _N_QUADRATURE_NODES))
    jacobi[:, k, k - 1] = k / 2 * np.sqrt(np.maximum(n**2 - k**2, 0) / (4 * k**2 - 1))
    eigenvalues, eigenvectors = np.linalg.eigh(jacobi)
    return eigenvalues + (n - 1) / 2, n * eigenvectors[:, 0] ** 2
