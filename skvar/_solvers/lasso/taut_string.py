"""First-order lasso: minimize ½Σw(θ − z)² + λΣ|θ_next − θ| by the taut string algorithm.

The cumulative sum of wθ is the taut string in a tube of half-width λ around the cumulative sum of
wz. From the last confirmed jump, the algorithm maintains two hulls: the greatest convex minorant of
the tube's upper boundary and the least concave majorant of its lower boundary. Their slopes are an
increasing and a decreasing isotonic regression, each computed on a stack of blocks by the pool
adjacent violators algorithm (PAVA). When the initial slopes of the hulls cross, the first block of
one hull is confirmed. A monotone θ requires only one stack.

The decreasing regression is stored negated, so that both stacks hold increasing means.
"""

import numpy as np

from ..._utils.arrays import Array, LassoCurve, Workspace
from ..._utils.compilation import EPSILON, compile_inline, compile_subroutine, make_record_dtype

BLOCK_DTYPE = make_record_dtype(
    [("weight", np.float64), ("total", np.float64), ("stop", np.uint64)]
)
"""A block of points with the level `total / weight`. `stop` is the index after its last point."""

MAX_CANCELLATION_RATIO = 64
"""A block's sums are recomputed once this multiple of its weight has been subtracted from it."""


def allocate_blocks(n_points: int) -> Workspace:
    """Allocate the two stacks of blocks."""
    return np.empty(n_points + 1, BLOCK_DTYPE), np.empty(n_points + 1, BLOCK_DTYPE)


@compile_inline
def _push_block(stack: Array, first: int, last: int, weight: float, total: float, stop: int) -> int:
    """Push a block, pool it with adjacent violators, and return its index in `stack`."""
    while last >= first:
        previous = stack[np.uint64(last)]
        if total * previous.weight > previous.total * weight:
            break
        weight, total, last = weight + previous.weight, total + previous.total, last - 1
    block = stack[np.uint64(last + 1)]
    block.weight, block.total, block.stop = weight, total, stop
    return last + 1


@compile_inline
def _write_block(
    stack: Array, j: int, sign: float, start: int, target_scale: float, curve: LassoCurve
) -> int:
    """Write the level of block `j` to `curve` from index `start`, and return its stop index."""
    (levels, jumps), block = curve, stack[np.uint64(j)]
    level = sign * block.total / block.weight
    previous = levels[start - 1] if start else level
    # A jump within rounding error does not count as a change point.
    rounding = 64 * EPSILON * (target_scale + abs(level))
    level = level if abs(level - previous) > rounding else previous
    for i in range(np.uint64(start), block.stop):
        levels[i] = level
    jumps[start] = level - previous
    return int(np.int64(block.stop))


@compile_inline
def _detect_crossing(stack: Array, j: int, opposite: Array, first: int) -> bool:
    """Return whether the slope of `stack[j]` has crossed the slope of `opposite[first]`."""
    block, opposite_block = stack[np.uint64(j)], opposite[np.uint64(first)]
    return block.total * opposite_block.weight + opposite_block.total * block.weight < 0


@compile_inline
def _subtract_block(
    stack: Array,
    j: int,
    opposite: Array,
    first: int,
    last: int,
    tube_width: float,
    removed_weight: float,
) -> float:
    """Subtract the confirmed block `opposite[first]` from the single block `stack[j]`.

    `tube_width` is the distance between the ends of the hulls. Returns the weight subtracted since
    the block's sums were last recomputed.
    """
    block, confirmed = stack[np.uint64(j)], opposite[np.uint64(first)]
    block.weight, block.total = block.weight - confirmed.weight, block.total + confirmed.total
    if removed_weight + confirmed.weight < MAX_CANCELLATION_RATIO * block.weight:
        return removed_weight + confirmed.weight
    block.weight, block.total = 0.0, tube_width
    for k in range(first + 1, last + 1):
        block.weight += opposite[k].weight
        block.total -= opposite[k].total
    return 0.0


@compile_subroutine
def solve_first_order(
    weights: Array,
    target: Array,
    lam: float,
    shape_sign: int,
    target_scale: float,
    stacks: Workspace,
    curve: LassoCurve,
) -> None:
    """Write the optimal θ and jumps to `curve`. A nonzero `shape_sign` is the sign of all jumps."""
    (upper, lower), last, sign = stacks, target.size - 1, float(shape_sign or 1)
    curve[1].fill(0.0)
    first_upper = first_lower = start = 0
    last_upper = last_lower = -1
    removed_weight = 0.0
    for i in range(last + 1):
        weight, total = weights[np.uint64(i)], sign * weights[np.uint64(i)] * target[np.uint64(i)]
        # Both ends of the string are fixed at the center of the tube.
        end_offset = (lam if i == 0 else 0.0) - (lam if i == last else 0.0)
        last_upper = _push_block(upper, first_upper, last_upper, weight, end_offset + total, i + 1)
        if shape_sign:
            continue
        last_lower = _push_block(lower, first_lower, last_lower, weight, end_offset - total, i + 1)
        # At width 0 the hulls share their end point, so they have crossed without a test.
        tube_width = 2 * lam if i < last else 0.0
        while last_upper == first_upper and first_lower < last_lower:
            if tube_width > 0 and not _detect_crossing(upper, last_upper, lower, first_lower):
                break
            start = _write_block(lower, first_lower, -1.0, start, target_scale, curve)
            removed_weight = _subtract_block(
                upper, last_upper, lower, first_lower, last_lower, tube_width, removed_weight
            )
            first_lower += 1
        while last_lower == first_lower and first_upper < last_upper:
            if tube_width > 0 and not _detect_crossing(lower, last_lower, upper, first_upper):
                break
            start = _write_block(upper, first_upper, 1.0, start, target_scale, curve)
            removed_weight = _subtract_block(
                lower, last_lower, upper, first_upper, last_upper, tube_width, removed_weight
            )
            first_upper += 1
    for j in range(first_upper, last_upper + 1):
        start = _write_block(upper, j, sign, start, target_scale, curve)
