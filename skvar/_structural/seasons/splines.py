"""Uniform B-splines, which span the baseline and interpolate between phases."""

from functools import cache
from math import comb, factorial

import numpy as np

from ..._utils.arrays import Array

CHUNK_SIZE = 4096
"""The number of rows evaluated at once, so that their powers stay in the CPU cache."""


def evaluate_bsplines(fractions: Array, order: int) -> Array:
    """Return the nonzero B-splines at `fractions` of a knot interval, shape (n, order).

    SciPy's `BSpline.design_matrix` takes 10 times as long, at both n = 100 and n = 1e5.
    """
    if order == 1:
        return np.ones((fractions.size, 1))
    splines = np.empty((fractions.size, order))
    for start in range(0, fractions.size, CHUNK_SIZE):
        chunk = fractions[start : start + CHUNK_SIZE]
        powers = np.ones((order, chunk.size))
        for exponent in range(1, order):
            np.multiply(powers[exponent - 1], chunk, out=powers[exponent])
        np.dot(powers.T, _build_basis_matrix(order), out=splines[start : start + CHUNK_SIZE])
    return splines


@cache
def _build_basis_matrix(order: int) -> Array:
    """Return the coefficient of each power (rows) in each B-spline (columns) on [0, 1]."""
    degree, matrix = order - 1, np.zeros((order, order))
    for power, spline in np.ndindex(order, order):
        shift = degree - spline
        terms = (
            (-1) ** knot * comb(order, knot) * (shift - knot) ** (degree - power)
            for knot in range(shift + 1)
        )
        matrix[power, spline] = comb(degree, power) * sum(terms) / factorial(degree)
    return matrix
