"""Profiles: a record of the estimated chip and the measured host, and the page and the trace that show it."""
