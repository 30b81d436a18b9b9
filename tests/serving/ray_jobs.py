"""Run by test_servers.py, in a network namespace."""

import json
import os
import runpy
import signal
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import ge
from examples.serving.classifier import classify
from ge.serving import predict, ray_data
from tests import manual
from tests.serving.isolation import ROOT, check_isolated
from tests.serving.models import check_embedded, embed_inputs

NOTES = Path("batches.jsonl").resolve()
ROWS, FATAL_BATCH = 240, 5


class MortalWorker(ray_data._Worker):
    """It notes each batch, and is killed once, between computing a batch and returning it."""

    def __call__(self, batch):
        outputs = super().__call__(batch)
        weights = self._model.program.constants.values()
        note = {
            "pid": os.getpid(),
            "threads": self._model.executable.pool.threads,
            "imported": sorted({"numba", "onnx"} & sys.modules.keys()),
            "copied": any(isinstance(ge.graph.constants.owner(x), np.ndarray) for x in weights),
        }
        with NOTES.open("a") as file:
            print(json.dumps(note), file=file)
        if len(NOTES.read_text().splitlines()) == FATAL_BATCH:
            os.kill(os.getpid(), signal.SIGKILL)
        return outputs


def check_example():
    labels = runpy.run_path(str(ROOT / "examples/serving/label_with_ray.py"))["labels"]
    assert labels == dict(enumerate(classify(np.eye(64, dtype=np.float32))["label"]))


def check_manual(ray):
    x = np.eye(64, dtype=np.float32)
    ray.data.from_items([{"id": k, "x": row} for k, row in enumerate(x)], override_num_blocks=1).write_parquet(
        "features"
    )
    manual.run_python("docs/serving.md")
    labels = {row["id"]: row["label"] for row in ray.data.read_parquet("labels").take_all()}
    assert labels == dict(enumerate(classify(x)["label"]))


def check_killed_worker(ray):
    """The later rows are of several lengths."""
    inputs = [embed_inputs(k, rows=1, length=3 + k % 3 * (k > ROWS // 2)) for k in range(ROWS)]
    items = [{"id": k, "ids": ids[0], "scale": scale[0]} for k, (ids, scale) in enumerate(inputs)]
    dataset = ray.data.from_items(items, override_num_blocks=6)
    with mock.patch.object(ray_data, "_Worker", MortalWorker):
        job = predict(dataset, ge.load("embed.om"), batch_size=16, num_cpus=3, workers=1)
    rows = job.take_all()
    assert sorted(row["id"] for row in rows) == list(range(ROWS))
    for row in rows:
        assert row.keys() == {"id", "total", "vectors"}
        check_embedded([np.float32([row["total"]]), row["vectors"][None]], inputs[row["id"]])
    notes = [json.loads(line) for line in NOTES.read_text().splitlines()]
    assert notes[FATAL_BATCH - 1]["pid"] != notes[-1]["pid"]
    assert all(note["threads"] == 3 and not note["imported"] and not note["copied"] for note in notes), notes


def check_task(ray):
    @ray.remote
    def run(model, inputs):
        return model.run(inputs), "numba" in sys.modules

    outputs, has_compiled = ray.get(run.remote(ge.load("embed.om"), embed_inputs(1)))
    check_embedded(outputs, embed_inputs(1))
    assert not has_compiled


def main():
    check_isolated()
    import ray

    # Ray gives its agents a fixed 15 seconds to choose their ports, too few on a busy machine. Here any port is free.
    names = ["metrics_agent_port", "dashboard_agent_listen_port", "runtime_env_agent_port"]
    parameters = partial(ray._private.parameter.RayParams, **{name: 7001 + k for k, name in enumerate(names)})
    with mock.patch.object(ray._private.parameter, "RayParams", parameters):
        ray.init(
            address="local",
            include_dashboard=False,
            num_cpus=4,
            object_store_memory=200 << 20,
            _metrics_export_port=7000,
        )
    try:
        check_example()
        check_manual(ray)
        check_killed_worker(ray)
        check_task(ray)
    finally:
        ray.shutdown()


if __name__ == "__main__":
    main()
