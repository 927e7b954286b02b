"""The functions that a formula can call: those of formulaic, with corrections."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

#: The name, in the evaluation context, of an array of shape (n_samples,). A stateful transform adds
#: each NaN or infinity in its argument to this array, and is evaluated on the finite values.
INVALID_VALUES_NAME = "_skvar_invalid_values_"
#: The name of `convert_booleans` in the evaluation context.
CONVERT_BOOLEANS_NAME = "_skvar_convert_booleans_"

_STATEFUL_NAMES = ("bs", "cc", "center", "cr", "cs", "poly", "scale", "standardize")


@cache
def get_transforms() -> dict[str, Any]:
    """Return the namespace in which the expressions of a formula are evaluated."""
    from formulaic.transforms import TRANSFORMS

    transforms: dict[str, Any] = TRANSFORMS | {
        # As R's bs does, extrapolate the boundary polynomials.
        "bs": partial(TRANSFORMS["bs"], extrapolation="extend"),
        # formulaic 1.2 computes x¹⁰.
        "exp10": partial(np.power, 10.0),
        CONVERT_BOOLEANS_NAME: convert_booleans,
    }
    return transforms | {
        name: _exclude_invalid_values(transforms[name]) for name in _STATEFUL_NAMES
    }


def convert_booleans(values: Any) -> Any:
    """Convert a boolean array or Series to floats, so that True + True is 2 and not True."""
    is_boolean = getattr(getattr(values, "dtype", None), "kind", "") == "b"
    return values.astype(float) if is_boolean else values


def _exclude_invalid_values(transform: Callable[..., Any]) -> Any:
    """Wrap a stateful `transform`, so that a NaN or infinity affects only its own row."""
    from formulaic.utils.stateful_transforms import stateful_transform

    @stateful_transform
    def evaluate_transform(
        x: Any, *args: Any, _state: Any = None, _context: Any = None, **options: Any
    ) -> Any:
        values = np.asarray(x, float)
        invalid_values = (
            np.where(np.isfinite(values), 0.0, values).reshape(len(values), -1).sum(axis=1)
        )
        if not (is_valid := invalid_values == 0).all():
            _context[INVALID_VALUES_NAME][:] += invalid_values
            if not is_valid.any():
                return values if not _state else transform(values, *args, _state=_state, **options)
            transform(values[is_valid], *args, _state=_state, **options)
            values = values[np.where(is_valid, np.arange(len(values)), is_valid.argmax())]
        return transform(values, *args, _state=_state, **options)

    return evaluate_transform
