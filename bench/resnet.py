"""ResNet-50 from examples/resnet50: running it, converting it and loading it, beside ONNX Runtime."""

from __future__ import annotations

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ge
from bench.cases import Array
from bench.engines import Call, onnx_session
from examples.resnet50.export import export
from ge.device import host

SHAPE = (1, 3, 224, 224)
_TIMED = "import time, {0}; start = time.perf_counter(); {1}; print(time.perf_counter() - start)"


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@functools.cache
def _onnx_file() -> str:
    return str(export(Path(_folder().name, "resnet50.onnx")))


def _inputs() -> dict[str, Array]:
    return {"pixel_values": np.random.default_rng(0).standard_normal(SHAPE, np.float32)}


def with_ge(enable_single_stream: bool = False) -> Call:
    model, inputs = ge.compile(_onnx_file(), enable_single_stream=enable_single_stream), _inputs()
    return lambda: model.run(inputs)[0]


def with_onnxruntime() -> Call:
    session, inputs = onnx_session(_onnx_file()), _inputs()
    return lambda: session.run(None, inputs)[0]


def _python(*arguments: str, **variables: str) -> str:
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | variables, check=True, capture_output=True, text=True).stdout


def _om_stem() -> str:
    return os.path.splitext(_onnx_file())[0]


def seconds_to_convert() -> float:
    """The whole atc command, Python's start included, with an empty kernel cache."""
    flags = [f"--model={_onnx_file()}", "--framework=5", f"--output={_om_stem()}", "--soc_version=Ascend910B1"]
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        _python("-m", "ge.cli.atc", *flags, GE_CACHE_DIR=cache)
        return time.perf_counter() - start


def seconds_to_load() -> float:
    """In a new process, imports aside."""
    if not os.path.exists(path := f"{_om_stem()}.om"):
        seconds_to_convert()
    return float(_python("-c", _TIMED.format("ge", f"ge.load({path!r})")))


def seconds_to_start_session() -> float:
    """Likewise."""
    options = f"options = onnxruntime.SessionOptions(); options.intra_op_num_threads = {host.thread_count()}"
    start = f"{options}; onnxruntime.InferenceSession({_onnx_file()!r}, options)"
    return float(_python("-c", _TIMED.format("onnxruntime", start)))
