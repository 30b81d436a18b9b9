"""Cases of ops that make, rearrange and index tensors."""

import math

import numpy as np
from onnx import helper, numpy_helper

from tests.frontends.onnx.differential.arithmetic import FLAG
from tests.frontends.onnx.differential.draws import Case, cases, f32, i32, i64


def data(d, least=0, most=4, empty=0.1):
    return d.special(d.shape(least, most, empty), d.dtype())


def with_setting(d, x, name, values, **rest):
    """A list that is an attribute in older opsets, and an input in newer ones."""
    attrs = rest.pop("attrs", {})
    if values is None:
        return Case([x], attrs, exact=True, **rest)
    if d.has(name):
        return Case([x], attrs | {name: values}, exact=True, **rest)
    return Case([x, i64(values)], attrs, exact=True, **rest)


@cases("Constant")
def constant(d):
    x = d.special(d.shape(), f32)
    sparse = helper.make_sparse_tensor(
        *map(
            numpy_helper.from_array,
            (
                f32(
                    [1, -0.0],
                ),
                i64([1, 4]),
            ),
        ),
        [2, 3],
    )
    values = {"value": numpy_helper.from_array(x), "sparse_value": sparse, "value_float": -0.0, "value_int": 2**53 + 1}
    values |= {"value_floats": [np.inf, 0.1], "value_ints": [-(2**63), 2**63 - 1]}
    name = d.pick(*filter(d.has, values))
    oracle = (lambda: [f32([[0, 1, 0], [0, -0.0, 0]])]) if name == "sparse_value" else None
    return Case([], {name: values[name]}, exact=True, oracle=oracle)


@cases("ConstantOfShape")
def constant_of_shape(d):
    value = numpy_helper.from_array(d.special([1], d.pick(f32, i64, bool, np.float16, np.uint8, np.float64)))
    return Case([i64(d.shape())], d.attrs(value=[value]), exact=True)


@cases("Shape Size")
def shape(d):
    return Case([data(d)], d.attrs(start=range(-6, 6), end=range(-6, 6)))


@cases("EyeLike")
def eye_like(d):
    return Case([data(d, 2, 2)], d.attrs(k=range(-6, 6), dtype=[1, 6, 7, 11]), exact=True)


@cases("Trilu")
def trilu(d):
    return Case(
        [data(d, 2), d.maybe(i64(d.pick(*range(-6, 6), 2**40, -(2**40))), 0.8)], d.attrs(upper=FLAG), exact=True
    )


@cases("OneHot")
def one_hot(d):
    index, depth, value = d.pick((i64, i64, f32), (f32, f32, f32), (i32, i32, f32), (i64, i64, i64), (f32, i64, i64))
    indices = d.between(-7 * (d.opset >= 11), 7, d.shape(1, 3), index)
    indices = indices + f32(d.pick(0, 0.5)) if index == f32 else indices
    count = np.array(d.int(1, 5) + 0.5).astype(depth).reshape(d.pick((), (1,)))
    return Case([indices, count, d.special([2], value)], d.attrs(axis=[d.axis(indices.ndim + 1)]), exact=True)


@cases("Reshape")
def reshape(d):
    x = data(d, empty=0.3)
    cut = d.int(0, x.ndim)
    target = d.pick([*x.shape[:cut], math.prod(x.shape[cut:])], [*x.shape[::-1], 1])
    for value in (0, -1):
        if d.chance(0.4):
            target[d.int(0, len(target) - 1)] = value
    return Case([x, i64(target)], d.attrs(allowzero=[0, int(-1 not in target)]), exact=True)


@cases("Flatten")
def flatten(d):
    x = data(d, 1)
    return Case([x], d.attrs(axis=[d.axis(x.ndim), x.ndim]), exact=True)


@cases("Squeeze Unsqueeze")
def squeeze(d):
    x = data(d, 0, 3)
    axes = d.axes(x.ndim + 2, 2)[:2]
    if d.op == "Unsqueeze":
        return with_setting(d, x, "axes", axes)
    return with_setting(d, np.expand_dims(x, axes), "axes", d.pick(None, axes, axes[:1], []))


@cases("Transpose")
def transpose(d):
    x = data(d, 1)
    return Case([x], d.attrs(perm=[d.random.permutation(x.ndim).tolist()]), exact=True)


@cases("Expand")
def expand(d):
    shape = d.shape(empty=0.2)
    return Case([d.special(d.narrower(shape), d.dtype()), i64(d.narrower(shape))], exact=True)


