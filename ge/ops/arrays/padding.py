"""Padding. A constant border is a concatenation, and any other is an index map."""

from __future__ import annotations

from ge.graph import Dim, dims
from ge.graph.index_maps import AXIS
from ge.ops.core import Ints, Tensor, as_tensor, checks, guards, op, views
from ge.ops.core import primitives as p


def _added(amount: Dim) -> Dim:
    return dims.maximum(amount, 0)


def pad_with(x: Tensor, axis: int, before: Dim, after: Dim, value: Tensor) -> Tensor:
    """`x` with the scalar `value` at both ends of `axis`. A negative amount crops."""

    def border(amount: Dim) -> list[Tensor]:
        return [] if _added(amount) == 0 else [p.broadcast(value, p.replaced(x.dims, axis, _added(amount)))]

    padded = views.joined([*border(before), x, *border(after)], axis)
    return p.narrow(padded, axis, _added(-before), x.dims[axis] + before + after)


def _folded(position: Dim, size: Dim, mode: str, reach: Dim) -> Dim:
    """The element that shows at `position`, which lies at most `reach` outside range(size)."""
    if mode == "edge":
        return dims.minimum(dims.maximum(position, 0), size - 1)
    if mode == "circular":
        return position % size
    repeated = int(mode == "symmetric")  # whether the mirror shows the outermost element again
    period = 2 * (size - 1 + repeated)
    if dims.is_nonnegative(size - 1 - reach):  # one reflection at each end needs no division
        phase = dims.maximum(position, -repeated - position)
    else:
        period = dims.maximum(period, 1)
        phase = position % period
    return dims.minimum(phase, period - repeated - phase)


def _pad_from_itself(x: Tensor, axis: int, before: Dim, after: Dim, mode: str) -> Tensor:
    kept = x.dims[axis] - _added(-before) - _added(-after)
    reach = dims.maximum(_added(before), _added(after))
    cause = f"axis {axis} has no elements to repeat in mode {mode!r}"
    guards.require_at_most(dims.minimum(reach, 1), kept, cause, "Pad it with a constant.")
    source = AXIS[axis] if reach == 0 else _folded(AXIS[axis] - _added(before), kept, mode, reach)
    shape = p.replaced(x.dims, axis, x.dims[axis] + before + after)
    return p.remap(x, shape, p.replaced(AXIS[: x.ndim], axis, source + _added(-before)))


def _pad(x: Tensor, paddings: Ints, value: Tensor | None, mode: str, contiguous: bool) -> Tensor:
    checks.length_is("paddings", paddings, 2 * x.ndim)
    fronts, backs = (paddings[::2], paddings[1::2]) if contiguous else (paddings[: x.ndim], paddings[x.ndim :])
    value = as_tensor(0, x.dtype) if value is None else checks.scalar("constant_values", value)
    for axis, (before, after) in enumerate(zip(fronts, backs, strict=True)):
        cause = f"paddings {before} and {after} remove more than the {x.dims[axis]} elements of axis {axis}"
        guards.require_at_most(0, x.dims[axis] + before + after, cause, "Crop less.")
        if mode == "constant":
            x = pad_with(x, axis, before, after, value)
        else:
            x = _pad_from_itself(x, axis, before, after, mode)
    return x


@op()
def Pad(x: Tensor, paddings: Ints) -> Tensor:
    """`x` with zeros around it. `paddings` has a (before, after) pair for each axis, and a negative amount crops."""
    return _pad(x, paddings, None, "constant", True)


@op()
def PadV3(
    x: Tensor,
    paddings: Ints,
    constant_values: Tensor | None = None,
    *,
    mode: str = "constant",
    paddings_contiguous: bool = True,
) -> Tensor:
    """`x` padded in mode "constant", "reflect", "symmetric", "edge" or "circular", which is NumPy's "wrap".

    `paddings` has a (before, after) pair for each axis, or if not `paddings_contiguous`, all the befores and then all
    the afters. A negative amount crops, before anything is repeated. The constant is 0 by default.
    """
    checks.one_of("mode", mode, ("constant", "reflect", "symmetric", "edge", "circular"))
    return _pad(x, paddings, constant_values, mode, paddings_contiguous)
