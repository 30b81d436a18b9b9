"""A kernel of the loop IR. It stores scalar terms at offsets, for every point of a nest of loop variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic

from ge.codegen.loopir import terms as t
from ge.codegen.loopir.loops import Nest, extent, variables, volume
from ge.codegen.loopir.terms import Address, AnyTerm, Load, Memory, Term, Terms, loads_in, walk
from ge.graph import Dim, Symbol, dims
from ge.graph.dtypes import short_name
from ge.graph.index_maps import is_placeholder
from ge.ops.core.primitives import Elementwise


@dataclass(frozen=True)
class Store(Generic[Memory]):
    address: Address[Memory]
    value: Term
    nest: Nest = ()  # its own loops, inside the kernel's
    lookups: tuple[Term, ...] = ()
    combine: Elementwise | None = None  # with what is there already

    @property
    def roots(self) -> tuple[Term, ...]:
        return (self.value, *self.lookups)

    def may_collide(self, variable: Symbol) -> bool:
        """Whether a scatter's points along `variable` may write one place, as they do if all have the same index."""
        is_fixed = variable not in variables(self.address.offset)
        return any(is_fixed or variable in lookup.free for lookup in self.lookups)


@dataclass(frozen=True)
class Kernel(Generic[Memory]):
    """The points of `nest` are independent, and may run in any order on any thread, unless `is_serial`."""

    nest: Nest
    stores: tuple[Store[Memory], ...]
    is_serial: bool = False
    apart: Nest = ()  # the first loops of a serial kernel, whose points are independent all the same
    is_packed: bool = False  # whether the right operand of its product lies in panels already
    workspace: Memory | None = None  # a buffer for the kernel's own use

    @cached_property
    def terms(self) -> list[Term]:
        return walk(self.roots)

    def find(self, kind: type[AnyTerm]) -> list[AnyTerm]:
        return [term for term in self.terms if isinstance(term, kind)]

    @property
    def loads(self) -> list[Load[Memory]]:
        return loads_in(self.terms)

    @property
    def products(self) -> list[t.Product]:
        return self.find(t.Product)

    @property
    def inner_nests(self) -> list[Nest]:
        nests = [*(term.nest for term in self.find(t.Over)), *(store.nest for store in self.stores)]
        return [nest for nest in dict.fromkeys(nests) if nest]

    @property
    def roots(self) -> list[Term]:
        return [root for store in self.stores for root in store.roots]

    @property
    def buffers(self) -> list[Memory]:
        used = [*(load.buffer for load in self.loads), *(store.address.buffer for store in self.stores), self.workspace]
        return [buffer for buffer in dict.fromkeys(used) if buffer is not None]

    @property
    def is_empty(self) -> bool:
        return all(volume(self.nest + store.nest) == 0 for store in self.stores)

    @property
    def is_divisible(self) -> bool:
        return bool(self.apart if self.is_serial else self.nest)

    def expressions(self) -> Iterator[Dim]:
        yield from map(extent, self.nest)
        for term in self.terms:
            yield from term.expressions
        for store in self.stores:
            yield from (store.address.offset, *map(extent, store.nest))

    @property
    def sizes(self) -> list[str]:
        """The symbolic sizes that the kernel needs at run time."""
        found = dims.symbols(*self.expressions())
        return sorted(symbol.name for symbol in found if symbol.extent is None and not is_placeholder(symbol))

    def rewritten(
        self,
        values: Mapping[str, Dim] | None = None,
        renest: Callable[[Nest], Nest] = lambda nest: nest,
        relocate: Callable[[Address[Memory]], Address[Any]] = lambda address: address,
        swap: Mapping[Term, Term] | None = None,
        terms: Terms | None = None,
    ) -> Kernel[Any]:
        """A copy with variables substituted, nests and addresses mapped, and some terms swapped for others."""
        terms, new = terms or Terms(), dict(swap or {})

        def place(address: Address) -> Address:
            offset = dims.rejoin(dims.substitute(address.offset, values)) if values else address.offset
            return relocate(Address(address.buffer, offset))

        for term in walk(self.roots, stop=new.__contains__) if swap else self.terms:
            if term in new:
                continue
            args = tuple([new[arg] for arg in term.args])
            match term:
                case t.Apply():
                    copy: Term = term if args == term.args else t.Apply(term.dtype, args, term.op)
                case Load():
                    copy = Load(term.dtype, args, *place(term.address))
                case t.Index():
                    copy = t.Index(term.dtype, args, dims.substitute(term.value, values or {}))
                case t.Over():
                    copy = replace(term, args=args, nest=renest(term.nest))
                case _:
                    copy = term if args == term.args else replace(term, args=args)
            new[term] = terms.share(copy)
        stores = tuple(
            Store(place(s.address), new[s.value], renest(s.nest), tuple(new[t] for t in s.lookups), s.combine)
            for s in self.stores
        )
        return replace(self, nest=renest(self.nest), apart=renest(self.apart), stores=stores)

    def __str__(self) -> str:
        """The kernel as text. It has all that decides the kernel's code, and so is its key in the cache too."""
        names = {term: f"t{position}" for position, term in enumerate(self.terms)}
        heading = f"{'serial' if self.is_serial else 'parallel'} for {_loops(self.nest[len(self.apart) :])}:"
        lines = [f"parallel for {_loops(self.apart)}: " * bool(self.apart) + heading + " packed" * self.is_packed]
        for term, name in names.items():
            operation, *details = _spelling(term)
            parts = [*(names[arg] for arg in term.args), *details]
            lines.append(f"  {name}: {short_name(term.dtype)} = {operation}({', '.join(parts)})")
        for store in self.stores:
            prefix = f"for {_loops(store.nest)}: " if store.nest else ""
            sources = ", ".join(names[root] for root in store.roots)
            lines.append(f"  {prefix}{_place(store.address)} {store.combine.name if store.combine else ''}= {sources}")
        return "\n".join(lines)


