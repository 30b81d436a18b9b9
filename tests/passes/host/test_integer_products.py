"""Dequantised products and requantisation, against ONNX Runtime's float arithmetic on the graph as it is written."""

import numpy as np
import pytest
from onnx import numpy_helper

import ge
from ge.codegen.assembly.kernels import KernelSet
from ge.graph.dtypes import BYTES
from tests.frontends.onnx.models import expected, parse
from tests.marks import heavy

rng = np.random.default_rng(0)
U8, I8, F32 = np.uint8, np.int8, np.float32


def extreme(dtype, *shape):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    return rng.integers(least - 64, most + 65, shape).clip(least, most).astype(dtype)


def network(x, body, batch="n", **constants):
    """`body` takes the dequantised `x`, and gives `y`, which is quantised. Its scales are powers of two by default."""
    kind, sizes = x.dtype.name, ", ".join(map(str, [batch, *x.shape[1:]]))
    model = parse(
        f"""g ({kind}[{sizes}] q) => ({kind} out) {{
            x = DequantizeLinear(q, xs, xz)  {body}  out = QuantizeLinear(y, ys, yz) }}""",
        opset=21,
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    defaults = {"xs": F32(1 / 16), "xz": x.dtype.type(101), "ys": F32(2), "yz": x.dtype.type(37)}
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in (defaults | constants).items())
    return model


def weights(*shape, axis=0, dtype=I8, zeros=False):
    count = shape[axis]
    points = extreme(dtype, count) if zeros else np.full(count, 128 * (dtype == U8), dtype)
    return {"wq": extreme(dtype, *shape), "ws": 2 ** rng.integers(-7, -4, count).astype(F32), "wz": points}


@pytest.fixture
def kernels(monkeypatch):
    found = []

    def spy(self, kernel, original=KernelSet.add):
        found.append(kernel)
        return original(self, kernel)

    monkeypatch.setattr(KernelSet, "add", spy)
    yield found
    assert found, "the model came from a cache"


def stored(kernels):
    return {store.value.dtype for kernel in kernels for store in kernel.stores}


def summed(kernels):
    return [product.dtype for kernel in kernels for product in kernel.products]


def check(model, x, steps=0, **options):
    (got,), (want,) = ge.compile(model, **options).run([x]), expected(model, [x])
    assert (got.dtype, len(np.unique(want)) > 3) == (want.dtype, True)
    np.testing.assert_allclose(got.astype(int), want, rtol=0, atol=steps)
    assert np.count_nonzero(got != want) <= got.size // 100


W = "w = DequantizeLinear<axis = 0>(wq, ws, wz) "
PADDED = "pads = [1, 1, 1, 1]"


@pytest.mark.parametrize(
    ("x", "body", "constants"),
    [
        (extreme(U8, 2, 3, 9, 11), f"y = Conv<{PADDED}, strides = [2, 1]>(x, w, b)", weights(20, 3, 3, 3)),
        (extreme(I8, 2, 20, 7, 6), f"c = Conv<{PADDED}, group = 20>(x, w, b) y = Relu(c)", weights(20, 1, 3, 3)),
        (extreme(U8, 1, 20, 5, 5), "c = Conv(x, w, b) y = Add(c, x)", weights(20, 20, 1, 1, zeros=True)),
        (extreme(U8, 1, 64, 28, 28), f"y = Conv<{PADDED}>(x, w)", weights(64, 64, 3, 3)),  # as floats, by Winograd
        (extreme(I8, 9, 33), "y = Gemm<transB = 1>(x, w, b)", weights(20, 33)),
        heavy(extreme(U8, 1, 32, 6, 6), f"y = Conv<{PADDED}, group = 2>(x, w)", weights(40, 16, 3, 3, dtype=U8)),
        heavy(extreme(U8, 1, 10, 30), "y = Conv<pads = [2, 2], group = 10>(x, w)", weights(20, 1, 5, zeros=True)),
        heavy(extreme(U8, 3, 24, 16), "t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(x, t)", weights(2)),
        heavy(extreme(I8, 2, 33, 18), "y = MatMul(w, x)", weights(20, 33)),
    ],
)
def test_products_are_exact_and_only_bytes_are_stored(x, body, constants, kernels):
    check(network(x, W + body, b=rng.integers(-99, 99, 20).astype(F32), **constants), x)
    assert F32 not in summed(kernels)
    assert F32 not in stored(kernels)


def test_ordinary_scales_move_few_results_by_one_step():
    x, constants = extreme(U8, 2, 16, 12, 12), weights(16, 16, 3, 3)
    constants |= {"xs": F32(0.037), "ws": rng.uniform(0.001, 0.01, 16).astype(F32), "ys": F32(0.31), "high": F32(6)}
    check(network(x, W + f"c = Conv<{PADDED}>(x, w) y = Clip(c, , high)", **constants), x, steps=1)


@pytest.mark.parametrize(
    "body",
    [
        f"y = MaxPool<kernel_shape = [3, 3], {PADDED}>(x)",
        "u = DequantizeLinear(q, ys, yz) y = Concat<axis = 1>(x, u)",
        heavy(f"y = AveragePool<kernel_shape = [2, 2], {PADDED}>(x)"),
        heavy("y = GlobalAveragePool(x)"),
    ],
)
def test_what_lies_between_products_stores_only_bytes(body, kernels):
    x = extreme(U8, 2, 20, 8, 8)
    check(network(x, body, ys=F32(1 / 8)), x)
    assert stored(kernels) <= BYTES


@pytest.mark.parametrize(
    ("depth", "constants"),
    [
        (40, {"ws": 2 ** rng.integers(-7, -4, 40).astype(F32), "wz": np.zeros(40, I8)}),  # varies along the sum
        (70_000, {"ws": F32(2**-18), "wz": I8(0), "xz": U8(0), "ys": F32(1 / 8)}),  # could overflow
    ],
)
def test_other_products_stay_in_floats(depth, constants, kernels):
    x, w = extreme(U8, 8, depth), extreme(I8, depth, 8)
    x[0], w[:, 0] = 255, -128
    check(network(x, W + "y = MatMul(x, w)", wq=w, **constants), x, steps=1)
    assert summed(kernels) == [F32]


def test_switches(tmp_path, kernels):
    (tmp_path / "off.cfg").write_text("IntegerProductPass:off\nRequantizationPass:off")
    x = extreme(U8, 9, 33)
    model = network(x, W + "y = Gemm<transB = 1>(x, w)", **weights(20, 33))
    check(model, x, fusion_switch_file=tmp_path / "off.cfg")
    assert summed(kernels) == [F32]


@pytest.mark.parametrize("zero", [U8(0), U8(131), I8(-7)])
def test_quantizing_floats_is_exact(zero):
    model = parse(f"g (float[n] x) => ({zero.dtype.name}[n] y) {{ y = QuantizeLinear(x, s, z) }}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(v), k) for k, v in {"s": F32(0.3), "z": zero}.items()
    )
    x = np.array([*np.arange(-600, 600) * 0.15, np.nan, np.inf, -np.inf, 1e30, -1e30, -0.0], F32)
    np.testing.assert_array_equal(ge.compile(model).run([x])[0], expected(model, [x])[0], strict=True)
