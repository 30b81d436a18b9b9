"""The derivatives and the batching of NumPy's routines: transforms, factorisations, and what picks elements."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ge.graph import Dim, TensorType, dims
from ge.graph.dtypes import F64, FLOATS, I64
from ge.graph.index_maps import AXIS, LOOKUP
from ge.ops.algebra.linalg import on_matrices
from ge.ops.arrays.indexing import take_along
from ge.ops.arrays.padding import pad_with
from ge.ops.arrays.routine_tasks import argument, resolve
from ge.ops.arrays.routines import NumpyCall, routine
from ge.ops.arrays.sorting import Sort
from ge.ops.core import Tensor, as_tensor, guards, views
from ge.ops.core import primitives as p
from ge.ops.library.fourier import DOUBLING, HALVING, transformed
from ge.ops.transforms import factorizations
from ge.ops.transforms.batching import batches, one_by_one, stacked_inputs
from ge.ops.transforms.derivatives import no_derivative, pulls, pushes
from ge.ops.transforms.steps import Sparse, Step

_TRANSPOSES = {"fft": "fft", "ifft": "ifft", "rfft": "hfft", "hfft": "rfft", "irfft": "ihfft", "ihfft": "irfft"}
_QUANTILES = ("median", "quantile", "percentile", "nanmedian", "nanquantile", "nanpercentile")
# Those that copy the elements of these arguments, by rules that do not look at them.
_COPYING = {"repeat": "a", "resize": "a", "compress": "a", "extract": "arr", "delete": "arr", "insert": "arr values"}
_COPYING |= {"block": "arrays", "choose": "choices"}


def _name(step: Step) -> tuple[str, str]:
    module, _, name = step.attrs["function"].rpartition(".")
    return module.rpartition(".")[2], name


def _bound(step: Step, inputs: Sequence[Tensor]) -> inspect.BoundArguments:
    def value(form: Any) -> Any:
        return argument(form, lambda kind, position: inputs[position])

    keywords = {name: value(form) for name, form in step.attrs["keywords"]}
    return inspect.signature(resolve(step.attrs["function"])).bind(*map(value, step.attrs["args"]), **keywords)


def _arguments(step: Step, inputs: Sequence[Tensor]) -> dict[str, Any]:
    """By the names of the routine's parameters, in their order, and with its defaults."""
    bound = _bound(step, inputs)
    bound.apply_defaults()
    return bound.arguments


def _is_fourier(step: Step) -> bool:
    module, name = _name(step)
    return module == "fft" and name in _TRANSPOSES and len(step.inputs) == 1


def _fourier(step: Step, rank: int) -> tuple[Any, int, Any]:
    arguments = _arguments(step, step.inputs)
    return arguments["n"], guards.normalize_axis(arguments["axis"], rank), arguments["norm"]


@pulls(NumpyCall)
def _pull(step: Step, cotangents: Sparse) -> Sparse:
    if not _is_fourier(step):
        return factorizations.pull_solve(step, cotangents) if _name(step) == ("linalg", "solve") else NotImplemented
    (x,), (ct,), name = step.inputs, cotangents, _name(step)[1]
    points, axis, norm = _fourier(step, x.ndim)
    points = points if points is not None else ct.dims[axis] if name in DOUBLING else x.dims[axis]

    def multiplicity(half: Tensor) -> Tensor:
        """How often each of a half spectrum's frequencies is in the whole."""
        doubled = p.iota(shape=half.dims, value=2 * AXIS[axis], dtype=I64)
        is_single = p.bit_or(p.eq(doubled, 0), p.eq(doubled, as_tensor(points, I64)))
        return p.select(is_single, as_tensor(1, half.dtype), 2)

    ct = p.div(ct, multiplicity(ct)) if name in HALVING else ct
    y = transformed(_TRANSPOSES[name], ct, axis, points, norm)
    y = p.mul(y, multiplicity(y)) if name in DOUBLING else y
    return [p.astype(pad_with(y, axis, 0, x.dims[axis] - y.dims[axis], as_tensor(0, y.dtype)), x.dtype)]


def _push_copy(step: Step, tangents: Sparse) -> Sparse:
    """The routine is run on the elements' numbers, to learn where each goes. What has no tangent is number 0."""
    (y,), inputs = step.outputs, step.inputs
    given, pieces = dict(zip(map(id, inputs), tangents, strict=True)), [views.filled([1], 0, y.dtype)]

    def numbered(x: Any) -> Any:
        if isinstance(x, list | tuple):
            return type(x)(map(numbered, x))
        if (tangent := given.get(id(x))) is None:
            return views.filled(x.dims, 0, I64) if isinstance(x, Tensor) else 0
        start = sum(piece.dims[0] for piece in pieces)
        pieces.append(views.reshaped(p.astype(tangent, y.dtype), [x.value.type.size]))
        return p.iota(shape=x.dims, value=dims.flatten(AXIS[: x.ndim], x.dims) + start, dtype=I64)

    bound = _bound(step, inputs)
    bound.arguments.update((name, numbered(bound.arguments[name])) for name in _COPYING[_name(step)[1]].split())
    (numbers,) = routine(resolve(step.attrs["function"]), [TensorType(I64, y.dims)], *bound.args, **bound.kwargs)
    return [p.gather(views.joined(pieces, 0), [numbers], shape=y.dims, index=LOOKUP[:1])]


