"""Fusion: which values are stored, and which kernel computes each of the others.

The graph is visited once, from its outputs back. By the time a node is reached, its users have said which elements
of it they want, and in which groups. Either those groups compute it, and want elements of its operands in turn, or
it is stored. A stored value goes to the first group that wants all of it, or else starts a group of its own.
Groups run in the order of their roots, and a node only ever joins a group that runs before its other readers, so
no cycle can arise.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import partial
from typing import NamedTuple, cast

from ge.codegen.fusion import elements
from ge.codegen.fusion.analysis import (
    anchors,
    deadlines,
    footprints,
    is_always_stored,
    is_fold,
    pinned,
    recomputation_costs,
)
from ge.codegen.fusion.elements import broadcast_operands, divides, offset_of, owner_of, source_of
from ge.codegen.fusion.groups import Element, Group, Order, Output, Read, Step, elementwise_op, loops_of
from ge.codegen.loopir import Address, Kernel, extent, segments, variables, volume
from ge.codegen.loopir.terms import Apply, Argsort, Attend, Check, Dot, Index, Reduce, Scan
from ge.codegen.maths import elementwise
from ge.graph import CONST, Dim, Graph, Node, Shape, Trait, Value, dims, index_maps
from ge.graph.dims import nominal
from ge.graph.index_maps import LOOKUP
from ge.graph.ir import origin
from ge.ops.core import primitives as p
from ge.passes.host.reductions import starves_threads
from ge.passes.simplify.folding import is_constant
from ge.support.log import log

_MAX_STEPS = 384  # in a group, which bounds the time that LLVM takes
_MAX_PIECES = 36
_MAX_COPIES = 8  # of one node, over all groups
_TRIVIAL_COST = 6  # instructions, loads included: so little is recomputed rather than stored
_MASK_COST = 20  # the same for what attention would else store a whole matrix of
_STENCIL_COST = 128  # and for a large value that one kernel wants at a few places
_LARGE_SIZE = 1 << 17
_CROSSED_SIZE = 1 << 12


class Fused(NamedTuple):
    """A node and the kernel rooted at it. Control flow has no kernel, and a concat may have several."""

    node: Node
    kernel: Kernel | None
    names: tuple[str, ...] = ()  # of the GE ops that the kernel works on, the main one first


def fuse(graph: Graph) -> tuple[list[Fused], dict[Value, Value]]:
    """What to run, in order; and for each value that is only another shape of some memory, the owner of that."""
    return _Fuser(graph).run()


def _can_score(group: Group, element: Element) -> bool:
    """Whether a product can be the first of the group's attention."""
    depth = element.value.node.inputs[0].type.shape[-1]
    is_tiled = element.at[-1:] == group.key_loops[-1:] and not group.is_among_keys(element.at[:-1])
    fits = isinstance(depth, int) and 0 < depth <= p.MAX_HEAD_SIZE and group.scored_dtype is not None
    return is_tiled and fits and group.scored_dtype == element.value.type.dtype and not divides(element.at[-2:])


