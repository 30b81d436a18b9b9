"""Seeded random ONNX graphs, which ONNX Runtime evaluates node by node as they grow.

A node that it refuses is dropped. A value is either exact, so that any correct evaluation gives the same numbers, or
has *shaken* copies: it is also computed with noise of the size of a few roundings added after every inexact node. How
far those copies stray measures the conditioning of all that led to the value, and so gives its bound. Nothing
discontinuous takes an inexact operand.
"""

import functools
import itertools
import math
from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper, parser, printer

from tests.fuzz.draws import Draws, Named, Unsuitable, require
from tests.fuzz.steps import Steps

F32 = np.dtype(np.float32)

_MAX_ELEMENTS = 600_000
_SHAKES = 2
_NOISE = 2 * float(np.finfo(F32).eps)  # of the largest magnitude that a node meets
_MARGIN = 16  # times the farthest that a shaken copy strays
_MAX_RELATIVE_BOUND = 0.01  # a value known less well than this would prove little
MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
_ORACLE_ERRORS = ("Fail", "InvalidArgument", "InvalidGraph", "NotImplemented", "RuntimeException")


def _largest(array):
    return float(np.max(np.abs(array), initial=0))


@dataclass(eq=False)
class Value(Named):
    shaken: list | None = None  # for each call, several arrays
    is_constant: bool = False

    def bound(self, call):
        if self.shaken is None:
            return None
        return _MARGIN * max(_largest(copy - self.arrays[call]) for copy in self.shaken[call])


def _info(name, dtype, shape=None):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _model(nodes, inputs, outputs, constants, opset):
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "network", inputs, outputs, weights)
    versions = {"": opset} | {node.domain: {MICROSOFT: 1, ML: 3}[node.domain] for node in nodes if node.domain}
    return helper.make_model(
        graph, opset_imports=[*itertools.starmap(helper.make_opsetid, versions.items())], ir_version=10
    )


def model_of(steps):
    inputs = []
    for name in steps.inputs:
        array, symbols = steps.values[name][0], steps.dynamic.get(name, {})
        inputs.append(_info(name, array.dtype, [symbols.get(axis, size) for axis, size in enumerate(array.shape)]))
    outputs = [_info(name, steps.values[name][0].dtype) for name in steps.outputs]
    constants = {name: steps.values[name][0] for name in steps.constants}
    return _model([*map(parser.parse_node, steps.lines)], inputs, outputs, constants, **steps.options)


def _oracle(node, operands, opset):
    """A function from the arrays of the operands that are not constant to those of the results."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    inputs = [_info(value.name, value.dtype, [None] * value.ndim) for value in operands if not value.is_constant]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    proto = _model([node], inputs, outputs, {x.name: x.arrays[0] for x in operands if x.is_constant}, opset)
    return functools.partial(onnxruntime.InferenceSession(proto.SerializeToString(), options).run, None)


@functools.cache
def oracle_saturates():
    """ONNX Runtime's sums of unsigned times signed bytes do, on x86 without VNNI."""
    a, b = Value("a", [np.full((4, 64), 255, np.uint8)]), Value("b", [np.full((64, 16), 127, np.int8)])
    (sums,) = _oracle(helper.make_node("MatMulInteger", "ab", "c"), [a, b], 21)({x.name: x.arrays[0] for x in (a, b)})
    return bool((sums != 255 * 127 * 64).any())


