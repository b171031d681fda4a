"""Columns of Arrow data, read in place, and what a model remembers of them."""
