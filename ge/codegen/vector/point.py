"""Emitting terms. A `Point` is a place inside some loops, and remembers which terms are in registers there."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from ge.codegen.llvm import Lanes, Ptr, Val, Variable, constant, either, full, select, when
from ge.codegen.llvm.counts import Count, choose, lesser
from ge.codegen.llvm.values import SCALAR, lane_numbers, vector
from ge.codegen.loopir import Address, Nest, Store, Term, applies, extent, variables, volume, walk
from ge.codegen.loopir.terms import Apply, Check, Dot, Index, Literal, Load, MultiplyAdd, Recurrence, Reduce, Scan
from ge.codegen.maths import elementwise, vector_maths
from ge.codegen.vector.accumulator import Accumulator
from ge.codegen.vector.frame import Frame
from ge.codegen.vector.lanes import LOAD_STEPS, STORE_STEPS, Body, Vectorized, interleaved, is_clamped, lane_stride
from ge.graph import Dim, Symbol, dims
from ge.graph.constants import ALIGNMENT
from ge.graph.dtypes import BOOL, F32, F64, FLOATS, HALVES, U16
from ge.graph.index_maps import LOOKUP
from ge.ops.core import primitives as p
from ge.ops.core.primitives import identity_of

_SEGMENT = 128  # additions into one accumulator, after which it joins a total and starts again
_STRETCH = 2048  # bools, between two looks at whether their reduction is settled


def _is_decay(term: Term) -> bool:
    """Whether it is exp(-|x|)."""
    is_falling = applies(term, p.exp) and term.dtype in (F32, F64) and applies(term.args[0], p.neg)
    return is_falling and applies(term.args[0].args[0], p.abs)


class Point:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.indices: dict[str, Count] = {}
        self.vector: Symbol | None = None  # the variable in the lanes, whose index is that of the first
        self.lanes = SCALAR
        self.values: dict[Term, Val] = {}
        self.overrides: dict[Term, Callable[[Point], Val]] = {}  # what emits a term, in place of its operands
        self.kept: tuple[Term, Store] | None = None  # a term that waits in a store's place, between loops
        self.upcoming: Mapping[Term | Nest, Sequence[Address]] = {}  # what to prefetch in which inner loop
        self.pairs: Mapping[Address, Address] = {}  # of loads that have a neighbour, to the first of the two

    def at(self, variable: Symbol, position: Count, lanes: Lanes | None = None) -> Point:
        inner = copy.copy(self)
        inner.indices = {**self.indices, variable.name: position}
        inner.values, inner.overrides = dict(self.values), dict(self.overrides)
        if lanes is not None:
            inner.vector, inner.lanes = variable, lanes
        return inner

    def count(self, dim: Dim) -> Count:
        return self.frame.count(dim, self.indices)

    # Loops. Each is a generator that yields the inside of every copy of the loop's body.

    def steps(self, variable: Symbol, start: Count, stop: Count, roots: Sequence[Term]) -> Iterator[Point]:
        self.hoist(roots)
        with self.frame.f.loop(start, stop) as position:
            yield self.at(variable, position)

    def strips(self, plan: Vectorized, start: Count, stop: Count, roots: Sequence[Term]) -> Iterator[Point]:
        """A loop over whole vectors, and then a partial one, unless there can be none."""
        self.hoist(roots)
        f, (variable, wide, narrow, is_aligned) = self.frame.f, plan
        is_static = isinstance(start, int) and isinstance(stop, int)
        is_even = is_aligned and dims.mod(extent(variable), narrow) == 0
        for width in dict.fromkeys([wide, narrow] if is_static or is_even else [wide]):
            end = start + ((stop - start) & -width)
            if not is_static or end > start:
                with f.loop(start, end, width) as position:
                    yield self.at(variable, position, full(width))
            start = end
        if is_static and stop > start:
            yield self.at(variable, start, Lanes(narrow, stop - start))
        elif not is_static and not is_even:
            with f.loop(start, stop, narrow) as position:
                yield self.at(variable, position, Lanes(narrow, lesser(stop - position, narrow)))

    def sweep(
        self, ranges: Sequence[tuple[Symbol, Count, Count]], plan: Vectorized | None, roots: Sequence[Term]
    ) -> Iterator[Point]:
        """Nested loops over (variable, start, stop). That of `plan` must come last."""
        if not ranges:
            yield self
            return
        (variable, start, stop), *rest = ranges
        is_vector = plan is not None and variable == plan.variable
        for point in (
            self.strips(plan, start, stop, roots) if plan and is_vector else self.steps(variable, start, stop, roots)
        ):
            yield from point.sweep(rest, plan, roots)

    def _plan(self, nest: Nest, body: Body) -> tuple[list[tuple[Symbol, Count, Count]], Vectorized | None]:
        chosen = body.best(nest, self.frame.target) if self.vector is None else None
        ranges = [(v, 0, self.count(extent(v))) for v in sorted(nest, key=lambda v: v == chosen)]
        return ranges, None if chosen is None else body.vectorized(chosen, self.frame.target)

    # Terms

    def _is_ready(self, term: Term) -> bool:
        return all(variable.name in self.indices for variable in term.free)

    def hoist(self, roots: Sequence[Term]) -> None:
        """Compute here whatever `roots` need that the loops to come do not change."""
        found = walk(roots, stop=lambda term: self._is_ready(term) or term in self.overrides or isinstance(term, Dot))
        self.evaluate([term for term in found if self._is_ready(term)])

    def evaluate(self, roots: Sequence[Term]) -> list[Val]:
        def is_whole(term: Term) -> bool:
            return term in self.values or term in self.overrides or isinstance(term, Reduce | Recurrence)

        for term in walk(roots, stop=is_whole):
            if term in self.values:
                continue
            if term in self.overrides:
                self.values[term] = self.overrides[term](self)
                continue
            if isinstance(term, Reduce | Recurrence):
                self.values[term] = self._reduce(term)[0] if isinstance(term, Reduce) else self._recur(term)
            else:
                self.values[term] = self._compute(term)
            if self.kept and self.kept[0] is term:
                self._write(self.kept[1].address, (), self.values[term])
        return [self.values[root] for root in roots]

    def _compute(self, term: Term) -> Val:
        b, args = self.frame.f.b, [self.values[arg] for arg in term.args]
        match term:
            case Apply() if _is_decay(term):
                return vector_maths.decay(args[0])
            case Apply():
                return elementwise.apply(term.op.name, args, term.dtype)
            case Load():
                return self._read(term.address, term.args)
            case Literal():
                bits = U16 if term.dtype in HALVES else term.dtype
                return Val(b, constant(b, np.frombuffer(term.bits, bits).item(), bits).ir, term.dtype)
            case Index():
                return self._index(term)
            case MultiplyAdd():
                return elementwise.apply("fma", args, term.dtype)
            case Check():
                outside = (args[0] < self.count(term.low)) | (args[0] > self.count(term.high))
                outside = self._only_used(outside, constant(b, False, BOOL))
                with when(outside.any(), likely=False):
                    self.frame.fault(select(outside, args[0], -(2**63)).across(Val.at_least))
                return args[0]
        raise AssertionError(f"the emitter must supply {type(term).__name__} itself")

    def _only_used(self, x: Val, otherwise: Val) -> Val:
        return x if self.lanes.is_full else select(self.lanes.mask(x.b), x, otherwise)

    def _index(self, term: Index) -> Val:
        f = self.frame.f
        step = 0 if self.vector is None else dims.stride(term.value, self.vector)
        if step is None:
            return vector([f.value(offset) for offset in self._lane_offsets(term.value, ())]).to(term.dtype)
        first = f.value(self.count(term.value)).to(term.dtype)
        if step == 0:
            return first
        return lane_numbers(f.b, self.lanes.width, term.dtype) * f.value(self.count(step)).to(term.dtype) + first

    # Memory

    def _offset(self, offset: Dim, lookups: Iterable[Val], moved: Count = 0) -> Count:
        indices = {**self.indices, **{symbol.name: x for symbol, x in zip(LOOKUP, lookups, strict=False)}}
        if self.vector is not None:
            indices[self.vector.name] += moved
        return self.frame.count(offset, indices)

    def _lane_offsets(self, offset: Dim, lookups: Sequence[Term]) -> Iterator[Count]:
        """Each lane's offset. Spare lanes repeat the last one in use, or the first if there are lookups."""
        width, used = self.lanes
        found = [x if x.width == 1 else self._only_used(x, x.lane(0)) for x in self.evaluate(lookups)]
        for lane in range(width):
            moved: Count = lane
            if not self.lanes.is_full:
                moved = choose(used > lane, lane, 0) if lookups else lesser(lane, used - 1)
            yield self._offset(offset, [x.lane(lane) for x in found], moved)

    def _access(self, address: Address, lookups: Sequence[Term], steps: Sequence[int]) -> tuple[Any, Ptr]:
        """The stride along the lanes, if whole vectors can be moved with one of `steps`, and the lowest address."""
        base = self.frame.pointers[address.buffer]
        step = 0 if self.vector is None else lane_stride(address.offset, lookups, self.vector)
        if step not in (steps if self.lanes.is_full else (0, 1)):
            return None, base
        lowest = self.lanes.width - 1 if step == -1 else 0
        return step, base + self._offset(address.offset, self.evaluate(lookups), lowest)

    def _read(self, address: Address, lookups: Sequence[Term]) -> Val:
        step, pointer = self._access(address, lookups, LOAD_STEPS)
        if step is None and self.vector is not None and not lookups and is_clamped(address.offset, self.vector):
            return self._read_clamped(pointer, address.offset)
        if step is None:
            return vector([pointer[offset] for offset in self._lane_offsets(address.offset, lookups)])
        if step == 2 and (even := self.pairs.get(address)):
            both = self._access(even, lookups, [2])[1].load(full(2 * self.lanes.width))
            return both.shuffle(range(address != even, both.width, 2))
        if step > 1:  # in two halves, the second moved back so that it ends on the last element that is wanted
            half = step * self.lanes.width // 2
            low, high = pointer.load(full(half)), (pointer + (half - step + 1)).load(full(half))
            return low.shuffle([*range(0, half, step), *range(half + step - 1, 2 * half, step)], high)
        x = pointer.load(SCALAR if step == 0 else self.lanes)
        return x.shuffle(range(x.width)[::-1]) if step == -1 else x

    def _read_clamped(self, pointer: Ptr, offset: Dim) -> Val:
        """A whole vector at once, unless one of its lanes is at a limit."""
        f, (width, used) = self.frame.f, self.lanes
        last = width - 1 if self.lanes.is_full else used - 1
        first = self._offset(offset, ())
        result = Variable(constant(f.b, 0, pointer.dtype, width))
        with either(f.value(self._offset(offset, (), last) - first).eq(last)) as (inside, at_limit):
            with inside:
                result.set((pointer + first).load(self.lanes))
            with at_limit:
                result.set(vector([pointer[at] for at in self._lane_offsets(offset, ())]))
        return result.get()

    def _write(self, address: Address, lookups: Sequence[Term], x: Val) -> None:
        step, pointer = self._access(address, lookups, STORE_STEPS)
        if step == 0:
            pointer.store(x.lane(0))
        elif step is not None:
            x = x.splat(self.lanes.width)
            pointer.store(x.shuffle(range(x.width)[::-1]) if step == -1 else x, self.lanes)
        else:
            # Backwards, so that a spare lane is overwritten by the lane whose place it borrows.
            for lane, offset in reversed(list(enumerate(self._lane_offsets(address.offset, lookups)))):
                pointer[offset] = x.lane(lane)

    def store(self, stores: Sequence[Store]) -> None:
        """Emit the stores. Everything is read before anything is written, so an output may take an input's place."""
        self.evaluate([root for store in stores for root in store.roots])
        runs = interleaved(stores, self.vector) if self.vector is not None and self.lanes.is_full else []
        for run in runs:
            self._store_interleaved(run)
        for store in (store for store in stores if not any(store in run for run in runs)):
            x = self.values[store.value]
            if self.vector is not None and store.may_collide(self.vector):
                self._store_in_turn(store, x)
                continue
            if store.combine:
                x = elementwise.apply(store.combine.name, [self._read(store.address, store.lookups), x], x.dtype)
            self._write(store.address, store.lookups, x)

    def _store_interleaved(self, run: Sequence[Store]) -> None:
        count, width = len(run), self.lanes.width
        first, second, *rest = (self.values[store.value].splat(width) for store in run)
        if rest:  # a shuffle takes two operands
            first, second = first.shuffle(range(2 * width), second), rest[0].shuffle(range(2 * width), rest[-1])
        mixed = first.shuffle([lane // count + lane % count * width for lane in range(count * width)], second)
        self._access(run[0].address, run[0].lookups, [count])[1].store(mixed, full(count * width))

    def _store_in_turn(self, store: Store, x: Val) -> None:
        """Store lane by lane and in order, since lanes may meet at one place."""
        pointer = self.frame.pointers[store.address.buffer]
        for lane, offset in enumerate(self._lane_offsets(store.address.offset, store.lookups)):
            with nullcontext() if self.lanes.is_full else when(self.frame.f.value(self.lanes.used) > lane):
                y = x.lane(lane)
                pointer[offset] = (
                    elementwise.apply(store.combine.name, [pointer[offset], y], y.dtype) if store.combine else y
                )

    # Inner loops

    def emit_stores(self, stores: Sequence[Store]) -> None:
        """Emit all the work of one point of the kernel's nest: its stores, with their inner loops."""
        self.hoist([root for store in stores for root in store.roots])
        for nest in dict.fromkeys(store.nest for store in stores):
            here = [store for store in stores if store.nest == nest]
            body = Body.of(nest, stores=here)
            self.overrides |= {term: self._scan(term) for term in body.terms if isinstance(term, Scan)}
            for point in self.sweep(*self._plan(nest, body), [root for store in here for root in store.roots]):
                point.prefetch(nest)
                point.store(here)

    def prefetch(self, loop: Term | Nest) -> None:
        for address in self.upcoming.get(loop, ()):
            if any(variable.name not in self.indices for variable in variables(address.offset)):
                continue  # the loop was hoisted out of one that the address needs
            step, pointer = self._access(address, (), [1])
            if step == 1 and self.lanes.is_full:
                for lane in range(0, self.lanes.width, ALIGNMENT // pointer.dtype.itemsize):
                    (pointer + lane).prefetch()

    def _scan(self, term: Scan) -> Callable[[Point], Val]:
        combine = term.combine.name
        start = -0.0 if combine == "add" else identity_of(combine, term.dtype)  # so that a leading -0.0 stays
        state = Variable(constant(self.frame.f.b, start, term.dtype, self.lanes.width))

        def advance(point: Point) -> Val:
            state.set(elementwise.apply(combine, [state.get(), *point.evaluate(term.args)], term.dtype))
            return state.get()

        return advance

    def _recur(self, term: Recurrence) -> Val:
        (previous, step), (variable,) = term.args, term.nest
        state = Variable(self.evaluate(previous.args)[0].splat(self.lanes.width))
        for point in self.steps(variable, 0, self.count(extent(variable)), [step]):
            point.values[previous] = state.get()
            state.set(*point.evaluate([step]))
        return state.get()

    def reduce_together(self, terms: Sequence[Reduce]) -> None:
        """Evaluate reductions in one loop. They differ only in where they read."""
        self.values.update(zip(terms, self._reduce(*terms), strict=True))

    def add_up(self, sums: Sequence[Reduce], parts: Sequence[Term]) -> None:
        """Evaluate sums in one nest of loops, at each point of which each of `parts` is added to its sum, in turn."""
        totals = {term: Accumulator(self.frame.f.b, "add", term.dtype) for term in dict.fromkeys(sums)}
        for point in self.sweep([(v, 0, self.count(extent(v))) for v in sums[0].nest], None, ()):
            for term, part in zip(sums, parts, strict=True):
                x, *factor = point.evaluate(part.args if applies(part, p.mul) else [part])
                totals[term].add(x, self.lanes.width, None, *factor)
        self.values.update((term, total.result(across_lanes=False)) for term, total in totals.items())

    def _reduce(self, *terms: Reduce) -> list[Val]:
        combine, nest, dtype = terms[0].combine.name, terms[0].nest, terms[0].dtype
        operands = [term.args[0] for term in terms]
        self.hoist(operands)
        body = Body.of(nest, operands[:1])
        ranges, plan = self._plan(nest, body)
        if plan and len(terms) > 1:
            plan = plan._replace(wide=min(plan.wide, plan.narrow * (2 if len(terms) <= 4 else 1)))

        def accumulated(start: Point, ranges: Sequence[tuple[Symbol, Count, Count]]) -> list[Accumulator]:
            parts = [Accumulator(self.frame.f.b, combine, dtype) for _ in terms]
            for point in start.sweep(ranges, plan, operands):
                for term, part in zip(terms, parts, strict=True):
                    point._accumulate(term, part, masked=plan is not None)
            return parts

        segment = _SEGMENT * (plan.wide if plan else 1)
        may_stop = dtype == BOOL and len(nest) == len(terms) == 1 and not self.kept
        if may_stop and plan and not dims.is_nonnegative(2 * _STRETCH - volume(nest)):
            return [self._until_settled(combine == "max", ranges[0], lambda part: accumulated(self, [part])[0])]
        if combine != "add" or dtype not in FLOATS or dims.is_nonnegative(segment - volume(nest)):
            totals = accumulated(self, ranges)
        else:
            totals = [Accumulator(self.frame.f.b, combine, dtype) for _ in terms]
            *outer, (variable, _, length) = ranges
            for row in self.sweep(outer, None, operands):
                with self.frame.f.loop(0, length, segment) as start:
                    parts = accumulated(row, [(variable, start, lesser(start + segment, length))])
                    for total, part in zip(totals, parts, strict=True):
                        total.absorb(part)
        if self.kept and self.kept[0] in body.terms:
            kept, place = self.kept[0], self.kept[1].address
            self.overrides[kept] = lambda point: point._read(place, ())
        return [total.result(across_lanes=plan is not None) for total in totals]

    def _until_settled(
        self, decisive: bool, whole: tuple[Symbol, Count, Count], reduce: Callable[..., Accumulator]
    ) -> Val:
        """`any` or `all`, which stops after the first stretch that holds a `decisive` element."""
        f, (variable, _, length) = self.frame.f, whole
        result, start = Variable(constant(f.b, not decisive, BOOL)), f.variable(0)

        def next_stretch() -> Val:
            first = start.get()
            start.set(first + _STRETCH)
            result.set(reduce((variable, first, lesser(first + _STRETCH, length))).result(across_lanes=True))
            return (~result.get() if decisive else result.get()) & (start.get() < length)

        f.b.repeat(next_stretch)
        return result.get()

    def _accumulate(self, term: Reduce, total: Accumulator, masked: bool) -> None:
        (operand,) = term.args
        self.prefetch(term)
        is_plain = operand not in self.overrides and not (self.kept and self.kept[0] is operand)
        is_product = term.combine is p.add and applies(operand, p.mul) and is_plain
        x, *factor = self.evaluate(operand.args if is_product else [operand])
        mask = self.lanes.mask(x.b) if masked and not self.lanes.is_full else None
        total.add(x, self.lanes.width, mask, *factor)
