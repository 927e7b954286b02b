"""The autoregressive moving-average (ARMA) family."""

from .family import ArmaFamily

FAMILY = ArmaFamily
