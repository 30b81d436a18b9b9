"""The inputs of `ge run`: their shapes, and their contents from files or from nothing."""

from __future__ import annotations

import argparse
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ge.errors import ArgumentError, FormatError, GEError, OutOfMemoryError, ShapeError
from ge.graph import Array, TensorType, dtypes
from ge.graph.names import listed
from ge.graph.signature import TensorSpec, sizes_from
from ge.model import files
from ge.model.inputs import random_input
from ge.model.model import Model
from ge.options import parse_input_shape

_SUFFIXES = (".npy", ".npz", ".bin")


class Batch(NamedTuple):
    """The inputs of one run. They are `capacity` samples, stacked, of which the first `len(names)` are the user's."""

    names: Sequence[str]
    arrays: Sequence[Array]
    capacity: int = 1


def chosen_specs(model: Model, arguments: argparse.Namespace) -> list[TensorSpec]:
    """The model's inputs, with the sizes that a --dym flag gives."""
    shapes: Mapping[str, Sequence[int]] = {}
    if arguments.dymBatch is not None:
        shapes = _gear(model, "--dymBatch", "batch", (arguments.dymBatch,))
    elif arguments.dymHW:
        shapes = _gear(model, "--dymHW", "image", arguments.dymHW)
    elif text := arguments.dymDims or arguments.dymShape:
        shapes = parse_input_shape(text, (spec.name for spec in model.inputs))
    specs = bound(model.inputs, sizes_from(model.interface, shapes))
    gears = model.gear_shapes()
    if arguments.dymDims and gears and not any(all(g.get(n, s) == s for n, s in shapes.items()) for g in gears):
        raise ArgumentError(f"the model has no gear {arguments.dymDims}", "`ge inspect` lists its gears.")
    return specs


def _gear(model: Model, flag: str, kind: str, wanted: tuple[int, ...]) -> Mapping[str, Sequence[int]]:
    gears = model.options.gears
    if gears is None or gears.kind != kind:
        raise ArgumentError(f"{flag} needs a model with {kind} gears", 'For open sizes, use --dymShape "x:1,3".')
    if wanted not in gears.values:
        choices = "; ".join(",".join(map(str, gear)) for gear in gears.values)
        raise ArgumentError(f"the model has no gear {','.join(map(str, wanted))}", f"Its gears are {choices}.")
    return model.gear_shapes()[gears.values.index(wanted)]


def bound(specs: Sequence[TensorSpec], sizes: Mapping[str, int]) -> list[TensorSpec]:
    return [s._replace(shape=tuple(sizes.get(d, d) if isinstance(d, str) else d for d in s.shape)) for s in specs]


def generated(model: Model, specs: Sequence[TensorSpec], is_random: bool) -> Batch:
    """A batch of zeros or of random numbers.

    An open size is that of the largest gear or of the traced call, or else the least in its range above 0.
    """
    least, sizes = model.options.least_shapes([spec.name for spec in specs]), dict[str, int]()
    for spec in specs:
        for dim, low in zip(spec.shape, least.get(spec.name, ()), strict=False):
            if isinstance(dim, str):
                sizes[dim] = max(low, sizes.get(dim, 0))
    random = np.random.default_rng(0)
    arrays = []
    for name, dtype, declared in bound(specs, {**sizes, **model.interface.hints}):
        shape = [1 if isinstance(dim, str) else dim for dim in declared]
        try:
            arrays.append(random_input(random, shape, dtype) if is_random else np.zeros(shape, dtype))
        except (MemoryError, ValueError):
            raise OutOfMemoryError(f"input {name} cannot have the shape {shape}", "Use smaller sizes.") from None
    return Batch(["pure_infer_data"], arrays)


def split_paths(text: str | None) -> list[str]:
    """The paths that have commas between them, unless the whole is one."""
    if not text:
        return []
    return [text] if os.path.exists(text) else text.split(",")


