"""The files of a Hugging Face checkpoint, in a folder or on the hub."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from ge.errors import FormatError, MissingFileError, ModelFileError, UnsupportedError
from ge.graph import Array
from ge.graph.constants import Spiller
from ge.model import files
from ge.support import limits
from ge.support.imports import require
from ge.zoo.config import Config, Weight, read_config, select_weights
from ge.zoo.settings import Settings

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
DTYPES = {"BF16": np.dtype(ml_dtypes.bfloat16), "F16": np.dtype(np.float16), "F32": np.dtype(np.float32)}
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
FETCH_AGAIN = "Download or copy the file again."
_CHECK_HUB = "Check the name and the network. A gated model needs `hf auth login`."


class Checkpoint:
    """A folder, or else the name of a repository, whose files are downloaded as they are asked for."""

    def __init__(self, model: files.PathLike) -> None:
        path = Path(os.path.expanduser(files.as_path(model)))
        self.name = os.fsdecode(model)
        self._folder = path if os.path.isdir(path) else None
        if self._folder is None and os.path.exists(path):
            raise ModelFileError(
                f"{self.name} is not a folder", "Give the folder that holds config.json, or a GGUF file."
            )
        if self._folder is None and not (isinstance(model, str) and _HUB_NAME.fullmatch(model)):
            raise MissingFileError(f"there is no folder {self.name}", "Give a folder, or a Hugging Face name.")
        self._downloads: dict[str, Path | None] = {}
        self._failure = ""  # why the hub could not be asked for a file

    def find(self, name: str) -> Path | None:
        """Where the file `name` is, if the checkpoint has one."""
        if self._folder is not None:
            return self._folder / name if os.path.lexists(self._folder / name) else None
        if name not in self._downloads:
            self._downloads[name] = self._download(name)
        return self._downloads[name]

    def _download(self, name: str) -> Path | None:
        hub, errors = require("huggingface_hub", "chat"), require("huggingface_hub.errors", "chat")
        try:
            return Path(hub.hf_hub_download(self.name, name))
        except errors.EntryNotFoundError as error:
            # Without the hub, a checkpoint is whatever files of it the local cache holds.
            if isinstance(error, errors.LocalEntryNotFoundError):
                self._failure = _first_line(error.__cause__ or error)
            return None
        except Exception as error:  # the client also lets through the errors of whichever HTTP library it uses
            cause = f"{self.name} is not a folder, and its {name} cannot be downloaded: {_first_line(error)}"
            raise ModelFileError(cause, _CHECK_HUB) from None

    def _missing(self, what: str, remedy: str) -> MissingFileError:
        if self._failure:
            cause = f"{self.name} is not a folder, and its {what} cannot be downloaded: {self._failure}"
            return MissingFileError(cause, _CHECK_HUB)
        return MissingFileError(f"{self.name} has no {what}", remedy)

    def path(self, name: str) -> Path:
        if (path := self.find(name)) is None:
            raise self._missing(name, "Use a whole checkpoint, as transformers saves it.")
        return path

    def text(self, name: str) -> str:
        contents = files.read(self.path(name)).tobytes()
        try:
            return contents.decode(json.detect_encoding(contents))
        except UnicodeDecodeError as error:
            raise FormatError(f"{name} of {self.name} is not UTF-8: {error}", FETCH_AGAIN) from None

    def settings(self, name: str, optional: bool = False) -> Settings:
        source = f"{name} of {self.name}"
        return Settings({} if optional and self.find(name) is None else _object(self.text(name), source), source)

    def load(self) -> tuple[Config, dict[str, Weight]]:
        config = read_config(self.settings("config.json"))
        return config, select_weights(config, self.tensors(), self.name)

    def tensors(self) -> dict[str, Array]:
        """Every tensor, as a read-only view of a copy of its file."""
        if self.find("adapter_config.json") is not None:
            cause = f"{self.name} has an adapter_config.json, and adapters are not supported"
            raise UnsupportedError(cause, "Merge the adapter into the weights, with merge_and_unload of peft.")
        if (path := self.find(_WEIGHTS)) is not None:
            return read_safetensors(path)
        if self.find(_INDEX) is None:
            remedy = "Only safetensors weights are read. Convert others with save_pretrained of transformers."
            raise self._missing(f"{_WEIGHTS} or {_INDEX}", remedy)
        shards = self.settings(_INDEX).values.get("weight_map")
        if not isinstance(shards, dict) or not all(map(_is_file_name, shards.values())):
            raise FormatError(f"the weight_map in {_INDEX} of {self.name} must name files beside it", FETCH_AGAIN)
        contents = {shard: read_safetensors(self.path(shard)) for shard in sorted(set(shards.values()))}
        return {name: contents[shard][name] for name, shard in shards.items() if name in contents[shard]}


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def _is_file_name(name: Any) -> bool:
    return isinstance(name, str) and re.fullmatch(r"[^/\\\0]+", name) is not None


def _object(text: str | bytes, subject: str) -> dict[str, Any]:
    try:
        parsed = json.loads(text)
    except RecursionError:
        raise limits.DATA_NESTING.refusal(subject) from None
    except ValueError as error:
        raise FormatError(f"{subject} is not valid JSON: {error}", FETCH_AGAIN) from None
    limits.check_nesting(parsed, subject)
    if not isinstance(parsed, dict):
        raise FormatError(f"{subject} is not a JSON object", FETCH_AGAIN)
    return parsed


def check_layout(path: Path, spans: Mapping[str, Sequence[int]], size: int, alignment: int = 1) -> None:
    """The tensors must fill the `size` bytes of data. With no checksum, only that shows that none has been shifted."""
    reached = 0
    for name, (start, stop) in sorted(spans.items(), key=lambda item: tuple(item[1])):
        if stop > size:
            raise FormatError(f"{path} is damaged or cut short: the tensor {name:.80} runs past the end", FETCH_AGAIN)
        if start != reached + -reached % alignment:
            fault = "overlaps" if start < reached else "does not follow"
            raise FormatError(f"{path} is damaged: the tensor {name:.80} {fault} the one before it", FETCH_AGAIN)
        reached = stop
    if spans and size not in (reached, reached + -reached % alignment):
        raise FormatError(f"{path} is damaged: {size - reached:,} bytes follow its last tensor", FETCH_AGAIN)


def read_safetensors(path: Path) -> dict[str, Array]:
    """A file's tensors. The safetensors package would hold them all in memory, and has no bfloat16 for NumPy."""
    length, size = files.peek(path, 8)
    if (start := 8 + int.from_bytes(length, "little")) > size:
        raise FormatError(f"{path} is cut short, or is not a safetensors file", FETCH_AGAIN)
    limits.HEADER_BYTES.check(start - 8, f"the header of {path}")
    contents = files.read(path, Spiller())
    header = _object(contents[8:start].tobytes(), f"the header of {path}")
    header.pop("__metadata__", None)
    tensors = {name: _tensor(entry, contents[start:], f"the tensor {name} in {path}") for name, entry in header.items()}
    check_layout(path, {name: entry["data_offsets"] for name, entry in header.items()}, contents.size - start)
    return tensors


def _tensor(entry: Any, data: Array, subject: str) -> Array:
    try:
        kind, shape, (begin, end) = entry["dtype"], entry["shape"], entry["data_offsets"]
        dtype = DTYPES.get(kind)
        if dtype is not None:
            if len(shape) > limits.RANK.most or not all(type(size) is int and size >= 0 for size in shape):
                raise ValueError
            if not 0 <= begin <= end <= data.size or end - begin != math.prod(shape) * dtype.itemsize:
                raise ValueError
            # Early writers did not pad the header. Only their tensors can be misaligned, and are copied.
            return np.require(data[begin:end].view(dtype).reshape(shape), requirements="A")
    except (KeyError, TypeError, ValueError):
        raise FormatError(f"{subject} is damaged or cut short", FETCH_AGAIN) from None
    raise UnsupportedError(f"{subject} has dtype {kind}", f"Use a checkpoint in {', '.join(DTYPES)}.")
