"""Seeded random NumPy programs, with a bound on how far a correct result may lie from NumPy's.

A program grows line by line, and NumPy evaluates each line for every call that will be made. A line that NumPy
refuses is dropped. A value is either exact, so that any correct evaluation gives the same numbers, or has an
absolute error bound for each element. Only ops with a rule for that bound take inexact operands, so nothing
discontinuous ever sees one. No op depends on the sign of a zero, which the order of a reduction may change.
"""

import contextlib
import itertools
import math
import re
import textwrap
from dataclasses import dataclass

import numpy as np

import ge
from tests.fuzz.bounds import FLOATS, INTEGERS, NAMES, evaluate, joining_a_sum, moved, smooth, softmax_powers, summed
from tests.fuzz.draws import Draws, Named, Unsuitable, require
from tests.fuzz.steps import LAYOUTS, NAME, Steps
from tests.fuzz.templates import EVIDENT, OF_ANY_NUMBERS, OF_FLOATS, OF_INTEGERS, OF_WHOLE_NUMBERS

DTYPES = ["bool", *INTEGERS, "int32", *FLOATS, *FLOATS, *["float32"] * 8]

_SMALL_SIZES = [1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 7, 8, 9, 16, 17, 33]
_WIDE_SIZES = [1, 2, 6, 8, 12, 16, 20, 24, 31, 32, 48, 65]
_LARGE_SHAPES = [(70_001,), (300, 300), (257, 515), (3, 40_003), (20_011, 5), (4, 129, 129), (67, 3, 1030), (2100, 70)]
_HUGE_SHAPES = [(1030, 1100), (18, 70_001), (70_001, 17), (3, 350, 1100), (1_200_003,)]  # too large for a cache
_ROWS = (1, 2, 6, 12, 24, 48, 100, 200, 520)
_WIDTHS = (3, 16, 32, 64, 128, 256, 512, 1100, 2500)
_MAX_PRODUCTS = 60_000_000
_MAX_ELEMENTS, _MAX_HUGE_ELEMENTS = 700_000, 2_000_000
_MAX_RELATIVE_ERROR = 0.05  # a value known less well than this would prove little
_FUNCTION_ULPS = 8  # NumPy's own error and ours together


@dataclass(eq=False)
class Value(Named):
    errors: list | None = None
    is_traced: bool = True  # otherwise NumPy computes it from constants, and a traced value cannot index it
    depth: int = 0  # of a product that it comes from, whose sum may take in what is added to it

    @property
    def is_float(self):
        return self.dtype.name in FLOATS

    @property
    def is_half(self):
        return self.is_float and self.dtype.itemsize == 2


