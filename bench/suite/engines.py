"""How each engine runs a micro-benchmark."""

from __future__ import annotations

import functools
import string
import timeit
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import ge
from bench.suite.cases import Array, Call, Case
from ge.device import host


class Engine(NamedTuple):
    title: str
    is_peer: bool = True  # or else a form of ge


ENGINES = {
    "ge": Engine("ge", is_peer=False),
    "numpy": Engine("NumPy"),
    "jax": Engine("jax.jit"),
    "ort": Engine("ONNX Runtime"),
    "openvino": Engine("OpenVINO"),
    "torch": Engine("torch.compile"),
    "static": Engine("ge, static shapes", is_peer=False),
    "jit": Engine("ge, from @ge.jit", is_peer=False),
    "single": Engine("ge, one stream", is_peer=False),
    "one": Engine("ge, one thread, idle machine", is_peer=False),
}


class Namespace:
    """An array module, with a `scan`."""

    def __init__(self, module: ModuleType, scan: Callable[..., Any]) -> None:
        self._module, self.scan = module, scan

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _python_scan(step: Callable[[Array, Array], tuple[Array, Array]], carry: Array, xs: Array) -> tuple[Array, Array]:
    ys = []
    for x in xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, np.stack(ys)


_NUMPY = Namespace(np, _python_scan)
vars(_NUMPY).update(vars(np))  # so that NumPy's calls do not pay for the hook


def in_float64(case: Case) -> Array:
    arguments, constants = case.data()
    return case.function(_NUMPY, **{name: x.astype(np.float64) for name, x in (arguments | constants).items()})


def _bound(case: Case, xp: Namespace) -> tuple[Callable[..., Array], list[Array]]:
    """The function closed over its namespace and constants, and its arguments."""
    arguments, constants = case.data()
    for constant in constants.values():
        constant.flags.writeable = False
    return lambda *arrays: case.function(xp, *arrays, **constants), list(arguments.values())


def with_numpy(case: Case) -> Call:
    arguments, constants = case.data()
    return functools.partial(case.function, _NUMPY, *arguments.values(), **constants)


def with_ge(case: Case) -> Call:
    function, arguments = _bound(case, Namespace(np, ge.scan))
    jitted = ge.jit(function)
    return lambda: jitted(*arguments)


def with_jax(case: Case, numpy_in_and_out: bool = False) -> Call:
    import jax

    function, arguments = _bound(case, Namespace(jax.numpy, jax.lax.scan))
    jitted = jax.jit(function)
    if numpy_in_and_out:
        return lambda: np.asarray(jitted(*arguments))
    resident = jax.device_put(arguments)
    return lambda: jitted(*resident).block_until_ready()


def with_torch(case: Case) -> Call:
    from bench.suite import torch_peer

    return torch_peer.compiled(case)


def onnx_session(model: str | bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = host.thread_count()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _with_onnx_body(case: Case, body: str) -> Call:
    """Run one ONNX form of a case. In `body`, `$name` is the last size of that constant."""
    import onnx

    arguments, constants = case.data()
    inputs = ", ".join(f"float{list(x.shape)} {name}" for name, x in arguments.items())
    body = string.Template(body).substitute({name: x.shape[-1] for name, x in constants.items()})
    model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["" : 23]> case ({inputs}) => (out) {{ {body} }}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in constants.items())
    session = onnx_session(model.SerializeToString())
    return lambda: session.run(["out"], arguments)[0]


def with_onnxruntime(case: Case) -> Call:
    def trial(body: str) -> float:
        return min(timeit.repeat(_with_onnx_body(case, body), number=1, repeat=20))

    # One session at a time, since an idle one's threads spin.
    return _with_onnx_body(case, min(case.onnx_bodies, key=trial) if case.onnx_bodies[1:] else case.onnx_bodies[0])
