"""A fitted spectrum: the penalized Whittle fit, its power correction and its spectral lines."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from .._base.engine import fit_panel
from .._base.parameters import TuningOptions
from .._base.result import FilterResult
from .._data.observations import Observations
from .._losses.exponential import compute_clipped_exp
from .._solvers.prediction import interpolate_trend
from .._solvers.problem import Model
from .._utils.arrays import Array, Segments
from .criterion import compute_saturated_losses, make_whittle_criterion
from .ordinates import Ordinates
from .power import match_total_power
from .search import can_bin_ordinates, fit_binned_ordinates

MIN_LOG_POWER = -700
"""The exponential of this value and its reciprocal are both finite, normal floats."""


class LineSeparation(NamedTuple):
    """The terms that convert the penalized fit into the spectrum.

    Each field has shape (n_series, n_frequencies).
    """

    is_line_center: Array
    weights: Array
    """The weights of the ordinates in the fit, which exceed 1 on broad peaks."""
    background: Array
    """The θ of the spectrum without its lines."""
    log_corrections: Array
    """The θ of the background minus the θ of the penalized fit."""
    line_powers: Array
    """The power of the lines in excess of the background, in the panel's units."""


@dataclass(frozen=True)
class SpectrumFit:
    """The fitted spectra, evaluated as θ = log √S with one row per series.

    A method's `times` are frequencies in steps. None stands for the frequencies of the input rows.
    """

    ordinates: Ordinates
    penalized_fit: FilterResult
    separation: LineSeparation | None

    def evaluate_background(self, times: Array | None = None) -> Array:
        """Return θ of the spectrum without its lines."""
        if self.separation is None:
            return self.penalized_fit.evaluate_trend(times)
        if times is None and self.ordinates.data.cell_indices is None:
            return self.separation.background
        corrections = self._interpolate_rows(times, self.separation.log_corrections)
        return self.penalized_fit.evaluate_trend(times) + corrections

    def evaluate_spectrum(self, times: Array | None = None) -> Array:
        """Return θ of the spectrum including its lines."""
        background = self.evaluate_background(times)
        if self.separation is None or not self.separation.is_line_center.any():
            return background
        ratios = self._compute_line_ratios(times, background)
        return background + np.log1p(ratios, out=ratios, where=ratios > 0) / 2

    def compute_band(self, times: Array, level: float) -> tuple[Array, Array]:
        """Return the lower and upper limits of a pointwise confidence band for θ."""
        dispersion, posteriors = self.ordinates.dispersion, self.penalized_fit.posteriors
        variances = np.array([posterior.compute_variances(times) for posterior in posteriors])
        variances *= dispersion.long_run_variance[:, None]
        if self.separation is not None:
            # The weight on a broad peak reduces the smoothing but adds no information.
            variances *= self._interpolate_rows(times, self.separation.weights)
            # The ordinate of a sinusoid in noise has the variance 2·line·noise + noise².
            line_ratios = self._compute_line_ratios(times, self.evaluate_background(times))
            noise_fractions = 1 / (1 + line_ratios)
            relative_variances = (line_ratios > 0) * noise_fractions * (2 - noise_fractions)
            variances += relative_variances / (4 * dispersion.shape[:, None])
        theta = self.evaluate_spectrum(times)
        half_widths = ndtri((1 + level) / 2) * np.sqrt(variances)
        return theta - half_widths, theta + half_widths

    def _compute_line_ratios(self, times: Array | None, background: Array) -> Array:
        """Return the ratio of line power to background power, given the background's θ.

        The line power is interpolated linearly between ordinates, which preserves its integral.
        """
        assert self.separation is not None
        levels = self.ordinates.data.levels
        line_powers = self._interpolate_rows(times, self.separation.line_powers)
        ratios, cells = np.zeros(line_powers.shape), np.flatnonzero(line_powers > 0)
        log_powers = 2 * (background.flat[cells] - levels[cells // background.shape[1]])
        ratios.flat[cells] = line_powers.flat[cells] * np.exp(
            -np.maximum(log_powers, MIN_LOG_POWER)
        )
        return ratios

    def _interpolate_rows(self, times: Array | None, rows: Array) -> Array:
        """Interpolate `rows` linearly from the distinct frequencies to `times`."""
        data = self.ordinates.data
        if times is None and data.cell_indices is None:
            return rows
        times = data.row_times if times is None else times
        return np.array([np.interp(times, self.ordinates.times, row) for row in rows])


def fit_spectra(
    ordinates: Ordinates, model: Model, tuning: TuningOptions, separate_lines: bool
) -> SpectrumFit:
    """Fit the spectrum of each series by penalized Whittle likelihood.

    With `separate_lines`, the lines are excluded from the fit, broad peaks are upweighted and the
    total power is corrected. Otherwise the result is the minimizer of the objective.
    """
    if not separate_lines:
        return SpectrumFit(ordinates, _fit_whittle(ordinates, ordinates.data, model, tuning), None)

    lines, powers = ordinates.detect_lines(), ordinates.powers
    is_background = ~lines.is_in_line
    data, weights = ordinates.select_background(lines, model.penalty)
    fit = _fit_whittle(ordinates, data, model, tuning, is_background)

    log_powers = 2 * _evaluate_across_lines(fit, ordinates.times, is_background)
    # Under a line with wide leakage the fit is extrapolated and could grow without bound.
    max_log_powers = log_powers.max(1, where=is_background, initial=MIN_LOG_POWER, keepdims=True)
    clipped = np.clip(log_powers, MIN_LOG_POWER, max_log_powers)
    background = compute_clipped_exp(clipped)
    factors = match_total_power(background, is_background, np.vecdot(powers, is_background))
    log_corrections = (np.log(factors) + (clipped - log_powers)) / 2

    residuals = (powers - background * factors) * lines.is_in_line
    # Where a line's ordinates fall below the background, the deficit is subtracted from the
    # lines, up to half of their power.
    line_powers = np.maximum(residuals, 0)
    net_fractions = residuals.sum(axis=1) / (line_powers.sum(axis=1) + 1e-300)
    line_powers *= np.maximum(net_fractions, 0.5)[:, None]
    line_powers[:, -1] += ordinates.nyquist_power
    lines.is_center[:, -1] |= ordinates.nyquist_power > 0
    theta = log_powers / 2 + log_corrections + data.levels[:, None]
    separation = LineSeparation(lines.is_center, weights, theta, log_corrections, line_powers)
    return SpectrumFit(ordinates, fit, separation)


def _evaluate_across_lines(fit: FilterResult, times: Array, is_background: Array) -> Array:
    """Return the standardized θ at `times`, which is interpolated outside `is_background`."""
    panel, solution, theta = fit.data.panel, fit.solution, np.empty(is_background.shape)
    rows, columns = np.divmod(np.flatnonzero(~is_background), times.size)
    queries = Segments.from_sizes(np.bincount(rows, minlength=len(panel)))
    theta[is_background] = solution.levels
    theta[rows, columns] = interpolate_trend(
        fit.model, panel.grid, panel.grid_series, solution.states, times[columns], queries
    )
    return theta


def _fit_whittle(
    ordinates: Ordinates,
    data: Observations,
    model: Model,
    tuning: TuningOptions,
    mask: Array | None = None,
) -> FilterResult:
    """Fit `data`, which holds the ordinates selected by `mask`, or all of them if it is None."""
    if not tuning.is_model_based:
        return fit_panel(data, model, tuning)
    values = ordinates.values.reshape(-1) if mask is None else ordinates.values[mask]
    panel, dispersions = data.panel, ordinates.dispersion.long_run_variance
    if tuning.lams is None and can_bin_ordinates(panel):
        fit = fit_binned_ordinates(model, panel, values, dispersions, tuning)
        return FilterResult(model, data, *fit)
    saturated_losses = compute_saturated_losses(values)
    criterion = make_whittle_criterion(model, panel, values, dispersions, saturated_losses)
    return fit_panel(data, model, tuning, criterion)
