"""Cases of ONNX Runtime's own ops."""

from functools import partial

import numpy as np

from tests.frontends.onnx.differential import draws
from tests.frontends.onnx.differential.draws import Case, f16, f32, i8, i32, u8
from tests.frontends.onnx.differential.layers import EPSILONS, FLAG, quantized, scales

cases = partial(draws.cases, domain=draws.MICROSOFT)


def operand(d, shape, dtype):
    """Its scale is a power of two, so that a tie is exactly one."""
    return [d.any_bits(shape, dtype), f32(2.0 ** -d.int(3, 6)), d.any_bits((), dtype)]


@cases("QLinearAdd QLinearMul")
def qlinear_binary(d):
    shape, dtype = d.pick([9, 20], d.shape()), d.pick(u8, i8)
    inputs = [*operand(d, shape, dtype), *operand(d, d.narrower(shape), dtype)]
    return Case([*inputs, f32(2.0 ** -d.int(1, 4)), d.any_bits((), dtype)])


@cases("QLinearSigmoid QLinearLeakyRelu")
def qlinear_activation(d):
    dtype, attrs = d.pick(u8, i8), d.attrs(alpha=[0.25, -1.0]) if d.op == "QLinearLeakyRelu" else {}
    return Case([*operand(d, [200], dtype), scales(d) / 16, d.any_bits((), dtype)], attrs)


@cases("QLinearSoftmax")
def qlinear_softmax(d):
    dtype, attrs = d.pick(u8, i8), {"opset": d.pick(11, 13)} | d.attrs(axis=[0, 1, -1])
    inputs = [*quantized(d, [3, 4, 5], dtype), f32(d.pick(1 / 256, 1 / 100)), dtype(np.iinfo(dtype).min)]
    return Case(inputs, attrs)


@cases("QLinearAveragePool QLinearGlobalAveragePool")
def qlinear_pool(d):
    rank, dtype, attrs = d.int(1, 3), d.pick(u8, i8), d.attrs(channels_last=FLAG)
    if d.op == "QLinearAveragePool":
        kernel = d.ints(1, 3, rank)
        attrs |= {"kernel_shape": kernel} | d.attrs(
            strides=[[d.int(1, size) for size in kernel]], ceil_mode=FLAG, count_include_pad=FLAG
        )
        pads = [d.int(0, size - 1) for size in kernel * 2]
        attrs |= d.pick({}, {"pads": pads}, {"auto_pad": d.pick("VALID", "SAME_UPPER", "SAME_LOWER")})
    return Case(
        [*operand(d, [2, *d.ints(3, 7, rank + 1)], dtype), f32(2.0 ** -d.int(3, 6)), d.any_bits((), dtype)], attrs
    )


@cases("QLinearConcat")
def qlinear_concat(d):
    dtype = d.pick(u8, i8)
    pieces = [x for _ in range(d.int(1, 3)) for x in quantized(d, [3, 9], dtype)]
    return Case([scales(d) / 8, d.any_bits((), dtype), *pieces], {"axis": d.int(-2, 1)})


@cases("QGemm")
def qgemm(d):
    (m, k, n), dtype, attrs = d.ints(1, 6, 3), d.pick(u8, i8), d.attrs(alpha=[0.5, 2.0], transA=FLAG, transB=FLAG)
    a = quantized(d, [m, k][:: -1 if attrs.get("transA") else 1], dtype)
    b = quantized(d, [k, n][:: -1 if attrs.get("transB") else 1], dtype, d.pick((), (n,)))
    bias = d.maybe(d.between(-999, 999, d.narrower([m, n]), i32))
    return Case([*a, *b, bias, *d.pick([], [scales(d), d.any_bits((), dtype)])], attrs, error=1e-6)


