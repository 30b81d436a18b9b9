"""The interface of ge.jit."""

import collections
import dataclasses
import functools
import gc
import inspect
import logging
import math
import pickle
import weakref

import numpy as np
import pytest

import ge
from ge.es_api import es_all as es
from tests.model.checks import assert_same, check, floats, report, units, whole

Pair = collections.namedtuple("Pair", "first second")
BATCH = {"x": {0: "batch"}}


@ge.jit
def head(x, w, b):
    """A layer."""
    h = es.Relu(es.MatMul(x, w) + b)
    return {"p": es.SoftmaxV2(h), "top": np.max(h, axis=-1)}


def softmax(x):
    powers = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return powers / np.sum(powers, axis=-1, keepdims=True)


def layer_norm(x, gain, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias


def dense_gelu(x, w, b):
    h = x @ w + b
    return 0.5 * h * (1 + np.tanh(0.7978845608 * (h + 0.044715 * h**3)))


def test_call_trace_and_compile():
    x, w, b = floats(4, 8), floats(8, 5), floats(5)
    h = np.maximum(x @ w + b, 0)
    expected = {"p": softmax(h), "top": h.max(-1)}
    head.clear_cache()
    graph = head.trace(x, w, b)
    assert isinstance(graph, ge.Graph)
    assert "SoftmaxV2" in str(graph)
    assert head.cache_info().misses == 0
    model = head.compile(x, w, b=b)
    assert [spec.name for spec in model.inputs + model.outputs] == ["x", "w", "b", "p", "top"]
    assert_same([head(x, w, b), head.__wrapped__(x, w, b)], [expected, expected], 1e-5)
    assert_same(model.run({"x": x, "w": w, "b": b}), [*expected.values()], 1e-5)
    assert_same(ge.compile(graph).run([x, w, b]), [*expected.values()], 1e-5)
    assert (head.cache_info().hits, head.cache_info().misses) == (1, 1)


def test_it_looks_like_the_function():
    assert (head.__name__, head.__doc__) == ("head", "A layer.")
    assert list(inspect.signature(head).parameters) == ["x", "w", "b"]
    assert pickle.loads(pickle.dumps(head)) is head


def test_each_shape_and_dtype_is_traced_once():
    double = ge.jit(lambda x: x * 2)
    for x in [floats(3), floats(4), np.arange(3), floats(3, seed=1), floats(4)[::-1]]:
        assert_same(double(x), x * 2)
    assert double.cache_info() == (2, 3)
    double.clear_cache()
    assert double.cache_info() == (0, 0)


def test_pytrees_go_in_and_out():
    def function(tree):
        return {"z": [tree["pair"].first + tree["list"][0], None], "a": Pair(tree["list"][1][0] * 2, ()), "n": 3}

    tree = {"pair": Pair(floats(3), None), "list": [floats(3, seed=1), (np.arange(2),)]}
    assert list(check(function, tree)) == ["z", "a", "n"]
    assert [s.name for s in ge.jit(function).compile(tree).inputs] == [
        "tree.pair.first",
        "tree.list.0",
        "tree.list.1.0",
    ]


def test_the_order_of_a_dict_is_visible():
    first = ge.jit(lambda d: next(iter(d.values())) + 0)
    assert (first({"a": 1, "b": 2}), first({"b": 2, "a": 1})) == (1, 2)


@pytest.mark.parametrize("result", [None, (), 3, 2.5, True, np.float32(1), {"a": []}])
def test_a_result_without_traced_values(result):
    check(lambda: result)


def test_keyword_default_and_variadic_arguments():
    def function(a, b=2, *rest, c=3, **more):
        return a - 2 * b + 5 * sum(rest) + 7 * c + sum(len(name) * x for name, x in more.items())

    compiled, (x, y) = ge.jit(function), np.int64([[1, 2], [30, 50]])
    calls = [((x,), {}), ((x, y), {}), ((), {"b": x, "a": y}), ((x,), {"c": y}), ((x, y, y, x), {})]
    calls += [((x,), {"d": y}), ((x,), {"dd": y}), ((x,), {"self": y}), ((x,), {"b": y})]
    for args, kwargs in calls * 2:
        assert_same(compiled(*args, **kwargs), function(*args, **kwargs))


def test_other_callables():
    class Scale:
        def __call__(self, x):
            return x * 3

    for function in (np.negative, functools.partial(np.sum, axis=0), Scale(), abs, es.Relu):
        check(function, whole(2, 3) + 0.5)


@pytest.mark.parametrize("static", [{"static_argnums": 1}, {"static_argnums": [-1]}, {"static_argnames": "how"}])
def test_static_arguments(static):
    @ge.jit(**static)
    def reduce(x, how="sum"):
        return getattr(x, how)(0)

    x = whole(3, 4) + 0.5
    assert_same([reduce(x, "max"), reduce(x, how="max"), reduce(x, "min")], [x.max(0), x.max(0), x.min(0)])
    assert reduce.cache_info() == (1, 2)
    assert_same(reduce(x), x.sum(0))


def test_python_numbers_are_weak_and_compile_nothing_new():
    def function(x, scale, shift):
        return x * (scale * 2) + shift, x > shift

    compiled = ge.jit(function)
    for x in (floats(5), floats(5).astype(np.float16), np.arange(5, dtype=np.int8)):
        for scale, shift in [(0.1, 1), (-2.5, 0), (1e3, -7)]:
            assert_same(compiled(x, scale, shift), function(x, scale, shift))
    assert compiled.cache_info() == (6, 3)


def test_kinds_of_scalar_are_told_apart():
    scale, x = ge.jit(lambda x, c: x * c), np.int8([1, 2])
    for c in (True, 2, 2.0, np.float32(2), np.int64(2), np.array(2, np.int16), np.array([2], np.int16)) * 2:
        assert_same(scale(x, c), x * c)


def test_a_python_int_that_does_not_fit_is_numpys_error():
    shift = ge.jit(lambda x, c: x + c)
    assert shift(np.int8([1]), 100) == 101
    with pytest.raises(OverflowError):
        shift(np.int8([1]), 300)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n, c: x.reshape(n, -1) + c,
        lambda x, n, c: x[: n + 1] + c,
        lambda x, n, c: np.tile(x, n) + c,
        lambda x, n, c: x[:, None] + np.zeros(n, np.float32, like=x) + c,
    ],
)
def test_an_int_that_decides_a_shape_is_specialised(function):
    compiled, x = ge.jit(function), floats(12)
    for n, c in [(2, 1), (3, 1), (2, 5), (3, 7)]:
        assert_same(compiled(x, n, c), function(x, n, c))
    assert compiled.cache_info() == (2, 2)


