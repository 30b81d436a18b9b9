"""Cases of ONNX Runtime's own ops."""

from functools import partial

import numpy as np
from onnx import numpy_helper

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


def key_mask(d, batch, rows, total):
    flags = d.between(d.pick(0, -1), d.pick(1, 2), d.pick([batch, total], [batch, rows, total]), i32)
    ends = d.between(0, total, [batch], i32)
    bounds = np.concatenate([ends, d.between(0, 1, [batch], i32)])
    return d.pick(None, flags, flags, ends, ends if d.op == "MultiHeadAttention" else bounds)


def weights(d, shape, each):
    """Bytes, their scales and their zero points. Seven bits keep ONNX Runtime's sums from saturating."""
    dtype = d.pick(u8, i8)
    return d.any_bits(shape, dtype) // dtype(2), scales(d, *each) / 64, d.any_bits(each, dtype) // dtype(2)


@cases("Attention QAttention")
def packed_attention(d):
    (batch, heads, rows, size, width), past = d.ints(1, 3, 5), d.pick(0, 0, 2)
    attrs = {"num_heads": heads} | d.attrs(scale=[0.0, 0.3], unidirectional=FLAG, mask_filter_value=[-2.0, -1e30])
    if d.op == "Attention" and not past and d.chance():
        attrs["qkv_hidden_sizes"] = [heads * size, heads * size, heads * width]
    columns = sum(attrs.get("qkv_hidden_sizes", [3 * heads * size]))
    mask, cache = key_mask(d, batch, rows, past + rows), d.normal(2, batch, heads, past, size) if past else None
    if d.op == "Attention":
        bias = None if past else d.maybe(d.normal(d.pick(1, batch), d.pick(1, heads), rows, rows))
        inputs = [d.normal(batch, rows, 5), d.normal(5, columns) / 2, d.normal(columns), mask, cache, bias]
    else:
        w, scale, zero = weights(d, [5, columns], d.pick((), (columns,)))
        x, x_zero = d.any_bits([batch, rows, 5], u8), d.maybe(d.any_bits((), u8))
        inputs = [x, w, d.normal(columns), f32(0.002), scale, mask, x_zero, d.maybe(zero), cache]
    outputs = 2 if past or ("qkv_hidden_sizes" not in attrs and d.chance()) else 1
    return Case(inputs, attrs, outputs, error=3e-3 if mask is not None else 2e-5)


