"""One kernel, from loop IR over buffers to object code and an argument list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ge.codegen.cube import (
    attention,
    blocking,
    byte_products,
    fast_tile,
    gemm,
    grouped_bytes,
    packing,
    tile_epilogue,
    tiles,
)
from ge.codegen.cube.chains import Chain
from ge.codegen.cube.huge_pages import HugePages
from ge.codegen.custom import code
from ge.codegen.llvm import cache, ir
from ge.codegen.llvm.function import kernel_function
from ge.codegen.loopir import Address, Kernel, extent, nests
from ge.codegen.loopir.terms import Argsort, Attend, Dot
from ge.codegen.schedule.steps import Buffer, Launch, Repeat
from ge.codegen.vector import emitter, signals, sort, trees
from ge.codegen.vector.frame import Frame, Parameter
from ge.codegen.vector.nest import Nest
from ge.device import abi
from ge.device.host import Target
from ge.device.runtime.program import Packing, Raises
from ge.graph import Array, DType, Node, TensorType, dims
from ge.graph.dtypes import BYTES, I16, I64
from ge.support.log import log

Argument = Buffer | str | int  # for the slot of a buffer or of a size, or a plain number


class Call(NamedTuple):
    function: str
    unit: str
    arguments: list[Argument]


def _emit(kernel: Kernel, emit: Callable[[Frame, Kernel], None], name: str, target: Target) -> ir.Module:
    frame = Frame.of(kernel_function(name, target), kernel)
    emit(frame, kernel)
    return frame.f.finish()


def _whole(buffers: Sequence[Buffer], sizes: Sequence[str]) -> list[Argument]:
    """The arguments of a function that takes each buffer from its start."""
    return [*(word for buffer in buffers for word in (buffer, 0)), *sizes]


def _is_bare(kernel: Kernel) -> bool:
    """Whether a product's tile needs neither a bias nor bounds."""
    epilogue = tile_epilogue.find(kernel)
    return not epilogue or not (epilogue.bias or epilogue.has_bounds)