def test_an_int_that_only_indexes_is_not_specialised():
    row, x = ge.jit(lambda x, i: x[i]), floats(4, 3)
    assert_same([row(x, i) for i in (0, 3, -1)], [x[0], x[3], x[-1]])
    assert row.cache_info().misses == 1


def test_nested_jit_is_fused_into_its_caller():
    inner = ge.jit(lambda x, power: x**power, static_argnums=1)
    check(lambda x: inner(x + 1, 2) - inner(x, 1), whole(5))
    assert units(lambda x: inner(x + 1, 2) - inner(x, 1), whole(5)) == ["vector"]


def test_methods():
    class Layer:
        def __init__(self, weight, scale):
            self.weight, self.scale = weight, scale

        @ge.jit
        def __call__(self, x):
            return x * self.weight * self.scale

    x = floats(100)
    first, second = Layer(floats(100, seed=1), 2), Layer(floats(100, seed=2), 2)
    assert_same([first(x), second(x), first(x=x)], [x * layer.weight * 2 for layer in (first, second, first)])
    assert first.__call__.cache_info() == (2, 1)
    first.scale, second.weight = 3, x
    assert_same([first(x), second(x)], [x * first.weight * 3, x * x * 2])
    assert [spec.name for spec in first.__call__.compile(x).inputs] == ["x"]


def test_a_method_can_be_called_through_its_class():
    class Base:
        @ge.jit
        def double(self, x):
            return x * 2

    assert_same(Base.double(Base(), floats(3)), floats(3) * 2)


def test_arguments_are_not_kept_alive():
    compiled, x = ge.jit(lambda x: x + 1, dynamic=BATCH), floats(3)
    references = [weakref.ref(x), weakref.ref(compiled(x))]
    del x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_failed_trace_caches_nothing():
    ready = []
    compiled = ge.jit(lambda x: x * ready[0])
    with pytest.raises(IndexError):
        compiled(floats(3))
    ready.append(2)
    assert_same(compiled(floats(3)), floats(3) * 2)
    assert compiled.cache_info() == (0, 1)


