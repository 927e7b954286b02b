"""Ridge least squares, by an information filter and smoother."""
