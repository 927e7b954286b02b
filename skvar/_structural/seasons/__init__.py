"""Seasonal patterns: harmonics with slowly changing amplitudes, shrunk by empirical Bayes."""

from .one_sided import evaluate_one_sided_patterns
from .pattern import Pattern, fit_patterns

__all__ = ["Pattern", "evaluate_one_sided_patterns", "fit_patterns"]
