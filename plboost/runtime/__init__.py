"""What every kernel stands on: compilation and its cache, SIMD vectors, threads, and the machine's resources."""
