"""Solvers for penalized trend estimation. They take arrays and use no scikit-learn or pandas."""
