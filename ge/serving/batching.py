"""Running a model whose first axis counts independent rows: requests are merged into one run, and split again."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from ge.errors import GEError, ShapeError, UnsupportedError
from ge.graph import dims, dtypes
from ge.graph.constants import Array
from ge.graph.dims import Dim, Symbol
from ge.log import log
from ge.model.model import Model

Arrays = list[Array]
Answer = Arrays | Exception

_TRIAL_ROWS = 3
_TRIAL_SIZES = (8, 64, 224)  # for open sizes of which nothing is known; the first that the model takes is used


class NoBatchError(UnsupportedError):
    """A model whose first axis is not a batch."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, "Give every input and output a first axis whose rows do not affect each other.")


def attempt(run: Callable[[Arrays], Arrays], inputs: Arrays) -> Answer:
    try:
        return run(inputs)
    except Exception as error:  # whatever it is, other requests must not suffer from it
        if not isinstance(error, GEError):
            log.exception("a request failed unexpectedly")
        return error


def _batch_size(model: Model) -> Dim:
    """The size that every input and output starts with."""
    graph = model._outline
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


class Batcher:
    """`least` and `most` bound the rows of one run: by a fixed size, a range or the gears. `most` may be None."""

    def __init__(self, model: Model) -> None:
        self._model = model
        batch = _batch_size(model)
        self.is_fixed = isinstance(batch, int)
        spans: list[tuple[int, int]] = [axes[0] for axes in model._options.input_ranges.values()]
        if isinstance(batch, int):
            spans.append((batch, batch))
        if gears := model._gears():
            spans.append((1, max(shape[0] for gear in gears for shape in gear.values())))
        self.least = max([1, *(low for low, _ in spans)])
        self.most = min((high for _, high in spans if high >= 0), default=None)

    def run(self, inputs: Arrays) -> Arrays:
        """The outputs for any number of rows, in as few runs as the bounds allow."""
        rows = _rows(inputs)
        if self.most is not None and rows > self.most:
            parts = [self.run([x[at : at + self.most] for x in inputs]) for at in range(0, rows, self.most)]
            return _joined(parts)
        if 0 < rows < self.least:  # copies of a real row are valid wherever zeros might not be
            padded = [x[np.minimum(np.arange(self.least), rows - 1)] for x in inputs]
            return [y[:rows] for y in self._model.run(padded)]
        return self._model.run(inputs)

    def run_merged(self, requests: Sequence[Arrays]) -> list[Answer]:
        """Each request's outputs, or its own error. Those whose rows have the same shapes share a run."""
        groups: dict[Hashable, list[int]] = {}
        for number, inputs in enumerate(requests):
            is_regular = len({x.shape[:1] for x in inputs}) == 1 and inputs[0].ndim > 0
            groups.setdefault(tuple((x.dtype, x.shape[1:]) for x in inputs) if is_regular else number, []).append(
                number
            )
        answers: dict[int, Answer] = {}
        for group in groups.values():
            answers.update(zip(group, self._run_group([requests[number] for number in group]), strict=True))
        return [answers[number] for number in range(len(requests))]

    def _run_group(self, requests: Sequence[Arrays]) -> Sequence[Answer]:
        if len(requests) == 1:
            return [attempt(self.run, requests[0])]
        outputs = attempt(self.run, _joined(requests))
        if isinstance(outputs, Exception):  # halving finds the wrong ones, and keeps most of the others together
            half = len(requests) // 2
            return [*self._run_group(requests[:half]), *self._run_group(requests[half:])]
        ends = np.cumsum([_rows(inputs) for inputs in requests])
        return [[y[end - _rows(inputs) : end] for y in outputs] for inputs, end in zip(requests, ends, strict=True)]

    def check_rows(self) -> bool:
        """Raise if random rows give other results together than apart, which shapes cannot show: `x - x.mean(0)`.

        It returns whether the trial could tell. It cannot if the model refuses the rows, or draws random numbers.
        """
        for size in _TRIAL_SIZES:
            inputs = self._trial_inputs(size)
            try:
                together, again = self.run(inputs), self.run(inputs)
                apart = _joined([self.run([x[row : row + 1] for x in inputs]) for row in range(_TRIAL_ROWS)])
            except GEError as error:
                log.info("a trial of %s on random rows failed: %s", self._model._outline.name, error.cause)
                continue
            if not all(map(_agree, together, again)):
                return False
            for spec, a, b in zip(self._model.outputs, together, apart, strict=True):
                if not _agree(a, b):
                    raise NoBatchError(f"a row of output {spec.name} depends on the other rows of its batch")
            return True
        return False

    def _trial_inputs(self, open_size: int) -> Arrays:
        model, graph = self._model, self._model._outline
        sizes = dict(graph.hints)
        for name, spans in model._options.input_ranges.items():
            within = [min(max(open_size, low), high if high >= 0 else math.inf) for low, high in spans]
            shape = next(value.type.shape for value in graph.inputs if value.node.name == name)
            sizes |= {d.name: int(n) for d, n in zip(shape, within, strict=False) if isinstance(d, Symbol)}
        random, inputs = np.random.default_rng(0), []
        for spec in model.inputs:
            size = (_TRIAL_ROWS, *(d if isinstance(d, int) else sizes.get(d, open_size) for d in spec.shape[1:]))
            # 0 and 1 are valid as indices and as masks. The first two rows differ even if each has one element.
            values = random.random(size) if spec.dtype in dtypes.FLOATS else random.integers(0, 2, size)
            if spec.dtype not in dtypes.FLOATS:
                values[1] = 1 - values[0]
            inputs.append(values.astype(spec.dtype))
        return inputs


def _rows(inputs: Arrays) -> int:
    if len(firsts := {x.shape[:1] for x in inputs}) != 1 or () in firsts:
        shapes = ", ".join(str(list(x.shape)) for x in inputs)
        raise ShapeError(f"inputs of the shapes {shapes} share no number of rows", "Give each the same first size.")
    return len(inputs[0])


def _joined(parts: Iterable[Arrays]) -> Arrays:
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _agree(a: Array, b: Array) -> bool:
    """Up to rounding, since a sum's order may depend on the batch size."""
    if a.dtype not in dtypes.FLOATS:
        return np.array_equal(a, b)
    tolerance = 1e-2 if a.dtype in dtypes.HALVES else 1e-4
    a, b = a.astype(np.float64), b.astype(np.float64)
    return np.allclose(a, b, 0, tolerance * np.abs(a[np.isfinite(a)]).max(initial=0), equal_nan=True)
