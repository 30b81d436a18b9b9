"""NPBench's NumPy kernels under `ge.jit`, as they are, against its ports to Numba and JAX."""
