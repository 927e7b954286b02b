"""The KKT residuals of an iterate, computed independently of the Newton system.

An iterate is optimal if its rows are the differences of θ (primal feasibility), the gradients of
the terms sum to zero (stationarity), and each part or its slack is zero (complementarity). The
first two are checked both by differencing, which is sensitive for a rough curve, and by cumulative
summation, which is sensitive for a smooth curve.
"""

import numpy as np

from ..._utils.arrays import Array
from ..differences import compute_difference_bounds, compute_spacings
from .program import BOUND_ROW, ConvexProgram

TERM_SCALE_FRACTION = 1e-5
"""A residual's scale includes this fraction of the terms that it sums, to allow for rounding."""


def compute_difference_violation(program: ConvexProgram, rows: list[Array]) -> float:
    """Return the relative error in θ, `rows[0]`, that would make `rows[1:]` its differences."""
    grid, value_scale, levels = program.panel.grid, program.value_scale, rows[0]
    orders = range(1, min(len(rows), grid.size))
    violation, differences = 0.0, levels
    scales = value_scale + TERM_SCALE_FRACTION * np.abs(levels)
    for order in orders:
        widths = compute_spacings(grid, order - 1) if order > 1 else 1.0
        differences, scales = np.diff(differences / widths), scales / widths
        scales = scales[1:] + scales[:-1]
        violation = max(violation, _compute_max_ratio(differences - rows[order], scales))

    for order in {*orders[-1:], *program.barriers} - {0, BOUND_ROW}:
        integrated = rows[order]
        # The scale is at least the differences of a curve that changes direction at every knot.
        segment_length = grid.size / (1 + np.count_nonzero(integrated))
        scales = (
            np.abs(integrated)
            + value_scale * compute_difference_bounds(grid, order) / segment_length**order
        )
        for lower_order in reversed(range(order)):
            widths = compute_spacings(grid, lower_order) if lower_order else np.ones(grid.size)
            initial = rows[lower_order][0] / widths[0]
            integrated = widths * np.cumsum(np.append(initial, integrated))
            scales = widths * np.cumsum(np.append(abs(initial), scales))
        scales = value_scale + TERM_SCALE_FRACTION * scales
        violation = max(violation, _compute_max_ratio(integrated - levels, scales))
    return violation


def compute_residual_violation(program: ConvexProgram) -> float:
    """Return the relative error with which the pinball loss's parts represent the residuals."""
    if 0 not in program.barriers:
        return 0.0
    fit, targets = program.values[0], program.sign * program.targets
    scales = program.value_scale + np.abs(targets) + np.abs(fit)
    return _compute_max_ratio(fit - targets - program.barriers[0].values, scales)


def compute_bound_violation(program: ConvexProgram) -> float:
    """Return the relative error with which the barrier's positive slacks represent θ − bound."""
    if not program.has_bound:
        return 0.0
    slacks = program.compute_bound_slacks(program.values, program.coef)
    scales = program.value_scale + np.abs(slacks)
    return _compute_max_ratio(slacks - program.barriers[BOUND_ROW].values, scales)


def compute_stationarity_violation(program: ConvexProgram) -> float:
    """Return the Lagrangian's largest gradient in θ and β, relative to the loss's gradient."""
    panel, grid = program.panel, program.panel.grid
    gradients, row_scales = _compute_row_gradients(program)
    violation = _compute_max_ratio(
        gradients[0] @ panel.covariates, row_scales[0] @ np.abs(panel.covariates)
    )
    if panel.has_ties:
        gradients[0] = np.bincount(panel.grid_indices, gradients[0])
        row_scales[0] = np.bincount(panel.grid_indices, row_scales[0])
    if program.has_bound:
        duals = program.barriers[BOUND_ROW].duals
        gradients[0] += program.sign * duals
        row_scales[0] += TERM_SCALE_FRACTION * np.abs(duals)

    total, scales = gradients[-1], row_scales[-1]
    for order in reversed(range(len(gradients) - 1)):
        widths = compute_spacings(grid, order) if order else 1.0
        total = gradients[order] - np.diff(total, prepend=0.0, append=0.0) / widths
        scales = row_scales[order] + (np.append(scales, 0.0) + np.append(0.0, scales)) / widths
    violation = max(violation, _compute_max_ratio(total, scales))

    total, scales = gradients[0], row_scales[0]
    for order in range(1, len(gradients)):
        widths = compute_spacings(grid, order - 1) if order > 1 else 1.0
        total, scales = np.cumsum(total * widths), np.cumsum(scales * widths)
        violation = max(violation, _compute_max_ratio(total[-1:], scales[-1:]))
        total, scales = gradients[order] - total[:-1], row_scales[order] + scales[:-1]
    return max(violation, _compute_max_ratio(total, scales)) if len(gradients) > 1 else violation


def _compute_row_gradients(program: ConvexProgram) -> tuple[list[Array], list[Array]]:
    """Return the objective's gradient with respect to each row, and the scale of its errors."""
    orders = range(min(program.max_order + 1, program.panel.grid.size))
    gradients = [np.zeros(program.get_row(order).size) for order in orders]
    scales = [np.zeros(row.size) for row in gradients]
    scales[0] += program.gradient_scale * program.weights
    for order, barrier in program.barriers.items():
        if order == BOUND_ROW:
            continue
        gradients[order] += barrier.duals
        scales[order] += TERM_SCALE_FRACTION * (barrier.upper + np.abs(barrier.duals))
    for order, term in ((0, program.loss_term), (program.model.order, program.ridge_term)):
        if term is not None:
            gradient = term.compute_gradient(program.get_row(order))
            gradients[order] += gradient
            scales[order] += TERM_SCALE_FRACTION * np.abs(gradient)
    if (ridge_term := program.ridge_term) is not None:
        magnitudes = ridge_term.lumped_hessian * np.abs(program.get_row(ridge_term.order))
        scales[ridge_term.order] += TERM_SCALE_FRACTION * (magnitudes + magnitudes.mean())
    return gradients, scales


def _compute_max_ratio(residuals: Array, scales: Array) -> float:
    """Return the maximum of abs(residuals) / scales, or infinity if any ratio is NaN."""
    ratio = np.max(np.abs(residuals) / (scales + 1e-300), initial=0.0)
    return np.inf if np.isnan(ratio) else float(ratio)
