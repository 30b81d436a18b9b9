"""Cases of the layers of networks."""

import math

import numpy as np

from tests.frontends.onnx.differential.arithmetic import FLAG, NAN_IS_SKIPPED
from tests.frontends.onnx.differential.draws import Case, cases, f16, f32, f64, i8, i32, i64, u8


def image(d, rank, channels=None, dtype=None):
    shape = [d.pick(1, 2, 2, 2, 2, 0), channels or d.int(1, 3), *d.ints(5, 8, rank)]
    return d.small(shape, dtype or d.dtype())


def placement(d, kernel):
    rank = len(kernel)
    attrs = d.attrs(strides=[d.ints(1, 3, rank)], dilations=[d.ints(1, 2, rank)], ceil_mode=FLAG)
    if d.has("auto_pad") and d.chance(0.4):
        if "strides" in attrs and d.op != "Conv":  # a longer stride makes ONNX Runtime's padding negative
            attrs["strides"] = list(map(min, attrs["strides"], kernel))
        return attrs | {"auto_pad": d.pick("VALID", "SAME_UPPER", "SAME_LOWER", "NOTSET")}
    return attrs | d.attrs(pads=[[d.int(0, size - 1) for size in kernel * 2]])


def convolution_operands(d, dtype):
    rank, group = d.int(1, 3), d.pick(1, 1, 2, 3)
    kernel, inner, outer = d.ints(1, 3, rank), d.int(1, 2), d.int(1, 2)
    attrs = placement(d, kernel) | d.attrs(kernel_shape=[kernel]) | ({"group": group} if group > 1 else {})
    shape = (group * inner, outer) if d.op == "ConvTranspose" else (group * outer, inner)
    return image(d, rank, group * inner, dtype), d.small([*shape, *kernel], dtype), group * outer, attrs


@cases("Conv ConvTranspose")
def convolution(d):
    x, w, channels, attrs = convolution_operands(d, d.pick(f32, f32, f16))
    if d.op == "ConvTranspose":
        strides = attrs.get("strides", [1] * (x.ndim - 2))
        attrs |= d.attrs(output_padding=[[d.int(0, stride - 1) for stride in strides]])
        if d.chance(0.3):
            attrs["output_shape"] = [n * s + d.int(-2, 0) for n, s in zip(x.shape[2:], strides, strict=True)]
    return Case([d.spoiled(x), w, d.maybe(d.small([channels], x.dtype))], attrs)


