import itertools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ge
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es

BIAS = np.array([1.5, -0.0, 7], np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DUMP_GE_GRAPH", "1")
    monkeypatch.setenv("DUMP_GRAPH_PATH", str(tmp_path / "new" / "dumps"))
    monkeypatch.delenv("DUMP_GRAPH_LEVEL", raising=False)
    return tmp_path / "new" / "dumps"


def biased(name="biased", input_name="x"):
    builder = GraphBuilder(name)
    x = builder.create_input(name=input_name, shape=["batch", 3])
    return builder.build([es.LeakyRelu(x + BIAS, negative_slope=0.25)])


def stages(folder):
    return [path.stem.split("_", 5)[-1] for path in sorted(folder.glob("ge_onnx_*.pbtxt"))]


def read(folder, stage):
    (path,) = folder.glob(f"ge_onnx_*_{stage}.pbtxt")
    return onnx.load(path).graph


def by_type(graph):
    return {node.op_type: node for node in graph.node}


def check_edges(graph, seen):
    """Every name is defined once, before its uses."""
    for node in graph.node:
        assert set(node.input) - {""} <= seen
        for attribute in node.attribute:
            check_edges(attribute.g, seen)
        assert seen.isdisjoint(node.output)
        seen.update(node.output)
    assert {output.name for output in graph.output} <= seen


def test_everything_is_shown(folder):
    ge.compile(biased())
    graph = read(folder, "PreRunBegin")
    nodes = by_type(graph)
    assert list(nodes) == ["ge:Data", "ge:Const", "ge:Add", "ge:LeakyRelu"]
    assert nodes["ge:Add"].input == ["x:0", *nodes["ge:Const"].output]
    assert helper.get_node_attr_value(nodes["ge:LeakyRelu"], "negative_slope") == 0.25
    assert numpy_helper.to_array(nodes["ge:Const"].attribute[0].t).tobytes() == BIAS.tobytes()
    assert helper.printable_value_info(graph.output[0]).endswith("[FLOAT, batchx3]")
    assert "test_dumps.py" in nodes["ge:Add"].doc_string
    (text,) = folder.glob("ge_proto_*_PreRunBegin.txt")
    assert text.read_text() == f"{biased()}\n"


def test_level_2_leaves_out_data(folder, monkeypatch):
    monkeypatch.setenv("DUMP_GE_GRAPH", " 2\r")
    ge.compile(biased())
    assert by_type(read(folder, "Build"))["ge:Const"].attribute[0].t == onnx.TensorProto(dims=[3], data_type=1)


def test_level_3_has_only_edges(folder, monkeypatch):
    monkeypatch.setenv("DUMP_GE_GRAPH", "3")
    ge.compile(biased())
    graph = read(folder, "Build")
    assert len(graph.node) == 4 and not graph.value_info and not any(node.attribute for node in graph.node)
    check_edges(graph, set())


@pytest.mark.parametrize("level", ["", "1", "2", "3"])
def test_stages(folder, monkeypatch, level):
    monkeypatch.setenv("DUMP_GRAPH_LEVEL", level)
    ge.compile(biased())
    found = stages(folder)
    assert found[-1] == "Build"
    assert found[:2] == (["Build"] if level == "3" else ["PreRunBegin", "RunCustomPassBeforeInferShape"])
    assert ("AfterBuiltinPasses" in found) == (level == "1")
    assert len(list(folder.iterdir())) == 2 * len(found) + 1


def test_kernels_are_listed_when_they_are_cached_too(folder):
    ge.compile(biased())
    ge.compile(biased())
    first, second = (path.read_text() for path in folder.glob("ge_kernels_*_Build.txt"))
    assert first == second
    assert re.search(r"task 0 \(vector\): .*LeakyRelu_0", first) and "= add(" in first


def test_an_estimate_lists_no_kernels(folder):
    ge.estimate(biased())
    assert stages(folder)[-1] == "Build" and not list(folder.glob("ge_kernels_*"))


@pytest.mark.parametrize("detail", ["1", "3"])
def test_subgraphs_and_primitives(folder, monkeypatch, detail):
    monkeypatch.setenv("DUMP_GE_GRAPH", detail)
    monkeypatch.setenv("DUMP_GRAPH_LEVEL", "1")

    def chosen(x, ids):
        y = ge.cond(ids[0] > 0, lambda v: v[::-1], lambda v: v * np.ones(3, ml_dtypes.bfloat16), x)
        return np.pad(y[ids], 1)

    ge.jit(chosen, dynamic={"ids": {0: "n"}}).compile(np.ones(3, ml_dtypes.bfloat16), np.ones(2, np.int32))
    for stage in stages(folder):
        check_edges(read(folder, stage), set())
    branches = [a.g for a in by_type(read(folder, "Build"))["ge:If"].attribute if a.HasField("g")]
    assert ["ge:Mul" in by_type(branch) for branch in branches] == [False, True]


def test_each_branch_of_a_case_is_an_attribute_that_netron_can_open(folder):
    ge.jit(lambda k, x: es.Case(k, [x], branches=[es.Neg, es.Exp])).compile(np.int32(0), BIAS)
    branches = by_type(read(folder, "Build"))["ge:Case"].attribute
    assert {x.name: x.g.node[-1].op_type for x in branches} == {"branches[0]": "ge:Neg", "branches[1]": "ge:Exp"}


def test_any_name_is_safe(folder):
    ge.compile(biased('../"a"\n\0 图\udcff' + "x" * 300, "Add_0"))
    graph = read(folder, "Build")
    assert graph.name.startswith('../"a"\n\0 图')
    check_edges(graph, set())
    assert [path.name for path in folder.parent.iterdir()] == ["dumps"]


def test_threads_take_their_own_numbers(folder):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ge.compile, [biased(f"g{n}") for n in range(8)]))
    dumps = [(*path.stem.split("_")[2:5:2], onnx.load(path).graph.name) for path in folder.glob("*.pbtxt")]
    assert len({number for number, _, _ in dumps}) == len(dumps) >= 24
    assert len({graph for _, graph, _ in dumps}) == len({(graph, name) for _, graph, name in dumps}) == 8


