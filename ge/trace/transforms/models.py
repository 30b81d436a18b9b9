"""A compiled model that a traced function runs. Its graph becomes part of the function's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ge.errors import UnsupportedError
from ge.model.inputs import in_order
from ge.model.model import Model
from ge.ops.core import Tensor
from ge.ops.core.interpreter import call
from ge.ops.library.promotion import as_array
from ge.trace.state.recording import Recording, stand_in
from ge.trace.state.tape import Ref


class _TracedModel:
    def __init__(self, model: Model) -> None:
        self._model, self.inputs, self.outputs = model, model.inputs, model.outputs

    def run(self, inputs: Any = ()) -> list[Tensor]:
        graph = self._model.graph
        if self._model.presentation:
            cause = f"{graph.name} has strings or a ZipMap, which cannot be traced"
            raise UnsupportedError(cause, "Run it outside, or cut them off with out_nodes.")
        given = in_order(graph, dict(inputs) if isinstance(inputs, Mapping) else inputs)
        results = [y.detached() for y in call(graph, *(as_array(x) if hasattr(x, "dtype") else x for x in given))]
        for y in results:
            y.is_0d_array = y.is_dense = True
        return results


@stand_in.register(Model)
def _model(model: Model, recording: Recording, ref: Ref) -> Any:
    recording.tape.guard("{} is {}", ref, model)
    return recording.register(ref, _TracedModel(model))
