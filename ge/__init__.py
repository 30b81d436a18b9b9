"""A graph compiler for NumPy-style code, with fused native kernels and an emulated Ascend device.

Each name is imported when it is first used, so that a program pays only for the parts that it needs.
"""

import importlib.util
from typing import TYPE_CHECKING, Any

from ge.support import locks

if TYPE_CHECKING:
    from ge import offline_compile
    from ge.codegen.custom.kernel import custom_kernel
    from ge.compiler import estimate
    from ge.compiler.session import Session
    from ge.errors import GEError, UnsupportedError
    from ge.graph import Graph
    from ge.graph.dtypes import DataType
    from ge.loading import load, load_bundle
    from ge.model.model import Model
    from ge.model_cache import compile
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

_HOMES = {
    "ge.codegen.custom.kernel": ("custom_kernel",),
    "ge.compiler": ("estimate",),
    "ge.model_cache": ("compile",),
    "ge.compiler.session": ("Session",),
    "ge.errors": ("GEError", "UnsupportedError"),
    "ge.graph": ("Graph",),
    "ge.graph.dtypes": ("DataType",),
    "ge.loading": ("load", "load_bundle"),
    "ge.model.model": ("Model",),
    "ge.profiling.comparison": ("compare",),
    "ge.trace.constant": ("constant",),
    "ge.trace.control": ("cond", "scan", "while_loop"),
    "ge.trace.custom_op": ("custom_op",),
    "ge.trace.jit": ("jit",),
    "ge.trace.transforms.custom": ("checkpoint", "custom_vjp", "stop_gradient"),
    "ge.trace.transforms.derivatives": ("grad", "hessian", "jacfwd", "jacrev", "jvp", "value_and_grad", "vjp"),
    "ge.trace.transforms.mapping": ("vmap",),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _find(name: str) -> Any:
    """A public name, or a package such as `ge.passes`."""
    home = next((module for module, names in _HOMES.items() if name in names), None)
    if not home and (name.startswith("_") or not name.isidentifier() or not importlib.util.find_spec(f"ge.{name}")):
        raise AttributeError(f"module 'ge' has no attribute {name!r}")
    with locks.importing():
        module = importlib.import_module(home or f"ge.{name}")
    return globals().setdefault(name, getattr(module, name) if home else module)


if not TYPE_CHECKING:  # which would let any name pass
    __getattr__ = _find
