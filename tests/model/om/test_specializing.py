"""A model that compiles as it runs, in a file."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import ge
from ge.cli.main import main
from ge.offline_compile import bundle_save_model

FILES = Path(__file__).parents[1] / "files"
X, WEIGHT = np.arange(600, dtype=np.float32), np.arange(600, dtype=np.float32)[::-1].copy()


def branching(folder):
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18], metadata_props: ["a": "b"]>
        g (float[600] x, bool c) => (float[n] y) {
            y = If<then_branch = a () => (float[600] t) { t = Add(x, outer) },
                   else_branch = b () => (float[1200] e) { e = Concat<axis = 0>(x, inner) }>(c) }""")
    proto.graph.initializer.append(numpy_helper.from_array(WEIGHT, "outer"))
    proto.graph.node[0].attribute[1].g.initializer.append(numpy_helper.from_array(-WEIGHT, "inner"))
    onnx.save(proto, folder / "m.onnx", save_as_external_data=True, location="data")
    model = ge.compile(folder / "m.onnx")
    (folder / "m.onnx").unlink(), (folder / "data").unlink()
    return model


@pytest.fixture
def model(tmp_path):
    return branching(tmp_path)


def check(model):
    assert (model.specialized_on, model.metadata, model.outputs[0].shape) == (("c",), {"a": "b"}, ("n",))
    np.testing.assert_array_equal(model.run([X, True])[0], X + WEIGHT)
    np.testing.assert_array_equal(model.run([X, False])[0], np.concatenate([X, -WEIGHT]))


@pytest.mark.parametrize("trust_code", [None, False])
def test_it_serves_values_that_it_had_not_met(model, tmp_path, trust_code):
    model.run([X, True])
    model.save(tmp_path / "a.om")
    ge.load(tmp_path / "a.om", trust_code).save(tmp_path / "b.om")
    check(ge.load(tmp_path / "a.om", trust_code))
    check(ge.load(tmp_path / "b.om", trust_code))


def test_those_that_it_had_met_need_no_compiler(model, tmp_path):
    check(model)
    model.save(tmp_path / "a.om")
    script = """import sys, ge
assert len(ge.load(sys.argv[1]).run([[0] * 600, False])[0]) == 1200 and "onnx" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "a.om"], check=True)


def test_a_stored_file_opens():
    check(ge.load(FILES / "version_1_specializing.om"))


def test_what_needs_a_single_program_says_so(model, tmp_path, capsys):
    model.save(tmp_path / "a.om")
    path = str(tmp_path / "a.om")
    assert main(["run", path]) == 0
    for command, *flags in ["inspect"], ["triton add", path + "s"], ["compare", "--precision_mode=force_fp16"]:
        assert main([*command.split(), path, *flags]) == 1 and "the value of input c" in capsys.readouterr().err
    with pytest.raises(ge.UnsupportedError, match="no single graph"):
        ge.jit(lambda x: model.run([x, True]))(X)
    with pytest.raises(ge.UnsupportedError, match="bundle"):
        bundle_save_model(tmp_path / "pair", [model, model])
