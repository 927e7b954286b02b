"""The base class of the log-link families whose response cannot be negative."""

from typing import ClassVar

from sklearn.utils import Tags

from ..._data.columns import describe_first_cell
from ..._utils.arrays import Array
from ..family import DataArguments
from .arguments import read_target
from .glm import GlmFamily


class NonnegativeGlmFamily(GlmFamily):
    """A GLM with the log link, in which the likelihood of a zero is maximized as η → −∞."""

    links = ("log",)
    #: The valid responses, for error messages.
    response_description: ClassVar[str]

    @classmethod
    def update_tags(cls, tags: Tags) -> None:
        super().update_tags(tags)
        tags.target_tags.positive_only = True

    def read_response(self, arguments: DataArguments) -> Array:
        y = read_target(arguments.y)
        if (is_negative := y < 0).any():
            raise ValueError(
                f"family={self.settings.family!r} requires {self.response_description}, but y has "
                f"negative values, such as {y[is_negative][0]:g} "
                f"{describe_first_cell(arguments.y, is_negative)}. "
                "Remove such rows, or use another family."
            )
        return y

    def read_training_response(self, arguments: DataArguments) -> Array:
        y = self.read_response(arguments)
        if not y.any():
            raise ValueError(
                f"family={self.settings.family!r} cannot be fitted, because y is all zeros. "
                "Include at least one positive value."
            )
        return y

    def get_boundary_signs(self, response: Array) -> Array:
        return -1.0 * (response == 0)

    def compute_limiting_sample_size(self, y: Array, weights: Array) -> float:
        """Count only the positive responses, because one coefficient can fit many zeros."""
        return self.compute_sample_size(y[y > 0], weights[y > 0])
