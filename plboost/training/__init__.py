"""Training: from raw data to an ensemble. `fit.py` is the place to start."""
