"""From the graph that Dynamo captures to a function of ATen ops without side effects, by way of AOTAutograd."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from ge.errors import ArgumentError, GEError
from ge.frontends.torch.decomposition import keeping_ops_whole
from ge.frontends.torch.eager import EagerLayouts
from ge.ops.core.scope import suspended
from ge.options import Options
from ge.torch_backend.partition import partitioned

_warned: weakref.WeakSet[Any] = weakref.WeakSet()  # Dynamo's handle for each call of torch.compile that trains


def backend(
    module: GraphModule, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: Any = None
) -> Callable[..., Any]:
    """Compile a graph that `torch.compile` has captured. `options` are those of `ge.compile`; `mode` is ignored."""
    try:
        parsed = _parse(options or {})
    except GEError as error:
        return partial(_fail, error)  # raised from here, it would reach the user inside one of Dynamo's own
    if _records_gradients(module):
        _warn_of_gradients()
        return module.forward
    with keeping_ops_whole(), EagerLayouts(), suspended():
        return aot_autograd(fw_compiler=_unchanged, inference_compiler=partial(_compile, parsed))(
            module, example_inputs
        )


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
    """Grad mode alone does not tell: the graph may switch it, and its tensors may need no gradients."""
    nodes = [node for node in module.graph.nodes if node.op != "placeholder"]
    if not torch.is_grad_enabled() and not any(n.target is torch._C._set_grad_enabled and n.args[0] for n in nodes):
        return False
    examples = pytree.tree_leaves([node.meta.get("example_value") for node in nodes])
    try:
        return any(isinstance(x, torch.Tensor) and x.grad_fn is not None for x in examples)
    except RuntimeError:  # autograd has lost track of a view that was updated under no_grad
        return True


def _warn_of_gradients() -> None:
    """Once for a compiled model, however many graphs it breaks into."""
    owner = InstructionTranslator.current_tx().output.compiler_fn
    if owner not in _warned:
        _warned.add(owner)
        warnings.warn(
            "ge compiles inference only, so PyTorch runs this model while it records gradients. "
            "Call it under torch.no_grad() or torch.inference_mode().",
            stacklevel=2,
        )


def _unchanged(module: GraphModule, example_inputs: Sequence[Any]) -> Any:
    return make_boxed_func(module.forward)


def _compile(options: Options, module: GraphModule, example_inputs: Sequence[Any]) -> Any:
    metadata = torch._guards.TracingContext.get().fw_metadata
    inputs = module.graph.find_nodes(op="placeholder")[len(metadata.tokens) :]
    weights = {inputs[k] for k in metadata.static_input_indices if not metadata.input_info[k].mutates_data}
    return make_boxed_func(partitioned(module, weights, options).forward)
