"""Users' ops: how they are declared, the table of those that exist now, and their expansion into ge's own."""

from __future__ import annotations

import inspect
import itertools
import keyword
import re
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Parameter
from typing import Any

import numpy as np

from ge.errors import ArgumentError, CustomOpError, GEError, is_library_file
from ge.graph import Expr, Graph, Value, dtypes
from ge.graph.constants import freeze
from ge.graph.ir import Attrs, Operands
from ge.graph.subclasses import plain_array
from ge.ops.core.interpreter import rebuild
from ge.ops.core.operands import OPS, as_tensor, default_dtype, leaves, strong_dtype
from ge.ops.core.registry import Composite
from ge.ops.core.scope import Mode, Scope, active, current, suspended
from ge.ops.core.tensor import Size, Tensor, expose
from ge.support import plugins

OnnxTypes = str | Sequence[str]  # each is "Type" or "domain::Type"

_KINDS = {"int": "Dim", "float": "float", "bool": "bool", "str": "str"}  # from annotations, to those of an `Op`
_RESERVED = frozenset({"Data", "NetOutput"})  # the types of nodes that are not ops


class CustomOp(Composite):
    """An op whose body is a user's. Its nodes refer to it, so a later op of the same name does not change them."""

    is_listed = False

    def __init__(self, body: Callable[..., Any], name: str, signature: inspect.Signature, onnx: OnnxTypes) -> None:
        def function(*tensors: Any, **attrs: Any) -> Any:
            return self._run(body, tensors, attrs)

        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise ArgumentError(f"a custom op cannot be called {name!r}", 'Give it a name, as in name="MyOp".')
        if name in _RESERVED or (name in OPS and name not in plugins.shared.ops):
            raise ArgumentError(f"{name} is the name of a built-in op", 'Give yours another, with name="...".')
        function.__signature__ = _declaration(name, signature)  # type: ignore[attr-defined]
        function.__doc__ = self.__doc__ = body.__doc__
        self.__name__, self.__signature__ = name, signature
        self.onnx_types = tuple(map(_onnx_type, onnx if isinstance(onnx, list | tuple) else [onnx]))
        self.plugin = _running_plugin()
        super().__init__(function, name, dtypes.REAL, None)

    def register(self) -> None:
        with plugins.lock:
            previous = plugins.shared.ops.get(self.name)
            other_file = previous.plugin if previous and self.plugin else None
            if other_file and other_file != self.plugin and plugins.is_loaded(other_file):
                raise ArgumentError(f"{other_file} defines the op {self.name} too", "Rename one of them.")
            _set(self.name, self)
            if self.plugin:
                plugins.on_unload(partial(self._restore, previous))
            elif previous and current() is None:  # a traced function that defines an op would never be up to date
                plugins.invalidate()

    def _restore(self, previous: CustomOp | None) -> None:
        if plugins.shared.ops.get(self.name) is self:
            _set(self.name, previous)

    def _operands(self, scope: Scope, arguments: Mapping[str, Any]) -> Operands:
        """Make tensors of the inputs. Python floats take the dtype of the first float array, and ints are int64."""
        given = {spec.name: x for spec in self.inputs if (x := arguments[spec.name]) is not None}
        floats = next((dtype for x in given.values() if (dtype := strong_dtype(x)) in dtypes.FLOATS), dtypes.F32)
        wanted = {"f": floats, "i": dtypes.I64, "b": dtypes.BOOL}
        try:
            for name, x in given.items():
                given[name] = as_tensor(x, strong_dtype(x) or wanted[default_dtype(x).kind])
        except GEError as error:
            error.subject = self.name
            raise
        return super()._operands(scope, {**arguments, **given})

    def _attrs(self, arguments: Mapping[str, Any]) -> Attrs:
        def plain(name: str, x: Any) -> Any:
            if isinstance(x, list | tuple):
                return tuple(plain(name, item) for item in x)
            if isinstance(x, np.ndarray):
                return freeze(np.asarray(plain_array(x, f"attribute {name} of {self.name}"), dtypes.as_dtype(x.dtype)))
            if isinstance(x, type | np.dtype | dtypes.DataType):
                return dtypes.as_dtype(x)
            x = x.item() if isinstance(x, np.generic) else x.dim if isinstance(x, Size) else x
            if x is None or isinstance(x, int | float | str | Expr):
                return x
            remedy = "Pass it as an input." if isinstance(x, Tensor) else "Use numbers, text, dtypes, lists or arrays."
            raise ArgumentError(f"{self.name}: attribute {name} cannot be a {type(x).__name__}", remedy)

        return super()._attrs({name: plain(name, arguments[name]) for name in self.attributes})

    def _packed(self, results: list[Any]) -> Any:
        return results[0] if len(results) == 1 else tuple(results)

    def _apply(self, scope: Scope, operands: Operands, attrs: Attrs) -> tuple[Value, ...]:
        if scope.root.inlines_custom_ops:
            return self._inline(scope, operands, attrs)
        return super()._apply(scope, operands, attrs)

    def _run(self, body: Callable[..., Any], tensors: Sequence[Any], attrs: Attrs) -> list[Tensor]:
        scope = active()

        def exposed(x: Any) -> Any:
            return tuple(map(exposed, x)) if isinstance(x, tuple) else expose(x, scope) if isinstance(x, Expr) else x

        try:
            results = list(leaves(body(*tensors, **{name: exposed(x) for name, x in attrs.items()})))
        except Exception as error:
            raise _located(error) from None
        if not results or any(y is None for y in results):
            raise CustomOpError("its function returns nothing", "Return its outputs, or use ge.custom_kernel.")
        return list(map(as_tensor, results))


