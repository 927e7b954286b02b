"""Input parsing, design matrices and maximum likelihood fitting for the regression families."""
