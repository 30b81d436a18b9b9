"""Laying constants out for the kernels that read them, and a product's loops for the cube: (batch..., m, n)."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ge.codegen.cube import blocking, byte_products, fast_weights, left_rows
from ge.codegen.cube.grouped_weights import Format
from ge.codegen.cube.huge_pages import HugePages
from ge.codegen.cube.tiles import Codes, Tile
from ge.codegen.loopir import Address, Kernel, Nest, Store, Term, applies, extent, nests, variables, walk
from ge.codegen.loopir.terms import Apply, Dot, Load
from ge.device.host import Target
from ge.device.runtime.program import Packing
from ge.graph import Array, Dim, DType, Symbol, dims, index_maps
from ge.graph.constants import content_key, freeze, release
from ge.graph.dims import nominal
from ge.graph.dtypes import BF16, F16, F32, I64, NARROW, U8, U32
from ge.graph.index_maps import AXIS
from ge.ops.core import primitives as p

AddConstant = Callable[[Array, Packing | None, str], Any]

_LEAST_NARROWED = 1 << 16  # elements; smaller weights stay in the caches in any case
_FIRST_TRIED = 256  # of them, which rule out most weights
_LEAST_FAST_SIDE = 64  # of the weights. With less, scaling the rows costs what the fast inner product gains
_COPIED_BYTES = 1 << 20  # a saved model holds such a copy beside the original

# Every signature of a function, and every model with the same weights, shares one packed copy.
_packed: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


def _uncast(term: Term) -> Term:
    while applies(term, p.cast):
        (term,) = term.args
    return term


def _load_under(term: Term) -> Load:
    load = _uncast(term)
    assert isinstance(load, Load)
    return load


def _is_packable(term: Term) -> bool:
    load = _uncast(term)
    if not isinstance(load, Load) or load.buffer.contents is None:
        return False
    return all(isinstance(symbol.extent, int) for symbol in dims.symbols(load.offset))


def align_constants(kernel: Kernel, add_constant: AddConstant) -> Kernel:
    """Copy small constants, such as depthwise filters, so that they run along the same loop as the kernel's data."""
    loads = [term for term in kernel.loads if not term.args]
    data = [t.offset for t in loads if t.buffer.contents is None]
    largest = max([*data, kernel.stores[0].address.offset], key=lambda offset: len(variables(offset)))
    along = min((v for v in variables(largest) if dims.stride(largest, v) == 1), key=dims.key, default=None)
    # A loop of the results that the data ignores is as good: each element is then broadcast.
    stored = kernel.stores[0].address.offset
    spread = [v for v in variables(stored) - variables(largest) if dims.stride(stored, v) == 1]
    swap: dict[Term, Term] = {}
    for load in filter(_is_packable, loads) if along is not None else ():
        if along not in variables(stored) and any(dims.stride(load.offset, v) == 1 for v in spread):
            continue
        source, axes = load.buffer.contents, sorted(load.free, key=lambda v: (v == along, v.name))
        shape: Any = tuple(map(extent, axes))
        is_small = math.prod(shape) <= source.size and source.nbytes <= _COPIED_BYTES
        if is_small and along in axes and dims.stride(load.offset, along) != 1:
            values = freeze(index_maps.take(source.reshape(-1), [_over_axes(load, axes)], shape))
            swap[load] = Load(load.dtype, (), add_constant(values, None, load.buffer.name), dims.flatten(axes, shape))
    return kernel.rewritten(swap=swap) if swap else kernel


def _over_axes(load: Load, axes: Sequence[Symbol]) -> Dim:
    return dims.substitute(load.offset, {v.name: axis for v, axis in zip(axes, AXIS, strict=False)})


