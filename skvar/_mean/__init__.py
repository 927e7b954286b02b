"""Trend filter for the mean of a series."""

from .estimator import TrendFilterMean

__all__ = ["TrendFilterMean"]