@cases("EmbedLayerNormalization QEmbedLayerNormalization")
def embedding(d):
    shape, has_segments, attrs = d.ints(1, 4, 2), d.chance(0.7), d.attrs(epsilon=EPSILONS)
    ids = [
        d.sprinkled(d.between(0, 5, shape, i32), [-1, 6], 0.03),
        d.between(0, 1, shape, i32) if has_segments else None,
    ]
    shapes = [[6, 8], [5, 8], [2, 8] if has_segments else None, [8], [8]]
    mask, invalid = d.maybe(d.between(0, 1, shape, i32)), bool((ids[0] // 6).any())
    if d.op == "QEmbedLayerNormalization":
        dtype = d.pick(u8, i8)
        tables, factors, zeros = zip(*(quantized(d, s, dtype) if s else [None] * 3 for s in shapes), strict=True)
        return Case([*ids, *tables, mask, *factors, *zeros], attrs, 2, error=1e-4, invalid=invalid)
    places = d.maybe(d.between(0, 4, [d.pick(1, shape[0]), shape[1]], i32))
    inputs = [*ids, *(s and d.normal(*s) for s in shapes), mask, places]
    return Case(inputs, attrs | d.attrs(mask_index_type=FLAG), d.int(2, 3), error=1e-5, invalid=invalid)


@cases("Gelu BiasGelu FastGelu QuickGelu")
def gelu(d):
    bias = {"BiasGelu": [d.normal(8)], "FastGelu": [d.maybe(d.normal(8))]}.get(d.op, [])
    attrs = d.attrs(alpha=[1.0, -0.5]) if d.op == "QuickGelu" else {}
    return Case([d.spoiled(3 * d.normal(*d.shape(0, 2), 8), [np.nan]), *bias], attrs, error=2e-6)


@cases("FusedMatMul TransposeMatMul")
def fused_matmul(d):
    (m, k, n), batch, attrs = d.ints(1, 5, 3), d.shape(0, 2, 0), d.attrs(alpha=[0.5, -2.0], transA=FLAG, transB=FLAG)
    attrs |= d.attrs(transBatchA=FLAG, transBatchB=FLAG) if batch and d.op == "FusedMatMul" else {}
    a, b = (
        np.moveaxis(d.normal(*batch, *shape[:: 1 - 2 * attrs.get(f"trans{side}", 0)]), -2, -2 * (not is_moved))
        for side, shape in (("A", [m, k]), ("B", [k, n]))
        for is_moved in [attrs.get(f"transBatch{side}")]
    )
    return Case([a if batch or d.chance(0.7) else d.normal(k), b], attrs, error=1e-5)


@cases("FusedGemm")
def fused_gemm(d):
    (m, k, n), attrs = d.ints(1, 5, 3), d.attrs(alpha=[0.5], beta=[0.0, 2.0], transA=FLAG, transB=FLAG)
    takes = dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softplus", "Softsign"], ())
    takes |= dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], ("alpha",)) | {"Selu": ("alpha", "gamma")}
    takes |= dict.fromkeys(["HardSigmoid", "ScaledTanh", "ParametricSoftplus"], ("alpha", "beta"))
    name = list(takes)[d.seed % len(takes)]
    attrs |= {"activation": name} | {f"activation_{key}": d.pick(0.3, 1.5) for key in takes[name]}
    a, b = (d.normal(*s[:: 1 - 2 * attrs.get(key, 0)]) for key, s in (("transA", [m, k]), ("transB", [k, n])))
    return Case([a, b, d.maybe(d.normal(*d.narrower([m, n])))], attrs, error=1e-5)


def window(d):
    """The attributes of a window of 3 by 2."""
    padding = d.pick({}, {"pads": d.ints(0, 1, 4)}, {"auto_pad": d.pick("VALID", "SAME_UPPER", "SAME_LOWER")})
    dilations = {} if "auto_pad" in padding else d.attrs(dilations=[[2, 1]])
    return {"kernel_shape": [3, 2]} | d.attrs(strides=[[1, 2], [2, 2]]) | padding | dilations


