"""The Cox partial likelihood for left-truncated data, computed with a segment tree.

With late entry, rows also leave the risk set in reverse time, and subtracting them from a running
sum would cause catastrophic cancellation. Instead, the event times at which a row is at risk are
decomposed into nodes of a segment tree. A risk set is the sum over the ancestors of its leaf.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...._utils.arrays import Array
from ...regression.basis_matrix import BasisMatrix, DenseBasisMatrix
from .ties import compute_tie_nodes

type SparsityPattern = tuple[Array, Array]
"""The row indices and column indices of the nonzero entries of a summation matrix."""


class RiskSetOperators(NamedTuple):
    """Sparse matrices that sum the risks exp(η), relative to the largest risk at each time."""

    #: The product `ancestors @ intervals` sums over the rows that survive each event time. The
    #: shapes are (n_times, n_tree_nodes) and (n_tree_nodes, n_rows).
    ancestors: sparse.coo_array
    intervals: sparse.coo_array
    #: This sums over the rows that fail at each event time, shape (n_times, n_rows).
    failures: sparse.coo_array
    #: The logarithm of the largest risk at each event time, shape (n_times,).
    log_scales: Array


class LateEntryLikelihood:
    """The negative log partial likelihood of rows at risk on (entry, time].

    It implements `NewtonObjective`.
    """

    def __init__(self, entry: Array, time: Array, event: Array, weights: Array, ties: str) -> None:
        self.weights, self.event_weights = weights, weights * event
        self.n_events = self.curvature_scale = float(self.event_weights.sum())
        event_rows = np.flatnonzero(event)
        times, first_indices, time_indices = np.unique(
            time[event_rows], return_index=True, return_inverse=True
        )
        self.n_times, self.first_event_rows = len(times), event_rows[first_indices]
        self.failure_pattern = time_indices, event_rows
        # At its own event time, a row is counted as a failure and not as a survivor.
        starts = times.searchsorted(entry, "right")
        stops = times.searchsorted(time, "right") - event
        self.interval_pattern = _decompose_intervals(starts, stops, len(times))
        self.ancestor_pattern = _find_ancestors(len(times))
        self.tie_nodes = compute_tie_nodes(np.bincount(time_indices, weights[event_rows]), ties)

    def _build_operators(self, eta: Array) -> RiskSetOperators:
        """Scale each sum by its largest term, so that it cannot underflow for any range of η."""
        node_maxima = _scatter_max(self.interval_pattern, eta, np.full(2 * self.n_times, eta.min()))
        failure_maxima = _scatter_max(self.failure_pattern, eta, eta[self.first_event_rows])
        time_maxima = _scatter_max(self.ancestor_pattern, node_maxima, failure_maxima)
        return RiskSetOperators(
            _build_ratio_matrix(self.ancestor_pattern, node_maxima, time_maxima),
            _build_ratio_matrix(self.interval_pattern, eta, node_maxima),
            _build_ratio_matrix(self.failure_pattern, eta, time_maxima),
            time_maxima,
        )

    def _sum_risk_sets(self, operators: RiskSetOperators, values: Array) -> Array:
        """Sum `values` times the risk over the risk set of each tie node, along the first axis."""
        shape = (self.n_times, *values.shape[1:])  # SciPy drops an axis of length 1.
        survivor_sums = np.reshape(operators.ancestors @ (operators.intervals @ values), shape)
        failure_sums = np.reshape(operators.failures @ values, shape)
        time_indices, fractions, _ = self.tie_nodes
        return survivor_sums[time_indices] + (fractions * failure_sums[time_indices].T).T

    def _sum_by_time(self, node_values: Array) -> Array:
        """Return the weighted sum over the tie nodes of each event time, shape (n_times,)."""
        return np.bincount(self.tie_nodes.time_indices, self.tie_nodes.weights * node_values)

    def compute_value(self, eta: Array) -> float:
        operators, (time_indices, rows) = self._build_operators(eta), self.failure_pattern
        event_term = self.event_weights[rows] @ (eta[rows] - operators.log_scales[time_indices])
        risk_sums = self._sum_risk_sets(operators, self.weights)
        return float(self.tie_nodes.weights @ np.log(risk_sums) - event_term)

    def compute_log_hazards(self, eta: Array) -> tuple[Array, Array]:
        """Return one event row and the log baseline hazard for each distinct event time."""
        operators = self._build_operators(eta)
        hazards = self._sum_by_time(1 / self._sum_risk_sets(operators, self.weights))
        return self.first_event_rows, np.log(hazards) - operators.log_scales

    def _compute_expected_events(self, operators: RiskSetOperators) -> Array:
        """Return the expected number of events of each row, shape (n_rows,)."""
        inverse_sums = 1 / self._sum_risk_sets(operators, self.weights)
        as_survivor = self._sum_by_time(inverse_sums) @ operators.ancestors @ operators.intervals
        as_failure = self._sum_by_time(self.tie_nodes.fractions * inverse_sums) @ operators.failures
        return self.weights * (as_survivor + as_failure)

    def compute_row_curvatures(self, eta: Array) -> Array:
        return self._compute_expected_events(self._build_operators(eta))

    def compute_row_gradients(self, eta: Array) -> Array:
        return self.compute_row_curvatures(eta) - self.event_weights

    def compute_derivatives(self, eta: Array, matrix: BasisMatrix) -> tuple[Array, Array]:
        """Return the gradient, and the Hessian as the sum of E[zzᵀ] − E[z]E[z]ᵀ over risk sets."""
        assert isinstance(matrix, DenseBasisMatrix)
        operators = self._build_operators(eta)
        expected_events = self._compute_expected_events(operators)
        risk_sums = self._sum_risk_sets(operators, self.weights)
        means = self._sum_risk_sets(operators, (self.weights * matrix.vectors).T)
        means *= (np.sqrt(self.tie_nodes.weights) / risk_sums)[:, None]
        gradient = matrix.rmatvec(expected_events - self.event_weights)
        return gradient, matrix.compute_gram(expected_events) - means.T @ means

    def compute_score_residuals(self, eta: Array, covariates: Array) -> Array:
        """Return each row's weighted score residual, shape (n_rows, n_columns).

        This is ∫(z − E[z]) dM, where E[z] is the mean of `covariates` over the risk set and M is
        the row's martingale residual process. The residuals sum to the score.
        """
        operators, nodes = self._build_operators(eta), self.tie_nodes
        risk_sums = self._sum_risk_sets(operators, self.weights)[:, None]
        means = self._sum_risk_sets(operators, self.weights[:, None] * covariates) / risk_sums
        indptr = np.arange(len(nodes.weights) + 1)
        sum_by_time = sparse.csc_array((nodes.weights, nodes.time_indices, indptr))
        increments = means / risk_sums
        survivor_sums = operators.ancestors.T @ (sum_by_time @ increments)
        failure_sums = sum_by_time @ (nodes.fractions[:, None] * increments)
        # SciPy drops an axis of length 1.
        residuals = np.reshape(operators.intervals.T @ survivor_sums, covariates.shape)
        residuals += np.reshape(operators.failures.T @ failure_sums, covariates.shape)
        residuals *= self.weights[:, None]
        martingale_residuals = self.event_weights - self._compute_expected_events(operators)
        residuals += martingale_residuals[:, None] * covariates
        time_indices, rows = self.failure_pattern
        event_means = (sum_by_time @ means) / sum_by_time.sum(axis=1)[:, None]
        residuals[rows] -= self.event_weights[rows, None] * event_means[time_indices]
        return residuals


def _scatter_max(pattern: SparsityPattern, values: Array, out: Array) -> Array:
    """Set out[i] = max(out[i], values[j]) for each (i, j) in `pattern`, and return `out`."""
    rows, columns = pattern
    np.maximum.at(out, rows, values[columns])
    return out


def _build_ratio_matrix(
    pattern: SparsityPattern, log_values: Array, log_scales: Array
) -> sparse.coo_array:
    """Return the matrix with exp(log_values[j] − log_scales[i]) at each (i, j) in `pattern`."""
    rows, columns = pattern
    ratios = np.exp(log_values[columns] - log_scales[rows])
    return sparse.coo_array((ratios, pattern), (len(log_scales), len(log_values)))


def _decompose_intervals(starts: Array, stops: Array, n_leaves: int) -> SparsityPattern:
    """Return the (node, interval) pairs that partition each range [start, stop) of leaves."""
    nodes, intervals = [starts[:0]], [starts[:0]]
    starts, stops = starts + n_leaves, stops + n_leaves
    while (is_nonempty := starts < stops).any():
        odd_starts = np.flatnonzero(is_nonempty & (starts % 2 == 1))
        odd_stops = np.flatnonzero(is_nonempty & (stops % 2 == 1))
        nodes += [starts[odd_starts], stops[odd_stops] - 1]
        intervals += [odd_starts, odd_stops]
        starts, stops = (starts + 1) // 2, stops // 2
    return np.concatenate(nodes), np.concatenate(intervals)


def _find_ancestors(n_leaves: int) -> SparsityPattern:
    """Return the (leaf, node) pairs on the path from each leaf to the root.

    Leaf k is node n_leaves + k. Node 0 is an empty node above the root.
    """
    leaves, depths = np.arange(n_leaves), range((2 * n_leaves).bit_length())
    nodes = [(n_leaves + leaves) >> depth for depth in depths]
    return np.tile(leaves, len(nodes)), np.concatenate(nodes)
