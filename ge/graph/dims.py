"""Integer expressions over named symbols: one algebra for symbolic sizes and for loop indices.

A `Dim` is an int or an `Expr`, a polynomial whose factors are symbols and calls of `//`, `%`, `min` and `max`.
Expressions are kept in a canonical form, and `==` compares that form: True is a proof of equality, while False
only means that none was found. Symbols are never negative, and a divisor is taken to be non-zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from ge.support import limits

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"

RESERVED = ("@", "$", "?", "#")  # the compiler's own symbols start with these
COUNTER = "?i"  # and those that count a loop's steps with this
UNBOUNDED = 2**62  # the limit of a local size of which nothing is known
TYPICAL_SIZE = 120

_SUBJECT = "a symbolic size"
_PROOF_DEPTH = 10
_CACHED = 1 << 14  # results of each operation; a model's layers ask the same questions over and over
_NO_SYMBOLS: frozenset[Symbol] = frozenset()


class Expr:
    """A sum of products of atoms. Build one with the operators, never directly."""

    __slots__ = ("key", "symbols", "terms")
    terms: Terms
    key: str  # canonical text, which includes the symbols' extents
    symbols: frozenset[Symbol]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return _format(self.terms, repr)

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else _sum(self, other)

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else _times(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return mod(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return mod(other, self)


class Symbol(Expr):
    """A size, or with an `extent`, an index that runs over range(extent).

    With a `limit`, which it stays below, it is a *local* size: one that has a value only within a branch or a loop's
    body, such as that loop's counter.
    """

    __slots__ = ("extent", "level", "limit", "name")

    def __init__(self, name: str, extent: Dim | None = None, limit: Dim | None = None) -> None:
        self.name, self.extent, self.limit = name, extent, limit
        bound = limit if extent is None else extent
        self.key = repr(name) if bound is None else f"{name!r}<{key(bound)}>"
        self.terms = (((self,), 1),)
        self.symbols = frozenset({self})
        outer = 0 if bound is None else _level(bound)
        self.level: int = outer + (outer > 0 or limit is not None)  # above that of each local size that bounds it

    def __repr__(self) -> str:
        return self.name


class Call(Expr):
    """`//`, `%`, `min` or `max` of two dims, where no simpler form was found."""

    __slots__ = ("depth", "left", "operator", "right")

    def __init__(self, operator: str, left: Dim, right: Dim) -> None:
        self.operator, self.left, self.right = operator, left, right
        self.key = f"{operator}({key(left)},{key(right)})"
        inner = (atom for monomial, _ in (*terms(left), *terms(right)) for atom in monomial)
        self.depth: int = 1 + max((atom.depth for atom in inner if isinstance(atom, Call)), default=0)
        limits.SIZE_NESTING.check(self.depth, _SUBJECT)
        limits.SIZE_TEXT.check(len(self.key), _SUBJECT)
        self.terms = (((self,), 1),)
        self.symbols = symbols(left, right)

    def __repr__(self) -> str:
        if self.operator in ("min", "max"):
            return f"{self.operator}({self.left}, {self.right})"
        left, right = (f"({d})" if type(d) is Expr else str(d) for d in (self.left, self.right))
        return f"({left} {self.operator} {right})"


Atom: TypeAlias = Symbol | Call


def terms(dim: Dim) -> Terms:
    """The (monomial, coefficient) pairs of `dim`, highest degree first."""
    if isinstance(dim, Expr):
        return dim.terms
    return (((), int(dim)),) if dim else ()


def key(dim: Dim) -> str:
    return dim.key if isinstance(dim, Expr) else str(dim)


def symbols(*dims: Dim) -> frozenset[Symbol]:
    found = _NO_SYMBOLS
    for dim in dims:
        if isinstance(dim, Expr) and not dim.symbols <= found:
            found = found | dim.symbols if found else dim.symbols
    return found


def local_sizes(*dims: Dim) -> list[Symbol]:
    return [symbol for symbol in symbols(*dims) if symbol.limit is not None]


def depends_on_data(*dims: Dim) -> bool:
    """Whether they have a size that only a run can know."""
    return any(symbol.name.startswith("?") for symbol in symbols(*dims))


def _level(dim: Dim) -> int:
    return max((symbol.level for symbol in symbols(dim)), default=0)


@lru_cache(maxsize=_CACHED)
def calls(dim: Dim) -> tuple[Call, ...]:
    """Every call within `dim`, innermost first."""
    outermost = (atom for monomial, _ in terms(dim) for atom in monomial if isinstance(atom, Call))
    return tuple(call for atom in outermost for call in (*calls(atom.left), *calls(atom.right), atom))


def _product(m: Monomial, n: Monomial) -> Monomial:
    return tuple(sorted(m + n, key=key)) if m and n else m or n


def _without(monomial: Monomial, factors: Iterable[Atom]) -> Monomial | None:
    """`monomial` divided by `factors`, if it has them all."""
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _polynomial(summands: Iterable[tuple[Monomial, int]]) -> Dim:
    collected: dict[Monomial, int] = {}
    for monomial, coefficient in summands:
        collected[monomial] = collected.get(monomial, 0) + coefficient
    kept = sorted((t for t in collected.items() if t[1]), key=lambda t: (-len(t[0]), [a.key for a in t[0]]))
    if not kept or not kept[0][0]:
        return kept[0][1] if kept else 0
    if len(kept) == 1 and len(kept[0][0]) == 1 and kept[0][1] == 1:
        return kept[0][0][0]
    expr = Expr()
    expr.terms = tuple(kept)
    expr.key = _format(expr.terms, key)
    limits.SIZE_TEXT.check(len(expr.key), _SUBJECT)
    expr.symbols = symbols(*(atom for monomial, _ in kept for atom in monomial))
    return expr


@lru_cache(maxsize=_CACHED)
def _sum(a: Dim, b: Dim) -> Dim:
    return _polynomial((*terms(a), *terms(b)))


@lru_cache(maxsize=_CACHED)
def _times(a: Dim, b: Dim) -> Dim:
    limits.SIZE_TERMS.check(len(terms(a)) * len(terms(b)), _SUBJECT)
    return _polynomial((_product(m, n), c * d) for m, c in terms(a) for n, d in terms(b))


def _format(summands: Terms, show: Callable[[Any], str]) -> str:
    text = ""
    for monomial, coefficient in summands:
        factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
        sign = (" - " if text else "-") if coefficient < 0 else (" + " if text else "")
        text += sign + "*".join(factors + [show(atom) for atom in monomial])
    return text


def _divide(a: Dim, b: Dim) -> tuple[Dim, Dim]:
    """A quotient and a rest with a == quotient * b + rest, taking out of `a` what plainly divides."""
    leading, scale = terms(b)[0]
    quotient = _polynomial(
        (rest, c // scale)
        for m, c in terms(a)
        if (rest := _without(m, leading)) is not None and (c % scale == 0 or not m)
    )
    remainder = a - quotient * b
    return (quotient, remainder) if len(terms(b)) == 1 or len(terms(remainder)) < len(terms(a)) else (0, a)


def _cancel(a: Dim, b: Dim) -> tuple[Dim, Dim, Dim] | None:
    """(factor, high, low) with a == high * factor + low and 0 <= low < factor, for a factor of `b`."""
    if len(terms(b)) != 1 or not is_nonnegative(b):
        return None
    divisor, scale = terms(b)[0]
    for monomial, coefficient in terms(a):
        shared = tuple(atom for atom in dict.fromkeys(divisor) if atom in monomial)
        factor = _polynomial([(shared, math.gcd(coefficient, scale))])
        if monomial and factor != 1 and factor != b:
            high, low = _divide(a, factor)
            if _is_below(low, factor):
                return factor, high, low
    return None


def _is_below(a: Dim, b: Dim) -> bool:
    return is_nonnegative(a) and is_nonnegative(b - 1 - a)


@lru_cache(maxsize=_CACHED)
def floordiv(a: Dim, b: Dim) -> Dim:
    """`a // b`, and 0 for a zero divisor, which arises only over an empty range."""
    if b == 0 or (isinstance(a, int) and isinstance(b, int)):
        return a // b if b else 0
    quotient, rest = _divide(a, b)
    if rest == 0 or _is_below(rest, b):
        return quotient
    if common := _cancel(rest, b):
        return quotient + floordiv(common[1], floordiv(b, common[0]))
    if isinstance(rest, Call) and rest.operator == "//" and is_nonnegative(b):
        return quotient + floordiv(rest.left, rest.right * b)
    return quotient + Call("//", rest, b)


@lru_cache(maxsize=_CACHED)
def mod(a: Dim, b: Dim) -> Dim:
    """`a % b`, and 0 for a zero divisor."""
    if b == 0 or (isinstance(a, int) and isinstance(b, int)):
        return a % b if b else 0
    _, rest = _divide(a, b)
    if rest == 0 or _is_below(rest, b):
        return rest
    if common := _cancel(rest, b):
        factor, high, low = common
        return mod(high, floordiv(b, factor)) * factor + low
    if isinstance(rest, Call) and rest.operator == "%" and mod(rest.right, b) == 0:
        return mod(rest.left, b)
    return Call("%", rest, b)


def minimum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(b - a):
        return a
    return b if is_nonnegative(a - b) else _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(a - b):
        return a
    return b if is_nonnegative(b - a) else _extreme("max", a, b)


def _extreme(operator: str, a: Dim, b: Dim) -> Dim:
    """`min` or `max`, less an inner bound that a fixed outer one hides: max(max(n - 2, 0) - 2, 0) is max(n - 4, 0)."""
    inner, bound = (b, a) if isinstance(a, int) else (a, b)
    sign = 1 if operator == "max" else -1
    for call, coefficient in extremes(inner) if isinstance(bound, int) else ():
        if (call.operator, coefficient) == (operator, 1):
            rest = inner - call
            for hidden, kept in ((call.left, call.right), (call.right, call.left)):
                if is_nonnegative(sign * (bound - hidden - rest)):
                    return _OPERATORS[operator](kept + rest, bound)
    return Call(operator, *sorted((a, b), key=key))


def extremes(dim: Dim) -> list[tuple[Call, int]]:
    """The calls of `min` and `max` that are whole terms of `dim`, with their coefficients."""
    lone = ((monomial[0], coefficient) for monomial, coefficient in terms(dim) if len(monomial) == 1)
    return [(atom, c) for atom, c in lone if isinstance(atom, Call) and atom.operator in ("min", "max")]


def ceildiv(a: Dim, b: Dim) -> Dim:
    return floordiv(a + b - 1, b)


def product(dims: Iterable[Dim]) -> Dim:
    number, symbolic = 1, []
    for dim in dims:
        if isinstance(dim, Expr):
            symbolic.append(dim)
        else:
            number *= dim
    result: Dim = number
    for dim in symbolic:
        result = dim * result
    return result


def is_nonnegative(dim: Dim) -> bool:
    """Whether `dim >= 0` can be proved."""
    return _prove(dim, _PROOF_DEPTH) if isinstance(dim, Expr) else dim >= 0


def _has_sign(atom: Atom) -> bool:
    if isinstance(atom, Symbol):
        return True
    left, right = is_nonnegative(atom.left), is_nonnegative(atom.right)
    return {"%": right, "max": left or right}.get(atom.operator, left and right)


def _upper_bounds(atom: Atom) -> list[Dim]:
    if isinstance(atom, Symbol):
        return [bound - 1 for bound in (atom.extent, atom.limit) if bound is not None]
    if atom.operator == "%" and _has_sign(atom):
        return [atom.right - 1]
    if atom.operator != "//" or not _has_sign(atom):
        return []
    # An index below q * b has a quotient below q.
    last = {s.name: bound for s in symbols(atom.left) for bound in _upper_bounds(s)}
    if last and is_nonnegative((top := substitute(atom.left, last)) - atom.left):
        return [floordiv(top + 1, atom.right) - 1 if mod(top + 1, atom.right) == 0 else floordiv(top, atom.right)]
    return [atom.left]


@lru_cache(maxsize=_CACHED)
def _prove(dim: Dim, depth: int) -> bool:
    """Replace one atom by a bound that can only lower `dim`, and go on until every term is plainly non-negative."""
    if not isinstance(dim, Expr):
        return dim >= 0
    if all(c > 0 and all(map(_has_sign, m)) for m, c in dim.terms):
        return True
    if depth == 0:
        return False
    places = [(monomial, c, position) for monomial, c in dim.terms for position in range(len(monomial))]
    # An inner loop's counter goes first, since its bound may cancel an outer one's.
    for monomial, coefficient, position in sorted(places, key=lambda place: -_level(place[0][place[2]])):
        atom, others = monomial[position], monomial[:position] + monomial[position + 1 :]
        if not all(map(_has_sign, others)):
            continue
        if isinstance(atom, Call) and atom.operator in ("min", "max"):
            bounds = [atom.left, atom.right]
            holds = any if (atom.operator == "max") == (coefficient > 0) else all
        elif coefficient < 0 and (bounds := _upper_bounds(atom)):
            holds = any
        else:
            continue
        weight = _polynomial([(others, coefficient)])
        return holds(_prove(dim + weight * (bound - atom), depth - 1) for bound in bounds)
    return False


def _extreme_over(dim: Dim, size: Symbol, upward: bool) -> Dim:
    """A bound on `dim` for all values of one local size."""

    def of_atom(atom: Atom, upward: bool) -> Dim:
        if size not in atom.symbols:
            return atom
        if isinstance(atom, Symbol):
            return _upper_bounds(atom)[0] if upward else 0
        left, right = (_extreme_over(side, size, upward) for side in (atom.left, atom.right))
        if atom.operator == "%" and is_nonnegative(atom.right):
            return right - 1 if upward else 0
        if atom.operator in ("min", "max") or (right == atom.right and is_nonnegative(right)):
            return _OPERATORS[atom.operator](left, right)
        return (left if upward else 0) if _has_sign(atom) else UNBOUNDED if upward else -UNBOUNDED

    total: Dim = 0
    for monomial, coefficient in terms(dim):
        bounds = [of_atom(atom, upward == (coefficient > 0)) for atom in monomial]
        if len(monomial) > 1 and size in symbols(*monomial):
            if not all(map(_has_sign, monomial)):
                return UNBOUNDED if upward else -UNBOUNDED
            bounds = bounds if upward == (coefficient > 0) else [maximum(bound, 0) for bound in bounds]
        total += product(bounds) * coefficient
    return total


@lru_cache(maxsize=_CACHED)
def greatest(dim: Dim) -> Dim:
    """A bound that `dim` does not pass, and that has no local size."""
    while sizes := local_sizes(dim):
        dim = _extreme_over(dim, max(sizes, key=lambda size: (size.level, size.name)), upward=True)
    return dim


@lru_cache(maxsize=_CACHED)
def typical(dim: Dim) -> Dim:
    """`dim` halfway through the loops around it, for weighing choices. A size that is read there is a small one."""
    values: dict[str, Dim] = {}
    for size in local_sizes(dim):
        half = maximum(typical(_upper_bounds(size)[0] + 1), 0) // 2
        is_counted = size.name.startswith(COUNTER) and not is_nonnegative(half - UNBOUNDED // 4)
        values[size.name] = half if is_counted else minimum(half, TYPICAL_SIZE)
    return substitute(dim, values)


@lru_cache(maxsize=1024)
def nominal(dim: Dim) -> int:
    """A typical value, for weighing choices. It ignores the traced call, since the code serves every other too."""
    dim = typical(dim)
    values = {s.name: TYPICAL_SIZE if s.extent is None else nominal(s.extent) // 2 for s in symbols(dim)}
    return evaluate(dim, values)


_OPERATORS: Mapping[str, Callable[..., Any]] = {"//": floordiv, "%": mod, "min": minimum, "max": maximum}


def fold(dim: Dim, value_of: Callable[[Symbol], Any], call: Callable[[Call, Any, Any], Any]) -> Any:
    """Compute `dim` in any arithmetic that has `+` and `*` with ints: dims, arrays or machine registers."""
    total: Any = None
    for monomial, coefficient in terms(dim):
        term: Any = None if coefficient == 1 and monomial else coefficient
        for atom in monomial:
            if isinstance(atom, Symbol):
                factor = value_of(atom)
            else:
                factor = call(atom, fold(atom.left, value_of, call), fold(atom.right, value_of, call))
            term = factor if term is None else factor * term
        total = term if total is None else total + term
    return 0 if total is None else total


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """`dim` with the named symbols replaced, simplified again."""
    if not isinstance(dim, Expr):
        return dim
    pairs = tuple([(s.name, values[s.name]) for s in dim.symbols if s.name in values])
    return _substitute(dim, pairs) if pairs else dim


@lru_cache(maxsize=_CACHED)
def _substitute(dim: Dim, pairs: tuple[tuple[str, Dim], ...]) -> Dim:
    values = dict(pairs)
    return fold(dim, lambda s: values.get(s.name, s), lambda call, a, b: _OPERATORS[call.operator](a, b))


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """The value of `dim`, all of whose symbols are in `sizes`."""
    if not isinstance(dim, Expr):
        return dim
    total = 0  # this is `fold`, spelt out, since every call with new sizes runs it many times
    for monomial, term in dim.terms:
        for atom in monomial:
            if isinstance(atom, Symbol):
                term *= sizes[atom.name]
            else:
                term *= _OPERATORS[atom.operator](evaluate(atom.left, sizes), evaluate(atom.right, sizes))
        total += term
    return total


@lru_cache(maxsize=_CACHED)
def stride(dim: Dim, symbol: Symbol) -> Dim | None:
    """How far `dim` moves for each step of `symbol`; None if it does not move evenly."""
    steps = []
    for monomial, coefficient in terms(dim):
        rest = _without(monomial, [symbol])
        if symbol in symbols(*(monomial if rest is None else rest)):
            return None
        if rest is not None:
            steps.append((rest, coefficient))
    return _polynomial(steps)


def flatten(index: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    """The row-major offset of `index`."""
    return _flatten(tuple(index), tuple(shape))


@lru_cache(maxsize=_CACHED)
def _flatten(index: Shape, shape: Shape) -> Dim:
    offset: Dim = 0
    for position, size in zip(index, shape, strict=True):
        offset = offset * size + position
    return rejoin(offset)


@lru_cache(maxsize=_CACHED)
def rejoin(offset: Dim) -> Dim:
    """`offset` with the quotients and remainders of one number put together again."""
    while remainders := [c for c in calls(offset) if c.operator == "%"]:
        simplest = min((_expand(offset, remainder) for remainder in remainders), key=call_count)
        if call_count(simplest) >= call_count(offset):
            break
        offset = simplest
    return offset


def call_count(dim: Dim) -> int:
    return len(calls(dim))


def _expand(dim: Dim, remainder: Call) -> Dim:
    expanded = remainder.left - remainder.right * floordiv(remainder.left, remainder.right)
    return fold(dim, lambda s: s, lambda c, a, b: expanded if c == remainder else _OPERATORS[c.operator](a, b))


def unflatten(offset: Dim, shape: Sequence[Dim]) -> Shape:
    """The index that has row-major `offset`, which must lie within `shape`."""
    index: list[Dim] = []
    for axis, size in enumerate(shape):
        position = floordiv(offset, product(shape[axis + 1 :]))
        is_leading = all(outer == 1 for outer in shape[:axis])
        index.append(0 if size == 1 else position if is_leading else mod(position, size))
    return tuple(index)
