"""Ops that have no translator, written by PyTorch in terms of other ops; and the ops that must not be."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._export.utils import _special_op_to_preserve_cia
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg

from ge.errors import UnsupportedError

aten = torch.ops.aten

# PyTorch takes these apart before a backend sees them, unless it is asked not to.
WHOLE = (aten.linear.default, aten.matmul.default, aten.rms_norm.default, aten.scaled_dot_product_attention.default)


def keeping_ops_whole() -> AbstractContextManager[None]:
    """The means by which `torch.export` does so. It leaves these ops without gradients while it lasts."""
    return _override_composite_implicit_decomp(dict.fromkeys(WHOLE, _special_op_to_preserve_cia))


def is_in_place(op: Any) -> bool:
    return isinstance(op, torch._ops.OpOverload) and op._schema.is_mutable


def decomposed(node: torch.fx.Node) -> torch.fx.GraphModule:
    """A graph from the node's `all_input_nodes` to its result. It is traced once, while PyTorch still takes guards."""
    if "ge_decomposition" not in node.meta:
        node.meta["ge_decomposition"] = _trace(node)
    return node.meta["ge_decomposition"]


def _trace(node: torch.fx.Node) -> torch.fx.GraphModule:
    op, inputs = node.target, node.all_input_nodes
    function = decomposition_table.get(op)
    if function is None and isinstance(op, torch._ops.OpOverload) and op._can_decompose():
        function = op.decompose
    if function is None:
        raise UnsupportedError("it has no translation")

    def apply(*values: Any) -> Any:
        given = dict(zip(inputs, values, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), given.__getitem__)
        result = function(*(list(x) if isinstance(x, list) else x for x in args), **kwargs)  # FX's are immutable
        return list(result) if isinstance(result, tuple) else result  # a named tuple would become a node

    examples = [item.meta["val"] for item in inputs]
    fake_mode = torch._guards.detect_fake_mode([*examples, node.meta["val"]])
    try:
        with fake_mode, enable_python_dispatcher(), torch.no_grad(), torch._C._DisableAutocast():
            traced = make_fx(apply)(*examples)
            if any(is_in_place(item.target) for item in traced.graph.nodes):
                traced = make_fx(dispatch_functionalize(apply, FunctionalTensorMode()))(*examples)
    except Exception as error:  # a decomposition may refuse its arguments in any way
        raise UnsupportedError("it has no translation for these arguments") from error
    traced.graph.eliminate_dead_code()
    return traced