class KernelSet:
    """The object code of a program. Equal kernels, such as those of a model's layers, share one function."""

    def __init__(self, batch: cache.Batch, may_be_fast: bool, with_code: bool = True) -> None:
        self.batch, self.target, self.with_code = batch, batch.target, with_code
        self._may_be_fast = may_be_fast  # whether a product may be a fast inner product
        self.functions: dict[str, str] = {}  # their names, by description
        self.scratch_bytes = 0
        self.packings: dict[Buffer, Packing] = {}
        self._packed: dict[int, Buffer] = {}
        self._pages = HugePages()

    def _function(self, description: str, emit: cache.Emit, linked: bytes = b"") -> str:
        if not self.with_code:
            return ""
        if description not in self.functions:
            self.functions[description] = name = self.batch.request(description, emit, linked)
            log.debug("kernel %s:\n%s", name, description)
        return self.functions[description]

    def _add_packed(self, array: Array, packing: Packing | None, name: str) -> Buffer:
        buffer = self._packed.setdefault(id(array), Buffer(TensorType(array.dtype, array.shape), array, name))
        if packing:
            self.packings[buffer] = packing
        return buffer

    def pack_tables(self, kernels: Sequence[Kernel]) -> None:
        """Pack ahead of time the weights that are looked up too, since the look-ups may come first."""
        tables = {id(load.buffer.contents) for kernel in kernels for load in packing.tables(kernel)}
        for kernel in kernels if tables else ():
            if kernel.products and any(id(buffer.contents) in tables for buffer in kernel.buffers):
                self._arranged(kernel)

    def _arranged(self, kernel: Kernel[Buffer]) -> Kernel[Buffer]:
        """The kernel in its final form."""
        kernel = packing.look_up_in_panels(nests.simplify(kernel), self.packings)
        if kernel.find(Attend):
            kernel = attention.arrange(kernel)
        elif kernel.products:
            kernel = packing.arrange(kernel, self.target, self._add_packed, self._pages)
            if self._may_be_fast:
                kernel = packing.with_fast_product(kernel, self.target, self._add_packed)
        elif kernel.find(Argsort):
            kernel = replace(kernel, workspace=Buffer(TensorType(I64, (sort.workspace_words(kernel),)), name="sort"))
        else:
            kernel = packing.align_constants(kernel, self._add_packed)
        if kernel.products or emitter.may_use_scratch(kernel):
            self.scratch_bytes = abi.SCRATCH_BYTES
        return kernel

    def _prepare(self, kernel: Kernel) -> tuple[Kernel, list[Argument]]:
        """That form over parameters, and the arguments for them."""
        kernel = self._arranged(kernel)
        # An offset's constant goes into the pointer, so that kernels on different rows of an array are the same.
        parameters: dict[tuple[Buffer, int], Parameter] = {}

        def parameterize(address: Address[Buffer]) -> Address[Parameter]:
            buffer, start = address.buffer.root, dict(dims.terms(address.offset)).get((), 0)
            dtype = buffer.type.dtype
            if not kernel.products and any(factors and step == 2 for factors, step in dims.terms(address.offset)):
                start -= start % 2  # but the two of a pair share a pointer, so that they can be moved together
            parameter = parameters.setdefault((buffer, start * dtype.itemsize), Parameter(len(parameters), dtype))
            return Address(parameter, address.offset - start)

        kernel = kernel.rewritten(relocate=parameterize)
        if kernel.workspace:
            kernel = replace(kernel, workspace=parameterize(Address(kernel.workspace, 0)).buffer)
        return kernel, [*(word for place in parameters for word in place), *kernel.sizes]

    def _parts(
        self, kernel: Kernel, description: str, emit: Callable[..., ir.Module], is_narrow: bool = False
    ) -> tiles.Parts:
        """Compile the parts of a register tile that the kernel's shape can reach."""

        def name_of(part: tiles.Part) -> str:
            return self._function(f"register tile of {description}: {part}", partial(emit, part=part))

        *_, rows, columns = map(extent, kernel.nest)
        attends = kernel.find(Attend)  # its scores have as many columns as there are visible keys
        tile = tiles.Tile.of((attends or kernel.products)[0].dtype, self.target)
        is_bare = bool(attends) or _is_bare(kernel)
        return tiles.Parts.of(tile, rows, None if attends else columns, is_bare, name_of, is_narrow)

    def _tile(self, kernel: Kernel, dtype: DType, right: DType | tiles.Codes) -> tiles.Parts:
        is_narrow = isinstance(right, np.dtype) and right != dtype
        return self._parts(kernel, f"{dtype} by {right}", partial(tiles.emit, dtype, right), is_narrow)

    def _byte_tile(self, kernel: Kernel, left: DType, halves: byte_products.Halves | None = None) -> tiles.Parts:
        return self._parts(kernel, f"{left} by {halves or 'words'}", partial(byte_products.emit_tile, left, halves))

    def _tiles(self, kernel: Kernel) -> gemm.TileFunctions:
        """Compile the register tiles that the kernel may call."""
        (product,) = kernel.find(Dot)
        dtype, rows, codes = product.dtype, extent(kernel.nest[-2]), packing.codes_of(product, self.target)
        # Narrow weights are widened beforehand for many rows, and in registers for few. A symbolic count may be either.
        may_be_many = kernel.is_packed and (not isinstance(rows, int) or rows > blocking.FEW_ROWS)
        may_be_few = not may_be_many or not isinstance(rows, int)
        if isinstance(codes, byte_products.Halves):
            wide = self._byte_tile(kernel, I16) if may_be_many else None
            return gemm.TileFunctions(wide, self._byte_tile(kernel, I16, codes) if may_be_few else None)
        if (left := product.args[0].dtype) in BYTES:
            return gemm.TileFunctions(self._byte_tile(kernel, left), None)
        stored = packing.panel_loads(product)[0].dtype if kernel.is_packed else dtype
        if product.is_fast:
            tile = tiles.Tile.of(dtype, self.target)
            form = fast_tile.Form.of(tile, rows, extent(kernel.nest[-1]), _is_bare(kernel))
            name = self._function(f"register tile of the fast inner product: {form}", partial(fast_tile.emit, form))
            fast = tiles.Parts(tile, name, "", form.is_bare)
            return gemm.TileFunctions(fast, self._tile(kernel, dtype, stored) if may_be_few else None)
        if not codes and stored == dtype:
            return gemm.TileFunctions(self._tile(kernel, dtype, dtype), None)
        wide = self._tile(kernel, dtype, dtype) if may_be_many else None
        return gemm.TileFunctions(wide, self._tile(kernel, dtype, codes or stored) if may_be_few else None)

    def add(self, kernel: Kernel) -> Call:
        kernel, arguments = self._prepare(kernel)
        emit: Callable[[Frame, Kernel], None] = emitter.emit
        if attends := kernel.find(Attend):
            emit = partial(attention.emit, tiles=self._tile(kernel, attends[0].dtype, attends[0].dtype))
        elif kernel.products and (scheme := grouped_bytes.Scheme.of(kernel.find(Dot)[0], self.target)):
            emit = grouped_bytes.emitter(kernel, scheme, self._function)
        elif kernel.products:
            emit = partial(gemm.emit, tiles=self._tiles(kernel))
        function = self._function(str(kernel), partial(_emit, kernel, emit))
        return Call(function, "cube" if kernel.products else "vector", arguments)

    def add_chain(self, launch: Launch) -> Call:
        chain = Chain(launch, self._arranged)
        function = self._function(str(chain), partial(chain.emit, tiles=self._tiles(chain.product)))
        return Call(function, "cube", _whole(chain.buffers, chain.sizes))

    def add_custom(self, node: Node, buffers: Sequence[Buffer]) -> tuple[Call, Raises | None]:
        """The call of a `custom_call`, and what its faults mean."""
        caller = code.Caller(node.attrs["code"], tuple(value.type for value in (*node.inputs, *node.outputs)))
        arguments = _whole(buffers, caller.sizes)
        if not self.with_code:
            return Call("", "vector", arguments), None
        bitcode, raises = caller.code.portable
        return Call(self._function(str(caller), caller.emit, linked=bitcode), "vector", arguments), raises

    def add_trees(self, node: Node, buffers: Sequence[Buffer]) -> Call:
        descent = trees.Descent(tuple(value.type for value in (*node.inputs, *node.outputs)), node.attrs["combine"])
        return Call(self._function(str(descent), descent.emit), "vector", _whole(buffers, descent.sizes))

    def add_nest(self, loop: Repeat) -> tuple[Call, Nest]:
        nest = Nest(loop, self._arranged, self._function("a poll for signals", signals.emit_poll))
        return Call(self._function(str(nest), nest.emit), "vector", [*nest.buffers, *nest.sizes]), nest
