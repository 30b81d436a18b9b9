"""Programs that start with one large op, at the sizes that take each tile, split, chain and threaded path.

Their floats are small whole numbers, so sums are exact in any order, and need no costly bounds.
"""

import contextlib
import math

import numpy as np

from tests.fuzz.bounds import FLOATS, INTEGERS, NAMES, within
from tests.fuzz.draws import Unsuitable, require
from tests.fuzz.programs import DTYPES, STEPS, Program

_MAX_ELEMENTS, _MAX_PRODUCTS = 3_000_000, 400_000_000
_WINOGRAD_ERROR = 4e-5  # twice what is documented, since the largest output may be small by chance
_HALF_MODES = ["force_fp16", "allow_mix_precision", "allow_fp32_to_fp16", "cube_fp16in_fp32out"]
_WINDOWS = "np.lib.stride_tricks.sliding_window_view"


class Kernels(Program):
    def build(self):
        self.is_degenerate, self.is_chain = False, self.chance(0.8)
        while not self.lines:
            with contextlib.suppress(Unsuitable), self.attempt():
                self.random.choices(list(_FAMILIES), _FAMILIES.values())[0](self)
        if not self.options and self.values[-1].arrays[0].size < 100_000:
            self.grow(STEPS, self.choice([0, 0, 1, 2]))

    @contextlib.contextmanager
    def attempt(self):
        """Nothing remains of a family that turns out to be unsuitable."""
        try:
            yield
        except Unsuitable:
            for made in (self.lines, self.values, self.parameters, self.constants, self.dynamic, self.options):
                made.clear()
            raise

    def has_room(self, elements):
        return elements <= _MAX_ELEMENTS

    def layout(self):
        return super().layout() if self.chance(0.3) else "plain"

    def data(self, shape, dtype):
        if dtype not in FLOATS:
            return super().data(shape, dtype)
        return self.spiced(self.numbers.integers(-3, 4, shape, np.int8).astype(NAMES[dtype]))

    def size(self, *centres):
        """A size near one of `centres`. If it is symbolic, it is that large in one call."""
        first = self.around(*centres)
        if self.call_count == 1 or (self.symbols and self.chance(0.6)):
            return self.fixed(first)
        sizes = [first, self.around(max(first // 4, 1))]
        sizes += [self.random.randint(1, min(first + 1, 30)) for _ in range(self.call_count - 2)]
        self.random.shuffle(sizes)
        if not self.is_fixed(sizes):
            self.symbols.setdefault(tuple(sizes), f"n{len(self.symbols)}")
        return tuple(sizes)

    def argument(self, shape, dtype, data=None):
        return self.given_array(self.sized(shape), dtype, constant=0, data=data)

    def weights(self, shape, dtype, data=None, constant=0.65):
        return self.given_array(self.sized(shape), dtype, constant, data)

    def sized(self, shape):
        return [self.fixed(size) if isinstance(size, int) else size for size in shape]

    def between(self, low, high, every=0):
        """Draws whole numbers. With `every`, that many neighbours along the last axis always include `low`."""

        def data(shape, dtype):
            array = self.numbers.integers(low, high, shape, endpoint=True).astype(NAMES[dtype])
            if every:
                array[..., ::every] = low
            return array

        return data

    # Products

    def multiplied(self, a, b, template="{0} @ {1}"):
        # Only BLAS is quick, and float64 holds every sum.
        product = template.format("{0}.astype(float64)", "{1}.astype(float64)")
        dtype = (np.ones(1, a.dtype) @ np.ones(1, b.dtype)).dtype
        oracle = f"({product}){'' if a.is_float else '.astype(int64)'}.astype({dtype})"
        return self.add(template, a, b, oracle=oracle)

    def product(self):
        shapes = {
            "large": [(100, 300, 700), (64, 300, 1100), (64, 300, 1100)],
            "deep": [(2, 8, 30, 60), (8192, 9001, 30_000), (2, 8, 30, 60)],
            "few rows": [(1, 2, 5, 12, 24), (300, 1100, 2500), (300, 1100)],
            "tall": [(5000, 40_000), (2, 8, 30), (2, 4, 16, 40)],
        }
        m, k, n = (self.size(*centres) for centres in self.choice(list(shapes.values())))
        require(max(m) * max(k) * max(n) <= _MAX_PRODUCTS)
        dtype, batch = self.choice([*FLOATS, *["float32"] * 5, *INTEGERS]), self.choice([[], [], [], [2], [3]])
        data, turns = None if dtype in FLOATS else self.between(0, 127), [self.chance(0.25) for _ in "ab"]
        a = self.argument([*batch, *[m, k][:: -1 if turns[0] else 1]], dtype, data)
        b = self.weights([*self.choice([[], batch]), *[k, n][:: -1 if turns[1] else 1]], dtype, data)
        y = self.multiplied(a, b, f"{{0}}{'.mT' * turns[0]} @ {{1}}{'.mT' * turns[1]}")
        for _ in range(self.choice([0, 1, 2]) if y.arrays[0].size < 200_000 else 0):
            y = self.epilogue(y)

    def byte_product(self):
        m, k, n = self.size(1, 5, 24, 130, 400), self.size(30, 300, 1100, 4100), self.size(16, 100, 520)
        reach, zeros = self.choice([64, 70, 128]), [self.choice(["", " - 3", " - 128", " - {2}"]) for _ in "ab"]
        a = self.argument([m, k], self.choice(["uint8", "int8"]), self.between(0, 255))
        b = self.weights([k, n], self.choice(["int8", "int8", "uint8"]), self.between(-reach, reach - 1))
        zero = self.weights([] if "{2}" in zeros[0] else [n], "int8")
        template = f"({{0}}.astype(WIDE){zeros[0]}) @ ({{1}}.astype(WIDE){zeros[1]})"
        oracle = f"({template.replace('WIDE', 'float64')}).astype(int32)"
        self.add(template.replace("WIDE", "int32"), a, b, zero, oracle=oracle)

    def quantised_weights(self):
        """Weights, and rows too, that lose nothing when they are rounded to the scale of their largest."""
        mode, k, n = self.choice(["int8", "int4"]), self.around(64, 200, 576, 1500), self.around(120, 300, 1000)
        self.options["weight_quantization"] = mode
        k += -k % 16 if mode == "int4" else 0  # a few weights in a last group may fit another scale as well
        w = self.weights(
            [n, k], "float32", self.between(*((-127, 127) if mode == "int8" else (-8, 7)), every=32), constant=1
        )
        rows = [*self.choice([[], [2]]), self.size(1, 2, 5, 24, 70, 200)]
        x = self.argument([*rows, k], "float32", self.between(-127, 127, every=32))
        if mode == "int8" and k < 1000 and self.chance(0.4):  # a tied embedding
            x = self.add(
                "es.Gather({0}, {1})", w, self.argument(rows, "int64", self.between(0, n - 1)), oracle="{0}[{1}]"
            )
        self.add(self.choice(["{0} @ {1}.T", "{0} @ {1}.T", "{1} @ {0}.mT"]), x, w, rule=within(1e-6), rounds=True)

    def narrowed_layers(self):
        """With zeros and ones, all stays small enough for float16 to hold it."""
        dtype = self.choice(["float32", "float32", "float16"])
        self.options["precision_mode"] = self.choice(_HALF_MODES) if dtype == "float32" else "force_fp32"
        width, bits = self.around(8, 40, 200), self.between(-1, 1)
        x = self.argument([self.size(1, 7, 100), width], dtype, bits)
        for _ in range(self.choice([1, 2, 3])):
            w, bias = self.weights([width, width], dtype, bits), self.weights([width], dtype, bits)
            layer = "np.clip({0} @ {1} + {2}, -1, 2)"
            template = self.choice([layer, f"np.maximum({layer}, {{0}})[::-1]", f"{layer} - np.max({{0}}, 0) / 2 // 1"])
            if self.chance(0.2):
                step = f"lambda s: (s[0] + 1, {layer.replace('{0}', 's[1]')})"
                template = f"ge.while_loop(lambda s: s[0] < 2, {step}, (0, {{0}}))[1]"
            x = self.add(template, x, w, bias)
            x.depth = 0  # what is added to it is whole too

    # Long rows

    def long_array(self, dtype):
        shapes = [[(70_000, 600_000)], [(2, 5, 40), (40_000, 270_000)], [(9000, 70_000), (2, 5, 33)]]
        shapes += [[(300, 1100), (1100, 2100)], [(3, 20), (64, 300), (30, 300)], [(2, 8), (16, 30), (16, 30), (16, 70)]]
        return self.argument([self.size(*centres) for centres in self.choice(shapes)], dtype)

    def long_reduction(self):
        x = self.long_array(self.choice([dtype for dtype in DTYPES if "float16" not in dtype]))
        axes = tuple(sorted(self.random.sample(range(x.ndim), self.choice([1, 1, self.random.randint(1, x.ndim)]))))
        operand = self.choice(["{0}", "{0}", "({0} * {0})", "{0}.T", "{0}[::-1]", "np.maximum({0}, {0}[:1])"])
        options = [f"np.{name}({operand}, {axes})" for name in ("sum", "sum", "sum", "max", "min", "count_nonzero")]
        options += [f"np.{name}({operand}, {axes[0]})" for name in ("argmax", "argmin", "cumsum")]
        options += [f"{{0}} - np.max({{0}}, {axes}, keepdims=True)"]
        if x.is_float and not self.has_specials:
            options += [f"{{r}} = np.sum({operand} * (1 + 2j), {axes}); {{r}} = {{r}}.real - 3 * {{r}}.imag"]
        self.add(self.choice(options), x)

    def long_scatter(self):
        dtype, count = self.choice(["float32", "float64", "int32", "int64", "uint8"]), self.size(3000, 70_000, 200_000)
        places, rest = self.around(1, 10, 256, 5000), self.choice([[], [], [], [3], [20]])
        table, updates = self.argument([places, *rest], dtype), self.argument([count, *rest], dtype)
        at = self.argument([count], self.choice(["int32", "int64"]), self.between(-places, places - 1))
        updating = [f"np.{name}.at({{r}}, {{1}}, {{2}})" for name in ("add", "add", "subtract", "maximum", "minimum")]
        updating += ["np.add.at({r}, {1}, 1)", "{r}[{1}] = {2}", "{r}[{1}] += {2}"]
        self.add("{r} = {0}.copy(); " + self.choice(updating), table, at, updates)

    def ordering(self):
        """The ops that have a kernel. NumPy's own sorts are host tasks."""
        dtype = self.choice([name for name in DTYPES if name not in ("bool", "bfloat16")])  # whose NaNs NumPy misplaces
        shape = [self.size(1, 5, 70), self.size(3, 12, 50, 100, 1000, 5000)][:: self.choice([1, 1, -1])]
        x, axis = self.argument(shape, dtype, super().data), self.choice([0, 1])
        k, keys = self.random.randint(1, min(x.shape[axis])), "{0}"
        if self.chance(0.3):
            template, first = (
                f"es.TopKV2({{0}}, {k}, dim={axis}, largest=False)[1].astype(int64)",
                f"[{':, ' * axis}:{k}]",
            )
        else:
            keys, first = self.choice([keys, "-{0}" if x.is_float else "~{0}"]), ""
            template = f"es.Sort({{0}}, axis={axis}, descending={keys != '{0}'})[1]"
        self.add(template, x, oracle=f"np.argsort({keys}, {axis}, kind='stable'){first}")

    # Attention

    def cached_attention(self):
        dtype, width = self.choice(["float32", "float32", "float64"]), self.around(8, 32, 64, 128)
        batch, heads, sharing = self.choice([1, 1, 2]), self.choice([1, 2, 3]), self.choice([1, 1, 3])
        rows, keys = self.size(1, 1, 5, 40, 200), self.size(12, 70, 300, 1100)
        require(batch * heads * sharing * max(rows) * max(keys) <= 500_000)
        q, k = (
            self.argument([batch, heads, sharing, rows, width], dtype),
            self.argument([batch, heads, 1, keys, width], dtype),
        )
        v = self.argument([batch, heads, 1, keys, self.choice([width, self.around(4, 40)])], dtype)
        count = self.argument([self.choice([1, batch]), 1, 1, 1, 1], "int64", self.between(0, self.choice(keys) + 1))
        key, row = "np.arange({1}.shape[-2], like={1})", "np.arange({0}.shape[-2], like={0})[:, None]"
        seen = [
            f"{key} < {{3}}",
            f"{key} <= {row} + {{3}}",
            f"abs({key} - {row} - {{3}}) < 40",
            f"({key} + {row}) % 3 > 0",
        ]
        seen, hidden = self.choice(seen), self.choice(["-np.inf", "-1e30", "np.finfo(float32).min"])
        scores = f"{{0}} @ {{1}}.mT {self.choice(['* %r', '/ (1 / %r)']) % (0.25 / math.sqrt(width))}"
        scores = self.choice([scores, scores, f"np.tanh({scores}) * 3"])
        masked = [f"np.where({seen}, {scores}, {hidden})", f"{scores} + np.where({seen}, 0, {hidden}).astype({dtype})"]
        powers = f"{{r}} = {self.choice([scores, *masked * 2])}; {{r}} = np.exp({{r}} - {{r}}.max(-1, keepdims=True))"
        weights = self.choice(["{r}", "{r}", "np.where({r} != {r}, 0, {r})"])
        values = self.choice(["{2}", f"np.where({key}[:, None] {self.choice(['<', '<='])} {{3}}, {{2}}, 0)"])
        template = f"{powers}; {{r}} = {{r}} / {{r}}.sum(-1, keepdims=True); {{r}} = {weights} @ {values}"
        self.add(template, q, k, v, count, rule=within(200 * np.finfo(dtype).eps), rounds=True)

    # Convolutions

    def image(self, sides, channels, dtype="float32"):
        return self.argument(
            [self.choice([1, 1, 2, self.size(2)]), self.size(*sides), self.size(*sides), channels], dtype
        )

    def convolved(self, x, outputs, taps=3, groups=1, stride=1):
        """A layer, or now and then one of its gradients."""
        channels, pad = x.shape[-1][0], self.choice([taps // 2] * 3 + [0])
        require(max(a.size for a in x.arrays) * taps**2 * outputs // groups <= _MAX_PRODUCTS)
        require(min(*x.shape[1], *x.shape[2]) + 2 * pad >= taps)
        w = self.weights([taps, taps, channels // groups, outputs], x.dtype.name, self.between(-2, 2))
        how = f"strides=(1, {stride}, {stride}, 1), pads={(pad,) * 4}, groups={groups}"
        rounding = {"rule": within(_WINOGRAD_ERROR), "rounds": True} if (taps, groups, stride) == (3, 1, 1) else {}
        if self.has_specials or (stride, 2 * pad + 1) != (1, taps) or self.chance(0.6):
            oracle = f"convolution({{0}}, {{1}}, {stride}, {pad})"
            return self.add(f"es.Conv2D({{0}}, {{1}}, {how})", x, w, oracle=oracle, **rounding)
        cotangent, side = self.argument([*x.shape[:3], outputs], x.dtype.name), self.choice([0, 1])
        template = f"ge.vjp(lambda x, w: es.Conv2D(x, w, {how}), {{0}}, {{1}})[1]({{2}})[{side}]"
        oracle = f"convolution_gradients({{0}}, {{1}}, {{2}}, {pad})[{side}]"
        return self.add(template, x, w, cotangent, oracle=oracle, **rounding)

    def winograd(self):
        self.convolved(self.image([7, 14, 28, 40], self.around(36, 48, 64, 100)), self.around(36, 48, 64, 100))

    def grouped_convolution(self):
        groups, width = self.choice([2, 3, 4, 8, 32]), self.choice([1, 2, 3, 4, 4, 8, 16])
        x = self.image([5, 14, 30], groups * width, self.choice(["float32"] * 5 + ["float64"]))
        self.convolved(
            x, groups * self.choice([width, width, 4]), self.choice([1, 3, 3, 5]), groups, self.choice([1, 1, 2])
        )

    def chain(self):
        """A pointwise convolution with a large result, and something that slides over that."""
        side, wide = self.choice([(48, 96), (56, 144), (80, 48), (112, 32)])
        wide, x = (
            self.around(wide),
            self.argument(
                [self.choice([1, 2, self.size(2)]), self.around(side), self.around(side), self.around(3, 16, 24)],
                "float32",
            ),
        )
        w = self.weights([x.shape[-1], wide], "float32", self.between(-2, 2))
        y = self.add(self.choice(["np.clip({0} @ {1}, 0, 6)", "np.maximum({0} @ {1}, 0)", "{0} @ {1}"]), x, w)
        taps, stride = self.choice([3, 3, 5]), self.choice([1, 2])
        if self.chance(0.7):
            self.convolved(y, wide, taps, wide, stride)
        else:
            self.add(f"{_WINDOWS}({{0}}, (3, 3), (1, 2))[:, ::2, ::2].{self.choice(['max', 'sum'])}((4, 5))", y)


_FAMILIES = {
    Kernels.product: 8,
    Kernels.byte_product: 3,
    Kernels.quantised_weights: 3,
    Kernels.narrowed_layers: 2,
    Kernels.long_reduction: 6,
    Kernels.long_scatter: 3,
    Kernels.ordering: 2,
    Kernels.cached_attention: 6,
    Kernels.winograd: 2,
    Kernels.grouped_convolution: 3,
    Kernels.chain: 2,
}
