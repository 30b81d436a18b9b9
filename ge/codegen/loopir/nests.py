"""Reshaping a kernel's loops: splitting those that its offsets divide, and merging those that they walk as one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from ge.codegen.loopir.kernel import Kernel
from ge.codegen.loopir.loops import Nest, extent, variables, volume
from ge.codegen.loopir.terms import Attend, Product, Serial
from ge.graph import Dim, Symbol, dims


def simplify(kernel: Kernel) -> Kernel:
    while (simpler := next(itertools.chain(_splits(kernel), _merges(kernel)), None)) is not None:
        kernel = simpler
    return kernel


def _reshapeable(kernel: Kernel) -> list[Nest]:
    """The nests, cut where a variable must stay as it is."""
    nests = [kernel.nest, *kernel.inner_nests]
    fixed = variables(*(extent(v) for nest in nests for v in nest)).union(kernel.apart)
    fixed = fixed.union(*(term.nest for term in kernel.terms if isinstance(term, Product | Serial)))
    fixed = fixed.union(*(term.args[2].free for term in kernel.find(Attend)))
    return [
        tuple(run) for nest in nests for is_fixed, run in itertools.groupby(nest, fixed.__contains__) if not is_fixed
    ]


def _replace(kernel: Kernel, old: Sequence[Symbol], new: Nest, values: Sequence[Dim]) -> Kernel:
    def renest(nest: Nest) -> Nest:
        return tuple(w for v in nest for w in (new if v == old[-1] else () if v in old else (v,)))

    return kernel.rewritten({v.name: value for v, value in zip(old, values, strict=True)}, renest)


def _divisions(kernel: Kernel) -> list[dims.Call]:
    return [c for e in kernel.expressions() for c in dims.calls(e) if c.operator in ("//", "%") and variables(c)]


def _splits(kernel: Kernel) -> Iterator[Kernel]:
    divisions = _divisions(kernel)
    for variable in (v for nest in _reshapeable(kernel) for v in nest) if divisions else ():
        for divisor in dict.fromkeys(c.right for c in divisions if variable in c.symbols and not variables(c.right)):
            if divisor != extent(variable) and dims.mod(extent(variable), divisor) == 0:
                high, low = (
                    Symbol(f"{variable.name}h", extent(variable) // divisor),
                    Symbol(f"{variable.name}l", divisor),
                )
                split = _replace(kernel, [variable], (high, low), [high * divisor + low])
                if len(_divisions(split)) < len(divisions):
                    yield split


def _merges(kernel: Kernel) -> Iterator[Kernel]:
    expressions = set(kernel.expressions())
    for outer, inner in (pair for nest in _reshapeable(kernel) for pair in itertools.pairwise(nest)):
        steps = ((dims.stride(e, outer), dims.stride(e, inner)) for e in expressions)
        if all(small is not None and large == small * extent(inner) for large, small in steps):
            merged = Symbol(inner.name, volume([outer, inner]))
            yield _replace(kernel, [outer, inner], (merged,), [0, merged])


def fuse(kernel: Kernel, nest: Sequence[Symbol]) -> Kernel:
    """Make one variable of several, at the price of a division wherever they do not move as one."""
    merged = Symbol(nest[-1].name, volume(nest))
    return _replace(kernel, nest, (merged,), dims.unflatten(merged, [extent(v) for v in nest]))
