"""Derivatives and batching: ops that hold a graph, and whose bodies transform its primitives."""
