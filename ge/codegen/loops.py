"""The loop IR. A kernel stores scalar terms at offsets, for every point of a nest of loop variables.

Terms are shared when equal, and know which variables they depend on, so an emitter computes each once and as far
out as it can. That is all there is to a fused softmax: its maximum and its sum depend on the row alone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from ge.graph import dims
from ge.graph.dims import Dim, Symbol
from ge.graph.dtypes import DType, short_name
from ge.graph.index_maps import is_placeholder

Nest = tuple[Symbol, ...]

_NOMINAL_SIZE = 120

PRODUCTS = ("dot", "attend")  # the terms that the cube computes
FOLDING = ("reduce", *PRODUCTS)  # those that do not depend on the variables of their own nests


class Address(NamedTuple):
    """An element of a buffer. `offset` may use LOOKUP[k], the k-th index term of the load or store."""

    buffer: Any
    offset: Dim


class Fold(NamedTuple):
    """How the terms over a nest are combined."""

    combine: Any  # the name of a primitive, or for attention, a `Softmax`
    nest: Nest


@dataclass(frozen=True, eq=False, slots=True)
class Term:
    """One scalar. `op` is an elementwise primitive, or one of these, with the `detail` shown:

    literal (its bytes), index (a dim), load (an Address), check (low and high dims), reduce (a Fold), dot (a Fold
    of the product of two terms, for the cube; see `byte_products` for a third), running (a Fold up to the present
    point), argsort (a Fold), attend (a Fold over keys, of a score, a value, the index of its column, and how many
    keys are visible and written).
    """

    op: str
    dtype: DType
    args: tuple[Term, ...]
    detail: Any
    free: frozenset[Symbol]  # the loop variables that it depends on


def variables(*expressions: Dim) -> frozenset[Symbol]:
    return frozenset(symbol for symbol in dims.symbols(*expressions) if symbol.extent is not None)


def extent(variable: Symbol) -> Dim:
    assert variable.extent is not None
    return variable.extent


def volume(nest: Iterable[Symbol]) -> Dim:
    return dims.product(map(extent, nest))


@lru_cache(maxsize=1024)
def nominal(dim: Dim) -> int:
    """A typical value, for weighing choices. It ignores the traced call, since the kernel serves every other too."""
    return dims.evaluate(dim, {s.name: _NOMINAL_SIZE if s.extent is None else 0 for s in dims.symbols(dim)})


def _dims_in(op: str, detail: Any) -> tuple[Dim, ...]:
    if isinstance(detail, Fold):
        return tuple(map(extent, detail.nest))
    return (detail.offset,) if op == "load" else (detail,) if op == "index" else detail if op == "check" else ()


class Terms:
    """Makes terms, each only once."""

    def __init__(self) -> None:
        self._made: dict[Any, Term] = {}

    def make(self, op: str, dtype: DType, args: Sequence[Term] = (), detail: Any = None) -> Term:
        key = (op, dtype, tuple(args), detail)
        if key not in self._made:
            free = variables(*_dims_in(op, detail)).union(*(arg.free for arg in args))
            if isinstance(detail, Fold):
                free = free - set(detail.nest) if op in FOLDING else free | set(detail.nest)
            self._made[key] = Term(op, dtype, tuple(args), detail, free)
        return self._made[key]


def walk(roots: Iterable[Term], stop: Callable[[Term], bool] = lambda term: False) -> list[Term]:
    """The terms under `roots`, operands first. A term for which `stop` holds is listed, but not entered."""
    order: dict[Term, None] = {}
    entered: set[Term] = set()
    stack = list(roots)[::-1]
    while stack:
        term = stack[-1]
        if term in entered or stop(term):
            order.setdefault(stack.pop())
        else:
            entered.add(term)
            stack.extend(arg for arg in reversed(term.args) if arg not in order)
    return list(order)


@dataclass(frozen=True)
class Store:
    address: Address
    value: Term
    nest: Nest = ()  # its own loops, inside the kernel's
    lookups: tuple[Term, ...] = ()
    combine: str | None = None  # with what is there already

    @property
    def roots(self) -> tuple[Term, ...]:
        return (self.value, *self.lookups)

    def may_collide(self, variable: Symbol) -> bool:
        """Whether a scatter's points along `variable` may write one place, as they do if all have the same index."""
        is_fixed = variable not in variables(self.address.offset)
        return any(is_fixed or variable in lookup.free for lookup in self.lookups)


