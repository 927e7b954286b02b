"""Cox proportional hazards regression."""

from .family import CoxFamily

FAMILY = CoxFamily
