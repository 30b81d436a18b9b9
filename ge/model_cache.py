"""`ge.compile`, and the cache of whole models behind it: a second process loads what the first has compiled.

An entry is an `.om` file, named by a hash of all that decides it. That includes every byte of the ONNX file and of its
external data, which are hashed each time: no time stamp is trusted. A hit imports neither onnx nor the compiler.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ge import loading
from ge.device import host
from ge.errors import GEError
from ge.frontends import choice, formats
from ge.frontends.cases import Case, Cases
from ge.graph.constants import release
from ge.model import files, om
from ge.model.model import Model
from ge.model.om import trust
from ge.model.serialized import Serialized
from ge.options import Options
from ge.support import disk_cache, fingerprints, locks, plugins
from ge.support import log as logging
from ge.support.log import log

_LIBRARIES = ("llvmlite", "numba", "numpy", "ml_dtypes", "onnx")  # folding uses NumPy, and importing ONNX's schemas


def compile(source: Any, **options: Any) -> Model:
    """Compile a `Graph`, the path of a model's file, an ONNX model's bytes, or a model that a framework holds."""
    is_stored = isinstance(source, str | os.PathLike | formats.Buffer)
    if is_stored and choice.frontend_for(source, options.get("framework")) is choice.ONNX:
        parsed = choice.ONNX.options(options)
        return CachedCases(formats.serialized(source), parsed).model()
    with locks.importing():
        from ge import compiler
    return compiler.compile(source, **options)


def _hash(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=bytes.hex).encode()).hexdigest()[:40]


def _can_cache() -> bool:
    """Users' passes and ops may read anything, such as the environment, so no key could tell what they will do."""
    has_dumps = os.environ.get("DUMP_GE_GRAPH", "").strip() not in ("", "0")
    return bool(disk_cache.capacity()) and not has_dumps and not plugins.affect_models()


class CachedCases(Cases):
    def __init__(self, source: Serialized, options: Options) -> None:
        super().__init__(partial(choice.ONNX.open, source, options), options, loading.convert)
        logging.configure()
        self._external, self._external_digests = source.external, dict[str, bytes]()
        self._is_cached = _can_cache()
        if not self._is_cached:
            return
        content = trust.digests([source.data]), source.path and source.path.name, source.fed
        self._stem = _hash(content, options.to_json(), fingerprints.of(("",), _LIBRARIES))
        # Only parsing the model tells which files it names, so they are listed beside it. A wrong list is just a miss.
        self._listing = disk_cache.path_of(disk_cache.MODELS, f"{self._stem}.files")
        with contextlib.suppress(GEError, ValueError):  # which the importer will meet again, and report
            for location in json.loads(disk_cache.read_checked(self._listing) or "[]"):
                self._external.read(location, "a tensor")

    def imports_variants(self, model: Model) -> bool:
        return self._is_cached or super().imports_variants(model)

    def make(self, case: Case, hints: Mapping[str, int]) -> Model | om.Specializing:
        if not (self._is_cached and _can_cache()):
            return super().make(case, hints)
        if found := _read(self._key(case)):
            return found
        made = super().make(case, hints)
        weight = sum(contents.nbytes for contents in self._external.contents.values())
        if weight <= disk_cache.capacity() and _can_cache():
            if self._external.contents:
                disk_cache.shared.write_checked(self._listing, json.dumps(list(self._external.contents)).encode())
            _write(self._key(case), made)
        return made

    def _key(self, case: Case) -> str:
        for location, contents in list(self._external.contents.items()):
            if location not in self._external_digests:
                self._external_digests[location] = trust.digests([contents.data])
                release(contents)
        values = {name: array.tobytes() for name, array in case.values.items()}
        known = values, dict(case.sizes), case.is_untied, case.variant
        return _hash(self._stem, sorted(self._external_digests.items()), known, host.target().tag)


def _path(key: str) -> Path:
    return disk_cache.path_of(disk_cache.MODELS, f"{key}.om")


def _read(key: str) -> Model | om.Specializing | None:
    if not os.path.exists(path := _path(key)):
        return None
    try:
        file = om.File(files.mapped(path), str(path), None)
        if not file.is_cached_under(key):
            log.info("%s is not this user's own, and will be compiled again", path)
            return None
        found = file.specializing or loading.models_in(file, trust_code=True)[0]
    except GEError as error:
        log.warning("a cached model will be compiled again: %s", error.cause)
        return None
    disk_cache.note_use(path)
    log.info("loaded %s", path)
    return found


def _write(key: str, made: Model | om.Specializing) -> None:
    try:
        pieces = om.to_pieces(made.saved_form() if isinstance(made, Model) else made, key)
    except GEError as error:
        log.info("the model cannot be cached: %s", error.cause)
    else:
        disk_cache.shared.write(_path(key), pieces)