def _push_partition(step: Step, tangents: Sparse) -> Sparse:
    """An element of the result is that of the operand which has the same rank."""
    x, axis = step.inputs[0], guards.normalize_axis(_arguments(step, step.inputs)["axis"], step.inputs[0].ndim)
    ranks = Sort(Sort(step.outputs[0], axis=axis)[1], axis=axis)[1]
    return [take_along(tangents[0], take_along(Sort(x, axis=axis, kind="stable")[1], ranks, axis), axis)]


def _push_quantile(step: Step, tangents: Sparse) -> Sparse:
    """The routine is run on the ranks, to learn between which two elements it interpolates."""
    (x, *_), (y,), arguments = step.inputs, step.outputs, _arguments(step, step.inputs)
    given = arguments["axis"]
    axes = guards.normalize_axes(range(x.ndim) if given is None else np.atleast_1d(given).tolist(), x.ndim)
    kept = views.other_axes(x.ndim, axes)
    length, shape = dims.product(x.dims[axis] for axis in axes), tuple(x.dims[axis] for axis in kept)
    rows, slopes = (views.reshaped(p.transpose(z, (*kept, *axes)), (*shape, length)) for z in (x, tangents[0]))
    ordered, order = Sort(rows, kind="stable")
    ranks = p.select(
        p.eq(ordered, ordered), p.cast(p.iota(shape=rows.dims, value=AXIS[len(kept)], dtype=I64), dtype=F64), np.nan
    )
    leading = y.dims[: y.ndim - (x.ndim if arguments["keepdims"] else len(kept))]
    options = {name: arguments[name] for name in ("q", "method") if name in arguments}
    (place,) = routine(
        resolve(step.attrs["function"]), [TensorType(F64, (*leading, *shape))], ranks, axis=-1, **options
    )
    place = p.select(p.eq(place, place), place, 0)

    def at(rank: Tensor) -> Tensor:
        index = (*AXIS[len(leading) : place.ndim], LOOKUP[0])
        position = p.gather(order, [p.cast(rank, dtype=I64)], shape=place.dims, index=index)
        return p.gather(slopes, [position], shape=place.dims, index=index)

    share = p.astype(p.sub(place, p.floor(place)), x.dtype)
    mixed = p.add(p.mul(at(p.floor(place)), p.sub(1, share)), p.mul(at(p.ceil(place)), share))
    return [views.reshaped(p.astype(mixed, y.dtype), y.dims)]


def _rule(step: Step) -> Callable[[Step, Sparse], Sparse] | None:
    module, name = _name(step)
    if _is_fourier(step):
        return lambda step, tangents: step.again(tangents)
    if module == "linalg" and (rule := factorizations.RULES.get(name)):
        return lambda step, tangents: rule(step, tangents, _arguments(step, step.inputs))
    if module == "numpy" and name in _COPYING:
        return _push_copy
    if module != "numpy" or step.outputs[0].dtype not in FLOATS or any(step.is_active[1:]):
        return None
    if name in _QUANTILES:
        return _push_quantile if _arguments(step, step.inputs).get("weights") is None else None
    return _push_partition if name == "partition" else None


@pushes(NumpyCall)
def _push(step: Step, tangents: Sparse) -> Sparse:
    if (rule := _rule(step)) and (found := rule(step, tangents)) is not NotImplemented:
        return found
    raise no_derivative(step.node, step.attrs["function"].replace("numpy", "np"))


@batches(NumpyCall)
def _batch(step: Step, size: Dim) -> Sequence[Tensor]:
    (module, name), inputs, function = _name(step), stacked_inputs(step, size), resolve(step.attrs["function"])
    types = [
        TensorType(dtype, (size, *shape))
        for dtype, shape in zip(step.attrs["dtypes"], step.attrs["shapes"], strict=True)
    ]
    if _is_fourier(step):
        points, axis, norm = _fourier(step, inputs[0].ndim - 1)
        return routine(function, types, inputs[0], points, axis + 1, norm, batch=0)
    is_stackable = module == "linalg" and name in factorizations.TAKE_STACKS and all(x.ndim > 2 for x in inputs)
    if is_stackable and len({x.dims[:-2] for x in inputs}) == 1:
        x, *others = _arguments(step, inputs).items()
        return on_matrices(function, types, x[1], **dict(others))
    if name in ("sort", "argsort") and module == "numpy" and _arguments(step, inputs)["axis"] is not None:
        axis = guards.normalize_axis(_arguments(step, inputs)["axis"], inputs[0].ndim - 1)
        return routine(function, types, inputs[0], axis + 1, _arguments(step, inputs)["kind"], batch=0)
    return one_by_one(step, size)
