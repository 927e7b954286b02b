"""Classify time series by their spectra, and compare raw with smoothed periodograms.

The recordings are simulated from two AR(2) processes with slightly different peak frequencies.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline

from skvar import PathDisplay, SeriesTransformer, SpectralTrendFilter, SpectrumDisplay
from skvar.datasets import make_ar_process

rng = np.random.default_rng(0)
AR_COEFFICIENTS = {"low": (1.2, -0.7), "high": (1.05, -0.7)}
y = np.repeat(list(AR_COEFFICIENTS), 150)
X = np.array(
    [make_ar_process(256, coefficients=AR_COEFFICIENTS[label], random_state=rng).y for label in y]
)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

transformer = SeriesTransformer(SpectralTrendFilter(penalty="ridge"), log=True)
pipeline = Pipeline([("spectra", transformer), ("classify", KNeighborsClassifier())])
# λ = 0 returns the raw periodogram, and λ = ∞ a linear log spectrum.
param_grid = {"spectra__estimator__lam": [0, 1, 1e2, 1e4, 1e6, np.inf]}
search = GridSearchCV(pipeline, param_grid).fit(X_train, y_train)
lam = search.best_params_["spectra__estimator__lam"]

raw_pipeline = pipeline.set_params(spectra__estimator__lam=0).fit(X_train, y_train)
print("Accuracy on the test set:")
print(f"  {raw_pipeline.score(X_test, y_test):4.0%} from raw periodograms")
print(f"  {search.score(X_test, y_test):4.0%} from spectra smoothed with the tuned λ = {lam:g}")

_, (spectrum_ax, path_ax) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
for label in AR_COEFFICIENTS:
    model = SpectralTrendFilter(lam, penalty="ridge").fit(X[y == label][0])
    SpectrumDisplay.from_estimator(
        model, spectrum_ax, name=label, level=None, n_peaks=0, show_data=False
    )
spectrum_ax.set_title("One recording of each class")
PathDisplay.from_estimator(search, path_ax)
path_ax.set(title="Tuning λ through the pipeline", ylabel="Negative validation accuracy")
plt.show()
