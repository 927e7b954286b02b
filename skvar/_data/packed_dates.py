"""Detection of dates packed into numbers, such as 20240131, 2019.01 or 20101.

These are invalid as numeric times: 20240131 and 20240201 differ by 70. Numbers are classified as
packed dates if all are valid dates in one format, if that is unlikely to be a coincidence, and if
decoding them changes their relative spacing.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array


class DateField(NamedTuple):
    """The width and valid range of one field, and the length of its unit in months or days."""

    n_digits: int
    min_value: int
    max_value: int
    months: int = 0
    days: float = 0.0


DATE_FIELDS = {
    "Y": DateField(4, 1800, 2199, months=12),
    "y": DateField(2, 0, 99, months=12),
    "q": DateField(1, 1, 4, months=3),
    "m": DateField(2, 1, 12, months=1),
    "V": DateField(2, 1, 53, days=7),
    "j": DateField(3, 1, 366, days=1),
    "d": DateField(2, 1, 31, days=1),
    "H": DateField(2, 0, 24, days=1 / 24),
    "M": DateField(2, 0, 59, days=1 / 1440),
    "S": DateField(2, 0, 59, days=1 / 86400),
}
"""The fields, keyed by their strftime directive."""

PACKED_FORMATS = (
    *("ym", "Yq", "Ym", "mY", "YV", "ymd", "Yj"),
    *("Ymd", "dmY", "mdY", "YmdH", "YmdHM", "YmdHMS"),
)
CONVERSION_TEMPLATES = {
    "Yq": "pandas.PeriodIndex.from_fields(year={0} // 10, quarter={0} % 10, freq='Q')",
    "YV": "pandas.to_datetime({0}.astype(str) + '1', format='%G%V%u')",
}
"""The code that the error message suggests where a strptime pattern is not sufficient."""

MAX_COINCIDENCE_PROBABILITY = 1e-5
"""The threshold on the probability that arbitrary numbers are all valid dates."""

MAX_SPACING_RATIO = 2
"""Months differ in length, but gaps are rescaled by more than this ratio only if digits carry."""

SCREENING_SAMPLE_SIZE = 16
"""A sample of this size excludes every format for nearly all numeric times, without a sort."""


def check_no_packed_dates(times: Array, name: str) -> None:
    """Raise ValueError if the finite numbers `times` are packed dates."""
    sample = times[:: times.size // SCREENING_SAMPLE_SIZE + 1]
    if times.size < 4 or sample.min() < 1 or sample.max() > 1e14:
        return
    n_decimals = _count_decimals(sample)
    if n_decimals is None or not _decode_all_formats(_scale_to_integers(sample, n_decimals)):
        return
    distinct = np.unique(times)
    if distinct.size < 4 or (n_decimals := _count_decimals(distinct)) is None:
        return
    codes = _scale_to_integers(distinct, n_decimals)
    if not (days_by_format := _decode_all_formats(codes)):
        return
    date_format = min(days_by_format, key=lambda key: _compute_gap_variation(days_by_format[key]))
    if _is_packed(codes, days_by_format[date_format], date_format):
        raise ValueError(
            f"{name} contains dates encoded as numbers, such as {distinct[0]}. Convert them with "
            f"{_format_conversion(date_format, n_decimals)}. If they are numeric times, subtract "
            "the first from all of them."
        )


def _count_decimals(numbers: Array) -> int | None:
    """Return the number of decimal places, or None if a packed date cannot have that many."""
    if numbers.dtype.kind != "f":
        return 0
    for n_decimals in range(5):
        scaled = numbers.astype(float) * 10**n_decimals
        if np.abs(scaled - np.rint(scaled)).max() <= 2 * np.finfo(numbers.dtype).eps * scaled.max():
            return n_decimals
    return None


def _scale_to_integers(numbers: Array, n_decimals: int) -> Array:
    return np.rint(np.clip(numbers.astype(float), -1, 1e14) * 10**n_decimals).astype(np.int64)


def _decode_all_formats(codes: Array) -> dict[str, Array]:
    """Decode `codes` to days in each valid format, allowing for a dropped leading zero."""
    width = len(str(codes.max()))
    return {
        date_format: days
        for date_format in PACKED_FORMATS
        if _count_digits(date_format) in {width, width + 1}
        and (days := _decode_days(codes, date_format)) is not None
    }


def _count_digits(date_format: str) -> int:
    return sum(DATE_FIELDS[directive].n_digits for directive in date_format)


def _decode_days(codes: Array, date_format: str) -> Array | None:
    """Return days since an arbitrary origin, or None if any field is out of range."""
    months, days = np.zeros(codes.size, int), np.zeros(codes.size)
    for directive in reversed(date_format):
        field = DATE_FIELDS[directive]
        codes, values = np.divmod(codes, 10**field.n_digits)
        if values.min() < field.min_value or values.max() > field.max_value:
            return None
        # As in strptime, two-digit years start at 1969.
        values = (values + 31) % 100 if directive == "y" else values - field.min_value
        months, days = months + field.months * values, days + field.days * values
    return months.astype("M8[M]").astype("M8[D]").astype(float) + days


def _compute_gap_variation(times: Array) -> float:
    """Return the coefficient of variation of the gaps between sorted times."""
    gaps = np.diff(np.sort(times))
    return float(gaps.std() / gaps.mean())


def _is_packed(codes: Array, days: Array, date_format: str) -> bool:
    """Return whether the decoded `days` are more plausible times than the sorted `codes`."""
    fields = [DATE_FIELDS[directive] for directive in date_format if directive != "Y"]
    valid_fraction = prod(
        (field.max_value - field.min_value + 1) / 10**field.n_digits for field in fields
    )
    gap_ratios = np.diff(days) / np.diff(codes)
    variation = _compute_gap_variation(days)
    changes_spacing = gap_ratios.max() > MAX_SPACING_RATIO * gap_ratios.min()
    is_significant = valid_fraction**codes.size < MAX_COINCIDENCE_PROBABILITY or variation < 0.1
    is_regular = variation < MAX_SPACING_RATIO * _compute_gap_variation(codes)
    return bool(changes_spacing and is_significant and is_regular)


def _format_conversion(date_format: str, n_decimals: int) -> str:
    """Return a pandas expression that converts a Series named ``times`` to dates."""
    integers = f"(times * {10**n_decimals}).round()" if n_decimals else "times"
    padding = "" if date_format.startswith("Y") else f".str.zfill({_count_digits(date_format)})"
    pattern = "".join(f"%{directive}" for directive in date_format)
    default = f"pandas.to_datetime({{0}}.astype(str){padding}, format={pattern!r})"
    return CONVERSION_TEMPLATES.get(date_format, default).format(f"{integers}.astype(int)")
