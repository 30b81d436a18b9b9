"""The model cache. A stale hit would be a wrong result, so most of these change one thing that a key must cover."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

import ge
from ge import model_cache
from ge.cli.main import main
from ge.device import host
from ge.frontends.cases import Cases
from ge.passes import FusionBasePass, register_fusion_pass
from ge.support import disk_cache, fingerprints, folders, plugins

X = np.arange(8, dtype=np.float32).reshape(2, 4)
WEIGHT = np.arange(1200, dtype=np.float32).reshape(4, 300)


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18], metadata_props: ["a": "é"]> g {text}')


def save(path, weight=WEIGHT, **options):
    proto = parse("(float[n, 4] x) => (float[n, m] y) { y = MatMul(x, w) }")
    proto.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    onnx.save(proto, path, **options)
    return path


def stored():
    return sorted((folders.cache() / "models").glob("*.om"))


@pytest.fixture(autouse=True)
def compiled(monkeypatch, own_plugins):
    """A list with an item for each compilation. The cache starts with no models."""
    plugins.shared.ops.clear()  # those that other test modules define
    disk_cache.clear(["models"])
    calls, make = [], Cases.make
    monkeypatch.setattr(Cases, "make", lambda *arguments: calls.append(1) or make(*arguments))
    return calls


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "m.onnx")


def test_a_hit_is_the_same_model(path, compiled, tmp_path):
    first, second = ge.compile(path), ge.compile(path)
    assert len(compiled) == 1
    assert (second.inputs, second.outputs, second.metadata) == (first.inputs, first.outputs, {"a": "é"})
    assert second.report({"x": [2, 4]}) == first.report({"x": [2, 4]})
    second.save(tmp_path / "m.om")
    for model in second, ge.load(tmp_path / "m.om", trust_code=False), ge.load(*stored()):
        np.testing.assert_array_equal(model.run([X])[0], X @ WEIGHT)
        assert model.metadata == {"a": "é"}


def test_a_hit_imports_no_compiler(path):
    with_host_tasks = parse("(float[n, 4] x) => (int64[2, k] y) { t = RandomUniformLike(x)  y = NonZero(t) }")
    data = with_host_tasks.SerializeToString()
    ge.compile(path, input_shape="x:2,4"), ge.compile(data)
    script = f"""
import sys, numpy as np, ge, ge.onnxruntime as ort
x = np.ones((2, 4), np.float32)
assert ge.compile({str(path)!r}, input_shape="x:2,4").run([x])[0][0, 0] == 1800
assert ort.InferenceSession({data!r}).run(None, dict(x=x))[0].shape == (2, 8)
slow = sys.modules.keys() & set("onnx numba ml_dtypes rich ge.compiler ge.codegen ge.ops".split())
assert not slow, slow"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_file_that_is_rewritten_in_place_with_its_old_times(tmp_path, compiled, is_external):
    path = save(tmp_path / "m.onnx", save_as_external_data=is_external, location="data")
    ge.compile(path), ge.compile(path)
    victim = tmp_path / "data" if is_external else path
    status, contents = victim.stat(), victim.read_bytes()
    with open(victim, "r+b") as file:
        file.write(contents.replace(WEIGHT.tobytes(), (-WEIGHT).tobytes()))
    os.utime(victim, ns=(status.st_atime_ns, status.st_mtime_ns))
    np.testing.assert_array_equal(ge.compile(path).run([X])[0], X @ -WEIGHT)
    assert len(compiled) == 2


def test_external_data_that_has_gone_is_missed(tmp_path):
    ge.compile(path := save(tmp_path / "m.onnx", save_as_external_data=True, location="data"))
    (tmp_path / "data").unlink()
    with pytest.raises(FileNotFoundError, match="data"):
        ge.compile(path)


def test_the_key_covers_options_and_the_files_that_they_name(path, compiled, tmp_path):
    assert ge.compile(path).run([X])[0].dtype == np.float32
    assert ge.compile(path, output_type="FP16").run([X])[0].dtype == np.float16
    for text in ("", "OpType::MatMul", "OpType::MatMul"):
        (tmp_path / "kept").write_text(text)
        ge.compile(path, precision_mode="force_fp16", keep_dtype=tmp_path / "kept")
    assert len(compiled) == 4


def test_the_key_covers_the_target_and_the_installation(path, compiled, monkeypatch):
    ge.compile(path)
    monkeypatch.setenv("GE_CPU_TARGET", "sse4" if host.target().is_x86 else "neon")
    ge.compile(path)
    assert fingerprints.source_files(["frontends/onnx/ops/shapes"])[0] in fingerprints.source_files([""])
    monkeypatch.setattr(model_cache, "_LIBRARIES", ("pytest",))
    ge.compile(path)
    assert len(compiled) == 3


