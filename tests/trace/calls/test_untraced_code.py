"""Code that Python or a library calls for the function must not run once only, or on state that is out of date."""

import collections
import contextlib
import contextvars
import datetime
import enum
import functools
import io
import itertools
import json
import operator
import os
import pprint
import re
import sys
import types
import typing
import weakref

import numpy as np
import pytest
import scipy.integrate
import scipy.sparse

import ge
from tests.trace.state.twins import check_or_refused, outcome, ramp, twins, twins_or_refused

STATE = types.SimpleNamespace()


def gain(*args):
    STATE.calls += 1
    return STATE.gain


def slope(y, t):
    return -STATE.gain * y


def counted_slope(y, t):
    return -gain() * y


class Pair(typing.NamedTuple):
    a: float

    __mul__ = __neg__ = __contains__ = gain


class Table(dict):
    __missing__ = gain


class Row(list):
    def __iter__(self):
        yield gain()

    def __len__(self):
        return int(gain())


class Mode(enum.Enum):
    ON = 1

    __add__ = gain
    scale = property(gain)

    def __str__(self):
        return str(gain())


class Loud(float):
    __add__ = gain


class Settings:
    gain = None


class Scaled(typing.NamedTuple):
    a: float

    def __neg__(self):
        return Settings.gain


class Configured(typing.NamedTuple):
    a: float

    def __neg__(self):
        return MODULE.gain


class Indirect(dict):
    def __neg__(self):
        return self.gain()

    def gain(self):
        return STATE.gain


class Noisy(typing.NamedTuple):
    a: float

    def __neg__(self):
        print("negated")
        return np.random.rand()


class System:
    def slope(self, y, t):
        return -gain() * y

    def __call__(self, y, t):
        return -Settings.gain * y


def _set_class_then(function):
    Settings.gain += 1
    return function()


def _set_module_then(function):
    MODULE.gain += 1
    return function()


def _integral(function):
    return scipy.integrate.quad(function, 0, 1)[0]


def _counted_locally(x):
    seen = []
    scipy.integrate.odeint(lambda y, t: seen.append(t) or -y, x, [0, 1])
    return len(seen)


class Resource:
    def __del__(self):
        STATE.calls += 1


def _set_then(function):
    STATE.gain += 1
    return function()


def _redirected():
    with contextlib.redirect_stdout(sys.stderr):
        print("elsewhere")


def _stacked():
    with contextlib.ExitStack() as stack:
        stack.callback(gain)


MODULE, SYSTEM = types.ModuleType("settings"), System()
VARIABLE = contextvars.ContextVar("variable")
TABLE, ROW, DEFAULTS = Table(), Row(), collections.defaultdict(gain)
CACHED = functools.lru_cache(0)(gain)

ROUTES = {
    "operator of a named tuple": lambda x: (Pair(1) * 2, -Pair(1)),
    "operator that reads a class": lambda x: -Scaled(1),
    "operator that reads a module": lambda x: -Configured(1),
    "operator that calls a method": lambda x: -Indirect(),
    "operator that prints and draws": lambda x: -Noisy(1),
    "in a named tuple": lambda x: 1 in Pair(1),
    "missing key": lambda x: TABLE["a"],
    "loop over a list's subclass": lambda x: [item for item in ROW],  # noqa: C416
    "length of a list's subclass": lambda x: len(ROW),
    "operator of an enum": lambda x: Mode.ON + 1,
    "property of an enum": lambda x: Mode.ON.scale,
    "text of an enum": lambda x: f"{Mode.ON!s}",
    "operator of a number's subclass": lambda x: Loud(1) + 1,
    "default factory": lambda x: (DEFAULTS["a"], DEFAULTS.clear()),
    "dict of a class": lambda x: (vars(Settings)["gain"], Settings.__dict__["gain"]),
    "getter on a class": lambda x: operator.attrgetter("gain")(Settings),
    "format of a class": lambda x: "{0.gain}".format(Settings),  # noqa: UP030, UP032
    "finalizer": lambda x: Resource() and None,
    "context variable": lambda x: VARIABLE.get(),
    "context variable set": lambda x: (VARIABLE.set(9.0), VARIABLE.get())[1],
    "callbacks of Python's": lambda x: (next(iter(gain, None)), list(itertools.accumulate([1, 2], gain))),
    "callback of a pattern": lambda x: re.sub("a", lambda match: str(gain()), "a"),
    "callback of NumPy's": lambda x: (np.fromfunction(gain, (1,)), np.apply_along_axis(gain, 0, np.ones(2))),
    "callback of NumPy's on a traced array": lambda x: np.apply_along_axis(gain, 0, x),
    "vectorized": lambda x: np.vectorize(gain)(np.ones(2)),
    "callback of SciPy's": lambda x: scipy.integrate.odeint(slope, x, [0, 1]),
    "callback of SciPy's that counts": lambda x: scipy.integrate.odeint(counted_slope, x, [0, 1]),
    "callback of SciPy's after a store": lambda x: _set_then(lambda: scipy.integrate.odeint(slope, x, [0, 1])),
    "callback on constants after a store": lambda x: _set_then(lambda: scipy.integrate.quad(gain, 0, 1)[0]),
    "method as a callback": lambda x: scipy.integrate.odeint(SYSTEM.slope, x, [0, 1]),
    "partial as a callback": lambda x: scipy.integrate.odeint(functools.partial(counted_slope), x, [0, 1]),
    "lambda as a callback": lambda x: scipy.integrate.odeint(lambda y, t: -gain() * y, x, [0, 1]),
    "callback that fills a local list": lambda x: _counted_locally(x),
    "callback that prints": lambda x: scipy.integrate.quad(lambda t: print("called") or t, 0, 1)[0],
    "callback on constants that counts": lambda x: (scipy.integrate.quad(gain, 0, 1)[0], STATE.calls),
    "object as a callback after a store": lambda x: _set_class_then(lambda: scipy.integrate.odeint(SYSTEM, x, [0, 1])),
    "callback after a store to a class": lambda x: _set_class_then(lambda: _integral(lambda t: Settings.gain)),
    "callback after a store to a module": lambda x: _set_module_then(lambda: _integral(lambda t: MODULE.gain)),
    "cached function after a store": lambda x: _set_then(CACHED),
    "pretty printing": lambda x: pprint.pprint({"a": 1}),
    "pretty printing of an array": lambda x: pprint.pprint(x),
    "json to a stream": lambda x: json.dump({"a": 1}, sys.stdout),
    "table to a stream": lambda x: np.savetxt(sys.stdout, x),
    "redirection": lambda x: _redirected(),
    "exit stack": lambda x: _stacked(),
    "print options": lambda x: np.get_printoptions()["precision"],
    "error settings": lambda x: np.geterr()["under"],
    "environment": lambda x: (os.getenv("GAIN"), os.path.expandvars("$GAIN")),
    "weak proxy": lambda x: STATE.proxy.gain,
    "weak reference": lambda x: STATE.reference().gain,
    "unused assertion": lambda x: np.testing.assert_allclose(x[0], x[0]),
}


