"""One kernel, from loop IR over buffers to object code and an argument list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from llvmlite import ir

from ge.codegen import attention, byte_products, cache, cube, custom_code, nests, packing, sort, tiles, vector
from ge.codegen.bursts import Burst
from ge.codegen.frame import Frame, Parameter, kernel_function
from ge.codegen.loops import Address, Kernel, extent
from ge.codegen.steps import Buffer
from ge.device import abi
from ge.device.host import Target
from ge.device.program import Packing, Raises
from ge.graph import dims
from ge.graph.constants import Array
from ge.graph.dtypes import BYTES, I64, DType
from ge.graph.ir import Node, TensorType
from ge.log import log
from ge.passes import dumps

Argument = Buffer | str | int  # for the slot of a buffer or of a size, or a plain number


class Call(NamedTuple):
    function: str
    unit: str
    arguments: list[Argument]


def _emit(kernel: Kernel, emitter: Callable[[Frame, Kernel], None], name: str, target: Target) -> ir.Module:
    frame = Frame(kernel_function(name, target), kernel)
    emitter(frame, kernel)
    return frame.f.finish()


class KernelSet:
    """The object code of a program. Equal kernels, such as those of a model's layers, share one function."""

    def __init__(self, batch: cache.Batch, with_code: bool = True) -> None:
        self.batch, self.target, self.with_code = batch, batch.target, with_code
        self.functions: dict[str, str] = {}  # their names, by description
        self.scratch_bytes = 0
        self.packings: dict[Buffer, Packing] = {}
        self._packed: dict[int, Buffer] = {}

    def _function(self, description: str, emit: cache.Emit, linked: bytes = b"") -> str:
        if not self.with_code:
            return ""
        if description not in self.functions:
            self.functions[description] = name = self.batch.request(description, emit, linked)
            log.debug("kernel %s:\n%s", name, description)
            dumps.note_kernel(name, description)
        return self.functions[description]

    def _add_packed(self, array: Array, packing: Packing | None, name: str) -> Buffer:
        buffer = self._packed.setdefault(id(array), Buffer(TensorType(array.dtype, array.shape), array, name))
        if packing:
            self.packings[buffer] = packing
        return buffer

    def pack_tables(self, kernels: Sequence[Kernel]) -> None:
        """Pack ahead of time the weights that are looked up too, since the look-ups may come first."""
        tables = {id(load.detail.buffer.contents) for kernel in kernels for load in packing.tables(kernel)}
        for kernel in kernels if tables else ():
            if kernel.products and any(id(buffer.contents) in tables for buffer in kernel.buffers):
                self._prepare(kernel)

    def _prepare(self, kernel: Kernel) -> tuple[Kernel, list[Argument]]:
        """The kernel in its final form, over parameters, and the arguments for them."""
        kernel = packing.look_up_in_panels(nests.simplify(kernel), self.packings)
        if kernel.find("attend"):
            kernel = attention.arrange(kernel)
        elif kernel.products:
            kernel = packing.arrange(kernel, self.target, self._add_packed)
        elif kernel.find("argsort"):
            kernel = replace(kernel, workspace=Buffer(TensorType(I64, (sort.workspace_words(kernel),)), name="sort"))
        else:
            kernel = packing.align_constants(kernel, self._add_packed)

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
        if kernel.products or vector.may_use_scratch(kernel):
            self.scratch_bytes = abi.SCRATCH_BYTES
        return kernel, [*(word for place in parameters for word in place), *kernel.sizes]

    def _tile(self, dtype: DType, right: DType) -> str:
        return self._function(f"register tile of {dtype} by {right}", partial(tiles.emit, dtype, right))

    def _tiles(self, kernel: Kernel) -> cube.TileFunctions:
        """Only those that the kernel may call."""
        (product,) = kernel.products
        if (left := product.args[0].dtype) in BYTES:
            emit = partial(byte_products.emit_tile, left, product.detail.combine == byte_products.IN_PAIRS)
            return cube.TileFunctions(self._function(f"register tile of {left}, {product.detail.combine}", emit), "")
        dtype, rows = product.dtype, extent(kernel.nest[-2])
        stored = packing.panel_load(kernel).dtype if kernel.is_packed else dtype
        is_few = stored != dtype and isinstance(rows, int) and rows <= cube.FEW_ROWS
        is_many = stored == dtype or (isinstance(rows, int) and not is_few)
        return cube.TileFunctions(
            "" if is_few else self._tile(dtype, dtype), "" if is_many else self._tile(dtype, stored)
        )

    def add(self, kernel: Kernel) -> Call:
        kernel, arguments = self._prepare(kernel)
        emitter: Callable[[Frame, Kernel], None] = vector.emit
        if attends := kernel.find("attend"):
            emitter = partial(attention.emit, tiles=self._tile(attends[0].dtype, attends[0].dtype))
        elif kernel.products:
            emitter = partial(cube.emit, tiles=self._tiles(kernel))
        function = self._function(str(kernel), partial(_emit, kernel, emitter))
        return Call(function, "cube" if kernel.products else "vector", arguments)

    def add_custom(self, node: Node, buffers: Sequence[Buffer]) -> tuple[Call, Raises | None]:
        """The call of a `custom_call`, and what its faults mean."""
        caller = custom_code.Caller(node.attrs["code"], tuple(value.type for value in (*node.inputs, *node.outputs)))
        arguments: list[Argument] = [*(word for buffer in buffers for word in (buffer, 0)), *caller.sizes]
        if not self.with_code:
            return Call("", "vector", arguments), None
        bitcode, raises = caller.code.portable
        return Call(self._function(str(caller), caller.emit, linked=bitcode), "vector", arguments), raises

    def add_burst(
        self, condition: Sequence[Kernel], flag: Buffer, body: Sequence[Kernel], swaps: Sequence[tuple[Buffer, Buffer]]
    ) -> Call:
        prepared = [self._prepare(kernel) for kernel in (*condition, *body)]
        kernels = [kernel for kernel, _ in prepared]
        burst = Burst(kernels[: len(condition)], kernels[len(condition) :], len(swaps))
        arguments = [*(word for _, words in prepared for word in words), flag, *(b for pair in swaps for b in pair)]
        return Call(self._function(str(burst), burst.emit), "vector", arguments)