@cases("FusedConv")
def fused_conv(d):
    takes = {"Relu": [], "Tanh": [], "Sigmoid": [], "LeakyRelu": [0.2], "Clip": [-1.0, 0.5], "HardSigmoid": [0.3, 0.4]}
    name, has_residual = d.pick(None, *takes), d.chance(0.3)
    attrs = ({"auto_pad": "SAME_UPPER"} if has_residual else window(d)) | d.attrs(group=[1, 2])
    attrs |= ({"activation": name} if name else {}) | ({"activation_params": takes[name]} if takes.get(name) else {})
    inputs = [d.normal(2, 4, 7, 6), d.normal(6, 4 // attrs.get("group", 1), 3, 2), d.maybe(d.normal(6))]
    return Case([*inputs, d.normal(2, 6, 7, 6) if has_residual else None], attrs, error=1e-5)


@cases("QLinearConv")
def qlinear_conv(d):
    attrs = window(d) | d.attrs(group=[1, 2], channels_last=FLAG)
    x = operand(d, [2, 7, 6, 4] if attrs.get("channels_last") else [2, 4, 7, 6], u8)
    w = weights(d, [6, 4 // attrs.get("group", 1), 3, 2], ())
    return Case([*x, *w, f32(1 / 16), u8(100), d.maybe(d.between(-999, 999, [6], i32))], attrs, error=1)


@cases("NhwcMaxPool")
def nhwc_max_pool(d):
    attrs = window(d)
    return Case(
        [d.any_bits([2, 7, 6, 3], d.pick(u8, i8))], attrs | ({} if "auto_pad" in attrs else d.attrs(ceil_mode=FLAG))
    )


@cases("QLinearWhere")
def qlinear_where(d):
    shape, dtype = d.shape(1, 3, 0), d.pick(u8, i8)
    sides = [x for _ in range(2) for x in operand(d, d.narrower(shape), dtype)]
    inputs = [d.small(shape, bool), *sides, f32(1 / 16), d.any_bits((), dtype)]

    def store_parameters(graph):  # ONNX Runtime crashes if only some of them are stored
        for k in (2, 3, 5, 6, 7, 8):
            graph.node[0].input[k] = f"stored{k}"
            graph.initializer.append(numpy_helper.from_array(np.asarray(inputs[k]), f"stored{k}"))

    return Case(inputs, around=store_parameters)


@cases("MatMulIntegerToFloat DynamicQuantizeMatMul")
def matmul_to_float(d):
    (*batch, k), n = d.shape(2, 3, 0), d.int(1, 5)
    (b, scale, zero), bias = weights(d, [k, n], d.pick((), (1,), (n,))), d.maybe(d.normal(n))
    if d.op == "DynamicQuantizeMatMul":
        return Case([d.normal(*batch, k), b, scale, d.maybe(zero), bias], error=1e-5)
    a, a_scale, a_zero = quantized(d, [*batch, k], d.pick(u8, b.dtype))
    return Case([a, b, a_scale, scale, d.maybe(a_zero), d.maybe(zero), bias], error=1e-5)


@cases("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(d):
    attrs = d.attrs(direction=["forward", "reverse", "bidirectional"], clip=[0.5, 2.0], input_forget=FLAG)
    (steps, batch, features, hidden), count = d.ints(1, 4, 4), 1 + (attrs.get("direction") == "bidirectional")
    if d.chance(0.3):
        attrs |= {"activations": ["HardSigmoid", "Tanh", "Softsign"] * count}
        attrs |= {"activation_alpha": [0.3] * count, "activation_beta": [0.4] * count}
    each, dtype = d.pick([count], [count, 4 * hidden]), d.pick(u8, i8)
    zero = np.full(each, 60 * (dtype is u8), dtype)
    w, r = ((d.between(-60, 60, [count, n, 4 * hidden]) + zero.flat[0]).astype(dtype) for n in (features, hidden))
    lengths = d.maybe(d.between(1, steps, [batch], i32), 0.3)
    inputs = [d.normal(steps, batch, features), w, r, d.maybe(d.normal(count, 8 * hidden)), lengths]
    inputs += [d.maybe(d.normal(count, batch, hidden)) for _ in range(2)] + [d.maybe(d.normal(count, 3 * hidden))]
    inputs += [x for _ in range(2) for x in (d.between(2, 9, each, f32) / 1000, zero)]
    # What lies beyond a sequence's end counts towards the range that is quantised, and ONNX Runtime has zeros there.
    return Case(inputs, attrs | {"hidden_size": hidden}, 3, error=1e-4 if lengths is None else 0.02)


@draws.cases("Affine ScaledTanh ParametricSoftplus Scale ImageScaler Crop DynamicSlice")
def experimental(d):
    x, factors = d.normal(2, 3, 5, 6), {"alpha": d.pick(0.5, -2.0), "beta": d.pick(0.25, 3.0)}
    if d.op == "DynamicSlice":
        return Case([x, d.between(-3, 1, [2]), d.between(-1, 9, [2]), d.maybe(np.array([3, 1]))])
    attrs = {
        "Scale": {"scale": 0.3},
        "ImageScaler": {"bias": [1.0, 2.0, 3.0], "scale": 0.3},
        "Crop": {"border": d.ints(0, 2, 4)} | d.attrs(scale=[[2, 3]]),
    }
    return Case([x], attrs.get(d.op, factors), error=1e-6)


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
    mask = key_mask(d, batch, rows, total)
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
