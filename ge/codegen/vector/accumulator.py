"""The running result of a reduction, spread over vector lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ge.codegen.llvm import Val, Variable, constant, select
from ge.codegen.llvm.values import Builder
from ge.codegen.maths import elementwise
from ge.graph import DType
from ge.graph.dtypes import FLOATS, I32, I64
from ge.ops.core.primitives import identity_of


def _gathered(vectors: Sequence[Val], merge: Callable[[Val, Val], Val]) -> Val:
    """One scalar from all the lanes of `vectors`, whose widths descend."""
    result = vectors[0]
    for narrow in vectors[1:]:
        while result.width > narrow.width:
            half = result.width // 2
            result = merge(result.shuffle(range(half)), result.shuffle(range(half, 2 * half)))
        result = merge(result, narrow)
    return result.across(merge)


class Accumulator:
    """A reduction's running result. It keeps a set of lanes for each vector width that is added."""

    def __init__(self, b: Builder, combine: str, dtype: DType) -> None:
        self._b, self._combine, self._dtype = b, combine, dtype
        self._start = b.block  # lanes are cleared at its end, when first needed
        b.continue_in(b.new_block())
        self._notes_nans = combine in ("max", "min") and dtype in FLOATS
        self._totals: dict[int, Variable] = {}
        self._nans: dict[int, Variable] = {}

    def _total(self, width: int) -> Variable:
        if width not in self._totals:
            with self._b.within(self._start):
                self._totals[width] = Variable(
                    constant(self._b, identity_of(self._combine, self._dtype), self._dtype, width)
                )
                if self._notes_nans:
                    self._nans[width] = Variable(constant(self._b, 0, I32 if self._dtype.itemsize == 4 else I64, width))
        return self._totals[width]

    def _merge(self, a: Val, b: Val) -> Val:
        if self._notes_nans:
            return a.at_least(b) if self._combine == "max" else a.at_most(b)
        return elementwise.apply(self._combine, [a, b], self._dtype)

    def add(self, x: Val, width: int, mask: Val | None = None, factor: Val | None = None) -> None:
        """Combine `x`, or for a sum `x * factor`, into the lanes that `mask` selects."""
        before = self._total(width).get()
        after = self._merge(before, x) if factor is None else x.fma(factor, before)
        self._totals[width].set(after if mask is None else select(mask, after, before))
        if self._notes_nans:
            seen = self._nans[width].get()
            is_nan = x.ne(x) if mask is None else x.ne(x) & mask
            self._nans[width].set(seen | -is_nan.to(seen.dtype))

    def absorb(self, part: Accumulator) -> None:
        """Add another sum's lanes to these."""
        for width, total in part._totals.items():
            self.add(total.get(), width)

    def result(self, across_lanes: bool) -> Val:
        if not self._totals:
            self._total(1)

        def finish(variables: dict[int, Variable], merge: Callable[[Val, Val], Val]) -> Val:
            vectors = [variables[width].get() for width in sorted(variables, reverse=True)]
            return _gathered(vectors, merge) if across_lanes else vectors[0]

        total = finish(self._totals, self._merge)
        if not self._notes_nans:
            return total
        seen = finish(self._nans, Val.__or__)
        return (total.view(seen.dtype) | seen).view(self._dtype)  # all ones is a NaN
