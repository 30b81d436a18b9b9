"""Loaded models and bundles, and the running of a model on two datasets."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from ge.acl import memory, ordering
from ge.acl.codes import AclError, Code, as_acl_error
from ge.acl.contexts import Context
from ge.acl.datasets import UNDEFINED, Dataset, Layout
from ge.acl.device import Device, shares_memory
from ge.acl.handles import Resource
from ge.acl.interface import GEAR_INPUT, Gear, Interface, Port
from ge.acl.ordering import Access
from ge.errors import GEError
from ge.graph import Array
from ge.graph.constants import ALIGNMENT
from ge.graph.dtypes import I64, U8, DataType
from ge.model.model import Model

Item = TypeVar("Item")
Result = TypeVar("Result")


def _mismatch(side: str, message: str) -> AclError:
    return AclError(message, Code.INPUT_MISMATCH if side == "input" else Code.OUTPUT_MISMATCH)


def _check_count(side: str, dataset: Dataset, ports: Sequence[Port]) -> None:
    if len(dataset.buffers) != len(ports):
        names = ", ".join(port.names[0] for port in ports)
        raise _mismatch(
            side, f"the model has {len(ports)} {side}s ({names}), but the dataset has {len(dataset.buffers)} buffers"
        )


def _role(side: str, index: int, port: Port) -> str:
    return f"{side} {index} ({port.names[0]})"


def _check_room(side: str, index: int, port: Port, layout: Layout, size: int) -> None:
    if size < layout.nbytes:
        needs = f"needs {layout.nbytes:,} bytes for dims {list(layout.dims)}"
        raise _mismatch(side, f"{_role(side, index, port)} {needs}, but its buffer has {size:,}")


def _bytes_of(side: str, dataset: Dataset, index: int, port: Port, layout: Layout, device: Device) -> Array:
    """As much of a buffer as `layout` needs, or all of it if that is unknown."""
    buffer, role = dataset.buffers[index], _role(side, index, port)
    if not buffer.is_live:
        raise AclError(f"the data buffer of {role} was destroyed")
    _check_room(side, index, port, layout, buffer.size)
    found = memory.view(buffer.address, buffer.size if -1 in layout.dims else layout.nbytes, role)
    owner = memory.device_of(buffer.address) if found.size else device
    if owner is not device and (owner or not shares_memory()):
        place = f"the memory of device {owner.id}" if owner else "host memory"
        raise AclError(
            f"{role} is at {buffer.address:#x}, in {place}, which a model on device {device.id} cannot use. Give it a "
            "block from malloc on that device.",
            Code.BAD_RUNTIME_PARAMETER,
        )
    return found


def _by_runs(function: Callable[[int, Item], Result], items: Iterable[Item]) -> list[Result]:
    """`function(index, item)` for each item, called once for a run of equal ones, such as the layers of a cache."""
    results: list[Result] = []
    for item, run in itertools.groupby(items):
        results += [function(len(results), item)] * len(list(run))
    return results


def _sizes_of(layouts: Sequence[Layout]) -> list[int]:
    return _by_runs(lambda _, layout: layout.nbytes, layouts)


def _views(
    side: str, dataset: Dataset, ports: Sequence[Port], layouts: Sequence[Layout], device: Device
) -> list[Array]:
    """The `_bytes_of` the first buffers, or more of their blocks."""
    return [
        pages
        if (block := buffer.block)
        and (pages := block.pages) is not None
        and block.device is device
        and nbytes <= buffer.size
        else _bytes_of(side, dataset, index, ports[index], layouts[index], device)
        for index, buffer, nbytes in zip(itertools.count(), dataset.buffers, _sizes_of(layouts))
    ]


def _can_take_results(inputs: Dataset, given: Sequence[Layout], outputs: Dataset, results: Sequence[Layout]) -> bool:
    """Whether kernels can write straight to the output buffers. A script may pass one buffer as input and output."""
    buffers, sizes = inputs.buffers[: len(given)] + outputs.buffers, _sizes_of(results)
    if any(map(operator.gt, sizes, [buffer.size for buffer in outputs.buffers])):
        return False
    if len({buffer.block for buffer in buffers} - {None}) == len(buffers):  # each has a block of its own
        return True
    if any(buffer.address % ALIGNMENT or not memory.heap.block_at(buffer.address) for buffer in outputs.buffers):
        return False
    spans = ((x.address, x.address + nbytes) for x, nbytes in zip(buffers, _sizes_of(given) + sizes, strict=True))
    edges = list(itertools.chain.from_iterable(sorted(spans)))
    return edges == sorted(edges)  # each ends before the next starts


def _actual_layout(port: Port, expected: Layout, given: Layout | None) -> Layout:
    """An input's layout for one run: the model's own if that is complete, or else the script's description."""
    if -1 not in expected.dims:
        return expected
    name, declared = port.names[0], list(expected.dims)
    if given is None:
        raise AclError(f"input {name} has dims {declared}. Call set_dataset_tensor_desc for it.", Code.BAD_SHAPE)
    pairs = zip(declared, given.dims, strict=False)
    if len(given.dims) != len(declared) or any(size == -1 or dim not in (-1, size) for dim, size in pairs):
        raise AclError(f"input {name} has dims {declared}, but is described as {list(given.dims)}", Code.BAD_SHAPE)
    if given.dtype not in (UNDEFINED, expected.dtype):
        raise _mismatch(
            "input", f"input {name} is {DataType(expected.dtype)!s}, but is described as {DataType(given.dtype)!s}"
        )
    return expected._replace(dims=given.dims)