@pytest.mark.parametrize("below", ["", "below"])
def test_a_folder_that_cannot_be_written(folder, monkeypatch, tmp_path, below):
    (tmp_path / "file").touch()
    monkeypatch.setenv("DUMP_GRAPH_PATH", str(tmp_path / "file" / below))
    with pytest.raises(ge.GEError, match=r"(?s)cannot write graph dumps to .*file.*DUMP_GRAPH_PATH"):
        ge.compile(biased())


def test_a_wrong_setting_warns(folder, monkeypatch):
    monkeypatch.setenv("DUMP_GE_GRAPH", "yes")
    with pytest.warns(UserWarning, match="DUMP_GE_GRAPH='yes' is ignored"):
        ge.compile(biased())
    assert not folder.exists()


def test_without_dumps_onnx_is_not_imported(tmp_path):
    script = "import sys, ge; ge.jit(lambda x: x)(1.0); assert 'onnx' not in sys.modules"
    environment = os.environ | {"DUMP_GE_GRAPH": "", "DUMP_GRAPH_PATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert not list(tmp_path.iterdir())


def test_another_process_keeps_its_dumps(folder, monkeypatch):
    for name in "first", "other":
        for counter in "_graph_numbers", "_file_numbers":  # as in a new process
            monkeypatch.setattr(ge.compiler.dumps, counter, itertools.count())
        ge.compile(biased(name))
    texts = [path.read_text() for path in sorted(folder.glob("ge_proto_*_Build.txt"))]
    assert [text.partition("(")[0] for text in texts] == ["graph first", "graph other"]