def _located(error: Exception) -> Exception:
    """`error` with the line of the op's function in its cause, since its source becomes the line that applied it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library_file(frame.filename)]
    if not frames:
        return error
    last = next(frame for frame in reversed(frames) if frame.filename == frames[0].filename)
    place = f"its function failed in {last.filename}, line {last.lineno}"
    if not isinstance(error, GEError):
        return CustomOpError(f"{place}: {type(error).__name__}: {error}")
    error.cause = ": ".join(filter(None, [place, error.subject, error.cause]))
    return error


def _declaration(name: str, signature: inspect.Signature) -> inspect.Signature:
    """A user's signature, annotated as an `Op` reads it."""
    declared = []
    for parameter in signature.parameters.values():
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            raise ArgumentError(f"custom op {name} takes {parameter}", "Name each of its inputs and attributes.")
        is_optional = parameter.default is None
        if parameter.kind is Parameter.KEYWORD_ONLY:
            text = str(getattr(parameter.annotation, "__name__", parameter.annotation))
            is_optional, text = is_optional or text.endswith(" | None"), text.removesuffix(" | None")
            if parameter.annotation is Parameter.empty and isinstance(parameter.default, float | bool):
                text = "bool" if isinstance(parameter.default, bool) else "float"
            kind = _KINDS.get(text, "Any")
        elif parameter.default is Parameter.empty or is_optional:
            parameter, kind = parameter.replace(kind=Parameter.POSITIONAL_OR_KEYWORD), "Other"
        else:
            cause = f"the input {parameter.name} of custom op {name} has a default other than None"
            raise ArgumentError(cause, f"Attributes follow a *, as in def {name}(x, *, {parameter}).")
        declared.append(parameter.replace(annotation=f"{kind} | None" if is_optional else kind))
    return inspect.Signature(
        declared, return_annotation=return_annotation(_declared_count(signature.return_annotation))
    )


def return_annotation(count: int) -> str:
    """The annotation of `count` outputs. Only a pass's pattern, which has no types to run the op on, relies on it."""
    return f"tuple[{', '.join(['Tensor'] * count)}]" if count > 1 else "Tensor"


def _declared_count(annotation: Any) -> int:
    """The number of outputs that a return annotation promises: the items of a tuple, or else one."""
    text = str(annotation)
    if not re.match(r"(typing\.)?[Tt]uple\[", text):
        return 1
    depths = itertools.accumulate((letter == "[") - (letter == "]") for letter in text)
    return 1 + sum(letter == "," and depth == 1 for letter, depth in zip(text, depths, strict=True))


def _onnx_type(given: Any) -> tuple[str, str]:
    domain, _, op_type = given.strip().rpartition("::") if isinstance(given, str) else ("", "", "")
    if not op_type:
        raise ArgumentError(f"{given!r} is not an ONNX op type", 'Write onnx="Type" or onnx="domain::Type".')
    return "" if domain == "ai.onnx" else domain, op_type


def _running_plugin() -> str | None:
    """The plug-in whose own code is running. A package that it imports is not loaded again, so its ops must stay."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_code.co_filename if frame and frame.f_code.co_filename == plugins.loading() else None


def _set(name: str, op: CustomOp | None) -> None:
    """Define or remove an op, among the custom ones and in the table of all."""
    plugins.shared.ops.pop(name, None)
    if op:
        plugins.shared.ops[name] = OPS[name] = op
    else:
        del OPS[name]


def defined() -> dict[str, CustomOp]:
    """The custom ops that there are, with the plug-ins brought up to date."""
    with suspended(), plugins.lock:
        plugins.refresh()
        return dict(plugins.shared.ops)


def bound_to(domain: str, op_type: str) -> CustomOp | None:
    """The latest op that stands for an ONNX op type."""
    with plugins.lock:
        return next((op for op in reversed(plugins.shared.ops.values()) if (domain, op_type) in op.onnx_types), None)


def named(op_type: str) -> CustomOp | None:
    """The op that stands for a TensorFlow op type, which is the one of that name."""
    return plugins.shared.ops.get(op_type)


def signature_of(function: Any, role: str) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        raise ArgumentError(f"{role} must be a Python function, not {function!r}", "Give options by keyword.") from None


def from_function(
    function: Callable[..., Any], traced: Callable[..., Any], name: str | None, onnx: OnnxTypes
) -> CustomOp:
    """The op of a user's function. `traced` calls that on tensors."""

    def body(*inputs: Tensor | None, **attrs: Any) -> Any:
        if active().mode is not Mode.EVALUATE:
            return traced(*inputs, **attrs)
        with suspended():  # outside a trace, it gets plain arrays of its own
            return function(*(x if x is None else np.array(x.value.known) for x in inputs), **attrs)

    signature, body.__doc__ = signature_of(function, "a custom op"), function.__doc__
    return CustomOp(body, name or getattr(function, "__name__", ""), signature, onnx)


def expanded(graph: Graph) -> Graph:
    """`graph` with ge's own ops in place of the custom ones, so that it no longer needs their Python functions."""
    if not any(isinstance(node.op, CustomOp) for node in graph.walk()):
        return graph
    scope = Scope(Mode.RECORD, hints=graph.hints)
    scope.inlines_custom_ops = True
    with suspended():
        result = rebuild(graph, scope)
    result.is_replayable &= not scope.exposes_sizes
    return result
