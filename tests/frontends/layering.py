"""A fixture that fails a test if a frontend, the library or an op's body uses the NumPy layer, as by `x.reshape()`."""

import operator
import sys
from functools import partial

import pytest

import ge.trace.numpy  # noqa: F401  (it fills the tables)
from ge.ops.core.handle import FUNCTIONS
from ge.ops.core.tensor import METHODS, PROPERTIES
from ge.ops.library.operators import OPERATORS

OF_THE_LIBRARY = {*OPERATORS, operator.call, operator.getitem, operator.setitem}
DISPATCHERS = ("ge.ops.core.handle", "ge.ops.core.scope", "ge.ops.core.tensor", "ge.ops.library.operators", "numpy")
BELOW_THE_LAYER = ("ge.frontends", "ge.ops", "ge.torch_backend")


def checking_the_caller(name, function, /, *args, **kwargs):
    frame = sys._getframe(1)
    while frame.f_globals["__name__"].startswith(DISPATCHERS):
        frame = frame.f_back
    if (module := frame.f_globals["__name__"]).startswith(BELOW_THE_LAYER):
        pytest.fail(f"{module}, line {frame.f_lineno}, uses the NumPy layer's {name}")  # no `except Exception` takes it
    return function(*args, **kwargs)


@pytest.fixture(scope="module", autouse=True)
def numpy_layer_serves_only_users():
    with pytest.MonkeyPatch.context() as patch:
        for table in (FUNCTIONS, METHODS, PROPERTIES):
            for key in table.keys() - OF_THE_LIBRARY:
                patch.setitem(table, key, partial(checking_the_caller, getattr(key, "__name__", key), table[key]))
        yield