def arrange(kernel: Kernel, target: Target, add_constant: AddConstant, pages: HugePages) -> Kernel:
    """Put a product's loops in the order (batch..., m, n), and pack its right operand if that is a constant."""
    (product,) = kernel.find(Dot)
    a, b, *parameters = product.args

    def own(term: Term, other: Term) -> list[Symbol]:
        return [variable for variable in kernel.nest if variable in term.free - other.free]

    def is_contiguous(variable: Symbol) -> bool:
        return dims.stride(kernel.stores[0].address.offset, variable) == 1

    # The lanes run along b's own loop, so a transposed result is better computed as b.T @ a.T.
    if any(map(is_contiguous, own(a, b))) and own(b, a) and not _is_packable(b):
        a, b = b, a
    rows, columns = own(a, b), own(b, a)
    n = max(columns, key=lambda v: (is_contiguous(v), nominal(extent(v))), default=Symbol("#n", 1))
    batch = [variable for variable in kernel.nest if variable not in (*rows, n)]
    (k,) = product.nest
    is_packed, in_bytes = k in b.free and _is_packable(b), byte_products.right_dtype(a, b, target)
    axes = (*(variable for variable in batch if variable in b.free), k, n)
    width = Tile.of(product.dtype, target).columns
    if groups := product.groups:
        is_packed, b = True, _pack(b, axes, width, add_constant, pages, U8, every=8 // groups.bits)
        parameters = [_pack(x, axes, width, add_constant, pages, every=groups.size) for x in parameters]
    elif is_packed:
        b = _pack(b, axes, width, add_constant, pages, in_bytes)
    swapped = replace(product, args=(a if in_bytes is None else a.args[0], b, *parameters))
    if is_packed and in_bytes is not None:
        swapped = _in_pairs(swapped, axes, target, add_constant)
    kernel = kernel.rewritten(swap={product: swapped})
    kernel = replace(kernel, nest=(*batch, *(rows or [Symbol("#m", 1)]), n), is_packed=is_packed)
    return nests.fuse(kernel, rows) if len(rows) > 1 else kernel


def _in_pairs(product: Dot, axes: Nest, target: Target, add_constant: AddConstant) -> Dot:
    """A product of bytes in its quicker form, if the weights allow it. A third operand lists the words to correct."""
    panels, operands = _load_under(product.args[1]).buffer, product.args
    if (table := byte_products.saturating_words(panels.contents, target)) is None:
        return product
    if table.size:
        (*batch, _, n), (*counts, _, width, _) = axes, panels.type.shape
        start = dims.flatten([*batch, n // width], counts)
        operands = (*operands, Load(I64, (), add_constant(table, None, panels.name), start))
    return replace(product, args=operands, in_pairs=True)


def with_fast_product(kernel: Kernel, target: Target, add_constant: AddConstant) -> Kernel:
    """An arranged kernel with the fast inner product, if that pays and the weights suit it."""
    (product,), (*batch, m, n) = kernel.find(Dot), kernel.nest
    (a, b, *_), (k,) = product.args, product.nest
    if not (target.has_spare_adders and kernel.is_packed and product.dtype == F32) or product.groups:
        return kernel
    sides = nominal(extent(k)), nominal(extent(n))
    is_small = min(sides) < _LEAST_FAST_SIDE or max(sides) == _LEAST_FAST_SIDE
    if is_small or dims.is_nonnegative(blocking.FEW_ROWS - extent(m)):
        return kernel
    runs, panels = left_rows.runs_of(product, 1, fast_weights.DEPTH) or left_rows.one_run(k), _load_under(b).buffer
    chunks = blocking.Chunks(nominal, k, runs, fast_weights.DEPTH)
    cuts = [chunks[number].depth[1:] for number in range(chunks.count)]
    if (table := _packed.get(key := (id(panels.contents), *cuts))) is None:
        if (table := fast_weights.records(panels.contents, [slice(*cut) for cut in cuts])) is None:
            return kernel
        _packed[key] = table
        weakref.finalize(table, lambda keep: None, panels.contents)  # the key holds its id
    start = dims.flatten([*(variable for variable in batch if variable in b.free), 0, 0], table.shape)
    records = Load(F32, (), add_constant(table, None, panels.name), start)
    return kernel.rewritten(swap={product: replace(product, args=(a, b, records), is_fast=True)})


def _strides(load: Load, axes: Nest) -> list[tuple[int, Any]]:
    """The (size, stride) of each of `axes`, split as far as that takes the divisions out of the offset."""
    in_order = Address(None, dims.flatten(axes, [extent(variable) for variable in axes]))
    copy = nests.simplify(Kernel(tuple(v for v in axes if extent(v) != 1), (Store(in_order, load),)))
    offset = copy.loads[-1].offset
    return [(nominal(extent(variable)), dims.stride(offset, variable)) for variable in copy.nest]


def _as_permutation(load: Load, axes: Nest) -> Packing | None:
    """How the matrices that `load` reads hold each element of its constant exactly once, if they do."""
    source, steps = load.buffer.contents, _strides(load, axes)
    if not all(isinstance(stride, int) for _, stride in steps):
        return None
    by_stride = sorted(range(len(steps)), key=lambda axis: -steps[axis][1])
    split = tuple(steps[axis][0] for axis in by_stride)
    if math.prod(split) != source.size or any(
        steps[a][1] != math.prod(split[k + 1 :]) for k, a in enumerate(by_stride)
    ):
        return None
    return Packing(
        source, split, tuple(map(by_stride.index, range(len(steps)))), tuple(nominal(extent(v)) for v in axes)
    )


def panel_loads(product: Dot) -> list[Load]:
    """The loads of the right operand of a packed product, and of what goes with it."""
    return list(map(_load_under, product.args[1:]))


def codes_of(product: Dot, target: Target) -> Codes | None:
    """How the words in an arranged product's panels are decoded, if they must be."""
    if product.groups is None:
        return byte_products.halves_of(product, target)
    groups, (scales, *zeros) = product.groups, (load.dtype for load in panel_loads(product)[1:])
    return Format(groups.bits, groups.rounding, scales, next(iter(zeros), None), groups.scaled_zeros)


def _narrowest(values: Array) -> DType:
    """The dtype that holds these float32 weights in the fewest bytes, and loses nothing."""
    if values.size < _LEAST_NARROWED:
        return F32
    flat = values.reshape(-1)
    parts = np.split(flat, range(_FIRST_TRIED, flat.size, _LEAST_NARROWED))
    if not any((part.view(U32) & 0xFFFF).any() or np.isnan(part).any() for part in parts):
        return BF16
    with np.errstate(all="ignore"):
        return F16 if all(np.array_equal(part.astype(F16), part) for part in parts) else F32


def _in_panels(values: Array, casts: Sequence[DType], width: int, empty: Callable[..., Array]) -> Array:
    *batch, k, n = values.shape
    packed = empty((*batch, -(-n // width), k, width), casts[-1])
    with np.errstate(all="ignore"):
        for panel, start in enumerate(range(0, n, width)):
            part = values[..., start : start + width]
            for dtype in casts:
                part = part.astype(dtype, copy=False)
            bits = packed[..., panel, :, :].view(f"u{part.itemsize}")  # which NumPy copies fastest
            bits[..., : part.shape[-1]], bits[..., part.shape[-1] :] = part.view(bits.dtype), 0
    return packed


def _pack(
    b: Term,
    axes: Nest,
    width: int,
    add_constant: AddConstant,
    pages: HugePages,
    in_bytes: DType | None = None,
    every: int = 1,
) -> Term:
    """A load of the same values from [batch..., panel, k, column within the panel], padded with zeros.

    The panels are narrower than float32 if that loses nothing, and then the load is followed by a cast.
    With `in_bytes`, they have that dtype, and are [batch..., panel, word, column, byte within the word].
    If `b` changes only once in `every` steps along k, they have a row for each of those.
    """
    load, (*batch, k, n) = _load_under(b), axes
    if every > 1:
        axes = (*batch, coarse := Symbol(k.name, extent(k) // every), n)
        load = replace(load, offset=dims.substitute(load.offset, {k.name: coarse * every}))
    source, packing = load.buffer.contents, _as_permutation(load, axes)
    shape: Any = tuple(map(extent, axes))
    offset = _over_axes(load, axes)
    casts = tuple(term.dtype for term in walk([b]))
    key = (content_key(source), offset, shape, casts, width, str(in_bytes))
    if b.dtype == F32 and casts[-2:-1] and casts[-2] in NARROW:
        casts = casts[:-1]
    packed = _packed.get(key)
    if packed is None:
        if packing:
            values = source.reshape(packing.split).transpose(packing.order).reshape(shape)
        else:
            values = index_maps.take(source.reshape(-1), [offset], shape)
        narrowed = [_narrowest(source if packing else values)] if casts == (F32,) else []
        if in_bytes is None:
            packed = _in_panels(values, [*casts, *narrowed], width, pages.empty)
        else:
            packed = byte_products.in_words(_in_panels(values, [*casts[:-1], in_bytes], width, np.empty), pages.empty)
        _packed[key] = packed
        weakref.finalize(packed, lambda keep: None, source)  # the key may hold the id of `source`
        release(source)
    is_exact = all(np.can_cast(narrow, wide) for narrow, wide in itertools.pairwise(casts))
    buffer = add_constant(packed, packing if is_exact else None, load.buffer.name)
    return _panel_load(buffer, (*batch, k // every, n), b.dtype)


def _panel_load(buffer: Any, at: Sequence[Dim], dtype: DType, lookups: tuple[Term, ...] = ()) -> Term:
    *batch, k, n = at
    shape = buffer.type.shape[: len(at) + 1]
    width, word = shape[-1], math.prod(buffer.type.shape[len(shape) :])
    place = dims.flatten([*batch, n // width, k // word, n % width, k % word], (*shape, word))
    load = Load(buffer.type.dtype, lookups, buffer, place)
    return load if load.dtype == dtype else Apply(dtype, (load,), p.cast)


def tables(kernel: Kernel) -> list[Load]:
    """The loads that look something up in a constant."""
    return [load for load in kernel.loads if load.args and load.buffer.contents is not None]


def look_up_in_panels(kernel: Kernel, packings: Mapping[Any, Packing]) -> Kernel:
    """Read a table that is a product's weight too, such as a tied embedding, from its panels: it is held once."""
    swap: dict[Term, Term] = {}
    for load in tables(kernel):
        for buffer, (source, split, order, matrices) in packings.items():
            if source is load.buffer.contents:
                digits = dims.unflatten(load.offset, split)
                at = dims.unflatten(dims.flatten([digits[a] for a in order], [split[a] for a in order]), matrices)
                swap[load] = _panel_load(buffer, at, load.dtype, load.args)
    return kernel.rewritten(swap=swap) if swap else kernel
