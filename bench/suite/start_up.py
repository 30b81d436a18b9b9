"""What is done only once: compiling a function, converting a model, and loading one. Each returns seconds."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from bench.suite.cases import TINY_CALL, Call, Case
from bench.suite.model_files import onnx_file
from ge.device import host

_TIMED = "import time, {0}; start = time.perf_counter(); {1}; print(time.perf_counter() - start)"


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


@functools.cache
def _cache_after_one_compilation(prepare: Callable[[Case], Call]) -> str:
    cache = tempfile.mkdtemp(dir=_folder().name)
    with mock.patch.dict(os.environ, GE_CACHE_DIR=cache):
        prepare(TINY_CALL)()
    return cache


def seconds_to_compile(prepare: Callable[[Case], Call], case: Case) -> float:
    """The first call less the second. The kernel cache holds only what the compilation of a tiny function left."""
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, GE_CACHE_DIR=cache):
        shutil.copytree(_cache_after_one_compilation(prepare), cache, dirs_exist_ok=True)
        first, second = timeit.repeat(prepare(case), "import gc; gc.enable()", number=1, repeat=2)
    return first - second


def _python(*arguments: str, **variables: str) -> str:
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | variables, check=True, capture_output=True, text=True).stdout


def seconds_to_convert(model: str) -> float:
    """The whole atc command, Python's start included, with an empty kernel cache."""
    output = Path(_folder().name, model)
    flags = [f"--model={onnx_file(model)}", "--framework=5", f"--output={output}", "--soc_version=Ascend910B1"]
    with tempfile.TemporaryDirectory() as cache:
        return timeit.timeit(lambda: _python("-m", "ge.cli.atc", *flags, GE_CACHE_DIR=cache), number=1)


def seconds_to_load(model: str) -> float:
    """The time of `ge.load` in a new process, imports aside."""
    if not (path := Path(_folder().name, f"{model}.om")).exists():
        seconds_to_convert(model)
    return float(_python("-c", _TIMED.format("ge.loading", f"ge.load({str(path)!r})")))


def seconds_to_start_session(model: str) -> float:
    """The time to start an ONNX Runtime session in a new process, imports aside."""
    options = f"options = onnxruntime.SessionOptions(); options.intra_op_num_threads = {host.thread_count()}"
    start = f"{options}; onnxruntime.InferenceSession({onnx_file(model)!r}, options)"
    return float(_python("-c", _TIMED.format("onnxruntime", start)))
