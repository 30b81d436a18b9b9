"""An `.om` file as a whole: one model or a bundle of them, each with its durable part and its cached program."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ge.device.runtime.program import Program
from ge.errors import FormatError, GEError, ModelFileError, UnsupportedError
from ge.graph import Array, Graph
from ge.graph.constants import Spiller, freeze
from ge.graph.signature import bare_graph
from ge.model import files
from ge.model.om import container, manifest, program_form, specializing_form, trust
from ge.model.om.arrays import FOLDER, ArrayReader, ArrayWriter
from ge.model.om.manifest import Json
from ge.model.om.plain_forms import decode_type
from ge.model.om.specializing_form import Specializing
from ge.model.om.weights import Weight
from ge.options import Options
from ge.support import limits, locks
from ge.support.log import log

_KINDS = {kind: kind for kind in ("model", "bundle", "specializing")}


class Compiled(NamedTuple):
    """What is saved of one model. The graph's constants are arrays or `Weight`s."""

    graph: Graph
    program: Program
    options: Options


Saved = Compiled | Specializing


def write(paths: Sequence[files.PathLike], models: Sequence[Saved], is_bundle: bool) -> None:
    """Write the same file to each of `paths`."""
    folders = [Path(os.path.realpath(files.as_path(path))).parent for path in paths]
    arrays = ArrayWriter()
    pieces = _pieces(models, is_bundle, arrays)
    for path, beside in zip(paths, folders, strict=True):
        arrays.write_external(beside)  # first, so that the file never names one that is missing
        files.write_atomically(path, pieces)


def to_pieces(model: Saved, key: str | None = None) -> container.Pieces:
    """The contents of a file that needs no other: external weights are within it. The model cache gives a `key`."""
    return _pieces([model], False, ArrayWriter(embedded=True), {"key": key} if key else {})


def to_bytes(model: Saved) -> bytes:
    return b"".join(to_pieces(model))


def _pieces(saved: Sequence[Any], is_bundle: bool, arrays: ArrayWriter, notes: Json | None = None) -> container.Pieces:
    with locks.importing():
        from ge.model.om import durable
    form, models = manifest.Manifest("bundle" if is_bundle else "model", []), saved
    if specializing := next((model for model in saved if isinstance(model, Specializing)), None):
        if is_bundle:
            cause = f"{specializing.interface.name} compiles as it runs, and so cannot be in a bundle"
            raise UnsupportedError(cause, "Save it by itself.")
        form = manifest.Manifest("specializing", [], specializing_form.encode(specializing, arrays))
        models = specializing.models
    form.models = [durable.encode(model.graph, model.program, model.options, arrays) for model in models]
    text = manifest.dumps(form)
    programs = [program_form.encode(model.program, arrays, model.options.external_weight) for model in models]
    cache = manifest.dumps(_cache_tag(text) | (notes or {}) | {"programs": programs})
    return container.join(arrays.pieces, text, trust.sealed(arrays.pieces, text, cache))


def _cache_tag(durable: bytes) -> Json:
    """What a cache must match to be used. That includes the manifest, since code may not fit an edited one."""
    return program_form.tag() | {"manifest": zlib.crc32(durable)}


@contextlib.contextmanager
def _format_errors(name: str) -> Iterator[None]:
    """Turn errors in decoding into a `FormatError`. A file with the right checksums may still be written wrongly."""

    def malformed(cause: str) -> FormatError:
        return FormatError(f"{name} is malformed: {cause}", "Convert it again.")

    try:
        yield
    except UnsupportedError as error:
        error.subject = name
        raise
    except (MemoryError, ModelFileError):
        raise
    except GEError as error:
        if isinstance(error, FormatError) and name in error.cause:  # as for an external weight that has changed
            raise
        raise malformed(error.headline) from error
    except RecursionError:
        raise malformed("its manifest is nested too deeply") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise malformed(str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}") from error


