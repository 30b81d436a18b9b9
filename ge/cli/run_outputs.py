"""The output files of `ge run` and `ais_bench`: a batch's results, cut apart again for its samples."""

from __future__ import annotations

import contextlib
import io
import itertools
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ge.cli.run_inputs import Batch
from ge.errors import ArgumentError
from ge.graph import Array, dtypes
from ge.model import files
from ge.model.model import Model
from ge.serving.batching import Batcher, NoBatchError


def _has_rows(output: Array, batch: Batch, axis: int) -> bool:
    return output.ndim > axis and output.shape[axis] % batch.capacity == 0


def check_padding(model: Model, batch: Batch, outputs: Sequence[Array], axis: int) -> None:
    """Refuse a padded batch if the padding could change the results of the user's samples."""
    if (missing := batch.capacity - len(batch.names)) == 0:
        return
    causes = [
        f"output {spec.name} is of the batch as a whole"
        for spec, output in zip(model.outputs, outputs, strict=True)
        if not _has_rows(output, batch, axis)
    ]
    with contextlib.suppress(NoBatchError):
        if (found := Batcher(model).dependence()) and found.is_seen:
            causes.append(found.cause)
    if causes:
        raise ArgumentError(
            f"the last batch lacks {missing} of its {batch.capacity} files, and cannot be padded, since {causes[0]}",
            f"Give a multiple of {batch.capacity} files.",
        )


def _encoded(array: Array, suffix: str) -> bytes:
    if suffix == "bin":
        return array.tobytes()
    file = io.BytesIO()
    array = array.astype(dtypes.F32) if array.dtype == dtypes.BF16 else array  # neither form has bfloat16
    if suffix == "npy":
        np.save(file, array)
    elif array.size:
        rows = array.reshape(-1, array.shape[-1] if array.ndim else 1)
        np.savetxt(file, rows, "%d" if array.dtype.kind in "biu" else "%f", newline=" \n")
    return file.getvalue()


def make_folder(parent: Path, name: str | None) -> Path:
    """Make the outputs' folder. Without a `name` it is a new one, even if another run began in the same second."""
    if name:
        files.make_folder(parent / name)
        return parent / name
    stem = time.strftime("%Y_%m_%d-%H_%M_%S")
    folder, counts = parent / stem, itertools.count(2)
    with files.file_errors(folder, "write"):
        parent.mkdir(parents=True, exist_ok=True)
        while True:
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                return folder
            folder = parent / f"{stem}-{next(counts)}"


def write(folder: Path, batch: Batch, outputs: Sequence[Array], axis: int, suffix: str) -> list[list[Path]]:
    """Write and list files for each sample: its rows of each output, or all of one that cannot be divided."""
    paths = [[folder / f"{name}_{index}.{suffix}" for index in range(len(outputs))] for name in batch.names]
    with files.file_errors(folder, "write"):
        for index, x in enumerate(outputs):
            parts = np.split(x, batch.capacity, axis) if _has_rows(x, batch, axis) else [x] * batch.capacity
            for of_sample, part in zip(paths, parts, strict=False):
                of_sample[index].write_bytes(_encoded(part, suffix))
    return paths
