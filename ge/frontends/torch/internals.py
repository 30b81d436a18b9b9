"""Every private or experimental interface of PyTorch that ge uses. No other module names one.

A newer PyTorch of the same major version is accepted, since these interfaces seldom change between releases. If one
has gone, importing this module says so.
"""

# Some names are imported only for other modules to use.
# ruff: noqa: F401
from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ge.support.versions import VersionError

OLDEST, FIRST_REFUSED = (2, 13), (3, 0)  # pyproject.toml has the same bounds
_REMEDY = 'Run: pip install "torch=={}.{}.*"'.format(*OLDEST)

if not OLDEST <= tuple(map(int, torch.__version__.split(".")[:2])) < FIRST_REFUSED:
    _cause = "ge needs torch {}.{} or a later {}.x".format(*OLDEST, OLDEST[0])
    raise VersionError(f"{_cause}, but {torch.__version__} is installed", _REMEDY)

try:
    from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
    from torch._C import DispatchKey, _DisableAutocast, _set_grad_enabled, _SetExcludeDispatchKeyGuard
    from torch._decomp import decomposition_table
    from torch._decomp.decompositions import upsample_compute_output_size
    from torch._dispatch.python import enable_python_dispatcher
    from torch._dynamo.backends.common import aot_autograd
    from torch._export.utils import _special_op_to_preserve_cia
    from torch._guards import TracingContext, detect_fake_mode
    from torch._ops import HigherOrderOperator, OpOverload
    from torch._subclasses.fake_tensor import unset_fake_temporarily
    from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode, dispatch_functionalize
    from torch.export.exported_program import _override_composite_implicit_decomp
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import statically_known_true
    from torch.utils import _pytree as pytree
    from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
except ImportError as error:
    raise VersionError(f"torch {torch.__version__} lacks an interface that ge uses: {error}", _REMEDY) from error

READS_NUMBER = (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.item.default)
assert_in_graph = torch.ops.aten._assert_async.msg
attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
attend_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
_COMPOSITE = DispatchKey.CompositeImplicitAutograd


def formals_of(op: Any) -> Sequence[Any]:
    """The arguments that an op's schema declares. Any other target of a call has none."""
    return op._schema.arguments if isinstance(op, OpOverload) else ()


def is_in_place(op: Any) -> bool:
    return isinstance(op, OpOverload) and op._schema.is_mutable


def returns_alias(op: Any) -> bool:
    return any(result.alias_info for result in op._schema.returns)


def is_composite(op: Any) -> bool:
    """Whether PyTorch defines the op by a formula of other ops."""
    return isinstance(op, OpOverload) and op._can_decompose()


def call_composite(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Apply the op's formula in C++, whatever formula Python has registered for it."""
    return op._op_dk(_COMPOSITE, *args, **kwargs)


@contextmanager
def replacing_formulas(formulas: Mapping[Any, Callable[..., Any] | None], of_types: bool = False) -> Iterator[None]:
    """Replace the formulas in Python that the tracer uses for some ops, or only for the types of their results.

    None leaves an op without one.
    """
    keys = [DispatchKey.Meta] if of_types else [_COMPOSITE, DispatchKey.Autograd]
    with ExitStack() as stack:
        for op, formula in formulas.items():
            stack.callback(op._dispatch_cache.clear)
            stack.callback(op.py_kernels.update, op.py_kernels.copy())
            for key in keys:
                op.py_kernels.pop(key, None)
            if formula:
                op.py_kernels[keys[0]] = formula
                stack.callback(op.py_kernels.pop, keys[0])
            op._dispatch_cache.clear()
        yield


def preserving(ops: Iterable[Any]) -> Any:
    """A context in which composite `ops` are traced whole, as `torch.export` does it. They have no gradients there."""
    return _override_composite_implicit_decomp(dict.fromkeys(ops, _special_op_to_preserve_cia))


def functional_graph(function: Callable[..., Any], examples: Sequence[Any], result: Any) -> torch.fx.GraphModule:
    """Trace `function` on fake tensors, to a graph without in-place ops. `result` is an example of what it gives."""
    with detect_fake_mode([*examples, result]), enable_python_dispatcher(), torch.no_grad(), _DisableAutocast():
        traced = make_fx(function)(*examples)
        if any(is_in_place(node.target) for node in traced.graph.nodes):
            traced = make_fx(dispatch_functionalize(function, FunctionalTensorMode()))(*examples)
    return traced


@contextmanager
def as_in_eager_mode() -> Iterator[None]:
    """Run real kernels on real tensors, although a graph is being traced."""
    with _disable_current_modes(), _SetExcludeDispatchKeyGuard(DispatchKey.PythonDispatcher, True), _DisableAutocast():
        yield


def guards_of(program: torch.export.ExportedProgram) -> list[str]:
    """The Python expressions that an exported program assumes of its inputs."""
    return program._guards_code


def enables_gradients(node: torch.fx.Node) -> bool:
    return node.target is _set_grad_enabled and node.args[0]


def shape_environment() -> Any:
    """The `ShapeEnv` of the graph that `torch.compile` is tracing."""
    return TracingContext.get().fake_mode.shape_env


def compile_graphs(
    module: Any, examples: Sequence[Any], compiler: Callable[..., Any], decompositions: Mapping[Any, Any], split: Any
) -> Callable[..., Any]:
    """Have AOTAutograd turn Dynamo's graph into functional ATen ops, and give those to `compiler(module, weights)`.

    The weights are the inputs that are expected not to change. Training has none, and has a backward graph too,
    which `split` parts from the forward one.
    """

    def for_inference(graph: torch.fx.GraphModule, _: Any) -> Any:
        metadata = TracingContext.get().fw_metadata
        inputs = graph.graph.find_nodes(op="placeholder")[len(metadata.tokens) :]
        weights = {inputs[k] for k in metadata.static_input_indices if not metadata.input_info[k].mutates_data}
        return make_boxed_func(compiler(graph, weights).forward)

    backend = aot_autograd(
        fw_compiler=lambda graph, _: make_boxed_func(compiler(graph, ()).forward),
        inference_compiler=for_inference,
        partition_fn=split,
        decompositions=decompositions,
    )
    return backend(module, examples)
