"""Elementwise primitives as LLVM IR on vectors."""
