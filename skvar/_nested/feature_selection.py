"""The analyzer's feature selection methods, and the availability of methods by family."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import pandas as pd
from sklearn import get_config
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.columns import collect_frame, convert_to_pandas
from .._utils.arrays import Array
from .families import FAMILIES
from .family import Family
from .regression.variables import has_only_numeric_columns, wrap_eager_frame


def get_family_class(analyzer: Any) -> type[Family]:
    """Return the class of ``analyzer.family``, or the default if ``fit`` would reject the name."""
    return FAMILIES.get(str(analyzer.family), FAMILIES["gaussian"])


def require_family_method(method_name: str) -> Callable[..., Any]:
    """Return a decorator that exposes a method only if the family supports ``method_name``."""
    return available_if(lambda analyzer: method_name in get_family_class(analyzer).methods)


class FrameSelectorMixin(SelectorMixin):
    """A selector that preserves a data frame with non-numeric columns, and so their dtypes."""

    terms: Any
    missing: str
    support_: Array
    _predictor: Any
    _output_container: str | None = None
    """The container that `set_output` requested, for which scikit-learn has no public getter."""

    @require_family_method("transform")
    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the container that ``transform`` and ``fit_transform`` return.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            The container. None leaves the configuration unchanged.

        Returns
        -------
        self : NestedVarianceAnalyzer
            The estimator.

        Examples
        --------
        >>> from skvar import NestedVarianceAnalyzer
        >>> chain = NestedVarianceAnalyzer().set_output(transform="pandas")
        >>> chain.fit_transform([[-1], [0], [1]], [0, 1, 3]).columns.tolist()
        ['x0']
        """
        super().set_output(transform=transform)
        if transform is not None:
            self._output_container = transform
        return self

    def __sklearn_clone__(self) -> Self:
        estimator: Self = super().__sklearn_clone__()
        if self._output_container is not None:
            estimator._output_container = self._output_container
        return estimator

    def _get_support_mask(self) -> Array:
        check_is_fitted(self, "support_")
        return self.support_

    def transform(self, X: Any) -> Any:
        """Reduce ``X`` to the columns that the selected model uses.

        If the selected model has no terms, the columns of the first term are returned with a
        warning, because the next step of a pipeline requires at least one column.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The input samples, with the same columns as in ``fit``.

        Returns
        -------
        ndarray or data frame of shape (n_samples, n_selected_features)
            The selected columns. The result is a data frame if ``X`` is a data frame with
            non-numeric columns, or if ``set_output`` requests one.

        Examples
        --------
        >>> from skvar import NestedVarianceAnalyzer
        >>> X = [[0, 1], [1, -1], [2, 0], [3, 0], [4, -1], [5, 1]]
        >>> chain = NestedVarianceAnalyzer().fit(X, [0.1, 1.1, 1.8, 2.8, 4.1, 5.1])
        >>> chain.transform([[6, 1]]).tolist()
        [[6]]
        """
        selected_indices, X = self.get_support(indices=True), collect_frame(X)
        if not self._predictor.estimate.columns:
            warnings.warn(
                f"The selected model has no terms, so {self.get_feature_names_out().tolist()} was "
                "rejected. transform returns it only because the next pipeline step requires at "
                "least one column. Use keep to force terms into the model.",
                stacklevel=3,
            )
        output_container = self._output_container or get_config()["transform_output"]
        if output_container == "pandas" and not isinstance(X, pd.DataFrame):
            # scikit-learn would convert another library's frame through one array of objects.
            X = convert_to_pandas(X)
        frame = wrap_eager_frame(X)
        if frame is None or (has_only_numeric_columns(frame) and self.terms is None):
            # Array output requires NumPy dtypes, which do not include polars' 128-bit integers.
            return super().transform(convert_to_pandas(X) if output_container == "default" else X)
        # Columns that no term uses may hold any values, so they are dropped without validation.
        validate_data(self, X, skip_check_array=True, reset=False)
        selected_columns = frame[:, selected_indices.tolist()].to_native()
        if not has_only_numeric_columns(frame):
            return selected_columns
        ensure_all_finite = "allow-nan" if self.missing == "drop" else True
        return check_array(convert_to_pandas(selected_columns), ensure_all_finite=ensure_all_finite)


class ConditionalSelectorMixin:
    """Hides the selector's methods for the families that have no input columns to select.

    This class cannot inherit from the selector: the ``set_output`` machinery would wrap the
    methods again and discard their availability conditions.
    """

    transform = require_family_method("transform")(FrameSelectorMixin.transform)
    fit_transform = require_family_method("transform")(FrameSelectorMixin.fit_transform)
    inverse_transform = require_family_method("transform")(FrameSelectorMixin.inverse_transform)
    get_support = require_family_method("transform")(FrameSelectorMixin.get_support)
    get_feature_names_out = require_family_method("transform")(
        FrameSelectorMixin.get_feature_names_out
    )
