"""Where the undecorated function raises because of values, the compiled one raises the same kind of error."""

import itertools
import math
import warnings

import numpy as np
import pytest

import ge
from ge.es_api import es_all
from tests.trace.numpy.oracle import assert_same

NAN, INF = math.nan, math.inf
V = np.arange(4.0)
KINDS = (np.linalg.LinAlgError, ZeroDivisionError, OverflowError, IndexError, ValueError)


def put(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def parsed(source):
    return eval(f"lambda v, a: {source}", {"np": np, "ge": ge, "es": es_all, "put": put, "math": math})


def outcome(function, *arguments):
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return function(*arguments)
    except KINDS as error:
        return error


def assert_same_outcome(function, compiled, *arguments):
    """Whether both raised."""
    expected, actual = outcome(function, *arguments), outcome(compiled, *arguments)
    if isinstance(expected, Exception):
        assert isinstance(actual, next(kind for kind in KINDS if isinstance(expected, kind))), (actual, expected)
        assert isinstance(actual, ge.GEError) or repr(actual) == repr(expected)
        return True
    assert not isinstance(actual, Exception), actual
    assert_same(np.asarray(actual), np.asarray(expected), zero_signs=False)
    return False


# An expression of the vector v and of a; a value of a that is good; and one that is bad.
CASES = [
    ("np.linalg.inv(a)", np.eye(2), np.ones((2, 2))),
    ("np.linalg.solve(a, v)", np.eye(4) + 1, np.zeros((4, 4))),
    ("np.linalg.cholesky(a)", np.eye(2), -np.eye(2)),
    ("np.average(v, weights=a)", V, V - 1.5),
    ("np.average(np.stack([v, v]), 1, a)", np.ones((2, 4)), np.stack([V, V * 0])),
    ("v * (1 / a)", 2, 0),
    ("v * (1.0 % a)", 2.0, -0.0),
    ("v * a**400", 2.0, 10.0),
    ("v * (1 >> a)", 0, -1),
    ("np.nanargmax(a)", np.array([NAN, 1]), np.array([NAN, NAN])),
    ("np.nanargmin(a, 1)", np.array([[NAN, 1], [2, 3]]), np.array([[NAN, NAN], [2, 3]])),
    ("np.quantile(v, a)", 1.0, 1.5),
    ("np.quantile(v, a)", np.array([0, 0.3]), np.array([0, NAN])),
    ("np.percentile(v, a)", 30, -1),
    ("np.repeat(v, a)", 2, -1),
    ("np.repeat(v, a)", np.array([1, 0, 2, 1]), np.array([1, -1, 2, 1])),
    ("np.bincount(a)", np.array([1, 3]), np.array([-1, 3])),
    ("np.bincount(a, v)", np.array([1, 3, 0, 0]), np.array([-1, -3, -1, -1])),
    ("np.unravel_index(a, (2, 3))[0]", np.array([5]), np.array([6])),
    ("np.searchsorted(v, 1.5, sorter=a)", np.arange(4), np.full(4, -1)),
    ("np.arange(0, 4, a, like=v)", 2, 0),
    ("np.split(v, a)[0]", 2, 0),
    ("np.partition(v, a)", 3, 4),
    ("v[v > a].max()", 1.0, 5.0),
    ("v[v > a].argmin()", 1.0, 5.0),
    ("v[v > a][0]", 1.0, 5.0),
    ("put(v, v > a, v[:2])", 1.0, 0.0),
    ("v[a]", -4, 4),
    ("v[a]", np.array([3, -4]), np.array([0, -5])),
    ("v.reshape(2, 2)[a, a]", np.array([1, 0]), np.array([2, 0])),
    ("np.take(v, a)", np.array([3]), np.array([4])),
    ("np.take_along_axis(v, a, 0)", np.array([3]), np.array([4])),
    ("put(v, a, 1)", 3, 4),
    ("np.pad(v.astype(np.int8), 1, constant_values=(a, 0))", 1.0, 300.0),
    ("put(v, a, 1)", np.array([3, 0]), np.array([3, 4])),
    ("np.where(True, v[0], v[a])", 3, 4),
    ("np.stack([v[a], v[0]])[1]", 3, 4),
    ("v[a][:0]", np.array([3]), np.array([4])),
    ("np.concatenate([v, v[a][:0]])", np.array([3]), np.array([4])),
    ("v[a] ** 0", 3, 4),
    ("np.zeros_like(v[a])", 3, 4),
    ("es.DynamicSlice(v, a, [2])", 2, 3),
    ("v.astype(int) ** a", np.array([2]), np.array([-1])),
    ("v.astype(np.int8) + a", 127, 128),
    ("put(v.astype(np.int8), 0, a)", 127.9, 128.0),
    ("put(v.astype(int), 0, a)", -1.5, NAN),
    ("put(v.astype(int), slice(None), a[0])", np.array([1.5]), np.array([INF])),
    ("put(v.astype(np.int8), 0, a)", np.int64(-128), np.int64(300)),
    ("put(v.astype(np.uint8), v > 1, a)", 255.0, -1.0),
    ("np.array([a, 1], np.int8, like=v)", 127, 128),
    ("np.array(a, np.int8, like=v)", 127, 128),
    ("v.astype(int).max(initial=a)", 7.0, NAN),
    ("v * math.floor(a[0])", np.array([1.5]), np.array([NAN])),
    ("ge.cond(v[1] > 0, lambda: v[a], lambda: v[0])", 3, 4),
    ("ge.cond(v[1] > 0, lambda: (v[a], v[1])[1], lambda: v[0])", 3, 4),
    ("ge.scan(lambda c, i: (c + v[i], None), v[0], a)[0]", np.array([3, 0]), np.array([0, 4])),
    ("ge.scan(lambda c, i: ((v[i], c)[1], None), v[0], a)[0]", np.array([3, 0]), np.array([0, 4])),
    ("ge.while_loop(lambda n: n > 0, lambda n: n - 1 - 0 // (n - 5), a)", 4, 6),
]


@pytest.mark.parametrize("template", ["{}", "({}, v)[1]"], ids=["used", "unused"])
@pytest.mark.parametrize(("source", "good", "bad"), CASES, ids=[case[0] for case in CASES])
def test_errors_are_raised_whether_or_not_the_result_is_used(template, source, good, bad):
    function = parsed(template.format(source))
    compiled = ge.jit(function)
    assert [assert_same_outcome(function, compiled, V, a) for a in (good, bad, good)] == [False, True, False]


@pytest.mark.parametrize(
    ("source", "bad"),
    [
        ("np.linalg.inv(a)[0, 0]", np.ones((2, 2))),
        ("np.average(v, weights=a)", V * 0),
        ("v[0] + 1 / a", 0),
        ("v[0] + a // 0", 1),
        ("v[0] + 1 / 0", 0),
        ("v[a]", 4),
        ("(v[a], v[0])[1]", 4),
        ("v[4]", 0),
        ("v[0] + np.linalg.inv(np.ones((2, 2)))[0, 0]", 0),
    ],
)
@pytest.mark.parametrize("dynamic", [None, {"v": {0: "n"}}])
def test_only_the_branch_that_runs_raises(source, bad, dynamic):
    function = parsed(f"ge.cond(v[0] > 0, lambda: {source}, lambda: v[1])")
    compiled = ge.jit(function, dynamic=dynamic)
    assert [assert_same_outcome(function, compiled, v, bad) for v in (V, V + 1, V)] == [False, True, False]


def test_a_branch_that_fails_for_some_sizes_runs_for_others():
    function = parsed("ge.cond(a > 0, lambda: v[4], lambda: v[1])")
    compiled = ge.jit(function, dynamic={"v": {0: "n"}})
    for size, a in itertools.product([4, 6, 3, 5], [1, 0]):
        assert assert_same_outcome(function, compiled, np.arange(size), a) == (a > 0 and size <= 4)


def test_a_branch_can_avoid_an_empty_array():
    by_size = parsed("ge.cond(v.shape[0] > 0, lambda: v.argmax(), lambda: np.int64(-1))")
    assert [ge.jit(by_size, dynamic={"v": {0: "n"}})(v, 0) for v in (V, V[:0])] == [3, -1]
    by_mask = ge.jit(parsed("(lambda kept: ge.cond((v > a).any(), kept.min, lambda: -v[1]))(v[v > a])"))
    assert [by_mask(V, a) for a in (1.5, 9.0)] == [2, -1]


@pytest.mark.parametrize("source", ["np.tri(2, k=a, like=v)", "np.roll(v[:3], -a - 1)", "np.linspace(a, -a, 3)"])
def test_a_huge_int_argument_does_not_wrap_inside_a_function(source):
    assert not assert_same_outcome(parsed(source), ge.jit(parsed(source)), V, 2**63 - 1)


def test_a_huge_unsigned_index_does_not_count_from_the_end():
    with pytest.raises(IndexError):
        ge.jit(parsed("put(v, a, 1)"))(V, np.uint64(2**64 - 1))


def test_an_error_comes_before_those_that_it_would_cause():
    with pytest.raises(ZeroDivisionError):
        ge.jit(parsed("v[1 // a + 9]"))(V, 0)


def awkward_matrices():
    rng = np.random.default_rng(0)
    yield np.arange(1.0, 10).reshape(3, 3)
    for _ in range(60):
        a, u = rng.normal(size=(3, 3)), rng.integers(-5, 6, (3, 2)).astype(float)
        yield from (a, a[[0, 1, 0]], a[:, [0, 1, 1]], u @ u.T, a[:, :2] @ a[:, :2].T, a @ a.T, a * [1, 1e-200, 1e200])
    for value, place in itertools.product([NAN, INF, -INF, 0], np.ndindex(3, 3)):
        yield from (put(np.eye(3) + 1, place, value), put(np.zeros((3, 3)), place, value))


@pytest.mark.parametrize(
    "source",
    ["inv(a)", "solve(a, v[:3])", "cholesky(a)", "det(a)", "slogdet(a)[0]", "slogdet(a)[1]", "inv(a.astype('f4'))"],
)
def test_linear_algebra_fails_exactly_when_numpys_does(source):
    function = parsed(f"np.linalg.{source}")
    compiled = ge.jit(function)
    for a in awkward_matrices():
        expected, actual = outcome(function, V, a), outcome(compiled, V, a)
        assert isinstance(actual, np.linalg.LinAlgError) == isinstance(expected, np.linalg.LinAlgError), a
        if not isinstance(expected, Exception):
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-12 * (np.ndim(expected) > 0), err_msg=str(a))


