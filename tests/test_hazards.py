"""Faults that other graph compilers have shipped. Each test is named for one."""

import dataclasses
import itertools
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import ge
from ge.device import host
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from tests.device.runtime.processes import finished, output_of, started
from tests.model.checks import assert_same, check, floats, report, units, whole
from tests.tracing import record

SPECIALS = np.float32([0.0, -0.0, 1.0, -1.5, np.inf, -np.inf, np.nan, 1e-45, 3e38])
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses CPU affinity and /proc")


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


# Rewrites


def test_no_op_that_changes_the_type_is_kept():
    check(lambda x: (x + np.zeros((2, 3), np.float32), x * np.ones((3, 3), np.float32), x * np.ones(3)), floats(3))
    check(lambda x: (x * 1.0, x / 1, x + 0.0, x + np.zeros((2, 3), np.int64)), np.int32([1, 2, 3]))


def test_signed_zero_survives():
    check(lambda x: (1 / (x + 0.0), x + 0.0, x + -0.0, x - 0.0, x * 0.0, x * -0.0, -x, 0 - x, abs(x)), SPECIALS)


def test_real_number_algebra_is_not_applied_to_floats():
    check(lambda x: (x * 0, x - x, x / x, (1 - x) + 1e-9, (x + 1e8) - 1e8, x * 4 / 4, x / 3, x == x), SPECIALS)


def test_nearly_neutral_constant_is_kept():
    check(lambda x: (x + 1e-9, x * 0.999995, x / 1.000001), np.float32([0, 1e-9, 1]))


def test_cast_pair_is_not_dropped():
    def round_trips(x):
        return [x.astype(dtype).astype(x.dtype) for dtype in (np.float16, ml_dtypes.bfloat16, np.int32, bool)]

    check(round_trips, np.float32([2049, 1.5, 0]))
    check(round_trips, np.int64([2049, 257, 0]))


def test_shared_intermediate_is_computed_once():
    def both(a, b, c):
        return (t := a @ b), t + c

    arguments = whole(16, 16), whole(16, 16, seed=1), whole(16)
    check(both, *arguments)
    assert units(both, *arguments).count("cube") == 1


@pytest.mark.parametrize(("rows", "inner", "columns"), [(4, 3, 5), (4, 0, 5), (20, 20, 20), (20, 0, 20)])
def test_bias_broadcasts_as_if_unfused(rows, inner, columns):
    for shape in [(rows, 1), (columns,), (2, rows, columns)]:
        check(lambda a, b, c: a @ b + c, whole(rows, inner), whole(inner, columns, seed=1), floats(*shape))


def test_bias_is_added_when_a_symbolic_inner_size_is_zero():
    layer = ge.jit(lambda a, b, c: a @ b + c, dynamic={"a": {1: "k"}, "b": {0: "k"}})
    for k in (20, 0):
        a, b, c = whole(20, k), whole(k, 20), floats(20)
        assert_same(layer(a, b, c), a @ b + c)


def test_expanded_constant_stays_lazy():
    def total(x):
        huge = es.Tile(ge.constant(np.arange(10, dtype=np.int32)), [10**4, 10**3]) + 1
        return (huge * x).sum(), (es.Fill([10**4, 10**4], 2.0) * 3)[5, :3] + x

    figures = report(total, np.int32(2))
    assert figures["weight_bytes"] + figures["workspace_bytes"] < 2**21
    first, second = ge.jit(total)(np.int32(2))
    assert (first, second.tolist()) == (2 * 55 * 10**7, [8, 8, 8])


# Fusion


def test_fusion_makes_no_cycle():
    def residual(x, w):
        return (a := np.exp(x)) + a @ w

    check(residual, floats(40, 40), floats(40, 40, seed=1), tolerance=1e-4)


