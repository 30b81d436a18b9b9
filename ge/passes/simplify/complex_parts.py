"""Splitting complex tensors, so that fusion and the emitters know only real ones.

Arithmetic works on two tensors, the *parts*. Where memory is shared with others, as at the graph's edges, in host tasks
and in a loop's state, a complex tensor is one real tensor of *pairs*, which has the same bytes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ge.graph import CONST, DATA, Graph, Node, TensorType, Value, dtypes
from ge.graph.dtypes import BOOL, COMPLEX, I32
from ge.graph.index_maps import AXIS
from ge.graph.ir import map_subgraphs
from ge.ops.arrays.complex_numbers import by_parts
from ge.ops.core import Tensor, as_tensor, host, op_of, views
from ge.ops.core import primitives as p
from ge.ops.core.interpreter import call
from ge.ops.core.operands import constant
from ge.ops.flow import control
from ge.passes.engine import Match, Pattern, rewrite, rule

Parts = tuple[Tensor, Tensor]

_MULTIPLIED_POWERS = range(-99, 100)  # as in NumPy


def _is_complex(*values: Value) -> bool:
    return any(value.type.dtype in COMPLEX for value in values)


def _parts(x: Tensor) -> Parts:
    return p.real(x), p.imag(x)


def _interleaved(x: Tensor) -> Tensor:
    return p.concat([views.insert_axes(part, [x.ndim]) for part in _parts(x)], axis=x.ndim)


def _is_joined(x: Tensor) -> bool:
    """Whether the pairs of `x` come from a concat, which a further one takes in as it is."""
    return x.value.node.op is p.from_pairs and x.value.node.inputs[0].node.op is p.concat


# Taking apart what has just been put together


@rule(Pattern(p.real, "x"), Pattern(p.imag, "x"))
def take_part(match: Match, x: Tensor) -> Tensor | None:
    node, side = x.value.node, int(match.node.op is p.imag)
    if node.op is p.from_parts:
        return p.broadcast(Tensor(match.scope, node.inputs[side]), x.dims)
    if node.op is p.from_pairs:
        return views.pick(Tensor(match.scope, node.inputs[0]), [x.ndim], side)
    return constant(np.array(op_of(match.node).reference(node.attrs["value"]))) if node.op is CONST else None  # type: ignore[attr-defined]


@rule(Pattern(p.to_pairs, "x"))
def take_pairs(match: Match, x: Tensor) -> Tensor | None:
    node = x.value.node
    if node.op is CONST:
        return constant(p.to_pairs.reference(node.attrs["value"]))
    if node.op is p.from_pairs:
        return Tensor(match.scope, node.inputs[0])
    return _interleaved(x) if node.op is p.from_parts else None  # a subgraph's input is seen to with its node


# Arithmetic


def _product(multiply: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Parts:
    (a, b), (c, d) = _parts(x), _parts(y)
    return p.sub(multiply(a, c), multiply(b, d)), p.add(multiply(a, d), multiply(b, c))


def _matrix_product(x: Tensor, y: Tensor) -> Tensor:
    """With a vector, both parts are summed in one kernel, which reads the matrix from memory once."""
    (*batch, rows, depth), columns = x.dims, y.dims[-1]
    if 1 not in (rows, columns):
        return p.from_parts(*_product(p.matmul, x, y))
    shape = (*batch, rows, columns, 2, depth)
    *outer, row, column, side, step = AXIS[: len(shape)]
    places = (x, (*outer, row, step)), (y, (*outer, step, column))
    (matrix, at), (vector, along) = places if columns == 1 else places[::-1]
    (a, b), (c, d) = (
        [p.remap(part, shape, index) for part in _parts(z)] for z, index in ((matrix, at), (vector, along))
    )
    is_real = p.eq(p.iota(shape=shape, value=side, dtype=I32), 0)
    terms = p.add(p.mul(a, p.select(is_real, c, d)), p.mul(b, p.select(is_real, p.neg(d), c)))
    return p.from_pairs(p.reduce(terms, axes=(len(shape) - 1,), combine="add"))


def _quotient(x: Tensor, y: Tensor) -> Parts:
    """Smith's method, as NumPy has it, which squares nothing and so does not overflow."""
    (a, b), (c, d) = _parts(x), _parts(y)
    is_wide, is_zero = p.le(p.abs(d), p.abs(c)), p.eq(y, 0)
    large, small = p.select(is_wide, c, d), p.select(is_wide, d, c)
    ratio = p.select(is_zero, 0, p.div(small, large))
    scale = p.div(1, p.select(is_zero, 0, p.add(large, p.mul(small, ratio))))
    a_scaled, b_scaled = (p.select(is_zero, 0, p.mul(part, ratio)) for part in (a, b))
    real = p.select(is_wide, p.add(a, b_scaled), p.add(a_scaled, b))
    return p.mul(real, scale), p.mul(p.select(is_wide, p.sub(b, a_scaled), p.sub(b_scaled, a)), scale)