@cases("Tile")
def tile(d):
    x = data(d)
    return Case([x, d.between(0, 3, [x.ndim])], exact=True)


@cases("Concat")
def concat(d):
    x = data(d, 1)
    axis = d.axis(x.ndim)
    others = [d.special(resized(x.shape, axis, d.int(0, 3)), x.dtype) for _ in range(d.int(0, 3))]
    return Case([x, *others], {"axis": axis}, exact=True)


def resized(shape, axis, size):
    return [size if k == axis % len(shape) else old for k, old in enumerate(shape)]


@cases("Split")
def split(d):
    shape, count = d.shape(1, 3), d.int(1, 4)
    attrs, parts = d.attrs(axis=[d.axis(len(shape))]), d.maybe(d.ints(0, 3, count))
    size = sum(parts) if parts else d.int(1, 11) if d.opset >= 18 else count * d.int(0, 3)
    attrs |= {"num_outputs": count} if d.opset >= 18 and not parts else {}
    x = d.special(resized(shape, attrs.get("axis", 0), size), d.dtype())
    return with_setting(d, x, "split", parts, attrs=attrs, outputs=count)


@cases("Pad")
def pad(d):
    x, attrs = data(d, 1, 3), d.attrs(mode=["constant", "reflect", "edge", *["wrap"] * (d.opset >= 19)])
    axes = d.maybe(d.axes(x.ndim, 1)) if d.opset >= 18 else None
    pads = d.ints(d.pick(0, -1), d.pick(1, 2, 6), 2 * (len(axes) if axes else x.ndim))
    if d.opset < 11:
        return Case([x], attrs | {"pads": pads} | d.attrs(value=[1.5, -np.inf]), exact=True)
    return Case([x, i64(pads), d.maybe(d.special([], x.dtype)), axes and i64(axes)], attrs, exact=True)


@cases("CenterCropPad")
def center_crop_pad(d):
    x = data(d, 1, 3, 0)
    attrs = d.attrs(axes=[d.axes(x.ndim, 1)])
    return Case([x, d.between(1, 7, [len(attrs.get("axes", x.shape))])], attrs, exact=True)


@cases("DepthToSpace SpaceToDepth")
def blocks(d):
    block, (n, c, h, w) = d.int(1, 3), d.shape(4, 4)
    shape = (n, c * block**2, h, w) if d.op == "DepthToSpace" else (n, c, h * block, w * block)
    return Case([d.special(shape, d.dtype())], {"blocksize": block} | d.attrs(mode=["DCR", "CRD"]), exact=True)


@cases("Slice")
def slice_(d):
    x, index = data(d, 1, 3), d.pick(i32, i64) if d.opset >= 10 else i64
    axes, far = d.maybe(d.axes(x.ndim, 1), 0.7), [np.iinfo(index).min, np.iinfo(index).max, 2**31 - 1, -(2**31)]
    count = len(axes) if axes else x.ndim
    starts, ends = (d.sprinkled(d.between(-7, 7, [count], index), far, 0.3) for _ in range(2))
    if d.opset < 10:
        return Case([x], {"starts": starts.tolist(), "ends": ends.tolist()} | ({"axes": axes} if axes else {}))
    steps = d.maybe(index([d.pick(1, 1, 2, 3, -1, -1, -2, 2**31 - 1, -(2**31)) for _ in range(count)]), 0.7)
    is_far = steps is not None and ((ends >= 2**31 - 1) & (steps < 0)).any()
    departs = "stepping back to the greatest integer goes to the front" * bool(is_far)
    return Case([x, starts, ends, axes and index(axes), steps], exact=True, departs=departs)


def positions(d, size, shape, dtype=i64):
    """Indices into an axis of `size`, and whether one is out of range."""
    indices = d.between(-size * (d.opset >= 11), size - 1, shape, dtype)
    if indices.size and d.chance(0.12):
        indices.flat[-1] = d.pick(size, -size - 1, np.iinfo(dtype).max, np.iinfo(dtype).min)
        return indices, True
    return indices, False


@cases("Gather")
def gather(d):
    x = data(d, 1, 3, 0)
    attrs = d.attrs(axis=[d.axis(x.ndim)])
    indices, invalid = positions(d, x.shape[attrs.get("axis", 0)], d.shape(0, 2), d.dtype(1))
    return Case([x, indices], attrs, exact=True, invalid=invalid)


def reductions(d):
    return ["none", "add", "mul", *["max", "min"] * (d.opset >= 18), *["mean"] * (d.opset >= 29)]


