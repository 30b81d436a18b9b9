import json
import re
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ge
from ge import compiler
from ge.errors import BoundsError, FormatError, MissingFileError, ModelFileError, RangeError, ShapeError
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.loading import load_bytes, query_size
from ge.model.om import describe
from ge.model.om.weights import Weight
from ge.ops.core import guards
from tests.device.runtime.processes import output_of
from tests.model.checks import floats, whole
from tests.model.saved import WEIGHT, check_recurrent, linear_graph, recurrent_graph, rewrite, save_linear, sections

both_ways = pytest.mark.parametrize("trust_code", [True, False])


@pytest.fixture(scope="module")
def model():
    return ge.compile(recurrent_graph())


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.om")
    return tmp_path / "model.om"


@pytest.fixture
def builds(monkeypatch):
    """The names of the graphs that are compiled."""
    names, build = [], compiler.build
    monkeypatch.setattr(compiler, "build", lambda graph, *a, **k: names.append(graph.name) or build(graph, *a, **k))
    return names


def reloaded(model, tmp_path, trust_code):
    model.save(tmp_path / "reloaded.om")
    return ge.load(tmp_path / "reloaded.om", trust_code=trust_code)


@both_ways
def test_a_version_1_file_still_opens(trust_code):
    """The file is never written again: every release must open it as it is."""
    path = Path(__file__).parents[1] / "files" / "version_1.om"
    assert any(weight["steps"] for weight in sections(path)[1]["models"][0]["weights"])
    loaded = ge.load(path, trust_code=trust_code)
    assert loaded.inputs == [("x", np.float32, ("batch", 20)), ("shift", np.float32, ("rows", 1))]
    assert [spec.name for spec in loaded.outputs] == ["state", "large"]
    assert loaded.options.soc_version == "Ascend310P3"
    for batch, rows in [(3, 3), (0, 0), (17, 17), (4, 1)]:
        check_recurrent(loaded, batch, rows)


@both_ways
def test_a_loaded_model_is_the_model(model, path, trust_code, builds):
    loaded = ge.load(path, trust_code=trust_code)
    assert (loaded.inputs, loaded.outputs, repr(loaded)) == (model.inputs, model.outputs, repr(model))
    assert loaded.report("x:5,20;shift:5,1") == model.report("x:5,20;shift:5,1")
    assert describe.to_json(loaded.outline) == describe.to_json(model.graph)
    assert repr(loaded.graph) == repr(model.graph)
    check_recurrent(loaded)
    assert builds == ([] if trust_code else ["recurrent"])
    check_recurrent(loaded, rows=1)  # a variant
    with pytest.raises(ShapeError, match="do not broadcast"):
        check_recurrent(loaded, rows=2)


def test_loading_running_and_saving_unpack_nothing(path, tmp_path, monkeypatch):
    monkeypatch.delattr(Weight, "unpacked")
    loaded = ge.load(path)
    check_recurrent(loaded)
    loaded.memory_sizes()
    loaded.save(tmp_path / "again.om")
    assert (tmp_path / "again.om").read_bytes() == path.read_bytes()


def test_a_new_process_compiles_nothing(path, tmp_path):
    script = f"""
        from tests.model.saved import check_recurrent
        check_recurrent(ge.load({str(path)!r}))
        print([name for name in ("numba", "onnx") if name in sys.modules])
    """
    assert output_of(script, GE_CACHE_DIR=tmp_path / "empty", PYTHONPATH=Path(__file__).parents[3]) == "[]"
    assert not (tmp_path / "empty").exists()