def _spelling(term: Term) -> tuple[str, ...]:
    """The name of a term's operation, and then whatever else sets it apart but its operands."""
    match term:
        case t.Apply():
            return (term.op.name,)
        case t.MultiplyAdd():
            return ("fma",)
        case t.Literal():
            return "literal", f"0x{term.bits[::-1].hex()}"
        case t.Index():
            return "index", _exact(term.value)
        case Load():
            return "load", _place(term.address)
        case t.Check():
            return "check", f"{_exact(term.low)} to {_exact(term.high)}"
        case t.Reduce() | t.Scan():
            return type(term).__name__.lower(), f"{term.combine.name} over {_loops(term.nest)}"
        case t.Dot() if term.groups:
            return "dot", f"{term.groups} over {_loops(term.nest)}"
        case t.Dot():
            method = "add_in_pairs" if term.in_pairs else "add_fast" if term.is_fast else "add"
            return "dot", f"{method} over {_loops(term.nest)}"
        case t.Attend():
            return "attend", f"{term.softmax} over {_loops(term.nest)}"
        case t.Argsort() | t.Previous() | t.Recurrence():
            return type(term).__name__.lower(), f"over {_loops(term.nest)}"
    raise AssertionError(f"{type(term).__name__} has no spelling")


def _loops(nest: Nest) -> str:
    return ", ".join(f"{variable.name} < {_exact(extent(variable))}" for variable in nest)


def _place(address: Address[Any]) -> str:
    return f"{address.buffer}[{_exact(address.offset)}]"


def _exact(dim: Dim) -> str:
    """`dim` as text, in a form that users' names for sizes cannot make ambiguous."""
    plain = all(symbol.name.isidentifier() or symbol.name[0] in "#$?" for symbol in dims.symbols(dim))
    return str(dim) if plain else dims.key(dim)
