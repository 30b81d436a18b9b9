"""A test aid for the authors of passes: run a graph with and without a pass, and say what differs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ge.errors import ArgumentError, GEError
from ge.frontends.choice import open_model
from ge.graph import Array, Graph, TensorType, dims, dtypes
from ge.graph.signature import bind_sizes
from ge.model.inputs import Inputs, input_arrays, random_input
from ge.ops.core import suspended
from ge.ops.core.interpreter import interpret
from ge.options import Options
from ge.passes import PassStage
from ge.passes.engine.rewriting import in_every_variant
from ge.passes.interface.state import without_state
from ge.passes.simplify.folding import fold_ops
from ge.passes.user import registry
from ge.passes.user.stages import UserPasses, registered
from ge.support import log as logging
from ge.support import plugins
from ge.trace.jit import Jitted

__all__ = ["PassComparison", "compare_pass"]

_OPEN_SIZE = 3  # of a symbolic axis that has no typical size
_TOLERANCES = {dtypes.BF16: 3e-2, dtypes.F16: 4e-3, dtypes.F32: 1e-5, dtypes.F64: 1e-12}


@dataclass(frozen=True, repr=False)
class PassComparison:
    """What a pass did to a graph. It is true if no output differs, and it prints as a report."""

    name: str
    before: Graph
    after: Graph
    matches: int
    replacements: int
    declined: list[str]  # each near miss, with its reason
    differences: list[str]  # a line for each output that differs

    def __bool__(self) -> bool:
        return not self.differences

    def __repr__(self) -> str:
        verdict = "the results differ" if self.differences else "the results agree"
        head = f"{self.name}: {self.matches} matched, {self.replacements} replaced; {verdict}"
        return "\n  ".join([head, *self.differences, *(f"declined {reason}" for reason in self.declined)])


def compare_pass(
    fusion_pass: type | str,
    source: Any,
    inputs: Inputs | None = None,
    *,
    tolerance: float | None = None,
) -> PassComparison:
    """Run `source` without any user pass and with this one, a class or a registered name, in the NumPy interpreter.

    `source` is a `Graph`, an ONNX model or its path, or a `ge.jit` function, whose arguments `inputs` must then be.
    Otherwise the inputs are by default seeded random numbers. Floats may differ by `tolerance` times the largest
    finite value of their output, by default a few roundings of their dtype.
    """
    logging.configure()
    with suspended():
        chosen = _registration(fusion_pass)
        graph, inputs = _graph_and_inputs(source, inputs)
        arrays = _random_inputs(graph) if inputs is None else input_arrays(graph, inputs)
        sizes = bind_sizes([(value.node.name, value.type) for value in graph.inputs], [x.shape for x in arrays])
        guards = [guard for guard in graph.guards if all(s.name in sizes for s in dims.symbols(guard.margin))]
        if graph.rebuild and not all(guard.holds(sizes) for guard in guards):
            graph = graph.rebuild(sizes)
        passes = UserPasses(Options(), [chosen])

        def apply(graph: Graph) -> Graph:
            return passes.run(chosen.stage, fold_ops(graph) if chosen.stage is PassStage.AFTER_INFER_SHAPE else graph)

        after = in_every_variant(graph, apply(graph), apply)
        expected = interpret(graph, arrays)
        try:
            outputs = zip(graph.output_names, expected, interpret(after, arrays), strict=True)
            differences = [line for output in outputs for line in _differences(*output, tolerance)]
        except GEError as error:
            differences = [f"with the pass, the graph fails: {error}"]
    (tally,) = passes.tallies
    return PassComparison(chosen.name, graph, after, tally.matches, tally.replacements, [*tally.declined], differences)


def _registration(given: type | str) -> registry.Registration:
    if known := [item for item in registered() if given in (item.cls, item.name)]:
        return known[0]
    if isinstance(given, str):
        raise ArgumentError(f"no pass named {given!r} is registered", f"Set {plugins.VARIABLE}, or give the class.")
    registry.check_pass(given)
    return registry.Registration(given, given.__name__, PassStage.BEFORE_INFER_SHAPE)


def _graph_and_inputs(source: Any, inputs: Any) -> tuple[Graph, Any]:
    if isinstance(source, Graph):
        return without_state(source), inputs
    if callable(source):
        if not isinstance(source, Jitted) or not isinstance(inputs, Mapping | list | tuple):
            raise ArgumentError("a function must be traced", "Decorate it with ge.jit, and list its arguments.")
        args, kwargs = ((), inputs) if isinstance(inputs, Mapping) else (inputs, {})
        return source.trace_with_inputs(args, kwargs)
    return open_model(source, {}, "compare_pass")[0].graph(), inputs


def _random_inputs(graph: Graph) -> list[Array]:
    random = np.random.default_rng(0)

    def draw(declared: TensorType) -> Array:
        sizes = {symbol.name: graph.hints.get(symbol.name, _OPEN_SIZE) for symbol in dims.symbols(*declared.shape)}
        return random_input(random, [dims.evaluate(size, sizes) for size in declared.shape], declared.dtype)

    return [draw(value.type) for value in graph.inputs]


def _differences(name: str, expected: Array, actual: Array, tolerance: float | None) -> Iterator[str]:
    if expected.shape != actual.shape:
        yield f"output {name} has shape {list(actual.shape)} with the pass, and {list(expected.shape)} without"
        return
    wrong = expected != actual
    if expected.dtype in dtypes.FLOATS:
        wanted, got = expected.astype(np.float64), actual.astype(np.float64)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        allowed = scale * (_TOLERANCES[expected.dtype] if tolerance is None else tolerance)
        wrong = ~np.isclose(got, wanted, rtol=0, atol=allowed, equal_nan=True)
    if wrong.any():
        first = tuple(np.argwhere(wrong)[0].tolist())
        yield (
            f"output {name} differs in {wrong.sum()} of {wrong.size} elements: "
            f"at {list(first)} it is {actual[first]} with the pass, and {expected[first]} without"
        )
