"""Batch inference with Ray Data."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ge import loading
from ge.device.host import MAX_THREADS
from ge.errors import ArgumentError
from ge.graph import Array
from ge.graph.dtypes import U8
from ge.model import om
from ge.model.files import PathLike
from ge.model.model import Model
from ge.serving import tensors
from ge.serving.batching import Batcher, NoBatchError
from ge.support.imports import require
from ge.support.log import log

Columns = dict[str, Array]


def predict(
    dataset: Any,
    model: Model | PathLike,
    *,
    batch_size: int = 64,
    num_cpus: float = 1,
    workers: int | None = None,
    **options: Any,
) -> Any:
    """A `ray.data.Dataset` in which the model's outputs replace the columns that are named after its inputs.

    `model` is a `ge.Model` or the path of an `.om` file. Each worker reserves `num_cpus`, and runs that many threads.
    By default Ray chooses how many `workers` there are. `options` go to `Dataset.map_batches`.
    """
    data, ray = require("ray.data", "ray"), require("ray", "ray")
    if not isinstance(dataset, data.Dataset):
        raise ArgumentError(f"predict takes a ray.data.Dataset, not a {type(dataset).__name__}", "Pass it first.")
    settings = worker_settings(batch_size, num_cpus, workers, options)
    model = model if isinstance(model, Model) else loading.load(model)
    model.refuse_strings("predict")
    contents = np.frombuffer(om.to_bytes(model.saved_form()), U8)
    is_proved = check_rows(model, batch_size)
    # The driver owns the bytes, so they outlive any worker. As an array, a node's workers share one copy of them.
    defaults = {"compute": data.ActorPoolStrategy(size=workers), "udf_modifying_row_count": False}
    return dataset.map_batches(_Worker, fn_constructor_args=[ray.put(contents), is_proved], **defaults | settings)


def check_rows(model: Model, batch_size: int) -> bool:
    """Whether rows may share a run. If not, each runs alone, which must be asked for if it changes their results."""
    found = Batcher(model).dependence()
    if found and batch_size > 1:
        if found.is_seen:
            remedy = "To give each row the result that it has alone, pass batch_size=1."
            raise NoBatchError(f"a row's result would depend on how Ray groups the rows, since {found.cause}", remedy)
        log.warning("each row runs alone, since %s", found.cause)
    return found is None


def worker_settings(
    batch_size: int, num_cpus: float, workers: int | None, options: Mapping[str, Any]
) -> dict[str, Any]:
    for name, count in [("batch_size", batch_size), ("workers", 1 if workers is None else workers)]:
        if not isinstance(count, int) or count < 1:
            raise ArgumentError(f"{name} is {count!r}", "Pass a whole number from 1 up.")
    if not isinstance(num_cpus, int | float) or not 0 <= num_cpus < math.inf:
        raise ArgumentError(f"num_cpus is {num_cpus!r}", "Pass the number of CPUs for each worker.")
    # The thread pool is sized once in a process, and Ray may reuse one unless its environment differs.
    environment = dict(options.get("runtime_env") or {})
    threads = min(max(int(num_cpus), 1), MAX_THREADS)
    environment["env_vars"] = {"GE_NUM_THREADS": str(threads), **environment.get("env_vars", {})}
    return {
        **options,
        "batch_size": batch_size,
        "batch_format": "numpy",
        "num_cpus": num_cpus,
        "runtime_env": environment,
    }


class Predictor:
    """From a batch of columns to a batch of columns. A column of objects has an array of any shape in each row."""

    def __init__(self, model: Model, is_proved: bool = False) -> None:
        self._model, self._batcher = model, Batcher(model, is_proved)

    def __call__(self, batch: Mapping[str, Array]) -> Columns:
        specs, others = self._model.inputs, dict(batch)
        if missing := [spec.name for spec in specs if spec.name not in batch]:
            cause = f"the dataset has no column for the input {missing[0]}, but has {', '.join(batch)}"
            raise ArgumentError(cause, "Name the columns after the model's inputs, with Dataset.rename_columns.")
        columns = [others.pop(spec.name) for spec in specs]
        if clashes := [spec.name for spec in self._model.outputs if spec.name in others]:
            raise ArgumentError(f"the output {clashes[0]} would replace a column", "Rename the column, or drop it.")
        if any(column.dtype == object for column in columns):
            outputs = self._run_ragged(columns)
        else:
            outputs = list(map(tensors.sent, self._batcher.run(list(map(tensors.received, columns, specs)))))
        return others | {spec.name: y for spec, y in zip(self._model.outputs, outputs, strict=True)}

    def _run_ragged(self, columns: list[Array]) -> list[Array]:
        rows = [
            [tensors.received(_cell(x)[None], spec) for x, spec in zip(row, self._model.inputs, strict=True)]
            for row in zip(*columns, strict=True)
        ]
        outputs = [np.empty(len(rows), object) for _ in self._model.outputs]
        for row, answer in enumerate(self._batcher.run_ragged(rows)):
            for column, y in zip(outputs, answer, strict=True):
                column[row] = tensors.sent(y)[0]
        return [np.stack(list(y)) if len({cell.shape for cell in y}) == 1 else y for y in outputs]


def _cell(value: Any) -> Array:
    """One row's value as an array of numbers. Arrow gives a list of lists as an array of arrays."""
    array = np.asarray(value)
    if array.dtype == object and array.ndim == 1 and len({np.shape(item) for item in array}) == 1:
        return np.stack([_cell(item) for item in array])
    return array


class _Worker(Predictor):
    """A Ray actor. Its bytes are of a model that the driver has loaded, so the driver trusts their code."""

    def __init__(self, contents: Any, is_proved: bool) -> None:
        super().__init__(loading.load_in_place(require("ray", "ray").get(contents)), is_proved)
