import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import ge
from ge.errors import ArgumentError, BoundsError, FormatError, MissingFileError, ShapeError, UnsupportedError
from tests.frontends.onnx.models import floats, import_model, parse


def model_of(body, opset=18):
    return parse(f"g (float[2,3] x) => (float[2,3] y) {{ {body} }}", opset, ', "local": 1')


def weighted():
    model = model_of("[first] a = Mul(x, w) y = Softmax<axis=0>(a)")
    model.graph.initializer.append(numpy_helper.from_array(floats(2, 3), "w"))
    return model


def test_files_that_are_not_onnx_models(tmp_path):
    path = tmp_path / "model.onnx"
    with pytest.raises(MissingFileError, match=r"model\.onnx"):
        ge.compile(path)
    with pytest.raises(OSError, match="not a file"):
        ge.compile(tmp_path)
    ge.compile(weighted()).save(tmp_path / "model.om")
    contents = {
        b"": "empty",
        weighted().SerializeToString()[:60]: "truncated",
        (tmp_path / "model.om").read_bytes(): "offline model",
        b"\n\x10\n\x01x\x12\x0bPlaceholder": "TensorFlow",
        b"version https://git-lfs.github.com/spec/v1\n": "LFS",
    }
    for data, message in contents.items():
        path.write_bytes(data)
        with pytest.raises(FormatError, match=message):
            ge.compile(path)


def test_damage_anywhere_gives_a_graph_or_a_clear_error(tmp_path):
    data, path, refusals = weighted().SerializeToString(), tmp_path / "model.onnx", 0
    for position in range(len(data)):
        for flip in (0x01, 0x84):
            path.write_bytes(data[:position] + bytes([data[position] ^ flip]) + data[position + 1 :])
            try:
                import_model(path)
            except ge.GEError:
                refusals += 1
    assert refusals > len(data)


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("a = Add(x, b) b = Neg(a) y = Abs(b)", FormatError, "cycle through node [ab]"),
        ("y = Add(x, y)", FormatError, "cycle through node y"),
        ("[sum] y = Add(x, ghost)", FormatError, "node sum needs the tensor 'ghost'"),
        ("z = Neg(x)", FormatError, "output needs the tensor 'y'"),
        ("y = Neg(x) y = Abs(x)", FormatError, "two nodes write"),
        ("y = Add(x)", FormatError, "cannot have 1 inputs"),
        ("y = Concat(x, x)", FormatError, "attribute axis is missing"),
        ("y = Softmax<axis=1.5>(x)", FormatError, "must be of type INT"),
        ("y = ReduceMax<axes=[0]>(x)", FormatError, "no attribute axes in opset 18"),
        ("z, y = Neg(x)", FormatError, "2 outputs"),
        ("[product] y = MatMul(x, x)", ShapeError, r"inner sizes 3 and 2 differ\n.*node product \(MatMul\)"),
    ],
)
def test_malformed_graphs(body, error, message):
    with pytest.raises(error, match=message):
        ge.compile(model_of(body))


def test_a_recursive_function():
    text = """g (float[2] x) => (float[2] y) { y = local.F(x) }
        <domain: "local", opset_import: ["local": 1]> F (p) => (q) { a = local.F(p) q = local.F(a) }"""
    with pytest.raises(FormatError, match="F calls itself"):
        ge.compile(parse(text, domains=', "local": 1'))


def test_an_error_at_run_time_names_the_node():
    model = parse("g (float[3] x, int64[1] i) => (float[1] y) { [lookup] y = Gather(x, i) }")
    with pytest.raises(BoundsError, match="node lookup"):
        ge.compile(model).run([floats(3), [3]])


def test_everything_unsupported_is_in_one_error():
    body = """a = Mystery(x) b = local.Riddle(a) c = Mystery(b) d = Cast<to=14>(c) t = Constant<value_string="a">()
        e = Neg(t) f = If<then_branch = t () => (u) { u = Puzzle(x) }, else_branch = e () => (x) {}>(c)
        y = Sum(d, e, f)"""
    with pytest.raises(UnsupportedError, match=r"Mystery: .* \(node a and 1 more\)") as caught:
        ge.compile(model_of(body))
    assert sorted(caught.value.ops) == ["Cast", "Mystery", "Neg", "Puzzle", "local::Riddle"]
    assert "dtype complex64" in str(caught.value) and "cannot work on strings" in str(caught.value)


def test_unsupported_input_types_are_listed_with_the_ops():
    with pytest.raises(UnsupportedError, match=r"(?s)dtype complex64.*input x.*sequence.*input s.*Mystery"):
        ge.compile(parse("g (complex64[2] x, seq(float[2]) s) => (float[2] y) { y = Mystery(x, s) }"))


@pytest.mark.parametrize(("opset", "message"), [(6, "before opset 7"), (999, "opset 999")])
def test_opsets_out_of_range(opset, message):
    with pytest.raises(UnsupportedError, match=message):
        ge.compile(model_of("y = Add(x, x)", opset))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"out_nodes": "frist:0"}, ArgumentError, "Did you mean first:0"),
        ({"out_nodes": "first:1"}, ArgumentError, "no output 1"),
        ({"input_shape": "z:2,3"}, ArgumentError, "no input 'z'"),
        ({"input_shape": "x:6"}, ShapeError, "rank 2"),
    ],
)
def test_options_that_do_not_fit_the_model(options, error, message):
    with pytest.raises(error, match=message):
        ge.compile(weighted(), **options)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside.data"}, "outside the model's folder"),
        ({"location": "{root}/outside.data"}, "outside the model's folder"),
        ({"location": "link.data"}, "outside the model's folder"),
        ({"location": "absent.data"}, "not a file"),
        ({"location": "w.data", "offset": "4"}, "24 bytes at offset 4"),
        ({"location": "w.data", "offset": "-4"}, "at offset -4"),
        ({"location": "w.data", "offset": "x"}, "damaged"),
        ({"location": "w.data", "length": "20"}, "damaged"),
    ],
)
def test_bad_external_data(tmp_path, entries, message):
    (folder := tmp_path / "model").mkdir()
    for path in (tmp_path / "outside.data", folder / "w.data"):
        np.ones(6, np.float32).tofile(path)
    (folder / "link.data").symlink_to(tmp_path / "outside.data")
    model = weighted()
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.extend(
        onnx.StringStringEntryProto(key=key, value=value.format(root=tmp_path)) for key, value in entries.items()
    )
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ge.GEError, match=message):
        ge.compile(folder / "model.onnx")
    with pytest.raises(FormatError, match="no folder"):
        ge.compile(model)
