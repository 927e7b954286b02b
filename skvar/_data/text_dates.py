"""Parsing of text dates. The first entry gives candidate formats, each tried on the column."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd

from .row_labels import YEAR_RANGE

# Formats that are not strptime patterns. pandas defines the first two.
ISO_FORMAT = "ISO8601"
MIXED_FORMAT = "mixed"
QUARTER_FORMAT = "quarters"
WEEK_FORMAT = "weeks"
RANGE_FORMAT = "ranges"

QUARTER_PATTERN = re.compile(r"(?i)(\d{4})\W?Q(\d)|Q(\d)\W?(\d{4})|\dQ\d{4}")
WEEK_PATTERN = re.compile(r"(?i)\d{4}\W?W\d\d?")
RANGE_PATTERN = re.compile(r"\d{4}-\d\d(-\d\d)?/\d{4}-\d\d(-\d\d)?")
"""The string representation of a weekly pandas Period."""

UNSUPPORTED_PERIOD_PATTERN = re.compile(r"(?i)\d+\W?[A-LN-Z]{1,2}\W?\d+|[A-LN-Z]{1,2}\d+\W\d+")
"""2019M01 is a month, but any other letter, as in 2019H1 or 2019-S2, denotes another period."""

UNMARKED_QUARTER_PATTERN = re.compile(r"\d{4}\W[1-4]|[1-4]\W\d{4}")
"""A quarter or half-year in the notation of econometric software, such as 2019:1."""

MONTH_NAME_AND_YEAR_PATTERN = re.compile(r"(?=.*[A-Za-z]{3}).*\d{4}.*")
TIME_OF_DAY_PATTERN = re.compile(
    r"(?i)\d?\d(:\d\d|(?=\s?[AP]M))(:\d\d)?(\.\d+)?(\s?[AP]M)?(\s?)(Z|[+-][\d:]+)?$"
)
NAMED_UTC_OFFSET_PATTERN = re.compile(
    r"(?i)(?P<time>\d:\d\d(?:\.\d+)?|\d\s?[AP]M)\s*(?:GMT|UTC?|Z(?=\s*[+−-]))\b"
    r"(?:\s*(?P<sign>[+−-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?!\d))?"
)
"""A time of day followed by "GMT", "UTC+2", "GMT-0530" or similar."""

POSIX_ZONE_PATTERN = re.compile(
    r"(?:\d:\d\d|\d\s?[AaPp][Mm])[\d:.\s]*(?![AP]M)[A-Z]{1,5}\s*[+-]\d|(?:GMT|UTC|Z)\s*[+-]\d"
)
"""Any other zone name with an offset, such as "CET+1", whose sign depends on the convention."""

RELATIVE_DATES = ("now", "today")
"""pandas parses these as the current time, whatever the format."""

FIELD_PATTERN = re.compile(r"(\d+|[A-Za-z]{3,})")
FIELD_ORDERS = {2: ("my", "ym"), 3: ("dmy", "mdy", "ymd"), 4: ("wdmy", "wmdy")}
"""The possible orders of weekday, day, month and year, by the number of fields."""

TWO_DIGIT_YEAR_RANGE = range(1969, 2041)
"""pandas parses the years 41 to 68 as 2041 to 2068, whereas most data mean 1941 to 1968."""


def find_date_formats(entry: str) -> list[str]:
    """Return every format that parses `entry` as a date."""
    entry = entry.strip()
    for pattern, date_format in (
        (QUARTER_PATTERN, QUARTER_FORMAT),
        (WEEK_PATTERN, WEEK_FORMAT),
        (RANGE_PATTERN, RANGE_FORMAT),
    ):
        if pattern.fullmatch(entry):
            return [date_format]
    if len(entry) == 4 and entry.isdecimal():
        return [ISO_FORMAT] if int(entry) in YEAR_RANGE else []
    text = pd.Index([entry], dtype=object)
    if entry[:4].isdigit() and not _parse_with_format(text, ISO_FORMAT).hasnans:
        return [ISO_FORMAT]
    if UNSUPPORTED_PERIOD_PATTERN.fullmatch(entry):
        return []
    candidates = *_generate_formats(_normalize_utc_offset(entry)), MIXED_FORMAT
    return [
        candidate for candidate in candidates if not _parse_with_format(text, candidate).hasnans
    ]


def parse_text_dates(
    text: pd.Index, name: str, fitted_format: str | None = None
) -> tuple[pd.Index, str]:
    """Parse stripped text as dates, and return them with the format that parses every entry.

    `fitted_format` resolves any ambiguity, provided that it parses every entry.
    """
    first_entry = text.dropna()[0]
    formats = find_date_formats(first_entry)
    dates_by_format: dict[str, pd.Index] = {}
    failed_rows = [text.notna().argmax()]
    for candidate in sorted(formats, key=lambda candidate: candidate != fitted_format):
        if candidate == MIXED_FORMAT and dates_by_format:  # It is slow, and can only agree.
            break
        dates = _parse_with_format(text, candidate)
        if dates.hasnans:
            failed_rows.extend(np.flatnonzero(dates.isna() & text.notna())[:1])
        if dates.isna().sum() == text.isna().sum():
            dates_by_format[candidate] = dates
            if candidate == fitted_format:
                break
    if not dates_by_format:
        row = max(failed_rows)
        expected = f" in the format of {first_entry!r}" if formats else ""
        raise ValueError(
            f"{name} contains text that is not a date{expected}: {text[row]!r}, at position "
            f"{row}. Correct or drop such rows, convert the column with pandas.to_datetime, or "
            "select another column with time_column."
        )
    date_format = _select_format(dates_by_format, text, name)
    dates = dates_by_format[date_format]
    if "%y" in date_format and dates.max().year not in TWO_DIGIT_YEAR_RANGE:
        raise ValueError(
            f"{name} contains dates such as {text[dates.argmax()]!r}, whose century is "
            "ambiguous. Write the years with four digits."
        )
    if date_format != fitted_format and UNMARKED_QUARTER_PATTERN.fullmatch(first_entry):
        _check_no_unmarked_quarters(text.dropna(), dates.dropna(), name)
    return dates, date_format


def _generate_formats(entry: str) -> Iterator[str]:
    """Yield the strptime patterns that match the fields and separators of `entry`."""
    time_match = TIME_OF_DAY_PATTERN.search(entry)
    date_text = entry[: time_match.start()] if time_match else entry
    time_format = _build_time_format(time_match) if time_match else ""
    tokens = FIELD_PATTERN.split(date_text.replace("%", "%%"))
    fields = tokens[1::2]
    for order in FIELD_ORDERS.get(len(fields), ()):
        for directives in product(*map(_get_directives, fields, order, strict=True)):
            # "10-19" is not October 2019, and a two-digit year never precedes a month name.
            if directives != ("%m", "%y") and (
                directives[0] != "%y" or directives[1:] == ("%m", "%d")
            ):
                tokens[1::2] = directives
                yield "".join(tokens) + time_format


def _get_directives(field: str, role: str) -> tuple[str, ...]:
    """Return the strptime directives that can parse `field` as a weekday, day, month or year."""
    if field.isalpha():
        return {"m": ("%b", "%B"), "w": ("%a", "%A")}.get(role, ())
    if role == "y":
        return {2: ("%y",), 4: ("%Y",)}.get(len(field), ())
    return (f"%{role}",) if role != "w" and len(field) <= 2 else ()


def _build_time_format(time_match: re.Match[str]) -> str:
    minutes, seconds, fraction, meridiem, separator, utc_offset = time_match.groups("")
    return (
        ("%I" if meridiem else "%H")
        + (minutes and ":%M")
        + (seconds and ":%S")
        + (fraction and ".%f")
        + (meridiem and meridiem[:-2] + "%p")
        + (utc_offset and separator + "%z")
    )


def _normalize_utc_offset(entry: str) -> str:
    """Rewrite "10:00 GMT+2" as "10:00 +02:00", and "10:00 GMT" as "10:00 +00:00".

    dateutil follows the POSIX convention, in which GMT+2 is two hours behind UTC. JavaScript,
    spreadsheets and people mean two hours ahead.
    """

    def format_offset(match: re.Match[str]) -> str:
        sign = "+" if match["sign"] in {"+", None} else "-"
        return f"{match['time']} {sign}{int(match['hours'] or 0):02}:{match['minutes'] or '00'}"

    return NAMED_UTC_OFFSET_PATTERN.sub(format_offset, entry)


def _prepare_mixed_entry(entry: str) -> str:
    """Return `entry` in a form that dateutil parses unambiguously, or else an empty string."""
    entry = _normalize_utc_offset(entry)
    has_month_name = MONTH_NAME_AND_YEAR_PATTERN.fullmatch(entry)
    return entry if has_month_name and not POSIX_ZONE_PATTERN.search(entry) else ""


def _normalize_quarter(match: re.Match[str]) -> str:
    return f"{match[1] or match[4]}Q{match[2] or match[3]}" if match.lastindex else match[0]


def _parse_with_format(text: pd.Index, date_format: str) -> pd.Index:
    """Parse `text`, with NaT for each entry that does not match `date_format`."""
    if date_format == QUARTER_FORMAT:
        text = text.str.replace(QUARTER_PATTERN, _normalize_quarter, regex=True)
        return pd.PeriodIndex(text.where(text.str.fullmatch(r"\d{4}Q[1-4]|[1-4]Q\d{4}")), freq="Q")
    if date_format == RANGE_FORMAT:
        return _parse_with_format(text.str.split("/").str[0], ISO_FORMAT)
    if date_format == WEEK_FORMAT:
        text = text.where(text.str.fullmatch(WEEK_PATTERN.pattern))
        return _parse_with_format(text.str.replace(r"\D+", "-", regex=True) + "-1", "%G-%V-%u")
    if date_format == ISO_FORMAT and getattr(text.dtype, "storage", None) == "pyarrow":
        with suppress(ValueError):  # Arrow is ten times as fast, but parses only the common forms.
            return text.astype("timestamp[us][pyarrow]").astype("M8[us]")
    if date_format == MIXED_FORMAT:
        text = text.map(_prepare_mixed_entry, na_action="ignore")
    elif NAMED_UTC_OFFSET_PATTERN.search(next(iter(text.dropna()[:1]), "")):
        text = text.map(_normalize_utc_offset, na_action="ignore")
    text = text.where(~text.isin(RELATIVE_DATES))
    # UTC offsets change with daylight saving time, so aware dates are converted to UTC.
    is_aware = pd.to_datetime(text.dropna()[:1], format=date_format, errors="coerce").tz is not None
    return pd.to_datetime(text, format=date_format, errors="coerce", utc=is_aware)


def _check_no_unmarked_quarters(text: pd.Index, dates: pd.Index, name: str) -> None:
    """Raise ValueError if entries such as 2019:1 were parsed as months but may be quarters."""
    all_match = text.str.fullmatch(UNMARKED_QUARTER_PATTERN.pattern).all()
    if all_match and dates.year.nunique() > 1 and dates.month.nunique() > 1:
        raise ValueError(
            f"{name} contains ambiguous dates: in {text[0]!r} and all other entries, the field "
            "next to the year is at most 4, so it may be a quarter or a month. Write a quarter "
            "as 2019Q1, and a month as 2019-01."
        )


def _select_format(dates_by_format: dict[str, pd.Index], text: pd.Index, name: str) -> str:
    """Return the first plausible format, and raise ValueError if another gives different dates."""
    if len(dates_by_format) > 1 and any(key.startswith("%y") for key in dates_by_format):
        # Nearly every date like 20/11/23 is also valid year-first, but then the series is sparse.
        densities = {key: _compute_density(dates) for key, dates in dates_by_format.items()}
        densest = max(densities, key=densities.__getitem__)
        dates_by_format = {
            key: dates
            for key, dates in dates_by_format.items()
            if key.startswith("%y") == densest.startswith("%y")
            or 2 * densities[key] > densities[densest]
        }
    (date_format, dates), *alternatives = dates_by_format.items()
    for other_format, other_dates in alternatives:
        if (rows := np.flatnonzero((dates != other_dates) & dates.notna())).size:
            entry = text[rows[0]]
            has_zone_name = NAMED_UTC_OFFSET_PATTERN.search(entry)
            verb = "Write the offsets as +HH:MM and convert" if has_zone_name else "Convert"
            raise ValueError(
                f"{name} contains ambiguous dates: {entry!r} could be {dates[rows[0]]:%d %B %Y} "
                f"or {other_dates[rows[0]]:%d %B %Y}. {verb} them with "
                f"pandas.to_datetime(dates, format={date_format!r}), or format={other_format!r}."
            )
    return date_format


def _compute_density(dates: pd.Index) -> float:
    """Return the fraction of a regular grid, at the minimum spacing, that the dates occupy."""
    gaps = np.diff(dates.dropna().normalize().unique().sort_values().astype(np.int64))
    return float(gaps.min() / gaps.mean()) if gaps.size else 1.0
