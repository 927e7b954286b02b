"""Select the forecaster of a series by its zeros: none, random ones, or those of closed phases."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from . import priors
from .components import ModelOptions
from .decomposition import Decomposition
from .estimation import estimate_decomposition
from .forecast import TransformedForecaster
from .forecast_base import Forecaster
from .forecast_intermittent import IntermittentForecaster, find_recent_events, pool_amounts
from .forecast_posterior import count_recent_rows
from .kalman import STEP
from .periods import PeriodOptions


class Schedule(NamedTuple):
    """The phases at which a series is always zero, as on the days when a shop is closed."""

    model: Decomposition
    masks: list[Array]
    """For each period, whether each of its phases is closed."""

    def compute_phases(self, times: Array, period: int) -> Array:
        """Return the index of the nearest phase of `period` at each of `times`."""
        clock = self.model.seasonality.convert_to_clock
        return np.round(clock(times) - clock(self.model.times[:1])).astype(int) % period

    def is_closed(self, times: Array) -> Array:
        """Return whether each of `times` is at a closed phase of any period."""
        return np.any([mask[self.compute_phases(times, mask.size)] for mask in self.masks], axis=0)


@dataclass(frozen=True)
class ScheduledForecaster:
    """Forecasts zero at the closed phases, and delegates the others to `open_forecaster`.

    Its model is fitted to the open rows alone. The zeros would pass for exact observations of the
    level, which would then have to explain the noise of the open rows.
    """

    open_forecaster: Forecaster
    schedule: Schedule

    @property
    def model(self) -> Decomposition:
        """The model of all rows."""
        return self.schedule.model

    def _zero_closed_phases(self, times: Array, values: Array) -> Array:
        return np.where(self.schedule.is_closed(times), self.open_forecaster.zero or 0.0, values)

    def compute_means(self, times: Array, covariates: Array) -> Array:
        """See `Forecaster.compute_means`."""
        means = self.open_forecaster.compute_means(times, covariates)
        return self._zero_closed_phases(times, means)

    def compute_quantiles(self, times: Array, covariates: Array, probabilities: Array) -> Array:
        """See `Forecaster.compute_quantiles`."""
        quantiles = self.open_forecaster.compute_quantiles(times, covariates, probabilities)
        return self._zero_closed_phases(times, quantiles)

    def compute_mean_margins(self, times: Array, covariates: Array, critical_value: float) -> Array:
        """See `Forecaster.compute_mean_margins`."""
        margins = self.open_forecaster.compute_mean_margins(times, covariates, critical_value)
        return np.where(self.schedule.is_closed(times), 0.0, margins)

    def simulate_paths(
        self, times: Array, covariates: Array, path_count: int, generator: np.random.Generator
    ) -> Array:
        """See `Forecaster.simulate_paths`."""
        paths = self.open_forecaster.simulate_paths(times, covariates, path_count, generator)
        return self._zero_closed_phases(times, paths)

    def compute_past_forecasts(self, times: Array, covariates: Array, lead: int) -> Array:
        """See `Forecaster.compute_past_forecasts`."""
        forecasts = self.open_forecaster.compute_past_forecasts(times, covariates, lead)
        has_origin = times - lead >= self.model.times[0]
        return np.where(has_origin, self._zero_closed_phases(times, forecasts), np.nan)


type MeanForecaster = Forecaster | ScheduledForecaster


def _find_schedule(model: Decomposition, is_event: Array) -> Schedule | None:
    """Return the phases whose zeros are too many for the frequency of zeros at the other phases."""
    schedule = Schedule(model, [])
    for period in (int(period) for period in model.seasonality.periods if period % 1 == 0):
        phases = schedule.compute_phases(model.times, period)
        counts, events = (np.bincount(phases, weights, period) for weights in (None, is_event))
        probability = 1 - (events.sum() + 1) / (counts[events > 0].sum() + 2)
        cost = model.modes[0].problem.costs[STEP] + 2 * np.log(period)
        if (mask := (events == 0) & (-2 * counts * np.log(probability) > cost)).any():
            schedule.masks.append(mask)
    return schedule if schedule.masks else None


def _is_persistent(values: Array) -> bool:
    """Return whether the previous value predicts each of `values` better than their mean does."""
    return bool(np.square(np.diff(values)).sum() < (values.size - 1) * values.var())


def _has_random_zeros(amounts: Array, step_cost: float) -> bool:
    """Return whether zeros recur independently, up to the present.

    An outage, an earlier level of zero and a persistent series that is censored at zero do not.
    """
    is_event, recent_count = amounts > 0, count_recent_rows(amounts.size)
    if (
        np.count_nonzero(~is_event[-recent_count:]) <= priors.MAX_UNIQUE_EVENTS
        or not is_event.any()
    ):
        return False
    first_event = find_recent_events(amounts)[0]
    # The zeros before a launch or after a discontinuation are a change of level.
    recent = np.trim_zeros(amounts[-max(recent_count, amounts.size - first_event) :])
    if _is_persistent(recent) or _is_persistent(recent > 0):
        return False
    # The final run of events may be too long for the frequency of the earlier ones.
    length = int(is_event[::-1].argmin())
    probability = is_event[: is_event.size - length].mean() ** length
    return bool(probability > np.exp(-step_cost / 2))


def _select_distribution(model: Decomposition, has_slope: bool, zero: float | None) -> Forecaster:
    """Return the forecaster of a series that may have zeros, but no closed phases."""
    # A zero at a low phase of the season may be nearly certain.
    is_high = model.offsets + model.series.covariates @ model.coef >= 0
    amounts = pool_amounts(model, zero or 0.0)[0][is_high]
    if _has_random_zeros(amounts, model.modes[0].problem.costs[STEP]):
        return IntermittentForecaster(model, has_slope, zero)
    return TransformedForecaster(model, has_slope, zero)


def build_forecaster(model: Decomposition, has_slope: bool, zero: float | None) -> MeanForecaster:
    """Return the forecaster that suits the zeros of `model`."""
    panel, loss = model.series.panel, model.series.loss
    is_count = loss.is_count_likelihood and not loss.is_proportion_likelihood
    if not (is_count or (zero is not None and panel.targets.min() <= zero)):
        return TransformedForecaster(model, has_slope, zero)
    if schedule := _find_schedule(model, pool_amounts(model, zero or 0.0)[0] > 0):
        open_panel = panel.take_observations(~schedule.is_closed(panel.times))
        if open_panel.grid.size >= priors.MIN_SEASON_LENGTH:
            seasonality, calendar = model.seasonality, model.seasonality.calendar
            options = ModelOptions(
                # The periods are retested, because the closures may be their only effect.
                PeriodOptions(detect=True, calendar_periods=tuple(seasonality.periods)),
                seasonality.convert_to_clock,
                calendar.options if calendar else None,
            )
            open_model = estimate_decomposition(open_panel, loss, zero, options)
            return ScheduledForecaster(_select_distribution(open_model, has_slope, zero), schedule)
    return _select_distribution(model, has_slope, zero)
