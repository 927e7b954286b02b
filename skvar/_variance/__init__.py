"""The trend filter for the log variance of a series."""

from .estimator import TrendFilterLogVariance

__all__ = ["TrendFilterLogVariance"]