@cases("DeformConv")
def deform_conv(d):
    kernel, group, parts = d.ints(1, 3, 2), d.int(1, 2), d.int(1, 2)
    x, attrs = d.normal(2, 4, 6, 7), placement(d, kernel) | d.attrs(kernel_shape=[kernel])
    pads, strides, dilations = attrs.get("pads", [0] * 4), attrs.get("strides", [1, 1]), attrs.get("dilations", [1, 1])
    sizes = [(x.shape[2 + k] + sum(pads[k::2]) - (kernel[k] - 1) * dilations[k] - 1) // strides[k] + 1 for k in (0, 1)]
    taps = parts * math.prod(kernel)
    offset = d.sprinkled(d.normal(2, 2 * taps, *sizes), [0, 1, -1, 0.5, 100, -1e30], 0.3)
    inputs = [x, d.normal(2, 4 // group, *kernel), offset, d.maybe(d.normal(2)), d.maybe(d.normal(2, taps, *sizes))]
    return Case(inputs, attrs | {"group": group, "offset_group": parts}, error=2e-5)


@cases("Col2Im")
def col2im(d):
    rank = d.int(2, 3)
    sizes, block = d.ints(5, 7, rank), d.ints(1, 3, rank)
    attrs = placement(d, block)
    pads, strides, gaps = (
        attrs.get(name, [n] * 2 * rank) for name, n in (("pads", 0), ("strides", 1), ("dilations", 1))
    )
    counts = [(sizes[k] + sum(pads[k::rank]) - (block[k] - 1) * gaps[k] - 1) // strides[k] + 1 for k in range(rank)]
    x = d.spoiled(d.small([2, 2 * math.prod(block), math.prod(counts)], f32))
    return Case([x, i64(sizes), i64(block)], attrs, departs="it misplaces the padding of volumes" * (rank == 3))


@cases("MaxPool AveragePool LpPool")
def pool(d):
    kernel = d.ints(1, 3, d.int(1, 3))
    attrs = {"kernel_shape": kernel} | placement(d, kernel)
    attrs |= d.attrs(count_include_pad=FLAG, storage_order=FLAG, p=[1, 2, 3])
    if attrs.get("auto_pad", "NOTSET") != "NOTSET":  # ONNX Runtime then forgets dilations, but still rounds up
        attrs = {name: value for name, value in attrs.items() if name not in ("dilations", "ceil_mode")}
    # The reference takes a NaN for padding. ONNX Runtime's maximum skips some, and starts above -inf.
    x = image(d, len(kernel))
    x = x.astype(f32) if x.dtype == f64 and attrs.get("ceil_mode") else x  # the reference pads at the wrong end
    x = d.spoiled(x, [np.inf] if d.op == "MaxPool" or x.dtype == f64 else [np.inf, -np.inf, np.nan])
    return Case([x], attrs, d.int(1, len(d.schema.outputs)), error=1e-6)


@cases("GlobalMaxPool GlobalAveragePool GlobalLpPool")
def global_pool(d):
    x = d.spoiled(image(d, d.int(1, 3)))
    departs = NAN_IS_SKIPPED * bool(d.op == "GlobalMaxPool" and np.isnan(x).any())
    return Case([x], d.attrs(p=[1, 2, 3]), error=1e-6, departs=departs)


@cases("MaxUnpool")
def max_unpool(d):
    kernel = d.ints(2, 3, d.int(1, 3))
    x, attrs = image(d, len(kernel), dtype=f32), {"kernel_shape": kernel} | placement(d, kernel)
    pads, strides = attrs.get("pads", [0] * 2 * len(kernel)), attrs.get("strides", [1] * len(kernel))
    sizes = [(x.shape[2 + k] - 1) * strides[k] + size - sum(pads[k :: len(kernel)]) for k, size in enumerate(kernel)]
    indices = d.between(0, max(math.prod([*x.shape[:2], *sizes]) - 1, 0), x.shape)
    if invalid := bool(x.size) and d.chance(0.2):
        indices.flat[0] = d.pick(-1, 10**6)
    shape = d.maybe(i64([*x.shape[:2], *(size + d.int(0, 1) for size in sizes)]))
    return Case([x, indices, shape], attrs, exact=True, invalid=invalid)


def samples(d, least=2):
    """Normal values, which may be equal or far from zero."""
    x = d.normal(d.pick(2, 2, 2, 2, 0), *d.ints(2, 5, d.int(least - 1, 3)), dtype=d.pick(f32, f32, f16, f64))
    return d.spoiled(x, [np.nan], 0.2)


EPSILONS = [1e-5, 0.5, 1e-12]


@cases("BatchNormalization")
def batch_normalization(d):
    x, attrs = samples(d), d.attrs(epsilon=EPSILONS, momentum=[0.0, 0.5], training_mode=FLAG, spatial=FLAG)
    shape = x.shape[1 : 2 if attrs.get("spatial", 1) else None]
    kinds = [d.pick(x.dtype, f32) if d.opset >= since and x.dtype == f16 else x.dtype for since in (15, 14)]
    scale, bias, mean, variance = (d.normal(*shape, dtype=kind) for kind in kinds for _ in range(2))
    return Case([x, scale, bias, mean, abs(variance)], attrs, 3 if attrs.get("training_mode") else 1, error=2e-5)


@cases("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_normalization(d):
    x = samples(d)
    attrs = d.attrs(axis=[d.int(1, x.ndim - 1), -1, 0], epsilon=EPSILONS, stash_type=[1])
    sizes = x.shape[attrs.get("axis", -1) :]
    scale, bias = (d.normal(*d.pick(sizes, sizes, d.narrower(x.shape)), dtype=x.dtype) for _ in range(2))
    if d.op != "LayerNormalization":
        return Case([x, scale], attrs, error=2e-5)
    return Case([x, scale, d.maybe(bias)], attrs, d.pick(1, 3, (True, False, True)), error=2e-5)


@cases("InstanceNormalization GroupNormalization")
def channel_normalization(d):
    x, attrs = samples(d, 3), d.attrs(epsilon=EPSILONS, stash_type=[1, 11])
    count = x.shape[1]
    if d.op == "GroupNormalization":
        attrs["num_groups"] = d.pick(*(k for k in range(1, count + 1) if count % k == 0))
    return Case([x, d.normal(count, dtype=x.dtype), d.normal(count, dtype=x.dtype)], attrs, error=2e-5)


@cases("MeanVarianceNormalization")
def mean_variance_normalization(d):
    x = d.spoiled(d.normal(3, 2, 4, 5))
    return Case([x], d.attrs(axes=[[2, 3], [1, 2, 3], [0, 3], [0, 1, 2, 3]], epsilon=EPSILONS), error=1e-4)


@cases("LpNormalization")
def lp_normalization(d):
    x = d.spoiled(d.small(d.shape(1, 3), d.dtype()))
    return Case([x], d.attrs(axis=[d.axis(x.ndim)], p=[1, 2]))


@cases("LRN")
def local_response_normalization(d):
    attrs = {"size": d.pick(1, 3, 5, 7)} | d.attrs(alpha=[0.5, 2.0], beta=[0.5, 1.0, 2.0], bias=[0.5, 2.0])
    return Case([d.normal(2, d.int(1, 6), 3, 2)], attrs, error=1e-5)


@cases("Dropout")
def dropout(d):
    x, attrs = d.special(d.shape(), d.dtype()), d.attrs(ratio=[0.0, 0.5], seed=[1])
    if d.opset < 12:
        return Case([x], attrs, exact=True)
    ratio, training = d.pick((0.5, False), (0, True), (0, False), (1, True), (-0.5, True))
    inputs = [x, f32(ratio), np.array(training)] if training or d.chance() else [x]
    return Case(inputs, attrs, d.int(1, 2), exact=True, invalid=not 0 <= ratio < 1)


@cases("RNN GRU LSTM")
def recurrent(d):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.op]
    attrs = d.attrs(direction=["forward", "reverse", "bidirectional"], clip=[0.5, 2.0], layout=[0, 0, 0, 1])
    attrs |= d.attrs(linear_before_reset=FLAG, input_forget=FLAG)
    (steps, batch, features, hidden), count = d.ints(1, 4, 4), 1 + (attrs.get("direction") == "bidirectional")
    if attrs.get("layout"):  # which only the reference has, and that has few of the others
        attrs = {"layout": 1} | ({"direction": "bidirectional"} if count == 2 else {})
    elif d.chance():
        names = "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign Softplus"
        attrs["activations"] = [d.pick(*names.split()) for _ in range(functions * count)]
        if d.chance() or {"Affine", "ScaledTanh", "ThresholdedRelu"} & {*attrs["activations"]}:  # which default to 0
            attrs |= {"activation_alpha": [0.5, 0.25, 0.75, 0.1, 0.2, 0.3], "activation_beta": [0.3, 0.6, 0.2] * 2}
    lengths = None if "layout" in attrs else d.maybe(d.sprinkled(d.between(0, steps, [batch], i32), [-1, steps + 1]))
    order = (1, 0, 2) if attrs.get("layout") else (0, 1, 2)
    weights = [d.normal(count, gates * hidden, size) / 2 for size in (features, hidden)]
    inputs = [d.normal(steps, batch, features).transpose(order), *weights, d.maybe(d.normal(count, 2 * gates * hidden))]
    inputs += [lengths, *(d.maybe(d.normal(count, batch, hidden).transpose(order)) for _ in range(1 + (gates == 4)))]
    inputs += [d.maybe(d.normal(count, 3 * hidden))] * (gates == 4)
    invalid = lengths is not None and bool(((lengths < 0) | (lengths > steps)).any())
    outputs = d.pick(len(d.schema.outputs), 1, (False, True))
    return Case(inputs, attrs | {"hidden_size": hidden}, outputs, error=1e-4, invalid=invalid)


@cases("Attention")
def attention(d):
    (batch, groups, sharing, rows, new, size, width), past = d.ints(1, 3, 7), d.pick(0, 0, 2)
    q, k, v = d.normal(batch, groups * sharing, rows, size), *(d.normal(batch, groups, new, n) for n in (size, width))
    attrs = d.attrs(is_causal=FLAG, scale=[0.3, 2.0], softcap=[0.0, 1.5], softmax_precision=[1, 11])
    attrs |= d.attrs(qk_matmul_output_mode=range(4), left_window_size=[-1, 0, 1], right_window_size=[-1, 0, 1])
    shape = [*d.pick([], d.narrower([batch, groups * sharing])), rows, past + new]
    mask = d.pick(None, d.small(shape, bool), d.sprinkled(d.normal(*shape), [-np.inf], 0.3))
    if d.chance():
        attrs |= {"q_num_heads": groups * sharing, "kv_num_heads": groups}
        q, k, v = (x.transpose(0, 2, 1, 3).reshape(batch, x.shape[2], -1) for x in (q, k, v))
    caches = [d.normal(batch, groups, past, n) if past else None for n in (size, width)]
    lengths = (
        d.maybe(d.sprinkled(d.between(0, new, [batch]), [-1, new + 1], 0.2 * (d.opset == 24)))
        if d.opset >= 24 and not past
        else None
    )
    invalid = lengths is not None and bool(((lengths < 0) | (lengths > new)).any())
    outputs = (True, bool(past), bool(past), True) if d.chance(0.3) else 3 if past else 1
    if mask is None or mask.dtype.kind == "b":  # both oracles take a NaN plus -inf for hidden
        q = d.spoiled(q, [np.nan])
    departs = "a lone query is never causal" * (rows == 1 and bool(attrs.get("is_causal")))
    if isinstance(outputs, tuple):  # the reference caps the raw scores, and ONNX Runtime's masked ones are finite
        attrs |= {} if attrs.get("qk_matmul_output_mode") else {"softcap": 0.0}
        departs = "it masks scores with the least float" if attrs.get("qk_matmul_output_mode") == 2 else departs
    return Case([q, k, v, mask, *caches, lengths], attrs, outputs, 1e-5, invalid=invalid, departs=departs)


@cases("RotaryEmbedding")
def rotary_embedding(d):
    (batch, heads, length), attrs = d.ints(1, 3, 3), d.attrs(interleaved=FLAG, rotary_embedding_dim=[0, 4, 8])
    x, pairs = d.normal(batch, heads, length, 8), (attrs.get("rotary_embedding_dim") or 8) // 2
    if d.chance():
        x, attrs["num_heads"] = x.reshape(batch, length, -1), heads
    ids = d.maybe(d.sprinkled(d.between(0, 5, [batch, length]), [-1, 6], 0.05))
    tables = [d.normal(*([batch, length] if ids is None else [6]), pairs) for _ in range(2)]
    return Case(
        [d.spoiled(x), *tables, ids], attrs, error=1e-6, invalid=ids is not None and bool((ids % 6 != ids).any())
    )


@cases("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    x, attrs = d.normal(3, 4, *d.shape(0, 2, 0)), d.attrs(reduction=["none", "sum", "mean"], ignore_index=[1, -100])
    labels = d.between(0, 3, [3, *x.shape[2:]])
    labels = d.sprinkled(labels, [attrs["ignore_index"]], 0.3) if "ignore_index" in attrs else labels
    inputs = [d.spoiled(x, [-np.inf]), labels, d.maybe(abs(d.normal(4)))]
    return Case(inputs, attrs, d.int(1, len(d.schema.outputs)), error=1e-5)


@cases("DFT")
def dft(d):
    attrs, axis = d.attrs(inverse=FLAG, onesided=FLAG), d.pick(1, 2, -2, None)
    parts = (2 if attrs.get("inverse") else 1) if attrs.get("onesided") else d.int(1, 2)
    inputs = [d.normal(2, *d.ints(2, 9, 2), parts), d.maybe(i64(d.int(3, 12)))]
    is_cut = inputs[1] is not None and attrs.get("onesided") and attrs.get("inverse")
    options = {"error": 1e-4, "departs": "it keeps bins beyond half of dft_length" * bool(is_cut)}
    if d.opset < 20:
        return Case(inputs, attrs | ({} if axis is None else {"axis": axis}), **options)
    return Case([*inputs, axis and i64(axis)], attrs, **options)


@cases("STFT")
def stft(d):
    attrs, length = d.attrs(onesided=FLAG), d.int(2, 9)
    x, window = d.normal(2, 20, 1 if attrs.get("onesided", 1) else d.int(1, 2)), d.maybe(d.normal(length))
    x = x[..., 0] if x.shape[2] == 1 and d.chance() else x
    return Case([x, i64(d.int(1, 7)), window, d.maybe(i64(length), 1 if window is None else 0.5)], attrs, error=1e-4)


@cases("HannWindow HammingWindow BlackmanWindow")
def window(d):
    return Case([d.pick(i32, i64)(d.int(2, 20))], d.attrs(periodic=FLAG, output_datatype=[1, 11]), error=1e-6)


@cases("MelWeightMatrix")
def mel_weight_matrix(d):
    rate = d.pick(8000, 16000, 22050)
    sizes = [i64(d.pick(4, 8, 40)), i64(d.pick(16, 400, 512)), i64(rate)]
    return Case([*sizes, f32(d.pick(0, 20, 125, 1000)), f32(rate / d.pick(2, 4))], d.attrs(output_datatype=[1, 11]))


def scales(d, *shape):
    return np.asarray(d.random.choice(f32([0.5, 0.25, 2, 0.1, 0.0173]), shape))


def layout(d, x):
    """The attributes, and the shape of the scales: for the tensor, for each slice or for each block."""
    if not d.has("axis") or d.chance(0.3):
        return {}, ()
    axis = d.int(-x.ndim, x.ndim - 1)
    if d.schema is None or not d.has("block_size") or d.chance():
        return {"axis": axis}, (x.shape[axis],)
    return {"axis": axis, "block_size": 2}, [(n + 1) // 2 if k == axis % x.ndim else n for k, n in enumerate(x.shape)]


@cases("QuantizeLinear")
@cases("QuantizeLinear", "com.microsoft")
def quantize_linear(d):
    x = d.between(-600, 600, d.shape(2, 3), f32) / 4
    attrs, shape = layout(d, x)
    dtype = d.pick(u8, i8, *[np.int16, np.uint16] * (d.opset >= 21 or bool(d.domain)))
    zero = d.maybe(d.any_bits(shape, dtype), 0.7)
    x = d.spoiled(x, [np.inf, -np.inf, 1e20, -3e9, np.nan]) if d.opset < 28 else x  # the reference casts to int32
    if d.schema:
        attrs |= d.attrs(saturate=FLAG, precision=[1]) | (d.attrs(output_dtype=[2, 3, 5]) if zero is None else {})
    return Case([x, scales(d, *shape), zero], attrs)


@cases("DequantizeLinear")
@cases("DequantizeLinear", "com.microsoft")
def dequantize_linear(d):
    x = d.any_bits(d.shape(2, 3), d.dtype() if d.schema else d.pick(u8, i8, np.int16, i32))
    attrs, shape = layout(d, x)
    scale = scales(d, *shape).astype(d.pick(f32, f16) if d.opset >= 19 else f32)
    attrs |= d.attrs(output_dtype=[1, 10]) if d.schema else {}
    return Case([x, scale, None if x.dtype == i32 else d.maybe(d.any_bits(shape, x.dtype))], attrs)


@cases("DynamicQuantizeLinear")
def dynamic_quantize_linear(d):
    x = d.normal(*d.shape(1, 3))
    x = d.pick(x, abs(x), -abs(x), x * 0, x * 1e-30, d.sprinkled(d.between(-255, 255, [40], f32) / 2, [-127.5, 127.5]))
    return Case([x], outputs=3)


def quantized(d, shape, dtype, each=()):
    return [d.any_bits(shape, dtype), scales(d, *each) / 8, d.any_bits(each, dtype)]


@cases("MatMulInteger QLinearMatMul")
def integer_matmul(d):
    (m, k, n), dtype = d.shape(3, 3), d.pick(u8, i8)
    a, b = quantized(d, [*d.shape(0, 1), m, k], dtype), quantized(d, [k, n], dtype, d.pick((), (n,)))
    departs = "it leaves an empty sum unwritten" * (k == 0)
    if d.op == "MatMulInteger":
        return Case([a[0], b[0], d.maybe(a[2]), d.maybe(b[2])], departs=departs)
    return Case([*a, *b, scales(d), d.any_bits((), dtype)], departs=departs)


@cases("ConvInteger QLinearConv")
def integer_convolution(d):
    x, w, channels, attrs = convolution_operands(d, dtype := d.pick(u8, i8))
    if attrs.get("auto_pad", "").startswith("SAME"):  # which neither oracle places rightly with dilations
        attrs.pop("dilations", None)
    x, w = quantized(d, x.shape, dtype), quantized(d, w.shape, dtype)
    if d.op == "ConvInteger":
        return Case([x[0], w[0], d.maybe(x[2]), d.maybe(w[2])], attrs)
    w[1] = d.pick(w[1], scales(d, channels) / 8)
    return Case([*x, *w, scales(d) * 4, d.any_bits((), dtype), d.maybe(d.between(-999, 999, [channels], i32))], attrs)
