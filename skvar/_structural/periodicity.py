"""Search for seasonal periods and for sinusoids.

The periodogram of the innovations proposes a cycle, and the exact evidence of a regression on its
harmonics accepts or rejects it. Candidate periods, other periods and sinusoids differ only in their
prior cost.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from .._utils.arrays import Array
from . import priors
from .band_limited import is_explained_by_band
from .harmonics import MAX_HARMONICS, Block, build_drifting_block, list_harmonics
from .kalman import OUTLIER, SHOCK, STEP
from .outliers import MIN_RECURRENCES, has_periodic_effects
from .periodogram import MAX_SPAN_RATIO, RESOLUTION, Periodogram, compute_whittle_gains
from .periods import MAX_STANDALONE_PERIOD, PeriodOptions, is_divisor, round_period
from .sinusoid import fit_sinusoid
from .state_space import Mode

MAX_FREE_PERIODS = 3
"""Most periods, besides the candidates, that one stage of the search adds."""
FINE_PADDING = 16
"""Zero padding of the periodogram from which a fundamental frequency is estimated."""
DECISIVE_GAIN = 30.0
"""A cycle that gains this much deviance is accepted without a search for interventions."""


class Cycle(NamedTuple):
    """A proposed period, in steps, and its fit."""

    period: float
    prior_cost: float
    frequencies: Array
    """Those of the harmonics in `block`."""
    block: Block
    baseline: Mode
    mode: Mode
    """`baseline` with the block."""

    @property
    def cost(self) -> float:
        """Minus twice the log of evidence times prior."""
        return self.mode.cost + self.prior_cost


class PeriodSearch:
    """The tests of cycles in one series, which is observed at these clock `times`.

    `zero_run_lengths` is the number of zeros up to each time, where chance cannot explain them.
    """

    def __init__(self, times: Array, options: PeriodOptions, zero_run_lengths: Array) -> None:
        self.times, self.span = times, float(times[-1] - times[0] + 1)
        self.zero_run_lengths = zero_run_lengths
        self.steps = (times - (times.min() - 0.5)).astype(int)
        self.is_dense = self.span <= MAX_SPAN_RATIO * times.size
        self.is_dated = options.calendar_periods is not None
        self.candidates = options.list_candidates(times)
        self.max_free_period = self.span / (priors.MIN_CYCLE_COUNT - RESOLUTION)
        self.candidate_cost = priors.SEASON_COST + 2 * math.log(max(len(self.candidates), 1))
        self.line_cost = priors.SEASON_COST + 2 * math.log(times.size)
        # Successive stages often examine the same two modes.
        self._get_periodogram = lru_cache(2)(partial(Periodogram.from_mode, self.steps))
        self._get_sinusoid = lru_cache(2)(partial(fit_sinusoid, times))

    def detect_periods(self, initial: Mode) -> list[float]:
        """Return the periods that improve the evidence of `initial`, which has no interventions.

        A free period that may be a calendar effect, or a change in a season, is left to
        `find_period`.
        """
        periods, pending = list[float](), list(self.candidates)
        # A stronger cycle is removed before any candidate is tested, which could pass for it.
        for _ in range(MAX_FREE_PERIODS + len(pending)):
            cycle = None
            if not (self.is_dated and periods):  # Dated candidates are too few to match by chance.
                cycle = self._find_dominant_cycle(initial, periods)
            if cycle is None:
                if not (cycle := self._find_candidate(initial, pending, periods)):
                    break
                periods.append(cycle.period)
                if self.is_dated and not pending:
                    break
            elif cycle.period <= self.max_free_period and not self.is_dated:
                if any(period in self.candidates for period in periods):
                    break
                # A candidate could pass for the higher harmonics that the block lacks.
                periods, pending = [*periods, cycle.period], []
            initial = cycle.mode.absorb_block()
        for period in self.candidates:
            if period not in periods and self._has_periodic_interventions(
                initial.robust, period, periods
            ):
                periods.append(period)
        return periods

    def find_period(self, initial: Mode, best: Mode, periods: list[float]) -> float | None:
        """Return one more period, from two modes of the series less the patterns of `periods`."""
        may_have_absorbed_cycle = sum(best.intervention_counts) >= MIN_RECURRENCES
        for mode in (initial, best) if may_have_absorbed_cycle else (best,):
            cycle = self._fit_fundamental(mode, periods)
            if (
                cycle
                and (
                    cycle.period <= self.max_free_period
                    or self._is_allowed_candidate(cycle.period, periods)
                )
                and (
                    self._has_periodic_interventions(best, cycle.period, periods)
                    or self._verify_cycle(cycle, best)
                )
            ):
                return cycle.period
        return None

    def add_sinusoid(self, best: Mode, periods: list[float]) -> Mode | None:
        """Return `best` with a sinusoid in its trend, if that improves the evidence."""
        if not (line := self._find_line(best, periods)):
            return None
        cycle = self._fit_sinusoid(best, line, periods)
        if periods and cycle.period <= self.max_free_period:
            return None  # It is a remnant of the seasons, which the trend must not follow.
        mode = self._verify_cycle(cycle, best)
        return mode and replace(mode, fixed_cost=mode.fixed_cost + cycle.prior_cost)

    def _find_candidate(
        self, initial: Mode, pending: list[float], periods: list[float]
    ) -> Cycle | None:
        """Remove candidates from `pending` until one improves the evidence, and return it."""
        while pending:
            period = pending.pop(0)
            if any(self._passes_screen(mode, period, periods) for mode in _iterate_modes(initial)):
                cycle = self._fit_period(initial, period, self.candidate_cost, periods)
                if self._verify_cycle(cycle):
                    return cycle
        return None

    def _find_dominant_cycle(self, initial: Mode, periods: list[float]) -> Cycle | None:
        """Return the cycle of the strongest line, if it has more evidence than any candidate."""
        for mode in _iterate_modes(initial):
            if not (line := self._find_line(mode, periods)):
                continue
            frequencies = list_harmonics(tuple(self.candidates), ())[0]
            if self.is_dated and (np.abs(frequencies - line) * self.span <= RESOLUTION).any():
                return None
            screened = [p for p in self.candidates if self._passes_screen(mode, p, periods)]
            if not screened and (self.is_dated or line * self.max_free_period < 1):
                continue
            cycle = self._fit_fundamental(mode, periods)
            if cycle is None or cycle.period in self.candidates:
                return None
            # A wave of a few cycles is trend, so it has no prior cost against a season.
            cost = cycle.cost if cycle.period <= self.max_free_period else cycle.mode.cost
            if any(
                self._fit_period(mode, p, self.candidate_cost, periods).cost < cost
                for p in screened
            ):
                return None
            if self._verify_cycle(cycle) or self._has_periodic_interventions(
                initial.robust, cycle.period, periods
            ):
                return cycle
        return None

    def _is_allowed_candidate(self, period: float, periods: list[float]) -> bool:
        """Without dates, a few cycles of a long candidate are trend unless a season divides it."""
        return period in self.candidates and (
            self.is_dated
            or period <= max(MAX_STANDALONE_PERIOD, self.max_free_period)
            or any(is_divisor(known, period) for known in periods)
        )

    def _is_harmonic(self, frequency: float, periods: list[float]) -> bool:
        """Return whether `frequency` is within the Rayleigh resolution of a known harmonic."""
        return any(
            abs(frequency - max(round(frequency * period), 1) / period) * self.span < 1
            for period in periods
        )

    def _passes_screen(self, mode: Mode, period: float, periods: list[float]) -> bool:
        """Return whether the Whittle likelihood warrants the exact test of a candidate `period`."""
        frequencies = list_harmonics((period,), tuple(periods))[0]
        if not (frequencies.size and self._is_allowed_candidate(period, periods)):
            return False
        if not self.is_dense:
            return True
        gain = compute_whittle_gains(self._get_periodogram(mode).get_ordinates(frequencies)).max()
        return bool(gain > self.candidate_cost + priors.SEASON_COST * (1 if mode.is_long else -1))

    def _find_line(self, mode: Mode, periods: list[float]) -> float | None:
        """Return the frequency of the largest ordinate, if it is new and can pay for the search."""
        if not self.is_dense or mode.is_exact or self.times.size < priors.MIN_SEASON_LENGTH:
            return None
        line, ordinate = self._get_periodogram(mode).find_line()
        # The noise of a short series may have absorbed most of a line. In a long one the ordinate
        # is accurate, and must also pay the Occam factors of amplitude, phase and frequency.
        if 2 * ordinate - 3 * mode.is_long * math.log1p(2 * ordinate) < self.line_cost:
            return None
        return None if self._is_harmonic(line, periods) else line

    def _fit_period(self, mode: Mode, period: float, cost: float, periods: list[float]) -> Cycle:
        frequencies, block = build_drifting_block(self.times, period, periods)
        # After a whole cycle of zeros, the series is inactive and has no season.
        block[0][1:][self.zero_run_lengths[:-1] > period] = 0.0
        return Cycle(period, cost, frequencies, block, mode, mode.add_block(*block))

    def _fit_sinusoid(self, mode: Mode, line: float, periods: list[float]) -> Cycle:
        frequency, error, block, fitted = self._get_sinusoid(mode, line)
        period, cost = self._round_period(frequency, error, periods)
        return Cycle(period, cost, np.array([frequency]), block, mode, fitted)

    def _fit_fundamental(self, mode: Mode, periods: list[float]) -> Cycle | None:
        """Fit the cycle of which the strongest line is a harmonic of unknown order."""
        if not (line := self._find_line(mode, periods)):
            return None
        coarse, min_frequency = self._get_periodogram(mode), 1 / self.max_free_period
        # In a long series, the finer periodogram would cost a quarter of the fit.
        if (
            coarse.select_harmonic_order(line, min_frequency)
            if mode.is_long
            else line > min_frequency
        ):
            fine = Periodogram.from_mode(self.steps, mode, FINE_PADDING)
            if estimate := fine.estimate_fundamental(min_frequency):
                period, cost = self._round_period(*estimate, periods)
                if not self._is_harmonic(1 / period, periods):
                    return self._fit_period(mode, period, cost, periods)
        return self._fit_sinusoid(mode, line, periods)

    def _round_period(
        self, frequency: float, error: float, periods: list[float]
    ) -> tuple[float, float]:
        """Return the simplest period within the `error` of `frequency`, and its prior cost.

        With dates, the first harmonics of a candidate stand for it.
        """
        tolerance = priors.PERIOD_TOLERANCE * error + 1e-12
        period = round_period(frequency, tolerance, periods)
        # A change in a candidate's pattern shifts the line by more than its standard error.
        for candidate in self.candidates[::-1]:
            order = min(max(round(frequency * candidate), 1), MAX_HARMONICS if self.is_dated else 1)
            if abs(order / candidate - frequency) < max(
                tolerance, (order == 1) * RESOLUTION / self.span
            ):
                period = candidate
        # The last term is the Occam factor of a frequency that is known better than to one cycle.
        cost = self.line_cost - 2 * math.log(min(self.span * error + 1e-300, 1))
        if period % 1 == 0:  # A prior that is uniform in frequency gives it a mass of period⁻².
            cost = min(cost, self.candidate_cost + 4 * math.log(period))
        return period, cost

    def _verify_cycle(self, cycle: Cycle, best: Mode | None = None) -> Mode | None:
        """Return a mode with `cycle` if it improves on `best`, the best mode without it.

        By default that is the converged baseline of the cycle.
        """
        trial, reference = cycle.mode, best or cycle.baseline
        if cycle.cost + DECISIVE_GAIN > reference.cost:
            trial, reference = _add_interventions(cycle, best or cycle.baseline.converged)
        gain, coef = reference.cost - trial.cost, trial.regression.coef[-cycle.block[0].shape[1] :]
        is_remnant = coef.dot(coef) / 2 < priors.MIN_LINE_FRACTION * trial.problem.offset_variance
        if gain <= cycle.prior_cost or (is_remnant and cycle.period not in self.candidates):
            return None
        if self.is_dense:
            # The noise model ignores gaps and has no steep edge, so it may not whiten every band.
            ordinates = self._get_periodogram(cycle.baseline).get_ordinates(cycle.frequencies)
            backgrounds = Periodogram.from_mode(self.steps, trial).estimate_background(
                cycle.frequencies
            )
            gain *= ordinates.dot(1 / np.maximum(backgrounds, 1)) / (ordinates.sum() + 1e-300)
        if gain <= cycle.prior_cost or is_explained_by_band(trial, cycle.prior_cost, reference):
            return None
        return trial

    def _has_periodic_interventions(self, mode: Mode, period: float, periods: list[float]) -> bool:
        """Return whether the interventions of `mode` recur at one phase of `period`."""
        if sum(mode.intervention_counts) < MIN_RECURRENCES:
            return False
        effects = mode.compute_sizes()[[OUTLIER, SHOCK, STEP]].sum(axis=0)
        centers, _, heights, _ = mode.pulses.T
        effects[np.rint(centers).astype(int).clip(0, effects.size - 1)] += heights
        return has_periodic_effects(self.times, effects, period, periods)


def _iterate_modes(initial: Mode) -> Iterator[Mode]:
    """Yield `initial`, then the mode with interventions. Either can mask a cycle."""
    yield initial
    if initial.robust is not initial:
        yield initial.robust


def _add_interventions(cycle: Cycle, reference: Mode) -> tuple[Mode, Mode]:
    """Return the best modes with and without `cycle`, given the converged `reference` without."""
    trial, get_cost = cycle.mode, attrgetter("cost")
    if reference is not cycle.baseline:
        trial = min(trial, reference.add_block(*cycle.block).converged, key=get_cost)
    elif trial.cost < reference.cost or any(reference.intervention_counts):
        trial = trial.converged
    # The gain may be due to new interventions, or to refined pulses, and not to the cycle.
    is_edited = trial.intervention_counts != reference.intervention_counts or trial.pulses.size
    if is_edited and trial.cost + cycle.prior_cost < reference.cost:
        reference = min(reference, trial.drop_block(), key=get_cost)
    return trial, reference
