"""Weights that are quantised in groups, against ONNX Runtime and NumPy."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper, numpy_helper

import ge
from ge.device import host
from tests.frontends.onnx.models import parse
from tests.marks import heavy
from tests.ops.oracle import one_node, run_model

rng = np.random.default_rng(0)
U8, F16, F32 = np.uint8, np.float16, np.float32


def some_bytes(*shape):
    return rng.integers(-40, 296, shape).clip(0, 255).astype(U8)


def scales(*shape, dtype=F32):
    return rng.uniform(-0.1, 0.1, shape).astype(dtype)


def nbits(k, n, bits=4, block=32, zeros=None, bias=False, dtype=F32, rows=(3,), fed=(), order=None):
    groups = -(-k // block)
    points = {None: None, "packed": some_bytes(n, -(-groups * bits // 8)), "float": 80 * scales(n, groups, dtype=dtype)}
    weights = [some_bytes(n, groups, block * bits // 8), scales(n, groups, dtype=dtype), points[zeros], order]
    inputs = [rng.standard_normal((*rows, k)).astype(dtype), *weights, scales(n, dtype=dtype) if bias else None]
    constants = [at for at, x in enumerate(inputs) if at and x is not None and at not in fed]
    attrs = {"K": k, "N": n, "bits": bits, "block_size": block}
    return one_node(
        "MatMulNBits", inputs, attrs, constants=constants, symbolic=range(len(rows)), domain="com.microsoft"
    )


def assert_close(model, source, feeds, margin=2e-5):
    for got, want in zip(model.run(feeds), run_model(source, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=margin * np.abs(want).max(initial=0), strict=True)


def held_bytes(model):
    return sum(array.nbytes for array in model.program.constants.values())


@pytest.mark.parametrize(
    ("k", "n", "bits", "block", "zeros", "bias"),
    [
        (2100, 100, 4, 32, "packed", True),
        (96, 70, 2, 16, None, False),
        heavy(200, 1, 8, 64, "packed", True),
        heavy(2500, 33, 4, 256, None, False),
        heavy(7, 130, 2, 128, "packed", False),
    ],
)
@pytest.mark.parametrize("target", ["native", heavy("avx2"), heavy("sse4")])
def test_one_kernel_serves_any_number_of_rows(k, n, bits, block, zeros, bias, target, monkeypatch):
    if target != "native" and not host.TARGETS[target].features <= host.target().features:
        pytest.skip("this CPU lacks it")
    monkeypatch.setenv("GE_CPU_TARGET", target)
    source, _ = nbits(k, n, bits, block, zeros, bias)
    model = ge.compile(source)
    assert [task.unit for task in model.program.tasks].count("cube") == 1
    for rows in (1, 5, 6, 23, 25, 400, 0):
        assert_close(model, source, {"x0": rng.standard_normal((rows, k), F32)})


@pytest.mark.parametrize(
    "settings",
    [
        {"zeros": "float", "rows": (2, 3), "bias": True},
        {"zeros": "packed", "rows": ()},
        {"zeros": "packed", "fed": (1, 2, 3)},
        {"zeros": "float", "order": rng.permutation(96).astype(np.int32) // 32},
        heavy({"dtype": F16, "bias": True}),
    ],
)
def test_forms_of_the_operands(settings):
    source, feeds = nbits(96, 40, **settings)
    assert_close(ge.compile(source), source, feeds, 2e-3 if "dtype" in settings else 2e-5)


def test_a_group_may_be_deeper_than_a_chunk():
    codes, factors = some_bytes(40, 4096), scales(40, 2)
    weights = ((np.stack([codes & 15, codes >> 4], -1).reshape(40, 2, -1) - 8.0) * factors[..., None]).reshape(40, -1)
    source, _ = one_node(
        "MatMulNBits",
        [np.zeros((1, 8192), F32), codes, factors],
        {"K": 8192, "N": 40, "block_size": 4096},
        constants=[1, 2],
        symbolic=[0],
        domain="com.microsoft",
    )
    model = ge.compile(source)
    for x in (rng.standard_normal((rows, 8192), F32) for rows in (2, 30)):
        np.testing.assert_allclose(model.run([x])[0], x @ weights.T, atol=1e-3)


def test_weights_stay_packed_in_memory_and_in_a_file(tmp_path):
    source, feeds = nbits(2048, 512, zeros="packed")
    model, packed = ge.compile(source), 2048 * 512 // 32 * (16 + 4 + 1)
    model.save(tmp_path / "model.om")
    assert held_bytes(model) == packed
    assert (tmp_path / "model.om").stat().st_size < 1.25 * packed
    loaded = ge.load(tmp_path / "model.om")
    for each in (loaded, ge.compile(loaded.graph)):
        assert_close(each, source, feeds)
    assert model.report({"x0": (3, 2048)})["estimated_us"] > 0


def test_a_precision_mode_rounds_the_weights_that_it_keeps_packed():
    source, feeds = nbits(256, 64, rows=(4,))
    model = ge.compile(source, precision_mode="force_fp16")
    weights = run_model(source, {"x0": np.eye(256, dtype=F32)})[0]
    x, weights = (array.astype(F16).astype(F32) for array in (feeds["x0"], weights))
    np.testing.assert_allclose(model.run(feeds)[0], (x @ weights).astype(F16), rtol=1e-3)
    assert held_bytes(model) < weights.size


@pytest.mark.parametrize(
    ("change", "message"), [({"bits": 3}, "bits cannot be 3"), ({"N": 41}, "B has shape"), ({"K": 0}, "K")]
)
def test_attributes_that_do_not_fit_are_refused(change, message):
    source, _ = nbits(96, 40)
    for attribute in source.graph.node[0].attribute:
        attribute.i = change.get(attribute.name, attribute.i)
    with pytest.raises(ge.GEError, match=message):
        ge.compile(source)


def integers(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "has_zeros", "product"),
    [
        (ml_dtypes.int4, False, "MatMul(x, w)"),
        (ml_dtypes.uint4, True, "MatMul(x, w)"),
        heavy(ml_dtypes.uint4, False, "Gemm(x, w)"),
        heavy(np.int8, True, "Gemm<transB = 1>(x, w)"),
    ],
)
def test_dequantized_blocks_stay_packed(dtype, has_zeros, product):
    axis = int("transB" in product)
    source = parse(
        f"""g (float[n, 250] x) => (float[n, 64] y) {{
            w = DequantizeLinear<axis = {axis}, block_size = 32>(q, s{", z" * has_zeros})
            y = {product} }}""",
        opset=21,
    )
    weights = {"q": integers(dtype, 250, 64), "s": scales(8, 64)} | ({"z": integers(dtype, 8, 64)} if has_zeros else {})
    source.graph.initializer.extend(numpy_helper.from_array(x.T if axis else x, name) for name, x in weights.items())
    model = ge.compile(source)
    assert_close(model, source, {"x": rng.standard_normal((7, 250), F32)})
    assert held_bytes(model) <= 8 * 64 * (4 * ml_dtypes.iinfo(dtype).bits + 5)


@pytest.mark.parametrize(
    ("dtype", "bits", "gather_axis", "quantize_axis", "has_zeros"),
    [
        (U8, 4, 0, 2, True),
        (ml_dtypes.int4, 4, 0, 2, False),
        (ml_dtypes.uint4, 4, 2, 1, True),
        heavy(U8, 2, 0, 2, False),
        heavy(U8, 8, 0, 2, True),
        heavy(ml_dtypes.int4, 4, 1, 1, True),
        heavy(ml_dtypes.uint4, 4, 0, 1, False),
    ],
)
def test_gather_block_quantized(dtype, bits, gather_axis, quantize_axis, has_zeros):
    shape, per_byte = [5, 20, 48], 8 // bits if dtype == U8 else 1
    blocks = [-(-size // 16) if axis == quantize_axis else size for axis, size in enumerate(shape)]
    data, zeros = (integers(dtype, *sizes[:-1], -(-sizes[-1] // per_byte)) for sizes in (shape, blocks))
    inputs = [data, np.array([[4, 0, -2], [1, 1, 3]]), scales(*blocks), *[zeros] * has_zeros]
    attrs = {"bits": bits, "block_size": 16, "gather_axis": gather_axis, "quantize_axis": quantize_axis}
    constants = [0, *range(2, len(inputs))]
    source, feeds = one_node("GatherBlockQuantized", inputs, attrs, constants=constants, domain="com.microsoft")
    model = ge.compile(source)
    assert_close(model, source, feeds, 1e-7)
    assert not model.run([np.full((2, 3), shape[gather_axis])])[0].any()


def test_a_tied_table_is_held_once():
    source, _ = nbits(256, 320)
    source.graph.input[0].CopyFrom(helper.make_tensor_value_info("ids", 7, ["n"]))
    codes, factors = (numpy_helper.to_array(x) for x in source.graph.initializer)
    source.graph.initializer.append(numpy_helper.from_array(codes.reshape(320, -1), "table"))
    lookup = helper.make_node(
        "GatherBlockQuantized", ["table", "ids", "x2"], ["x0"], domain="com.microsoft", block_size=32
    )
    source.graph.node.insert(0, lookup)
    model = ge.compile(source)
    assert_close(model, source, {"ids": np.array([3, 319, 0, 77])})
    assert held_bytes(model) < 1.05 * (codes.nbytes + factors.nbytes)


def test_a_loop_over_such_weights_is_differentiated():
    source, feeds = nbits(32, 32)
    model, weights = ge.compile(source), run_model(source, {"x0": np.eye(32, dtype=F32)})[0]

    def total(x):
        return ge.scan(lambda y, _: (model.run([y])[0], ()), x, np.zeros(2))[0].sum()

    expected = np.broadcast_to((weights @ weights).sum(1), (3, 32))
    np.testing.assert_allclose(ge.jit(ge.grad(total))(feeds["x0"]), expected, atol=1e-4)
