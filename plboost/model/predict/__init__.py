"""Scoring rows with a forest. `scorer.py` chooses between the two predictors."""
