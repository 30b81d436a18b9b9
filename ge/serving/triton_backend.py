"""What Triton's Python backend runs for each instance of a model, in a process of its own."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ge import loading
from ge.device import host
from ge.errors import GEError, UnsupportedError
from ge.model.model import Model
from ge.serving import tensors
from ge.serving.batching import Answer, Arrays, Batcher, NoBatchError, attempt
from ge.serving.triton_repository import MODEL_FILE
from ge.support.log import log


def check_numpy() -> None:
    if not np.__version__.startswith("1."):
        raise UnsupportedError(
            f"Triton's Python backend is built for NumPy 1, and garbles tensors on NumPy {np.__version__}",
            'Serve from an environment of its own, made in the folder of ge\'s source with: pip install ".[triton]"',
        )


def _batcher(model: Model) -> Batcher | None:
    """A batcher, if the rows are independent. The configuration cannot say: versions share it, and users edit it."""
    try:
        batcher = Batcher(model)
        if found := batcher.dependence():
            raise NoBatchError(found.cause)
    except NoBatchError as error:
        log.warning("each request to %s runs alone, since %s", model.outline.name, error.cause)
        return None
    return batcher


class TritonPythonModel:
    """One instance of a served model. Triton finds this class and its methods by their names."""

    def initialize(self, arguments: Mapping[str, str]) -> None:
        check_numpy()
        self._triton: Any = importlib.import_module("triton_python_backend_utils")  # only the server has it
        config = json.loads(arguments["model_config"])
        instances = sum(group["count"] for group in config["instance_group"])
        if not os.environ.get("GE_NUM_THREADS"):
            os.environ["GE_NUM_THREADS"] = str(max(host.thread_count() // instances, 1))
        self._model = loading.load(Path(arguments["model_repository"], arguments["model_version"], MODEL_FILE))
        self._batcher = _batcher(self._model) if config["max_batch_size"] else None
        # Tensors of this rank travel with one more axis, of size 1.
        self._bare_rank = 1 if config["max_batch_size"] else 0

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        """Answer each request with its outputs or its own error. An exception here would fail them all."""
        inputs = list(map(self._inputs, requests))
        answers = (
            self._batcher.run_merged(inputs) if self._batcher else [attempt(self._model.run_graph, x) for x in inputs]
        )
        return list(map(self._response, answers))

    def _inputs(self, request: Any) -> Arrays:
        """A request's arrays. Triton has checked the names, dtypes and ranks."""
        arrays = []
        for spec in self._model.inputs:
            array = tensors.received(self._triton.get_input_tensor_by_name(request, spec.name).as_numpy(), spec)
            array = array[..., 0] if len(spec.shape) == self._bare_rank else array
            arrays.append(array if array.flags.aligned else array.copy())
        return arrays

    def _response(self, answer: Answer) -> Any:
        triton = self._triton
        if isinstance(answer, Exception):
            code = triton.TritonError.INTERNAL
            if isinstance(answer, GEError):
                answer.source = None  # a client has no use for the server's lines
                code = code if isinstance(answer, MemoryError) else triton.TritonError.INVALID_ARG
            return triton.InferenceResponse(error=triton.TritonError(str(answer), code))
        arrays = (tensors.sent(y[..., None] if y.ndim == self._bare_rank else y) for y in answer)
        outputs = [triton.Tensor(spec.name, y) for spec, y in zip(self._model.outputs, arrays, strict=True)]
        return triton.InferenceResponse(output_tensors=outputs)
