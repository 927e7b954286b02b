"""The priors of the structural model. `docs/model.md` tabulates them.

A cost is minus twice a log prior probability, so it is in the units of a deviance. n is the number
of distinct times.
"""

# The trend and the noise.
LINE_COST = -0.6
"""A straight line, relative to each cutoff frequency of the integrated random walk."""
EDF_COST = 0.25
"""Each degree of freedom of the trend beyond a line, and each knot of the lasso fit when λ is
selected."""
PARAMETER_COST = 2.0
"""Each parameter of the noise, of a band-limited trend or of a forecast's trend, and a Box–Cox
power."""
BASE_CORRELATION_TIME = 3.0
"""Longest correlation time of the noise in a very short series, in rows."""
CORRELATION_TIME_FRACTION = 0.02
"""The fraction of n that is added to that limit."""
MAX_BIN_WEIGHT = 60
"""Most cosine coefficients that one bin of the Whittle likelihood counts for."""
MIN_RELATIVE_SCALE = 0.2
"""Floor of a local noise scale, relative to the mean. A constant segment would have none."""
MIN_RELATIVE_INFORMATION = 0.02
"""A zero count with under this fraction of the information of a small count has a residual of
nearly zero at any dispersion, so it is left out of the likelihood."""
SMALL_COUNT_QUANTILE = 0.1
"""That small count, as a quantile of the positive ones."""

# Interventions and outliers.
INTERVENTION_COST = 1.5
"""Each outlier, step, slope change or pulse, and a local noise scale or overdispersion, as a
multiple of log 3n."""
MIN_PULSE_WIDTH = 0.6
"""Least standard deviation of a pulse, in rows. A narrower one is an outlier."""
PULSE_HALF_LENGTH = 2.0
"""A pulse lasts this many standard deviations to either side, and must fit within the series."""
MIN_OUTLIER_SCORE = 8.0
"""A gross outlier lies this many standard deviations from its prediction."""
OUTLIER_FRACTION = 0.01
"""Largest fraction of the rows that can be gross outliers, unless that is under
`MAX_RUN_LENGTH`."""
MAX_RUN_LENGTH = 2
"""Most gross outliers in a row. More are a peak."""
MAX_BURST_LENGTH = 8
"""Steps that are more rows apart enclose a level, and a wider pulse is trend."""
SENTINEL_DISTANCE = 100.0
"""A repeated value this many ranges beyond all others is a code for a missing value."""

# Seasons and calendar effects.
SEASON_COST = 3.0
"""Each period, sinusoid or calendar term, besides the cost of the search for it."""
MIN_SEASON_LENGTH = 12
"""Least n in which seasons or outliers are detected."""
MIN_CYCLE_COUNT = 10
"""A sinusoid with this many cycles is a season. With fewer it is part of the trend."""
MIN_LINE_FRACTION = 0.02
"""A cycle with a smaller fraction of the seasonal variance is a remnant of the seasons."""
PERIOD_TOLERANCE = 3.0
"""A period within this many standard errors of a candidate or a whole number is rounded to it."""
PERIODS_PER_KNOT = 1.618034
"""Knot spacing of the spline that detrends a pattern. The golden ratio keeps the spline's aliases
away from every harmonic."""
EM_STEPS = 10
"""EM iterations that pool the harmonics' rates of change. More pool them more strongly."""
MAX_DAY_LAG = 3
"""Days from a holiday that may have an effect. Beyond the first, it must be significant."""
RECENTERING_RANGE = (0.2, 0.4)
"""Under a link, the trend passes from the mean θ of a cycle to the θ of its mean as their
difference crosses this range. A day that is always closed would take the first to −∞."""

# Changes.
MAX_PERSISTENCE_FRACTION = 1 / 6
"""In `changes`, the longest correlation time of AR(1) plus white noise, as a fraction of n."""
MEDIAN_WINDOW = 21
"""Rows in the running medians that make its local noise scale robust to changes."""
GRADUAL_CHANGE_COUNT = 3
"""A gradual slope change has a start, an end and a variance, and costs as much as this many
changes."""

# Bands.
BAND_INFLATION_ROWS = 55
"""The variance of a default trend is multiplied by 1 plus this number over n, since in a short
series the trend absorbs part of any persistent noise."""
MIN_CALIBRATION_WINDOW = 100
"""Least number of rows over which a loss's working residuals are compared with the model's."""
UNDERSMOOTHING_FACTOR = 1.35
"""Factor on the trend's cutoff frequency for the standard errors of coefficients."""

# Forecasts.
FORECAST_TEMPERATURE = 2.0
"""Divisor of a forecast model's log likelihood, since the grid lacks the true model."""
LOG_FORECAST_COST = 12.0
"""A forecast model on the log scale, whose growth is exponential."""
DAMPING_RATES = (0.05, 0.25)
"""Rates per step at which a changing slope may decay."""
RECENT_EXPONENT = 2 / 3
"""Of n rows or events, the last n to this power describe the present."""
FORECAST_PRIOR_ROWS = 4
"""Weight, in rows, of the model against the variance and the quantiles of its past errors."""
MAX_UNIQUE_EVENTS = 2
"""Zeros, bursts or steps that occurred at most this often are not expected to recur."""
VARIANCE_POWER = 1.5
"""The variance of intermittent data is this power of the mean: between 1, if the rate of the events
changes, and 2, if their size does."""
