"""One form for the values that a place has on different paths, and the tensors that carry it through an op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from ge.graph import TensorType, dtypes
from ge.graph.dtypes import BOOL, C64, C128, F32, F64, I32, I64
from ge.ops.core import Size, Tensor, as_tensor
from ge.ops.library.basics import cast, filled
from ge.ops.library.promotion import as_array
from ge.trace.state.containers import Lazy
from ge.trace.state.merged import UNBOUND, Maybe
from ge.trace.state.scalars import is_number
from ge.trace.state.values import ABSENT, is_constant, value_key

ANYTHING: Any = object()  # on a path that never reads the place
_WIDENING = (BOOL, I32, I64, F32, F64, C64, C128)
_NARROWEST = {BOOL: BOOL, I64: I32, F64: F32, C128: C64}  # that each kind of Python number may be kept in


class Conflict(Exception):
    """The values have no one form. The text says how they differ."""


class Leaf(NamedTuple):
    """The type of an array, a NumPy scalar or a Python number."""

    type: TensorType
    is_number: bool
    is_array: bool

    def __str__(self) -> str:
        if self.is_number:
            return f"a Python {type(self.type.dtype.type(0).item()).__name__}"
        return f"an array {self.type}" if self.is_array else f"a {self.type.dtype} scalar"


def leaf_of(x: Any) -> Leaf | None:
    x = x.tensor if type(x) is Maybe else x
    if isinstance(x, Tensor):
        return Leaf(TensorType(x.dtype, x.dims), x.weak, x.is_array)
    if isinstance(x, Size):
        return Leaf(TensorType(I64, ()), True, False)
    if is_number(x) or (type(x) is np.ndarray and x.dtype in dtypes.ALL):
        is_array = type(x) is np.ndarray
        return Leaf(
            TensorType(np.asarray(x).dtype, np.shape(x)), not is_array and not isinstance(x, np.generic), is_array
        )
    return None


def _converts(x: Any, leaf: Leaf) -> bool:
    """Whether `x` has the type `leaf`, or is a Python number that it holds and that would not wrap in it."""
    own, dtype = leaf_of(x), leaf.type.dtype
    if own == leaf or own is None or not own.is_number or leaf.is_array:
        return own == leaf
    wider = _WIDENING[_WIDENING.index(_NARROWEST[own.type.dtype]) :]
    if not is_number(x):
        return dtype in wider and dtype not in (I32, F32, C64)
    with np.errstate(over="ignore"):
        return dtype in wider and (x != x or np.array(x).astype(dtype).item() == x)


@dataclass(eq=False)
class Fixed:
    """The same object on every path."""

    value: Any


@dataclass(eq=False)
class Slot:
    """A tensor. With `otherwise`, a flag goes with it, as `Maybe` describes."""

    leaf: Leaf
    otherwise: Any = ABSENT
    stands_in: bool = True

    @property
    def types(self) -> list[TensorType]:
        return [self.leaf.type] if self.otherwise is ABSENT else [self.leaf.type, TensorType(BOOL, ())]

    def pack(self, x: Any) -> list[Tensor]:
        (dtype, shape), x = self.leaf.type, UNBOUND if x is ABSENT else x
        has_value = _converts(x, self.leaf)
        tensor = cast(as_array(x.tensor if type(x) is Maybe else x), dtype) if has_value else filled(shape, 0, dtype)
        if self.otherwise is ABSENT:
            return [tensor]
        is_flagged = type(x) is Maybe and _is_same(x.otherwise, self.otherwise)
        return [tensor, x.is_set if is_flagged else as_tensor(not _is_same(x, self.otherwise))]


@dataclass(eq=False)
class Tree:
    """A tuple, a list or a dict that is made anew."""

    kind: type
    keys: tuple[Any, ...]
    parts: list[Form]


Form: TypeAlias = Fixed | Slot | Tree


def _layout(x: Any) -> tuple[type, tuple[Any, ...]] | None:
    kind = x.__class__ if isinstance(x, Lazy) else type(x)
    if kind is dict and is_constant(tuple(x)):
        return dict, tuple(x)
    is_plain = kind in (list, tuple) or (issubclass(kind, tuple) and not kind.__dictoffset__)
    return (kind, tuple(range(len(list(x))))) if is_plain else None


def _part(x: Any, tree: tuple[type, tuple[Any, ...]], key: Any) -> Any:
    return x[key] if _layout(x) == tree else x if x is ANYTHING else ABSENT


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (is_constant(a) and is_constant(b) and value_key(a) == value_key(b))


def _described(x: Any) -> str:
    if x is ABSENT or x is UNBOUND:
        return "not set"
    if layout := _layout(x):
        return f"a {layout[0].__name__} of {len(layout[1])}"
    return str(leaf_of(x) or (repr(x)[:40] if is_constant(x) else f"a {x.__class__.__name__}"))


def _conflict(*values: Any) -> Conflict:
    kinds = list(dict.fromkeys(map(_described, values)))
    return Conflict(f"may be {' or '.join(kinds[:2])}" if len(kinds) > 1 else f"gets {kinds[0]} that cannot be traced")


@dataclass
class Joiner:
    """Finds forms for one branch or loop."""

    is_outer: Callable[[Any], bool]  # whether an object was there before it
    is_visible: Callable[[Any], bool]  # whether a result could show that an array is a copy of an outer one
    is_outermost: bool
    is_exact: bool  # whether there is another way to trace it, which is better than any difference of type

    def __post_init__(self) -> None:
        self._containers: set[int] = set()

    def join(self, values: Sequence[Any], entry: Any, is_loop: bool = False, may_be_unset: bool = False) -> Form:
        """The form of `values`, in a place that held `entry` before. A loop's form must suit its entry too."""
        values = [x for x in values if x is not ANYTHING]
        everyone = [*values, entry] if is_loop else values
        if not everyone:
            return Fixed(entry)
        first = everyone[0]
        if all(_is_same(first, x) for x in everyone) and (is_constant(first) or first is entry or self.is_outer(first)):
            return Fixed(first)
        layouts = set(map(_layout, everyone))
        if len(layouts) == 1 and (tree := layouts.pop()):
            for x in {id(x): x for x in everyone if not isinstance(x, tuple)}.values():
                if id(x) in self._containers or (self.is_outer(x) and (self.is_exact or x is not entry)):
                    raise Conflict(f"gets a {tree[0].__name__} that is held elsewhere too")
                self._containers.add(id(x))
            parts = [self.join([x[key] for x in values], _part(entry, tree, key), is_loop) for key in tree[1]]
            return Tree(*tree, parts)
        if not may_be_unset and any(x is ABSENT for x in everyone):
            raise _conflict(*everyone[::-1])
        return self._slot([UNBOUND if x is ABSENT else x for x in everyone], len(values), entry)

    def _slot(self, values: list[Any], deciding: int, entry: Any) -> Slot:
        """The first `deciding` of `values` decide the type."""
        leaves = [leaf for x in sorted(values[:deciding], key=lambda x: x is entry) if (leaf := leaf_of(x))]
        if not leaves:
            raise _conflict(*values[::-1])
        leaf = max(leaves, key=lambda leaf: sum(_converts(x, leaf) for x in values))
        odd = [x for x in values if leaf_of(x) != leaf]
        needed = [x for x in odd if not _converts(x, leaf)]
        flagged = [x for x in values if type(x) is Maybe and _converts(x, leaf)]
        needed += (x.otherwise for x in flagged if not x.stands_in)

        def lasts(x: Any) -> bool:
            return x is UNBOUND or is_constant(x) or x is entry or (type(entry) is Maybe and x is entry.otherwise)

        if (odd and self.is_exact) or not all(lasts(x) and _is_same(x, needed[0]) for x in needed):
            raise _conflict(*values[::-1])
        if needed:
            return Slot(leaf, needed[0], stands_in=False)
        wanted = [x.otherwise for x in flagged]
        wanted += (
            x for x in values if self.is_outermost and (leaf_of(x) != leaf or (x is entry and self.is_visible(x)))
        )
        return Slot(leaf, next(filter(lasts, wanted), ABSENT))


