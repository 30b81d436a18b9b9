"""Ops that make a tensor from attributes, sizes or positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ge.errors import FormatError
from ge.es_api import es_all as es
from ge.frontends.findings import EXPORT_AGAIN
from ge.frontends.onnx.registry import Node, translates
from ge.frontends.onnx.tensors import dtype_of
from ge.frontends.onnx.translation import literal
from ge.graph import dtypes
from ge.ops.core import Tensor, checks
from ge.ops.library import sizes
from ge.ops.library.basics import cast, int64, positions
from ge.ops.library.indexing import from_front

_LITERAL_DTYPES = {"float": dtypes.F32, "int": dtypes.I64, "string": np.dtype(object)}


@translates("Constant")
def constant(node: Node) -> Any:
    if len(node.attributes) != 1:
        raise FormatError(f"a Constant has {len(node.attributes)} values", EXPORT_AGAIN)
    ((name, value),) = node.attributes.items()
    return literal(np.asarray(value, _LITERAL_DTYPES.get(name.removeprefix("value_").removesuffix("s"))))


@translates("Shape")
def shape(node: Node, x: Tensor) -> Tensor:
    kept = x.shape[node.get("start") : node.get("end")]
    return es.Sizes(values=kept, shape=[len(kept)])


@translates("Size")
def size(node: Node, x: Tensor) -> Tensor:
    return es.Sizes(values=[x.size], shape=[])


@translates("ConstantOfShape")
def constant_of_shape(node: Node, shape: Tensor) -> Tensor:
    return es.Fill(sizes.read_all(shape), node.get("value", np.zeros((), dtypes.F32)))


@translates("Range")
def arange(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """A range. Floats are counted in float64, as in ONNX Runtime and the reference: float32's 0.01 is below 1 / 100."""
    bounds = (cast(x, dtypes.F64) if x.dtype in dtypes.FLOATS else x for x in (start, limit, delta))
    return cast(sizes.arange(*bounds), start.dtype)


def _diagonals(x: Tensor) -> Tensor:
    """How far each position of the last two axes lies above the main diagonal."""
    checks.rank_at_least("the input", x, 2)
    return es.Sub(positions(x.shape[-1]), es.Unsqueeze(positions(x.shape[-2]), axes=[1]))


@translates("EyeLike")
def eye_like(node: Node, x: Tensor) -> Tensor:
    checks.rank_is("the input", x, 2)
    return cast(es.Equal(_diagonals(x), node["k"]), dtype_of(node["dtype"]) if node.get("dtype") else x.dtype)


@translates("Trilu")
def trilu(node: Node, x: Tensor, k: Tensor | None = None) -> Tensor:
    (diagonal,) = [0] if k is None else sizes.entries(k)
    if not isinstance(diagonal, Tensor):
        return (es.Triu if node["upper"] else es.Tril)(x, diagonal=diagonal)
    is_kept = (es.GreaterEqual if node["upper"] else es.LessEqual)(_diagonals(x), sizes.scalar(diagonal))
    return es.SelectV2(is_kept, x, np.zeros((), x.dtype))


@translates("OneHot")
def one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    (count,) = sizes.read_all(cast(depth, dtypes.I64))
    indices = int64(indices)
    if node.opset >= 11:
        indices = from_front(indices, count)
    off, on = es.Unpack(values, num=2)
    return es.OneHot(indices, count, on, off, axis=node["axis"])
