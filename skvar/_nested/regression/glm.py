"""Generalized linear models, with Pearson's estimate of the dispersion."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import chdtrc

from ..._losses import SmoothLoss
from ..._utils.arrays import Array
from ..._utils.validation import is_auto
from ..chain import ChainFitter, ModelChain, ModelEstimate, Term, compute_f_tests
from ..family import ModelPredictor
from ..settings import AnalyzerSettings
from .basis_matrix import BasisMatrix
from .deviance import HalfDeviance
from .likelihood import MaximumLikelihoodFitter
from .newton import NewtonResult
from .predictor import RegressionPredictor, SelectedModel
from .problem import RegressionFamily
from .rows import RegressionRows
from .sandwich import RowScores

# The dispersion is estimated if Farrington's test is significant at this level, and if the
# estimate exceeds this minimum, which inflates the standard errors by 5%.
_OVERDISPERSION_ALPHA, _MIN_OVERDISPERSION = 0.01, 1.1
#: A deviance below this fraction of the magnitude of its terms is rounding error.
PERFECT_FIT_TOLERANCE = 1e-13


class GlmFamily(RegressionFamily):
    """A family defined by its unit deviance, variance function and saturated log-likelihood."""

    bias_name = "the deviance"
    accepts_dispersion = True
    #: The unit deviance, as a function of the linear predictor η.
    loss: SmoothLoss
    #: The coefficients (a, b) of the variance function V(μ) = aμ + bμ².
    variance_coefficients: ClassVar[tuple[float, float]]
    #: Under a canonical link, the observed information equals the expected information.
    has_canonical_link = True

    @abstractmethod
    def compute_saturated_loglik(self, y: Array, weights: Array) -> float:
        """Return the log-likelihood of the saturated model, in which μ equals `y`."""

    def compute_variance_function(self, mean: Array) -> tuple[Array, Array]:
        """Return V(μ) and its derivative. The default uses `variance_coefficients`."""
        linear, quadratic = self.variance_coefficients
        return mean * (linear + quadratic * mean), linear + 2 * quadratic * mean

    def count_replicates(self, y: Array, weights: Array) -> Array | None:
        """Return the number of independent observations in each row, shape (n_rows,).

        Return None if the dispersion cannot be estimated from these data.
        """
        return weights

    def compute_sample_size(self, y: Array, weights: Array) -> float:
        """Return the sample size for BIC and for the residual degrees of freedom."""
        return float(weights.sum())

    def compute_limiting_sample_size(self, y: Array, weights: Array) -> float:
        """Return the number of coefficients near which a model can fit noise perfectly."""
        return self.compute_sample_size(y, weights)

    def estimate_curvature_scale(self, y: Array, weights: Array) -> float:
        """Return the order of magnitude of the summed second derivatives in η."""
        return float(weights @ y)

    def compute_initial_intercept(self, rows: RegressionRows) -> float:
        """Return the starting value of the intercept. The default is for the log link."""
        max_offset = rows.offset.max()
        exposure = rows.weights @ np.exp(rows.offset - max_offset)
        return np.log((rows.weights @ rows.response or 1.0) / exposure) - max_offset

    def create_fitter(self, rows: RegressionRows, fit_intercept: bool) -> ChainFitter:
        return GlmFitter(self, rows, fit_intercept)

    def create_predictor(self, model: SelectedModel, fitter: ChainFitter) -> ModelPredictor:
        return GlmPredictor(model, self.loss)


class GlmPredictor(RegressionPredictor):
    """A predictor of the mean response, which applies the inverse link to η."""

    def __init__(self, model: SelectedModel, loss: SmoothLoss) -> None:
        super().__init__(model)
        self.loss = loss

    def predict(self, table: Any, offset: Any) -> Array:
        return self.loss.apply_inverse_link(self.compute_linear_predictor(table, offset))

    def _compute_score(self, response: Array, eta: Array, weights: Array) -> float:
        """Return D², the fraction of deviance explained, as scikit-learn's GLMs do."""
        if not np.ptp(response):
            return 0.0
        deviance = HalfDeviance(self.loss, response, weights)
        null_eta = np.full_like(eta, self.loss.apply_link(np.average(response, weights=weights)))
        null_deviance = deviance.compute_value(null_eta)
        return 1 - deviance.compute_value(eta) / null_deviance if null_deviance > 0 else 0.0


