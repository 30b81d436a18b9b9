"""Running a model whose first axis counts independent rows: requests are merged into one run, and split again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from ge.errors import GEError, ShapeError, UnsupportedError
from ge.graph import Array, Dim, dims
from ge.model.model import MAX_LAUNCHERS, Model, Shapes
from ge.serving.independence import Dependence, dependence
from ge.support.log import log

Arrays = list[Array]
Answer = Arrays | Exception
Result = TypeVar("Result")


class NoBatchError(UnsupportedError):
    """A model whose first axis is not a batch."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy or "Give every input and output a first axis of one size, which counts rows.")


def attempt(run: Callable[[Arrays], Arrays], inputs: Arrays) -> Answer:
    try:
        return run(inputs)
    except Exception as error:  # whatever it is, other requests must not suffer from it
        if not isinstance(error, GEError):
            log.exception("a request failed unexpectedly")
        return error


def _batch_size(model: Model) -> Dim:
    """The size that every input and output starts with."""
    graph = model.outline
    names = (
        f"{side} {spec.name}" for side, specs in [("input", model.inputs), ("output", model.outputs)] for spec in specs
    )
    shapes = list(zip(names, (value.type.shape for value in (*graph.inputs, *graph.outputs)), strict=True))
    if not graph.inputs:
        raise NoBatchError("the model has no input")
    if scalars := [name for name, shape in shapes if not shape]:
        raise NoBatchError(f"{scalars[0]} is a scalar")
    (leader, (batch, *_)), firsts = shapes[0], {value.type.shape[0] for value in graph.inputs}
    # Exporters often give each input's batch a name of its own, and the guards then say that they are equal.
    margins = {guard.margin for guard in graph.guards}
    same = {batch}
    for _ in firsts:
        same |= {a for a in firsts for b in same if -dims.maximum(a - b, b - a) in margins}
    for name, (first, *others) in shapes:
        if first not in same:
            raise NoBatchError(f"{name} starts with the size {first}, but {leader} with {batch}")
        if dims.symbols(*others) & same:
            raise NoBatchError(f"{name} has the size {batch} in more than its first axis")
        if not dims.symbols(*others) <= dims.symbols(*(dim for value in graph.inputs for dim in value.type.shape)):
            raise NoBatchError(f"the shape of {name} depends on data")
    if batch == 0:
        raise NoBatchError(f"{leader} is empty")
    return batch


def _dependence(model: Model) -> Dependence | None:
    try:
        size = _batch_size(model)
    except NoBatchError as error:  # a variant's shapes may differ from its model's
        return Dependence(error.cause, is_seen=True)
    return dependence(model.graph, size, [value.type.shape[0] for value in model.outline.inputs])


