"""Linear regression by weighted least squares."""

from sklearn.metrics import r2_score

from ..._utils.arrays import Array
from ..chain import ChainFitter, ModelEstimate, compute_f_tests
from ..family import ModelPredictor
from ..least_squares import LeastSquaresFitter
from ..regression.basis import DesignBasis
from ..regression.basis_matrix import BasisMatrix
from ..regression.factorization import factorize_design
from ..regression.predictor import RegressionPredictor, SelectedModel
from ..regression.problem import RegressionFamily
from ..regression.rows import RegressionRows
from ..regression.sandwich import RowScores


class GaussianFamily(RegressionFamily):
    """The linear model with independent normal errors."""

    bias_name = "the residual sum of squares"
    links = ("identity",)

    def create_fitter(self, rows: RegressionRows, fit_intercept: bool) -> ChainFitter:
        return GaussianFitter(rows, fit_intercept)

    def create_predictor(self, model: SelectedModel, fitter: ChainFitter) -> ModelPredictor:
        return GaussianPredictor(model)


class GaussianFitter(LeastSquaresFitter):
    """A least-squares fitter with frequency weights and sequential F tests."""

    def __init__(self, rows: RegressionRows, fit_intercept: bool) -> None:
        qr = factorize_design(rows, rows.response - rows.offset, fit_intercept)
        super().__init__(qr, rows.total_weight, fit_intercept)
        self.rows = rows

    def get_chain_basis(self, columns: tuple[int, ...]) -> DesignBasis:
        """Build the basis of `columns`, which least squares itself does not require."""
        basis = DesignBasis(self.rows, bool(self.n_intercepts), force_dense=False, qr=self.qr)
        basis.add_columns((), columns)
        return basis

    def compute_row_scores(self, estimate: ModelEstimate, matrix: BasisMatrix) -> RowScores:
        """Return the scores of half the mean squared error, for the coefficients of `matrix`."""
        rows = self.rows
        residuals = rows.response - rows.compute_linear_predictors([estimate])[0]
        weights = rows.weights / rows.total_weight
        return RowScores(matrix, weights * residuals, rows.weights, weights)

    def compute_sequential_tests(
        self, estimates: list[ModelEstimate], df: Array, reference: ModelEstimate
    ) -> tuple[Array, Array]:
        return compute_f_tests(estimates, df, reference)

    def compute_validation_losses(
        self, estimates: list[ModelEstimate], rows: Array
    ) -> tuple[list[float], float]:
        """Return each model's sum of squared errors on `rows`, and the total weight of `rows`."""
        test_rows = self.rows.select_rows(rows)
        etas = test_rows.compute_linear_predictors(estimates)
        losses = [test_rows.weights @ (test_rows.response - eta) ** 2 for eta in etas]
        return losses, test_rows.total_weight


class GaussianPredictor(RegressionPredictor):
    """A linear predictor that is scored by R²."""

    def _compute_score(self, response: Array, eta: Array, weights: Array) -> float:
        return r2_score(response, eta, sample_weight=weights)


FAMILY = GaussianFamily
