"""Extraction of the estimator to plot from a pipeline or a parameter search."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted


def unwrap_estimator(estimator: Any, display_class: type, *supported_classes: type) -> Any:
    """Return the fitted instance of `supported_classes` inside any pipelines and searches."""
    if isinstance(estimator, Pipeline):
        return unwrap_estimator(estimator[-1], display_class, *supported_classes)
    if hasattr(estimator, "best_estimator_"):
        return unwrap_estimator(estimator.best_estimator_, display_class, *supported_classes)
    if not isinstance(estimator, supported_classes):
        class_names = " or ".join(cls.__name__ for cls in supported_classes)
        raise TypeError(
            f"{display_class.__name__}.from_estimator requires estimator to be a fitted "
            f"{class_names}, or a pipeline or refitted search that ends in one; got "
            f"{type(estimator).__name__}."
        )
    check_is_fitted(estimator)
    return estimator
