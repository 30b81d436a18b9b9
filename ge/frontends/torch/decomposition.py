"""Ops that have no translator, written by PyTorch in terms of other ops; and the ops that must not be."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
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
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

_RESIZING_NAMES = """upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d"""
_RESIZINGS = [getattr(aten, name) for name in _RESIZING_NAMES.split()]
_QUANTILES = (aten.quantile.default, aten.nanquantile.default)
# PyTorch takes these apart before a backend sees them, unless it is asked not to. Passes match the first row by name,
# and the parts of the others do not quite do what eager mode does.
WHOLE = (
    *(aten.linear.default, aten.matmul.default, aten.rms_norm.default, aten.scaled_dot_product_attention.default),
    *(aten.one_hot.default, aten.max_pool1d.default, *(op.vec for op in _RESIZINGS)),
)
# These have kernels of their own, for which the tracer puts formulas that differ from them.
_REPLACED = (aten.softshrink, aten.multi_margin_loss, aten.multilabel_margin_loss_forward, *_RESIZINGS)


def _checked_quantile(op: Any, x: torch.Tensor, q: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """The op's own formula, and the check of `q` that this skips while it is traced."""
    aten._assert_async.msg(((q >= 0) & (q <= 1)).all(), "q must be in the range [0, 1]")
    return op._op_dk(_COMPOSITE, x, q, *args, **kwargs)


@contextmanager
def without_tracers_formulas() -> Iterator[None]:
    with ExitStack() as stack:
        for op in (*(packet.default for packet in _REPLACED), *_QUANTILES):
            stack.callback(op._dispatch_cache.clear)
            stack.callback(op.py_kernels.update, op.py_kernels.copy())
            for key in (torch._C.DispatchKey.Autograd, _COMPOSITE):
                op.py_kernels.pop(key, None)
            if op in _QUANTILES:
                op.py_kernels[_COMPOSITE] = partial(_checked_quantile, op)
                stack.callback(op.py_kernels.pop, _COMPOSITE)
            op._dispatch_cache.clear()
        yield


@contextmanager
def keeping_ops_whole() -> Iterator[None]:
    """The means by which `torch.export` does so. It leaves these ops without gradients while it lasts."""
    preserved = dict.fromkeys(WHOLE, _special_op_to_preserve_cia)
    with without_tracers_formulas(), _override_composite_implicit_decomp(preserved):
        yield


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
        function = partial(_checked_quantile, op) if op in _QUANTILES else op.decompose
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
