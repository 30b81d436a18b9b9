"""A compiled program: all that the executor needs, as plain data."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ge.device.abi import Opcode
from ge.device.memory.hbm import Arena
from ge.device.memory.ordering import Access
from ge.device.runtime.loader import ObjectCode
from ge.errors import GEError, Source
from ge.graph import Array, Dim, Graph, TensorType, Value, dims
from ge.graph.ir import Guard, check_failure


class Fault(NamedTuple):
    """What it means when a kernel reports a value outside [low, high]."""

    message: str
    error: type[GEError]
    low: Dim
    high: Dim
    source: Source | None
    subject: str

    def failure(self, value: int, sizes: Mapping[str, int]) -> GEError:
        low, high = (dims.evaluate(bound, sizes) for bound in (self.low, self.high))
        error = check_failure(self.message, self.error, value, low, high)
        error.subject, error.source = self.subject, self.source
        return error


class Raised(NamedTuple):
    """An error whose message is fixed."""

    error: type[GEError]
    message: str
    source: Source | None

    def failure(self, value: int, sizes: Mapping[str, int]) -> GEError:
        return self.error(self.message, source=self.source)


class Faults(NamedTuple):
    """The faults of a loop's kernels, which run as one task."""

    by_kernel: tuple[Fault | Raised | None, ...]


class Raises(NamedTuple):
    """The exceptions that the code of the custom op `op` can raise. It reports one by its number, from 1."""

    op: str
    cases: tuple[Raised, ...]

    def failure(self, number: int, sizes: Mapping[str, int] | None = None) -> GEError:
        kind, message, source = self.cases[number - 1]
        return kind(f"custom op {self.op}: {message} (at {source})")


class HostCall(NamedTuple):
    """A call of a function of `ge.host_functions`. Its task's operands are its inputs' and outputs' slots."""

    function: str
    settings: tuple[tuple[str, Any], ...]
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    local_sizes: tuple[tuple[str, int], ...]  # with their slots
    source: Source | None


class Task(NamedTuple):
    """One row of the task table. A kernel's `operands` are its argument list, and a fork's its end and its switch."""

    opcode: Opcode
    operands: tuple[int, ...] = ()
    kernel: str = ""
    name: str = ""
    unit: str = ""
    ops: tuple[str, ...] = ()
    fault: Fault | Faults | Raised | Raises | None = None
    host: HostCall | None = None
    stream: int | None = None  # without one, it waits for all streams, and they for it
    waits: tuple[int, ...] = ()  # rows on other streams
    access: Access = Access()  # by slot
    swaps: tuple[tuple[int, int], ...] = ()  # slots whose addresses it exchanges

    def read_size(self, slots: Any) -> int:
        """The size that this READ_SIZE task finds in a run's memory."""
        return ctypes.c_int64.from_address(int(slots[self.operands[0]])).value


class Load(NamedTuple):
    """A task of a fork, as the host's threads see it."""

    stream: int
    waits: tuple[int, ...]  # for tasks of other streams, by their positions in the fork
    work: Dim
    is_divisible: bool


class Stage(NamedTuple):
    """The part of a run that known sizes settle: the inputs' sizes first, and then each that depends on data."""

    sizes: Mapping[str, int]  # their slots
    guards: tuple[Guard, ...]
    arena: Arena
    forks: Mapping[int, tuple[Load, ...]]  # by the slot that switches them on


class Output(NamedTuple):
    type: TensorType
    stage: int
    donor: int | None  # the donated input that is returned as this output


class Packing(NamedTuple):
    """How packed weights hold every element of `source` once, so that a file need not store both.

    `source.reshape(split).transpose(order).reshape(matrices)` is [batch..., k, n]. Its last axis is padded with zeros
    and cut into panels, and the packed array is [batch..., panel, k, column within the panel]. For a product of
    bytes, k is padded and cut too, and it is [batch..., panel, word, column, byte within the word].
    """

    source: Array
    split: tuple[int, ...]
    order: tuple[int, ...]
    matrices: tuple[int, ...]


@dataclass(frozen=True)
class Program:
    inputs: tuple[TensorType, ...]
    outputs: tuple[Output, ...]
    overwritten: tuple[int, ...]  # the donated inputs that a run writes to
    tasks: tuple[Task, ...]
    stages: tuple[Stage, ...]
    constants: Mapping[int, Array]  # by slot
    packings: Mapping[int, Packing]  # of those constants that can be unpacked
    names: Mapping[int, str]  # of the buffers, by slot
    slot_count: int
    scratch_bytes: int
    kernels: tuple[ObjectCode, ...]
    executor: tuple[ObjectCode, ...]  # the calling thread's function, the workers', and a fork's

    def with_complex_edges(self, graph: Graph) -> Program:
        """The same program, taking and giving complex arrays where `graph` does. Its kernels see pairs of floats."""

        def restored(pairs: TensorType, value: Value) -> TensorType:
            return TensorType(value.type.dtype, pairs.shape[: len(value.type.shape)])

        outputs = (y._replace(type=restored(y.type, v)) for y, v in zip(self.outputs, graph.outputs, strict=True))
        return replace(self, inputs=tuple(map(restored, self.inputs, graph.inputs)), outputs=tuple(outputs))
