"""Promoting a counted loop into its kernels, where it can fill vector lanes and be shared among threads.

If its steps are independent, each kernel runs for all of them in turn. If each step only updates the same places from
their last values, the loop goes inside the kernel, and keeps its order and so its roundings.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ge.codegen.loopir import Address, Kernel, Nest, Term, extent, volume, walk
from ge.codegen.loopir.terms import Apply, Argsort, Check, Load, Previous, Product, Recurrence, Reduce, Scan
from ge.codegen.schedule import dependence
from ge.codegen.schedule.steps import Buffer, Launch, Repeat
from ge.graph import Dim, Symbol, dims
from ge.graph.dims import nominal
from ge.graph.dtypes import FLOATS
from ge.ops.core import primitives as p
from ge.ops.flow.assertions import verify_size

_MOST_POINTS = 1 << 31  # of a kernel, which Ctrl-C cannot stop
_MOST_EXPANDED_BYTES = 1 << 22


def promoted(loop: Repeat) -> list[Launch] | None:
    """Launches that do all the work of `loop`, if there are such and they are likely to be faster."""
    body, counter = [step for step in loop.body if isinstance(step, Launch)], loop.counter
    if counter is None or loop.flag or loop.swaps or len(body) < len(loop.body):
        return None
    if not all(_can_take(launch, counter) for launch in body):
        return None
    variable = Symbol(f"#{counter.name.removeprefix('?')}", dims.maximum(loop.trips, 0))
    # A count that is not known yet is bounded by the arrays that the counter moves through.
    is_bounded = isinstance(dims.greatest(loop.trips), int) or any(_moves_with(x.kernel, counter) for x in body)
    if not is_bounded or sum(nominal(_points(x.kernel) * extent(variable)) for x in body) > _MOST_POINTS:
        return None
    if dependence.has_independent_steps(loop):
        return _distributed(loop, body, counter, variable)
    kernel = _with_recurrence(body[0].kernel, counter, variable) if len(body) == 1 else None
    return None if kernel is None else [replace(body[0], kernel=kernel)]


def _can_take(launch: Launch, counter: Symbol) -> bool:
    kernel = launch.kernel
    fixed = [*map(extent, kernel.nest), *(bound for check in kernel.find(Check) for bound in check.expressions)]
    is_plain = not kernel.is_serial and not any(isinstance(t, Product | Scan | Argsort) for t in kernel.terms)
    return is_plain and launch.node.op is not verify_size and counter not in dims.symbols(*fixed)


def _points(kernel: Kernel[Buffer]) -> Dim:
    return volume(kernel.nest) * sum(map(volume, kernel.inner_nests or [()]))


def _offsets(kernel: Kernel[Buffer]) -> list[Dim]:
    return [*(load.offset for load in kernel.loads), *(store.address.offset for store in kernel.stores)]


def _moves_with(kernel: Kernel[Buffer], counter: Symbol) -> bool:
    return any(dims.stride(offset, counter) not in (0, None) for offset in _offsets(kernel))


def _over(kernel: Kernel[Buffer], counter: Symbol, variable: Symbol, copies: Mapping[Buffer, Buffer]) -> Kernel[Buffer]:
    """The kernel with `variable` for `counter`, and with a row of `copies` for each buffer that has them."""
    values: dict[str, Dim] = {counter.name: variable}
    inner = {v: Symbol(v.name, dims.substitute(extent(v), values)) for nest in kernel.inner_nests for v in nest}
    values |= {old.name: new for old, new in inner.items()}

    def renest(nest: Nest) -> Nest:
        return tuple(inner.get(v, v) for v in nest)

    def relocate(address: Address[Buffer]) -> Address[Buffer]:
        root = address.buffer.root
        return Address(copies[root], address.offset + variable * root.type.size) if root in copies else address

    return kernel.rewritten(values, renest, relocate)


def _distributed(loop: Repeat, body: list[Launch], counter: Symbol, variable: Symbol) -> list[Launch] | None:
    written = {store.address.buffer.root: None for launch in body for store in launch.kernel.stores}
    private = [root for root in written if all(root is not buffer.root for buffer in loop.carried)]
    if any(counter in dims.symbols(*root.type.shape) for root in private):
        return None
    copies = {
        root: replace(root, type=root.type._replace(shape=(extent(variable), *root.type.shape))) for root in private
    }
    # Several kernels would each go through memory, which only vectors along the loop make up for.
    fills_lanes = any(dims.stride(offset, counter) in (1, -1) for x in body for offset in _offsets(x.kernel))
    nbytes = sum(nominal(dims.greatest(copy.type.nbytes)) for copy in copies.values())
    if nbytes >= dims.UNBOUNDED // 4 or (len(body) > 1 and (not fills_lanes or nbytes > _MOST_EXPANDED_BYTES)):
        return None
    kernels = (_over(launch.kernel, counter, variable, copies) for launch in body)
    return [replace(x, kernel=replace(k, nest=(variable, *k.nest))) for x, k in zip(body, kernels, strict=True)]


def _with_recurrence(kernel: Kernel[Buffer], counter: Symbol, variable: Symbol) -> Kernel[Buffer] | None:
    store = kernel.stores[0]
    if len(kernel.stores) > 1 or kernel.inner_nests or store.lookups or store.combine or kernel.find(Check):
        return None
    kernel = _over(kernel, counter, variable, {})
    (store,) = kernel.stores
    loads = [load for load in kernel.loads if load.buffer.root is store.address.buffer.root]
    own = {load for load in loads if dependence.reads_what_it_writes(load, store)}
    if len(own) != 1 or variable in dims.symbols(store.address.offset):
        return None
    if not all(load in own or dependence.never_meet(store.address, load.address) for load in loads):
        return None
    (start,) = own
    total = _as_reduction(store.value, start, variable)
    if total is None:
        previous = Previous(start.dtype, (start,), (variable,))
        total = Recurrence(start.dtype, (previous, kernel.rewritten(swap={start: previous}).roots[0]), (variable,))
    return replace(kernel, stores=(replace(store, value=total),))


def _as_reduction(step: Term, start: Load[Buffer], variable: Symbol) -> Term | None:
    """The result of all steps, if they combine integers, whose order does not matter."""
    if not isinstance(step, Apply) or step.op not in p.COMBINERS.values() or step.dtype in FLOATS:
        return None
    others = tuple(arg for arg in step.args if arg is not start)
    if len(others) != 1 or start in walk(others):
        return None
    return Apply(step.dtype, (start, Reduce(step.dtype, others, (variable,), step.op)), step.op)
