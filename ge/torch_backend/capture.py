"""From the graph that Dynamo captures to a function of ATen ops without side effects, by way of AOTAutograd."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch.fx import GraphModule, Node

from ge.errors import ArgumentError, GEError
from ge.frontends.torch import internals
from ge.frontends.torch.decomposition import TRAINING_FORMULAS, keeping_ops_whole, without_tracers_formulas
from ge.frontends.torch.eager import EagerLayouts
from ge.frontends.torch.internals import pytree
from ge.ops.core import suspended
from ge.options import Options
from ge.torch_backend import saved
from ge.torch_backend.partition import partitioned


def backend(
    module: GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """Compile a graph that `torch.compile` has captured. `options` are those of `ge.compile`; `mode` is ignored."""
    try:
        parsed = _parse(options or {})
    except GEError as error:
        return partial(_fail, error)  # raised from here, it would reach the user inside one of Dynamo's own

    def compiled(graph: GraphModule, weights: Collection[Node]) -> GraphModule:
        with suspended():  # a backward graph is compiled when it is first needed
            return partitioned(graph, weights, parsed)

    is_training = _records_gradients(module)
    with without_tracers_formulas() if is_training else keeping_ops_whole(), EagerLayouts(), suspended():
        formulas = TRAINING_FORMULAS if is_training else {}
        return internals.compile_graphs(module, example_inputs, compiled, formulas, saved.split)


def _parse(given: Mapping[str, Any]) -> Options:
    options = Options.parse(given)
    if options.changes_interface or options.gears:
        raise ArgumentError(
            "an option changes the model's inputs or outputs, which torch.compile decides",
            "Leave it out, or use ge.compile(torch.export.export(...)).",
        )
    return options


def _fail(error: GEError, *_: Any) -> NoReturn:
    raise error


def _records_gradients(module: GraphModule) -> bool:
    """Whether the graph records gradients. Grad mode alone does not tell: it may switch, or not be needed."""
    nodes = [node for node in module.graph.nodes if node.op != "placeholder"]
    if not torch.is_grad_enabled() and not any(map(internals.enables_gradients, nodes)):
        return False
    examples = pytree.tree_leaves([node.meta.get("example_value") for node in nodes])
    try:
        return any(isinstance(x, torch.Tensor) and x.grad_fn is not None for x in examples)
    except RuntimeError:  # autograd has lost track of a view that was updated under no_grad
        return True