def _can_change_sides(product: Node) -> bool:
    """Whether it could be computed as its own transpose. Packed weights and sliding windows each have their side."""
    left = product.inputs[0]
    return not is_constant(product.inputs[1]) and nominal(origin(left).type.size) >= nominal(left.type.size)


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.costs = recomputation_costs(graph)
        self.footprints = footprints(graph)
        self.deadlines = deadlines(graph)
        self.uses = Counter([*(value for node in graph.nodes for value in node.inputs), *graph.outputs])
        self.wanted: defaultdict[Value, dict[tuple[Group, Shape], None]] = defaultdict(dict)
        self.first_read: dict[Value, Order] = {}  # of the values that must be in memory
        self.aliases: dict[Value, Value] = {}
        self.homes: dict[Value, Address] = {}  # of the values that are stored as a stretch of a concat
        self.pinned = pinned(graph)
        self.groups: list[Group] = []
        self.position = len(graph.nodes)

    def run(self) -> tuple[list[Fused], dict[Value, Value]]:
        for value in self.graph.outputs:
            self._need(value, (self.position, 0))
        units: list[tuple[Order, Fused]] = []
        for self.position in reversed(range(len(self.graph.nodes))):  # noqa: B020
            node = self.graph.nodes[self.position]
            if node.has(Trait.OPAQUE):
                units.append(((self.position, 0), Fused(node, None)))
                for value in node.inputs:
                    self._need(value, (self.position, 0))
            elif not node.has(Trait.SOURCE):
                self._place(node)
        storage: dict[Value, Value] = {}
        for alias, source in reversed(self.aliases.items()):
            storage[alias] = storage.get(source, source)
        for group in self.groups:
            kernel = group.kernel(storage)
            kernel = kernel.rewritten(relocate=self._at_home) if self.homes else kernel
            units.append((group.order, Fused(group.root, kernel, group.names())))
        return [unit for _, unit in sorted(units, key=lambda entry: entry[0])], storage

    def _at_home(self, address: Address) -> Address:
        while home := self.homes.get(address.buffer):
            address = Address(home.buffer, home.offset + address.offset)
        return address

    def _need(self, value: Value, reader: Order) -> None:
        self.first_read[value] = min(reader, self.first_read.get(value, reader))

    def _want(self, group: Group, *elements: Element | Read | Dim) -> None:
        for element in elements:
            if isinstance(element, Element):
                self.wanted[element.value][group, element.at] = None
            elif isinstance(element, Read):
                self._need(element.value, group.order)

    def _place(self, node: Node) -> None:
        (value,) = node.outputs
        wanted = [(group, Element(value, at)) for group, at in self.wanted.pop(value, ())]
        objection = self._first_objection(value, wanted)
        must_store = objection is not None or value in self.first_read or node.has(Trait.ASSERTS)
        if objection:
            log.debug("fusion stores %s of %s: %s", node.type, node.name, objection)
        if must_store and elements.is_alias(node):
            for group, _ in wanted if objection else ():
                self._need(value, group.order)
            self.aliases[value] = node.inputs[0]
            self._need(node.inputs[0], self.first_read[value])
            wanted, must_store = [] if objection else wanted, False
        if not must_store:
            for group, element in wanted:
                self._compute(group, element)
        elif host := self._host(value, wanted):
            self._store(*host)
        elif node.op is p.concat:
            self._concatenate(node)
        elif node.op is p.scatter:
            self._scatter(node)
        else:
            group = self._start(node, value.type.shape)
            self._store(group, Element(value, group.index))

    def _first_objection(self, value: Value, wanted: list[tuple[Group, Element]]) -> str | None:
        """What is far larger than all that it is made from, such as a mask for every layer, may go to many groups."""
        node, size, cost = value.node, nominal(value.type.size), self.costs[value]
        within = Counter(group for group, _ in wanted)
        is_spread = size > _MAX_COPIES * self.footprints[value]
        is_mask = is_spread and cost <= _MASK_COST and any(group.is_among_keys(at) for group, (_, at) in wanted)
        has_room = all(count <= _MAX_COPIES and len(group.steps) < _MAX_STEPS for group, count in within.items())
        if is_mask and has_room and node.has(Trait.ELEMENTWISE):
            return None
        is_cheap = node.has(Trait.ELEMENTWISE) and elementwise.cost(node.type) <= 2 and cost <= _STENCIL_COST
        if is_cheap and has_room and len(within) == 1 and size > _LARGE_SIZE:  # its operands are in the cache already
            return next(filter(None, (self._objection(group, element, 1) for group, element in wanted)), None)
        is_broadcast = node.op is p.view and size > nominal(node.inputs[0].type.size)
        is_free = is_broadcast or (is_spread and (node.has(Trait.MOVES_DATA) or cost <= _TRIVIAL_COST))
        objections = (self._objection(g, element, within[g] if is_free else len(wanted)) for g, element in wanted)
        return next(filter(None, objections), None)

    def _objection(self, group: Group, element: Element, copies: int) -> str | None:
        """Why `group` should not compute `element`, when its node would be computed `copies` times in all."""
        node = element.value.node
        if is_always_stored(node):
            return "it always is"
        if node.op is p.iota:
            return None
        if copies > _MAX_COPIES or len(group.steps) >= _MAX_STEPS:
            return "its users are too many or too large"
        if self._is_too_late(element.value, group.order[0]):
            return "its operand is updated in place before its user runs"
        if node.has(Trait.MOVES_DATA):
            return "its index is too involved" if index_maps.is_tangled(source_of(element).at) else None
        if group.is_among_keys(element.at) and group.repeats(element) > _MAX_COPIES:
            return "every row of scores would compute it"
        is_window = node.op is p.gather and not any(index.type.shape for index in node.inputs[1:])
        if is_window or self.costs[element.value] <= _TRIVIAL_COST:
            return None
        if copies > 1 or group.repeats(element) > (1 if is_fold(node) else 1.5):
            return "it would be computed more than once"
        if node.op is p.matmul and _can_score(group, element):
            return None
        is_update = group.root.op is p.scatter and node.has(Trait.PRODUCT)
        if is_fold(node) and (group.is_exclusive or group.has_product or is_update):
            return "its user's loops are taken"
        if node.op is p.reduce:
            rows = group.enclosing(element.at)
            if group.rows not in (None, rows):
                return "its user reduces other rows"
            if starves_threads(volume(rows), volume(group.loops[len(rows) :])):
                return "its user would lose its parallelism"
        if node.has(Trait.PRODUCT):
            row, column = map(variables, element.at[-2:])
            is_tiled = variables(*element.at) == set(group.loops) and not row & column and not divides(element.at)
            if group.rows is not None or not is_tiled or (node.op is p.attend and len(column) != 1):
                return "its user does not run tile by tile"
            is_across = column and all(dims.stride(group.outputs[0].offset, v) != 1 for v in column)
            if is_across and (len(row) > 1 or not _can_change_sides(node)):
                return "its user transposes it"
        return None

    def _is_too_late(self, value: Value, position: int) -> bool:
        """Whether it must be stored before `position`. Of a broadcast, only the operand must."""
        if self.deadlines.get(value, position) >= position:
            return False
        return value.node.op is not p.view or nominal(value.type.size) <= nominal(value.node.inputs[0].type.size)

    def _host(self, value: Value, wanted: list[tuple[Group, Element]]) -> tuple[Group, Element] | None:
        """The group that can store `value` as a further output."""
        if not wanted or value.node.has(Trait.MOVES_DATA):
            return None
        group, element = min(wanted, key=lambda entry: entry[0].order)
        is_first = value not in self.first_read or group.order < self.first_read[value]
        is_closed = group.is_exclusive or group.root.op is p.scatter
        if not is_first or is_closed or sum(other is group for other, _ in wanted) > 1:
            return None
        offsets = offset_of(element), group.outputs[0].offset
        is_crossed = not any(all(dims.stride(offset, v) == 1 for offset in offsets) for v in group.loops)
        if is_crossed and variables(offsets[0]) == variables(offsets[1]) and nominal(value.type.size) > _CROSSED_SIZE:
            return None  # one of the two would be stored lane by lane
        return (group, element) if group.covers(element) and not self._objection(group, element, 1) else None

    def _start(self, root: Node, shape: Shape) -> Group:
        self.groups.append(Group(root, (self.position, len(self.groups)), shape))
        return self.groups[-1]

    def _store(self, group: Group, element: Element) -> None:
        group.outputs.append(Output(element.value, offset_of(element), element))
        self._compute(group, element)

    def _compute(self, group: Group, element: Element) -> None:
        node, at = element.value.node, element.at
        attrs = node.attrs
        if node.has(Trait.MOVES_DATA):
            step = Step(element, (source_of(element),))
        elif node.op is p.iota:
            step = Step(element, (), partial(Index, value=index_maps.apply([attrs["value"]], at)[0]))
        elif node.op is p.gather:
            source = Element(node.inputs[0], index_maps.apply(attrs["index"], at, LOOKUP))
            step = Step(element, (self._reads(source)[-1], *broadcast_operands(node.inputs[1:], at)))
        elif node.op in (p.reduce, p.reduce_chunks):
            step = self._reduction(group, element)
        elif node.op is p.matmul:
            step = self._product(group, element)
        elif node.op is p.matmul_groups:
            step = self._grouped_product(group, element)
        elif node.op is p.attend:
            step = self._attention(group, element)
        elif node.has(Trait.SCAN):
            step = self._scan(group, element)
        elif node.has(Trait.CHECKS):
            group.is_exclusive = True
            low, high = (attrs["low"], attrs["high"]) if node.op is p.check else (1, 1)
            step = Step(element, broadcast_operands(node.inputs, at), partial(Check, low=low, high=high))
        else:
            step = Step(element, broadcast_operands(node.inputs, at), partial(Apply, op=elementwise_op(node)))
        group.steps.append(step)
        self._want(group, *step.operands)

    def _scan(self, group: Group, element: Element) -> Step:
        node, operands = element.value.node, (Element(element.value.node.inputs[0], element.at),)
        nest = loops_of((element.at[node.attrs.get("axis", -1)],))
        group.split(tuple(v for v in group.loops if v not in nest))
        group.is_exclusive = True
        if node.op is p.argsort:
            return Step(element, operands, partial(Argsort, nest=nest))
        return Step(element, operands, partial(Scan, nest=nest, combine=p.COMBINERS[node.attrs["combine"]]))

    def _reduction(self, group: Group, element: Element) -> Step:
        node = element.value.node
        source, axes = node.inputs[0], node.attrs["axes"]
        group.split(group.enclosing(element.at))
        kept, sizes = list(element.at), [source.type.shape[axis] for axis in axes]
        start: Dim = 0
        if node.op is p.reduce_chunks:
            start = kept.pop(0) * node.attrs["chunk"]
            is_even = dims.mod(sizes[0], node.attrs["chunk"]) == 0
            sizes[0] = node.attrs["chunk"] if is_even else dims.minimum(node.attrs["chunk"], sizes[0] - start)
        inner = group.inner_index(sizes)
        for axis, position in zip(axes, (start + inner[0], *inner[1:]), strict=True):
            kept.insert(axis, position)
        make = partial(Reduce, nest=loops_of(inner), combine=p.COMBINERS[node.attrs["combine"]])
        return Step(element, (Element(source, tuple(kept)),), make)

    def _product(self, group: Group, element: Element) -> Step:
        a, b = element.value.node.inputs
        *batch, row, column = element.at
        k = group.variable(a.type.shape[-1])
        group.has_product = True

        plainest = partial(elements.regular, among=variables(row, column, k))
        is_scoring = group.is_among_keys(element.at)
        left, right = (
            self._reads(x, is_scoring) for x in (Element(a, (*batch, row, k)), Element(b, (*batch, k, column)))
        )
        if is_scoring:
            group.scored_dtype = None
            return Step(element, (plainest(left), plainest(right)), partial(Dot, nest=(k,)))
        # Overlapping windows are read where they lie, since storing them would take more room.
        windows = (read for read in left[left.index(plainest(left)) :] if segments.find(read.offset, k))
        smallest = min([plainest(left), *windows], key=lambda read: nominal(read.value.type.size))
        packed = right[-1] if right[-1].value.node.op is CONST else plainest(right)
        return Step(element, (smallest, packed), partial(Dot, nest=(k,)))

    def _grouped_product(self, group: Group, element: Element) -> Step:
        node, (*row, column) = element.value.node, element.at
        (a, codes, *parameters), groups = node.inputs, node.attrs["groups"]
        k = group.variable(a.type.shape[-1])
        group.has_product = True
        # The tile reads each group's stretch of a row where it lies.
        left = [x for x in self._reads(Element(a, (*row, k))) if not x.nodes and dims.stride(x.offset, k) == 1][-1]
        right = [
            Element(codes, (column, k // (8 // groups.bits))),
            *(Element(x, (column, k // groups.size)) for x in parameters),
        ]
        operands = (left, *(Read(x.value, offset_of(x)) for x in right))
        return Step(element, operands, partial(Dot, nest=(k,), groups=groups))

    def _attention(self, group: Group, element: Element) -> Step:
        node = element.value.node
        scores, values, lengths, written = cast(tuple[Value, ...], node.operands)
        *batch, row, position = element.at
        key, (column,) = group.variable(scores.type.shape[-1]), variables(position)
        group.has_product, group.scored_dtype = True, scores.type.dtype
        group.key_loops = (*(variable for variable in group.loops if variable != column), key)
        value = elements.regular(self._reads(Element(values, (*batch, key, position)), True), variables(key, column))
        # A count that is left out is that of all the keys.
        counts = (
            self._reads(Element(count, at))[-1] if count else extent(key)
            for count, at in ((lengths, (*batch, row)), (written, tuple(batch)))
        )
        operands = (Element(scores, (*batch, row, key)), value, column, *counts)
        return Step(element, operands, partial(Attend, nest=(key,), softmax=node.attrs["softmax"]))

    def _reads(self, element: Element, may_scale: bool = False) -> list[Read]:
        """The ways to load `element`: from its own value, and from each that lies behind views, casts and scalings."""
        reads = [Read(element.value, offset_of(element))]
        while len(reads) < _MAX_STEPS:
            value, node = element.value, element.value.node
            is_cast = node.op is p.cast and self.costs[value] <= _TRIVIAL_COST  # or it is better fused into its operand
            is_applied = is_cast or (may_scale and elements.is_scaling(node))
            if not (is_applied or node.has(Trait.MOVES_DATA)) or self._is_too_late(value, self.position):
                break
            if index_maps.is_tangled((element := source_of(element)).at):
                break
            reads.append(Read(element.value, offset_of(element), (node,) * is_applied + reads[-1].nodes))
        return reads

    def _pieces(self, result: Value) -> Iterator[tuple[Value, Shape]]:
        """The pieces of a concat, and of the concats among them, each with the index at which it starts."""
        pending: list[tuple[Value, Shape]] = [(result, (0,) * len(result.type.shape))]
        while pending:
            piece, corner = pending.pop()
            if piece is not result and (piece.node.op is not p.concat or self.uses[piece] > 1):
                yield piece, corner
                continue
            axis, parts = piece.node.attrs["axis"], piece.node.inputs
            starts = itertools.accumulate((part.type.shape[axis] for part in parts), initial=corner[axis])
            pending += reversed([(part, p.replaced(corner, axis, at)) for part, at in zip(parts, starts, strict=False)])

    def _concatenate(self, node: Node) -> None:
        """Each piece is computed straight into its place. Pieces of one shape share a group, and so their common
        terms, unless they would compete for its loops.
        """
        (result,) = node.outputs
        groups: dict[Hashable, Group] = {}
        for piece, corner in sorted(self._pieces(result), key=lambda entry: is_constant(entry[0])):
            if self._can_live_in(result, piece):
                self.homes[owner_of(piece)] = Address(result, offset_of(Element(result, corner)))
                self._need(owner_of(piece), (self.position, 0))
                continue
            kind = (piece.type.shape, anchors(piece))
            if kind not in groups or len(groups[kind].outputs) >= _MAX_PIECES:
                groups[kind] = self._start(node, piece.type.shape)
            group = groups[kind]
            at = tuple(start + position for start, position in zip(corner, group.index, strict=True))
            group.outputs.append(Output(result, offset_of(Element(result, at)), Element(piece, group.index)))
            self._want(group, Element(piece, group.index))

    def _can_live_in(self, result: Value, piece: Value) -> bool:
        """Whether a piece that is stored in any case is one stretch of the concat, so that nothing need copy it."""
        owner, index = owner_of(piece), index_maps.identity(piece.type.shape)
        is_shared = max(self.uses[piece], self.uses[owner]) > 1 and self.costs[owner] > _TRIVIAL_COST
        is_free = owner not in self.pinned and owner not in self.homes
        # The concat's memory exists only once its size is known.
        is_early = not dims.depends_on_data(*result.type.shape)
        is_stretch = dims.flatten(index, result.type.shape) == dims.flatten(index, piece.type.shape)
        return (is_shared or is_always_stored(owner.node)) and is_free and is_early and is_stretch

    def _scatter(self, node: Node) -> None:
        """The kernel only computes and writes the updates. The scheduler gives the result the operand's contents."""
        base, updates, *indices = node.inputs
        group = self._start(node, updates.type.shape)
        source: Element | Read = Element(updates, group.index)
        if any(index.type.shape for index in indices):  # its points may meet, and so take turns
            group.is_exclusive, source = True, self._reads(Element(updates, group.index))[-1]
        lookups = broadcast_operands(tuple(indices), group.index)
        place = Element(node.outputs[0], index_maps.apply(node.attrs["index"], group.index, LOOKUP))
        combine = p.COMBINERS.get(node.attrs["combine"])
        group.apart = tuple(itertools.takewhile(place.at.__contains__, group.loops))
        group.outputs.append(Output(place.value, offset_of(place), source, lookups, combine))
        self._want(group, source, *lookups)
        self._need(base, group.order)
