"""NumPy's own routines as one op, which runs on the host. A file may hold it, so it calls only what is listed here."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ge import errors
from ge.errors import ArgumentError, ShapeError, UnsupportedError
from ge.graph import Array, Dim, Expr, Node, TensorType, dims
from ge.graph.dtypes import I64, as_dtype
from ge.ops.core import Other, Size, Tensor, as_tensor, host, op, views
from ge.ops.core import primitives as p
from ge.ops.core.operands import leaves
from ge.support.threads import for_each

_TRANSFORMS = "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"
# By module. They compute from their arguments alone, as do all the ufuncs of these modules, which count too.
_ROUTINES = {
    "numpy": """amax amin argmax argmin argpartition argsort array_equiv bincount block choose clip compress convolve
        corrcoef correlate cov cross cumprod cumsum delete digitize ediff1d extract gradient histogram histogram2d
        histogram_bin_edges histogramdd i0 insert interp intersect1d isin lexsort linspace geomspace logspace max mean
        median min nanargmax nanargmin nancumprod nanmax nanmedian nanmin nanpercentile nanprod nanquantile nanstd
        nanvar packbits pad partition percentile poly polyadd polyder polydiv polyfit polyint polymul polysub polyval
        prod ptp quantile ravel_multi_index repeat resize roots searchsorted setdiff1d setxor1d sort sort_complex std
        trapezoid trim_zeros union1d unique unique_all unique_counts unique_inverse unique_values unpackbits
        unravel_index unwrap vander var""",
    "numpy.fft": _TRANSFORMS,
    "numpy.linalg": """cholesky cond det eig eigh eigvals eigvalsh inv lstsq matrix_norm matrix_rank norm pinv qr
        slogdet solve svd svdvals tensorinv tensorsolve""",
    "scipy.fft": f"{_TRANSFORMS} dct idct dst idst dctn idctn dstn idstn",
    "scipy.special": "",
}
# They give real numbers if there are no imaginary parts. The op's results are complex all the same.
MAYBE_REAL = ("numpy.linalg.eig", "numpy.linalg.eigvals", "numpy.roots", "numpy.poly")
_UFUNC_METHODS = ("reduce", "accumulate", "reduceat")
_ERRORS = {
    np.linalg.LinAlgError: errors.LinAlgError,
    IndexError: errors.BoundsError,
    ValueError: errors.DomainError,
    TypeError: errors.DTypeError,
    ZeroDivisionError: errors.DivisionByZeroError,
    OverflowError: errors.RangeError,
    MemoryError: errors.OutOfMemoryError,
}
_PIECE_BYTES, _LEAST_SHARED_BYTES = 1 << 20, 1 << 17


@functools.cache
def _routines_of(module: str) -> dict[str, Any]:
    offered = vars(importlib.import_module(module))
    found = {name: x for name, x in offered.items() if isinstance(x, np.ufunc) or name in _ROUTINES[module].split()}
    methods = {
        f"{name}.{m}": getattr(x, m) for name, x in found.items() if isinstance(x, np.ufunc) for m in _UFUNC_METHODS
    }
    return {f"{module}.{name}": x for name, x in (found | methods).items() if name[0] != "_"}


def name_of(function: Any) -> str | None:
    """The name under which `NumpyCall` knows `function`, if it does."""
    known = (item for module in _ROUTINES if module in sys.modules for item in _routines_of(module).items())
    return next((name for name, x in known if type(x) is type(function) and x == function), None)


@functools.cache
def _resolve(name: str) -> Callable[..., Any]:
    module = max((module for module in _ROUTINES if name.startswith(f"{module}.")), key=len, default="numpy")
    try:
        return _routines_of(module)[name]
    except (ImportError, KeyError):
        raise UnsupportedError(
            f"{name!r:.60} is not a routine that ge can call", "Upgrade ge, NumPy or SciPy."
        ) from None


@functools.cache
def _takes_out(name: str) -> bool:
    function = _resolve(name)
    is_transform = name.startswith("numpy.fft.") and name.endswith("fft") and not name.endswith("hfft")
    return isinstance(function, np.ufunc) or (is_transform and "out" in inspect.signature(function).parameters)


# Arguments. A form is a literal, or a tuple of a kind and its contents.

_KINDS: dict[str, Callable[[Array], Any]] = {"array": np.asarray, "scalar": lambda x: x[()], "number": np.ndarray.item}
_SEQUENCES = {"list": list, "tuple": tuple}


def is_argument(x: Any) -> bool:
    """Whether a routine can be given `x`."""
    if type(x) in (list, tuple):
        return all(map(is_argument, x))
    is_dtype = isinstance(x, np.dtype) or (
        isinstance(x, type) and issubclass(x, np.number | np.bool_ | int | float | complex)
    )
    is_array = isinstance(x, Tensor | np.ndarray | np.generic) and x.dtype.kind in "biufcV"
    return x is None or type(x) in (bool, int, float, complex, str, Size) or isinstance(x, Expr) or is_dtype or is_array


def _form(x: Any, inputs: list[Tensor]) -> Any:
    if type(x) in (list, tuple):
        return type(x).__name__, *(_form(item, inputs) for item in x)
    if isinstance(x, Tensor | np.ndarray | np.generic | complex):
        is_number = x.weak if isinstance(x, Tensor) else type(x) is complex
        is_array = x.is_array if isinstance(x, Tensor) else isinstance(x, np.ndarray)
        inputs.append(as_tensor(x, x.dtype) if isinstance(x, Tensor) else as_tensor(np.asarray(x)))
        return "number" if is_number else "array" if is_array else "scalar", len(inputs) - 1
    return x.dim if isinstance(x, Size) else as_dtype(x) if isinstance(x, type | np.dtype) else x


def _argument(form: Any, arrays: Sequence[Array]) -> Any:
    if type(form) is not tuple:
        return form
    kind, *contents = form
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_argument(item, arrays) for item in contents)
    return _KINDS[kind](arrays[contents[0]])


def _is_form(form: Any, inputs: int) -> bool:
    if type(form) is not tuple:
        return form is None or isinstance(form, int | float | str | Expr | np.dtype)
    kind, *contents = form or [None]
    if kind in tuple(_SEQUENCES):
        return all(_is_form(item, inputs) for item in contents)
    return kind in tuple(_KINDS) and len(contents) == 1 and type(contents[0]) is int and 0 <= contents[0] < inputs


# Running


@contextmanager
def own_errors(name: str) -> Iterator[None]:
    """Raise ge's own form of an error of the routine `name`."""
    try:
        yield
    except errors.GEError:
        raise
    except tuple(_ERRORS) as error:
        kind = next(ours for theirs, ours in _ERRORS.items() if isinstance(error, theirs))
        raise kind(f"{name.replace('numpy', 'np')}: {error}") from None


