"""Logistic and probit regression. The response is the proportion of successes in each row."""

import reprlib
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaln, entr
from sklearn.utils import ClassifierTags, Tags, column_or_1d

from ..._losses import BinomialLoss, SmoothLoss
from ..._losses.probit import ProbitLoss
from ..._utils.arrays import Array
from ..chain import ChainFitter
from ..family import DataArguments, ModelPredictor
from ..regression.arguments import read_finite_array, squeeze_frame
from ..regression.glm import GlmFamily, GlmFitter, GlmPredictor
from ..regression.predictor import SelectedModel
from ..regression.rows import RegressionRows
from ..regression.variables import check_finite_values
from ..settings import AnalyzerSettings

_COUNTS_HINT = "For counts of successes, pass y = successes / trials and sample_weight = trials."


class BinomialFamily(GlmFamily):
    """The binomial GLM, for two class labels or for proportions weighted by their trials."""

    methods = GlmFamily.methods | {"predict_proba", "decision_function"}
    links = ("logit", "probit")
    variance_coefficients = (1.0, -1.0)

    def __init__(self, settings: AnalyzerSettings) -> None:
        super().__init__(settings)
        self.has_canonical_link = settings.link != "probit"
        self.loss = BinomialLoss() if self.has_canonical_link else ProbitLoss()

    @classmethod
    def update_tags(cls, tags: Tags) -> None:
        super().update_tags(tags)
        tags.estimator_type, tags.regressor_tags = "classifier", None
        tags.classifier_tags = ClassifierTags(multi_class=False)

    def read_training_response(self, arguments: DataArguments) -> Array:
        labels = _read_labels(arguments.y)
        self.classes = _find_classes(labels, is_weighted=arguments.sample_weight is not None)
        return self._encode_labels(labels)

    def read_response(self, arguments: DataArguments) -> Array:
        labels = _read_labels(arguments.y)
        if self._are_proportions(labels) or (is_known := np.isin(labels, self.classes)).all():
            return self._encode_labels(labels)
        raise ValueError(
            f"y contains the label {labels[~is_known][0]}, which was not seen in fit. Use the "
            f"labels in classes_: {self.classes.tolist()}."
        )

    def _are_proportions(self, labels: Array) -> bool:
        is_zero_one = labels.dtype.kind == "f" and self.classes.tolist() == [0, 1]
        return is_zero_one and bool(np.all(abs(labels - 0.5) <= 0.5))

    def _encode_labels(self, labels: Array) -> Array:
        """Return the proportion of the second class in each row, shape (n_samples,)."""
        if self._are_proportions(labels):
            return labels
        return (labels == self.classes[1]).astype(float)

    def get_boundary_signs(self, response: Array) -> Array:
        return 1.0 * (response == 1) - (response == 0)

    def get_stratification_labels(self, response: Array) -> Array:
        return response

    def compute_saturated_loglik(self, y: Array, weights: Array) -> float:
        is_fractional = (y > 0) & (y < 1)
        if not is_fractional.any():
            return 0.0
        p, trials = y[is_fractional], weights[is_fractional]
        log_binomial_coef = -np.log1p(trials) - betaln(trials * p + 1, trials * (1 - p) + 1)
        return float(log_binomial_coef.sum() - trials @ (entr(p) + entr(1 - p)))

    def count_replicates(self, y: Array, weights: Array) -> Array | None:
        """Count each group of trials once. Bernoulli responses cannot be overdispersed."""
        return np.ones_like(y) if (y % 1).any() else None

    def compute_limiting_sample_size(self, y: Array, weights: Array) -> float:
        """Count the rarer outcome, near whose number of coefficients random labels separate."""
        return self.estimate_curvature_scale(y, weights)

    def estimate_curvature_scale(self, y: Array, weights: Array) -> float:
        return float(min(weights @ y, weights @ (1 - y)))

    def compute_initial_intercept(self, rows: RegressionRows) -> float:
        proportion = _estimate_proportion(rows)
        return (
            float(self.loss.apply_link(proportion)) - rows.weights @ rows.offset / rows.total_weight
        )

    def create_predictor(self, model: SelectedModel, fitter: ChainFitter) -> ModelPredictor:
        assert isinstance(fitter, GlmFitter)
        prior_eta = float(self.loss.apply_link(_estimate_proportion(fitter.rows)))
        return BinomialPredictor(model, self.loss, self.classes, prior_eta)


