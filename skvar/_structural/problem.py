"""What a search for modes holds fixed, and the budgets that bound its cost."""

import math
from typing import NamedTuple

from .._utils.arrays import Array
from .grid import HyperparameterGrid
from .regression import Design

LIKELIHOOD_BUDGET, MIN_SHORTLIST = 20_000, 4
"""Rows times candidates that one grid search filters exactly, and the least candidates."""
SHORTLIST_FACTOR = 320
"""Where the Whittle likelihood is accurate, this many candidates over √n are enough."""
SEARCH_BUDGET, MIN_ITERATIONS, MAX_ITERATIONS = 20_000, 4, 12
"""Rows times passes of one intervention search, and the bounds on its passes."""
LONG_ITERATIONS = 2
"""Passes in a series that is longer than that budget."""


class Problem(NamedTuple):
    """The data and the priors that all modes of one search share."""

    targets: Array
    """The values before the regression effects are subtracted."""
    scales: Array
    """Known relative standard deviation of each row's noise."""
    design: Design
    grid: HyperparameterGrid
    costs: Array
    """Prior cost of each intervention kind."""
    residual_count: float
    is_regular: bool
    """Whether the gaps are all equal, and the scales too."""
    offset_variance: float = 0.0
    """Variance of the seasonal terms that were subtracted from the targets."""
    is_robust: bool = False
    """Whether the loss of the fit ignores extreme values."""
    is_thorough: bool = False
    """Whether a long series gets as many search passes as a short one."""

    @property
    def is_long(self) -> bool:
        """Whether each search is limited to one round, to bound its cost."""
        return self.targets.size > SEARCH_BUDGET and not self.is_thorough

    def count_passes(self) -> int:
        """Return the most passes of one search for interventions."""
        if self.is_thorough:
            return MAX_ITERATIONS
        min_passes = LONG_ITERATIONS if self.is_long else MIN_ITERATIONS
        return min(max(SEARCH_BUDGET // self.targets.size, min_passes), MAX_ITERATIONS)

    def count_candidates(self, has_local_scales: bool) -> int:
        """Return the number of candidates whose exact likelihood a grid search computes."""
        count = LIKELIHOOD_BUDGET // self.targets.size
        if self.is_regular and not (has_local_scales or self.is_thorough):
            # A vector register holds 4 candidates.
            count = min(count, 4 * round(SHORTLIST_FACTOR / 4 / math.sqrt(self.targets.size)))
        return max(count, MIN_SHORTLIST)
