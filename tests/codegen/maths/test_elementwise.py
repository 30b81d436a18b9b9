"""Each elementwise primitive against its NumPy reference."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from ge.codegen.llvm.values import constant
from ge.codegen.maths import elementwise
from ge.device import host
from ge.graph import dtypes
from ge.graph.dtypes import BF16, BOOL, F16, F32, F64, FLOATS, INTEGERS, NUMBERS
from ge.ops.core import primitives
from tests.codegen.maths.lanes import build, run, runnable_target

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

PRIMITIVES = {op.name: op for op in vars(primitives).values() if isinstance(op, primitives.Elementwise)}
PRIMITIVES |= primitives.LIBM
for split_earlier in ("real", "imag", "from_parts"):
    del PRIMITIVES[split_earlier]
APPROXIMATE = {"exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "pow", *primitives.LIBM}
COMPARISONS = {"eq", "ne", "lt", "le"}
DTYPES = sorted(dtypes.REAL, key=str)
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)


def edge_values(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype in INTEGERS:
        least, greatest = dtypes.limits(dtype)
        bits = 8 * dtype.itemsize
        values = [
            0,
            1,
            2,
            3,
            7,
            100,
            bits - 1,
            bits,
            bits + 1,
            greatest // 2,
            greatest // 2 + 1,
            greatest - 1,
            greatest,
        ]
        return np.array(values + ([-1, -2, -3, -7, -bits, least + 1, least] if least else []), dtype)
    info = ml_dtypes.finfo(dtype)
    values = [0, info.smallest_subnormal, info.tiny, info.eps, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 100, 255, 2049, 6e4]
    values = np.array([*values, info.max, np.inf, np.nan], np.float64)
    return np.concatenate([values, -values]).astype(dtype)


def random_values(dtype, rng, count=1500):
    """Any bit pattern, then numbers of ordinary size."""
    if dtype == BOOL:
        return rng.random(2 * count) < 0.5
    ordinary = rng.normal(0, 20, count)
    ordinary = (ordinary.astype(np.int64) if dtype in INTEGERS else ordinary).astype(dtype)
    values = np.concatenate([np.frombuffer(rng.bytes(count * dtype.itemsize), dtype), ordinary])
    return np.where(np.isnan(values), dtype.type(np.nan), values) if dtype in FLOATS else values  # none signals


def operand_pairs(dtype):
    rng, edges = np.random.default_rng(0), edge_values(dtype)
    return [np.concatenate([x.ravel(), random_values(dtype, rng)]) for x in np.meshgrid(edges, edges)]


def names_for(dtype, arity=(1, 2)):
    ops = (op for op in PRIMITIVES.values() if op.name not in ("cast", "bitcast"))
    return [op.name for op in ops if dtype in op.allowed and len(op.inputs) in arity]


def emit(name, a, b):
    operands = [a, b][: len(PRIMITIVES[name].inputs)]
    return elementwise.apply(name, operands, BOOL if name in COMPARISONS else a.dtype)


def assert_same(actual, expected, label, ulps=0, zero_signs=True):
    assert actual.dtype == expected.dtype, label
    if expected.dtype in FLOATS:
        info = ml_dtypes.finfo(expected.dtype)
        actual, expected = actual.astype(F64), expected.astype(F64)
        rtol, atol = ulps * float(info.eps), ulps * float(info.smallest_subnormal)
        np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=str(label))
        signed = ~np.isnan(expected) & (zero_signs | (expected != 0))
        actual, expected = np.signbit(actual[signed]), np.signbit(expected[signed])
    np.testing.assert_array_equal(actual, expected, err_msg=str(label))


def check(name, actual, a, b):
    if name == "pow" and a.dtype in INTEGERS:
        b = np.maximum(b, b.dtype.type(0))  # NumPy refuses a negative exponent
    expected = PRIMITIVES[name].reference(*[a, b][: len(PRIMITIVES[name].inputs)])
    expected = np.asarray(expected, BOOL if name in COMPARISONS else a.dtype)
    ulps = 0 if name not in APPROXIMATE else 1 if a.dtype in dtypes.HALVES else 4
    # Which of two zeros is NumPy's maximum depends on the CPU.
    assert_same(actual, expected, name, ulps, zero_signs=name not in ("max", "min") or host.target().is_x86)


@each_dtype
@pytest.mark.parametrize(("target", "width"), [("native", 1), ("native", 16), ("sse4", 1), ("sse4", 4)])
def test_primitives_match_numpy(dtype, target, width):
    a, b = operand_pairs(dtype)
    results = run(lambda x, y: {n: emit(n, x, y) for n in names_for(dtype)}, [a, b], width, runnable_target(target))
    for name, actual in results.items():
        check(name, actual, a, b)


@each_dtype
def test_constant_operands(dtype):
    numbers = [0, 1] if dtype == BOOL else [0, 1, 3, 4, dtypes.limits(dtype)[1]]
    numbers += [-0.0, -1, 0.5, 2, np.nan] if dtype in FLOATS else [-1, -7] if dtype in dtypes.SIGNED else []
    special = {"max", "min", "pow"} | (set() if dtype in FLOATS else {"floordiv", "mod", "truncdiv", "shift_left"})
    names = sorted(special.intersection(names_for(dtype)))
    cases = [(name, k, 1) for name in names for k in range(len(numbers))]
    cases += [(name, k, -1) for name in ("max", "min") for k in range(len(numbers))]
    a = np.concatenate([edge_values(dtype), random_values(dtype, np.random.default_rng(1), 100)])

    def body(x):
        return {
            (name, k, order): emit(name, *[x, constant(x.b, numbers[k], dtype)][::order]) for name, k, order in cases
        }

    for (name, k, order), actual in run(body, [a], 4, host.target()).items():
        number = np.array(numbers[k], dtype)
        if name == "pow" and numbers[k] == 0.5:
            assert_same(actual, np.sqrt(a), name)
        else:
            check(name, actual, *[a, number][::order])


@pytest.mark.parametrize("width", [2, 64])
@pytest.mark.parametrize("dtype", [F16, dtypes.I32], ids=str)
def test_scalars_mix_with_vectors(dtype, width):
    a, b = (x[:1024] for x in operand_pairs(dtype))
    names = ["sub", "mod", "pow", "max", "lt"]

    def body(x, y):
        return {n: emit(n, x, y.lane(0)) for n in names} | {(n,): emit(n, y.lane(0), x) for n in names}

    results, first = run(body, [a, b], width, host.target()), np.repeat(b[::width], width)
    for name in names:
        check(name, results[name], a, first)
        check(name, results[name,], first, a)


@each_dtype
def test_select(dtype):
    a, b = operand_pairs(dtype)
    mask = np.random.default_rng(2).random(len(a)) < 0.5

    def body(c, x, y):
        cases = {"vectors": [c, x, y], "one condition": [c.lane(0), x, y], "one choice": [c, x.lane(0), y.lane(0)]}
        return {key: elementwise.apply("select", operands, dtype) for key, operands in cases.items()}

    def first(x):
        return np.repeat(x[::8], 8)[: len(x)]

    results = run(body, [mask, a, b], 8, host.target())
    assert_same(results["vectors"], np.where(mask, a, b), "vectors")
    assert_same(results["one condition"], np.where(first(mask), a, b), "one condition")
    assert_same(results["one choice"], np.where(mask, first(a), first(b)), "one choice")


def conversions(x):
    same_size = [to for to in DTYPES if {to, x.dtype} <= NUMBERS and to.itemsize == x.dtype.itemsize]
    cases = [*itertools.product(["cast"], DTYPES), *itertools.product(["bitcast"], same_size)]
    return {(name, to): elementwise.apply(name, [x], to) for name, to in cases}


def ready_for(a, dtype):
    """Before 0.7, ml_dtypes rounds to bfloat16 twice, by way of float32. So give it values that need no rounding."""
    if dtype != BF16 or a.dtype == F32 or a.itemsize < 4:
        return a
    exact = a.astype(np.longdouble)
    step = np.ldexp(np.longdouble(1), np.maximum(np.frexp(exact)[1], -125) - 8)
    return (np.rint(exact / step) * step).astype(F32)


@each_dtype
@pytest.mark.parametrize(("target", "width"), [("native", 1), ("native", 8), ("sse4", 1), ("sse4", 4)])
def test_conversions_match_numpy(dtype, target, width):
    a = np.concatenate([edge_values(dtype), random_values(dtype, np.random.default_rng(3))])
    if dtype in dtypes.HALVES:
        a = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    elif dtype in FLOATS:
        a = np.concatenate([a, np.outer([2.0**31, 2.0**32, 2.0**63, 2.0**64], [0.75, 1, -1]).astype(dtype).ravel()])
    elif dtype.itemsize >= 4:  # next to ties between bfloat16s, where rounding twice goes wrong
        ties = [(257 << shift) + step for shift in range(8 * dtype.itemsize - 9) for step in (-1, 0, 1)]
        a = np.concatenate([a, np.array(ties, dtype), -np.array(ties, dtype)])
    for (name, to), actual in run(conversions, [a], width, runnable_target(target)).items():
        whole = np.resize(ready_for(a, to), len(a) + 64)  # NumPy's last few results come from another instruction
        assert_same(actual, PRIMITIVES[name].reference(whole, to)[: len(a)], (name, to))


@pytest.mark.parametrize(("narrow", "wide"), [(F16, F32), (F16, F64), (F32, F64)], ids=str)
def test_clamping_a_widened_float_keeps_negative_zero(narrow, wide):
    def body(x):
        x, zero = elementwise.apply("cast", [x], wide), constant(x.b, 0, wide)
        negative = emit("lt", x, zero)  # LLVM goes wrong only when the comparison has a second use
        return {"y": elementwise.apply("select", [negative, zero, x], wide), "negative": negative}

    a = edge_values(narrow)
    assert_same(run(body, [a], 4, host.target())["y"], np.where(a < 0, 0, a).astype(wide), "y")


def test_a_constant_that_changes_signedness():
    def body(x):
        least = elementwise.apply("cast", [constant(x.b, 1 << 31, dtypes.U32)], x.dtype)
        return {"y": emit("mod", x, least)}

    a = edge_values(dtypes.I32)
    assert_same(run(body, [a], 4, host.target())["y"], a % np.int32(-(1 << 31)), "mod")


def test_negative_floats_wrap_to_unsigned():
    results = run(conversions, [np.array([-1.0, -2.5], F32)], 2, host.target())
    for to in dtypes.UNSIGNED if host.target().is_x86 else (dtypes.U8, dtypes.U16):  # Arm's wider ones stop at 0
        assert_same(results["cast", to], np.array([-1, -2]).astype(to), to)


@pytest.mark.parametrize("target", ["native", "sse4"])
@pytest.mark.parametrize("source", [F32, F64], ids=str)
@pytest.mark.parametrize("half", [F16, BF16], ids=str)
def test_rounding_at_and_between_all_halves(half, source, target):
    exact = np.arange(1 << 16, dtype=np.uint16).view(half).astype(F64)
    ties = np.append((exact[:-1] + exact[1:]) / 2, 65520).astype(source)
    a = np.concatenate([exact.astype(source), ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    results = run(lambda x: {half: elementwise.apply("cast", [x], half)}, [a], 8, runnable_target(target))
    assert_same(results[half], ready_for(a, half).astype(half), half)


@pytest.mark.parametrize("target", ["native", "sse4"])
@pytest.mark.parametrize(("half", "large"), [(F16, 2048), (BF16, 256)], ids=str)
def test_halves_round_after_each_op(half, large, target):
    arrays = [np.array([large], half), np.array([1], half)]
    assert run(lambda a, b: {"y": emit("sub", emit("add", a, b), a)}, arrays, 8, runnable_target(target))["y"] == 0


@pytest.mark.parametrize("target", ["native", "sse4"])
@pytest.mark.parametrize("dtype", [F32, F64, dtypes.I16, dtypes.U16, dtypes.I32, dtypes.U32], ids=str)
def test_division_next_to_whole_quotients(dtype, target):
    rng = np.random.default_rng(4)
    if dtype in FLOATS:
        b = rng.normal(size=20_000).astype(dtype)
        a = b * np.rint(2 ** rng.uniform(0, np.finfo(dtype).nmant + 3, len(b))).astype(dtype)
    else:
        greatest = dtypes.limits(dtype)[1]
        b = (greatest ** rng.random(20_000)).astype(dtype)
        a = greatest // b * b - rng.integers(0, 2, len(b), dtype)
    names = ["floordiv", "mod", "fmod"]
    for name, actual in run(lambda x, y: {n: emit(n, x, y) for n in names}, [a, b], 8, runnable_target(target)).items():
        check(name, actual, a, b)


@each_dtype
@pytest.mark.parametrize("target", ["avx512", "neon"])
def test_other_targets_compile_without_runtime_helpers(dtype, target):
    target = host.TARGETS[target]

    def body(x, y):
        return {name: emit(name, x, y) for name in names_for(dtype)} | conversions(x)

    code, _ = build(body, [dtype, dtype], target.lanes(F32), target)
    assert b"__trunc" not in code.data and b"__extend" not in code.data


def test_every_primitive_has_a_cost():
    costs = {name: elementwise.cost(name) for name in PRIMITIVES}
    assert 0 == costs["bitcast"] < costs["add"] < costs["div"] < costs["exp"] < costs["tan"]