def _results(name: str, args: Any, keywords: Any, arrays: Sequence[Array], outputs: Sequence[Array] = ()) -> list[Any]:
    named = {keyword: _argument(form, arrays) for keyword, form in keywords}
    if len(outputs) == 1 and _takes_out(name):
        named["out"] = outputs[0]
    return list(leaves(_resolve(name)(*(_argument(form, arrays) for form in args), **named)))


def _viewed(x: Array, window: Any) -> Array:
    if window is None:
        return x
    shape, offset, strides = window
    is_empty, size = 0 in shape, x.itemsize
    return (
        np.empty(shape, x.dtype)
        if is_empty
        else np.ndarray(shape, x.dtype, x, offset * size, [k * size for k in strides])
    )


def _checked(name: str, results: list[Any], outputs: Sequence[Array]) -> tuple[Any, ...]:
    if [np.shape(y) for y in results] != [y.shape for y in outputs]:
        raise ShapeError(f"the shapes that {name} gives depend on values", "Call it outside the function.")
    for result, output in zip(results, outputs, strict=True):
        if np.iscomplexobj(result) != np.iscomplexobj(output) and not (name in MAYBE_REAL and np.iscomplexobj(output)):
            raise errors.DTypeError(f"the dtype that {name} gives depends on values", "Call it outside the function.")
    return tuple(results)


