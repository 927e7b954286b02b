"""The source of a regression's offset: the `offset` argument, or a column of X."""

from typing import Any, NamedTuple

from .variables import FrameOrArray, get_column


class OffsetSource(NamedTuple):
    """Selects the offset of the training rows and of new rows."""

    #: The value of the `offset_column` parameter.
    column: Any
    #: The index of that column in X, or None if the offset is an argument.
    feature: int | None
    #: Whether `fit` received a nonzero `offset` argument.
    is_argument_required: bool = False

    def get_offset(self, table: FrameOrArray, offset: Any) -> Any:
        """Return the unvalidated offset of the rows of `table`, given the `offset` argument."""
        if self.feature is not None:
            if offset is not None:
                raise ValueError(
                    f"offset must be None, because offset_column={self.column!r} supplies the "
                    "offset. Pass other values, such as 0, in that column of X."
                )
            return get_column(table, self.feature)
        if offset is None and self.is_argument_required:
            raise ValueError(
                "Prediction and scoring require offset, because fit received one; got offset=None. "
                "Pass the offset of these rows, or offset=0 to omit it. scikit-learn's scorers "
                "pass only X, so in a search store the offset in X and set offset_column."
            )
        return offset
