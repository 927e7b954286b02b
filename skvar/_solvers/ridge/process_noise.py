"""The state-space form of the ridge penalty, for gaps of any length.

The state at a time is x = (level, slope, curvature), truncated to the penalty's order. Across a
gap h it becomes F(h)·x + U(h)·e, with the transition and noise loading matrices

    F(h) = [[1, h, h²/2],      U(h) = [[1, h/2, h²/6],
            [0, 1, h   ],              [0, 1,   h/2 ],
            [0, 0, 1   ]],             [0, 0,   1   ]].

The penalty is the minimum of Σ e²/variance over all gaps and components of the process noise e.
For integer gaps it equals the sum of squared differences, minimized over the missing values.
"""

from typing import Any

import numpy as np

from ..._utils.compilation import compile_inline_finite


@compile_inline_finite
def compute_noise_variances(span: Any, gap: Any, order: int) -> tuple[Any, Any, Any]:
    """Return the three variances of e accumulated over `span` steps of a gap of length `gap`.

    `span` and `gap` are scalars or arrays of the same shape.
    """
    # These rates make the continuous-time random walk match the discrete one at integer steps.
    squared_step = np.minimum(gap, 1.0) ** 2
    if order == 3:
        level_rate = squared_step * squared_step * (1 / 30)
    else:
        level_rate = squared_step * (1 / 6) if order == 2 else 1.0
    slope_rate = squared_step / 4 if order == 3 else 1.0 if order == 2 else 0.0
    curvature_rate = 1.0 if order == 3 else 0.0
    second_moment = span * span * (1 / 12)
    return (
        span * (level_rate + second_moment * (slope_rate + 0.2 * second_moment * curvature_rate)),
        span * (slope_rate + second_moment * curvature_rate),
        span * curvature_rate,
    )
