"""Einstein summation, as diagonals, sums and a chain of matrix products."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ge.errors import ArgumentError, ShapeError
from ge.graph import Dim, Shape, dims, index_maps
from ge.graph.dtypes import F64, FLOATS
from ge.graph.index_maps import AXIS
from ge.ops.algebra.matrix import as_factor
from ge.ops.arrays.reduction import combined
from ge.ops.core import Tensor, as_tensor, checks, guards, op, views
from ge.ops.core import primitives as p
from ge.ops.core.precision import is_computed
from ge.ops.flow import fallback

Labels = tuple[str, ...]

_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_GUESSED_SIZE = 64  # stands for a symbolic size that has no typical value, when costs are compared


class _Term(NamedTuple):
    """A tensor with a different label on each axis."""

    tensor: Tensor
    labels: Labels


def _split(subscripts: str) -> tuple[str, str | None, str]:
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if match is None:
        raise ArgumentError(f"{subscripts!r} is not a list of subscripts", "Use letters, and at most one '...'.")
    return match[1], match[2], match[3]


def _ellipsis(rank: int) -> Labels:
    """Labels for the axes under '...', numbered from the right, since that is how they broadcast."""
    return tuple(f"...{axis}" for axis in range(-rank, 0))


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of each operand's axes, and of the result's."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(left.split(",")) != len(ranks):
        raise ArgumentError(f"{equation!r} does not describe {len(ranks)} operands", "Give subscripts for each.")
    inputs, widest = [], 0
    for subscripts, rank in zip(left.split(","), ranks, strict=True):
        head, dots, tail = _split(subscripts)
        spare = rank - len(head + tail)
        if spare < 0 or (spare and not dots):
            raise ShapeError(f"subscripts {subscripts!r} do not fit rank {rank}", "Give each axis one letter.")
        inputs.append((*head, *_ellipsis(spare), *tail))
        widest = max(widest, spare)
    uses = Counter(filter(str.isalpha, left))
    if not arrow:
        return inputs, (*_ellipsis(widest), *sorted(label for label, count in uses.items() if count == 1))
    head, dots, tail = _split(right)
    if len(set(head + tail)) != len(head + tail) or not set(head + tail) <= uses.keys():
        raise ArgumentError(f"{right!r} is not a result of {left!r}", "Use the operands' letters, each at most once.")
    if widest and not dots:
        raise ArgumentError(f"the result of {equation!r} has no place for the axes under '...'", "Add '...' to it.")
    return inputs, (*head, *_ellipsis(widest), *tail)


def _label_sizes(operands: Sequence[Tensor], inputs: Sequence[Labels]) -> dict[str, Dim]:
    sizes: dict[str, Dim] = {}
    for x, labels in zip(operands, inputs, strict=True):
        own: dict[str, Dim] = {}
        for label, size in zip(labels, x.dims, strict=True):
            cause = f"the diagonal over {label!r} is not square"
            own[label] = guards.require_equal(own.get(label, size), size, cause, "Give those axes equal sizes.")
        for label, size in own.items():
            (sizes[label],) = guards.broadcast_shapes((sizes.get(label, 1),), (size,))
    return sizes


def _diagonal(x: Tensor, labels: Labels, sizes: Mapping[str, Dim]) -> _Term:
    """`x` with one axis for each label, and none for a 1 that only broadcasts."""
    own = dict(zip(labels, x.dims, strict=True))
    kept = tuple(
        label for label, size in own.items() if size == sizes[label] or not guards.stretches(size, sizes[label])
    )
    index = [AXIS[kept.index(label)] if label in kept else 0 for label in labels]
    return _Term(p.remap(x, [sizes[label] for label in kept], index), kept)


def _sum_out(term: _Term, needed: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    return _Term(combined(term.tensor, axes, "add"), tuple(label for label in term.labels if label in needed))


def _arranged(term: _Term, labels: Labels, sizes: Mapping[str, Dim]) -> Tensor:
    return views.place(term.tensor, [sizes[label] for label in labels], map(labels.index, term.labels))


def _in_memory_order(labels: Labels, term: _Term) -> Labels:
    """`labels` from the widest stride of `term` to the narrowest, so that a product can read a view where it lies."""
    value, captured = term.tensor.value, term.tensor.scope.captured()
    index: Shape = AXIS[: len(term.labels)]
    while value.known is None and (value in captured or value.node.op is p.view):
        index = index if value in captured else index_maps.apply(value.node.attrs["index"], index)
        value = captured.get(value) or value.node.inputs[0]
    offset = dims.flatten(index, value.type.shape)
    steps = {label: dims.stride(offset, axis) for label, axis in zip(term.labels, AXIS, strict=False)}
    return tuple(sorted(labels, key=lambda label: -abs(guards.hint(steps[label] or 0) or 0)))


def _contract(a: _Term, b: _Term, needed: Collection[str], sizes: Mapping[str, Dim]) -> _Term:
    batch = tuple(label for label in a.labels if label in b.labels and label in needed)
    inner = tuple(label for label in a.labels if label in b.labels and label not in needed)
    rows = tuple(label for label in a.labels if label not in b.labels)
    columns = tuple(label for label in b.labels if label not in a.labels)
    if not inner or not (rows or columns):  # no element is used twice in a sum, so there is no matrix product
        labels = a.labels + columns
        return _sum_out(_Term(p.mul(_arranged(a, labels, sizes), _arranged(b, labels, sizes)), labels), needed)

    def matrices(term: _Term, *groups: Labels) -> Tensor:
        shape = [sizes[label] for label in batch] + [dims.product(sizes[label] for label in group) for group in groups]
        return views.reshaped(_arranged(term, sum(groups, batch), sizes), shape)

    labels, inner = batch + rows + columns, _in_memory_order(inner, a)
    product = p.matmul(matrices(a, rows, inner), matrices(b, inner, columns))
    return _Term(views.reshaped(product, [sizes[label] for label in labels]), labels)


def _cheapest_pair(terms: Sequence[_Term], sizes: Mapping[str, Dim]) -> tuple[int, int]:
    """The two terms whose product takes the fewest multiplications. Outer products wait until nothing else is left."""

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        a, b = (set(terms[position].labels) for position in pair)
        return a.isdisjoint(b), math.prod(guards.hint(sizes[label]) or _GUESSED_SIZE for label in a | b)

    return min(itertools.combinations(range(len(terms)), 2), key=cost)


def _contracted(terms: Sequence[_Term], output: Labels, sizes: Mapping[str, Dim]) -> Tensor:
    """Multiply all the terms, and sum over each axis as soon as no other term needs it."""

    def needed_beyond(*positions: int) -> set[str]:
        return set(output).union(*(term.labels for position, term in enumerate(terms) if position not in positions))

    terms = [_sum_out(term, needed_beyond(position)) for position, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = _cheapest_pair(terms, sizes)
        terms[first] = _contract(terms[first], terms[second], needed_beyond(first, second), sizes)
        del terms[second]
    return _arranged(terms[0], output, sizes)


def _as_if_multiplied_first(terms: Sequence[_Term], output: Labels, sizes: Mapping[str, Dim]) -> Tensor:
    """The contraction, with the infinities and NaNs that multiplying before any summing would give.

    inf * (2 - 1) is infinite, but inf * 2 - inf * 1 is NaN: the products that are not finite must all have one sign.
    They are counted, by four contractions side by side, since forming them all could take exponentially longer.
    """

    def measures(term: _Term) -> _Term:
        x = p.astype(term.tensor, F64)
        is_finite = p.lt(p.abs(x), math.inf)
        sign = p.sub(p.astype(p.lt(0, x), F64), p.astype(p.lt(x, 0), F64))
        parts = [p.select(is_finite, x, 0), p.astype(is_finite, F64), sign, p.select(is_finite, sign, 0)]
        return _Term(p.concat([views.insert_axes(part, [0]) for part in parts], axis=0), ("#", *term.labels))

    sums = _contracted(list(map(measures, terms)), ("#", *output), {**sizes, "#": 4})
    total, finite, signs, finite_signs = (views.pick(sums, [0], k) for k in range(4))
    count = functools.reduce(p.mul, (as_tensor(sizes[label], F64) for label in sizes if label not in output))
    others, balance = p.sub(count, finite), p.sub(signs, finite_signs)
    unbounded = p.select(p.eq(p.abs(balance), others), p.mul(balance, math.inf), math.nan)
    return p.astype(p.select(p.eq(others, 0), total, unbounded), terms[0].tensor.dtype)


@op()
def Einsum(x: list[Tensor], *, equation: str, N: int | None = None) -> Tensor:
    """The sum of products of the tensors `x` that `equation` describes, as in NumPy's `einsum`.

    Operands are multiplied two at a time, cheapest pair first. `N`, if given, is their number.
    """
    checks.listed(x, N)
    inputs, output = _parse(equation, [operand.ndim for operand in x])
    sizes = _label_sizes(x, inputs)
    terms = [_diagonal(as_factor(operand), labels, sizes) for operand, labels in zip(x, inputs, strict=True)]
    result = _contracted(terms, output, sizes)
    kept_to_the_end = set(sizes).intersection(*(term.labels for term in terms)).union(output)
    summed_early = dims.product(size for label, size in sizes.items() if label not in kept_to_the_end)
    if result.dtype in FLOATS and summed_early != 1 and is_computed(result):

        def again(y: Tensor, *operands: Tensor) -> Tensor:
            inner = list(map(_Term, operands, (term.labels for term in terms)))
            return p.select(p.lt(p.abs(y), math.inf), y, _as_if_multiplied_first(inner, output, sizes))

        operands = (term.tensor for term in terms)
        result = fallback.choose(fallback.is_within(result), lambda y, *_: y, again, result, *operands)
    return p.astype(result, x[0].dtype)
