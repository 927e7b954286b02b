"""The quasi-likelihood of non-negative amounts with many zeros."""

import numpy as np

from .._utils.arrays import Array
from . import priors


def compute_step_deviances(amounts: Array, weights: Array, means: Array, rows: Array) -> Array:
    """Return the scaled deviance that a step at each of `rows` explains between its neighbors.

    Under a Gaussian likelihood, a cluster of events can pass for a step. The dispersion is that of
    `amounts` about the fitted `means`. Steps around every event would leave none, so each test has
    at least the dispersion of its own null hypothesis.
    """
    power, starts = priors.VARIANCE_POWER, np.append(0, rows)
    terms = [weights * amounts, weights, weights * (amounts - means) ** 2, np.ones(amounts.size)]
    segments = np.add.reduceat(terms, starts, axis=1)
    (totals, masses, squares, _), pairs = segments, segments[:, 1:] + segments[:, :-1]
    levels, null_levels = totals / masses + 1e-100, pairs[0] / pairs[1] + 1e-100
    deviances = masses * levels ** (2 - power)
    gains = pairs[1] * null_levels ** (2 - power) - deviances[1:] - deviances[:-1]
    null_squares = pairs[2] + np.diff(levels) ** 2 * masses[1:] * masses[:-1] / pairs[1]
    dispersions = np.maximum(
        np.sum(squares / levels**power, where=totals > 0) / amounts.size,
        null_squares / (null_levels**power * pairs[3]),
    )
    return 2 * gains / ((power - 1) * (2 - power) * dispersions + 1e-100)
