"""The CUDA backend. Each `.cu` file holds the kernels that the module of its name launches."""
