"""A seeded slice of what `python -m tests.fuzz` runs, and that command's own workings."""

import contextlib
import operator
import os
import re
import runpy
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from ge.trace.state.recording import Recording
from tests.fuzz import cases
from tests.fuzz.campaign import Campaign
from tests.fuzz.settings import Settings
from tests.fuzz.shrinking import shrink, write_test
from tests.fuzz.worker import Worker
from tests.marks import LACKS_ONNXRUNTIME, heavy, sampled

needs_workers = pytest.mark.skipif(LACKS_ONNXRUNTIME, reason="workers import ONNX Runtime")


def check(seed, kind):
    print(case := cases.generate(seed, kind))
    case.check()


@pytest.mark.parametrize("seed", sampled(range(0, 400, 2), every=4))
def test_program_agrees_with_numpy(seed):
    check(seed, "program")


@pytest.mark.parametrize("seed", sampled(range(60), every=3))
def test_large_op_agrees_with_numpy(seed):
    check(seed, "kernels")


@pytest.mark.parametrize("seed", sampled(range(1, 100, 2), every=3))
def test_graph_agrees_with_onnx_runtime(seed):
    check(seed, "graph")


@pytest.mark.parametrize("seed", sampled(range(120), every=4))
@pytest.mark.parametrize("kind", ["stateful", "loops", "layouts"])
def test_program_agrees_with_its_undecorated_self(kind, seed):
    check(seed, kind)


@pytest.mark.parametrize("seed", sampled(range(24), every=4))
def test_transformations_agree_with_finite_differences_and_loops(seed):
    check(seed, "transformations")


def test_a_decorator_that_loses_state_is_noticed(monkeypatch):
    monkeypatch.setattr(Recording, "changes", lambda recording: [])
    with pytest.raises(AssertionError, match="at yield"):
        for seed in range(5):
            cases.check(seed, kind="stateful")


@pytest.mark.parametrize("kind", ["program", "kernels", "graph"])
def test_a_case_depends_on_its_seed_alone(kind):
    first, other, again = (cases.generate(seed, kind) for seed in (7, 8, 7))
    assert str(first) == str(again) != str(other)
    assert first.subject.expected(0)[0][1].tobytes() == again.subject.expected(0)[0][1].tobytes()


@pytest.mark.parametrize("wrong", [[1, 2.01], [1, np.nan], [1, 2, 2], np.float32([1, 2])])
def test_a_wrong_result_is_noticed(wrong):
    cases.assert_within(np.array([1, 2.0005]), np.array([1, 2.0]), 1e-3, "y")
    with pytest.raises(AssertionError, match=r"^y"):
        cases.assert_within(np.asarray(wrong), np.array([1, 2.0]), 1e-3, "y")


def first_with(text, kind):
    return next(case for seed in range(1000) if text in str(case := cases.generate(seed, kind)))


def is_wrong(case):
    try:
        case.check()
    except Exception as error:
        return isinstance(error, AssertionError)
    return False


def written_test(case, folder):
    write_test(case, folder / "test_found.py")
    return runpy.run_path(str(folder / "test_found.py"))["test_found"]


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [("program", "np.tanh(", "np.cos("), ("graph", "= Relu", "= Neg")],
)
def test_a_planted_fault_is_shrunk_to_its_one_line(kind, right, wrong, tmp_path):
    case = first_with(right, kind)
    case.subject.lines = [line.replace(right, wrong) for line in case.subject.lines]
    assert len(case.subject.lines) > 2
    shrunk = shrink(case, is_wrong, seconds=600)
    (line,) = shrunk.subject.lines
    assert (shrunk.settings, len(shrunk.subject.calls)) == (Settings(), 1)
    with pytest.raises(AssertionError, match="elements differ"):
        written_test(shrunk, tmp_path)()
    shrunk.subject.lines = [line.replace(wrong, right)]
    written_test(shrunk, tmp_path)()


def test_a_script_is_shrunk_to_what_fails(tmp_path):
    source = """
import numpy as np
CALLS = [(3,), (4,)]
def arguments(n):
    return [np.ones(n), np.ones(n)]
def kernel(x, y):
    y += 1
    for k in range(2):
        x *= 2
        y = y + np.roll(x * 3, k)
    return x, y
"""
    case = cases.Case("layouts", Settings(threads=2), cases.Script(source=source))
    shrunk = shrink(case, lambda case: "np.roll(x" in str(case) and "def kernel" in str(case), seconds=600)
    assert shrunk.subject.source == "def kernel(x, y):\n    y = np.roll(x, k)"
    written_test(case, tmp_path)()


def test_a_worker_is_replaced_if_it_dies_or_hangs():
    with contextlib.closing(Worker({})) as worker:
        first = worker.call(60, os.getpid)
        assert worker.call(60, int, "x").cause == "ValueError in _serve"
        assert worker.call(60, print, "noise") is None
        assert worker.call(60, os.getpid) == first
        assert worker.call(60, os.kill, first, signal.SIGKILL).kind == "crashed"
        assert worker.call(0.5, time.sleep, 1000).kind == "hung"
        assert worker.call(60, abs, -2) == 2


@needs_workers
def test_a_campaign_reports_each_failure(capsys):
    campaign = Campaign(range(3), seconds=600, patience=600, kind="loops", check=operator.getitem)
    campaign.run(jobs=2)
    assert campaign.summary() == "3 cases (loops: 3): 3 failed, 0 crashed, 0 hung"
    output = capsys.readouterr().out
    assert all(f"python -m tests.fuzz --replay {seed} --kind loops\n" in output for seed in range(3))


@needs_workers
@pytest.mark.parametrize("measures", [False, heavy(True)])
def test_the_command_leaves_the_kernel_cache_alone(measures, tmp_path, pytestconfig):
    options = [f"--coverage={tmp_path / 'lines'}"] * measures
    done = subprocess.run(
        [sys.executable, "-m", "tests.fuzz", "--seed=0", "--cases=2", "--minutes=10", *options],
        env=os.environ | {"GE_CACHE_DIR": str(tmp_path), "TMPDIR": str(tmp_path)},
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert done.stdout.endswith("2 cases (kernels: 1, program: 1): 0 failed, 0 crashed, 0 hung\n"), done
    assert bool(re.search(r"[1-9]\d\.\d% of +\d+ lines in ge/codegen/vector", done.stdout)) == measures
    assert done.returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["lines"] * measures
