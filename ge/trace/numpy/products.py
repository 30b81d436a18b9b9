"""Matrix products and other contractions."""

from __future__ import annotations

import string
from typing import Any

import numpy as np

from ge.errors import ArgumentError, ShapeError
from ge.es_api import es_all as es
from ge.graph import Dim, dims
from ge.graph.dtypes import as_dtype
from ge.ops.core import Tensor, guards
from ge.ops.core.handle import FUNCTIONS
from ge.ops.library.basics import flat, joined, moved, padded_rank, reshaped, widened
from ge.ops.library.promotion import as_array, check_cast, convert, promote, result_type, store
from ge.trace.numpy.basics import conjugated, is_sequence, read_axes, read_axis, read_int, unify, with_rank
from ge.trace.numpy.dispatch import adapt, if_present, implements
from ge.trace.numpy.reductions import sum_


def _product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, for operands of one dtype."""
    return es.MatMul(a, b) if a.ndim == b.ndim == 2 else es.BatchMatMulV2(a, b)


@implements(*if_present("linalg.matmul"))
def matmul(x1: Any, x2: Any, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    operands = (with_rank(x, 1, "np.matmul") for x in (x1, x2))
    return _product(*promote(np.matmul, *operands, dtype=dtype, casting=casting))


@implements(*if_present("linalg.vecdot"))
def vecdot(x1: Any, x2: Any, axis: Any = -1, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    promoted = promote(np.vecdot, as_array(x1), as_array(x2), dtype=dtype, casting=casting)
    a, b = (moved(x, read_axis(axis, x.ndim), -1) for x in promoted)
    guards.require_equal(a.dims[-1], b.dims[-1], f"vectors of {a.dims[-1]} and {b.dims[-1]} elements have no product")
    terms = widened(conjugated(a)) * widened(b)
    return convert(sum_(terms, -1, terms.dtype), a.dtype)


def _register_ufunc(ufunc: np.ufunc, implementation: Any) -> None:
    adapted = adapt(implementation, f"np.{ufunc.__name__}", ignored=["order"])

    def call(*operands: Any, out: Any = None, **options: Any) -> Tensor:
        result = adapted(*operands, **options)
        if out is None:
            return result
        target = out[0] if isinstance(out, tuple) else out
        if isinstance(target, Tensor):
            guards.require_shape(result.dims, target.dims, f"the product {result.value.type} does not fit its target")
        return store(target, result, options.get("casting", "same_kind"))

    FUNCTIONS[ufunc] = call


_register_ufunc(np.matmul, matmul)
for _name, _implementation in {
    "vecdot": vecdot,
    "matvec": lambda x1, x2: matmul(with_rank(x1, 2, "np.matvec"), as_array(x2)[..., None])[..., 0],
    "vecmat": lambda x1, x2: matmul(conjugated(as_array(x1))[..., None, :], with_rank(x2, 2, "np.vecmat"))[..., 0, :],
}.items():
    for _ufunc in if_present(_name):
        _register_ufunc(_ufunc, _implementation)


@implements(np.tensordot, returns="array")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    x, y = unify(as_array(a), as_array(b))
    if not is_sequence(axes):
        axes = range(-read_int(axes), 0), range(read_int(axes))
    if len(axes) != 2:
        raise ArgumentError("np.tensordot takes a number of axes, or two lists of them", "Call it as in NumPy.")
    inner_x, inner_y = read_axes(axes[0], x.ndim), read_axes(axes[1], y.ndim)
    cause = f"axes {list(inner_x)} of {x.value.type} and {list(inner_y)} of {y.value.type} differ in size"
    inner = guards.require_shape(tuple(x.dims[k] for k in inner_x), tuple(y.dims[k] for k in inner_y), cause)
    x = moved(x, inner_x, range(x.ndim - len(inner), x.ndim))
    y = moved(y, inner_y, range(len(inner)))
    rows, columns = x.dims[: x.ndim - len(inner)], y.dims[len(inner) :]
    m, k, n = map(dims.product, (rows, inner, columns))
    return reshaped(_product(reshaped(x, [m, k]), reshaped(y, [k, n])), (*rows, *columns))


@implements(np.dot, method="dot")
def dot(a: Any, b: Any) -> Tensor:
    x, y = unify(as_array(a), as_array(b))
    if not x.ndim or not y.ndim:
        return x * y
    return _product(x, y) if x.ndim == 1 or y.ndim <= 2 else tensordot(x, y, (-1, -2))


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Tensor:
    return dot(flat(conjugated(as_array(a))), flat(as_array(b)))


@implements(np.inner)
def inner(a: Any, b: Any) -> Tensor:
    x, y = as_array(a), as_array(b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else dot(x, y)


@implements(np.outer)
def outer(a: Any, b: Any) -> Tensor:
    x = as_array(a)
    return reshaped(x, [x.value.type.size, 1]) * flat(as_array(b))


@implements(np.kron)
def kron(a: Any, b: Any) -> Tensor:
    x, y = as_array(a), as_array(b)
    x, y = padded_rank(x, y.ndim), padded_rank(y, x.ndim)
    left = reshaped(x, [item for size in x.dims for item in (size, 1)])
    right = reshaped(y, [item for size in y.dims for item in (1, size)])
    return reshaped(left * right, [m * n for m, n in zip(x.dims, y.dims, strict=True)])


@implements(np.cross)
def cross(a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    vectors = []
    for x, given in zip(unify(as_array(a), as_array(b)), (axisa, axisb), strict=True):
        k = read_axis(given, x.ndim)
        guards.require_equal(x.dims[k], 3, f"np.cross takes vectors of 3 elements, not {x.dims[k]}", "Pad with zero.")
        vectors.append([x[(*[slice(None)] * k, index)] for index in range(3)])
    u, v = vectors
    components = [u[k - 2] * v[k - 1] - u[k - 1] * v[k - 2] for k in range(3)]
    return es.Pack(components, axis=read_axis(axisc, components[0].ndim + 1), N=3)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    x, taps = as_array(a), as_array(v)
    if x.ndim != 1 or taps.ndim != 1:
        raise ShapeError(f"np.correlate takes vectors, not {x.value.type} and {taps.value.type}", "Flatten them.")
    # NumPy swaps the two if the second is longer, which moves the middle of an even width.
    is_longer = dims.minimum(dims.maximum(taps.dims[0] - x.dims[0], 0), 1)
    return _convolution(x, es.Conj(taps[::-1]), mode, is_longer)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    return _convolution(a, v, mode)


def _convolution(a: Any, v: Any, mode: str, shift: Dim = 0) -> Tensor:
    """With `shift` 1, mode 'same' rounds its start up."""
    x, y = (padded_rank(item, 1) for item in unify(as_array(a), as_array(v)))
    if x.ndim > 1 or y.ndim > 1:
        raise ShapeError(f"np.convolve takes vectors, not {x.value.type} and {y.value.type}", "Flatten them.")
    if mode not in ("full", "same", "valid"):
        raise ArgumentError(f"mode={mode!r} is not known", "Use 'full', 'same' or 'valid'.")
    if guards.hint(x.dims[0] - y.dims[0]) is None:  # either may serve as the taps, though the shorter is cheaper
        signal, taps = (y, x) if guards.hint(x.dims[0]) is not None else (x, y)
        length, width = dims.maximum(x.dims[0], y.dims[0]), dims.minimum(x.dims[0], y.dims[0])
    else:
        signal, taps = (x, y) if guards.decide_at_most(y.dims[0], x.dims[0]) else (y, x)
        length, width = signal.dims[0], taps.dims[0]
    guards.require_at_most(1, width, "an empty vector cannot be convolved or correlated")
    start = {"full": 0, "same": (width - 1 + shift) // 2, "valid": width - 1}[mode]
    count = {"full": length + width - 1, "same": length, "valid": length - width + 1}[mode]
    if not (isinstance(length, int) and isinstance(width, int) and length >= 8 * width):
        return convert(_convolved(signal, taps, start, count), x.dtype)
    # Only the ends need padding.
    edge, after = width - 1, start + count - length
    inner = _convolved(signal, taps, edge, length - edge, is_padded=False)
    first = [_convolved(signal[:width], taps, start, edge - start)] if start != edge else []
    last = [_convolved(signal[-width:], taps, width, after)] if after else []
    return convert(joined([*first, inner, *last], 0), x.dtype)


def _convolved(signal: Any, taps: Any, start: Any, count: Any, is_padded: bool = True) -> Tensor:
    """`count` elements of the full convolution, from `start`."""
    width = taps.shape[0]

    def windows(row: Any) -> Any:
        row, first = (np.pad(row, width - 1), start) if is_padded else (row, start - (width - 1))
        return np.lib.stride_tricks.sliding_window_view(row, width)[first : first + count, ::-1]

    terms = widened(windows(signal)) * widened(taps)
    # The padding is left out, since zero times an infinite tap would be NaN.
    return sum_(terms, -1, terms.dtype, where=windows(np.ones_like(signal, bool)) if is_padded else True)


def _subscripts(labels: Any) -> str:
    letters = string.ascii_uppercase + string.ascii_lowercase
    if not is_sequence(labels) or not all(k is ... or k in range(len(letters)) for k in labels):
        raise ArgumentError(f"{labels!r} is not a list of einsum labels", "Use ints from 0 to 51, or a string.")
    return "".join("..." if k is ... else letters[k] for k in labels)


@implements(np.einsum, returns="alias", ignored=["optimize", "order"])
def einsum(*operands: Any, dtype: Any = None, casting: str = "safe") -> Tensor:
    if isinstance(operands[0], str):
        equation, given = operands[0].replace(" ", ""), operands[1:]
    else:
        given = operands[: len(operands) // 2 * 2 : 2]
        equation = ",".join(map(_subscripts, operands[1::2]))
        equation += f"->{_subscripts(operands[-1])}" if len(operands) % 2 else ""
    arrays = [as_array(x) for x in given]
    target = result_type(*arrays) if dtype is None else as_dtype(dtype)
    for x in arrays:
        check_cast(x.dtype, target, casting)

    def contract(*tensors: Tensor) -> Tensor:
        return es.Einsum([convert(x, target) for x in tensors], equation=equation, N=len(tensors))

    inputs, arrow, output = equation.partition("->")
    sums = set(inputs) - set(output) if arrow else {c for c in inputs if c != "." and inputs.count(c) > 1}
    if len(arrays) == 1 and not sums:  # NumPy then returns a view
        return arrays[0].viewed(contract, certain=False)
    return contract(*arrays)
