"""Awkward names, through every command and file."""

import ast
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf import text_encoding
from onnx import helper

import acl
import ge
from ge.cli import atc
from ge.cli.main import main
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es

NAMES = [
    "age ",
    " a  b",
    "[bold]x[/]:smile:",
    "a:0",
    "a,b;c",
    "y'",
    '"say" \\n\\',
    "two\nlines\x1b[2J",
    "a #1,]",
    "平方\uff081\uff09\u3000\uff1b",
    "\u0645\u06cc\u200c\u0634\u0648\u062f\U0001f600",
    "../</script>$x%s{0}",
]
X = np.float32([[300, 1], [2, 3]])
each_name = pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def source(name):
    """The input, a node, a tensor between and the output all begin and end as `name` does."""
    node, between, output = (f"{name}{role}{name}" for role in "nto")
    nodes = [
        helper.make_node("Mul", [name, name], [between], node),
        helper.make_node("Sqrt", [between], [output], "root"),
    ]
    x, y = (helper.make_tensor_value_info(item, onnx.TensorProto.FLOAT, [f"{name}b", 2]) for item in (name, output))
    proto = helper.make_model(helper.make_graph(nodes, name, [x], [y]), opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(proto, "m.onnx")
    return node, between, output


def shown(name):
    return name.replace("\n", "\\n").replace("\x1b", "\\x1b")


def convert(*flags):
    assert atc.main(["--model=m.onnx", "--output=m", *flags]) == 0
    return ge.load("m.om")


@each_name
def test_flags(name):
    node, between, output = source(name)
    texts = {
        "input_shape": f"{name}:1~2,2",
        "input_fp16_nodes": name,
        "out_nodes": json.dumps([output, between]) if ";" in name else f"{output};{between}",
        "output_type": f"{output}:FP16",
    }
    values = {
        "input_shape": {name: [[1, 2], 2]},
        "input_fp16_nodes": [name],
        "out_nodes": [output, between],
        "output_type": {output: "FP16"},
    }
    models = [ge.compile("m.onnx", **values)]
    for given in texts, {flag: json.dumps(value) for flag, value in values.items()}:
        models.append(convert(*(f"--{flag}={text}" for flag, text in given.items())))
    for model in models:
        assert [(spec.name, spec.dtype.name) for spec in model.inputs + model.outputs] == [
            (name, "float16"),
            (output, "float16"),
            (between, "float32"),
        ]
        assert list(model.options.input_ranges) == [name]
        np.testing.assert_array_equal(model.run({name: X.astype(np.float16)})[1], X * X)
    np.testing.assert_array_equal(convert(f"--out_nodes={node}:0").run([X])[0], X * X)


def test_names_that_differ_only_in_spaces_or_width():
    names = ["x", "x ", " x", "\uff58"]
    with GraphBuilder() as builder:
        graph = builder.build({name + "!": -builder.create_input(name=name, shape=[-1]) for name in names})
    model = ge.compile(graph, input_shape="x :2; x:3;x:1;\uff58:4")
    assert [spec.shape for spec in model.inputs] == [(1,), (2,), (3,), (4,)]
    ge.compile(graph, input_shape="x :2", input_fp16_nodes=[" x"]).save("m.om")
    assert [(spec.shape == (2,), spec.dtype == np.float16) for spec in ge.load("m.om").inputs] == [
        (False, False),
        (True, False),
        (False, True),
        (False, False),
    ]


@each_name
def test_a_keep_dtype_file(name):
    node = source(name)[0]
    for line in [json.dumps(node) + " # quoted"] + [node] * ("\n" not in node):
        Path("keep.cfg").write_text(f"# nodes\r\n{line}\r\n  root\r\n", "utf-8-sig")
        model = convert("--precision_mode=force_fp16", "--keep_dtype=keep.cfg")
        assert model.options.keep_dtype == (node, "root")
        np.testing.assert_array_equal(model.run([X])[0], X)


@each_name
def test_an_aipp_file(name):
    with GraphBuilder() as builder:
        first, second = (builder.create_input(name=item, shape=[1, 3, 2, 2]) for item in ("first", name))
        graph = builder.build(first + second)
    for text in [text_encoding.CEscape(name.encode(), False)] + [name] * (not re.search('["\n]', name)):
        Path("aipp.cfg").write_text(f'aipp_op {{ input_format\uff1aRGB888_U8 related_input_name: "{text}" }}', "utf-8")
        ge.compile(graph, insert_op_conf="aipp.cfg").save("m.om")
        assert [spec.dtype.name for spec in ge.load("m.om").inputs] == ["float32", "uint8"]


@each_name
def test_commands(name, capsys):
    node, _, output = source(name)
    convert()
    np.savez("in,put.npz", **{name: X})
    shapes = f"{name}:2,2"
    for command, mentioned in [
        (["run", "m.om", "--input=in,put.npz", f"--dymShape={shapes}", "-o", "out", "--output_dirname=a"], output),
        (["inspect", "m.om", f"--input_shape={shapes}"], name),
        (["inspect", "m.onnx", f"--input_shape={shapes}"], output),
        (["compare", "m.onnx", f"--input_shape={shapes}"], node),
        (["profile", "m.om", f"--input_shape={shapes}", "--loop=1"], name),
    ]:
        capsys.readouterr()
        assert main(command) == 0
        printed = capsys.readouterr().out
        assert shown(mentioned).strip() in printed and "\x1b" not in printed
    np.testing.assert_array_equal(np.fromfile("out/a/in,put_0.bin", np.float32), X.ravel())

    assert main(["profile", "m.onnx", "--loop=1", "--json"]) == 0
    profile = json.loads(capsys.readouterr().out)
    assert profile["inputs"][0]["name"] == name and node in profile["measured"]["tasks"][0]["ops"]
    embedded = re.search(r'id="profile"[^>]*>(.*?)</script>', Path("m.profile.html").read_text("utf-8"), re.DOTALL)
    assert json.loads(embedded[1]) == profile
    events = json.loads(Path("m.trace.json").read_text())["traceEvents"]
    assert any(node in event["args"]["ops"] for event in events if event["ph"] == "X")

    assert atc.main(["--mode=1", "--om=m.om", "--json=m.json"]) == 0
    assert [op["name"] for op in json.loads(Path("m.json").read_text())["graph"][0]["op"]] == [name, node, "root"]

    assert main(["triton", "add", "m.om", "models"]) == 0
    strings = re.findall(r'name: "([^"]*)"', Path("models/m/config.pbtxt").read_text())
    assert [text_encoding.CUnescape(text).decode() for text in strings] == [name, output]


@each_name
def test_dumps(name, monkeypatch):
    node = source(name)[0]
    monkeypatch.setenv("DUMP_GE_GRAPH", "2")
    ge.compile("m.onnx")
    dumped = onnx.load(next(Path().glob("ge_onnx_*_Build.pbtxt")))
    assert [item.name for item in dumped.graph.node] == [name, node, "root"]
    head, product, *rest = next(Path().glob("ge_proto_*_Build.txt")).read_text("utf-8").splitlines()
    strings = re.findall(r'%("(?:[^"\\]|\\.)*")', head + product)
    assert list(map(ast.literal_eval, strings)) == [name, node, name, name] and len(rest) == 3


def test_a_name_that_is_made_up_is_nobody_elses(monkeypatch):
    nodes = [helper.make_node("Neg", [f"t{k}"], [f"t{k + 1}"], name) for k, name in enumerate(["a.1", "a#1", "a", "a"])]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in ("t0", "t4"))
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "g", [x], [y]), opset_imports=[helper.make_opsetid("", 18)]),
        "m.onnx",
    )
    monkeypatch.setenv("DUMP_GE_GRAPH", "2")
    assert re.findall(r"(?m)^  %(\S+):", str(convert().outline)) == ["a.1", '"a#1"', "a", "a.2"]
    assert atc.main(["--mode=1", "--om=m.om", "--json=m.json"]) == 0
    described = [op["name"] for op in json.loads(Path("m.json").read_text())["graph"][0]["op"]]
    dumped = [node.name for node in onnx.load(next(Path().glob("ge_onnx_*_Build.pbtxt"))).graph.node]
    assert described == dumped == ["t0", "a.1", "a#1", "a#2", "a"]


