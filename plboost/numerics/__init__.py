"""Arithmetic that gives the same bits on every machine: exact sums, exp and log, order statistics and hashes."""
