"""Globals, cells, defaults and the functions that hold them are live."""

import functools
import sys
import types

import numpy as np

from tests.trace.state.twins import outcome, ramp, twins, twins_or_refused

RATE = STEPS = LAST = None


def _decayed(x):
    return x * RATE


@twins
def test_globals_are_read_and_written(jit):
    global RATE, STEPS
    STEPS = 0

    @jit
    def step(x):
        global STEPS, LAST
        STEPS += 1
        LAST = _decayed(x)

    for RATE in (0.5, 0.25, 2, ramp()):  # noqa: B007
        yield step(ramp()), STEPS, LAST


@twins_or_refused
def test_a_global_is_deleted(jit):
    global LAST

    @jit
    def take():
        global LAST
        last = LAST
        del LAST
        return last

    LAST = ramp()
    yield take(), "LAST" in globals()
    yield outcome(take)


@twins_or_refused
def test_a_global_is_set_and_then_deleted(jit):
    global LAST

    @jit
    def use(x):
        global LAST
        LAST = x
        del LAST

    LAST = ramp()
    yield use(ramp()), "LAST" in globals()


@twins_or_refused
def test_a_global_is_one_thing_by_every_route(jit):
    global STEPS
    STEPS, module = 0, sys.modules[__name__]

    @jit
    def step():
        module.STEPS += 1
        return STEPS, globals()["RATE"] is RATE, vars(module)["STEPS"]

    for _ in range(2):
        yield step(), STEPS


@twins
def test_a_modules_attributes(jit):
    settings = types.ModuleType("settings")

    @jit
    def step(x):
        settings.last = x * getattr(settings, "rate", 1.0)

    yield step(ramp()), settings.last
    for settings.rate in (2.0, 3.0):
        yield step(ramp()), settings.last


@twins
def test_a_modules_computed_attributes(jit):
    settings, values = types.ModuleType("settings"), {"rate": 2.0}
    settings.__getattr__ = lambda name: values[name]
    f = jit(lambda x: x * settings.rate)
    for values["rate"] in (2.0, 3.0):
        yield f(ramp())


@twins
def test_a_global_that_comes_to_shadow_a_built_in(jit):
    f = jit(lambda x: abs(x))
    yield f(-ramp())
    globals()["abs"] = lambda x: x * 2
    result = f(-ramp())
    del globals()["abs"]
    yield result, f(-ramp())


@twins(compilations=2)
def test_closures_keep_their_own_cells(jit):
    def averager():
        total, count = np.zeros(3), 0

        def add(x):
            nonlocal total, count
            total, count = total + x, count + 1
            return total / count

        return add

    call, adders = jit(lambda add, x: add(x)), [averager(), averager()]
    for k in (0, 0, 1, 0, 1):
        yield call(adders[k], ramp() + k)


@twins
def test_defaults_and_attributes_of_functions(jit):
    def helper(x, gain=2.0, *, seen=[]):  # noqa: B006
        seen.append(x)
        helper.calls += 1
        return x * gain

    helper.calls, f = 0, jit(lambda x: helper(x))
    yield f(ramp())
    helper.__defaults__ = (3.0,)
    yield f(ramp()), helper.__kwdefaults__


@twins
def test_attributes_of_the_decorated_function_itself(jit):
    @jit
    def f(x):
        f.calls += 1
        return x * f.gain

    f.calls = 0
    for f.gain in (2.0, 3.0):
        yield f(ramp()), f.calls


@twins
def test_attributes_set_before_decorating(jit):
    def f(x):
        return x

    f.label = "identity"
    yield jit(f).label


@twins
def test_code_that_is_replaced_as_by_autoreload(jit):
    def helper(x):
        return x + 1

    f = jit(lambda x: helper(x))
    yield f(ramp())
    helper.__code__ = (lambda x: x * 2).__code__
    yield f(ramp())


@twins
def test_decorators_above_and_below(jit):
    calls = []

    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            calls.append(function.__name__)
            return function(*args, **kwargs)

        return wrapper

    @logged
    @jit
    @logged
    def inner(x, gain=2):
        return x * gain

    outer = jit(lambda x: inner(x, gain=3) + 1)
    for _ in range(2):
        yield inner(ramp()), outer(ramp())


@twins
def test_partials_and_reduce(jit):
    clip = functools.partial(np.clip, a_min=0, a_max=0.3)
    f = jit(lambda x, steps: functools.reduce(lambda y, step: step(y), steps, x))
    for clip.keywords["a_max"] in (0.3, 0.6):
        yield f(ramp(), [clip, functools.partial(np.multiply, ramp())])


@twins
def test_partial_methods(jit):
    class Layer:
        def scaled(self, x, gain):
            return x * gain * self.w

        doubled = functools.partialmethod(scaled, gain=2)

    layer, f = Layer(), jit(lambda x: layer.doubled(x))
    for layer.w in (1.0, 2.0):
        yield f(ramp())


@twins
def test_single_dispatch(jit):
    @functools.singledispatch
    def doubled(x):
        return "unknown"

    doubled.register(np.ndarray, lambda x: x * 2)
    doubled.register(float, lambda x: -x)
    doubled.register(list, lambda x: [doubled(item) for item in x])
    f = jit(lambda x: doubled(x))
    for x in (ramp(), 1.5, [ramp(), 2.5], None):
        yield f(x)


@twins
def test_cached_helpers(jit):
    @functools.cache
    def window(size):
        return np.hanning(size)

    f = jit(lambda x: x * window(len(x)))
    for x in (ramp(), ramp(4), ramp()):
        yield f(x)
        window(3)[:] += 1


@twins
def test_a_cache_of_ones_own(jit):
    cache = {}

    def window(size):
        if size not in cache:
            cache[size] = np.hanning(size)
        return cache[size]

    f = jit(lambda x: x * window(len(x)))
    for x in (ramp(), ramp(4), ramp()):
        yield f(x)
        cache[3] += 1


@twins
def test_recursion(jit):
    @jit
    def doubled(tree):
        return {name: doubled(part) for name, part in tree.items()} if isinstance(tree, dict) else tree * 2

    yield doubled({"a": ramp(), "b": {"c": ramp()}})


@twins_or_refused
def test_a_generator_function(jit):
    @jit
    def multiples(x):
        yield x
        yield x * 2

    yield list(multiples(ramp()))


@twins
def test_bound_methods_of_arrays_and_containers(jit):
    w, history = ramp(), []
    dot, note = w.dot, history.append
    f = jit(lambda x: note(dot(x)))
    for _ in range(2):
        yield f(ramp())
        w += 1
