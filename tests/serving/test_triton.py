"""What needs no server."""

import json
import os
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import ge
from ge.cli.main import main
from ge.device import host
from ge.es_api import es_all as es
from ge.serving import predict, triton_backend, triton_server
from ge.serving.triton_backend import TritonPythonModel
from ge.serving.triton_repository import choose_batching, config
from tests.serving import isolation
from tests.serving.models import built, check_embedded, embed_inputs, embedder, oddities


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_repository(capsys):
    embedder().save("embed.om")
    assert main(["triton", "add", "embed.om", "models"]) == 0
    assert "up to 32 rows" in capsys.readouterr().out
    assert Path("models/embed/config.pbtxt").read_text().splitlines() == [
        'backend: "python"',
        "max_batch_size: 32",
        'input { name: "ids" data_type: TYPE_INT64 dims: [-1] allow_ragged_batch: true }',
        'input { name: "scale" data_type: TYPE_FP32 dims: [1] }',
        'output { name: "total" data_type: TYPE_FP32 dims: [1] }',
        'output { name: "vectors" data_type: TYPE_FP32 dims: [-1, 16] }',
        "instance_group { kind: KIND_CPU count: 1 }",
        "dynamic_batching { max_queue_delay_microseconds: 100 }",
    ]
    assert main(["triton", "add", "embed.om", "models", "--model_version=2", "--max_batch_size=0"]) == 0
    assert "dynamic_batching" not in Path("models/embed/config.pbtxt").read_text()
    for version in 1, 2:
        check_embedded(ge.load(f"models/embed/{version}/model.om").run(embed_inputs(0)), embed_inputs(0))


def test_odd_names_and_types():
    assert config(oddities(), 0, 0, 2).splitlines()[2:] == [
        r'input { name: "x \042\303\251\042\134" data_type: TYPE_FP32 dims: [-1] }',
        'input { name: "limit" data_type: TYPE_FP32 dims: [1] }',
        'output { name: "large" data_type: TYPE_FP32 dims: [-1] }',
        'output { name: "any" data_type: TYPE_BOOL dims: [1] }',
        "instance_group { kind: KIND_CPU count: 2 }",
    ]


def test_gears_bound_the_batch():
    model = built(lambda x: x + 1, ["n", 3], input_shape="x0:-1,3", dynamic_batch_size="2,8")
    assert [choose_batching(model, asked).max_batch_size for asked in (None, 4, 0)] == [8, 4, 0]
    with pytest.raises(ge.GEError, match="at most 8 rows"):
        choose_batching(model, 9)


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [(lambda x: x + 1, [4, 3], "fixed at 4"), (lambda x: x - x.mean(axis=0), ["n", 3], "other rows")],
)
def test_no_batching(function, shape, reason):
    size, objection = choose_batching(model := built(function, shape), None)
    assert size == 0 and reason in objection
    with pytest.raises(ge.GEError, match=reason):
        choose_batching(model, 2)


def test_a_model_that_refuses_the_trial_is_batched_only_on_request():
    model = built(lambda x: es.GatherV2(np.float32([1, 2]), x - 100, 0), ["n"], dtype=np.int64)
    assert [choose_batching(model, asked).max_batch_size for asked in (None, 4)] == [0, 4]


def test_a_failure_leaves_no_model(capsys, monkeypatch):
    def fail(path, pieces):
        raise ge.errors.ModelFileError("the disk is full")

    embedder().save("embed.om")
    assert main(["triton", "add", "embed.om", "models", "--name=../up"]) == 1
    assert main(["triton", "add", "absent.om", "models"]) == 1
    assert main(["triton", "add", "embed.om", "embed.om"]) == 1
    monkeypatch.setattr(ge.model.files, "write_atomically", fail)
    assert main(["triton", "add", "embed.om", "models"]) == 1
    assert not list(Path("models").iterdir()) and capsys.readouterr().err.count("ge: error") == 4


def test_the_backend_refuses_numpy_2(monkeypatch):
    monkeypatch.setattr(np, "__version__", "2.1.0")
    with pytest.raises(ge.GEError, match=r"NumPy 2\.1\.0"):
        TritonPythonModel().initialize({})


def test_instances_divide_the_cpus(monkeypatch):
    embedder().save("embed.om")
    assert main(["triton", "add", "embed.om", "."]) == 0
    monkeypatch.setattr(triton_backend, "check_numpy", lambda: None)
    monkeypatch.setattr(host, "thread_count", lambda: 7)
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", object())
    monkeypatch.setenv("GE_NUM_THREADS", "")
    settings = json.dumps({"max_batch_size": 4, "instance_group": [{"count": 2}]})
    TritonPythonModel().initialize({"model_config": settings, "model_repository": "embed", "model_version": "1"})
    assert os.environ["GE_NUM_THREADS"] == "3"


def test_missing_extras_name_their_commands(monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "distribution", absent)
    with pytest.raises(ge.GEError, match=r'pip install "\.\[triton\]"'):
        triton_server.launch(Path(), [])
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ge.GEError, match=r'pip install "\.\[ray\]"'):
        predict(None, "model.om")


@pytest.mark.parametrize(("required", "outcome"), [("", pytest.skip.Exception), ("1", pytest.fail.Exception)])
def test_nothing_is_started_without_a_namespace(required, outcome, monkeypatch):
    monkeypatch.setenv(isolation.REQUIRED, required)
    monkeypatch.setenv("PATH", ".")
    with pytest.raises(outcome, match="a network namespace cannot be made"):
        isolation.run_isolated(sys.executable, "-c", "open('started', 'w')", folder=".")
    assert not Path("started").exists()
