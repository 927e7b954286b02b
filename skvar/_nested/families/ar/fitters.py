"""The Yule–Walker and conditional least-squares AR fitters."""

from abc import abstractmethod
from collections.abc import Sequence
from operator import itemgetter

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...._utils.arrays import Array
from ...._utils.compilation import EPSILON
from ...chain import ModelChain, ModelEstimate, ModelFlag, Term
from ...least_squares import LeastSquaresFitter
from ...qr import IncrementalQR
from ...regression.design import DesignMatrix
from ...regression.factorization import factorize_design
from ...regression.rows import RegressionRows
from ...series.lags import LagStructure
from ...settings import AnalyzerSettings

# Two innovation variances differ if their log ratio exceeds this many standard errors.
_MAX_EXCESS_STANDARD_ERRORS = 2.0
# A row with a leverage this close to 1 is fitted exactly, whatever its value.
_UNIT_LEVERAGE_TOLERANCE = 1e-10


def compute_max_variance_ratio(n_values: float) -> float:
    """Return the largest ratio of two innovation variances that is within sampling error."""
    return np.exp(_MAX_EXCESS_STANDARD_ERRORS * np.sqrt(2 / n_values))


class BaseArFitter(LeastSquaresFitter):
    """Base class of the AR fitters.

    The bias is the innovation variance, and the information matrix excludes the constant.
    """

    #: The whole series, including the values that are held out.
    values: Array
    train_start: int
    lags: LagStructure
    #: The value subtracted from the series before fitting.
    center: float = 0.0

    @abstractmethod
    def _estimate_constant(self, estimate: ModelEstimate) -> tuple[float, float]:
        """Return the mean or intercept, and its sampling variance."""

    def _fit_model(self, columns: tuple[int, ...]) -> ModelEstimate:
        estimate = super()._fit_model(columns)
        estimate.bias, estimate.residual_df = estimate.bias / self.n_observations, np.inf
        estimate.intercept, estimate.constant_variance = self._estimate_constant(estimate)
        return estimate

    def compute_training_losses(
        self, estimates: list[ModelEstimate], folds: list[tuple[Array, Array]]
    ) -> Array:
        return np.array([estimate.bias for estimate in estimates])

    def compute_validation_losses(
        self, estimates: list[ModelEstimate], rows: Array
    ) -> tuple[list[float], float]:
        """Return each model's sum of squared one-step errors on ``rows``, and the row count."""
        history, losses = self.values[self.train_start : rows[-1] + 1] - self.center, []
        for estimate in estimates:
            ar_polynomial = np.append(1.0, -self.lags.expand_coefficients(estimate)[0])
            errors = np.convolve(history, ar_polynomial)[rows - self.train_start]
            errors -= estimate.intercept - self.center
            losses.append(errors @ errors)
        return losses, len(rows)


class YuleWalkerFitter(BaseArFitter):
    """Solves the Yule–Walker equations as least squares on a root of the autocovariance matrix."""

    def __init__(self, values: Array, train: slice, lags: LagStructure, fit_mean: bool) -> None:
        self.values, self.train_start, self.lags = values, train.start, lags
        n = len(values[train])
        self.center = float(values[train].mean()) if fit_mean else 0.0
        centered = values[train] - self.center

        column_lags = np.append(lags.lag, 0)  # The response is the column at lag 0.
        lag_differences = np.abs(np.subtract.outer(column_lags, column_lags))
        autocovariance = np.zeros(lag_differences.max() + 1)
        for lag in np.unique(lag_differences[lag_differences < n]):
            autocovariance[lag] = centered[lag:] @ centered[: n - lag] / n
        eigenvalues, eigenvectors = np.linalg.eigh(autocovariance[lag_differences])
        root = np.sqrt(np.maximum(eigenvalues, 0))[:, None] * eigenvectors.T
        root = np.column_stack([root, np.zeros(len(root))])  # Centering zeroes the constant column.
        error_bounds = np.full(root.shape[1], EPSILON * np.sqrt(autocovariance[0]))
        super().__init__(IncrementalQR(root, error_bounds, intercept=False), n, fit_mean)

    def _estimate_constant(self, estimate: ModelEstimate) -> tuple[float, float]:
        long_run_variance = estimate.dispersion / (1 - estimate.slopes.sum()) ** 2
        return self.center, long_run_variance / self.n_observations


