"""Putting kernels, the task table and the memory plan together into a `Program`."""
