"""Loops of tiny kernels, which run as one task."""

import numpy as np
import pytest

import ge


def recurrence(xs, state):
    def step(carry, x):
        old, new = carry
        return (new[::-1] + x, old - new.max()), old.sum()

    return ge.scan(step, (state, state * 2), xs)


@pytest.mark.usefixtures("every_target")
def test_any_number_of_iterations_gives_the_result_of_python():
    compiled, rng = ge.jit(recurrence, dynamic={"xs": {0: "length"}}), np.random.default_rng(0)
    for length in (5, 0, 1, 1023, 1024, 1025, 2049):  # the executor gets a turn after each 1,024
        xs, state = rng.integers(-9, 9, (length, 11)), rng.integers(-9, 9, 11)
        with np.errstate(over="ignore"):
            np.testing.assert_equal(compiled(xs, state), recurrence(xs, state))
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize(("size", "tasks_in_loop"), [(10, 1), (1_000_000, 5)])
def test_only_tiny_kernels_are_joined(size, tasks_in_loop):
    def count_up(x):
        return ge.while_loop(lambda s: s[0] < 5, lambda s: (s[0] + 1, s[1] * 3), (0, x))[1]

    compiled, x = ge.jit(count_up), np.arange(size)
    np.testing.assert_array_equal(compiled(x), x * 243)
    assert compiled.compile(x).report()["host_kernels"] == 2 + tasks_in_loop  # after copying the two initial values


def test_a_joined_loop_stops_at_the_first_fault_and_names_it():
    def chase(table, start, divisor):
        def step(state):
            count, place, _ = state
            return count + 1, table[place], 1 // (divisor - count)

        return ge.while_loop(lambda state: state[0] < 3000, step, (0, start, 0))[1]

    compiled, table = ge.jit(chase), np.append(np.arange(1, 2000), [0, 2**40])
    assert compiled(table, np.int64(0), -1) == 1000
    with pytest.raises(ZeroDivisionError):
        compiled(table, np.int64(0), 1500)
    with pytest.raises(IndexError, match=f"index {2**40}"):
        compiled(table, np.int64(2000), 1500)
    tasks = compiled.compile(table, np.int64(0), -1).program.tasks
    assert sum(bool(task.fault) for task in tasks) == 1


def test_a_branch_in_a_loop_updates_its_state_in_place():
    def mark(flags, x):
        def step(state):
            def marked(y):
                y = y.copy()
                y[state[0]] = 1
                return y

            return state[0] + 1, ge.cond(flags[state[0]], marked, lambda y: y, state[1])

        return ge.while_loop(lambda state: state[0] < len(flags), step, (0, x))[1]

    flags, x = np.arange(100_000) % 3 == 0, np.zeros(100_000)
    model = ge.jit(mark).compile(flags, x)
    np.testing.assert_array_equal(model.run([flags, x])[0], flags)
    assert model.report()["workspace_bytes"] < x.nbytes
