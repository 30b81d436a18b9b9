"""From a graph of primitives to kernels in loop IR."""
