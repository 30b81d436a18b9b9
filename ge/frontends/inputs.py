"""The types of a model's inputs, as its file and the options together give them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ge.errors import ArgumentError, FormatError, ShapeError
from ge.frontends.findings import EXPORT_AGAIN
from ge.graph import Dim, DType, Symbol, TensorType
from ge.graph.dims import RESERVED
from ge.graph.names import listed
from ge.options import Options
from ge.options.spelling import Names


class Input(NamedTuple):
    name: str
    dtype: DType
    shape: list[int | str | None] | None  # a number, a name or None for each axis; None if the rank is not given


def resolved_types(inputs: Sequence[Input], options: Options) -> dict[str, TensorType]:
    names = [value.name for value in inputs]
    overrides = options.with_input_names(Names(names).find).input_shape
    has_own_gears = options.gears is not None and options.gears.kind == "dims"  # each open axis has, that is
    if unknown := [name for name in overrides if name not in names]:
        raise ArgumentError(f"the model has no input {unknown[0]!r}", f"Its inputs are {listed(names)}.")
    if len(set(names)) < len(names):
        raise FormatError("two of the model's inputs have one name", EXPORT_AGAIN)
    shapes = {value.name: _checked_shape(value, overrides.get(value.name)) for value in inputs}
    # A size that the option gives a name in one input holds in the inputs that the option leaves out.
    bound = {d: n for name in overrides for d, n in zip(shapes[name], overrides[name], strict=True) if n >= 0}
    taken = {size for shape in shapes.values() for size in shape if isinstance(size, str)}
    symbols: dict[object, Symbol] = {}

    def symbol(key: object, name: str) -> Symbol:
        if key not in symbols:
            while name.startswith(RESERVED) or (name != key and name in taken):
                name = f"_{name}"
            taken.add(name)
            symbols[key] = Symbol(name)
        return symbols[key]

    def size(name: str, axis: int, declared: int | str | None) -> Dim:
        if name in overrides and overrides[name][axis] >= 0:
            return overrides[name][axis]
        # Exporters reuse a name for axes that need not be equal, such as a height and a width.
        is_own = declared in shapes[name][:axis] or (has_own_gears and name in overrides and declared in symbols)
        if isinstance(declared, str) and not is_own:
            return bound[declared] if declared in bound and name not in overrides else symbol(declared, declared)
        if isinstance(declared, int) and name not in overrides:
            return declared
        return symbol((name, axis), f"{name}_{axis}")

    def shape_of(name: str) -> tuple[Dim, ...]:
        return tuple(size(name, axis, declared) for axis, declared in enumerate(shapes[name]))

    return {value.name: TensorType(value.dtype, shape_of(value.name)) for value in inputs}


def _checked_shape(value: Input, override: Sequence[int] | None) -> list[int | str | None]:
    shape = value.shape
    if shape is None and override is None:
        raise ShapeError(f"the model gives no rank for input {value.name}", "Give input_shape, with -1 for open sizes.")
    if shape is not None and override is not None and len(shape) != len(override):
        raise ShapeError(f"input {value.name} has rank {len(shape)}, but input_shape gives it {list(override)}")
    return [None] * len(override or ()) if shape is None else shape
