"""The oracle for `ge.jit`: the same program, run once with the decorator and once without."""

import contextlib
import copy
import enum
import inspect
import io
import linecache
import random
import sys
import types
from collections import deque
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest

import ge
from ge.errors import TraceError, UnsupportedError
from ge.trace.jit import Jitted

_ATOMS = (int, Fraction, str, bytes, range, enum.Enum, np.dtype, types.NoneType)


class _Snapshot:
    """The type and contents of all that some values hold, by path, and which parts are or share the same memory."""

    def __init__(self, values):
        self.facts, self._seen, self._arrays = {}, {}, {}
        for name, value in values.items():
            self._visit(name, value)
        pairs = combinations(self._arrays.items(), 2)
        self.facts["shared memory"] = [(p, q) for (p, a), (q, b) in pairs if np.shares_memory(a, b)]

    def _visit(self, path, x):
        outer, x = x, x.__wrapped__ if type(x) is Jitted else x
        self.facts[f"type({path})"] = type(x).__qualname__
        if issubclass(type(x), float | complex | np.generic):
            self.facts[path] = np.array(x)
        elif issubclass(type(x), _ATOMS):
            self.facts[path] = repr(x)
        elif id(x) in self._seen and not isinstance(x, tuple):
            self.facts[path] = f"the same as {self._seen[id(x)][0]}"
        else:
            self._seen[id(x)] = path, x
            if isinstance(x, np.ndarray):
                self.facts[path], self._arrays[path] = x.copy(), x
            for step, part in _parts(x, outer):
                self._visit(f"{path}.{step}", part)

    def assert_like(self, wanted, when):
        for path, want in wanted.facts.items():
            got = self.facts.get(path, "missing")
            if isinstance(want, np.ndarray) and isinstance(got, np.ndarray) and want.dtype.kind in "fc":
                margin = np.finfo(want.dtype).eps ** 0.6
                np.testing.assert_allclose(got, want, margin, margin, err_msg=f"{path} {when}", strict=True)
            elif isinstance(want, np.ndarray):
                np.testing.assert_array_equal(got, want, f"{path} {when}", strict=True)
            else:
                assert str(got) == str(want), f"{path} {when} is {got!r}, not {want!r}"
        assert list(self.facts) == list(wanted.facts), f"{when}: {self.facts.keys() - wanted.facts.keys()} are extra"


def _parts(x, outer):
    """What `x` holds, by name. `outer` is `x` or its decorated form, which has the attributes of a function."""
    if isinstance(x, np.random.Generator):
        yield "state", str(x.bit_generator.state)
    elif isinstance(x, np.random.RandomState | random.Random):
        yield "next", copy.deepcopy(x).random()
    elif isinstance(x, io.StringIO):
        yield "text", x.getvalue()
    elif isinstance(x, BaseException):
        yield "args", x.args
    elif isinstance(x, types.FunctionType):
        yield from enumerate(cell.cell_contents for cell in x.__closure__ or ())
        yield from ((name, value) for name, value in vars(outer).items() if not name.startswith("_"))
    elif isinstance(x, dict):
        yield "keys", tuple(x)
        yield from ((key if isinstance(key, str) else k, value) for k, (key, value) in enumerate(x.items()))
    elif isinstance(x, list | tuple | deque | set):
        yield from enumerate(sorted(x) if isinstance(x, set) else x)
    kind = x if isinstance(x, type) else type(x)
    if kind is types.SimpleNamespace or kind.__module__.rpartition(".")[2].startswith("test_"):
        slots = {name: getattr(x, name, None) for name in getattr(type(x), "__slots__", ())}
        attributes = {**slots, **getattr(x, "__dict__", {})}
        yield from ((name, value) for name, value in attributes.items() if not name.startswith(("__", "_abc")))


def _state(variables, output):
    streams = {"np.random": np.random.random.__self__, "random": random.random.__self__}
    return _Snapshot({**variables, **streams, "stdout": output})


def _run(program, jit):
    np.random.seed(0)
    random.seed(0)
    snapshots, results = [], []
    with contextlib.redirect_stdout(io.StringIO()) as output:
        for result in (steps := program(jit)):
            results.append(result)
            variables = {name: x for name, x in steps.gi_frame.f_locals.items() if x is not jit}
            snapshots.append(_state({"results": results, **variables}, output))
    return snapshots


def check(program, compilations=None):
    """Run the generator `program(jit)` twice, with `ge.jit` and with a decorator that does nothing.

    At each `yield`, the two must agree in all that they have yielded, their variables, their output and the global
    random streams. The decorated functions may compile at most `compilations` times in all.
    """
    decorated = []

    def jit(function, **options):
        decorated.append(ge.jit(function, **options))
        return decorated[-1]

    wanted, got = _run(program, lambda function, **options: function), _run(program, jit)
    assert wanted
    for step, (want, snapshot) in enumerate(zip(wanted, got, strict=True)):
        snapshot.assert_like(want, f"at yield {step}")
    misses = sum(function.cache_info().misses for function in decorated)
    assert compilations is None or misses <= compilations, f"{misses} compilations"


def twins(program=None, *, compilations=None):
    """Make a test that passes `program` to `check`."""
    if program is None:
        return lambda program: twins(program, compilations=compilations)
    assert inspect.isgeneratorfunction(program)
    return lambda: check(program, compilations)


def check_or_refused(program):
    """As `check`, for a program that ge may refuse, but must not get wrong."""
    with contextlib.suppress(TraceError, UnsupportedError):
        check(program)


def twins_or_refused(program):
    """Make a test that passes `program` to `check_or_refused`."""
    return lambda: check_or_refused(program)


def outcome(function, *args, **kwargs):
    """What the call returns, or the name of the built-in class of its error. A refusal is no outcome."""
    try:
        return function(*args, **kwargs)
    except (TraceError, UnsupportedError):
        raise
    except Exception as error:
        return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")


def assert_refused(pattern, function, *args):
    """The call must be refused at the line marked `# refused`, and leave the caller's variables as they were."""
    variables = dict(sys._getframe(1).f_locals)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        before = _state(variables, output)
        with pytest.raises(ge.GEError, match=pattern) as caught:
            function(*args)
    _state(variables, output).assert_like(before, "after the refusal")
    source = caught.value.source
    assert source and "# refused" in linecache.getline(source.file, source.line), f"{source}: {caught.value}"


def ramp(*shape):
    """A new array of distinct positive numbers, of three if there is no shape."""
    shape = shape or (3,)
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape) / 4