@host.function
def run_routine(*arrays: Array, name: str, args: Any, keywords: Any, batch: Any, windows: Any, run: host.Run) -> Any:
    """`windows` has, for an input that is a view of its array, the shape, and the offset and strides in elements."""
    everything = [*map(_viewed, arrays, windows), *run.outputs]
    nbytes = sum(x.nbytes for x, axis in zip(everything, batch, strict=False) if axis >= 0)
    length = run.outputs[0].shape[batch[len(arrays)]] if batch else 0

    def compute(operands: list[Array]) -> tuple[Any, ...]:
        inputs, outputs = operands[: len(arrays)], operands[len(arrays) :]
        return _checked(name, _results(name, args, keywords, inputs, outputs), outputs)

    def fill(rows: slice) -> None:
        pieces = [
            x if axis < 0 else x[(slice(None),) * axis + (rows,)] for x, axis in zip(everything, batch, strict=True)
        ]
        for output, result in zip(pieces[len(arrays) :], compute(pieces), strict=True):
            if result is not output:
                output[...] = result

    with own_errors(name):
        if nbytes < _LEAST_SHARED_BYTES or length < 2 * run.threads or run.threads == 1:
            return compute(everything)
        count = run.threads * (
            1 if _takes_out(name) and nbytes < 8 * _PIECE_BYTES else -(-nbytes // (run.threads * _PIECE_BYTES))
        )
        step = -(-length // count)
        for_each(fill, [slice(start, start + step) for start in range(0, length, step)], run.threads)
    return tuple(run.outputs)


@host.function
def start_routine(*arrays: Array, name: str, args: Any, keywords: Any, axes: Any, windows: Any, run: host.Run) -> Any:
    """Leave the results for `finish_routine`. Gives their key, and the sizes at `axes`: a result and an axis each."""
    with own_errors(name):
        results = _results(name, args, keywords, list(map(_viewed, arrays, windows)))
        sizes = [np.shape(results[position])[axis] for position, axis in axes]
    run.held[id(results)] = results
    return id(results), *sizes


@host.function
def finish_routine(key: Array, *, name: str, run: host.Run) -> Any:
    return _checked(name, run.held.pop(int(key)), run.outputs)


@op()
def NumpyCall(
    inputs: list[Other],
    *,
    function: str,
    args: Any,
    keywords: Any = (),
    dtypes: Any,
    shapes: Any,
    batch: Sequence[int] = (),
    most: Dim | None = None,
) -> list[Tensor]:
    """The results of a routine such as "numpy.fft.rfft", which runs on the host. They have these dtypes and shapes.

    `args`, and `keywords` with their names, hold literals, ("list", ...), ("tuple", ...), and ("array", k),
    ("scalar", k) or ("number", k) for an input. A negative size depends on data, is the same wherever that number
    stands, and is at most `most`. `batch` has for each input and result an axis that threads may share out, or -1.
    """
    _resolve(function)
    try:
        args, keywords = tuple(args), tuple((str(name), form) for name, form in keywords)
        types = [TensorType(as_dtype(dtype), tuple(shape)) for dtype, shape in zip(dtypes, shapes, strict=True)]
        ranks = [len(item.shape) for item in (*(x.value.type for x in inputs), *types)]
        is_valid = types and all(_is_form(form, len(inputs)) for form in (*args, *dict(keywords).values()))
        is_valid = is_valid and all(isinstance(size, int | Expr) for item in types for size in item.shape)
        is_valid = is_valid and all(-1 <= axis < rank for axis, rank in zip(batch, ranks, strict=bool(batch)))
    except (TypeError, ValueError):
        is_valid = False
    if not is_valid:
        raise ArgumentError("the arguments or the results are not described rightly", "See the table of ops.")
    settings = {"name": function, "args": args, "keywords": keywords, "windows": (None,) * len(inputs)}
    places = {size: (k, axis) for k, item in enumerate(types) for axis, size in enumerate(item.shape)}
    open_sizes = {size: place for size, place in places.items() if isinstance(size, int) and size < 0}
    if not open_sizes:
        return host.call(run_routine, inputs, types, batch=tuple(batch), **settings)
    scalars, limit = [TensorType(I64, ())] * (1 + len(open_sizes)), dims.UNBOUNDED if most is None else most
    key, *counts = host.call(start_routine, inputs, scalars, axes=tuple(open_sizes.values()), **settings)
    checked = (p.check(x, low=0, high=limit, message="a size cannot be {value}", error=ShapeError) for x in counts)
    found = {size: p.size_from(count, limit) for size, count in zip(open_sizes, checked, strict=True)}
    types = [item._replace(shape=tuple(found.get(size, size) for size in item.shape)) for item in types]
    return host.call(finish_routine, [key], types, name=function)


def routine(
    function: Any, results: Sequence[TensorType], /, *args: Any, batch: Any = (), most: Dim | None = None, **kwargs: Any
) -> list[Tensor]:
    """`function(*args, **kwargs)` as a `NumpyCall`. An int for `batch` is the axis of all inputs and results."""
    inputs: list[Tensor] = []
    forms = tuple(_form(x, inputs) for x in args), tuple((name, _form(x, inputs)) for name, x in kwargs.items())
    if isinstance(batch, int):
        batch = [batch if x.ndim else -1 for x in inputs] + [batch] * len(results)
    dtypes, shapes = zip(*results, strict=True)
    return NumpyCall(
        inputs,
        function=name_of(function),
        args=forms[0],
        keywords=forms[1],
        dtypes=dtypes,
        shapes=shapes,
        batch=batch,
        most=most,
    )


def batch_axis(x: Tensor, used: Sequence[int]) -> Any:
    """The axis of `x` along which threads had best share out a routine that works along `used`, or else ()."""
    free = [axis for axis in views.other_axes(x.ndim, used) if x.dims[axis] != 1]
    return next((axis for axis in free if not dims.is_nonnegative(16 - x.dims[axis])), free[0] if free else ())


def is_routine(node: Node) -> bool:
    """Whether `node` is the host task of a `NumpyCall`."""
    return node.op is host.host_call and node.attrs["name"] in (run_routine.__name__, start_routine.__name__)
