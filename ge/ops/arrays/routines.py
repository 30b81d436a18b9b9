"""NumPy's own routines as one op, which runs on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ge.errors import ArgumentError, ShapeError
from ge.graph import Dim, Expr, Node, TensorType, dims
from ge.graph.dtypes import I64, as_dtype
from ge.ops.arrays.routine_tasks import RunRoutine, StartRoutine, finish_routine, is_form, name_of, resolve
from ge.ops.core import Other, Size, Tensor, as_tensor, host, op, views
from ge.ops.core import primitives as p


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
    resolve(function)
    try:
        args, keywords = tuple(args), tuple((str(name), form) for name, form in keywords)
        types = [TensorType(as_dtype(dtype), tuple(shape)) for dtype, shape in zip(dtypes, shapes, strict=True)]
        ranks = [len(item.shape) for item in (*(x.value.type for x in inputs), *types)]
        is_valid = types and all(is_form(form, len(inputs)) for form in (*args, *dict(keywords).values()))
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
        return host.call(RunRoutine, inputs, types, batch=tuple(batch), **settings)
    scalars, limit = [TensorType(I64, ())] * (1 + len(open_sizes)), dims.UNBOUNDED if most is None else most
    key, *counts = host.call(StartRoutine, inputs, scalars, axes=tuple(open_sizes.values()), **settings)
    checked = (p.check(x, low=0, high=limit, message="a size cannot be {value}", error=ShapeError) for x in counts)
    found: dict[Dim, Dim] = {size: p.size_from(count, limit) for size, count in zip(open_sizes, checked, strict=True)}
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
    return node.op is host.host_call and node.attrs["name"] in (RunRoutine.__name__, StartRoutine.__name__)
