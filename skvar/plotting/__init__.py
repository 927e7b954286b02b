"""Display classes that follow scikit-learn's visualization API.

They require matplotlib, which is imported on first use.
"""

from ._bias_variance import BiasVarianceDisplay
from ._path import PathDisplay
from ._spectrum import SpectrumDisplay
from ._trend import TrendDisplay

__all__ = ["BiasVarianceDisplay", "PathDisplay", "SpectrumDisplay", "TrendDisplay"]
