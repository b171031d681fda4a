"""The CPU backend: Numba kernels on a team of threads."""
