"""Prediction and scoring with the selected regression model."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_consistent_length

from ..._data.table import read_weights
from ..._utils.arrays import Array
from ..chain import ModelEstimate
from ..family import DataArguments, ModelPredictor
from .arguments import filter_rows, find_complete_rows, read_offset, squeeze_frame
from .coding import TermCoding
from .offset import OffsetSource
from .variables import FrameOrArray, check_finite_values, find_incomplete_rows


class SelectedModel(NamedTuple):
    """The selected estimate, with the fitted state that is required to encode new rows."""

    coding: TermCoding
    estimate: ModelEstimate
    #: The mask of the columns of X that `transform` keeps, shape (n_features,).
    support: Array
    offset_source: OffsetSource
    #: If True, an incomplete row is predicted as NaN and not scored. Otherwise it is an error.
    drop_missing: bool
    read_response: Callable[[DataArguments], Array]


class RegressionPredictor(ModelPredictor):
    """The base class of regression predictors. By default, `predict` returns η."""

    def __init__(self, model: SelectedModel) -> None:
        self.model, self.coding, self.estimate = model, model.coding, model.estimate

    def get_fitted_attributes(self) -> dict[str, Any]:
        return {"support_": self.model.support}

    def compute_linear_predictor(self, table: FrameOrArray, offset: Any) -> Array:
        """Return η = offset + intercept + design @ slopes, shape (n_samples,)."""
        return self._apply_model(table, self.model.offset_source.get_offset(table, offset))

    def _apply_model(self, table: FrameOrArray, offset: Any) -> Array:
        """Return η for an `offset` that has been resolved against `offset_column`."""
        coding, estimate = self.coding, self.estimate
        eta = read_offset(offset, table.shape[0], self.model.drop_missing) + estimate.intercept
        if self.model.drop_missing:
            is_incomplete = find_incomplete_rows(table, coding.get_features(estimate.columns))
            eta[is_incomplete] = np.nan
            if not is_incomplete.all():
                eta[~is_incomplete] += coding.apply_slopes(
                    table[~is_incomplete], estimate.columns, estimate.slopes
                )
            return eta
        # scikit-learn requires an error for NaN in any numeric feature, selected or not.
        numeric_features = [j for j in coding.features if j not in coding.variables.factors]
        coding.variables.read_numeric(table, numeric_features)
        eta += coding.apply_slopes(table, estimate.columns, estimate.slopes)
        check_finite_values(eta, table, "X", "a term of the formula")
        return eta

    def predict(self, table: FrameOrArray, offset: Any) -> Array:
        return self.compute_linear_predictor(table, offset)

    def score(self, arguments: DataArguments) -> float:
        offset = self.model.offset_source.get_offset(arguments.X, arguments.offset)
        arguments = arguments._replace(offset=offset)
        if self.model.drop_missing:
            # Use the rows that `fit` would keep, so that all models are scored on the same rows.
            arguments = filter_rows(arguments, find_complete_rows(arguments, self.coding.features))
        eta = self._apply_model(arguments.X, arguments.offset)
        response, is_valid = self.model.read_response(arguments), ~np.isnan(eta)
        check_consistent_length(eta, response)
        weights = read_weights(squeeze_frame(arguments.sample_weight), len(eta))
        return float(self._compute_score(response[is_valid], eta[is_valid], weights[is_valid]))

    @abstractmethod
    def _compute_score(self, response: Array, eta: Array, weights: Array) -> float:
        """Return the family's score for the linear predictor `eta`. Higher is better."""
