"""The training data of an estimator, and the targets against which its predictions are scored."""

import sys
from inspect import signature
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import assert_all_finite, column_or_1d, get_tags

from .._data.columns import read_numbers
from .._data.table import read_weights
from .._nested import NestedVarianceAnalyzer
from .._variance import TrendFilterLogVariance


class PredictionTask(NamedTuple):
    """The validated inputs of `bias_variance_curve`."""

    X: Any
    y: Any
    fit_params: dict[str, Any]
    classes: np.ndarray | None
    """The sorted class labels, or None for a regressor."""
    strata: np.ndarray
    """The class index of each row, shape (n_samples,). It is 0 for a regressor."""
    group_ids: np.ndarray
    """The resampling group of each row, shape (n_samples,). A group is resampled as a whole."""
    targets: np.ndarray
    """The observed outputs or class indicators, shape (n_samples, n_outputs)."""
    truth: np.ndarray
    """The conditional mean of `targets` if it is known, or else `targets`."""
    weights: np.ndarray
    """The sample weights, shape (n_samples,). They are 0 where the target is missing."""
    is_pairwise: bool
    """Whether `X` is a precomputed kernel or distance matrix."""

    def sum_errors(self, squared_errors: np.ndarray, rows: np.ndarray) -> float:
        """Return the weighted sum of `squared_errors`, shape (n_rows, n_outputs), over `rows`.

        Regression outputs are averaged. Classes are summed, as in the Brier score.
        """
        is_regression = self.classes is None
        row_errors = squared_errors.mean(axis=1) if is_regression else squared_errors.sum(axis=1)
        return float(self.weights[rows] @ row_errors)

    def select_features(self, rows: np.ndarray, train_rows: np.ndarray) -> Any:
        """Return `rows` of `X`. A pairwise matrix is also restricted to columns `train_rows`."""
        if self.is_pairwise:
            matrix = self.X if sparse.issparse(self.X) else np.asarray(self.X)
            return matrix[np.ix_(rows, train_rows)]
        return take_rows(self.X, rows)

    def select_fit_params(self, rows: np.ndarray) -> dict[str, Any]:
        """Return `fit_params`, with each sample-aligned value restricted to `rows`."""
        return {
            name: take_rows(value, rows) if _is_sample_aligned(value, len(self.targets)) else value
            for name, value in self.fit_params.items()
        }

    def predict_targets(self, model: Any, X: Any, rows: np.ndarray) -> np.ndarray:
        """Predict `targets[rows]` from their features `X`, shape (n_rows, n_outputs)."""
        # An offset is part of the model, so the predictions would be shifted without it.
        accepted_names = signature(_get_final_estimator(model).predict).parameters
        predict_params = {
            name: take_rows(value, rows)
            for path, value in self.fit_params.items()
            if (name := path.split("__")[-1]) in accepted_names
            and _is_sample_aligned(value, len(self.targets))
        }
        if predict_params:
            model, X = _unwrap_fitted_model(model, X)
        if self.classes is None:
            predictions = np.asarray(model.predict(X, **predict_params), dtype=float)
            predictions = predictions.reshape(len(predictions), -1)
            if predictions.shape[1] != self.targets.shape[1]:
                raise ValueError(
                    f"estimator.predict returned {predictions.shape[1]} value(s) per row, but y "
                    f"has {self.targets.shape[1]}. The squared loss requires an estimator that "
                    "predicts y."
                )
            return predictions
        if hasattr(model, "predict_proba"):
            class_indicators = np.asarray(model.classes_)[:, None] == self.classes
            probabilities = np.asarray(model.predict_proba(X, **predict_params)) @ class_indicators
        else:
            labels = np.asarray(model.predict(X, **predict_params))
            probabilities = (labels[:, None] == self.classes).astype(float)
        return _select_brier_columns(probabilities)


