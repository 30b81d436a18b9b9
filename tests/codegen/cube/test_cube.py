"""Matrix products against float64 NumPy."""

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import bfloat16

import ge
from tests.model.checks import host_units

pytestmark = pytest.mark.usefixtures("every_target")
rng = np.random.default_rng(0)


def whole(*shape, dtype=np.float32):
    """Small integers, so that every order of summation gives the same, exact result."""
    return rng.integers(-3, 4, shape).astype(dtype)


def units(function, *arrays):
    return host_units(function.compile(*arrays))


SHAPES = [
    (1, 40, 50),
    (2, 7, 33),
    (5, 64, 16),
    (6, 3, 17),
    (13, 129, 31),
    (64, 40, 200),
    (131, 70, 259),
    (30, 4500, 40),
]
SHAPES += [(1100, 9, 20), (0, 5, 3), (4, 0, 3), (3, 5, 0), (40, 30, 1), (64, 300, 48), (400, 2100, 150)]
LAYOUTS = {
    "plain": (lambda a, b: a @ b, False, False),
    "left transposed": (lambda a, b: a.T @ b, True, False),
    "right transposed": (lambda a, b: a @ b.T, False, True),
    "both transposed": (lambda a, b: a.T @ b.T, True, True),
    "result transposed": (lambda a, b: (a @ b).T, False, False),
}