@pytest.mark.parametrize("view", [np.s_[..., 0, 0], np.s_[..., 2], np.s_[..., 1, :], np.s_[..., ::-1, ::2]])
def test_product_is_right_through_any_view(view):
    a, b = whole(3, 24, 20) + 0.25, whole(20, 24) + 0.25
    check(lambda a, b: (a @ b)[view], a, b)
    check(lambda a, b: (a[0] @ np.broadcast_to(b[:, :1], b.shape))[view], a, b)
    check(lambda a, b: (np.broadcast_to(a[0, 0], (24, 20)) @ b)[view], a, b)


@pytest.mark.models
def test_long_chain_does_not_recurse():
    def chain(x, y):
        for _ in range(5000):
            x = x * y + 1
        return x

    x, y = np.int32([1, 2, 3]), np.int32([3, 5, 7])
    model = ge.jit(chain).compile(x, y)
    assert_same(model.run([x, y]), [chain(x, y)])
    assert model.report()["host_kernels"] <= 100


@pytest.mark.parametrize("side", [lambda x: x * 3, lambda x: x.T, lambda x: np.roll(x, 1), lambda x: x.max(0)])
def test_stacked_diamonds_do_not_blow_up(side):
    def diamonds(x):
        for _ in range(50):
            x = (x + 1) ^ side(x)
        return x

    x = np.arange(16, dtype=np.int32).reshape(4, 4)
    model = ge.jit(diamonds).compile(x)
    assert_same(model.run([x]), [diamonds(x)])
    assert model.report()["host_kernels"] <= 150


# Numerics


def test_nan_is_seen_and_propagates():
    x = floats(67, 67)
    np.fill_diagonal(x[:60], np.nan)  # in every lane, and in the tail
    check(lambda x: (np.isnan(x), x != x, ~(x < 0), np.maximum(x, 0), np.minimum(0, x), np.clip(x, 1, 2)), x)
    check(lambda x: (x.max(0), x.max(1), x.min(1), x.max(), x.argmax(1), x.argmin(0)), x)
    assert_same(ge.jit(es.Relu)(x), np.maximum(x, 0))


def test_recomputed_product_rounds_alike():
    x = np.float32(3e10) + floats(5, 37) * np.float32(1e4)
    assert np.isfinite(check(lambda x: softmax(x * 0.3), x, tolerance=1e-6)).all()


def test_masked_softmax():
    x = floats(3, 200)
    x[0, :150] = x[1] = -np.inf
    for result in (check(softmax, x, tolerance=1e-6), ge.jit(es.SoftmaxV2)(x)):
        assert not result[0, :150].any()
        assert np.isnan(result).any(1).tolist() == np.isnan(result).all(1).tolist() == [False, True, False]


def test_accumulator_is_strong_enough():
    ones = np.ones(2**25, np.float32)
    assert ge.jit(np.sum)(ones) == 2**25
    assert ge.jit(lambda x: x.sum(), dynamic={"x": {0: "n"}})(ones) == 2**25
    assert ge.jit(np.var)(np.float32([10000, 10001, 10002])) == np.float32(2 / 3)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        assert_same(ge.jit(lambda x: x.sum(0))(np.ones((4096, 3), dtype)), np.full(3, 4096, dtype))


@pytest.mark.parametrize(("dtype", "large"), [(np.float16, 2048), (ml_dtypes.bfloat16, 256)])
def test_fused_half_precision_rounds_every_step(dtype, large):
    a, b = np.full(19, large, dtype), np.ones(19, dtype)
    assert not check(lambda a, b: (a + b) - a, a, b).any()
    assert check(lambda a, b: (a + b) - a, a.astype(np.float32), b).all()