class Program(Draws):
    """`steps` is the program."""

    def __init__(self, seed):
        super().__init__(seed)
        self.is_large, self.has_specials = self.chance(0.15), self.chance(0.3)
        self.is_huge = self.is_large and self.chance(0.15)
        self.is_degenerate = self.chance(0.3)  # many empty axes and evident operands, which invite simplification
        self.is_layered = self.chance(0.25)  # mostly products, at the sizes of a network's layers
        # With one output and one user for each value, whole chains fuse. Wide sizes fill vectors and tiles.
        self.is_chain, self.sizes = self.chance(0.4), _WIDE_SIZES if self.chance(0.4) else _SMALL_SIZES
        self.call_count = 6 if self.chance(0.4) else 1
        self.dtypes = [self.choice(DTYPES) for _ in range(self.choice([1, 2, 4]))]
        self.parameters, self.constants = [], []
        self.dynamic, self.layouts, self.bounds, self.options = {}, {}, {}, {}
        self.namespaces = [dict(NAMES) for _ in range(self.call_count)]
        self.values, self.lines, self.used, self.depth = [], [], set(), 0
        self.serial = itertools.count()
        self.build()
        unused = [value for value in self.values if value not in self.used]
        outputs = [self.values[-1], *unused[-5:-1], *self.random.choices(self.values, k=self.choice([0, 1, 2]))]
        self.steps = Steps(
            self.lines,
            self.parameters,
            self.constants,
            [value.name for value in outputs[: 1 if self.is_chain else None]],
            {name: [space.get(name) for space in self.namespaces] for name in self.namespaces[0] if NAME.match(name)},
            self.bounds,
            self.dynamic,
            self.layouts,
            [name for name in self.parameters if name[0] == "x" and self.chance(0.25)],
            self.options,
        )

    def build(self):
        while not self.values:
            with contextlib.suppress(Unsuitable):
                dtype = "float32" if self.is_layered and self.chance(0.6) else None
                self.values.append(self.given_array(self.first_shape(), dtype, constant=0))
        if self.is_layered:
            self.grow(_LAYERS, self.random.randint(1, 2))
        count = self.choice([0, 0, 1, 2]) if self.is_layered else self.random.randint(2, 6 if self.is_chain else 12)
        self.grow(STEPS, count)

    # Choices

    def has_room(self, elements):
        return elements <= (_MAX_HUGE_ELEMENTS if self.is_huge else _MAX_ELEMENTS)

    def pick(self, suits=lambda value: True, exact=False):
        """A value in scope. Recent ones are likelier, so that programs are deep."""
        options = [v for v in self.values if suits(v) and not ((exact or self.depth) and v.errors)]
        if self.is_chain and self.chance(0.9):
            return self.choice(options[-1:])
        return self.choice(options[-2:] if self.chance(0.6) else options)

    def pick_array(self, ndim=1, exact=False):
        return self.pick(lambda value: value.ndim >= ndim, exact)

    def new_size(self, first=None):
        if not first:
            first = self.choice([0, 1] if self.chance(0.25 if self.is_degenerate else 0.03) else self.sizes)
        if self.call_count == 1 or (self.symbols and self.chance(0.5)):
            return self.fixed(first)
        sizes = [first, self.choice([2, 6, 11, 19]), 1, self.choice([0, 3]), *self.random.sample(range(2, 35), 2)]
        self.random.shuffle(sizes)
        self.symbols.setdefault(tuple(sizes), f"n{len(self.symbols)}")
        return tuple(sizes)

    def first_shape(self):
        large = _HUGE_SHAPES if self.is_huge else _LARGE_SHAPES
        wanted = self.choice(large) if self.is_large else [None] * self.choice([1, 2, 2, 2, 3, 3, 4])
        if self.is_layered:
            wanted = [*self.choice([[], [], [1], [3], [2, 2]]), self.around(*_ROWS), self.around(*_WIDTHS)]
        elif self.is_large and self.chance(0.5):
            wanted = [self.around(size) for size in wanted]
        sizes = {}
        for axis in self.random.sample(range(len(wanted)), len(wanted)):
            sizes[axis] = self.choice(list(sizes.values())) if sizes and not wanted[axis] and self.chance(0.3) else None
            sizes[axis] = sizes[axis] or self.new_size(wanted[axis])
        return [sizes[axis] for axis in range(len(wanted))]

    # Inputs

    def data(self, shape, dtype):
        if dtype == "bool":
            array = self.numbers.random(shape) < 0.5
        elif dtype in INTEGERS:
            limits = np.iinfo(dtype)
            low, high = (limits.min, limits.max) if self.chance(0.3) else (max(limits.min, -9), 9)
            array = self.numbers.integers(low, high, shape, dtype, endpoint=True)
        else:
            array = self.numbers.normal(0, 2, shape) if self.chance(0.7) else self.numbers.integers(-8, 9, shape) / 2
        array = np.array(array).astype(NAMES.get(dtype, bool))
        if self.is_degenerate and self.chance(0.15):
            array[...] = self.choice([0, 1])
        return self.spiced(array)

    def spiced(self, array):
        """`array`, perhaps with a few numbers at the edge of its dtype."""
        if self.has_specials and array.size and array.dtype != bool:
            limits = array.dtype.name in INTEGERS and np.iinfo(array.dtype)
            specials = [limits.min, limits.max, 0] if limits else [np.nan, np.inf, -np.inf, -0.0]
            for _ in range(self.choice([0, 1, 3])):
                array.flat[self.random.randrange(array.size)] = self.choice(specials)
        return array

    def new_array(self, shape, dtype=None):
        x = self.given_array(shape, dtype)
        if not (self.is_degenerate and self.chance(0.5)):
            return x
        value = self.add(self.choice(EVIDENT), x)
        self.values = [other for other in self.values if other is not value]  # it is an operand, not a result
        return value

    def new_view(self, shape, dtype):
        """A new array that lies in memory in one of the ways that products read by different paths."""
        kind, axes = self.choice(["plain", "plain", "swapped", "swapped", "permuted", "sliced"]), [*range(len(shape))]
        if kind == "swapped":
            axes[-2:] = axes[:-3:-1]
        elif kind != "plain":
            self.random.shuffle(axes)
        stored, index = [shape[axis] for axis in axes], [":"] * len(axes)
        if kind == "sliced" and self.is_fixed(stored[axis := self.random.randrange(len(axes))]):
            size = stored[axis][0]
            index[axis], size = self.choice([("3:", size + 3), ("::2", 2 * size), ("::-1", size)])
            stored[axis] = self.fixed(size)
        x = self.new_array(stored, dtype)
        return (
            x if kind == "plain" else self.move(f"{{0}}[{', '.join(index)}].transpose({np.argsort(axes).tolist()})", x)
        )

    def given_array(self, shape, dtype=None, constant=0.4, data=None):
        """An argument, or with that probability a closed-over `constant`. Sizes that neither can have become 1."""
        shape = [size if self.is_fixed(size) or size in self.symbols else self.fixed(1) for size in shape]
        shapes = [tuple(size[call] for size in shape) for call in range(self.call_count)]
        require(self.has_room(max(map(math.prod, shapes))))
        dtype = dtype or self.choice(self.dtypes)
        is_constant = len(set(shapes)) == 1 and self.chance(constant)
        name = f"{'k' if is_constant else 'x'}{next(self.serial)}"
        arrays = [(data or self.data)(one, dtype) for one in shapes[: 1 if is_constant else None]]
        if shape and not data:
            varies = self.chance(0.1)  # seldom, since each layout is compiled anew
            self.layouts[name] = [self.layout() for _ in arrays] if varies else [self.layout()] * len(arrays)
            arrays = [LAYOUTS[layout](x) for layout, x in zip(self.layouts[name], arrays, strict=True)]
        if is_constant:
            self.constants.append(name)
            if name in self.layouts:
                self.layouts[name] *= self.call_count
            arrays, is_traced = self.bind(name, arrays * self.call_count).arrays, self.chance(0.3)
            return Value(f"ge.constant({name})" if is_traced else name, arrays, is_traced=is_traced)
        self.parameters.append(name)
        if axes := self.symbolic_axes(shape):
            self.dynamic[name] = axes
        return self.bind(name, arrays)

    def layout(self):
        return self.choice(["plain"] * 3 + [*LAYOUTS])

    def scalar(self, options=(0, 1, 2, 3, -1, 7, 0.5, -1.5, 0.1, 1.0, 0.0, True)):
        """The text of a Python number: a literal, or an argument."""
        number = self.choice(options)
        if self.chance(0.75):
            return f"({number})"
        name = f"s{next(self.serial)}"
        self.parameters.append(name)
        for namespace in self.namespaces:
            namespace[name] = number
        return name

    def bind(self, name, arrays):
        for namespace, array in zip(self.namespaces, arrays, strict=True):
            namespace[name] = array
        return Value(name, arrays)

    def partner(self, shape, exact=False, dtype=None):
        """A value that broadcasts to `shape`."""
        one = self.fixed(1)

        def fits(value):
            pairs = zip(reversed(value.shape), reversed(shape), strict=False)
            return value.ndim <= len(shape) and all(own in (size, one) for own, size in pairs)

        if dtype is None and self.chance(0.3 if self.is_chain else 0.65):
            with contextlib.suppress(Unsuitable):
                return self.pick(fits, exact)
        kept = shape[self.choice([0, 0, 1, 2]) :]
        return self.new_array([one if self.chance(0.25) else size for size in kept], dtype)

    # Lines

    def execute(self, line, names):
        try:
            for namespace in self.namespaces:
                exec(line, namespace)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            if isinstance(error, ge.GEError):
                raise
            raise Unsuitable from None
        values = [Value(name, [np.asarray(space[name]) for space in self.namespaces]) for name in names]
        require(all(self.has_room(x.size) and x.ndim <= 5 for value in values for x in value.arrays))
        require(all(x.dtype == value.dtype and x.dtype.name in DTYPES for value in values for x in value.arrays))
        return values

    def add(self, template, *operands, rule=None, rounds=False, oracle=None):
        """Add a line. `rule` bounds its error, which it has if an operand has one or if the op itself `rounds`.

        `oracle` is another template for the same value, where NumPy cannot evaluate this one, or only slowly.
        """
        name = f"v{next(self.serial)}"
        line, evaluated = (
            (text if "{r}" in text else "{r} = " + text).format(*operands, r=name)
            for text in (template, oracle or template)
        )
        (value,) = self.execute(evaluated, [name])
        if value.dtype.name in ("float32", "float64"):
            value.depth = max(operand.depth for operand in operands)
            if value.depth and re.search(r" [+-]=? |add\.at", template):
                rule, rounds = rule and joining_a_sum(rule, value.depth), True
            if " @ " in template or "einsum" in template:
                value.depth = max(max(size) for operand in operands for size in operand.shape)
        if any(operand.errors for operand in operands) or (rounds and value.is_float):
            require(rule and value.is_float and not self.depth)
            value.errors = [self.bound(rule, value, operands, call) for call in range(self.call_count)]
            self.bounds[name] = value.errors
        self.lines.append(line)
        value.is_traced = any(operand.is_traced for operand in operands)
        self.values += [value] if value.is_traced else []
        self.used.update(operands)
        return value

    def bound(self, rule, value, operands, call):
        arrays = [operand.arrays[call].astype(np.float64) for operand in operands]
        errors = [o.errors[call] if o.errors else np.zeros(x.shape) for o, x in zip(operands, arrays, strict=True)]
        result = value.arrays[call].astype(np.float64)
        error = np.where(np.isfinite(result), rule(value.arrays[call], arrays, errors), 0)
        scale = np.max(abs(result), where=np.isfinite(result), initial=1)
        require(np.all(error <= _MAX_RELATIVE_ERROR * scale))
        return error

    def move(self, template, *operands):
        return self.add(template, *operands, rule=moved(template))

    def compute(self, template, *operands, ulps=None):
        return self.add(template, *operands, rule=smooth(template, ulps or 1), rounds=bool(ulps))

    def total(self, template, *operands, terms):
        return self.add(template, *operands, rule=summed(template, terms), rounds=True)

    def whole(self, x, terms):
        """`x` as small whole numbers, of which `terms` products add up exactly in any order."""
        if not x.is_float:
            return x
        widen = ".astype(float32)" if x.is_half and terms > 28 else ""
        return self.add(f"np.clip(np.rint({{0}}{widen}), -3, 3)", x)

    def cast(self, x, dtype):
        if x.is_float and dtype in INTEGERS:  # out of range, the result is undefined
            low = 0 if dtype[0] == "u" else -100
            return self.add(f"np.clip(np.where(np.isnan({{0}}), 0, {{0}}), {low}, 100).astype({dtype})", x)
        return self.add(f"{{0}}.astype({dtype})", x, rule=smooth("{0}"))

    def indices(self, x, axis, shape=None):
        """Valid positions along an axis, from either end."""
        require(min(x.shape[axis]) > 0)
        if shape is None:
            shape = [self.new_size() for _ in range(self.choice([0, 1, 1, 2]))]
        raw = self.new_array(shape, self.choice(["int32", "int64"]))
        size = f"{{1}}.shape[{axis}]"
        if not raw.is_traced:
            raw = Value(f"ge.constant({raw})", raw.arrays)
        return self.add(f"{{0}} % (2 * {size}) - {size}", raw, Value(x.name, x.arrays))

    def subscript(self, x, may_insert=True):
        def entry(size):
            if min(size) > 0 and self.chance(0.2):
                return str(self.random.randrange(-min(size), min(size)))
            text = self.choice([":", ":", "::-1", "1:", ":-1", "::2", "1::3", ":3", "-2:", "::-2", "-2::-1", "1:-1"])
            return f"None, {text}" if may_insert and self.chance(0.1) else text

        return ", ".join(map(entry, x.shape))

    # Steps

    def arithmetic(self):
        x = self.pick()
        template = self.choice(["{0} + {1}", "{0} - {1}", "{1} - {0}", "{0} * {1}", "{0} / (abs({1}) + 1)"])
        template = template if self.chance(0.8) else self.choice(["np.maximum({0}, {1})", "np.minimum({0}, {1})"])
        if self.chance(0.25):
            self.compute(template.format("{0}", self.choice([0, 1, 2, 0.5, -1.5])), x)
        else:
            self.compute(template, x, self.partner(x.shape))

    def discontinuous(self):
        x = self.pick(exact=True)
        options = ["{0} < {1}", "{0} >= {1}", "{0} == {1}", "{0} != {1}", "np.logical_xor({0}, {1})", "{0} * {1}"]
        options += ["{0} + {1}", "{0} / abs({1})", "{0} // abs({1})", "{0} % abs({1})", "np.fmax({0}, {1})"]
        if not x.is_float:
            options += ["{0} & {1}", "{0} | {1}", "{0} ^ {1}", "{0} << ({1} & 7)", "{0} >> ({1} & 7)"]
        if self.chance(0.35):
            self.add(self.choice(options).format("{0}", self.scalar()), x)
        else:
            self.add(self.choice(options), x, self.partner(x.shape, exact=True))

    def unary(self):
        x = self.pick()
        if self.chance(0.5):
            self.compute(self.choice(["-{0}", "abs({0})", "{0} * {0}", "np.maximum({0}, 0)", "np.clip({0}, 1, 3)"]), x)
        else:
            names = ["floor", "ceil", "rint", "trunc", "sign", "isnan", "isinf", "isfinite", "invert", "logical_not"]
            self.add(f"np.{self.choice([*names, 'sqrt', 'square'])}({{0}})", x)

    def transcendental(self):
        x = self.pick()
        options = ["np.tanh({0})", "np.exp(np.minimum({0}, 4))", "np.log(abs({0}))", "np.log1p(abs({0}))"]
        options += [] if x.errors else ["np.sin({0})", "np.cos({0})"]
        template = self.choice(options)
        require(x.is_float or "abs" not in template)  # an integer's abs can be negative
        require(not x.errors or template != "np.log(abs({0}))")
        self.compute(template, x, ulps=_FUNCTION_ULPS)

    def rare_function(self):
        x = self.pick(exact=True)
        if not x.is_float:
            self.add(self.choice(OF_INTEGERS), x, self.partner(x.shape, exact=True, dtype=x.dtype.name))
        elif "{1}" in (template := self.choice(OF_FLOATS)):
            self.compute(template, x, self.partner(x.shape, exact=True, dtype=x.dtype.name), ulps=_FUNCTION_ULPS)
        else:
            power = self.choice([2, 1, 0.5, -1, 3, 1.5])
            line = template.replace("POWER", self.scalar([power])) if "POWER" in template else template
            self.add(line, x, rule=smooth(template.replace("POWER", str(power)), _FUNCTION_ULPS), rounds=True)

    def custom_kernel(self):
        x = self.pick(lambda value: value.dtype.name in ("float32", "int32") and not self.depth, exact=True)
        oracle = "(np.cumsum({0} > 1) % 100).astype({0}.dtype).reshape({0}.shape)"
        self.add("RunningCount({0}.ravel(), above=1).reshape({0}.shape)", x, oracle=oracle)

    def conversion(self):
        self.cast(self.pick(), self.choice(DTYPES))

    def where(self):
        x = self.pick()
        mask = self.add(f"{{0}} > {self.choice([0, 1])}", self.partner(x.shape, exact=True))
        if not x.errors and self.chance(0.3):
            self.add(f"np.where({{0}}, {{1}}, {self.scalar([0, 1, 0.5, 2.0])})", mask, x)
        else:
            self.add("np.where({0}, {1}, {2})", mask, x, self.partner(x.shape), rule=smooth("np.where({0}, {1}, {2})"))

    def reduction(self):
        x = self.pick_array()
        axes = tuple(sorted(self.random.sample(range(x.ndim), self.choice([1, 1, self.random.randint(1, x.ndim)]))))
        terms = math.prod(max(x.shape[axis]) for axis in axes)
        keepdims = self.chance(0.5)
        how = f"({{0}}, axis={axes}, keepdims={keepdims})"
        kind = self.choice(["sum", "sum", "sum", "mean", "max", "min", "any", "all", "prod", "argmax", "argmin"])
        if kind in ("max", "min"):
            y = self.add(f"np.{kind}{how}", x, rule=moved(f"np.max{how}"))
        elif kind.startswith("arg"):
            y = self.add(f"np.{kind}({{0}}, axis={self.choice([None, axes[0], axes[0]])}, keepdims={keepdims})", x)
        elif kind == "mean" or (kind == "sum" and (x.errors or (terms < 100 and self.chance(0.4)))):
            y = self.total(f"np.{kind}{how}", x, terms=terms)
        else:
            require(kind != "prod" or not x.is_float)
            y = self.add(f"np.{kind}{how}", self.whole(x, terms) if kind == "sum" else x)
        if keepdims and self.chance(0.6):
            self.compute(self.choice(["{0} - {1}", "{0} * {1}"]), x, y)

    def softmax(self):
        x = self.pick(lambda value: value.ndim and value.is_float and not self.depth)
        self.normalised_powers(x, self.choice([-1, self.axis(x)]))

    def normalised_powers(self, x, axis):
        how = f"({{0}}, axis={axis}, keepdims=True)"
        shifted = self.compute("{0} - {1}", x, self.move(f"np.max{how}", x))
        powers = self.add("np.exp({0})", shifted, rule=softmax_powers(_FUNCTION_ULPS), rounds=True)
        return self.compute("{0} / {1}", powers, self.total(f"np.sum{how}", powers, terms=max(x.shape[axis])))

    def normalization(self):
        x = self.pick(lambda value: value.ndim and value.is_float and not self.depth)
        axis = self.choice([-1, self.axis(x)])
        mean, terms = f"np.mean({{0}}, axis={axis}, keepdims=True)", max(x.shape[axis])
        centred = self.compute("{0} - {1}", x, self.total(mean, x, terms=terms))
        variance = self.total(mean, self.compute("{0} * {0}", centred), terms=terms)
        self.compute("{0} / np.sqrt({1} + 0.5)", centred, variance, ulps=3)

    def along_axis(self):
        x = self.pick_array()
        axis = self.axis(x)
        template = self.choice(["np.cumsum({0}, axis=%d)", "np.sort({0}, axis=%d)", "np.maximum.accumulate({0}, %d)"])
        template = self.choice([template, template, "np.argsort({0}, axis=%d, kind='stable')"]) % axis
        if "cumsum" not in template:
            require(x.dtype.name != "bfloat16" or "sort" not in template)  # NumPy cannot order its NaNs
            self.add(template, x)
        elif x.errors:
            self.total(template, x, terms=max(x.shape[axis]))
        else:
            self.add(template, self.whole(x, max(x.shape[axis])))

    def matmul(self):
        a = self.pick_array()
        inner, terms = a.shape[-1], max(a.shape[-1])
        columns = self.new_size(self.choice([24, 65, 130]) if self.is_large or self.chance(0.2) else None)
        batch = [self.choice([size, self.fixed(1)]) for size in a.shape[:-2]] if self.chance(0.5) else []
        dtype = a.dtype.name if self.chance(0.8) else None
        template, kind = "{0} @ {1}", self.choice(["plain", "plain", "transposed", "itself", "vector", "left", "old"])
        if kind == "itself":
            template, b = self.choice(["{0} @ np.swapaxes({1}, -1, -2)", "np.swapaxes({0}, -1, -2) @ {1}"]), a
            require(a.ndim > 1 and max(x.size // max(min(x.shape[-2:]), 1) * max(x.shape) for x in a.arrays) < 10**6)
            terms = max(terms, *a.shape[-2])
        elif kind == "old":
            b = self.pick(lambda value: value.ndim > 1 and value.shape[-2] == inner and value is not a)
        elif kind == "left":
            template, terms = "{1} @ {0}", max(a.shape[-min(a.ndim, 2)])
            b = self.new_array([*batch, columns, a.shape[-min(a.ndim, 2)]], dtype)
        elif kind == "transposed":
            template, b = "{0} @ np.swapaxes({1}, -1, -2)", self.new_array([*batch, columns, inner], dtype)
        else:
            b = self.new_array([inner] if kind == "vector" else [*batch, inner, columns], dtype)
        require(kind != "old" or self.has_room(max(x.size for x in a.arrays) * max(x.size for x in b.arrays) // 100))
        if not (a.is_float or b.is_float) and np.result_type(a.dtype, b.dtype).kind != "f":  # as uint64 and int8 give
            y = self.add(template, a, b)
        elif a.errors or b.errors or not (a.is_float and b.is_float) or (terms < 100 and self.chance(0.5)):
            y = self.total(template, a, b, terms=terms)
        else:
            y = self.add(template, self.whole(a, terms), self.whole(b, terms))
        if self.chance(0.5):
            self.compute(self.choice(["{0} + {1}", "np.maximum({0}, {1})"]), y, self.partner(y.shape))
        if self.chance(0.4):
            self.view()

    def layer(self):
        """A product with weights, and the epilogues that follow one in networks."""
        x = self.pick_array(2)
        x = self.new_view(x.shape, x.dtype.name) if self.chance(0.25) else x
        inner, terms = x.shape[-1], max(x.shape[-1])
        columns = inner if self.chance(0.25) else self.new_size(self.around(*_WIDTHS))
        require(max(a.size for a in x.arrays) * max(columns) <= _MAX_PRODUCTS // (1 if x.dtype.char in "fd" else 8))
        batch, is_transposed = x.shape[:-2] if self.chance(0.15) else (), self.chance(0.3)
        shape, right = [*batch, *[inner, columns][:: -1 if is_transposed else 1]], "{1}" + ".mT" * is_transposed
        if self.chance(0.2):
            a, b = self.cast(x, self.choice(["uint8", "int8"])), self.new_array(shape, self.choice(["int8", "uint8"]))
            zeros = [self.choice(["", "", " - 3", " - 128"]) for _ in "ab"]
            y = self.add(f"({{0}}.astype(int32){zeros[0]}) @ ({right}.astype(int32){zeros[1]})", a, b)
            y = self.add("{0}.astype(float32) * 0.01", y) if self.chance(0.6) else y
        else:
            weights = self.new_array(shape, self.choice([x.dtype.name] * 5 + ["float16", "bfloat16", "int8"]))
            if weights.dtype != x.dtype:
                weights = self.cast(weights, x.dtype.name)
            if x.errors or (x.is_float and not x.is_half and self.chance(0.4)):
                y = self.total(f"{{0}} @ {right}", x, weights, terms=terms)
            else:
                y = self.add(f"{{0}} @ {right}", self.whole(x, terms), self.whole(weights, terms))
        for _ in range(self.choice([0, 1, 2, 2, 3])):
            y = self.epilogue(y)

    def deep_windows(self):
        """A layer whose rows are windows, each of several separate runs, and often too deep to take at once."""
        lines, run = self.choice([2, 3, 4, 8, 16]), self.around(40, 150, 300, 700)
        x = self.given_array([self.fixed(lines + self.around(1, 12, 40)), self.fixed(run + 1)], constant=0)
        x = self.whole(x, lines * run)
        x = self.move(f"np.lib.stride_tricks.sliding_window_view({{0}}, {lines}, 0).mT[..., 1:]", x)
        x = self.move(f"{{0}}.reshape(-1, {lines * run})", x)
        weights = self.new_view([self.fixed(lines * run), self.new_size(self.around(3, 16, 64))], x.dtype.name)
        self.add("{0} @ {1}", x, self.whole(weights, lines * run))

    def epilogue(self, y):
        kind = self.choice(["bias", "bias", "residual", "residual", "bounds", "bounds", "other"])
        if kind == "bounds":
            bounds = ["np.maximum({0}, 0)", "np.maximum(0, {0})", "np.clip({0}, 0, 6)", "np.minimum({0}, 2)"]
            return self.compute(self.choice(bounds), y)
        if kind == "other":
            template = self.choice(["{0} * 0.125", "-{0}", "{0}.mT", "{0}[..., 1:]", "{0}[..., ::-1, :]", "tanh"])
            if template == "tanh":
                return self.compute("np.tanh({0} / 64)", y, ulps=_FUNCTION_ULPS)
            return self.compute(template, y)
        earlier = [v for v in self.values if (v.shape, v.dtype) == (y.shape, y.dtype) and v is not y]
        if kind == "residual" and earlier and self.chance(0.5):
            other = self.choice(earlier)
        else:
            shapes = (
                [y.shape[-1:]] * 4 + [[y.shape[-2], self.fixed(1)], []] if kind == "bias" else [y.shape, y.shape[-2:]]
            )
            other = self.new_array(self.choice(shapes), y.dtype.name)
        return self.compute(self.choice(["{0} + {1}", "{0} + {1}", "{1} + {0}", "{0} - {1}", "{0} * {1}"]), y, other)

    def attention(self):
        q = self.pick(lambda value: value.ndim > 1 and value.is_float and max(value.shape[-1]) <= 160)
        count, size = self.new_size(self.around(9, 33, 130, 600)), q.shape[-1]
        batch = [self.choice([one, one, self.fixed(1)]) for one in q.shape[:-2]]
        q = self.new_view(q.shape, q.dtype.name) if self.chance(0.5) else q
        k, v = (self.new_view([*batch, count, n], q.dtype.name) for n in (size, self.new_size(self.around(4, 64))))
        scores = self.compute(
            f"{{0}} * {0.25 / max(*size, 1) ** 0.5}", self.total("{0} @ {1}.mT", q, k, terms=max(size))
        )
        if self.chance(0.6):
            rows, keys = (f"np.arange({{0}}.shape[{axis}], like={{0}})" for axis in (-2, -1))
            seen = self.add(
                f"{keys} <= {rows}[:, None] + {self.choice([0, 5, 100])}", Value(scores.name, scores.arrays)
            )
            template = "np.where({0}, {1}, -np.inf)"
            scores = self.add(template, seen, scores, rule=smooth(template))
        self.total("{0} @ {1}", self.normalised_powers(scores, -1), v, terms=max(count))

    def contraction(self):
        x = self.pick_array(2)
        terms, x_letters = max(array.size for array in x.arrays), "abcde"[: x.ndim]
        axes = self.random.sample(range(x.ndim), self.random.randint(1, x.ndim))
        y = self.new_array([*(x.shape[axis] for axis in axes), self.new_size()], x.dtype.name)
        y_letters = "".join(x_letters[axis] for axis in axes) + "z"
        kept = [letter for letter in x_letters + "z" if self.chance(0.3 if letter in y_letters[:-1] else 0.9)]
        template = f"np.einsum('{x_letters},{y_letters}->{''.join(self.random.sample(kept, len(kept)))}', {{0}}, {{1}})"
        require(x.dtype.name != "bfloat16" and terms * max(y.shape[-1]) < 10**6)  # NumPy has no such einsum
        self.add(template, *(self.whole(operand, terms * max(y.shape[-1])) for operand in (x, y)))

    def windows(self):
        x = self.pick_array()
        axis, size = self.random.randrange(x.ndim), self.choice([2, 3, 5])
        y = self.move(f"np.lib.stride_tricks.sliding_window_view({{0}}, {size}, {axis})", x)
        y = self.move(f"{{0}}[{':, ' * axis}::{self.choice([1, 1, 2])}]", y)
        if self.chance(0.3):
            self.move("np.max({0}, axis=-1)", y)
        else:
            weights = self.new_array([self.fixed(size), *[self.new_size()] * self.choice([0, 1])], y.dtype.name)
            self.total("{0} @ {1}", y, weights, terms=size)

    def selection(self):
        """A size that depends on the data. It does not leave the line, where it could not be told from a symbol."""
        require(not self.depth)
        x = self.pick_array(exact=True)
        options = ["{0}[{0} > 1]", "np.flatnonzero({0} > 1)", "{0}[np.any({0} > 1, axis=tuple(range(1, {0}.ndim)))]"]
        chosen = self.choice(options)
        self.add(f"np.concatenate([({chosen} * 2).ravel()[::-1], {{0}}.ravel()])[np.arange({{0}}.size, like={{0}})]", x)

    def library(self):
        """One of NumPy's less common functions."""
        x = self.pick_array(exact=True)
        y, axis = self.partner(x.shape, exact=True, dtype=x.dtype.name), self.random.randrange(x.ndim)
        require(x.dtype.name != "bfloat16")  # NumPy lacks many of them, or cannot order its NaNs
        template = self.choice(OF_ANY_NUMBERS + OF_WHOLE_NUMBERS)
        require(not (self.depth and re.search("unique|bincount", template)))  # their sizes depend on data
        require("convolve" not in template or all(map(self.is_fixed, x.shape)))  # its graph depends on which is longer
        if re.search("kron|outer|convolve|inner|meshgrid|diagflat", template):
            require(self.has_room(max(max(a.size, b.size) for a, b in zip(x.arrays, y.arrays, strict=True)) ** 2))
        if template in OF_WHOLE_NUMBERS:
            x, y = (self.whole(operand, max(array.size for array in x.arrays)) for operand in (x, y))
        self.add(template.replace("AXIS", str(axis)), *[x, y][: 1 + ("{1}" in template)])

    def view(self):
        x = self.pick_array()
        order, axis = tuple(self.random.sample(range(x.ndim), x.ndim)), self.random.randrange(x.ndim)
        before, size, after = f"*{{0}}.shape[:{axis}]", f"{{0}}.shape[{axis}]", f"*{{0}}.shape[{axis + 1}:]"
        factor = self.choice([f for f in (2, 3, 4, 5, 7, 11) if all(n % f == 0 for n in x.shape[axis])] or [1])
        options = [
            *[f"np.transpose({{0}}, {order})", f"{{0}}[{self.subscript(x)}]"] * 3,
            *[f"{{0}}.reshape({before}, {size} // {factor}, {factor}, {after})"] * 2,
            f"{{0}}.reshape({before}, {size} * {{0}}.shape[{axis + 1}], *{{0}}.shape[{axis + 2}:])",
            "{0}.reshape({0}.shape[::-1])",
            f"{{0}}[{':, ' * axis}{self.choice([0, -1])}]",
            f"np.broadcast_to({{0}}[{':, ' * axis}0, None], {{0}}.shape)",
            "{0}.ravel()",
            "{0}.T",
            f"np.flip({{0}}, {axis})",
            f"np.roll({{0}}, {self.choice([1, -2, 5])}, {axis})",
            f"np.repeat({{0}}, {self.choice([2, 3])}, {axis})",
            f"np.tile({{0}}, {tuple(self.choice([1, 1, 2, 3]) for _ in order)})",
            f"np.broadcast_to({{0}}, ({self.choice([1, 3])}, *{{0}}.shape))",
            self.choice(["np.tril({0})", "np.triu({0}, 1)", "np.diagonal({0})"]) if x.ndim > 1 else "{0}",
        ]
        y = self.move(self.choice(options), x)
        if y.shape == x.shape and self.chance(0.5):
            self.compute("{0} + {1}", x, y)

    def join(self):
        x = self.pick_array()
        axis = self.random.randrange(x.ndim)
        if self.chance(0.35):
            widths = tuple((self.choice([0, 0, 1, 2]), self.choice([0, 0, 1, 3])) for _ in x.shape)
            mode = self.choice(["constant", "constant", "edge", "reflect", "wrap"])
            self.move(f"np.pad({{0}}, {widths}, '{mode}')", x)
            return
        others = (x.shape[:axis], x.shape[axis + 1 :])
        y = self.pick(lambda v: v.ndim == x.ndim and (v.shape[:axis], v.shape[axis + 1 :]) == others)
        if self.chance(0.3):
            y = self.new_array([*others[0], self.new_size(), *others[1]])
        pieces = self.choice(["[{0}, {1}]", "[{1}, {0}, {1}]"])
        self.move(f"np.{self.choice(['concatenate', 'concatenate', 'stack'])}({pieces}, {axis})", x, y)

    def gather(self):
        x = self.pick_array()
        axis = self.random.randrange(x.ndim)
        kind = self.choice(["take", "index", "pair", "along"])
        shape = [*x.shape[:axis], self.new_size(), *x.shape[axis + 1 :]] if kind == "along" else None
        at = [self.indices(x, axis, shape)]
        require(
            kind == "along"
            or all(self.has_room(i.size * a.size // a.shape[axis]) for i, a in zip(at[0].arrays, x.arrays, strict=True))
        )
        function = {"take": "np.take", "along": "np.take_along_axis"}.get(kind)
        template = f"{function}({{0}}, {{1}}, {axis})" if function else f"{{0}}[{':, ' * axis}{{1}}]"
        if kind == "pair" and axis < x.ndim - 1:
            at.append(self.indices(x, -1, at[0].shape[-1:]))
            template = f"{{0}}[{':, ' * axis}{{1}}, ..., {{2}}]"

        def rule(result, arrays, errors):
            return evaluate(template, [errors[0], *(positions.astype(int) for positions in arrays[1:])])

        self.add(template, x, *at, rule=rule)

    def update(self):
        x = self.pick_array(exact=True)
        copy, where = "{r} = {0}.copy(); ", self.subscript(x, may_insert=False)
        (part,) = self.execute(f"part = {x}[{where}]", ["part"])
        kind = self.choice(["assign", "add", "number", "self", "view", "mask", "scatter", "accumulate", "window"])
        if kind in ("assign", "add"):
            y = self.partner(part.shape, exact=True)
            y = y if y.dtype == x.dtype else self.cast(y, x.dtype.name)
            self.add(copy + f"{{r}}[{where}] {'=' if kind == 'assign' else '+='} {{1}}", x, y)
        elif kind == "number":
            self.add(copy + f"{{r}}[{where}] {self.choice(['=', '*=', '+='])} {self.scalar([0, 1, 3])}", x)
        elif kind == "self":
            options = ["{r}[1:] = {r}[:-1]", "{r}[:-1] += {r}[1:]", "{r} += {r}[::-1]", "{r}[...] = {r}.T"]
            self.add(copy + self.choice(options), x)
        elif kind == "view":
            self.add(copy + "{r}_view = {r}.T[::2]; {r}_view *= {r}_view", x)
        elif kind == "mask":
            self.add(copy + "{r}[{0} > 1] = 1", x)
        elif kind == "scatter":
            self.add(copy + "{r}[{1}] = {0}[0]", x, self.indices(x, 0))
        elif kind == "accumulate":  # half floats are summed in float32, and so round less often than NumPy's
            x = self.whole(x, 1) if x.is_half else x
            self.add(copy + "np.add.at({r}, {1}, True)", x, self.indices(x, 0))
        else:
            require(min(x.shape[0]) > 0)
            start = f"[{self.scalar([0, min(x.shape[0]) - 1])}{', 0' * (x.ndim - 1)}]"
            self.add(f"es.DynamicUpdateSlice({{0}}, {{0}}[-1:] * {{0}}[:1], {start})", x)

    # Control flow. The values of a body change from turn to turn, so only exact ops are used in one.

    @contextlib.contextmanager
    def body(self, initial):
        """Lines are added to a new body, whose parameters start as `initial`. Gives those, and the lines."""
        outer = self.values, self.lines
        parameters = [self.bind(f"c{next(self.serial)}", [x.copy() for x in value.arrays]) for value in initial]
        self.values, self.lines = [*self.values, *parameters], []
        self.depth += 1
        try:
            yield parameters, self.lines
        finally:
            self.values, self.lines = outer
            self.depth -= 1

    def like(self, model):
        """A value with the type of `model`: itself, another one, or something made from the latest."""
        if self.chance(0.6):
            with contextlib.suppress(Unsuitable):
                y = self.values[-1]
                if y.shape != model.shape:
                    y = self.add("np.max({0}, initial=0)", y) if self.chance(0.5) else self.partner(model.shape, True)
                y = y if y.dtype == model.dtype else self.cast(y, model.dtype.name)
                return self.add(self.choice(["{0} + {1}", "np.maximum({0}, {1})", "{0} - {1}"]), model, y)
        return self.pick(lambda value: (value.shape, value.dtype) == (model.shape, model.dtype), exact=True)

    def carried(self):
        require(self.depth < 2)
        first = self.pick(exact=True)
        twin = self.pick(lambda value: (value.shape, value.dtype) == (first.shape, first.dtype), exact=True)
        return [first, twin, self.pick(exact=True)][: self.choice([1, 2, 2, 3])]

    def advance(self, state):
        """Fill a body, and give the text of its next state."""
        if state[0].ndim and self.chance(0.4):
            line = f"{state[0]}[{self.subscript(state[0], may_insert=False)}] += True"
            self.execute(line, [])
            self.lines.append(line)
        self.grow(STEPS, self.random.randint(1, 3))
        following = [self.like(value) for value in state]
        if len(state) > 1 and self.chance(0.4):
            following[:2] = following[1], self.choice([following[0], state[0]])
        return _listed(following)

    def finish(self, definitions, targets, call, count, operands):
        """Add a control-flow op. `targets` is the left side, with a place for each of its `count` results."""
        names = [f"v{next(self.serial)}" for _ in range(count)]
        line = "\n".join([*definitions, f"{targets.format(*names)} = {call}"])
        self.values += self.execute(line, names)
        self.lines.append(line)
        self.used.update(operands)

    def cond(self):
        operands, definitions, name = self.carried(), [], f"branch{next(self.serial)}"
        flag = self.add(f"np.count_nonzero({{0}} > 0) % 2 == {self.choice([0, 1])}", self.pick(exact=True))
        for side in "ab":
            with self.body(operands) as (state, lines):
                lines.append(f"return {self.advance(state)}")
            definitions.append(_definition(name + side, state, lines))
        call = f"ge.cond({flag}, {name}a, {name}b, *{_listed(operands)})"
        self.finish(definitions, _listed(["{}"] * len(operands)), call, len(operands), [flag, *operands])

    def while_loop(self):
        initial, name = self.carried(), f"turn{next(self.serial)}"
        with self.body(initial) as (state, lines):
            lines.append(f"i, {_listed(state)} = state")
            lines.append(f"return i + 1, {self.advance(state)}")
        call = f"ge.while_loop(lambda state: state[0] < {self.scalar([0, 1, 2, 3])}, {name}, (0, {_listed(initial)}))"
        targets = f"_, {_listed(['{}'] * len(initial))}"
        self.finish([_definition(name, ["state"], lines)], targets, call, len(initial), initial)

    def scan(self):
        initial, name = self.carried(), f"step{next(self.serial)}"
        rows = self.pick(lambda value: value.ndim and max(value.shape[0]) < 20, exact=True)
        first = Value("", [x[0, ...] if len(x) else np.zeros(x.shape[1:], x.dtype) for x in rows.arrays])
        with self.body([*initial, first]) as ((*state, row), lines):
            lines.append(f"{_listed(state)} = state")
            lines.append(f"return {self.advance(state)}, {self.pick(lambda v: v.arrays[0].size < 40_000)}")
        call = f"ge.scan({name}, {_listed(initial)}, {rows}, reverse={self.chance(0.3)})"
        targets = f"{_listed(['{}'] * len(initial))}, {{}}"
        self.finish([_definition(name, ["state", row], lines)], targets, call, len(initial) + 1, [*initial, rows])


def _listed(items):
    return f"[{', '.join(map(str, items))}]"


def _definition(name, parameters, lines):
    return f"def {name}({', '.join(map(str, parameters))}):\n" + textwrap.indent("\n".join(lines), "    ")


STEPS = {
    Program.arithmetic: 12,
    Program.discontinuous: 6,
    Program.unary: 4,
    Program.transcendental: 3,
    Program.rare_function: 4,
    Program.conversion: 4,
    Program.where: 3,
    Program.reduction: 10,
    Program.softmax: 2,
    Program.normalization: 2,
    Program.along_axis: 3,
    Program.matmul: 8,
    Program.contraction: 2,
    Program.windows: 2,
    Program.selection: 1,
    Program.custom_kernel: 1,
    Program.library: 10,
    Program.view: 14,
    Program.join: 5,
    Program.gather: 4,
    Program.update: 5,
    Program.cond: 2,
    Program.while_loop: 2,
    Program.scan: 2,
}
_LAYERS = {Program.layer: 8, Program.attention: 4, Program.deep_windows: 1, Program.normalization: 1}
