"""A graph compiler for NumPy-style code, with fused native kernels and an emulated Ascend device."""

import ge.trace.numpy  # noqa: F401  (it teaches traced values NumPy's functions)
from ge import offline_compile
from ge.codegen.custom.kernel import custom_kernel
from ge.compiler import compile, estimate
from ge.compiler.session import Session
from ge.errors import GEError, UnsupportedError
from ge.graph import Graph
from ge.graph.dtypes import DataType
from ge.loading import load, load_bundle
from ge.model.model import Model
from ge.profiling.comparison import compare
from ge.trace.constant import constant
from ge.trace.control import cond, scan, while_loop
from ge.trace.custom_op import custom_op
from ge.trace.jit import jit

__all__ = [
    "DataType",
    "GEError",
    "Graph",
    "Model",
    "Session",
    "UnsupportedError",
    "compare",
    "compile",
    "cond",
    "constant",
    "custom_kernel",
    "custom_op",
    "estimate",
    "jit",
    "load",
    "load_bundle",
    "offline_compile",
    "scan",
    "while_loop",
]
