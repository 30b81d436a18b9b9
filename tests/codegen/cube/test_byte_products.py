"""Products of bytes against NumPy's int32 product, which they must equal exactly."""

import re
from dataclasses import replace

import numpy as np
import pytest
from llvmlite import binding as llvm

import ge
from ge.codegen.assembly.kernels import KernelSet
from ge.codegen.cube import byte_products
from ge.codegen.cube.tiles import Part
from ge.codegen.llvm import Function, full, jit
from ge.device import host
from ge.model.om.weights import Packer
from tests.frontends.onnx.test_nn import one_node, reference
from tests.marks import heavy

pytestmark = pytest.mark.skipif(not byte_products.is_supported(host.target()), reason="no instructions for bytes")
rng = np.random.default_rng(0)
U8, I8 = np.uint8, np.int8


def extreme(dtype, *shape):
    """Half of the values are at the ends of the range, where sums saturate."""
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return rng.integers(least - 128, most + 129, shape).clip(least, most).astype(dtype)


def wide(x):
    return x.astype(np.int32)


def with_outliers(*shape):
    """Weights in which a few neighbours along the first axis can saturate."""
    weights = extreme(I8, *shape) // 2
    for _ in range(weights.size // 4000 + 2):
        k, *rest = (rng.integers(size) for size in shape)
        weights[(slice(k, k + 3), *rest)] = rng.choice([-128, 127])
    return weights


def way(without_vnni):
    return "wide" if byte_products.has_exact_words(host.target()) else without_vnni


def left_of(right):
    """The dtype of the rows that are multiplied by weights of the dtype `right`."""
    return {U8: I8, I8: U8}[right] if host.target().mixes_signs else right


@pytest.fixture(params=["native", "avx2", "avxvnni", heavy("avx512"), heavy("sse4"), heavy("neon"), heavy("dotprod")])
def every_form(request, monkeypatch):
    """Runs a test with each set of instructions for bytes that this CPU has."""
    if request.param != "native" and not host.TARGETS[request.param].features <= host.target().features:
        pytest.skip("this CPU lacks it")
    monkeypatch.setenv("GE_CPU_TARGET", request.param)


@pytest.fixture
def tiles(monkeypatch):
    """The left dtype of each product of bytes that is compiled, and how it adds: see `way`."""
    found = []

    def spy(kernels, kernel, original=KernelSet._tiles):
        (product,) = kernel.products
        in_pairs = "corrected" if product.args[2:] else "pairs"
        found.append((product.args[0].dtype, in_pairs if product.in_pairs else "wide"))
        return original(kernels, kernel)

    monkeypatch.setattr(KernelSet, "_tiles", spy)
    return found


def check(function, *arrays, **options):
    np.testing.assert_array_equal(ge.jit(function, **options)(*arrays), function(*arrays), strict=True)


@pytest.mark.usefixtures("every_form")
def test_one_kernel_serves_every_shape(tiles):
    compiled = ge.jit(lambda a, b: wide(a) @ wide(b), dynamic={"a": {0: "m", 1: "k"}, "b": {0: "k", 1: "n"}})
    for m, k, n in [(2, 7, 33), (1, 40, 50), (13, 129, 31), (131, 70, 259), (30, 4501, 40), (4, 0, 3), (0, 5, 3)]:
        a, b = extreme(U8, m, k), extreme(I8, k, n)
        np.testing.assert_array_equal(compiled(a, b), wide(a) @ wide(b), strict=True)
    assert tiles == [(left_of(I8), "wide")]


@pytest.mark.usefixtures("every_form")
@pytest.mark.parametrize("right", [U8, I8])
def test_the_greatest_products_of_each_kind(right, tiles):
    """Four of -128 * -128 or of 255 * 255 make a word, which no sum of 16 bits holds even half of."""
    left = left_of(right)
    a, b = (np.repeat([[np.iinfo(kind).min], [np.iinfo(kind).max]], 36, 1).astype(kind) for kind in (left, right))
    check(lambda a, b: wide(a) @ wide(b), np.tile(a, (4, 1)), np.tile(b.T, 9))
    assert tiles == [(left, "wide")]


@pytest.mark.parametrize(("left", "right"), [(U8, U8), (I8, I8)])
def test_zero_points_by_row_and_by_column(left, right, tiles):
    arrays = extreme(left, 2, 13, 40), extreme(left, 13, 1), extreme(right, 35, 40), extreme(right, 35)
    check(lambda a, y, b, z: (wide(a) - wide(y)) @ (wide(b.T) - wide(z)), *arrays)
    assert tiles == [(left_of(right), "wide")]


def test_a_zero_point_that_varies_along_the_depth_stays():
    check(lambda a, y, b: (wide(a) - y) @ wide(b), extreme(U8, 9, 20), wide(extreme(U8, 20)), extreme(I8, 20, 17))


@pytest.mark.parametrize(
    ("dtype", "pair", "adds"),
    [
        (I8, (64, 64), "pairs"),
        (I8, (-128, 0), "pairs"),
        (I8, (127, -128), "pairs"),
        (I8, (64, 65), "corrected"),
        (I8, (-128, -1), "corrected"),
        (U8, (128, 128), "pairs"),
        (U8, (128, 129), "corrected"),
    ],
)
def test_pairs_that_can_saturate_are_corrected(dtype, pair, adds, tiles):
    weights = rng.integers(0, 60, (72, 40)).astype(np.int32)
    weights[6:8, 3], weights[1, 0], weights[0, 0] = pair, np.iinfo(dtype).max, 0
    a = extreme(U8, 50, 72)
    a[:4, 6:8] = [[255, 255], [0, 0], [255, 0], [0, 255]]
    check(lambda a: wide(a) @ weights, a)
    assert tiles == [(left_of(dtype), way(adds))]


@pytest.mark.usefixtures("every_form")
@pytest.mark.parametrize(("channels", "dtype"), [(3, I8), heavy(5, U8), heavy(500, I8), heavy(471, U8)])
def test_full_range_filters(channels, dtype):
    inputs = [extreme(U8, 1, channels, 3, 4), extreme(dtype, 40, channels, 3, 3), U8(77)]
    source, _ = one_node("ConvInteger", inputs, {"pads": [1] * 4}, constants=[1, 2], symbolic=[0])
    model = ge.compile(source)
    for feeds in ({"x0": extreme(U8, batch, channels, 3, 4)} for batch in (1, 5)):  # few rows, and many
        np.testing.assert_array_equal(model.run(feeds)[0], reference(source, feeds)[0], strict=True)


@pytest.mark.usefixtures("every_form")
@pytest.mark.parametrize("depth", [heavy(8400), 4203])
def test_deep_weights(depth, tiles):
    weights = wide(with_outliers(depth, 70))
    check(lambda a: (wide(a) - 3) @ weights, extreme(U8, 29, depth))
    assert tiles == [(left_of(I8), way("corrected"))]


def test_weights_on_the_left(tiles):
    weights = wide(extreme(I8, 30, 44))
    check(lambda b: weights @ (wide(b) - 7), extreme(I8, 44, 19))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs"),
    [
        ("MatMulInteger", [extreme(U8, 2, 9, 602), extreme(I8, 602, 450), U8(131), np.zeros(450, I8)], {}),
        ("MatMulInteger", [extreme(U8, 2, 9, 64), extreme(U8, 64, 45), U8(131), extreme(U8, 45)], {}),
        ("ConvInteger", [extreme(U8, 2, 8, 7, 9), extreme(I8, 20, 8, 3, 3), U8(7)], {"pads": [1] * 4}),
        (
            "ConvInteger",
            [extreme(U8, 2, 6, 9, 9), extreme(U8, 8, 3, 3, 3), U8(7), U8(9)],
            {"pads": [2] * 4, "group": 2},
        ),
    ],
)
def test_a_file_holds_weights_once_and_in_bytes(op_type, inputs, attrs, tiles, tmp_path):
    source, feeds = one_node(op_type, inputs, attrs, constants=range(1, len(inputs)), symbolic=[0])
    model = ge.compile(source)
    assert tiles == [(left_of(inputs[1].dtype.type), "wide")]
    (slot,) = model.program.packings
    packed = model.program.constants[slot]
    assert packed.itemsize == 1
    assert Packer(model.program).weight(inputs[1]).stored is packed
    model.save(tmp_path / "model.om")
    for each in (model, ge.load(tmp_path / "model.om")):
        np.testing.assert_array_equal(each.run(feeds)[0], reference(source, feeds)[0], strict=True)


