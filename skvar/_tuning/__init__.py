"""Selection of the regularization strength λ, by a criterion or by cross-validation."""
