"""ONNX Runtime's Python interface, over ge: `import ge.onnxruntime as ort`."""

from typing import Any

from ge.host_functions import random
from ge.onnxruntime.capi import onnxruntime_inference_collection, onnxruntime_pybind11_state  # noqa: F401
from ge.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    OrtAllocatorType,
    OrtExecutionProviderDevicePolicy,
    OrtMemType,
    RunOptions,
    SessionOptions,
)
from ge.onnxruntime.session import PROVIDER, InferenceSession
from ge.onnxruntime.signature import ModelMetadata, NodeArg
from ge.onnxruntime.switching import VERSION, install
from ge.onnxruntime.values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtExecutionProviderDevicePolicy",
    "OrtMemType",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "has_collective_ops",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]
__version__ = VERSION


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"ge, with the interface of ONNX Runtime {VERSION}"


def has_collective_ops() -> bool:
    return False


def set_seed(seed: int, /) -> None:
    """Make the random ops that have no seed repeatable, in the sessions that have not run yet."""
    random.seeds.fix(seed)


def _accept(*arguments: Any, **keywords: Any) -> None:
    """It sets up a part of ONNX Runtime that ge does not have."""


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = set_global_thread_pool_sizes = _accept
set_default_logger_severity = set_default_logger_verbosity = _accept
