"""Exact solvers for lasso least squares: a taut string at order 1, an active set at order 2."""
