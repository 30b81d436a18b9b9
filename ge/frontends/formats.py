"""Reading a model's file, and telling what it is when it is not what was expected."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from ge.errors import FormatError, GEError, MissingFileError, ModelFileError
from ge.model.om import container
from ge.model.serialized import ExternalData, Serialized
from ge.support import imports, limits

Buffer = bytes | bytearray | memoryview
IN_MEMORY = "the model in memory"


class UnreadableModelError(FormatError):
    """Bytes that are not a model of the expected format at all."""


class Format(NamedTuple):
    noun: str
    remedy: str  # for a user who gave it as something else


_AGAIN = "Export or download it again."
_WITH_TENSORFLOW = f"That needs TensorFlow. {imports.installing('tensorflow')}"

ONNX = Format("an ONNX model", "Pass framework=5.")
GRAPH_DEF = Format("a TensorFlow graph", "Pass framework=3.")
_SAVED_MODEL = Format(
    "a TensorFlow SavedModel or MetaGraph, which is not frozen",
    f'Freeze it. Or pass ge.compile tf.saved_model.load(folder).signatures["serving_default"]. {_WITH_TENSORFLOW}',
)
_KERAS = Format(
    "a Keras file", f"Freeze the model. Or pass ge.compile keras.models.load_model(path). {_WITH_TENSORFLOW}"
)
_PYTORCH = Format("a PyTorch file", "Load it with PyTorch, and export the model with torch.export or torch.onnx.")

_SIGNS = (  # the first that the start of a file matches
    (re.escape(container.MAGIC), Format("an offline model", "Open an .om with ge.load.")),
    (rb"version https://git-lfs", Format("a Git LFS pointer", "Fetch the model with git lfs pull.")),
    (rb"\x89HDF|PK\x03\x04.{26}(metadata|config)\.json", _KERAS),
    (rb"PK\x03\x04.{26}[^\0]*/(data\.pkl|data/|archive_format|\.data/)|\x80\x02\x8a\x0a\x6c\xfc\x9c", _PYTORCH),
    (rb"....TFL3", Format("a TensorFlow Lite model", "Give the frozen graph that it was converted from.")),
    # The rest are protobuf. A SavedModel has its version and then a MetaGraph, whose first field lists ops or tags.
    (rb"\x08\x01\x12[\x80-\xff]*.\n|\n[\x80-\xff]*.\x12[\x80-\xff]*.\n", _SAVED_MODEL),
    (rb"\x08[\x01-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]", ONNX),  # the IR version, and a field that may follow it
    # A GraphDef opens with a node, and that with its name and its op.
    (rb"\n[\x80-\xff]*.\n[\x80-\xff]*.[ -~]+\x12.[A-Z_]|(\xef\xbb\xbf)?(\s|#[^\n]*\n)*node\s*:?\s*\{", GRAPH_DEF),
)
HEAD_BYTES = 4096


def identify(data: bytes) -> Format | None:
    return next((kind for sign, kind in _SIGNS if re.match(sign, data[:HEAD_BYTES], re.DOTALL)), None)


def read(path: Path, head_only: bool = False) -> bytes:
    """A copy of the file's bytes, or of enough of them to identify it."""
    try:
        if (path / "saved_model.pb").is_file():
            raise FormatError(f"{path} is {_SAVED_MODEL.noun}", _SAVED_MODEL.remedy)
        if path.exists() and not path.is_file():
            raise ModelFileError(f"{path} is not a file", "Give the path of an .onnx or a .pb file.")
        with path.open("rb") as file:
            if not head_only:
                limits.PROTOBUF_BYTES.check(path.stat().st_size, str(path))
            return file.read(HEAD_BYTES if head_only else -1)
    except GEError:
        raise
    except FileNotFoundError:
        raise MissingFileError(f"there is no file {path}", "Check the path.") from None
    except (OSError, ValueError) as error:
        raise ModelFileError(f"{path} cannot be read: {error}") from None


def serialized(source: str | os.PathLike[str] | Buffer) -> Serialized:
    """An ONNX model, from its path or its bytes."""
    if isinstance(source, Buffer):
        limits.PROTOBUF_BYTES.check(memoryview(source).nbytes, IN_MEMORY)
        return Serialized(None, bytes(source), ExternalData())
    path = Path(source)
    return Serialized(path, read(path), ExternalData(path.parent))


def mismatch(path: Path | str, data: bytes, expected: Format) -> FormatError:
    """The error for a file that cannot be parsed as `expected`."""
    actual = identify(data)
    if not data:
        return UnreadableModelError(f"{path} is empty", _AGAIN)
    if actual is None or actual is expected:
        return UnreadableModelError(f"{path} is truncated or corrupt, or is not {expected.noun}", _AGAIN)
    contrast = "" if actual is _SAVED_MODEL else f", not {expected.noun}"
    return UnreadableModelError(f"{path} is {actual.noun}{contrast}", actual.remedy)
