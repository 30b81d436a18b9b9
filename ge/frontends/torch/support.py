"""Which nodes cannot be translated, and why. Each is tried alone, since that may depend on any of its arguments."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from ge.errors import FailedAssertionError, GEError
from ge.frontends.torch.conditions import is_assertion
from ge.frontends.torch.eager import refusal
from ge.frontends.torch.internals import pytree
from ge.frontends.torch.registry import name_of
from ge.frontends.torch.sizes import SYMBOLIC, is_size, symbols_in
from ge.frontends.torch.translation import Frame, is_number, source_of
from ge.ops.core import Mode, Scope


def objections(calls: Iterable[Node]) -> dict[Node, str]:
    """The reason for each call that cannot be translated."""
    found: dict[Node, str] = {}
    proven: set[str] = set()  # a model's layers repeat the same calls
    for node in calls:
        if is_number(node) or is_assertion(node) or node.target is operator.getitem:
            continue
        if (signature := _signature(node)) in proven:
            continue
        try:
            if cause := refusal(node):
                raise GEError(f"it fails in eager mode: {cause}")
            _try_alone(node)
        except GEError as error:
            found[node] = error.cause
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            found[node] = f"its translation does not take these arguments: {type(error).__name__}: {error}"
        else:
            if "ge_decomposition" not in node.meta:
                proven.add(signature)
    return found


def check_runs_in_eager_mode(calls: Iterable[Node]) -> None:
    for node in {_signature(node): node for node in calls}.values():
        if cause := refusal(node):
            cause = f"{name_of(node.target)} fails in eager mode: {cause}"
            raise FailedAssertionError(cause, "Correct the model, and export it again.", source_of(node))


def describe(refused: Mapping[Node, str]) -> str:
    reasons = {name_of(node.target): reason for node, reason in refused.items()}
    return ", ".join(f"{name} ({reason})" for name, reason in reasons.items())


def _signature(node: Node) -> str:
    def summary(item: Node) -> Any:
        x = item.meta.get("val")
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_nested:
            return item.op, x.dtype, x.device, x.shape, x.stride(), x.storage_offset(), x.is_neg()
        return x if is_number(item) else item.name

    used = [user.args[1] for user in node.users if user.target is operator.getitem and user.users]
    return repr((node.target, map_arg((node.args, node.kwargs), summary), used))


def _try_alone(node: Node) -> None:
    frame, examples = Frame(), [item.meta.get("val") for item in node.all_input_nodes]
    tensors = [x for x in node.all_input_nodes if isinstance(x.meta.get("val"), torch.Tensor) and x.op != "get_attr"]
    numbers = (n for x in pytree.tree_leaves(examples) for n in (x.shape if isinstance(x, torch.Tensor) else [x]))
    environment = next((n.node.shape_env for n in numbers if isinstance(n, SYMBOLIC)), None)
    with Scope(Mode.RECORD, hints=traced_sizes(environment)):
        for symbol in symbols_in(examples):
            frame.add_symbol(symbol, is_size(symbol, environment))
        for item in tensors:
            frame.add_input(item)
        for item in tensors:
            frame.conform(item)
        frame.apply(node)
    for user in node.users:
        if user.target is operator.getitem and user.users and frame.values[node][user.args[1]] is None:
            raise GEError(f"its result {user.args[1]} is used")


def traced_sizes(environment: Any) -> dict[str, int]:
    """The values of the symbolic sizes in the call that PyTorch traced."""
    values = environment.backed_var_to_val.items() if environment else ()
    return {symbol.name: int(value) for symbol, value in values if is_size(symbol, environment) and value.is_Integer}
