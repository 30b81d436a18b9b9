"""A seeded slice of what `python -m tests.fuzz` runs, and that command's own workings."""

import os
import subprocess
import sys

import numpy as np
import pytest

from ge.trace.state.recording import Recording
from tests.fuzz import cases
from tests.fuzz.campaign import Campaign
from tests.fuzz.draws import quietly
from tests.fuzz.networks import Network
from tests.fuzz.programs import Program
from tests.marks import LACKS_ONNXRUNTIME, sampled

UNRELIABLE_WORKER = """
import json, os, signal, sys, time
for seed in range(*map(int, sys.argv[1:])):
    if seed == 48:
        os.kill(os.getpid(), signal.SIGKILL)
    if seed == 51:
        time.sleep(1000)
    print(json.dumps("a wrong result\\n" if seed == 53 else None), flush=True)
"""


@pytest.mark.parametrize("seed", sampled(range(0, 400, 2), every=4))
def test_program_agrees_with_numpy(seed):
    cases.check(seed, print, "program")


@pytest.mark.parametrize("seed", sampled(range(1, 100, 2), every=3))
def test_graph_agrees_with_onnx_runtime(seed):
    cases.check(seed, print, "graph")


@pytest.mark.parametrize("seed", sampled(range(120), every=4))
@pytest.mark.parametrize("kind", ["stateful", "loops", "layouts"])
def test_program_agrees_with_its_undecorated_self(kind, seed):
    cases.check(seed, print, kind)


@pytest.mark.parametrize("seed", sampled(range(24), every=4))
def test_transformations_agree_with_finite_differences_and_loops(seed):
    cases.check(seed, print, "transformations")


def test_a_decorator_that_loses_state_is_noticed(monkeypatch):
    monkeypatch.setattr(Recording, "changes", lambda recording: [])
    with pytest.raises(AssertionError, match="at yield"):
        for seed in range(5):
            cases.check(seed, kind="stateful")


@pytest.mark.parametrize("generate", [Program, Network])
def test_a_case_depends_on_its_seed_alone(generate):
    with quietly():
        first, other, again = (generate(seed) for seed in (7, 8, 7))
    assert str(first) == str(again) != str(other)
    assert first.outputs[0].arrays[0].tobytes() == again.outputs[0].arrays[0].tobytes()


@pytest.mark.parametrize("wrong", [[1, 2.01], [1, np.nan], [1, 2, 2], np.float32([1, 2])])
def test_a_wrong_result_is_noticed(wrong):
    cases.assert_within(np.array([1, 2.0005]), np.array([1, 2.0]), 1e-3, "y")
    with pytest.raises(AssertionError, match=r"^y"):
        cases.assert_within(np.asarray(wrong), np.array([1, 2.0]), 1e-3, "y")


def test_a_campaign_outlives_its_workers(capsys):
    campaign = Campaign(range(45, 56), seconds=600, patience=5, worker=(sys.executable, "-c", UNRELIABLE_WORKER))
    campaign.run(jobs=2)
    assert campaign.failures == {48: "crashed", 51: "hung", 53: "failed"}
    kinds = "graph: 1, layouts: 2, loops: 2, program: 3, stateful: 1, transformations: 2"
    assert campaign.summary() == f"11 cases ({kinds}): 1 failed, 1 crashed, 1 hung"
    output = capsys.readouterr().out
    assert all(f"python -m tests.fuzz --replay {seed}\n" in output for seed in campaign.failures)


@pytest.mark.skipif(LACKS_ONNXRUNTIME, reason="the command needs ONNX Runtime")
def test_the_command_leaves_the_kernel_cache_alone(tmp_path, pytestconfig):
    done = subprocess.run(
        [sys.executable, "-m", "tests.fuzz", "--seed=1104", "--cases=2", "--minutes=10"],
        env=os.environ | {"GE_CACHE_DIR": str(tmp_path), "TMPDIR": str(tmp_path)},
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    kinds = "graph: 1, program: 1"
    assert done.stdout.endswith(f"2 cases ({kinds}): 0 failed, 0 crashed, 0 hung\n"), done
    assert done.returncode == 0
    assert not list(tmp_path.iterdir())
