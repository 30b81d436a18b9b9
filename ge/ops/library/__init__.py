"""Functions over GE ops, which the frontends and the NumPy layer share, and Python's operators on tensors."""