def scattered(d, x, indices, shape, attrs, invalid):
    if attrs.get("reduction", "none") == "none":
        return Case([x, indices, d.special(shape, x.dtype)], attrs, exact=True, invalid=invalid)
    # Neither oracle's minimum or maximum treats a NaN the same on both sides.
    odd = [np.inf, -np.inf, *[np.nan] * (attrs["reduction"] not in ("max", "min"))]
    x, updates = (d.spoiled(d.small(size, x.dtype), odd) for size in (x.shape, shape))
    return Case([x, indices, updates], attrs, invalid=invalid)


@cases("GatherElements ScatterElements Scatter")
def elements(d):
    x = data(d, 1, 3, 0)
    attrs = d.attrs(axis=[d.axis(x.ndim)], reduction=reductions(d))
    shape = resized([d.pick(size, d.int(1, size)) for size in x.shape], attrs.get("axis", 0), d.int(0, 6))
    indices, invalid = positions(d, x.shape[attrs.get("axis", 0)], shape, d.dtype(1))
    if d.op == "GatherElements":
        return Case([x, indices], attrs, exact=True, invalid=invalid)
    return scattered(d, x, indices, shape, attrs, invalid)


@cases("GatherND ScatterND")
def addressed(d):
    x = data(d, 1, 4, 0)
    attrs = d.attrs(batch_dims=range(x.ndim), reduction=reductions(d))
    batch = attrs.get("batch_dims", 0)
    outer, depth = [*x.shape[:batch], *d.shape(0, 2)], d.int(1, x.ndim - batch)
    columns, invalid = zip(*(positions(d, size, outer) for size in x.shape[batch : batch + depth]), strict=True)
    if d.op == "GatherND":
        return Case([x, np.stack(columns, -1)], attrs, exact=True, invalid=any(invalid))
    return scattered(d, x, np.stack(columns, -1), [*outer, *x.shape[depth:]], attrs, any(invalid))


@cases("TensorScatter")
def tensor_scatter(d):
    x = data(d, 3, 4, 0)
    attrs = d.attrs(axis=[1, -1, 2], mode=["linear", "circular"])
    size = x.shape[axis := attrs.get("axis", -2)]
    count = d.int(1, size)
    starts = d.between(0, 9 if attrs.get("mode") == "circular" else size - count + d.chance(0.2), x.shape[:1])
    return Case([x, d.special(resized(x.shape, axis, count), x.dtype), d.maybe(starts, 0.8)], attrs, exact=True)


@cases("NonZero")
def non_zero(d):
    x = data(d)
    return Case([x], departs="a scalar counts as a vector" * (x.ndim == 0))


@cases("Compress")
def compress(d):
    x = data(d, 1, 3)
    attrs = d.attrs(axis=[d.axis(x.ndim)])
    size = x.shape[attrs["axis"]] if attrs else x.size
    return Case([x, d.small([d.pick(size, d.int(0, size + 2))], bool)], attrs, exact=True)


@cases("ReverseSequence")
def reverse_sequence(d):
    x, time = data(d, 2, 4), d.pick(0, 1)
    lengths = d.sprinkled(d.between(0, x.shape[time], [x.shape[1 - time]]), [-1, x.shape[time] + 1], 0.08)
    attrs = {"time_axis": time, "batch_axis": 1 - time} if time or d.chance() else {}
    return Case([x, lengths], attrs, exact=True, invalid=bool(((lengths < 0) | (lengths > x.shape[time])).any()))


@cases("Unique")
def unique(d):
    x = d.spoiled(d.small(d.shape(1, 3, 0), d.dtype()), [np.inf, -np.inf, -0.0])
    return Case([x], d.attrs(axis=[d.axis(x.ndim)], sorted=FLAG), d.int(1, 4))


@cases("TfIdfVectorizer")
def tf_idf_vectorizer(d):
    attrs = {"pool_int64s": [2, 3, 2, 3, 3, 3, 1, 2, 3, 2, 2, 2], "ngram_counts": [0, 2, 6]}
    attrs |= {"ngram_indexes": d.random.permutation(d.pick(6, 8))[:6].tolist(), "mode": d.pick("TF", "IDF", "TFIDF")}
    least, most = sorted(d.ints(1, 3, 2))
    attrs |= {"min_gram_length": least, "max_gram_length": most, "max_skip_count": d.int(0, 3)}
    attrs |= d.attrs(weights=[[0.5, 1.0, 2.0, 3.0, 4.0, 5.0]])
    return Case([d.between(1, 4, d.pick([0], [1], [20], [3, 12], [2, 0]), d.dtype())], attrs)
