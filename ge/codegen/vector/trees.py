"""The kernel of `descend`. A row goes down several trees at once, with no branch but the one that ends the walk.

A walk is a chain of loads, which vector gathers do no faster. Scalar walks side by side hide each other's latency.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any, NamedTuple

from ge.codegen.llvm import Lanes, Ptr, Val, constant, full, ir
from ge.codegen.llvm.counts import ceil_quotient, greater, lesser
from ge.codegen.llvm.function import kernel_function
from ge.codegen.maths import elementwise
from ge.codegen.vector.frame import Frame, Parameter
from ge.device.host import Target
from ge.graph import TensorType, dims
from ge.graph.dtypes import I64
from ge.ops.core.primitives import identity_of
from ge.ops.nn.trees import FEATURE, FIELDS, RIGHT, THRESHOLD

_TOGETHER = 16  # trees
_LEAST_WALKS = 2048  # in a block, to be worth another thread
_MOST_ROWS = 1024  # in a block. They all go through the same trees while those are in the cache.


class Descent(NamedTuple):
    """The kernel for buffers of `types`: the primitive's operands, and its result."""

    types: tuple[TensorType, ...]
    combine: str

    @property
    def sizes(self) -> list[str]:
        return sorted(symbol.name for symbol in dims.symbols(*self.types[0].shape))

    def __str__(self) -> str:
        x, _, roots, leaves, _ = self.types
        return f"trees {roots} over {x.dtype}{list(map(dims.key, x.shape))}, {self.combine} of {leaves}"

    def emit(self, name: str, target: Target) -> ir.Module:
        buffers = [Parameter(position, item.dtype) for position, item in enumerate(self.types)]
        frame = Frame.over(kernel_function(name, target), buffers, self.sizes)
        f, (x, nodes, roots, leaves, result) = frame.f, map(frame.pointers.__getitem__, buffers)
        rows, columns, groups, trees, width = map(
            frame.count, (*self.types[0].shape, *self.types[2].shape, self.types[3].shape[1])
        )
        assert isinstance(groups, int) and isinstance(trees, int) and isinstance(width, int)
        nodes += frame.count(self.types[3].shape[0]) * len(FIELDS)
        share = lesser(ceil_quotient(rows, 4 * frame.threads), _MOST_ROWS)
        share = greater(share, _LEAST_WALKS // max(groups * trees, 1) + 1)
        first = frame.block_of(ceil_quotient(rows, share)) * share
        last = lesser(first + share, rows)
        with f.loop(first * groups * width, last * groups * width) as position:
            result[position] = constant(f.b, identity_of(self.combine, result.dtype), result.dtype)
        whole = trees - trees % _TOGETHER
        with f.loop(0, groups) as group:
            for start, stop in ((0, whole), (whole, trees)):
                if together := min(stop - start, _TOGETHER):
                    with f.loop(start, stop, together) as tree, f.loop(first, last) as row:
                        tops = [roots[group * trees + tree + k] for k in range(together)]
                        reached = [leaves + leaf * width for leaf in _walk(frame, x + row * columns, nodes, tops)]
                        self._combine(frame, result + (row * groups + group) * width, reached, width)
        return f.finish()

    def _combine(self, frame: Frame, total: Ptr, leaves: list[Ptr], width: int) -> None:
        def update(at: Any, lanes: Lanes) -> None:
            parts = [(row + at).load(lanes) for row in (total, *leaves)]
            (total + at).store(reduce(lambda *pair: elementwise.apply(self.combine, pair, total.dtype), parts), lanes)

        most = frame.target.vector_bytes // total.dtype.itemsize
        if width >= most:
            with frame.f.loop(0, width - width % most, most) as at:
                update(at, full(most))
        if rest := width % most:
            update(width - rest, Lanes(1 << (rest - 1).bit_length(), rest))


def _walk(frame: Frame, row: Ptr, nodes: Ptr, roots: list[Val]) -> list[Val]:
    """The leaves that `row` reaches."""
    positions = [frame.f.variable(root.to(I64)) for root in roots]

    def step() -> Val:
        for position in positions:
            node = nodes + position.get()
            goes_left = row[node[FEATURE].to(I64)] <= (node + THRESHOLD).view(row.dtype)[0]
            position.set(node[RIGHT - goes_left.to(I64)].to(I64))  # LLVM would turn a select into a branch
        return reduce(operator.and_, (position.get() for position in positions)) >= 0

    frame.f.b.repeat(step)
    return [~(position.get() >> len(FIELDS).bit_length() - 1) for position in positions]
