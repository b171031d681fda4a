"""The CPU's kernels for shared trees, which have a vector in each leaf. `SharedBackend` describes them."""