def test_acl():
    with GraphBuilder() as builder:
        results = [es.Neg(builder.create_input(name=name, shape=[1])) for name in NAMES]
        outputs = [*NAMES[:-1], "Neg_0:0"]  # which is also the place of the first
        ge.compile(builder.build(dict(zip(outputs, results, strict=True)))).save("m.om")
    assert acl.init() == acl.rt.set_device(0) == 0
    try:
        desc = acl.mdl.create_desc()
        assert acl.mdl.get_desc(desc, acl.mdl.load_from_file("m.om")[0]) == 0
        for index, (name, output) in enumerate(zip(NAMES, outputs, strict=True)):
            assert acl.mdl.get_input_name_by_index(desc, index) == name
            assert acl.mdl.get_input_index_by_name(desc, name) == (index, 0)
            assert acl.mdl.get_output_index_by_name(desc, output) == (index, 0)
    finally:
        acl.rt.reset_device(0)
        acl.finalize()


def test_files_of_ge_run():
    with GraphBuilder() as builder:
        a, b = (builder.create_input(name=name, shape=[1]) for name in ("a", "a.npy"))
        ge.compile(builder.build(a - b)).save("two.om")
    np.savez("both.npz", **{"a": np.float32([5]), "a.npy": np.float32([2])})
    Path("in").mkdir()
    np.save("in/a.npy", np.float32([1]))
    np.save("in/a.npy.npy", np.float32([2]))
    np.float32([3]).tofile("in/a.bin")
    ge.jit(lambda x: -x).compile(np.float32([0])).save("one.om")
    for _ in range(3):  # two of them within a second
        assert main(["run", "two.om", "both.npz", "-o", "twice"]) == 0
    assert [np.fromfile(path, np.float32) for path in Path("twice").glob("*/*.bin")] == [3, 3, 3]
    assert main(["run", "one.om", "in", "-o", "out"]) == 0
    assert sorted(np.fromfile(path, np.float32) for path in Path("out").glob("*/*.bin")) == [-3, -2, -1]


def test_a_wheel():
    files = {"a\\b.py": "First", "a_b.py": "Second", "a%5Cb.py": "Third"}
    parameters = ", ".join(f"text{k}: str = {name!a}" for k, name in enumerate(NAMES))
    for file, op in files.items():
        Path(file).write_text(f"import ge\n@ge.custom_op\ndef {op}(x, *, {parameters}):\n    return x + 1\n")
    assert main(["gen-es", *files]) == 0
    with zipfile.ZipFile(next(Path("dist").iterdir())) as wheel:
        assert sum("_plugins" in name for name in wheel.namelist()) == len(files)
        stub = ast.parse(wheel.read("es_all/__init__.pyi"))
    assert [default.value for default in stub.body[-1].args.kw_defaults] == NAMES
