"""The ops that change what a derivative is, or how it is computed, and how any op of this room takes its subgraphs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ge.errors import ShapeError
from ge.graph import Graph, TensorType, Value
from ge.graph.ir import Attrs, Operands
from ge.ops.core import Mode, Other, Scope, Tensor, guards, op
from ge.ops.flow.control import Subgraph, Traced, as_function, results_of, with_captures


def _trace(scope: Scope, name: str, subgraph: Subgraph, inputs: Sequence[Value], last: Sequence[TensorType]) -> Traced:
    with scope.child() as inner:
        given = [inner.add_input(f"input_{k}", item) for k, item in enumerate([*(x.type for x in inputs), *last])]
        for new, old in zip(given, inputs, strict=False):  # an op may need the contents of a shape
            new.known = old.known if old.known is not None and old.known.dtype.kind in "iO" else None
        outputs = results_of(as_function(subgraph)(*(Tensor(inner, value) for value in given)))
        return Traced(name, inner, given[: len(inputs)], given[len(inputs) :], [y.value_in(inner) for y in outputs])


def inlined(scope: Scope, operands: Operands, attrs: Attrs, is_kept: bool = False) -> tuple[Operands, Attrs]:
    """The step that traces `body`, and `backward` if there is one, where the op is to be a node.

    Unlike a loop's, they run in the scope of the op itself, and so may have sizes that depend on data.
    """
    *leading, inputs = operands
    assert isinstance(inputs, tuple)
    names = [name for name in ("body", "backward") if name in attrs]
    is_node = scope.mode is Mode.RECORD or (is_kept and scope.is_transformed)
    if not is_node or (scope.mode is Mode.RECORD and all(isinstance(attrs[name], Graph) for name in names)):
        return operands, attrs
    mapped = attrs["count"] if "axis_size" in attrs else 0
    rows = [Value(x.node, 0, x.type._replace(shape=x.type.shape[1:])) for x in inputs[:mapped]]
    traces = [_trace(scope, "body", attrs["body"], [*rows, *inputs[mapped:]], ())]
    if "backward" in attrs:
        traces.append(_trace(scope, "backward", attrs["backward"], inputs, [y.type for y in traces[0].outputs] * 2))
    graphs, captured = with_captures(traces)
    return (*leading, (*inputs, *captured)), {**attrs, **dict(zip(names, graphs, strict=True))}


def require_like(given: Sequence[Tensor], models: Sequence[Tensor], subject: str) -> None:
    if len(given) > len(models):
        raise ShapeError(f"there are {len(given)} {subject}s for {len(models)} tensors")
    for x, model in zip(given, models, strict=False):
        cause, remedy = f"the {subject} {x.value.type} is for {model.value.type}", "Give it that dtype and shape."
        guards.require_shape(x.dims, model.dims, cause, remedy)
        if x.dtype != model.dtype:
            raise ShapeError(cause, remedy)


@op(prepare=partial(inlined, is_kept=True))
def CustomGradient(input: list[Other], *, body: Subgraph, backward: Subgraph) -> list[Tensor]:
    """The results of `body` on `input`. A derivative goes through `backward` instead.

    That takes the inputs, the results and their cotangents, and gives the cotangents of the leading inputs.
    """
    return results_of(as_function(body)(*input))


@op(prepare=partial(inlined, is_kept=True))
def Checkpoint(input: list[Other], *, body: Subgraph) -> list[Tensor]:
    """The results of `body` on `input`. A gradient computes them again, rather than keep what lies between."""
    return results_of(as_function(body)(*input))