@pytest.mark.parametrize("name", ROUTES)
def test_routes(name, monkeypatch):
    def program(jit):
        f, STATE.calls = jit(ROUTES[name]), 0
        STATE.proxy, STATE.reference = weakref.proxy(Settings), weakref.ref(Settings)
        for k in (2, 0, 3):
            STATE.gain = Settings.gain = MODULE.gain = float(k)
            VARIABLE.set(float(k))
            monkeypatch.setenv("GAIN", str(k))
            with np.printoptions(precision=k), np.errstate(under="warn" if k else "ignore"):
                result = f(ramp())
            yield result, STATE.calls, STATE.gain, VARIABLE.get()

    check_or_refused(program)


FILES = {
    "exists": lambda path, x: path.exists(),
    "exists by name": lambda path, x: os.path.exists(str(path)),
    "read": lambda path, x: path.exists() and path.read_text(),
    "written": lambda path, x: path.write_text("new"),
    "plain array written": lambda path, x: np.ones(2).tofile(path, " "),
    "traced array written": lambda path, x: x.tofile(path, " "),
    "table written": lambda path, x: np.savetxt(path, x),
    "removed": lambda path, x: path.unlink(missing_ok=True),
}


@pytest.mark.parametrize("name", FILES)
def test_files(name, tmp_path):
    def program(jit):
        f, path = jit(FILES[name]), tmp_path / "file"
        for text in ("a", None, "b"):
            path.write_text(text) if text else path.unlink(missing_ok=True)
            yield f(path, ramp()), path.exists() and path.read_text()

    check_or_refused(program)


@pytest.mark.parametrize(
    "function",
    [
        lambda: np.random.default_rng().random(),
        lambda: np.random.RandomState().rand(),
        lambda: np.random.SeedSequence().entropy,
        lambda: os.urandom(8),
        lambda: datetime.datetime.now(),
    ],
)
def test_what_is_new_each_time_is_never_repeated(function):
    f = ge.jit(function)
    with contextlib.suppress(ge.errors.UnsupportedError):
        assert len({f() for _ in range(3)}) == 3


@twins_or_refused
def test_an_update_through_a_view_of_what_a_host_task_holds(jit):
    matrix = scipy.sparse.csr_array(np.eye(3))
    values = matrix.data[:2]

    @jit
    def f(x):
        values[:] += 1
        return matrix @ x

    yield f(ramp())


@twins_or_refused
def test_a_buffer_of_pythons(jit):
    memory = bytearray(3)
    view = np.frombuffer(memory, np.uint8)

    @jit
    def f(x):
        memory[0] += 1
        before = view + x
        memory[0] += 1
        return before

    yield f(ramp()), f(ramp()), view


@twins_or_refused
def test_a_stream_that_is_written_and_read(jit):
    text = io.StringIO()

    @jit
    def f(x):
        text.write("a")
        return text.getvalue()

    yield f(ramp()), f(ramp())


@twins_or_refused
def test_a_set_keeps_its_order(jit):
    waiting = set(range(100))
    waiting -= set(range(100)) - {1, 9, 64}
    yield jit(lambda: (list(waiting), waiting.pop()))()


@twins_or_refused
def test_an_iterator_over_a_list_that_the_function_changes(jit):
    items = [1, 2]
    steps = iter(items)

    @jit
    def f():
        items[0] = 5
        return next(steps)

    yield f()


@pytest.mark.parametrize(
    "question",
    [
        lambda text: text.startswith("0") is True,
        lambda text: isinstance(text.count("5"), int),
        lambda text: type(text.encode()).__name__,
        lambda text: text.partition(".")[0],
    ],
)
def test_questions_about_text_that_is_not_known_yet(question):
    def program(jit):
        yield jit(lambda x: question(f"{x[0]}"))(ramp())

    check_or_refused(program)


@twins
def test_shuffling_a_read_only_array_raises_after_the_earlier_effects(jit):
    rng, table, calls = np.random.default_rng(0), ramp(), []
    table.flags.writeable = False

    @jit
    def f(x):
        calls.append(x.sum())
        rng.shuffle(table)

    yield outcome(f, ramp())


@twins
def test_identity_of_arrays_without_source(jit):
    exec("def f(x, y): return x + 1 if x is y else x - 1", names := {})
    f, x = jit(names.pop("f")), ramp()
    del names
    yield f(x, ramp()), f(x, x), f(x, ramp())