def test_constant_can_be_indexed_by_a_traced_value():
    table = floats(10, 4)
    check(lambda ids: ge.constant(table)[ids], np.int32([[1, -1], [9, 0]]))


def test_one_warning_for_a_numpy_scalar_that_widens():
    with pytest.warns(UserWarning, match="float64") as caught:
        check(lambda x: x * np.sqrt(2 / np.pi) + x * np.sqrt(3.0), floats(3))
    assert [warning.filename for warning in caught] == [__file__]


# Donation


def test_a_donated_array_is_returned_as_the_output():
    state = {"w": floats(50), "m": floats(50, seed=1)}
    new = check(lambda s, g: {"w": s["w"] - g * s["m"], "m": s["m"] + g}, state, floats(50, seed=2), donate_argnums=0)
    assert all(any(np.shares_memory(x, old) for old in state.values()) for x in new.values())


@pytest.mark.parametrize("dynamic", [None, {"cache": {0: "length"}}])
def test_dynamic_update_slice_is_in_place(dynamic):
    def write(cache, rows, at):
        cache = es.DynamicUpdateSlice(cache, rows * 2, [at, 0])
        return cache, cache.max(0)

    compiled, cache, expected = ge.jit(write, donate_argnums=0, dynamic=dynamic), floats(64, 8), floats(64, 8)
    for at in (0, 5, 62):
        expected[at : at + 2] = (rows := floats(2, 8, seed=at)) * 2
        result = compiled(cache, rows, at)
        assert_same(result, (expected, expected.max(0)))
        assert np.shares_memory(result[0], cache)
    assert compiled.cache_info().misses == 1
    assert compiled.compile(cache, rows, 0).report()["workspace_bytes"] < cache.nbytes


def test_the_old_contents_of_a_donated_array_can_still_be_read():
    def swap(x, at):
        return (y := es.DynamicUpdateSlice(x, x[:2] + 1, [at])), x - y, x[at]

    check(swap, floats(6), 1, donate_argnums=0)


def test_a_donated_array_may_be_updated_as_in_numpy():
    def bump(x):
        x[1:] += x[:-1]
        return x

    assert_same(ge.jit(bump, donate_argnums=0)(floats(40)), bump(floats(40)))


def test_a_donated_array_that_cannot_be_overwritten_is_copied():
    add, x = ge.jit(lambda a, b: a + b[::-1], donate_argnums=0), floats(100)
    assert_same(add(x, x), floats(100) + floats(100)[::-1])
    x.flags.writeable = False
    assert_same(add(x, floats(100)), floats(100) + floats(100)[::-1])
    assert_same(x, floats(100))
    assert_same(add(floats(200)[::2], x), floats(200)[::2] + x[::-1])


# Symbolic sizes


def test_one_compilation_serves_every_size():
    def function(x):
        steps = np.arange(x.shape[1], like=x)
        return (x + steps).reshape(-1), x[:, 1:] - x[:, :-1], x.sum(0) * x.shape[0], x.shape[0] * 2

    compiled = ge.jit(function, dynamic={"x": {0: "batch", -1: "length"}})
    for shape in [(1, 1), (3, 5), (0, 4), (2, 0), (300, 301), (3, 5)]:
        x = whole(*shape).astype(np.int64)
        assert_same(compiled(x), function(x))
    assert compiled.cache_info() == (5, 1)
    assert compiled.compile(x).inputs[0].shape == ("batch", "length")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.arange(x.shape[0]),
        lambda x: np.arange(1, len(x), dtype="f4"),
        lambda x: np.zeros(x.shape),
        lambda x: np.empty(len(x), like=x).shape[0],
        lambda x: np.zeros(np.shape(np.ones(x.shape, like=x))),
        lambda x: np.full(x.shape, 1),
        lambda x: np.eye(x.shape[0]) + np.tri(len(x)),
        lambda x: np.arange(9)[: x.shape[0]],
        lambda x: np.arange(9)[range(len(x))],
        lambda x: np.arange(9)[x.shape[0]],
        lambda x: int(np.prod(x.shape)),
        lambda x: x / math.sqrt(x.shape[0]),
    ],
)
def test_plain_numpy_takes_a_symbolic_size(function):
    compiled = ge.jit(function, dynamic=BATCH)
    model = compiled.compile(floats(2, 3))
    for x in (floats(2, 3), floats(5, 3), floats(7, 3)):
        assert_same([compiled(x), *model.run([x])], [function(x)] * 2)
    assert compiled.cache_info().misses <= 2
    assert model.variants == []


