"""The text and the coefficient tables that the filters and the analyzer report."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from .arrays import Array

LINE_WIDTH = 100


class SummaryText(str):
    """A string whose ``repr`` is its content, so that a REPL displays it without ``print``."""

    def __repr__(self) -> str:
        return str(self)


def wrap_paragraph(text: str, indent: int = 2) -> str:
    """Wrap `text` at `LINE_WIDTH`, with a hanging `indent`."""
    return textwrap.fill(
        text,
        LINE_WIDTH,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def build_wald_table(
    coef: Array, standard_errors: Array, df: Array | float, level: float, names: Any
) -> pd.DataFrame:
    """Tabulate Wald tests and confidence intervals from Student's t with the given `df`."""
    with np.errstate(divide="ignore", invalid="ignore"):  # A perfect fit has se = 0.
        statistic = coef / standard_errors
    half_widths = stdtrit(df, (1 + level) / 2) * standard_errors
    columns = {
        "coef": coef,
        "se": standard_errors,
        "statistic": statistic,
        "p_value": 2 * stdtr(df, -np.abs(statistic)),
        "lower": coef - half_widths,
        "upper": coef + half_widths,
    }
    return pd.DataFrame(columns, names)
