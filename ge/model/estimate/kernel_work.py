"""The work in one kernel, read from its loop IR."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Set

from ge.codegen.loopir import Address, Kernel, Term, applies, extent, variables, walk
from ge.codegen.loopir.terms import Apply, Argsort, Dot, Fold, Index, Literal, Load, Reduce, Scan
from ge.codegen.schedule.steps import Buffer
from ge.device.ascend.work import TILE, Product
from ge.graph import Dim, Symbol, dims, dtypes
from ge.ops.core import primitives as p

# Vector instructions for one primitive, where that is not 1. That of exp is published, and the others are assumed.
_INSTRUCTIONS = {
    p.bitcast: 0,
    **dict.fromkeys((p.exp, p.log, p.sqrt, p.div), 2),
    **dict.fromkeys((p.tanh, p.pow, p.floordiv, p.truncdiv, p.mod, p.fmod), 8),
    **dict.fromkeys((p.erf, p.sin, p.cos, *p.LIBM.values()), 16),
}
_TERM_INSTRUCTIONS = {Literal: 0, Load: 0, Dot: 0, Reduce: 2, Scan: 8, Argsort: 64}
_REQUANTIZING = (p.add, p.sub, p.mul, p.div, p.rint, p.min, p.max)
_LOOKUP_BYTES = 256  # the scalar unit finds one address in the time of a whole vector instruction


def _instructions(term: Term) -> int:
    return _INSTRUCTIONS.get(term.op, 1) if isinstance(term, Apply) else _TERM_INSTRUCTIONS.get(type(term), 1)


def _under_casts(term: Term) -> Term:
    """The narrowest form of an operand."""
    while applies(term, p.cast) and term.args[0].dtype.itemsize <= term.dtype.itemsize:
        (term,) = term.args
    return term


def _is_weight(term: Term) -> bool:
    term = _under_casts(term)
    return isinstance(term, Load) and term.buffer.root.contents is not None


class KernelWork:
    """`value` gives the number that a size stands for."""

    def __init__(self, kernel: Kernel[Buffer], value: Callable[[Dim], int]) -> None:
        self._kernel, self._value = kernel, value
        self._sum = next(
            (term for term in kernel.find(Fold) if isinstance(term, Dot) or self._is_depthwise(term)), None
        )

    def _volume(self, loops: Iterable[Symbol]) -> int:
        return math.prod(self._value(extent(variable)) for variable in loops)

    def _bytes(self, places: Iterable[tuple[Address, Iterable[Symbol]]]) -> Counter[Buffer]:
        totals: Counter[Buffer] = Counter()
        for address, loops in places:
            totals[address.buffer.root] += self._volume(loops) * address.buffer.root.type.dtype.itemsize
        return totals

    def reads(self) -> Counter[Buffer]:
        """The bytes of each buffer, with an element counted once for each place in a window."""
        return self._bytes((term.address, term.free) for term in self._kernel.loads)

    def writes(self) -> Counter[Buffer]:
        return self._bytes((store.address, self._kernel.nest + store.nest) for store in self._kernel.stores)

    def _is_depthwise(self, term: Term) -> bool:
        """Whether it sums a sliding window of one channel times weights, which the chip does on the cube."""
        if not isinstance(term, Reduce) or term.combine is not p.add or not applies(term.args[0], p.mul):
            return False
        image, weights = map(_under_casts, term.args[0].args)
        if not isinstance(image, Load) or not _is_weight(weights) or not set(term.nest) < weights.free < image.free:
            return False
        # A tap moves over the same axis as a position does, and so a whole number of taps makes one position's step.
        offset, positions = image.offset, image.free - weights.free
        tap = term.nest[-1]
        step = dims.stride(offset, tap)
        return step is not None and any(
            dims.stride(offset, position) == step * count
            for position in positions
            for count in range(1, min(self._value(extent(tap)), 8))
        )

    def _factors(self) -> tuple[Term, Term]:
        assert self._sum
        left, right, *_ = map(_under_casts, (self._sum.args[0] if isinstance(self._sum, Reduce) else self._sum).args)
        return left, right

    def product(self) -> Product | None:
        if self._sum is None:
            return None
        is_depthwise, inner = isinstance(self._sum, Reduce), set(self._sum.nest)
        left, right = self._factors()
        batch, m, n = (
            self._volume(loops - inner)
            for loops in (left.free & right.free, left.free - right.free, right.free - left.free)
        )
        k = channels = self._volume(inner)
        left_bytes = batch * m * k * left.dtype.itemsize
        if isinstance(left, Load):
            source = left.buffer.type
            left_bytes = min(left_bytes, self._value(source.nbytes))
            is_windowed = any(inner & call.symbols for call in dims.calls(left.offset))
            if is_windowed and (last := self._value(source.shape[-1])) and k % last == 0:
                channels = last
        bits = groups.bits if isinstance(self._sum, Dot) and (groups := self._sum.groups) else 8 * right.dtype.itemsize
        weight_bits = bits if bits <= 8 and left.dtype in dtypes.FLOATS else 0  # such weights are decoded to float16
        itemsize = 2 if weight_bits else max(left.dtype.itemsize, right.dtype.itemsize)
        return Product(batch, m, n, k, channels, itemsize, left_bytes, is_depthwise, weight_bits)

    def copies(self, rows: int) -> tuple[int, ...]:
        """The bytes of each copy that a product of matrices needs if the cube takes nothing but whole tiles.

        `rows` is the height of one matrix of the result. An operand or a result is copied if its matrices are ragged,
        and again if they are interleaved, as attention's heads are. Ragged ones are padded too, which doubles the
        bytes. Weights stay in tiles, and so does a batch that is not interleaved, such as attention's scores.
        """
        if not self._sum or not (product := self.product()):
            return ()
        left, right = self._factors()
        batch, m, n, k = left.free & right.free - set(self._sum.nest), product.m, product.n, product.k
        matrices = [(self._kernel.stores[0].address.offset, (rows, n), m * n)]
        for term, sides, size in ((left, (rows, k), m * k), (right, (k, n), k * n)):
            if isinstance(term, Load) and not _is_weight(term):
                matrices.append((term.offset, sides, size))
        copies: list[int] = []
        for offset, sides, size in matrices:
            is_ragged, is_interleaved = any(side % TILE for side in sides), self._is_interleaved(offset, batch)
            if size and (is_interleaved or product.batch == 1):
                copies += [product.batch * size * product.itemsize * (1 + is_ragged)] * (is_ragged + is_interleaved)
        return tuple(copies)

    def _is_interleaved(self, offset: Dim, batch: Set[Symbol]) -> bool:
        """Whether the next matrix of a batch starts before the next row or column of this one does."""
        strides = {v: dims.stride(offset, v) for v in variables(offset) if self._value(extent(v)) > 1}
        steps = {v: self._value(stride) for v, stride in strides.items() if stride is not None}
        return any(steps[outer] < steps[inner] for outer in steps.keys() & batch for inner in steps.keys() - batch)

    def _on_cube(self) -> set[Term]:
        """The sum, and what comes free with it: it starts from a bias, and is rounded and rectified on its way out.

        A sum of bytes is also scaled and quantised again there.
        """
        if self._sum is None:
            return set()
        results: set[Term] = {self._sum}
        requantizes = all(factor.dtype in dtypes.BYTES for factor in self._factors())
        for term in self._kernel.terms:
            others = [arg for arg in term.args if arg not in results]
            if not isinstance(term, Apply) or len(others) == len(term.args):
                continue
            are_numbers = all(isinstance(arg, Literal) for arg in others)
            are_constant = all(isinstance(arg, Literal) or (_is_weight(arg) and arg.free < term.free) for arg in others)
            is_bias = term.op is p.add and len(others) == 1 and are_constant and not are_numbers
            is_scaling = requantizes and term.op in _REQUANTIZING and are_constant
            if term.op is p.cast or is_bias or (term.op is p.max and others and are_numbers) or is_scaling:
                results.add(term)
        return results.union(walk(self._sum.args))

    def vector_work(self) -> tuple[int, int]:
        """The operations outside the product, and the bytes that go through the vector unit for them."""
        kernel, on_cube = self._kernel, self._on_cube()
        flops = nbytes = 0
        for term in kernel.terms:
            if (instructions := _instructions(term)) and term not in on_cube:
                points = self._volume(term.free.union(term.nest) if isinstance(term, Reduce) else term.free)
                nbytes += points * instructions * max(item.dtype.itemsize for item in (term, *term.args))
                flops += points * (not applies(term, p.cast) and not isinstance(term, Index))
        lookups = [term.args for term in kernel.loads] + [store.lookups for store in kernel.stores]
        for terms in filter(None, lookups):
            nbytes += self._volume(frozenset().union(*(term.free for term in terms))) * _LOOKUP_BYTES
        return flops, nbytes

    def row_bytes(self) -> int:
        """The size of a row that is reduced and then gone over again, as in a softmax."""
        revisited = {store.nest for store in self._kernel.stores}
        rows = (term for term in self._kernel.find(Reduce) if term.nest in revisited)
        return max((self._volume(term.nest) * term.dtype.itemsize for term in rows), default=0)
