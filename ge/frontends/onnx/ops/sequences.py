"""Sequences and optionals, which exist only while a graph is built: as lists of tensors, and as a value or None."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.errors import BoundsError
from ge.es_api import es_all as es
from ge.frontends.onnx.registry import Node, translates
from ge.ops.core import Tensor, checks
from ge.ops.core.guards import normalize_axis
from ge.ops.library import sizes
from ge.ops.library.basics import int64
from ge.ops.library.sizes import ints, number
from ge.support import limits

Tensors = list[Tensor]


def _position(position: Tensor | None, length: int, last: int) -> int:
    index = last if position is None else number(position)
    if not -length <= index <= last or last < 0:
        raise BoundsError(f"position {index} is out of range for a sequence of {length} tensors")
    return index + length if index < 0 else index


@translates("SequenceConstruct", "SequenceEmpty")
def construct(node: Node, *tensors: Tensor) -> Tensors:
    return list(tensors)


@translates("SequenceLength")
def length(node: Node, sequence: Tensors) -> Tensor:
    return int64(len(sequence))


@translates("SequenceAt")
def at(node: Node, sequence: Tensors, position: Tensor) -> Tensor:
    if position.value.known is None and len({x.value.type for x in sequence}) == 1:
        return es.GatherV2(es.Pack(sequence), sizes.scalar(position), 0, negative_index_support=True)
    return sequence[_position(position, len(sequence), len(sequence) - 1)]


@translates("SequenceInsert")
def insert(node: Node, sequence: Tensors, x: Tensor, position: Tensor | None = None) -> Tensors:
    index = _position(position, len(sequence), len(sequence))
    return [*sequence[:index], x, *sequence[index:]]


@translates("SequenceErase")
def erase(node: Node, sequence: Tensors, position: Tensor | None = None) -> Tensors:
    index = _position(position, len(sequence), len(sequence) - 1)
    return [*sequence[:index], *sequence[index + 1 :]]


@translates("SplitToSequence")
def split(node: Node, x: Tensor, lengths: Tensor | None = None) -> Tensors:
    axis = normalize_axis(node["axis"], x.ndim)
    if lengths is None and not node["keepdims"]:
        return es.Unpack(x, num=sizes.fixed(x.shape[axis]), axis=axis)
    if lengths is not None and lengths.ndim:
        parts = list(ints(lengths))
    else:
        part, whole = 1 if lengths is None else number(lengths), sizes.fixed(x.shape[axis])
        checks.positive("split", part)
        limits.PIECES.check(-(-whole // part), "the sequence")
        parts = [min(part, whole - start) for start in range(0, whole, part)]
    return es.SplitV(x, parts, axis, num_split=len(parts)) if parts else []


@translates("ConcatFromSequence")
def concat(node: Node, sequence: Tensors) -> Tensor:
    return es.Pack(sequence, axis=node["axis"]) if node["new_axis"] else es.ConcatD(sequence, concat_dim=node["axis"])


@translates("SequenceMap")
def map_(node: Node, sequence: Tensors, *others: Any) -> tuple[Tensors, ...]:
    columns = [x if isinstance(x, list) else [x] * len(sequence) for x in others]
    rows = [node["body"](*row) for row in zip(sequence, *columns, strict=True)]
    return tuple([row[k] for row in rows] for k in range(len(node.outputs)))


@translates("Optional", "OptionalGetElement")
def optional(node: Node, x: Any = None) -> tuple[Any]:
    if x is None and node.op_type == "OptionalGetElement":
        raise BoundsError("the optional is empty")
    return (x,)


@translates("OptionalHasElement")
def has_element(node: Node, x: Any = None) -> Tensor:
    return es.Const(value=np.array(x is not None))
