"""Weights as a file holds them: an array, and the plain steps that turn it into the graph's constant."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ge.device.runtime.program import Packing, Program
from ge.errors import FormatError
from ge.graph import Array, DType
from ge.graph.constants import has_bits_of
from ge.model.om import manifest
from ge.model.om.arrays import ArrayReader, ArrayWriter, Contents

Step = tuple[str, Any]

# These are part of the format: a step never changes its meaning.
STEPS: Mapping[str, Callable[[Array, Any], Array]] = {
    "reshape": np.reshape,
    "transpose": np.transpose,
    "crop": lambda array, shape: array[tuple(map(slice, shape))],
    "cast": lambda array, dtype: array.astype(manifest.dtype_named(dtype)),
}


@dataclass(frozen=True, eq=False)
class Weight:
    """A constant of `dtype` and `shape`, which `steps` make from the array `stored`."""

    dtype: DType
    shape: tuple[int, ...]
    stored: Array
    steps: tuple[Step, ...] = ()

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def unpacked(self) -> Array:
        array = self.stored
        with np.errstate(all="ignore"), contextlib.suppress(IndexError, ValueError):
            for name, argument in self.steps:
                array = STEPS[name](array, argument)
            if (array.dtype, array.shape) == (self.dtype, self.shape):
                return array
        raise FormatError(f"the steps of a weight do not give {self.dtype}{list(self.shape)}", "Convert it again.")

    def encode(self, arrays: ArrayWriter, external: bool) -> manifest.Weight:
        return manifest.Weight(self.dtype, self.shape, arrays.add(self.stored, external), self.steps)

    @classmethod
    def decode(cls, form: manifest.Weight, arrays: ArrayReader) -> Weight:
        for name, argument in form.steps:
            manifest.known(STEPS, name, "step")
            if name == "cast":
                manifest.dtype_named(argument)
            elif isinstance(argument, str):
                raise ValueError(f"the step {name} has {argument!r:.60}, not a list")
        return cls(form.dtype, form.shape, arrays.get(form.stored), form.steps)


def _unpacking(packed: Array, packing: Packing, constant: Array) -> tuple[Step, ...]:
    """The steps that turn the panels `packed` back into the shape and order of `constant`."""
    rank = len(packing.matrices) - 2
    batch, (panels, k, width, *word) = packed.shape[:rank], packed.shape[rank:]
    return (
        ("transpose", [*range(rank), rank + 1, *range(rank + 3, packed.ndim), rank, rank + 2]),
        ("reshape", [*batch, k * math.prod(word), panels * width]),
        ("crop", packing.matrices),
        ("reshape", [packing.split[axis] for axis in packing.order]),
        ("transpose", np.argsort(packing.order).tolist()),
        ("reshape", constant.shape),
    )


class Packer:
    """Finds the form in which a program already holds each constant, so that a file needs no other."""

    def __init__(self, program: Program) -> None:
        self._packed = {id(p.source): (program.constants[slot], p) for slot, p in program.packings.items()}
        self._by_contents: dict[int, dict[Contents, tuple[Array, Packing]]] = {}  # for each size, once it is asked for

    def _find(self, constant: Array) -> tuple[Array, Packing] | None:
        """Most weights are packed from the very same array, and so need no checksum."""
        if found := self._packed.get(id(constant)):
            return found
        if (size := constant.nbytes) not in self._by_contents:
            alike = (item for item in self._packed.values() if item[1].source.nbytes == size)
            self._by_contents[size] = {Contents(item[1].source): item for item in alike}
        return self._by_contents[size].get(Contents(constant)) if self._by_contents[size] else None

    def weight(self, constant: Array | Weight) -> Weight:
        if isinstance(constant, Weight):
            return constant
        found = self._find(constant)
        if found and found[1].source.dtype == constant.dtype:
            packed, steps = found[0], _unpacking(*found, constant)
            # A cast may lose bits, such as a NaN's or a large integer's, and the file must not.
            if has_bits_of(Weight(packed.dtype, constant.shape, packed, steps).unpacked(), constant):
                cast = () if packed.dtype == constant.dtype else (("cast", constant.dtype.name),)
                return Weight(constant.dtype, constant.shape, packed, (*steps, *cast))
        return Weight(constant.dtype, constant.shape, constant)