class PearsonDispersion(NamedTuple):
    """Pearson's estimate of the dispersion, with the statistic that tests it against 1."""

    dispersion: float
    residual_df: float
    #: Pearson's statistic with Farrington's correction, which gives it the variance of a χ²
    #: distribution even when the means are small.
    farrington_statistic: float


class GlmFitter(MaximumLikelihoodFitter):
    """A maximum likelihood fitter that changes to quasi-likelihood for overdispersed data."""

    objective: HalfDeviance

    def __init__(self, family: GlmFamily, rows: RegressionRows, fit_intercept: bool) -> None:
        y, weights, dispersion = rows.response, rows.weights, family.settings.dispersion
        curvature_scale = family.estimate_curvature_scale(y, weights) or 1.0
        deviance = HalfDeviance(family.loss, y, weights, curvature_scale)
        super().__init__(rows, deviance, center=fit_intercept, fit_intercept=fit_intercept)
        self.family, self.n_observations = family, rows.total_weight
        self.saturated_loglik = family.compute_saturated_loglik(y, weights)
        self.sample_size = family.compute_sample_size(y, weights)
        self.fixed_dispersion = None if is_auto(dispersion) else float(dispersion)
        self.overdispersion = self.fixed_dispersion or 1.0
        self.n_replicates = None if self.fixed_dispersion else family.count_replicates(y, weights)
        self.estimates_dispersion = False

    def get_criterion_sample_size(self) -> float:
        return self.sample_size

    def get_limiting_sample_size(self) -> float:
        return self.family.compute_limiting_sample_size(self.rows.response, self.rows.weights)

    def compute_likelihood_ratio(self, smaller: ModelEstimate, larger: ModelEstimate) -> float:
        """Profile out a dispersion that is not known, through the ratio of the deviances.

        A nearly saturated reference model can neither estimate the dispersion nor detect it.
        """
        statistic = super().compute_likelihood_ratio(smaller, larger)
        if self.n_replicates is None or not larger.bias:
            return statistic
        profiled = self.n_replicates.sum() * np.log(smaller.bias / larger.bias)
        return profiled if self.estimates_dispersion else min(statistic, profiled)

    def _compute_initial_intercept(self) -> float:
        return self.family.compute_initial_intercept(self.rows)

    def _compute_expected_hessian(self, result: NewtonResult, matrix: BasisMatrix) -> Array | None:
        if self.family.has_canonical_link:
            return None
        return self.objective.compute_expected_hessian(result.eta, matrix)

    def fit_chain(self, terms: list[Term], settings: AnalyzerSettings) -> ModelChain:
        """Fit the nested models, and test the reference model for overdispersion."""
        chain = super().fit_chain(terms, settings)
        reference = chain.estimates[chain.find_reference_index() or 0]
        if self._should_estimate_dispersion(reference):
            self.estimates_dispersion, self.n_non_slope_params = True, self.n_intercepts + 1
            self.overdispersion = self._compute_criterion_dispersion(reference)
            # The dispersion changes the ranking of terms that have different numbers of columns.
            if settings.ordering == "forward" and len({len(term.columns) for term in terms}) > 1:
                chain = super().fit_chain(terms, settings)
        if self.estimates_dispersion or self.fixed_dispersion:
            return chain._replace(estimates=list(map(self._apply_dispersion, chain.estimates)))
        return chain

    def _compute_criterion_dispersion(self, reference: ModelEstimate) -> float:
        """Return the divisor of the log-likelihood in AIC and BIC."""
        return self._estimate_dispersion(reference).dispersion

    def _estimate_dispersion(self, estimate: ModelEstimate) -> PearsonDispersion:
        assert self.n_replicates is not None
        rows = self.rows
        mean = self.objective.loss.apply_inverse_link(rows.compute_linear_predictors([estimate])[0])
        residual = rows.response - mean
        variance, variance_derivative = self.family.compute_variance_function(mean)
        scaled_residual = np.divide(residual, variance, out=np.zeros_like(mean), where=variance > 0)
        statistic = rows.weights @ (scaled_residual * residual)
        df = self.n_replicates.sum() - self.n_intercepts - len(estimate.columns)
        correction = self.n_replicates @ (scaled_residual * variance_derivative)
        return PearsonDispersion(statistic / df if df > 0 else np.nan, df, statistic - correction)

    def _should_estimate_dispersion(self, reference: ModelEstimate) -> bool:
        """Test the reference model for overdispersion with Farrington's statistic."""
        if self.n_replicates is None:
            return False
        dispersion, df, statistic = self._estimate_dispersion(reference)
        return dispersion > _MIN_OVERDISPERSION and chdtrc(df, statistic) < _OVERDISPERSION_ALPHA

    def _apply_dispersion(self, estimate: ModelEstimate) -> ModelEstimate:
        """Return `estimate` with its covariance scaled by the fixed or estimated dispersion."""
        if self.fixed_dispersion:
            dispersion, df = self.fixed_dispersion, np.inf
        else:
            dispersion, df, _ = self._estimate_dispersion(estimate)
        information = estimate.information
        information = information._replace(dispersion=dispersion) if information else None
        return replace(estimate, information=information, dispersion=dispersion, residual_df=df)

    def _get_objective(self, estimate: ModelEstimate) -> HalfDeviance:
        """Return the objective that `estimate` minimizes."""
        return self.objective

    def compute_row_scores(self, estimate: ModelEstimate, matrix: BasisMatrix) -> RowScores:
        """Return the scores at `estimate`, for the coefficients of `matrix`."""
        rows, objective = self.rows, self._get_objective(estimate)
        eta = rows.compute_linear_predictors([estimate])[0]
        n_replicates = self.family.count_replicates(rows.response, rows.weights)
        return RowScores(
            matrix,
            -objective.compute_row_gradients(eta),
            rows.weights if n_replicates is None else n_replicates,
            objective.compute_row_curvatures(eta),
            has_observed_information=self.family.has_canonical_link,
        )

    def compute_sequential_tests(
        self, estimates: list[ModelEstimate], df: Array, reference: ModelEstimate
    ) -> tuple[Array, Array]:
        """Use F tests if the dispersion is estimated, and likelihood ratio tests otherwise."""
        if self.estimates_dispersion:
            return compute_f_tests(estimates, df, reference)
        return super().compute_sequential_tests(estimates, df, reference)

    def get_summary_notes(self, selected: ModelEstimate) -> list[str]:
        if self.overdispersion == 1:
            return []
        if self.fixed_dispersion:
            return [f"All results use the fixed dispersion of {self.overdispersion:.3g}."]
        return [
            f"The data are overdispersed: Pearson's dispersion is {self.overdispersion:.3g} in the "
            "largest model. Variances, F tests and criteria allow for it."
        ]

    def compute_validation_losses(
        self, estimates: list[ModelEstimate], rows: Array
    ) -> tuple[list[float], float]:
        """Return the deviance of each model on `rows`, and the total weight of `rows`."""
        test_rows = self.rows.select_rows(rows)
        deviance = HalfDeviance(self.family.loss, test_rows.response, test_rows.weights)
        etas = test_rows.compute_linear_predictors(estimates)
        return [2 * deviance.compute_value(eta) for eta in etas], test_rows.total_weight
