"""A compiled model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from ge.device.ascend import soc
from ge.device.runtime.executor import Executable, Launcher
from ge.device.runtime.program import Program
from ge.errors import GEError, RangeError
from ge.graph.constants import Array
from ge.graph.ir import Graph
from ge.graph.signature import TensorSpec, bind_sizes, sizes_from
from ge.model import om
from ge.model.estimate.report import build_report, memory_figures
from ge.model.estimate.workload import Workload
from ge.model.files import PathLike
from ge.model.inputs import input_arrays
from ge.ops.core.custom import expanded
from ge.options import Options, parse_input_shape
from ge.support import locks

MAX_LAUNCHERS = 1024  # sets of sizes that stay bound


def remember(cache: dict[Any, Any], key: Any, entry: Any, limit: int) -> None:
    """Add to a cache, which forgets its oldest entry when it is full. The caller holds the cache's lock."""
    if len(cache) >= limit and key not in cache:
        del cache[next(iter(cache))]
    cache[key] = entry


class Model:
    """A graph compiled for this machine. Get one from `ge.compile`, `ge.load` or the `compile` of a `ge.jit` function.

    `inputs` and `outputs` list each one's `name`, `dtype` and `shape`. Any number of threads may call `run`.
    It is pickled and copied as the bytes of its `.om` file.
    """

    def __init__(
        self, graph: Graph, program: Program, options: Options, compile_variant: Callable[[Graph], Model]
    ) -> None:
        self.inputs = [TensorSpec.of(value.node.name, value.type) for value in graph.inputs]
        self.outputs = [
            TensorSpec.of(name, value.type) for name, value in zip(graph.output_names, graph.outputs, strict=True)
        ]
        self._outline, self._options = graph, options  # after loading, the outline lacks its constants' contents
        self._portable = expanded(graph)  # now, while custom ops' functions give what the program was made from
        self._executable = Executable(program)
        self._compile_variant = compile_variant
        self._variants: list[Model] = []
        self._launchers: dict[tuple[Any, ...], Launcher] = {}
        self._lock = locks.new()

    @property
    def _graph(self) -> Graph:
        """The final graph, whole."""
        return self._outline

    def run(self, inputs: Mapping[str, Any] | Sequence[Any] = ()) -> list[Array]:
        """The outputs, in order, for inputs given by name or in order."""
        arrays = self._arrays(inputs)
        shapes = tuple([array.shape for array in arrays])
        return (self._launchers.get(shapes) or self._bind(shapes)).run(arrays)

    def _arrays(self, inputs: Mapping[str, Any] | Sequence[Any]) -> list[Array]:
        return input_arrays(self._outline, inputs)

    def _bind(self, shapes: tuple[Any, ...]) -> Launcher:
        sizes = bind_sizes([(value.node.name, value.type) for value in self._outline.inputs], shapes)
        with self._lock:
            launcher = self._serving(sizes)._launcher(sizes)
            remember(self._launchers, shapes, launcher, MAX_LAUNCHERS)
        return launcher

    def _bound(self, shapes: tuple[Any, ...]) -> Launcher:
        """What runs inputs of these shapes. It checks them too."""
        return self._launchers.get(shapes) or self._bind(shapes)

    def _objection(self, sizes: Mapping[str, int]) -> GEError | None:
        guards = self._executable.program.stages[0].guards
        return next((guard.failure(sizes) for guard in guards if not guard.holds(sizes)), None)

    def _launcher(self, sizes: Mapping[str, int]) -> Launcher:
        return Launcher(self._executable, sizes)

    def _serving(self, sizes: Mapping[str, int]) -> Model:
        """This model, or a variant of it if `sizes` are valid but break one of its assumptions."""
        if (objection := self._objection(sizes)) is None:
            return self
        for variant in self._variants:
            if variant._objection(sizes) is None:
                return variant
        if self._outline.rebuild is None or isinstance(objection, RangeError):  # a range is the user's own limit
            raise objection
        self._variants.append(self._compile_variant(self._outline.rebuild(sizes)))
        return self._variants[-1]

    def report(self, input_shape: Mapping[str, Sequence[int]] | str | None = None) -> dict[str, Any]:
        """The model's ops and memory, and its tasks with their estimated times on the chip, as plain data.

        `input_shape` binds symbolic sizes. Those that it leaves out take their values from the call that was traced.
        """
        model = self._at(sizes := self._sizes(input_shape))
        chip = soc.lookup(self._options.soc_version)
        return build_report(model._outline, model._executable.program, model._workload, chip, sizes)

    def _memory(self, input_shape: Mapping[str, Sequence[int]] | str | None = None) -> dict[str, Any]:
        """The report's memory figures alone, which need no estimate."""
        sizes = self._sizes(input_shape)
        return memory_figures(self._at(sizes)._executable.program, sizes)

    def _sizes(self, input_shape: Mapping[str, Sequence[int]] | str | None) -> dict[str, int]:
        shapes = parse_input_shape(input_shape or {}, (spec.name for spec in self.inputs))
        return {**self._outline.hints, **sizes_from(self._outline, shapes)}

    @cached_property
    def _workload(self) -> Workload:
        return Workload(self._graph, self._options, self._executable.program.overwritten)

    def _at(self, sizes: Mapping[str, int]) -> Model:
        """The variant that serves `sizes`, or this model if they leave an input's size open."""
        is_bound = all(d in sizes for spec in self.inputs for d in spec.shape if isinstance(d, str))
        with self._lock:
            return self._serving(sizes) if is_bound else self

    def _gears(self) -> list[dict[str, tuple[int, ...]]]:
        """The inputs' shapes at each gear."""
        gears, names = self._options.gears, [spec.name for spec in self.inputs]
        return [self._options.gear_shapes(gear, names) for gear in range(len(gears.values) if gears else 0)]

    def save(self, path: PathLike) -> None:
        """Write an `.om` file, which `ge.load` opens on any CPU and in any later release."""
        om.write(path, [self._compiled()], is_bundle=False)

    def _compiled(self) -> om.Compiled:
        return om.Compiled(self._portable, self._executable.program, self._options)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{value.node.name}: {value.type}" for value in self._outline.inputs)
        return f"<ge.Model {self._outline.name}({inputs}) -> {', '.join(str(v.type) for v in self._outline.outputs)}>"