@pytest.mark.parametrize("tag", [{"target": "aarch64-unknown-linux-gnu generic neon,sve"}, {"compiler": "older"}])
def test_code_for_another_cpu_or_release_is_never_read(model, path, tag, builds):
    rewrite(path, lambda manifest, cache: cache.update(tag, programs=["unreadable"]))
    inputs = [floats(6, 20), floats(6, 1)]
    for actual, expected in zip(ge.load(path).run(inputs), model.run(inputs), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert builds == ["recurrent"]


def test_weights_packed_for_other_vectors_are_unpacked(tmp_path, monkeypatch, builds):
    if "sse4.2" not in ge.device.host.target().features:
        pytest.skip("this CPU has no narrower target")
    weight, x = whole(40, 50), whole(3, 40)
    with monkeypatch.context() as patch:
        patch.setenv("GE_CPU_TARGET", "sse4")
        save_linear(tmp_path / "narrow.om", weight)
    np.testing.assert_array_equal(ge.load(tmp_path / "narrow.om").run([x])[0], x @ weight)
    assert builds == ["linear", "linear"]


@pytest.mark.parametrize(
    ("function", "x", "weight"),
    [
        (lambda x, w: x @ w, (4, 256), whole(256, 250)),
        (lambda x, w: es.MatMul(x, w, transpose_x2=True), (4, 256), whole(250, 256)),
        (lambda x, w: x @ w, (2, 4, 128), whole(2, 128, 250)),
        (lambda x, w: x @ es.Reshape(w, [256, 256]), (4, 256), whole(16, 16, 256)),
        (
            lambda x, w: es.Conv2D(x, w, strides=[1] * 4, pads=[1] * 4, data_format="NCHW"),
            (1, 64, 5, 5),
            whole(128, 64, 3, 3),
        ),
    ],
)
def test_a_packed_weight_is_stored_once(function, x, weight, tmp_path):
    model = ge.jit(lambda x: function(x, weight)).compile(whole(*x))
    recompiled = reloaded(model, tmp_path, trust_code=False)
    assert len(sections(tmp_path / "reloaded.om")[0]) < 1.4 * weight.nbytes
    np.testing.assert_array_equal(recompiled.run([whole(*x)])[0], function(whole(*x), weight))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.int8, np.int64])
def test_every_bit_of_a_weight_is_kept(dtype, tmp_path):
    weight = np.frombuffer(np.random.default_rng(0).bytes(64 * 48 * np.dtype(dtype).itemsize), dtype).reshape(64, 48)
    graph = reloaded(ge.compile(linear_graph(weight)), tmp_path, trust_code=True).graph
    assert weight.tobytes() in [node.attrs["value"].tobytes() for node in graph.nodes if node.type == "Const"]