def test_a_plugin_that_reads_the_environment_is_never_stale(tmp_path, monkeypatch):
    data = parse("(float[n, 4] x) => (float[n, 4] y) { y = Scaled(x) }").SerializeToString()
    monkeypatch.setenv("ASCEND_GE_PY_PASS_PATH", str(plugin := tmp_path / "plugin.py"))
    plugin.write_text("import ge, os\n@ge.custom_op(onnx='Scaled')\ndef Scaled(x): return x * int(os.getenv('TIMES'))")
    for factor in (2, 3):
        monkeypatch.setenv("TIMES", str(factor))
        np.testing.assert_array_equal(ge.compile(data).run([X])[0], X * factor)


def test_a_pass_of_the_program_itself_and_a_dump_always_run(path, tmp_path, monkeypatch):
    ge.compile(path)
    with monkeypatch.context() as patch:
        patch.setenv("DUMP_GE_GRAPH", "3"), patch.setenv("DUMP_GRAPH_PATH", str(tmp_path / "dumps"))
        ge.compile(path)
    assert list((tmp_path / "dumps").iterdir())
    runs = []

    @register_fusion_pass
    class Watch(FusionBasePass):
        def run(self, graph):
            runs.append(1)

    ge.compile(path), ge.compile(path)
    assert len(runs) == 2 and len(stored()) == 1


@pytest.mark.parametrize("damage", ["empty", "cut", "weight", "code", "other model"])
def test_damage_is_a_miss(path, compiled, tmp_path, damage):
    ge.compile(save(tmp_path / "other.onnx", -WEIGHT))
    (other,) = stored()
    ge.compile(path)
    (entry,) = set(stored()) - {other}
    contents = bytearray(entry.read_bytes())
    if damage in ("weight", "code"):
        contents[1000 if damage == "weight" else -1000] ^= 1
    entry.write_bytes({"empty": b"", "cut": contents[:-9], "other model": other.read_bytes()}.get(damage, contents))
    for _ in range(2):
        np.testing.assert_array_equal(ge.compile(path).run([X])[0], X @ WEIGHT)
    assert len(compiled) == 3


def test_a_file_that_damage_has_made_huge_is_not_read(tmp_path, compiled):
    ge.compile(path := save(tmp_path / "m.onnx", save_as_external_data=True, location="data"))
    for entry in disk_cache.entries(folders.cache(), ["models"]):
        os.truncate(entry.path, 1 << 40)
    for _ in range(2):
        np.testing.assert_array_equal(ge.compile(path).run([X])[0], X @ WEIGHT)
    assert len(compiled) == 2


def test_another_users_entry_is_not_run(path, compiled, tmp_path, monkeypatch):
    ge.compile(path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    ge.compile(path)
    assert len(compiled) == 2


RUNS = {
    "variants": ("(float[n] a, float[m] b) => (float[k] y) { y = Sub(a, b) }", [([1], [2, 3]), ([1, 2], [3])]),
    "untied": ("(float[n] a, float[n] b) => (float[k] y) { y = Sub(a, b) }", [([1], [2, 3]), ([1, 2], [3])]),
    "values": (
        "(float[n] a, int64[1] b) => (float[k, l] y) { t = Unsqueeze(a, b)  y = Neg(t) }",
        [([1, 2], [0]), ([1, 2], [1])],
    ),
}


@pytest.mark.parametrize("kind", RUNS)
def test_what_runs_compile_is_cached_too_and_outlives_the_file(tmp_path, compiled, kind):
    text, (first, second) = RUNS[kind]
    onnx.save(parse(text), path := tmp_path / "m.onnx")
    ge.compile(path).run(first)
    before, model = len(compiled), ge.compile(path)
    path.write_bytes(b"gone")
    for a, b in first, second:
        expected = -np.expand_dims(a, b) if kind == "values" else np.subtract(a, b)
        np.testing.assert_array_equal(model.run([a, b])[0], expected)
        assert len(compiled) == before + (a is second[0])


def test_a_mapped_model_outlives_its_entry(tmp_path, capsys):
    weight = np.random.default_rng(0).integers(99, size=(4, 300_000)).astype(np.float32) + 2**-10
    ge.compile(path := save(tmp_path / "m.onnx", weight))
    model = ge.compile(path)
    assert main(["cache"]) == 0 and "models: 1 file, 4." in capsys.readouterr().out
    assert main(["cache", "clear", "--only", "models"]) == 0 and not stored()
    assert disk_cache.entries(folders.cache(), ["kernels"])
    np.testing.assert_array_equal(model.run([X])[0], X @ weight)


def test_processes_compile_one_model_at_once(path):
    script = f"import ge\nfor _ in range(3): assert ge.compile({str(path)!r}).run([[[1, 1, 1, 1]]])[0][0, 0] == 1800"
    processes = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert list((folders.cache() / "models").iterdir()) == stored() and len(stored()) == 1


@pytest.mark.parametrize(("seconds", "is_shown"), [(0, True), (60, False)])
def test_a_long_compilation_shows_progress_on_a_terminal(path, monkeypatch, capsys, seconds, is_shown):
    monkeypatch.setattr("ge.frontends.cases._SILENT_SECONDS", seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    ge.compile(path)
    printed = capsys.readouterr()
    assert ("ge, m: Compiling kernels" in printed.err, printed.out) == (is_shown, "")
