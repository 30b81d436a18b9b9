"""A decorated function among threads, pickles, saved models and the garbage collector."""

import copy
import gc
import pickle
import threading
import types
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg

import ge
from tests.trace.state.twins import assert_refused, ramp, twins


def _doubled(x, gain=2):
    return x * gain


class _Total:
    def __init__(self):
        self.sum = np.zeros(3)

    @ge.jit
    def add(self, x):
        self.sum += x
        return self.sum.copy()


def test_functions_methods_and_their_objects_pickle():
    total, f = _Total(), ge.jit(_doubled, static_argnames="gain")
    total.add(f(ramp()))
    assert np.array_equal(pickle.loads(pickle.dumps(f))(ramp(), 3), ramp() * 3)
    assert np.array_equal(pickle.loads(pickle.dumps(total.add))(ramp()), ramp() * 3)
    assert np.array_equal(total.sum, ramp() * 2)


@twins
def test_a_deep_copy_of_an_object_that_holds_its_decorated_method(jit):
    class Total:
        def __init__(self):
            self.sum, self.add = np.zeros(3), jit(self._add)

        def _add(self, x):
            self.sum += x

    total = Total()
    total.add(ramp())
    yield copy.deepcopy(total).add(ramp())


@twins
def test_bound_methods_compare_equal(jit):
    class Layer:
        @jit
        def forward(self, x):
            return x

    layer = Layer()
    yield layer.forward == layer.forward, len({layer.forward, layer.forward})


HOLDERS = {
    "array": (ramp, lambda x, a: a * x),
    "object": (_Total, lambda x, a: a.add(x)),
    "closure": (lambda: (lambda w: lambda x: x * w)(ramp()), lambda x, a: a(x)),
    "iterator": (lambda: (row for row in [ramp()]), lambda x, a: x * next(a)),
    "printed": (_Total, lambda x, a: print(a, a.sum)),
    "host task": (lambda: np.eye(3), lambda x, a: scipy.linalg.lapack.dgesv(a, x)[2]),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_arguments_are_not_kept_alive(name):
    make, function = HOLDERS[name]
    f, x, argument = ge.jit(function), ramp(), make()
    f(x, argument)
    references = [weakref.ref(x), weakref.ref(argument)]
    del x, argument
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_instances_and_replaced_arrays_are_not_kept_alive():
    total = _Total()
    total.add(ramp())
    old, total.sum = weakref.ref(total.sum), ramp()
    total.add(ramp())
    instance = weakref.ref(total)
    del total
    gc.collect()
    assert (old(), instance()) == (None, None)


def test_threads_with_objects_of_their_own():
    def work(k):
        total = _Total()
        return [total.add(ramp() * k) for _ in range(50)][-1]

    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(work, range(4))), [ramp() * k * 50 for k in range(4)])


def test_threads_that_share_state_under_a_lock():
    lock, state = threading.Lock(), types.SimpleNamespace(sum=np.zeros(3), count=0)

    @ge.jit
    def add(x):
        with lock:
            state.sum = state.sum + x
            state.count += 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, [ramp()] * 200))
    assert state.count == 200 and np.array_equal(state.sum, ramp() * 200) and not lock.locked()


def test_thread_locals_are_each_threads_own():
    local = threading.local()
    f = ge.jit(lambda x: x * local.gain)

    def work(gain):
        local.gain = gain
        return f(ramp())

    with ThreadPoolExecutor(2) as pool:
        assert np.array_equal(list(pool.map(work, (1.0, 2.0, 3.0))), [ramp(), ramp() * 2, ramp() * 3])


def test_one_warning_names_what_keeps_changing():
    f = ge.jit(lambda x, label: x * 2 if label else x)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for k in range(30):
            f(ramp(), str(k))
    assert [warning.filename for warning in caught] == [__file__]
    assert "label was" in str(caught[0].message)


def test_a_model_freezes_captures(tmp_path):
    state = types.SimpleNamespace(w=ramp(), gain=2.0)
    f = ge.jit(lambda x: x * state.w * state.gain)
    model, wanted = f.compile(ramp()), ramp() * ramp() * 2
    state.w += 1
    state.gain = 3.0
    model.save(tmp_path / "model.om")
    for frozen in (model, ge.load(tmp_path / "model.om")):
        assert np.array_equal(frozen.run([ramp()])[0], wanted)
    assert np.array_equal(f.compile(ramp()).run([ramp()])[0], ramp() * state.w * 3)
    assert np.array_equal(f(ramp()), ramp() * state.w * 3)


def _stores(state, x):
    state.last = x  # refused


def _updates(state, x):
    state.w += x  # refused


def _updates_its_argument(state, x):
    x += 1  # refused


def _appends(state, x):
    state.history.append(x)  # refused


def _prints(state, x):
    print(x)  # refused


def _draws(state, x):
    return x + state.rng.random()  # refused


def _draws_globally(state, x):
    return x + np.random.rand()  # refused


@pytest.mark.parametrize(
    "effect", [_stores, _updates, _updates_its_argument, _appends, _prints, _draws, _draws_globally]
)
def test_a_model_refuses_effects(effect):
    state = types.SimpleNamespace(w=ramp(), history=[], rng=np.random.default_rng(0))
    assert_refused("model", ge.jit(lambda x: (effect(state, x), x * 2)[1]).compile, ramp())


def test_a_model_with_a_host_task_runs_but_is_not_saved(tmp_path):
    model = ge.jit(lambda x: scipy.linalg.lapack.dgesv(np.eye(3) * 2, x)[2]).compile(ramp())
    assert np.array_equal(model.run([ramp() * 2])[0], ramp())
    with pytest.raises(ge.GEError, match="dgesv"):
        model.save(tmp_path / "model.om")
    assert not list(tmp_path.iterdir())


def test_a_constant_follows_its_name():
    f = ge.jit(lambda ids: ge.constant(table)[ids])
    for table in (ramp(), ramp() + 1):
        assert np.array_equal(f(np.arange(2)), table[:2])


def test_a_lock_is_released_after_an_error():
    lock = threading.Lock()

    @ge.jit
    def f(x, ids):
        with lock:
            return x[ids].reshape(2)

    assert np.array_equal(f(ramp(), np.arange(2)), ramp()[:2])
    for ids in ([0, 7], [0, 1, 2]):
        with pytest.raises((IndexError, ValueError)):
            f(ramp(), np.array(ids))
        assert not lock.locked()


def test_threads_that_share_a_generator_never_repeat_a_draw():
    rng, f = np.random.default_rng(0), ge.jit(lambda x, label: (x + rng.random(3))[0])
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda k: f(np.zeros(3), "abc"[k % 3]), range(600)))
    assert len(set(draws)) == len(draws)
