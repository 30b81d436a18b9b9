"""An `.om` file as a whole: one model or a bundle of them, each with its durable part and its cached program."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ge.codegen.custom_code import Code, Portable
from ge.device.program import Program, Raised, Raises
from ge.errors import FormatError, GEError, Source, UnsupportedError
from ge.graph.constants import Array, content_key, freeze
from ge.graph.dtypes import U8
from ge.graph.ir import Graph
from ge.log import log
from ge.model import container, files, graph_form, program_form
from ge.model.arrays import FOLDER, ArrayReader, ArrayWriter, Json
from ge.model.weights import Packer, Weight
from ge.options import Options


class Compiled(NamedTuple):
    """What is saved of one model. The graph's constants are arrays or `Weight`s."""

    graph: Graph
    program: Program
    options: Options


def write(path: files.PathLike, models: Sequence[Compiled], is_bundle: bool) -> None:
    beside = Path(os.path.realpath(files.as_path(path))).parent
    arrays = ArrayWriter()
    pieces = _pieces(models, is_bundle, arrays)
    arrays.write_external(beside)  # first, so that the file never names one that is missing
    files.write_atomically(path, pieces)


def to_bytes(model: Compiled) -> bytes:
    """The contents of a file that needs no other: external weights are within it."""
    return b"".join(_pieces([model], False, ArrayWriter(embedded=True)))


def _pieces(models: Sequence[Compiled], is_bundle: bool, arrays: ArrayWriter) -> container.Pieces:
    manifest = {"kind": "bundle" if is_bundle else "model", "models": [_durable(model, arrays) for model in models]}
    programs = [program_form.encode(model.program, arrays, model.options.external_weight) for model in models]
    return container.join(arrays.pieces, _dump(manifest), _dump(program_form.tag() | {"programs": programs}))


def _dump(form: Json) -> bytes:
    return json.dumps(form, separators=(",", ":")).encode()


def _durable(model: Compiled, arrays: ArrayWriter) -> Json:
    packer = Packer(model.program)
    numbers: dict[Hashable, int] = {}
    weights: list[Json] = []
    code: dict[Portable, int] = {}

    def number_of(constant: Any) -> int:
        if isinstance(constant, Code):
            return code.setdefault(constant.portable, len(code))
        if not isinstance(constant, np.ndarray | Weight):
            raise UnsupportedError(f"an attribute that is a {type(constant).__name__} cannot be saved")
        key = constant if isinstance(constant, Weight) else content_key(constant)
        if key not in numbers:
            numbers[key] = len(weights)
            weights.append(packer.weight(constant).to_json(arrays, model.options.external_weight))
        return numbers[key]

    form = {"options": model.options.to_json(), "graph": graph_form.encode(model.graph, number_of), "weights": weights}
    return form | {"code": [_encode_code(item, arrays) for item in code]} if code else form


def _encode_code(portable: Portable, arrays: ArrayWriter) -> Json:
    op, cases = portable.raises
    raises = [[graph_form.encode_error(error), text, graph_form.encode_source(at)] for error, text, at in cases]
    return {"op": op, "bitcode": arrays.add(np.frombuffer(portable.bitcode, U8)), "raises": raises}


def _decode_code(form: Json, arrays: ArrayReader) -> Code:
    cases = tuple(
        Raised(graph_form.decode_error(error), text, at and Source(*at)) for error, text, at in form["raises"]
    )
    portable = Portable(arrays.get(form["bitcode"]).tobytes(), Raises(form["op"], cases))
    return Code(form["op"], lambda: portable)


@contextlib.contextmanager
def _understanding(name: str) -> Iterator[None]:
    """A file with the right checksums may still have been written wrongly."""
    try:
        yield
    except UnsupportedError as error:
        error.subject = name
        raise
    except GEError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise FormatError(f"{name} is malformed ({type(error).__name__}: {error})", "Convert it again.") from error


class Stored:
    """One model of a file. `outline` is its graph as stated there, with a `Weight` for each constant's value."""

    def __init__(self, name: str, form: Json, arrays: ArrayReader, cached: Json | None) -> None:
        self._name, self._form = name, form["graph"]
        self._weights = [Weight.from_json(weight, arrays) for weight in form["weights"]]
        self._code = [_decode_code(item, arrays) for item in form.get("code", ())]
        self.options = Options.from_json(form["options"])
        self.outline = graph_form.decode(self._form, self._weights, self._code)
        self.program = None if cached is None else program_form.decode(cached, arrays)

    def graph(self, sizes: Mapping[str, int] | None = None) -> Graph:
        """The graph, with its weights unpacked and its ops applied: as it was saved, or as a variant for `sizes`."""
        with _understanding(self._name):
            stated = graph_form.decode(self._form, [freeze(weight.unpacked()) for weight in self._weights], self._code)
            return graph_form.reapply(stated) if sizes is None else graph_form.variant(stated, sizes)


class File:
    """A file whose checksums hold. `beside` is the folder that its external weights are looked for in."""

    def __init__(self, contents: Array, name: str, beside: Path | None) -> None:
        self.name = name
        data, manifest, self._cache = container.split(contents, name)
        self._arrays = ArrayReader(data, name, beside)
        with _understanding(name):
            form = json.loads(manifest.tobytes())
            self.is_bundle: bool = {"model": False, "bundle": True}[form["kind"]]
            self._forms = list(form["models"])
            if not self.is_bundle and len(self._forms) != 1:
                raise ValueError(f"it lists {len(self._forms)} models")

    @classmethod
    def at(cls, given: files.PathLike) -> File:
        path = files.as_path(given)
        contents = files.read(path)
        is_linked = path.is_symlink() and (path.resolve().parent / FOLDER).is_dir()
        return cls(contents, str(path), (path.resolve() if is_linked else path).parent)

    def models(self, trust_code: bool) -> list[Stored]:
        """Each has a program only if the file's code is trusted, and is for this CPU and this compiler."""
        with _understanding(self.name):
            custom = dict.fromkeys(item["op"] for form in self._forms for item in form.get("code", ()))
            if custom and not trust_code:
                raise UnsupportedError(
                    f"it holds the code of the custom op {', '.join(custom)}, which trust_code=False refuses to run",
                    "Load it with trust_code=True if you trust its author, or convert the model yourself.",
                )
            programs = (self._programs() if trust_code else None) or [None] * len(self._forms)
            return [Stored(self.name, f, self._arrays, p) for f, p in zip(self._forms, programs, strict=True)]

    def outlines(self) -> list[Graph]:
        """Each model's graph, to look at. No code is loaded."""
        with _understanding(self.name):
            return [Stored(self.name, form, self._arrays, None).outline for form in self._forms]

    def _programs(self) -> list[Any] | None:
        cache = json.loads(self._cache.tobytes() or "{}")
        if changed := [key for key, value in program_form.tag().items() if cache.get(key) != value]:
            log.info("recompiling %s, whose code is for another %s", self.name, " and ".join(changed))
            return None
        return cache["programs"]
