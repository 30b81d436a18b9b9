"""Whatever leaves a call is real: no stand-in gets out, by a result, a store, an error or a text."""

import collections
import dataclasses
import functools
import json
import operator
import pickle
import types
import weakref

import numpy as np
import pytest

from tests.trace.state.twins import check, check_or_refused, ramp, twins


@dataclasses.dataclass
class Box:
    w: np.ndarray
    items: list = dataclasses.field(default_factory=list)
    scratch: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(3))

    def method(self):
        return self.w


def _cyclic(box, x, n):
    made = Box(x * 2)
    made.items.append(made)
    made.scratch[0] = x[1]
    return made


def _in_an_object_array(box, x, n):
    cells = np.empty(2, object)
    cells[0], cells[1] = box, box.items
    return cells


WORKING = {
    "cycle": _cyclic,
    "range and slice": lambda box, x, n: (range(n), slice(n, len(x)), x.shape),
    "keys": lambda box, x, n: ({n: x, (n, 1): box, f"{n}": n}, {n}, frozenset([n])),
    "namespace": lambda box, x, n: types.SimpleNamespace(a=x * 2, box=box),
    "collections": lambda box, x, n: (
        collections.OrderedDict(a=x),
        collections.Counter(a=n),
        collections.UserList([x]),
    ),
    "method": lambda box, x, n: box.method.__self__,
    "error": lambda box, x, n: ValueError(x * 2, box, n),
    "texts": lambda box, x, n: (repr(box), f"{box}", str(Box(x * n)), print(box, vars(box), [Box(x)])),
    "json": lambda box, x, n: json.dumps({"n": n, "sum": float(x.sum()), "x": x.tolist(), "items": box.items}),
    "as a dict": lambda box, x, n: (dataclasses.asdict(box), dataclasses.astuple(box), dict(vars(box))),
    "getters": lambda box, x, n: (operator.attrgetter("w")(box), operator.methodcaller("method")(box)),
    "types": lambda box, x, n: [type(a).__name__ for a in (box, box.items, vars(box), range(n), np, f"{n}", np.sum)],
    "types by map": lambda box, x, n: [kind.__name__ for kind in map(type, (box, box.items, x, n))],
}
# Each gives what `then` turns into plain data, after the call.
EITHER = {
    "object array": (_in_an_object_array, list),
    "partial": (lambda box, x, n: functools.partial(np.add, x, n), lambda made: made.args),
    "weak reference": (lambda box, x, n: weakref.ref(box), lambda made: made()),
    "view of a dict": (lambda box, x, n: vars(box).values(), list),
    "proxy of a dict": (lambda box, x, n: types.MappingProxyType({"x": x}), dict),
    "pickle": (lambda box, x, n: pickle.dumps(box), pickle.loads),
    "getter": (lambda box, x, n: operator.itemgetter(n), repr),
    "bound method of an array": (lambda box, x, n: x.sum, lambda made: made()),
    "bound method of a list": (lambda box, x, n: box.items.copy, lambda made: made()),
    "polynomial": (lambda box, x, n: np.poly1d(x), lambda made: made.coeffs),
    "masked": (lambda box, x, n: np.ma.masked_less(x, 0.3), lambda made: made.filled(0)),
    "flat": (lambda box, x, n: x.flat, list),
    "attribute of an attribute": (lambda box, x, n: box.w.base, lambda made: made),
}


def _program(function, then=lambda made: made):
    def program(jit):
        f, box = jit(function), Box(ramp(), [1, [2]])
        for n in range(2, 6):
            yield then(f(box, ramp() + n, n))
            box.w += 1

    return program


@pytest.mark.parametrize("name", WORKING)
def test_results(name):
    check(_program(WORKING[name]))


@pytest.mark.parametrize("name", EITHER)
def test_results_that_may_be_refused(name):
    check_or_refused(_program(*EITHER[name]))


@twins
def test_all_that_an_error_holds(jit):
    class Diverged(Exception):
        pass

    @jit
    def f(box, x):
        try:
            raise KeyError(x * 2, box)
        except KeyError as cause:
            error = Diverged(x.sum())
            error.last = x + 1
            error.add_note("in a step")
            raise error from cause

    with pytest.raises(Diverged) as caught:
        f(Box(ramp()), ramp())
    yield caught.value, caught.value.__notes__, caught.value.__cause__


@twins
def test_what_was_done_before_an_exit_stays_done(jit):
    @jit
    def f(box):
        box.w += 1
        print("stopping")
        raise SystemExit(1)

    box = Box(ramp())
    with pytest.raises(SystemExit):
        f(box)
    yield


@twins
def test_a_closure_for_the_backward_pass(jit):
    state = types.SimpleNamespace(w=ramp(), grad=np.zeros(3))

    @jit
    def forward(x):
        y = np.tanh(x * state.w)

        def backward(grad, gain=2):
            nonlocal y
            state.grad += gain * grad * (1 - y**2) * x
            y = y * 0.5

        return y, backward

    run = jit(lambda backward, grad: backward(grad))
    for k in range(3):
        y, backward = forward(ramp() + k)
        yield backward(y), run(backward, y)


@twins
def test_a_closure_shares_the_cells_of_the_function_that_made_it(jit):
    gain = 1.0

    @jit
    def make(x):
        return lambda: x * gain, lambda: np.zeros(2)

    scaled, blank = make(ramp())
    gain = 3.0
    yield scaled(), blank()


@twins
def test_each_call_raises_an_error_of_its_own(jit):
    @jit
    def f(x, limit):
        if limit < 0:
            raise ValueError(f"{limit} is below 0, and the sum is {x.sum()}")

    for limit in (-1, -2, -2):
        with pytest.raises(ValueError) as caught:
            f(ramp() * limit, limit)
        yield caught.value
