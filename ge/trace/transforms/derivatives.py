"""`grad`, `vjp`, `jvp` and the Jacobians, with JAX's arguments and conventions."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ge.errors import ArgumentError, DTypeError, ShapeError, TraceError
from ge.es_api import es_all as es
from ge.graph import TensorType, dims
from ge.graph.dtypes import BOOL, COMPLEX, FLOATS, INEXACT
from ge.graph.index_maps import is_placeholder
from ge.graph.ir import sizes_in, substitute_attr
from ge.ops.core import Tensor, guards
from ge.ops.core.interpreter import call
from ge.ops.flow.python_call import _PythonCall
from ge.ops.library.basics import filled, permuted, positions, reshaped
from ge.ops.library.promotion import as_array, convert
from ge.ops.transforms.steps import picked, placed, positions_of, types_of
from ge.ops.transforms.transformations import VectorizedMap
from ge.trace import trees
from ge.trace.state.scalars import Number
from ge.trace.state.values import Sealed
from ge.trace.transforms.functions import Leaves, Transformed, argument_names, as_leaf, resembling
from ge.trace.transforms.outlining import Outline, Outliner, callee

Argnums = int | Sequence[int]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]


@dataclass
class _Traced:
    """A function as a graph of its differentiated arguments. That gives its results, and then what is in `aux`."""

    arguments: Leaves
    results: Leaves
    outline: Outline
    aux: Callable[[Sequence[Tensor]], Any]

    @property
    def inputs(self) -> list[Tensor]:
        return [*(Tensor(x.scope, x.value) for x in self.arguments.tensors), *self.outline.captured]

    def pulled(self, cotangents: Sequence[Tensor]) -> list[Tensor]:
        count = len(self.arguments.tensors)
        return es.SymbolicGradient(list(cotangents), self.inputs, count=count, body=self.outline.graph)

    def pushed(self, tangents: Sequence[Tensor]) -> list[Tensor]:
        count = len(self.results.tensors)
        return es.Pushforward(list(tangents), self.inputs, count=count, body=self.outline.graph)

    def split(self, outputs: Sequence[Tensor]) -> tuple[Any, Any, Sequence[Tensor]]:
        """The results, the auxiliary data and the derivatives, from the outputs of one of the two ops."""
        own, count = self.outline.own(outputs), len(self.results.tensors)
        results = self.results.with_values(own[:count], are_numbers=True)
        return results, self.aux(own[count:]), outputs[len(self.outline.graph.outputs) :]


def _trace(name: str, function: Any, args: Args, kwargs: Kwargs, argnums: Argnums, has_aux: bool) -> _Traced:
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= k < len(args) for k in numbers) or len({k % len(args) for k in numbers}) < len(numbers):
        cause = f"{name} has argnums={argnums}, but was called with {len(args)} positional arguments"
        raise ArgumentError(cause, "Pass what is differentiated by position, and name each once.")
    numbers, names = [k % len(args) for k in numbers], argument_names(function, len(args))
    is_one = isinstance(argnums, int)
    given = (
        Leaves.of(args[numbers[0]], names[numbers[0]])
        if is_one
        else Leaves.of(tuple(picked(args, numbers)), picked(names, numbers))
    )
    given.require_inexact(name)
    given.tensors = [resembling(x, x, may_be_number=True) for x in given.tensors]  # as they are now
    outliner = Outliner(name)
    copies = given.structure.unflatten(map(outliner.argument, given.tensors))
    with outliner.tracing():
        result = callee(function)(*placed([copies] if is_one else copies, numbers, args), **kwargs)
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TraceError(f"{name} has has_aux=True, but its function does not return a pair", "Return (value, aux).")
    results = Leaves.of(result[0] if has_aux else result, "the result")
    leaves, structure = trees.flatten(result[1] if has_aux else None)
    traced = positions_of(isinstance(x, Tensor) and type(x) is not Number for x in leaves)

    def aux(values: Sequence[Tensor]) -> Any:
        made = (resembling(x, model, True) for x, model in zip(values, picked(leaves, traced), strict=True))
        return structure.unflatten(placed(made, traced, leaves))

    return _Traced(given, results, outliner.finish([*results.tensors, *picked(leaves, traced)]), aux)


def _require_kinds(name: str, leaves: Leaves, holomorphic: bool, remedy: str) -> None:
    for x, leaf in zip(leaves.tensors, leaves.names, strict=True):
        if x.dtype not in (COMPLEX if holomorphic else FLOATS):
            wanted = "complex, since it has holomorphic=True" if holomorphic else "a real float"
            raise DTypeError(f"{name} needs {leaf} to be {wanted}, not {x.dtype}", remedy * (x.dtype in COMPLEX))


def _value_and_grad(
    function: Any, args: Args, kwargs: Kwargs, argnums: Argnums, has_aux: bool, holomorphic: bool
) -> Any:
    traced = _trace("grad", function, args, kwargs, argnums, has_aux)
    if not traced.results.structure.is_leaf() or len(traced.results.tensors) != 1 or traced.results.tensors[0].ndim:
        is_array = traced.results.structure.is_leaf() and traced.results.tensors
        found = traced.results.tensors[0].value.type if is_array else trees.describe(traced.results.structure)
        cause = f"grad needs {getattr(function, '__name__', 'its function')} to return a scalar, not {found}"
        raise ShapeError(cause, "Reduce it, pass has_aux=True, or use ge.jacrev.")
    _require_kinds("grad", traced.results, holomorphic, "Take its real part, or pass holomorphic=True.")
    if holomorphic:
        _require_kinds("grad", traced.arguments, True, "")
    value, aux, gradients = traced.split(traced.pulled([filled((), 1, traced.results.tensors[0].dtype)]))
    return (value, aux) if has_aux else value, traced.arguments.with_values(gradients)


def _grad(function: Any, args: Args, kwargs: Kwargs, **options: Any) -> Any:
    value, gradient = _value_and_grad(function, args, kwargs, **options)
    return (gradient, value[1]) if options["has_aux"] else gradient


def _options(argnums: Any, has_aux: bool, holomorphic: bool) -> dict[str, Any]:
    try:
        numbers = tuple(map(operator.index, argnums)) if isinstance(argnums, Sequence) else operator.index(argnums)
    except TypeError:
        raise ArgumentError(f"argnums cannot be {argnums!r}", "Give a position, or a tuple of positions.") from None
    return {"argnums": numbers, "has_aux": bool(has_aux), "holomorphic": bool(holomorphic)}


def grad(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """The gradient of the scalar that `fun` returns, in the arguments at `argnums`, and nested as those are.

    With `has_aux`, `fun` returns (scalar, aux), and the result (gradient, aux).
    """
    return Transformed(_grad, fun, **_options(argnums, has_aux, holomorphic))


def value_and_grad(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Any:
    """As `grad`, for a function that gives (what `fun` returns, the gradient)."""
    return Transformed(_value_and_grad, fun, **_options(argnums, has_aux, holomorphic))


# Products with a Jacobian


def matching(given: Any, structure: trees.Structure, types: Sequence[TensorType], subject: str) -> list[Tensor]:
    """The leaves of `given`, which must have this nesting and these shapes, in these dtypes. None stands for zeros."""
    try:
        leaves: list[Any] = structure.flatten_up_to(trees.map_leaves(lambda x: x, given))
    except ValueError:
        leaves = [[]]
    if any(isinstance(x, list | tuple | dict) for x in leaves):
        found, wanted = trees.describe(trees.flatten(given)[1]), trees.describe(structure)
        raise TraceError(f"{subject} is nested as {found}, not as {wanted}", "Give it that nesting.")

    def tensor(x: Any, like: TensorType, name: str) -> Tensor:
        if x is None or like.dtype not in INEXACT:
            return filled(like.shape, 0, like.dtype)
        y = as_leaf(x, name)
        if y.dtype in COMPLEX and like.dtype not in COMPLEX:
            raise DTypeError(f"{name} is complex, but is for {like}", "Take its real part.")
        guards.require_shape(y.dims, like.shape, f"{name} is {y.value.type}, but is for {like}", "Give it that shape.")
        return convert(Tensor(y.scope, y.value), like.dtype)

    return list(map(tensor, leaves, types, trees.leaf_names(structure, subject)))


def _jvp(function: Any, args: Args, kwargs: Kwargs, has_aux: bool) -> Any:
    primals, tangents = map(tuple, args)
    traced = _trace("jvp", function, primals, {}, range(len(primals)), has_aux)
    given = matching(tangents, traced.arguments.structure, types_of(traced.arguments.tensors), "the tangent")
    results, aux, found = traced.split(traced.pushed(given))
    return results, traced.results.with_values(found), *[aux][:has_aux]


def jvp(fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`fun(*primals)`, and how that changes along `tangents`, which are nested as `primals`. Then any `aux`."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentError("ge.jvp takes its primals and its tangents in tuples", "Write ge.jvp(f, (x,), (v,)).")
    return Transformed(_jvp, fun, has_aux=bool(has_aux))(primals, tangents)


class _Transposed(Sealed):
    """The part of a pullback that holds no arrays."""

    def __init__(self, traced: _Traced, sizes: Sequence[dims.Symbol]) -> None:
        self._graph, self._sizes = traced.outline.graph, sizes
        self._arguments, self._results = traced.arguments.structure, traced.results.structure
        self._are_arrays = [x.is_array for x in traced.arguments.tensors]

    def __call__(self, inputs: Sequence[Any], sizes: Sequence[Any], cotangent: Any) -> Any:
        inputs = [as_array(x) for x in inputs]
        known = {symbol.name: as_array(x).dims[0] for symbol, x in zip(self._sizes, sizes, strict=True)}
        results = self._graph.outputs[: self._results.num_leaves]
        types = [TensorType(y.type.dtype, substitute_attr(y.type.shape, known)) for y in results]
        cotangents, count = matching(cotangent, self._results, types, "the cotangent"), len(self._are_arrays)
        body = partial(call, self._graph, sizes=known)
        found = es.SymbolicGradient(cotangents, inputs, count=count, body=body)[len(self._graph.outputs) :]
        for x, is_array in zip(found, self._are_arrays, strict=True):
            x.is_0d_array = is_array
        return self._arguments.unflatten(found)


def _pullback(transposed: _Transposed, args: Args, kwargs: Kwargs) -> Any:
    return transposed(*args, **kwargs)


def _vjp(function: Any, args: Args, kwargs: Kwargs, has_aux: bool) -> Any:
    traced = _trace("vjp", function, args, {}, range(len(args)), has_aux)
    graph, inputs = traced.outline.graph, traced.inputs
    if any(node.op is _PythonCall and node.attrs["call"].draws for node in graph.walk()):
        raise TraceError("a function under vjp draws in a loop", "Draw before the loop, or use ge.grad.")
    named = frozenset().union(*map(sizes_in, graph.nodes))
    own = {size for size in named if dims.depends_on_data(size)} - dims.symbols(*(n for x in inputs for n in x.dims))
    sizes = sorted((size for size in named - own if not is_placeholder(size)), key=str)
    results, aux, _ = traced.split(traced.outline(*inputs[: len(traced.arguments.tensors)]))
    held = [x.detached() for x in inputs], [filled((size, 0), False, BOOL) for size in sizes]
    return results, (_Transposed(traced, sizes), *held), aux


def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)`, and a function from a cotangent of that to a tuple of those of `primals`. Then any `aux`."""
    results, (transposed, inputs, sizes), aux = Transformed(_vjp, fun, has_aux=bool(has_aux))(*primals)
    return results, partial(Transformed(_pullback, transposed), inputs, sizes), *[aux][:has_aux]


