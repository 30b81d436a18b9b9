"""Passes that change a graph's inputs and outputs."""