class Builder(Draws):
    """The nodes so far. `values` are the float32 results that later layers may take."""

    def __init__(self, seed):
        super().__init__(seed)
        self.call_count, self.opset = 3 if self.chance(0.35) else 1, self.choice([18, 21, 23, 23])
        self.nodes, self.inputs, self.constants, self.results, self.values = [], [], [], [], []
        self.serial = itertools.count()

    def varying(self, first, *others):
        """A size that is `first`, or else a symbolic one that is also some of `others`."""
        if self.call_count == 1 or (self.symbols and self.chance(0.4)):
            return self.fixed(first)
        sizes = [first, *self.random.choices(others, k=self.call_count - 1)]
        self.random.shuffle(sizes)
        if not self.is_fixed(sizes):
            self.symbols.setdefault(tuple(sizes), f"n{len(self.symbols)}")
        return tuple(sizes)

    def number(self, size):
        require(self.is_fixed(size))
        return size[0]

    def constant(self, array, dtype=None):
        value = Value(f"k{next(self.serial)}", [np.array(array, dtype)] * self.call_count, is_constant=True)
        self.constants.append(value)
        return value

    def ints(self, *numbers):
        return self.constant(numbers, np.int64)

    def operand(self, shape, draw, constant=0.8):
        """A constant, with that probability if its shape allows, or an input. `draw` makes an array of a shape."""
        shape = [self.fixed(size) if isinstance(size, int) else size for size in shape]
        require(all(self.is_fixed(size) or size in self.symbols for size in shape))
        shapes = [tuple(size[call] for size in shape) for call in range(self.call_count)]
        require(max(map(math.prod, shapes)) <= _MAX_ELEMENTS)
        if len(set(shapes)) == 1 and self.chance(constant):
            return self.constant(draw(shapes[0]))
        self.inputs.append(Value(f"x{next(self.serial)}", [np.asarray(draw(one)) for one in shapes]))
        return self.inputs[-1]

    def normal(self, *shape, terms=1, constant=0.8):
        """Numbers that keep the scale of a sum of `terms` products. Some would fit in half floats."""
        stored = self.choice([F32, F32, F32, np.float16])

        def draw(one):
            return np.asarray(self.numbers.standard_normal(one, F32) / math.sqrt(terms)).astype(stored).astype(F32)

        return self.operand(shape, draw, constant)

    def integers(self, shape, low, high, dtype, constant=0.8):
        return self.operand(shape, lambda one: self.numbers.integers(low, high + 1, one).astype(dtype), constant)

    def exact(self, op, *operands, **attrs):
        """A node that may be discontinuous, and does not round."""
        require(not any(value and value.shaken for value in operands))
        return self.node(op, *operands, noise=0, **attrs)

    def moved(self, op, *operands, **attrs):
        """A node that is continuous, and does not round."""
        return self.node(op, *operands, noise=0, **attrs)

    def node(self, op, *operands, noise=1, results=1, **attrs):
        """Its result, or a list of several. None is an absent operand or attribute. `noise` scales its rounding."""
        names = [f"t{next(self.serial)}" for _ in range(results)]
        node = helper.make_node(op, [value.name if value else "" for value in operands], names, **attrs)
        given = list(dict.fromkeys(filter(None, operands)))
        try:
            run = _oracle(node, given, self.opset)
            fed = [value for value in given if not value.is_constant]
            calls = [run({x.name: x.arrays[call] for x in fed}) for call in range(self.call_count)]
            values = [Value(name, list(arrays)) for name, *arrays in zip(names, *calls, strict=True)]
            arrays = [array for value in values for array in value.arrays]
            require(all(0 < x.size <= _MAX_ELEMENTS and x.ndim <= 6 and np.isfinite(x).all() for x in arrays))
            if noise or any(value.shaken for value in given):
                self._shake(values, run, given, noise)
        except tuple(getattr(onnxruntime.capi.onnxruntime_pybind11_state, name) for name in _ORACLE_ERRORS):
            raise Unsuitable from None
        self.nodes.append(node)
        self.results += values
        return values[0] if results == 1 else values

    def _shake(self, values, run, operands, noise):
        for value in values:
            require(value.dtype == F32)
            value.shaken = [[] for _ in range(self.call_count)]
        for call, shake in itertools.product(range(self.call_count), range(_SHAKES)):
            feed = {
                x.name: x.shaken[call][shake] if x.shaken else x.arrays[call] for x in operands if not x.is_constant
            }
            for value, result in zip(values, run(feed), strict=True):
                # A small result may be a difference of large terms, and a function's error may be absolute.
                met = [result, *(x.arrays[call] for x in operands[:1] if x.dtype == F32)]
                size = noise * _NOISE * max(0.25, *map(_largest, met))
                draws = self.numbers.random(result.shape, F32) * 2 - 1
                value.shaken[call].append(np.asarray(result + size * (draws + np.sign(draws)), F32))
        for value, call in itertools.product(values, range(self.call_count)):
            require(value.bound(call) <= _MAX_RELATIVE_BOUND * max(0.25, _largest(value.arrays[call])))

    def keep(self, value):
        self.values.append(value)
        return value

    def finish(self, outputs):
        """Set `steps` to the graph of `outputs`, without what they do not need."""
        self.steps = Steps(
            [" ".join(printer.to_text(node).split()) for node in self.nodes],
            *([value.name for value in some] for some in (self.inputs, self.constants, outputs)),
            values={value.name: value.arrays for value in (*self.inputs, *self.constants, *self.results)},
            bounds={x.name: [*map(x.bound, range(self.call_count))] for x in self.results if x.shaken},
            dynamic={x.name: axes for x in self.inputs if (axes := self.symbolic_axes(x.shape))},
            options={"opset": self.opset},
        ).sliced([value.name for value in dict.fromkeys(outputs)])
