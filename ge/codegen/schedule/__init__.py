"""From kernels to steps over buffers: their order, their streams and updates in place."""
