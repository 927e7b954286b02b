"""Run every benchmark, or the named ones: python -m benchmarks [name ...]."""

import sys
import warnings
from importlib import import_module

MODULE_NAMES = [
    *("mean", "scale_models", "losses", "solvers", "features", "interfaces", "many_series"),
    *(
        "nested",
        "accuracy",
        "seasons",
        "spectrum",
        "volatility",
        "changes",
        "coefficients",
        "scorecard",
    ),
]

# The tables report the error of cvxpy's solution in the column "max difference".
warnings.filterwarnings("ignore", "Solution may be inaccurate")
for module_name in sys.argv[1:] or MODULE_NAMES:
    import_module(f"benchmarks.{module_name}").main()
