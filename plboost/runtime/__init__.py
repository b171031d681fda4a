"""Compilation, threads and arithmetic: what every kernel stands on."""
