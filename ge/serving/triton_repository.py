"""Writing a model into a repository for Triton Inference Server."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ge.errors import ArgumentError, UnsupportedError
from ge.graph import dtypes
from ge.graph.signature import TensorSpec
from ge.model import files
from ge.model.model import Model
from ge.serving.batching import Batcher, NoBatchError
from ge.serving.tensors import travelling_dtype

MODEL_FILE = "model.om"
DEFAULT_BATCH_SIZE = 32

# Repositories outlive releases, so the backend keeps this name.
_SCRIPT = b"from ge.serving.triton_backend import TritonPythonModel  # noqa: F401\n"
_TYPE_NAMES = {"f": "FP", "i": "INT", "u": "UINT"}


class Batching(NamedTuple):
    max_batch_size: int  # 0 turns it off
    objection: str = ""  # why it is off, unless that was asked for


def choose_batching(model: Model, asked: int | None) -> Batching:
    """With no size `asked` for, requests are merged wherever that is seen to be safe."""
    if asked == 0:
        return Batching(0)
    try:
        batcher = Batcher(model)
        if batcher.is_fixed:
            raise NoBatchError(f"the first axis is fixed at {batcher.most}")
        if not batcher.check_rows() and asked is None:
            return Batching(
                0, "a trial could not tell whether rows are independent; if they are, give --max_batch_size"
            )
    except NoBatchError as error:
        if asked is None:
            return Batching(0, error.cause)
        raise NoBatchError(f"requests cannot be merged, since {error.cause}") from None
    if asked and batcher.most and asked > batcher.most:
        raise ArgumentError(f"the model takes at most {batcher.most} rows, not {asked}", "Lower --max_batch_size.")
    return Batching(asked or batcher.most or DEFAULT_BATCH_SIZE)


def _quoted(text: str) -> str:
    """As a string of Protocol Buffers' text format."""
    escaped = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(escaped)}"'


def _tensors(side: str, specs: list[TensorSpec], is_batched: bool) -> Iterator[str]:
    names = [spec.name for spec in specs]
    for name, dtype, shape in specs:
        if names.count(name) > 1:
            raise UnsupportedError(f"the model has the {side} {name} twice", "Triton needs a name for each.")
        # Triton has no size of 0, and no tensor or row without an axis.
        sizes = [size if isinstance(size, int) and size else -1 for size in shape[is_batched:]] or [1]
        dtype = travelling_dtype(dtype)
        kind = "BOOL" if dtype == dtypes.BOOL else f"{_TYPE_NAMES[dtype.kind]}{8 * dtype.itemsize}"
        # Without it, a request of another shape would end the batch that Triton is gathering.
        ragged = " allow_ragged_batch: true" * (side == "input" and is_batched and -1 in sizes)
        yield f"{side} {{ name: {_quoted(name)} data_type: TYPE_{kind} dims: {sizes}{ragged} }}"


def config(model: Model, max_batch_size: int, max_queue_delay_us: int, instances: int) -> str:
    """The text of `config.pbtxt`. It leaves the model's name to its folder."""
    lines = [
        'backend: "python"',
        f"max_batch_size: {max_batch_size}",
        *_tensors("input", model.inputs, max_batch_size > 0),
        *_tensors("output", model.outputs, max_batch_size > 0),
        f"instance_group {{ kind: KIND_CPU count: {instances} }}",
    ]
    if max_batch_size:
        lines.append(f"dynamic_batching {{ max_queue_delay_microseconds: {max_queue_delay_us} }}")
    return "\n".join([*lines, ""])


def write(model: Model, repository: Path, name: str, version: int, config_text: str) -> Path:
    """Add a model, or a version of it, and return its folder."""
    if not name or name.startswith(".") or "/" in name or "\0" in name:
        raise ArgumentError(f"{name!r} cannot name a model's folder", "Give another --name.")
    folder = repository / name / str(version)
    with files.file_errors(folder, "write"):
        created = [path for path in (folder.parent, folder) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
    try:
        model.save(folder / MODEL_FILE)
        files.write_atomically(folder / "model.py", [_SCRIPT])
        files.write_atomically(folder.parent / "config.pbtxt", [config_text.encode()])
    except BaseException:
        for path in created:  # one broken model would keep the whole server from starting
            shutil.rmtree(path, ignore_errors=True)
        raise
    return folder.parent
