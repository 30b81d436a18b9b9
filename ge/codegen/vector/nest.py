"""A nest of loops and branches over small kernels, as one function. Its scalars stay in registers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from ge.codegen.llvm import Function, Ptr, Val, Variable, either, ir, when
from ge.codegen.llvm.counts import Count, ceil_quotient, choose, evaluate, greater, lesser
from ge.codegen.llvm.function import kernel_function
from ge.codegen.loopir import Address, Kernel
from ge.codegen.loopir.terms import Argsort, Product
from ge.codegen.schedule import dependence, steps
from ge.codegen.schedule.steps import Buffer, CallOut, Launch, ReadSize, Repeat, Step, Switch
from ge.codegen.vector import emitter, lanes
from ge.codegen.vector.frame import Frame, Parameter
from ge.device.abi import Slot
from ge.device.host import Target
from ge.graph import Dim, dims
from ge.graph.dims import nominal
from ge.graph.dtypes import I64

_MOST_TERMS = 1500  # which bounds the time that LLVM takes
_STACK_BYTES = 1 << 15
_SCALAR_COST = 8  # of an instruction that fills no lanes, in the units of `lanes.work`
_POLL_WORK = 1 << 22  # between two looks at the clock
_BLOCKS = 256


def _work(block: Iterable[Step]) -> Dim:
    """The typical work of some steps."""
    total: Dim = 0
    for step in block:
        if isinstance(step, Launch):
            total += lanes.work(step.kernel) * (1 if step.kernel.nest or step.kernel.inner_nests else _SCALAR_COST)
        elif isinstance(step, Repeat):
            trips = dims.minimum(step.trips, dims.TYPICAL_SIZE) if step.flag else step.trips
            total += _step_work(step) * dims.maximum(dims.typical(trips), 1)
        else:
            total += sum(map(_work, steps.blocks(step)))
    return dims.typical(total)


def _step_work(loop: Repeat) -> Dim:
    return _work([*loop.condition, *loop.body]) + _SCALAR_COST


def _may_be_large(work: Dim) -> bool:
    return not dims.is_nonnegative(lanes.PARALLEL_WORK - dims.typical(work))


def _stack_elements(loop: Repeat) -> dict[Buffer, int | None]:
    """The buffers that last for one step, with the room that each takes on the stack, or None if it does not fit."""
    written = (store.address.buffer.root for x in steps.launches([loop]) for store in x.kernel.stores)
    carried, room = {buffer.root for buffer in loop.carried}, _STACK_BYTES
    found: dict[Buffer, int | None] = {}
    for root in sorted(dict.fromkeys(written), key=lambda root: nominal(root.type.nbytes)):
        if root not in carried:
            count = dims.greatest(root.type.size)
            if isinstance(count, int) and count * root.type.dtype.itemsize <= room and not root.is_swapped:
                found[root], room = max(count, 1), room - max(count, 1) * root.type.dtype.itemsize
            else:
                found[root] = None
    return found


def is_threaded(loop: Repeat) -> bool:
    """Whether its steps would be shared among threads."""
    is_private = _may_be_large(_work([loop])) and all(_stack_elements(loop).values())
    return is_private and dependence.has_independent_steps(loop)


def suits(loop: Repeat) -> bool:
    """Whether a loop can be one function, without losing the threads that its parts would use by themselves."""
    within = list(steps.walk([*loop.condition, *loop.body]))
    kernels = [step.kernel for step in within if isinstance(step, Launch)]
    terms = [term for kernel in kernels for term in kernel.terms]
    if len(terms) > _MOST_TERMS or any(isinstance(x, Product | Argsort | CallOut) for x in (*terms, *within)):
        return False
    has_threads = any(kernel.is_divisible and _may_be_large(lanes.work(kernel)) for kernel in kernels) or any(
        isinstance(step, Repeat) and is_threaded(step) for step in within
    )
    return not has_threads or is_threaded(loop)


class _InnerFrame(Frame):
    """The frame of a kernel within a nest. A fault ends the function, and leaves the kernel's number in the slot."""

    number: int

    def fault(self, value: Val) -> None:
        with when(self.f.exchange_if(self.slots + Slot.FAULT, 0, self.number)):
            self.slots[Slot.VALUE] = value
        self.f.leave()


