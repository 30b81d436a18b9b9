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
from tests.trace.state.twins import check_or_refused, ramp, twins_or_refused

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


class Resource:
    def __del__(self):
        STATE.calls += 1


def _redirected():
    with contextlib.redirect_stdout(sys.stderr):
        print("elsewhere")


def _stacked():
    with contextlib.ExitStack() as stack:
        stack.callback(gain)


VARIABLE = contextvars.ContextVar("variable")
TABLE, ROW, DEFAULTS = Table(), Row(), collections.defaultdict(gain)
CACHED = functools.lru_cache(0)(gain)

ROUTES = {
    "property of an enum": lambda x: Mode.ON.scale,
    "default factory": lambda x: (DEFAULTS["a"], DEFAULTS.clear()),
    "context variable": lambda x: VARIABLE.get(),
    "context variable set": lambda x: (VARIABLE.set(9.0), VARIABLE.get())[1],
    "callbacks of Python's": lambda x: (next(iter(gain, None)), list(itertools.accumulate([1, 2], gain))),
    "callback of a pattern": lambda x: re.sub("a", lambda match: str(gain()), "a"),
    "callback of NumPy's": lambda x: (np.fromfunction(gain, (1,)), np.apply_along_axis(gain, 0, np.ones(2))),
    "vectorized": lambda x: np.vectorize(gain)(np.ones(2)),
    "callback of SciPy's": lambda x: scipy.integrate.odeint(slope, x, [0, 1]),
    "pretty printing of an array": lambda x: pprint.pprint(x),
    "json to a stream": lambda x: json.dump({"a": 1}, sys.stdout),
    "table to a stream": lambda x: np.savetxt(sys.stdout, x),
    "redirection": lambda x: _redirected(),
    "exit stack": lambda x: _stacked(),
    "environment": lambda x: (os.getenv("GAIN"), os.path.expandvars("$GAIN")),
    "weak reference": lambda x: STATE.reference().gain,
    "unused assertion": lambda x: np.testing.assert_allclose(x[0], x[0]),
}


@pytest.mark.parametrize("name", ROUTES)
def test_routes(name, monkeypatch):
    def program(jit):
        f, STATE.calls = jit(ROUTES[name]), 0
        STATE.proxy, STATE.reference = weakref.proxy(Settings), weakref.ref(Settings)
        for k in (2, 0, 3):
            STATE.gain = Settings.gain = float(k)
            VARIABLE.set(float(k))
            monkeypatch.setenv("GAIN", str(k))
            with np.printoptions(precision=k), np.errstate(under="warn" if k else "ignore"):
                result = f(ramp())
            yield result, STATE.calls, STATE.gain, VARIABLE.get()

    check_or_refused(program)


FILES = {
    "exists": lambda path, x: path.exists(),
    "read": lambda path, x: path.exists() and path.read_text(),
    "written": lambda path, x: path.write_text("new"),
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
def test_a_stream_that_is_written_and_read(jit):
    text = io.StringIO()

    @jit
    def f(x):
        text.write("a")
        return text.getvalue()

    yield f(ramp()), f(ramp())
