"""DequantizePacked, for GGUF's formats with 32 elements in a block. A decoder takes a row of bytes for each block."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ge.errors import ShapeError, UnsupportedError
from ge.es_api import es_all as es
from ge.frontends.onnx.registry import Node, translates
from ge.frontends.onnx.tensors import dtype_of
from ge.graph.dtypes import F16, F32, I8, U8, U16
from ge.ops.core import Tensor, guards
from ge.ops.library.basics import cast, reshaped

_BLOCK = 32
_IQ4_LEVELS = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], F32)
_FP4_DOUBLED = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12], F32)
_HALVED_POWERS = np.ldexp(1.0, np.arange(-128, 128)).astype(F32)


def _half(blocks: Tensor, at: int) -> Tensor:
    low, high = (cast(blocks[:, k : k + 1], U16) for k in (at, at + 1))
    return cast(es.Bitcast(high << 8 | low, type=F16), F32)


def _nibbles(blocks: Tensor) -> Tensor:
    return es.ConcatD([blocks[:, -16:] & 15, blocks[:, -16:] >> 4], concat_dim=1)


def _four_bits(blocks: Tensor) -> Tensor:
    return cast(_nibbles(blocks), F32)


def _five_bits(blocks: Tensor) -> Tensor:
    fifth = blocks[:, -20:-16, None] >> np.arange(8, dtype=U8) & 1
    return cast(reshaped(fifth, [blocks.dims[0], _BLOCK]) << 4 | _nibbles(blocks), F32)


def _eight_bits(blocks: Tensor) -> Tensor:
    return _half(blocks, 0) * cast(es.Bitcast(blocks[:, -_BLOCK:], type=I8), F32)


# The bytes in a block, and the decoder.
_FORMATS: dict[str, tuple[int, Callable[[Tensor], Tensor]]] = {
    "gguf:q4_0": (18, lambda b: _half(b, 0) * (_four_bits(b) - 8)),
    "gguf:q4_1": (20, lambda b: _half(b, 0) * _four_bits(b) + _half(b, 2)),
    "gguf:q5_0": (22, lambda b: _half(b, 0) * (_five_bits(b) - 16)),
    "gguf:q5_1": (24, lambda b: _half(b, 0) * _five_bits(b) + _half(b, 2)),
    "gguf:q8_0": (34, _eight_bits),
    "gguf:q8_1": (36, _eight_bits),
    "gguf:iq4_nl": (18, lambda b: _half(b, 0) * es.Gather(_IQ4_LEVELS, _nibbles(b))),
    "gguf:mxfp4": (17, lambda b: es.Gather(_HALVED_POWERS, b[:, :1]) * es.Gather(_FP4_DOUBLED, _nibbles(b))),
}


@translates("DequantizePacked")
def dequantize_packed(node: Node, x: Tensor) -> Tensor:
    if node["format"] not in _FORMATS:
        raise UnsupportedError(f"the format {node['format']!r} is not supported", f"Use one of {', '.join(_FORMATS)}.")
    (size, decode), shape = _FORMATS[node["format"]], node["shape"]
    if not shape or min(shape) < 0 or shape[-1] % _BLOCK:
        raise ShapeError(f"shape cannot be {list(shape)}", f"Make its last size a multiple of {_BLOCK}.")
    count = math.prod(shape) // _BLOCK
    guards.require_shape(x.dims, (count * size,), f"shape {list(shape)} takes {count * size} bytes")
    return cast(reshaped(decode(reshaped(x, [count, size])), shape), dtype_of(node["output_dtype"]))
