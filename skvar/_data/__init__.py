"""Conversion of data frames, dates and weights to sorted numeric arrays, and of results back."""
