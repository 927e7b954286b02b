"""Estimate the power of two EEG channels in each frequency band, and detect power-line noise.

The recording is simulated. It has low-frequency drift in both channels, an alpha rhythm that is
stronger in the occipital channel, and power-line interference at 50 Hz.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skvar import SpectralTrendFilter, SpectrumDisplay
from skvar.datasets import make_ar_process

SAMPLING_RATE = 200
N_SAMPLES = 6000
FREQUENCY_BANDS = {
    "delta": (1, 4),
    "theta": (4, 8),
    "alpha": (8, 13),
    "beta": (13, 30),
    "mains": (49, 51),
}

rng = np.random.default_rng(0)
ar_coefficients = (2 * 0.98 * np.cos(2 * np.pi * 10 / SAMPLING_RATE), -(0.98**2))
alpha_rhythm = make_ar_process(N_SAMPLES, coefficients=ar_coefficients, random_state=rng).y
line_noise = 5 * np.sin(2 * np.pi * 50.01 * np.arange(N_SAMPLES) / SAMPLING_RATE)
drifts = [
    3 * make_ar_process(N_SAMPLES, coefficients=(0.95,), random_state=rng).y for _ in range(2)
]
eeg_microvolts = pd.DataFrame(
    {"Fz": drifts[0] + 0.1 * alpha_rhythm + line_noise, "Oz": drifts[1] + alpha_rhythm + line_noise}
)

model = SpectralTrendFilter(fs=SAMPLING_RATE, onesided=True).fit(eeg_microvolts)
band_powers = {name: model.band_power(low, high) for name, (low, high) in FREQUENCY_BANDS.items()}
print("Power, in µV²:", pd.DataFrame(band_powers, index=eeg_microvolts.columns).round(1), sep="\n")
print("Peaks:", model.peaks()[["channel", "frequency"]].round(1), sep="\n")

display = SpectrumDisplay.from_estimator(model, show_data=False)
display.ax_.set(xlabel="Hz", ylabel="µV² per Hz")
plt.show()