def _multiplied_out(x: Tensor, count: int) -> Tensor:
    if count == 1:
        return x
    root = _multiplied_out(x, count // 2)
    return p.mul(x, p.mul(root, root)) if count % 2 else p.mul(root, root)


def _power(x: Tensor, y: Tensor) -> Parts:
    known = None if y.ndim or y.value.known is None else y.value.known.item()
    if known and not known.imag and known.real in _MULTIPLIED_POWERS:
        power = _multiplied_out(x, abs(int(known.real)))
        power = p.div(1, power) if known.real < 0 else power
    else:
        power = p.exp(p.mul(y, p.log(x)))
    of_zero = p.select(p.lt(0, p.real(y)), as_tensor(0, x.dtype), complex(math.nan, math.nan))
    return _parts(p.select(p.eq(y, 0), 1, p.select(p.eq(x, 0), of_zero, power)))


def _expm1(x: Tensor) -> Parts:
    a, b = _parts(x)
    half = p.sin(p.mul(b, 0.5))
    return p.sub(p.mul(p.expm1(a), p.cos(b)), p.mul(p.mul(half, 2), half)), p.mul(p.exp(a), p.sin(b))


def _log1p(x: Tensor) -> Parts:
    a, b = p.add(p.real(x), 1), p.imag(x)
    return p.log(p.LIBM["hypot"](a, b)), p.LIBM["atan2"](b, a)


def _function(function: Any, a: Tensor, b: Tensor) -> Parts:
    real, imag = p.PARTS_OF[function]
    return real(a, b), imag(a, b)


def _mirrored(function: Any, x: Tensor) -> Parts:
    """-i f(i x) for an odd f, which is f with the parts exchanged before and after."""
    return _function(function, p.imag(x), p.real(x))[::-1]


_FORMULAS: dict[Any, Callable[..., Parts]] = {
    p.mul: functools.partial(_product, p.mul),
    p.div: _quotient,
    p.pow: _power,
    p.expm1: _expm1,
    p.log1p: _log1p,
    p.cos: lambda x: _function(p.LIBM["cosh"], p.neg(p.imag(x)), p.real(x)),
    p.sin: functools.partial(_mirrored, p.LIBM["sinh"]),
    p.LIBM["tan"]: functools.partial(_mirrored, p.tanh),
    p.LIBM["asinh"]: functools.partial(_mirrored, p.LIBM["asin"]),
    p.LIBM["atan"]: functools.partial(_mirrored, p.LIBM["atanh"]),
}
_ON_EACH_PART = (p.neg, p.add, p.sub, p.rint, p.view, p.reshape, p.reduce, p.cumulate)


def _cast(x: Tensor, dtype: dtypes.DType) -> Tensor:
    if dtype == BOOL:
        return p.ne(x, 0)
    if dtype not in COMPLEX:
        return p.astype(p.real(x), dtype)
    narrowed = functools.partial(p.astype, dtype=dtypes.part_of(dtype))
    return by_parts(narrowed, x) if x.dtype in COMPLEX else p.from_parts(narrowed(x), 0)


@rule()
def split_operation(match: Match) -> Tensor | None:
    node, inputs = match.node, match.inputs
    if not _is_complex(*node.inputs, *node.outputs) or node.op in (CONST, p.from_parts, p.from_pairs):
        return None
    op, attrs = op_of(node), node.attrs
    if op is p.reshape and inputs[0].value.node.op is p.from_pairs:  # it stays the same memory
        return p.from_pairs(p.reshape(p.to_pairs(inputs[0]), shape=(*attrs["shape"], 2)))
    if op in _ON_EACH_PART:
        assert attrs.get("combine", "add") == "add"
        return by_parts(functools.partial(op, **attrs), *inputs)
    if op in _FORMULAS or op in p.PARTS_OF:
        return p.from_parts(*(_FORMULAS[op](*inputs) if op in _FORMULAS else _function(op, *_parts(*inputs))))
    if op in (p.eq, p.ne):
        return (p.bit_and if op is p.eq else p.bit_or)(*map(op, *map(_parts, inputs)))
    if op is p.matmul:
        return _matrix_product(*inputs)
    if op is p.select:
        return by_parts(functools.partial(op, inputs[0]), *inputs[1:])
    if op is p.gather:
        return by_parts(lambda part: op(part, inputs[1:], **attrs), inputs[0])
    if op is p.concat:
        return p.from_pairs(op([p.to_pairs(x) if _is_joined(x) else _interleaved(x) for x in inputs], **attrs))
    if op is p.scatter:
        x, updates, *indices = inputs
        pairs, index = p.to_pairs(updates), (*attrs["index"], AXIS[updates.ndim])
        indices = [views.place(at, pairs.dims, range(at.ndim)) if at.ndim else at for at in indices]
        return p.from_pairs(op(p.to_pairs(x), pairs, indices, index=index, combine=attrs["combine"]))
    return _cast(inputs[0], **attrs) if op is p.cast else None


# Edges


def _as_real(tensors: Sequence[Tensor]) -> list[Tensor]:
    """What carries `tensors` into or out of a subgraph. The parts of a scalar can stay in registers."""
    carriers = ([x] if x.dtype not in COMPLEX else [p.to_pairs(x)] if x.ndim else _parts(x) for x in tensors)
    return [x for group in carriers for x in group]


def _as_given(values: Sequence[Value], carriers: Iterator[Tensor]) -> list[Tensor]:
    """The inverse of `_as_real`, for tensors of the types of `values`."""

    def taken(of: TensorType) -> Tensor:
        first = next(carriers)
        return (
            first
            if of.dtype not in COMPLEX
            else p.from_pairs(first)
            if of.shape
            else p.from_parts(first, next(carriers))
        )

    return [taken(value.type) for value in values]


@rule(Pattern(control.case), Pattern(control.loop), Pattern(control.repeat))
def split_state(match: Match) -> list[Tensor] | None:
    node = match.node
    if not _is_complex(*node.inputs, *node.outputs):
        return None

    def on_carriers(graph: Graph) -> Callable[..., list[Tensor]]:
        return lambda *carriers: _as_real(call(graph, *_as_given(graph.inputs, iter(carriers)), sizes={}))

    selector, inputs = (match.inputs[:1], match.inputs[1:]) if node.op is control.case else ([], match.inputs)
    results = op_of(node)(*selector, _as_real(inputs), **map_subgraphs(on_carriers, node.attrs))
    return _as_given(node.outputs, iter(results))


@rule(Pattern(host.host_call))
def split_host_task(match: Match) -> list[Tensor] | None:
    """The task knows its own types, and looks at the same memory."""
    node = match.node
    if not _is_complex(*node.inputs, *node.outputs):
        return None
    inputs = [p.to_pairs(x) if x.dtype in COMPLEX else x for x in match.inputs]
    kinds, shapes = zip(*(p.pairs_type(value.type) for value in node.outputs), strict=True)
    paired = tuple(k for k, value in enumerate((*node.inputs, *node.outputs)) if _is_complex(value))
    results = host.host_call(inputs, **{**node.attrs, "dtypes": kinds, "shapes": shapes, "paired": paired})
    return [p.from_pairs(y) if _is_complex(value) else y for y, value in zip(results, node.outputs, strict=True)]


def _with_real_edges(graph: Graph) -> Graph:
    """`graph`, taking and giving pairs. It is only fit to be replayed, since its old inputs keep their nodes."""

    def made(op: Any, like: Value, operands: tuple[Value, ...], attrs: Any) -> Value:
        node = Node(op, like.node.name, operands, attrs, like.node.source)
        node.outputs = (Value(node, 0, p.pairs_type(like.type)),)
        return node.outputs[0]

    inputs = {x: made(DATA, x, (), x.node.attrs) for x in graph.inputs if _is_complex(x)}
    outputs = {y: made(p.to_pairs, y, (y,), {}) for y in graph.outputs if _is_complex(y)}
    first = (Node(p.from_pairs, x.node.name, (pairs,), {}, x.node.source, (x,)) for x, pairs in inputs.items())
    return replace(
        graph,
        inputs=tuple(inputs.get(x, x) for x in graph.inputs),
        nodes=(*first, *graph.nodes, *(pairs.node for pairs in outputs.values())),
        outputs=tuple(outputs.get(y, y) for y in graph.outputs),
    )


def split(graph: Graph) -> Graph:
    """A graph of primitives without complex tensors. Its complex inputs and outputs have become pairs."""
    if not any(_is_complex(*node.outputs) for node in graph.walk()):
        return graph
    return rewrite(_with_real_edges(graph), (take_part, take_pairs, split_state, split_host_task, split_operation))