class Nest:
    """The function of `loop`. Its arguments are the slots of `buffers`, and then those of `sizes`."""

    def __init__(self, loop: Repeat, prepare: Callable[[Kernel[Buffer]], Kernel[Buffer]], poll: str) -> None:
        """`poll` names the function of `signals.emit_poll`."""
        self.loop, self._poll, self._is_threaded = loop, poll, is_threaded(loop)
        self._parameters: dict[Buffer, Parameter] = {}
        self._on_stack = {root: count for root, count in _stack_elements(loop).items() if count}
        self.kernels = {
            launch: prepare(launch.kernel).rewritten(relocate=lambda at: Address(self._parameter(at.buffer), at.offset))
            for launch in steps.launches([loop])
        }
        loops = [step for step in steps.walk([loop]) if isinstance(step, Repeat)]
        self.swaps = [(old.root, new.root) for each in loops for old, new in each.swaps]
        self._written = {store.address.buffer for kernel in self.kernels.values() for store in kernel.stores}
        self._lines = list(self._text([loop], ""))
        self.buffers = [root for root in self._parameters if root not in self._on_stack]
        counts = dims.symbols(*(each.trips for each in loops), _step_work(loop) if self._is_threaded else 0)
        names = {*(name for kernel in self.kernels.values() for name in kernel.sizes), *(s.name for s in counts)}
        self.sizes = sorted(names - dependence.inner_sizes(loop) - {loop.counter and loop.counter.name})

    def _parameter(self, buffer: Buffer) -> Parameter:
        return self._parameters.setdefault(buffer.root, Parameter(len(self._parameters), buffer.root.type.dtype))

    def _is_cached(self, root: Buffer) -> bool:
        """Whether it is a scalar from outside, which is read at the start, and written back at the end."""
        return root.type.size == 1 and not root.is_swapped and root not in self._on_stack

    def _text(self, block: Sequence[Step], indent: str) -> Iterator[str]:
        for step in block:
            if isinstance(step, Launch):
                yield from (indent + line for line in str(self.kernels[step]).splitlines())
            elif isinstance(step, ReadSize):
                yield f"{indent}{step.size} = {self._parameter(step.buffer)}"
            elif isinstance(step, Switch):
                for number, branch in enumerate(step.branches):
                    yield f"{indent}case {self._parameter(step.selector)} of {len(step.branches)} is {number}:"
                    yield from self._text(branch, indent + "  ")
            elif isinstance(step, Repeat):
                counted = f" {step.counter} < {dims.key(step.trips)}" if step.counter else ""
                yield f"{indent}repeat{counted}, at a cost of {nominal(_step_work(step))}:"
                yield from self._text(step.condition, indent + "  ")
                yield from [f"{indent}  stop unless {self._parameter(step.flag)}"] if step.flag else ()
                yield from self._text(step.body, indent + "  ")
                yield from (f"{indent}  swap {self._parameter(a)}, {self._parameter(b)}" for a, b in step.swaps)

    def __str__(self) -> str:
        """The nest as text, with all that decides its code."""
        places = {
            parameter: f"[{self._on_stack[root]}]" if root in self._on_stack else " cached" * self._is_cached(root)
            for root, parameter in self._parameters.items()
        }
        shared = f"parallel {dims.key(_step_work(self.loop))}" if self._is_threaded else "serial"
        head = f"{shared} nest of {', '.join(f'{parameter}{place}' for parameter, place in places.items())}:"
        return "\n".join([head, *self._lines])

    def emit(self, name: str, target: Target) -> ir.Module:
        f = kernel_function(name, target)
        slots, arguments, *_ = f.parameters
        homes = {root: slots + arguments[k] for k, root in enumerate(self.buffers)}
        sizes = {size: slots[arguments[len(homes) + k]] for k, size in enumerate(self.sizes)}
        addresses = {root: Variable(home[0]) for root, home in homes.items()}
        cells = {root: f.stack(root.type.dtype, count) for root, count in self._on_stack.items()}
        cached = {root: Ptr.at(addresses[root].get(), root.type.dtype) for root in homes if self._is_cached(root)}
        for root, pointer in cached.items():
            cells[root] = f.stack(root.type.dtype, 1)
            cells[root][0] = pointer[0]
        _Emitter(f, self, addresses, cells).loop(self.loop, sizes, self._share(f, sizes) if self._is_threaded else None)
        for root, pointer in cached.items():
            if self._parameters[root] in self._written:
                pointer[0] = cells[root][0]
        for root in dict.fromkeys(itertools.chain(*self.swaps)):
            homes[root][0] = addresses[root].get()
        return f.finish()

    def _share(self, f: Function, sizes: Mapping[str, Count]) -> tuple[Count, Count]:
        """The steps of the outermost loop that this block takes."""
        frame = Frame(f, {}, sizes, is_whole=False)
        trips = greater(frame.count(self.loop.trips), 1)
        is_small = lesser(trips, lanes.PARALLEL_WORK) * frame.count(_step_work(self.loop)) < lanes.PARALLEL_WORK
        size = choose(is_small, trips, ceil_quotient(trips, _BLOCKS))
        start = frame.block_of(ceil_quotient(trips, size)) * size
        return start, lesser(start + size, frame.count(self.loop.trips))