def test_dynamic_axes_of_a_pytree():
    compiled = ge.jit(lambda x, y: x[0] + x[1] + y["a"].sum(), dynamic={"x": {0: "n"}, "y.a": {0: "m"}})
    for n, m in [(2, 3), (5, 1)]:
        assert_same(compiled([floats(n)] * 2, {"a": np.ones(m, np.float32)}), floats(n) * 2 + m)
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize("first", [(3, 3), (1, 1), (1, 3)])
def test_a_size_of_one_compiles_a_broadcasting_variant(first):
    subtract = ge.jit(lambda x, y: x - y, dynamic={"x": {0: "n"}, "y": {0: "m"}})
    for n, m in [first, (5, 5), (4, 1), (1, 6), (7, 1), (1, 0), (2, 2), (1, 1)]:
        assert_same(subtract(floats(n), floats(m, seed=1)), floats(n) - floats(m, seed=1))
    assert subtract.cache_info().misses == 3


def test_an_assumed_equality_is_checked():
    compiled = ge.jit(lambda x, y, z: np.concatenate([x, y]) * z, dynamic={name: {0: name} for name in "xyz"})
    for a, b in [(2, 3), (0, 4), (6, 1)]:
        assert_same(compiled(floats(a), floats(b), floats(a + b)), np.r_[floats(a), floats(b)] * floats(a + b))
    with pytest.raises(ValueError, match=r"test_jit\.py"):
        compiled(floats(2), floats(3), floats(6))
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize(
    "function", [lambda x: x * 2 if x.shape[0] > 3 else x + 1, lambda x: x / len(x), lambda x: sum(x), np.squeeze]
)
def test_python_that_looks_at_a_symbolic_size_is_right_or_refused(function):
    compiled = ge.jit(lambda x: function(x), dynamic=BATCH)
    for size in (2, 5, 1, 2):
        try:
            result = compiled(floats(size, 2))
        except ge.GEError as error:
            assert "batch" in str(error)
        else:
            assert_same(result, function(floats(size, 2)))


# Fusion


@pytest.mark.parametrize("dynamic", [None, BATCH, {"x": {0: "batch", 1: "length"}}])
@pytest.mark.parametrize(
    ("function", "weights", "unit"),
    [(softmax, [], "vector"), (layer_norm, [(96,), (96,)], "vector"), (dense_gelu, [(96, 50), (50,)], "cube")],
)
def test_plain_numpy_is_one_task(function, weights, unit, dynamic):
    x, weights = floats(3, 37, 96), [floats(*shape) / 4 for shape in weights]
    for variant, arguments in [(function, [x, *weights]), (lambda x: function(x, *weights), [x])]:
        check(variant, *arguments, tolerance=1e-5, dynamic=dynamic)
        assert units(variant, *arguments, dynamic=dynamic) == [unit]


def test_softmax_over_a_symbolic_axis_is_one_task():
    figures = report(softmax, floats(8, 50), dynamic={"x": {0: "rows", 1: "columns"}})
    assert (len(figures["tasks"]), figures["workspace_bytes"]) == (1, 0)


def test_options_that_change_the_inputs_are_enforced():
    doubled = ge.jit(lambda x: x * 2, dynamic={"x": {0: "n"}}, input_shape={"x": [3]})
    np.testing.assert_array_equal(doubled(np.ones(3)), [2, 2, 2])
    with pytest.raises(ge.GEError, match="shape"):
        doubled(np.ones(2))


@dataclasses.dataclass(frozen=True)
class Scaled:
    values: np.ndarray
    inner: Pair | None = None

    def __post_init__(self):
        object.__setattr__(self, "values", self.values * 2)