def mixed(x, ids):
    carry, rows = ge.scan(lambda total, row: (total + row, total * 2), x[0], x)
    chosen = ge.cond(ids[0] > 0, lambda: es.LeakyRelu(carry, negative_slope=np.inf), lambda: carry - 1)
    return rows.reshape(x.shape[0] * 2, 2), chosen, np.tril(x, x.shape[0] // 2).astype(np.float16), x[ids]


@both_ways
def test_subgraphs_attributes_and_faults_are_kept(tmp_path, trust_code):
    loaded = reloaded(ge.jit(mixed, dynamic={"x": {0: "n"}}).compile(whole(3, 4), np.array([1])), tmp_path, trust_code)
    for inputs in [(whole(5, 4), np.array([4])), (whole(2, 4), np.array([0]))]:
        for actual, expected in zip(loaded.run(inputs), mixed(*inputs), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
    with pytest.raises(BoundsError, match=r"at test_om\.py:\d+ in mixed"):
        loaded.run([whole(2, 4), np.array([2])])
    contents = (tmp_path / "reloaded.om").read_bytes()
    assert str(Path(__file__).parents[3]).encode() not in contents
    assert b"Infinity" not in contents  # which is not JSON


@both_ways
def test_a_choice_that_python_made_is_never_replayed(tmp_path, trust_code):
    function = ge.jit(lambda x: x + 1 if x.shape[0] > 2 else x - 1, dynamic={"x": {0: "n"}})
    loaded = reloaded(function.compile(floats(5)), tmp_path, trust_code)
    np.testing.assert_array_equal(loaded.run([whole(3)])[0], whole(3) + 1)
    with pytest.raises(ShapeError, match="needs n > 2, but n = 2"):
        loaded.run([whole(2)])


@both_ways
def test_a_range_still_holds(tmp_path, trust_code):
    loaded = ge.load(save_linear(tmp_path / "m.om", WEIGHT, input_shape="x:1~4,20"), trust_code=trust_code)
    assert loaded.run([floats(4, 20)])[0].shape == (4, 20)
    with pytest.raises(RangeError):
        loaded.run([floats(5, 20)])


@both_ways
def test_a_variant_keeps_the_guards_that_no_op_made(tmp_path, trust_code):
    builder = GraphBuilder()
    x, y = (builder.create_input(shape=[size]) for size in "nm")
    with builder:
        guards.require_at_most(x.dims[0], 4, "too long")
    loaded = reloaded(ge.compile(builder.build(x + y)), tmp_path, trust_code)
    assert loaded.run([[1, 2], [10]])[0].tolist() == [11, 12]
    with pytest.raises(ShapeError, match="needs n <= 4"):
        loaded.run([[1] * 5, [10]])


def test_guards_follow_a_data_dependent_size_that_is_named_anew(tmp_path):
    model = ge.jit(lambda x, y: x[x > 0] + y).compile(floats(4), floats(2))
    model.save(path := tmp_path / "m.om")
    rewrite(path, lambda manifest, _: manifest.update(json.loads(json.dumps(manifest).replace("?0", "?7"))))
    loaded = ge.load(path, trust_code=False)
    assert loaded.run([[1, -1, 2, -1], [10, 20]])[0].tolist() == [11, 22]
    with pytest.raises(ShapeError):
        loaded.run([[1, 1, 2, -1], [10, 20]])


@both_ways
def test_donated_inputs_are_left_alone(tmp_path, trust_code):
    update = ge.jit(lambda x: es.DynamicUpdateSlice(x, np.ones(2, np.float32), [1]), donate_argnums=0)
    x = np.zeros(4, np.float32)
    assert update.compile(x).program.overwritten
    assert reloaded(update.compile(x), tmp_path, trust_code).run([x])[0].tolist() == [0, 1, 1, 0]
    assert not x.any()


def test_an_attribute_that_an_op_gained_later_takes_its_default(tmp_path):
    path = save_linear(tmp_path / "m.om", WEIGHT)
    rewrite(path, lambda manifest, _: manifest["models"][0]["graph"]["nodes"][-1]["attrs"].clear())
    np.testing.assert_array_equal(ge.load(path, trust_code=False).run([whole(2, 20)])[0], whole(2, 20) @ WEIGHT)


def test_a_file_or_a_buffer_may_be_overwritten(path):
    buffer = bytearray(path.read_bytes())
    models = [ge.load(path), load_bytes(buffer)]
    path.write_bytes(b"")
    buffer[:] = bytes(len(buffer))
    for loaded in models:
        check_recurrent(loaded)


def test_query_size_covers_the_largest_gear(tmp_path):
    builder = GraphBuilder()
    graph = builder.build(builder.create_input(name="x", shape=[-1, 20]) @ WEIGHT @ WEIGHT)
    model = ge.compile(graph, input_shape="x:-1,20", dynamic_batch_size="2,64,8")
    model.save(tmp_path / "m.om")
    assert query_size(tmp_path / "m.om") == (64 * 20 * 4, model.report()["weight_bytes"])


def test_any_damage_is_found(path):
    contents = path.read_bytes()
    for position in [*range(130), *range(130, len(contents), 97), len(contents) - 1]:
        flipped = contents[:position] + bytes([contents[position] ^ 4]) + contents[position + 1 :]
        with pytest.raises(FormatError, match="corrupt"):
            load_bytes(flipped)
        with pytest.raises(FormatError, match="truncated"):
            load_bytes(contents[:position])
    with pytest.raises(FormatError, match="corrupt"):
        load_bytes(contents + b"\0")


def test_other_files_are_named_for_what_they_are(path, tmp_path):
    from onnx import helper

    onnx_model = helper.make_model(helper.make_graph([], "g", [], [])).SerializeToString()
    for contents, message in [(b"IMOD" + bytes(300), "Huawei's atc"), (onnx_model, "ONNX"), (b"hi", "not an .om")]:
        (tmp_path / "other.om").write_bytes(contents)
        with pytest.raises(FormatError, match=rf"other\.om .*{message}"):
            ge.load(tmp_path / "other.om")
    rewrite(path, version=2)
    with pytest.raises(FormatError, match=r"version 2, which is newer(.|\n)*Upgrade"):
        ge.load(path)
    with pytest.raises(MissingFileError, match=r"absent\.om"):
        ge.load(tmp_path / "absent.om")
    with pytest.raises(ModelFileError, match="not a regular file"):
        ge.load(tmp_path)
    with pytest.raises(ge.GEError, match="not a path"):
        ge.load(None)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda form: form["graph"]["nodes"][-1].update(op="Teleport"), "op Teleport, which this release lacks"),
        (lambda form: form["graph"]["nodes"][-1].update(op="reshape"), "op reshape, which this release lacks"),
        (lambda form: form["graph"]["nodes"][-1]["attrs"].update(haste=1), "argument haste"),
        (lambda form: form["graph"]["nodes"][-1]["inputs"].update(x1=2), "malformed"),
        (lambda form: form["weights"][0]["stored"].update(offset=1 << 30), "malformed"),
        (lambda form: form["weights"][0]["stored"].update(file="../m.om", crc32=0), "malformed"),
        (lambda form: form["weights"][0].update(steps=[]), "malformed"),
        (lambda form: form.pop("graph"), "malformed"),
    ],
)
def test_a_wrongly_written_file_is_refused(edit, message, tmp_path):
    rewrite(save_linear(tmp_path / "m.om", WEIGHT), lambda manifest, _: edit(manifest["models"][0]))
    with pytest.raises(ge.GEError, match=rf"m\.om.*{message}"):
        ge.load(tmp_path / "m.om", trust_code=False)


