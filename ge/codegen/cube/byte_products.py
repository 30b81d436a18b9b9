"""Exact products of bytes, of the kinds that `zero_points.partner` gives.

Four bytes along the depth make a word, in the left operand's rows and in the right one's panels. To the register
tile, this is a product of int32 matrices that is a quarter as deep, with another way to multiply two words:

- With VNNI or Arm's dot products, one instruction does it. Older Arm cores take four, which widen as they go.
- On other x86 processors three do, by adding neighbouring products as int16, which saturates. That is for weights that
  prove it will not, in all but a few words. Those are listed, and corrected after the tile.
- Otherwise four do, as int16. The rows are copied in that dtype, and the panels are widened like other narrow weights.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ge.codegen.cube import tiles
from ge.codegen.cube.grouped_weights import Decode, Parameters
from ge.codegen.cube.panels import origin
from ge.codegen.cube.tiles import Panels
from ge.codegen.llvm import Function, Ptr, Val, constant, full, ir, select, when
from ge.codegen.llvm.counts import Count, ceil_quotient, choose, lesser, quotient, unflatten
from ge.codegen.llvm.values import llvm_type
from ge.codegen.loopir import Term, applies
from ge.codegen.loopir.terms import Dot, Load
from ge.codegen.vector.point import Point
from ge.codegen.vector.staging import Span
from ge.device.host import Target
from ge.graph import Array, DType
from ge.graph.constants import freeze
from ge.graph.dtypes import BYTES, I8, I16, I32, I64, U8, U16
from ge.ops.core import primitives as p
from ge.passes.host.zero_points import fits, partner

WORD = 4

_MOST_CORRECTED = 1 / 16  # of the words; with more, it is quicker to multiply all as int16
_OTHER_SIGN = {U8: I8, I8: U8}


def is_supported(target: Target) -> bool:
    return not target.is_x86 or ("avx512bw" if target.vector_bytes == 64 else "ssse3") in target.features


def _has_vnni(target: Target) -> bool:
    return {64: "avx512vnni", 32: "avxvnni"}.get(target.vector_bytes) in target.features


def has_exact_words(target: Target) -> bool:
    """Whether `add_words` is exact for all bytes."""
    return not target.is_x86 or _has_vnni(target)


def right_dtype(a: Term, b: Term, target: Target) -> DType | None:
    """The bytes that `b` consists of, if `a` consists of their partners, and the target can multiply them."""
    if not is_supported(target) or a.dtype != I32 or not applies(a, p.cast) or a.args[0].dtype not in BYTES:
        return None
    wanted = partner(a.args[0].dtype, target)
    if applies(b, p.cast):
        return wanted if b.args[0].dtype == wanted else None
    contents = b.buffer.contents if isinstance(b, Load) else None
    return wanted if contents is not None and fits(contents, wanted) else None


def in_words(panels: Array, empty: Callable[..., Array]) -> Array:
    """[..., k, column] as [..., word, column, byte], padded with zeros."""
    *outer, depth, width = panels.shape
    words = empty((*outer, -(-depth // WORD), width, WORD), panels.dtype)
    words[..., -1:, :, :] = 0
    for byte in range(WORD):
        rows = panels[..., byte::WORD, :]
        words[..., : rows.shape[-2], :, byte] = rows
    return words


def saturating_words(words: Array, target: Target) -> Array | None:
    """The words of each panel in which a pair of weights, times two bytes of the other kind, may exceed an int16.

    The table has the position in it at which each panel's list starts, one for the end, and then those lists.
    It is empty if there are no such words, and None if pairs should not be added as int16 at all.
    """
    if has_exact_words(target):
        return None
    # Two weights of opposite signs are at their worst alone, and one product always fits.
    sums = np.add(words[..., ::2], words[..., 1::2], dtype=I16)
    may_saturate = (abs(sums) > 2**15 // (255 if words.dtype == I8 else 128)).any((-1, -2))
    if np.count_nonzero(may_saturate) > may_saturate.size * _MOST_CORRECTED:
        return None
    starts = np.cumsum([0, *may_saturate.sum(-1).flat])
    return freeze(
        np.concatenate([starts + len(starts), np.nonzero(may_saturate)[-1]] if starts[-1] else [[]]).astype(I64)
    )


def pack_words(f: Function, wide: Panels, count: Count, depth: Count, room: Panels) -> Panels:
    """Narrow panels of int32 to words of four bytes in `room`, which may be where they lie."""
    lanes = full(room.row_pitch)
    with f.loop(0, count) as panel, f.loop(0, ceil_quotient(depth, WORD)) as word:
        parts = []
        for byte in range(WORD):
            k = word * WORD + byte
            row = (wide.first + (panel * wide.panel_pitch + lesser(k, depth - 1) * wide.row_pitch)).load(lanes)
            parts.append((row & choose(k < depth, 0xFF, 0).to(I32)) << 8 * byte)
        (room.first + (panel * room.panel_pitch + word * lanes.width)).store(reduce(operator.or_, parts), lanes)
    return room


def _as(x: Val, dtype: DType) -> Val:
    """The same register, in lanes of another size."""
    return Val(x.b, x.b.bitcast(x.ir, llvm_type(dtype, x.width * x.dtype.itemsize // dtype.itemsize)), dtype)


def _assembly(text: str, x: Val, *others: Val) -> Val:
    """An instruction that changes `x` in its register, and that LLVM cannot see through."""
    operands = [operand.ir for operand in (x, *others)]
    return Val(x.b, x.b.asm(x.ir.type, text, "=v,0" + ",v" * len(others), operands), x.dtype)


def _accumulated(total: Val, x: Val) -> Val:
    """total + x, in a form that LLVM cannot reorder, which would make it run out of registers."""
    name = "paddw" if total.dtype == I16 else "paddd"
    return _assembly(f"v{name} $2, $0, $0" if "avx" in total.b.target.features else f"{name} $2, $0", total, x)


def _add_neighbours(x: Val, y: Val) -> Val:
    """The sums of neighbouring products, in lanes twice as wide. Of bytes, `x` is unsigned, and the sums saturate."""
    size, is_bytes = x.b.target.vector_bytes, x.dtype in BYTES
    name = {
        64: ("avx512.pmaddw.d.512", "avx512.pmaddubs.w.512"),
        32: ("avx2.pmadd.wd", "avx2.pmadd.ub.sw"),
        16: ("sse2.pmadd.wd", "ssse3.pmadd.ub.sw.128"),
    }[size][is_bytes]
    dtype = I16 if is_bytes else I32
    return Val(x.b, x.b.declared(f"llvm.x86.{name}", llvm_type(dtype, x.width // 2), [x.ir, y.ir]), dtype)


def _add_words(total: Val, unsigned: Val, signed: Val) -> Val:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * total.width}"
    return Val(total.b, total.b.declared(name, total.ir.type, [total.ir, unsigned.ir, signed.ir]), I32)


def add_to_halves(halves: Val, signed: Val, unsigned: Val) -> Val:
    """For x86: `add_words` with two int16 sums for each word, which the caller knows to fit. That is quicker."""
    return _accumulated(halves, _add_neighbours(_as(unsigned, U8), _as(signed, I8)))


def joined(halves: Val) -> Val:
    """The sum of each two int16, as int32."""
    return _add_neighbours(halves, constant(halves.b, 1, I16, halves.width))


def _in_pairs(unsigned: Val, signed: Val) -> Val:
    return joined(_add_neighbours(_as(unsigned, U8), _as(signed, I8)))


def _add_pairs(total: Val, unsigned: Val, signed: Val) -> Val:
    return _accumulated(total, _in_pairs(unsigned, signed))


def _neon(name: str, dtype: DType, *operands: Val) -> Val:
    """An intrinsic whose result fills a register. Its name spells the types of that and of its last operand."""
    last, width = operands[-1], 16 // dtype.itemsize
    types = [f"v{width}i{8 * dtype.itemsize}", f"v{last.width}i{8 * last.dtype.itemsize}"]
    spelt = ".".join(["llvm.aarch64.neon", name, *types[: 1 if name.endswith("mull") else 2]])
    return Val(last.b, last.b.declared(spelt, llvm_type(dtype, width), [x.ir for x in operands]), dtype)


def _add_alike(total: Val, x: Val, y: Val, kind: DType) -> Val:
    """`add_words` on Arm, for two of a kind."""
    sign = "s" if kind == I8 else "u"
    if "dotprod" in total.b.target.features:
        return _neon(f"{sign}dot", I32, total, _as(x, kind), _as(y, kind))
    # One product fits 16 bits, but not a sum of two. So each half of the words is multiplied, then added pairwise.
    x, y = (_as(_as(words, I16).shuffle([0, 2, 4, 6, 1, 3, 5, 7]), kind) for words in (x, y))
    for half in (range(8), range(8, 16)):
        total += _neon(f"{sign}addlp", I32, _neon(f"{sign}mull", I16, x.shuffle(half), y.shuffle(half)))
    return total


def add_words(total: Val, x: Val, y: Val, kind: DType) -> Val:
    """Add to each lane of `total` the four products of its bytes in `x`, which are of `kind`, and those in `y`.

    Those in `y` are of the partner kind, so bytes below 128 suit every target. Without `has_exact_words`, the sum
    of two neighbouring products must fit an int16.
    """
    target = total.b.target
    if not target.mixes_signs:
        return _add_alike(total, x, y, kind)
    unsigned, signed = (x, y) if kind == U8 else (y, x)
    if not target.is_x86:
        return _neon("usdot", I32, total, _as(unsigned, U8), _as(signed, I8))
    return (_add_words if _has_vnni(target) else _add_pairs)(total, unsigned, signed)


def add_signed_words(total: Val, x: Val, y: Val) -> Val:
    """`add_words` for two signed bytes, of which those in `x` are above -128. It is exact on every target."""
    if not total.b.target.is_x86:
        return _add_alike(total, x, y, I8)
    x, y = _as(x, I8), _as(y, I8)  # the signs of `y` move to `x`
    if name := {32: "avx2.psign.b", 16: "ssse3.psign.b.128"}.get(x.width):
        x = Val(x.b, x.b.declared(f"llvm.x86.{name}", x.ir.type, [x.ir, y.ir]), I8)
    else:
        x = select(y < 0, -x, x)
    return add_words(total, _as(x, I32), _as(abs(y), I32), I8)


def _add_halves(total: Val, x: Val, y: Val) -> Val:
    return _accumulated(total, _add_neighbours(_as(x, I16), _as(y, I16)))


def _every_other(words: Val, dtype: DType, is_odd: bool) -> Val:
    """The even or the odd bytes, as int16."""
    halves = _as(words, I16 if dtype == I8 else U16)
    return ((halves if is_odd else halves << 8) >> 8).view(I16)


class Halves(NamedTuple):
    """Words of bytes that are multiplied as int16, two at a time."""

    dtype: DType

    @property
    def per_word(self) -> int:
        return 2

    def decoder(self, f: Function, parameters: Parameters, offset: Count) -> Decode:
        def decode(words: Val, place: int) -> Val:
            picks = [lane - lane % WORD + 2 * place + lane % WORD // 2 for lane in range(WORD * words.width)]
            return _as(_every_other(_as(words, U8).shuffle(picks), self.dtype, is_odd=True), I32)

        return decode


def halves_of(product: Dot, target: Target) -> Halves | None:
    """The form of an arranged product's right operand, if it is bytes that take the third way."""
    left = product.args[0].dtype
    is_halved = left in BYTES and not product.in_pairs and not has_exact_words(target)
    return Halves(_OTHER_SIGN[left]) if is_halved else None


