"""Models that come from ONNX through `atc`, as an Ascend user's do."""

import numpy as np
import onnx
import pytest

import acl
from ge.cli.atc import main as atc
from tests.acl.scripts import Net, ok

pytestmark = pytest.mark.usefixtures("context")

NET = """
<ir_version: 8, opset_import: ["" : 17]>
net (float[n, 3, h, w] image) => (float[n, 3, h, w] scores) {
    [Neg_0] negated = Neg(image)
    [Relu_1] scores = Relu(negated)
}
"""


@pytest.fixture
def convert(tmp_path):
    def convert(*flags, net=NET):
        onnx.save(onnx.parser.parse_model(net), tmp_path / "net.onnx")
        files = [f"--model={tmp_path}/net.onnx", f"--output={tmp_path}/net"]
        assert atc([*files, "--framework=5", "--soc_version=Ascend310P3", *flags]) == 0
        return Net.load(tmp_path / "net.om")

    return convert


@pytest.mark.parametrize(
    ("flags", "name", "dtype"),
    [
        ([], "Relu_1:0:scores", 0),
        (["--out_nodes=Neg_0:0"], "Neg_0:0", 0),
        (["--output_type=FP16"], "Relu_1:0:scores", 1),
    ],
)
def test_outputs_are_named_after_the_nodes(convert, flags, name, dtype):
    net = convert("--input_shape=image:1,3,2,2", *flags)
    assert acl.mdl.get_output_name_by_index(net.desc, 0) == name
    assert acl.mdl.get_output_data_type(net.desc, 0) == dtype


PAIRS = """
<ir_version: 8, opset_import: ["" : 17]>
net (float[2, 6] x) => (float[2, 3] b, int64[2, 2] places) <int64[1] k = {2}> {
    [Split_0] a, b = Split<axis = 1>(x)
    [TopK_1] values, places = TopK(a, k)
}
"""


@pytest.mark.parametrize("cast", ["", "FP16", "UINT8"])
@pytest.mark.parametrize(
    ("out_nodes", "names"),
    [("", ["Split_0:1:b", "TopK_1:1:places"]), ("TopK_1:1;Split_0:1;a", ["TopK_1:1", "Split_0:1", "Split_0:0:a"])],
)
def test_an_output_keeps_its_index_when_it_is_cast(convert, cast, out_nodes, names):
    net = convert(f"--output_type={cast}", f"--out_nodes={out_nodes}", net=PAIRS)
    assert [acl.mdl.get_output_name_by_index(net.desc, index) for index in range(len(names))] == names
    assert ok(acl.mdl.get_output_index_by_name(net.desc, "Split_0:1")) == (1 if out_nodes else 0)


def test_gears_of_a_model_with_aipp_are_in_its_own_layout(convert, tmp_path):
    means = " ".join(f"mean_chn_{channel}: 100" for channel in range(3))
    (tmp_path / "aipp.cfg").write_text(f"aipp_op {{ aipp_mode: static input_format: RGB888_U8 {means} }}")
    net = convert("--input_shape=image:-1,3,2,4", "--dynamic_batch_size=2,3", f"--insert_op_conf={tmp_path}/aipp.cfg")
    assert ok(acl.mdl.get_input_dims(net.desc, 0))["dims"] == [-1, 2, 4, 3]
    assert (acl.mdl.get_input_data_type(net.desc, 0), acl.mdl.get_input_format(net.desc, 0)) == (4, 1)
    assert net.input_sizes[0] == 72
    net.feed(pixels := np.random.default_rng(0).integers(0, 256, (2, 2, 4, 3), np.uint8))
    ok(acl.mdl.set_dynamic_batch_size(net.id, net.inputs, 1, 2))
    ok(net.execute())
    assert np.array_equal(net.result(), np.maximum(100.0 - pixels, 0).transpose(0, 3, 1, 2))
