"""The Cox family, with stratification, late entry and survival function estimates."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from ...._utils.arrays import Array
from ...chain import ChainFitter
from ...family import ChainProblem, DataArguments, ModelPredictor
from ...regression.predictor import RegressionPredictor, SelectedModel
from ...regression.problem import RegressionFamily
from ...regression.rows import RegressionRows
from ...regression.sandwich import LEVERAGE_EXPONENTS
from ...regression.variables import read_table
from ...settings import AnalyzerSettings
from .concordance import compute_concordance
from .fitter import BaselineHazard, CoxFitter
from .strata import find_strata_features, make_stratum_labels, read_strata
from .survival_times import EVENT_COLUMN, read_survival_target, read_time_values


class CoxFamily(RegressionFamily):
    """The proportional hazards model, with a separate baseline hazard for each stratum."""

    bias_name = "-2 log partial likelihood"
    methods = RegressionFamily.methods | {"predict_survival"}
    has_baseline = True
    #: The unique stratum labels seen in `fit`, or None for an unstratified model.
    strata: pd.Index | None = None

    def __init__(self, settings: AnalyzerSettings) -> None:
        super().__init__(settings)
        if settings.cov_type in LEVERAGE_EXPONENTS:
            raise ValueError(
                f"cov_type={settings.cov_type!r} requires a hat matrix, which family='cox' does "
                "not have. Use cov_type='HC0', which is R's robust=TRUE, 'HC1' or 'cluster'."
            )

    @classmethod
    def update_tags(cls, tags: Tags) -> None:
        super().update_tags(tags)
        tags.estimator_type = tags.regressor_tags = None
        tags.target_tags.positive_only = True

    def create_problem(self, arguments: DataArguments) -> ChainProblem:
        """Parse the input, and record any strata columns of X for use in prediction."""
        if arguments.strata is None:
            return super().create_problem(arguments)
        table = read_table(arguments.X)
        self.reserved_features = find_strata_features(table, arguments.strata)
        strata = read_strata(table, arguments.strata, self.reserved_features)
        return super().create_problem(arguments._replace(X=table, strata=strata))

    def read_training_response(self, arguments: DataArguments) -> Array:
        if arguments.strata is not None:
            self.strata = make_stratum_labels(arguments.strata).unique()
        return self.read_response(arguments)

    def read_response(self, arguments: DataArguments) -> Array:
        """Return the columns (start, stop, event, stratum), shape (n_samples, 4)."""
        target = read_survival_target(arguments.y)
        labels = self._read_stratum_labels(arguments.X, arguments.strata)
        codes = np.zeros(len(target)) if labels is None else labels.factorize()[0]
        return np.column_stack([target, codes])

    def _read_stratum_labels(self, table: Any, strata: Any) -> pd.Index | None:
        """Read the labels from `strata` if given, or else from the strata columns seen in `fit`."""
        if strata is None and not self.reserved_features:
            return None
        features = self.reserved_features if strata is None else find_strata_features(table, strata)
        return make_stratum_labels(read_strata(table, strata, features))

    def encode_strata(self, table: Any, strata: Any) -> Array:
        """Return the index of each new row's stratum in `self.strata`, shape (n_samples,)."""
        labels = self._read_stratum_labels(table, strata)
        if self.strata is None:
            if labels is not None:
                raise ValueError(
                    "predict_survival received strata, but fit did not. Pass strata=None."
                )
            return np.zeros(table.shape[0], int)
        if labels is None:
            raise ValueError(
                "predict_survival requires strata, because fit received them; got strata=None. "
                "Pass the stratum of each row of X."
            )
        if ((codes := self.strata.get_indexer(labels)) < 0).any():
            unseen = labels[codes < 0].tolist()[0]
            raise ValueError(
                f"The stratum {unseen!r} was not seen in fit, so it has no baseline hazard. Remove "
                "its rows from X and strata, or include it in the training data."
            )
        return codes

    def get_boundary_signs(self, response: Array) -> Array:
        return response[:, EVENT_COLUMN] - 1

    def get_stratification_labels(self, response: Array) -> Array:
        return response[:, EVENT_COLUMN]

    def create_fitter(self, rows: RegressionRows, fit_intercept: bool) -> ChainFitter:
        return CoxFitter(rows, self.settings.ties)

    def create_predictor(self, model: SelectedModel, fitter: ChainFitter) -> ModelPredictor:
        assert isinstance(fitter, CoxFitter)
        baseline = fitter.estimate_baseline_hazard(model.estimate)
        return CoxPredictor(model, baseline, self.encode_strata)


class CoxPredictor(RegressionPredictor):
    """A predictor of log relative hazards and survival functions, scored by concordance."""

    def __init__(
        self,
        model: SelectedModel,
        baseline: BaselineHazard,
        encode_strata: Callable[[Any, Any], Array],
    ) -> None:
        super().__init__(model)
        self.baseline, self.encode_strata = baseline, encode_strata

    def predict_survival(self, table: Any, times: Any, offset: Any, strata: Any) -> Array:
        """Return S(t) = exp(−H₀(t) exp(η)) for each row and time, shape (n_samples, n_times)."""
        eta, codes = self.compute_linear_predictor(table, offset), self.encode_strata(table, strata)
        if (times := read_time_values(times, "times")).ndim != 1:
            raise ValueError(
                f"times must be one-dimensional; got shape {times.shape}. Pass a single list of "
                "times, which applies to all rows."
            )
        baseline = self.baseline
        unique_codes, inverse = np.unique(codes, return_inverse=True)
        # Logarithms avoid overflow when η and log H₀ are large and have opposite signs.
        log_cumulative_hazards = np.empty((len(unique_codes), len(times)))
        for row, code in zip(log_cumulative_hazards, unique_codes, strict=True):
            events = slice(*baseline.strata.searchsorted([code, code + 1]))
            log_sums = np.logaddexp.accumulate(np.append(-np.inf, baseline.log_hazards[events]))
            row[:] = log_sums[baseline.times[events].searchsorted(times, "right")]
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(log_cumulative_hazards[inverse] + eta[:, None]))

    def _compute_score(self, response: Array, eta: Array, weights: Array) -> float:
        return compute_concordance(response, eta, weights)
