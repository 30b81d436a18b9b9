"""A graph compiler for NumPy-style code, with fused native kernels and an emulated Ascend device."""

import ge.trace.numpy  # it teaches traced values NumPy's functions
import ge.trace.transforms.models  # noqa: F401  (it lets traced functions run models)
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
from ge.trace.transforms.custom import checkpoint, custom_vjp, stop_gradient
from ge.trace.transforms.derivatives import grad, hessian, jacfwd, jacrev, jvp, value_and_grad, vjp
from ge.trace.transforms.mapping import vmap

__all__ = [
    "DataType",
    "GEError",
    "Graph",
    "Model",
    "Session",
    "UnsupportedError",
    "checkpoint",
    "compare",
    "compile",
    "cond",
    "constant",
    "custom_kernel",
    "custom_op",
    "custom_vjp",
    "estimate",
    "grad",
    "hessian",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "load",
    "load_bundle",
    "offline_compile",
    "scan",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
