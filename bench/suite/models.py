"""How each engine runs a model. Each returns a call that takes nothing and gives the first output."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

import ge
from bench.suite.architectures import ARCHITECTURES
from bench.suite.cases import Array, Call, Shape
from bench.suite.engines import onnx_session
from bench.suite.model_files import onnx_file
from ge.device import host

_ORDINARY_TOKENS = (1000, 30000)


class Run(NamedTuple):
    """A model, and the shape of its inputs: [batch, tokens] of text, or that of images or sound."""

    model: str
    shape: Shape

    def inputs(self, seed: int = 0) -> dict[str, Array]:
        random = np.random.default_rng(seed)
        name = "pixel_values" if len(self.shape) == 4 else "input_ids"
        name = ARCHITECTURES[self.model].input_name if self.model in ARCHITECTURES else name
        if name != "input_ids":
            return {name: random.standard_normal(self.shape, np.float32)}
        ids = random.integers(*_ORDINARY_TOKENS, self.shape)
        if self.model in ARCHITECTURES:
            return {name: ids}
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


@functools.lru_cache(maxsize=1)
def _symbolic(model: str) -> Any:
    """The model compiled with symbolic sizes, which serves every shape."""
    return ge.compile(onnx_file(model))


def with_ge(run: Run, **options: Any) -> Call:
    model, inputs = ge.compile(onnx_file(run.model), **options) if options else _symbolic(run.model), run.inputs()
    return lambda: model.run(inputs)[0]


def with_static_shapes(run: Run) -> Call:
    return with_ge(run, input_shape=";".join(f"{name}:{','.join(map(str, run.shape))}" for name in run.inputs()))


def with_traced_minilm(run: Run) -> Call:
    """The encoder of examples/embed.py, which also pools the token states."""
    from examples import embed

    encode, (ids, mask, _) = embed.make_encoder(embed.load_weights()), run.inputs().values()
    return lambda: encode(ids, mask)["tokens"]


@functools.lru_cache(maxsize=2)  # a quantised model's, and its float model's
def _session(model: str) -> Any:
    return onnx_session(onnx_file(model))


def with_onnxruntime(run: Run) -> Call:
    session, inputs = _session(run.model), run.inputs()
    return lambda: session.run(None, inputs)[0]


def with_openvino(run: Run) -> Call:
    import openvino

    core, inputs = openvino.Core(), run.inputs()
    model = core.read_model(onnx_file(run.model))
    model.reshape({name: list(run.shape) for name in inputs})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": host.thread_count(),
        "ENABLE_HYPER_THREADING": True,  # or it may use fewer threads than it is given
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]
