"""`jit`, pytrees, NumPy dispatch and control flow."""
