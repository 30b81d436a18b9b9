"""The kernel of a product that pads its own result, or hands it to its only reader a few bands at a time.

In the second case each thread takes a stretch of the reader's lines. The result's address then slides, so that the
present bands lie in scratch memory, and what the next ones share with them is moved rather than computed again.
"""

from __future__ import annotations

from collections.abc import Callable

from ge.codegen.cube.blocking import fast_scratch
from ge.codegen.cube.gemm import Gemm, TileFunctions
from ge.codegen.llvm import Ptr, Val, full, ir, select, when
from ge.codegen.llvm.counts import Count, greater, lesser, quotient, round_up
from ge.codegen.llvm.function import kernel_function
from ge.codegen.loopir import Address, Kernel, extent, nests, volume
from ge.codegen.schedule.chains import OVERSHOOT, fitted
from ge.codegen.schedule.steps import Bands, Buffer, Launch
from ge.codegen.vector import emitter
from ge.codegen.vector.frame import Frame, Parameter
from ge.codegen.vector.lanes import Vectorized
from ge.codegen.vector.point import Point
from ge.codegen.vector.staging import Span
from ge.device.host import Target
from ge.graph import Symbol, dims

_IMAGE, _LINE = Symbol("#image"), Symbol("#line")  # the reader's outer loops, which it sees as sizes


def _first_at(frame: Frame, count: Count, place: Callable[[Val], Count], least: Count) -> Val:
    """The first number below `count` whose `place` is at least `least`, or else `count`. The places ascend."""
    low, high = frame.f.variable(0), frame.f.variable(count)
    with frame.f.forever() as search:
        search.leave_if(low.get() >= high.get())
        middle = (low.get() + high.get()) >> 1
        is_before = frame.f.value(place(middle)) < least
        low.set(select(is_before, middle + 1, low.get()))
        high.set(select(is_before, high.get(), middle))
    return low.get()


def _fill(frame: Frame, border: Kernel, start: Count, stop: Count) -> None:
    """Write the part of a border that lies between two offsets."""
    *outer, within = border.nest
    border = nests.fuse(border, outer) if outer[1:] else border
    (store,), run, f = border.stores, border.nest[0] if outer else Symbol("#run", 1), frame.f
    length, count, lanes = frame.count(extent(within)), frame.count(extent(run)), frame.target.lanes(store.value.dtype)

    def place(number: Count) -> Count:
        return frame.count(store.address.offset, {run.name: number, within.name: 0})

    number = f.variable(_first_at(frame, count, place, start - length + 1) if outer else 0)
    with f.forever() as runs:
        first = f.value(place(number.get()))
        runs.leave_if((number.get() >= count) | (first >= stop))
        plan, low = Vectorized(within, lanes, lanes), greater(first, start)
        for point in Point(frame).strips(plan, low, greater(lesser(first + length, stop), low), ()):
            destination = frame.pointers[store.address.buffer] + point.indices[within.name]
            destination.store(point.evaluate([store.value])[0], point.lanes)
        number.set(number.get() + 1)


def _move_down(frame: Frame, destination: Ptr, distance: int, count: Count) -> None:
    lanes = full(frame.target.lanes(destination.dtype))
    with frame.f.loop(0, count, lanes.width) as at:
        (destination + at).store((destination + (at + distance)).load(lanes), lanes)


