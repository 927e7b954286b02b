"""The trend filter for the log spectrum of a series."""

from .estimator import SpectralTrendFilter
from .layout import compute_fourier_frequencies, resolve_fs

__all__ = ["SpectralTrendFilter", "compute_fourier_frequencies", "resolve_fs"]
