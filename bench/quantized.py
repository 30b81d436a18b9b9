"""Models from ONNX Runtime's own quantisers, against ONNX Runtime on the same file. It exits with 1 on a miss.

usage: python -m bench.quantized [NAME... | --page PAGE]
"""

from __future__ import annotations

import statistics
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ge
from bench.results import page
from bench.results.targets import Target, worst_and_misses
from bench.suite import machine
from bench.suite.cases import Array, Call
from bench.suite.engines import onnx_session
from bench.suite.model_files import built, onnx_file
from bench.suite.models import Run

LEAST_SPEED = 1.15
MOST_ERROR = 1.15  # against the float model, over ONNX Runtime's
ROUNDS, ROUND_SECONDS, PAUSE = 7, 0.15, 0.1
SAMPLES = 8  # inputs, for calibration and for the error

IMAGE, TEXT = (1, 3, 224, 224), (1, 128)


def _static(activations: str, per_channel: bool, run: Run, path: Path) -> None:
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        feeds = (run.inputs(seed) for seed in range(SAMPLES, 2 * SAMPLES))

        def get_next(self) -> dict[str, Array] | None:
            return next(self.feeds, None)

    quantization.quant_pre_process(onnx_file(run.model), path, skip_symbolic_shape=True)  # folds the batch norms
    kind = quantization.QuantType[activations]
    quantization.quantize_static(path, path, Images(), per_channel=per_channel, activation_type=kind)


def _dynamic(run: Run, path: Path) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(onnx_file(run.model), path, per_channel=True)


def _four_bits(run: Run, path: Path, **settings: Any) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx_file(run.model), **settings)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


class Case(NamedTuple):
    run: Run  # of the float model
    quantize: Callable[[Run, Path], None]


CASES = {
    "resnet50_qdq_u8": Case(Run("resnet50", IMAGE), partial(_static, "QUInt8", True)),
    "resnet50_qdq_s8": Case(Run("resnet50", IMAGE), partial(_static, "QInt8", False)),
    "mobilenet_qdq_u8": Case(Run("mobilenet", IMAGE), partial(_static, "QUInt8", True)),
    "mobilenet_qdq_s8": Case(Run("mobilenet", IMAGE), partial(_static, "QInt8", False)),
    "minilm_per_channel": Case(Run("minilm", TEXT), _dynamic),
    "minilm_4bit": Case(Run("minilm", TEXT), _four_bits),
    "minilm_4bit_32": Case(Run("minilm", TEXT), partial(_four_bits, block_size=32, is_symmetric=True)),
    "minilm_4bit_level4": Case(Run("minilm", TEXT), partial(_four_bits, block_size=32, accuracy_level=4)),
}


def quantized_file(name: str) -> str:
    return built(name, partial(CASES[name].quantize, CASES[name].run))


def _seconds(*calls: Call) -> list[float]:
    """Medians of alternating rounds, with a pause for the other engine's threads to stop spinning."""
    count = max(round(ROUND_SECONDS / min(timeit.repeat(calls[0], number=1, repeat=3))), 3)
    samples: list[list[float]] = [[] for _ in calls]
    for call, times in [*zip(calls, samples, strict=True)] * ROUNDS:
        time.sleep(PAUSE)
        times += timeit.repeat(call, number=1, repeat=count)
    return list(map(statistics.median, samples))


def measure(name: str) -> tuple[list[float], list[float]]:
    """The seconds of ge and of ONNX Runtime, and their relative RMS errors against the float model."""
    run, path = CASES[name].run, quantized_file(name)
    engines = ge.compile(path).run, partial(onnx_session(path).run, None)
    feeds = [run.inputs(seed) for seed in range(SAMPLES)]
    exact, *results = (
        np.stack([engine(feed)[0] for feed in feeds])
        for engine in (partial(onnx_session(onnx_file(run.model)).run, None), *engines)
    )
    errors = [float(np.linalg.norm(y - exact) / np.linalg.norm(exact)) for y in results]
    return _seconds(*(partial(engine, feeds[0]) for engine in engines)), errors


def one_row(layers: int = 12, size: int = 4096, block: int = 32) -> str:
    """How fast one row goes through 4-bit weights that no cache holds, as when a language model decodes."""
    random, nodes, weights = np.random.default_rng(0), [], {}
    attributes: dict[str, Any] = {"domain": "com.microsoft", "K": size, "N": size, "block_size": block}
    for k in range(layers):
        weights[f"w{k}"] = random.integers(0, 256, (size, size // block, block // 2), np.uint8)
        weights[f"s{k}"] = random.normal(0, 0.2 / size**0.5, (size, size // block)).astype(np.float32)
        nodes.append(helper.make_node("MatMulNBits", [f"x{k}", f"w{k}", f"s{k}"], [f"x{k + 1}"], **attributes))
    first, last = ([helper.make_tensor_value_info(f"x{k}", TensorProto.FLOAT, [1, size])] for k in (0, layers))
    graph = helper.make_graph(
        nodes, "one_row", first, last, [numpy_helper.from_array(x, k) for k, x in weights.items()]
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    data = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    feed = {"x0": random.standard_normal((1, size), np.float32)}
    calls = partial(ge.compile(data).run, feed), partial(onnx_session(data).run, None, feed)
    np.testing.assert_allclose(calls[0]()[0], calls[1]()[0], atol=1e-3)
    ours, theirs = _seconds(*calls)
    rate = sum(x.nbytes for x in weights.values()) / ours
    share = rate / machine.measure().bandwidth
    return f"One row: {rate / 1e9:.0f} GB/s, {share:.0%} of the memory's bandwidth, {theirs / ours:.2f}x ONNX Runtime"


def main() -> int:
    options = page.parse_models("quantized", __doc__, CASES)
    targets, excess = [], {}
    for name in options.names or CASES:
        (ours, theirs), (error, their_error) = measure(name)
        targets.append(Target(name, theirs / ours, LEAST_SPEED, detail=f"{ours * 1e3:.2f} ms, error {error:.2%}"))
        excess[name] = error / their_error
    targets += worst_and_misses("Error over ONNX Runtime's", excess, MOST_ERROR, is_upper=True)
    return page.publish(options.page, "quantized", targets, "" if options.names else one_row())


if __name__ == "__main__":
    sys.exit(main())
