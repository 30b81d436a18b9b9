"""What a case of the differential test is, and the seeded choices that make one."""

import zlib
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import onnx

from ge.frontends.onnx.structure import OLDEST_OPSET

MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
f16, f32, f64, i8, i32, i64, u8 = np.float16, np.float32, np.float64, np.int8, np.int32, np.int64, np.uint8
_DTYPES = {f"tensor({name})": np.dtype(name) for name in ("bool", "float16", "int8", "int16", "int32", "int64")}
_DTYPES |= {f"tensor(uint{bits})": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)}
_DTYPES |= {"tensor(float)": np.dtype(f32), "tensor(double)": np.dtype(f64)}

GENERATORS = {}  # by domain and op type


@dataclass
class Case:
    """One node. An input may be None."""

    inputs: list
    attrs: dict = field(default_factory=dict)
    outputs: int | tuple = 1  # their number, or whether each is wanted
    error: float = 0  # the absolute error allowed to float32 results, besides a relative one; or to integers
    exact: bool = False  # floats too must be equal, and so must the signs of their zeros
    invalid: bool = False  # ONNX Runtime raises an error, and so must ge
    departs: str = ""  # how ONNX Runtime departs from the specification here, which makes the reference the oracle
    oracle: object = None  # a function of the inputs, for where neither of those two computes what is specified
    around: object = None  # a function that edits the graph, as to turn a sequence into a tensor
    defined: object = None  # a function that blanks the parts of the results that have no defined value


def unless_finite(x, reason):
    """`reason`, if `x` has an infinity or a NaN."""
    return "" if np.isfinite(x).all() else reason


def cases(op_types, domain=""):
    """Declare the function that makes a `Case` of any of `op_types` from a `Draw`."""

    def declare(function):
        for op_type in op_types.split():
            GENERATORS.setdefault((domain, op_type), []).append(function)
        return function

    return declare


@cache
def versions(domain, op_type):
    """The opsets in which the op changed."""
    if not onnx.defs.has(op_type, domain):
        return [1 if domain else 9]
    found = (s for s in onnx.defs.get_all_schemas_with_history() if (s.domain, s.name) == (domain, op_type))
    return sorted({max(s.since_version, 1 if domain else OLDEST_OPSET) for s in found if not s.deprecated})


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind != "f":
        info = np.iinfo(dtype)
        values = [0, 1, 2, 3, 7, 8, 63, 64, 2**24 + 1, 2**53 + 1, info.max - 1, info.max]
        return np.array([v for v in [*values, *(-v for v in values), info.min] if info.min <= v <= info.max], dtype)
    info = np.finfo(dtype)
    values = [0, 0.5, 1, 1.5, 2, 2.5, 3, 6, 10, 20, 88, 100, 1e-4, 1e-10, 1e4, 1e20, 2**23 + 1, np.inf]
    values += [info.max, info.tiny, 0.5 - info.epsneg / 2, 1 - info.epsneg]
    with np.errstate(over="ignore"):
        return np.array([*values, *(-float(v) for v in values), np.nan]).astype(dtype)


class Draw:
    """The choices for one case. Seeds take the op's versions in turn, from the newest."""

    def __init__(self, domain, op_type, seed):
        self.domain, self.op, self.seed = domain, op_type, seed
        self.random = np.random.default_rng([zlib.crc32(op_type.encode()), seed])
        self.opset = versions(domain, op_type)[::-1][seed % len(versions(domain, op_type))]
        self.schema = onnx.defs.get_schema(op_type, self.opset, domain) if onnx.defs.has(op_type, domain) else None

    def case(self):
        with np.errstate(all="ignore"):
            return self.pick(*GENERATORS[self.domain, self.op])(self)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability=0.5):
        return bool(self.random.random() < probability)

    def maybe(self, value, probability=0.5):
        return value if self.chance(probability) else None

    def int(self, low, high):
        return int(self.random.integers(low, high, endpoint=True))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def has(self, attribute):
        return self.schema is None or attribute in self.schema.attributes

    def attrs(self, **choices):
        """Some of the attributes that this version of the op has, each with one of its `choices`."""
        return {name: self.pick(*values) for name, values in choices.items() if self.has(name) and self.chance(0.65)}

    def dtype(self, position=0, kinds="biuf"):
        """One that the input at `position` may have. It is often float32."""
        allowed = [_DTYPES[name] for name in sorted(self.schema.inputs[position].types) if name in _DTYPES]
        allowed = [dtype for dtype in allowed if dtype.kind in kinds]
        return np.dtype(f32) if f32 in allowed and self.chance(0.35) else self.pick(*allowed)

    def shape(self, least=0, most=4, empty=0.1):
        shape = self.ints(1, 5, self.int(least, most))
        if shape and self.chance(empty):
            shape[self.int(0, len(shape) - 1)] = 0
        return shape

    def narrower(self, shape):
        """A shape that broadcasts to `shape`."""
        return [1 if self.chance(0.25) else size for size in shape[self.pick(0, self.int(0, len(shape))) :]]

    def axis(self, rank):
        return self.int(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank, least=0):
        chosen = self.random.permutation(rank)[: self.int(least, rank)].tolist()
        return [axis - rank * (self.opset >= 11 and self.chance()) for axis in chosen]

    def normal(self, *shape, dtype=f32):
        return np.asarray(self.random.standard_normal(shape)).astype(dtype)

    def between(self, low, high, shape=(), dtype=i64):
        return np.asarray(self.random.integers(low, high, tuple(shape), endpoint=True)).astype(dtype)

    def small(self, shape, dtype):
        """Small whole numbers, so that there are ties and sums are exact."""
        kind = np.dtype(dtype).kind
        return self.between(-3 * (kind in "if"), 1 if kind == "b" else 3, shape, dtype)

    def any_bits(self, shape, dtype):
        return self.between(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)

    def sprinkled(self, x, values, share=0.1):
        chosen = self.random.choice(np.asarray(values).astype(x.dtype), x.shape)
        return np.where(self.random.random(x.shape) < share, chosen, x)

    def special(self, shape, dtype):
        dtype = np.dtype(dtype)
        plain = self.normal(*shape, dtype=dtype) * dtype.type(3) if dtype.kind == "f" else self.small(shape, dtype)
        return self.sprinkled(np.asarray(plain), special_values(dtype), 0.7)

    def spoiled(self, x, values=(np.nan, np.inf, -np.inf, -0.0), probability=0.3):
        """`x`, which now and then has a few elements that are not finite."""
        is_spoiled = x.dtype.kind == "f" and self.chance(probability)
        return self.sprinkled(x, values, min(0.2, 3 / max(x.size, 1))) if is_spoiled else x