class _Emitter:
    def __init__(
        self, f: Function, nest: Nest, addresses: Mapping[Buffer, Variable], cells: Mapping[Buffer, Ptr]
    ) -> None:
        self._f, self._nest, self._addresses, self._cells = f, nest, addresses, cells
        self._numbers = {launch: number for number, launch in enumerate(nest.kernels, 1)}
        self._budget, self._since = f.variable(_POLL_WORK), f.stack(I64, 1)
        self._since[0] = 0

    def _pointer(self, buffer: Buffer) -> Ptr:
        root = buffer.root
        return self._cells[root] if root in self._cells else Ptr.at(self._addresses[root].get(), root.type.dtype)

    def _block(self, block: Sequence[Step], sizes: Mapping[str, Count]) -> None:
        for step in block:
            if isinstance(step, Launch):
                self._launch(step, sizes)
            elif isinstance(step, ReadSize):
                sizes = {**sizes, step.size.name: self._pointer(step.buffer)[0]}
            elif isinstance(step, Switch):
                self._switch(self._pointer(step.selector)[0], 0, step.branches, sizes)
            elif isinstance(step, Repeat):
                self.loop(step, sizes)

    def _launch(self, launch: Launch, sizes: Mapping[str, Count]) -> None:
        kernel = self._nest.kernels[launch]
        used = set(kernel.buffers)
        pointers = {item: self._pointer(root) for root, item in self._nest._parameters.items() if item in used}
        frame = _InnerFrame(self._f, pointers, sizes, is_whole=True)
        frame.number = self._numbers[launch]
        emitter.emit(frame, kernel)

    def _switch(self, selector: Val, number: int, branches: Sequence[list[Step]], sizes: Mapping[str, Count]) -> None:
        if len(branches) == 1:
            self._block(branches[0], sizes)
            return
        with either(selector.eq(number)) as (then, otherwise):
            with then:
                self._block(branches[0], sizes)
            with otherwise:
                self._switch(selector, number + 1, branches[1:], sizes)

    def _charge(self, work: Count) -> None:
        """Count work, and see now and then whether the run has to stop."""
        f = self._f
        self._budget.set(self._budget.get() - work)
        with when(self._budget.get() < 0, likely=False):
            self._budget.set(_POLL_WORK)
            with when(f.call(self._nest._poll, f.parameters[0], self._since).ne(0)):
                f.leave()

    def loop(self, loop: Repeat, sizes: Mapping[str, Count], span: tuple[Count, Count] | None = None) -> None:
        f, cost = self._f, min(max(nominal(_step_work(loop)), 1), _POLL_WORK)
        start, stop = span or (0, evaluate(f.b, loop.trips, sizes))
        # A short innermost loop is charged for as a whole, and so has nothing in it but its own work.
        is_innermost = not any(isinstance(step, Repeat) for step in steps.walk(loop.body))
        is_short = is_innermost and dims.is_nonnegative(16 * _POLL_WORK // cost - loop.trips)
        if is_short:
            self._charge(greater(stop - start, 0) * cost)
        after = f.b.new_block()
        with f.loop(start, stop) as position:
            inner = {**sizes, loop.counter.name: position} if loop.counter else sizes
            if not is_short:
                self._charge(cost)
            self._block(loop.condition, inner)
            if loop.flag:
                with when(~self._pointer(loop.flag)[0], likely=False):
                    f.b.branch(after)
            self._block(loop.body, inner)
            for old, new in loop.swaps:
                a, b = self._addresses[old.root], self._addresses[new.root]
                first, second = a.get(), b.get()
                a.set(second)
                b.set(first)
        f.b.continue_in(after)
