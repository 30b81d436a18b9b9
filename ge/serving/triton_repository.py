"""Writing a model into a repository for Triton Inference Server."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ge import loading
from ge.errors import ArgumentError, GEError, UnsupportedError
from ge.graph import dtypes
from ge.graph.signature import TensorSpec
from ge.model import files
from ge.model.model import Model
from ge.serving.batching import Batcher, NoBatchError
from ge.serving.independence import Dependence
from ge.serving.tensors import wire_dtype

MODEL_FILE = "model.om"
DEFAULT_BATCH_SIZE = 32

# Repositories outlive releases, so the backend keeps this name.
_SCRIPT = b"from ge.serving.triton_backend import TritonPythonModel  # noqa: F401\n"
_TYPE_NAMES = {"f": "FP", "i": "INT", "u": "UINT"}


class Batching(NamedTuple):
    max_batch_size: int  # the most rows in a request or a run. With 0, a request has the model's whole shapes.
    objection: str = ""  # why requests are not merged, unless that was asked for


def _objection(model: Model) -> Dependence | None:
    """Why requests to `model` cannot be merged, if they cannot."""
    try:
        batcher = Batcher(model)
    except NoBatchError as error:
        return Dependence(error.cause, is_seen=True)
    if batcher.is_fixed:
        return Dependence(f"the first axis is fixed at {batcher.most}", is_seen=True)
    return batcher.dependence()


def _objections(model: Model, others: Iterable[Path]) -> Iterator[Dependence]:
    if found := _objection(model):
        yield found
    for path in others:
        try:
            found = _objection(loading.load(path))
        except GEError as error:
            found = Dependence(error.cause, is_seen=False)
        if found:
            yield found._replace(cause=f"in version {path.parent.name}, {found.cause}")


def choose_batching(model: Model, asked: int | None, others: Iterable[Path] = ()) -> Batching:
    """Merge requests if rows are independent in `model`, and in the `others` that share its configuration."""
    if asked == 0:
        return Batching(0)
    found = max(_objections(model, others), key=lambda item: item.is_seen, default=None)
    if found and asked is None:
        return Batching(0, found.cause)
    if found and found.is_seen:
        raise NoBatchError(f"requests cannot be merged, since {found.cause}", "Leave out --max_batch_size.")
    most = Batcher(model).most
    if asked and most and asked > most:
        raise ArgumentError(f"the model takes at most {most} rows, not {asked}", "Lower --max_batch_size.")
    return Batching(asked or most or DEFAULT_BATCH_SIZE, found.cause if found else "")


def _quoted(text: str) -> str:
    """`text` as a string of Protocol Buffers' text format."""
    escaped = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(escaped)}"'


def _tensors(side: str, specs: list[TensorSpec], is_batched: bool) -> Iterator[str]:
    names, first_axis = [spec.name for spec in specs], 1 if is_batched else 0
    for name, dtype, shape in specs:
        if names.count(name) > 1:
            raise UnsupportedError(f"the model has the {side} {name} twice", "Triton needs a name for each.")
        if dtype in dtypes.COMPLEX:
            raise UnsupportedError(f"the {side} {name} is complex", "Triton has no such dtype: use two real tensors.")
        # Triton has no size of 0, and no tensor or row without an axis.
        sizes = [size if isinstance(size, int) and size else -1 for size in shape[first_axis:]] or [1]
        dtype = wire_dtype(dtype)
        kind = "BOOL" if dtype == dtypes.BOOL else f"{_TYPE_NAMES[dtype.kind]}{8 * dtype.itemsize}"
        # Without it, a request of another shape would end the batch that Triton is gathering.
        ragged = " allow_ragged_batch: true" if side == "input" and is_batched and -1 in sizes else ""
        yield f"{side} {{ name: {_quoted(name)} data_type: TYPE_{kind} dims: {sizes}{ragged} }}"


def config(model: Model, max_batch_size: int, max_queue_delay_us: int | None, instances: int) -> str:
    """The text of `config.pbtxt`. It leaves the model's name to its folder. With no delay, nothing is gathered."""
    lines = [
        'backend: "python"',
        f"max_batch_size: {max_batch_size}",
        *_tensors("input", model.inputs, max_batch_size > 0),
        *_tensors("output", model.outputs, max_batch_size > 0),
        f"instance_group {{ kind: KIND_CPU count: {instances} }}",
    ]
    if max_batch_size and max_queue_delay_us is not None:
        lines.append(f"dynamic_batching {{ max_queue_delay_microseconds: {max_queue_delay_us} }}")
    return "\n".join([*lines, ""])


def version_folder(repository: Path, name: str, version: int) -> Path:
    if not name or name.startswith(".") or "/" in name or "\0" in name:
        raise ArgumentError(f"{name!r} cannot name a model's folder", "Give another --name.")
    return repository / name / str(version)


def other_versions(folder: Path) -> list[Path]:
    """The files of the versions beside the one in `folder`."""
    with files.file_errors(folder.parent, "read"):
        found = sorted(folder.parent.glob(f"*/{MODEL_FILE}"))
    return [path for path in found if path.parent.name.isdecimal() and path.parent != folder]


def write(model: Model, folder: Path, config_text: str) -> Path:
    """Add a model, or a version of it, in its `version_folder`, and return the model's folder."""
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