class BinomialPredictor(GlmPredictor):
    """A binary classifier that predicts the second class where η is positive."""

    def __init__(
        self, model: SelectedModel, loss: SmoothLoss, classes: Array, prior_eta: float
    ) -> None:
        super().__init__(model, loss)
        self.classes, self.prior_eta = classes, prior_eta

    def get_fitted_attributes(self) -> dict[str, Any]:
        return super().get_fitted_attributes() | {"classes_": self.classes}

    def predict(self, table: Any, offset: Any) -> Array:
        eta = self.compute_linear_predictor(table, offset)
        labels = self.classes[(eta > 0).astype(int)]
        if (is_incomplete := np.isnan(eta)).any():
            is_numeric = labels.dtype.kind in "iuf" and np.abs(self.classes).max() <= 2**53
            labels = labels.astype(float if is_numeric else object)
            labels[is_incomplete] = np.nan
        return labels

    def compute_decision_values(self, table: Any, offset: Any) -> Array:
        """Return η, or for an incomplete row its value at the overall proportion of successes."""
        eta = self.compute_linear_predictor(table, offset)
        return np.where(np.isnan(eta), self.prior_eta, eta)

    def predict_proba(self, table: Any, offset: Any) -> Array:
        eta = self.compute_linear_predictor(table, offset)
        return self.loss.apply_inverse_link(np.column_stack([-eta, eta]))

    def _compute_score(self, response: Array, eta: Array, weights: Array) -> float:
        """Return the weighted accuracy over all trials."""
        return np.average(np.where(eta > 0, response, 1 - response), weights=weights)


def _estimate_proportion(rows: RegressionRows) -> Array:
    """Return the overall proportion of successes, adjusted to lie strictly between 0 and 1."""
    return (rows.weights @ rows.response + 0.5) / (rows.total_weight + 1)


def _read_labels(y: Any) -> Array:
    """Convert `y` to labels or proportions without missing values, shape (n_samples,)."""
    labels = np.asarray(y := squeeze_frame(y))
    if labels.shape[1:] == (2,):
        raise ValueError(f"y should be a 1d array; got shape {labels.shape}. {_COUNTS_HINT}")
    labels = labels if labels.ndim == 1 else column_or_1d(labels, warn=True)
    check_finite_values(np.where(pd.isna(labels), np.nan, 0.0), y, "y")
    if labels.dtype == object and pd.api.types.infer_dtype(labels) != "string":
        labels = np.array(labels.tolist())
    return read_finite_array(labels, "y") if labels.dtype.kind in "fc" else labels


def _find_classes(labels: Array, is_weighted: bool) -> Array:
    """Return the two sorted classes, which are 0 and 1 if `labels` contains proportions."""
    classes = np.unique(labels)
    if labels.dtype.kind == "f" and (classes % 1).any():
        if classes[0] < 0 or classes[-1] > 1:
            raise ValueError(
                "Unknown label type: continuous. family='binomial' requires two labels, or "
                f"proportions in [0, 1]; got y in [{classes[0]:g}, {classes[-1]:g}]."
            )
        if not is_weighted:
            raise ValueError(
                "y contains proportions, but sample_weight is None. Pass the numbers of trials as "
                "sample_weight."
            )
        return np.array([0, 1])
    if len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported, but y has {len(classes)} classes: "
            f"{reprlib.repr(classes.tolist())}. {_COUNTS_HINT}"
        )
    if len(classes) < 2:
        raise ValueError(
            f"family='binomial' requires two classes, but y has one class: {classes[0]}. Include "
            "samples of both classes."
        )
    return classes


FAMILY = BinomialFamily
