import itertools
import json
import time

import numpy as np
import pytest

import ge
from ge.device.runtime import executor
from ge.profiling import chrome_trace
from tests.frontends.onnx.models import parse
from tests.profiling import models


@pytest.fixture(scope="module")
def branches():
    return models.branches_profile()


def test_the_estimates_are_the_reports(branches):
    report = ge.estimate(models.branches(), input_shape="x:512,64")
    assert branches["estimated"]["us"] == report["estimated_us"]
    assert [task["us"] for task in branches["estimated"]["tasks"]] == [task["estimated_us"] for task in report["tasks"]]
    for side in ("estimated", "measured"):
        groups = {group["name"]: group for group in branches[side]["by_type"]}
        assert sum(group["tasks"] for name, group in groups.items() if "MatMul" in name) == 4
        assert sum(group["us"] for group in groups.values()) == pytest.approx(
            sum(t["us"] for t in branches[side]["tasks"])
        )


def test_the_buffers_fill_the_workspace_and_never_collide(branches):
    memory = branches["memory"]
    assert max(item["offset"] + item["bytes"] for item in memory["buffers"]) == memory["workspace_bytes"]
    assert max(memory["live"]) == memory["live_bytes"]
    for a, b in itertools.combinations(memory["buffers"], 2):
        are_both_live = a["first"] <= b["last"] and b["first"] <= a["last"]
        assert not (are_both_live and a["offset"] < b["offset"] + b["bytes"] and b["offset"] < a["offset"] + a["bytes"])


def test_a_loop_is_measured_as_it_ran_and_estimated_on_an_assumption():
    profile = models.loop_profile()
    assert [task["runs"] for task in profile["measured"]["tasks"] if task["unit"] == "cube"] == [7]
    assert "depends on data runs once" in profile["estimated"]["caveats"][0]


def test_memory_has_the_sizes_that_the_data_gave():
    text = """net (float[1000] x) => (float y) {
        at = NonZero(x)
        wide = Cast<to = 1>(at)
        tall = Transpose(wide)
        outer = MatMul(tall, wide)
        square = MatMul(outer, outer)
        y = ReduceMax<keepdims = 0>(square)
    }"""
    memory = models.profile_of(parse(text), (np.arange(1000) < 48).astype(np.float32))["memory"]
    assert 48 * 48 * 4 in [item["bytes"] for item in memory["buffers"]]
    assert max(item["offset"] + item["bytes"] for item in memory["buffers"]) <= memory["workspace_bytes"]


def test_a_host_task_is_charged_for_its_time_in_python(monkeypatch):
    prepare = executor.HostTasks.run
    monkeypatch.setattr(executor.HostTasks, "run", lambda *arguments: time.sleep(0.01) or prepare(*arguments))
    profile = models.profile_of(parse("net (float[2, 2] x) => (float y) { y = Det(x) }"), np.eye(2, dtype=np.float32))
    (task,) = (task for task in profile["measured"]["tasks"] if task["unit"] == "host")
    assert task["runs"] == 1
    assert task["us"] >= 10_000


def test_no_slices_of_a_track_overlap_once_a_viewer_has_rounded_them(branches):
    """Perfetto drops a slice that overlaps another without lying within it."""
    for profile in branches, models.loop_profile():
        ends, events = {}, json.loads(json.dumps(chrome_trace.build(profile), allow_nan=False))["traceEvents"]
        named = {(event["pid"], event["tid"]) for event in events if event["name"] == "thread_name"}
        for event in sorted((event for event in events if event["ph"] == "X"), key=lambda event: event["ts"]):
            track, start = (event["pid"], event["tid"]), round(event["ts"] * 1000)
            assert start >= ends.get(track, 0)
            ends[track] = start + round(event["dur"] * 1000)
        assert ends.keys() == named


def test_the_trace_has_each_task_and_a_flow_for_each_event(branches):
    events = chrome_trace.build(branches)["traceEvents"]
    processes = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    slices = [event for event in events if event["ph"] == "X"]
    for side in ("estimated", "measured"):
        found = [event for event in slices if side in processes[event["pid"]].split("(")[1].split(",")[0]]
        assert [event["name"] for event in found] == [task["name"] for task in branches[side]["tasks"]]
        assert [e["dur"] for e in found] == pytest.approx([task["us"] for task in branches[side]["tasks"]], abs=1e-3)

    def around(point):
        track = (event for event in slices if (event["pid"], event["tid"]) == (point["pid"], point["tid"]))
        (found,) = (event for event in track if event["ts"] <= point["ts"] <= event["ts"] + event["dur"])
        return found["name"]

    starts, ends = ({event["id"]: event for event in events if event["ph"] == phase} for phase in "sf")
    tasks = branches["estimated"]["tasks"]
    waits = [(tasks[k]["name"], task["name"]) for task in tasks for k in task["waits"]]
    assert [(around(starts[key]), around(ends[key])) for key in ends] == waits != []
    assert all(starts[key]["ts"] < end["ts"] and end["bp"] == "e" for key, end in ends.items())
