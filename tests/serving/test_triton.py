"""What needs no server."""

import json
import os
import sys
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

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
    [(lambda x: x + 1, [4, 3], "fixed at 4"), (lambda x: x - x.mean(axis=0), ["n", 3], "across the rows")],
)
def test_no_batching(function, shape, reason):
    size, objection = choose_batching(model := built(function, shape), None)
    assert size == 0 and reason in objection
    with pytest.raises(ge.GEError, match=reason):
        choose_batching(model, 2)


def test_a_size_that_is_asked_for_does_not_merge_what_is_not_proved(capsys):
    built(lambda x: x + es.RandomUniform([3]), ["n", 3]).save("m.om")
    assert main(["triton", "add", "m.om", "models", "--max_batch_size=4"]) == 0
    assert "off, since node RandomUniform_0 draws random numbers" in capsys.readouterr().out
    text = Path("models/m/config.pbtxt").read_text()
    assert "max_batch_size: 4" in text and "dynamic_batching" not in text


def test_every_version_has_a_say(capsys):
    def add(name, version, *flags):
        status = main(["triton", "add", f"{name}.om", "models", "--name=m", f"--model_version={version}", *flags])
        return status, Path("models/m/config.pbtxt").read_text().splitlines()[1]

    built(lambda x: x / x.max(), ["n", 3]).save("mixing.om")
    built(lambda x: x + 1, ["n", 3]).save("plain.om")
    assert add("mixing", 1) == add("plain", 2) == (0, "max_batch_size: 0")
    assert "off, since in version 1, node ReduceMax_0" in capsys.readouterr().out
    assert add("plain", 3, "--max_batch_size=8") == (1, "max_batch_size: 0") and not Path("models/m/3").exists()
    assert add("plain", 1) == (0, "max_batch_size: 32")
    assert add("mixing", 3) == (0, "max_batch_size: 0")


def backend(monkeypatch, repository, instances=1):
    """A request is a dict of arrays, and so is a response."""
    triton = SimpleNamespace(
        get_input_tensor_by_name=lambda request, name: SimpleNamespace(as_numpy=lambda: request[name]),
        Tensor=lambda name, array: (name, array),
        InferenceResponse=lambda output_tensors: dict(output_tensors),
    )
    monkeypatch.setattr(triton_backend, "check_numpy", lambda: None)
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", triton)
    monkeypatch.setenv("GE_NUM_THREADS", "")
    settings = json.dumps({"max_batch_size": 4, "instance_group": [{"count": instances}]})
    served = TritonPythonModel()
    served.initialize({"model_config": settings, "model_repository": repository, "model_version": "1"})
    return served


def test_the_backend_merges_nothing_on_the_word_of_the_configuration(monkeypatch, caplog):
    Path("m/1").mkdir(parents=True)
    built(lambda x: x / x.max(), ["n"]).save("m/1/model.om")
    responses = backend(monkeypatch, "m").execute([{"x0": np.float32([[1], [2]])}, {"x0": np.float32([[8]])}])
    assert [response["y"].tolist() for response in responses] == [[[0.5], [1]], [[1]]]
    assert "runs alone, since node ReduceMax_0" in caplog.text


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
    monkeypatch.setattr(host, "thread_count", lambda: 7)
    backend(monkeypatch, "embed", instances=2)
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