def slots(form: Form, x: Any = ANYTHING) -> Iterator[tuple[Slot, Any]]:
    """Each slot of `form`, with the part of `x` that belongs in it."""
    if isinstance(form, Slot):
        yield form, x
    elif isinstance(form, Tree):
        for key, part in zip(form.keys, form.parts, strict=True):
            yield from slots(part, x if x is ANYTHING else x[key])


def pack(form: Form, x: Any) -> list[Tensor]:
    return [tensor for slot, part in slots(form, x) for tensor in slot.pack(part)]


def assemble(form: Form, parts: Iterator[Any]) -> Any:
    """The value of `form` that has the next of `parts` in each slot."""
    if isinstance(form, Fixed):
        return form.value
    if isinstance(form, Slot):
        return next(parts)
    items = [assemble(part, parts) for part in form.parts]
    if form.kind is dict:
        return dict(zip(form.keys, items, strict=True))
    return items if form.kind is list else tuple.__new__(form.kind, items)


def unpack(form: Form, tensors: Iterator[Tensor], give_up: Callable[[], NoReturn]) -> Any:
    """The value that the next of `tensors` carry. `give_up` is for a `Maybe`."""

    def value(slot: Slot) -> Tensor:
        tensor = next(tensors)
        tensor.weak, tensor.is_0d_array = slot.leaf.is_number, slot.leaf.is_array
        if slot.otherwise is ABSENT:
            return tensor
        is_set = next(tensors)
        is_sure = is_set.value.known is not None and is_set.value.known.dtype == BOOL and is_set.value.known
        return tensor if is_sure else Maybe(tensor, is_set, slot.otherwise, slot.stands_in, give_up)

    return assemble(form, iter([value(slot) for slot, _ in slots(form)]))


@functools.singledispatch
def outline(form: Any) -> Any:
    """A key that is equal for equal forms."""
    return value_key(form.value) if is_constant(form.value) else id(form.value)


outline.register(Slot, lambda form: (form.leaf, outline(Fixed(form.otherwise)), form.stands_in))
outline.register(Tree, lambda form: (form.kind, form.keys, tuple(map(outline, form.parts))))