class Batcher:
    """Runs a model on any number of rows. They share a run only where the graph is proved to keep them apart.

    `least` and `most` bound the rows of one run: by a fixed size, a range or the gears. `most` may be None.
    `is_proved` says that another process has made the proof for this model.
    """

    def __init__(self, model: Model, is_proved: bool = False) -> None:
        self._model = model
        self._dependences: dict[Model, Dependence | None] = {model: None} if is_proved else {}
        self._variant = functools.lru_cache(MAX_LAUNCHERS)(self._find_variant)
        batch = _batch_size(model)
        self.is_fixed = isinstance(batch, int)
        spans: list[tuple[int, int]] = [axes[0] for axes in model.options.input_ranges.values()]
        if isinstance(batch, int):
            spans.append((batch, batch))
        if gears := model.gear_shapes():
            spans.append((1, max(shape[0] for gear in gears for shape in gear.values())))
        self.least = max([1, *(low for low, _ in spans)])
        self.most = min((high for _, high in spans if high >= 0), default=None)

    def dependence(self, variant: Model | None = None) -> Dependence | None:
        """Why the rows of the model, or of a variant that it has built for other sizes, may affect each other."""
        if (variant := variant or self._model) not in self._dependences:
            self._dependences[variant] = _dependence(variant)
        return self._dependences[variant]

    def _find_variant(self, rows: int, row_shapes: Shapes) -> Model | None:
        """What runs `rows` rows, once they are cut and padded; None if the model refuses their shapes."""
        rows = min(max(rows, self.least), self.most or max(rows, self.least))
        try:
            return self._model.variant_at(self._model.sizes_of([(rows, *shape) for shape in row_shapes]))
        except GEError:
            return None

    def _is_proved(self, variants: set[Model | None]) -> bool:
        """Whether `variants` is one model, with independent rows. Python code may build another for another batch."""
        return len(variants) == 1 and None not in variants and self.dependence(*variants) is None

    def run(self, inputs: Arrays) -> Arrays:
        """What each row gives alone, for any number of rows, in as few runs as the proof and the bounds allow."""
        rows, shapes = _rows(inputs), _row_shapes(inputs)
        step = min(rows, self.most or rows)
        if step > 1 and not self._is_proved({self._variant(step, shapes), self._variant(1, shapes)} - {None}):
            step = 1
        if step < rows:
            return _joined([self.run([x[at : at + step] for x in inputs]) for at in range(0, rows, step)])
        if 0 < rows < self.least:  # copies of a real row are valid wherever zeros might not be
            padded = [x[np.minimum(np.arange(self.least), rows - 1)] for x in inputs]
            return [y[:rows] for y in self._model.run_graph(padded)]
        return self._model.run_graph(inputs)

    def run_ragged(self, requests: Sequence[Arrays]) -> list[Arrays]:
        """As `run`, for rows that come in parts of several shapes."""
        return _in_groups(requests, lambda group: _split(self.run(_joined(group)), group))

    def run_merged(self, requests: Sequence[Arrays]) -> list[Answer]:
        """What each request gives alone: its outputs, or its own error. Those of the same shapes may share a run."""
        return _in_groups(requests, self._run_group)

    def _run_group(self, requests: Sequence[Arrays]) -> Sequence[Answer]:
        if not _is_regular(requests[0]):
            return [attempt(self._model.run_graph, requests[0])]
        counts, shapes = list(map(_rows, requests)), _row_shapes(requests[0])
        is_proved = self._is_proved({self._variant(rows, shapes) for rows in (1, *counts, sum(counts))})
        if len(requests) == 1 or not is_proved:
            return [attempt(self.run if is_proved else self._model.run_graph, inputs) for inputs in requests]
        outputs = attempt(self.run, _joined(requests))
        if isinstance(outputs, Exception):  # halving finds the wrong ones, and keeps most of the others together
            half = len(requests) // 2
            return [*self._run_group(requests[:half]), *self._run_group(requests[half:])]
        return _split(outputs, requests)


def _in_groups(requests: Sequence[Arrays], run: Callable[[Sequence[Arrays]], Sequence[Result]]) -> list[Result]:
    """Call `run` on each group of requests whose rows have the same types. The results are in the requests' order."""
    groups: dict[Hashable, list[int]] = {}
    for number, inputs in enumerate(requests):
        key = (*(x.dtype for x in inputs), _row_shapes(inputs)) if _is_regular(inputs) else number
        groups.setdefault(key, []).append(number)
    results: dict[int, Result] = {}
    for group in groups.values():
        results.update(zip(group, run([requests[number] for number in group]), strict=True))
    return [results[number] for number in range(len(requests))]


def _is_regular(inputs: Arrays) -> bool:
    """Whether the inputs have one number of rows."""
    return len({x.shape[:1] for x in inputs}) == 1 and inputs[0].ndim > 0


def _row_shapes(inputs: Arrays) -> Shapes:
    return tuple(x.shape[1:] for x in inputs)


def _rows(inputs: Arrays) -> int:
    if not _is_regular(inputs):
        shapes = ", ".join(str(list(x.shape)) for x in inputs)
        raise ShapeError(f"inputs of the shapes {shapes} share no number of rows", "Give each the same first size.")
    return len(inputs[0])


def _joined(parts: Iterable[Arrays]) -> Arrays:
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _split(outputs: Arrays, requests: Sequence[Arrays]) -> list[Arrays]:
    ends = np.cumsum([_rows(inputs) for inputs in requests])
    return [[y[end - _rows(inputs) : end] for y in outputs] for inputs, end in zip(requests, ends, strict=True)]
