"""Bias-variance decomposition of any estimator's prediction error, by resampling."""

from .curve import bias_variance_curve

__all__ = ["bias_variance_curve"]