def operands(m, k, n, flip_a, flip_b):
    return whole(*((k, m) if flip_a else (m, k))), whole(*((n, k) if flip_b else (k, n)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_symbolic_kernel_serves_every_shape(layout):
    function, flip_a, flip_b = LAYOUTS[layout]
    axes = {"a": dict(enumerate("km" if flip_a else "mk")), "b": dict(enumerate("nk" if flip_b else "kn"))}
    compiled = ge.jit(function, dynamic=axes)
    for shape in SHAPES:
        a, b = operands(*shape, flip_a, flip_b)
        np.testing.assert_array_equal(compiled(a, b), function(a, b), strict=True)
    assert compiled.cache_info().misses == 1


@pytest.mark.parametrize(("rows", "columns", "parts"), [(600, 1280, 1), (602, 1280, 2), (600, 1281, 1), (5, 1280, 1)])
def test_only_the_parts_of_the_tile_that_a_shape_reaches_are_compiled(rows, columns, parts):
    a, b = whole(rows, 40), whole(40, columns)
    model = ge.jit(lambda a, b: a @ b).compile(a, b)
    np.testing.assert_array_equal(model.run([a, b])[0], a @ b, strict=True)
    assert len(model.program.kernels) == 1 + parts


@pytest.mark.parametrize("columns", [16, 48, 57, 96, 113, 144, 169])
def test_each_set_of_widths(columns):
    """There is work enough for the columns to be cut into blocks."""
    a, b, bias = whole(13, 900), whole(900, columns), whole(columns)
    for function in (lambda a, b, c: np.maximum(a @ b + c, 0), lambda a, b, c: abs(a @ b) + c):
        np.testing.assert_array_equal(ge.jit(function)(a, b, bias), function(a, b, bias), strict=True)


@pytest.mark.parametrize(("number", "shape"), list(enumerate(SHAPES)), ids=str)
def test_static_shapes(number, shape):
    function, flip_a, flip_b = list(LAYOUTS.values())[(number + 3) % len(LAYOUTS)]
    a, b = operands(*shape, flip_a, flip_b)
    np.testing.assert_array_equal(ge.jit(function)(a, b), function(a, b), strict=True)


@pytest.mark.parametrize(("k", "n"), [(40, 50), (4500, 40), (70, 259)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_packed_weights_with_an_epilogue(k, n, is_transposed):
    stored, bias = whole(*((n, k) if is_transposed else (k, n))), whole(n)

    def layer(x, residual):
        weights = ge.constant(stored)
        return np.maximum(x @ (weights.T if is_transposed else weights) + bias, 0) - residual

    compiled = ge.jit(layer, dynamic={"x": {0: "m"}, "residual": {0: "m"}})
    for m in (7, 0, 1, 2, 3, 4, 5, 6, 50, 600):
        x, residual = whole(m, k), whole(m, n)
        np.testing.assert_array_equal(compiled(x, residual), layer(x, residual), strict=True)
    assert units(compiled, x, residual) == ["cube"]


@pytest.mark.parametrize("dtype", [np.float64, np.float16, ml_dtypes.bfloat16, np.int8, np.uint32, np.int64, np.bool_])
def test_dtypes(dtype):
    a, b = whole(19, 23).astype(np.int64).astype(dtype), whole(23, 37).astype(np.int64).astype(dtype)
    constant, argument = ge.jit(lambda a, c: (a @ b, a @ c))(a, b)
    np.testing.assert_array_equal(constant, a @ b, strict=True)
    np.testing.assert_array_equal(argument, a @ b, strict=True)


HEADS = whole(3, 10, 21)
BATCHED = {
    "batches": (lambda a, b: a @ b, [(2, 3, 9, 10), (2, 3, 10, 21)]),
    "many small batches": (lambda a, b: a @ b, [(900, 8, 8), (900, 8, 16)]),
    "broadcast batches": (lambda a, b: a @ b, [(2, 1, 9, 10), (3, 10, 21)]),
    "constant batches": (lambda a: a @ HEADS, [(2, 3, 9, 10)]),
    "constant on the left": (lambda b: HEADS @ b, [(21, 30)]),
    "rows that do not merge": (lambda a, b, c: a @ b + c, [(4, 9, 10), (10, 21), (9, 21)]),
    "heads merged": (lambda a, b: (a @ b).transpose(0, 2, 1, 3).reshape(2, 9, 63), [(2, 3, 9, 10), (2, 3, 10, 21)]),
    "heads split": (lambda a, b: (a @ b).reshape(9, 3, 8).transpose(1, 0, 2) * 2, [(9, 10), (10, 24)]),
    "strided operands": (lambda a, b: a[::-1, ::2] @ b[1::2, ::-3], [(19, 20), (20, 70)]),
    "part of the result": (lambda a, b: (a @ b)[3:, 5:-2], [(19, 20), (20, 70)]),
    "two outputs": (lambda a, b: np.stack([(t := a @ b), t * 2]), [(19, 20), (20, 70)]),
}


@pytest.mark.parametrize(("function", "shapes"), BATCHED.values(), ids=BATCHED)
def test_batches_and_views(function, shapes):
    arrays = [whole(*shape) for shape in shapes]
    compiled = ge.jit(function)
    np.testing.assert_array_equal(compiled(*arrays), function(*arrays), strict=True)
    assert units(compiled, *arrays).count("cube") == 1


def test_rounding_is_that_of_float32_sums():
    a, b = rng.standard_normal((70, 3000), np.float32), rng.standard_normal((3000, 90), np.float32)
    exact = a.astype(np.float64) @ b.astype(np.float64)
    np.testing.assert_allclose(ge.jit(np.matmul)(a, b), exact, rtol=0, atol=1e-5 * np.abs(exact).max())


def test_padding_does_not_spread_infinities():
    a, b = whole(7, 9), whole(9, 19)
    a[6, 8], b[0, 18] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(1)
    np.testing.assert_array_equal(ge.jit(lambda a: a @ b)(a), expected)


@pytest.mark.parametrize(
    ("stored", "given"), [(bfloat16, bfloat16), (np.float16, np.float32), (bfloat16, np.float32), (np.int8, np.int8)]
)
def test_weights_stay_narrow_for_any_number_of_rows(stored, given):
    numbers = np.random.default_rng(0)
    w = (numbers.standard_normal((70, 2100)) * 20).astype(stored).astype(given)
    compiled = ge.jit(lambda x: x @ ge.constant(w).astype(np.float32).T, dynamic={"x": {0: "rows"}})
    for rows in (1, 5, 24, 25, 100):
        x = numbers.standard_normal((rows, 2100), np.float32)
        np.testing.assert_allclose(compiled(x), x @ w.astype(np.float64).T, atol=0.02)
    assert compiled.compile(x).report()["weight_bytes"] <= 1.05 * 96 * 2100 * np.dtype(stored).itemsize


@pytest.mark.parametrize("is_copy", [False, True])
def test_a_tied_table_is_held_once(is_copy, tmp_path):
    table = np.random.default_rng(0).standard_normal((1024, 96)).astype(bfloat16).astype(np.float32)
    head = table.T.copy()

    def function(ids):
        return np.tanh(ge.constant(table)[ids]) @ (head if is_copy else ge.constant(table).T)

    ids = np.array([[0, 1023, 33], [-1, 500, 31]])
    model = ge.jit(function).compile(ids)
    assert model.report()["weight_bytes"] == table.nbytes // 2
    model.save(path := tmp_path / "tied.om")
    assert path.stat().st_size < table.nbytes
    for runnable in (model, ge.load(path, trust_code=False)):
        np.testing.assert_allclose(runnable.run([ids])[0], np.tanh(table[ids]) @ head, atol=1e-4)


@pytest.mark.parametrize("depth", [8192, 9005])
def test_a_deep_product_is_summed_in_parts(depth):
    x, gram = whole(depth, 20), ge.jit(lambda x: x.T @ x[:, :17])
    np.testing.assert_array_equal(gram(x), x.T @ x[:, :17], strict=True)
    assert units(gram, x) == ["cube", "vector"]


FINISHED_BY_THE_TILE = {
    "bias": lambda y, bias, other: y + bias,
    "matrix": lambda y, bias, other: other + y,
    "floor": lambda y, bias, other: np.maximum(y, 0),
    "all": lambda y, bias, other: np.minimum(np.maximum(y + bias + other, -20), 30),
}


@pytest.mark.parametrize("name", FINISHED_BY_THE_TILE)
def test_epilogues_that_the_tile_applies(name):
    def layer(a, b, bias, other):
        return FINISHED_BY_THE_TILE[name](a @ b, bias, other)

    axes = {"a": {0: "m", 1: "k"}, "b": {0: "k", 1: "n"}, "bias": {0: "n"}, "other": {0: "m", 1: "n"}}
    compiled = ge.jit(layer, dynamic=axes, donate_argnums=3)
    for m, k, n in [*SHAPES, (7, 5, 2100)]:
        a, b, bias, other = whole(m, k), whole(k, n), whole(n), whole(m, n)
        a.flat[:1], bias[-1:] = np.nan, -np.inf
        expected = layer(a, b, bias, other)
        np.testing.assert_array_equal(compiled(a, b, bias, other), expected, strict=True)


@pytest.mark.parametrize("bound", [0.0, -0.0])
@pytest.mark.parametrize("extreme", [np.maximum, np.minimum])
def test_a_zero_bound_wins_a_tie_with_a_product(extreme, bound):
    """As it does with any other operand, and in NumPy on x86."""
    compiled = ge.jit(lambda a, b: extreme(a @ b, bound))
    for tiny in (1e-30, -1e-30):  # the products underflow to a zero of this sign
        result = compiled(np.full((13, 40), 1e-30, np.float32), np.full((40, 70), tiny, np.float32))
        assert result.tobytes() == np.full((13, 70), bound, np.float32).tobytes()
