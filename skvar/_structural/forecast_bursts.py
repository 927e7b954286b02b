"""Leave a past burst of extreme values out of the data from which a forecast is estimated."""

import numpy as np

from . import priors
from .forecast_posterior import count_recent_rows
from .kalman import DIFFUSE_VARIANCE, STEP, StateSpaceData


def mask_bursts(data: StateSpaceData) -> StateSpaceData:
    """Return `data` without the bursts that neither recur nor reach the recent rows.

    A burst is a cluster of extreme differences. It would dominate the likelihood, and so select a
    random walk for the quiet rows too. The level is unknown after it.
    """
    sizes = np.abs(data.values[1:] - data.values[:-1])
    recent_count = min(count_recent_rows(sizes.size), sizes.size // 2)
    threshold = priors.MIN_OUTLIER_SCORE * np.partition(sizes, -recent_count)[-recent_count]
    if not 0 < threshold < sizes.max():
        return data
    rows = 1 + np.flatnonzero(sizes > threshold)
    clusters = np.split(rows, 1 + np.flatnonzero(np.diff(rows) > priors.MAX_RUN_LENGTH + 1))
    if len(clusters) > priors.MAX_UNIQUE_EVENTS or rows[-1] >= data.values.size - recent_count:
        return data
    data = StateSpaceData(*(part.copy() for part in data))
    for first, last in (cluster[[0, -1]] for cluster in clusters):
        if last - first > priors.MAX_RUN_LENGTH:  # A shorter one is a step or an outlier.
            data.values[first:last] = data.values[first - 1]
            data.is_counted[first : last + 1] = False
            data.interventions[:, first : last + 1] = 0.0
            data.interventions[STEP, first : last + 1] = DIFFUSE_VARIANCE
    return data
