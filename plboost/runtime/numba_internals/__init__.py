"""Short cuts through Numba's compiler. Nothing outside this folder depends on them."""
