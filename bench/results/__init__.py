"""Measurements: their file, their targets, and their tables and chart."""
