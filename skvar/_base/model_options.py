"""Validation of the parameters that describe seasons and calendar effects."""

import datetime
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from copy import copy, deepcopy
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import pandas as pd

from .._data.time_axis import TimeAxis
from .._structural.calendar import CalendarOptions
from .._structural.components import ModelOptions
from .._structural.periods import parse_periods
from .._utils.arrays import Array
from .._utils.validation import check_choice, is_auto

SWITCH_VALUES = ("auto", True, False)
DEFAULT_PARAMETERS = SimpleNamespace(seasonal="auto", calendar_effects="auto", holidays=None)
OBSERVED_SUFFIX = re.compile(r" \(observed[^)]*\)")


def resolve_switch(estimator: Any, name: str, is_default_fit: bool) -> bool:
    """Validate a parameter that is "auto", True or False, and return whether it is on."""
    value = getattr(estimator, name)
    check_choice(name, value, SWITCH_VALUES)
    return is_default_fit if is_auto(value) else bool(value)


def has_seasonal_terms(estimator: Any, is_default_fit: bool) -> bool:
    """Return whether the fit includes the model's seasons and calendar effects."""
    if estimator.holidays is not None or resolve_switch(estimator, "calendar_effects", False):
        return True
    seasonal = estimator.seasonal
    return is_default_fit if is_auto(seasonal) else seasonal is not None and seasonal is not False


def parse_model_options(estimator: Any, axis: TimeAxis) -> ModelOptions:
    """Parse `seasonal`, `calendar_effects` and `holidays`, with "auto" as in a default fit."""
    periods = parse_periods(True if is_auto(estimator.seasonal) else estimator.seasonal, axis)
    is_seasonal = estimator.seasonal is not None and estimator.seasonal is not False
    detect = resolve_switch(estimator, "calendar_effects", is_seasonal)
    get_holidays = None if estimator.holidays is None else _parse_holidays(estimator.holidays)
    calendar = None
    if not axis.has_dates:
        if get_holidays or resolve_switch(estimator, "calendar_effects", False):
            name = "holidays" if get_holidays else "calendar_effects"
            raise ValueError(
                f"{name}={getattr(estimator, name)!r} requires dates, but the times are not dates. "
                "Pass a date index or a date column."
            )
    elif detect or get_holidays:
        days_per_step = 1 / (axis.measure_span("day") or 1)
        get_dates = cast(Callable[[Array], Array], axis.convert_to_local_dates)
        calendar = CalendarOptions(get_dates, days_per_step, detect, get_holidays)
    return ModelOptions(periods, axis.convert_to_clock_steps, calendar)


def defer_model_options(estimator: Any, axis: TimeAxis) -> Callable[[], ModelOptions]:
    """Return a getter of the options. The defaults are always valid, so they are parsed on use."""
    if (
        is_auto(estimator.seasonal)
        and is_auto(estimator.calendar_effects)
        and estimator.holidays is None
    ):
        return partial(parse_model_options, DEFAULT_PARAMETERS, axis)
    return partial(copy, parse_model_options(estimator, axis))


def _parse_holidays(holidays: Any) -> Callable[[range], dict[str, Array]]:
    """Return a function from a range of years to the sorted dates of each named holiday."""
    if isinstance(holidays, str):
        list_country_holidays(holidays, range(0))
        return partial(list_country_holidays, holidays)
    if isinstance(holidays, getattr(sys.modules.get("holidays"), "HolidayBase", ())):
        return partial(_expand_calendar, holidays)
    if not isinstance(holidays, Mapping | pd.Series):
        raise ValueError(
            "holidays must be None, a country code such as 'US', or a mapping from dates to "
            f"names; got {holidays!r}."
        )
    try:
        return partial(_get_fixed_holidays, _group_by_name(holidays))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The keys of holidays must be dates, such as '2024-12-25': {error}"
        ) from error


def _get_fixed_holidays(dates: dict[str, Array], years: range) -> dict[str, Array]:
    return dates


def _group_by_name(holidays: Any) -> dict[str, Array]:
    groups = defaultdict(set)
    for date, names in holidays.items():
        if not isinstance(date, str) and np.issubdtype(type(date), np.number):
            raise TypeError(f"got the number {date!r}.")
        for name in str(names).split("; "):
            groups[name].add(pd.Timestamp(date).date())
    return {name: np.array(sorted(dates), "M8[D]") for name, dates in sorted(groups.items())}


@lru_cache(64)
def list_country_holidays(code: str, years: range) -> dict[str, Array]:
    """Return the public holidays of a country, such as "US" or "DE-BY", and Easter Sunday."""
    from holidays import country_holidays  # It is slow to import.

    country, _, subdivision = code.upper().partition("-")
    try:
        calendar = country_holidays(country, subdivision or None, years, language="en_US")
    except NotImplementedError as error:
        raise ValueError(
            f"holidays={code!r} is not a code of the holidays package ({error}). Pass an ISO "
            "3166 code such as 'US' or 'DE-BY', or a mapping from dates to names."
        ) from error
    return _expand_calendar(calendar, years)


def _expand_calendar(calendar: Any, years: range) -> dict[str, Array]:
    """Return the dates of a `holidays.HolidayBase`, which adds a year when it is looked up."""
    calendar = deepcopy(calendar)
    for year in years:
        calendar.get(datetime.date(year, 1, 1))
    easter = {pd.Timestamp(year, 1, 1) + pd.offsets.Easter(): "Easter" for year in years}
    # A substitute day has the effect of its holiday, plus one that all substitute days share.
    names = {
        date: OBSERVED_SUFFIX.sub("; Observed holidays", name) for date, name in calendar.items()
    }
    return _group_by_name(names) | _group_by_name(easter)
