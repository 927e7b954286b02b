"""The text that `summary` returns for a mean or variance filter."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from .._structural.calendar import CalendarEffects
from .._structural.decomposition import Decomposition
from .._structural.kalman import AR1, AR2, WHITE_VARIANCE
from .._utils.arrays import Array
from .._utils.reports import SummaryText, wrap_paragraph
from .result import FilterResult

LABEL_WIDTH = 14
MAX_LAGS, MIN_ROWS_PER_LAG = 10, 5
"""The Ljung–Box test uses this many lags, if the series has this many rows for each."""
INTERVENTION_NAMES = ("additive outlier", "level shift", "slope change", "shock", "pulse")
"""In the order of `Mode.intervention_counts`."""
SUMMARY_PARAMETERS = ("loss", "penalty", "order", "shape")
SCALE_NAMES = {0.0: "log y", 0.5: "√y"}


def get_ar_coef(model: Decomposition) -> Array:
    """Return the autoregressive coefficients of the most probable noise model."""
    return np.trim_zeros(model.modes[0].parameters[[AR1, AR2]], "b")


def compute_ljung_box(errors: Array, lag_count: int, parameter_count: int) -> tuple[float, float]:
    """Return the Ljung–Box statistic and p-value for the residuals of an autoregression."""
    centered, lags = errors - errors.mean(), np.arange(1, lag_count + 1)
    correlations = np.array([centered[lag:] @ centered[:-lag] for lag in lags]) / (
        centered @ centered
    )
    statistic = errors.size * (errors.size + 2) * np.sum(correlations**2 / (errors.size - lags))
    return float(statistic), float(chdtrc(max(lag_count - parameter_count, 1), statistic))


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _describe_calendar(calendar: CalendarEffects | None) -> str:
    if calendar is None:
        return "none"
    return ", ".join(dict.fromkeys(feature.label for feature in calendar.features))


def _describe_noise(model: Decomposition) -> str:
    mode, coef, power = model.modes[0], get_ar_coef(model), model.series.transform.power
    text = "white"
    if coef.size:
        text = f"AR({coef.size}) with coefficient{'s' * (coef.size > 1)} "
        text += " and ".join(f"{value:.2f}" for value in coef)
        text += ", plus white noise" * bool(mode.parameters[WHITE_VARIANCE])
    if power != 1:
        text += f", on the scale of {SCALE_NAMES[power]} (Box–Cox power {power:g})"
    return text + ", with a variance that changes over time" * bool(mode.variance_cost)


def _describe_residuals(model: Decomposition) -> str:
    """Describe the standardized one-step prediction errors, less the two diffuse ones."""
    mode = model.modes[0]
    errors = mode.compute_innovations()[2:][mode.data.is_counted[2:]]
    lag_count = min(MAX_LAGS, errors.size // MIN_ROWS_PER_LAG)
    if not lag_count:
        return "too few for diagnostics"
    if errors.std() < 1e-7:
        return "zero, up to rounding error"
    statistic, p_value = compute_ljung_box(errors, lag_count, get_ar_coef(model).size)
    scores = (errors - errors.mean()) / errors.std()
    return (
        f"Ljung–Box Q({lag_count}) = {statistic:.1f}, p = {p_value:.2g}; skewness "
        f"{np.mean(scores**3):.2f}; excess kurtosis {np.mean(scores**4) - 3:.2f}"
    )


def _describe_model(model: Decomposition | None) -> dict[str, str]:
    if model is None:
        return {"Noise": "not estimated: there are fewer than 3 distinct times"}
    counts = zip(model.modes[0].intervention_counts, INTERVENTION_NAMES, strict=True)
    interventions = ", ".join(_format_count(count, name) for count, name in counts if count)
    return {
        "Noise": _describe_noise(model),
        "Interventions": interventions or "none",
        "Residuals": _describe_residuals(model),
    }


def format_summary(estimator: Any, result: FilterResult, coef_table: pd.DataFrame) -> SummaryText:
    """Return the heading, one labeled paragraph for each part of the model, and `coef_table`."""
    assert result.structure is not None
    parameters = estimator._fit_parameters
    trend = f"{parameters['penalty']} of order {parameters['order']}"
    trend += f", {parameters['shape']}" * bool(parameters["shape"])
    trend += f", λ = {estimator.lam_:.4g} ({'given' if result.scores is None else 'selected'})"
    trend += f", {estimator.edf_:.1f} degrees of freedom"
    if result.model.penalty.has_knots:
        trend += f", {_format_count(len(estimator.knots_), 'knot')}"
    parts = {"Trend": trend, "Periods": "none", "Calendar": "none"}
    for *_, model in result.seasonal_models:
        if periods := model.seasonality.periods:
            parts["Periods"] = ", ".join(f"{period:g}" for period in periods) + " steps"
        parts["Calendar"] = _describe_calendar(model.seasonality.calendar)
    if (means := getattr(estimator, "mean_", None)) is not None:
        low, high = np.nanmin(means), np.nanmax(means)
        parts["Mean"] = f"{low:.4g}" if low == high else f"a trend between {low:.4g} and {high:.4g}"
    if outlier_count := result.structure.outlier_indices.size:
        parts["Outliers"] = f"{outlier_count:,} treated as missing"
    parts |= _describe_model(result.structure.models[0].decomposition)

    heading = (
        f"{type(estimator).__name__} with loss={parameters['loss']!r}: "
        f"{_format_count(result.data.panel.times.size, 'observation')}"
    )
    lines = [
        wrap_paragraph(label.ljust(LABEL_WIDTH) + text, LABEL_WIDTH)
        for label, text in parts.items()
    ]
    if len(coef_table):
        lines += ["", coef_table.to_string(float_format="{:.4g}".format)]
    return SummaryText("\n".join([heading, "", *lines]))
