"""Configuration of the tests and doctests.

The environment variables must be set before SciPy and Matplotlib are imported.
"""

import os

from hypothesis import settings

os.environ["SCIPY_ARRAY_API"] = "1"  # scikit-learn skips check_array_api_input without it
os.environ["MPLBACKEND"] = "Agg"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")