def test_dataclasses_nest_and_fields_give_names():
    def function(state):
        return ge.scan(lambda s, row: (Scaled(s.values + row), None), Scaled(state.inner.first), state.values)[0]

    jitted = ge.jit(function, dynamic={"state.values": {0: "steps"}})
    for steps in (3, 2):
        state = Scaled(floats(steps, 4), Pair(floats(4), None))
        assert_same(jitted(state).values, function(state).values)
    assert jitted.cache_info().misses == 1
    model = jitted.compile(state)
    assert [item.name for item in (*model.inputs, *model.outputs)] == ["state.values", "state.inner.first", "values"]


def test_an_instance_may_hold_loggers_queues_and_peers():
    class Node:
        def __init__(self):
            self.log, self.queue, self.raw = logging.getLogger("node"), collections.deque([2]), bytearray([3])

        @ge.jit
        def scale(self, x):
            self.log.debug("tracing")
            return x * self.queue[0] * self.raw[0]

    nodes = [Node() for _ in range(20)]
    for node in nodes:
        node.peers = list(nodes)
    assert [node.scale(1), node.scale(1), node.scale.cache_info().misses] == [6, 6, 1]
    node.queue[0] = 5
    assert node.scale(1) == 15
    node.raw[0] = 1
    assert node.scale(1) == 5


def test_a_nested_call_returns_new_arrays():
    inner = ge.jit(lambda x: x[::-1])

    def outer(x):
        y = x + 1
        inner(y)[0] = 7
        return y

    check(outer, floats(3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ge.jit(lambda x, y: x)(1), "missing a required argument: 'y'"),
        (lambda: ge.jit(lambda x: x)(1, 2), "too many"),
        (lambda: ge.jit(lambda x: x)(1, z=2), "'z'"),
        (lambda: ge.jit(lambda p: p, static_argnames="p.mode"), "part of an argument"),
        (lambda: ge.cond(True, 1, 2), "true_fn of cond is not a function"),
        (lambda: ge.while_loop(True, abs, 0), "cond_fn of while_loop is not a function"),
        (lambda: ge.scan(divmod, 0, length=-1), "-1 steps"),
        (lambda: ge.scan(divmod, 0, length=2.0), "not an integer"),
    ],
)
def test_a_malformed_call(call, message):
    with pytest.raises(ge.GEError, match=message):
        call()


def test_a_dynamic_path_that_matches_nothing_is_logged(caplog):
    ge.jit(lambda p: p["mask"], dynamic={"p.maks": {0: "n"}})({"mask": floats(2)})
    assert "no p.maks to make dynamic" in caplog.text


def test_the_length_of_a_scan_may_be_an_argument():
    check(lambda x, n: ge.scan(lambda c, _: (c * 2, c), x, length=n), floats(2), 3)


def test_a_model_makes_no_variant_from_changed_weights():
    class Layer:
        @ge.jit(dynamic=BATCH)
        def apply(self, x):
            return x * self.weight if x.shape[0] > 1 else x + self.weight

    layer, x = Layer(), floats(2)
    layer.weight = 3
    kept, stale = layer.apply.compile(x), ge.compile(layer.apply.trace(x))
    assert_same(kept.run([x[:1]])[0], x[:1] + 3)
    layer.weight = 4
    with pytest.raises(ge.GEError, match="its state has changed"):
        stale.run([x[:1]])


def test_one_of_many_donated_arrays_is_copied_if_another_argument_shares_its_memory():
    memory = np.arange(80, dtype=np.float32).reshape(10, 8)
    step = ge.jit(lambda rows, other: [row + other for row in rows], donate_argnums=0)
    results = step(list(memory), memory[3, ::-1])
    np.testing.assert_array_equal(results, np.arange(80).reshape(10, 8) + np.arange(31, 23, -1))
    assert [np.shares_memory(row, memory) for row in results] == [k != 3 for k in range(10)]


def test_all_forms_share_one_workspace():
    compiled = ge.jit(lambda x, k: np.cumsum(x @ x.T, axis=0).sum(0) * k)
    for x in (whole(40, 3), whole(9, 3).astype(int), whole(60, 2).astype(np.float64), whole(40, 3)):
        assert_same(compiled(x, 2), compiled.__wrapped__(x, 2))
    assert (compiled.cache_info().misses, len(compiled._workspaces)) == (3, 1)
