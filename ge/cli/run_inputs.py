"""The inputs of `ge run` and `ais_bench`, from files or from nothing."""

from __future__ import annotations

import itertools
import math
import os
import re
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
from ge.options.flags import FLAGS
from ge.options.values import Range

_SUFFIXES = (".npy", ".npz", ".bin")
_LONGEST_SWEEP = 100_000


class Batch(NamedTuple):
    """The inputs of one run. They are `capacity` samples, stacked, of which the first `len(names)` are the user's."""

    names: Sequence[str]
    arrays: Sequence[Array]
    capacity: int = 1
    paths: Sequence[Sequence[Path]] = ((),)  # the files of each of the user's samples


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


def swept(model: Model, ranges: str, is_random: bool) -> Iterator[Batch]:
    """A generated batch for each combination of sizes in ranges such as "x:1,3~8"."""
    given = FLAGS["input_shape"].parse(ranges)
    spans = [axis if isinstance(axis, Range) else Range(axis, axis) for axes in given.values() for axis in axes]
    if any(span.high == -1 or span.high - span.low >= _LONGEST_SWEEP for span in spans):
        raise ArgumentError(f"{ranges} has too many shapes", f"Give each axis at most {_LONGEST_SWEEP:,} sizes.")
    for sizes in itertools.product(*(range(low, high + 1) for low, high in spans)):
        rest = iter(sizes)
        shapes = {name: list(itertools.islice(rest, len(axes))) for name, axes in given.items()}
        chosen = sizes_from(model.interface, parse_input_shape(shapes, (spec.name for spec in model.inputs)))
        batch = generated(model, bound(model.inputs, chosen), is_random)
        yield batch._replace(names=[f"{batch.names[0]}_{'x'.join(map(str, sizes))}"])


def split_paths(text: str | None) -> list[str]:
    """The paths that have commas between them, unless the whole is one."""
    if not text:
        return []
    return [text] if os.path.exists(text) else text.split(",")


def batches(specs: Sequence[TensorSpec], sources: Sequence[str], stacks_files: bool = False) -> Iterator[Batch]:
    """Read batches from `sources`: equally many files or folders for each input, or one of `.npz` files with them all.

    Where files each hold a part of a batch, they are stacked, and the last batch is padded. Without `stacks_files`,
    a lone file must be a whole batch.
    """
    paths = list(map(files.as_path, sources))
    found = list(map(_files_in, paths))
    is_archives = len(found) == 1 and all(path.suffix.lower() == ".npz" for path in found[0])
    if not is_archives and (not specs or len(found) % len(specs)):
        raise ArgumentError(
            f"the model takes {len(specs)} inputs, not {len(found)}",
            f"Give an .npz file, or a folder or as many files for each of: {listed(spec.name for spec in specs)}.",
        )
    share = 1 if is_archives else len(found) // len(specs)
    columns = [list(itertools.chain(*found[start : start + share])) for start in range(0, len(found), share)]
    if len(set(map(len, columns))) > 1:
        counts = ", ".join(f"{len(column)} in {path}" for path, column in zip(paths, found, strict=True))
        raise ArgumentError(f"the inputs have different numbers of files: {counts}", "Give each as many.")
    may_stack = stacks_files or share > 1 or paths[0].is_dir()
    rows, names = list(zip(*columns, strict=True)), _sample_names(columns[0])
    waiting: list[list[Array]] = []
    for count, row in enumerate(rows, 1):
        pairs = zip(row * len(specs) if is_archives else row, enumerate(specs), strict=True)
        arrays = [_read(path, spec, position, may_stack) for path, (position, spec) in pairs]
        capacity = _capacity(specs, arrays) if may_stack else 1
        if waiting and _types(arrays) != _types(waiting[0]):
            raise ShapeError(f"{row[0]} differs in shape or dtype from the file before it", "Make them all alike.")
        waiting.append(arrays)
        if len(waiting) == capacity or count == len(rows):
            samples, taken = waiting + waiting[:1] * (capacity - len(waiting)), slice(count - len(waiting), count)
            stacked = arrays if capacity == 1 else [np.concatenate(parts) for parts in zip(*samples, strict=True)]
            yield Batch(names[taken], stacked, capacity, rows[taken])
            waiting = []


def _sample_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name up to its first dot, or more of it where that would give two samples the same output files."""
    choices = [(path.name.partition(".")[0], path.stem, path.name) for path in paths]
    uses = Counter(name for names in choices for name in set(names))
    return [next((x for x in names if x and uses[x] == 1), f"{names[-1]}-{k}") for k, names in enumerate(choices)]


def _numeric_order(path: Path) -> tuple[list[int | str], str]:
    pieces = re.split("([0-9]+)", path.name)
    return [int(piece) if k % 2 else piece for k, piece in enumerate(pieces)], path.name


def _types(arrays: Sequence[Array]) -> list[TensorType]:
    return [TensorType(array.dtype, array.shape) for array in arrays]


def _files_in(path: Path) -> list[Path]:
    with files.file_errors(path, "read"):
        if not path.is_dir():
            path.stat()
            return [path]
        found = sorted((item for item in path.iterdir() if item.suffix.lower() in _SUFFIXES), key=_numeric_order)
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