@cases("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_normalization(d):
    dtype, shape = d.pick(f32, f16), d.pick([2, 3, 8], [3, 8])
    inputs = [d.spoiled(d.normal(*shape)), d.normal(*d.pick(shape, shape[-2:])), d.normal(8)]
    inputs += [d.maybe(d.normal(8)) for _ in range(1 + (d.op == "SkipLayerNormalization"))]
    inputs = [None if x is None else x.astype(dtype) for x in inputs]
    return Case(inputs, d.attrs(epsilon=EPSILONS), d.pick(1, (True, False, False, True)), error=2e-6)


@cases("RotaryEmbedding")
def rotary_embedding(d):
    (batch, heads, length), attrs = d.ints(1, 3, 3), d.attrs(interleaved=FLAG, scale=[1.0], is_packed_batching=[0])
    attrs |= d.pick({}, {"num_heads": heads}, {"num_heads": heads, "rotary_embedding_dim": d.pick(4, 8)})
    x = d.normal(*d.pick([batch, heads, length, 8], [batch, length, heads * 8]))
    ids = d.sprinkled(d.between(0, 5, d.pick([batch, length], [1])), [-1, 8], 0.05)
    pairs = d.pick(attrs.get("rotary_embedding_dim", 8) // 2, 4)
    return Case([x, ids, d.normal(8, pairs), d.normal(8, pairs)], attrs, error=1e-6, invalid=bool((ids // 8).any()))


@cases("MultiHeadAttention")
def multi_head_attention(d):
    (batch, heads, rows, size, width), past = d.ints(1, 3, 5), d.pick(0, 0, 2)
    is_split = not past and d.chance(0.3)
    width = size if past or is_split else width
    new, attrs = d.pick(rows, 4), d.attrs(scale=[0.0, 0.3], unidirectional=FLAG, mask_filter_value=[-2.0, -1e30])
    q, k, v = (d.normal(batch, length, heads * n) for length, n in ((rows, size), (new, size), (new, width)))
    if is_split:
        k, v = d.normal(batch, heads, new, size), d.normal(batch, heads, new, width)
    total = past + new
    mask = d.maybe(d.between(d.pick(0, -1), d.pick(1, 2), d.pick([batch, total], [batch, rows, total]), i32))
    bias = d.maybe(d.normal(d.pick(1, batch), d.pick(1, heads), rows, total))
    caches = [d.normal(batch, heads, past, n) if past else None for n in (size, width)]
    inputs = [d.spoiled(q, [np.nan]), k, v, d.maybe(d.normal(heads * (2 * size + width))), mask, bias, *caches]
    return Case(inputs, attrs | {"num_heads": heads}, 3 if past else 1, error=2e-3 if mask is not None else 1e-5)


@cases("GroupQueryAttention")
def group_query_attention(d):
    step = d.pick("prompt", "prompt", "token", "chunk")
    batch, groups, sharing = 1 if step == "chunk" else d.int(1, 2), d.int(1, 2), d.int(1, 2)
    rows, past = 1 if step == "token" else d.int(1, 4), 0 if step == "prompt" else d.int(1, 4)
    total = past + rows
    last = d.between(0, total - 1, [batch], i32)
    last[0] = total - 1
    if invalid := d.chance(0.1):
        last[-1] = d.pick(-1, 20)
    attrs = d.attrs(scale=[0.0, 0.3], softcap=[0.0, 1.5], local_window_size=[-1, 1, 2], do_rotary=[0, 1, 1])
    attrs |= d.attrs(rotary_interleaved=FLAG, causal=[1, 1, 0], smooth_softmax=[0, -1], qk_output=[0])
    attrs |= {"local_window_size": -1} if attrs.get("causal") == 0 else {}
    q, k, v = (d.normal(batch, rows, heads * 16) for heads in (groups * sharing, groups, groups))
    operands = d.pick([q, k, v], [np.concatenate([q, k, v], -1), None, None])
    capacity = d.pick(past, 9, *[None] * (not past))
    caches = [None if capacity is None else d.normal(batch, groups, capacity, 16) for _ in range(2)]
    tables = [d.normal(12, 8) if attrs.get("do_rotary") else None for _ in range(2)]
    ids = d.maybe(d.between(0, 7, [batch, rows])) if attrs.get("do_rotary") else None
    bias = d.maybe(d.normal(d.pick(1, batch), d.pick(1, groups * sharing), rows, total), 0.3)

    def defined(results):  # nothing beyond a sample's length is
        results[0][np.arange(rows) > last[:, None]] = 0
        for cache in results[1:]:
            cache.swapaxes(1, 2)[np.arange(cache.shape[2]) > last[:, None]] = 0
        return results

    attrs |= {"num_heads": groups * sharing, "kv_num_heads": groups}
    inputs = [*operands, *caches, last, i32(total), *tables, ids, bias]
    return Case(inputs, attrs, 3, error=2e-5, invalid=invalid, defined=defined)
