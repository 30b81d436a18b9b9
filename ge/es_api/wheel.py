"""The `es_all` wheel of `ge gen-es`: ge's own ops, and copies of the plug-ins that define a user's."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import zipfile
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import PurePath
from typing import NamedTuple
from urllib.parse import quote

from ge.es_api.generate import stub_text
from ge.ops.core import custom, suspended
from ge.ops.core.custom import CustomOp
from ge.support import plugins

_PACKAGE = "es_all"
_UNSTORABLE = re.compile("[%\\\\\x00-\x1f\udc80-\udcff]")  # in the name of a wheel's file; % starts their escapes

# Installed wheels call `installed_ops`, so its name and meaning stay as they are.
_MODULE = '''\
"""Every op of ge as a function, and the custom ops that `ge gen-es` added."""

from ge.es_api import es_all as _built_in
from ge.es_api.es_all import *
from ge.es_api.wheel import installed_ops as _installed_ops

_custom = _installed_ops(__path__[0], {files!a})
globals().update(_custom)
__all__ = [*_built_in.__all__, *_custom]
'''


class Wheel(NamedTuple):
    file_name: str
    contents: bytes
    ops: list[str]  # the custom ones


def _read_plugins(files: Sequence[str]) -> tuple[dict[str, CustomOp], Mapping[str, bytes]]:
    """The ops that `files` define, and the text of each file that ran. Neither ops nor passes stay registered."""
    with suspended(), plugins.loaded_temporarily(files) as sources:
        return {name: op for name, op in custom.defined().items() if op.plugin in sources}, sources


def installed_ops(folder: str, files: Sequence[str]) -> dict[str, CustomOp]:
    """Define, for good, the ops of a wheel's plug-ins."""
    ops, _ = _read_plugins([os.path.join(folder, file) for file in files])
    for op in ops.values():
        op.plugin = None
        op.register()
    return ops


def build(files: Sequence[str], for_target: bool = False) -> Wheel:
    """The wheel for the plug-ins `files`, which are absolute paths. Equal plug-ins give equal bytes.

    One that is `for_target` has the name that GE's guides use, and does not make `pip --target` fetch a second ge.
    """
    ops, sources = _read_plugins(files)
    folders = list(dict.fromkeys(PurePath(file).parent for file in files))

    def place(file: str) -> str:
        """Files keep their relative places, so that they can still import each other."""
        top = next(folder for folder in reversed(PurePath(file).parents) if folder in folders)
        name = _UNSTORABLE.sub(lambda match: quote(os.fsencode(match[0])), str(PurePath(file).relative_to(top)))
        return f"_plugins/{folders.index(top)}/{name}"

    package = {
        "__init__.py": _MODULE.format(files=list(map(place, files))).encode(),
        "__init__.pyi": stub_text(list(ops.values())).encode(),
        "py.typed": b"",
        **{place(file): text for file, text in sources.items()},
    }
    # pip skips a version that is installed already, so edited ops must give another.
    own = metadata.version("ge-jit").partition("+")[0]
    version = "1.0.0" if for_target else f"{own}+ops{hashlib.sha256(repr(package).encode()).hexdigest()[:8]}"
    requirement = "" if for_target else f"Requires-Dist: ge-jit>={own}\n"
    info = f"{_PACKAGE}-{version}.dist-info"
    entries = {f"{_PACKAGE}/{name}": data for name, data in package.items()}
    entries[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: {_PACKAGE}\nVersion: {version}\n"
        f"Summary: The op API of ge, with custom ops\n{requirement}"
    ).encode()
    entries[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: ge gen-es\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    return Wheel(f"{_PACKAGE}-{version}-py3-none-any.whl", _archive(entries, f"{info}/RECORD"), list(ops))


def _archive(entries: Mapping[str, bytes], record_name: str) -> bytes:
    def digest(data: bytes) -> str:
        return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")

    record, buffer = io.StringIO(), io.BytesIO()
    rows = [(name, digest(data), len(data)) for name, data in entries.items()]
    csv.writer(record, lineterminator="\n").writerows([*rows, (record_name, "", "")])
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in {**entries, record_name: record.getvalue().encode()}.items():
            entry = zipfile.ZipInfo(name)  # which is dated 1980
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
