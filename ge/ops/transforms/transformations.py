"""The transformations as ops. A stored graph holds one with the function that it transforms, and not its result."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ge.errors import ArgumentError, DTypeError
from ge.graph import Dim
from ge.graph.dtypes import INEXACT
from ge.ops.core import Mode, Other, Scope, Tensor, active, checks, guards, op
from ge.ops.core.interpreter import call
from ge.ops.flow.control import Subgraph, as_function, results_of
from ge.ops.transforms.batching import vmap
from ge.ops.transforms.custom import inlined, require_like
from ge.ops.transforms.derivatives import jvp, vjp
from ge.ops.transforms.steps import Function, dense, traced, types_of


def _transform(
    transform: Callable[..., list[Tensor]], body: Subgraph, inputs: list[Tensor], count: int
) -> list[Tensor]:
    """`transform` of `body` as a function of the first `count` inputs, and of those."""
    if not 0 <= count <= len(inputs):
        raise ArgumentError(f"{len(inputs)} inputs do not hold {count} to transform")

    def function(*xs: Tensor) -> list[Tensor]:
        return results_of(as_function(body)(*xs, *inputs[count:]))

    if active().mode is not Mode.EVALUATE:
        return transform(function, inputs[:count])
    graph, captured = traced(
        lambda *xs: transform(function, xs), types_of(inputs[:count]), Scope(Mode.EXPAND, active())
    )
    return call(graph, *inputs[:count], *captured, sizes={})


def _require_inexact(xs: Sequence[Tensor]) -> None:
    if exact := [x for x in xs if x.dtype not in INEXACT]:
        raise DTypeError(f"there is no derivative in {exact[0].value.type}", "Cast it to a float.")


@op(prepare=inlined)
def SymbolicGradient(cotangents: list[Other], input: list[Other], *, count: int, body: Subgraph) -> list[Tensor]:
    """The results of `body` on `input`, and then the cotangents of the first `count` inputs.

    `cotangents` are those of the leading results.
    """

    def transform(function: Function, xs: Sequence[Tensor]) -> list[Tensor]:
        _require_inexact(xs)
        results, pullback = vjp(function, xs, len(cotangents))
        require_like(cotangents, results, "cotangent")
        return [*results, *dense(pullback(cotangents), xs)]

    return _transform(transform, body, input, count)


@op(prepare=inlined)
def Pushforward(tangents: list[Other], input: list[Other], *, count: int, body: Subgraph) -> list[Tensor]:
    """The results of `body` on `input`, and then the tangents of the first `count` results.

    `tangents` are those of the leading inputs.
    """

    def transform(function: Function, xs: Sequence[Tensor]) -> list[Tensor]:
        _require_inexact(xs)
        require_like(tangents, xs, "tangent")
        results, found = jvp(function, xs, tangents, count)
        return [*results, *dense(found, results[:count])]

    return _transform(transform, body, input, len(tangents))


@op(prepare=inlined)
def VectorizedMap(input: list[Other], *, count: int, axis_size: Dim, body: Subgraph) -> list[Tensor]:
    """The stacked results of `body` on each row of the first `count` inputs, and on the whole of the others."""
    for x in input[:count]:
        checks.rank_at_least("a mapped input", x, 1)
        guards.require_equal(x.dims[0], axis_size, f"a mapped input has {x.dims[0]} rows, not {axis_size}")
    return _transform(lambda function, xs: vmap(function, xs, axis_size), body, input, count)
