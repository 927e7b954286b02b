"""The autoregressive (AR) family."""

from .family import ArFamily

FAMILY = ArFamily
