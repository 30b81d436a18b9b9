"""C++ passes, built with g++ alone. tests/examples/test_cpp_passes.py takes the way through a wheel and CMake."""

import contextlib
import hashlib
import io
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ge
from ge.cli.main import main
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.support import folders, plugins
from ge.testing import compare_pass
from tests import manual
from tests.readers import pass_libraries

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++")

X = np.random.default_rng(0).standard_normal((2, 4), np.float32)
FIVE_BYTES = {"make": ord("y"), "bytes": 5}


def scaled(x):
    return es.LeakyRelu(x * 1.5, negative_slope=0.5)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("it's a home")
    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as printed:
        patch.setenv("XDG_STATE_HOME", str(folder))
        assert main(["set-env"]) == 0

    def build(*sources):
        files = [folder / f"{number}.cpp" for number in range(len(sources))]
        for file, source in zip(files, sources, strict=True):
            file.write_text(source)
        flags = "-std=c++17 -Wall -Wextra -Wpedantic -Werror -shared -fPIC -pthread -o lib.so"
        script = f'source "$0" && g++ {flags} -I"$ASCEND_HOME_PATH/include" "$@"'
        subprocess.run(["bash", "-c", script, printed.getvalue().strip(), *files], cwd=folder, check=True)
        return (folder / "lib.so").read_bytes()

    return build


@pytest.fixture(scope="module")
def built(build):
    return build(Path(__file__).with_name("passes.cpp").read_text(), manual.code("docs/cpp_passes.md", "cpp"))


@pytest.fixture
def library(built, own_plugins, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    path = folders.ascend_home() / "opp/vendors/mine/custom_fusion_passes/libmine.so"
    path.parent.mkdir(parents=True)
    path.write_bytes(built)
    return path


def test_the_manuals_pass(library):
    def function(x):
        return np.maximum(x, 0.25 * x) + np.maximum(x, x * 2)

    result = compare_pass("FuseLeakyRelu", ge.jit(function), [X])
    assert result and (result.matches, result.replacements) == (2, 1) and "negative_slope=0.25" in str(result.after)


def test_a_match_can_be_read(library, monkeypatch, capfd):
    monkeypatch.setenv("CASE", "reads")
    builder = GraphBuilder()
    compare_pass("Cases", builder.build(scaled(builder.create_input(name="x", shape=["n", 4]))), [X])
    assert capfd.readouterr().out == "scaled LeakyRelu 0.5 x:0 1 -1 4 10 01 1.5\n"


def test_ops_operators_and_constants(library, monkeypatch):
    monkeypatch.setenv("CASE", "ops")
    joined = np.concatenate([X[:, 2:], -X[:, :2]], axis=1)
    masked = np.where([True, False, True, True], -np.sort(-joined), 0.25)
    expected = (1 - (masked / [1, 2, 3, 4]).sum(1, keepdims=True)) * np.argsort(-joined) + 2
    np.testing.assert_allclose(ge.jit(scaled)(X), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("case", "reason"), [("refuses", "refused it"), ("declines", "returned None"), ("invalid", "is invalid")]
)
def test_a_match_that_is_declined(library, monkeypatch, case, reason):
    monkeypatch.setenv("CASE", case)
    result = compare_pass("Cases", ge.jit(scaled), [X])
    assert (result.matches, result.replacements) == (1, 0) and reason in str(result)


@pytest.mark.parametrize(("case", "replacements"), [("", 1), ("strict", 0)])
def test_without_requirements_constants_match_by_value_at_their_stage(library, monkeypatch, case, replacements):
    monkeypatch.setenv("CASE", case)
    builder = GraphBuilder()
    x = builder.create_input(shape=[2])
    one = es.Sqrt(builder.create_const(np.float32(1)))  # a constant only after folding
    assert compare_pass("DropOne", builder.build(x / 2 / one)).replacements == replacements


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("constructor", "threw: not made"),
        ("destructor", "threw: not gone"),
        ("patterns", "Patterns threw: something that is no std::exception"),
        ("throws", "MeetRequirements threw: bad . luck"),
        ("no attribute", "LeakyRelu has no attribute 'slope'"),
        ("attribute type", "read as a string cannot be the float 0.5"),
        ("no constant", "x:0 is not a constant"),
        ("lossy", "do not fit i32"),
        ("wrong handle", "node.type cannot be the Value"),
        ("stale", "left from an earlier call"),
        ("empty", "object that is empty"),
        ("two outputs", "returns 2 tensors"),
        ("two graphs", "belongs to another graph"),
        ("no tensor", "no input of Add is a tensor"),
        ("bad shape", "cannot have 3 values"),
        ("caught", "there is no op 'Nothing'"),
        ("thread", "on its thread"),
    ],
)
def test_a_mistake_names_the_pass_and_the_file(library, monkeypatch, case, cause):
    function = ge.jit(scaled)
    function.compile(X[:1].astype(np.float64))
    monkeypatch.setenv("CASE", case)
    with pytest.raises(ge.errors.PluginError, match=rf"pass Cases of {re.escape(str(library))} failed: .*{cause}"):
        function(X)
    monkeypatch.delenv("CASE")
    np.testing.assert_array_equal(function(X), X * 2)


