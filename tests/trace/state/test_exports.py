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

from tests.trace.state.twins import check, check_or_refused, ramp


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
    "keys": lambda box, x, n: ({n: x, (n, 1): box, f"{n}": n}, {n}, frozenset([n])),
    "namespace": lambda box, x, n: types.SimpleNamespace(a=x * 2, box=box),
    "collections": lambda box, x, n: (
        collections.OrderedDict(a=x),
        collections.Counter(a=n),
        collections.UserList([x]),
    ),
    "method": lambda box, x, n: box.method.__self__,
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
