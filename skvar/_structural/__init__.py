"""The structural time series model behind `lam="auto"`."""