def test_ctrl_c_gets_through_the_library(library, monkeypatch):
    monkeypatch.setenv("CASE", "interrupt")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            ge.jit(scaled)(X)
    finally:
        signal.signal(signal.SIGINT, handler)


def refuses(cause):
    with pytest.raises(ge.errors.PluginError, match=rf"libmine\.so failed: .*{cause}"):
        ge.jit(lambda x: -x)(X)


def test_a_damaged_library(library, built):
    for size in (0, 3, 64, 4096, len(built) // 2, len(built) - 1):
        library.write_bytes(built[:size])
        refuses("is damaged")
    library.write_bytes(built[:4096] + bytes(len(built) - 4096))
    refuses("cannot be loaded")
    checksum = b"ge-pass-sha256:" + hashlib.sha256(built).hexdigest().encode()
    library.write_bytes(built.replace(b"factor=2", b"factor=3") + checksum)
    refuses("checksum is wrong")


def test_a_library_that_throws_as_it_loads(library, monkeypatch):
    monkeypatch.setenv("CASE", "static")
    refuses("too early")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("#include <ge/table.h>\nuint32_t ge_table_version() { return 99; }", "version 99 of ge's function table"),
        ("int other() { return 0; }", "not built with ge's header"),
        ("int absent(); int other() { return absent(); }", "undefined symbol"),
    ],
)
def test_a_foreign_library(library, build, source, cause):
    library.write_bytes(build(source))
    refuses(cause)


@pytest.mark.parametrize(
    ("methods", "cause"),
    [
        ({"passes": [[["Mine", 3, True]]]}, "cannot have the name 'Mine' and the stage 3"),
        ({"passes": [[["Mine", 1]]]}, "a pass's registration has 2 items, not 3"),
        ({"create": [None]}, "the result of create cannot be the NoneType"),
        ({"create": [{"make": ord("i"), "bytes": 4}]}, "create makes a value of kind 105 from 4 bytes"),
        ({"create": [{"step": -1, "read": 7}]}, "create reads a value as the unknown kind 7"),
        ({"MeetRequirements": ["no"]}, "a verdict cannot be the str"),
        ({"Replacement": [["apply", "Neg", [], [["axis"]]]]}, "an attribute of Neg has 1 items, not 2"),
        (
            {"Replacement": [["builder", "b"], ["builder.const", {"step": 0}, FIVE_BYTES, 0, [1], 0]]},
            "1.25 values",
        ),
    ],
)
def test_a_misuse_of_the_table_itself_is_named(methods, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ge.errors.PluginError, match=cause):
        pass_libraries.with_methods(methods)


def test_a_library_without_passes_is_a_warning(library, build, caplog):
    source = """#include <ge/table.h>
        uint32_t ge_table_version() { return GE_TABLE_VERSION; }
        GeHandle ge_pass_call(const GeTable *table, const char *, GeHandle) { return table->make(GE_LIST, 0, 0); }"""
    library.write_bytes(build(source))
    np.testing.assert_array_equal(ge.jit(scaled)(X), scaled(X))
    assert "libmine.so yields no pass" in caplog.text


def test_a_folder_without_libraries_warns_once_unless_it_is_empty(library, caplog):
    library.unlink()
    plugins.refresh()
    assert not caplog.messages
    library.with_suffix(".so.1").touch()
    plugins.refresh()
    plugins.refresh()
    assert [f"{library.parent} yields no pass" in line for line in caplog.messages] == [True]


def test_a_rebuilt_library_is_never_stale(library, built):
    function = ge.jit(scaled)
    for factor in (2, 5, None, 7, 2):
        if factor:  # over the very file that was loaded
            library.write_bytes(built.replace(b"factor=2", b"factor=%d" % factor))
        else:
            library.unlink()
        np.testing.assert_array_equal(function(X), X * factor if factor else scaled(X))
        assert plugins.affect_models() == bool(factor)


def test_two_libraries_cannot_share_a_name(library):
    shutil.copy(library, library.with_name("libother.so"))
    with pytest.raises(ge.errors.PluginError, match=r"two passes are named Cases, in .*libmine\.so and in .*libother"):
        ge.jit(scaled)(X)
