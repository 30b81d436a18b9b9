"""Functions over GE ops, which the frontends and the NumPy layer share."""
