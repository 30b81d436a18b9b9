"""A compiled program: all that the executor needs, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ge.device.abi import Opcode
from ge.device.hbm import Arena
from ge.device.loader import ObjectCode
from ge.errors import GEError, Source
from ge.graph.constants import Array
from ge.graph.dims import Dim
from ge.graph.ir import Guard, TensorType


class Fault(NamedTuple):
    """What it means when a kernel reports a value outside [low, high]."""

    message: str
    error: type[GEError]
    low: Dim
    high: Dim
    source: Source | None


class Task(NamedTuple):
    """One row of the task table. A kernel's `operands` are its argument list."""

    opcode: Opcode
    operands: tuple[int, ...] = ()
    kernel: str = ""
    name: str = ""
    unit: str = ""
    ops: tuple[str, ...] = ()
    fault: Fault | None = None


class Stage(NamedTuple):
    """What can be settled once some sizes are known: the inputs' sizes first, and then each that depends on data."""

    sizes: Mapping[str, int]  # their slots
    guards: tuple[Guard, ...]
    arena: Arena


class Output(NamedTuple):
    type: TensorType
    stage: int
    donor: int | None  # the donated input that is returned as this output


@dataclass(frozen=True)
class Program:
    inputs: tuple[TensorType, ...]
    outputs: tuple[Output, ...]
    overwritten: tuple[int, ...]  # the donated inputs that a run writes to
    tasks: tuple[Task, ...]
    stages: tuple[Stage, ...]
    constants: Mapping[int, Array]  # by slot
    slot_count: int
    scratch_bytes: int
    kernels: tuple[ObjectCode, ...]
    executor: tuple[ObjectCode, ObjectCode]  # the calling thread's function, and the workers'
