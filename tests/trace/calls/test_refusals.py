"""What cannot match NumPy is refused at the user's line, before anything changes, whatever the function catches."""

import contextlib
import queue
import threading
import traceback
import types

import numpy as np
import pytest

import ge
from tests.trace.state.twins import assert_refused, outcome, ramp, twins, twins_or_refused


def _needs_a_value(x):
    return [k for k in range(99) if x.sum() > k]  # refused


def _opens(x):
    return open(__file__)  # refused


def _sets_a_shape(x):
    x.shape = (3, 1)  # refused


def _takes_bytes(x):
    return memoryview(x)  # refused


def _hashes_text(x):
    return {f"{x.sum()}": 1}  # refused


def _queues(x, items=types.SimpleNamespace(queue=queue.Queue())):  # noqa: B008
    items.queue.put(x)  # refused


def _starts_a_thread(x):
    threading.Thread(target=print, args=(x,)).start()  # refused


REFUSED = {
    _needs_a_value: "np.where",
    _opens: "the open file",
    _sets_a_shape: "reshape",
    _takes_bytes: "outside",
    _hashes_text: "Return it",
    _queues: "outside",
    _starts_a_thread: "outside",
}


@pytest.mark.parametrize("refused", REFUSED)
def test_nothing_changes(refused):
    state, rng, history, x = types.SimpleNamespace(calls=0), np.random.default_rng(0), [], ramp()

    @ge.jit
    def f(x):
        state.calls += 1
        x += rng.random(3) + np.random.rand()
        history.append(x)
        print("so far")
        refused(x)

    for _ in range(2):
        assert_refused(REFUSED[refused], f, x)


def _bare_except(step):
    try:
        return step()
    except:  # noqa: E722
        return 0


def _suppress(step):
    with contextlib.suppress(BaseException):
        return step()


def _except_star(step):
    try:
        step()
    except* Exception:
        print("failed")


def _another_error(step):
    try:
        return step()
    except Exception as error:
        raise RuntimeError("the step failed") from error


def _hasattr(step):
    class Probed:
        value = property(lambda self: step())

    return hasattr(Probed(), "value")


def _exit_that_swallows(step):
    class Quiet:
        def __enter__(self): ...

        def __exit__(self, *error):
            return True

    with Quiet():
        step()


def _reads_an_address(x):
    return x.ctypes  # refused


@pytest.mark.parametrize("refused", [_needs_a_value, _takes_bytes, _reads_an_address])
@pytest.mark.parametrize(
    "catcher", [_bare_except, _suppress, _except_star, _another_error, _hasattr, _exit_that_swallows]
)
def test_a_refusal_is_never_swallowed(catcher, refused):
    assert_refused("trace", ge.jit(lambda x: catcher(lambda: refused(x))), ramp())


def test_a_default_of_getattr_hides_no_refusal():
    assert_refused("ctypes", ge.jit(lambda x: getattr(x, "ctypes", None)), ramp())  # refused


@twins
def test_a_handler_for_an_error_that_depends_on_values(jit):
    @jit
    def f(a):
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            return a

    for sign in (1, -1, 1, -1):
        yield f(np.eye(2) * sign)


@twins
def test_a_handler_for_an_error_that_comes_only_later(jit):
    @jit
    def f(x, k):
        try:
            return x[k]
        except IndexError:
            return -1.0

    for k in (0, 1, 7):
        yield f(ramp(), k)


@twins
def test_a_handler_for_a_division_by_a_traced_zero(jit):
    @jit
    def f(x):
        try:
            return 1 / float(x.sum())
        except ZeroDivisionError:
            return 0.0

    yield f(ramp()), f(np.zeros(3))


@twins_or_refused
def test_floating_point_errors_that_are_asked_to_raise(jit):
    @jit
    def f(x):
        with np.errstate(divide="raise"):
            return 1 / x

    yield outcome(f, ramp()), outcome(f, np.zeros(3))


@twins
def test_errors_of_the_functions_own_are_caught_as_ever(jit):
    table = {}

    @jit
    def f(x, y, name):
        try:
            return (x + y) * table[name]
        except KeyError:
            table[name] = 2
        except ValueError:
            return "shapes differ"
        finally:
            print("done")

    for size in (3, 3, 4):
        yield f(ramp(), ramp(size), "a")


@twins
def test_an_error_holds_real_values(jit):
    class Diverged(Exception):
        def __init__(self, step, x):
            super().__init__(f"at {step}: {x.sum()}")
            self.x = x

    @jit
    def f(step, x):
        raise Diverged(step, x * 2)

    for step in range(2):
        with pytest.raises(Diverged) as caught:
            f(step, ramp() + step)
        yield caught.value


def _helper(x):
    return x.reshape(2, 2)


def _fails(x):
    y = x + 1
    return _helper(y)


def _raises(x):
    return {}["missing"]


@pytest.mark.parametrize("function", [_fails, _raises])
def test_tracebacks_show_the_users_lines(function):
    def lines(f):
        with pytest.raises((ValueError, KeyError)) as caught:
            f(ramp())
        return [(frame.name, frame.line) for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]

    assert lines(ge.jit(function)) == lines(function)


def test_no_generator_of_traced_values_gets_out():
    state = types.SimpleNamespace()

    @ge.jit
    def f(x):
        state.rows = (row for row in x)  # refused

    assert_refused("outlive", f, ramp())
