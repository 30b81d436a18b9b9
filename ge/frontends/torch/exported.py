"""From a `torch.export` program to a graph of GE ops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from ge.errors import ArgumentError, GEError, RangeError, UnsupportedError
from ge.frontends.importing import BaseImporter
from ge.frontends.inputs import Input, resolved_types
from ge.frontends.torch import internals
from ge.frontends.torch.basics import as_number
from ge.frontends.torch.conditions import require_guard, require_within
from ge.frontends.torch.decomposition import WHOLE, without_tracers_formulas
from ge.frontends.torch.eager import EagerLayouts
from ge.frontends.torch.internals import pytree
from ge.frontends.torch.sizes import lone_symbol, number_dtype, symbols_in
from ge.frontends.torch.support import check_runs_in_eager_mode, describe, objections
from ge.frontends.torch.tensors import as_array, check_plain, dtype_of
from ge.frontends.torch.translation import Frame, is_number, source_of
from ge.ops.core import Scope, Tensor, active, guards, suspended
from ge.options import Options

_MUTATIONS = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION)


def _functional(program: ExportedProgram) -> ExportedProgram:
    """`program` without in-place ops, and in the ops that `torch.compile` would give a backend."""
    table = torch.export.default_decompositions()
    shows_layouts = any("as_strided" in str(node.target) for node in program.graph.nodes)
    with without_tracers_formulas(), EagerLayouts() if shows_layouts else nullcontext():
        table = {op: table[op] for op in table if internals.is_composite(op) and op not in WHOLE}
        return program.run_decompositions(table)


def _declared(node: Node) -> Input:
    example = node.meta["val"]
    if is_number(node):
        return Input(node.name, number_dtype(example.node.expr), [])
    check_plain(example)
    shape = [getattr(lone_symbol(size), "name", None) if symbols_in(size) else int(size) for size in example.shape]
    return Input(node.name, dtype_of(example.dtype), shape)


class Importer(BaseImporter):
    """Imports an exported program. A buffer that it updates becomes an input, and its new contents an output."""

    name = "exported"

    def __init__(self, program: ExportedProgram, options: Options) -> None:
        if not isinstance(program, ExportedProgram):
            raise ArgumentError(
                f"a {type(program).__name__} is a PyTorch module, not an exported program",
                'Pass torch.export.export(module, example_inputs), or use torch.compile(module, backend="ge").',
            )
        super().__init__()
        self._guards = internals.guards_of(program)  # decomposing a program that was loaded loses them
        self._program = program = _functional(program)
        check_runs_in_eager_mode(node for node in program.graph.nodes if node.op == "call_function")
        signature, nodes = program.graph_signature, {node.name: node for node in program.graph.nodes}
        changed = {spec.target: nodes[spec.arg.name] for spec in signature.output_specs if spec.kind in _MUTATIONS}
        stored = {**program.state_dict, **program.constants}
        self._weights: dict[Node, torch.Tensor] = {}
        given, state = [], []
        for spec in signature.input_specs:
            node = nodes[spec.arg.name]
            example = node.meta.get("val")
            if spec.kind is InputKind.USER_INPUT:
                given += [node] if isinstance(example, torch.Tensor) or symbols_in(example) else []
            elif spec.target in changed:
                state.append(node)
            elif isinstance(example, torch.Tensor) and node.users:
                self._weights[node] = stored[spec.target]
        self._inputs = given + state
        self.inputs = resolved_types([_declared(node) for node in self._inputs], options)
        placeholders = {spec.target or spec.arg.name: spec.arg.name for spec in signature.input_specs}
        returned = zip(signature.output_specs, program.graph.output_node().args[0], strict=True)
        results = [result for spec, result in returned if spec.kind is OutputKind.USER_OUTPUT and result is not None]
        self._outputs = [*results, *changed.values()]
        self.output_names = [
            *(f"output_{k}" for k in range(len(results))),
            *(f"new_{placeholders[x]}" for x in changed),
        ]

    def _translate(self, inputs: dict[str, Tensor], scopes: set[Scope]) -> Sequence[Tensor]:
        active().has_guessed = True  # translators look at sizes
        frame = Frame()
        self._bind(frame, inputs)
        for node, weight in self._weights.items():
            check_plain(weight)
            frame.add_constant(node, as_array(weight))
        calls = [node for node in self._program.graph.nodes if node.op == "call_function"]
        try:
            for node in calls:
                frame.apply(node)
        except GEError:
            with suspended():
                refused = objections(calls)
            if not refused:
                raise
            remedy = 'Use torch.compile(model, backend="ge"), which leaves such ops to PyTorch.'
            cause = f"the program has ops that ge cannot compile: {describe(refused)}"
            raise UnsupportedError(cause, remedy, source_of(next(iter(refused)))) from None
        return [as_number(frame.value(x) if isinstance(x, Node) else x) for x in self._outputs]

    def _bind(self, frame: Frame, inputs: Mapping[str, Tensor]) -> None:
        sizes, tensors = frame.symbols.sizes, [node for node in self._inputs if not is_number(node)]
        frame.symbols.numbers |= {x.meta["val"].node.expr: inputs[x.name] for x in self._inputs if is_number(x)}
        frame.values |= {node: inputs[node.name] for node in tensors}
        pairs = [pair for x in tensors for pair in zip(x.meta["val"].shape, inputs[x.name].dims, strict=True)]
        # An exported size is a symbol or else, like `2 * Dim("half") + 1`, linear in one that nothing else may show.
        for theirs, ours in sorted(pairs, key=lambda pair: lone_symbol(pair[0]) is None):
            for symbol in symbols_in(theirs):
                if symbol not in sizes and (step := theirs.node.expr.diff(symbol)).is_Integer:
                    sizes[symbol] = (ours - int(theirs.node.expr.subs(symbol, 0))) // int(step)
        for node in tensors:
            frame.conform(node)
        cause = "a size is outside the range that the program was exported for"
        for symbol, span in self._program.range_constraints.items():
            if symbol in sizes and span.lower > 2:  # PyTorch traces as if no size were 0 or 1, but accepts them
                guards.require_at_most(int(span.lower), sizes[symbol], cause, error=RangeError)
            if symbol in sizes and span.upper.is_Integer:
                guards.require_at_most(sizes[symbol], int(span.upper), cause, error=RangeError)
            if symbol in frame.symbols.numbers and symbol.is_integer:
                least = int(span.lower) if span.lower.is_Integer and span.lower > 2 else None
                most = int(span.upper) if span.upper.is_Integer else None
                require_within(frame.symbols.numbers[symbol], least, most, "an integer input")
        for code in self._guards:
            require_guard(code, self._arguments(inputs))

    def _arguments(self, inputs: Mapping[str, Tensor]) -> dict[str, Any]:
        """The inputs, nested as the module took them, under the names that the program's guards use."""
        specs = [spec.arg for spec in self._program.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT]
        flat = [inputs[spec.name] if spec.name in inputs else getattr(spec, "value", None) for spec in specs]
        args, kwargs = pytree.tree_unflatten(flat, self._program.call_spec.in_spec)
        names = self._program.module_call_graph[0].signature.forward_arg_names or ()
        named = dict(zip(names, args, strict=False))
        starred: dict[str, dict[int, Any]] = {}  # the items of `*args` are named args_0, args_1 and so on
        for name, value in named.items():
            if (parts := name.rpartition("_"))[2].isdigit():
                starred.setdefault(parts[0], {})[int(parts[2])] = value
        return defaultdict(lambda: kwargs, {"flat_args": flat, **starred, **named, **kwargs})
