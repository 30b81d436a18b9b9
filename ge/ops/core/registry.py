"""What an op is. A GE op is a function of other ops; a primitive has a type rule and a NumPy reference.

Either is declared by a Python function whose signature is the op's: inputs are positional and annotated with the
kinds in `operands`, and attributes are keyword-only.
"""

from __future__ import annotations

import inspect
import operator
import textwrap
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ge.errors import ArgumentError, DTypeError, GEError, OutOfMemoryError, ShapeError
from ge.graph import Array, DType, Expr, Node, Operator, TensorType, Trait, Value, dtypes
from ge.graph.dtypes import as_dtype, short_name
from ge.graph.index_maps import is_placeholder
from ge.graph.ir import Attrs, Operand, Operands, flatten_operands, map_operands
from ge.ops.core import inference, untyped
from ge.ops.core.handle import Handle
from ge.ops.core.operands import OPS, as_tensor, default_dtype, leaves, static_ints, strong_dtype
from ge.ops.core.scope import Mode, Results, Scope, current
from ge.ops.core.tensor import Tensor, as_dim

Prepare = Callable[[Scope, Operands, Attrs], tuple[Operands, Attrs]]

_KNOWN_LIMIT = 1024  # values of up to this many elements are computed while a graph is built


def _flag(x: Any) -> bool:
    if x not in (True, False):
        raise TypeError
    return bool(x)


def _text(x: Any) -> str:
    if not isinstance(x, str):
        raise TypeError
    return x


_ATTRIBUTE_KINDS: dict[str, Callable[[Any], Any]] = {
    "int": operator.index,
    "float": float,
    "bool": _flag,
    "str": _text,
    "Dim": as_dim,
    "DType": as_dtype,
    "Sequence[int]": lambda x: tuple(map(operator.index, x if np.iterable(x) else [x])),
    "Sequence[Dim]": lambda x: tuple(map(as_dim, x)),
}
_INPUT_DTYPES = {"Index": dtypes.INTEGERS, "Mask": dtypes.BOOLS}


class Input(NamedTuple):
    name: str
    kind: str  # Tensor, Index, Mask, Other, Ints or Int
    is_list: bool
    is_optional: bool

    @classmethod
    def declared_by(cls, parameter: inspect.Parameter) -> Input:
        kind = parameter.annotation.removesuffix(" | None")
        return cls(parameter.name, kind.removeprefix("list[").rstrip("]"), "[" in kind, parameter.default is None)


