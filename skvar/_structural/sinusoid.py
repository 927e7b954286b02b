"""The frequency of a sinusoid, by generalized least squares under the structural model."""

import numpy as np

from .._utils.arrays import Array
from .harmonics import Block, build_waves
from .regression import PRIOR_SCALES, compute_gram
from .state_space import Mode

MAX_NEWTON_ITERATIONS = 8
PRIOR_VARIANCES = PRIOR_SCALES[:, None].repeat(2, axis=1)


def fit_sinusoid(times: Array, mode: Mode, frequency: float) -> tuple[float, float, Block, Mode]:
    """Fit the sinusoid near `frequency`, in cycles per step, in place of the pulses of `mode`.

    Returns the frequency, its standard error, the regressors and the mode that includes them.
    """
    times, mode = times - times.mean(), mode.remove_pulses()
    frequency = _refine_frequency(mode, mode.data.values, times, frequency)[0]
    for _ in range(MAX_NEWTON_ITERATIONS):  # The noise and the frequency depend on each other.
        waves, previous = build_waves(times, np.array([frequency])), frequency
        mode = mode.add_block(waves, PRIOR_VARIANCES)
        values = mode.data.values + waves.dot(mode.regression.coef[-2:])
        frequency, error = _refine_frequency(mode, values, times, frequency)
        if abs(frequency - previous) < error:
            break
    return frequency, error, (waves, PRIOR_VARIANCES), mode


def _refine_frequency(
    mode: Mode, values: Array, times: Array, frequency: float
) -> tuple[float, float]:
    """Fit the frequency of a sinusoid in `values` by Gauss–Newton steps, under the noise of `mode`.

    The `times` are centered. Also returns the standard error.
    """
    span, columns = times[-1] - times[0] + 1, np.empty((times.size, 5))
    columns[:, 4] = values
    for _ in range(MAX_NEWTON_ITERATIONS):
        columns[:, :2] = build_waves(times, np.array([frequency]))
        columns[:, 2:4] = columns[:, :2] * (2 * np.pi * times)[:, None]
        gram = compute_gram(mode.data, mode.parameters, columns)
        # The derivative in the frequency is a combination of the last two regressors.
        cosine, sine = np.linalg.solve(gram[:2, :2], gram[:2, 4])
        mixing = np.eye(5)[[0, 1, 2, 4]]
        mixing[2, 2:4] = sine, -cosine
        factor = np.linalg.cholesky(mixing @ gram @ mixing.T)
        step = min(max(factor[3, 2] / factor[2, 2], -0.5 / span), 0.5 / span)
        frequency = min(max(frequency + step, 1 / span), 0.5)
        error = factor[3, 3] / (factor[2, 2] * np.sqrt(mode.problem.residual_count))
        if abs(step) < error:
            break
    return float(frequency), float(error)