class LoadedModel(Resource):
    noun = "a loaded model"
    bad_handle = Code.BAD_MODEL_ID

    def __init__(self, model: Model, context: Context, made_by: str = "") -> None:
        """`made_by` is the call that loaded it, unless it is part of a bundle."""
        model.refuse_strings("acl")
        self._model: Model | None = model
        self.interface, self.is_bundled, self.made_by = Interface(model), not made_by, made_by
        self.context, self._device = context, context.device
        self._workspace_bytes, self._weight_bytes = model.memory_sizes()
        self._device.charge(self._workspace_bytes + self._weight_bytes)
        super().__init__()

    def access(self, writes: bool) -> Access:
        """Its weights, which a run reads and unloading writes. They have an address that no buffer has."""
        return Access(-self.handle, 1, writes, f"model {self.handle}")

    def abandon(self, cause: str) -> None:
        super().abandon(cause)
        self._unload()

    def release(self) -> None:
        super().release()
        self._unload()

    def _unload(self) -> None:
        with self._device.lock:
            model, self._model = self._model, None
            if model:  # two threads may both have found it loaded
                self._device.refund(self._workspace_bytes + self._weight_bytes)

    def _grow_workspace(self, needed: int) -> None:
        with self._device.lock:
            if needed > self._workspace_bytes and self._model:
                self._device.charge(needed - self._workspace_bytes)
                self._workspace_bytes = needed

    def _selector(self, inputs: Dataset) -> Array:
        index = len(self.interface.inputs) - 1
        if len(inputs.buffers) <= index:
            raise _mismatch("input", f"the dataset has no buffer for {GEAR_INPUT}, which is input {index}")
        port = self.interface.inputs[index]
        return _bytes_of("input", inputs, index, port, port.layout, self._device)

    def set_gear(self, inputs: Dataset, index: int, kind: str, given: tuple[int, ...]) -> None:
        """Choose a gear. The choice is kept in the extra input's buffer, so each dataset may have its own."""
        gear = self.interface.find_gear(kind, given)
        if index != (expected := len(self.interface.inputs) - 1):
            raise AclError(f"the index is {index}, but {GEAR_INPUT} is input {expected}")
        selector = self._selector(inputs)
        # It counts as a read, since the runs that are queued have taken their gears, but a queued copy would undo it.
        ordering.shared.check([Access(inputs.buffers[index].address, selector.size, False, GEAR_INPUT)])
        memory.write(selector, np.array(gear.values, I64).view(U8))
        self.interface.current_outputs = gear.outputs

    def _chosen_gear(self, inputs: Dataset) -> Gear:
        """The gear that was set for `inputs`, or else the largest."""
        interface = self.interface
        if not interface.gears or not any(values := tuple(self._selector(inputs).view(I64).tolist())):
            return interface.largest
        for gear in interface.gears:
            if gear.values == values:
                return gear
        raise AclError(
            f"{GEAR_INPUT} holds {list(values)}, which is no gear. Set one after filling the inputs.", Code.NOT_A_GEAR
        )

    def prepare(self, inputs: Dataset, outputs: Dataset, device: Device) -> tuple[Callable[[], None], Iterator[Access]]:
        """Check a run on `device`, and fix its addresses and shapes. Gives the run, and the memory that it will use."""
        model, interface = self._model, self.interface
        if model is None:
            raise AclError(f"model {self.handle} was unloaded", Code.BAD_MODEL_ID)
        if device is not self._device:
            cause = f"model {self.handle} is on device {self._device.id}, but this thread's is {device.id}"
            raise AclError(f"{cause}. Call set_context first.", Code.BAD_DEVICE)
        _check_count("input", inputs, interface.inputs)
        _check_count("output", outputs, interface.outputs)
        gear = self._chosen_gear(inputs)
        described = zip(gear.inputs, map(inputs.layouts.get, itertools.count()), strict=False)
        actual = _by_runs(lambda index, pair: _actual_layout(interface.inputs[index], *pair), described)
        try:
            launcher = model.launcher_for(tuple([layout.dims for layout in actual]))
        except GEError as error:
            raise as_acl_error(error, Code.BAD_SHAPE) from None
        arrays = _views("input", inputs, interface.inputs, actual, device)
        self._grow_workspace(launcher.arena_bytes)
        targets = _views("output", outputs, interface.outputs, gear.outputs, device)
        interface.current_outputs = gear.outputs

        def layouts_of(shapes: Sequence[tuple[int, ...]]) -> tuple[Layout, ...]:
            pairs = zip(gear.outputs, shapes, strict=True)
            return tuple(_by_runs(lambda _, pair: Layout(pair[0].dtype, pair[1], pair[0].format), pairs))

        early = layouts_of(shapes) if (shapes := launcher.output_shapes) else ()
        is_direct = bool(early) and _can_take_results(inputs, actual, outputs, early)
        if not is_direct:  # a direct run needs addresses alone
            dtypes = _by_runs(lambda _, layout: DataType(layout.dtype).dtype, actual)
            arrays = [
                np.ndarray(x.dims, dtype, source) for x, dtype, source in zip(actual, dtypes, arrays, strict=True)
            ]
            targets = [target[: buffer.size] for target, buffer in zip(targets, outputs.buffers, strict=True)]
        outputs.awaits_shapes = any(-1 in layout.dims for layout in gear.outputs)

        def accesses() -> Iterator[Access]:
            yield self.access(writes=False)
            for index, (buffer, port) in enumerate(zip(inputs.buffers, interface.inputs, strict=True)):
                size = actual[index].nbytes if index < len(actual) else port.nbytes  # the last may hold the gear
                yield Access(buffer.address, size, index in model.program.overwritten, _role("input", index, port))
            for index, (buffer, port) in enumerate(zip(outputs.buffers, interface.outputs, strict=True)):
                size = min(early[index].nbytes, buffer.size) if early else targets[index].size
                yield Access(buffer.address, size, True, _role("output", index, port))

        def run() -> None:
            try:
                results = launcher.run(arrays, targets if is_direct else None)
            except GEError as error:
                raise as_acl_error(error, Code.EXECUTION_FAILED) from None
            layouts = early or layouts_of([x.shape for x in results])
            if not is_direct:
                for index, (port, layout, target) in enumerate(zip(interface.outputs, layouts, targets, strict=True)):
                    _check_room("output", index, port, layout, target.size)
                for target, result in zip(targets, results, strict=True):
                    memory.write(target[: result.nbytes], result.reshape(-1).view(U8))
            outputs.describe_all(layouts)
            if layouts != gear.outputs:
                interface.current_outputs = layouts

        return run, accesses()


class Bundle(Resource):
    noun, made_by = "a loaded bundle", "bundle_load_from_file"
    bad_handle = Code.BAD_MODEL_ID

    def __init__(self, models: Sequence[Model], context: Context) -> None:
        self.context = context
        super().__init__()
        self.models: list[LoadedModel] = []
        try:
            for model in models:
                self.models.append(LoadedModel(model, context))
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        super().release()
        while self.models:
            self.models.pop().release()
