"""One kernel, from loop IR over buffers to object code and an argument list."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from llvmlite import ir

from ge.codegen import cache, cube, nests, packing, sort, tiles, vector
from ge.codegen.frame import Frame, Parameter
from ge.codegen.loops import Address, Kernel
from ge.codegen.schedule import Buffer
from ge.device import abi
from ge.device.host import Target
from ge.device.loader import ObjectCode
from ge.device.program import Packing
from ge.graph import dims
from ge.graph.constants import Array
from ge.graph.dtypes import I64
from ge.graph.ir import TensorType
from ge.log import log


class Call(NamedTuple):
    function: str
    unit: str
    buffers: list[tuple[Buffer, int]]  # each with an offset in bytes
    sizes: list[str]


def _emit(kernel: Kernel, emitter: Callable[[Frame, Kernel], None], name: str, target: Target) -> ir.Module:
    frame = Frame(kernel, name, target)
    emitter(frame, kernel)
    return frame.f.finish()


class KernelSet:
    """The object code of a program. Equal kernels, such as those of a model's layers, share one function."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.objects: dict[str, ObjectCode] = {}
        self.scratch_bytes = 0
        self.packings: dict[Buffer, Packing] = {}
        self._packed: dict[int, Buffer] = {}

    def _function(self, description: str, emit: cache.Emit) -> str:
        if description not in self.objects:
            self.objects[description] = cache.object_code(description, self.target, emit)
            log.debug("kernel %s:\n%s", self.objects[description].name, description)
        return self.objects[description].name

    def _add_packed(self, array: Array, packing: Packing | None) -> Buffer:
        buffer = self._packed.setdefault(id(array), Buffer(TensorType(array.dtype, array.shape), array))
        if packing:
            self.packings[buffer] = packing
        return buffer

    def add(self, kernel: Kernel) -> Call:
        kernel = nests.simplify(kernel)
        products = kernel.find("dot")
        if products:
            kernel = packing.arrange(kernel, self.target, self._add_packed)
        elif kernel.find("argsort"):
            kernel = replace(kernel, workspace=Buffer(TensorType(I64, (sort.workspace_words(kernel),))))

        # An offset's constant goes into the pointer, so that kernels on different rows of an array are the same.
        parameters: dict[tuple[Buffer, int], Parameter] = {}

        def parameterize(address: Address) -> Address:
            buffer, start = address.buffer.root, dict(dims.terms(address.offset)).get((), 0)
            dtype = buffer.type.dtype
            parameter = parameters.setdefault((buffer, start * dtype.itemsize), Parameter(len(parameters), dtype))
            return Address(parameter, address.offset - start)

        kernel = kernel.rewritten(relocate=parameterize)
        if kernel.workspace:
            kernel = replace(kernel, workspace=parameterize(Address(kernel.workspace, 0)).buffer)
        emitter: Callable[[Frame, Kernel], None] = vector.emit
        if products:
            dtype = products[0].dtype
            emitter = partial(cube.emit, tiles=self._function(f"register tile of {dtype}", partial(tiles.emit, dtype)))
        if products or vector.may_use_scratch(kernel):
            self.scratch_bytes = abi.SCRATCH_BYTES
        function = self._function(str(kernel), partial(_emit, kernel, emitter))
        return Call(function, "cube" if products else "vector", list(parameters), kernel.sizes)
