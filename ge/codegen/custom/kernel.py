"""`ge.custom_kernel`: an op whose body is a `CustomCall` of the user's loops."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable
from inspect import Parameter
from typing import Any

import numpy as np

from ge.codegen.custom.captured import snapshot
from ge.codegen.custom.code import Argument, Code, Portable
from ge.errors import ArgumentError, GEError
from ge.graph import TensorType, dtypes
from ge.ops.core import Tensor, as_dim, as_tensor, guards
from ge.ops.core.custom import CustomOp, OnnxTypes, return_annotation, signature_of
from ge.ops.core.operands import OPS, default_dtype
from ge.ops.flow.custom_call import CustomCall
from ge.support import locks


def _positional(signature: inspect.Signature) -> list[Parameter]:
    return [p for p in signature.parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _computable(x: Tensor) -> Tensor:
    """`x`, as float32 if it is a half float, which Numba lacks."""
    return OPS["Cast"](x, dst_type=dtypes.F32) if x.dtype in dtypes.HALVES else x


def _attribute(value: Any) -> Tensor | None:
    """The input that carries an attribute, so that one compilation serves all its values; None if none can."""
    if value is None or isinstance(value, str | np.dtype):
        return None
    if isinstance(value, np.ndarray):
        return as_tensor(value)
    return as_tensor(value, {"f": dtypes.F64, "i": dtypes.I64, "b": dtypes.BOOL}[default_dtype(value).kind])


def _output_types(described: Any) -> list[TensorType]:
    """The types that an `outputs` function describes, each by a tensor or by a pair of a shape and a dtype."""

    def is_one(item: Any) -> bool:
        is_pair = isinstance(item, list | tuple) and len(item) == 2
        return isinstance(item, Tensor) or (is_pair and isinstance(item[1], np.dtype | type | str | dtypes.DataType))

    def output_type(item: Any) -> TensorType:
        if isinstance(item, Tensor):
            return TensorType(item.dtype, tuple(map(as_dim, item.shape)))
        sizes = item[0] if isinstance(item[0], list | tuple) else [item[0]]
        result = TensorType(dtypes.as_dtype(item[1]), tuple(map(as_dim, sizes)))
        for size in result.shape:
            guards.require_at_most(0, size, f"the output {result} has a negative size", "Check the inputs' sizes.")
        result.check_limits()
        return result

    items = [described] if is_one(described) else described
    try:
        if isinstance(items, list | tuple) and all(map(is_one, items)):
            return list(map(output_type, items))
    except TypeError as error:
        if isinstance(error, GEError):
            raise
    remedy = "Return an input, or a pair of a shape of ints and a dtype, for each output."
    raise ArgumentError(f"its outputs function returns {described!r}", remedy)


class _Body:
    def __init__(self, loops: Callable[..., None], name: str, outputs: Callable[..., Any] | None) -> None:
        self._loops, self._name, self.__doc__ = loops, name, loops.__doc__
        self._codes: dict[Hashable, Code] = {}
        own = inspect.signature(loops)
        arrays = _positional(own)
        others = [p for p in own.parameters.values() if p not in arrays]
        if outputs is None:
            inputs, self._describe, self._wanted = arrays[:-1], lambda first, *rest: first, []
        else:
            rule = signature_of(outputs, "outputs")
            inputs = [p.replace(default=given.default) for p, given in zip(arrays, _positional(rule), strict=False)]
            takes_all = any(p.kind is p.VAR_KEYWORD for p in rule.parameters.values())
            self._describe, self._wanted = outputs, [p.name for p in others if takes_all or p.name in rule.parameters]
            try:
                rule.bind(*inputs, **dict.fromkeys(self._wanted))
            except TypeError as error:
                remedy = "Give it a parameter for each input, and after a *, the attributes that it needs."
                raise ArgumentError(f"the outputs function of {name} does not fit it: {error}", remedy) from None
        self._output_count = len(arrays) - len(inputs)
        if not self._output_count or not (inputs or outputs):
            remedy = f"It takes its inputs and then the arrays that it fills, as in def {name}(x, y)."
            raise ArgumentError(f"custom kernel {name} has no parameter left for an output", remedy)
        self.signature = inspect.Signature([*inputs, *others], return_annotation=return_annotation(self._output_count))

    def __call__(self, *inputs: Tensor | None, **attrs: Any) -> list[Tensor]:
        types = _output_types(self._describe(*inputs, **{name: attrs[name] for name in self._wanted}))
        if len(types) != self._output_count:
            cause = f"its outputs function describes {len(types)} outputs, but its loops take {self._output_count}"
            raise ArgumentError(cause, "Give that function a parameter for each input.")
        operands: list[Tensor] = []

        def passed(x: Tensor | None, constant: Any = None) -> Argument:
            if x is None:
                return Argument("constant", value=constant)
            operands.append(x := _computable(x))
            return Argument("input" if x.ndim else "number", x.dtype, x.ndim)

        arguments = (
            *(passed(x) for x in inputs),
            *(Argument("output", dtypes.widened(item.dtype), len(item.shape)) for item in types),
            *(passed(_attribute(value), value) for value in attrs.values()),
        )
        key = arguments, snapshot(self._loops)
        code = self._codes.setdefault(key, Code(self._name, functools.partial(self._compile, arguments)))
        computed = tuple(dtypes.widened(item.dtype) for item in types)
        results = CustomCall(operands, code=code, dtypes=computed, shapes=tuple(item.shape for item in types))
        return [
            y if y.dtype == item.dtype else OPS["Cast"](y, dst_type=item.dtype)
            for y, item in zip(results, types, strict=True)
        ]

    def _compile(self, arguments: tuple[Argument, ...]) -> Portable:
        with locks.delaying_fork(), locks.uninterrupted():
            from ge.codegen.custom.portable import portable  # it imports Numba

            return portable(self._loops, self._name, arguments)


def custom_kernel(
    function: Callable[..., None] | None = None,
    *,
    outputs: Callable[..., Any] | None = None,
    name: str | None = None,
    onnx: OnnxTypes = (),
) -> Any:
    """Make an op of Python loops, which Numba compiles into one task of the model and of its `.om` file.

    The function takes its inputs, then zeroed arrays to fill as its outputs, and then keyword-only attributes.
    `outputs` takes the inputs, and any of the attributes, and returns an input or a `(shape, dtype)` for each output.
    Without it, there is one output, like the first input. `name` and `onnx` are as for `custom_op`.
    """

    def declare(function: Callable[..., None]) -> CustomOp:
        loops = getattr(function, "py_func", function)  # of a function that has Numba's own decorator
        if not inspect.isfunction(loops):
            raise ArgumentError(f"a custom kernel must be a Python function, not {loops!r}", "Give options by keyword.")
        body = _Body(loops, name or loops.__name__, outputs)
        return CustomOp(body, name or loops.__name__, body.signature, onnx)

    return declare if function is None else declare(function)
