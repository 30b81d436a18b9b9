"""GGUF's quantised blocks as codes, scales and zero points, which give exactly the file's weights.

Codes of 3, 5 or 6 bits take the next size that the kernels have. A K-quant's two levels of scales become their product,
which float32 holds exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ge.graph import Array
from ge.graph.dtypes import F16, F32, I8, U8
from ge.passes.precision.groups import Grouped, packed
from ge.support.imports import require

_PIECE = 1 << 20  # weights that are unpacked at once


class _Parts(NamedTuple):
    """Each array has a row for each block."""

    bits: int
    codes: Array
    scales: Array
    zeros: Array | None = None


def _fields(data: Array, bits: int, run: int) -> Array:
    """The numbers of `bits` in each row: for each `run` of bytes, every byte's lowest, then its next, and so on."""
    shifts = np.arange(0, 8, bits, dtype=U8)[:, None]
    return (data.reshape(len(data), -1, 1, run) >> shifts & 2**bits - 1).reshape(len(data), -1)


def _half(blocks: Array, start: int) -> Array:
    return blocks[:, start : start + 2].view(F16)


def _times(blocks: Array, start: int, factors: Array) -> Array:
    return _half(blocks, start).astype(F32) * factors.astype(F32)


def _five_bits(data: Array) -> Array:
    return _fields(data[:, 4:], 4, 16) | _fields(data[:, :4], 1, 1) << 4


def _from_table(data: Array) -> Array:
    return (np.array(require("gguf.quants", "chat").IQ4_NL.kvalues) + 128).astype(U8)[_fields(data, 4, 16)]


def _with_minima(blocks: Array, bits: int, codes: Array) -> _Parts:
    """Q4_K and Q5_K have eight scales and eight minima of six bits, in twelve bytes."""
    first, rest = blocks[:, 4:12], _fields(blocks[:, 12:16], 4, 4)
    low, high = first & 63, rest | first >> 6 << 4
    scales, minima = (np.hstack([low[:, at : at + 4], high[:, at : at + 4]]) for at in (0, 4))
    return _Parts(bits, codes, _times(blocks, 0, scales), _times(blocks, 2, minima))


def _q3_k(b: Array) -> _Parts:
    codes = (_fields(b[:, 32:96], 2, 32) | _fields(b[:, :32], 1, 32) << 2) + 4
    scales = _fields(b[:, 96:104], 4, 8) | _fields(b[:, 104:108], 2, 4) << 4
    return _Parts(4, codes, _times(b, 108, scales.view(I8) - 32))


def _q6_k(b: Array) -> _Parts:
    codes = (_fields(b[:, :128], 4, 64) | _fields(b[:, 128:192], 2, 32) << 4) + 96
    return _Parts(8, codes, _times(b, 208, b[:, 192:208].view(I8)))


def _iq4_xs(b: Array) -> _Parts:
    scales = _fields(b[:, 4:8], 4, 1) | _fields(b[:, 2:4], 2, 1) << 4
    return _Parts(8, _from_table(b[:, 8:]), _times(b, 0, scales.view(I8) - 32))


FORMATS: dict[str, Callable[[Array], _Parts]] = {
    "Q8_0": lambda b: _Parts(8, b[:, 2:] ^ 128, _half(b, 0)),
    "Q4_0": lambda b: _Parts(4, _fields(b[:, 2:], 4, 16), _half(b, 0)),
    "Q4_1": lambda b: _Parts(4, _fields(b[:, 4:], 4, 16), _half(b, 0), -_half(b, 2)),
    "Q5_0": lambda b: _Parts(8, _five_bits(b[:, 2:]) + 112, _half(b, 0)),
    "Q5_1": lambda b: _Parts(8, _five_bits(b[:, 4:]), _half(b, 0), -_half(b, 2)),
    "Q2_K": lambda b: _Parts(
        2, _fields(b[:, 16:80], 2, 32), _times(b, 80, b[:, :16] & 15), _times(b, 82, b[:, :16] >> 4)
    ),
    "Q3_K": _q3_k,
    "Q4_K": lambda b: _with_minima(b, 4, _fields(b[:, 16:], 4, 32)),
    "Q5_K": lambda b: _with_minima(b, 8, _fields(b[:, 48:], 4, 32) | _fields(b[:, 16:48], 1, 32) << 4),
    "Q6_K": _q6_k,
    "IQ4_NL": lambda b: _Parts(8, _from_table(b[:, 2:]), _half(b, 0)),
    "IQ4_XS": _iq4_xs,
}


def unpack(kind: str, blocks: Array, shape: tuple[int, ...]) -> Grouped:
    """The matrix of that `shape`, from its bytes with a row for each block."""
    (rows, size), pieces = shape, []
    step = max(_PIECE * len(blocks) // (rows * size), 1)
    for start in range(0, len(blocks), step):
        with np.errstate(all="ignore"):  # a damaged scale shows in the logits
            part = FORMATS[kind](blocks[start : start + step])
        pieces.append([packed(part.codes, part.bits), part.scales, *([] if part.zeros is None else [part.zeros])])
    codes, scales, *zeros = (np.concatenate(arrays).reshape(rows, -1) for arrays in zip(*pieces, strict=True))
    return Grouped(codes, scales, next(iter(zeros), None), part.bits, size // scales.shape[1], size)
