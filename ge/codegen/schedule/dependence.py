"""Dependence analysis: proving that two accesses never meet, from the ranges of the symbols in their offsets."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from ge.codegen.loopir import Address, Kernel, Store, Term, walk
from ge.codegen.loopir.terms import Fold, Load
from ge.codegen.schedule import steps
from ge.codegen.schedule.steps import Buffer, CallOut, ReadSize, Repeat
from ge.graph import Dim, Symbol, dims
from ge.graph.index_maps import is_placeholder

_MOST_PAIRS = 2000  # of accesses, in one loop


class _Viewpoint(NamedTuple):
    """One execution of an access. It has its own copy of each kernel variable, and of the local sizes in `inner`."""

    mark: str
    inner: Collection[str] = ()
    values: Mapping[str, Dim] = {}

    def symbol(self, symbol: Symbol) -> Dim:
        if symbol.name in self.values:
            return self.values[symbol.name]
        if symbol.extent is None and symbol.name not in self.inner and not is_placeholder(symbol):
            return symbol
        bound = symbol.limit if symbol.extent is None else symbol.extent
        return Symbol(symbol.name + self.mark, limit=dims.UNBOUNDED if bound is None else self.of(bound))

    def of(self, dim: Dim) -> Dim:
        return dims.substitute(dim, {symbol.name: self.symbol(symbol) for symbol in dims.symbols(dim)})


def _are_apart(a: Address[Buffer], first: _Viewpoint, b: Address[Buffer], second: _Viewpoint) -> bool:
    """Whether two places in one buffer differ on some axis."""
    shape = a.buffer.root.type.shape
    left, right = ((offset, *dims.unflatten(offset, shape)) for offset in (a.offset, b.offset))
    gaps = (first.of(x) - second.of(y) for x, y in zip(left, right, strict=True))
    return any(dims.is_nonnegative(gap - 1) or dims.is_nonnegative(-gap - 1) for gap in gaps)


def never_meet(a: Address[Buffer], b: Address[Buffer]) -> bool:
    """Whether they differ at all points of their kernels."""
    return _are_apart(a, _Viewpoint("'"), b, _Viewpoint("''"))


def reads_what_it_writes(load: Load[Buffer], store: Store[Buffer]) -> bool:
    return (load.offset, load.args) == (store.address.offset, store.lookups)


def can_update_in_place(kernel: Kernel[Buffer], root: Buffer) -> bool:
    """Whether a kernel of one store gives the same result if that goes into `root`, which it reads."""
    (store,) = kernel.stores
    place = Address(root, store.address.offset)
    may_collide = any(lookup.free for lookup in store.lookups)

    def is_early(term: Term) -> bool:
        return not kernel.nest and (isinstance(term, Fold) or not term.free)

    late = (term for term in walk(kernel.roots, stop=is_early) if isinstance(term, Load) and not is_early(term))
    return all(
        (reads_what_it_writes(load, store) and not may_collide) or never_meet(place, load.address)
        for load in late
        if load.buffer.root is root
    )


def _accesses(kernels: Iterable[Kernel[Buffer]], root: Buffer) -> Iterator[tuple[Address[Buffer], bool]]:
    """Each place in `root` that is touched, and whether it is written."""
    for kernel in kernels:
        yield from ((Address(root, load.offset), False) for load in kernel.loads if load.buffer.root is root)
        places = (store.address for store in kernel.stores)
        yield from ((Address(root, place.offset), True) for place in places if place.buffer.root is root)


def inner_sizes(loop: Repeat) -> set[str]:
    """The names of the local sizes that get their values within a step of `loop`."""
    found = (
        s.size if isinstance(s, ReadSize) else s.counter
        for s in steps.walk([*loop.condition, *loop.body])
        if isinstance(s, ReadSize | Repeat)
    )
    return {size.name for size in found if size}


def has_independent_steps(loop: Repeat) -> bool:
    """Whether no step of a counted loop touches what another writes, so that they may run in any order."""
    counter, within = loop.counter, list(steps.walk(loop.body))
    if counter is None or loop.flag or loop.swaps or any(isinstance(step, CallOut) for step in within):
        return False
    inner, kernels = inner_sizes(loop), [launch.kernel for launch in steps.launches(loop.body)]
    earlier, anywhen = _Viewpoint("'", inner), _Viewpoint("''", {*inner, counter.name})
    later = _Viewpoint("''", inner, {counter.name: counter + 1 + Symbol("?gap", limit=loop.trips - counter - 1)})
    pairs: list[tuple[Address[Buffer], Address[Buffer]]] = []
    for root in dict.fromkeys(buffer.root for buffer in loop.carried):
        touches = list(dict.fromkeys(_accesses(kernels, root)))
        if root.is_swapped:
            return False
        pairs += ((a, b) for a, writes in touches for b, also in touches if writes or also)
    pairs = list(dict.fromkeys(pairs))
    return len(pairs) <= _MOST_PAIRS and all(
        _are_apart(a, earlier, b, later) or _are_apart(a, earlier, b, anywhen) for a, b in pairs
    )
