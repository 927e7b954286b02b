"""Validation of a filter's parameters, split into the objective and the options for tuning λ."""

from typing import Any, NamedTuple

import numpy as np

from .._data.columns import read_numbers
from .._losses import Loss
from .._solvers.penalties import PENALTIES
from .._solvers.problem import SHAPE_CONSTRAINTS, Model
from .._utils.arrays import Array
from .._utils.validation import check_choice, check_number, is_auto


class TuningOptions(NamedTuple):
    """Options for selecting λ and the non-trend terms. Each λ is in input units."""

    lam: float | None
    """The fixed λ, or None to select it from the data."""
    lams: Array | None = None
    """Candidate values of λ, or None to derive them from the data."""
    cv: Any = None
    one_standard_error: bool = False
    n_jobs: int | None = None
    verbose: bool = False
    share_lam: bool = True
    """Whether one λ is selected for all series of a panel."""

    @property
    def is_model_based(self) -> bool:
        """Whether λ is selected by a model-based criterion instead of being fixed or tuned by `cv`.

        Only then does "auto" enable the detection of seasonality, outliers and spectral lines.
        """
        return self.lam is None and self.cv is None


def build_model(estimator: Any, loss: Loss) -> Model:
    """Validate the estimator's `penalty`, `order`, `shape` and `solver`, and build the model."""
    check_choice("penalty", estimator.penalty, PENALTIES)
    check_choice("order", estimator.order, (1, 2, 3))
    check_choice("shape", estimator.shape, (None, *SHAPE_CONSTRAINTS))
    check_choice("solver", estimator.solver, ("auto", "cvxpy"))
    penalty = PENALTIES[estimator.penalty](int(estimator.order))
    return Model(loss, penalty, estimator.shape, estimator.solver)


def parse_tuning_options(estimator: Any, share_lam: bool = True) -> TuningOptions:
    """Validate the estimator's `lam` and `lams`, and collect its options for selecting λ."""
    is_auto_lam = is_auto(estimator.lam)
    if not is_auto_lam:
        check_number("lam", estimator.lam, 0, np.inf, "'auto' or a non-negative number")
    return TuningOptions(
        lam=None if is_auto_lam else float(estimator.lam),
        lams=parse_lams(estimator.lams) if is_auto_lam and estimator.lams is not None else None,
        cv=estimator.cv,
        one_standard_error=bool(estimator.one_standard_error),
        n_jobs=estimator.n_jobs,
        verbose=bool(estimator.verbose),
        share_lam=share_lam,
    )


def parse_lams(lams: Any) -> Array:
    """Validate a grid of λ and return a copy as a float array of shape (n_lams,)."""
    values = read_numbers(lams, "lams")
    if values.ndim != 1 or values.size == 0 or not (values >= 0).all():
        raise ValueError(
            f"lams must be a non-empty 1-D sequence of non-negative numbers; got {lams!r}."
        )
    return values.copy()
