"""The report's estimates, and ge.estimate."""

import json
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest

import ge
from bench.ascend import timings
from ge.es_api import es_all as es


def zeros(*shape, dtype=np.float16):
    return np.zeros(shape, dtype)


def weights(*shape, dtype=np.float16):
    return np.random.default_rng(shape).standard_normal(shape, np.float32).astype(dtype)


def estimate(function, *arguments, **options):
    return ge.estimate(ge.jit(function).trace(*arguments), **{"soc_version": "Ascend310P3", **options})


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
    assert (product["start_us"], softmax["start_us"]) == (0, product["estimated_us"])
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
    assert (unbound["estimated_us"], unbound["tasks"][0]["estimated_us"]) == (None, None)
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
    assert figures["estimated_us"] == pytest.approx(sum(task["estimated_us"] for task in figures["tasks"]))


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
    assert many["estimated_us"] < 0.5 * one["estimated_us"]


@pytest.mark.parametrize(
    ("model", "soc", "batch", "pinned_us"),
    [
        ("ResNet-18", "Ascend310P3", 8, 829.1),
        ("MobileNetV1", "Ascend310B1", 16, 7392),
        ("MobileNetV1", "Ascend310", 1, 807.4),
    ],
)
def test_pinned_estimates_lie_near_published_timings(model, soc, batch, pinned_us):
    """When a change moves these, run `python -m bench.ascend`, and bring docs/device.md up to date."""
    (timing,) = (t for t in timings.read() if (t.model, t.soc, t.batch) == (model, soc, batch))
    graph = timings.graph(model, np.float32, ((batch, *timing.shape),))
    figures = ge.estimate(graph, soc_version=soc, **timings.options(timing.has_aipp))
    assert figures["estimated_us"] == pytest.approx(pinned_us, rel=0.005)
    assert figures["estimated_us"] == pytest.approx(timing.measured_us, rel=0.2)