class Chain:
    """The function of `launch`. Its arguments are `buffers` and `sizes`."""

    def __init__(self, launch: Launch, prepare: Callable[[Kernel[Buffer]], Kernel[Buffer]]) -> None:
        result, reader = launch.kernel.stores[0].address.buffer.root, launch.reader
        self._result, self._size = Parameter(-1 if reader else 0, result.type.dtype), result.type.size
        self._parameters = {} if reader else {result: self._result}

        def parameterize(address: Address[Buffer]) -> Address[Parameter]:
            if (root := address.buffer.root) is result:
                return Address(self._result, address.offset)
            parameter = Parameter(len(self._parameters), root.type.dtype)
            return Address(self._parameters.setdefault(root, parameter), address.offset)

        self.product = prepare(launch.kernel).rewritten(relocate=parameterize)
        self._borders = [border.rewritten(relocate=parameterize) for border in launch.borders]
        self._reader = reader and reader._replace(kernel=prepare(reader.kernel).rewritten(relocate=parameterize))
        self._kernels = [self.product, *self._borders, *([self._reader.kernel] if self._reader else [])]
        self.buffers = list(self._parameters)
        names = {name for kernel in self._kernels for name in kernel.sizes}
        self.sizes = sorted(names.union(symbol.name for symbol in dims.symbols(self._size)))

    def __str__(self) -> str:
        heading = f"in bands: {self._reader[1:]}" if self._reader else f"padded to {dims.key(self._size)}"
        return "\n".join([*map(str, self._kernels), heading])

    def emit(self, name: str, target: Target, tiles: TileFunctions) -> ir.Module:
        frame = Frame.over(kernel_function(name, target), list(self._parameters.values()), self.sizes)
        if self._reader:
            bands = fitted(self._reader, self._result.dtype.itemsize, fast_scratch(target.caches))
            self._emit_bands(frame, bands, tiles)
        else:  # each block pads its share of the result, which is about where its rows lie
            (block, blocks), size = Gemm(frame, self.product, tiles).emit(), frame.count(self._size)
            for border in self._borders:
                _fill(frame, border, quotient(size * block, blocks), quotient(size * (block + 1), blocks))
        return frame.f.finish()

    def _emit_bands(self, outer: Frame, bands: Bands, tiles: TileFunctions) -> None:
        f, line = outer.f, bands.line
        images = bands.kernel.nest[: bands.kernel.nest.index(line)]
        places = {line.name: _LINE} | {variable.name: _IMAGE for variable in images}
        reader = bands.kernel.rewritten(places, lambda nest: tuple(v for v in nest if v.name not in places))
        height = outer.count(extent(line))
        lines = outer.count(volume(images)) * height
        # A few for each thread, as far as that cuts no more images. Each cut repeats the overlap of two bands.
        blocks = lesser(outer.threads * lesser(greater(quotient(lines, outer.threads * height), 1), 4), lines)
        block = outer.block_of(blocks)

        pointers, sizes = dict(outer.pointers), {name: outer.count(Symbol(name)) for name in self.sizes}
        frame = Frame(f, pointers, sizes, is_whole=True)
        window = frame.scratch(self._result.dtype, bands.room + frame.target.vector_bytes) + bands.margin
        gemm = Gemm(frame, self.product, tiles)
        assert gemm.unit <= OVERSHOOT
        point, (rows, columns) = gemm.set_up(), (frame.count(extent(v)) for v in (gemm.m, gemm.n))

        def row_start(row: Count) -> Count:
            return frame.count(self.product.stores[0].address.offset, {gemm.m.name: row, gemm.n.name: 0})

        position, end = f.variable(quotient(lines * block, blocks)), quotient(lines * (block + 1), blocks)
        with f.forever() as each_image:
            each_image.leave_if(position.get() >= end)
            sizes[_IMAGE.name] = image = quotient(position.get(), height)
            first, last = position.get() - image * height, lesser(end - image * height, height)
            position.set(image * height + last)
            origin = frame.count(dims.substitute(bands.start, places | {line.name: 0}))
            filled = f.variable(origin + first * bands.step)  # up to which offset the padding is written
            row = _first_at(frame, rows, row_start, filled.get() - columns + 1)
            done = f.variable(quotient(row, gemm.unit) * gemm.unit)  # whole tiles, or sums would depend on the cuts
            with f.loop(first, last, bands.at_once) as top:
                bottom, start = lesser(top + bands.at_once, last), origin + top * bands.step
                stop = origin + (bottom - 1) * bands.step + bands.length
                with when(top > first):
                    written = greater(filled.get(), row_start(greater(done.get() - 1, 0)) + columns)
                    kept = lesser(written - start, bands.length - bands.step + bands.margin)
                    _move_down(frame, window, bands.at_once * bands.step, kept)
                pointers[self._result] = window + -start
                needed = lesser(round_up(_first_at(frame, rows, row_start, stop), gemm.unit), rows)
                gemm.emit_rows(point, Span(gemm.m, done.get(), needed))
                for border in self._borders:
                    _fill(frame, border, filled.get(), stop)
                done.set(needed)
                filled.set(stop)
                with f.loop(top, bottom) as sizes[_LINE.name]:
                    emitter.emit(frame, reader)