class ConditionalLeastSquaresFitter(BaseArFitter):
    """Fits every model by least squares to the same rows: the values after the maximum lag."""

    def __init__(self, values: Array, train: slice, lags: LagStructure, intercept: bool) -> None:
        self.values, self.train_start, self.lags = values, train.start, lags
        train_values, sorted_lags = values[train], np.sort(lags.lag)
        n_coefficients = np.arange(len(sorted_lags)) + 1 + intercept
        has_residual_df = len(train_values) - sorted_lags > n_coefficients
        self.max_lag = int(sorted_lags[has_residual_df].max(initial=0))
        windows = sliding_window_view(train_values, self.max_lag + 1)[:, ::-1]
        # Consecutive lags are a strided view of the series, which avoids one copy per lag.
        if np.array_equal(lags.lag, np.arange(1, self.max_lag + 1)):
            lag_matrix = windows[:, 1:]
        else:
            lag_matrix = windows[:, np.minimum(lags.lag, self.max_lag)]
        n, response, precision = len(windows), windows[:, 0], np.full(len(lags.lag), EPSILON)
        design = DesignMatrix.from_dense(lag_matrix)
        self.rows = rows = RegressionRows(
            design, precision, response, np.ones(n), np.zeros(n), np.arange(n)
        )
        qr = factorize_design(rows, response, intercept)
        self.column_means = np.zeros(len(lags.lag) + 2)
        if intercept:
            # The first coordinate of a column is proportional to its mean; the rest are centered.
            self.column_means = qr.column_vectors[:, 0] / qr.column_vectors[qr.CONSTANT, 0]
            qr = IncrementalQR(qr.column_vectors.T[1:], qr.error_bounds, intercept=False)
        super().__init__(qr, n, intercept)

    def extend_model(self, parent: ModelEstimate, columns: Sequence[int]) -> ModelEstimate | None:
        exceeds_max_lag = self.lags.lag[list(columns)].max() > self.max_lag
        return None if exceeds_max_lag else super().extend_model(parent, columns)

    def fit_chain(self, terms: list[Term], settings: AnalyzerSettings) -> ModelChain:
        """Fit the chain, and flag the models whose explosive dynamics rest on single values."""
        chain = super().fit_chain(terms, settings)
        n_forced = sum(term.is_forced for term in chain.entered_terms)
        # The models that have a lower AIC than every smaller one. Only they can minimize BIC.
        candidates = [chain.estimates[n_forced]]
        for estimate in chain.estimates[n_forced + 1 :]:
            if self.compute_criterion(estimate, "aic") < self.compute_criterion(
                candidates[-1], "aic"
            ):
                if self._is_spuriously_explosive(estimate, candidates):
                    estimate.flag, estimate.selectable = ModelFlag.HIGH_LEVERAGE, False
                else:
                    candidates.append(estimate)
        return chain

    def _is_spuriously_explosive(
        self, estimate: ModelEstimate, submodels: list[ModelEstimate]
    ) -> bool:
        """Test whether ``estimate`` is explosive, and beats a submodel only in sample."""
        ar_polynomial = np.append(1.0, -self.lags.expand_coefficients(estimate)[0])
        # A smaller root does not double a forecast within the length of the series.
        if np.abs(np.roots(ar_polynomial)).max(initial=0.0) < 2 ** (1 / self.n_observations):
            return False
        variance = self.compute_leave_one_out_variance(estimate)
        submodel_variances = list(map(self.compute_leave_one_out_variance, submodels))
        min_variance, submodel = min(
            zip(submodel_variances, submodels, strict=True), key=itemgetter(0)
        )
        max_ratio = compute_max_variance_ratio(self.n_observations)
        is_optimistic = variance / max_ratio > min_variance * (estimate.bias / submodel.bias)
        return variance == np.inf or (is_optimistic and variance * max_ratio > min_variance)

    def compute_leave_one_out_variance(self, estimate: ModelEstimate) -> float:
        """Return the PRESS statistic per row, which is infinite if a row has a leverage of 1."""
        rows, total = self.rows, 0.0
        residuals = rows.response - rows.compute_linear_predictors([estimate])[0]
        for block in rows.split_blocks():
            regressors = rows.design.dense_values[block][:, list(estimate.columns)]
            complements = 1 - self._compute_leverages(regressors, estimate)
            if complements.min() < _UNIT_LEVERAGE_TOLERANCE:
                return np.inf
            total += np.square(residuals[block] / complements).sum()
        return total / self.n_observations

    def _compute_leverages(self, regressors: Array, estimate: ModelEstimate) -> Array:
        """Return the variance of the fitted value at each row of ``regressors``, divided by σ²."""
        assert estimate.information
        deviations = regressors - self.column_means[list(estimate.columns)]
        distances = np.square(deviations @ estimate.information.inverse_root).sum(axis=-1)
        return (self.n_means + distances) / self.n_observations

    def _estimate_constant(self, estimate: ModelEstimate) -> tuple[float, float]:
        means = self.column_means[list(estimate.columns)]
        intercept = self.column_means[IncrementalQR.RESPONSE] - means @ estimate.slopes
        leverage = self._compute_leverages(np.zeros_like(means), estimate)
        return intercept, estimate.dispersion * float(leverage)

    def get_summary_notes(self, selected: ModelEstimate) -> list[str]:
        return [
            "The series is too persistent for Yule-Walker, so every model is fitted by least "
            f"squares to its last {self.n_observations} values."
        ]