def test_one_singular_matrix_fails_a_saved_batch(tmp_path):
    batch = np.stack([np.eye(3) + k for k in range(5)])
    ge.jit(lambda a: np.linalg.inv(a), dynamic={"a": {0: "batch"}}).compile(batch).save(tmp_path / "inverse.om")
    model = ge.load(tmp_path / "inverse.om")
    np.testing.assert_allclose(model.run([batch])[0], np.linalg.inv(batch))
    assert model.report()["estimated_us"] > 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        model.run([put(batch, 3, 1)[1:]])


def test_an_index_that_is_used_is_checked_only_once():
    assert "Assert" not in ge.jit(parsed("v[a] + put(v, a, 1)")).compile(V, 1).report()["op_counts"]


@pytest.mark.parametrize("source", [np.float16, np.float32, np.float64, "bfloat16"])
def test_floats_that_do_not_fit_are_cast_as_numpy_casts_them(source):
    values = [NAN, INF, -INF, -1.5, -300, 7e4, 3e9, -3e9, 5e9, -5e9, 1e19, -1e19, 3e19, 2.0**31, 2.0**63, 255.5]
    targets = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]

    def cast(x):
        return [y.astype(target) for y in (x, ge.constant(x0), np.where(x == x, x0[6], x0[0])) for target in targets]

    with np.errstate(all="ignore"):
        x0 = np.array(values).astype(source)
        expected = cast(x0)
    for actual, wanted in zip(ge.jit(cast)(x0), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize(("shape", "axis"), [((1 << 20,), None), ((64, 768), 1), ((20000, 8), 0)])
def test_spreads_are_as_accurate_as_numpys(shape, axis):
    compiled = ge.jit(lambda x: (x.var(axis), x.std(axis, ddof=1), np.nanvar(x, axis)))
    for centre, spread in [(1e4, 1e-2), (1e6, 1), (0.1, 0), (0, 1)]:
        x = np.random.default_rng(0).normal(centre, spread, shape).astype(np.float32)
        for ours, theirs, exact in zip(
            compiled(x), compiled.__wrapped__(x), compiled.__wrapped__(x.astype(float)), strict=True
        ):
            assert abs(ours - exact).max() <= 2 * abs(theirs - exact).max() + 3e-7 * exact.max()
