"""Streams, events and the memory plan that follows them, audited by the checker."""

import dataclasses
import random
import tracemalloc

import numpy as np
import pytest

import ge
from ge.codegen.assembly.assemble import assemble
from ge.codegen.cube import packing
from ge.device import host
from ge.device.abi import MAX_STREAMS, Opcode
from ge.device.ascend import soc
from ge.device.memory import streams
from ge.device.memory.hbm import Arena
from ge.device.runtime import checker, forks
from ge.device.runtime.executor import Executable, Launcher
from ge.es_api import es_all as es
from ge.ops.core.interpreter import lower
from ge.options import Options
from ge.passes.simplify.builtin import simplify

ROWS, WIDTH = 48, 32
numbers = np.random.default_rng(0)
X = numbers.standard_normal((ROWS, WIDTH), np.float32)
WEIGHTS = numbers.standard_normal((400, WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)


def branching(seed, length=24, with_control=False):
    """A random graph of a few kinds of step, so that its kernels are mostly those of other seeds."""

    def function(x):
        choose, values, unused = random.Random(seed), [x], {}
        for step, w in enumerate(WEIGHTS[:length]):
            first, second = (choose.randrange(max(len(values) - 6, 0), len(values)) for _ in range(2))
            a, b = values[first], values[second]
            kind = choose.choice(["layer", "layer", "residual", "rows", "join", *["loop", "cond"] * with_control])
            if kind == "layer":
                y, second = a @ w, first
            elif kind == "residual":
                y = a @ w + b
            elif kind == "rows":
                y, second = np.cumsum(a @ w, axis=1), first
            elif kind == "join":
                y = (np.concatenate([a, b]) @ w)[ROWS // 2 : -ROWS // 2] @ w
            elif kind == "loop":
                y = ge.while_loop(lambda s: s[0] < 3, lambda s, w=w, b=b: (s[0] + 1, s[1] @ w + b @ w.T @ w), (0, a))[1]
            else:
                y = ge.cond(x[0, step] > 0, lambda a, b, w=w: a @ w @ w + b @ w, lambda a, b: b, a, b)
            unused = {k: None for k in [*unused, len(values)] if k not in (first, second)}
            values.append(y)
        return [values[k] for k in unused]

    return function


def plan(function, *arrays, **options):
    primitives = simplify(lower(ge.jit(function).trace(*arrays)))
    return assemble(primitives, Options.parse(options), host.target(), with_code=False)


def kernels(program):
    return [task for task in program.tasks if task.opcode == Opcode.KERNEL]


def with_task(program, row, **changes):
    tasks = list(program.tasks)
    tasks[row] = tasks[row]._replace(**changes)
    return dataclasses.replace(program, tasks=tuple(tasks))


@pytest.fixture
def always_fork(monkeypatch):
    monkeypatch.setattr(forks.Balance, "pays", lambda self, sizes: True)


@pytest.mark.parametrize("seed", range(4))
def test_results_are_the_same_on_any_streams_and_in_any_legal_order(seed, monkeypatch, always_fork):
    function = branching(seed, with_control=seed % 2)
    expected = ge.jit(function, enable_single_stream=True)(X)
    for actual, eager in zip(expected, function(X), strict=True):
        np.testing.assert_allclose(actual, eager, atol=1e-4 * np.abs(eager).max())
    model = ge.jit(function).compile(X)
    assert model.report()["streams"] > 1
    for debug_seed, repeats in [(0, 200), (1, 5)]:
        monkeypatch.setenv("GE_DEBUG_MEMORY", str(debug_seed))
        launcher = model.new_launcher({})
        for _ in range(repeats):
            assert [y.tobytes() for y in launcher.run([X])] == [y.tobytes() for y in expected]


@pytest.mark.parametrize("seed", range(6))
def test_the_checker_accepts_a_plan_and_rejects_it_without_any_one_event(seed):
    program = plan(branching(seed, with_control=seed % 2), X)
    checker.verify(program, {})
    events = [(row, other) for row, task in enumerate(program.tasks) for other in task.waits]
    assert events
    for row, other in events:
        waits = tuple(item for item in program.tasks[row].waits if item != other)
        with pytest.raises(checker.PlanError, match="nothing makes task"):
            checker.verify(with_task(program, row, waits=waits), {})


@pytest.mark.parametrize("seed", range(4))
def test_plans_hold_when_streams_memory_and_windows_run_out(seed, monkeypatch):
    monkeypatch.setattr(streams, "WINDOW", 16)
    monkeypatch.setattr(streams, "MAX_STREAMS", 2 + seed)
    monkeypatch.setattr(streams, "_EXTRA_BYTES", seed % 2 * X.nbytes * 4)
    program = plan(branching(seed, 60), X)
    checker.verify(program, {})
    assert 1 < len({task.stream for task in kernels(program)}) <= 2 + seed


def diamond(x):
    shared = x @ WEIGHTS[0]
    return np.concatenate([shared @ WEIGHTS[1], shared @ WEIGHTS[2] @ WEIGHTS[3] @ WEIGHTS[4]], 1)


def test_a_buffer_is_reused_only_after_its_readers_on_every_stream(monkeypatch):
    model, serial = (ge.jit(diamond, enable_single_stream=single).compile(X) for single in (False, True))
    program = model.program
    assert len({task.stream for task in kernels(program)}) == 2
    assert checker.memory(program, {})[:2] == (3 * X.nbytes, 2 * X.nbytes)
    monkeypatch.setenv("GE_DEBUG_MEMORY", "1")
    for _ in range(10):
        assert model.run([X])[0].tobytes() == serial.run([X])[0].tobytes()

    # One stream's plan lets the long branch write over what the short one still reads.
    def renamed(allocation, names=serial.program.names):
        return allocation._replace(slot={name: slot for slot, name in program.names.items()}[names[allocation.slot]])

    tight = serial.program.stages[0].arena
    stage = program.stages[0]._replace(arena=Arena(tuple(map(renamed, tight.allocations)), (), tight.stack))
    unsafe = dataclasses.replace(program, stages=(stage,))
    with pytest.raises(checker.PlanError, match="lies over buffer"):
        Launcher(Executable(unsafe), {}).run([X])
    monkeypatch.setattr(checker, "verify", lambda *arguments: None)
    launcher = Launcher(Executable(unsafe), {})
    assert any(launcher.run([X])[0].tobytes() != serial.run([X])[0].tobytes() for _ in range(30))


def test_a_bad_debug_seed(monkeypatch):
    monkeypatch.setenv("GE_DEBUG_MEMORY", "yes")
    with pytest.raises(ge.GEError, match="GE_DEBUG_MEMORY"):
        ge.jit(diamond)(X)


def fan(count):
    return lambda x: np.concatenate([x @ a @ b @ c for a, b, c in WEIGHTS[: 3 * count].reshape(-1, 3, WIDTH, WIDTH)])


def test_branches_get_streams_of_their_own_and_few_events():
    tasks = kernels(plan(lambda x: fan(4)(x @ WEIGHTS[-1]) @ WEIGHTS[-2], X))
    assert len({task.stream for task in tasks}) == 4
    assert sum(len(task.waits) for task in tasks) == 3 + 3
    assert {task.stream for task in kernels(plan(fan(40), X))} == set(range(MAX_STREAMS))
    assert {task.stream for task in kernels(plan(fan(4), X, enable_single_stream=True))} == {0}


def test_streams_add_little_memory_to_a_large_model():
    x = np.zeros((1 << 16, WIDTH), np.float32)
    serial, parallel = (checker.memory(plan(fan(8), x, enable_single_stream=single), {}) for single in (True, False))
    assert serial.workspace_bytes == serial.live_bytes == 2 * x.nbytes
    assert parallel.workspace_bytes <= 1.15 * serial.workspace_bytes


def test_threads_share_the_blocks_of_a_large_task_in_a_fork(always_fork):
    x = numbers.standard_normal((3000, WIDTH), np.float32)
    expected, forked = ge.jit(diamond, enable_single_stream=True)(x), ge.jit(diamond)
    for _ in range(50):
        np.testing.assert_array_equal(forked(x), expected)


def test_a_fault_on_one_stream_names_its_op_and_stops_the_others(always_fork):
    def function(x, rows, columns):
        return x[rows] @ WEIGHTS[0], es.GatherV2(x, columns, 1)

    good, compiled = np.arange(4), ge.jit(function)
    for _ in range(20):
        with pytest.raises(IndexError, match=r"GatherV2.* 99"):
            compiled(X, good, good + [0, 0, 0, 96])  # noqa: RUF005
        with pytest.raises(IndexError, match="1000003"):
            compiled(X, good + [0, 0, 0, 10**6], good)  # noqa: RUF005
    np.testing.assert_array_equal(compiled(X, good, good)[1], X[:, :4])


def test_tasks_are_reordered_to_keep_few_bytes_live():
    def breadth_first(x):
        wide = [np.cumsum(x * k, axis=1) for k in range(2, 10)]
        return [np.cumsum(item, axis=0)[-1] for item in wide]

    memory = checker.memory(plan(breadth_first, X, enable_single_stream=True), {})
    assert memory.no_reuse_bytes >= 8 * X.nbytes
    assert memory.workspace_bytes <= 2 * X.nbytes


@pytest.mark.parametrize(
    ("function", "buffers"),
    [
        (lambda t: es.SoftmaxV2(t), 1),
        (
            lambda t: (
                (t - t.mean(1, keepdims=True)) / (t * t).mean(1, keepdims=True) + np.exp(t) / np.exp(t).sum(1)[:, None]
            ),
            1,
        ),
        (lambda t: t @ WEIGHTS[1] @ WEIGHTS[2] + t, 2),
        (lambda t: t @ WEIGHTS[1] + t, 2),  # the product reads whole rows
        (lambda t: np.cumsum(t + t[::-1], axis=1), 2),
    ],
)
def test_a_result_takes_its_operands_place_only_if_read_at_the_same_index(function, buffers):
    def whole(x):
        return function(x @ WEIGHTS[0]) @ WEIGHTS[3]

    compiled = ge.jit(whole)
    np.testing.assert_allclose(compiled(X), whole(X), atol=1e-4)
    assert compiled.compile(X).report()["no_reuse_bytes"] == buffers * X.nbytes


def test_a_stored_piece_lives_in_its_concat_and_slices_are_read_in_place():
    def function(x):
        first = x @ WEIGHTS[0]
        second = first[::-1] @ WEIGHTS[1]
        both = np.concatenate([first, second])
        return np.concatenate([both, both[10 : 10 + ROWS] @ WEIGHTS[2]])

    report = ge.jit(function).compile(X).report()
    assert (report["host_kernels"], report["workspace_bytes"]) == (3, 0)
    np.testing.assert_allclose(ge.jit(function)(X), function(X), atol=1e-5)
    np.testing.assert_allclose(ge.jit(function, dynamic={"x": {1: "n"}})(X), function(X), atol=1e-5)


def test_a_run_allocates_what_the_report_says():
    x = numbers.standard_normal((1 << 15, WIDTH), np.float32)
    model = ge.jit(diamond).compile(x)
    tracemalloc.start()
    (y,) = model.run([x])
    grown = tracemalloc.get_traced_memory()[1] - y.nbytes - model.program.scratch_bytes
    tracemalloc.stop()
    assert grown == pytest.approx(model.report()["workspace_bytes"], rel=0.01)


@pytest.mark.parametrize("compile_with", [ge.compile, ge.estimate])
def test_a_model_too_large_for_the_chip_is_refused(compile_with):
    def function(a):
        return np.tanh(a @ a.T) @ a

    graph = ge.jit(function).trace(np.zeros((40_000, 8), np.float32))
    with pytest.raises(MemoryError, match=r"needs 6,402,560,000 bytes.*Ascend310B4 has 4,294,967,296") as caught:
        compile_with(graph, soc_version="Ascend310B4")
    assert isinstance(caught.value, ge.GEError)
    assert "f32[40000,40000], 6,400,000,000 bytes" in str(caught.value)


def test_weights_too_large_for_the_chip_are_refused_before_they_are_packed(monkeypatch):
    tiny = soc.lookup()._replace(memory_bytes=10_000)
    monkeypatch.setattr(soc, "lookup", lambda name: tiny)
    monkeypatch.setattr(packing, "arrange", None)
    with pytest.raises(MemoryError, match=r"at least 20,480 bytes \(20,480 for weights\)"):
        ge.jit(diamond).compile(X)