def build_task(
    estimator: Any, X: Any, y: Any, groups: Any, truth: Any, fit_params: dict[str, Any]
) -> PredictionTask:
    """Validate the inputs, and encode `y` and `truth` as arrays of shape (n_samples, n_outputs)."""
    if y is None:
        raise ValueError("bias_variance_curve requires the target y; got y=None.")
    final_estimator = _get_final_estimator(estimator)
    if (
        isinstance(final_estimator, NestedVarianceAnalyzer)
        and not get_tags(final_estimator).estimator_type
    ):
        raise ValueError(
            f"family={final_estimator.family!r} does not predict y, so it has no squared loss. "
            "Fit the analyzer and read the bias and variance from its results_ instead."
        )
    if is_classifier(estimator):
        classes, strata = _encode_labels(y, "y")
        targets = _select_brier_columns(np.eye(len(classes))[strata])
    else:
        classes, targets = None, _to_float_matrix(y, "y", allow_nan=True)
        strata = np.zeros(len(targets), int)
        if isinstance(final_estimator, TrendFilterLogVariance):  # It predicts the mean of y².
            targets = targets**2

    sample_weight = next(
        (value for path, value in fit_params.items() if path.split("__")[-1] == "sample_weight"),
        None,
    )
    weights = read_weights(sample_weight, len(targets)) * ~np.isnan(targets).any(axis=1)
    if not weights.any():
        raise ValueError(
            "y is NaN in every row with a positive weight. At least one such row must be observed."
        )
    targets = np.nan_to_num(targets)

    if truth is None:
        truth = targets
    else:
        truth = _to_float_matrix(truth(X) if callable(truth) else truth, "truth")
        if classes is not None:
            if (np.abs(truth - 0.5) > 0.5 + 1e-6).any():
                raise ValueError(
                    "For a classifier, truth must contain probabilities between 0 and 1; got "
                    f"values from {truth.min():g} to {truth.max():g}."
                )
            truth = _select_brier_columns(truth)
        if truth.shape != targets.shape:
            raise ValueError(
                f"truth must have {targets.shape[1]} value(s) for each of the {len(targets)} rows; "
                f"got shape {truth.shape}."
            )
    group_ids = np.arange(len(targets)) if groups is None else _encode_labels(groups, "groups")[1]
    is_pairwise = get_tags(estimator).input_tags.pairwise
    return PredictionTask(
        X, y, fit_params, classes, strata, group_ids, targets, truth, weights, is_pairwise
    )


def take_rows(data: Any, rows: np.ndarray) -> Any:
    """Index `data` by the row positions `rows`, preserving its container type."""
    if isinstance(data, list | tuple):
        return [data[row] for row in rows]
    if isinstance(data, pd.DataFrame | pd.Series):
        return data.iloc[rows]
    return nw.to_native(
        nw.from_native(data, allow_series=True, pass_through=True)[rows], pass_through=True
    )


def convert_arrow_array(values: Any) -> Any:
    """Convert an Arrow array, which has no shape and no array indexing, to a NumPy array."""
    pyarrow = sys.modules.get("pyarrow")
    is_arrow = pyarrow and isinstance(values, pyarrow.Array | pyarrow.ChunkedArray)
    return np.asarray(values) if is_arrow else values


def _is_search(estimator: Any) -> bool:
    return hasattr(estimator, "estimator") and hasattr(estimator, "refit")


def _get_final_estimator(estimator: Any) -> Any:
    """Return the estimator that makes the predictions inside any pipelines and searches."""
    if isinstance(estimator, Pipeline):
        return _get_final_estimator(estimator[-1])
    if _is_search(estimator):
        return _get_final_estimator(getattr(estimator, "best_estimator_", estimator.estimator))
    return estimator


def _unwrap_fitted_model(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the final estimator and its input. A search's `predict` forwards no parameters."""
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            X = X if step in (None, "passthrough") else step.transform(X)
        return _unwrap_fitted_model(model[-1], X)
    return _unwrap_fitted_model(model.best_estimator_, X) if _is_search(model) else (model, X)


def _select_brier_columns(probabilities: np.ndarray) -> np.ndarray:
    """Keep only the positive class of a binary problem, as `brier_score_loss` does."""
    return probabilities[:, 1:] if probabilities.shape[1] == 2 else probabilities


def _encode_labels(labels: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted unique labels and each row's index into them."""
    labels = column_or_1d(np.asarray(labels))
    if n_missing := pd.isna(labels).sum():
        raise ValueError(f"{name} has {n_missing} missing value(s). Drop or impute these rows.")
    return np.unique(labels, return_inverse=True)


def _to_float_matrix(values: Any, name: str, allow_nan: bool = False) -> np.ndarray:
    """Convert `values` to floats of shape (n_samples, n_outputs), and reject infinities."""
    array = read_numbers(values, name)
    assert_all_finite(array, allow_nan=allow_nan, input_name=name)
    return np.atleast_2d(array.T).T


def _is_sample_aligned(value: Any, n_samples: int) -> bool:
    shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
    return shape[:1] == (n_samples,)