def batches(specs: Sequence[TensorSpec], sources: Sequence[str]) -> Iterator[Batch]:
    """Read batches from `sources`: a file or a folder for each input, or one that gives `.npz` files with them all.

    Where the files of a folder each hold a part of a batch, they are stacked, and the last batch is padded.
    """
    paths = list(map(files.as_path, sources))
    columns = list(map(_files_in, paths))
    is_archives = len(columns) == 1 and all(path.suffix.lower() == ".npz" for path in columns[0])
    if not is_archives and len(columns) != len(specs):
        raise ArgumentError(
            f"the model takes {len(specs)} inputs, not {len(columns)}",
            f"Give an .npz file, or a file or a folder for each of: {listed(spec.name for spec in specs)}.",
        )
    if len(set(map(len, columns))) > 1:
        counts = ", ".join(f"{len(column)} in {path}" for path, column in zip(paths, columns, strict=True))
        raise ArgumentError(f"the inputs have different numbers of files: {counts}", "Give each as many.")
    may_stack, stems = paths[0].is_dir(), Counter(x for path in columns[0] for x in {path.stem, path.name})
    waiting: dict[str, list[Array]] = {}
    for row in zip(*columns, strict=True):
        pairs = zip(row * len(specs) if is_archives else row, enumerate(specs), strict=True)
        arrays = [_read(path, spec, position, may_stack) for path, (position, spec) in pairs]
        capacity = _capacity(specs, arrays) if may_stack else 1
        if waiting and _types(arrays) != _types(next(iter(waiting.values()))):
            raise ShapeError(f"{row[0]} differs in shape or dtype from the file before it", "Make them all alike.")
        waiting[row[0].stem if stems[row[0].stem] == 1 else row[0].name] = arrays
        if len(waiting) == capacity or row[0] == columns[0][-1]:
            samples = [*waiting.values(), *[arrays] * (capacity - len(waiting))]
            stacked = arrays if capacity == 1 else [np.concatenate(parts) for parts in zip(*samples, strict=True)]
            yield Batch(list(waiting), stacked, capacity)
            waiting = {}


def _types(arrays: Sequence[Array]) -> list[TensorType]:
    return [TensorType(array.dtype, array.shape) for array in arrays]


def _files_in(path: Path) -> list[Path]:
    with files.file_errors(path, "read"):
        if not path.is_dir():
            path.stat()
            return [path]
        found = sorted(item for item in path.iterdir() if item.suffix.lower() in _SUFFIXES)
    if not found:
        raise ArgumentError(f"{path} holds no {', '.join(_SUFFIXES)} file", "Check the path.")
    return found


def _capacity(specs: Sequence[TensorSpec], arrays: Sequence[Array]) -> int:
    """How many such samples fill a batch; 1 unless the inputs agree on that."""
    counts = set()
    for spec, array in zip(specs, arrays, strict=True):
        batch, rows = spec.shape[0] if spec.shape else 0, len(array) if array.ndim else 0
        counts.add(batch // rows if isinstance(batch, int) and 0 < rows <= batch and batch % rows == 0 else 1)
    return counts.pop() if len(counts) == 1 else 1


def _read(path: Path, spec: TensorSpec, position: int, may_be_part: bool) -> Array:
    if path.suffix.lower() not in (".npy", ".npz"):
        return _from_raw(path, spec, may_be_part)
    try:
        with files.file_errors(path, "read"), open(path, "rb") as file:
            array = np.load(file, allow_pickle=False)
            if not isinstance(array, np.ndarray):
                held = array.files
                key = next((key for key in (spec.name, f"arr_{position}") if key in held), None)
                array = key and array[f"{key}.npy"]  # by its key, "a.npy" would be taken for the file of "a"
    except GEError:
        raise
    except Exception:  # NumPy lets through the errors of tokenize, ast, zipfile and each decompressor
        raise FormatError(f"{path} is damaged, or is not a NumPy file of numbers", "Write it with np.save.") from None
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"{path} has no array {spec.name!r}", f"It holds: {listed(held)}.")
    if spec.dtype == dtypes.BF16 and array.dtype == "V2":  # as NumPy saves it
        array = array.view(dtypes.BF16)
    return array[None] if array.ndim + 1 == len(spec.shape) and (may_be_part or spec.shape[0] == 1) else array


def _from_raw(path: Path, spec: TensorSpec, may_be_part: bool) -> Array:
    """Read a file of bare bytes. Its length may settle one size: an open one, or else its share of the batch."""
    contents = files.read(path)
    shape = [-1 if isinstance(dim, str) else dim for dim in spec.shape]
    if shape.count(-1) > 1:
        raise ShapeError(f"{path} does not say the sizes of input {spec.name}", "Give --dymShape, or use .npy files.")
    if may_be_part and shape and -1 not in shape:
        shape[0] = -1
    unit = abs(math.prod(shape)) * spec.dtype.itemsize
    if contents.size % unit if unit and -1 in shape else contents.size != unit:
        needed = f"a multiple of {unit:,}" if -1 in shape else f"{unit:,}"
        raise ShapeError(
            f"{path} has {contents.size:,} bytes, but input {spec.name} needs {needed}",
            f"Write it as {spec.dtype}, in the shape {list(spec.shape)}.",
        )
    array = contents.view(dtypes.U8 if spec.dtype == dtypes.BOOL else spec.dtype)
    return array.astype(spec.dtype).reshape([contents.size // max(unit, 1) if dim == -1 else dim for dim in shape])
