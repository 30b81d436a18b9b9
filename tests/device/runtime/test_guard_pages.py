import signal

import numpy as np
import pytest

import ge
from tests.device.runtime.processes import finished, output_of, started

# The first kernel that is given the chosen buffer gets its address wrong by one element.
STRAYING = """
    import dataclasses, resource
    from ge.device.abi import Slot
    from ge.device.runtime.executor import Executable, Launcher

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    x, weights = np.ones(37, np.float32), np.arange(37, dtype=np.float32)
    program = ge.jit(lambda x: np.sort(x * weights) + 1).compile(x).program
    slots = {{
        "input": Slot.ARRAYS,
        "output": Slot.ARRAYS + 1,
        "weight": next(iter(program.constants)),
        "arena": program.stages[0].arena.allocations[0].slot,
    }}
    tasks, slot = list(program.tasks), slots["{buffer}"]
    row = next(row for row, task in enumerate(tasks) if slot in task.operands[::2])
    operands = list(tasks[row].operands)
    operands[2 * operands[::2].index(slot) + 1] += {shift}
    tasks[row] = tasks[row]._replace(operands=tuple(operands))
    launcher = Launcher(Executable(dataclasses.replace(program, tasks=tuple(tasks))), {{}})
    print("running", flush=True)
    launcher.run([np.ones(39, np.float32)[1:-1]], [np.ones(39, np.float32)[1:-1]])
    print("survived")
"""


@pytest.mark.parametrize(
    ("buffer", "side"), [("input", "after"), ("output", "after"), ("weight", "before"), ("arena", "after")]
)
def test_a_stray_element_stops_the_process(buffer, side):
    with started(STRAYING.format(buffer=buffer, shift=4 if side == "after" else -4), GE_GUARD_PAGES=side) as child:
        assert finished(child, -signal.SIGSEGV)[0] == "running\n"


def test_it_goes_unnoticed_otherwise():
    assert output_of(STRAYING.format(buffer="input", shift=4), GE_GUARD_PAGES="") == "running\nsurvived"


@pytest.mark.parametrize(("side", "debug_seed"), [("after", "0"), ("before", "3")])
def test_results_do_not_change(side, debug_seed, monkeypatch):
    monkeypatch.setenv("GE_GUARD_PAGES", side)
    monkeypatch.setenv("GE_DEBUG_MEMORY", debug_seed)

    def function(state, x):
        state += x
        _, doubled = ge.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1][::-1] * 2), (0, x))
        return state, np.sort(doubled[doubled > 16])

    jitted = ge.jit(function, donate_argnums=0, dynamic={"state": {0: "n"}, "x": {0: "n"}})
    for size in (37, 0, 1024, 37):
        x, state = np.arange(size, dtype=np.float32), np.ones(size, np.float32)
        expected = function(state.copy(), x)
        for actual, wanted in zip(jitted(state, x), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted, strict=True)
        np.testing.assert_array_equal(state, expected[0])


def test_a_bad_index_is_still_an_error(monkeypatch):
    monkeypatch.setenv("GE_GUARD_PAGES", "after")
    take, x = ge.jit(lambda x, at: x[at]), np.arange(5.0)
    with pytest.raises(IndexError):
        take(x, np.array([1, 5]))
    assert take(x, np.array([1, 4])).tolist() == [1, 4]


def test_an_unknown_side_is_refused(monkeypatch):
    monkeypatch.setenv("GE_GUARD_PAGES", "1")
    with pytest.raises(ge.GEError, match="after or before"):
        ge.jit(lambda x: x + 1)(np.ones(3))
