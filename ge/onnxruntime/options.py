"""`SessionOptions`, `RunOptions` and their enums. Most settings only tune ONNX Runtime, and are just kept."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ge.onnxruntime import errors
from ge.onnxruntime.values import OrtValue


class _Enum(enum.IntEnum):
    __str__ = enum.Enum.__str__


class ExecutionMode(_Enum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(_Enum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class GraphOptimizationLevel(_Enum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class OrtAllocatorType(_Enum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(_Enum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtExecutionProviderDevicePolicy(_Enum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


@dataclass(slots=True, eq=False)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no entry {key!r}")
        return self._entries[key]


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    terminate: bool = False  # it is read when a run starts
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entry(key)


@dataclass(slots=True, eq=False)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0  # with 0, GE_NUM_THREADS or else every CPU
    optimized_model_filepath: str = ""  # it gets the model as it is, so that a program can open it later
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    inter_op_num_threads: int = 0
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    fixed_sizes: dict[str, int] = field(default_factory=dict)
    initializers: dict[str, OrtValue] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        self.fixed_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """The session takes that size, as it takes any other."""

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        self.initializers[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue], /) -> None:
        self.initializers.update(zip(names, values, strict=True))

    def set_provider_selection_policy(self, policy: Any, /) -> None:
        """There is only the CPU to select."""

    def has_providers(self) -> bool:
        return False

    def register_custom_ops_library(self, path: str, /) -> None:
        raise errors.NotImplemented.saying(
            f"ge cannot load {path}, a library of ONNX Runtime's ops. Declare them with ge.custom_op."
        )
