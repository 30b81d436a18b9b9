"""Ops whose purpose is to raise an error, and the text that they quote."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ge.errors import FailedAssertionError
from ge.es_api import es_all as es
from ge.frontends.tensorflow.graphs import Node, Nodes, Text
from ge.frontends.tensorflow.registry import translates
from ge.ops.core import Tensor
from ge.ops.flow.assertions import require
from ge.ops.library import requirements

ASSERTIONS = ("Assert", "CheckNumerics", "EnsureShape")
_MESSAGE = "_message"  # no attribute of a file's keeps a leading underscore


def with_messages(nodes: Nodes) -> Nodes:
    """`nodes`, with the constant text among each Assert's data as its message, so that it needs only its condition."""

    def quoting(node: Node) -> Node:
        data = [nodes[ref.node].attributes.get("value") for ref in node.inputs[1:]]
        message = " ".join(item.text for item in data if isinstance(item, Text) and item.text)
        return replace(node, inputs=node.inputs[:1], attributes={**node.attributes, _MESSAGE: message})

    return Nodes(quoting(node) if node.op == "Assert" else node for node in nodes.all)


@translates("Assert")
def assert_(condition: Tensor, *, _message: str) -> list[Tensor]:
    require(condition, FailedAssertionError, f"assertion failed: {_message}" if _message else "assertion failed")
    return []


@translates("CheckNumerics")
def check_numerics(x: Tensor, *, message: str = "") -> Tensor:
    cause = "a tensor holds a NaN or an infinity"
    require(es.IsFinite(x), FailedAssertionError, f"{message}: {cause}" if message else cause)
    return x


@translates("EnsureShape")
def ensure_shape(x: Tensor, *, shape: Sequence[int | None] | None) -> Tensor:
    if shape is not None:
        requirements.same_shape(x.dims, shape, "the input")
    return x


@translates("AsString", "StringFormat", "StringJoin", takes_text=True)
def text(*pieces: Any) -> Text:
    """An empty text. Such ops can reach only an assertion's data, which is not shown."""
    return Text("")
