"""The report's estimates, and ge.estimate."""

import json
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest

import ge
from bench.ascend import timings
from ge.device.ascend import soc
from ge.es_api import es_all as es
from ge.model.estimate.workload import Workload
from ge.options import Options


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


def weights(*shape, dtype=np.float16):
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(dtype)


def estimate(function, *arguments, **options):
    return ge.estimate(ge.jit(function).trace(*arguments), **{"soc_version": "Ascend310P3", **options})


def tasks_us(figures):
    return figures["estimated_us"] - figures["startup_us"]


def imported(text, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


def itemsizes(figures):
    return [task["product"]["itemsize"] for task in figures["tasks"] if task["product"]]


def two_convolutions(x):
    for outputs in (32, 48):
        filters = weights(3, 3, x.shape[-1], outputs, dtype=x.dtype)
        x = es.Relu(es.Conv2D(x, filters, strides=(1, 1, 1, 1), pads=(1, 1, 1, 1)))
    return x


def test_estimate_is_the_report_of_the_compiled_model(tmp_path):
    graph = ge.jit(lambda x: es.SoftmaxV2(x @ weights(16, 24, dtype=np.float32))).trace(zeros(4, 16, dtype=np.float32))
    figures, model = ge.estimate(graph, soc_version="Ascend310"), ge.compile(graph, soc_version="Ascend310")
    model.save(tmp_path / "m.om")
    assert figures == model.report() == ge.load(tmp_path / "m.om").report() == json.loads(json.dumps(figures))
    product, softmax = figures["tasks"]
    assert (product["unit"], softmax["unit"], figures["soc"]["name"]) == ("cube", "vector", "Ascend310")
    assert (product["flops"], product["bytes"]) == (2 * 4 * 16 * 24, 4 * (4 * 16 + 16 * 24 + 4 * 24))
    assert product["start_us"] == figures["startup_us"] > 0
    assert softmax["start_us"] == pytest.approx(product["start_us"] + product["estimated_us"])
    assert figures["estimated_us"] == pytest.approx(softmax["start_us"] + softmax["estimated_us"])


def test_estimate_takes_onnx_and_imports_no_numba(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n, 3] x) => (float[n, 3] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    script = (
        "import ge, sys; print(ge.estimate('m.onnx', input_shape='x:5,3')['tasks'][0]['bytes'], 'numba' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["120", "False"]
    unbound = ge.estimate(onnx.parser.parse_model(text))
    assert {unbound["tasks"][0]["estimated_us"], *map(unbound.get, ("estimated_us", "low_us", "high_us"))} == {None}
    with pytest.raises(ge.GEError, match=r"ge\.estimate takes a ge\.Graph"):
        ge.estimate(3)


def test_host_rewrites_do_not_move_the_estimate(tmp_path):
    (tmp_path / "off.cfg").write_text("WinogradConvPass:off")
    x = zeros(1, 16, 16, 32, dtype=np.float32)
    on, off = estimate(two_convolutions, x), estimate(two_convolutions, x, fusion_switch_file=tmp_path / "off.cfg")
    assert on["host_kernels"] != off["host_kernels"]
    assert (on["tasks"], on["estimated_us"]) == (off["tasks"], off["estimated_us"])


def test_the_chip_neither_pads_in_memory_nor_widens_half_floats():
    first, second = estimate(two_convolutions, zeros(1, 16, 16, 32))["tasks"]
    assert first["product"] == {"batch": 1, "m": 256, "n": 32, "k": 288, "itemsize": 2}
    assert second["bytes"] == 2 * (256 * 32 + 288 * 48 + 256 * 48)
    tasks = estimate(lambda x: es.SoftmaxV2(x @ x.T) @ x, zeros(64, 32))["tasks"]
    assert [task["bytes"] for task in tasks] == [2 * 64 * n for n in (32 + 64, 64 + 64, 64 + 32 + 32)]


def test_what_limits_a_task():
    def limit(function, *arguments):
        (task,) = estimate(function, *arguments)["tasks"]
        return task["limit"]

    assert limit(np.matmul, zeros(2048, 2048), zeros(2048, 2048)) == "cube"
    assert limit(np.matmul, zeros(1, 2048), zeros(2048, 2048)) == "memory"
    assert limit(lambda x: np.sin(np.cos(np.sin(x))), zeros(1 << 20)) == "vector"
    assert limit(np.negative, zeros(8)) == "launch"


def test_a_counted_loop_is_priced_for_all_its_trips():
    def body_runs(function, *arguments):
        figures = estimate(function, *arguments)
        return [task["runs"] for task in figures["tasks"] if task["unit"] == "cube"], bool(figures["assumptions"])

    def counted(x, stop=100):
        return ge.while_loop(lambda s: s[0] < stop, lambda s: (s[0] + 3, s[1] @ s[1]), (1, x))[1]

    def nested(x, steps):
        return ge.scan(lambda carry, step: (counted(carry + step), step), x, steps)

    x = zeros(32, 32)
    assert body_runs(lambda x: counted(x), x) == ([33], False)
    assert body_runs(lambda x: counted(x, 0), x) == ([0], False)
    assert body_runs(nested, x, zeros(7)) == ([7 * 33], False)
    assert body_runs(counted, x, np.int64(100)) == ([1], True)


def test_a_branching_is_priced_at_its_costliest_branch():
    figures = estimate(lambda x: ge.cond(x[0, 0] > 0, np.negative, lambda x: x @ x, x), zeros(1024, 1024))
    assert sorted((task["unit"], task["runs"]) for task in figures["tasks"][1:]) == [("cube", 1), ("vector", 0)]
    assert tasks_us(figures) == pytest.approx(sum(task["estimated_us"] for task in figures["tasks"]))


def test_sizes_that_depend_on_data_and_empty_ones():
    figures = estimate(lambda x: x[x > 0] * 2, zeros(500))
    assert figures["estimated_us"] > 0
    assert "a size that depends on data is 100" in figures["assumptions"]
    graph = ge.jit(lambda a, b: a @ b, dynamic={"a": {0: "m", 1: "k"}, "b": {0: "k"}}).trace(zeros(3, 4), zeros(4, 5))
    model = ge.compile(graph)
    for shapes in ("a:0,4;b:4,5", "a:3,0;b:0,5"):
        assert [task["limit"] for task in model.report(shapes)["tasks"]] == ["launch"]


def test_a_depthwise_convolution_is_cube_work_and_a_weighted_sum_is_not():
    def depthwise(x):
        return es.DepthwiseConv2D(x, weights(3, 3, 32, 1), strides=(1, 2, 2, 1), pads=(1, 1, 1, 1))

    (task,) = estimate(depthwise, zeros(1, 16, 16, 32))["tasks"]
    assert (task["unit"], task["flops"]) == ("cube", 2 * 8 * 8 * 32 * 9)
    (task,) = estimate(lambda x: (x * weights(4, 32)).sum(-1), zeros(16, 4, 32))["tasks"]
    assert task["unit"] == "vector"


def test_independent_branches_overlap():
    def branches(x):
        return [x @ weights(64, 16 * k) for k in range(1, 5)]

    many, one = (estimate(branches, zeros(16, 64), enable_single_stream=flag) for flag in (False, True))
    assert (many["streams"], one["streams"]) == (4, 1)
    assert tasks_us(many) < 0.5 * tasks_us(one)


def test_the_interval_is_wide_where_no_timing_vouches_for_it():
    def interval(function, *arguments, **options):
        figures = estimate(function, *arguments, **options)
        return [figures[key] / figures["estimated_us"] for key in ("low_us", "high_us")], figures["doubt"]

    x = zeros(64, 64)
    assert interval(np.matmul, x, x) == (pytest.approx(soc.lookup("310P3").interval), None)
    for cause, (factors, doubt) in {
        "this chip": interval(np.matmul, x, x, soc_version="Ascend910B1"),
        "float16": interval(np.matmul, x.astype(np.float32), x.astype(np.float32)),
        "products": interval(np.negative, x),
        "assumptions": interval(lambda x: ge.cond(x[0, 0] > 0, np.negative, lambda x: x @ x, x), x),
    }.items():
        assert factors == pytest.approx(soc.UNVALIDATED)
        assert cause in doubt


def test_a_folded_batch_norm_leaves_a_convolution_in_float16():
    model = imported(
        "(float[1, 32, 8, 8] x) => (float[1, 32, 8, 8] y) { c = Conv(x, w) y = BatchNormalization(c, v, v, v, v) }",
        w=weights(32, 32, 1, 1, dtype=np.float32),
        v=np.linspace(1, 2, 32, dtype=np.float32),
    )
    assert itemsizes(ge.estimate(model, precision_mode="force_fp16")) == [2]


@pytest.mark.parametrize("precision_mode", ["must_keep_origin_dtype", "force_fp16"])
@pytest.mark.parametrize(
    ("body", "filters"),
    [
        ("y = QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, w, t, u, s, z)", 32),
        ("c = ConvInteger<pads = [1, 1, 1, 1]>(x, w, z) y = Cast<to = 2>(c)", 32),
        *(
            (
                f"""a = DequantizeLinear(x, s, z) b = DequantizeLinear<axis = 0>(w, t, u)
                c = Conv<pads = [1, 1, 1, 1], group = {32 // depth}>(a, b) y = QuantizeLinear(c, s, z)""",
                depth,
            )
            for depth in (32, 1)
        ),
    ],
)
def test_quantised_convolutions_multiply_bytes(body, filters, precision_mode):
    model = imported(
        f"(uint8[1, 32, 8, 8] x) => (uint8[1, 32, 8, 8] y) {{ {body} }}",
        w=(weights(32, filters, 3, 3) * 20).astype(np.int8),
        s=np.float32(0.1),
        z=np.uint8(7),
        t=np.linspace(1, 2, 32, dtype=np.float32),
        u=np.zeros(32, np.int8),
    )
    assert itemsizes(ge.estimate(model, precision_mode=precision_mode)) == [1]


def test_a_quantised_product_of_one_weight():
    model = imported(
        "(uint8[3, 1] x) => (int32[3, 1] y) { y = MatMulInteger(x, w, z) }", w=np.int8([[3]]), z=np.uint8(7)
    )
    assert ge.estimate(model)["tasks"]


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights_are_read_narrow_and_multiplied_in_float16(bits):
    codes, scales = weights(256, 32 * bits).view(np.uint8)[:, ::2].copy(), weights(256, 8)
    figures = estimate(
        lambda x: (
            x @ es.DequantizeGroups(ge.constant(codes), ge.constant(scales), bits=bits, group_size=32, size=256).T
        ),
        zeros(1, 256, dtype=np.float32),
    )
    (task,) = figures["tasks"]
    assert (task["product"]["itemsize"], task["bytes"]) == (2, codes.nbytes + scales.nbytes + 2 * 4 * 256)


def test_attention_is_one_task_that_stores_no_scores_where_the_chip_has_flash_attention():
    def attention(q, k, v):
        return es.ScaledDotProductAttention(q, k, v) @ weights(32, 32), np.negative(k)

    operands = [zeros(2, 4, 128, 32) for _ in range(3)]
    fused, apart = (estimate(attention, *operands, soc_version=name)["tasks"] for name in ("910B2", "310P3"))
    (task,) = (task for task in fused if task["name"].startswith("Scaled"))
    parts = [task for task in apart if task["name"].startswith("Scaled")]
    assert [part["unit"] for part in parts] == ["cube", "vector", "cube"]
    assert (task["bytes"], task["flops"]) == (4 * operands[0].nbytes, sum(part["flops"] for part in parts))
    assert all(k < position for position, task in enumerate(fused) for k in task["waits"])


def test_older_chips_copy_ragged_and_interleaved_matrices():
    def copies(function, x, chip="310P3"):
        tasks, _ = Workload(ge.jit(function).trace(x), Options.parse({})).tasks({}, soc.lookup(chip))
        return [size / x.nbytes for task in tasks for size in task.copies]

    def dense(x):
        return x @ weights(64, 64)

    def scores(x):
        heads = x.reshape(*x.shape[:2], 4, 16).swapaxes(1, 2)
        return heads @ heads.swapaxes(2, 3)

    whole, ragged = zeros(16, 32, 64), zeros(16, 33, 64)
    assert (copies(dense, whole), copies(dense, ragged)) == ([], [2, 2])
    assert (copies(scores, whole), copies(scores, ragged)) == ([1, 1], [2, 2, 2, 2])
    assert copies(scores, ragged, "910B2") == []


def test_aipp_and_the_epilogue_of_a_grouped_convolution_are_no_tasks_of_their_own():
    def network(x):
        for groups in (1, 4, 1):
            filters, bias = weights(32, x.shape[1] // groups, 3, 3, dtype=np.float32), weights(32, dtype=np.float32)
            x = es.Conv2D(x, filters, bias, strides=(1,) * 4, pads=(1,) * 4, groups=groups, data_format="NCHW")
            x = es.Relu(x)
        return x

    tasks = estimate(network, zeros(1, 3, 32, 32, dtype=np.float32), **timings.options(has_aipp=True))["tasks"]
    assert [task["unit"] for task in tasks[:3]] == ["cube"] * 3
    assert "x_aipp" in tasks[0]["ops"]


@pytest.mark.parametrize(
    ("model", "chip", "batch", "pinned_us"),
    [
        ("ResNet-18", "Ascend310P3", 8, 841.6),
        ("MobileNetV1", "Ascend310B1", 16, 7540),
        ("MobileNetV1", "Ascend310", 1, 807.4),
    ],
)
def test_pinned_estimates_lie_near_published_timings(model, chip, batch, pinned_us):
    """When a change moves these, run `python -m bench.ascend`, and bring docs/performance.md up to date."""
    (timing,) = (t for t in timings.read() if (t.model, t.soc, t.batch) == (model, chip, batch))
    graph = timings.graph(model, np.float32, ((batch, *timing.shape),))
    figures = ge.estimate(graph, soc_version=chip, **timings.options(timing.has_aipp))
    assert figures["estimated_us"] == pytest.approx(pinned_us, rel=0.005)
    assert figures["estimated_us"] == pytest.approx(timing.measured_us, rel=0.2)
    assert figures["low_us"] < timing.measured_us < figures["high_us"]
