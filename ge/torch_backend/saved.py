"""What a forward graph saves for the backward one. Nothing else sees it, so it can lie as ge's kernels want it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ge.frontends.torch import internals
from ge.frontends.torch.tensors import is_plain, is_row_major
from ge.graph.index_maps import inverse

aten = torch.ops.aten


def _permuted_example(example: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    return example.permute(order).clone(memory_format=torch.contiguous_format)


def _permuted_copy(x: Node, order: Sequence[int]) -> Node:
    view = x.graph.call_function(aten.permute.default, (x, list(order)))
    copy = x.graph.call_function(aten.clone.default, (view,), {"memory_format": torch.contiguous_format})
    view.meta["val"], copy.meta["val"] = x.meta["val"].permute(order), _permuted_example(x.meta["val"], order)
    return copy


def _images(forward: GraphModule) -> set[Node]:
    """The nodes that come from a convolution by way of others of its rank, and so are computed channels-last."""
    found: set[Node] = set()
    for node in forward.graph.nodes:
        is_kept = any(getattr(x, "ndim", 0) >= 4 for x in internals.pytree.tree_leaves(node.meta.get("val")))
        is_made = node.target is aten.convolution.default or not found.isdisjoint(node.all_input_nodes)
        if is_kept and is_made and not getattr(node.target, "is_view", False):
            found.add(node)
    return found


def split(joint: GraphModule, examples: Any, *, num_fwd_outputs: int, **options: Any) -> Sequence[GraphModule]:
    """The forward and the backward graph of `joint`, between which images pass channels-last."""
    forward, backward = internals.min_cut_rematerialization_partition(
        joint, examples, num_fwd_outputs=num_fwd_outputs, **options
    )
    output, images = forward.graph.output_node(), _images(forward)
    placeholders = backward.graph.find_nodes(op="placeholder")
    results, receivers = list(output.args[0]), {node.name: node for node in placeholders}
    for position, node in enumerate(results[num_fwd_outputs:], num_fwd_outputs):
        if node not in images or results.count(node) > 1 or node.name not in receivers:
            continue
        example = node.meta["val"]
        if not (isinstance(example, torch.Tensor) and is_plain(example) and is_row_major(example)):
            continue
        order, receiver = (0, *range(2, example.ndim), 1), receivers[node.name]
        with forward.graph.inserting_before(output):
            results[position] = _permuted_copy(node, order)
        receiver.meta = {"val": _permuted_example(receiver.meta["val"], order)}
        users = set(receiver.users)
        with backward.graph.inserting_before(placeholders[-1].next):
            receiver.replace_all_uses_with(_permuted_copy(receiver, inverse(order)), users.__contains__)
    output.args = (type(output.args[0])(results),)
    forward.recompile()
    backward.recompile()
    return forward, backward
