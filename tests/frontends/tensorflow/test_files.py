"""Reading .pb files without TensorFlow. Those in files/ come from record.py, with TensorFlow's results."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import acl
import ge
from ge.cli.atc import main as atc
from ge.cli.main import main as ge_command
from ge.errors import ArgumentError, FormatError, ShapeError, UnsupportedError
from ge.frontends.choice import open_model
from ge.ops.core.interpreter import interpret
from tests.acl.scripts import Net, ok, run_script
from tests.frontends.onnx.models import parse

FILES = Path(__file__).parent / "files"
CNN, ENCODER = FILES / "tf1_cnn.pb", FILES / "tf2_encoder.pb"


def recorded(path):
    arrays = dict(np.load(path.with_suffix(".npz")))
    expected = [arrays.pop(name) for name in sorted(arrays) if name.startswith("expected")]
    return arrays, expected


def imported(path, **options):
    return open_model(path, options, "imported")[0].graph()


def node(name, op, *inputs, **attributes):
    fields = [f'input: "{x}"' for x in inputs] + [
        f'attr {{ key: "{k}" value {{ {v} }} }}' for k, v in attributes.items()
    ]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(fields)} }}\n'


def placeholder(name="x", dtype="DT_FLOAT", shape="dim { size: -1 }"):
    return node(name, "Placeholder", dtype=f"type: {dtype}", shape=f"shape {{ {shape} }}")


def const(name, values, size=3):
    return node(name, "Const", value=f"tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: {size} }} }} {values} }}")


@pytest.fixture
def write(tmp_path):
    def write(*nodes):
        (tmp_path / "net.pbtxt").write_text("".join(nodes))
        return tmp_path / "net.pbtxt"

    return write


def test_a_tf1_graph_through_atc_and_acl(tmp_path, context):
    inputs, (expected,) = recorded(CNN)
    flags = ["--framework=3", "--input_shape=image:0:2,8,8,3", f"--output={tmp_path}/net"]
    assert atc([f"--model={CNN}", *flags]) == 0
    net = Net.load(tmp_path / "net.om")
    net.feed(inputs["image"])
    ok(net.execute())
    np.testing.assert_allclose(net.result(), expected, atol=1e-6)
    assert ok(acl.mdl.get_output_index_by_name(net.desc, "scores:0")) == 0


def test_a_tf2_graph_has_open_sizes_and_needs_no_tensorflow():
    script = """
        import sys
        sys.modules["tensorflow"] = None
        import ge, numpy as np
        model, data = ge.compile(sys.argv[1] + ".pb"), np.load(sys.argv[1] + ".npz")
        for rows in (slice(None), slice(1)):
            hidden, best = model.run({name: data[name][rows] for name in ("ids", "mask")})
            np.testing.assert_allclose(hidden, data["expected_0"][rows], atol=1e-5)
            np.testing.assert_array_equal(best, data["expected_1"][rows])
        print([spec.name for spec in model.inputs + model.outputs])
    """
    assert run_script(script, ENCODER.with_suffix("")) == "['ids', 'mask', 'Identity', 'Identity_1']"


def test_only_the_branch_that_a_default_chooses_is_imported():
    report = ge.estimate(CNN, input_shape="image:1,8,8,3")
    assert report["op_counts"]["BatchNorm"] == 1 and "If" not in report["op_counts"]
    assert {task["unit"] for task in report["tasks"]} == {"cube", "vector"}
    inputs, (expected,) = recorded(CNN)
    both = imported(CNN, input_shape={"is_training": []})
    np.testing.assert_allclose(interpret(both, [inputs["image"], np.False_])[0], expected, atol=1e-6)
    assert not np.allclose(interpret(both, [inputs["image"], np.True_])[0], expected, atol=1e-3)


def test_out_nodes_cut_the_graph_and_drop_inputs():
    graph = imported(CNN, out_nodes="pool:0;conv")
    assert graph.output_names == ("pool:0", "conv")
    assert [value.type.shape[1:] for value in graph.outputs] == [(2, 2, 4), (4, 4, 4)]
    assert [value.node.name for value in imported(ENCODER, out_nodes="Gather:0").inputs] == ["ids"]
    with pytest.raises(ArgumentError, match="Did you mean pool:0"):
        imported(CNN, out_nodes="pol:0")
    with pytest.raises(FormatError, match="pool has no output 1"):
        imported(CNN, out_nodes="pool:1")


def test_images_are_channels_last_for_gears_and_aipp():
    aipp = {"aipp_mode": "static", "input_format": "RGB888_U8"}
    options = {"input_shape": "image:1,-1,-1,3", "dynamic_image_size": "8,8;7,7", "insert_op_conf": aipp}
    assert ge.estimate(CNN, **options)["op_counts"]["Conv2D"] == 1
    with pytest.raises(ge.GEError, match="NCHW"):
        ge.estimate(CNN, **options, input_format="NCHW")


def test_the_other_commands_read_it(tmp_path, capsys):
    assert atc(["--mode=1", f"--om={CNN}", f"--json={tmp_path}/net.json"]) == 0
    assert "conv" in {op["name"] for op in json.loads((tmp_path / "net.json").read_text())["graph"][0]["op"]}
    assert ge_command(["inspect", str(CNN), "--input_shape=image:2,8,8,3"]) == 0
    assert "scores" in capsys.readouterr().out


def test_text_as_users_save_it_and_constants_that_repeat_their_last_value(write):
    nodes = [
        placeholder(),
        const("c", "float_val: [1, 2]"),
        const("zeros", ""),
        node("y", "AddN", "x", "c:0", "zeros", "^c"),
    ]
    path = write("\ufeff# a note\n", *(text.replace("\n", "\r\n") for text in reversed(nodes)))
    for name in ("net.pbtxt", "net.txt"):
        path = path.rename(path.with_name(name))
        np.testing.assert_array_equal(interpret(imported(path), [np.float32([10, 20, 30])])[0], [11, 22, 32])


def test_everything_unsupported_is_in_one_error(write, tmp_path):
    path = write(
        placeholder(),
        node("a", "Lgamma", "x"),
        node("b", "Digamma", "a"),
        node("c", "Cast", "x", DstT="type: DT_COMPLEX64"),
        node("y", "AddN", "b", "c"),
    )
    with pytest.raises(UnsupportedError, match=r'complex64(.|\n)*name="Lgamma"') as caught:
        ge.compile(path)
    assert set(caught.value.ops) == {"Lgamma", "Digamma", "Cast"}
    assert atc(["--mode=3", f"--model={path}", f"--check_report={tmp_path}/report.json"]) != 0
    assert {op["name"] for op in json.loads((tmp_path / "report.json").read_text())["op"]} == {"a", "b", "c"}
    with pytest.raises(UnsupportedError, match=r"dtype string.*input x(.|\n)*DecodeJpeg"):
        ge.compile(write(placeholder(dtype="DT_STRING"), node("y", "DecodeJpeg", "x")))


def test_custom_ops_and_passes_apply(write, tmp_path, monkeypatch):
    (tmp_path / "ops.py").write_text("import ge\n@ge.custom_op\ndef Scale(x, *, by=1.0):\n    return x * by\n")
    add_zero = Path(ge.__file__).parent.parent / "examples/passes/plugins/add_zero.py"
    monkeypatch.setenv("ASCEND_GE_PY_PASS_PATH", f"{tmp_path}/ops.py:{add_zero}")
    path = write(
        placeholder(shape="dim { size: 3 }"),
        const("zero", "float_val: 0"),
        node("read", "Identity", "zero"),
        node("sum", "AddV2", "x", "read"),
        node("y", "Scale", "sum", by="f: 2.5", T="type: DT_FLOAT"),
    )
    model = ge.compile(path)
    assert "AddV2" not in model.report()["op_counts"]
    np.testing.assert_array_equal(model.run([np.float32([2, 4, 6])])[0], [5, 10, 15])


@pytest.mark.parametrize(
    ("nodes", "error", "message"),
    [
        ([node("y", "Add", "x", "ghost")], FormatError, "needs a node 'ghost'"),
        ([node("a", "Add", "x", "b"), node("b", "Neg", "a"), node("y", "Abs", "b")], FormatError, "cycle through"),
        ([node("x", "Neg", "x")], FormatError, "two nodes"),
        ([], FormatError, "no node that could be its output"),
        ([node("y", "Add", "x")], FormatError, r"node y \(Add\)"),
        ([node("y", "Einsum", "x")], FormatError, "equation"),
        ([const("c", 'tensor_content: "abcde"'), node("y", "Add", "x", "c")], FormatError, "malformed constant"),
        ([node("y", "PartitionedCall", "x", f='func { name: "f" }')], FormatError, "not in the graph's library"),
        ([node("y", "Switch", "x"), node("z", "Neg", "y")], FormatError, "too few inputs"),
        ([placeholder("z", shape="unknown_rank: true"), node("y", "Neg", "z")], ShapeError, "Give input_shape"),
        ([placeholder("z", "DT_RESOURCE"), node("y", "ReadVariableOp", "z")], FormatError, "not frozen: z"),
    ],
)
def test_a_malformed_graph(write, nodes, error, message):
    with pytest.raises(error, match=message):
        ge.compile(write(placeholder(), *nodes))


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, "{}")
    return buffer.getvalue()


def test_a_file_of_another_kind_is_named(tmp_path):
    onnx = parse("net (float[2] x) => (float[2] y) { y = Neg(x) }").SerializeToString()
    contents = [
        (onnx, 3, "is an ONNX model, not a TensorFlow graph"),
        (CNN.read_bytes(), 5, "is a TensorFlow graph, not an ONNX model"),
        (ENCODER.read_bytes(), 5, "is a TensorFlow graph, not an ONNX model"),
        ((FILES / "unfrozen.pb").read_bytes(), 3, "is not frozen: Variable.* is a variable"),
        (CNN.read_bytes()[:500], 3, "truncated"),
        (b"", 3, "empty"),
        *((zipped("net/data.pkl"), number, "is a PyTorch file") for number in (3, 5)),
        (zipped("metadata.json"), None, r"is a Keras file(.|\n)*pip install"),
        (b"\x89HDF\r\n\x1a\n", 3, "is a Keras file"),
        (b"\x1c\0\0\0TFL3", 3, "TensorFlow Lite"),
    ]
    for data, framework, message in contents:
        (tmp_path / "saved_model.pb").write_bytes(data)
        with pytest.raises(FormatError, match=message):
            ge.compile(tmp_path / "saved_model.pb", framework=framework)
    with pytest.raises(FormatError, match="SavedModel"):
        ge.compile(tmp_path)


def test_damage_anywhere_gives_a_graph_or_a_clear_error(tmp_path):
    data, path, refusals = CNN.read_bytes(), tmp_path / "net.pb", 0
    positions = np.random.default_rng(0).choice(len(data), 150)
    for position in positions:
        path.write_bytes(data[:position] + bytes([data[position] ^ 1 << position % 8]) + data[position + 1 :])
        try:
            imported(path)
        except ge.GEError:
            refusals += 1
    assert 30 < refusals < len(positions)
