"""Detection of interactions and powers: design columns that are products of earlier columns."""

import numpy as np

from ..._utils.arrays import Array
from ..chain import Term
from .design import DesignMatrix

# Candidate products are screened on at most this many rows, and then verified on all rows.
_MAX_SUBSAMPLE_ROWS = 512
# This tolerance accepts products that were computed in single precision.
_PRODUCT_RTOL = 1e-6


def add_marginality_constraints(terms: list[Term], design: DesignMatrix) -> list[Term]:
    """Make each term that contains a product require the terms that contain its two factors."""
    term_by_column: dict[int, int] = {}
    for k, term in enumerate(terms):
        term_by_column = dict.fromkeys(term.columns, k) | term_by_column
    dense_columns = design.dense_columns.tolist()
    indices = [index for index, column in enumerate(dense_columns) if column in term_by_column]
    indices.sort(key=lambda index: term_by_column[dense_columns[index]])
    prerequisites = [set(term.prerequisites) for term in terms]
    for triple in _find_products(design.dense_values, indices):
        *factors, product = (term_by_column[dense_columns[index]] for index in triple)
        prerequisites[product].update(terms[k].name for k in factors if k != product)
    return [
        term._replace(prerequisites=frozenset(names))
        for term, names in zip(terms, prerequisites, strict=True)
    ]


def _find_products(values: Array, indices: list[int]) -> list[tuple[int, int, int]]:
    """Find each triple of columns with a · b = c, where c follows a and b in `indices`.

    Candidates are screened by comparing one random projection of the rows, as in Freivalds'
    algorithm.
    """
    triples = []
    stride = -(-len(values) // _MAX_SUBSAMPLE_ROWS)
    subsample = values[::stride][:, indices].astype(float)
    weights = np.random.default_rng(0).uniform(1, 2, len(subsample))
    with np.errstate(over="ignore", invalid="ignore"):
        projections, magnitudes = weights @ subsample, np.abs(subsample)
        order = np.argsort(projections)
        for b, column in enumerate(subsample.T):
            products = (weights * column) @ subsample[:, : b + 1]
            tolerances = _PRODUCT_RTOL * (np.abs(weights * column) @ magnitudes[:, : b + 1])
            starts, stops = np.searchsorted(
                projections[order], [products - tolerances, products + tolerances]
            )
            for a in np.flatnonzero(stops > starts):
                for c in order[starts[a] : stops[a]]:
                    triple = indices[a], indices[b], indices[c]
                    is_candidate = c > b and _is_product(subsample[:, a], column, subsample[:, c])
                    if is_candidate and _is_product(*(values[:, index] for index in triple)):
                        triples.append(triple)
    return triples


def _is_product(left: Array, right: Array, product: Array) -> bool:
    return bool(np.all(np.abs(left * right - product) <= _PRODUCT_RTOL * np.abs(product)))
