"""The primitives: what the code generator knows. They are private, and every GE op is written with them.

Each has a type rule and a NumPy reference here, and a lowering of the same name in `ge.codegen`. Nothing is
implicit at this level: dtypes agree, and an elementwise operand has the result's shape or is a scalar. No complex
tensor gets to the code generator, since `ge.passes.simplify.complex_parts` splits them first.
"""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ge.errors import GEError, ShapeError
from ge.graph import Array, Dim, DType, Shape, Symbol, TensorType, Trait, dims, dtypes, index_maps
from ge.graph.dtypes import ALL, ARITHMETIC, BITS, COMPLEX, F32, F64, FLOATS, INEXACT, INTEGERS, NUMBERS, REAL
from ge.graph.index_maps import AXIS
from ge.graph.ir import check_failure
from ge.ops.core import guards
from ge.ops.core.operands import Index, Mask, Other
from ge.ops.core.registry import Primitive, primitive
from ge.ops.core.scope import active
from ge.ops.core.tensor import Tensor, as_dim

# Index maps


def _take(x: Array, indices: Sequence[Array] = (), *, shape: Shape, index: Shape) -> Array:
    return index_maps.take(x, index, shape, indices)


def _take_sizes(x: Array, indices: Sequence[Array] = (), *, shape: Shape, index: Shape) -> Array | None:
    concrete = all(isinstance(item, int) for array in indices for item in array.flat)
    if not concrete or not all(map(index_maps.is_placeholder, dims.symbols(*index))):
        return None
    return _take(x, [array.astype(np.int64) for array in indices], shape=shape, index=index)


@primitive(_take, on_sizes=_take_sizes, traits=Trait.MOVES_DATA)
def view(x: Tensor, *, shape: Shape, index: Shape) -> TensorType:
    """y[i] = x[index(i)], where `index` is an index map that stays within x."""
    assert len(index) == x.ndim
    return TensorType(x.dtype, shape)


view.is_unguarded = True


def _reshape(x: Array, *, shape: Any) -> Array:
    return x.reshape(shape)


@primitive(_reshape, on_sizes=_reshape, traits=Trait.MOVES_DATA)
def reshape(x: Tensor, *, shape: Shape) -> TensorType:
    """The same elements in the same order."""
    cause = f"{x.value.type.size} elements do not fill shape {list(shape)}"
    guards.require_equal(x.value.type.size, dims.product(shape), cause, "Give sizes with the same product.")
    return TensorType(x.dtype, shape)


def _concatenate(pieces: Sequence[Array], *, axis: int) -> Array:
    return np.concatenate(pieces, axis)


@primitive(_concatenate, on_sizes=_concatenate)
def concat(pieces: list[Tensor], *, axis: int) -> TensorType:
    shape = pieces[0].dims
    for piece in pieces[1:]:
        cause, remedy = f"shapes differ on an axis other than {axis}", "Give the pieces equal sizes there."
        if piece.ndim != len(shape):
            raise ShapeError("the pieces' ranks differ", "Reshape them to one rank.")
        shape = guards.require_shape(shape, replaced(piece.dims, axis, shape[axis]), cause, remedy)
    return TensorType(pieces[0].dtype, replaced(shape, axis, sum(piece.dims[axis] for piece in pieces)))


def _iota(*, shape: Any, value: Dim, dtype: DType) -> Array:
    return index_maps.positions([value], shape)[0].astype(dtype)


def _iota_sizes(*, shape: Any, value: Dim, dtype: DType) -> Array:
    return np.array([index_maps.apply([value], at)[0] for at in np.ndindex(shape)], object).reshape(shape)


@primitive(_iota, on_sizes=_iota_sizes)
def iota(*, shape: Shape, value: Dim, dtype: DType) -> TensorType:
    """y[i] = value(i), an expression of the position and of symbolic sizes, as int32 or int64."""
    assert dtype in (dtypes.I32, dtypes.I64)
    return TensorType(dtype, shape)


