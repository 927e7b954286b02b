"""A primal-dual interior-point method for shape constraints, the quantile loss and fallbacks."""
