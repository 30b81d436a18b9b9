"""Libraries of C++ passes that misuse the function table, and ones whose files are damaged."""

import contextlib
import ctypes
import hashlib
import io
import json
import os
import struct
import subprocess
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

import ge
from ge.cli.main import main
from ge.errors import PluginError
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.passes.user.cpp import table
from ge.support import folders, plugins
from ge.support.log import log
from tests import manual
from tests.readers import damage

# What a library does in each method. A step calls a function, and the last gives the result. A dict stands for an
# earlier result, or for a raw use of `make` or `read`.
_BUILDER, _X, _Y, _Z, _MATCH = {"step": 0}, {"step": 1}, {"step": 2}, {"step": 3}, {"step": -1, "item": 1}
_START = [["builder", "scaled"], ["builder.input", _BUILDER, 0]]
_METHODS = {
    "passes": [[["Scripted", 1, True]]],
    "create": [[{"make": ord("i"), "bytes": 8}, False]],
    "Patterns": [
        *_START,
        ["*", _X, 0.25],
        ["apply", "Maximum", [_X, _Y], []],
        ["builder.build", _BUILDER, _Z],
        ["pattern", {"step": 4}],
        ["pattern.capture", {"step": 5}, _Y],
        [{"step": 5}],
    ],
    "MeetRequirements": [
        ["match.captured", _MATCH],
        ["tensor.node", {"step": 0, "item": 2}],
        ["node.inputs", _X],
        ["tensor.values", {"step": 2, "item": 1}, 0],
        ["tensor.shape", {"step": 2, "item": 0}],
        ["tensor.dtype", {"step": 2, "item": 0}],
        ["node.type", _X],
        ["match.nodes", _MATCH],
        [{"step": 3, "read": ord("y")}, {"step": 5, "read": ord("i")}, {"step": 6, "read": ord("s")}],
        True,
    ],
    "Replacement": [
        *_START,
        ["builder.const", _BUILDER, {"make": ord("y"), "bytes": 16}, 3, [4], 0],
        ["builder.scalar", _BUILDER, 1, 0],
        ["apply", "LeakyRelu", [_X], [["negative_slope", 0.25]]],
        ["apply", "ConcatD", [[{"step": 4, "item": 0}]], [["concat_dim", 0]]],
        ["+", {"step": 5, "item": 0}, _Y],
        ["/", {"step": 6}, _Z],
        ["builder.build", _BUILDER, [{"step": 7}]],
    ],
    "destroy": [None],
}


def _play(steps, arguments):
    """Go through the table's C functions as a library would. Like the SDK, stop at the first that fails."""
    make, read, call, fail = table._ENTRIES
    results = {-1: arguments}

    def items_of(handle, kind):
        size = ctypes.c_size_t()
        return ctypes.string_at(checked(read(handle, kind, size)), size.value)

    def checked(result):
        if not result:
            raise LookupError("ge refused a call")
        return result

    def made(kind, data):
        return checked(make(kind, data, len(data)))

    def encoded(value):
        match value:
            case {"make": kind, "bytes": size}:
                return made(kind, bytes(size % 64))
            case {"step": step}:
                handle = results.get(step, step)
                handle = memoryview(items_of(handle, ord("l"))).cast("Q")[value["item"]] if "item" in value else handle
                return made(value["read"], items_of(handle, value["read"])) if "read" in value else handle
            case [str(function), *rest] if function in table.functions._FUNCTIONS or value in steps:
                return checked(call(function.encode(), encoded_list(rest)))
            case list():
                return encoded_list(value)
            case str():
                return made(ord("s"), value.encode())
        kind, code = {bool: "b?", int: "iq", float: "fd"}.get(type(value), "n ")
        return made(ord(kind), struct.pack(code, value) if kind != "n" else b"")

    def encoded_list(values):
        return made(ord("l"), struct.pack(f"{len(values)}Q", *map(encoded, values)))

    try:
        for number, step in enumerate(steps):
            results[number] = encoded(step)
        return results[len(steps) - 1]
    except (LookupError, TypeError, struct.error, ctypes.ArgumentError) as error:  # the library's own exception
        fail(repr(error).encode())
        return 0


def scripted(contents):
    """What stands for a loaded library whose methods are those of the JSON `contents`."""
    methods = json.loads(contents)

    def entry(_, method, arguments):
        return _play(methods[method.decode()], arguments)

    return SimpleNamespace(ge_table_version=lambda: table.VERSION, ge_pass_call=entry)


@contextlib.contextmanager
def _home():
    with mock.patch.dict(os.environ, XDG_STATE_HOME=os.path.abspath("state")):
        yield folders.ascend_home()


def _op_counts_with(library):
    builder = GraphBuilder()
    x = builder.create_input(shape=[2, 4])
    graph = builder.build(es.Maximum(x, x * np.float32(0.25)))
    with _home() as home, mock.patch.object(plugins, "shared", plugins.Plugins()):
        (path := home / "opp/vendors/mine/custom_fusion_passes/libmine.so").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(library)
        try:
            return ge.estimate(graph)["op_counts"]
        except PluginError as error:
            # Any other cause speaks of ge's Python, and not of the mistake. NumPy combines two constants.
            if not (isinstance(error.__cause__, ge.GEError | None) or "broadcast" in error.cause):
                raise error.__cause__ from None
            raise
        finally:
            path.unlink()


def with_methods(changed):
    """The ops that are left by a sound library, of which some methods are `changed`."""
    with mock.patch.object(table, "open_library", scripted), mock.patch.object(log, "warning"):
        return _op_counts_with(json.dumps(_METHODS | changed).encode())


@cache
def _check_the_sound_script():
    assert "LeakyRelu" in with_methods({})


def pass_table(random):
    _check_the_sound_script()
    method = random.choice([*_METHODS, *["Patterns", "Replacement"] * 3])
    with_methods({method: damage.json_(_METHODS[method], random)})


@cache
def _installed():
    """The manual's pass, with the checksum that CMake appends."""
    Path("pass.cpp").write_text(manual.code("docs/cpp_passes.md", "cpp"))
    with _home() as home, contextlib.redirect_stdout(io.StringIO()):
        main(["set-env"])
        subprocess.run(["g++", "-std=c++17", "-shared", "-fPIC", "-s", f"-I{home}/include", "pass.cpp"], check=True)
    built = Path("a.out").read_bytes()
    return built + b"ge-pass-sha256:" + hashlib.sha256(built).hexdigest().encode()


def pass_library(random):
    whole = _installed()
    at = len(whole) - random.randrange(random.choice([100, 6000, len(whole)]))
    ways = [damage.bytes_(whole, random), whole[:at], whole[:at].ljust(len(whole), b"\0")]  # a copy that stopped
    assert "LeakyRelu" in _op_counts_with(random.choice(ways)), "the pass did not run"
