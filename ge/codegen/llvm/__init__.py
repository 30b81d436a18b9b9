"""Building LLVM IR, compiling it and caching the object code."""

# The names that an emitter is written with, for other rooms to import from here.
# ruff: noqa: F401
from ge.codegen.llvm.function import Function, Variable, either, when
from ge.codegen.llvm.values import Lanes, Ptr, Val, constant, full, select
