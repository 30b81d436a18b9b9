"""Where two builds of one model part: the error of each layer, and the first overflow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ge.errors import ArgumentError, GEError
from ge.graph import CONST, Array, Graph, Node, Trait, Value, dtypes
from ge.model.inputs import Inputs, input_arrays
from ge.model.model import Model
from ge.ops.core import Mode, Scope, suspended
from ge.ops.core.interpreter import call
from ge.passes.engine.rewriting import remove_dead_nodes
from ge.passes.precision.narrowing import is_inserted_cast
from ge.passes.precision.narrowing_plan import Kind, is_mask, kind_of


def compare(reference: Model, model: Model, inputs: Inputs = ()) -> dict[str, Any]:
    """How far `model` is from `reference` on `inputs`, as plain data. They are one graph, compiled in two precisions.

    `outputs` and `layers` list errors, `first_overflow` names a layer or is None, and `failure` is the error that
    stopped `model`, if one did. The outputs come from the compiled code, and the layers from each op's NumPy reference.
    """
    for given in (reference, model):
        if not isinstance(given, Model):
            raise ArgumentError(f"ge.compare takes two models, not a {type(given).__name__}", "Compile it first.")
    if (reference.inputs, len(reference.outputs)) != (model.inputs, len(model.outputs)):
        raise ArgumentError(
            f"{reference} and {model} differ in their inputs or outputs", "Vary only the precision between them."
        )
    with suspended():
        arrays = input_arrays(reference.interface, inputs)
        wanted = reference.run_graph(arrays)
        expected: dict[str, tuple[Array, bool]] = {}
        _watch(reference, arrays, lambda layer, y, is_masked: expected.update({layer.name: (y, is_masked)}))
        layers, outputs, failure = [], [], None

        def measure(layer: _Layer, y: Array, _: bool) -> None:
            if layer.name in expected:
                layers.append({"name": layer.name, "type": layer.type, **_errors(y, *expected.pop(layer.name))})

        try:
            _watch(model, arrays, measure)
            results = zip(model.outputs, model.run_graph(arrays), wanted, strict=True)
            outputs = [{"name": spec.name, **_errors(y, exact)} for spec, y, exact in results]
        except GEError as error:  # as when an overflow becomes an index: the layers up to there say why
            failure = str(error)
    first = next((layer["name"] for layer in layers if layer["overflows"]), None)
    return {"outputs": outputs, "layers": layers, "first_overflow": first, "failure": failure}


class _Layer(NamedTuple):
    """One result of the nodes that share a name."""

    name: str
    type: str


def _layers(graph: Graph) -> dict[Value, _Layer]:
    def uncast(value: Value) -> Value:
        return uncast(value.node.inputs[0]) if is_inserted_cast(value.node) else value

    own = [node for node in graph.nodes if not is_inserted_cast(node)]
    leaving = set(map(uncast, graph.outputs))
    leaving.update(x for node in own for x in map(uncast, node.inputs) if x.node.name != node.name)
    by_name: dict[str, list[Node]] = defaultdict(list)
    for node in own:
        if not node.has(Trait.SOURCE):
            by_name[node.name].append(node)
    layers = {}
    for name, nodes in by_name.items():
        working = [node for node in nodes if kind_of(node) not in (Kind.MOVE, Kind.FIXED)] or nodes[-1:]
        op_types = "+".join(dict.fromkeys(node.type for node in working))
        results = [y for node in nodes for y in node.outputs if y in leaving and y.known is None]
        layers.update({y: _Layer(f"{name}:{k}" if k else name, op_types) for k, y in enumerate(results)})
    return layers


class _Watcher(Scope):
    def __init__(self, graph: Graph, see: Callable[[_Layer, Array, bool], None]) -> None:
        super().__init__(Mode.EVALUATE)
        self._layers, self._see = _layers(graph), see
        self._masked: set[Value] = set()

    def copied(self, old: Value, new: Value) -> None:
        assert new.known is not None
        is_masked = any(map(self._holds_mask, old.node.inputs))
        if is_masked and _has_mask(new.known):
            self._masked.add(old)
        if old in self._layers:
            self._see(self._layers[old], new.known, is_masked)

    def _holds_mask(self, value: Value) -> bool:
        return _has_mask(value.node.attrs["value"]) if value.node.op is CONST else value in self._masked


def _has_mask(array: Array) -> bool:
    return array.dtype in dtypes.FLOATS - {dtypes.F16} and bool(is_mask(array).any())


def _watch(model: Model, arrays: Sequence[Array], see: Callable[[_Layer, Array, bool], None]) -> None:
    """Interpret the model. `see` gets each layer, its result, and whether a constant mask went into it."""
    graph = remove_dead_nodes(model.variant_for(arrays).graph)
    with _Watcher(graph, see):
        call(graph, *arrays)


def _errors(actual: Array, expected: Array, is_masked: bool = False) -> dict[str, Any]:
    """How `actual` differs from `expected`, over the elements that are finite in both. With none, figures are None."""
    described = {"dtype": actual.dtype.name, "shape": list(actual.shape), "overflows": 0}
    figures: dict[str, float | None] = dict.fromkeys(("largest", "max_error", "relative_error", "cosine"))
    if actual.shape != expected.shape:  # a size that depends on data
        return described | figures
    with np.errstate(all="ignore"):
        a, b = (x.astype(np.float64).ravel() for x in (actual, expected))
        counts = ~(is_mask(b) & (a < 0)) if is_masked else True  # a mask does its work at any very negative value
        described["overflows"] = int(np.count_nonzero((np.isfinite(a) != np.isfinite(b)) & counts))
        figures["largest"] = float(np.abs(b).max(initial=0, where=np.isfinite(b) & counts))
        compared = np.isfinite(a) & np.isfinite(b) & counts
        a, b = a[compared], b[compared]
        error, size = np.linalg.norm(a - b), np.linalg.norm(b)
        measured = {
            "max_error": np.abs(a - b).max(initial=0),
            "relative_error": error / size if error else 0,
            "cosine": a @ b / (np.linalg.norm(a) * size) if error else 1,
        }
    return described | figures | {key: float(x) for key, x in measured.items() if a.size and np.isfinite(x)}
