"""Passes that leave less to compute, on any device."""
