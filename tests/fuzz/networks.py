"""The layers of random ONNX graphs."""

import contextlib
import math

import numpy as np
from onnx import TensorProto, helper

from tests.fuzz.draws import Unsuitable, require
from tests.fuzz.graphs import F32, MICROSOFT, ML, Builder, oracle_saturates

_WINOGRAD_NOISE = 6  # its documented error is 2e-5 of the largest output
_MAX_PRODUCTS = 150_000_000  # of one layer
_OF_NODES = "treeids nodeids modes featureids values truenodeids falsenodeids missing_value_tracks_true"
_OF_LEAVES = "treeids nodeids ids weights"
_RESIZE_COORDINATES = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]


def _sum_noise(terms):
    """The roundings of a sum add up as a random walk."""
    return 1 + math.sqrt(terms) / 8


class Network(Builder):
    """`steps` is the graph."""

    def __init__(self, seed):
        super().__init__(seed)
        is_image, self.is_large = self.chance(0.55), self.chance(0.3)
        while len(self.values) < 2:
            with contextlib.suppress(Unsuitable):
                self.values = [self.normal(*(self.image_shape() if is_image else self.rows_shape()), constant=0)]
                self.grow(_COMMON | (_IMAGES if is_image else _ROWS), self.random.randint(1, 7))
        self.finish([self.values[-1], *self.random.choices(self.values[1:], k=self.choice([0, 0, 1, 2]))])

    def image_shape(self):
        rank = self.choice([1, 2, 2, 2, 2, 2, 2, 3])
        sizes = {1: (9, 40, 300), 2: (7, 14, 20, 28, 56), 3: (4, 9)}[rank] if self.is_large else (1, 4, 7, 12)
        spatial = [self.varying(self.around(*sizes), 1, 5, 8, 18) for _ in range(rank)]
        return [self.varying(self.choice([1, 1, 1, 2, 3]), 1, 2), self.channels(), *spatial]

    def rows_shape(self):
        rows = self.around(1, 6, 24, 64, 128, 300) if self.is_large else self.around(1, 3, 8, 16)
        batch = [self.varying(self.choice([1, 2, 3]), 1, 2, 4) for _ in range(self.choice([0, 1, 1, 1, 2]))]
        return [*batch, self.varying(rows, 1, 2, 9, 33), self.width()]

    def channels(self):
        return self.around(3, 16, 32, 48, 64, 128, 256) if self.is_large else self.around(1, 3, 8, 16, 32)

    def width(self):
        return self.around(16, 64, 128, 384, 768, 1536) if self.is_large else self.around(1, 4, 16, 32, 64)

    def pick(self, suits=lambda value: True):
        options = [value for value in self.values if suits(value)]
        return self.choice(options[-1:] if self.chance(0.7) else options)

    def image(self):
        return self.pick(lambda value: 3 <= value.ndim <= 5 and self.is_fixed(value.shape[1]))

    def rows(self):
        return self.pick(lambda value: value.ndim >= 2 and self.is_fixed(value.shape[-1]))

    def divisor(self, number):
        return self.choice([d for d in range(1, number + 1) if number % d == 0])

    def affordable(self, x, products_per_element):
        require(max(array.size for array in x.arrays) * products_per_element <= _MAX_PRODUCTS)

    def partner(self, x):
        """An earlier value of the shape of `x`, or a new operand that broadcasts to it."""
        earlier = [value for value in self.values if value.shape == x.shape and value is not x]
        if earlier and self.chance(0.7):
            return self.choice(earlier)
        kept = x.shape[self.random.randint(0, x.ndim) :]
        usable = [size if self.is_fixed(size) or size in self.symbols else 1 for size in kept]
        return self.normal(*(size if self.chance(0.7) else 1 for size in usable), constant=0.5)

    def unrounded(self, x):
        """`x` if it is exact, or else a new input of its shape."""
        return self.normal(*x.shape, constant=0) if x.shaken else x

    def epilogue(self, y):
        if self.chance(0.3):
            y = self.node(self.choice(["Add", "Add", "Mul"]), y, self.partner(y))
        self.keep(self.activated(y) if self.chance(0.5) else y)

    # Elementwise

    def activated(self, x):
        kind = self.choice(["relu", "relu", "clip", "plain", "plain", "gelu", "swish", "prelu"])
        if kind == "relu":
            return self.moved("Relu", x)
        if kind == "clip":
            return self.moved("Clip", x, self.choice([None, self.constant(0, F32)]), self.constant(1.5, F32))
        if kind == "gelu" and self.opset >= 20 and self.chance(0.5):
            return self.node("Gelu", x, approximate=self.choice(["none", "tanh"]))
        if kind == "gelu":
            curve = self.node("Erf", self.node("Div", x, self.constant(math.sqrt(2), F32)))
            doubled = self.node("Mul", x, self.node("Add", curve, self.constant(1, F32)))
            return self.node("Mul", doubled, self.constant(0.5, F32))
        if kind == "swish":
            return self.node("Mul", x, self.node("Sigmoid", x))
        if kind == "prelu":
            return self.node("PRelu", x, self.partner(x))
        names = "Tanh Sigmoid HardSwish HardSigmoid LeakyRelu Elu Selu Celu Softplus Softsign Mish Sin Cos Atan Abs Neg"
        return self.node(self.choice(names.split()), x)

    def activation(self):
        self.keep(self.activated(self.pick()))

    def arithmetic(self):
        x = self.pick()
        op, y = self.choice(["Add", "Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Pow"]), self.partner(x)
        if op == "Div":
            y = self.node("Add", self.moved("Abs", y), self.constant(1, F32))
        elif op == "Pow":
            y = self.constant(self.choice([2, 3]), F32)
        self.keep(self.node(op, x, y))

    def where(self):
        x = self.pick()
        tested = self.unrounded(self.partner(x))
        mask = self.exact(self.choice(["Greater", "LessOrEqual"]), tested, self.constant(0.25, F32))
        self.keep(self.moved("Where", mask, x, self.partner(x)))

    def discontinuous(self):
        x = self.unrounded(self.pick())
        require(x.ndim)
        axis, op = self.axis(x), self.choice(["Floor", "Ceil", "Round", "Sign", "ArgMax", "ArgMin", "TopK", "Hardmax"])
        if op == "TopK":
            count = self.ints(self.random.randint(1, min(x.shape[axis])))
            y = self.choice(self.exact(op, x, count, axis=axis, largest=self.choice([0, 1]), results=2))
        elif op.startswith("Arg"):
            y = self.exact(op, x, axis=axis, select_last_index=self.choice([0, 1]))
        else:
            y = self.exact(op, x, axis=axis if op == "Hardmax" else None)
        self.keep(self.exact("Cast", y, to=TensorProto.FLOAT))

    # Reductions and norms

    def reduction(self):
        x = self.pick(lambda value: value.ndim)
        axes = self.random.sample(range(x.ndim), self.choice([1, 1, self.random.randint(1, x.ndim)]))
        op = "Reduce" + self.choice(["Sum", "Mean", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"])
        terms, keepdims = math.prod(max(x.shape[axis]) for axis in axes), int(self.chance(0.7))
        noise = _sum_noise(terms) * (math.sqrt(terms) if op == "ReduceSum" else 1)  # partial sums exceed the terms
        require(terms <= 4096)  # beyond that, the oracle's plain float32 sums drift one way
        y = self.node(op, x, self.ints(*axes), keepdims=keepdims, noise=0 if op[6:] in ("Max", "Min") else noise)
        self.keep(self.node("Sub", x, y) if keepdims and self.chance(0.7) else y)

    def along_axis(self):
        x = self.pick(lambda value: value.ndim)
        axis, op = self.choice([-1, self.axis(x)]), self.choice(["Softmax", "Softmax", "LogSoftmax", "CumSum"])
        noise = _sum_noise(max(x.shape[axis]))
        if op == "CumSum":
            flags = {name: self.choice([0, 1]) for name in ("exclusive", "reverse")}
            self.keep(self.node(op, x, self.constant(axis, np.int64), noise=4 * noise, **flags))
        else:
            self.keep(self.node(op, x, axis=axis, noise=noise))

    def norm_noise(self, x, first, epsilon, groups=None):
        """A variance may be computed as E[x²] - E[x]², which loses as much as the first exceeds it."""
        rows = [array.reshape(math.prod(array.shape[:first]) * (groups or 1), -1) for array in x.arrays]
        loss = max(np.max(np.mean(row * row, 1) / (row.var(1) + epsilon)) for row in rows)
        return max(1, float(loss)) * _sum_noise(max(row.shape[1] for row in rows))

    def layer_norm(self):
        x, epsilon = self.rows(), self.choice([1e-5, 1e-2])
        axis, kind = self.choice([-1, -1, -1, -2]), self.choice(["LayerNormalization", "RMSNormalization", "spelt"])
        scale, bias, noise = (
            self.normal(*x.shape[axis:]),
            self.normal(*x.shape[axis:]),
            self.norm_noise(x, axis, epsilon),
        )
        if kind != "spelt":
            bias = [bias] if kind == "LayerNormalization" and self.chance(0.7) else []
            self.keep(self.node(kind, x, scale, *bias, axis=axis, epsilon=epsilon, noise=noise))
            return
        axes = self.ints(*range(axis, 0))
        centred = self.node("Sub", x, self.node("ReduceMean", x, axes, noise=noise))
        variance = self.node("ReduceMean", self.node("Pow", centred, self.constant(2, F32)), axes, noise=noise)
        deviation = self.node("Sqrt", self.node("Add", variance, self.constant(1e-2, F32)))
        self.keep(self.node("Add", self.node("Mul", self.node("Div", centred, deviation), scale), bias))

    def batch_normed(self, x):
        channels = self.number(x.shape[1])
        variance = self.constant(self.numbers.uniform(0.5, 2, channels), F32)
        return self.node("BatchNormalization", x, *(self.normal(channels, constant=0.95) for _ in "abc"), variance)

    def image_norm(self):
        x, kind = self.image(), self.choice(["batch", "InstanceNormalization", "GroupNormalization", "LRN"])
        channels = self.number(x.shape[1])
        if kind == "batch":
            self.keep(self.batch_normed(x))
        elif kind == "LRN":
            self.keep(self.node(kind, x, size=self.choice([1, 3, 5]), alpha=0.1, noise=4))
        else:
            require(kind != "GroupNormalization" or self.opset >= 21)
            groups = self.divisor(channels) if kind == "GroupNormalization" else None
            noise, affine = self.norm_noise(x, 1, 1e-2, groups or channels), [self.normal(channels) for _ in "ab"]
            self.keep(self.node(kind, x, *affine, epsilon=1e-2, num_groups=groups, noise=noise))

    # Data movement

    def movement(self):
        x = self.pick(lambda value: value.ndim)
        axis = self.random.randrange(x.ndim)
        least = min(x.shape[axis])
        kind = self.choice(["Transpose", "Slice", "Split", "Gather", "Pad", "Tile", "Flatten", "Reshape", "Trilu"])
        if kind == "Transpose":
            y = self.moved(kind, x, perm=self.random.sample(range(x.ndim), x.ndim))
        elif kind == "Slice":
            start, end, step = self.choice([(1, 2**62, 1), (0, -1, 1), (0, 2**62, 2), (-1, -(2**62), -1), (-3, 99, 1)])
            y = self.moved(kind, x, *map(self.ints, (start, end, axis, step)))
        elif kind == "Split":
            first, second = self.moved(kind, x, axis=axis, num_outputs=2, results=2)
            y = self.node("Mul", first, self.node("Sigmoid", second)) if first.shape == second.shape else second
        elif kind == "Gather":
            y = self.moved(kind, x, self.integers([self.around(least)], -least, least - 1, np.int64, 0.5), axis=axis)
        elif kind == "Pad":
            mode = self.choice(["constant", "constant", "edge", "reflect"])
            widths = [self.random.randint(0, min(2, least - 1) if mode == "reflect" else 2) for _ in "ab"]
            y = self.moved(
                kind, x, self.ints(*widths), self.constant(self.choice([0, 1]), F32), self.ints(axis), mode=mode
            )
        elif kind == "Tile":
            y = self.moved(kind, x, self.ints(*(1 + (k == axis) for k in range(x.ndim))))
        elif kind == "Reshape":
            y = self.moved(
                kind, x, self.ints(*[0] * axis, *self.choice([[-1], [self.divisor(math.gcd(*x.shape[axis])), -1]]))
            )
        else:
            y = self.moved(kind, x, **({"axis": axis} if kind == "Flatten" else {"upper": self.choice([0, 1])}))
        self.keep(y)

    def concat(self):
        x = self.pick(lambda value: value.ndim > 1)
        axis = self.choice([1, self.random.randrange(x.ndim)])
        rest = x.shape[:axis], x.shape[axis + 1 :]
        others = [v for v in self.values if v.ndim == x.ndim and (v.shape[:axis], v.shape[axis + 1 :]) == rest]
        self.keep(self.moved("Concat", x, *self.random.choices(others, k=self.choice([1, 1, 2])), axis=axis))

    # Images

    def window(self, x, sizes=(1, 2, 3, 3, 3, 5, 7), may_dilate=True):
        """The attributes of windows that fit in `x`."""
        rank, is_square = x.ndim - 2, self.chance(0.75)

        def each(*options):
            return [self.choice(options)] * rank if is_square else [self.choice(options) for _ in range(rank)]

        kernel, strides, dilations = each(*sizes), each(1, 1, 1, 2, 2, 3), each(1, 1, 1, 1, *[2, 3] * may_dilate)
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
        pads = self.choice([[span // 2 for span in spans] * 2] * 3 + [[self.random.randrange(k) for k in kernel * 2]])
        require(all(min(x.shape[2 + k]) + pads[k] + pads[rank + k] >= spans[k] for k in range(rank)))
        attrs = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}
        if set(dilations) == {1} and all(k >= s for k, s in zip(kernel, strides, strict=True)) and self.chance(0.15):
            attrs |= {"pads": None, "auto_pad": self.choice(["SAME_UPPER", "SAME_LOWER"])}
        return attrs

    def filter(self, x):
        """The shape of a convolution's weights, and its attributes."""
        channels, rank = self.number(x.shape[1]), x.ndim - 2
        kind = self.choice(["any", "any", "pointwise", "3x3", "3x3", "depthwise", "depthwise", "grouped"])
        groups = {"depthwise": channels, "grouped": self.divisor(channels)}.get(kind, 1)
        outputs = groups * {"depthwise": self.choice([1, 1, 1, 2]), "grouped": self.around(2, 8, 16)}.get(kind, 0)
        outputs = outputs or self.choice([channels, self.channels(), self.channels()])
        if kind == "3x3":
            attrs = {
                "kernel_shape": [3] * rank,
                "pads": [int(min(map(min, x.shape[2:])) < 3 or self.chance(0.8))] * 2 * rank,
            }
        else:
            attrs = self.window(x, [1]) if kind == "pointwise" else self.window(x)
        shape = [outputs, channels // groups, *attrs["kernel_shape"]]
        self.affordable(x, math.prod(shape) // channels)
        return shape, attrs | {"group": groups}

    def conv(self):
        x = self.image()
        shape, attrs = self.filter(x)
        terms = math.prod(shape[1:])
        weights = [self.normal(*shape, terms=terms, constant=0.9), self.normal(shape[0])][: self.choice([1, 2, 2])]
        noise = _sum_noise(terms) + _WINOGRAD_NOISE * (shape[2:] == [3, 3])
        y = self.node("Conv", x, *weights, noise=noise, **attrs)
        self.epilogue(self.batch_normed(y) if self.chance(0.25) else y)

    def conv_transpose(self):
        x = self.image()
        channels, attrs = self.number(x.shape[1]), self.window(x, (1, 2, 3, 4))
        groups = self.choice([1, 1, self.divisor(channels)])
        shape = [channels, self.around(1, 8, 24) if groups < 8 else 1, *attrs["kernel_shape"]]
        self.affordable(x, math.prod(shape[1:]))
        extra = [self.random.randrange(stride) for stride in attrs["strides"]] if attrs["pads"] else None
        terms = channels // groups * math.prod(shape[2:])
        weights = [self.normal(*shape, terms=terms), self.normal(shape[1] * groups)][: self.choice([1, 2])]
        noise = _sum_noise(terms) + _WINOGRAD_NOISE
        self.epilogue(self.node("ConvTranspose", x, *weights, group=groups, output_padding=extra, noise=noise, **attrs))

    def pool(self):
        x, op = self.image(), self.choice(["MaxPool", "MaxPool", "AveragePool", "AveragePool", "Global"])
        if op == "Global":
            noise = _sum_noise(math.prod(map(max, x.shape[2:])))
            pooled = self.node(self.choice(["GlobalAveragePool", "GlobalMaxPool"]), x, noise=noise)
            self.keep(self.node("Mul", x, self.node("Sigmoid", pooled)) if self.chance(0.7) else pooled)
            return
        attrs = self.window(x, (2, 2, 3, 3, 5), may_dilate=op == "MaxPool")
        # The specification leaves a window open that holds nothing but padding.
        require(all(min(size) >= d for size, d in zip(x.shape[2:], attrs["dilations"], strict=True)))
        require(not attrs["pads"] or max(attrs["pads"]) < min(attrs["kernel_shape"]))
        attrs["ceil_mode"] = int(bool(attrs["pads"]) and self.chance(0.25))
        if op == "MaxPool":
            self.keep(self.moved(op, x, **attrs))
        else:
            self.keep(self.node(op, x, count_include_pad=self.choice([0, 1]), **attrs | {"dilations": None}))

    def resample(self):
        x, op = self.image(), self.choice(["Resize", "Resize", "DepthToSpace", "SpaceToDepth"])
        if op != "Resize":
            self.keep(self.moved(op, x, blocksize=2, mode=self.choice(["DCR", "CRD"]) if op[0] == "D" else None))
            return
        mode, factor = self.choice(["nearest", "linear"]), self.choice([2, 2, 4, 0.5])
        require(factor > 1 or all(n % 2 == 0 for size in x.shape[2:] for n in size))
        # With aligned corners, a coordinate is rounded, and the nearest element could be either of two.
        coordinates = self.choice(_RESIZE_COORDINATES[: 2 if mode == "nearest" else None])
        scales, noise = self.constant([1, 1, *[factor] * (x.ndim - 2)], F32), max(map(max, x.shape[2:]))
        attrs = {"mode": mode, "coordinate_transformation_mode": coordinates}
        self.keep(self.node(op, x, None, scales, noise=noise if coordinates == "align_corners" else 1, **attrs))

    # Products

    def projected(self, x, columns):
        depth = self.number(x.shape[-1])
        self.affordable(x, columns)
        kind = self.choice(["plain"] * 4 + ["transposed", "half", "bytes"])
        if kind == "transposed":
            weights = self.moved("Transpose", self.normal(columns, depth, terms=depth))
        elif kind == "half":
            halves = self.constant(self.numbers.standard_normal((depth, columns)) / math.sqrt(depth), np.float16)
            weights = self.exact("Cast", halves, to=TensorProto.FLOAT)
        elif kind == "bytes":
            scales = self.constant(self.numbers.uniform(0.5, 1, columns) / 64 / math.sqrt(depth), F32)
            weights = self.moved("DequantizeLinear", self.integers([depth, columns], -128, 127, np.int8, 1), scales)
        else:
            weights = self.normal(depth, columns, terms=depth)
        y = self.node("MatMul", x, weights, noise=_sum_noise(depth))
        return self.node("Add", y, self.normal(columns)) if self.chance(0.6) else y

    def dense(self):
        x = self.rows()
        self.epilogue(self.projected(x, self.choice([self.width(), *(v.shape[-1][0] for v in self.values if v.ndim)])))

    def gemm(self):
        x = self.pick(lambda value: value.ndim)
        x = x if x.ndim == 2 else self.moved("Flatten", x, axis=self.choice([1, -1]))
        flips, columns = [int(self.chance(0.2)), self.choice([0, 1])], self.width()
        depth = x.shape[1 - flips[0]]
        self.affordable(x, columns)
        weights = self.normal(*[depth, columns][:: -1 if flips[1] else 1], terms=max(depth))
        bias = [self.normal(*self.choice([[columns], [1, columns], []]))][: self.choice([0, 1, 1])]
        attrs = {
            "transA": flips[0],
            "transB": flips[1],
            "alpha": self.choice([1.0, 0.5]),
            "beta": self.choice([1.0, 2.0]),
        }
        self.epilogue(self.node("Gemm", x, weights, *bias, noise=_sum_noise(max(depth)), **attrs))

    def attention(self):
        x = self.pick(lambda value: value.ndim == 3)
        heads, size = self.choice([1, 2, 3, 4]), self.around(4, 16, 32, 64)
        shared, is_fused = self.divisor(heads), self.opset >= 23 and self.chance(0.4)
        shared = shared if is_fused or shared == 1 else heads
        other = x
        if self.chance(0.5):
            other = self.normal(x.shape[0], self.varying(self.around(9, 40, 130, 600), 1, 7, 70), 8, constant=0)

        def split(source, count, width):
            rows = self.moved("Reshape", self.projected(source, count * width), self.ints(0, 0, count, width))
            return self.moved("Transpose", rows, perm=[0, 2, 1, 3])

        q, k, v = (
            split(x, heads, size),
            split(other, shared, size),
            split(other, shared, self.choice([size, self.around(24)])),
        )
        mask, noise = self.attention_mask(q, k), _sum_noise(max(k.shape[2]))
        if is_fused:
            is_causal = int(other is x and self.chance(0.5))
            mask = None if is_causal else mask
            y = self.node("Attention", q, k, v, *filter(None, [mask]), is_causal=is_causal, noise=4 * noise)
        else:
            scores = self.node("MatMul", q, self.moved("Transpose", k, perm=[0, 1, 3, 2]), noise=_sum_noise(size))
            scores = self.node("Mul", scores, self.constant(size**-0.5, F32))
            y = self.node("MatMul", self.masked_softmax(scores, mask), v, noise=noise)
        self.epilogue(self.moved("Reshape", self.moved("Transpose", y, perm=[0, 2, 1, 3]), self.ints(0, 0, -1)))

    def attention_mask(self, q, k):
        """None, a bias, or booleans that leave every row its first key."""
        kind = self.choice([None, "bias", "scattered", "prefix", "causal"])

        def draw(shape):
            keys = np.arange(shape[1])
            if kind == "scattered":
                return (self.numbers.random(shape) < 0.6) | (keys == 0)
            return (
                keys
                <= (np.arange(shape[0]) if kind == "causal" else self.numbers.integers(0, shape[1], shape[0]))[:, None]
            )

        shape = q.shape[2], k.shape[2]
        return kind and (self.normal(*shape, constant=0.3) if kind == "bias" else self.operand(shape, draw, 0.3))

    def masked_softmax(self, scores, mask):
        if mask and mask.dtype == F32:
            scores = self.node("Add", scores, mask)
        elif mask:
            lowest = self.constant(self.choice([-1e4, np.finfo(F32).min]), F32)
            if self.chance(0.5):
                scores = self.moved("Where", mask, scores, lowest)
            else:
                scores = self.moved("Add", scores, self.moved("Where", mask, self.constant(0, F32), lowest))
        return self.moved("Softmax", scores, axis=-1)  # the product that follows adds the noise

    # Exact products: of bytes, and of small whole numbers in other float types

    def zero_point(self, dtype, shape=()):
        limits = np.iinfo(dtype)
        return self.integers(shape, *self.choice([(0, 0), (limits.min, limits.max)]), dtype, constant=0.9)

    def quantised(self):
        is_conv = self.chance(0.5)
        x = self.unrounded(self.image() if is_conv else self.rows())
        types = self.choice([(np.uint8, np.int8), (np.uint8, np.int8), (np.uint8, np.uint8), (np.int8, np.int8)])
        shape, attrs = self.filter(x) if is_conv else ([self.number(x.shape[-1]), self.width()], {})
        self.affordable(x, 1 if is_conv else shape[1])
        # Scales are powers of two, so that rescaling is exact.
        scale, zero = self.constant(2.0**-5, F32), self.zero_point(types[0])
        a, limits = self.exact("QuantizeLinear", x, scale, zero), np.iinfo(types[1])
        shrink = 2 if oracle_saturates() or self.chance(0.3) else 1
        b, b_zero = (
            self.integers(shape, limits.min // shrink, limits.max // shrink, types[1]),
            self.zero_point(types[1]),
        )
        if self.chance(0.5):
            sums = self.exact("ConvInteger" if is_conv else "MatMulInteger", a, b, zero, b_zero, **attrs)
            self.epilogue(
                self.exact("Mul", self.exact("Cast", sums, to=TensorProto.FLOAT), self.constant(2.0**-16, F32))
            )
            return
        powers = self.numbers.integers(-9, -6, self.choice([(), shape[0 if is_conv else 1]]))
        result = self.constant(2.0 ** self.choice([-3, -1, 1]), F32), self.zero_point(types[0])
        bias = [self.integers([shape[0]], -5000, 5000, np.int32)] if is_conv and self.chance(0.6) else []
        operands = a, scale, zero, b, self.constant(2.0**powers, F32), b_zero, *result, *bias
        y = self.exact("QLinearConv" if is_conv else "QLinearMatMul", *operands, **attrs)
        self.keep(self.exact("DequantizeLinear", y, self.constant(2.0**-6, F32), result[1]))

    def requantised(self, x, step):
        """`x` through bytes. The step is a power of two, so that all sums of such values are exact."""
        scale, zero = self.constant(step, F32), self.zero_point(self.choice([np.uint8, np.int8]))
        return self.exact("DequantizeLinear", self.exact("QuantizeLinear", x, scale, zero), scale, zero)

    def dequantised(self, shape, axis):
        """Weights, with one scale or with one for each output."""
        powers = self.numbers.integers(-9, -7, self.choice([(), shape[axis]]))
        codes = self.integers(shape, *self.choice([(-127, 127), (-64, 63)]), np.int8, 1)
        return self.exact("DequantizeLinear", codes, self.constant(2.0**powers, F32), axis=axis)

    def qdq(self):
        is_image = self.chance(0.6)
        x = self.requantised(self.unrounded(self.image() if is_image else self.rows()), 2.0**-5)
        for _ in range(self.choice([1, 2, 3])):
            y = self.qdq_layer(
                x, self.choice(["Conv"] * 4 + ["MaxPool", "AveragePool", "Concat"]) if is_image else "MatMul"
            )
            y = self.exact("Add", y, x) if y.shape == x.shape and self.chance(0.5) else y
            y = self.exact("Relu", y) if self.chance(0.4) else y
            x = self.requantised(y, 2.0 ** self.choice([-5, -4, -3]))
        self.keep(x)

    def qdq_layer(self, x, op):
        if op == "Concat":
            return self.exact(op, x, self.requantised(self.exact("Neg", x), 2.0**-4), axis=1)
        if op.endswith("Pool"):
            require(min(map(min, x.shape[2:])) >= 2)
            return self.exact(op, x, kernel_shape=[2] * (x.ndim - 2), strides=[self.choice([1, 2])] * (x.ndim - 2))
        shape, attrs = self.filter(x) if op == "Conv" else ([self.number(x.shape[-1]), self.width()], {})
        axis = int(op == "MatMul")
        self.affordable(x, shape[1] if axis else 1)
        require(math.prod(shape) // shape[axis] <= 2500)  # the oracle's float32 sums stay exact
        steps = self.integers([shape[axis]], -5000, 5000, np.int32, 1)
        weights, bias = (
            self.dequantised(shape, axis),
            self.exact("DequantizeLinear", steps, self.constant(2.0**-12, F32)),
        )
        return (
            self.exact("Add", self.exact(op, x, weights), bias) if axis else self.exact(op, x, weights, bias, **attrs)
        )

    def grouped_product(self):
        x, columns, bits, size = (
            self.rows(),
            self.width(),
            self.choice([2, 4, 4, 8]),
            self.choice([16, 32, 32, 64, 128]),
        )
        depth, in_bytes = self.number(x.shape[-1]), self.chance(0.5)
        groups = -(-depth // size)
        self.affordable(x, columns)

        def bytes_of(shape):  # each group reaches 127 steps, so that rounding it loses nothing
            return np.where(np.arange(depth) % size, self.numbers.integers(-127, 128, shape), 127).astype(F32) / 64

        x = self.operand(x.shape, bytes_of, constant=0) if in_bytes else x
        codes = self.integers([columns, groups, size * bits // 8], 0, 255, np.uint8, 1)
        scales = self.constant(self.numbers.uniform(-2, 2, columns * groups) / 2**bits / math.sqrt(depth), F32)
        zeros = self.integers([columns * -(-groups * bits // 8)], 0, 255, np.uint8, 1) if self.chance(0.5) else None
        attrs = {"K": depth, "N": columns, "bits": bits, "block_size": size, "domain": MICROSOFT}
        y = self.node("MatMulNBits", x, codes, scales, *filter(None, [zeros]), noise=_sum_noise(depth), **attrs)
        self.nodes[-1].attribute.append(helper.make_attribute("accuracy_level", 4 * in_bytes))  # not for the oracle
        self.epilogue(y)

    def forest(self):
        """Trees of uneven depths. Features meet their thresholds or are missing, and leaves add up exactly."""
        features, targets, nodes, leaves = self.around(1, 8, 40), self.choice([1, 1, 3, 10]), [], []
        modes = self.choice([["LEQ"], ["LT"], ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"]])
        for tree in range(self.around(1, 16, 50)):
            depths, deepest = [0], self.choice([1, 3, 5, 8])
            for node, depth in enumerate(depths):  # which grows
                if depth < deepest and self.chance(0.65 if depth else 0.95):
                    test = (
                        f"BRANCH_{self.choice(modes)}",
                        self.random.randrange(features),
                        self.random.randint(-4, 4) / 2,
                    )
                    nodes.append((tree, node, *test, len(depths), len(depths) + 1, self.choice([0, 1])))
                    depths += [depth + 1] * 2
                else:
                    nodes.append((tree, node, "LEAF", 0, 0.0, 0, 0, 0))
                    ids = self.choice([[tree % targets], range(targets)])
                    leaves += [(tree, node, target, self.random.randint(-8, 8) / 8) for target in ids]
        attrs = {f"nodes_{name}": column for name, *column in zip(_OF_NODES.split(), *nodes, strict=True)}
        attrs |= {f"target_{name}": column for name, *column in zip(_OF_LEAVES.split(), *leaves, strict=True)}
        rows, numbers = (
            self.varying(self.around(1, 20, 300, 3000), 1, 7, 70),
            np.float32([np.nan, *np.arange(-5, 6) / 2]),
        )
        x = self.operand([rows, features], lambda shape: self.numbers.choice(numbers, shape), constant=0)
        attrs |= {"n_targets": targets, "aggregate_function": self.choice(["SUM", "SUM", "MIN", "MAX"])}
        self.keep(self.exact("TreeEnsembleRegressor", x, domain=ML, **attrs))

    def whole_product(self):
        is_conv = self.chance(0.5)
        x = self.unrounded(self.image() if is_conv else self.rows())
        to, dtype = self.choice(
            [(TensorProto.FLOAT16, np.float16), (TensorProto.DOUBLE, np.float64), (TensorProto.INT32, np.int32)]
        )
        shape, attrs = self.filter(x) if is_conv else ([self.number(x.shape[-1]), self.width()], {})
        self.affordable(x, 1 if is_conv else shape[1])
        whole = self.exact("Cast", self.exact("Sign", x), to=to)
        y = self.exact("Conv" if is_conv else "MatMul", whole, self.integers(shape, -2, 2, dtype), **attrs)
        require(all(abs(array).max() < 2048 for array in y.arrays))
        self.keep(self.exact("Mul", self.exact("Cast", y, to=TensorProto.FLOAT), self.constant(0.125, F32)))


_COMMON = {
    Network.activation: 3,
    Network.arithmetic: 4,
    Network.where: 1,
    Network.discontinuous: 1,
    Network.reduction: 2,
    Network.along_axis: 2,
    Network.movement: 4,
    Network.concat: 2,
    Network.quantised: 4,
    Network.qdq: 5,
    Network.whole_product: 2,
    Network.layer_norm: 1,
    Network.gemm: 1,
    Network.dense: 1,
}
_IMAGES = {Network.conv: 24, Network.conv_transpose: 3, Network.pool: 6, Network.image_norm: 3, Network.resample: 3}
_ROWS = {Network.dense: 14, Network.gemm: 3, Network.attention: 12, Network.layer_norm: 5}
_ROWS |= {Network.grouped_product: 8, Network.forest: 3}