@pytest.mark.parametrize(("channels", "groups"), [(64, 1), (50, 2)])
def test_filters_are_corrected(channels, groups, tiles, tmp_path):
    filters = np.moveaxis(with_outliers(channels, 96, 3, 3), 0, 1).copy()
    inputs = [extreme(U8, 1, channels * groups, 6, 7), filters, U8(200)]
    source, feeds = one_node("ConvInteger", inputs, {"pads": [1] * 4, "group": groups}, constants=[1, 2])
    ge.compile(source).save(tmp_path / "model.om")
    np.testing.assert_array_equal(ge.load(tmp_path / "model.om").run(feeds)[0], reference(source, feeds)[0])
    assert tiles == [(left_of(I8), way("corrected"))]


def test_windows_of_flipped_bytes_are_not_stored():
    inputs = [extreme(I8, 1, 8, 20, 20), extreme(I8, 16, 8, 5, 5), I8(-3)]
    source, feeds = one_node("ConvInteger", inputs, {"pads": [2] * 4}, constants=[1, 2])
    model = ge.compile(source)
    np.testing.assert_array_equal(model.run(feeds)[0], reference(source, feeds)[0], strict=True)
    assert model.program.stages[0].arena.layout({}).nbytes < 25 * inputs[0].nbytes


@pytest.mark.parametrize(("left", "name", "feature"), [(U8, "avx512", "avx512vnni"), (I8, "avx2", "avxvnni")])
def test_vnni_is_used_where_the_target_has_it(left, name, feature):
    """No CPU need have it: the instruction's first operand must be the unsigned one, and `a` alone is broadcast."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    plain = host.TARGETS[name]
    target = replace(plain, features=plain.features | {feature})
    module = byte_products.emit_tile(np.dtype(left), None, "tile", target, Part())
    calls = [re.findall(r"%\w+", line) for line in re.findall(r"vpdpbusd.*%.*", module.text)]
    broadcast = set(re.findall(r"(%\w+) = shufflevector", module.text))
    assert calls and {operands[1 if left == U8 else 2] for operands in calls} <= broadcast
    machine = llvm.Target.from_triple(plain.triple).create_target_machine(plain.cpu, f"+{feature}", opt=0)
    assert "vpdpbusd" in machine.emit_assembly(llvm.parse_assembly(module.text))


@pytest.mark.parametrize(
    ("left", "features", "wanted"),
    [(I8, set(), "smull"), (U8, {"dotprod"}, "udot"), (I8, {"dotprod"}, "sdot"), (U8, {"dotprod", "i8mm"}, "usdot")],
)
def test_arm_uses_the_dot_products_that_it_has(left, features, wanted):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = replace(host.TARGETS["neon"], features=frozenset({"neon", *features}))
    f = Function("words", [np.dtype(np.int32)], target)
    total, x, y = ((f.parameters[0] + 4 * k).load(full(4)) for k in range(3))
    f.parameters[0].store(byte_products.add_words(total, x, y, np.dtype(left)), full(4))
    assembly = jit._target_machine(target).emit_assembly(llvm.parse_assembly(f.finish().text))
    assert set(re.findall(r"\b[su]+(?:dot|mull)", assembly)) == {wanted}


def test_a_single_weight():
    weight = np.array([[120]], I8)
    check(lambda x: (wide(x) - 3) @ wide(ge.constant(weight)), extreme(U8, 2, 2, 1))
