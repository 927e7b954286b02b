"""The base class of the time series families, and their training data."""

from abc import abstractmethod
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import TimeSeriesSplit, check_cv
from sklearn.utils import Tags

from ..._utils.arrays import Array
from ..._utils.validation import check_choice
from ..chain import ChainFitter, ModelEstimate, Term, force_terms_first
from ..family import ChainProblem, DataArguments, Family, Folds, ModelPredictor
from ..settings import AnalyzerSettings
from .forecaster import ArmaForecaster
from .lags import LagStructure
from .parsing import ContiguousSeries, parse_series


class SeriesFamily(Family):
    """Base class of the families that model a series by its lagged values and innovations."""

    methods = frozenset({"forecast", "forecast_band"})
    constant_name = "mean"

    def __init__(self, settings: AnalyzerSettings) -> None:
        super().__init__(settings)
        if settings.terms is not None:
            raise ValueError(
                f"family={settings.family!r} does not accept terms; got terms={settings.terms!r}. "
                "Use orders instead."
            )
        check_choice(
            f"For family={settings.family!r}, offset_column", settings.offset_column, (None,)
        )
        check_choice(
            f"For family={settings.family!r}, cov_type", settings.cov_type, ("auto", "nonrobust")
        )

    @classmethod
    def update_tags(cls, tags: Tags) -> None:
        tags.transformer_tags, tags.input_tags.one_d_array = None, True

    def create_problem(self, arguments: DataArguments) -> ChainProblem:
        return SeriesProblem(self, parse_series(arguments), arguments.groups)

    @abstractmethod
    def build_terms(self, values: Array) -> tuple[LagStructure, list[Term]]:
        """Return the candidate lags and the terms that ``orders`` specifies for this series."""

    @abstractmethod
    def create_fitter(self, values: Array, train: slice, lags: LagStructure) -> ChainFitter:
        """Create a fitter that trains on ``values[train]`` and validates on later values."""

    def create_forecaster(
        self, estimate: ModelEstimate, lags: LagStructure, series: ContiguousSeries
    ) -> ArmaForecaster:
        """Create the forecaster of the selected model."""
        return ArmaForecaster(estimate, lags, series)


class SeriesProblem(ChainProblem):
    """A validated series with its candidate lags."""

    def __init__(self, family: SeriesFamily, series: ContiguousSeries, groups: Any) -> None:
        self.family, self.series, self.groups = family, series, groups
        self.row_indices, self.n_dropped = np.arange(len(series.values)), series.n_trimmed
        self.lags, terms = family.build_terms(series.values)
        self.terms = force_terms_first(terms, family.settings.forced_term_names)
        self.constant_name = family.constant_name if family.settings.fit_intercept else None
        self.column_names, self.column_sort_keys = self.lags.get_column_names(), self.lags.is_ma

    def create_fitter(self, rows: Array) -> ChainFitter:
        values = self.series.values
        if np.ptp(values[rows]) == 0:
            raise ValueError(
                f"X is constant at {values[rows[0]]:g} over its {len(rows)} sample(s) of training "
                "data. Pass a series with at least two distinct values in every training fold."
            )
        return self.family.create_fitter(values, slice(rows[0], rows[-1] + 1), self.lags)

    def create_folds(self, cv: Any) -> Folds:
        splitter = TimeSeriesSplit(cv) if isinstance(cv, Integral) else check_cv(cv)
        indices = self.row_indices
        splits = splitter.split(self.series.values, None, self.groups)
        folds = [(indices[train], indices[test]) for train, test in splits]
        for fold_index, (train, test) in enumerate(folds):
            is_contiguous = all(len(rows) and (np.diff(rows) == 1).all() for rows in (train, test))
            if not is_contiguous or test[0] <= train[-1]:
                raise ValueError(
                    "cv must split a series in time order, with a contiguous test block after a "
                    f"contiguous training block; split {fold_index} does not. Pass an integer or "
                    "a TimeSeriesSplit."
                )
        return folds

    def create_predictor(
        self, fitter: ChainFitter, estimates: list[ModelEstimate], best_index: int
    ) -> ModelPredictor:
        return self.family.create_forecaster(estimates[best_index], self.lags, self.series)
