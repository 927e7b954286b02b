"""Formatting of tick labels, axis labels and legend entries."""

from typing import Any

MAX_LABEL_LENGTH = 24
ZERO_WIDTH_SPACE = "\u200b"


def escape_text(value: Any) -> str:
    """Convert `value` to text that matplotlib renders verbatim.

    Otherwise "$" would start mathtext, and a leading "_" would hide a legend entry.
    """
    from matplotlib import rcParams

    text = str(value).replace("$", r"\$") if rcParams["text.parse_math"] else str(value)
    return ZERO_WIDTH_SPACE + text if text.startswith("_") else text


def format_value(value: Any) -> str:
    """Format `value` in at most `MAX_LABEL_LENGTH` characters, a float to 4 significant digits."""
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 1] + "…"


def format_band_label(level: float | None) -> str:
    """Return the legend entry of a band with confidence level `level`."""
    return "Band" if level is None else f"{100 * level:g}% band"