@pytest.mark.parametrize("length", [5, 7, 33, 65])
def test_spare_lanes_neither_count_nor_trap(length):
    x = np.arange(1, length + 1, dtype=np.int8)
    check(lambda x: (x.min(), (-x).max(), x.all(), (x + 1).sum(), (x | 1).prod(), x.argmin(), 100 % x, 100 // x), x)
    assert_same(ge.jit(lambda x, at: x[at - 1])(x, np.full(length, length)), np.full(length, x[-1]))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integer_division_does_not_trap(dtype):
    lowest = np.iinfo(dtype).min
    a, b = dtype([lowest, 7, -7, 7, 0]), dtype([-1, 0, 2, -2, 0])
    quotient, *_ = check(lambda a, b: (a // b, a % b, np.fmod(a, b), a // -1, a // 0, a % 0, a // 2), a, b)
    assert quotient.tolist() == [lowest, 0, -4, -4, 0]


def test_rules_are_numpys_and_not_numbas():
    check(lambda x: (x * 0.1, 1.0 / x, np.maximum(0, x - 1)), SPECIALS)
    assert check(lambda x: x + x, np.int8([100])) == -56


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_literal_keeps_its_bits(dtype):
    literals = [1 / 3, np.inf, -np.inf, np.nan, -0.0, float(np.finfo(dtype).smallest_subnormal), 1 + 2**-52]
    check(lambda x: [x * literal for literal in literals], np.array([1, -1], dtype))


def test_wide_integer_literal_keeps_its_bits():
    check(lambda x, y: (x + (2**63 - 2), x + -(2**63), y + (2**64 - 2)), np.int64([1]), np.uint64([1]))


# Indexing


@pytest.mark.parametrize("count", [3, 500_000])
@pytest.mark.parametrize("bad", [10, -11, 2**40, -(2**63)])
def test_bad_index_is_an_error(count, bad):
    def scatter(x, at):
        y = x.copy()
        y[at] = 1
        return y

    x, at = floats(10), np.zeros(count, np.int64)
    for function in (lambda x, at: x[at] * 2, scatter):
        compiled, at[-2] = ge.jit(function), bad
        with pytest.raises(IndexError, match=str(bad)):
            compiled(x, at)
        at[-2] = -10
        assert_same(compiled(x, at), function(x, at))


@pytest.mark.parametrize("dynamic", [None, {"x": {0: "n"}}])
def test_gather_from_an_empty_axis(dynamic):
    gather = ge.jit(lambda x, at: x[at], dynamic=dynamic)
    with pytest.raises(IndexError):
        gather(floats(0, 3), np.int64([0]))
    assert gather(floats(0, 3), np.int64([])).shape == (0, 3)


def test_huge_unsigned_index_does_not_wrap():
    with pytest.raises(IndexError):
        ge.jit(lambda x, at: x[at])(floats(4), np.uint64([2**63 + 1]))


@pytest.mark.parametrize("dynamic", [None, {"x": {0: "rows", 1: "columns"}}])
def test_offset_past_two_to_the_31(dynamic):
    x = np.zeros((2**11 + 8, 2**20), np.int8)  # its pages stay untouched
    x[-1, -3:], x[-2, 5] = (1, 2, 3), 4

    def corners(x, rows, flat):
        return x[-1, -20:] + 1, x[:, 5] + 1, x[rows, -1], x.ravel()[flat], x[::-1, ::-1][:2, :3].sum()

    check(corners, x, np.int32([0, 2**11 + 7]), np.int64([x.size - 1, -2]), dynamic=dynamic)


def test_index_simplifier_agrees_with_brute_force():
    def shuffles(x):
        return [
            x.reshape(first).transpose(order).reshape(second)[::-1, 1::2].T.ravel()
            for first, second in [((2, 3, 4), (4, 6)), ((4, 2, 3), (3, 8)), ((2, 6, 2), (12, 2))]
            for order in itertools.permutations(range(3))
        ]

    def residues(x):
        i = np.arange(24, like=x)
        return (i // 2 * 2) % 4, (i - 7) // 3 % 5, (i % 6) // 4, np.tile(np.repeat(x[:4:2], 2), 3), x[(i // 2 * 2) % 4]

    check(shuffles, np.arange(24))
    check(residues, np.arange(24))


def test_strided_input_is_like_a_contiguous_copy():
    x, function = floats(6, 6), ge.jit(lambda x: x * np.arange(6, dtype=np.float32))
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(6, 6)
    for view in (x, x[::-1], x.T, np.broadcast_to(x[0], (6, 6)), floats(12, 12)[::2, ::-2], unaligned, x.astype(">f4")):
        assert_same(function(view), view * np.arange(6, dtype=np.float32))


# Memory


def test_a_models_output_is_never_an_input_or_a_constant():
    x, weight = floats(4), floats(400)
    model = ge.jit(lambda x: (x, x * 1, x.reshape(2, 2), (y := x + 1), y, weight, ge.constant(weight))).compile(x)
    expected = [x.copy(), x.copy(), x.reshape(2, 2).copy(), x + 1, x + 1, weight.copy(), weight.copy()]
    for _ in range(2):
        results = model.run([x])
        assert_same(results, expected)
        assert not any(np.shares_memory(a, b) for a, b in itertools.combinations([*results, x, weight], 2))
        for result in results:
            result[...] = 9


def test_output_is_not_in_the_arena():
    def step(s):
        return np.cumsum(s, 0).T % 5

    compiled, x = ge.jit(step), whole(9, 9)
    state = first = compiled(x)
    expected = step(x)
    for _ in range(4):
        state, expected = compiled(state), step(expected)
    assert_same((first, state), (step(x), expected))


@pytest.mark.parametrize("size", [5, 300])
@pytest.mark.parametrize(
    "function",
    [lambda t: t + t.T, lambda t: t + np.flip(t), lambda t: t - t[0], lambda t: t @ t, lambda t: (t + 1, t.T * 2)],
)
def test_in_place_only_for_same_index_reads(function, size):
    check(function, whole(size, size), donate_argnums=0)
    check(lambda x: function(np.cumsum(x, 1) % 4), whole(size, size))


def test_view_extends_the_lifetime_of_its_base():
    def function(x):
        view = np.cumsum(x, 0).reshape(-1)[::-1]
        later = np.cumsum(np.cumsum(np.cumsum(x, 1), 0), 1)
        return view + later.ravel()

    check(function, whole(8, 8))


def test_unused_output_owns_its_space():
    def function(x):
        kept = np.cumsum(x, 0)
        (first, _), _ = ge.scan(lambda s, row: ((s[0] + s[1], s[1] - row), s[0] * 2), (x[0], x[1]), x)
        return kept + first

    check(function, whole(8, 8))


@pytest.mark.parametrize("size", [3, 3000])
def test_host_array_is_taken_as_handed_over(size):
    weight, x, builder = np.ones(size, np.float32), floats(size), GraphBuilder()
    model = ge.jit(lambda x: x + weight).compile(x)
    graph = builder.build(builder.create_input(shape=[size]) + builder.create_const(weight))
    weight[:] = 5
    assert_same([*model.run([x]), *ge.compile(graph).run([x])], [x + 1, x + 1])


def test_array_that_changes_during_the_trace_is_taken_each_time():
    def function(x):
        scratch = np.zeros(3, np.float32)
        for position in range(3):
            scratch[position] = position + 1
            x = x + scratch
        return x

    check(function, floats(3))


# Caches


@pytest.mark.parametrize("wrap", [lambda c: c, lambda c: (c,), lambda c: ("a", (c,))])
def test_equal_static_values_are_told_apart(wrap):
    def scale(x, c):
        while isinstance(c, tuple):
            c = c[-1]
        return x * c

    compiled, x = ge.jit(scale, static_argnums=1), np.array([True, False])
    for c in (1, 1.0, True, np.float32(1), 0.0, -0.0, float("nan"), float("nan")):
        assert_same(compiled(x, wrap(c)), x * c)
    assert compiled.cache_info() == (1, 7)


def test_changed_static_object_is_not_stale():
    @dataclasses.dataclass
    class Settings:
        scales: list

    compiled, x, settings = ge.jit(lambda x, s: x * s.scales[0], static_argnums=1), floats(3), Settings([2])
    assert_same(compiled(x, settings), x * 2)
    settings.scales[0] = 3
    assert_same(compiled(x, settings), x * 3)


def test_a_constant_is_captured_until_the_cache_is_cleared():
    scale, x = np.float32([2]), floats(3)
    compiled = ge.jit(lambda x: x * ge.constant(scale))
    compiled(x)
    scale[0] = 3
    assert_same(compiled(x), x * 2)
    compiled.clear_cache()
    assert_same(compiled(x), x * 3)


def test_a_packed_filter_is_compared_at_each_call_until_it_changes():
    x, weight = whole(1, 64, 6, 6), whole(64, 64, 3, 3)

    def convolve(x):
        return es.Conv2D(x, weight * 2, strides=[1, 1, 1, 1], pads=[1] * 4, data_format="NCHW")

    compiled = ge.jit(convolve)
    for step in range(4):
        assert_same([compiled(x), compiled(x)], [convolve(x)] * 2, 1e-2)
        assert compiled.cache_info().misses == min(step + 1, 2)
        weight[40, 33, 1, 1] += 9


def test_kernel_key_covers_dtypes_outputs_and_constants():
    for dtype in (np.int32, np.uint32, np.float32, np.float16, ml_dtypes.bfloat16):
        x = np.array([-7, 5, 9]).astype(dtype)
        check(lambda x: (x + x) // x, x)
        check(lambda x: ((y := x + x) // x, y), x)
    for constant in (0.0, -0.0, 1.0, 1.0 + 2**-52):
        check(lambda x, constant=constant: x * constant, np.ones(3))


def test_kernel_key_covers_the_cpu(tmp_path, monkeypatch):
    if not host.TARGETS["sse4"].features < host.target().features:
        pytest.skip("this CPU has no second target")
    monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path))
    check(lambda x: x * 3, floats(50))
    native = len(list(tmp_path.rglob("*.kernel")))
    monkeypatch.setenv("GE_CPU_TARGET", "sse4")
    check(lambda x: x * 3, floats(50))
    assert len(list(tmp_path.rglob("*.kernel"))) == 2 * native > 0


SQUARES = "print(ge.jit(lambda x: (x * x).sum())(np.arange(10)), 'numba' in sys.modules)"


def test_two_writers_share_the_disk_cache(tmp_path):
    with started(SQUARES, GE_CACHE_DIR=tmp_path) as first, started(SQUARES, GE_CACHE_DIR=tmp_path) as second:
        assert [finished(child)[0].split()[0] for child in (first, second)] == ["285", "285"]
    assert output_of(SQUARES, GE_CACHE_DIR=tmp_path) == "285 False"
    assert {path.suffix for path in tmp_path.rglob("*.*")} == {".kernel"}


def test_killed_writer_leaves_no_entry(tmp_path):
    with started(f"os.replace = lambda *paths: os.kill(os.getpid(), 9)\n{SQUARES}", GE_CACHE_DIR=tmp_path) as child:
        finished(child, -signal.SIGKILL)
    assert not list(tmp_path.rglob("*.kernel"))
    assert output_of(SQUARES, GE_CACHE_DIR=tmp_path) == "285 True"


def test_damaged_cache_entry_is_a_miss(tmp_path):
    output_of(SQUARES, GE_CACHE_DIR=tmp_path)
    first, second, third, *_ = paths = sorted(tmp_path.rglob("*.kernel"))
    sound = [path.read_bytes() for path in paths]
    first.write_bytes(sound[0][:-100])
    second.write_bytes(sound[1][:200] + bytes([sound[1][200] ^ 1]) + sound[1][201:])
    third.write_bytes(sound[0])  # sound, but another kernel's
    assert output_of(SQUARES, GE_CACHE_DIR=tmp_path) == "285 True"
    assert [path.read_bytes() for path in paths] == sound


def test_unwritable_cache_is_only_a_warning(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path / "file"))
    check(lambda x: x + 1, floats(3))
    assert "GE_CACHE_DIR" in caplog.text


# Tracing and threads


def test_escaped_tracer_is_an_error():
    leaked, x = [], floats(3)
    record(lambda x: leaked.append(x * 2) or x, x)
    uses = [lambda: leaked[0] + 1, lambda: ge.jit(lambda y: y + leaked[0])(x), lambda: ge.jit(abs)(leaked[0])]
    for use in [*uses, lambda: np.asarray(leaked[0]), lambda: es.Relu(leaked[0])]:
        with pytest.raises(ge.GEError, match=r"test_hazards\.py:\d+"):
            use()


def test_tracer_escaped_from_a_branch_is_an_error():
    def function(x):
        leaked = []
        ge.cond(x[0] > 0, lambda: leaked.append(x * 2) or x, lambda: x)
        return leaked[0] + 1

    with pytest.raises(ge.GEError, match=r"test_hazards\.py:\d+"):
        ge.jit(function)(floats(3))


def test_captured_outer_tracer_gives_no_stale_hit():
    held = {}
    inner = ge.jit(lambda y: y + held["x"])

    def branch():
        return held["x"] * 2

    def step(carry, row):
        return carry + held["x"] * row, None

    def outer(x):
        results = []
        for held["x"] in (x, x * 3):
            results += [inner(x), ge.cond(x[0] < 99, branch, lambda: x), ge.scan(step, x, x)[0]]
        return results

    for x in (np.int32([1, 2, 3]), np.int32([4, 5, 6]), np.int32([7, 8])):
        expected = [y for k in (1, 3) for y in (x + k * x, 2 * k * x, x + k * x * x.sum(dtype=np.int32))]
        assert_same(ge.jit(outer)(x), expected)


def test_eight_threads_trace_at_once():
    wait = np.frompyfunc(threading.Barrier(8).wait, 1, 1)  # a ufunc of constants is called while it is traced

    def work(number):
        def function(x):
            y = x + number
            wait(60)  # every thread is now in the middle of its trace
            return y * x

        return ge.jit(function)(np.arange(5))

    with ThreadPoolExecutor(8) as threads:
        assert_same(list(threads.map(work, range(8))), [(np.arange(5) + k) * np.arange(5) for k in range(8)])


def test_eight_threads_call_one_function():
    def function(x):
        return np.cumsum(x @ x.T, 0).T + 1

    compiled, barrier = ge.jit(function, dynamic={"x": {0: "n"}}), threading.Barrier(8)

    def work(number):
        x = whole(150 + number % 3, 40, seed=number)
        expected = function(x)
        barrier.wait(60)
        return all(np.array_equal(compiled(x), expected) for _ in range(50))

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(8)))
    assert compiled.cache_info().misses == 1


PARALLEL = """
def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("ge-")]

def call(function=ge.jit(lambda x: x * 2 + 1), x=np.arange(1 << 20)):
    assert np.array_equal(function(x), x * 2 + 1)
"""


@needs_linux
def test_pool_is_rebuilt_after_a_fork():
    script = """
call()
if (child := os.fork()) == 0:
    import signal
    signal.alarm(60)
    call()
    call(ge.jit(lambda x: x + x + 1))
    os._exit(len(workers()))
status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
call()
print(status, len(workers()))
"""
    assert output_of(PARALLEL + script, GE_NUM_THREADS=3) == "2 2"


@needs_linux
def test_pool_is_sized_to_the_cpus_allowed():
    script = f"os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); call(); print(len(workers()))"
    assert output_of(PARALLEL + script) == "0"


@needs_linux
def test_idle_workers_sleep_and_wake():
    script = """
def activity():
    texts = [open(f"/proc/self/task/{thread.native_id}/status").read() for thread in workers()]
    return [line for text in texts for line in text.splitlines() if line.startswith("State") or "ctxt" in line]

def at_rest():
    for _ in range(300):
        before = activity()
        time.sleep(0.1)
        if before == activity() and "running" not in str(before):
            return before
    sys.exit("the workers never sleep")

call()
first = at_rest()
call()
print(len(workers()), at_rest() != first)
"""
    assert output_of(PARALLEL + script, GE_NUM_THREADS=3) == "2 True"