def _multiply(left: DType, f: Function, a: Sequence[Ptr], b: Sequence[Val], sums: tiles.Sums) -> None:
    add = _add_halves if left == I16 else partial(add_words, kind=left)
    for element, row in zip(a, sums, strict=True):
        x = element.load().splat(row[0].width)
        row[:] = (add(total, x, y) for total, y in zip(row, b, strict=True))
        f.pin(row)


def emit_tile(left: DType, halves: Halves | None, name: str, target: Target, part: tiles.Part) -> ir.Module:
    """The tile for rows of bytes or of int16. The latter take panels of int16, or else of `halves`."""
    return tiles.emit(I32, halves or I32, name, target, left, multiply=partial(_multiply, left), part=part)


def correct_saturation(point: Point, table: Load, x: tiles.Operands, depth: Span, columns: Span) -> None:
    """Add to the tile's results what it lost in the `saturating_words`. `table` loads where a panel's list starts."""
    f, left, tile = point.frame.f, x.a.first.dtype, tiles.Tile.of(I32, point.frame.target)
    starts, listed, lanes = origin(point, table, columns), point.frame.pointers[table.buffer], full(tile.lanes)
    with f.loop(0, ceil_quotient(x.columns, tile.columns)) as panel, f.loop(starts[panel], starts[panel + 1]) as entry:
        word = listed[entry] - quotient(depth.start, WORD)
        with when((word >= 0) & (word < x.segments * x.depth)):
            segment, within = unflatten(word, [x.segments, x.depth])
            b = x.b.first.view(I32) + (panel * x.b.panel_pitch + word * x.b.row_pitch)
            with f.loop(0, x.rows) as row:
                a = (x.a.row(row) + x.segment_offsets[segment]).view(I32)[within].splat(tile.lanes)
                for column in range(0, tile.columns, tile.lanes):
                    y, c = (b + column).load(lanes), x.c.row(row) + (panel * tile.columns + column)
                    even, odd = (
                        _add_neighbours(_every_other(a, left, is_odd), _every_other(y, _OTHER_SIGN[left], is_odd))
                        for is_odd in (False, True)
                    )
                    c.store(c.load(lanes) + even + odd - (_in_pairs(a, y) if left == U8 else _in_pairs(y, a)), lanes)
