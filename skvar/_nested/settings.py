"""A validated, immutable copy of the analyzer's parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._utils.validation import check_choice, check_number, is_auto

DEFAULT_POWER = 1.5
_VALID_OPTIONS = {
    "ordering": ("given", "forward"),
    "missing": ("raise", "drop"),
    "ties": ("efron", "breslow"),
    "cov_type": ("auto", "nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"),
    "criterion": ("bic", "aic", "cv"),
}


@dataclass(frozen=True)
class AnalyzerSettings:
    """The analyzer's parameters for one fit. Each family validates its specific constraints."""

    family: str
    terms: Any
    keep: Any
    ordering: str
    orders: Any
    offset_column: Any
    link: str | None
    power: float
    dispersion: Any
    ties: str
    fit_intercept: bool
    missing: str
    cov_type: str
    criterion: str
    cv: Any
    n_jobs: int | None

    def __post_init__(self) -> None:
        for name, options in _VALID_OPTIONS.items():
            check_choice(name, getattr(self, name), options)
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise ValueError(f"fit_intercept must be True or False; got {self.fit_intercept!r}.")
        if not is_auto(self.dispersion):
            check_number("dispersion", self.dispersion, 1e-300, 1e300, "'auto' or a number above 0")

    @property
    def forced_term_names(self) -> list[Any]:
        """The ``keep`` parameter as a list; it may be given as None or as a single name."""
        if self.keep is None:
            return []
        return list(self.keep) if is_collection(self.keep) else [self.keep]


def is_collection(value: Any) -> bool:
    """Return whether ``value`` is an iterable of names or indices rather than a single one."""
    return np.iterable(value) and not isinstance(value, str)
