"""Rewriting the source of the user's functions, so that what NumPy cannot dispatch goes through hooks."""
