"""A compiled model: what users call, and the interface through which the rest of ge looks into one."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from ge.device.ascend import soc
from ge.device.runtime.executor import Executable, Launcher
from ge.device.runtime.program import Program
from ge.errors import GEError, RangeError, UnsupportedError
from ge.graph import Array, Graph
from ge.graph.signature import SharedSizeError, TensorSpec, bind_sizes, sizes_from
from ge.model import om, presentation
from ge.model.files import PathLike
from ge.model.inputs import Inputs, input_arrays
from ge.options import Options, parse_input_shape
from ge.support import locks

if TYPE_CHECKING:
    from ge.model.estimate.workload import Workload

MAX_LAUNCHERS = 1024  # sets of sizes that stay bound

Shapes: TypeAlias = tuple[tuple[int, ...], ...]  # of the inputs, in order
InputShape: TypeAlias = Mapping[str, Sequence[int]] | str | None  # as the option `input_shape` takes it


def remember(cache: dict[Any, Any], key: Any, entry: Any, limit: int) -> None:
    """Add to a cache, which forgets its oldest entry when it is full. The caller holds the cache's lock."""
    if len(cache) >= limit and key not in cache:
        del cache[next(iter(cache))]
    cache[key] = entry


class Model:
    """A graph compiled for this machine. Get one from `ge.compile`, `ge.load` or the `compile` of a `ge.jit` function.

    `inputs` and `outputs` list each one's `name`, `dtype` and `shape`, and `metadata` is that of an imported file. Any
    number of threads may call `run`. It is pickled and copied as the bytes of its `.om` file. Those three, `run`,
    `report` and `save` are public; the other members are for ge's own use.
    """

    # Whoever has the source of an imported model may set these. The first replaces the graph's own way to a variant.
    # The second gives a model for inputs in which axes of one name differ, if the ops allow that.
    import_variant: Callable[[Mapping[str, int]], Model] | None = None
    import_untied: Callable[[Shapes], Model | None] | None = None

    def __init__(
        self, graph: Graph, program: Program, options: Options, build: Callable[[Graph], Model], portable: Graph
    ) -> None:
        """`build` compiles a variant of the graph. `portable` is the graph with its custom ops expanded."""
        self._describe(graph, options)
        self.program, self.executable = program, Executable(program)
        self.variants: list[Model] = []  # compiled so far, for sizes that break a guard of this program
        self.launchers: dict[Shapes, Launcher] = {}  # the cache of `launcher_for`
        self._build, self._portable = build, portable

    def _describe(self, graph: Graph, options: Options) -> None:
        self.inputs = [TensorSpec.of(value.node.name, value.type) for value in graph.inputs]
        self.outputs = [
            TensorSpec.of(name, value.type) for name, value in zip(graph.output_names, graph.outputs, strict=True)
        ]
        self.metadata = dict(graph.metadata)
        self.interface = graph  # it may lack its nodes
        self.presentation = presentation.Presentation(graph) if presentation.KEY in graph.declared else None
        self.options, self._lock = options, locks.new()

    def run(self, inputs: Inputs = ()) -> list[Array]:
        """The outputs, in order, for inputs given by name or in order. That of an ONNX `ZipMap` is a list of dicts."""
        return self.presentation.run(self.run_graph, inputs) if self.presentation else self.run_graph(inputs)

    def run_graph(self, inputs: Inputs) -> list[Array]:
        """As `run`, but with codes for strings, and the matrix of a `ZipMap`."""
        arrays = input_arrays(self.interface, inputs)
        try:
            launcher = self.launcher_for(tuple([array.shape for array in arrays]))
        except SharedSizeError as error:
            return self._untied(arrays, error).run_graph(arrays)
        return launcher.run(arrays)

    def report(self, input_shape: InputShape = None) -> dict[str, Any]:
        """The model's ops and memory, and its tasks with their estimated times on the chip, as plain data.

        `input_shape` binds symbolic sizes. Those that it leaves out take their values from the call that was traced.
        """
        with locks.importing():
            from ge.model.estimate.report import build_report
        sizes = self._sizes_or_hints(input_shape)
        variant, chip = self.variant_at(sizes), soc.lookup(self.options.soc_version)
        return build_report(variant.outline, variant.program, variant.workload, chip, sizes)

    def save(self, path: PathLike) -> None:
        """Write an `.om` file, which `ge.load` opens on any CPU and in any later release."""
        om.write([path], [self.saved_form()], is_bundle=False)

    def __reduce__(self) -> tuple[Any, ...]:
        with locks.importing():
            load = pkgutil.resolve_name("ge.loading:load_bytes")
        return load, (om.to_bytes(self.saved_form()),)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{value.node.name}: {value.type}" for value in self.outline.inputs)
        return f"<ge.Model {self.outline.name}({inputs}) -> {', '.join(str(v.type) for v in self.outline.outputs)}>"

    # What it is made of

    @property
    def outline(self) -> Graph:
        """`graph`, but cheaper to ask for, since its constants may lack their contents."""
        return self.interface

    @property
    def graph(self) -> Graph:
        """The graph of GE ops that was compiled, with its weights. A loaded model has to unpack them."""
        return self.outline

    @cached_property
    def workload(self) -> Workload:
        """The tasks that the graph would be on the chip."""
        with locks.importing():
            from ge.model.estimate.workload import Workload
        return Workload(self.graph, self.options, self.program.overwritten)

    def saved_form(self) -> om.Saved:
        """What an `.om` file holds of the model."""
        with locks.importing():
            from ge.ops.flow.python_call import _PythonCall
        for node in (node for node in self._portable.nodes if node.op is _PythonCall):
            cause = f"the model calls {node.attrs['call']}, which is Python code that a file cannot hold"
            raise UnsupportedError(cause, "Write it with functions that trace, or call it outside.", node.source)
        return om.Compiled(self._portable, self.program, self.options)

    def refuse_strings(self, user: str) -> None:
        """For a `user` of `run_graph` that would show their codes."""
        if self.presentation and (names := self.presentation.string_names):
            cause = f"{user} works on numbers, but {names[0]} of {self.interface.name} has strings"
            raise UnsupportedError(cause, "Use Model.run, or export the model with numbers there.")

    def gear_shapes(self) -> list[dict[str, tuple[int, ...]]]:
        """The inputs' shapes at each gear."""
        gears, names = self.options.gears, [spec.name for spec in self.inputs]
        return [self.options.gear_shapes(gear, names) for gear in range(len(gears.values) if gears else 0)]

    def memory_sizes(self) -> tuple[int, int]:
        """The bytes of the workspace and of the weights. Unlike `report`, it estimates no times.

        The workspace is that of the largest gear, if there are gears, and 0 if it depends on sizes that are not known.
        """
        with locks.importing():
            from ge.model.estimate.report import memory_figures
        gears = map(self._sizes_or_hints, self.gear_shapes() or [{}])
        figures = [memory_figures(self.variant_at(sizes).program, sizes) for sizes in gears]
        return max(item["workspace_bytes"] or 0 for item in figures), figures[0]["weight_bytes"]

    # From shapes to code: shapes give sizes, sizes choose a variant, and a launcher runs that at those sizes.

    def sizes_of(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        """The symbolic sizes that inputs of these shapes have. Shapes that do not fit are refused."""
        return bind_sizes([(value.node.name, value.type) for value in self.interface.inputs], shapes)

    def guard_failure(self, sizes: Mapping[str, int]) -> GEError | None:
        """The error of the first guard of this program that `sizes` break, if they break any."""
        return next((guard.failure(sizes) for guard in self.program.stages[0].guards if not guard.holds(sizes)), None)

    def variant_at(self, sizes: Mapping[str, int]) -> Model:
        """The model whose program serves `sizes`: this one, or a variant, which is compiled if need be.

        It is this one if `sizes` leave an input's size open.
        """
        is_bound = all(d in sizes for spec in self.inputs for d in spec.shape if isinstance(d, str))
        with self._lock:
            return self._serving(sizes) if is_bound else self

    def variant_for(self, inputs: Inputs) -> Model:
        """The model whose program `run` uses for these inputs."""
        arrays = input_arrays(self.interface, inputs)
        try:
            return self.variant_at(self.sizes_of([array.shape for array in arrays]))
        except SharedSizeError as error:
            return self._untied(arrays, error).variant_for(arrays)

    def launcher_for(self, shapes: Shapes) -> Launcher:
        """The launcher that `run` uses for inputs of these shapes. It takes arrays without checking them."""
        if (launcher := self.launchers.get(shapes)) is None:
            sizes = self.sizes_of(shapes)
            with self._lock:
                launcher = self._serving(sizes).new_launcher(sizes)
                remember(self.launchers, shapes, launcher, MAX_LAUNCHERS)
        return launcher

    def new_launcher(self, sizes: Mapping[str, int]) -> Launcher:
        """A launcher of this very program, for a caller that chooses variants and keeps launchers itself."""
        return Launcher(self.executable, sizes)

    def _serving(self, sizes: Mapping[str, int]) -> Model:
        if (failure := self.guard_failure(sizes)) is None:
            return self
        for variant in self.variants:
            if variant.guard_failure(sizes) is None:
                return variant
        if isinstance(failure, RangeError):  # a range is the user's own limit
            raise failure
        if self.import_variant:
            variant = self.import_variant(sizes)
        elif self.outline.rebuild:
            variant = self._build(self.outline.rebuild(sizes))
            variant.executable.use_threads(self.executable.pool.threads)
        else:
            raise failure
        self.variants.append(variant)
        return variant

    def _untied(self, arrays: Sequence[Array], error: SharedSizeError) -> Model:
        if model := self.import_untied and self.import_untied(tuple(array.shape for array in arrays)):
            return model
        raise error

    def _sizes_or_hints(self, input_shape: InputShape) -> dict[str, int]:
        shapes = parse_input_shape(input_shape or {}, (spec.name for spec in self.inputs))
        return {**self.outline.hints, **sizes_from(self.outline, shapes)}