# Jacobians


def _jacobian(traced: _Traced, is_forward: bool, has_aux: bool) -> Any:
    """Map the one mode over a basis of what it takes. A block has the axes of a result, then those of an argument."""
    taken = traced.arguments if is_forward else traced.results
    starts = [0, *itertools.accumulate(x.value.type.size for x in taken.tensors)]
    total, count, rows = starts[-1], len(traced.outline.graph.outputs), positions(starts[-1])

    def product(row: Tensor) -> list[Tensor]:
        units = (
            es.Equal(es.Sub(row, start), positions(x.value.type.size))
            for x, start in zip(taken.tensors, starts, strict=False)
        )
        basis = [reshaped(convert(unit, x.dtype), x.dims) for unit, x in zip(units, taken.tensors, strict=True)]
        return (traced.pushed if is_forward else traced.pulled)(basis)

    outputs = VectorizedMap([rows], count=1, axis_size=total, body=product)

    def block(result: int, argument: int) -> Tensor:
        row, column = (argument, result) if is_forward else (result, argument)
        x, stack = taken.tensors[row], outputs[count + column]
        part = es.Slice(stack, [starts[row], *[0] * (stack.ndim - 1)], [x.value.type.size, *stack.dims[1:]])
        part = reshaped(part, (*x.dims, *stack.dims[1:]))
        part = permuted(part, (*range(x.ndim, part.ndim), *range(x.ndim))) if is_forward else part
        return resembling(part, traced.arguments.tensors[argument])

    arguments = range(len(traced.arguments.tensors))
    blocks = (
        traced.arguments.structure.unflatten(block(k, j) for j in arguments) for k in range(len(traced.results.tensors))
    )
    jacobian = traced.results.structure.unflatten(blocks)
    if not has_aux and count == len(traced.results.tensors):
        return jacobian
    _, aux, _ = traced.split([es.GatherV2(y, 0, 0) for y in outputs[:count]])
    return (jacobian, aux) if has_aux else jacobian


def _jacfwd(function: Any, args: Args, kwargs: Kwargs, argnums: Argnums, has_aux: bool, holomorphic: bool) -> Any:
    traced = _trace("jacfwd", function, args, kwargs, argnums, has_aux)
    _require_kinds("jacfwd", traced.arguments, holomorphic, "Pass holomorphic=True, or use ge.jvp.")
    return _jacobian(traced, True, has_aux)


def _jacrev(function: Any, args: Args, kwargs: Kwargs, argnums: Argnums, has_aux: bool, holomorphic: bool) -> Any:
    traced = _trace("jacrev", function, args, kwargs, argnums, has_aux)
    _require_kinds("jacrev", traced.results, holomorphic, "Pass holomorphic=True, or use ge.vjp.")
    return _jacobian(traced, False, has_aux)


def jacfwd(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """The Jacobian of `fun`, a column at a time. It is nested as the result, and each leaf of that as the arguments."""
    return Transformed(_jacfwd, fun, **_options(argnums, has_aux, holomorphic))


def jacrev(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """As `jacfwd`, a row at a time, which is faster if there are fewer of those."""
    return Transformed(_jacrev, fun, **_options(argnums, has_aux, holomorphic))


def hessian(fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """The second derivatives of `fun`."""
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