@both_ways
def test_external_weights_are_shared_and_move_with_their_folder(tmp_path, trust_code):
    (folder := tmp_path / "first").mkdir()
    weight, x = whole(256, 256), whole(2, 256)
    save_linear(folder / "a.om", weight, external_weight=True)
    (stored,) = (folder / "weight").iterdir()
    before = stored.stat().st_ino
    save_linear(folder / "b.om", weight, shape=[2, 256], external_weight=True)
    assert re.fullmatch("weight_[0-9a-f]{64}", stored.name)
    assert [path.stat().st_ino for path in (folder / "weight").iterdir()] == [before]
    assert (folder / "a.om").stat().st_size < weight.nbytes / 4
    moved = shutil.move(folder, tmp_path / "second")
    (tmp_path / "link.om").symlink_to(moved / "a.om")
    for path in (moved / "b.om", tmp_path / "link.om"):
        np.testing.assert_array_equal(ge.load(path, trust_code=trust_code).run([x])[0], x @ weight)


def test_a_missing_or_changed_external_weight_is_named(tmp_path):
    path = save_linear(tmp_path / "m.om", WEIGHT, external_weight=True)
    (stored,) = (tmp_path / "weight").iterdir()
    with pytest.raises(MissingFileError, match="external weights"):
        load_bytes(path.read_bytes())
    for damaged in (stored.read_bytes()[::-1], b""):
        stored.write_bytes(damaged)
        with pytest.raises(FormatError, match=f"{stored.name} has changed"):
            ge.load(path)
    ge.load(save_linear(path, WEIGHT, external_weight=True))  # saving mends it
    stored.unlink()
    with pytest.raises(MissingFileError, match=stored.name):
        ge.load(path)


def test_the_description_lists_ops_as_atc_does(model):
    main, _, body = json.loads(json.dumps(describe.to_json(model.graph), allow_nan=False))["graph"]
    (loop,) = (op for op in main["op"] if op["type"] == "While")
    assert {"key": "body", "value": {"g": body["name"]}} in loop["attr"]
    (product,) = (op for op in body["op"] if op["type"] == "MatMul")
    assert {"key": "transpose_x2", "value": {"b": True}} in product["attr"]
    assert product["output_desc"] == [{"dtype": "DT_FLOAT", "shape": {"dim": [-1, 20], "symbolic": ["batch", "20"]}}]