class Stored:
    """One model of a file."""

    def __init__(self, name: str, form: manifest.Model, arrays: ArrayReader, cached: Json | None) -> None:
        self._name, self._form, self._code = name, form.graph, []
        self._weights = [Weight.decode(weight, arrays) for weight in form.weights]
        if form.code:
            with locks.importing():
                from ge.model.om import durable
            self._code = [durable.decode_code(item, arrays) for item in form.code]
        limits.check_nesting(form.options, "an option")
        self.options = Options.from_json(form.options)
        self.program = None if cached is None else program_form.decode(cached, arrays)

    def interface(self) -> Graph:
        """The graph without its nodes, which is all that a run of its program needs."""
        form = self._form
        with _format_errors(self._name):
            values = [(node.name, item) for node in form.nodes for item in node.outputs]
            inputs = {values[n][0]: decode_type(values[n][1]) for n in form.inputs}
            outputs = zip(form.output_names, (decode_type(values[n][1]) for n in form.outputs), strict=True)
            graph = bare_graph(form.name, inputs, outputs)
        graph.hints, graph.metadata, graph.declared = form.hints, form.metadata or {}, form.declared or {}
        return graph

    def outline(self) -> Graph:
        """The graph as the file states it, with a `Weight` for each constant's value."""
        with locks.importing():
            from ge.model.om import graph_form
        with _format_errors(self._name):
            return graph_form.decode(self._form, self._weights, self._code)

    def graph(self, sizes: Mapping[str, int] | None = None) -> Graph:
        """The graph, with its weights unpacked and its ops applied: as it was saved, or as a variant for `sizes`."""
        with locks.importing():
            from ge.model.om import graph_form, reapplying
        with _format_errors(self._name):
            spiller = Spiller()
            constants = [freeze(spiller.copy(weight.unpacked())) for weight in self._weights]
            stated = graph_form.decode(self._form, constants, self._code)
            if sizes is None:
                reapplying.check_reapplied(stated, graph := reapplying.reapply(stated))
                return graph
        return reapplying.variant(stated, sizes)  # whose errors are the fault of the sizes


class File:
    """A file whose checksums hold. `beside` is the folder that its external weights are looked for in."""

    def __init__(self, contents: Array, name: str, beside: Path | None) -> None:
        self.name = name
        self._sections = container.split(contents, name)
        self._durable = self._sections.manifest.tobytes()
        self._arrays = ArrayReader(self._sections.data, name, beside)
        with _format_errors(name):
            form = manifest.loads(self._durable)
            kind = manifest.known(_KINDS, form.kind, "kind of file")
            self.is_bundle, self._forms = kind == "bundle", form.models
            self.specializing: Specializing | None = None
            if kind == "specializing":
                if not form.specializing or len(form.specializing.cases) != len(form.models):
                    raise ValueError("it does not say what its models are specialised on")
                self.specializing = specializing_form.decode(form.specializing, self._arrays)
            elif not self._forms or (not self.is_bundle and len(self._forms) > 1):
                raise ValueError(f"it lists {len(self._forms)} models")

    @classmethod
    def at(cls, given: files.PathLike) -> File:
        path = files.as_path(given)
        container.check_header(*files.peek(path, container.HEADER_BYTES), str(path))
        contents = files.read(path)
        is_linked = path.is_symlink() and (path.resolve().parent / FOLDER).is_dir()
        return cls(contents, str(path), (path.resolve() if is_linked else path).parent)

    def is_cached_under(self, key: str) -> bool:
        """Whether this user wrote the file, as it is now, for the model cache's `key`."""
        return trust.is_own(self._sections) and self._cache.get("key") == key

    def models(self, trust_code: bool | None) -> list[Stored]:
        """The file's models. Each has a program only if the code is trusted, and is for this CPU and this compiler.

        With None, the code is trusted if this user saved the file, or if GE_TRUST_CODE says so.
        """
        is_trusted = (trust.is_granted() or trust.is_own(self._sections)) if trust_code is None else trust_code
        with _format_errors(self.name):
            custom = dict.fromkeys(item.op for form in self._forms for item in form.code or ())
            if custom and not is_trusted:
                reason = "you did not save it here" if trust_code is None else "trust_code=False refuses to run that"
                raise UnsupportedError(
                    f"it holds the code of the custom op {', '.join(custom)}, and {reason}",
                    "If you trust its author, load it with trust_code=True or set GE_TRUST_CODE=1. "
                    "Or convert the model yourself.",
                )
            if not is_trusted:
                log.info("compiling the graph of %s, whose code is not trusted", self.name)
            programs = (self._programs() if is_trusted else None) or [None] * len(self._forms)
            return [Stored(self.name, f, self._arrays, p) for f, p in zip(self._forms, programs, strict=True)]

    def outlines(self) -> list[Graph]:
        """Each model's graph, to look at. No code is loaded."""
        if self.specializing:
            raise UnsupportedError(f"{self.name} compiles as it runs, and has no single graph", "Look at its source.")
        with _format_errors(self.name):
            return [Stored(self.name, form, self._arrays, None).outline() for form in self._forms]

    @functools.cached_property
    def _cache(self) -> Json:
        return json.loads(self._sections.cache.tobytes() or "{}")

    def _programs(self) -> list[Any] | None:
        cache = self._cache
        if changed := [key for key, value in _cache_tag(self._durable).items() if cache.get(key) != value]:
            log.info("recompiling %s, whose code is for another %s", self.name, " and ".join(changed))
            return None
        return cache["programs"]
