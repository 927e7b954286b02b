"""Input parsing, lag structure, likelihood and forecasting for the time series families."""
