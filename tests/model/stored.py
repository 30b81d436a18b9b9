"""The models of the version-1 files in files/, and what NumPy makes of each.

`python -m tests.model.stored` writes those that are missing, without a cache. One that exists is never written again.
"""

from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np

import ge
from ge.es_api import GraphBuilder
from ge.es_api import es_all as es
from ge.offline_compile import GraphWithOptions, bundle_build_model, bundle_save_model

FILES = Path(__file__).parent / "files"


def ramp(*shape, dtype=np.float32):
    """Multiples of 1/16 that need no random generator, whose stream might change."""
    return ((np.arange(np.prod(shape)).reshape(shape) * 7 % 23 - 11) / 16).astype(dtype)


def sizes(x, y):
    """Each operator of a size, sizes as data, and a size that depends on data under a guard."""
    rows = x.shape[0]
    joined = np.concatenate([x, y])
    return joined[: rows // 2 + rows % 3].reshape(-1, 2), x[1:5] * rows, x[x > 0] - x[x > 0] ** 2


def control_flow(x, ids):
    total, rows = ge.scan(lambda total, row: (total + row, total * 2), x[0], x)
    chosen = ge.cond(ids[0] > 0, lambda: np.minimum(total, np.inf), lambda: total - 1)
    _, doubled = ge.while_loop(lambda s: s[0] < ids[0], lambda s: (s[0] + 1, s[1] * 2), (np.int64(0), total))
    return rows, chosen, doubled.astype(np.float16), x[ids]


def control_flow_in_numpy(x, ids):
    totals = x[0] + np.cumsum(np.concatenate([x[:1] * 0, x]), axis=0)
    total = totals[-1]
    return totals[:-1] * 2, total if ids[0] > 0 else total - 1, (total * 2 ** int(ids[0])).astype(np.float16), x[ids]


def running_peak(x, y, *, decay=0.5):
    level = 0.0
    for i in range(len(x)):
        if x[i] > 100:
            raise ValueError("a sample is too loud")
        level = max(level * decay, np.exp(x[i]))
        y[i] = level


def snake(x):
    return x + np.sin(x) ** 2


def custom_in_numpy(x):
    running_peak(snake(x), y := np.empty_like(x), decay=0.25)
    return [y]


FILTER, GROUPED = ramp(20, 6, 3, 3), ramp(20, 1, 3, 3)
HALF, BYTES = ramp(20, 9, dtype=ml_dtypes.bfloat16), (ramp(10, 9) * 160).astype(np.int8)


def convolution_in_numpy(x, filter):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    if filter.shape[1] == 1:
        return np.einsum("nchwij,cij->nchw", windows, filter[:, 0])
    return np.einsum("nchwij,ocij->nohw", windows, filter)


def convolution(x, filter):
    groups = x.shape[1] // filter.shape[1]
    return es.Conv2D(x, filter, strides=[1] * 4, pads=[1] * 4, groups=groups, data_format="NCHW")


def packed(image, counts, convolve=convolution, cast=lambda x, dtype: es.Cast(x, dst_type=dtype)):
    """A filter that is packed in panels of 16-bit floats, and weights of the narrow dtypes."""
    features = convolve(np.maximum(convolve(image, FILTER), 0), GROUPED)
    return features.mean(axis=(2, 3)) @ cast(HALF, np.float32), counts.astype(np.int32) @ cast(BYTES, np.int32)


AIPP = {"input_format": "RGB888_U8", "rbuv_swap_switch": True, "mean_chn_0": 100, "var_reci_chn_1": 0.5}
GEARED = {"input_shape": "image:-1,3,4,4", "dynamic_batch_size": "1,4", "insert_op_conf": AIPP, "output_type": "FP16"}


def geared_in_numpy(pixels):
    image = (pixels[..., ::-1].astype(np.float32) - [100, 0, 0]) * [1, 0.5, 1]
    return [image.max(axis=(1, 2)).astype(np.float16)]


WEIGHT = ramp(20, 20)


def _graph(name, shape, function):
    builder = GraphBuilder(name)
    x = builder.create_input(name=name, shape=shape)
    with builder:
        return builder.build({"y": function(x)})


def _custom():
    first, second = ge.custom_op(snake, name="Snake"), ge.custom_kernel(running_peak, name="RunningPeak")
    return ge.jit(lambda x: second(first(x), decay=0.25), dynamic={"x": {0: "n"}}).compile(ramp(5))


def _bundle(path):
    graph = _graph("x", ["batch", 20], lambda x: x @ WEIGHT)
    options = [{"input_shape": "x:1,20"}, {"input_shape": "x:2~8,20", "precision_mode": "force_fp16"}]
    bundle_save_model(path, bundle_build_model([GraphWithOptions(graph, o | {"external_weight": 1}) for o in options]))


_WRITERS = {
    "sizes": lambda: ge.jit(sizes, dynamic={"x": {0: "n"}, "y": {0: "m"}}).compile(ramp(6, 4), ramp(3, 4)),
    "control_flow": lambda: ge.jit(control_flow, dynamic={"x": {0: "n"}}).compile(ramp(3, 4), np.array([1])),
    "custom": _custom,
    "packed": lambda: ge.jit(packed).compile(ramp(1, 6, 5, 5), np.ones((2, 10), np.uint8)),
    "geared": lambda: ge.compile(_graph("image", [-1, 3, 4, 4], lambda x: x.max(axis=(2, 3))), **GEARED),
    "broadcast": lambda: ge.compile(_broadcast()),
}


def _broadcast():
    builder = GraphBuilder("broadcast")
    x, y = (builder.create_input(name=name, shape=[size]) for name, size in ("xn", "ym"))
    return builder.build({"sum": x + y})


def path_of(name):
    return FILES / f"version_1_{name}.om"


if __name__ == "__main__":
    with (
        mock.patch("ge.model.om.program_form.encode", lambda *_: None),
        mock.patch("ge.model.om._cache_tag", lambda _: {}),
        mock.patch("ge.codegen.cube.packing._LEAST_NARROWED", 1000),  # so that a small weight needs the step "cast"
    ):
        for name, make in _WRITERS.items():
            if not path_of(name).exists():
                make().save(path_of(name))
        if not path_of("bundle").exists():
            _bundle(path_of("bundle"))
