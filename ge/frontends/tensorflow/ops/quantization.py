"""Fake quantisation. Each step rounds as TensorFlow's does, since that decides the level of a value midway."""

from __future__ import annotations

from functools import partial

import numpy as np

from ge.errors import ArgumentError
from ge.es_api import es_all as es
from ge.frontends.tensorflow.ops.resizing import round_half_up
from ge.frontends.tensorflow.registry import table, translates
from ge.ops.core import Tensor, as_tensor
from ge.ops.library import requirements


def _fake_quantize(
    is_per_tensor: bool, x: Tensor, low: Tensor, high: Tensor, *, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    for limit in (low, high):
        requirements.same_shape(limit.dims, () if is_per_tensor else x.dims[-1:], "a limit of the range")
    y = _on_grid(x, low, high, num_bits, narrow_range, divides=is_per_tensor)
    return es.SelectV2(es.LogicalAnd(es.Equal(low, 0), es.Equal(high, 0)), 0, y)


def _on_grid(x: Tensor, low: Tensor, high: Tensor, num_bits: int, narrow_range: bool, divides: bool) -> Tensor:
    """`x` rounded to a grid over the range, which is first moved so that 0 lies on it."""
    if not 2 <= num_bits <= 16:
        raise ArgumentError(f"num_bits cannot be {num_bits}", "Keep it from 2 to 16.")
    first, last, width = int(narrow_range), 2**num_bits - 1, es.Sub(high, low)
    step, density = es.RealDiv(width, last - first), es.RealDiv(last - first, width)
    zero = round_half_up(es.ClipByValue(es.Sub(first, es.RealDiv(low, step)), first, last))
    low, high = (es.Mul(es.Sub(end, zero), step) for end in (first, last))
    below_zero = es.Floor(es.Add(es.Mul(es.Neg(low), density), 0.5))
    offset = es.Sub(es.Maximum(es.Minimum(x, high), low), low)
    level = es.RealDiv(offset, step) if divides else es.Mul(offset, density)
    return es.Mul(es.Floor(es.Add(es.Sub(level, below_zero), 0.5)), step)


@translates("FakeQuantWithMinMaxArgs")
def fake_quantize_within(
    x: Tensor, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    if not min < max:
        raise ArgumentError(f"min is {min}, but max is {max}", "Keep min below max.")
    return _on_grid(x, as_tensor(np.float32(min)), as_tensor(np.float32(max)), num_bits, narrow_range, divides=False)


table(
    FakeQuantWithMinMaxVars=partial(_fake_quantize, True),
    FakeQuantWithMinMaxVarsPerChannel=partial(_fake_quantize, False),
)
