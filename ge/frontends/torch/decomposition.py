"""Ops that have no translator, written by PyTorch in terms of other ops; and the ops that must not be."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.fx.node import map_arg

from ge.errors import UnsupportedError
from ge.frontends.torch import internals
from ge.frontends.torch.tensors import memory_order
from ge.graph.index_maps import inverse

aten = torch.ops.aten

RESIZINGS = """upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d""".split()  # noqa: SIM905
_RESIZING_OPS = [getattr(aten, name) for name in RESIZINGS]
_QUANTILES = (aten.quantile.default, aten.nanquantile.default)
# PyTorch takes these apart before a backend sees them, unless it is asked not to. Passes match the first row by name,
# and the parts of the others do not quite do what eager mode does.
WHOLE = (
    *(aten.linear.default, aten.matmul.default, aten.rms_norm.default, aten.scaled_dot_product_attention.default),
    *(aten.one_hot.default, aten.max_pool1d.default, *(op.vec for op in _RESIZING_OPS)),
)
# These have kernels of their own, for which the tracer puts formulas that differ from them.
_REPLACED = (aten.softshrink, aten.multi_margin_loss, aten.multilabel_margin_loss_forward, *_RESIZING_OPS)


def _checked_quantile(op: Any, x: torch.Tensor, q: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """A quantile by the op's own formula, with the check of `q` that the formula skips while it is traced."""
    internals.assert_in_graph(((q >= 0) & (q <= 1)).all(), "q must be in the range [0, 1]")
    return internals.call_composite(op, x, q, *args, **kwargs)


def _resized(packet: Any, x: torch.Tensor, size: Any, *settings: Any) -> Any:
    """The overload `vec` of a resizing by its plain one, as in eager mode."""
    *aligned, scales = settings
    size = internals.upsample_compute_output_size(x.shape, size, scales)
    return packet.default(x, size, *aligned, *(scales or ()))


@contextmanager
def without_tracers_formulas() -> Iterator[None]:
    """A context in which the tracer keeps the ops of `_REPLACED`, and checks the argument of a quantile."""
    removed = dict.fromkeys(packet.default for packet in _REPLACED)
    resizings = {packet.vec: partial(_resized, packet) for packet in _RESIZING_OPS}
    quantiles = {op: partial(_checked_quantile, op) for op in _QUANTILES}
    # PyTorch's own rules for these take no symbolic sizes.
    backward = [getattr(aten, f"{name}_backward").default for name in RESIZINGS]
    types = dict.fromkeys(backward, lambda grad, size, input_size, *_, **__: grad.new_empty(input_size))
    with internals.replacing_formulas(removed | resizings | quantiles), internals.replacing_formulas(types, True):
        yield


@contextmanager
def keeping_ops_whole() -> Iterator[None]:
    """Keep the tracer from taking the ops of `WHOLE` apart. That leaves them without gradients while it lasts."""
    with without_tracers_formulas(), internals.preserving(WHOLE):
        yield


def _dropout(x: torch.Tensor, rate: float, is_training: bool | None) -> Any:
    """With the draw that eager mode makes. It does not need the contents of `x`, and so can come before all else."""
    if is_training is False or not 0 < rate < 1:
        return NotImplemented
    order = memory_order(x)
    is_kept = (
        torch.empty([x.shape[axis] for axis in order], dtype=torch.bool).bernoulli(1 - rate).permute(inverse(order))
    )
    return x * is_kept * (1 / (1 - rate)), is_kept


def _attention_gradients(grad: Any, q: Any, k: Any, v: Any, is_causal: bool, mask: Any, scale: Any) -> list[Any]:
    """Attention's gradients from its operands alone, so that the forward graph need work out nothing more."""
    results = internals.attend(q, k, v, 0.0, is_causal, attn_mask=mask, scale=scale)
    return list(internals.attend_backward(grad, q, k, v, *results, 0.0, is_causal, attn_mask=mask, scale=scale))


_SCHEMA = "(Tensor grad, Tensor q, Tensor k, Tensor v, bool is_causal, Tensor? mask, float? scale) -> Tensor[]"
_attention_op = torch.library.custom_op("ge::attention_backward", _attention_gradients, mutates_args=(), schema=_SCHEMA)
_attention_op.register_fake(_attention_gradients)


def _attention_backward(*args: Any, attn_mask: Any = None, scale: Any = None) -> Any:
    *tensors, _, _, dropout, is_causal = args
    return NotImplemented if dropout else tuple(_attention_op(*tensors, is_causal, attn_mask, scale))


TRAINING_FORMULAS = {aten.native_dropout.default: _dropout, internals.attend_backward: _attention_backward}


def decomposed(node: torch.fx.Node) -> torch.fx.GraphModule:
    """A graph from the node's `all_input_nodes` to its result. It is traced once, while PyTorch still takes guards."""
    if "ge_decomposition" not in node.meta:
        node.meta["ge_decomposition"] = _trace(node)
    return node.meta["ge_decomposition"]


def _trace(node: torch.fx.Node) -> torch.fx.GraphModule:
    op, inputs = node.target, node.all_input_nodes
    function = internals.decomposition_table.get(op)
    if function is None and internals.is_composite(op):
        function = partial(_checked_quantile, op) if op in _QUANTILES else op.decompose
    if function is None:
        raise UnsupportedError("it has no translation")

    def apply(*values: Any) -> Any:
        given = dict(zip(inputs, values, strict=True))
        args, kwargs = map_arg((node.args, node.kwargs), given.__getitem__)
        result = function(*(list(x) if isinstance(x, list) else x for x in args), **kwargs)  # FX's are immutable
        return list(result) if isinstance(result, tuple) else result  # a named tuple would become a node

    try:
        traced = internals.functional_graph(apply, [item.meta["val"] for item in inputs], node.meta["val"])
    except Exception as error:  # a decomposition may refuse its arguments in any way
        raise UnsupportedError("it has no translation for these arguments") from error
    traced.graph.eliminate_dead_code()
    return traced
