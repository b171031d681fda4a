"""Training: from examples to an ensemble. `fit.py` is the place to start."""
