"""Analysis of bias and variance along a chain of nested models."""

from .analyzer import NestedVarianceAnalyzer

__all__ = ["NestedVarianceAnalyzer"]