class Op(Operator):
    """The calling convention that every op shares."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        allowed: Collection[DType],
        prepare: Prepare | None = None,
        traits: Trait = Trait.NONE,
    ) -> None:
        super().__init__(name, traits)
        self.function = function
        self.allowed = allowed  # the dtypes of its `Tensor` inputs
        self.prepare, self.has_subgraphs = prepare, prepare is not None
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters.values()
        self.inputs = tuple(Input.declared_by(p) for p in parameters if p.kind is not p.KEYWORD_ONLY)
        self.attributes = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
        kinds = (p.annotation.removesuffix(" | None") for p in self.attributes.values())
        self.has_plain_attributes = not prepare and all(kind in _ATTRIBUTE_KINDS for kind in kinds)
        self.result_form = {"list": list, "tuple": tuple}.get(self.signature.return_annotation.partition("[")[0])
        self.register()

    def register(self) -> None:
        assert self.name not in OPS, f"{self.name} is defined twice"
        OPS[self.name] = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Apply the op in the active scope, or in its operands' graph, or else at once."""
        if untyped.is_recording.get() and (home := untyped.home([*args, *kwargs.values()])):
            arguments = self._arguments(args, kwargs)
            return untyped.record(home, self, arguments, self._attrs(arguments))
        scope = current() or next((x.home() for x in leaves([*args, *kwargs.values()]) if isinstance(x, Handle)), None)
        if scope is None:
            return self._run_at_once(args, kwargs)
        with scope:
            arguments = self._arguments(args, kwargs)
            values = self.bind(scope, self._operands(scope, arguments), self._attrs(arguments))
        return self._packed([Tensor(scope, value) for value in values])

    def _packed(self, results: list[Any]) -> Any:
        return self.result_form(results) if self.result_form else results[0]

    def _run_at_once(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        try:
            with Scope(Mode.EVALUATE):
                result = self(*args, **kwargs)
            arrays = [np.array(tensor.value.known, order="C") for tensor in leaves(result)]
        except OutOfMemoryError:
            raise
        except MemoryError as error:
            raise OutOfMemoryError(f"{self.name}: {error}", "Use smaller arrays.") from None
        return self._packed(arrays)

    def _arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        if len(args) == len(self.inputs) and kwargs.keys() == self.attributes.keys():
            return dict(zip(self.signature.parameters, args, strict=False), **kwargs)
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join([i.name for i in self.inputs] + [f"{name}=" for name in self.attributes])
            raise ArgumentError(f"{self.name}: {error}", f"It takes ({names}).") from None
        bound.apply_defaults()
        return bound.arguments

    def _operands(self, scope: Scope, arguments: Mapping[str, Any]) -> Operands:
        def convert(x: Any, kind: str) -> Value:
            if isinstance(x, Tensor) and not x.weak:
                return x.value_in(scope)
            dtype: DType | None
            if kind == "Tensor":
                given = (arguments[i.name] for i in self.inputs if i.kind == "Tensor")
                data = [item for item in given if item is not None]
                if (dtype := strong_dtype(data)) is None and (dtype := default_dtype(data)) not in self.allowed:
                    dtype = dtypes.F32
            else:
                dtype = {"Mask": dtypes.BOOL, "Other": None}.get(kind, dtypes.I64)
            return as_tensor(x, dtype).value_in(scope)

        operands: list[Operand] = []
        try:
            for spec in self.inputs:
                x = arguments[spec.name]
                if x is None and spec.is_optional:
                    operands.append(None)
                elif not spec.is_list:
                    operands.append(convert(x, spec.kind))
                elif isinstance(x, list | tuple):
                    operands.append(tuple(convert(item, spec.kind) for item in x))
                else:
                    raise ArgumentError(f"input {spec.name} is a list of tensors", "Put it in a list.")
        except GEError as error:
            error.subject = self.name
            raise
        return tuple(operands)

    def _attrs(self, arguments: Mapping[str, Any]) -> Attrs:
        attrs = {}
        for name, parameter in self.attributes.items():
            given, kind = arguments[name], parameter.annotation.removesuffix(" | None")
            convert = None if given is None and kind != parameter.annotation else _ATTRIBUTE_KINDS.get(kind)
            try:
                attrs[name] = convert(given) if convert else given
            except (TypeError, ValueError, OverflowError) as error:
                if isinstance(error, GEError):
                    raise
                wanted = kind.replace("Dim", "int")
                raise ArgumentError(f"{self.name}: attribute {name} must be {wanted}, not {given!r}") from None
        return attrs

    def bind(self, scope: Scope, operands: Operands, attrs: Attrs) -> tuple[Value, ...]:
        """Apply the op to values of `scope`, which must be active. Every op enters a graph through here."""
        if self.prepare:
            operands, attrs = self.prepare(scope, operands, attrs)
        try:
            self._check_dtypes(operands)
            return self._apply(scope, operands, attrs)
        except GEError as error:
            if self.prepare and error.subject and scope.mode is Mode.EVALUATE:
                raise  # it comes from an op in the user's branch or loop body
            # The outermost op has the last word, since that is the one that the user called.
            data = self._data(operands, "Tensor", "Index", "Mask", "Other")
            types = [textwrap.shorten(str(v.type), 400, placeholder=" ...") for v in data]  # a size can fill pages
            listed = " and ".join(filter(None, [", ".join(types[:-1]), *types[-1:]]))
            error.subject = f"{self.name} of {listed}" if types else self.name
            error.source = scope.source()
            raise error.with_traceback(None) from None

    def rebind(self, scope: Scope, node: Node, operands: Operands, attrs: Attrs) -> tuple[Value, ...]:
        """As `bind`, for a copy of `node`."""
        return self.bind(scope, operands, attrs)

    def _data(self, operands: Operands, *kinds: str) -> tuple[Value, ...]:
        return flatten_operands(o for spec, o in zip(self.inputs, operands, strict=True) if spec.kind in kinds)

    def _check_dtypes(self, operands: Operands) -> None:
        shared: DType | None = None
        for spec, operand in zip(self.inputs, operands, strict=True):
            allowed = self.allowed if spec.kind == "Tensor" else _INPUT_DTYPES.get(spec.kind, dtypes.ALL)
            for value in operand if isinstance(operand, tuple) else (operand,) if operand else ():
                dtype = value.type.dtype
                if dtype not in allowed:
                    names = ", ".join(sorted(map(short_name, allowed)))
                    raise DTypeError(f"{spec.name} cannot be {short_name(dtype)}", f"Cast it to one of {names}.")
                if spec.kind == "Tensor":
                    if shared is not None and dtype != shared:
                        raise DTypeError("the operands' dtypes differ", "Cast them to one dtype.")
                    shared = dtype

    def _tensors(self, scope: Scope, operands: Operands) -> list[Any]:
        """The positional arguments of the op's function."""
        arguments: list[Any] = []
        for spec, operand in zip(self.inputs, operands, strict=True):
            if isinstance(operand, tuple):
                arguments.append([Tensor(scope, value) for value in operand])
            elif operand is None or spec.kind not in ("Ints", "Int"):
                arguments.append(operand and Tensor(scope, operand))
            else:
                contents = static_ints(operand)
                if spec.kind == "Int" and len(contents) != 1:
                    raise ShapeError(f"{spec.name} must be one number, not {list(contents)}")
                arguments.append(contents if spec.kind == "Ints" else contents[0])
        return arguments

    def _apply(self, scope: Scope, operands: Operands, attrs: Attrs) -> tuple[Value, ...]:
        raise NotImplementedError


class Composite(Op):
    """A GE op. Its body supplies its type rule, its reference and its lowering."""

    is_listed = True  # in the generated `es_all` and the table of ops

    def _apply(self, scope: Scope, operands: Operands, attrs: Attrs) -> tuple[Value, ...]:
        if scope.mode is not Mode.RECORD and self not in scope.kept:
            return self._inline(scope, operands, attrs)

        def infer() -> Results:
            with Scope(Mode.EXPAND, scope) as scratch:
                scratch.site = scope.site or scope.locate(self.name)
                return [(value.type, value.known) for value in self._apply(scratch, operands, attrs)]

        is_repeatable = self.is_listed and self.has_plain_attributes
        results = inference.once(scope, self, operands, attrs, infer) if is_repeatable else infer()
        return scope.add_node(self, operands, attrs, results)

    def _inline(self, scope: Scope, operands: Operands, attrs: Attrs) -> tuple[Value, ...]:
        tensors = self._tensors(scope, operands)
        for body in (*scope.root.other_bodies.get(self, ()), self.function):
            if (results := body(*tensors, **attrs)) is not None:
                break
        return tuple(tensor.value_in(scope) for tensor in leaves(results))


class Primitive(Op):
    """An op that the code generator knows. Its function is its type rule."""

    reference: Callable[..., Any]
    # The reference for arrays of symbolic sizes, which may give None. Without one, such a result is not known.
    on_sizes: Callable[..., Any] | None = None
    is_unguarded = False  # whether its type rule never assumes anything of sizes
    size_dtypes: Collection[DType] = (dtypes.I32, dtypes.I64, dtypes.BOOL)  # of its result; a bool is a dim of 0 or 1

    def rebind(self, scope: Scope, node: Node, operands: Operands, attrs: Attrs) -> tuple[Value, ...]:
        """A copy whose operands have the same types has the same type, and nothing is left to check."""
        if attrs is not node.attrs or not self.is_unguarded or node.outputs[0].known is not None:
            return self.bind(scope, operands, attrs)
        is_known = True
        for old, new in zip(node.inputs, flatten_operands(operands), strict=True):
            if old.type != new.type:
                return self.bind(scope, operands, attrs)
            is_known = is_known and new.known is not None
        if is_known:
            return self.bind(scope, operands, attrs)
        return scope.add_node(self, operands, attrs, [(node.outputs[0].type, None)])

    def _apply(self, scope: Scope, operands: Operands, attrs: Attrs) -> tuple[Value, ...]:
        if self.result_form and scope.mode is Mode.EVALUATE:  # the reference of one with several results takes tensors
            return tuple(as_tensor(y).value for y in self.reference(*self._tensors(scope, operands), **attrs))
        result = self.function(*self._tensors(scope, operands), **attrs)
        if self.result_form:
            return scope.add_node(self, operands, attrs, [(item, None) for item in result])
        result.check_limits()
        return scope.add_node(self, operands, attrs, [(result, self._known(scope, operands, attrs, result))])

    def _known(self, scope: Scope, operands: Operands, attrs: Attrs, result: TensorType) -> Array | None:
        inputs = flatten_operands(operands)
        if any(value.known is None for value in inputs) or not result.is_static:
            return None
        arrays = map_operands(lambda value: value.known, operands)
        if scope.mode is Mode.EVALUATE:
            return self.evaluate(arrays, attrs, result)
        if any(t.size > _KNOWN_LIMIT for t in [result, *(value.type for value in inputs)]):  # type: ignore[operator]
            return None
        if not has_symbols(attrs) and all(array.dtype != object for array in leaves(arrays) if array is not None):
            return self.evaluate(arrays, attrs, result)
        if self.on_sizes is None or result.dtype not in self.size_dtypes:
            return None
        sizes = self.on_sizes(*map_operands(lambda value: value.known.astype(object), operands), **attrs)  # type: ignore[union-attr]
        sizes = np.asarray(sizes, dtype=object)
        if any(item is None for item in sizes.flat):
            return None
        return sizes if any(isinstance(item, Expr) for item in sizes.flat) else sizes.astype(result.dtype)

    def evaluate(self, arrays: Sequence[Any], attrs: Attrs, result: TensorType) -> Array:
        """The reference's result, as an array of the declared type."""
        with np.errstate(all="ignore"):
            array = np.asarray(self.reference(*arrays, **attrs), dtype=result.dtype)
        assert array.shape == result.shape, f"the reference of {self.name} gives {array.shape}, not {result}"
        return array


def has_symbols(attrs: Attrs) -> bool:
    """Whether attributes mention a symbolic size. The placeholders of index maps are not sizes."""
    expressions = (item for item in leaves(list(attrs.values())) if isinstance(item, Expr))
    return any(not is_placeholder(symbol) for item in expressions for symbol in item.symbols)


def op(
    allowed: Collection[DType] = dtypes.ALL, *, prepare: Prepare | None = None, traits: Trait = Trait.NONE
) -> Callable[[Callable[..., Any]], Composite]:
    """Declare the GE op that has the function's name. `allowed` lists the dtypes of its `Tensor` inputs."""
    return lambda function: Composite(function, function.__name__, allowed, prepare, traits)


def primitive(
    reference: Callable[..., Any],
    allowed: Collection[DType] = dtypes.ALL,
    *,
    on_sizes: Callable[..., Any] | None = None,
    prepare: Prepare | None = None,
    traits: Trait = Trait.NONE,
) -> Callable[[Callable[..., Any]], Primitive]:
    """Declare a primitive by its type rule."""

    def declare(type_rule: Callable[..., Any]) -> Primitive:
        declared = Primitive(type_rule, type_rule.__name__, allowed, prepare, traits)
        declared.reference, declared.on_sizes = reference, on_sizes
        return declared

    return declare


def op_of(node: Node) -> Op:
    """The op of a node that is neither an input nor a constant."""
    assert isinstance(node.op, Op)
    return node.op


def primitive_of(node: Node) -> Primitive:
    assert isinstance(node.op, Primitive)
    return node.op


def public_ops() -> dict[str, Composite]:
    listed = (item for item in OPS.values() if isinstance(item, Composite) and item.is_listed)
    return {item.name: item for item in listed if not item.name.startswith("_")}