def replaced(shape: Sequence[Dim], axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def remap(x: Tensor, shape: Sequence[Dim], index: Sequence[Dim]) -> Tensor:
    """A `view`, or `x` itself if the map changes nothing."""
    shape = tuple(shape)
    index = index_maps.simplify(index, shape)
    return x if shape == x.dims and index == index_maps.identity(shape) else view(x, shape=shape, index=index)


def broadcast(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`x` stretched to exactly `shape`."""
    if x.dims == tuple(shape):
        return x
    cause, remedy = f"{list(x.dims)} does not broadcast to {list(shape)}", "Each size must be 1 or the target's."
    if x.ndim > len(shape):
        raise ShapeError(cause, remedy)
    index: list[Dim] = []
    for axis, size in enumerate(x.dims, len(shape) - x.ndim):
        stretched = guards.stretches(size, shape[axis])
        if not stretched:
            guards.require_equal(size, shape[axis], cause, remedy)
        index.append(0 if stretched else AXIS[axis])
    return remap(x, shape, index)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    """`x` with its axes in `order`, which is a permutation counted from the front."""
    return remap(x, [x.dims[axis] for axis in order], [AXIS[order.index(axis)] for axis in range(x.ndim)])


def narrow(x: Tensor, axis: int, start: Dim, length: Dim, step: Dim = 1) -> Tensor:
    """`length` positions along `axis`, which must all lie within x."""
    return remap(x, replaced(x.dims, axis, length), replaced(AXIS[: x.ndim], axis, AXIS[axis] * step + start))


# Elementwise


class Elementwise(Primitive):
    """Calling one broadcasts its operands, so that ops' bodies need not."""

    is_unguarded = True

    def __call__(self, *args: Any, **attrs: Any) -> Any:
        shapes = {x.dims for x in args if isinstance(x, Tensor) and x.dims}
        if len(shapes) > 1:
            shape = guards.broadcast_shapes(*(x.dims for x in args if isinstance(x, Tensor)))
            args = tuple(broadcast(x, shape) if isinstance(x, Tensor) and x.dims else x for x in args)
        return super().__call__(*args, **attrs)


def _shape_of(*operands: Tensor) -> Shape:
    return builtins.max((x.dims for x in operands), key=len)


def _unary(x: Tensor) -> TensorType:
    return x.value.type


def _binary(a: Tensor, b: Tensor) -> TensorType:
    return TensorType(a.dtype, _shape_of(a, b))


def _comparison(a: Tensor, b: Tensor) -> TensorType:
    return TensorType(dtypes.BOOL, _shape_of(a, b))


def _selection(condition: Mask, a: Tensor, b: Tensor) -> TensorType:
    return TensorType(a.dtype, _shape_of(condition, a, b))


def _ternary(a: Tensor, b: Tensor, c: Tensor) -> TensorType:
    return TensorType(a.dtype, _shape_of(a, b, c))


def _conversion(x: Tensor, *, dtype: DType) -> TensorType:
    return TensorType(dtype, x.dims)


def _elementwise(
    name: str,
    type_rule: Callable[..., TensorType],
    allowed: Collection[DType],
    reference: Callable[..., Any],
    on_dims: Callable[..., Dim | None] | None = None,
    traits: Trait = Trait.NONE,
) -> Elementwise:
    declared = Elementwise(type_rule, name, allowed, traits=Trait.ELEMENTWISE | traits)
    declared.reference = reference
    if on_dims:
        declared.on_sizes = np.frompyfunc(lambda *sizes: on_dims(*map(as_dim, sizes)), len(declared.inputs), 1)
        if allowed is BITS:
            declared.size_dtypes = dtypes.BOOLS
    return declared


def _cast(x: Array, dtype: DType) -> Array:
    return (x.real if x.dtype in COMPLEX and dtype in NUMBERS else x).astype(dtype)


def _erf(x: Array) -> Any:
    return np.frompyfunc(math.erf, 1, 1)(x.astype(np.float64))


def _truncated_quotient(a: Array, b: Array) -> Array:
    return (a - np.fmod(a, b)) // b


def _is_positive(a: Dim) -> Dim:
    return dims.minimum(dims.maximum(a, 0), 1)


def _differ(a: Dim, b: Dim) -> Dim:
    return _is_positive(dims.maximum(a - b, b - a))


def _truncated_size(a: Dim, b: Dim) -> Dim | None:
    return (
        dims.floordiv(dims.maximum(a, 0), b) - dims.floordiv(dims.maximum(-a, 0), b) if dims.is_nonnegative(b) else None
    )


neg = _elementwise("neg", _unary, ARITHMETIC, np.negative, operator.neg)
abs = _elementwise("abs", _unary, NUMBERS, np.absolute, lambda a: dims.maximum(a, -a))
invert = _elementwise("invert", _unary, BITS, np.invert, lambda a: 1 - a)
sqrt = _elementwise("sqrt", _unary, INEXACT, np.sqrt)
floor = _elementwise("floor", _unary, FLOATS, np.floor)
ceil = _elementwise("ceil", _unary, FLOATS, np.ceil)
rint = _elementwise("rint", _unary, INEXACT, np.rint)
trunc = _elementwise("trunc", _unary, FLOATS, np.trunc)
exp = _elementwise("exp", _unary, INEXACT, np.exp)
expm1 = _elementwise("expm1", _unary, INEXACT, np.expm1)
log = _elementwise("log", _unary, INEXACT, np.log)
log1p = _elementwise("log1p", _unary, INEXACT, np.log1p)
tanh = _elementwise("tanh", _unary, INEXACT, np.tanh)
erf = _elementwise("erf", _unary, FLOATS, _erf)
sin = _elementwise("sin", _unary, INEXACT, np.sin)
cos = _elementwise("cos", _unary, INEXACT, np.cos)

add = _elementwise("add", _binary, ARITHMETIC, np.add, operator.add, Trait.COMMUTATIVE)
sub = _elementwise("sub", _binary, ARITHMETIC, np.subtract, operator.sub)
mul = _elementwise("mul", _binary, ARITHMETIC, np.multiply, operator.mul, Trait.COMMUTATIVE)
div = _elementwise("div", _binary, INEXACT, np.true_divide)
floordiv = _elementwise("floordiv", _binary, NUMBERS, np.floor_divide, dims.floordiv)
mod = _elementwise("mod", _binary, NUMBERS, np.remainder, dims.mod)
truncdiv = _elementwise("truncdiv", _binary, INTEGERS, _truncated_quotient, _truncated_size)
fmod = _elementwise("fmod", _binary, NUMBERS, np.fmod)
pow = _elementwise("pow", _binary, ARITHMETIC, np.power)  # an integer exponent must not be negative
max = _elementwise("max", _binary, REAL, np.maximum, dims.maximum)
min = _elementwise("min", _binary, REAL, np.minimum, dims.minimum)
copysign = _elementwise("copysign", _binary, FLOATS, np.copysign)
bit_and = _elementwise("bit_and", _binary, BITS, np.bitwise_and, dims.minimum)
bit_or = _elementwise("bit_or", _binary, BITS, np.bitwise_or, dims.maximum)
bit_xor = _elementwise("bit_xor", _binary, BITS, np.bitwise_xor, _differ)
shift_left = _elementwise("shift_left", _binary, INTEGERS, np.left_shift)
shift_right = _elementwise("shift_right", _binary, INTEGERS, np.right_shift)

eq = _elementwise("eq", _comparison, ALL, np.equal, lambda a, b: 1 - _differ(a, b))
ne = _elementwise("ne", _comparison, ALL, np.not_equal, _differ)
lt = _elementwise("lt", _comparison, REAL, np.less, lambda a, b: _is_positive(b - a))
le = _elementwise("le", _comparison, REAL, np.less_equal, lambda a, b: _is_positive(b - a + 1))

select = _elementwise("select", _selection, ALL, np.where, lambda flag, a, b: b + flag * (a - b))
# With one rounding or two, as the target allows. Only passes for the host make it.
multiply_add = _elementwise("fma", _ternary, [F32], lambda a, b, c: a * b + c)
cast = _elementwise("cast", _conversion, ALL, _cast)
cast.on_sizes = lambda x, dtype: np.frompyfunc(_differ, 2, 1)(x, 0) if dtype == dtypes.BOOL else x + 0
bitcast = _elementwise("bitcast", _conversion, NUMBERS, lambda x, dtype: x.view(dtype))  # to a dtype of the same size

# Rarer functions, by their names in the C library.
LIBM = {
    name: _elementwise(name, _unary if ufunc.nin == 1 else _binary, INEXACT if "D->D" in ufunc.types else FLOATS, ufunc)
    for name, ufunc in {
        "tan": np.tan,
        "asin": np.arcsin,
        "acos": np.arccos,
        "atan": np.arctan,
        "sinh": np.sinh,
        "cosh": np.cosh,
        "asinh": np.arcsinh,
        "acosh": np.arccosh,
        "atanh": np.arctanh,
        "cbrt": np.cbrt,
        "atan2": np.arctan2,
        "hypot": np.hypot,
    }.items()
}


def astype(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else cast(x, dtype=dtype)


# Complex numbers


def _from_parts(real: Array, imag: Array) -> Array:
    return _from_pairs(np.stack(np.broadcast_arrays(real, imag), -1))


def _from_pairs(x: Array) -> Array:
    return np.ascontiguousarray(x).view(dtypes.with_parts(x.dtype))[..., 0]


def _part_type(x: Tensor) -> TensorType:
    return TensorType(dtypes.part_of(x.dtype), x.dims)


def _complex_type(a: Tensor, b: Tensor) -> TensorType:
    return TensorType(dtypes.with_parts(a.dtype), _shape_of(a, b))


real = _elementwise("real", _part_type, COMPLEX, np.real)
imag = _elementwise("imag", _part_type, COMPLEX, np.imag)
from_parts = _elementwise("from_parts", _complex_type, [F32, F64], _from_parts)


@primitive(_from_pairs, [F32, F64])
def from_pairs(x: Tensor) -> TensorType:
    """The complex numbers whose real and imaginary parts lie along the last axis, as they do in memory."""
    return TensorType(dtypes.with_parts(x.dtype), x.dims[:-1])


@primitive(lambda x: np.stack([x.real, x.imag], -1), COMPLEX)
def to_pairs(x: Tensor) -> TensorType:
    return pairs_type(x.value.type)


def pairs_type(of: TensorType) -> TensorType:
    """The real type of the same memory."""
    return TensorType(dtypes.part_of(of.dtype), (*of.shape, 2)) if of.dtype in COMPLEX else of


def _part_of_function(function: Elementwise, part: Elementwise) -> Elementwise:
    def reference(a: Array, b: Array) -> Any:
        return part.reference(function.reference(_from_parts(a, b)))

    return _elementwise(f"{function.name}_{part.name}", _binary, [F32, F64], reference)


# Each part of some functions of a complex number, as a function of that number's parts. The others follow by symmetry.
PARTS_OF = {
    function: (_part_of_function(function, real), _part_of_function(function, imag))
    for function in (exp, log, sqrt, tanh, *map(LIBM.__getitem__, ("sinh", "cosh", "asin", "acos", "acosh", "atanh")))
}


# Indexing by values


def _check(x: Array, *, low: Any, high: Any, message: str, error: type[GEError]) -> Array:
    outside = x[(x < low) | (x > high)]
    if outside.size:
        raise check_failure(message, error, int(outside[0]), low, high)
    return x


@primitive(_check, [dtypes.I64], traits=Trait.CHECKS)
def check(x: Tensor, *, low: Dim, high: Dim, message: str, error: type[GEError]) -> TensorType:
    """`x`, once every element is known to lie in [low, high]. `message` may mention {value} and {size}, high + 1."""
    return x.value.type


@primitive(_take, on_sizes=_take_sizes)
def gather(x: Tensor, indices: list[Index], *, shape: Shape, index: Shape) -> TensorType:
    """A view whose map also reads `indices`: int64 scalars or tensors of `shape`, checked and not negative."""
    assert len(index) == x.ndim and all(i.dtype == dtypes.I64 and i.ndim in (0, len(shape)) for i in indices)
    return TensorType(x.dtype, shape)


COMBINERS = {"add": add, "mul": mul, "max": max, "min": min}


def _scatter(x: Array, updates: Array, indices: Sequence[Array], *, index: Shape, combine: str | None) -> Array:
    result = x.copy()
    at = index_maps.positions(index, updates.shape, indices)
    if combine is None:
        result[at] = updates
    else:
        COMBINERS[combine].reference.at(result, at, updates)  # type: ignore[attr-defined]
    return result


@primitive(_scatter)
def scatter(x: Tensor, updates: Tensor, indices: list[Index], *, index: Shape, combine: str | None) -> TensorType:
    """`x` with updates[i] stored at, or combined into, index(i), in order of i. `indices` are as for `gather`.

    With scalar `indices` only, the map must not reach any place twice.
    """
    assert len(index) == x.ndim and all(i.dtype == dtypes.I64 and i.ndim in (0, updates.ndim) for i in indices)
    return x.value.type


@primitive(lambda count, **attrs: np.empty((int(count), 0), bool), [dtypes.I64], traits=Trait.OPAQUE)
def read_size(count: Tensor, *, name: str, most: Dim) -> TensorType:
    """Binds the size `name` to a scalar from 0 to `most`. The empty result only carries that size."""
    known, limit = count.value.known, most + 1 if active().nesting else None
    return TensorType(dtypes.BOOL, (Symbol(name, limit=limit) if known is None else known.item(), 0))


def size_from(count: Tensor, most: Dim = dims.UNBOUNDED) -> Dim:
    """A size that depends on data. A run returns to Python to learn it, unless it is within a branch or a loop."""
    return read_size(count, name=f"?{next(active().root.late_sizes)}", most=most).dims[0]


# Reductions and products

# Half floats are widened first, so that nothing accumulates in less than float32.
_ACCUMULATED = ALL - dtypes.HALVES


def identity_of(combine: str, dtype: DType) -> Any:
    """The value that `combine` leaves others unchanged by."""
    least, greatest = dtypes.limits(dtype)
    return {"add": 0, "mul": 1, "max": least, "min": greatest}[combine]


def _reduce(x: Array, *, axes: tuple[int, ...], combine: str) -> Array:
    ufunc: Any = COMBINERS[combine].reference
    accumulator = np.result_type(x.dtype, F64) if x.dtype in INEXACT and combine == "add" else x.dtype
    return ufunc.reduce(x, axes, accumulator, initial=identity_of(combine, x.dtype))


def _reduce_sizes(x: Array, *, axes: tuple[int, ...], combine: str) -> Array | None:
    on_sizes: Any = COMBINERS[combine].on_sizes
    return functools.reduce(lambda y, axis: on_sizes.reduce(y, axis), reversed(axes), x) if x.size else None


@primitive(_reduce, _ACCUMULATED, on_sizes=_reduce_sizes)
def reduce(x: Tensor, *, axes: tuple[int, ...], combine: str) -> TensorType:
    """Combines the elements along `axes`, which ascend, in any order. An empty range gives the identity."""
    return TensorType(x.dtype, tuple(size for axis, size in enumerate(x.dims) if axis not in axes))


def _reduce_chunks(x: Array, *, axes: tuple[int, ...], combine: str, chunk: int) -> Array:
    parts = np.split(x, range(0, x.shape[axes[0]], chunk), axes[0])
    return np.stack([_reduce(part, axes=axes, combine=combine) for part in parts])[1:]


@primitive(_reduce_chunks, _ACCUMULATED)
def reduce_chunks(x: Tensor, *, axes: tuple[int, ...], combine: str, chunk: Dim) -> TensorType:
    """`reduce` for each `chunk` positions of the first of `axes`. The results lie along a new leading axis."""
    kept = (size for axis, size in enumerate(x.dims) if axis not in axes)
    return TensorType(x.dtype, (dims.ceildiv(x.dims[axes[0]], chunk), *kept))


def _cumulate(x: Array, *, axis: int, combine: str) -> Array:
    return COMBINERS[combine].reference.accumulate(x, axis, x.dtype)  # type: ignore[attr-defined]


@primitive(_cumulate, _ACCUMULATED, traits=Trait.SCAN)
def cumulate(x: Tensor, *, axis: int, combine: str) -> TensorType:
    """The inclusive running combination along `axis`."""
    return x.value.type


@primitive(lambda keys: np.argsort(keys, kind="stable"), [dtypes.I32, dtypes.I64], traits=Trait.SCAN)
def argsort(keys: Tensor) -> TensorType:
    """The stable ascending order along the last axis. Floats are first mapped to integers of the same order."""
    return TensorType(dtypes.I64, keys.dims)


@primitive(np.matmul, [dtypes.I32, dtypes.I64, F32, F64, *COMPLEX], traits=Trait.PRODUCT)
def matmul(a: Tensor, b: Tensor) -> TensorType:
    """[..., m, k] times [..., k, n], with the same leading sizes."""
    cause = f"inner sizes {a.dims[-1]} and {b.dims[-2]} differ"
    guards.require_equal(a.dims[-1], b.dims[-2], cause, "Transpose or reshape one operand.")
    assert a.ndim == b.ndim
    return TensorType(a.dtype, (*a.dims[:-1], b.dims[-1]))


BYTE_STEPS = 127
LEAST_BYTE_RANGE = 2.0**-120  # a largest magnitude by which `BYTE_STEPS` can still be divided


@dataclass(frozen=True)
class Groups:
    """How weights are quantised: to codes of `bits`, of which each `size` in a row share a scale and a zero point."""

    bits: int
    size: int
    rounding: DType  # the narrowest dtype that the weights pass through
    scaled_zeros: bool = False  # whether a zero point is taken off after the scaling
    in_bytes: bool = False  # whether the other factor may be rounded to `BYTE_STEPS` of each group's largest magnitude

    @property
    def per_word(self) -> int:
        return 32 // self.bits


def _matmul_groups(a: Array, codes: Array, scales: Array, zeros: Array | None, *, groups: Groups) -> Array:
    steps = codes[..., None] >> np.arange(0, 8, groups.bits, dtype=np.uint8) & 2**groups.bits - 1
    zero = 2 ** (groups.bits - 1) if zeros is None else zeros[..., None].astype(F32)
    steps, scale = steps.reshape(*scales.shape, -1).astype(F32), scales[..., None].astype(F32)
    weights = steps * scale - zero if groups.scaled_zeros else (steps - zero) * scale
    if groups.in_bytes:
        parts = a.reshape(*a.shape[:-1], scales.shape[1], groups.size)
        largest = abs(parts).max(-1, keepdims=True)
        rounded = np.rint(parts * (BYTE_STEPS / np.maximum(largest, LEAST_BYTE_RANGE)))
        a = (rounded * (largest / BYTE_STEPS)).reshape(a.shape)
    return a @ weights.astype(groups.rounding).astype(F32).reshape(len(codes), -1).T


@primitive(_matmul_groups, [F32], traits=Trait.PRODUCT)
def matmul_groups(a: Tensor, codes: Other, scales: Other, zeros: Other | None = None, *, groups: Groups) -> TensorType:
    """[..., m, k] times the transpose of the [n, k] that `DequantizeGroups` makes of constants, in whole groups."""
    return TensorType(F32, (*a.dims[:-1], codes.dims[0]))


MAX_HEAD_SIZE = 512  # of the depth and the columns of `attend`'s products, whose operands wait in scratch memory


@dataclass(frozen=True)
class Softmax:
    """How `attend` makes its weights, and what lets it leave out the keys that a mask hides."""

    rounding: DType  # the narrowest dtype that the weights pass through
    zeroes_nan: bool
    zeroes_hidden: bool  # whether a row whose scores are all -inf has zeros for weights
    # A hidden key's score is below MASKED / 2 if its product has at most this magnitude. Infinite: whatever it is.
    largest_product: float


MASKED = -1e30  # a score with this added, or put in its place, has no weight beside an ordinary one


def _attend(scores: Array, values: Array, lengths: Array | None, written: Array | None, *, softmax: Softmax) -> Array:
    greatest = scores.max(-1, keepdims=True, initial=-np.inf)
    weights = np.exp(scores - greatest)
    weights /= weights.sum(-1, keepdims=True)
    weights = np.where(np.isnan(weights), 0, weights) if softmax.zeroes_nan else weights
    weights = np.where(greatest == -np.inf, 0, weights) if softmax.zeroes_hidden else weights
    if written is not None:
        values = np.where(np.arange(values.shape[-2])[:, None] < written[..., None, None], values, 0)
    return weights.astype(softmax.rounding).astype(values.dtype) @ values


@primitive(_attend, FLOATS, traits=Trait.PRODUCT)
def attend(
    scores: Tensor, values: Tensor, lengths: Index | None = None, written: Index | None = None, *, softmax: Softmax
) -> TensorType:
    """softmax(scores) @ values, with zeros in place of all but the first `written` values of each matrix.

    `lengths` gives, for each row, a number of keys beyond which all are hidden.
    """
    return TensorType(scores.dtype, (*scores.dims[:-1], values.dims[-1]))