@dataclass(frozen=True)
class Kernel:
    """The points of `nest` are independent, and may run in any order on any thread, unless `is_serial`."""

    nest: Nest
    stores: tuple[Store, ...]
    is_serial: bool = False
    is_packed: bool = False  # whether the right operand of its product lies in panels already
    workspace: Any = None  # a buffer for the kernel's own use

    @cached_property
    def terms(self) -> list[Term]:
        return walk(self.roots)

    def find(self, op: str) -> list[Term]:
        return [term for term in self.terms if term.op == op]

    @property
    def products(self) -> list[Term]:
        return [term for term in self.terms if term.op in PRODUCTS]

    @property
    def inner_nests(self) -> list[Nest]:
        folds = (term.detail.nest for term in self.terms if isinstance(term.detail, Fold))
        return [nest for nest in dict.fromkeys([*folds, *(store.nest for store in self.stores)]) if nest]

    @property
    def roots(self) -> list[Term]:
        return [root for store in self.stores for root in store.roots]

    @property
    def buffers(self) -> list[Any]:
        addresses = [term.detail for term in self.find("load")] + [store.address for store in self.stores]
        return list(dict.fromkeys([address.buffer for address in addresses] + [self.workspace] * bool(self.workspace)))

    @property
    def is_empty(self) -> bool:
        return all(volume(self.nest + store.nest) == 0 for store in self.stores)

    @property
    def is_divisible(self) -> bool:
        return bool(self.nest) and not self.is_serial

    def expressions(self) -> Iterator[Dim]:
        yield from map(extent, self.nest)
        for term in self.terms:
            yield from _dims_in(term.op, term.detail)
        for store in self.stores:
            yield from (store.address.offset, *map(extent, store.nest))

    @property
    def sizes(self) -> list[str]:
        """The symbolic sizes that the kernel needs at run time."""
        found = dims.symbols(*self.expressions())
        return sorted(symbol.name for symbol in found if symbol.extent is None and not is_placeholder(symbol))

    @property
    def argument_count(self) -> int:
        return 2 * len(self.buffers) + len(self.sizes)

    def rewritten(
        self,
        values: Mapping[str, Dim] | None = None,
        renest: Callable[[Nest], Nest] = lambda nest: nest,
        relocate: Callable[[Address], Address] = lambda address: address,
        swap: Mapping[Term, Term] | None = None,
        terms: Terms | None = None,
    ) -> Kernel:
        """A copy with variables substituted, nests and addresses mapped, and some terms swapped for others."""
        terms, new = terms or Terms(), dict(swap or {})

        def place(address: Address) -> Address:
            offset = dims.rejoin(dims.substitute(address.offset, values)) if values else address.offset
            return relocate(Address(address.buffer, offset))

        for term in walk(self.roots, stop=new.__contains__):
            if term in new:
                continue
            detail = term.detail
            if isinstance(detail, Fold):
                detail = Fold(detail.combine, renest(detail.nest))
            elif term.op in ("load", "index"):
                detail = place(detail) if term.op == "load" else dims.substitute(detail, values or {})
            new[term] = terms.make(term.op, term.dtype, [new[arg] for arg in term.args], detail)
        stores = tuple(
            Store(place(s.address), new[s.value], renest(s.nest), tuple(new[t] for t in s.lookups), s.combine)
            for s in self.stores
        )
        return replace(self, nest=renest(self.nest), stores=stores)

    def __str__(self) -> str:
        """Everything that decides the kernel's code, so this is its key in the cache too."""
        names = {term: f"t{position}" for position, term in enumerate(self.terms)}

        def loops(nest: Nest) -> str:
            return ", ".join(f"{v.name} < {_exact(extent(v))}" for v in nest)

        def show(detail: Any) -> str:
            if isinstance(detail, Address):
                return f"{detail.buffer}[{_exact(detail.offset)}]"
            if isinstance(detail, Fold):
                return f"{detail.combine} over {loops(detail.nest)}"
            if isinstance(detail, tuple):
                return " to ".join(map(_exact, detail))
            return f"0x{detail[::-1].hex()}" if isinstance(detail, bytes) else _exact(detail)

        lines = [f"{'serial' if self.is_serial else 'parallel'} for {loops(self.nest)}:{' packed' * self.is_packed}"]
        for term, name in names.items():
            parts = [names[arg] for arg in term.args] + ([] if term.detail is None else [show(term.detail)])
            lines.append(f"  {name}: {short_name(term.dtype)} = {term.op}({', '.join(parts)})")
        for store in self.stores:
            prefix = f"for {loops(store.nest)}: " if store.nest else ""
            sources = ", ".join(names[root] for root in store.roots)
            lines.append(f"  {prefix}{show(store.address)} {store.combine or ''}= {sources}")
        return "\n".join(lines)


def _exact(dim: Dim) -> str:
    """`dim` as text, in a form that users' names for sizes cannot make ambiguous."""
    plain = all(symbol.name.isidentifier() or symbol.name[0] in "#$?" for symbol in dims.symbols(dim))
    return str(dim) if plain else dims.key(dim)
