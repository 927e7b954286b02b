"""Extraction of the components that `TrendDisplay` draws, through a filter's public interface."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from .._mean import TrendFilterMean
from .._utils.arrays import Array
from ._time_axis import sample_gap_times, to_time_index


class DisplayLink(NamedTuple):
    """The link from plotted values to the scale on which the components are additive."""

    forward: Callable[[Any], Array]
    inverse: Callable[[Any], Array]
    label_suffix: str


IDENTITY_LINK = DisplayLink(np.asarray, np.asarray, "")
LOG_LINK = DisplayLink(np.log, np.exp, " (log)")
LINK_BY_LOSS = {
    "poisson": LOG_LINK,
    "gamma": LOG_LINK,
    "binomial": DisplayLink(logit, expit, " (log-odds)"),
}


def extract_components(model: Any, level: float | None) -> dict[str, Any]:
    """Return the constructor arguments of `TrendDisplay` for the fitted filter `model`."""
    is_mean, link = isinstance(model, TrendFilterMean), _get_link(model)
    if link is IDENTITY_LINK:
        level = _resolve_band_level(model, level)
    frame = model.to_frame()
    has_time = frame["time"].notna().to_numpy()
    components = {
        name: values[..., has_time] for name, values in _evaluate_rows(model, frame, level).items()
    }
    times = to_time_index(frame["time"])[has_time]
    # Linear interpolation of the band across a gap would understate the uncertainty there.
    gap_times = sample_gap_times(times)
    if len(gap_times) and (gap_components := _evaluate_gaps(model, gap_times, level)):
        missing = np.full(len(gap_times), np.nan)
        for name, values in components.items():
            components[name] = np.hstack([values, gap_components.get(name, missing)])
        times = times.append(gap_times)

    fitted_values = model.trend_ if is_mean else model.log_scale_
    target_name = getattr(fitted_values, "name", None) or "y"
    if not is_mean and model.mean_.any():
        target_name = f"{target_name} − mean"
    terms = {label: components.pop(name) for name, label in _list_seasonal_terms(frame).items()}
    return components | {
        "seasonal_terms": terms or None,
        "times": times,
        "level": level,
        "knots": model.knots_,
        "steps": model.order == 1 and model.penalty == "lasso",
        "name": "Trend" if is_mean else "Standard deviation",
        "xlabel": _get_time_label(model, frame["time"], fitted_values),
        "ylabel": f"{target_name}" if is_mean else f"|{target_name}|",
        "link_name": link.label_suffix,
    }


def _get_link(model: Any) -> DisplayLink:
    if isinstance(model, TrendFilterMean):
        return LINK_BY_LOSS.get(model.loss, IDENTITY_LINK)
    return LOG_LINK


def _has_seasonality(model: Any) -> bool:
    return bool(np.any(getattr(model, "seasonal_", 0.0)))


def _list_seasonal_terms(frame: pd.DataFrame) -> dict[str, str]:
    """Return the panel label of each column of `frame` that is a term of the seasonality."""
    periods = [name for name in frame if name.startswith("seasonal_")]
    labels = {name: f"Period {float(name.removeprefix('seasonal_')):.4g}" for name in periods}
    if len(periods) == 1:
        labels = {periods[0]: "Season"}
    if "calendar" in frame and frame["calendar"].any():
        labels["calendar"] = "Calendar"
    return labels


def _to_plot_scale(model: Any, predictions: Any) -> Array:
    """Convert predicted variances to standard deviations. Predicted means are unchanged."""
    predictions = np.asarray(predictions)
    return predictions if isinstance(model, TrendFilterMean) else np.sqrt(predictions)


def _evaluate_rows(model: Any, frame: pd.DataFrame, level: float | None) -> dict[str, Array]:
    """Return the components at the training rows, each of shape (..., n_samples)."""
    is_mean, y = isinstance(model, TrendFilterMean), frame["y"].to_numpy()
    components = {
        "trend": _to_plot_scale(model, frame["trend"]),
        "values": y if is_mean else abs(y - np.asarray(model.mean_)),
    }
    if level is not None:
        components["band"] = _to_plot_scale(model, model.trend_band(level=level))
    if _has_seasonality(model) or model.coef_.size:
        components["full_fit"] = _to_plot_scale(model, frame["fit"])
    if _has_seasonality(model):
        components["seasonal"] = np.asarray(model.seasonal_)
    components |= {name: frame[name].to_numpy() for name in _list_seasonal_terms(frame)}
    if is_mean and frame["outlier"].any():
        components["outliers"] = frame["outlier"].to_numpy()
    if model.coef_.size:
        # The mean covariate effect is moved into the trend, so that the trend overlays the data.
        link = _get_link(model)
        effects = link.forward(components["full_fit"]) - link.forward(components["trend"])
        effects = effects - components.get("seasonal", 0.0)
        mean_effect = np.mean(effects[np.isfinite(effects)])
        components["covariates"] = effects - mean_effect
        for name in {"trend", "band"} & components.keys():
            components[name] = link.inverse(link.forward(components[name]) + mean_effect)
    return components


def _evaluate_gaps(model: Any, times: pd.Index, level: float | None) -> dict[str, Any]:
    """Return the components at unobserved `times`, or {} if the trend is unavailable there."""
    if model.coef_.size or (level is None and _has_seasonality(model)):
        return {}
    band = None if level is None else _to_plot_scale(model, model.trend_band(times, level))
    if _has_seasonality(model):
        # `predict` includes the seasonal component, so the trend is taken as its band's midpoint.
        link = _get_link(model)
        trend = link.inverse(link.forward(band).mean(axis=0))
    else:
        trend = _to_plot_scale(model, model.predict(times))
    return {"trend": trend, "band": band, "outliers": np.zeros(len(times), bool)}


def _resolve_band_level(model: Any, level: float | None) -> float | None:
    """Return `level`, or warn and return None if the noise variance is undefined."""
    if level is None or not np.isnan(model.noise_variance_):
        return level
    warnings.warn(
        f"No band is drawn for level={level!r}: the fit has no residual degrees of freedom, so "
        "noise_variance_ is NaN. Increase lam, or pass level=None to silence this warning.",
        stacklevel=4,
    )
    return None


def _get_time_label(model: Any, times: Any, fitted_values: Any) -> str:
    """Return the name of the time column or index, or "Time" if it has none."""
    column = model.time_column
    if hasattr(model, "feature_names_in_"):
        return column if isinstance(column, str) else model.feature_names_in_[column]
    if isinstance(fitted_values, pd.Series) and fitted_values.index.equals(pd.Index(times)):
        return fitted_values.index.name or "Time"
    return "Time"
