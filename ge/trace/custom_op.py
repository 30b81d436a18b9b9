"""`ge.custom_op`, whose function is traced as those of `ge.jit` are."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ge.errors import GEError
from ge.ops.core import current, custom
from ge.trace.flow.hooks import Flow
from ge.trace.state.plan import History, Plan
from ge.trace.state.recording import Recording
from ge.trace.state.tape import Tape


def _traced(function: Callable[..., Any], *inputs: Any, **attrs: Any) -> Any:
    """Call `function` with hooks, and with what it closes over as constants. A `ge.jit` caller then guards those."""
    recording = Flow.equip(Recording(Plan(History(), is_frozen=True), Tape((), {}, {})))
    try:
        with recording.without_effects():
            results = recording.hooks.callee(recording.load_constant(function, "an op"))(*inputs, **attrs)
    except GEError:  # it may only have an effect, such as a print, which is then had while the graph is built
        return function(*inputs, **attrs)
    if (scope := current()) and isinstance(scope.root, Recording):
        recording.guard_frozen_arrays()
        scope.root.tape.guard("{}((), {{}}, {{}}) is None", recording.tape.function(["return None"]))
    return results


def custom_op(
    function: Callable[..., Any] | None = None, *, name: str | None = None, onnx: custom.OnnxTypes = ()
) -> Any:
    """Make an op of a function of `es` ops and NumPy's functions. It is one node to passes, and fuses like any other.

    Positional parameters are its inputs, and keyword-only ones its attributes. `onnx` names the ONNX op types that it
    stands for, as in "com.example::Swish". Without `function`, the result is a decorator.
    """

    def declare(function: Callable[..., Any]) -> custom.CustomOp:
        return custom.from_function(function, functools.partial(_traced, function), name, onnx)

    return declare if function is None else declare(function)
