"""`x[mask]`, put off for as long as it is only used element by element. So `a[m] = f(a[m])` lists no positions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ge.graph import CONST, DType, Value
from ge.graph.constants import content_key
from ge.ops.core import Handle, Tensor, current

_MOST_NODES = 4  # in a row, through which two masks are compared
_REPEATABLE = {"Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual", "IsNan", "Abs", "Cast"}
_REPEATABLE |= {"LogicalAnd", "LogicalOr", "LogicalNot", "StridedSlice"}


class Selection(Tensor):
    """What `mask` picks along the leading axes of `whole`. `pick` lists it, once its contents or size are needed."""

    def __init__(self, whole: Tensor, mask: Tensor, pick: Callable[[Tensor], Tensor]) -> None:
        self.scope, self.weak, self.whole, self.mask, self._pick = whole.scope, False, whole, mask, pick

    @functools.cached_property
    def _value(self) -> Value:  # type: ignore[override]
        with self.scope:
            return self._pick(self.whole).value_in(self.scope)

    @property
    def dtype(self) -> DType:
        return self.whole.dtype

    @property
    def ndim(self) -> int:
        return self.whole.ndim - self.mask.ndim + 1

    def of(self, whole: Tensor) -> Selection:
        """The same selection of another tensor."""
        return Selection(whole, self.mask, self._pick)

    def has_mask(self, mask: Tensor) -> bool:
        return _are_equal(self.mask.value, mask.value, _MOST_NODES)


def is_pending(x: Any) -> bool:
    """Whether `x` is a selection of the active scope that has not been listed."""
    return type(x) is Selection and "_value" not in vars(x) and x.scope is current()


def _are_equal(a: Value, b: Value, depth: int) -> bool:
    """Whether two values are computed in the same way from the same values, as `a > 0` and `a > 0` are."""
    if a is b or a.type != b.type or a.node.op is not b.node.op or not depth:
        return a is b
    if a.node.op is CONST:
        return content_key(a.node.attrs["value"]) == content_key(b.node.attrs["value"])
    pairs = zip(a.node.inputs, b.node.inputs, strict=False)
    return (
        a.node.type in _REPEATABLE
        and a.node.attrs == b.node.attrs
        and all(_are_equal(*pair, depth - 1) for pair in pairs)
    )


def common(operands: Sequence[Any]) -> Selection | None:
    """The first selection among `operands`, if they are all like it or scalars."""
    first = next(filter(is_pending, operands), None)
    if first is None:
        return None

    def fits(x: Any) -> bool:
        if is_pending(x):
            return x.whole.dims == first.whole.dims and x.has_mask(first.mask)
        return not x.is_array if isinstance(x, Handle) else isinstance(x, int | float | complex | np.generic)

    return first if all(map(fits, operands)) else None
